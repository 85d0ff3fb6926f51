"""Sampling whole arrays, with as little as possible between caller and kernel."""

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import (
    whole,
)
from resamp.core.spec import SampleSpec
from resamp.kernels.compiler.records import address
from resamp.plans import call_cache
from resamp.plans.points import AffinePoints, GridPoints, MatrixPoints
from resamp.plans.sampling import Sampling, point_step
from resamp.plans.warp import WarpPlan
from resamp.runtime.launch import Launch


class ArraySample:
    """GridSample prepared for an input and a grid of one shape, type and strides."""

    def __init__(self, x: Array, grid: Array, spec: SampleSpec) -> None:
        self.out_shape, self.dtype = grid_sample_shape(x.shape, grid.shape), dtypes.native(x.dtype)
        if not dtypes.is_number(grid.dtype):
            raise ResampError(f"grid is {grid.dtype}: give float coordinates")
        if spec.mode != "nearest":
            dtypes.require_number(self.dtype, spec.mode)
        axes = tuple(range(2, x.ndim))
        self._sampling = Sampling(spec, axes, x.shape[2:], whole(x.shape[2:]), batched=True)
        self._is_direct = (
            grid.dtype in (np.float32, np.float64)
            and grid.flags.c_contiguous
            and x.dtype.isnative
            and not x.dtype.hasobject
            and spec.mode != "bspline"
            and all(self.out_shape)
        )
        self._launch: tuple[tuple[int, ...], Launch] | None = None

    def __call__(self, x: Array, grid: Array, out: Array | None, threads: int | None) -> Array:
        axes = self._sampling.axes
        is_direct = self._is_direct and (out is None or point_step(out, axes) is not None)
        out = dtypes.allocate(self.out_shape, self.dtype) if out is None else out
        if not is_direct:
            for item in range(len(x)):
                points = GridPoints(grid[item])
                plan = WarpPlan(
                    x.shape[1:], x.dtype, range(1, x.ndim - 1), points, self._sampling.spec
                )
                plan.run(x[item], whole(plan.out_shape), out[item], threads)
            return out
        known = self._launch
        if known is None or known[0] != out.strides:
            known = self._launch = (out.strides, self._sampling.launch(x, out, grid.dtype))
        known[1](x, out, threads, address(grid))
        return out


def grid_sample_shape(shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> tuple[int, ...]:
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


class ArrayWarp:
    """A plan with ``MatrixPoints``, prepared for whole arrays of one layout and for any matrix."""

    def __init__(self, plan: WarpPlan) -> None:
        self.plan = plan
        self._launch: tuple[tuple[int, ...], Launch] | None = None

    def __call__(self, x: Array, matrix: Array, out: Array | None, threads: int | None) -> Array:
        plan, known = self.plan, self._launch
        out = dtypes.allocate(plan.out_shape, plan.dtype) if out is None else out
        if (
            not (x.dtype.isnative and out.dtype.isnative and out.size)
            or x.dtype.hasobject
            or plan._splines
        ):
            points = MatrixPoints(matrix, plan.points.shape, plan.points.antialias)
            own = WarpPlan(x.shape, x.dtype, plan.axes, points, plan.spec)
            return own.run(x, whole(out.shape), out, threads)
        if known is None or known[0] != out.strides:
            held, spatial = whole([x.shape[axis] for axis in plan.axes]), whole(plan.points.shape)
            known = self._launch = out.strides, plan.matrix_launch(x, held, spatial, out)
        known[1](x, out, threads, address(matrix))
        return out


def sample_by_thetas(
    x: Array,
    thetas: Array,
    shape: tuple[int, ...],
    align_corners: bool,
    spec: SampleSpec,
    threads: int | None,
) -> Array:
    """GridSample of a native x at AffineGrid's points, with the bits that their grid would give."""
    out = dtypes.allocate((*x.shape[:2], *shape), x.dtype)
    key = (x.shape, x.strides, x.dtype, thetas.dtype, shape, align_corners, spec)
    launch = call_cache.calls.get(key)
    if launch is None:
        ticks = AffinePoints(thetas[0], shape, align_corners).ticks(whole(shape))
        axes, lengths = tuple(range(2, x.ndim)), x.shape[2:]
        sampling = Sampling(spec, axes, lengths, whole(lengths), True, ticks)
        launch = call_cache.remember(key, sampling.launch(x, out, thetas.dtype))
    squares = np.zeros((len(x), len(shape) + 1, len(shape) + 1))
    squares[:, :-1], squares[:, -1, -1] = thetas, 1
    launch(x, out, threads, address(squares))
    return out
