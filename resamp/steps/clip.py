"""Clip an image's values, in its real units, and map them onto a type's range if asked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.dtypes import DType, convert, full_range, scaled
from resamp.core.errors import ResampError, warn
from resamp.core.plan import Plan, Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import whole
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.plans.channels import ChannelsPlan, channel
from resamp.plans.clip import ClipPlan
from resamp.plans.pixelwise import Pixelwise, PixelwisePlan
from resamp.steps import nodata
from resamp.steps.encodings import Bilevel
from resamp.steps.nodata import Holes
from resamp.steps.normalise import channel_axis
from resamp.steps.percentiles import percentiles
from resamp.steps.saturation import Saturation, may_saturate

Bound = float | None
FOUND_PERCENTILES = "finding the percentiles (the bounds are this input's)"


class Bounds(NamedTuple):
    """In real units, with the range that they are mapped onto, if any."""

    min: Bound
    max: Bound
    rescale_to: tuple[float, float] | None = None


class ClipDetails(NamedTuple):
    # One for all values, or one for each channel.
    bounds: list[Bounds]
    holes: Holes | None


@dataclass(frozen=True, eq=False)
class Clip(PixelStep):
    # One pair for all values, or one for each channel. None until the percentiles are found.
    bounds: Sequence[tuple[Bound, Bound]] | None
    percentiles: tuple[float, float] | None = None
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
    def _is_plain(self) -> bool:
        """A plain clip keeps the stored type, and with it any slope."""
        return not self.rescale and self.dtype is None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        notes = [Bilevel.name] * (pixels.dtype.kind == "b")
        pixels, data = _with_ordered_values(pixels, data, threads)
        dtype, holes = np.dtype(self.dtype or pixels.dtype), self._holes(pixels)
        axis = channel_axis(pixels, "per_channel") if self.per_channel else None
        notes += [FOUND_PERCENTILES] * (self.percentiles is not None)
        notes += ["keeping alpha as it is"] * (pixels.alpha is not None)
        notes += ["keeping no-data apart"] * (holes is not None)
        target = full_range(dtype) if self.rescale else None
        bounds = [Bounds(low, high, target) for low, high in self.bounds or [(0, 1)]]
        plans = [self._plan(pixels, data.shape, each, holes) for each in bounds]
        plan = plans[0] if axis is None or len(plans) == 1 else ChannelsPlan(plans, axis)
        result = pixels.with_dtype(dtype)._replace(codes=None)
        return Stage(
            self,
            result if self._is_plain else result._replace(scaling=UNSCALED),
            Planned(data, plan, threads),
            ClipDetails(bounds, holes),
            tuple(notes),
            is_pending=self.bounds is None,
        )

    def _plan(
        self, pixels: PixelFormat, shape: tuple[int, ...], bounds: Bounds, holes: Holes | None
    ) -> Plan:
        scaling, alpha, target = pixels.scaling, pixels.alpha, bounds.rescale_to
        dtype = np.dtype(self.dtype or pixels.dtype)
        if self._is_plain:
            low, high = stored_bounds(pixels.dtype, scaling, bounds.min, bounds.max)
            if alpha is None and holes is None:
                return ClipPlan(shape, dtype, low, high)
            scaling, bounds = UNSCALED, Bounds(low, high)
        alpha_gain = 1.0 if target is None else target[1] / pixels.full_scale
        real = pixels.dtype if scaling == UNSCALED else np.dtype(float)
        watches = target is None and may_saturate(real, dtype)
        saturation = Saturation(dtype, math.prod(shape)) if watches else None
        conversion = _Conversion(bounds, scaling, dtype, alpha, alpha_gain, holes, saturation)
        change = Pixelwise(conversion, dtype)
        if alpha is not None:
            change = change._replace(axis=pixels.axes.index("S"), samples=pixels.samples)
        return PixelwisePlan(shape, change)

    def _holes(self, pixels: PixelFormat) -> Holes | None:
        if (missing := nodata.missing_value(pixels, self.nodata)) is None:
            return None
        slope, intercept = pixels.scaling
        keeps = self._is_plain or pixels.scaling == UNSCALED
        value = missing if keeps else missing * slope + intercept
        dtype = np.dtype(self.dtype or pixels.dtype)
        return Holes(missing, nodata.carried(value, dtype), pixels.alpha)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        bounds, holes = stage.details
        if target := bounds[0].rescale_to:
            lows, highs = np.array([each[:2] for each in bounds], float).T
            gains = (target[1] - target[0]) / np.where(highs == lows, 1, highs - lows)
            result = image.with_real_values(stage.data, gains, target[0] - lows * gains)
        elif self._is_plain or image.scaling == UNSCALED:
            result = image.with_data(stage.data)
        else:
            result = image.with_real_values(stage.data)
        return result.with_metadata(nodata=holes.after) if holes else result

    def attributes(self, stage: Stage) -> dict[str, Any]:
        bounds: list[Bounds] = stage.details.bounds
        target = bounds[0].rescale_to and list(bounds[0].rescale_to)
        if len(bounds) == 1:
            return {"min": bounds[0].min, "max": bounds[0].max, "rescale_to": target}
        lows, highs = [each.min for each in bounds], [each.max for each in bounds]
        return {"min": lows, "max": highs, "rescale_to": target}

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> Clip:
        """The inputs' values must mean the same."""
        inputs = [_with_ordered_values(*each, threads) for each in inputs]
        first = inputs[0][0]
        colours = [_without_alpha(*each, threads) for each in inputs]
        if not self.per_channel:
            return replace(self, bounds=[self._find_bounds(first, colours)])
        axes = [channel_axis(pixels, "per_channel") for pixels, _ in inputs]
        channels = list(map(_channels, colours, axes))
        if len(set(map(len, channels))) > 1:
            raise ResampError(
                "the images differ in their number of channels, so `per_channel` finds no bounds "
                "that they share: drop it, or pick one image with `series`"
            )
        pairs = [self._find_bounds(first, parts) for parts in zip(*channels, strict=True)]
        if first.alpha is not None and axes[0] == first.axes.index("S"):
            pairs.insert(first.alpha, (0, first.full_scale))
        return replace(self, bounds=pairs)

    def _find_bounds(self, pixels: PixelFormat, data: Sequence[Data]) -> tuple[float, float]:
        slope, intercept = pixels.scaling
        shares = [share if slope > 0 else 100 - share for share in self.percentiles or ()]
        found = percentiles(data, shares, nodata.missing_value(pixels, self.nodata))
        low, high = found if pixels.scaling == UNSCALED else (slope * v + intercept for v in found)
        if self.rescale and not math.isfinite(high - low):
            raise ResampError(f"the percentiles are {low:g} and {high:g}: choose finite ones")
        if self.rescale and low == high:
            warn(f"both percentiles are {low:g}, so what they rescale is constant")
        return low, high


def _with_ordered_values(
    pixels: PixelFormat, data: Data, threads: int | None
) -> tuple[PixelFormat, Data]:
    if pixels.dtype.kind not in "biuf":
        raise ResampError(f"{pixels.dtype} values have no order, so they cannot be clipped")
    if pixels.has_unlike_scales:
        raise ResampError(
            "the bands differ in scale or offset, so no one pair of bounds suits them: to clip "
            "their stored values, convert the file to .npy first"
        )
    if pixels.dtype.kind != "b":
        return pixels, data
    to_bytes = Pixelwise(Bilevel().encode, np.dtype(np.uint8))
    return pixels.with_dtype(to_bytes.dtype), to_bytes.of(data, threads)


def _without_alpha(pixels: PixelFormat, data: Data, threads: int | None) -> Data:
    """The values that count. Those that a transparency mask hides become NaN."""
    if pixels.alpha is None:
        return data
    pick = partial(_unmasked if pixels.is_masked else np.delete, obj=pixels.alpha, axis=-1)
    dtype = np.result_type(data.dtype, np.float32) if pixels.is_masked else data.dtype
    return Pixelwise(pick, dtype, pixels.axes.index("S"), pixels.samples - 1).of(data, threads)


def _channels(data: views.Data, axis: int | None) -> list[views.Data]:
    if axis is None:
        return [data]
    return [
        views.window(data, channel(whole(data.shape), axis, k)) for k in range(data.shape[axis])
    ]


def _unmasked(pixels: Array, obj: int, axis: int) -> Array:
    return np.where(pixels[..., obj, None], np.delete(pixels, obj, axis), np.nan)


@dataclass(frozen=True)
class _Conversion:
    """Stored values to real ones, clipped, mapped, and rounded once."""

    bounds: Bounds
    scaling: tuple[float, float]
    dtype: np.dtype[Any]
    alpha: int | None
    alpha_gain: float
    holes: Holes | None
    saturation: Saturation | None

    def __call__(self, stored: Array) -> Array:
        low, high, target = self.bounds
        is_whole = stored.dtype.kind in "iu" and self.dtype.kind in "iu"
        if is_whole and target is None and self.scaling == UNSCALED:
            # In the integers' own type, which is exact beyond 2^53.
            unrounded = values = self._clipped(stored)
            # A bound beyond that type's range may still lie within the output's.
            values = self._clipped(np.asarray(convert(values, self.dtype)))
        else:
            unrounded = values = (
                stored.astype(float) if self.scaling == UNSCALED else scaled(self.scaling, stored)
            )
            values.clip(-np.inf if low is None else low, np.inf if high is None else high, values)
        if target is not None and low is not None and high is not None:
            values -= low
            values /= high - low or 1
            values *= target[1] - target[0]
            values += target[0]
        result = convert(values, self.dtype)
        if self.alpha is not None:
            result[..., self.alpha] = convert(stored[..., self.alpha] * self.alpha_gain, self.dtype)
        missing = self.holes.found(stored) if self.holes else np.False_
        if self.saturation:
            self.saturation.count(np.where(missing, 0, unrounded) if self.holes else unrounded)
        if not self.holes:
            return result
        top = high if target is None else target[1]
        if top is not None and self.holes.after >= (
            top if self.dtype.kind == "f" else np.floor(top)
        ):
            unrounded = np.array(-np.inf)  # What steps aside stays within the bounds.
        return self.holes.marked(result, unrounded, np.asarray(missing))

    def _clipped(self, values: Array) -> Array:
        plan = ClipPlan(values.shape, values.dtype, self.bounds.min, self.bounds.max)
        return plan.run(values, whole(values.shape), threads=1)


def stored_bounds(
    dtype: DType, scaling: tuple[float, float], low: Bound, high: Bound
) -> list[Bound]:
    """Bounds in real units as stored values."""
    if scaling == UNSCALED:
        return [low, high]
    slope, intercept = scaling

    def stored(real: float) -> float:
        value = (real - intercept) / slope
        # A float32 slope of 0.1 must not make the stored 10 fall short of the bound 1.
        is_whole = math.isfinite(value) and math.isclose(value, round(value), rel_tol=2e-7)
        return round(value) if is_whole and dtype.kind in "iu" else value

    if low is not None and high is not None and low > high:
        low = high
    bounds = [None if bound is None else stored(bound) for bound in (low, high)]
    return bounds if slope > 0 else bounds[::-1]
