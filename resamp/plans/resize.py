"""The plan of a resize: its geometry, and running any region of it in pieces of bounded size."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes, taps
from resamp.core.arrays import Array, read_region
from resamp.core.coordinates import axis_maps, pass_order, untouched
from resamp.core.forks import cached_property
from resamp.core.plan import Plan
from resamp.core.regions import Region, extent, size, whole, within
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.plans import splitting
from resamp.plans.planner import Planner
from resamp.plans.roles import Roles
from resamp.plans.strides import is_packed
from resamp.runtime.threads import default_threads

_BYTES_PER_TAP = 96  # in a planner's tables, and in a ring of rows
_BAND_BYTES = 32  # for each element of a row

_remembered_planner = functools.lru_cache(64)(Planner)


def planner_for(spec: ResizeSpec, dtype: dtypes.DType, out_dtype: dtypes.DType) -> Planner:
    return _remembered_planner(replace(spec, scales=None, sizes=None, roi=None), dtype, out_dtype)


def method_for(maps: Sequence[AxisMap], planner: Planner) -> tuple[Planner, Roles] | None:
    """None if the work is a copy, or is not one kernel's."""
    shape, out_shape, _, _, is_kept, _, _ = zip(*maps, strict=True) if maps else [()] * 7
    if all(is_kept) or 0 in out_shape or not planner.has_kernel:
        return None
    roles, _ = planner.roles(shape, tuple(map(operator.not_, is_kept)))
    chosen = planner.for_maps(maps, roles)
    return (chosen, roles) if chosen else None


class ResizePlan(Plan):
    """Its bits depend on the order of the axes, never on the strides or the region."""

    def __init__(
        self,
        in_shape: Sequence[int],
        dtype: DTypeLike,
        spec: ResizeSpec,
        out_dtype: DTypeLike | None = None,
        maps: tuple[AxisMap, ...] | None = None,
    ) -> None:
        self.in_shape, self.dtype = tuple(in_shape), dtypes.native(dtype)
        self.out_dtype = self.dtype if out_dtype is None else dtypes.native(out_dtype)
        self._planner = planner_for(spec, self.dtype, self.out_dtype)
        self.spec = spec.for_type(self.dtype, self.out_dtype)
        self.maps = maps or axis_maps(self.spec, self.in_shape)
        self.out_shape = tuple(axis.out_length for axis in self.maps)
        self._touched = [k for k, axis in enumerate(self.maps) if not axis.untouched]

    def __reduce__(self) -> tuple[Any, ...]:
        return ResizePlan, (self.in_shape, self.dtype, self.spec, self.out_dtype, self.maps)

    @cached_property
    def method(self) -> tuple[Planner, Roles] | None:
        return method_for(self.maps, self._planner)

    @cached_property
    def _passes(self) -> list[ResizePlan]:
        """One plan for each axis, under a convention that rounds in between."""
        convention = self.spec.convention
        if not self._planner.rounds_between_passes(self.maps):
            return []
        order = pass_order(self.spec, self.maps)
        shape, dtype, plans = self.in_shape, self.dtype, []
        for axis in order:
            maps = [untouched(n) for n in shape]
            maps[axis] = self.maps[axis]
            keeps_fractions = convention.passes_keep_fractions and axis != order[-1]
            made = np.dtype(np.float32) if keeps_fractions else self.dtype
            plans.append(ResizePlan(shape, dtype, self.spec, made, tuple(maps)))
            shape, dtype = plans[-1].out_shape, made
        return plans

    def source_region(self, region: Region) -> Region:
        spans = [
            taps.source_span(axis, self.spec, part.start, part.stop)
            for axis, part in zip(self.maps, region, strict=True)
        ]
        if self.method and len(self.method[1].columns) == 2:  # whole rows keep a plane contiguous
            column = self.method[1].columns[1]
            spans[column] = slice(0, self.in_shape[column])
        return tuple(spans)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        moved = size(needed) * self.dtype.itemsize + size(region) * self.out_dtype.itemsize
        # Tables are cut to size, but no cut shortens one output's filter.
        counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        roles = self.method[1] if self.method else None
        band = (
            size(needed[roles.packed + 1 :]) * counts[roles.packed]
            if roles and roles.columns
            else 0
        )
        return moved // 8 + _BYTES_PER_TAP * sum(counts) + _BAND_BYTES * band

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """``source`` holds the region's source region, or else the whole input."""
        held = whole(self.in_shape) if source.shape == self.in_shape else self.source_region(region)
        # The kernels trust these, and would read or write outside the arrays.
        assert source.shape == extent(held) and dtypes.native(source.dtype) == self.dtype
        out = dtypes.allocate(extent(region), self.out_dtype) if out is None else out
        assert out.shape == extent(region) and dtypes.native(out.dtype) == self.out_dtype
        inner = self._fill_outside(region, out) if self.spec.crops else region
        if all(extent(inner)):
            self._run_piece(source, held, read_region(out, within(inner, region)), inner, threads)
        return out

    def _fill_outside(self, region: Region, out: Array) -> Region:
        """Fill what a crop leaves outside the input, and return the rest of the region."""
        fill = dtypes.convert(np.float64(self.spec.extrapolation_value), self.out_dtype)
        inner = list(region)
        for axis in self._touched:
            part, kept = region[axis], taps.inside(self.maps[axis], self.spec)
            low = min(max(kept.start, part.start), part.stop)
            inner[axis] = slice(low, max(low, min(kept.stop, part.stop)))
            lines = np.moveaxis(out, axis, 0)
            lines[: low - part.start] = lines[inner[axis].stop - part.start :] = fill
        return tuple(inner)

    def _run_piece(
        self, source: Array, held: Region, out: Array, region: Region, threads: int | None
    ) -> None:
        needed = self.source_region(region)
        source, method = read_region(source, within(needed, held)), self.method
        if not self._touched and self.dtype == self.out_dtype:
            out[...] = source
            return
        reads, writes = self._can_use(source, out)
        copied = (0 if reads else source.nbytes) + (0 if writes else 8 * out.size)
        axis = self._axis_to_halve(region, needed, copied)
        if axis is not None:
            for half in splitting.halves(region, axis):
                self._run_piece(source, needed, out[within(half, region)], half, threads)
            return
        if method is None:
            made = self._axis_by_axis(source, needed, region, threads)
        else:
            source = source if reads else np.ascontiguousarray(source, self.dtype)
            (planner, roles), threads = method, threads or default_threads()
            made = out if writes else np.empty(out.shape, planner.out_dtype)
            strides = source.strides, made.strides
            work = planner.describe(self.maps, self.spec, roles, (region, needed), strides, threads)
            planner.run(work, source, made, threads)
        if made is not out:
            out[...] = dtypes.convert(made, self.out_dtype)

    def _can_use(self, source: Array, out: Array) -> tuple[bool, bool]:
        """Whether the kernel can read this source, and write this output, as they are."""
        if self.method is None:
            return False, False
        packed = self.method[1].packed
        return is_packed(source, packed), out.dtype == self.method[0].out_dtype and is_packed(
            out, packed
        )

    def _axis_to_halve(self, region: Region, needed: Region, copied: int) -> int | None:
        counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        if self.method:
            axis = splitting.with_too_many_taps(region, self.maps, counts, self.method[1])
            if axis is not None:
                return axis
        return splitting.with_too_much_to_copy(region, needed, counts, copied)

    def _axis_by_axis(
        self, source: Array, needed: Region, region: Region, threads: int | None
    ) -> Array:
        if not self._passes:  # Python objects, which only NumPy may copy
            for axis in self._touched:
                part = region[axis]
                picks = taps.nearest_indices(self.maps[axis], self.spec, part.start, part.stop)
                source = source.take(picks - needed[axis].start, axis)
            return source
        for plan in self._passes:
            (axis,) = plan._touched
            needed = (*needed[:axis], region[axis], *needed[axis + 1 :])
            source = plan.run(source, needed, threads=threads)
            if plan.out_dtype != self.dtype:
                source.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, out=source)
        return source
