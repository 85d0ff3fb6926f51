"""The step of `mean` and `std`, which normalises values for a model: (value − mean) ÷ std."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.bindings import cached
from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError, warn
from resamp.core.plan import PlannedArray
from resamp.core.raster import UNSCALED, Raster
from resamp.options.values import AUTO, PerChannel
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage
from resamp.plans.stages import Converter
from resamp.plans.store import NormalisePlan, StoreKernel
from resamp.steps import nodata
from resamp.steps.channels import ChannelValues, channel_axis, expand_mean_and_std, white_level
from resamp.steps.moments import measure_moments, merge_moments
from resamp.steps.value_stages import NODATA_NOTE


class BoundNormalise(NamedTuple):
    """A ``Normalise`` step bound to one pixel format.

    It computes (real value ÷ white − mean) ÷ std, with a mean and a std for each channel along
    ``axis``.
    """

    axis: int | None
    white: float
    mean: ChannelValues
    std: ChannelValues
    # Turns missing samples into NaN, since any number could be a valid result.
    nodata_to_nan: Converter | None
    store: StoreKernel
    result: PixelFormat


@dataclass(frozen=True, eq=False)
class Normalise(PixelStep):
    """Normalises each channel. A mean or a std of "auto" is measured from the input."""

    mean: PerChannel | None
    std: PerChannel | None
    dtype: str
    like: str | None
    ignores_nodata: bool
    # Which of "mean" and "std" were measured, and not given.
    found: tuple[str, ...] = ()

    finds_statistics = True

    def for_labels(self) -> None:
        return None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        bound = _bind(self, pixels)
        data = bound.nodata_to_nan.apply_lazily(data, threads) if bound.nodata_to_nan else data
        notes = (NODATA_NOTE,) if bound.nodata_to_nan else ()
        result = PlannedArray(data, NormalisePlan(data.shape, bound.store, bound.axis), threads)
        return Stage(self, bound.result, result, bound, notes, AUTO in (self.mean, self.std))

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> Normalise:
        parts = [self._moments(pixels, data, threads) for pixels, data in inputs]
        if len({part.shape for part in parts}) > 1:
            raise ResampError(
                "the images differ in their number of channels, so they share no `mean` and "
                "`std`: give numbers, or pick one image with `series`"
            )
        counts, means, squares = functools.reduce(merge_moments, parts)
        if not counts.all():
            raise ResampError(
                "a channel has only NaN or no-data, so `mean` and `std` cannot be auto"
            )
        measured: dict[str, Any] = {}
        if self.mean == AUTO:
            measured["mean"] = _round_statistics(means)
        if self.std == AUTO:
            measured["std"] = tuple(
                std or 1.0 for std in _round_statistics(np.sqrt(squares / counts))
            )
            if not squares.all():
                warn("a channel is constant, so `std='auto'` leaves it undivided")
        return replace(self, **measured, found=tuple(measured))

    def _moments(self, pixels: PixelFormat, data: Data, threads: int | None) -> Array:
        """Measure the moments of each channel in real units, divided by the white level."""
        bound, (slope, intercept) = _bind(self, pixels), pixels.scaling
        values = bound.nodata_to_nan.apply_lazily(data, threads) if bound.nodata_to_nan else data
        counts, means, squares = measure_moments(values, bound.axis, threads)
        means = (means * slope + intercept) / bound.white
        squares = squares * (slope / bound.white) ** 2
        return np.array([counts, means, squares])

    def describe(self, stage: Stage, image: Raster) -> Raster:
        bound: BoundNormalise = stage.details
        gains = 1 / (bound.white * np.array(bound.std))
        result = image.with_real_values(stage.data, gains, -np.divide(bound.mean, bound.std))
        for key in ("alpha", "alpha_index", "nodata"):
            result.metadata.pop(key, None)
        return result.with_metadata(nodata=math.nan) if bound.nodata_to_nan else result

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"mean": list(stage.details.mean), "std": list(stage.details.std)}


@cached
def _bind(step: Normalise, pixels: PixelFormat) -> BoundNormalise:
    dtype, out_dtype = pixels.dtype, np.dtype(step.dtype)
    if not is_number(dtype) and dtype.kind != "b":
        raise ResampError(f"`mean` and `std` need real numbers, not {dtype}: drop them")
    axis, white = channel_axis(pixels, "mean"), white_level(pixels.original or pixels, step.like)
    means, stds = expand_mean_and_std(step.mean, step.std, pixels.channels * pixels.samples)
    # Some frameworks give ImageNet's mean as 123.675, 116.28, 103.53.
    if white != 1 and max(means) > 1 and "mean" not in step.found:
        raise ResampError(
            f"`mean` takes this image's values as 0..1, and {max(means):g} is beyond them all: "
            f"if `mean` and `std` are in levels, divide them by {white:g}"
        )
    marking = None if step.ignores_nodata else nodata.nan_converter(pixels)
    dtype = marking.dtype if marking else dtype
    slope, intercept = pixels.scaling
    stored = [(mean - intercept) / slope for mean in means], [std / slope for std in stds]
    result = pixels.with_dtype(out_dtype)._replace(scaling=UNSCALED, alpha=None, codes=None)
    store = StoreKernel(dtype, out_dtype, white, *stored)
    return BoundNormalise(axis, white, means, stds, marking, store, result)


def _round_statistics(values: Array) -> ChannelValues:
    """Round to ten digits. Those beyond depend on how the sums were split into blocks."""
    return tuple(float(f"{value:.10g}") for value in values)
