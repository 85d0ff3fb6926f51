"""The plan of a resize: its geometry, and running any region of it in pieces of bounded size."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes, taps
from resamp.core.arrays import Array, read_region
from resamp.core.bindings import cached, cached_by_shape
from resamp.core.coordinates import pass_order, untouched
from resamp.core.forks import cached_property
from resamp.core.plan import Plan
from resamp.core.regions import Region, extent, size, whole, within
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.kernels.compiler.requests import MOST_TABLE_ENTRIES
from resamp.plans import splitting
from resamp.plans.pixelwise import copy_into, with_all_samples
from resamp.plans.planner import Description, Planner
from resamp.plans.resize_grid import ResizeGrid, bind_size_rule
from resamp.plans.roles import Roles
from resamp.plans.saturation import Saturation
from resamp.plans.stages import Converter, Stages, StageTable
from resamp.plans.strides import are_packed, is_packed
from resamp.runtime.threads import default_threads

_BYTES_PER_TAP = 96  # of scratch memory, in a planner's tables and in its ring buffer of rows
_BAND_BYTES = 32  # of scratch memory, for each input element under one column's filter
_SCRATCH_DIVISOR = 8  # further threads' scratch may take an eighth of the input and output bytes
_MAX_SUM_BYTES = 8  # per element of a temporary output, whose widest type is float64
_ASSUMED_TAPS = 4  # per output, in a quick estimate of a table's size
_DENSE_FROM = 16  # outputs along an axis, from which they reach nearly to the input's edges


_bind_planner = cached(Planner)


class Resizer:
    """A resize bound to its input and output types, reusable for arrays of any shape.

    With ``stages``, the given types are those between the load and the store stage.
    """

    def __init__(
        self,
        spec: ResizeSpec,
        dtype: dtypes.DType,
        out_dtype: dtypes.DType,
        stages: Stages | None = None,
    ) -> None:
        self.spec, self.stages = spec.for_type(dtype, out_dtype), stages
        self._given_types = dtype, out_dtype
        self.dtype, self.out_dtype = (
            (stages.dtype, stages.out_dtype) if stages else self._given_types
        )
        unsized = spec._replace(scales=None, sizes=None, roi=None)
        self.planner = _bind_planner(unsized, dtype, out_dtype, stages)
        # The axis that tiles may not cut, since the stages need whole pixels.
        self.pixel_axis = -1 if stages and stages.samples > 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Resizer, (self.spec, *self._given_types, self.stages)

    @cached_property
    def outside(self) -> Array:
        """The value of the outputs that a crop places outside the input."""
        if self.stages:
            store = Converter(self.stages.store, self.out_dtype, 0, self.stages.samples)
            return store(np.array(self.stages.padding, self._given_types[1]))
        return dtypes.convert_number(self.spec.extrapolation_value, self.out_dtype)


bind_resizer = cached(Resizer)


def plan_resize(
    in_shape: Sequence[int], dtype: DTypeLike, spec: ResizeSpec, out_dtype: DTypeLike | None = None
) -> ResizePlan:
    """Bind and plan at once, for a caller that has one array."""
    dtype = dtypes.native(dtype)
    resizer = bind_resizer(spec, dtype, dtype if out_dtype is None else dtypes.native(out_dtype))
    return ResizePlan(resizer, bind_size_rule(resizer.spec, len(in_shape)).grid(tuple(in_shape)))


class _Method(NamedTuple):
    """How one kernel does a resize: the planner to call, and the role of each axis."""

    planner: Planner
    roles: Roles


def method_for(maps: Sequence[AxisMap], planner: Planner) -> _Method | None:
    """Choose the planner and the axes' roles for a resize with these coordinate maps.

    Return None if the work is a copy, or if no single kernel can do it.
    """
    if not maps:
        return None
    shape, out_shape, _, _, is_kept, _, _ = zip(*maps, strict=True)
    if all(is_kept) or 0 in out_shape or not planner.has_kernel:
        return None
    roles, _ = planner.roles(shape, tuple(map(operator.not_, is_kept)))
    chosen = planner.for_maps(maps, roles)
    return _Method(chosen, roles) if chosen else None


class ResizePlan(Plan):
    """The plan of a resize of one shape.

    The result's bits depend on the order of the axes, never on the strides or the region.
    """

    takes_whole_source = True

    def __init__(
        self, resizer: Resizer, grid: ResizeGrid, saturation: Saturation | None = None
    ) -> None:
        self.resizer, self.grid, self.saturation = resizer, grid, saturation
        self.in_shape, self.out_shape = grid.in_shape, grid.out_shape
        self.spec, self.dtype, self.out_dtype = resizer.spec, resizer.dtype, resizer.out_dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return ResizePlan, (self.resizer, self.grid, self.saturation)

    @property
    def maps(self) -> tuple[AxisMap, ...]:
        return self.grid.maps

    @property
    def _touched(self) -> list[int]:
        return [axis for axis, is_changed in enumerate(self.grid.changed) if is_changed]

    @cached_property
    def method(self) -> _Method | None:
        return method_for(self.maps, self.resizer.planner)

    @cached_property
    def _passes(self) -> list[ResizePlan]:
        """One plan for each axis, under a convention that rounds in between. Else empty."""
        convention = self.spec.convention
        if not self.resizer.planner.rounds_between_passes(self.grid.changed):
            return []
        order = pass_order(self.spec, self.maps)
        shape, dtype, plans = self.in_shape, self.dtype, []
        for axis in order:
            maps = [untouched(n) for n in shape]
            maps[axis] = self.maps[axis]
            keeps_fractions = convention.passes_keep_fractions and axis != order[-1]
            made = np.dtype(np.float32) if keeps_fractions else self.dtype
            plans.append(ResizePlan(bind_resizer(self.spec, dtype, made), ResizeGrid.of_maps(maps)))
            shape, dtype = plans[-1].out_shape, made
        return plans

    def source_region(self, region: Region) -> Region:
        if not self.spec.crops and extent(region) == self.out_shape and self._is_dense():
            return whole(self.in_shape)
        spans = [
            taps.source_span(axis, self.spec, part.start, part.stop)
            for axis, part in zip(self.maps, region, strict=True)
        ]
        if (
            self.method and len(self.method.roles.columns) == 2
        ):  # whole rows keep a plane contiguous
            column = self.method.roles.columns[1]
            spans[column] = slice(0, self.in_shape[column])
        return with_all_samples(tuple(spans), self.resizer.pixel_axis, self.in_shape)

    def _is_dense(self) -> bool:
        """Whether the outputs reach nearly to the input's edges. A few, far apart, do not."""
        pairs = zip(self.in_shape, self.out_shape, strict=True)
        return all(m >= min(n, _DENSE_FROM) for n, m in pairs)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        moved = size(needed) * self.dtype.itemsize + size(region) * self.out_dtype.itemsize
        # Splitting keeps the tables small, but it cannot shorten one output's filter.
        counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        roles = self.method.roles if self.method else None
        band = 0
        if roles and roles.columns:
            band = size(needed[roles.packed + 1 :]) * counts[roles.packed]
        return moved // _SCRATCH_DIVISOR + _BYTES_PER_TAP * sum(counts) + _BAND_BYTES * band

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """Compute a region. ``source`` holds its source region, or else the whole input."""
        whole_pixels = with_all_samples(region, self.resizer.pixel_axis, self.out_shape)
        if whole_pixels != region:
            made = self.run(source, whole_pixels, None, threads)
            return copy_into(out, made[within(region, whole_pixels)])
        out = dtypes.allocate(extent(region), self.out_dtype) if out is None else out
        assert out.shape == extent(region)  # The kernels trust the shapes and the types.
        threads, stages = threads or default_threads(), self.resizer.stages
        if stages is None:
            self._run_region(source, region, out, threads, 0)
        elif not self._touched:
            source = source[region] if source.shape == self.in_shape else source
            stages.without_filter().counting(self.saturation)(source, out, threads)
        else:
            table = StageTable((*stages.load, *stages.store), self.saturation)
            self._run_region(source, region, out, threads, table.address)
            table.report(out.size)
        return out

    def run_whole(self, source: Array, out: Array | None, threads: int | None) -> Array:
        """Compute the whole output from the whole input, for a resize with no stages."""
        out = dtypes.allocate(self.out_shape, self.out_dtype) if out is None else out
        assert source.shape == self.in_shape and out.shape == self.out_shape
        assert self.resizer.stages is None
        if self._run_at_once(source, (0,) * out.ndim, out, threads or default_threads(), 0):
            return out
        return self.run(source, whole(self.out_shape), out, threads)

    def _run_region(
        self, source: Array, region: Region, out: Array, threads: int, table: int
    ) -> None:
        """Compute a region, in one launch if possible and else piece by piece.

        ``table_address`` is that of the stages' ``StageTable``, or 0 if there are no stages.
        """
        is_held, lows = source.shape == self.in_shape, [part.start for part in region]
        if is_held and self._run_at_once(source, lows, out, threads, table):
            return
        held = whole(self.in_shape) if is_held else self.source_region(region)
        assert source.shape == extent(held) and dtypes.native(source.dtype) == self.dtype
        assert dtypes.native(out.dtype) == self.out_dtype
        inner = self._fill_outside(region, out) if self.spec.crops else region
        if all(extent(inner)):
            part = read_region(out, within(inner, region))
            self._run_piece(source, held, part, inner, threads, table)

    def _run_at_once(
        self, source: Array, lows: Sequence[int], out: Array, threads: int, table: int
    ) -> bool:
        """Compute the part of the output from ``starts`` on in one launch, from the whole input.

        Return False, with nothing done, if that would need a copy or a cut.
        """
        planner = self.resizer.planner
        if source.dtype != self.dtype or out.dtype != planner.out_dtype:
            return False
        if self.grid.stretch and planner.stretch(source, out, self.out_shape, lows, threads, table):
            return True
        layout = tuple(lows), out.shape, (source.strides, out.strides), threads
        if call := _single_call(self.resizer, self.grid, *layout):
            call.planner.run(call.description, source, out, threads, table)
        return call is not None

    def _fill_outside(self, region: Region, out: Array) -> Region:
        """Fill what a crop leaves outside the input, and return the rest of the region."""
        fill, inner = self.resizer.outside, list(region)
        for axis in self._touched:
            part, kept = region[axis], taps.inside(self.maps[axis], self.spec)
            low = min(max(kept.start, part.start), part.stop)
            inner[axis] = slice(low, max(low, min(kept.stop, part.stop)))
            lines = np.moveaxis(out, axis, 0)
            lines[: low - part.start] = lines[inner[axis].stop - part.start :] = fill
        return tuple(inner)

    def _run_piece(
        self, source: Array, held: Region, out: Array, region: Region, threads: int, table: int
    ) -> None:
        """Compute a region, halving it until its tables and temporary copies are small enough.

        ``source`` holds the part ``loaded`` of the input.
        """
        needed = self.source_region(region)
        source, method = read_region(source, within(needed, held)), self.method
        if not self._touched and self.dtype == self.out_dtype:
            out[...] = source
            return
        reads, writes = self._can_use(source, out)
        copied = (0 if reads else source.nbytes) + (0 if writes else _MAX_SUM_BYTES * out.size)
        axis = self._axis_to_halve(region, needed, copied)
        if axis is not None:
            for half in splitting.halves(region, axis):
                self._run_piece(source, needed, out[within(half, region)], half, threads, table)
            return
        if method is None:
            made = self._axis_by_axis(source, needed, region, threads)
        else:
            source = source if reads else np.ascontiguousarray(source, self.dtype)
            planner, roles = method
            made = out if writes else np.empty(out.shape, planner.out_dtype)
            strides = source.strides, made.strides
            work = planner.describe(self.maps, self.spec, roles, (region, needed), strides, threads)
            planner.run(work, source, made, threads, table)
        if made is not out:
            out[...] = dtypes.convert(made, self.out_dtype)

    def _can_use(self, source: Array, out: Array) -> tuple[bool, bool]:
        """Whether the kernel can read this source, and write this output, as they are."""
        if self.method is None:
            return False, False
        planner, roles = self.method
        can_write = out.dtype == planner.out_dtype and is_packed(out, roles.packed)
        return is_packed(source, roles.packed), can_write

    def _axis_to_halve(self, region: Region, needed: Region, copied: int) -> int | None:
        """Choose an axis along which to halve the region, or None if it is small enough."""
        counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        if self.method:
            axis = splitting.with_too_many_taps(region, self.maps, counts, self.method.roles)
            if axis is not None:
                return axis
        if self.resizer.pixel_axis is not None:
            region, needed = region[:-1], needed[:-1]
        return splitting.with_too_much_to_copy(region, needed, counts, copied)

    def _axis_by_axis(
        self, source: Array, needed: Region, region: Region, threads: int | None
    ) -> Array:
        """Resize one axis at a time, for a job that no single kernel can do."""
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


class _Call(NamedTuple):
    """A planner, and the description of the tile that it is to run."""

    planner: Planner
    description: Description


@cached_by_shape
def _single_call(
    resizer: Resizer,
    grid: ResizeGrid,
    lows: tuple[int, ...],
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], tuple[int, ...]],
    threads: int,
) -> _Call | None:
    """Describe the one call that computes this part of the output from the whole input.

    Return None if the job needs a copy of an array, or has to be cut into pieces.
    """
    spec, maps = resizer.spec, grid.maps
    region = tuple([slice(low, low + length) for low, length in zip(lows, shape, strict=True)])
    method = method_for(maps, resizer.planner)
    if method is None or method.planner.out_dtype != resizer.planner.out_dtype or 0 in shape:
        return None
    if spec.crops and any(len(taps.inside(axis, spec)) < axis.out_length for axis in maps):
        return None
    planner, roles = method
    longest = max(grid.in_shape + shape) * math.prod([2 * shape[k] for k in roles.planes[:-1]])
    pixel = roles.packed + 1 if roles.columns else roles.packed
    if _ASSUMED_TAPS * longest > MOST_TABLE_ENTRIES or shape[pixel:] != grid.out_shape[pixel:]:
        return None
    sizes = resizer.dtype.itemsize, planner.out_dtype.itemsize
    layouts = zip((grid.in_shape, shape), strides, sizes, strict=True)
    if not all(are_packed(*layout, roles.packed) for layout in layouts):
        return None
    regions = region, whole(grid.in_shape)
    return _Call(planner, planner.describe(maps, spec, roles, regions, strides, threads))
