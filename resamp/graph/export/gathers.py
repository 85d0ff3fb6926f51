"""A resize as Gather nodes, for jobs on which a runtime's own Resize would not agree with ours.

With lengths known only at run time, the graph works out its own indices and weights. With fixed
lengths they are constants, taken from the very tables that the kernels use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core import taps
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.graph.export.geometry import Stretch
from resamp.graph.export.tensors import along
from resamp.graph.export.values import Graph, Value
from resamp.presets.rules import Axis, NearestRule, Numbers

# The types of onnxruntime's Where that the others can pass through unharmed.
WHERE_TYPES = {"bool": "u1", "int16": "i4", "uint16": "i4", "uint64": "i8", "float16": "f4"}


def pick(x: Value, axis: int, where: Stretch | AxisMap, spec: ResizeSpec) -> Value:
    """Nearest along one axis."""
    if isinstance(where, AxisMap):
        return x.then("Gather", taps.nearest_indices(where, spec).astype(np.int64), axis=axis)
    return x.then("Gather", clamp(_nearest(x.graph, where, spec), where), axis=axis)


def _nearest(graph: Graph, stretch: Stretch, spec: ResizeSpec) -> Numbers:
    i: Numbers = graph.arange(stretch.out_length)
    if isinstance(rule := spec.convention.nearest_indices, NearestRule):
        indices = rule.formula(_axis(i, stretch), spec).astype(np.int64)
        return np.where(stretch.ratio[0] == stretch.ratio[1], i, indices)
    numerators, denominator = stretch.positions(i, spec.coordinate_transformation_mode)
    added = rounding_offset(spec.nearest_mode, denominator)
    return np.maximum(2 * numerators + added, 0) // (2 * denominator)


def rounding_offset(nearest_mode: str, denominator: Numbers) -> Numbers:
    """What to add to a position before its floor is taken, over twice its denominator."""
    return {
        "floor": 0,
        "ceil": 2 * denominator - 1,
        "round_prefer_floor": denominator - 1,
        "round_prefer_ceil": denominator,
    }[nearest_mode]


def filter_axis(
    x: Value, axis: int, rank: int, where: Stretch | AxisMap, spec: ResizeSpec
) -> Value:
    """Linear or cubic along one axis: gather [outputs, taps], weight them, and sum the taps."""
    if isinstance(where, AxisMap):
        start, weights = taps.axis_taps(where, spec)
        offsets = np.arange(weights.shape[1])
        indices = x.graph.value(start[:, None], np.int64) + offsets
    else:
        indices, weights = _taps(x.graph, where, spec)
    may_be_zero = isinstance(weights, Value) or not weights.astype(x.dtype).all()
    weights = along(x.graph.value(weights, x.dtype), axis, rank, own_rank=2)
    products: Numbers = x.then("Gather", indices, axis=axis) * weights
    # A NaN under a weight of zero must not spread.
    if x.graph.input.dtype.kind not in "biu" and may_be_zero:
        products = np.where(weights == 0, 0, products)
    return products.then("ReduceSum", x.graph.vector([axis + 1]), keepdims=0)


def _taps(graph: Graph, stretch: Stretch, spec: ResizeSpec) -> tuple[Numbers, Numbers]:
    i = graph.arange(stretch.out_length).then("Unsqueeze", graph.vector([1]))
    numerators, denominator = stretch.positions(i, spec.coordinate_transformation_mode)
    position = numerators.astype(np.float64) / denominator.astype(np.float64)
    squeeze = np.minimum(stretch.scale, 1) if spec.antialias else np.float64(1)
    assert spec.filter.weights
    reach = np.ceil(spec.filter.support / squeeze).astype(np.int64)
    wanted = np.floor(position).astype(np.int64) + (graph.arange(2 * reach) + (1 - reach))
    distances = np.abs(wanted.astype(np.float64) - position) * squeeze
    weights = spec.filter.weights(distances, spec.cubic_coeff_a)
    indices = clamp(wanted, stretch)
    if spec.exclude_outside:
        weights = np.where(indices == wanted, weights, 0)
    return indices, weights / weights.then("ReduceSum", graph.vector([1]))


def fill_outside(
    x: Value,
    rank: int,
    places: Sequence[tuple[int, Stretch | AxisMap]],
    spec: ResizeSpec,
    fill: Any,
) -> Value:
    """tf_crop_and_resize's extrapolation_value, which is already of x's type."""
    y: Any = x.astype(WHERE_TYPES.get(x.dtype.name, x.dtype))
    for axis, where in places:
        outside = along(x.graph.value(_outside(x.graph, where, spec)), axis, rank)
        y = np.where(outside, fill.astype(y.dtype), y)
    result: Value = y.astype(x.dtype)
    return result


def _outside(graph: Graph, where: Stretch | AxisMap, spec: ResizeSpec) -> Numbers:
    if isinstance(where, AxisMap):
        inside, i = taps.inside(where, spec), np.arange(where.out_length)
        return (i < inside.start) | (i >= inside.stop)
    numerators, denominator = where.positions(
        graph.arange(where.out_length), spec.coordinate_transformation_mode
    )
    return (numerators < 0) | (numerators > (where.length - 1) * denominator)


def _axis(i: Numbers, stretch: Stretch) -> Axis:
    step = stretch.ratio[1].astype(np.float64) / stretch.ratio[0].astype(np.float64)
    return Axis(i, stretch.length, stretch.out_length, stretch.scale, step, stretch.span)


def clamp(indices: Numbers, stretch: Stretch) -> Numbers:
    return np.minimum(np.maximum(indices, 0), stretch.length - 1)
