"""Clip an image's values, in its real units, and map them onto a type's range if asked."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from resamp.core import settings
from resamp.core.arguments import one_of
from resamp.core.arrays import Array
from resamp.core.dtypes import convert, full_range, scaled
from resamp.core.errors import ResampError, warn
from resamp.core.plan import Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import whole
from resamp.operations import numbers
from resamp.operations.encodings import Bilevel
from resamp.operations.job import Clipping, Job, Operation
from resamp.operations.percentiles import percentiles
from resamp.plans.clip import ClipPlan
from resamp.plans.pixelwise import Pixelwise
from resamp.streaming.stream import load

Bound = float | None

# Percentiles pass over the data several times; this much is decoded once and kept.
WORTH_HOLDING = 2**28


@dataclass
class Clip(Operation):
    min: Bound = None
    max: Bound = None
    percentile: Any = None
    window: Any = None
    rescale: bool = False
    dtype: Any = None

    def __post_init__(self) -> None:
        self._tidy(numbers=("min", "max"))
        bounds = {
            "min": self.min if self.max is None else None,
            "max": self.max,
        }  # they go together
        one_of(bounds | {"percentile": self.percentile, "window": self.window}, "where to clip")
        self._bounds = [None if bound != bound else bound for bound in (self.min, self.max)]
        if (shares := self.percentile) is not None:
            self.reads_values = True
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
        image, steps = source, []
        if image.dtype.kind not in "biuf":
            raise ResampError(f"{image.dtype} values have no order, so they cannot be clipped")
        if image.dtype.kind == "b":
            bytewise = Pixelwise(Bilevel().encode, np.dtype(np.uint8))
            image = image._with_data(bytewise.of(image.data, threads))
            steps.append(Bilevel.name)
        low, high = self._bounds
        if self.percentile is not None:
            image = image if sketch else _held(image)
            low, high = (0, 1) if sketch else self._percentiles(image, threads)
            steps.append("finding the percentiles (the bounds are this input's)")
        if image._alpha_index is not None:
            steps.append("keeping alpha as it is")

        dtype = np.dtype(self.dtype or image.dtype)
        target = full_range(dtype) if self.rescale else None
        operation = Clipping(low, high, target)
        if target is None and self.dtype is None and image._alpha_index is None:
            plan = ClipPlan(image.shape, dtype, *stored_bounds(image, low, high))
            result = image._with_data(Planned(image.data, plan, threads))
        else:
            result = _converted(image, operation, dtype, threads)
        return Job(source, result, operation, tuple(steps))

    def _percentiles(self, image: Raster, threads: int | None) -> tuple[float, float]:
        data = image.data
        if (alpha := image._alpha_index) is not None:
            axis = image.axes.index("S")
            colour = Pixelwise(
                partial(np.delete, obj=alpha, axis=-1), data.dtype, axis, data.shape[axis] - 1
            )
            data = colour.of(data, threads)
        slope, intercept = image.scaling
        found = percentiles(data, [share if slope > 0 else 100 - share for share in self._shares])
        low, high = found if image.scaling == UNSCALED else (slope * v + intercept for v in found)
        if self.rescale and not math.isfinite(high - low):
            raise ResampError(f"the percentiles are {low:g} and {high:g}: choose finite ones")
        if self.rescale and low == high:
            warn(f"both percentiles are {low:g}, so the rescaled result is constant")
        return low, high


@dataclass(frozen=True)
class _Conversion:
    """Stored values to real ones, clipped, mapped, and rounded once."""

    operation: Clipping
    scaling: tuple[float, float]
    dtype: np.dtype[Any]
    alpha: int | None
    alpha_gain: float

    def __call__(self, stored: Array) -> Array:
        low, high, target = self.operation.min, self.operation.max, self.operation.rescale_to
        is_whole = stored.dtype.kind in "iu" and self.dtype.kind in "iu"
        if is_whole and target is None and self.scaling == UNSCALED:
            # In the integers' own type, which is exact beyond 2^53.
            values = self._clipped(stored)
            # A bound beyond that type's range may still lie within the output's.
            values = self._clipped(np.asarray(convert(values, self.dtype)))
        else:
            values = (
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
        return result

    def _clipped(self, values: Array) -> Array:
        plan = ClipPlan(values.shape, values.dtype, self.operation.min, self.operation.max)
        return plan.run(values, whole(values.shape), threads=1)


def _converted(
    image: Raster, operation: Clipping, dtype: np.dtype[Any], threads: int | None
) -> Raster:
    low, high, target = operation.min, operation.max, operation.rescale_to
    alpha = image._alpha_index
    alpha_gain = 1.0 if target is None else target[1] / image._full_scale
    change = Pixelwise(_Conversion(operation, image.scaling, dtype, alpha, alpha_gain), dtype)
    if alpha is not None:
        axis = image.axes.index("S")
        change = change._replace(axis=axis, samples=image.shape[axis])
    data = change.of(image.data, threads)
    if target is None or low is None or high is None:
        return image._with_data(data) if image.scaling == UNSCALED else image._rescaled(data)
    gain = (target[1] - target[0]) / (high - low or 1)
    return image._rescaled(data, gain, target[0] - low * gain)


def _held(image: Raster) -> Raster:
    limits = settings.current()
    if limits.max_memory or limits.scheduler or image.data.nbytes > WORTH_HOLDING:
        return image
    return replace(image, data=load(image.data))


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
