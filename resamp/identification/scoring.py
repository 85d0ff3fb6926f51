"""Measuring how far a prediction is from the result, allowing for what followed the resize."""

import math
from dataclasses import dataclass, replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import full_range
from resamp.identification.pair import Pair
from resamp.pipeline.pixels import pixel_format
from resamp.steps import channels

# Two correct implementations may differ by one integer level, or by this fraction of the range.
FLOAT_AGREEMENT = 5e-4
# On a long axis float32 coordinates drift further: by this fraction of the axis's length.
FLOAT32_DRIFT = 2.0**-22
# Rounding error, as a fraction of the values' magnitude. It matters where their range is tiny.
RELATIVE_ROUNDING = 1e-6

# A fitted line is itself a little off, so its errors may be larger by this factor.
FIT_SLACK = 1.25
# A line through fewer pixels than this proves nothing.
MIN_PIXELS_FOR_FIT = 16
# The line is fitted to about this many pixels, and then judged on all.
FITTED_PIXELS = 2**16
# With a fitted line, the tolerance is at most the result's contrast over this.
CONTRAST_DIVISOR = 4
# Saturated pixels are left out of the fit if more than this fraction of the pixels then remain.
MIN_UNSATURATED_FRACTION = 0.25
# A mean and a std are rounded to at most this many digits. Beyond ``FIT_SLACK``, that rounding may
# add the float tolerance over this divisor to the rms error.
MAX_DIGITS = 8
ROUNDED_FIT_DIVISOR = 2000

# For each channel, the slope and the intercept that take the result back to the input's units.
LinearFit = tuple[Array, Array]


@dataclass(frozen=True)
class Postprocess:
    """A guess at what was done to the values besides resizing: reordering, rounding, scaling."""

    channels: tuple[int, ...]  # the input's channel behind each of the result's
    is_normalised: bool  # whether each channel got a scale and an offset
    # The resize's own output type: what --dtype would be given, or None for the input's.
    dtype: str | None


@dataclass(frozen=True)
class ErrorStats:
    """How far a prediction is from the result, in the input's units.

    If a line was fitted, each channel of the result is ``scale`` × prediction + ``offset``.
    """

    largest: float
    rms: float
    tolerance: float
    worst_pixel: int = 0  # its index in C order
    scale: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    # The padding that suits the result: one value, one for each of the result's channels, or MEAN.
    fill: float | tuple[float, ...] | str | None = None

    @property
    def fits(self) -> bool:
        return self.largest <= self.tolerance


def list_postprocess_tiers(pair: Pair) -> list[list[Postprocess]]:
    """List the guesses at postprocessing in tiers, the simplest first.

    A tier is tried only if nothing before it fits. The order is: unchanged, red and blue swapped,
    normalised, and both.
    """
    source_dtype, result_dtype = pair.source.dtype, pair.result.dtype
    orders = [order for order in (pair.channels, pair.swapped_channels()) if order]
    # An integer picture may have been made float before the resize, or after it.
    unrounded = ["float32"] if source_dtype.kind in "iu" else []
    dtypes: list[str | None] = [None]
    if result_dtype != source_dtype and (result_dtype.kind in "iu" or unrounded):
        dtypes.append(result_dtype.name if result_dtype.kind in "iu" else "float32")
    tiers = [[Postprocess(order, False, dtype) for dtype in dtypes] for order in orders]
    if pair.result[..., 0].size >= MIN_PIXELS_FOR_FIT:
        tiers += [
            [Postprocess(order, True, each) for each in (None, *unrounded)] for order in orders
        ]
    return tiers


def white_level(pair: Pair) -> float:
    """The value that counts as 1 for ``mean`` and ``std``, such as 255 for bytes."""
    if pair.image.dtype.kind == "b":
        return 255.0
    return float(channels.white_level(pixel_format(pair.image)))


class Scorer:
    """Measures predictions against a pair's result, or a part of it, and sets the tolerance."""

    def __init__(self, pair: Pair) -> None:
        self.source_dtype, self.result_dtype = pair.source.dtype, pair.result.dtype
        self.ceiling, self.white = pair.ceiling, white_level(pair)
        # Gray may have been made after the resize, and rounded once more.
        self.level_tolerance = 2.0 if "color" in pair.input_settings else 1.0
        low, high = _finite_range(pair.source)
        share = max(FLOAT_AGREEMENT, max(pair.lengths) * FLOAT32_DRIFT)
        self.float_tolerance = share * (high - low) + RELATIVE_ROUNDING * max(abs(low), abs(high))
        # The gap between neighbouring values of the result's type, at its largest magnitude.
        if self.result_dtype.kind in "iu":
            self.result_step = 1.0
        else:
            largest = max(map(abs, _finite_range(pair.result)))
            self.result_step = largest * float(np.spacing(self.result_dtype.type(1)))
        itemsize = max(self.source_dtype.itemsize, self.result_dtype.itemsize)
        self.real = np.float32 if itemsize <= 4 else float

    def measure(
        self,
        prediction: Array,
        result: Array,
        postprocess: Postprocess,
        line: LinearFit | None = None,
    ) -> ErrorStats:
        """Measure a prediction's errors. Both arrays are [..., channels].

        A normalised result is first mapped back to the input's units by ``line``, which is fitted
        if it is not given. Where the result is not finite, any prediction will do.
        """
        is_rounded = np.dtype(postprocess.dtype or self.source_dtype).kind in "iu"
        level = max(self.float_tolerance, self.level_tolerance if is_rounded else 0.0)
        result = result.reshape(-1, result.shape[-1])
        prediction = prediction.reshape(len(result), -1)
        if postprocess.channels != tuple(range(prediction.shape[1])):
            prediction = prediction[:, postprocess.channels]
        with np.errstate(all="ignore"):
            if not postprocess.is_normalised:
                if self.ceiling:
                    prediction = np.minimum(prediction, self.ceiling, dtype=self.real)
                differences = np.subtract(prediction, result, dtype=self.real)
                step = self.result_step if self.result_dtype.kind == "f" else 0
                return _summarise(differences, result, max(level, step))
            slope, intercept = line or self._fit_line(prediction, result)
            if self.result_dtype.kind in "iu":  # the result saturates, so the prediction may too
                ends = np.outer(full_range(self.result_dtype), slope) + intercept
                limits = np.where(slope == 0, [[-np.inf], [np.inf]], np.sort(ends, axis=0))
                prediction = prediction.clip(*limits.astype(self.real))
            differences = (
                result * slope.astype(self.real) + intercept.astype(self.real) - prediction
            )
            tolerance = FIT_SLACK * max(level, self.result_step * float(np.abs(slope).max()))
            # A line that flattens the result would let a plain patch of the input explain anything.
            thinned = result[:: _thinning_stride(result)]
            contrast = np.abs((np.fmax.reduce(thinned) - np.fmin.reduce(thinned)) * slope).max()
            tolerance = min(tolerance, float(contrast) / CONTRAST_DIVISOR or tolerance)
            scale = 1 / np.where(slope == 0, 1, slope)
            offset = np.where(slope == 0, result[0] - intercept, -intercept * scale)
            errors = _summarise(differences, result, tolerance)
            return replace(errors, scale=tuple(scale.tolist()), offset=tuple(offset.tolist()))

    def fit_rounded_line(
        self, prediction: Array, result: Array, postprocess: Postprocess
    ) -> LinearFit:
        """Fit a line, and round its mean and std to the fewest digits that fit as well.

        That recovers the numbers that somebody typed, such as 0.485 from 0.48497.
        """
        prediction = prediction.reshape(-1, prediction.shape[-1])
        result = result.reshape(-1, result.shape[-1])
        stride = _thinning_stride(result)
        prediction, result = prediction[::stride], result[::stride]
        with np.errstate(all="ignore"):
            line = self._fit_line(prediction[:, postprocess.channels], result)
        if not np.isfinite(line).all():
            return line
        allowed = FIT_SLACK * self.measure(prediction, result, postprocess, line).rms
        allowed += self.float_tolerance / ROUNDED_FIT_DIVISOR
        magnitude = math.ceil(math.log10(np.abs(line[0]).max() / self.white or 1))
        for digits in range(1, MAX_DIGITS + 1):
            slope, intercept = (
                np.round(each / self.white, digits - magnitude) * self.white for each in line
            )
            if self.measure(prediction, result, postprocess, (slope, intercept)).rms <= allowed:
                return slope, intercept
        return line

    def _fit_line(self, prediction: Array, result: Array) -> LinearFit:
        """Fit each channel's line from the result back to the input's units, by least squares."""
        stride = _thinning_stride(result)
        x, y = (values[::stride].astype(np.float64) for values in (result, prediction))
        is_used = np.isfinite(x) & np.isfinite(y)
        if self.result_dtype.kind in "iu":
            unsaturated = is_used & ~np.isin(x, full_range(self.result_dtype))
            is_used = np.where(
                unsaturated.mean(axis=0) > MIN_UNSATURATED_FRACTION, unsaturated, is_used
            )
        mean_x, mean_y = (values.mean(axis=0, where=is_used) for values in (x, y))
        x, y = np.where(is_used, x - mean_x, 0), np.where(is_used, y - mean_y, 0)
        is_flat = np.abs(x).max(axis=0) <= RELATIVE_ROUNDING * np.abs(mean_x)
        slope = np.where(is_flat, 0, (x * y).sum(axis=0) / (x * x).sum(axis=0))
        return slope, mean_y - slope * mean_x


def _thinning_stride(pixels: Array) -> int:
    """The odd stride that leaves about ``FITTED_PIXELS`` of these pixels."""
    return (len(pixels) // FITTED_PIXELS) | 1


def _summarise(differences: Array, result: Array, tolerance: float) -> ErrorStats:
    """Reduce [pixels, channels] differences, which are overwritten, to their statistics.

    A difference that is not finite counts as infinite, or as 0 if the result is not finite there.
    """
    differences = np.abs(differences, out=differences).reshape(-1)
    worst = int(differences.argmax())
    if not np.isfinite(differences[worst]):
        differences[~np.isfinite(differences)] = np.inf
        differences[~np.isfinite(result).reshape(-1)] = 0
        worst = int(differences.argmax())
    rms = float(np.sqrt(np.dot(differences, differences) / differences.size))
    return ErrorStats(float(differences[worst]), rms, tolerance, worst // result.shape[1])


def _finite_range(values: Array) -> tuple[float, float]:
    """The least and the greatest finite value, or zeros if there is none."""
    low, high = float(values.min()), float(values.max())
    if np.isfinite(high - low):
        return low, high
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
