"""The plan of a resize: its geometry, and running any region of it in pieces of bounded size."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes, taps
from resamp.core.arrays import Array, read_region
from resamp.core.coordinates import axis_maps, pass_order, resized_axes
from resamp.core.plan import Plan
from resamp.core.regions import Region, bounds, extent, size, whole, within
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.plans import splitting
from resamp.plans.label import Label
from resamp.plans.nearest import Nearest
from resamp.plans.separable import Separable
from resamp.plans.strides import is_packed
from resamp.plans.tables import Tile
from resamp.runtime.launch import Launch
from resamp.runtime.threads import default_threads

_LAUNCHES_KEPT = 2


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
        self.spec = spec.for_type(self.dtype)
        self.maps = maps or axis_maps(self.spec, self.in_shape)
        self.out_shape = tuple(axis.out_length for axis in self.maps)
        if spec.mode != "nearest":
            dtypes.require_number(self.dtype, spec.mode)
        self._touched = [k for k, axis in enumerate(self.maps) if not axis.untouched]
        self._launches: dict[Any, Launch] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ResizePlan, (self.in_shape, self.dtype, self.spec, self.out_dtype, self.maps)

    @functools.cached_property
    def method(self) -> Separable | Nearest | Label | None:
        """The kernel's planner, or None if the work is a copy, or goes axis by axis."""
        is_empty = not all(self.out_shape) or not self.dtype.itemsize
        if is_empty or not self._touched or self.dtype.hasobject or self._passes:
            return None
        if self.spec.mode == "nearest":
            return Nearest(self.maps, self.spec, self.dtype)
        if self.spec.mode == "label":
            return Label(self.maps, self.dtype)
        return Separable(self.maps, self.spec, self.dtype, self.out_dtype)

    @property
    def goes_axis_by_axis(self) -> bool:
        return bool(self._passes)

    @functools.cached_property
    def _passes(self) -> list[ResizePlan]:
        """One plan for each axis, under a convention that rounds in between."""
        convention = self.spec.convention
        if not convention.rounds_between_passes or not self.spec.filter.mixes:
            return []
        if len(self._touched) < 2 or self.dtype.kind not in "iu" or self.out_dtype.kind not in "iu":
            return []
        order = pass_order(self.spec, self.maps)
        shape, dtype, plans = self.in_shape, self.dtype, []
        for axis in order:
            maps = [AxisMap(n, n, untouched=True) for n in shape]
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
        if self.method and self.method.roles.folded:  # whole rows keep a plane contiguous
            column = self.method.roles.packed + 1
            spans[column] = slice(0, self.in_shape[column])
        return tuple(spans)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        return (size(needed) * self.dtype.itemsize + size(region) * self.out_dtype.itemsize) // 8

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
            made = out if writes else np.empty(out.shape, method.out_dtype)
            self._launch(source, needed, made, region, threads)(source, made, threads)
        if made is not out:
            out[...] = dtypes.convert(made, self.out_dtype)

    def _can_use(self, source: Array, out: Array) -> tuple[bool, bool]:
        """Whether the kernel can read this source, and write this output, as they are."""
        if self.method is None:
            return False, False
        packed = self.method.roles.packed
        return is_packed(source, packed), out.dtype == self.method.out_dtype and is_packed(
            out, packed
        )

    def _axis_to_halve(self, region: Region, needed: Region, copied: int) -> int | None:
        counts = [taps.tap_count(axis, self.spec) for axis in self.maps]
        if self.method:
            axis = splitting.with_too_many_taps(region, self.maps, counts, self.method.roles)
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

    def _launch(
        self, source: Array, needed: Region, out: Array, region: Region, threads: int | None
    ) -> Launch:
        key = (bounds(region), source.strides, out.strides, threads)
        launch = self._launches.get(key)
        if launch is None:
            assert self.method
            tile = Tile(
                self.maps,
                self.spec,
                self.method.roles,
                region,
                needed,
                source.strides,
                out.strides,
                threads or default_threads(),
            )
            launch = self.method.launch(tile)
            recent = list(self._launches.items())[1 - _LAUNCHES_KEPT :]
            self._launches = dict([*recent, (key, launch)])  # replaced whole, for other threads
        return launch

    def single_launch(
        self, source: Array, out: Array, threads: int | None
    ) -> tuple[Launch, int] | None:
        """If one call does all of it, that call and the byte at which its input starts."""
        region = whole(self.out_shape)
        if any(len(taps.inside(axis, self.spec)) < axis.out_length for axis in self.maps):
            return None
        needed = self.source_region(region)
        part = read_region(source, needed)
        if not all(self._can_use(part, out)) or self._axis_to_halve(region, needed, 0) is not None:
            return None
        start = sum(
            span.start * stride for span, stride in zip(needed, source.strides, strict=True)
        )
        return self._launch(part, needed, out, region, threads), start

    def transposed(self, order: tuple[int, ...]) -> ResizePlan:
        """The plan for the input's ``transpose(order)``."""
        axes = tuple(order.index(axis) for axis in resized_axes(self.spec, len(order)))
        maps = tuple(self.maps[axis] for axis in order)
        shape = [axis.length for axis in maps]
        return ResizePlan(shape, self.dtype, replace(self.spec, axes=axes), self.out_dtype, maps)
