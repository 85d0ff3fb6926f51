"""Resizing whole arrays, with as little as possible between caller and kernel."""

import math
from typing import Any

from resamp.core import dtypes, taps
from resamp.core.arrays import Array
from resamp.core.coordinates import axis_maps
from resamp.core.regions import whole
from resamp.core.spec import ResizeSpec
from resamp.kernels.compiler.requests import MOST_TABLE_ENTRIES
from resamp.plans import call_cache
from resamp.plans.planner import Description, Planner
from resamp.plans.resize import ResizePlan, method_for, planner_for
from resamp.plans.strides import inverse, is_packed, memory_order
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
        self._order = None if planner.rounds_between_passes(maps) else order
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
        method = method_for(maps, self._planner)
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
