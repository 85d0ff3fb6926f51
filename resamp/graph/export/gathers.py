"""Export a resize as Gather nodes, where a runtime's own Resize would not agree with ours.

With lengths known only at run time (an ``AxisGeometry``), the graph works out its own indices and
weights. With fixed lengths (an ``AxisMap``) they are constants, taken from the same tables that the
kernels use.
"""

from collections.abc import Sequence

import numpy as np

from resamp.core import taps
from resamp.core.arrays import Array
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.graph.export.geometry import AxisGeometry
from resamp.graph.export.tensors import unsqueeze_along
from resamp.graph.export.values import GraphBuilder, GraphValue
from resamp.presets.rules import FormulaAxis, NearestRule, Numbers

# onnxruntime has no Where for these dtypes, so each passes through one that keeps its values.
WHERE_TYPES = {"bool": "u1", "int16": "i4", "uint16": "i4", "uint64": "i8", "float16": "f4"}


def gather_nearest(
    x: GraphValue, axis: int, geometry: AxisGeometry | AxisMap, spec: ResizeSpec
) -> GraphValue:
    """Resize one axis in nearest mode, with one Gather."""
    if isinstance(geometry, AxisMap):
        return x.apply("Gather", taps.nearest_indices(geometry, spec).astype(np.int64), axis=axis)
    return x.apply("Gather", clamp(_nearest_indices(x.graph, geometry, spec), geometry), axis=axis)


def _nearest_indices(graph: GraphBuilder, geometry: AxisGeometry, spec: ResizeSpec) -> Numbers:
    """Compute each output's nearest input index in the graph, before it is clamped."""
    i: Numbers = graph.arange(geometry.out_length)
    if isinstance(rule := spec.convention.nearest_indices, NearestRule):
        indices = rule.formula(_formula_axis(i, geometry), spec).astype(np.int64)
        return np.where(geometry.ratio[0] == geometry.ratio[1], i, indices)
    numerators, denominator = geometry.positions(i, spec.coordinate_transformation_mode)
    offset = rounding_offset(spec.nearest_mode, denominator)
    return np.maximum(2 * numerators + offset, 0) // (2 * denominator)


def rounding_offset(nearest_mode: str, denominator: Numbers) -> Numbers:
    """Return what to add to a position so that its floor rounds as ``nearest_mode`` says.

    The position is a fraction over ``denominator``, and the offset is a numerator over twice that.
    So round_prefer_ceil returns ``denominator``, which is a half.
    """
    return {
        "floor": 0,
        "ceil": 2 * denominator - 1,
        "round_prefer_floor": denominator - 1,
        "round_prefer_ceil": denominator,
    }[nearest_mode]


def filter_axis(
    x: GraphValue, axis: int, rank: int, geometry: AxisGeometry | AxisMap, spec: ResizeSpec
) -> GraphValue:
    """Resize one axis by linear or cubic: gather [outputs, taps], weight them, and sum the taps."""
    if isinstance(geometry, AxisMap):
        start, weights = taps.axis_taps(geometry, spec)
        offsets = np.arange(weights.shape[1])
        indices = x.graph.as_value(start[:, None], np.int64) + offsets
    else:
        indices, weights = _compute_taps(x.graph, geometry, spec)
    may_be_zero = isinstance(weights, GraphValue) or not weights.astype(x.dtype).all()
    weights = unsqueeze_along(x.graph.as_value(weights, x.dtype), axis, rank, own_rank=2)
    products: Numbers = x.apply("Gather", indices, axis=axis) * weights
    # A NaN under a weight of zero must not spread.
    if x.graph.input.dtype.kind not in "biu" and may_be_zero:
        products = np.where(weights == 0, 0, products)
    return products.apply("ReduceSum", x.graph.vector([axis + 1]), keepdims=0)


def _compute_taps(
    graph: GraphBuilder, geometry: AxisGeometry, spec: ResizeSpec
) -> tuple[Numbers, Numbers]:
    """Compute the input indices and normalised weights in the graph, each as [outputs, taps]."""
    i = graph.arange(geometry.out_length).apply("Unsqueeze", graph.vector([1]))
    numerators, denominator = geometry.positions(i, spec.coordinate_transformation_mode)
    position = numerators.astype(np.float64) / denominator.astype(np.float64)
    filter_scale = np.minimum(geometry.scale, 1) if spec.antialias else np.float64(1)
    assert spec.filter.weights
    radius = np.ceil(spec.filter.support / filter_scale).astype(np.int64)
    unclamped = np.floor(position).astype(np.int64) + (graph.arange(2 * radius) + (1 - radius))
    distances = np.abs(unclamped.astype(np.float64) - position) * filter_scale
    weights = spec.filter.weights(distances, spec.cubic_coeff_a)
    indices = clamp(unclamped, geometry)
    if spec.exclude_outside:
        weights = np.where(indices == unclamped, weights, 0)
    return indices, weights / weights.apply("ReduceSum", graph.vector([1]))


def fill_outside(
    x: GraphValue,
    rank: int,
    passes: Sequence[tuple[int, AxisGeometry | AxisMap]],
    spec: ResizeSpec,
    fill: Array,
) -> GraphValue:
    """Fill the outputs that tf_crop_and_resize puts outside the input.

    ``fill`` is the extrapolation_value, and already has x's dtype.
    """
    y: Numbers = x.astype(WHERE_TYPES.get(x.dtype.name, x.dtype))
    for axis, geometry in passes:
        outside = unsqueeze_along(
            x.graph.as_value(_outside_mask(x.graph, geometry, spec)), axis, rank
        )
        y = np.where(outside, fill.astype(y.dtype), y)
    result: GraphValue = y.astype(x.dtype)
    return result


def _outside_mask(
    graph: GraphBuilder, geometry: AxisGeometry | AxisMap, spec: ResizeSpec
) -> Numbers:
    """Return a mask of the outputs along one axis that fall outside the input."""
    if isinstance(geometry, AxisMap):
        inside, i = taps.interpolated_outputs(geometry, spec), np.arange(geometry.out_length)
        return (i < inside.start) | (i >= inside.stop)
    numerators, denominator = geometry.positions(
        graph.arange(geometry.out_length), spec.coordinate_transformation_mode
    )
    return (numerators < 0) | (numerators > (geometry.length - 1) * denominator)


def _formula_axis(i: Numbers, geometry: AxisGeometry) -> FormulaAxis:
    """Describe an axis, with output indices i, in the form that a preset's formulas take."""
    step = geometry.ratio[1].astype(np.float64) / geometry.ratio[0].astype(np.float64)
    return FormulaAxis(i, geometry.length, geometry.out_length, geometry.scale, step, geometry.span)


def clamp(indices: Numbers, geometry: AxisGeometry) -> Numbers:
    """Clamp indices to the input axis."""
    return np.minimum(np.maximum(indices, 0), geometry.length - 1)
