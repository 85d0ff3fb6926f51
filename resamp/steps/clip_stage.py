"""Builds the kernel operations of a clip: scale to real units, clip, rescale, and round once."""

import math
from typing import NamedTuple

import numpy as np

from resamp.core.dtypes import DType
from resamp.core.raster import UNSCALED
from resamp.pipeline.pixels import PixelFormat
from resamp.plans.clip import convert_bound
from resamp.plans.saturation import may_saturate
from resamp.plans.stages import ValueOperation, ValueStage, make_operation, make_saturation_check
from resamp.steps.nodata import NoData

# One end of a clip's range. None leaves that end open.
ClipBound = float | None
_FLOAT64 = np.dtype(np.float64)
# While the width of the window times the width of the output range is below this, float32 rounds
# every result as exact arithmetic does.
_FLOAT32_EXACT_LIMIT = 1 << 23
# The relative error up to which a bound counts as a whole stored value. Slopes are often float32.
_WHOLE_BOUND_TOLERANCE = 2e-7


class ClipBounds(NamedTuple):
    """The bounds of a clip in real units, and the range that they are rescaled to, if any."""

    min: ClipBound
    max: ClipBound
    rescale_to: tuple[float, float] | None = None


def build_clip_stage(
    pixels: PixelFormat, dtype: DType, bounds: ClipBounds, missing: NoData | None
) -> tuple[ValueStage, bool]:
    """Build the operations that clip to ``dtype``, and say whether they count saturated results."""
    (_, high, target), alpha = bounds, pixels.alpha
    is_unscaled = pixels.scaling == UNSCALED
    counts_saturation = target is None and may_saturate(
        pixels.dtype if is_unscaled else _FLOAT64, dtype
    )
    rounding = make_operation("round_to", element=dtype.name)
    stage = missing.detection_stage(pixels.dtype, pixels.samples) if missing else ()
    if pixels.dtype.kind in "iu" and dtype.kind in "iu" and target is None and is_unscaled:
        # Integers are clipped in their own dtype, which is exact beyond 2^53. A bound outside the
        # input's range may still lie within the output's, so they are clipped in both dtypes.
        stage += (_clip_integers(pixels.dtype, bounds, alpha),)
        if counts_saturation:
            stage += (make_saturation_check(pixels.dtype, dtype),)
        stage += rounding, _clip_integers(dtype, bounds, alpha)
    else:
        stage += _clip_in_float32(pixels, dtype, bounds) or _clip_in_float64(pixels, bounds)
        if counts_saturation:
            stage += (make_saturation_check(_FLOAT64, dtype),)
        stage += (rounding,)
    if missing:
        # A valid result that is nudged off the no-data value must stay within the bounds.
        top = high if target is None else target[1]
        is_top = top is not None and missing.result >= (top if dtype.kind == "f" else np.floor(top))
        stage += missing.marking_stage(dtype, "below" if is_top else "nearer")
    return stage, counts_saturation


def _clip_integers(dtype: DType, bounds: ClipBounds, alpha: int | None) -> ValueOperation:
    ends = np.array(
        [convert_bound("min", bounds.min, dtype), convert_bound("max", bounds.max, dtype)], dtype
    )
    return make_operation("clip", *ends, alpha=alpha)


def _clip_in_float64(pixels: PixelFormat, bounds: ClipBounds) -> ValueStage:
    """Build the operations that scale, clip and rescale in float64. They suit any input."""
    (low, high, target), alpha = bounds, pixels.alpha
    stage = [make_operation("cast", element="float64")]
    if pixels.scaling != UNSCALED:
        stage.append(make_operation("scale", *pixels.scaling, alpha=alpha))
    ends = -math.inf if low is None else low, math.inf if high is None else high
    stage.append(make_operation("clip", *ends, alpha=alpha))
    if target is not None and low is not None and high is not None:
        ranges = low, high - low or 1, target[0], target[1] - target[0]
        stage.append(make_operation("rescale", *ranges, alpha=alpha, divides_first=True))
    if target is not None and alpha is not None:
        stage.append(make_operation("scale_alpha", target[1] / pixels.full_scale, alpha=alpha))
    return tuple(stage)


def _clip_in_float32(pixels: PixelFormat, dtype: DType, bounds: ClipBounds) -> ValueStage:
    """Build the operations that clip and rescale in float32, or none if that would be inexact.

    It is exact for a window with whole ends and few output levels, as from CT values to bytes.
    """
    (low, high, target), (slope, intercept) = bounds, pixels.scaling
    are_small = all(each.kind in "iu" and each.itemsize <= 2 for each in (pixels.dtype, dtype))
    if not are_small or pixels.alpha is not None or slope <= 0:
        return ()
    if target is None or low is None or high is None:
        return ()
    low, high, levels = (low - intercept) / slope, (high - intercept) / slope, target[1] - target[0]
    are_whole = all(end.is_integer() and abs(end) < _FLOAT32_EXACT_LIMIT for end in (low, high))
    if not (are_whole and 0 < (high - low) * levels < _FLOAT32_EXACT_LIMIT):
        return ()
    ranges = low, high - low, target[0], levels
    return (
        make_operation("cast", element="float32"),
        make_operation("clip", low, high, alpha=None),
        make_operation("rescale", *ranges, alpha=None, divides_first=False),
    )


def stored_bounds(
    dtype: DType, scaling: tuple[float, float], low: ClipBound, high: ClipBound
) -> list[ClipBound]:
    """Convert bounds from real units to stored values, and return the lower one first."""
    if scaling == UNSCALED:
        return [low, high]
    slope, intercept = scaling

    def to_stored(real: float) -> float:
        value = (real - intercept) / slope
        # A float32 slope of 0.1 must not make the stored 10 fall short of the bound 1.
        is_whole = math.isfinite(value) and math.isclose(
            value, round(value), rel_tol=_WHOLE_BOUND_TOLERANCE
        )
        return round(value) if is_whole and dtype.kind in "iu" else value

    if low is not None and high is not None and low > high:
        low = high
    bounds = [
        None if convert_bound is None else to_stored(convert_bound) for convert_bound in (low, high)
    ]
    return bounds if slope > 0 else bounds[::-1]
