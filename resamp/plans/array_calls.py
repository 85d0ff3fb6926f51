"""Resizing and sampling whole arrays, with as little as possible between caller and kernel."""

import math
from typing import Any

import numpy as np

from resamp.core import dtypes, taps
from resamp.core.arrays import Array
from resamp.core.coordinates import axis_maps
from resamp.core.errors import ResampError
from resamp.core.regions import whole
from resamp.core.spec import ResizeSpec, SampleSpec
from resamp.kernels.records import address
from resamp.kernels.requests import MOST_TABLE_ENTRIES
from resamp.plans import call_cache
from resamp.plans.planner import Description, Planner
from resamp.plans.points import GridPoints
from resamp.plans.resize import ResizePlan, method_for, planner_for, rounds_between_passes
from resamp.plans.sampling import Sampling, point_step
from resamp.plans.strides import inverse, is_packed, memory_order
from resamp.plans.warp import WarpPlan
from resamp.runtime.launch import Launch
from resamp.runtime.threads import default_threads


class ArrayResize:
    """A resize prepared for whole arrays of one shape, type and strides.

    It works in the order of the input's memory, so a Fortran-order or channels-last array is as
    fast as any, and gives an output in that order too.
    """

    def __init__(self, example: Array, spec: ResizeSpec, planner: Planner) -> None:
        """The spec is the planner's, but for its scales or sizes."""
        maps, order = axis_maps(spec, example.shape), memory_order(example)
        self.out_shape = self._shape = tuple([axis.out_length for axis in maps])
        # Rounding between passes makes their order part of the result.
        self._order = None if rounds_between_passes(maps, planner, planner.dtype) else order
        if self._order:
            maps = tuple([maps[k] for k in self._order])
            self._shape = tuple([axis.out_length for axis in maps])
        self._maps, self._spec, self._planner = maps, spec, planner
        self._single: tuple[Any, tuple[Planner, Description] | None] = (None, None)

    def _single_call(
        self, x: Array, out: Array, threads: int
    ) -> tuple[Planner, Description] | None:
        """The one call that does all of it, if its tables are surely small."""
        spec, maps = self._spec, self._maps
        method = method_for(maps, self._planner, self._planner.dtype)
        if not method:
            return None
        if spec.crops and any(len(taps.inside(axis, spec)) < axis.out_length for axis in maps):
            return None
        planner, roles = method
        longest = max(x.shape + out.shape) * math.prod(
            [2 * out.shape[k] for k in roles.planes[:-1]]
        )
        if (
            4 * longest > MOST_TABLE_ENTRIES
            or not is_packed(x, roles.packed)
            or not is_packed(out, roles.packed)
        ):
            return None
        return planner, planner.describe(maps, spec, roles, None, (x.strides, out.strides), threads)

    def __call__(self, x: Array, out: Array | None = None, threads: int | None = None) -> Array:
        order, dtype, threads = self._order, self._planner.dtype, threads or default_threads()
        if out is None:
            made = dtypes.allocate(self._shape, dtype)
            key: Any = threads
        else:
            made = out.transpose(order) if order else out
            key = (threads, made.strides, made.dtype)
        if order:
            x = x.transpose(order)
        known, single = self._single
        if known != key:
            single = self._single_call(x, made, threads)
            self._single = key, single
        if single:
            single[0].run(single[1], x, made, threads)
        else:
            plan = ResizePlan(x.shape, dtype, self._spec, dtype, self._maps)
            plan.run(x, whole(self._shape), made, threads)
        if out is not None:
            return out
        return made.transpose(inverse(order)) if order else made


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


def resize_array(
    x: Array, spec: ResizeSpec, out: Array | None = None, threads: int | None = None
) -> Array:
    key = (x.shape, x.strides, x.dtype, spec)
    prepared = call_cache.calls.get(key)
    if prepared is None:
        dtype = dtypes.native(x.dtype)
        planner = planner_for(spec, dtype, dtype)
        prepared = call_cache.remember(key, ArrayResize(x, spec.for_type(dtype), planner))
    return prepared(x, out, threads)
