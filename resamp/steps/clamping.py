"""Clamps a filter's overshoot to the range of its input, as scikit-image does."""

from functools import partial

import numpy as np

from resamp.core import taps
from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.coordinates import resized_axes
from resamp.core.dtypes import DType, apply_scaling, convert, convert_number
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import Region, region_size
from resamp.core.settings import current
from resamp.core.spec import ResizeSpec
from resamp.pipeline.stream import iter_blocks
from resamp.plans.resize_grid import ResizeGrid
from resamp.steps.filtering import BoundValues


def is_clamped(spec: ResizeSpec) -> bool:
    """Whether the result of this resize is to be clamped.

    A resize with a roi is not, since its fill may lie outside the input's range.
    """
    return spec.convention.clamps_to_input_range and spec.filter.overshoots and not spec.crops


def measure_range(source: Data, spec: ResizeSpec, grid: ResizeGrid, values: BoundValues) -> Array:
    """Find the input's minimum and maximum stored values, stacked along a new first axis.

    Each channel has a range of its own, and so has each slice along an axis whose mode is nearest.
    The two arrays broadcast against the result of the resize.
    """
    maps, modes = grid.maps, dict(spec.axis_modes)
    filtered_axes = tuple(
        axis
        for axis in resized_axes(spec, len(maps))
        if modes.get(axis) != "nearest"
        and not (maps[axis].untouched and values.source.axes[axis] in "CST")
    )
    limits = _min_max(source, filtered_axes, values.missing and values.missing.value_range)
    for axis in set(range(len(maps))) - set(filtered_axes):
        limits = limits.take(taps.nearest_indices(maps[axis], spec), axis + 1)
    return limits


def clamp(
    result: Data, limits: Array | None, values: BoundValues, threads: int | None
) -> PlannedArray:
    """Clamp a resize's result, lazily, to the ``limits`` that ``measure_range`` found.

    Until those are measured they are None, and nothing is clamped.
    """
    limits = np.array([-np.inf, np.inf]) if limits is None else limits
    if (scaling := values.source.scaling) != values.result.scaling:  # The result is in real units.
        limits = apply_scaling(scaling, limits)
        limits = limits[::-1] if scaling[0] < 0 else limits
    missing = values.missing
    nodata = missing.result if missing and not missing.is_padding else None
    plan = ClampPlan(result.shape, result.dtype, convert(limits, result.dtype), nodata)
    return PlannedArray(result, plan, threads)


def _min_max(
    data: Array | LazyArray, axes: tuple[int, ...], missing: tuple[float, float] | None
) -> Array:
    """Reduce the data over these axes to its valid minimum and maximum, block by block."""
    measure = partial(_block_min_max, axes, missing)
    if isinstance(data, LazyArray) and (address := current().scheduler) is not None:
        from resamp.pipeline import cluster

        parts = cluster.summarise_blocks(address, data, measure)
    else:
        parts = (measure(*block) for block in iter_blocks(data, copies=2))
    shape = [1 if axis in axes else n for axis, n in enumerate(data.shape)]
    low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
    for target, least, greatest in parts:
        low[target], high[target] = np.fmin(low[target], least), np.fmax(high[target], greatest)
    # Where no value is valid, the limits become −inf and inf.
    return np.where(low <= high, [low, high], [high, low])


def _block_min_max(
    axes: tuple[int, ...], missing: tuple[float, float] | None, region: Region, block: Array
) -> tuple[Region, Array, Array]:
    """Return the region of the reduced array that a block affects, with its minimum and maximum."""
    if missing is not None:
        low, high = (convert_number(end, block.dtype) for end in missing)
        block = np.where((block >= low) & (block <= high), np.float32(np.nan), block)
    target = tuple(slice(None) if axis in axes else part for axis, part in enumerate(region))
    return (
        target,
        np.fmin.reduce(block, axes, keepdims=True),
        np.fmax.reduce(block, axes, keepdims=True),
    )


class ClampPlan(Plan):
    """Clamps an array to limits that may vary from place to place, leaving no-data as it is.

    ``limits`` holds the lower and the upper limits, each of which broadcasts to the shape.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, limits: Array, missing: float | None
    ) -> None:
        self.in_shape = self.out_shape = shape
        self.out_dtype, self.limits, self.missing = dtype, limits, missing

    def source_region(self, region: Region) -> Region:
        return region

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        return 0 if self.missing is None else region_size(region)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        low, high = (np.broadcast_to(end, self.out_shape)[region] for end in self.limits)
        if self.missing is None:
            return np.clip(source, low, high, out=out)
        is_missing = source == source.dtype.type(self.missing)
        result = np.clip(source, low, high, out=out)
        np.copyto(result, source.dtype.type(self.missing), where=is_missing)
        return result
