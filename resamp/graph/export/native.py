"""Export a resize as Resize nodes, where every runtime can be trusted to run them as we do.

onnxruntime's behaviour is predicted by the ``onnxruntime`` preset, so onnxruntime itself is not
needed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core import taps
from resamp.core.coordinates import axis_maps
from resamp.core.spec import AxisMap, Convention, ResizeSpec
from resamp.graph.export.geometry import AxisGeometry, axis_geometries
from resamp.graph.export.tensors import ChannelsFirst, saturate
from resamp.graph.export.values import GraphValue
from resamp.presets import onnxruntime
from resamp.presets.rules import FormulaAxis, Numbers

RUNTIME_CONVENTION = onnxruntime.PRESET.convention
# A float32 scale is used only if it gives the right length for every input up to this long.
MAX_CHECKED_LENGTH = 2**14
# In these coordinate modes an output's position depends on no length. So the input can be padded at
# its end, and the extra outputs trimmed.
LENGTH_INDEPENDENT_MODES = ("half_pixel", "asymmetric")
# The dtypes in which a nearest Resize node is written. Others are gathered.
NEAREST_TYPES = ("uint8", "int8", "int32", "float32")


@dataclass(frozen=True)
class AxisSizing:
    """How a Resize node is told one axis's output length: by a scale, or else by its size."""

    scale: Numbers = None
    # Copies of the edge sample that are appended first, for a library that rounds a length up.
    padding: Numbers = 0
    # Whether the result may be too long, and is sliced to the wanted length.
    is_trimmed: bool = False


def choose_sizings(
    spec: ResizeSpec, shape: Sequence[int], axes: Sequence[int], is_fixed: bool
) -> list[AxisSizing] | None:
    """Choose for each axis a sizing that all runtimes read alike. Return None if there is none.

    With ``is_fixed`` it must hold only for this shape, and otherwise for any input length.
    """
    mode = spec.coordinate_transformation_mode
    if spec.crops or mode == "tf_half_pixel_for_nn":
        return None
    actual = axis_geometries(spec, [np.int64(n) for n in shape], axes)
    if all(_can_use_size(geometry, spec, is_fixed) for geometry in actual):
        return [AxisSizing()] * len(axes)
    if not spec.scales:
        # A replicated edge is what the filter sees there anyway, unless it excludes the outside.
        is_safe = mode in LENGTH_INDEPENDENT_MODES and not spec.exclude_outside
        return [sizing_for_fit(geometry) for geometry in actual] if is_safe else None
    every_length = np.arange(1, MAX_CHECKED_LENGTH + 1)
    lengths = [np.int64(n) if is_fixed else np.append(every_length, n) for n in shape]
    found = [_sizing_for_scale(geometry, spec) for geometry in axis_geometries(spec, lengths, axes)]
    sized = [sizing for sizing in found if sizing]
    if len(sized) < len(found):
        return None
    # onnxruntime copies where it should not, when a scale such as 1.1 leaves a length as it is.
    node_spec = spec._replace(
        scales=tuple(Fraction(float(each.scale or 1)) for each in sized), axes=None
    )
    padded = [shape[axis] + each.padding for axis, each in zip(axes, sized, strict=True)]
    theirs, ours = (
        _copied_axes(node_spec, padded, each) for each in (RUNTIME_CONVENTION, Convention())
    )
    return sized if theirs == ours else None


def _copied_axes(spec: ResizeSpec, shape: Sequence[int], convention: Convention) -> list[bool]:
    """Return for each axis whether this convention copies it, without resampling it."""
    maps = axis_maps(spec._replace(convention=convention), shape)
    return [axis.untouched for axis in maps]


def _can_use_size(geometry: AxisGeometry, spec: ResizeSpec, is_fixed: bool) -> bool:
    """Whether giving Resize this axis's size puts the samples where the spec puts them."""
    is_whole = geometry.length * geometry.ratio[0] == geometry.out_length * geometry.ratio[1]
    ignores_scale = spec.coordinate_transformation_mode == "align_corners" and not spec.antialias
    return geometry.is_sized or ignores_scale or bool(is_fixed and is_whole)


def sizing_for_fit(geometry: AxisGeometry) -> AxisSizing:
    """Give an aspect policy's single ratio as a scale, with padding and trimming.

    With Resize's own keep_aspect_ratio_policy, a tie would upset the lengths.
    """
    (p, q), scale = geometry.ratio, geometry.scale.astype(np.float32)
    padding = q // p + 2
    padded = geometry.length + padding
    # onnxruntime would copy an axis whose length stays, as it can at a scale near 1.
    keeps_length = np.floor(padded.astype(np.float32) * scale).astype(np.int64) == padded
    extra_padding = np.where(keeps_length, q * np.minimum(abs(p - q), 1), 0)
    return AxisSizing(scale, padding + extra_padding, is_trimmed=True)


def _sizing_for_scale(geometry: AxisGeometry, spec: ResizeSpec) -> AxisSizing | None:
    """Find a float32 scale that gives the wanted lengths, exactly and in onnxruntime alike.

    For example, 0.7 as a float32 is a little less, and turns 10 into 6 or 7. The next float32 up
    always gives 7. If no neighbour will do, pad and trim. Return None if that fails too.
    """
    n, wanted, nearest = geometry.length, geometry.out_length, np.float32(geometry.scale)
    above, below = (np.nextafter(nearest, np.float32(limit)) for limit in (np.inf, 0))

    def lengths_for(scale: np.float32, padding: int = 0) -> list[Numbers]:
        padded = n + padding
        return [
            np.floor(padded * float(scale)),
            onnxruntime.scaled_length(padded, np.float64(scale)),
        ]

    for scale in (nearest, above, below):
        if all(np.all(lengths == wanted) for lengths in lengths_for(scale)):
            return AxisSizing(scale)
    if spec.coordinate_transformation_mode not in LENGTH_INDEPENDENT_MODES:
        return None
    # A replicated edge is what the filter sees there anyway, unless it excludes the outside.
    options = [(above, 0)] if spec.exclude_outside else [(nearest, math.ceil(1 / nearest))]
    for scale, padding in options:
        if all(np.all(lengths >= wanted) for lengths in lengths_for(scale, padding)):
            return AxisSizing(scale, padding=padding, is_trimmed=True)
    return None


def position_error(
    maps: Sequence[AxisMap], sizings: Sequence[AxisSizing], spec: ResizeSpec
) -> float:
    """Return how far float32 coordinates stray, in filter widths, summed over the axes."""
    total = 0.0
    for axis, sizing in zip(maps, sizings, strict=True):
        if not axis.untouched:
            seen = (
                FormulaAxis.from_map(axis)
                if sizing.scale is None
                else replace(FormulaAxis.from_map(axis), scale=sizing.scale)
            )
            exact = float(axis.first) + seen.index * float(axis.step)
            filter_scale = min(float(axis.scale), 1) if spec.antialias else 1
            total += float(np.abs(onnxruntime.positions(seen, spec) - exact).max()) * filter_scale
    return total


def nearest_agrees(geometry: AxisGeometry, sizing: AxisSizing, spec: ResizeSpec) -> bool:
    """Whether a nearest Resize node picks the spec's pixels at every length, as it does at × 2."""
    if (
        sizing.scale is None
        or sizing.is_trimmed
        or spec.coordinate_transformation_mode not in LENGTH_INDEPENDENT_MODES
    ):
        return False
    length = max(MAX_CHECKED_LENGTH // math.ceil(sizing.scale), int(geometry.length))
    exact_spec = spec._replace(scales=(Fraction(*map(int, geometry.ratio)),), axes=None)
    node_spec = exact_spec._replace(scales=(Fraction(float(sizing.scale)),))
    node_specs = [node_spec._replace(convention=c) for c in (Convention(), RUNTIME_CONVENTION)]
    first, *others = (
        taps.nearest_indices(axis_maps(each, [length])[0], each)
        for each in (exact_spec, *node_specs)
    )
    return all(np.array_equal(first, other) for other in others)


def resize(
    x: GraphValue,
    lengths: Sequence[Numbers],
    geometries: Sequence[AxisGeometry],
    sizings: Sequence[AxisSizing],
    spec: ResizeSpec,
) -> GraphValue:
    """Add the Resize nodes for these axes, and the changes of layout around them.

    onnxruntime filters two axes at a time, or three linearly. Any more take further nodes.
    """
    axes_per_node = 3 if spec.mode != "cubic" else 2
    lengths = list(lengths)
    for end in range(len(geometries), 0, -axes_per_node):
        group = slice(max(end - axes_per_node, 0), end)
        axes = [geometry.axis for geometry in geometries[group]]
        layout = ChannelsFirst(lengths, axes, None, blocks_optimiser=spec.mode == "cubic")
        x = layout.enter(x)
        if len(geometries[group]) == 1:  # a column of width 1 makes it a picture
            x = x.apply("Unsqueeze", x.graph.vector([3]))
        x = _resize_last_axes(x, layout.batch_and_channels, geometries[group], sizings[group], spec)
        if len(geometries[group]) == 1:
            x = x.apply("Squeeze", x.graph.vector([3]))
        x = layout.leave(x, [geometry.out_length for geometry in geometries[group]])
        for geometry in geometries[group]:
            lengths[geometry.axis] = geometry.out_length
    return x


def _resize_last_axes(
    x: GraphValue,
    batch_and_channels: Sequence[Numbers],
    geometries: Sequence[AxisGeometry],
    sizings: Sequence[AxisSizing],
    spec: ResizeSpec,
) -> GraphValue:
    """Add one Resize of a tensor that is [N, C, *spatial], with any padding and trimming.

    The scales or sizes list every axis. Older runtimes need that, and onnxruntime's optimiser trips
    on ``axes``.
    """
    graph, axes, attributes = x.graph, list(range(2, 2 + len(geometries))), _resize_attributes(spec)
    out_lengths = [geometry.out_length for geometry in geometries]
    column = [1] if len(geometries) == 1 else []
    if sizings[0].scale is None:
        sizes = graph.vector([*batch_and_channels, *out_lengths, *column])
        return x.apply("Resize", None, None, sizes, **attributes)
    if any(isinstance(sizing.padding, GraphValue) or sizing.padding for sizing in sizings):
        end_pads = [0, 0, *(sizing.padding for sizing in sizings), *(0 for _ in column)]
        x = x.apply("Pad", graph.vector([0] * len(end_pads) + end_pads), mode="edge")
    scales = graph.vector([1, 1, *(sizing.scale for sizing in sizings), *column], np.float32)
    x = x.apply("Resize", None, scales, **attributes)
    if any(sizing.is_trimmed for sizing in sizings):
        x = x.apply("Slice", *map(graph.vector, ([0] * len(axes), out_lengths, axes)))
    return x


def resize_in_passes(
    x: GraphValue, lengths: Sequence[Numbers], geometries: Sequence[AxisGeometry], spec: ResizeSpec
) -> GraphValue:
    """Resize the height and the width in turn, and saturate the values after each pass.

    Which comes first may depend on the lengths. So there is a pass over the height on each side of
    the width's, and one of the two is a copy.

    The passes are not rounded: a tie that fell the other way could cost a second level.
    """
    rows, columns = geometries
    height_first = spec.convention.height_first or (lambda *lengths: False)
    is_height_first = height_first(rows.length, columns.length, rows.out_length, columns.out_length)
    height = np.where(is_height_first, rows.out_length, rows.length)
    layout = ChannelsFirst(lengths, [rows.axis, columns.axis], None, blocks_optimiser=True)
    attributes = _resize_attributes(spec)
    x = layout.enter(x)
    for sides in [
        (height, columns.length),
        (height, columns.out_length),
        (rows.out_length, columns.out_length),
    ]:
        x = x.apply(
            "Resize", None, None, x.graph.vector([*layout.batch_and_channels, *sides]), **attributes
        )
        x = saturate(x, x.graph.input.dtype)
    return layout.leave(x, [rows.out_length, columns.out_length])


def _resize_attributes(spec: ResizeSpec) -> dict[str, Any]:
    """Return the attributes that a Resize node needs for this spec."""
    attributes: dict[str, Any] = {
        "mode": spec.mode,
        "coordinate_transformation_mode": spec.coordinate_transformation_mode,
    }
    if spec.mode == "nearest":
        attributes["nearest_mode"] = spec.nearest_mode
    if spec.mode == "cubic":
        attributes["cubic_coeff_a"] = spec.cubic_coeff_a
    if spec.antialias:
        attributes["antialias"] = 1
    # Plain linear gives the same without it, and onnxruntime refuses it there.
    if spec.exclude_outside and (spec.antialias or spec.mode == "cubic"):
        attributes["exclude_outside"] = 1
    return attributes
