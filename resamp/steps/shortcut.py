"""A job's steps on a bare picture of any size, with as little as possible before the kernels."""

from dataclasses import replace
from typing import Any, Self

from resamp.core import dtypes, framing
from resamp.core.arrays import Array
from resamp.core.coordinates import axis_maps, output_shape, resized_axes
from resamp.core.plan import Planned
from resamp.core.regions import Region, whole
from resamp.core.spec import ResizeSpec
from resamp.kernels.compiler.requests import MOST_TABLE_ENTRIES
from resamp.plans.resize import ResizePlan, method_for, planner_for
from resamp.plans.store import Store
from resamp.plans.strides import is_packed
from resamp.presets.resolve import preset, resolve_spec
from resamp.presets.rules import FitRule
from resamp.steps.job import Arranging, Colouring, Cropping, Extending, Job, Normalising, Resizing
from resamp.steps.normalise import layout_order
from resamp.steps.sizes import open_side

_STEPS = {Cropping, Colouring, Resizing, Extending, Normalising, Arranging}


class Shortcut:
    """What one picture's job has settled for all of its type and channels. The axes are YX or YXS.

    Only lengths and offsets are left to work out, by the rules that the job itself uses.
    """

    def __init__(self, job: Job, parts: dict[type, Job]) -> None:
        resized = parts[Resizing].result if Resizing in parts else job.source
        records: dict[type, Any] = {kind: part.operation for kind, part in parts.items()}
        self._resizing: Resizing = records.get(Resizing) or Resizing(
            resolve_spec(scales=[1], axes=[0])
        )
        self._spec = self._resizing.spec.for_type(job.source.dtype, resized.dtype)
        self._policy, fit = (
            self._spec.keep_aspect_ratio_policy,
            self._spec.convention.fitted_lengths,
        )
        # A library that works out sizes, and then stretches to them, needs no fractions.
        is_sized = self._policy != "stretch" and isinstance(fit, FitRule) and not fit.keeps_scale
        self._fit: Any = fit if is_sized else None
        if is_sized:
            self._spec = replace(self._spec, keep_aspect_ratio_policy="stretch")
        self._planner = planner_for(self._spec, job.source.dtype, resized.dtype)
        self._axes = resized_axes(self._spec, len(resized.shape))
        is_direct = self._planner.out_dtype == resized.dtype and self._planner.stretching
        self._stretches = bool(is_direct and self._spec.sizes and self._axes == (0, 1))
        extending = records.get(Extending) or Extending({}, {}, (0,), None)
        self._dtype, self._start = resized.dtype, preset(extending.like).start
        self._extent = [extending.sizes.get(axis) for axis in resized.axes]
        self._fill = extending.pixel[0]  # only alpha's is another
        self._axis = 2 if resized.length("S") > 1 else None
        numbers = records[Normalising][1:4] if Normalising in records else ()
        self._store = Store(self._dtype, job.result.dtype, *numbers)
        # As if no side had length 1, which another picture's may not.
        order = layout_order(resized.axes, (2, 2, *resized.shape[2:]), job.result.axes)
        self._order, self._kept = order, [axis for axis in order if axis is not None]
        self._back = sorted(range(len(self._kept)), key=self._kept.__getitem__)
        self._stores = bool(numbers) or self._kept != sorted(self._kept)

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """None if there is more to the job than one kernel's resize, a window and a store.

        A crop is left to the caller.
        """
        parts = {type(part.operation): part for part in job.parts}
        if job.extra_steps or parts.keys() - _STEPS:
            return None
        if (colour := parts.get(Colouring)) and colour.result.data is not colour.source.data:
            return None
        if Resizing in parts:
            made, resizing = parts[Resizing].result.data, parts[Resizing].operation
            assert isinstance(resizing, Resizing)
            is_bare = isinstance(made, Planned) and isinstance(made.plan, ResizePlan)
            serves_all = resizing.adapts or resizing.aspect_axis is not None
            if not (is_bare and serves_all) or resizing.spec.crops:
                return None
        return cls(job, parts) if {*"XY"} <= {*job.result.axes} else None

    def __call__(self, x: Array, threads: int) -> Array | None:
        """None for a picture that comes to no pixels, which the job refuses."""
        if not all(sizes := self._sizes_for(x.shape)):
            return None
        if self._stretches:
            lengths = sizes + x.shape[2:]
        else:
            lengths = output_shape(self._spec.with_sizes(sizes or None), x.shape)
        if 0 in lengths:
            return None
        shape, region, place = [], [], []
        for length, size in zip(lengths, self._extent, strict=True):
            start = 0 if size is None else self._start(length, size)
            taken, put = framing.overlap(start, size or length, length)
            shape.append(size or length)
            region.append(taken)
            place.append(put)
        made = dtypes.allocate(tuple(shape), self._dtype)
        window = made[tuple(place)]
        if window.size < made.size:
            made.fill(self._fill)
        # An axis that stays as it is may count as part of a pixel, which the window would cut.
        is_plain = self._stretches and lengths[0] != x.shape[0] and lengths[1] != x.shape[1]
        lows = [part.start for part in region]
        if not (is_plain and self._planner.stretch(x, window, threads, lengths, lows)):
            self._resize(x, self._spec.with_sizes(sizes or None), tuple(region), window, threads)

        out_shape = tuple([1 if axis is None else shape[axis] for axis in self._order])
        if not self._stores:
            return made.reshape(out_shape)
        out = dtypes.allocate(out_shape, self._store.out_dtype)
        as_made = out.reshape([shape[axis] for axis in self._kept]).transpose(self._back)
        self._store(made.reshape(as_made.shape), as_made, self._axis, 0, threads)
        return out

    def _sizes_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The spec's for this picture; empty if it has scales."""
        sizes, axis = self._spec.sizes or (), self._resizing.aspect_axis
        if self._fit:
            return tuple(self._fit.sizes([shape[k] for k in self._axes], sizes, self._policy)[0])
        if axis is None or not sizes:
            return sizes
        size = sizes[1 - axis]
        side = open_side(shape[axis], size, shape[1 - axis], self._resizing.like)
        return (size, side) if axis else (side, size)

    def _resize(self, x: Array, spec: ResizeSpec, region: Region, out: Array, threads: int) -> None:
        maps = axis_maps(spec, x.shape)
        method = method_for(maps, self._planner)
        has_small_tables = 4 * max(*x.shape, *out.shape) <= MOST_TABLE_ENTRIES
        if method and has_small_tables and method[0].out_dtype == out.dtype:
            planner, roles = method
            # The axes after the last one that changes count as one pixel, which cannot be cut.
            pixel = slice(roles.packed + len(roles.columns), None)
            is_whole = out.shape[pixel] == x.shape[pixel]
            if is_whole and is_packed(x, roles.packed) and is_packed(out, roles.packed):
                regions, strides = (region, whole(x.shape)), (x.strides, out.strides)
                planner.run(
                    planner.describe(maps, spec, roles, regions, strides, threads), x, out, threads
                )
                return
        ResizePlan(x.shape, x.dtype, spec, out.dtype, maps).run(x, region, out, threads)
