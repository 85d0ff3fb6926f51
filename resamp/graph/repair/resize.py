"""A Resize or an Upsample as the exporter's Gather nodes, which leave a runtime no choice.

Known lengths give constant tables. For symbolic ones the graph works its tables out.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from resamp.core.coordinates import axis_maps, resized_axes
from resamp.core.dtypes import convert, real_for
from resamp.core.errors import ResampError
from resamp.core.spec import WHOLE_SPAN, AxisMap, ResizeSpec
from resamp.graph.export import gathers
from resamp.graph.export.geometry import Stretch, stretches
from resamp.graph.export.tensors import converted
from resamp.graph.export.values import Value
from resamp.graph.loading.resampling import early_rounding, is_early
from resamp.graph.repair.fragment import Fragment
from resamp.graph.shapes.inference import Sighting
from resamp.presets.rules import NearestRule, Numbers

SIZES = 3  # the place of that input
# OpenVINO computes integers in 32 bits or as floats, so whole numbers are kept this small.
_DIGIT = 256
_LONGEST = 2**24  # axis
# In these, where an output falls depends on the scale and on no length.
_BY_SCALE_ALONE = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn")
_NEEDS_SHAPES = "give the inputs' lengths with `input_shapes`"


def rewrite_resize(graph: Fragment, sighting: Sighting, spec: ResizeSpec | None) -> Value:
    """``spec`` has the convention to follow. Any of its sizes may be a stand-in."""
    if spec is None or sighting.output.shape is None:
        raise ResampError(
            f"its scales or its roi are known only at run time: {_NEEDS_SHAPES}, or make them "
            "constants"
        )
    dtype, rank = graph.input.dtype, len(sighting.output.shape)
    if dtype.hasobject:
        raise ResampError("onnxruntime gathers rows of text wrongly: resize indices into the text")
    spec, lengths = spec.for_type(dtype), graph.lengths(rank)
    sizes = _sizes(graph, spec, lengths)
    moving = _moving_axes(spec, lengths, sizes)
    numbers = [*(lengths[axis] for axis in moving), *(sizes[axis] for axis in moving if sizes)]
    places: Sequence[tuple[int, Stretch | AxisMap]]
    if any(isinstance(number, Value) for number in numbers):
        places = [(each.axis, each) for each in _stretches(spec, lengths, sizes, moving)]
    else:
        shape = [1 if isinstance(n, Value) else int(n) for n in lengths]
        wanted = [1 if isinstance(m, Value) else int(m) for m in sizes.values()]
        maps = axis_maps(spec, shape, wanted)
        # The axis that shrinks most goes first, which leaves the others less to do.
        moving.sort(key=lambda axis: maps[axis].scale)
        places = [(axis, maps[axis]) for axis in moving if not maps[axis].untouched]

    if spec.mode == "nearest":
        y = graph.input
        for axis, where in places:
            y = _pick(y, axis, where, _spec_of_axis(sighting, spec, where))
    else:
        y = graph.input.astype(real_for(dtype))
        for axis, where in places:
            y = gathers.filter_axis(y, axis, rank, _in_floats(where), spec)
    if spec.crops:
        y = gathers.fill_outside(y, rank, places, spec, convert(spec.extrapolation_value, y.dtype))
    return converted(y, dtype)


def _sizes(graph: Fragment, spec: ResizeSpec, lengths: Sequence[Numbers]) -> dict[int, Numbers]:
    """By axis; none for scales. A size that is the axis's own length is that very object."""
    if not spec.sizes:
        return {}
    tensor, x, known = graph.operand(SIZES), graph.known[0], graph.known[SIZES]
    assert tensor is not None and x is not None and known is not None and known.entries is not None
    sizes = {}
    for k, axis in enumerate(resized_axes(spec, len(lengths))):
        entry = known.entries[k]
        if x.shape and entry == x.shape[axis]:
            sizes[axis] = lengths[axis]
        elif isinstance(entry, int):
            sizes[axis] = np.int64(entry)
        else:
            sizes[axis] = tensor.then("Gather", np.int64(k))
    return sizes


def _moving_axes(
    spec: ResizeSpec, lengths: Sequence[Numbers], sizes: dict[int, Numbers]
) -> list[int]:
    """The listed axes, but for those that every input keeps as they are."""
    listed = resized_axes(spec, len(lengths))
    moving = []
    for k, axis in enumerate(listed):
        is_kept = spec.scales[k] == 1 if spec.scales else sizes[axis] is lengths[axis]
        is_cropped = spec.roi and (spec.roi[k], spec.roi[k + len(listed)]) != WHOLE_SPAN
        if not is_kept or is_cropped or (sizes and spec.keep_aspect_ratio_policy != "stretch"):
            moving.append(axis)
    return moving


def _stretches(
    spec: ResizeSpec, lengths: Sequence[Numbers], sizes: dict[int, Numbers], moving: Sequence[int]
) -> list[Stretch]:
    if any(edge.denominator > _DIGIT for edge in spec.roi or ()):
        raise ResampError(f"runtimes round its roi apart at lengths not yet known: {_NEEDS_SHAPES}")
    moves = stretches(spec, lengths, moving, list(sizes.values()))
    if spec.scales and spec.convention.scaled_length is None:
        moves = [
            replace(each, out_length=_floor_line(each.length, Fraction(*map(int, each.ratio))))
            for each in moves
        ]
    return _with_copies(moves, spec) if spec.scales else moves


def _with_copies(moves: list[Stretch], spec: ResizeSpec) -> list[Stretch]:
    """Where a scale such as 1.1 keeps a short axis's length, some libraries copy that axis."""
    library = spec.convention.name
    if library == "onnx" or (library == "torch" and spec.mode != "linear" and not spec.antialias):
        return moves
    are_kept = [each.out_length == each.length for each in moves]
    if library == "onnxruntime" and not spec.antialias:
        are_kept = [functools.reduce(operator.and_, are_kept)] * len(moves)
    return [
        replace(each, ratio=(np.where(is_kept, each.ratio[1], each.ratio[0]), each.ratio[1]))
        if 1 < each.scale < 2
        else each
        for each, is_kept in zip(moves, are_kept, strict=True)
    ]


def _in_floats(where: Stretch | AxisMap) -> Stretch | AxisMap:
    """A filter's positions need not be exact, and a float32 scale's numerator is large."""
    if isinstance(where, AxisMap):
        return where
    return replace(where, ratio=tuple(number.astype(np.float64) for number in where.ratio))


def _spec_of_axis(sighting: Sighting, spec: ResizeSpec, where: Stretch | AxisMap) -> ResizeSpec:
    if not is_early(sighting.node) or spec.convention.name == "torch":
        return spec
    # Only an axis that grows has a scale that the graph works out.
    scale = 1 if isinstance(where.scale, Value) else where.scale
    return spec._replace(nearest_mode=early_rounding(scale))


def _pick(x: Value, axis: int, where: Stretch | AxisMap, spec: ResizeSpec) -> Value:
    mode = spec.coordinate_transformation_mode
    if isinstance(where, AxisMap) or not spec.scales or mode == "align_corners" or spec.crops:
        return gathers.pick(x, axis, where, spec)
    if isinstance(spec.convention.nearest_indices, NearestRule):
        return gathers.pick(x, axis, _in_floats(where), spec)
    scale = Fraction(*map(int, where.ratio))
    if max(scale.numerator, scale.denominator) <= _DIGIT:
        return gathers.pick(x, axis, where, spec)
    if mode not in _BY_SCALE_ALONE:
        raise ResampError(f"{mode} at this scale is exact only for known lengths: {_NEEDS_SHAPES}")
    [line] = axis_maps(spec._replace(scales=(scale,), axes=None), [_LONGEST])
    denominator = 2 * scale.numerator  # of every position
    added = Fraction(gathers.rounding_offset(spec.nearest_mode, denominator), 2 * denominator)
    indices = _floor_line(x.graph.arange(where.out_length), line.step, line.first + added)
    if mode == "pytorch_half_pixel":  # It puts a lone output at 0.
        indices = indices * np.minimum(where.out_length - 1, 1)
    return x.then("Gather", gathers.clamp(indices, where), axis=axis)


def _floor_line(i: Numbers, slope: Fraction, offset: Fraction = Fraction(0)) -> Numbers:
    """floor(slope × i + offset), exactly, for whole numbers i from 0 to 2²⁴.

    It is a long multiplication of the fractional parts, the last digit first, which keeps only
    the carry. They are rounded up, by too little to reach the next value that the sum can have.
    """
    denominator = math.lcm(slope.denominator, offset.denominator)
    base, digits = denominator, 1
    if denominator > _DIGIT:
        base, digits = _DIGIT, math.ceil(math.log(2 * denominator * _LONGEST, _DIGIT))
    factor, term = (math.ceil(number % 1 * base**digits) for number in (slope, offset))
    carry: Numbers = 0
    for _ in range(digits):
        (factor, factor_digit), (term, term_digit) = divmod(factor, base), divmod(term, base)
        if factor_digit or term_digit or not isinstance(carry, int):
            carry = (i * factor_digit + (carry + term_digit)) // base
    return i * math.floor(slope) + (carry + math.floor(offset))
