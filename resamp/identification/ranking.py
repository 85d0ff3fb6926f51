"""Ranks the conventions that explain a result, and says why if none does."""

from collections.abc import Sequence

import numpy as np

from resamp.core.raster import Raster
from resamp.identification import foreign
from resamp.identification.candidates import Candidate, candidates, with_coefficient
from resamp.identification.errors import Reading, readings
from resamp.identification.jpeg import SavedJpeg
from resamp.identification.pair import Unrelated, make_pair
from resamp.identification.report import Match, Report, make_match
from resamp.identification.search import Outcome, Search, Trial

MISSES_SHOWN = 3
# A reading with more freedom must cut the error this much to be taken for the nearest miss.
CLEARLY_BETTER = 0.5
# Rounding noise alone must not put a mix of attributes above a library's own call.
UNNAMED_HANDICAP = 1.02


def ranked_matches(
    source: Raster,
    result: Raster,
    threads: int | None,
    reading_flags: Sequence[str],
    jpeg: SavedJpeg | None,
) -> Report:
    """Rank the conventions that explain ``result``. Both images are in memory."""
    try:
        pair = make_pair(source, result)
    except Unrelated as reason:
        return Report([], [], [str(reason)])
    if source.metadata.nodata is not None:  # No convention knows of holes.
        reading_flags = [*reading_flags, "--nodata", "none"]
    jpeg = jpeg if pair.source.dtype == np.uint8 else None
    search, options = Search(pair, threads, jpeg), candidates(pair)
    found, trials = _explain(search, options)
    if not found and not jpeg and (tuned := _other_coefficients(search, trials)):
        found, _ = _explain(search, tuned)
        options += tuned
        if found:
            trials = search.sift(options, [found[0].trials[0].reading])
    rest = search.measured(_nearest_misses(trials, found))
    found += [outcome for outcome in rest if outcome.errors.fits]
    notes = list(pair.notes)
    if jpeg:
        notes.append("The result is a JPEG: errors are in its luma, beyond what saving explains.")
    if search.unchecked and found:
        notes.append(
            f"{search.unchecked} more conventions come close on a sample, and were not run."
        )
    if not found:
        notes.append(_why_nothing_fits(search, trials[0].reading, result))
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
    return Report(ranked(found), ranked(misses), notes)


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


def _why_nothing_fits(search: Search, reading: Reading, result: Raster) -> str:
    sample = search.sample
    errors = {
        name: search.judge.errors(prediction, sample.result, reading)
        for name, prediction in foreign.predictions(sample)
    }
    name = min(errors, key=lambda name: np.nan_to_num(errors[name].rms, nan=np.inf))
    if errors[name].rms <= 0.6 * max(errors[name].tolerance, search.pair.source.dtype.kind in "iu"):
        return f"The result looks like {name}, which has no ONNX equal."
    if search.jpeg:
        return "It may have been cropped, resized twice, or made with area averaging or Lanczos."
    if result.metadata.lossy:
        return "Its lossy compression hides the convention: save the result as PNG or .npy."
    return (
        "It may have been cropped, resized twice, once saved as JPEG, or made from another "
        "decoding of the input."
    )
