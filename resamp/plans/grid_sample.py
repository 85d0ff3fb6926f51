"""ONNX GridSample and AffineGrid for a whole batch, whose items each have their own points."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.errors import ResampError
from resamp.core.regions import Region, region_bounds, slab_shape, split, whole
from resamp.core.spec import SampleSpec
from resamp.plans.points import AffinePoints, GridPoints, KernelPoints, Ticks, as_coordinates
from resamp.plans.sampling import ArraySampler, point_stride
from resamp.plans.warp import SLAB_POINTS, WarpPlan
from resamp.runtime.threads import default_threads, for_each

Shape = tuple[int, ...]


def grid_sample_shape(shape: Shape, grid_shape: Shape) -> Shape:
    """GridSample's output shape, after checking that the grid fits the input."""
    rank = len(shape) - 2
    if rank < 1:
        raise ResampError(f"x has shape {shape}: expected [N, C] and at least one spatial axis")
    if len(grid_shape) != len(shape) or (grid_shape[0], grid_shape[-1]) != (shape[0], rank):
        expected = ", ".join([str(shape[0]), *["any"] * rank, str(rank)])
        raise ResampError(
            f"grid has shape {grid_shape}: for x of shape {shape} expected ({expected})"
        )
    if not all(shape[2:]):
        raise ResampError(f"x of shape {shape} has an empty axis: there is nothing to sample")
    return shape[:2] + grid_shape[1:-1]


class GridSampler:
    """GridSample, bound to the shapes and the types of its input and its grid."""

    def __init__(
        self,
        spec: SampleSpec,
        shape: Shape,
        dtype: dtypes.DType,
        grid_shape: Shape,
        grid_dtype: dtypes.DType,
    ) -> None:
        self.out_shape, self.dtype = (
            grid_sample_shape(shape, grid_shape),
            dtypes.native_dtype(dtype),
        )
        if not dtypes.is_number(grid_dtype):
            raise ResampError(f"grid is {grid_dtype}: give float coordinates")
        if spec.mode != "nearest":
            dtypes.require_number(self.dtype, spec.mode)
        axes, lengths = tuple(range(2, len(shape))), shape[2:]
        self._sampler = ArraySampler(
            spec, axes, lengths, region_bounds(whole(lengths)), batched=True
        )
        # A spline's prefilter, and Python objects, need a separate plan for each item.
        self.runs_in_one_launch = (
            spec.mode != "bspline" and not dtype.hasobject and all(self.out_shape)
        )

    def sample_grid(self, x: Array, grid: Array, out: Array | None, threads: int | None) -> Array:
        """Sample each item of ``x`` at the points that ``grid`` lists for it."""
        axes = self._sampler.axes
        if not self.runs_in_one_launch:
            out = dtypes.allocate(self.out_shape, self.dtype) if out is None else out
            for item, points in enumerate(map(GridPoints, grid)):
                item_axes = [axis - 1 for axis in axes]
                plan = WarpPlan(x.shape[1:], x.dtype, item_axes, points, self._sampler.spec)
                plan.run_whole(x[item], out[item], threads)
            return out
        result = out
        if result is None or point_stride(result, axes) is None:
            result = dtypes.allocate(self.out_shape, self.dtype)
        source = x.astype(self.dtype, copy=False)
        self._sampler.run(source, KernelPoints("listed", as_coordinates(grid)), result, threads)
        if out is None or out is result:
            return result
        out[...] = result
        return out

    def sample_thetas(
        self, x: Array, thetas: Array, align_corners: bool, threads: int | None
    ) -> Array:
        """Sample at AffineGrid's points for these matrices, without making the grid.

        The result has the bits that the grid would give. Call it only if ``runs_in_one_launch``.
        """
        out, spatial = dtypes.allocate(self.out_shape, self.dtype), self.out_shape[2:]
        squares = np.zeros((len(x), len(spatial) + 1, len(spatial) + 1))
        squares[:, :-1], squares[:, -1, -1] = thetas, 1
        ticks = Ticks(region_bounds(whole(spatial)), spatial, align_corners)
        source = x.astype(self.dtype, copy=False)
        self._sampler.run(
            source, KernelPoints("mapped", squares, ticks), out, threads, thetas.dtype
        )
        return out


bind_grid_sampler = cached_by_shape(GridSampler)


def affine_grid_shape(matrices: Array, lengths: Sequence[int]) -> Shape:
    """AffineGrid's output shape, after checking that the matrices fit its ``size``."""
    rank, dtype = len(lengths) - 2, dtypes.native_dtype(matrices.dtype)
    if rank < 1 or min(lengths) < 0:
        raise ResampError(f"size is {list(lengths)}: expected [N, C, H, W] or [N, C, D, H, W]")
    if matrices.shape != (lengths[0], rank, rank + 1):
        raise ResampError(
            f"theta has shape {matrices.shape}: for size {list(lengths)} expected "
            f"{(lengths[0], rank, rank + 1)}"
        )
    if not dtypes.is_number(dtype):
        raise ResampError(f"theta is {dtype}: give numbers")
    return (lengths[0], *lengths[2:], rank)


def make_affine_grid(
    matrices: Array,
    lengths: Sequence[int],
    align_corners: bool,
    out: Array | None,
    threads: int | None,
) -> Array:
    """Compute ONNX AffineGrid: the point of every output, from each item's matrix."""
    shape, dtype = affine_grid_shape(matrices, lengths), dtypes.native_dtype(matrices.dtype)
    grid, spatial = dtypes.allocate(shape, dtype) if out is None else out, lengths[2:]

    def fill_slab(task: tuple[int, Region]) -> None:
        item, slab = task
        points = AffinePoints(matrices[item], spatial, align_corners).block(slab)
        grid[item][slab] = dtypes.convert(points, dtype)

    slabs = split(whole(spatial), slab_shape(spatial, SLAB_POINTS))
    workers = min(threads or default_threads(), math.prod(shape[:-1]) // SLAB_POINTS)
    for_each(fill_slab, itertools.product(range(len(grid)), slabs), workers)
    return grid
