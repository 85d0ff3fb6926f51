"""Choose the NumPy implementation of an operator: onnx's reference, unless it is wrong or slow."""

import functools
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import working_dtype
from resamp.graph.operators import convolution, indexing, layers, pooling, quantized, short_axes
from resamp.graph.operators.deform_conv import deform_conv
from resamp.graph.operators.roi_align import roi_align
from resamp.graph.operators.suppression import non_max_suppression

# Takes a node's inputs as positional arguments, and returns its outputs.
Operator = Callable[..., Sequence[Any]]

# Old forms that the reference lacks, and that a later one includes unchanged.
_LATER_FORM = {
    ("DequantizeLinear", 10): ("DequantizeLinear", 19),
    ("DequantizeLinear", 13): ("DequantizeLinear", 19),
}
# The defaults of old forms, which must be passed since the reference uses the newest ones.
_EARLIER_DEFAULTS: dict[tuple[str, int], dict[str, Any]] = {
    ("Selu", 1): {"alpha": 1.6732, "gamma": 1.0507},
}
# The reference gets these wrong in some form, lacks one, or is slow on them.
_OWN_OPERATORS: dict[str, Operator] = {
    "AveragePool": pooling.average_pool,
    "BatchNormalization": layers.batch_normalization,
    "Col2Im": convolution.columns_to_image,
    "Conv": convolution.conv,
    "ConvInteger": quantized.conv_integer,
    "ConvTranspose": convolution.conv_transpose,
    "DeformConv": deform_conv,
    "Erf": layers.erf,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "Gelu": layers.gelu,
    "GlobalAveragePool": pooling.global_average_pool,
    "GlobalLpPool": pooling.lp_pool,
    "GroupNormalization": layers.group_normalization,
    "InstanceNormalization": layers.group_normalization,
    "LpPool": pooling.lp_pool,
    "MatMulInteger": quantized.matmul_integer,
    "MaxPool": pooling.max_pool,
    "MeanVarianceNormalization": layers.mean_variance_normalization,
    "NonMaxSuppression": non_max_suppression,
    "PRelu": layers.parametric_relu,
    "QLinearConv": quantized.qlinear_conv,
    "Relu": layers.relu,
    "RoiAlign": roi_align,
    "Scatter": indexing.scatter_elements,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "Shape": lambda node, x: [
        np.array(x.shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)
    ],
    "Sigmoid": layers.sigmoid,
    "Unique": indexing.unique,
}
# The reference gets these right once their inputs are rewritten by these functions.
_INPUT_ADAPTERS: dict[str, Operator] = {
    "CumSum": lambda node, x, axis: [x, axis.reshape(())],
    "OneHot": lambda node, x, depth, values: [x.astype(int), np.array(int(depth.item())), values],
    "QLinearMatMul": quantized.adapt_matmul_inputs,
    "QuantizeLinear": quantized.adapt_quantize_inputs,
}
# The reference is slow on some shapes of these. Other shapes are passed on to it.
_SHORT_AXIS_OPERATORS: dict[str, Operator] = {
    "Concat": short_axes.concatenate,
    "ReduceSum": short_axes.reduce_sum,
}
# The release of onnx from which the reference no longer gives wrong values for these.
_FIXED_IN_RELEASE = {
    op: release
    for release, ops in {
        (1, 21): "CenterCropPad ReduceL1 ReduceLogSum",
        (1, 22): "Attention QLinearMatMul",
        (1, 23): "OneHot",
        (1, 24): "DynamicQuantizeLinear GlobalMaxPool LRN LayerNormalization LpNormalization",
    }.items()
    for op in ops.split()
}
# The major and minor version of the installed onnx.
_ONNX_RELEASE = tuple(map(int, onnx.__version__.split(".")[:2]))
# These add up many terms, as the Reduce operators do, so 16-bit floats are widened for them.
_SUMMING_OPS = ("CumSum", "Einsum", "Gemm", "LogSoftmax", "MatMul", "Softmax")


def reference_operator(node: Node) -> Operator:
    """Return the function that computes a node from its inputs, on NumPy."""
    if node.op == "BatchNormalization":
        layers.check_inference_mode(node)
    if node.op in _OWN_OPERATORS:
        return functools.partial(_OWN_OPERATORS[node.op], node)
    if node.op == "Constant":
        return lambda: [node.attributes["value"]]
    if node.op in ("Identity", "Optional"):
        # An optional is its value or None. The reference's Optional wraps it in a list, which its
        # OptionalGetElement does not undo.
        return lambda value=None: [value]
    if node.op == "ImageDecoder":
        return functools.partial(_decode_image, _load_reference(node, {}))
    if node.op == "Slice":
        return _slice_operator(node)
    if node.op in ("Squeeze", "Unsqueeze") and node.version < 13:
        # The reference takes the axes one at a time, which is wrong unless they are sorted.
        axes = tuple(node.attributes.get("axes", ()))
        if node.op == "Squeeze":
            return lambda x: [np.squeeze(x, axes or None)]
        return lambda x: [np.expand_dims(x, axes)]
    if node.op == "Flatten":
        return lambda x: [_as_rows(x, node.attributes.get("axis", 1))]
    if node.op in ("SequenceAt", "SequenceErase", "SequenceInsert"):
        return functools.partial(_index_sequence, node)
    if node.attributes.get("broadcast") and "axis" in node.attributes:
        return _legacy_broadcast_operator(node)
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and node.version < 13:
        operator = _legacy_softmax_operator(node)
    else:
        defaults = _EARLIER_DEFAULTS.get((node.op, node.version), {})
        overrides = {name: value for name, value in defaults.items() if name not in node.attributes}
        if node.op == "QuantizeLinear":
            # It is the precision of the division, which the input adapter has already made.
            overrides["precision"] = None
        operator = _load_reference(node, overrides)
    if node.op in _SHORT_AXIS_OPERATORS:
        operator = functools.partial(_SHORT_AXIS_OPERATORS[node.op], node, operator)
    if node.op in _SUMMING_OPS or node.op.startswith("Reduce"):
        operator = _with_float32_sums(operator)
    if adapt := _INPUT_ADAPTERS.get(node.op):
        return lambda *inputs: operator(*adapt(node, *inputs))
    return operator


def make_standalone_node(node: Node, **attributes: Any) -> onnx.NodeProto:
    """Copy a node with inputs i0, i1... and outputs o0, o1..., and its external tensors read in.

    ``attributes`` replace the node's own. One that is given as None is left out.
    """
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


def _load_reference(node: Node, attributes: dict[str, Any]) -> Operator:
    """Return onnx's reference implementation of a node, with these attributes overridden."""
    from onnx.reference import ReferenceEvaluator

    if _FIXED_IN_RELEASE.get(node.op, _ONNX_RELEASE) > _ONNX_RELEASE:
        raise ResampError(f"onnx {onnx.__version__} computes it wrongly: pip install -U onnx")
    proto, opsets = make_standalone_node(node, **attributes), dict(node.opsets)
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


def _decode_image(reference: Operator, content: Array) -> Sequence[Array]:
    """Run ImageDecoder, reducing 16-bit gray to its upper byte, as 16-bit colour is reduced.

    onnx's reference clips 16-bit gray at 255.
    """
    import PIL.Image

    [pixels] = reference(content)
    if pixels.size and (file := PIL.Image.open(io.BytesIO(content.tobytes()))).mode[0] == "I":
        grays = (np.asarray(file) >> 8).clip(0, 255).astype(np.uint8)
        return [grays[..., None].repeat(pixels.shape[-1], -1)]
    return [pixels]


def _slice_operator(node: Node) -> Operator:
    """Build a Slice, whose bounds are inputs, or attributes before opset 10.

    A reverse slice that starts before the array takes its first element, where NumPy's would be
    empty.
    """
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


def _legacy_softmax_operator(node: Node) -> Operator:
    """Build a Softmax, LogSoftmax or Hardmax of before opset 13.

    These treat all the axes from ``axis`` on as one, and ``axis`` is 1 by default.
    """
    along_rows = _load_reference(node, {"axis": 1})
    axis = node.attributes.get("axis", 1)

    def run(x: Array) -> Sequence[Array]:
        return [along_rows(_as_rows(x, axis))[0].reshape(x.shape)]

    return run


def _as_rows(x: Array, axis: int) -> Array:
    """Flatten to two axes, the first from those before ``axis`` and the second from the rest."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _with_float32_sums(operator: Operator) -> Operator:
    """Wrap an operator so that it computes 16-bit floats in float32, and rounds once.

    The reference sums them in 16 bits: slowly, and a sum stops growing at 2,048 terms.
    """

    def run(*inputs: Array | None) -> Sequence[Array]:
        dtype = np.asarray(inputs[0]).dtype
        [y] = operator(
            *(x if x is None else x.astype(working_dtype(x.dtype), copy=False) for x in inputs)
        )
        return [y.astype(dtype, copy=False)]

    return run


def _index_sequence(node: Node, items: list[Array], *rest: Array) -> Sequence[Any]:
    """Run SequenceAt, SequenceErase or SequenceInsert.

    The reference takes a position modulo the length, so it inserts first what belongs last.
    """
    inserted = list(rest[:1]) if node.op == "SequenceInsert" else []
    last = len(items) - 1 + len(inserted)
    position = rest[-1].item() if len(rest) > len(inserted) else last
    if not -len(items) <= position <= last:
        raise ResampError(f"position {position} is outside a sequence of {len(items)} tensors")
    if position < 0:
        position += len(items)
    if node.op == "SequenceAt":
        return [items[position]]
    following = items[position:] if inserted else items[position + 1 :]
    return [items[:position] + inserted + following]


def _legacy_broadcast_operator(node: Node) -> Operator:
    """Build a binary operator of before opset 7 that broadcasts from an ``axis``.

    That attribute says where the second input's axes lie among the first's.
    """
    reference = _load_reference(node, {})

    def run(a: Array, b: Array) -> Sequence[Array]:
        trailing = a.ndim - node.attributes["axis"] % a.ndim - b.ndim
        return reference(a, b.reshape(b.shape + (1,) * trailing))

    return run
