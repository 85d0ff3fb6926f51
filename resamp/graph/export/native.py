"""A resize as Resize nodes, where every runtime can be trusted to run them as we do.

Each question is put to the ``onnxruntime`` preset, so onnxruntime itself is not needed.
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
from resamp.graph.export.geometry import Stretch, stretches
from resamp.graph.export.tensors import ChannelsFirst, saturated
from resamp.graph.export.values import Value
from resamp.presets import onnxruntime
from resamp.presets.rules import Axis, Numbers

RUNTIME = onnxruntime.PRESET.convention
# A float32 scale is used only if it gives the right length for every input up to this long.
LONGEST_CHECKED = 2**14
# In these, where an output falls depends on no length, so outputs can be added and cut at the end.
OPEN_ENDED = ("half_pixel", "asymmetric")
NEAREST_TYPES = ("uint8", "int8", "int32", "float32")


@dataclass(frozen=True)
class Sizing:
    """How Resize is told one axis's length: by a scale, or else its size."""

    scale: Numbers = None
    # Edge samples added before, for a library that rounds a length up; the excess is cut after.
    padding: Numbers = 0
    cuts: bool = False


def sizings(
    spec: ResizeSpec, shape: Sequence[int], axes: Sequence[int], is_fixed: bool
) -> list[Sizing] | None:
    """For each axis, a form that all runtimes read alike; None if there is none."""
    mode = spec.coordinate_transformation_mode
    if spec.crops or mode == "tf_half_pixel_for_nn":
        return None
    actual = stretches(spec, [np.int64(n) for n in shape], axes)
    if all(_may_be_sized(stretch, spec, is_fixed) for stretch in actual):
        return [Sizing()] * len(axes)
    if not spec.scales:
        # A replicated edge is what the filter sees there anyway, unless it excludes the outside.
        is_safe = mode in OPEN_ENDED and not spec.exclude_outside
        return [fitted(stretch) for stretch in actual] if is_safe else None
    every_length = np.arange(1, LONGEST_CHECKED + 1)
    lengths = [np.int64(n) if is_fixed else np.append(every_length, n) for n in shape]
    found = [_scaled(stretch, spec) for stretch in stretches(spec, lengths, axes)]
    sized = [sizing for sizing in found if sizing]
    if len(sized) < len(found):
        return None
    # onnxruntime copies where it should not, when a scale such as 1.1 leaves a length as it is.
    node = spec._replace(scales=tuple(Fraction(float(how.scale or 1)) for how in sized), axes=None)
    padded = [shape[axis] + how.padding for axis, how in zip(axes, sized, strict=True)]
    theirs, ours = (_outline(node, padded, each) for each in (RUNTIME, Convention()))
    copies_alike = [is_copied for _, is_copied in theirs] == [is_copied for _, is_copied in ours]
    return sized if copies_alike else None


def _outline(spec: ResizeSpec, shape: Sequence[int], convention: Convention) -> list[Any]:
    maps = axis_maps(spec._replace(convention=convention), shape)
    return [(axis.out_length, axis.untouched) for axis in maps]


def _may_be_sized(stretch: Stretch, spec: ResizeSpec, is_fixed: bool) -> bool:
    is_whole = stretch.length * stretch.ratio[0] == stretch.out_length * stretch.ratio[1]
    ignores_scale = spec.coordinate_transformation_mode == "align_corners" and not spec.antialias
    return stretch.is_sized or ignores_scale or bool(is_fixed and is_whole)


def fitted(stretch: Stretch) -> Sizing:
    """A fit's one ratio, as a scale. With Resize's own policy, a tie would upset the lengths."""
    (p, q), scale = stretch.ratio, stretch.scale.astype(np.float32)
    padding = q // p + 2
    padded = stretch.length + padding
    # onnxruntime would copy an axis whose length stays, as it can at a scale near 1.
    stays = np.floor(padded.astype(np.float32) * scale).astype(np.int64) == padded
    return Sizing(scale, padding + np.where(stays, q * np.minimum(abs(p - q), 1), 0), cuts=True)


def _scaled(stretch: Stretch, spec: ResizeSpec) -> Sizing | None:
    """0.7 as a float32 is a little less, and makes 6 or 7 of 10; the next one up always makes 7."""
    n, wanted, nearest = stretch.length, stretch.out_length, np.float32(stretch.scale)
    above, below = (np.nextafter(nearest, np.float32(limit)) for limit in (np.inf, 0))

    def made(scale: np.float32, padding: int = 0) -> list[Numbers]:
        padded = n + padding
        return [
            np.floor(padded * float(scale)),
            onnxruntime.scaled_length(padded, np.float64(scale)),
        ]

    for scale in (nearest, above, below):
        if all(np.all(lengths == wanted) for lengths in made(scale)):
            return Sizing(scale)
    if spec.coordinate_transformation_mode not in OPEN_ENDED:
        return None
    # A replicated edge is what the filter sees there anyway, unless it excludes the outside.
    options = [(above, 0)] if spec.exclude_outside else [(nearest, math.ceil(1 / nearest))]
    for scale, padding in options:
        if all(np.all(lengths >= wanted) for lengths in made(scale, padding)):
            return Sizing(scale, padding=padding, cuts=True)
    return None


def position_error(maps: Sequence[AxisMap], sizing: Sequence[Sizing], spec: ResizeSpec) -> float:
    """How far float32 coordinates stray, summed over the axes, in widths of the filter."""
    total = 0.0
    for axis, how in zip(maps, sizing, strict=True):
        if not axis.untouched:
            seen = Axis.of(axis) if how.scale is None else replace(Axis.of(axis), scale=how.scale)
            exact = float(axis.first) + seen.index * float(axis.step)
            squeeze = min(float(axis.scale), 1) if spec.antialias else 1
            total += float(np.abs(onnxruntime.positions(seen, spec) - exact).max()) * squeeze
    return total


def picks_alike(stretch: Stretch, sizing: Sizing, spec: ResizeSpec) -> bool:
    """Whether a nearest Resize node picks the spec's pixels at every length, as × 2 does."""
    if sizing.scale is None or sizing.cuts or spec.coordinate_transformation_mode not in OPEN_ENDED:
        return False
    length = max(LONGEST_CHECKED // math.ceil(sizing.scale), int(stretch.length))
    own = spec._replace(scales=(Fraction(*map(int, stretch.ratio)),), axes=None)
    node = own._replace(scales=(Fraction(float(sizing.scale)),))
    first, *others = (
        taps.nearest_indices(axis_maps(each, [length])[0], each)
        for each in (own, *(node._replace(convention=c) for c in (Convention(), RUNTIME)))
    )
    return all(np.array_equal(first, other) for other in others)


def resize(
    x: Value,
    lengths: Sequence[Numbers],
    moves: Sequence[Stretch],
    sizing: Sequence[Sizing],
    spec: ResizeSpec,
) -> Value:
    """onnxruntime filters two axes at a time, or three linearly; the rest take further nodes."""
    count = 3 if spec.mode != "cubic" else 2
    lengths = list(lengths)
    for end in range(len(moves), 0, -count):
        group = slice(max(end - count, 0), end)
        axes = [stretch.axis for stretch in moves[group]]
        layout = ChannelsFirst(lengths, axes, None, hides=spec.mode == "cubic")
        x = layout.enter(x)
        if len(moves[group]) == 1:  # a column of width 1 makes it a picture
            x = x.then("Unsqueeze", x.graph.vector([3]))
        x = _resize_last_axes(x, layout.front, moves[group], sizing[group], spec)
        if len(moves[group]) == 1:
            x = x.then("Squeeze", x.graph.vector([3]))
        x = layout.leave(x, [stretch.out_length for stretch in moves[group]])
        for stretch in moves[group]:
            lengths[stretch.axis] = stretch.out_length
    return x


def _resize_last_axes(
    x: Value,
    front: Sequence[Numbers],
    moves: Sequence[Stretch],
    sizing: Sequence[Sizing],
    spec: ResizeSpec,
) -> Value:
    """Every axis is listed, as older runtimes need; onnxruntime's optimiser trips on ``axes``."""
    graph, axes, attributes = x.graph, list(range(2, 2 + len(moves))), _attributes(spec)
    out_lengths = [stretch.out_length for stretch in moves]
    column = [1] * (len(moves) == 1)
    if sizing[0].scale is None:
        sizes = graph.vector([*front, *out_lengths, *column])
        return x.then("Resize", None, None, sizes, **attributes)
    if any(isinstance(how.padding, Value) or how.padding for how in sizing):
        after = [0, 0, *(how.padding for how in sizing), *(0 for _ in column)]
        x = x.then("Pad", graph.vector([0] * len(after) + after), mode="edge")
    scales = graph.vector([1, 1, *(how.scale for how in sizing), *column], np.float32)
    x = x.then("Resize", None, scales, **attributes)
    if any(how.cuts for how in sizing):
        x = x.then("Slice", *map(graph.vector, ([0] * len(axes), out_lengths, axes)))
    return x


def resize_in_passes(
    x: Value, lengths: Sequence[Numbers], moves: Sequence[Stretch], spec: ResizeSpec
) -> Value:
    """Height and width in turn, saturated in between. Which comes first may depend on the lengths,
    so there is a pass over the height on each side of the width's, and one of the two is a copy.

    The passes are not rounded: a tie that fell the other way could cost a second level.
    """
    rows, columns = moves
    height_first = spec.convention.height_first or (lambda *lengths: False)
    is_early = height_first(rows.length, columns.length, rows.out_length, columns.out_length)
    height = np.where(is_early, rows.out_length, rows.length)
    layout = ChannelsFirst(lengths, [rows.axis, columns.axis], None, hides=True)
    attributes = _attributes(spec)
    x = layout.enter(x)
    for sides in [
        (height, columns.length),
        (height, columns.out_length),
        (rows.out_length, columns.out_length),
    ]:
        x = x.then("Resize", None, None, x.graph.vector([*layout.front, *sides]), **attributes)
        x = saturated(x, x.graph.input.dtype)
    return layout.leave(x, [rows.out_length, columns.out_length])


def _attributes(spec: ResizeSpec) -> dict[str, Any]:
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
