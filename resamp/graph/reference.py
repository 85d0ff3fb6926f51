"""Every other operator: onnx's reference implementation, a node at a time, with corrections."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.structure import Node

Operator = Callable[..., Sequence[Any]]

# Old forms that the reference lacks, and that a later one includes unchanged.
_LATER_FORM = {
    ("DequantizeLinear", 10): ("DequantizeLinear", 19),
    ("DequantizeLinear", 13): ("DequantizeLinear", 19),
    ("Scatter", 9): ("ScatterElements", 11),
    ("Scatter", 11): ("ScatterElements", 11),
}
# The reference gives an omitted attribute the newest opset's default.
_EARLIER_DEFAULTS = {("RoiAlign", 10): {"coordinate_transformation_mode": "output_half_pixel"}}


def reference_operator(node: Node) -> Operator:
    if node.op == "Constant":
        return lambda: [node.attributes["value"]]
    if node.op in ("Identity", "Optional"):
        # An optional is its value or None. The reference's Optional wraps it in a list, which its
        # OptionalGetElement does not undo.
        return lambda value=None: [value]
    if node.op == "Slice":
        return _slice(node)
    if node.op in ("Squeeze", "Unsqueeze") and node.version < 13:
        # The reference takes the axes one at a time, which is wrong unless they are sorted.
        axes = tuple(node.attributes.get("axes", ()))
        if node.op == "Squeeze":
            return lambda x: [np.squeeze(x, axes or None)]
        return lambda x: [np.expand_dims(x, axes)]
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and node.version < 13:
        return _over_trailing_axes(node)
    if node.op == "AveragePool" and _has_plain_windows(node):
        return _average_pool(node)
    if node.attributes.get("broadcast") and "axis" in node.attributes:
        return _broadcast_from_axis(node)
    return _evaluator(node, _EARLIER_DEFAULTS.get((node.op, node.version), {}))


def standalone(node: Node, **attributes: Any) -> onnx.NodeProto:
    """The node with inputs i0, i1... and outputs o0, o1..., its external tensors read in."""
    proto = helper.make_node(
        node.proto.op_type,
        [name and f"i{index}" for index, name in enumerate(node.inputs)],
        [name and f"o{index}" for index, name in enumerate(node.proto.output)],
        domain=node.schema.domain,
        **attributes,
    )
    for attribute in node.proto.attribute:
        if attribute.name not in attributes:
            proto.attribute.append(attribute)
            if attribute.t.external_data:
                tensor = numpy_helper.from_array(node.attributes[attribute.name])
                proto.attribute[-1].t.CopyFrom(tensor)
    return proto


def _evaluator(node: Node, attributes: dict[str, Any]) -> Operator:
    from onnx.reference import ReferenceEvaluator

    proto, opsets = standalone(node, **attributes), dict(node.opsets)
    if (node.op, node.version) in _LATER_FORM:
        proto.op_type, opsets[""] = _LATER_FORM[node.op, node.version]
    # Only a function carries an opset without also needing the types of its inputs.
    function = onnx.FunctionProto(
        node=[proto],
        input=list(filter(None, proto.input)),
        output=list(filter(None, proto.output)),
        opset_import=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    try:
        # The evaluator picks the implementation; going through its run() would double the cost.
        [implementation] = ReferenceEvaluator(function).rt_nodes_
    except Exception as error:  # it raises a different type for each kind of gap
        raise ResampError(
            f"onnx {onnx.__version__} has no reference implementation of it for opset "
            f"{node.opsets[node.schema.domain]} and these attributes"
        ) from error
    return implementation.run


def _slice(node: Node) -> Operator:
    """A reverse slice from before the array takes its first element, where NumPy's is empty."""
    as_attributes = [node.attributes.get(name) for name in ("starts", "ends", "axes")]

    def run(x: Array, *inputs: Array | None) -> Sequence[Array]:
        starts, ends, axes, steps = (
            None if values is None else np.reshape(values, -1).tolist()
            for values in [*(inputs or as_attributes), None, None][:4]
        )
        count = len(starts or ())
        region: list[Any] = [slice(None)] * x.ndim
        for start, end, axis, step in zip(
            starts or (), ends or (), axes or range(count), steps or [1] * count, strict=True
        ):
            region[axis] = slice(max(start, -x.shape[axis]), end, step)
        return [x[(*region, ...)]]

    return run


def _over_trailing_axes(node: Node) -> Operator:
    """Before opset 13 these operators treat all axes from ``axis`` on as one, by default from 1."""
    along_rows = _evaluator(node, {"axis": 1})
    axis = node.attributes.get("axis", 1)

    def run(x: Array) -> Sequence[Array]:
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return [along_rows(rows)[0].reshape(x.shape)]

    return run


def _broadcast_from_axis(node: Node) -> Operator:
    """Before opset 7, ``axis`` says where the second input's axes lie among the first's."""
    from_the_end = _evaluator(node, {})

    def run(a: Array, b: Array) -> Sequence[Array]:
        trailing = a.ndim - node.attributes["axis"] % a.ndim - b.ndim
        return from_the_end(a, b.reshape(b.shape + (1,) * trailing))

    return run


def _has_plain_windows(node: Node) -> bool:
    given = node.attributes
    padded = any(given.get("pads", ())) or given.get("auto_pad", b"VALID").startswith(b"SAME")
    return not (padded or given.get("ceil_mode") or set(given.get("dilations", ())) - {1})


def _average_pool(node: Node) -> Operator:
    """torch exports "area" resizing as this, and the reference loops in Python over each window."""
    window = node.attributes["kernel_shape"]
    strides = node.attributes.get("strides") or [1] * len(window)

    def run(x: Array) -> Sequence[Array]:
        total = x
        for axis, (length, stride) in enumerate(zip(window, strides, strict=True), start=2):
            windows = sliding_window_view(total, length, axis)
            starts = (slice(None),) * axis + (slice(None, None, stride),)
            total = windows[starts].sum(-1, dtype=np.float64)
        return [(total / math.prod(window)).astype(x.dtype)]

    return run
