"""Ranks the conventions that explain a result, and says why if none does."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.errors import ResampWarning
from resamp.core.raster import Raster
from resamp.core.text import in_words
from resamp.identification import foreign
from resamp.identification.candidates import (
    Candidate,
    candidates,
    library_candidates,
    with_coefficient,
)
from resamp.identification.errors import readings
from resamp.identification.frames import framed, reframed
from resamp.identification.jpeg import SavedJpeg
from resamp.identification.pair import Unrelated, make_pair
from resamp.identification.report import Match, Report, make_match, misrounds
from resamp.identification.search import Outcome, Search, Trial

MISSES_SHOWN = 3
# A reading with more freedom must cut the error this much to be taken for the nearest miss.
CLEARLY_BETTER = 0.5
# Rounding noise alone must not put a mix of attributes above a library's own call.
UNNAMED_HANDICAP = 1.02
# Crops and paddings are searched if they come this near to the best of them, up to a count.
FRAME_SLACK, FRAMES_SEARCHED = 1.25, 3


class _Attempt(NamedTuple):
    search: Search
    options: list[Candidate]
    found: list[Outcome]
    trials: list[Trial]


def ranked_matches(
    source: Raster,
    result: Raster,
    threads: int | None,
    reading_flags: Sequence[str],
    jpeg: SavedJpeg | None,
) -> Report:
    """Rank the conventions that explain ``result``. Both images are in memory."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResampWarning)  # advice on resizes that nobody asked for
        return _report(source, result, threads, reading_flags, jpeg)


def _report(
    source: Raster,
    result: Raster,
    threads: int | None,
    reading_flags: Sequence[str],
    jpeg: SavedJpeg | None,
) -> Report:
    try:
        pair = make_pair(source, result)
    except Unrelated as reason:
        return Report([], [], [str(reason)])
    if source.metadata.nodata is not None:  # No convention knows of holes.
        reading_flags = [*reading_flags, "--nodata", "none"]
    jpeg = jpeg if pair.source.dtype == np.uint8 else None
    attempts, plain = [], Search(pair, threads, jpeg)
    for each in itertools.chain(_likely_searches(plain), _rarer_searches(plain)):
        attempts.append(_attempt(each))
        if attempts[-1].found:
            break
    search, options, found, trials = min(attempts, key=_promise)
    pair = search.pair
    rest = search.measured(_nearest_misses(trials, found))
    found += [outcome for outcome in rest if outcome.errors.fits]
    notes = list(pair.notes)
    if jpeg:
        notes.append("The result is a JPEG: errors are in its luma, beyond what saving explains.")
    notes += _hidden_filters(found, bool(jpeg))
    if search.unchecked and found:
        notes.append(
            f"{search.unchecked} more conventions come close on a sample, and were not run."
        )
    if not found:
        notes.append(_why_nothing_fits(search, trials[0], result))
    order = {candidate: place for place, candidate in enumerate(options)}

    def ranked(outcomes: list[Outcome]) -> list[Match]:
        matches = []
        for outcome in sorted(outcomes, key=_rank):
            members = [(trial.candidate, trial.reading) for trial in outcome.trials]
            members.sort(
                key=lambda member: (not member[0].call, order[member[0]], bool(member[1].dtype))
            )
            matches.append(make_match(members, outcome.errors, pair, reading_flags))
        return matches

    misses = [outcome for outcome in rest if not outcome.errors.fits]
    matches = ranked(found)
    if matches and "--mean" in matches[0].flags:
        best = min(found, key=_rank).trials
        if all(misrounds(trial.candidate, trial.reading, pair) for trial in best):
            notes.append("The result was rounded before the mean, which these flags leave out.")
    return Report(matches, ranked(misses), notes)


def _likely_searches(plain: Search) -> Iterator[Search]:
    """The plain resize is always among them, and comes first unless a crop or padding beats it."""
    nearest = _probe(plain)
    if is_likely := nearest is None or nearest.may_fit:
        yield plain
    probed, hopes = [], 0
    for pair in framed(plain.pair):
        if trial := _probe(search := Search(pair, plain.threads, plain.jpeg)):
            if trial.may_fit and not plain.jpeg and (hopes := hopes + 1) <= FRAMES_SEARCHED:
                yield search
            else:
                probed.append((trial.errors.rms, search))
    limit = FRAME_SLACK * min((rms for rms, _ in probed), default=0)
    if nearest and not is_likely:
        probed.append((nearest.errors.rms / FRAME_SLACK, plain))
        limit = min(limit, nearest.errors.rms)
    probed.sort(key=lambda pair: pair[0])
    yield from (
        each
        for place, (rms, each) in enumerate(probed)
        if each is plain or (rms <= limit and place < FRAMES_SEARCHED)
    )


def _rarer_searches(plain: Search) -> Iterator[Search]:
    """Those with a flip, an anchor or a crop to the foreground that fit on a sample."""
    searches = (Search(pair, plain.threads, plain.jpeg) for pair in reframed(plain.pair))
    probed = ((search, trial) for search in searches if (trial := _probe(search)))
    if plain.jpeg:  # Its noise drowns the sample.
        likely = [search for search, _ in sorted(probed, key=lambda pair: pair[1].errors.rms)]
        yield from likely[:1]
    else:
        yield from itertools.islice((s for s, trial in probed if trial.may_fit), FRAMES_SEARCHED)


def _probe(search: Search) -> Trial | None:
    """The nearest of the libraries' calls, under the freest readings."""
    freest = [stage[0] for stage in readings(search.pair)[-2:]]
    return next(iter(search.sift(library_candidates(search.pair), freest)), None)


def _attempt(search: Search) -> _Attempt:
    options = candidates(search.pair)
    found, trials = _explain(search, options)
    if not found and not search.jpeg and (tuned := _other_coefficients(search, trials)):
        found, _ = _explain(search, tuned)
        options += tuned
        if found:
            trials = search.sift(options, [found[0].trials[0].reading])
    return _Attempt(search, options, found, trials)


def _promise(attempt: _Attempt) -> tuple[bool, float]:
    favour = 1 if attempt.search.pair.is_framed else CLEARLY_BETTER
    return not attempt.found, attempt.trials[0].errors.rms * favour


def _hidden_filters(found: Sequence[Outcome], is_jpeg: bool) -> list[str]:
    """A note, if noise leaves the filter in doubt. An exact match leaves none."""
    ranked = sorted(found, key=_rank)
    rivals = [o for o in ranked if is_jpeg or o.errors.rms < ranked[0].errors.rms / CLEARLY_BETTER]
    modes = list(dict.fromkeys(outcome.trials[0].candidate.spec.mode for outcome in rivals))
    if len(modes) < 2:
        return []
    noise = "JPEG's noise" if is_jpeg else "Rounding noise"
    return [f"{noise} hides the difference between {in_words(modes, 'and')}: any of them fits."]


def _rank(outcome: Outcome) -> tuple[float, float]:
    is_a_call = any(trial.candidate.call for trial in outcome.trials)
    return outcome.errors.rms * (1 if is_a_call else UNNAMED_HANDICAP), outcome.errors.largest


def _explain(search: Search, options: Sequence[Candidate]) -> tuple[list[Outcome], list[Trial]]:
    """What fits, and the trials of its stage; failing that, of the stage that came nearest."""
    nearest: list[Trial] = []
    for stage in readings(search.pair):
        if search.jpeg and stage[0].is_normalised:
            break
        trials = search.sift(options, stage)
        if found := search.fitting(trials):
            return found, trials
        if not nearest or trials[0].errors.rms < CLEARLY_BETTER * nearest[0].errors.rms:
            nearest = trials
    return [], nearest


def _other_coefficients(search: Search, trials: Sequence[Trial]) -> list[Candidate]:
    """The best few cubics, each with the coefficient that suits it, to the nearest 0.01."""
    tuned: list[Candidate] = []
    for trial in [trial for trial in trials if trial.candidate.spec.mode == "cubic"][:16]:
        if trial.candidate.call:
            continue
        best = -0.75
        for stride in (0.25, 0.05, 0.01):
            values = [round(best + stride * k, 2) for k in range(-3, 4)]
            tried = [with_coefficient(trial.candidate, a) for a in values]
            winner = search.sift(tried, [trial.reading])[0]
            best = winner.candidate.spec.cubic_coeff_a
        if winner.may_fit and all(each.settings != winner.candidate.settings for each in tuned):
            tuned.append(winner.candidate)
    return tuned


def _nearest_misses(trials: Sequence[Trial], found: Sequence[Outcome]) -> list[Trial]:
    """What each library without a match would give in the best one's place."""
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


def _why_nothing_fits(search: Search, best: Trial, result: Raster) -> str:
    sample, reading = search.sample, best.reading
    errors = {
        name: search.judge.errors(prediction, sample.result, reading)
        for name, prediction in foreign.predictions(sample)
    }
    name = min(errors, key=lambda name: np.nan_to_num(errors[name].rms, nan=np.inf))
    if errors[name].rms <= 0.6 * max(errors[name].tolerance, search.pair.source.dtype.kind in "iu"):
        return f"The result looks like {name}, which resamp does not have."
    if search.jpeg:
        return "It may have been cropped off centre, or resized twice."
    if result.metadata.lossy:
        return "Its lossy compression hides the convention: save the result as PNG or .npy."
    return (
        "It may have been cropped off centre, resized twice, once saved as JPEG, or made from "
        "another decoding of the input."
    )
