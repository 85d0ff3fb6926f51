"""Choose the form of an exported resize: Resize nodes where they are safe, else Gather nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.coordinates import axis_maps, pass_order, resized_axes
from resamp.core.dtypes import accumulator_type, convert
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.graph.export import gathers, native
from resamp.graph.export.geometry import AxisGeometry, axis_geometries, formulas_match
from resamp.graph.export.tensors import StepTrace, saturate, symbolic_lengths
from resamp.graph.export.values import GraphValue
from resamp.presets.rules import FitRule, Numbers

# The steepest slope of each filter, between samples that differ by 1.
STEEPEST_SLOPE = {"linear": 1.0, "cubic": 1.6}
# What float32 coordinates may add to an integer result, in levels, before it is rounded.
ALLOWED_ERROR = 0.9
# Rounding between passes, which the graph leaves out, moves a result by up to this many levels.
PASS_ROUNDING_ERROR = 0.65
# The length of a box's side that is too long ever to decide the scale.
UNBOUNDED_SIDE = 2**31


def with_open_side(spec: ResizeSpec, axis: int, rule: FitRule) -> ResizeSpec:
    """Turn a size such as ``640x`` into a spec that suits any input.

    It becomes a fit inside a box whose side along ``axis`` is unbounded.
    """
    axes = spec.axes or (0, 1)
    box = [
        UNBOUNDED_SIDE if k == axis else side
        for k, side in zip(axes, spec.sizes or (), strict=True)
    ]
    return spec._replace(
        sizes=tuple(box),
        keep_aspect_ratio_policy="not_larger",
        avoids_empty_axes=True,
        convention=spec.convention._replace(fitted_lengths=rule),
    )


class ResizeExport:
    """The decisions on how to export one resize, and the tracing of its nodes.

    ``layout`` has a letter for each axis. ``allows_any_size`` says that the spec is meant for
    inputs of any lengths, and not only for ``shape``.
    """

    def __init__(
        self,
        x: GraphValue,
        shape: Sequence[int],
        layout: str,
        spec: ResizeSpec,
        out_dtype: np.dtype[Any],
        allows_any_size: bool,
    ) -> None:
        if spec.mode == "label":
            spec = spec._replace(mode="nearest", antialias=False, exclude_outside=False)
        self.x, self.shape, self.layout, self.out_dtype = x, shape, layout, out_dtype
        self.spec = spec.for_type(x.dtype)
        self.maps = axis_maps(self.spec, shape)
        self.listed_axes = resized_axes(spec, len(shape))
        # The axes to resize. A spatial axis that this input happens to have at the right size may
        # change on another input.
        self.axes = [
            axis
            for axis in sorted(self.listed_axes)
            if not self.maps[axis].untouched
            or (layout[axis] in "XYZ" and allows_any_size and spec.sizes)
        ]
        self.rounds_each_pass = (
            self.spec.convention.rounds_between_passes
            and spec.mode != "nearest"
            and x.dtype.kind in "iu"
            and out_dtype.kind in "iu"
            and len(self.axes) > 1
        )
        self.has_formulas = formulas_match(self.spec, shape, self.axes)
        # Whether the model takes only this input shape.
        self.is_fixed = not allows_any_size or not self.has_formulas
        # None if the resize has to be written as Gather nodes.
        self.sizings = self._choose_native_sizings()
        if self.rounds_each_pass and not self.sizings:
            self.is_fixed = True  # gathers take the passes in this input's order

    def trace(self) -> StepTrace:
        """Add the resize's nodes. The result is not yet converted to its final dtype."""
        kept = [axis for axis in self.listed_axes if axis not in self.axes and self.spec.sizes]
        fixed = range(len(self.shape)) if self.is_fixed else kept
        lengths, names = symbolic_lengths(self.x.graph, self.shape, self.layout, fixed)
        geometries = axis_geometries(self.spec, lengths, self.axes) if self.has_formulas else []
        y = (
            self._trace_with_resize(lengths, geometries)
            if self.sizings
            else self._trace_with_gather(geometries)
        )
        out_names = list(names)
        for axis in self.axes:
            out_names[axis] = self.maps[axis].out_length
        for geometry in geometries:
            if isinstance(geometry.out_length, GraphValue):
                out_names[geometry.axis] = f"resized_{names[geometry.axis]}"
        return StepTrace(y, names, out_names)

    def _choose_native_sizings(self) -> list[native.AxisSizing] | None:
        """Return the sizings for Resize nodes, or None if such nodes would be too inexact."""
        spec, dtype = self.spec, self.x.dtype
        sizings = self.has_formulas and native.choose_sizings(
            spec, self.shape, self.axes, self.is_fixed
        )
        if not sizings:
            return None
        geometries = axis_geometries(spec, [np.int64(n) for n in self.shape], self.axes)
        if spec.mode == "nearest":
            pairs = zip(geometries, sizings, strict=True)
            is_safe = all(native.nearest_agrees(each, sizing, spec) for each, sizing in pairs)
            return sizings if is_safe and dtype.name in native.NEAREST_TYPES else None
        if accumulator_type(dtype, self.out_dtype) == "float64":
            return None
        if self.rounds_each_pass and not (
            len(geometries) == 2 and all(geometry.is_sized for geometry in geometries)
        ):
            return None
        if self.out_dtype.kind not in "iu":
            return sizings
        limits = np.iinfo((dtype if dtype.kind in "iu" else self.out_dtype).name)
        position_error = native.position_error(
            [self.maps[axis] for axis in self.axes], sizings, spec
        )
        error = position_error * STEEPEST_SLOPE[spec.mode] * (limits.max - limits.min)
        if self.rounds_each_pass:
            error += PASS_ROUNDING_ERROR
        return sizings if error <= ALLOWED_ERROR else None

    def _trace_with_resize(
        self, lengths: Sequence[Numbers], geometries: Sequence[AxisGeometry]
    ) -> GraphValue:
        x = self.x if self.spec.mode == "nearest" else self.x.astype(np.float32)
        if self.rounds_each_pass and self.spec.filter.overshoots:
            return native.resize_in_passes(x, lengths, geometries, self.spec)
        sizings = self.sizings or []
        if self.spec.sizes and sizings[0].is_trimmed:  # this input's ratio is not another's
            sizings = [native.sizing_for_fit(geometry) for geometry in geometries]
        return native.resize(x, lengths, geometries, sizings, self.spec)

    def _trace_with_gather(self, geometries: Sequence[AxisGeometry]) -> GraphValue:
        spec, rank, x = self.spec, len(self.shape), self.x
        passes: list[tuple[int, AxisGeometry | AxisMap]]
        if self.is_fixed:
            passes = [(axis, self.maps[axis]) for axis in pass_order(spec, self.maps)]
        else:
            passes = [(geometry.axis, geometry) for geometry in geometries]
        if spec.mode != "nearest":
            x = x.astype(
                "float64" if self.rounds_each_pass else accumulator_type(x.dtype, self.out_dtype)
            )
        for axis, where in passes:
            if spec.mode == "nearest":
                x = gathers.gather_nearest(x, axis, where, spec)
            else:
                x = gathers.filter_axis(x, axis, rank, where, spec)
            if self.rounds_each_pass:
                is_rounded = not spec.convention.passes_keep_fractions
                x = saturate(x.apply("Round") if is_rounded else x, self.x.dtype)
        if not spec.crops:
            return x
        if spec.mode == "nearest" and self.out_dtype != x.dtype:
            x = x.astype(accumulator_type(x.dtype, self.out_dtype))
        fill = convert(spec.extrapolation_value, x.dtype)
        return gathers.fill_outside(x, rank, passes, spec, fill)
