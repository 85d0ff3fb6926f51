"""Rewrite a Resize or an Upsample as the exporter's Gather nodes, on which runtimes agree.

Known lengths give constant tables. For symbolic lengths, the graph computes its tables.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from resamp.core.coordinates import axis_maps, resized_axes
from resamp.core.dtypes import accumulator_type, convert
from resamp.core.errors import ResampError
from resamp.core.spec import FULL_ROI, AxisMap, ResizeSpec
from resamp.graph.export import gathers
from resamp.graph.export.geometry import AxisGeometry, axis_geometries
from resamp.graph.export.tensors import convert_value
from resamp.graph.export.values import GraphValue
from resamp.graph.loading.resampling import is_legacy_resize, legacy_nearest_mode
from resamp.graph.repair.fragment import Fragment
from resamp.graph.shapes.inference import NodeInfo
from resamp.presets.rules import NearestRule, Numbers

# The index of ``sizes`` among Resize's inputs.
SIZES_INPUT = 3
# OpenVINO computes integers in 32 bits or as floats. So the whole numbers that multiply an index
# are kept this small, and larger ones are split into digits of this base.
_DIGIT_BASE = 256
# The longest axis on which the rewritten indices are exact.
_MAX_LENGTH = 2**24
# In these coordinate modes an output's position depends on the scale, and on no length.
_SCALE_ONLY_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn")
_SHAPES_HINT = "give the inputs' lengths with `input_shapes`"


def rewrite_resize(graph: Fragment, node_info: NodeInfo, spec: ResizeSpec | None) -> GraphValue:
    """Build the nodes that replace a Resize or an Upsample, and return their result.

    ``spec`` has the convention to follow. Any of its sizes may be a placeholder for one that is
    known only at run time.
    """
    if spec is None or node_info.output.shape is None:
        raise ResampError(
            f"its scales or its roi are known only at run time: {_SHAPES_HINT}, or make them "
            "constants"
        )
    dtype, rank = graph.input.dtype, len(node_info.output.shape)
    if dtype.hasobject:
        raise ResampError("onnxruntime gathers rows of text wrongly: resize indices into the text")
    spec, lengths = spec.for_type(dtype), graph.lengths(rank)
    sizes = _read_sizes(graph, spec, lengths)
    changing = _changing_axes(spec, lengths, sizes)
    numbers = [*(lengths[axis] for axis in changing), *(sizes[axis] for axis in changing if sizes)]
    passes: Sequence[tuple[int, AxisGeometry | AxisMap]]
    if any(isinstance(number, GraphValue) for number in numbers):
        passes = [
            (each.axis, each) for each in _symbolic_geometries(spec, lengths, sizes, changing)
        ]
    else:
        shape = [1 if isinstance(n, GraphValue) else int(n) for n in lengths]
        wanted = [1 if isinstance(m, GraphValue) else int(m) for m in sizes.values()]
        maps = axis_maps(spec, shape, wanted)
        # The axis that shrinks most goes first, which leaves the others less to do.
        changing.sort(key=lambda axis: maps[axis].scale)
        passes = [(axis, maps[axis]) for axis in changing if not maps[axis].untouched]

    if spec.mode == "nearest":
        y = graph.input
        for axis, geometry in passes:
            y = _gather_nearest(y, axis, geometry, _spec_of_axis(node_info, spec, geometry))
    else:
        y = graph.input.astype(accumulator_type(dtype))
        for axis, geometry in passes:
            y = gathers.filter_axis(y, axis, rank, _with_float_ratio(geometry), spec)
    if spec.crops:
        y = gathers.fill_outside(y, rank, passes, spec, convert(spec.extrapolation_value, y.dtype))
    return convert_value(y, dtype)


def _read_sizes(
    graph: Fragment, spec: ResizeSpec, lengths: Sequence[Numbers]
) -> dict[int, Numbers]:
    """Return the output size of each listed axis, or nothing if the node has scales.

    A size that equals the axis's own length is that same object, so that ``is`` can tell.
    """
    if not spec.sizes:
        return {}
    tensor, x, known = (
        graph.operand(SIZES_INPUT),
        graph.input_infos[0],
        graph.input_infos[SIZES_INPUT],
    )
    assert tensor is not None and x is not None and known is not None and known.entries is not None
    sizes = {}
    for k, axis in enumerate(resized_axes(spec, len(lengths))):
        entry = known.entries[k]
        if x.shape and entry == x.shape[axis]:
            sizes[axis] = lengths[axis]
        elif isinstance(entry, int):
            sizes[axis] = np.int64(entry)
        else:
            sizes[axis] = tensor.apply("Gather", np.int64(k))
    return sizes


def _changing_axes(
    spec: ResizeSpec, lengths: Sequence[Numbers], sizes: dict[int, Numbers]
) -> list[int]:
    """Return the resized axes, without those that stay as they are for every input."""
    listed = resized_axes(spec, len(lengths))
    changing = []
    for k, axis in enumerate(listed):
        is_kept = spec.scales[k] == 1 if spec.scales else sizes[axis] is lengths[axis]
        is_cropped = spec.roi and (spec.roi[k], spec.roi[k + len(listed)]) != FULL_ROI
        if not is_kept or is_cropped or (sizes and spec.keep_aspect_ratio_policy != "stretch"):
            changing.append(axis)
    return changing


def _symbolic_geometries(
    spec: ResizeSpec, lengths: Sequence[Numbers], sizes: dict[int, Numbers], changing: Sequence[int]
) -> list[AxisGeometry]:
    """Return the geometries of the changing axes, for lengths known only at run time."""
    if any(edge.denominator > _DIGIT_BASE for edge in spec.roi or ()):
        raise ResampError(f"runtimes round its roi apart at lengths not yet known: {_SHAPES_HINT}")
    geometries = axis_geometries(spec, lengths, changing, list(sizes.values()))
    if spec.scales and spec.convention.scaled_length is None:
        geometries = [
            replace(each, out_length=_floor_linear(each.length, Fraction(*map(int, each.ratio))))
            for each in geometries
        ]
    return _with_copied_axes(geometries, spec) if spec.scales else geometries


def _with_copied_axes(geometries: list[AxisGeometry], spec: ResizeSpec) -> list[AxisGeometry]:
    """Set an axis's scale to 1 wherever the library being followed would copy the axis.

    Some libraries do so where a scale such as 1.1 keeps a short axis's length.
    """
    library = spec.convention.name
    if library == "onnx" or (library == "torch" and spec.mode != "linear" and not spec.antialias):
        return geometries
    are_kept = [each.out_length == each.length for each in geometries]
    if library == "onnxruntime" and not spec.antialias:
        are_kept = [functools.reduce(operator.and_, are_kept)] * len(geometries)
    return [
        replace(each, ratio=(np.where(is_kept, each.ratio[1], each.ratio[0]), each.ratio[1]))
        if 1 < each.scale < 2
        else each
        for each, is_kept in zip(geometries, are_kept, strict=True)
    ]


def _with_float_ratio(geometry: AxisGeometry | AxisMap) -> AxisGeometry | AxisMap:
    """Return the geometry with its ratio in float64. An AxisMap is returned as it is.

    A filter's positions need not be exact, and a float32 scale's numerator is large.
    """
    if isinstance(geometry, AxisMap):
        return geometry
    return replace(geometry, ratio=tuple(number.astype(np.float64) for number in geometry.ratio))


def _spec_of_axis(
    node_info: NodeInfo, spec: ResizeSpec, geometry: AxisGeometry | AxisMap
) -> ResizeSpec:
    """Return the spec for one axis. Up to opset 10, nearest's rounding depends on its scale."""
    if not is_legacy_resize(node_info.node) or spec.convention.name == "torch":
        return spec
    # Only an axis that grows has a scale that the graph works out.
    scale = 1 if isinstance(geometry.scale, GraphValue) else geometry.scale
    return spec._replace(nearest_mode=legacy_nearest_mode(scale))


def _gather_nearest(
    x: GraphValue, axis: int, geometry: AxisGeometry | AxisMap, spec: ResizeSpec
) -> GraphValue:
    """Resize one axis in nearest mode, keeping the graph's integers small enough for OpenVINO."""
    mode = spec.coordinate_transformation_mode
    if isinstance(geometry, AxisMap) or not spec.scales or mode == "align_corners" or spec.crops:
        return gathers.gather_nearest(x, axis, geometry, spec)
    if isinstance(spec.convention.nearest_indices, NearestRule):
        return gathers.gather_nearest(x, axis, _with_float_ratio(geometry), spec)
    scale = Fraction(*map(int, geometry.ratio))
    if max(scale.numerator, scale.denominator) <= _DIGIT_BASE:
        return gathers.gather_nearest(x, axis, geometry, spec)
    if mode not in _SCALE_ONLY_MODES:
        raise ResampError(f"{mode} at this scale is exact only for known lengths: {_SHAPES_HINT}")
    [axis_map] = axis_maps(spec._replace(scales=(scale,), axes=None), [_MAX_LENGTH])
    denominator = 2 * scale.numerator  # of every position
    offset = Fraction(gathers.rounding_offset(spec.nearest_mode, denominator), 2 * denominator)
    indices = _floor_linear(
        x.graph.arange(geometry.out_length), axis_map.step, axis_map.first + offset
    )
    if mode == "pytorch_half_pixel":  # It puts a lone output at 0.
        indices = indices * np.minimum(geometry.out_length - 1, 1)
    return x.apply("Gather", gathers.clamp(indices, geometry), axis=axis)


def _floor_linear(i: Numbers, slope: Fraction, offset: Fraction = Fraction(0)) -> Numbers:
    """Compute floor(slope × i + offset) exactly, for whole numbers i from 0 to 2²⁴.

    It is a long multiplication of the fractional parts, the last digit first, which keeps only the
    carry. They are rounded up, by too little to reach the next value that the sum can have.
    """
    denominator = math.lcm(slope.denominator, offset.denominator)
    base, digits = denominator, 1
    if denominator > _DIGIT_BASE:
        base, digits = _DIGIT_BASE, math.ceil(math.log(2 * denominator * _MAX_LENGTH, _DIGIT_BASE))
    factor, term = (math.ceil(number % 1 * base**digits) for number in (slope, offset))
    carry: Numbers = 0
    for _ in range(digits):
        (factor, factor_digit), (term, term_digit) = divmod(factor, base), divmod(term, base)
        if factor_digit or term_digit or not isinstance(carry, int):
            carry = (i * factor_digit + (carry + term_digit)) // base
    return i * math.floor(slope) + (carry + math.floor(offset))
