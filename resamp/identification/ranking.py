"""Ranking the conventions that explain a result, and saying why if none does."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.errors import ResampWarning
from resamp.core.raster import Raster
from resamp.core.text import join_words
from resamp.identification import unsupported_filters
from resamp.identification.candidates import (
    Candidate,
    list_candidates,
    list_library_candidates,
    with_cubic_coefficient,
)
from resamp.identification.frames import guess_framings, guess_rare_framings
from resamp.identification.jpeg import SavedJpeg
from resamp.identification.pair import UnrelatedImagesError, make_pair
from resamp.identification.report import Identification, Match, make_match, rounds_differently
from resamp.identification.scoring import list_postprocess_tiers
from resamp.identification.search import Outcome, Search, Trial

# If nothing fits, this many of the nearest trials are reported, besides each library's.
MISSES_SHOWN = 3
# A guess with more freedom must cut the rms error by this factor to count as the nearest miss.
CLEARLY_BETTER = 0.5
# A mix of attributes that is no library's call has its rms error multiplied by this, so that
# rounding noise alone does not rank it first.
NON_LIBRARY_PENALTY = 1.02
# Crops and paddings are searched if their rms error is within this factor of the best of them.
FRAMING_SLACK = 1.25
MAX_FRAMINGS_SEARCHED = 3
# The coefficient is tuned for this many of the best cubic trials. The search starts at ONNX's
# default, and tries three values on each side of the best so far, at each spacing in turn.
MAX_CUBICS_TUNED = 16
FIRST_COEFFICIENT, COEFFICIENT_SPACINGS = -0.75, (0.25, 0.05, 0.01)
# An unsupported filter is named if its rms error is within this fraction of the tolerance.
UNSUPPORTED_FILTER_RMS = 0.6


class _Attempt(NamedTuple):
    """What the search of one framing gave."""

    search: Search
    candidates: list[Candidate]
    found: list[Outcome]  # the outcomes that fit
    trials: list[Trial]  # the best on the lattice first


def rank_conventions(
    source: Raster,
    result: Raster,
    threads: int | None,
    input_flags: Sequence[str],
    jpeg: SavedJpeg | None,
) -> Identification:
    """Rank the conventions that make ``result`` from ``source``. Both images are in memory.

    ``input_flags`` say how the input was read, and are appended to the flags of every match.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResampWarning)  # advice on resizes that nobody asked for
        return _build_report(source, result, threads, input_flags, jpeg)


def _build_report(
    source: Raster,
    result: Raster,
    threads: int | None,
    input_flags: Sequence[str],
    jpeg: SavedJpeg | None,
) -> Identification:
    """Search one framing after another until something fits, and report on the best attempt."""
    try:
        pair = make_pair(source, result)
    except UnrelatedImagesError as reason:
        return Identification([], [], [str(reason)])
    if source.metadata.nodata is not None:  # No convention handles no-data.
        input_flags = [*input_flags, "--nodata", "none"]
    jpeg = jpeg if pair.source.dtype == np.uint8 else None
    attempts, plain = [], Search(pair, threads, jpeg)
    for each in itertools.chain(_likely_searches(plain), _rarer_searches(plain)):
        attempts.append(_run_search(each))
        if attempts[-1].found:
            break
    search, candidates, found, trials = min(attempts, key=_attempt_sort_key)
    pair = search.pair
    rest = search.run_all(_nearest_misses(trials, found))
    found += [outcome for outcome in rest if outcome.errors.fits]
    notes = list(pair.notes)
    if jpeg:
        notes.append("The result is a JPEG: errors are in its luma, beyond what saving explains.")
    notes += _ambiguous_filter_notes(found, bool(jpeg))
    if search.unchecked and found:
        notes.append(
            f"{search.unchecked} more conventions come close on a sample, and were not run."
        )
    if not found:
        notes.append(_explain_failure(search, trials[0], result))
    order = {candidate: position for position, candidate in enumerate(candidates)}

    def to_matches(outcomes: list[Outcome]) -> list[Match]:
        matches = []
        for outcome in sorted(outcomes, key=_outcome_sort_key):
            members = [(trial.candidate, trial.postprocess) for trial in outcome.trials]
            members.sort(
                key=lambda member: (not member[0].call, order[member[0]], bool(member[1].dtype))
            )
            matches.append(make_match(members, outcome.errors, pair, input_flags))
        return matches

    misses = [outcome for outcome in rest if not outcome.errors.fits]
    matches = to_matches(found)
    if matches and "--mean" in matches[0].flags:
        best = min(found, key=_outcome_sort_key).trials
        if all(rounds_differently(trial.candidate, trial.postprocess, pair) for trial in best):
            notes.append("The result was rounded before the mean, which these flags leave out.")
    return Identification(matches, to_matches(misses), notes)


def _likely_searches(plain: Search) -> Iterator[Search]:
    """Yield the searches of the plain resize and of the likeliest centred crops and paddings.

    The plain resize is always among them, and comes first unless a crop or padding beats it.
    """
    nearest = _probe(plain)
    is_likely = nearest is None or nearest.may_fit
    if is_likely:
        yield plain
    probed, promising = [], 0
    for pair in guess_framings(plain.pair):
        search = Search(pair, plain.threads, plain.jpeg)
        trial = _probe(search)
        if not trial:
            continue
        if trial.may_fit and not plain.jpeg and promising < MAX_FRAMINGS_SEARCHED:
            promising += 1
            yield search
        else:
            probed.append((trial.errors.rms, search))
    limit = FRAMING_SLACK * min((rms for rms, _ in probed), default=0)
    if nearest and not is_likely:
        probed.append((nearest.errors.rms / FRAMING_SLACK, plain))
        limit = min(limit, nearest.errors.rms)
    probed.sort(key=lambda pair: pair[0])
    yield from (
        each
        for position, (rms, each) in enumerate(probed)
        if each is plain or (rms <= limit and position < MAX_FRAMINGS_SEARCHED)
    )


def _rarer_searches(plain: Search) -> Iterator[Search]:
    """Yield the searches with a flip, an anchor or a foreground crop that fit on the lattice."""
    searches = (Search(pair, plain.threads, plain.jpeg) for pair in guess_rare_framings(plain.pair))
    probed = ((search, trial) for search in searches if (trial := _probe(search)))
    if plain.jpeg:  # Its noise drowns the differences on the lattice.
        likely = [search for search, _ in sorted(probed, key=lambda pair: pair[1].errors.rms)]
        yield from likely[:1]
    else:
        yield from itertools.islice(
            (s for s, trial in probed if trial.may_fit), MAX_FRAMINGS_SEARCHED
        )


def _probe(search: Search) -> Trial | None:
    """Judge a framing cheaply, by the best trial of the libraries' calls on the lattice.

    Only the most flexible guesses at postprocessing are used. Return None if no call gives the
    size.
    """
    most_flexible = [tier[0] for tier in list_postprocess_tiers(search.pair)[-2:]]
    return next(iter(search.screen(list_library_candidates(search.pair), most_flexible)), None)


def _run_search(search: Search) -> _Attempt:
    """Try every candidate on one framing, and then other cubic coefficients if none fits."""
    candidates = list_candidates(search.pair)
    found, trials = _search_tiers(search, candidates)
    if not found and not search.jpeg and (tuned := _tune_cubic_coefficients(search, trials)):
        found, _ = _search_tiers(search, tuned)
        candidates += tuned
        if found:
            trials = search.screen(candidates, [found[0].trials[0].postprocess])
    return _Attempt(search, candidates, found, trials)


def _attempt_sort_key(attempt: _Attempt) -> tuple[bool, float]:
    """Sort attempts that fit first, and then by error. A framing must clearly beat no framing."""
    weight = 1 if attempt.search.pair.is_framed else CLEARLY_BETTER
    return not attempt.found, attempt.trials[0].errors.rms * weight


def _ambiguous_filter_notes(found: Sequence[Outcome], is_jpeg: bool) -> list[str]:
    """Return a note if noise lets several filters fit, or else none.

    Unless the result is a JPEG, an exact match leaves no doubt.
    """
    ranked = sorted(found, key=_outcome_sort_key)
    rivals = [o for o in ranked if is_jpeg or o.errors.rms < ranked[0].errors.rms / CLEARLY_BETTER]
    modes = list(dict.fromkeys(outcome.trials[0].candidate.spec.mode for outcome in rivals))
    if len(modes) < 2:
        return []
    noise = "JPEG's noise" if is_jpeg else "Rounding noise"
    return [f"{noise} hides the difference between {join_words(modes, 'and')}: any of them fits."]


def _outcome_sort_key(outcome: Outcome) -> tuple[float, float]:
    """Sort outcomes by their errors, with a slight preference for a library's own call."""
    is_a_call = any(trial.candidate.call for trial in outcome.trials)
    return outcome.errors.rms * (1 if is_a_call else NON_LIBRARY_PENALTY), outcome.errors.largest


def _search_tiers(
    search: Search, candidates: Sequence[Candidate]
) -> tuple[list[Outcome], list[Trial]]:
    """Try the candidates under each tier of postprocessing in turn, until some fit.

    Return those outcomes, and the trials of their tier. If none fits, return no outcomes, and the
    trials of the tier that came nearest.
    """
    nearest: list[Trial] = []
    for tier in list_postprocess_tiers(search.pair):
        if search.jpeg and tier[0].is_normalised:
            break
        trials = search.screen(candidates, tier)
        if found := search.find_fits(trials):
            return found, trials
        if not nearest or trials[0].errors.rms < CLEARLY_BETTER * nearest[0].errors.rms:
            nearest = trials
    return [], nearest


def _tune_cubic_coefficients(search: Search, trials: Sequence[Trial]) -> list[Candidate]:
    """Find the coefficient, to 0.01, that suits each of the best few cubic trials.

    Return the candidates that may then fit. A library's own call is not tuned.
    """
    tuned: list[Candidate] = []
    cubics = [trial for trial in trials if trial.candidate.spec.mode == "cubic"]
    for trial in cubics[:MAX_CUBICS_TUNED]:
        if trial.candidate.call:
            continue
        best = FIRST_COEFFICIENT
        for spacing in COEFFICIENT_SPACINGS:
            values = [round(best + spacing * k, 2) for k in range(-3, 4)]
            tried = [with_cubic_coefficient(trial.candidate, a) for a in values]
            winner = search.screen(tried, [trial.postprocess])[0]
            best = winner.candidate.spec.cubic_coeff_a
        if winner.may_fit and all(each.settings != winner.candidate.settings for each in tuned):
            tuned.append(winner.candidate)
    return tuned


def _nearest_misses(trials: Sequence[Trial], found: Sequence[Outcome]) -> list[Trial]:
    """Choose the trials to report beside the matches.

    For each library without a match, that is its call with the mode and the scale or fit of the
    best trial. If nothing fits, the best few trials are chosen too.
    """
    fitting = [trial for outcome in found for trial in outcome.trials]
    best = (fitting or trials)[0].candidate.settings
    seen = {trial.candidate.settings["like"] for trial in fitting if trial.candidate.call}
    chosen = [] if found else list(trials[:MISSES_SHOWN])
    for trial in trials:
        settings = trial.candidate.settings
        is_comparable = all(
            settings.get(name) == best.get(name) for name in ("mode", "scale", "fit")
        )
        if trial.candidate.call and is_comparable and settings["like"] not in seen:
            seen.add(settings["like"])
            if trial not in chosen:
                chosen.append(trial)
    return chosen


def _explain_failure(search: Search, best: Trial, result: Raster) -> str:
    """Write the note that says why nothing fits: an unsupported filter, or the likely causes."""
    lattice, postprocess = search.lattice, best.postprocess
    errors = {
        name: search.scorer.measure(prediction, lattice.result, postprocess)
        for name, prediction in unsupported_filters.predict_all(lattice)
    }
    name = min(errors, key=lambda name: np.nan_to_num(errors[name].rms, nan=np.inf))
    one_level = 1 if search.pair.source.dtype.kind in "iu" else 0
    if errors[name].rms <= UNSUPPORTED_FILTER_RMS * max(errors[name].tolerance, one_level):
        return f"The result looks like {name}, which resamp does not have."
    if search.jpeg:
        return "It may have been cropped off centre, or resized twice."
    if result.metadata.lossy:
        return "Its lossy compression hides the convention: save the result as PNG or .npy."
    return (
        "It may have been cropped off centre, resized twice, once saved as JPEG, or made from "
        "another decoding of the input."
    )
