"""Chooses the form of an exported resize: Resize nodes where they are safe, else Gather nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.coordinates import axis_maps, pass_order, resized_axes
from resamp.core.dtypes import convert, real_for
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.graph.export import gathers, native
from resamp.graph.export.geometry import Stretch, follows_the_formulas, stretches
from resamp.graph.export.tensors import Traced, saturated, symbolic_lengths
from resamp.graph.export.values import Value
from resamp.presets.rules import FitRule

# The steepest slope of each filter, between samples that differ by 1.
STEEPEST = {"linear": 1.0, "cubic": 1.6}
# What float32 coordinates may add to an integer result, in levels, before it is rounded.
ALLOWED_ERROR = 0.9
# Rounding between passes moves a result by up to this, and the graph leaves it out.
PASS_ROUNDING = 0.65
OPEN_SIDE = 2**31


def with_open_side(spec: ResizeSpec, axis: int, rule: FitRule) -> ResizeSpec:
    """``640x`` for any input: it is a fit inside a box whose other side never binds."""
    axes = spec.axes or (0, 1)
    box = [OPEN_SIDE if k == axis else side for k, side in zip(axes, spec.sizes or (), strict=True)]
    return spec._replace(
        sizes=tuple(box),
        keep_aspect_ratio_policy="not_larger",
        keeps_a_pixel=True,
        convention=spec.convention._replace(fitted_lengths=rule),
    )


class ResizeExport:
    """One job's decisions. ``layout`` has a letter for each axis."""

    def __init__(
        self,
        x: Value,
        shape: Sequence[int],
        layout: str,
        spec: ResizeSpec,
        out_dtype: np.dtype[Any],
        adapts: bool,
    ) -> None:
        if spec.mode == "label":
            spec = spec._replace(mode="nearest", antialias=False, exclude_outside=False)
        self.x, self.shape, self.layout, self.out_dtype = x, shape, layout, out_dtype
        self.spec = spec.for_type(x.dtype)
        self.maps = axis_maps(self.spec, shape)
        self.listed = resized_axes(spec, len(shape))
        # A spatial axis that this input happens to have at the right size may change on another.
        self.axes = [
            axis
            for axis in sorted(self.listed)
            if not self.maps[axis].untouched or (layout[axis] in "XYZ" and adapts and spec.sizes)
        ]
        self.in_passes = (
            self.spec.convention.rounds_between_passes
            and spec.mode != "nearest"
            and x.dtype.kind in "iu"
            and out_dtype.kind in "iu"
            and len(self.axes) > 1
        )
        self.has_formulas = follows_the_formulas(self.spec, shape, self.axes)
        self.is_fixed = not adapts or not self.has_formulas
        self.sizing = self._native_sizing()
        if self.in_passes and not self.sizing:
            self.is_fixed = True  # gathers take the passes in this input's order

    def trace(self) -> Traced:
        """The result, before it is converted to its final type."""
        kept = [axis for axis in self.listed if axis not in self.axes and self.spec.sizes]
        fixed = range(len(self.shape)) if self.is_fixed else kept
        lengths, names = symbolic_lengths(self.x.graph, self.shape, self.layout, fixed)
        moves = stretches(self.spec, lengths, self.axes) if self.has_formulas else []
        y = self._by_resize(lengths, moves) if self.sizing else self._by_gather(moves)
        out_names = list(names)
        for axis in self.axes:
            out_names[axis] = self.maps[axis].out_length
        for stretch in moves:
            if isinstance(stretch.out_length, Value):
                out_names[stretch.axis] = f"resized_{names[stretch.axis]}"
        return Traced(y, names, out_names)

    def _native_sizing(self) -> list[native.Sizing] | None:
        spec, dtype = self.spec, self.x.dtype
        sizing = self.has_formulas and native.sizings(spec, self.shape, self.axes, self.is_fixed)
        if not sizing:
            return None
        moves = stretches(spec, [np.int64(n) for n in self.shape], self.axes)
        if spec.mode == "nearest":
            pairs = zip(moves, sizing, strict=True)
            is_safe = all(native.picks_alike(stretch, how, spec) for stretch, how in pairs)
            return sizing if is_safe and dtype.name in native.NEAREST_TYPES else None
        if real_for(dtype, self.out_dtype) == "float64":
            return None
        if self.in_passes and not (len(moves) == 2 and all(move.is_sized for move in moves)):
            return None
        if self.out_dtype.kind not in "iu":
            return sizing
        limits = np.iinfo((dtype if dtype.kind in "iu" else self.out_dtype).name)
        stray = native.position_error([self.maps[axis] for axis in self.axes], sizing, spec)
        error = stray * STEEPEST[spec.mode] * (limits.max - limits.min)
        return sizing if error + PASS_ROUNDING * self.in_passes <= ALLOWED_ERROR else None

    def _by_resize(self, lengths: Sequence[Any], moves: Sequence[Stretch]) -> Value:
        x = self.x if self.spec.mode == "nearest" else self.x.astype(np.float32)
        if self.in_passes and self.spec.filter.overshoots:
            return native.resize_in_passes(x, lengths, moves, self.spec)
        sizing = self.sizing or []
        if self.spec.sizes and sizing[0].cuts:  # this input's ratio is not another's
            sizing = [native.fitted(move) for move in moves]
        return native.resize(x, lengths, moves, sizing, self.spec)

    def _by_gather(self, moves: Sequence[Stretch]) -> Value:
        spec, rank, x = self.spec, len(self.shape), self.x
        places: list[tuple[int, Stretch | AxisMap]]
        if self.is_fixed:
            places = [(axis, self.maps[axis]) for axis in pass_order(spec, self.maps)]
        else:
            places = [(stretch.axis, stretch) for stretch in moves]
        if spec.mode != "nearest":
            x = x.astype("float64" if self.in_passes else real_for(x.dtype, self.out_dtype))
        for axis, where in places:
            if spec.mode == "nearest":
                x = gathers.pick(x, axis, where, spec)
            else:
                x = gathers.filter_axis(x, axis, rank, where, spec)
            if self.in_passes:
                is_rounded = not spec.convention.passes_keep_fractions
                x = saturated(x.then("Round") if is_rounded else x, self.x.dtype)
        if not spec.crops:
            return x
        if spec.mode == "nearest" and self.out_dtype != x.dtype:
            x = x.astype(real_for(x.dtype, self.out_dtype))
        fill = convert(spec.extrapolation_value, x.dtype)
        return gathers.fill_outside(x, rank, places, spec, fill)
