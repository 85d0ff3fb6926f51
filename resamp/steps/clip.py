"""The clip step, which clips values in real units and can rescale them to a dtype's range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Data
from resamp.core.dtypes import DType, full_range
from resamp.core.errors import ResampError, warn
from resamp.core.plan import Plan, PlannedArray
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import whole
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.plans.channels import ChannelsPlan, single_channel_region
from resamp.plans.clip import ClipPlan
from resamp.plans.pixelwise import PixelwisePlan
from resamp.plans.saturation import SaturationCounter
from resamp.plans.stages import Converter, make_operation
from resamp.steps import nodata
from resamp.steps.channels import channel_axis
from resamp.steps.clip_stage import ClipBound, ClipBounds, build_clip_stage, stored_bounds
from resamp.steps.nodata import NoData
from resamp.steps.percentiles import compute_percentiles
from resamp.steps.value_stages import EXPAND_BITS, EXPAND_BITS_NOTE, NODATA_NOTE

PERCENTILES_NOTE = "finding the percentiles (the bounds are this input's)"


class ClipDetails(NamedTuple):
    """The details of a ``Clip``'s stage, for its metadata, its report and the ONNX export."""

    # One for all values, or one for each channel.
    bounds: list[ClipBounds]
    missing: NoData | None


@dataclass(frozen=True, eq=False)
class Clip(PixelStep):
    """Clips to given bounds or to percentiles. Alpha and no-data are not clipped.

    With ``rescale``, the bounds are then mapped onto the full range of the output's dtype.
    """

    # One pair for all values, or one for each channel. None until the percentiles are found.
    bounds: Sequence[tuple[ClipBound, ClipBound]] | None
    percentile_range: tuple[float, float] | None = None
    per_channel: bool = False
    rescale: bool = False
    dtype: str | None = None
    nodata: float | str | None = None

    operator = "Clip"
    finds_statistics = True

    def for_labels(self) -> None:
        return None

    def with_dtype(self, dtype: DType) -> Step:
        return replace(self, dtype=dtype.name)

    @property
    def _keeps_stored_type(self) -> bool:
        """Whether the clip keeps the stored dtype, and with it any slope and intercept."""
        return not self.rescale and self.dtype is None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        notes = [EXPAND_BITS_NOTE] if pixels.dtype.kind == "b" else []
        pixels, data = _with_ordered_values(pixels, data, threads)
        dtype, missing = np.dtype(self.dtype or pixels.dtype), self._nodata(pixels)
        axis = channel_axis(pixels, "per_channel") if self.per_channel else None
        if self.percentile_range is not None:
            notes.append(PERCENTILES_NOTE)
        if pixels.alpha is not None:
            notes.append("keeping alpha as it is")
        if missing is not None:
            notes.append(NODATA_NOTE)
        target = full_range(dtype) if self.rescale else None
        bounds = [ClipBounds(low, high, target) for low, high in self.bounds or [(0, 1)]]
        plans = [self._plan_bounds(pixels, data.shape, each, missing) for each in bounds]
        plan = plans[0] if axis is None or len(plans) == 1 else ChannelsPlan(plans, axis)
        result = pixels.with_dtype(dtype)._replace(codes=None)
        return Stage(
            self,
            result if self._keeps_stored_type else result._replace(scaling=UNSCALED),
            PlannedArray(data, plan, threads),
            ClipDetails(bounds, missing),
            tuple(notes),
            is_pending=self.bounds is None,
        )

    def _plan_bounds(
        self,
        pixels: PixelFormat,
        shape: tuple[int, ...],
        bounds: ClipBounds,
        missing: NoData | None,
    ) -> Plan:
        """Plan the clip for one pair of bounds."""
        dtype = np.dtype(self.dtype or pixels.dtype)
        if self._keeps_stored_type:
            low, high = stored_bounds(pixels.dtype, pixels.scaling, bounds.min, bounds.max)
            if pixels.alpha is None and missing is None:
                return ClipPlan(shape, dtype, low, high)
            pixels, bounds = pixels._replace(scaling=UNSCALED), ClipBounds(low, high)
        stage, counts_saturation = build_clip_stage(pixels, dtype, bounds, missing)
        saturation = SaturationCounter(dtype, math.prod(shape)) if counts_saturation else None
        axis = None if pixels.alpha is None else pixels.axes.index("S")
        return PixelwisePlan(shape, Converter(stage, dtype, axis, pixels.samples, saturation))

    def _nodata(self, pixels: PixelFormat) -> NoData | None:
        """Return the no-data value of the input and of the result, if there is one."""
        missing = nodata.find_nodata(pixels, self.nodata)
        scaling = UNSCALED if self._keeps_stored_type else pixels.scaling
        dtype = np.dtype(self.dtype or pixels.dtype)
        return missing and missing.for_result(dtype, scaling, pixels.alpha)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        bounds, missing = stage.details
        if target := bounds[0].rescale_to:
            lows, highs = np.array([each[:2] for each in bounds], float).T
            gains = (target[1] - target[0]) / np.where(highs == lows, 1, highs - lows)
            result = image.with_real_values(stage.data, gains, target[0] - lows * gains)
        elif self._keeps_stored_type or image.scaling == UNSCALED:
            result = image.with_data(stage.data)
        else:
            result = image.with_real_values(stage.data)
        return result.with_metadata(nodata=missing.result) if missing else result

    def attributes(self, stage: Stage) -> dict[str, Any]:
        bounds: list[ClipBounds] = stage.details.bounds
        target = bounds[0].rescale_to and list(bounds[0].rescale_to)
        if len(bounds) == 1:
            return {"min": bounds[0].min, "max": bounds[0].max, "rescale_to": target}
        lows, highs = [each.min for each in bounds], [each.max for each in bounds]
        return {"min": lows, "max": highs, "rescale_to": target}

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> Clip:
        """Find the percentiles of all the inputs together. Their values must mean the same."""
        inputs = [_with_ordered_values(*each, threads) for each in inputs]
        first = inputs[0][0]
        colours = [_without_alpha(*each, threads) for each in inputs]
        if not self.per_channel:
            return replace(self, bounds=[self._find_bounds(first, colours, threads)])
        axes = [channel_axis(pixels, "per_channel") for pixels, _ in inputs]
        channels = list(map(_split_channels, colours, axes))
        if len(set(map(len, channels))) > 1:
            raise ResampError(
                "the images differ in their number of channels, so `per_channel` finds no bounds "
                "that they share: drop it, or pick one image with `series`"
            )
        pairs = [self._find_bounds(first, parts, threads) for parts in zip(*channels, strict=True)]
        if first.alpha is not None and axes[0] == first.axes.index("S"):
            pairs.insert(first.alpha, (0, first.full_scale))
        return replace(self, bounds=pairs)

    def _find_bounds(
        self, pixels: PixelFormat, data: Sequence[Data], threads: int | None
    ) -> tuple[float, float]:
        """Find the two percentiles of these arrays together, in real units."""
        slope, intercept = pixels.scaling
        # A negative slope reverses the order of the stored values.
        first, second = (
            percent if slope > 0 else 100 - percent for percent in self.percentile_range or ()
        )
        stored = compute_percentiles(
            data, (first, second), nodata.find_nodata(pixels, self.nodata), threads
        )
        low, high = (
            stored if pixels.scaling == UNSCALED else (slope * v + intercept for v in stored)
        )
        if self.rescale and not math.isfinite(high - low):
            raise ResampError(f"the percentiles are {low:g} and {high:g}: choose finite ones")
        if self.rescale and low == high:
            warn(f"both percentiles are {low:g}, so what they rescale is constant")
        return low, high


def _with_ordered_values(
    pixels: PixelFormat, data: Data, threads: int | None
) -> tuple[PixelFormat, Data]:
    """Refuse values that cannot be clipped, and expand 1-bit values to 0 and 255."""
    if pixels.dtype.kind not in "biuf":
        raise ResampError(f"{pixels.dtype} values have no order, so they cannot be clipped")
    if pixels.has_per_band_scaling:
        raise ResampError(
            "the bands differ in scale or offset, so no one pair of bounds suits them: to clip "
            "their stored values, convert the file to .npy first"
        )
    if pixels.dtype.kind != "b":
        return pixels, data
    return pixels.with_dtype(EXPAND_BITS.dtype), EXPAND_BITS.apply_lazily(data, threads)


def _without_alpha(pixels: PixelFormat, data: Data, threads: int | None) -> Data:
    """Drop alpha, leaving the values that count towards percentiles.

    Values that a transparency mask hides become NaN.
    """
    if pixels.alpha is None:
        return data
    colours = tuple(k for k in range(pixels.samples) if k != pixels.alpha)
    stage, dtype = [make_operation("select_samples", samples=colours)], data.dtype
    if pixels.is_masked:
        dtype = np.result_type(dtype, np.float32)
        hide = make_operation("hide_transparent", alpha=pixels.alpha)
        stage[:0] = make_operation("cast", element=dtype.name), hide
    return Converter(tuple(stage), dtype, pixels.axes.index("S"), len(colours)).apply_lazily(
        data, threads
    )


def _split_channels(data: views.Data, axis: int | None) -> list[views.Data]:
    """Split the data into a lazy view of each channel."""
    if axis is None:
        return [data]
    return [
        views.crop_or_pad(data, single_channel_region(whole(data.shape), axis, k))
        for k in range(data.shape[axis])
    ]
