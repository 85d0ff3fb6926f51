"""Output types of all other operators: onnx's own inference, refined by our folded constants."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper, shape_inference

from resamp.core.coordinates import normalise_axes
from resamp.core.errors import ResampError
from resamp.graph.loading.signatures import check_types
from resamp.graph.loading.structure import Node, summarise_error
from resamp.graph.operators.reference import make_standalone_node
from resamp.graph.operators.windows import POOLING_OPS, WEIGHTS_INPUT, window_axes
from resamp.graph.shapes.values import (
    Length,
    SymbolFactory,
    ValueInfo,
    info_from_type,
    info_from_value,
    to_type_proto,
)

# Stands in for a symbolic length, and is long enough for any window.
_PLACEHOLDER_LENGTH = 2**24


def infer_standard_outputs(
    node: Node, inputs: Sequence[ValueInfo | None], new_symbol: SymbolFactory
) -> list[ValueInfo]:
    """Infer the dtypes and shapes of a node that neither resamples nor runs other graphs."""
    if node.op == "Constant":
        return [info_from_value(node.attributes["value"])]
    if node.op == "GroupNormalization":  # onnx has no rule for it, and refuses its first form
        check_types(node, [(known or ValueInfo()).dtype for known in inputs])
        return [(inputs[0] or ValueInfo()).without_data()]
    if 0 in (strides := node.attributes.get("strides") or ()):  # onnx before 1.22 divides by them
        raise ResampError(f"its strides {strides} must be 1 or more")
    outputs = _infer_with_onnx(node, _adapt_inputs_for_onnx(node, inputs), new_symbol)
    if node.op in POOLING_OPS or node.op in WEIGHTS_INPUT:
        return _infer_windowed(node, inputs, outputs, new_symbol)
    given = [known for known in inputs if known is not None]
    shape = (
        _infer_symbolic_shape(node, given) if outputs and outputs[0].static_shape is None else None
    )
    if shape is not None:
        inferred = outputs[0].shape or [None] * len(shape)
        # Where onnx could tell a length, it stands.
        shape = [n if isinstance(n, int) else own for n, own in zip(inferred, shape, strict=True)]
        lengths = tuple(new_symbol() if length is None else length for length in shape)
        return [ValueInfo(outputs[0].dtype, lengths)]
    return outputs


def _infer_windowed(
    node: Node,
    inputs: Sequence[ValueInfo | None],
    outputs: list[ValueInfo],
    new_symbol: SymbolFactory,
) -> list[ValueInfo]:
    """Replace the output lengths of a convolution or a pooling with those that a run gives.

    onnx's inference departs from ONNX's text here, so only its symbolic lengths are kept.
    """
    x, kernel = inputs[0] or ValueInfo(), node.attributes.get("kernel_shape")
    if node.op in WEIGHTS_INPUT and (
        weights := (inputs[WEIGHTS_INPUT[node.op]] or ValueInfo()).static_shape
    ):
        kernel = weights[2:]
    if x.shape is None or outputs[0].shape is None or not kernel:
        return outputs
    lengths = [_PLACEHOLDER_LENGTH if isinstance(n, str) else n for n in x.shape[2:]]
    onnx_lengths = dict(enumerate(outputs[0].shape[2:]))  # it stops at an output_shape that shrinks
    spatial = (
        (onnx_lengths.get(index) or new_symbol())
        if isinstance(x.shape[2 + index], str)
        else axis.out_length
        for index, axis in enumerate(window_axes(node, lengths, kernel))
    )
    shape = (*outputs[0].shape[:2], *spatial)
    return [ValueInfo(known.dtype, shape) for known in outputs]


def _adapt_inputs_for_onnx(
    node: Node, inputs: Sequence[ValueInfo | None]
) -> Sequence[ValueInfo | None]:
    """Rewrite two forms of input that onnx's inference refuses, though runtimes run them.

    They are Range with inputs of shape [1], and Pad with int32 axes. onnx's own test cases hold
    both.
    """
    if node.op == "Range":
        return [
            ValueInfo(k.dtype, (), None if k.data is None else k.data.reshape(()))
            if k and k.shape == (1,)
            else k
            for k in inputs
        ]
    if node.op == "Pad" and len(inputs) == 4 and inputs[3] and inputs[3].data is not None:
        return [*inputs[:3], info_from_value(inputs[3].data.astype("int64"))]
    return inputs


def _infer_with_onnx(
    node: Node, inputs: Sequence[ValueInfo | None], new_symbol: SymbolFactory
) -> list[ValueInfo]:
    """Run onnx's shape inference on one node."""
    # Before opset 11, onnx's rule for Squeeze passes over axes that are out of order.
    axes = node.attributes.get("axes") if node.op == "Squeeze" else None
    proto = make_standalone_node(node, **({"axes": sorted(axes)} if axes else {}))
    types, data = {}, {}
    for index, known in enumerate(inputs):
        if known is None:  # also a function's input that its caller left out
            proto.input[index] = ""
            continue
        if (declared := to_type_proto(known)) is None:
            return [ValueInfo() for _ in node.outputs]
        types[f"i{index}"] = declared
        if known.data is not None:
            data[f"i{index}"] = numpy_helper.from_array(known.data)
    opsets = [helper.make_opsetid(*entry) for entry in node.opsets.items()]
    try:
        inferred = shape_inference.infer_node_outputs(
            node.schema, proto, types, data, opset_imports=opsets
        )
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        shapes = ", ".join(_describe(known) for known in inputs if known is not None)
        reason = re.sub(r"\[\w+Error\] ", "", summarise_error(error))
        raise ResampError(f"it cannot take {shapes}: {reason}") from None
    return [
        info_from_type(inferred.get(f"o{index}"), new_symbol) for index in range(len(node.outputs))
    ]


def _describe(known: ValueInfo) -> str:
    if known.dtype is None:
        return "a container"
    return str(known.dtype) + ("" if known.shape is None else f" {list(known.shape)}")


def _infer_symbolic_shape(node: Node, inputs: list[ValueInfo]) -> Sequence[Length | None] | None:
    """Infer an output shape that comes from an input's contents. Return None if unknown.

    onnx gives up on these operators when there is a symbol among the contents.
    """
    if node.op == "Range":
        start, limit, step = inputs
        symbol = limit.partial.item() if limit.partial is not None else None
        return [symbol] if start.scalar == 0 and step.scalar == 1 else None
    if node.op in ("Pad", "Slice"):
        return _unchanged_lengths(node, inputs)
    if node.op not in ("ConstantOfShape", "Expand", "Reshape"):
        return None
    entries = inputs[-1].entries
    if entries is None or entries.ndim != 1 or (node.op == "Reshape" and len(inputs) == 1):
        return None
    target, source = entries.tolist(), inputs[0].shape
    if node.op == "ConstantOfShape":
        return target
    if node.op == "Reshape":
        return _reshape_lengths(source, target, bool(node.attributes.get("allowzero")))
    if source is None:
        return None
    rank = max(len(source), len(target))
    padded = ([1] * (rank - len(shape)) + list(shape) for shape in (source, target))
    return [_broadcast_length(a, b) for a, b in zip(*padded, strict=True)]


def _unchanged_lengths(node: Node, inputs: list[ValueInfo]) -> Sequence[Length | None] | None:
    """Return the lengths of the axes that a Pad or a Slice leaves alone, and None for others."""
    shape = inputs[0].shape
    if shape is None or len(inputs) != len(node.inputs):
        return None
    if node.op == "Slice" and len(inputs) > 3 and inputs[3].data is not None:
        changed = normalise_axes(inputs[3].data.tolist(), len(shape))
    elif node.op == "Pad" and len(inputs) in (2, 3) and (pads := inputs[1].entries) is not None:
        changed = tuple(k % len(shape) for k, pad in enumerate(pads.tolist()) if pad != 0)
    else:
        return None
    return [None if axis in changed else length for axis, length in enumerate(shape)]


def _broadcast_length(a: Length | None, b: Length | None) -> Length | None:
    """Broadcast two lengths, either of which may be a symbol or unknown."""
    if a == 1 or a == b:
        return b
    if b == 1 or isinstance(a, int):
        return a
    return b if isinstance(b, int) else None


def _reshape_lengths(
    source: Sequence[Length] | None, target: list[Any], allow_zero: bool
) -> list[Any]:
    """Resolve the 0s and the -1 in Reshape's target shape. None stands for an unknown length."""
    if not allow_zero:
        copies = [*(source or ()), *[None] * len(target)]
        target = [copy if n == 0 else n for n, copy in zip(target, copies, strict=False)]
    return [_solve_free_length(source, target) if n == -1 else n for n in target]


def _solve_free_length(source: Sequence[Length] | None, target: list[Any]) -> Length | None:
    """Return the length that -1 stands for, after cancelling the symbols that both shapes have."""
    if source is None or None in target or 0 in target:
        return None
    symbols = Counter(n for n in source if isinstance(n, str))
    symbols.subtract(n for n in target if isinstance(n, str))
    count, rest = divmod(
        math.prod(n for n in source if isinstance(n, int)),
        math.prod(n for n in target if isinstance(n, int) and n > 0),
    )
    left = list(symbols.elements())
    if rest or min(symbols.values(), default=0) < 0:
        return None
    if not left:
        return count
    return left[0] if len(left) == 1 and count == 1 else None
