"""Screening the candidates on a lattice, and running the rest as ``resamp resize`` would.

Every reported error comes from such a run, so the reported flags reproduce it.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from resamp.core import taps
from resamp.core.arrays import Array
from resamp.core.coordinates import pass_order
from resamp.core.dtypes import DType, convert
from resamp.identification.candidates import KEYWORDS, Candidate
from resamp.identification.jpeg import SavedJpeg
from resamp.identification.pair import Pair
from resamp.identification.sample import Lattice
from resamp.identification.scoring import ErrorStats, LinearFit, Postprocess, Scorer
from resamp.options.operations import ResizeOptions
from resamp.options.values import MEAN
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.stream import load
from resamp.steps.assembly import assemble_resize

# The lattice's arithmetic may round a tie the other way, so it rejects a trial only beyond this
# multiple of the tolerance.
LATTICE_SLACK = 2.0
# Real resizes are limited to about this many elements in all, but a few are always allowed.
MAX_ELEMENTS_RESIZED = 2 * 10**8
MIN_RUNS = 4
# Towards that limit, this many elements of the input count as one of the result.
INPUTS_PER_ELEMENT = 4
# Judging a run with a fitted scale and offset takes this many times as long.
LINEAR_FIT_COST = 3
# A JPEG's noise drowns the differences on the lattice. So the trials within this factor of the
# best rms error are run, up to a count.
JPEG_SLACK = 1.15
MAX_JPEG_RUNS = 24
# Saving as JPEG may make the channels of a gray padding differ by this many levels.
JPEG_TINT = 4
# A pixel is opaque if its alpha is within this fraction of full scale.
OPAQUE_TOLERANCE = 1e-5
# Float outputs count as the same if they differ by no more than the float tolerance over this.
SAME_OUTPUT_DIVISOR = 50


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate and a guess at its postprocessing, with their errors on the lattice."""

    candidate: Candidate
    postprocess: Postprocess
    errors: ErrorStats

    @property
    def may_fit(self) -> bool:
        """Whether the trial comes close enough on the lattice to be worth a real resize."""
        return self.errors.largest <= LATTICE_SLACK * self.errors.tolerance


@dataclass(eq=False)
class Outcome:
    """The output of a real resize, its errors, and all the trials that give it."""

    output: Array
    errors: ErrorStats
    trials: list[Trial] = field(default_factory=list)


class Search:
    """The search for the conventions that explain one pair, with a limit on real resizes."""

    def __init__(self, pair: Pair, threads: int | None, jpeg: SavedJpeg | None = None) -> None:
        self.pair, self.threads, self.jpeg = pair, threads, jpeg
        self.scorer, self.lattice = Scorer(pair), Lattice(pair)
        elements_per_run = pair.source.size // INPUTS_PER_ELEMENT + pair.result.size
        self.runs_allowed = max(MAX_ELEMENTS_RESIZED // elements_per_run, MIN_RUNS)
        self.unchecked = 0  # trials that came close, but were not run because of the limit

    def screen(
        self, candidates: Iterable[Candidate], postprocesses: Sequence[Postprocess]
    ) -> list[Trial]:
        """Try each candidate with each postprocessing on the lattice, and return the trials.

        The best come first. Errors are compared to three digits, so near ties keep the order of the
        candidates.
        """
        trials = [
            Trial(
                candidate,
                postprocess,
                self._measure_on_lattice(self.lattice, candidate, postprocess),
            )
            for candidate in candidates
            for postprocess in postprocesses
        ]
        return sorted(trials, key=lambda trial: float(f"{trial.errors.rms:.3g}"))

    def find_fits(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Run the trials that may fit, and return the outcomes that explain the whole result."""
        if self.jpeg:
            return self._find_jpeg_fits(trials)
        waiting = self._group_by_taps(trial for trial in trials if trial.may_fit)
        found: list[Outcome] = []
        cost_per_run = LINEAR_FIT_COST if trials[0].postprocess.is_normalised else 1
        for _ in range(max(self.runs_allowed // cost_per_run, MIN_RUNS)):
            if not waiting:
                break
            outcome = self._run(waiting.pop(0))
            if outcome.errors.fits:
                self._merge(found, outcome)
            elif not outcome.trials[0].postprocess.is_normalised:
                # Where one convention went wrong, similar ones are likely to as well.
                worst_spot = self.lattice.around(outcome.errors.worst_pixel)
                waiting = [group for group in waiting if self._retry(worst_spot, group[0]).may_fit]
        self.unchecked = sum(map(len, waiting))
        return found

    def _find_jpeg_fits(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Do the same for a JPEG result, where the lattice can only order the trials roughly."""
        limit = JPEG_SLACK * trials[0].errors.rms
        groups = self._group_by_taps(trial for trial in trials if trial.errors.rms <= limit)
        groups.sort(key=lambda group: not any(trial.candidate.call for trial in group))
        # The best of each filter comes first, to learn whether the file tells them apart.
        leaders = list({group[0].candidate.spec.mode: group for group in groups[::-1]}.values())
        groups.sort(key=lambda group: group not in leaders)
        runs = min(self.runs_allowed, MAX_JPEG_RUNS)
        found: list[Outcome] = []
        for outcome in map(self._run, groups[:runs]):
            if outcome.errors.fits:
                self._merge(found, outcome)
        self.unchecked = sum(map(len, groups[runs:]))
        return found

    def run_all(self, trials: Iterable[Trial]) -> list[Outcome]:
        """Run these trials, up to the limit, and return their outcomes whether they fit or not."""
        found: list[Outcome] = []
        for group in self._group_by_taps(trials)[: self.runs_allowed]:
            self._merge(found, self._run(group))
        return found

    def _retry(self, lattice: Lattice, trial: Trial) -> Trial:
        """Measure a trial again, on another lattice."""
        errors = self._measure_on_lattice(lattice, trial.candidate, trial.postprocess)
        return Trial(trial.candidate, trial.postprocess, errors)

    def _measure_on_lattice(
        self, lattice: Lattice, candidate: Candidate, postprocess: Postprocess
    ) -> ErrorStats:
        """Measure a candidate on a lattice, ignoring colours that premultiplying would change."""
        result, image = lattice.result, self.pair.image
        if self._premultiplies(candidate):  # The lattice does not, which is the same where opaque.
            alpha = lattice.predict(candidate, "float32")[..., image.alpha_index, None]
            is_colour = np.array(postprocess.channels) != image.alpha_index
            is_translucent = abs(alpha / image.full_scale - 1) > OPAQUE_TOLERANCE
            result = np.where(is_colour & is_translucent, np.nan, result)
        return self.scorer.measure(
            lattice.predict(candidate, postprocess.dtype), result, postprocess
        )

    def _premultiplies(self, candidate: Candidate) -> bool:
        """Whether a real resize with this candidate premultiplies colours by alpha."""
        like = candidate.settings.get("like") or "pillow"
        has_alpha = self.pair.image.alpha_index is not None
        return has_alpha and candidate.spec.mode != "nearest" and like.startswith("pillow")

    def _group_by_taps(self, trials: Iterable[Trial]) -> list[list[Trial]]:
        """Group the trials with the same taps and rounding, which need only one run."""
        groups: dict[Hashable, list[Trial]] = {}
        for trial in trials:
            spec, maps = trial.candidate.spec, trial.candidate.maps
            digest = hashlib.blake2b()
            for axis in maps:
                for table in taps.axis_taps(axis, spec):
                    digest.update(np.ascontiguousarray(table).data)
            passes = spec.convention.rounds_between_passes and pass_order(spec, maps)
            alpha = self._premultiplies(trial.candidate) and trial.candidate.settings.get("like")
            key = (
                digest.digest(),
                passes,
                alpha,
                spec.convention.clamps_to_input_range,
                trial.postprocess,
            )
            groups.setdefault(key, []).append(trial)
        return list(groups.values())

    def _run(self, group: list[Trial]) -> Outcome:
        """Resize the whole input with a group's first trial, and measure the errors."""
        candidate, postprocess = group[0].candidate, group[0].postprocess
        keywords = {KEYWORDS[name]: value for name, value in candidate.settings.items()}
        options = ResizeOptions(keywords | {"dtype": postprocess.dtype, "nodata": "none"})
        resized = apply_steps(assemble_resize(options).steps, self.pair.image, self.threads)
        output = self.pair.arrange(load(resized.data))
        region, result, line = self.pair.content_region, self.pair.result, None
        if postprocess.is_normalised:
            line = self.scorer.fit_rounded_line(output[region], result[region], postprocess)
        compared, fill = output, None
        if self.pair.is_padded:
            fill, pixel = self._infer_fill(output.dtype, line)
            compared = np.empty(result.shape, np.result_type(output.dtype, pixel.dtype))
            compared[...], compared[region] = pixel, output[region][..., postprocess.channels]
            postprocess = replace(postprocess, channels=tuple(range(result.shape[-1])))
        if self.jpeg:
            errors = self.jpeg.measure(compared, postprocess)
        else:
            errors = self.scorer.measure(compared, result, postprocess, line)
        return Outcome(output, replace(errors, fill=fill), group)

    def _infer_fill(
        self, dtype: DType, line: LinearFit | None
    ) -> tuple[float | tuple[float, ...] | str, Array]:
        """Find the ``fill`` setting that gives the result's padding, and its pixel value."""
        exact = self._padding_colour if line is None else self._padding_colour * line[0] + line[1]
        slack = self.scorer.float_tolerance + (0.5 if self.pair.source.dtype.kind in "iu" else 0.0)
        is_gray = np.ptp(exact) <= slack + (JPEG_TINT if self.jpeg else 0)
        if line is not None and not self._padding_colour.any() and np.abs(exact).max() > slack:
            return MEAN, exact.astype(np.float32)
        pixel = np.array(
            [float(f"{each:.6g}") for each in ([np.median(exact)] if is_gray else exact)]
        )
        for each in (self.pair.source.dtype, dtype):
            pixel = convert(pixel, each) if each.kind in "iu" else pixel
        return pixel.item() if is_gray else tuple(pixel.tolist()), pixel.astype(dtype)

    @cached_property
    def _padding_colour(self) -> Array:
        """The median of the result's padding, for each channel."""
        is_padding = np.ones(self.pair.result.shape[:-1], bool)
        is_padding[self.pair.content_region] = False
        return np.median(self.pair.result[is_padding].astype(np.float64), axis=0)

    def _merge(self, found: list[Outcome], new: Outcome) -> None:
        """Add an outcome to ``found``, or only its trials if one there has the same output.

        Outputs that differ by no more than float rounding count as the same.
        """
        noise = (
            0.0
            if new.output.dtype.kind in "iu"
            else self.scorer.float_tolerance / SAME_OUTPUT_DIVISOR
        )
        for old in found:
            is_close = abs(old.errors.rms - new.errors.rms) <= noise
            same_order = old.trials[0].postprocess.channels == new.trials[0].postprocess.channels
            if is_close and same_order and _are_equal(old.output, new.output, noise):
                old.trials += new.trials
                return
        found.append(new)


def _are_equal(a: Array, b: Array, noise: float) -> bool:
    return np.array_equal(a, b) or (noise > 0 and np.allclose(a, b, 0, noise, equal_nan=True))
