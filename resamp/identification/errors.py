"""How far a prediction is from the result, allowing for what was done to the values afterwards."""

import math
from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import full_range
from resamp.identification.pair import Pair
from resamp.pipeline.pixels import pixel_format
from resamp.steps import channels

# What two correct implementations differ by: a level of an integer, or this part of the range.
FLOAT_AGREEMENT = 5e-4
# On a long axis, float32 coordinates stray further: by this part of its length.
FLOAT32_DRIFT = 2.0**-22
# A fitted line is itself a little off.
FIT_SLACK = 1.25
# A line through fewer points than this proves nothing.
FEWEST_FOR_A_LINE = 16
# The line is fitted to about this many pixels, and then judged on all.
FITTED_PIXELS = 2**16

# For each channel, the slope and the intercept that take the result back to the input's units.
Line = tuple[Array, Array]


@dataclass(frozen=True)
class Reading:
    """One guess at what followed the resize."""

    channels: tuple[int, ...]  # the input's channel behind each of the result's
    is_normalised: bool  # a scale and an offset for each channel
    # The resize's own output type: what --dtype would be given, or None for the input's.
    dtype: str | None


@dataclass(frozen=True)
class Errors:
    """In the input's units. The result is ``scale`` × prediction + ``offset``, by channel."""

    largest: float
    rms: float
    tolerance: float
    worst_pixel: int = 0  # in C order
    scale: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    # The padding that suits the result: one value, one for each of the result's channels, or MEAN.
    fill: float | tuple[float, ...] | str | None = None

    @property
    def fits(self) -> bool:
        return self.largest <= self.tolerance


def readings(pair: Pair) -> list[list[Reading]]:
    """In stages, the plainest first; a stage is tried only if nothing before it fits."""
    stored, wanted = pair.source.dtype, pair.result.dtype
    orders = [order for order in (pair.channels, pair.swapped()) if order]
    # An integer picture may have been made float before the resize, or after it.
    unrounded = ["float32"] if stored.kind in "iu" else []
    plain: list[str | None] = [None]
    if wanted != stored and (wanted.kind in "iu" or unrounded):
        plain.append(wanted.name if wanted.kind in "iu" else "float32")
    stages = [[Reading(order, False, dtype) for dtype in plain] for order in orders]
    if pair.result[..., 0].size >= FEWEST_FOR_A_LINE:
        stages += [[Reading(order, True, each) for each in (None, *unrounded)] for order in orders]
    return stages


def white_of(pair: Pair) -> float:
    """What ``mean`` and ``std`` take for 1."""
    return (
        255.0
        if pair.image.dtype.kind == "b"
        else float(channels.white_of(pixel_format(pair.image)))
    )


class Judge:
    """Compares predictions with a pair's result, or with a sample of it."""

    def __init__(self, pair: Pair) -> None:
        self.stored, self.wanted = pair.source.dtype, pair.result.dtype
        self.ceiling, self.white = pair.ceiling, white_of(pair)
        # Gray may have been made after the resize, and rounded once more.
        self.levels = 2.0 if "color" in pair.before else 1.0
        low, high = _finite_range(pair.source)
        share = max(FLOAT_AGREEMENT, max(pair.lengths) * FLOAT32_DRIFT)
        self.float_tolerance = share * (high - low) + 1e-6 * max(abs(low), abs(high))
        if self.wanted.kind in "iu":
            self.result_step = 1.0
        else:
            largest = max(map(abs, _finite_range(pair.result)))
            self.result_step = largest * float(np.spacing(self.wanted.type(1)))
        self.real = np.float32 if max(self.stored.itemsize, self.wanted.itemsize) <= 4 else float

    def errors(
        self, prediction: Array, result: Array, reading: Reading, line: Line | None = None
    ) -> Errors:
        """Both are [..., channels]. Where the result is not finite, any prediction will do."""
        is_rounded = np.dtype(reading.dtype or self.stored).kind in "iu"
        level = max(self.float_tolerance, self.levels * is_rounded)
        result = result.reshape(-1, result.shape[-1])
        prediction = prediction.reshape(len(result), -1)
        if reading.channels != tuple(range(prediction.shape[1])):
            prediction = prediction[:, reading.channels]
        with np.errstate(all="ignore"):
            if not reading.is_normalised:
                if self.ceiling:
                    prediction = np.minimum(prediction, self.ceiling, dtype=self.real)
                gaps = np.subtract(prediction, result, dtype=self.real)
                step = self.result_step if self.wanted.kind == "f" else 0
                return Errors(*_summary(gaps, result, max(level, step)))
            slope, intercept = line or self._line(prediction, result)
            if self.wanted.kind in "iu":  # the result saturates, so the prediction may too
                ends = np.outer(full_range(self.wanted), slope) + intercept
                limits = np.where(slope == 0, [[-np.inf], [np.inf]], np.sort(ends, axis=0))
                prediction = prediction.clip(*limits.astype(self.real))
            gaps = result * slope.astype(self.real) + intercept.astype(self.real) - prediction
            tolerance = FIT_SLACK * max(level, self.result_step * float(np.abs(slope).max()))
            # A line that flattens the result would let a plain patch of the input explain anything.
            few = result[:: len(result) // FITTED_PIXELS | 1]
            contrast = np.abs((np.fmax.reduce(few) - np.fmin.reduce(few)) * slope).max()
            tolerance = min(tolerance, float(contrast) / 4 or tolerance)
            scale = 1 / np.where(slope == 0, 1, slope)
            offset = np.where(slope == 0, result[0] - intercept, -intercept * scale)
            return Errors(
                *_summary(gaps, result, tolerance), tuple(scale.tolist()), tuple(offset.tolist())
            )

    def typed_line(self, prediction: Array, result: Array, reading: Reading) -> Line:
        """The fitted line, with the mean and std of the fewest digits that the fit cannot tell
        from its own."""
        pixels = (each.reshape(-1, each.shape[-1]) for each in (prediction, result))
        prediction, result = pixels
        stride = len(result) // FITTED_PIXELS | 1
        prediction, result = prediction[::stride], result[::stride]
        with np.errstate(all="ignore"):
            line = self._line(prediction[:, reading.channels], result)
        if not np.isfinite(line).all():
            return line
        allowed = FIT_SLACK * self.errors(prediction, result, reading, line).rms
        allowed += self.float_tolerance / 2000
        magnitude = math.ceil(math.log10(np.abs(line[0]).max() / self.white or 1))
        for digits in range(1, 9):
            slope, intercept = (
                np.round(each / self.white, digits - magnitude) * self.white for each in line
            )
            if self.errors(prediction, result, reading, (slope, intercept)).rms <= allowed:
                return slope, intercept
        return line

    def _line(self, prediction: Array, result: Array) -> Line:
        """Least squares from the result back to the input's units, for each channel."""
        stride = len(result) // FITTED_PIXELS | 1
        x, y = (values[::stride].astype(np.float64) for values in (result, prediction))
        counts = np.isfinite(x) & np.isfinite(y)
        if self.wanted.kind in "iu":
            unsaturated = counts & ~np.isin(x, full_range(self.wanted))
            counts = np.where(unsaturated.mean(axis=0) > 0.25, unsaturated, counts)
        mean_x, mean_y = (values.mean(axis=0, where=counts) for values in (x, y))
        x, y = np.where(counts, x - mean_x, 0), np.where(counts, y - mean_y, 0)
        is_flat = np.abs(x).max(axis=0) <= 1e-6 * np.abs(mean_x)
        slope = np.where(is_flat, 0, (x * y).sum(axis=0) / (x * x).sum(axis=0))
        return slope, mean_y - slope * mean_x


def _summary(gaps: Array, result: Array, tolerance: float) -> tuple[float, float, float, int]:
    gaps = np.abs(gaps, out=gaps).reshape(-1)
    worst = int(gaps.argmax())
    if not np.isfinite(gaps[worst]):
        gaps[~np.isfinite(gaps)] = np.inf
        gaps[~np.isfinite(result).reshape(-1)] = 0
        worst = int(gaps.argmax())
    rms = float(np.sqrt(np.dot(gaps, gaps) / gaps.size))
    return float(gaps[worst]), rms, tolerance, worst // result.shape[1]


def _finite_range(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if np.isfinite(high - low):
        return low, high
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
