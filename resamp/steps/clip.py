"""Clip an image's values, in its real units, and map them onto a type's range if asked."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from resamp.core.arguments import one_of
from resamp.core.arrays import Array
from resamp.core.dtypes import convert, full_range, scaled
from resamp.core.errors import ResampError, warn
from resamp.core.plan import Plan, Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import whole
from resamp.pipeline.summaries import held
from resamp.plans import views
from resamp.plans.channels import ChannelsPlan, channel
from resamp.plans.clip import ClipPlan
from resamp.plans.pixelwise import Pixelwise, PixelwisePlan
from resamp.steps import nodata, numbers
from resamp.steps.encodings import Bilevel
from resamp.steps.job import Clipping, ClippingChannels, Job, Operation
from resamp.steps.nodata import Holes
from resamp.steps.normalise import channel_axis
from resamp.steps.percentiles import percentiles
from resamp.steps.saturation import Saturation, may_saturate

Bound = float | None
FOUND_PERCENTILES = "finding the percentiles (the bounds are this input's)"


@dataclass
class Clip(Operation):
    min: Bound = None
    max: Bound = None
    percentile: Any = None
    per_channel: bool = False
    window: Any = None
    rescale: bool = False
    dtype: Any = None
    nodata: Any = None

    def __post_init__(self) -> None:
        self._tidy(numbers=("min", "max"))
        bounds = {
            "min": self.min if self.max is None else None,
            "max": self.max,
        }  # they go together
        one_of(bounds | {"percentile": self.percentile, "window": self.window}, "where to clip")
        if self.per_channel and self.percentile is None:
            raise ResampError("`per_channel` does not apply here: it needs `percentile`")
        # With percentiles: the bounds, where they were found in several images together.
        self._pooled_bounds: list[tuple[float, float]] | None = None
        self._bounds = [None if bound != bound else bound for bound in (self.min, self.max)]
        if (shares := self.percentile) is not None:
            self.reads_values = self.finds_statistics = True
            shares = shares.replace("%", "") if isinstance(shares, str) else shares
            self._shares = numbers.pair("percentile", shares, "1,99")
            if not 0 <= self._shares[0] <= self._shares[1] <= 100:
                raise ResampError(f"`percentile={self.percentile!r}` must rise, within 0 to 100")
            return
        if self.window is not None:
            level, width = numbers.pair("window", self.window, "40,400")
            if width <= 0:
                raise ResampError(
                    f"`window={self.window!r}` is LEVEL,WIDTH: the width must be above 0"
                )
            self._bounds = [level - width / 2, level + width / 2]
        low, high = self._bounds
        if self.rescale and (low is None or high is None or not 0 < high - low < math.inf):
            raise ResampError(
                "`rescale` needs a finite `min` below a finite `max`; "
                "`percentile='0,100'` takes the data's own range"
            )
        if low is not None and high is not None and low > high:
            warn(f"`min={low:g}` is above `max={high:g}`, so every value becomes {high:g}")

    def __call__(self, source: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        image = _with_ordered_values(source, threads)
        steps = [Bilevel.name] * (source.dtype.kind == "b")
        missing = nodata.missing_value(image, self.nodata)
        bounds: list[Any] = [self._bounds]
        axis = channel_axis(image, "per_channel") if self.per_channel else None
        if self.percentile is not None:
            if sketch or self._pooled_bounds:
                bounds = self._pooled_bounds or [(0, 1)]
            else:
                image = replace(image, data=held(image.data))
                bounds = self._percentiles([image], threads)
            steps.append(FOUND_PERCENTILES)
        if image._alpha_index is not None:
            steps.append("keeping alpha as it is")
        if missing is not None:
            steps.append("keeping no-data apart")

        target = full_range(np.dtype(self.dtype or image.dtype)) if self.rescale else None
        each = [Clipping(low, high, target) for low, high in bounds]
        if axis is None or len(each) == 1:
            plan = self._plan(image, each[0], missing)
            operation: Clipping | ClippingChannels = each[0]
        else:
            plan = ChannelsPlan([self._plan(image, own, missing) for own in each], axis)
            operation = ClippingChannels(axis, tuple(each))
        result = self._described(image, Planned(image.data, plan, threads), each, missing)
        return Job(source, result, operation, tuple(steps))

    @property
    def _is_plain(self) -> bool:
        """A plain clip keeps the stored type, and with it any slope."""
        return not self.rescale and self.dtype is None

    def _plan(self, image: Raster, operation: Clipping, missing: float | None) -> Plan:
        scaling, alpha, target = image.scaling, image._alpha_index, operation.rescale_to
        dtype = np.dtype(self.dtype or image.dtype)
        if self._is_plain:
            low, high = stored_bounds(image, operation.min, operation.max)
            if alpha is None and missing is None:
                return ClipPlan(image.shape, dtype, low, high)
            scaling, operation = UNSCALED, Clipping(low, high)
        alpha_gain = 1.0 if target is None else target[1] / image._full_scale
        real = image.dtype if scaling == UNSCALED else np.dtype(float)
        watches = target is None and may_saturate(real, dtype)
        saturation = Saturation(dtype, math.prod(image.shape)) if watches else None
        holes = self._holes(image, missing)
        conversion = _Conversion(operation, scaling, dtype, alpha, alpha_gain, holes, saturation)
        change = Pixelwise(conversion, dtype)
        if alpha is not None:
            change = change._replace(axis=image.axes.index("S"), samples=image.length("S"))
        return PixelwisePlan(image.shape, change)

    def _holes(self, image: Raster, missing: float | None) -> Holes | None:
        if missing is None:
            return None
        slope, intercept = image.scaling
        keeps = self._is_plain or image.scaling == UNSCALED
        value = missing if keeps else missing * slope + intercept
        dtype = np.dtype(self.dtype or image.dtype)
        return Holes(missing, nodata.carried(value, dtype), image._alpha_index)

    def _described(
        self, image: Raster, data: Planned, each: list[Clipping], missing: float | None
    ) -> Raster:
        """The result, with metadata that say what its values now mean."""
        if target := each[0].rescale_to:
            lows, highs = np.array([operation[:2] for operation in each], float).T
            gains = (target[1] - target[0]) / np.where(highs == lows, 1, highs - lows)
            result = image._rescaled(data, gains, target[0] - lows * gains)
        elif self._is_plain or image.scaling == UNSCALED:
            result = image._with_data(data)
        else:
            result = image._rescaled(data)
        holes = self._holes(image, missing)
        return result._noting(nodata=holes.after) if holes else result

    def for_labels(self) -> None:
        return None

    def pooled(self, images: Sequence[Raster], threads: int | None) -> Operation:
        shared = copy.copy(self)
        images = [_with_ordered_values(image, threads) for image in images]
        shared._pooled_bounds = self._percentiles(images, threads)
        return shared

    def _percentiles(
        self, images: Sequence[Raster], threads: int | None
    ) -> list[tuple[float, float]]:
        """One pair, or one for each channel. The images' values must mean the same."""
        first = images[0]
        missing = nodata.missing_value(first, self.nodata)
        colours = [_without_alpha(image, threads) for image in images]
        if not self.per_channel:
            return [self._pair(first, colours, missing)]
        axes = [channel_axis(image, "per_channel") for image in images]
        channels = list(map(_channels, colours, axes))
        if len(set(map(len, channels))) > 1:
            raise ResampError(
                "the images differ in their number of channels, so `per_channel` finds no bounds "
                "that they share: drop it, or pick one image with `series`"
            )
        pairs = [self._pair(first, parts, missing) for parts in zip(*channels, strict=True)]
        if (alpha := first._alpha_index) is not None and axes[0] == first.axes.index("S"):
            pairs.insert(alpha, (0, first._full_scale))
        return pairs

    def _pair(
        self, image: Raster, data: Sequence[views.Data], missing: float | None
    ) -> tuple[float, float]:
        slope, intercept = image.scaling
        shares = [share if slope > 0 else 100 - share for share in self._shares]
        found = percentiles(data, shares, missing)
        low, high = found if image.scaling == UNSCALED else (slope * v + intercept for v in found)
        if self.rescale and not math.isfinite(high - low):
            raise ResampError(f"the percentiles are {low:g} and {high:g}: choose finite ones")
        if self.rescale and low == high:
            warn(f"both percentiles are {low:g}, so what they rescale is constant")
        return low, high


def _with_ordered_values(image: Raster, threads: int | None) -> Raster:
    if image.dtype.kind not in "biuf":
        raise ResampError(f"{image.dtype} values have no order, so they cannot be clipped")
    if image.metadata.get("tiff", {}).get("unlike_scales"):
        raise ResampError(
            "the bands differ in scale or offset, so no one pair of bounds suits them: to clip "
            "their stored values, convert the file to .npy first"
        )
    if image.dtype.kind != "b":
        return image
    return image._with_data(Pixelwise(Bilevel().encode, np.dtype(np.uint8)).of(image.data, threads))


def _without_alpha(image: Raster, threads: int | None) -> views.Data:
    """The values that count. Those that a transparency mask hides become NaN."""
    data = image.data
    if (alpha := image._alpha_index) is None:
        return data
    axis, is_mask = image.axes.index("S"), image.metadata.get("tiff", {}).get("masked")
    pick = partial(_unmasked if is_mask else np.delete, obj=alpha, axis=-1)
    dtype = np.result_type(data.dtype, np.float32) if is_mask else data.dtype
    return Pixelwise(pick, dtype, axis, data.shape[axis] - 1).of(data, threads)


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

    operation: Clipping
    scaling: tuple[float, float]
    dtype: np.dtype[Any]
    alpha: int | None
    alpha_gain: float
    holes: Holes | None
    saturation: Saturation | None

    def __call__(self, stored: Array) -> Array:
        low, high, target = self.operation.min, self.operation.max, self.operation.rescale_to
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
        plan = ClipPlan(values.shape, values.dtype, self.operation.min, self.operation.max)
        return plan.run(values, whole(values.shape), threads=1)


def stored_bounds(image: Raster, low: Bound, high: Bound) -> list[Bound]:
    if image.scaling == UNSCALED:
        return [low, high]
    slope, intercept = image.scaling

    def stored(real: float) -> float:
        value = (real - intercept) / slope
        # A float32 slope of 0.1 must not make the stored 10 fall short of the bound 1.
        is_whole = math.isfinite(value) and math.isclose(value, round(value), rel_tol=2e-7)
        return round(value) if is_whole and image.dtype.kind in "iu" else value

    if low is not None and high is not None and low > high:
        low = high
    bounds = [None if bound is None else stored(bound) for bound in (low, high)]
    return bounds if slope > 0 else bounds[::-1]
