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
from resamp.core.coordinates import pass_order, untouched_map
from resamp.core.forks import cached_property
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape, region_size, relative_to, whole
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.kernels.compiler.requests import MAX_TABLE_ENTRIES
from resamp.plans import splitting
from resamp.plans.pixelwise import copy_into, with_all_samples
from resamp.plans.planner import ResizePlanner, TileDescription
from resamp.plans.resize_grid import ResizeGrid, bind_size_rule
from resamp.plans.roles import AxisRoles
from resamp.plans.saturation import SaturationCounter
from resamp.plans.stages import Converter, FilterStages, StageTable
from resamp.plans.strides import is_packed, strides_are_packed
from resamp.runtime.threads import default_threads

_BYTES_PER_TAP = 96  # of scratch memory, in a planner's tables and in its ring buffer of rows
_BAND_BYTES = 32  # of scratch memory, for each input element under one column's filter
_SCRATCH_DIVISOR = 8  # further threads' scratch may take an eighth of the input and output bytes
_MAX_SUM_BYTES = 8  # per element of a temporary output, whose widest type is float64
_ASSUMED_TAPS = 4  # per output, in a quick estimate of a table's size
_MIN_DENSE_OUTPUTS = 16  # outputs along an axis, from which they reach nearly to the input's edges


_bind_planner = cached(ResizePlanner)


class Resizer:
    """A resize bound to its input and output types, reusable for arrays of any shape.

    With ``stages``, the given types are those between the load and the store stage.
    """

    def __init__(
        self,
        spec: ResizeSpec,
        dtype: dtypes.DType,
        out_dtype: dtypes.DType,
        stages: FilterStages | None = None,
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
    def extrapolation_pixel(self) -> Array:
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
    dtype = dtypes.native_dtype(dtype)
    resizer = bind_resizer(
        spec, dtype, dtype if out_dtype is None else dtypes.native_dtype(out_dtype)
    )
    return ResizePlan(resizer, bind_size_rule(resizer.spec, len(in_shape)).grid(tuple(in_shape)))


class _KernelMethod(NamedTuple):
    """How one kernel does a resize: the planner to call, and the role of each axis."""

    planner: ResizePlanner
    roles: AxisRoles


def select_method(maps: Sequence[AxisMap], planner: ResizePlanner) -> _KernelMethod | None:
    """Choose the planner and the axes' roles for a resize with these coordinate maps.

    Return None if the work is a copy, or if no single kernel can do it.
    """
    if not maps:
        return None
    shape, out_shape, _, _, is_untouched, _, _ = zip(*maps, strict=True)
    if all(is_untouched) or 0 in out_shape or not planner.has_kernel:
        return None
    roles, _ = planner.assign_axis_roles(shape, tuple(map(operator.not_, is_untouched)))
    chosen = planner.select_for_maps(maps, roles)
    return _KernelMethod(chosen, roles) if chosen else None


class ResizePlan(Plan):
    """The plan of a resize of one shape.

    The result's bits depend on the order of the axes, never on the strides or the region.
    """

    takes_whole_source = True

    def __init__(
        self, resizer: Resizer, grid: ResizeGrid, saturation: SaturationCounter | None = None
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
    def _resampled_axes(self) -> list[int]:
        return [axis for axis, is_changed in enumerate(self.grid.changed) if is_changed]

    @cached_property
    def method(self) -> _KernelMethod | None:
        return select_method(self.maps, self.resizer.planner)

    @cached_property
    def _axis_passes(self) -> list[ResizePlan]:
        """One plan for each axis, under a convention that rounds in between. Else empty."""
        convention = self.spec.convention
        if not self.resizer.planner.rounds_between_passes(self.grid.changed):
            return []
        order = pass_order(self.spec, self.maps)
        shape, dtype, plans = self.in_shape, self.dtype, []
        for axis in order:
            maps = [untouched_map(n) for n in shape]
            maps[axis] = self.maps[axis]
            keeps_fractions = convention.passes_keep_fractions and axis != order[-1]
            pass_dtype = np.dtype(np.float32) if keeps_fractions else self.dtype
            plans.append(
                ResizePlan(bind_resizer(self.spec, dtype, pass_dtype), ResizeGrid.from_maps(maps))
            )
            shape, dtype = plans[-1].out_shape, pass_dtype
        return plans

    def source_region(self, region: Region) -> Region:
        if not self.spec.crops and region_shape(region) == self.out_shape and self._is_dense():
            return whole(self.in_shape)
        spans = [
            taps.source_span(axis, self.spec, part.start, part.stop)
            for axis, part in zip(self.maps, region, strict=True)
        ]
        # A plane that is folded into a row stays contiguous only if its rows are whole.
        if self.method and len(self.method.roles.columns) == 2:
            column = self.method.roles.columns[1]
            spans[column] = slice(0, self.in_shape[column])
        return with_all_samples(tuple(spans), self.resizer.pixel_axis, self.in_shape)

    def _is_dense(self) -> bool:
        """Whether the outputs reach nearly to the input's edges. A few, far apart, do not."""
        pairs = zip(self.in_shape, self.out_shape, strict=True)
        return all(m >= min(n, _MIN_DENSE_OUTPUTS) for n, m in pairs)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        array_bytes = (
            region_size(needed) * self.dtype.itemsize
            + region_size(region) * self.out_dtype.itemsize
        )
        # Splitting keeps the tables small, but it cannot shorten one output's filter.
        tap_counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        roles = self.method.roles if self.method else None
        band = 0
        if roles and roles.columns:
            band = region_size(needed[roles.first_packed + 1 :]) * tap_counts[roles.first_packed]
        table_bytes = _BYTES_PER_TAP * sum(tap_counts)
        return array_bytes // _SCRATCH_DIVISOR + table_bytes + _BAND_BYTES * band

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """Compute a region. ``source`` holds its source region, or else the whole input."""
        whole_pixels = with_all_samples(region, self.resizer.pixel_axis, self.out_shape)
        if whole_pixels != region:
            pixels = self.run(source, whole_pixels, None, threads)
            return copy_into(out, pixels[relative_to(region, whole_pixels)])
        out = dtypes.allocate(region_shape(region), self.out_dtype) if out is None else out
        assert out.shape == region_shape(region)  # The kernels trust the shapes and the types.
        threads, stages = threads or default_threads(), self.resizer.stages
        if stages is None:
            self._run_region(source, region, out, threads, 0)
        elif not self._resampled_axes:
            source = source[region] if source.shape == self.in_shape else source
            stages.without_filter().with_saturation(self.saturation)(source, out, threads)
        else:
            table = StageTable((*stages.load, *stages.store), self.saturation)
            self._run_region(source, region, out, threads, table.address)
            table.report_saturation(out.size)
        return out

    def run_whole(self, source: Array, out: Array | None, threads: int | None) -> Array:
        """Compute the whole output from the whole input, for a resize with no stages."""
        out = dtypes.allocate(self.out_shape, self.out_dtype) if out is None else out
        assert source.shape == self.in_shape and out.shape == self.out_shape
        assert self.resizer.stages is None
        if self._try_single_launch(source, (0,) * out.ndim, out, threads or default_threads(), 0):
            return out
        return self.run(source, whole(self.out_shape), out, threads)

    def _run_region(
        self, source: Array, region: Region, out: Array, threads: int, table_address: int
    ) -> None:
        """Compute a region, in one launch if possible and else piece by piece.

        ``table_address`` is that of the stages' ``StageTable``, or 0 if there are no stages.
        """
        is_whole_source, starts = source.shape == self.in_shape, [part.start for part in region]
        if is_whole_source and self._try_single_launch(source, starts, out, threads, table_address):
            return
        loaded = whole(self.in_shape) if is_whole_source else self.source_region(region)
        assert (
            source.shape == region_shape(loaded) and dtypes.native_dtype(source.dtype) == self.dtype
        )
        assert dtypes.native_dtype(out.dtype) == self.out_dtype
        inner = self._fill_outside(region, out) if self.spec.crops else region
        if all(region_shape(inner)):
            part = read_region(out, relative_to(inner, region))
            self._run_piece(source, loaded, part, inner, threads, table_address)

    def _try_single_launch(
        self, source: Array, starts: Sequence[int], out: Array, threads: int, table_address: int
    ) -> bool:
        """Compute the part of the output from ``starts`` on in one launch, from the whole input.

        Return False, with nothing done, if that would need a copy or a cut.
        """
        planner = self.resizer.planner
        if source.dtype != self.dtype or out.dtype != planner.out_dtype:
            return False
        if self.grid.stretch_rule and planner.run_stretch(
            source, out, self.out_shape, starts, threads, table_address
        ):
            return True
        layout = tuple(starts), out.shape, (source.strides, out.strides), threads
        if call := _describe_single_call(self.resizer, self.grid, *layout):
            call.planner.run(call.description, source, out, threads, table_address)
        return call is not None

    def _fill_outside(self, region: Region, out: Array) -> Region:
        """Fill what a crop leaves outside the input, and return the rest of the region."""
        fill, inner = self.resizer.extrapolation_pixel, list(region)
        for axis in self._resampled_axes:
            part, interpolated = region[axis], taps.interpolated_outputs(self.maps[axis], self.spec)
            low = min(max(interpolated.start, part.start), part.stop)
            inner[axis] = slice(low, max(low, min(interpolated.stop, part.stop)))
            lines = np.moveaxis(out, axis, 0)
            lines[: low - part.start] = lines[inner[axis].stop - part.start :] = fill
        return tuple(inner)

    def _run_piece(
        self,
        source: Array,
        loaded: Region,
        out: Array,
        region: Region,
        threads: int,
        table_address: int,
    ) -> None:
        """Compute a region, halving it until its tables and temporary copies are small enough.

        ``source`` holds the part ``loaded`` of the input.
        """
        needed = self.source_region(region)
        source, method = read_region(source, relative_to(needed, loaded)), self.method
        if not self._resampled_axes and self.dtype == self.out_dtype:
            out[...] = source
            return
        can_read, can_write = self._can_read_and_write(source, out)
        copied_bytes = (0 if can_read else source.nbytes) + (
            0 if can_write else _MAX_SUM_BYTES * out.size
        )
        axis = self._axis_to_halve(region, needed, copied_bytes)
        if axis is not None:
            for half in splitting.split_in_half(region, axis):
                self._run_piece(
                    source, needed, out[relative_to(half, region)], half, threads, table_address
                )
            return
        if method is None:
            result = self._run_axis_by_axis(source, needed, region, threads)
        else:
            source = source if can_read else np.ascontiguousarray(source, self.dtype)
            planner, roles = method
            result = out if can_write else np.empty(out.shape, planner.out_dtype)
            strides = source.strides, result.strides
            description = planner.describe(
                self.maps, self.spec, roles, (region, needed), strides, threads
            )
            planner.run(description, source, result, threads, table_address)
        if result is not out:
            out[...] = dtypes.convert(result, self.out_dtype)

    def _can_read_and_write(self, source: Array, out: Array) -> tuple[bool, bool]:
        """Whether the kernel can read this source, and write this output, as they are."""
        if self.method is None:
            return False, False
        planner, roles = self.method
        can_write = out.dtype == planner.out_dtype and is_packed(out, roles.first_packed)
        return is_packed(source, roles.first_packed), can_write

    def _axis_to_halve(self, region: Region, needed: Region, copied_bytes: int) -> int | None:
        """Choose an axis along which to halve the region, or None if it is small enough."""
        tap_counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        if self.method:
            axis = splitting.axis_with_too_many_taps(
                region, self.maps, tap_counts, self.method.roles
            )
            if axis is not None:
                return axis
        if self.resizer.pixel_axis is not None:
            region, needed = region[:-1], needed[:-1]
        return splitting.axis_with_too_much_to_copy(region, needed, tap_counts, copied_bytes)

    def _run_axis_by_axis(
        self, source: Array, needed: Region, region: Region, threads: int | None
    ) -> Array:
        """Resize one axis at a time, for a job that no single kernel can do."""
        if not self._axis_passes:  # Python objects, which only NumPy may copy
            for axis in self._resampled_axes:
                part = region[axis]
                picks = taps.nearest_indices(self.maps[axis], self.spec, part.start, part.stop)
                source = source.take(picks - needed[axis].start, axis)
            return source
        for plan in self._axis_passes:
            (axis,) = plan._resampled_axes
            needed = (*needed[:axis], region[axis], *needed[axis + 1 :])
            source = plan.run(source, needed, threads=threads)
            if plan.out_dtype != self.dtype:
                source.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, out=source)
        return source


class _PlannerCall(NamedTuple):
    """A planner, and the description of the tile that it is to run."""

    planner: ResizePlanner
    description: TileDescription


@cached_by_shape
def _describe_single_call(
    resizer: Resizer,
    grid: ResizeGrid,
    starts: tuple[int, ...],
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], tuple[int, ...]],
    threads: int,
) -> _PlannerCall | None:
    """Describe the one call that computes this part of the output from the whole input.

    Return None if the job needs a copy of an array, or has to be cut into pieces.
    """
    spec, maps = resizer.spec, grid.maps
    region = tuple(
        [slice(start, start + length) for start, length in zip(starts, shape, strict=True)]
    )
    method = select_method(maps, resizer.planner)
    if method is None or method.planner.out_dtype != resizer.planner.out_dtype or 0 in shape:
        return None
    if spec.crops and any(
        len(taps.interpolated_outputs(axis, spec)) < axis.out_length for axis in maps
    ):
        return None
    planner, roles = method
    table_length = max(grid.in_shape + shape) * math.prod([2 * shape[k] for k in roles.planes[:-1]])
    first_channel_axis = roles.first_packed + 1 if roles.columns else roles.first_packed
    cuts_pixels = shape[first_channel_axis:] != grid.out_shape[first_channel_axis:]
    if cuts_pixels or _ASSUMED_TAPS * table_length > MAX_TABLE_ENTRIES:
        return None
    itemsizes = resizer.dtype.itemsize, planner.out_dtype.itemsize
    layouts = zip((grid.in_shape, shape), strides, itemsizes, strict=True)
    if not all(strides_are_packed(*layout, roles.first_packed) for layout in layouts):
        return None
    regions = region, whole(grid.in_shape)
    return _PlannerCall(planner, planner.describe(maps, spec, roles, regions, strides, threads))
