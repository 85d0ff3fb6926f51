"""The plan of a resize: its geometry, and running any region of it in pieces of bounded size."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp import dtypes, taps
from resamp.arrays import Array
from resamp.plans.label import Label
from resamp.plans.nearest import Nearest
from resamp.plans.separable import Separable
from resamp.plans.strides import COPY_BYTES, is_packed
from resamp.plans.tables import Tile
from resamp.regions import Region, extent, whole, within
from resamp.runtime.launch import Launch
from resamp.runtime.threads import default_threads
from resamp.spec import AxisMap, ResizeSpec, axis_maps, pass_order, resized_axes

_MOST_TABLE_ENTRIES = 1 << 16  # a piece with more is halved, so tables take a few megabytes
_LAUNCHES_KEPT = 2


class ResizePlan:
    """A ``Plan``. Its bits depend on the order of the axes, never on the strides or the region."""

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
    def path(self) -> str:
        return self.method.path if self.method else "axis by axis" if self._touched else "copy"

    @property
    def goes_axis_by_axis(self) -> bool:
        return bool(self._passes)

    @functools.cached_property
    def _passes(self) -> list[ResizePlan]:
        """One plan for each axis, under a convention that rounds in between."""
        rounds = self.spec.convention.rounds_between_passes and self.spec.mode in (
            "linear",
            "cubic",
        )
        if not (
            rounds
            and len(self._touched) > 1
            and {self.dtype.kind, self.out_dtype.kind} <= {"i", "u"}
        ):
            return []
        shape, plans = self.in_shape, []
        for axis in pass_order(self.spec, self.maps):
            maps = [AxisMap(n, n, untouched=True) for n in shape]
            maps[axis] = self.maps[axis]
            plans.append(ResizePlan(shape, self.dtype, self.spec, maps=tuple(maps)))
            shape = plans[-1].out_shape
        return plans

    def source_region(self, region: Region) -> Region:
        return tuple(
            taps.source_span(axis, self.spec, part.start, part.stop)
            for axis, part in zip(self.maps, region, strict=True)
        )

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
            self._run_piece(source, held, out[(*within(inner, region), ...)], inner, threads)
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
        source, method = source[(*within(needed, held), ...)], self.method
        if not self._touched and self.dtype == self.out_dtype:
            out[...] = source
            return
        reads = method is not None and is_packed(source, method.roles.packed)
        writes = (
            method is not None
            and out.dtype == method.out_dtype
            and is_packed(out, method.roles.packed)
        )
        copied = (0 if reads else source.nbytes) + (
            0 if writes else out.size * max(4, out.itemsize)
        )
        axis = self._axis_to_halve(region, needed, copied)
        if axis is not None:
            part = region[axis]
            middle = (part.start + part.stop) // 2
            for half in (slice(part.start, middle), slice(middle, part.stop)):
                piece = (*region[:axis], half, *region[axis + 1 :])
                self._run_piece(source, needed, out[within(piece, region)], piece, threads)
        elif method is None:
            out[...] = dtypes.convert(
                self._axis_by_axis(source, needed, region, threads), out.dtype
            )
        else:
            if not reads:
                source = np.ascontiguousarray(source, self.dtype)
            made = out if writes else np.empty(out.shape, method.out_dtype)
            self._launch(source, needed, made, region, threads)(source, made, threads)
            if not writes:
                out[...] = dtypes.convert(made, self.out_dtype)

    def _axis_to_halve(self, region: Region, needed: Region, copied: int) -> int | None:
        """An axis along which this piece is too large, for its tables or for its copies."""
        lengths = extent(region)
        if self.method:
            roles = self.method.roles
            entries = [
                n * taps.tap_count(axis, self.spec)
                for n, axis in zip(lengths, self.maps, strict=True)
            ]
            if roles.column is not None:
                entries[roles.column] *= (
                    math.prod(lengths[roles.column + 1 :]) if self._has_lane_tables else 1
                )
            for group in (roles.planes, (roles.row,), (roles.column,)):
                axes = [axis for axis in group if axis is not None]
                if math.prod(entries[axis] for axis in axes) > _MOST_TABLE_ENTRIES:
                    if divisible := [axis for axis in axes if lengths[axis] > 1]:
                        return divisible[0]
        if copied <= COPY_BYTES:
            return None
        spans = [max(pair) for pair in zip(lengths, extent(needed), strict=True)]
        divisible = [axis for axis, length in enumerate(lengths) if length > 1]
        # Prefer outer axes, but not where the overlap of the halves would be most of their work.
        ample = [
            axis
            for axis in divisible
            if spans[axis] > 8 * (taps.tap_count(self.maps[axis], self.spec) - 1)
        ]
        return ample[0] if ample else max(divisible, key=spans.__getitem__, default=None)

    @property
    def _has_lane_tables(self) -> bool:
        """Whether the column table may have an entry for each channel: permuting needs that."""
        column = self._touched[-1]
        return math.prod(self.in_shape[column + 1 :]) <= 16 and abs(self.maps[column].step) < 4

    def _axis_by_axis(
        self, source: Array, needed: Region, region: Region, threads: int | None
    ) -> Array:
        if not self._passes:  # Python objects, which only NumPy may copy
            for axis in self._touched:
                picks = taps.nearest_indices(
                    self.maps[axis], self.spec, region[axis].start, region[axis].stop
                )
                source = source.take(picks - needed[axis].start, axis)
            return source
        for plan in self._passes:
            (axis,) = plan._touched
            needed = (*needed[:axis], region[axis], *needed[axis + 1 :])
            source = plan.run(source, needed, threads=threads)
        return source

    def _launch(
        self, source: Array, needed: Region, out: Array, region: Region, threads: int | None
    ) -> Launch:
        corners = tuple((part.start, part.stop) for part in region)
        key = (corners, source.strides, out.strides, threads)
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
            self._launches = dict(
                [*list(self._launches.items())[1 - _LAUNCHES_KEPT :], (key, launch)]
            )
        return launch

    def single_launch(
        self, source: Array, out: Array, threads: int | None
    ) -> tuple[Launch, int] | None:
        """If one call does all of it, that call and the byte at which its input starts."""
        method, region = self.method, whole(self.out_shape)
        if method is None or self.spec.crops or not out.size or out.dtype != method.out_dtype:
            return None
        needed = self.source_region(region)
        part = source[needed]
        if not (is_packed(part, method.roles.packed) and is_packed(out, method.roles.packed)):
            return None
        if self._axis_to_halve(region, needed, 0) is not None:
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


def resize_array(
    x: Array, spec: ResizeSpec, out: Array | None = None, threads: int | None = None
) -> Array:
    from resamp.plans.whole import resize_array

    return resize_array(x, spec, out, threads)
