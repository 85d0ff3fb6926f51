"""Constant folding of small tensors, symbols included, so that computed sizes are known.

A symbol is taken to be a length from 1 to 2**24, which float32 holds exactly.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.graph.loading.structure import Node
from resamp.graph.operators.reference import reference_operator
from resamp.graph.shapes.values import ValueInfo, info_from_entries, info_from_value, scale_symbol

# These only move the elements of their first input; Concat moves those of all.
_DATA_MOVEMENT_OPS = frozenset(
    "Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose "  # noqa: SIM905
    "Unsqueeze".split()
)
_ELEMENTWISE_OPS = frozenset(
    "Abs Add And Cast CastLike Ceil Div Equal Floor Greater GreaterOrEqual Less LessOrEqual Max "  # noqa: SIM905
    "Min Mod Mul Neg Not Or Pow Reciprocal Round Sign Sqrt Sub Sum Where Xor".split()
)
# Only what is repeatable and cheap is folded: no random operator, and no convolution.
_FOLDABLE_OPS = (_DATA_MOVEMENT_OPS | _ELEMENTWISE_OPS).union(
    "ArgMax ArgMin ConstantOfShape CumSum Exp GatherElements GatherND Log MatMul Pad Range "  # noqa: SIM905
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu ScatterElements ScatterND".split()
)
# The dtypes that hold any such length exactly.
_LENGTH_DTYPES = tuple(map(np.dtype, ("int32", "int64", "uint32", "uint64", "float32", "float64")))


def fold_constants(
    node: Node, inputs: Sequence[ValueInfo | None], outputs: list[ValueInfo]
) -> list[ValueInfo]:
    """Add what can be known of their contents to a node's outputs, whose types are inferred."""
    given = [known for known in inputs if known is not None]
    if node.op in ("Shape", "Size") and given[0].shape is not None:
        return [_fold_shape_or_size(node, given[0])]
    if node.op == "CastLike" and given[1].dtype is not None:
        inputs = given = [given[0], info_from_value(np.zeros((), given[1].dtype))]
    if node.op not in _FOLDABLE_OPS or not all(known.is_small for known in (*given, *outputs)):
        return outputs
    if all(known.data is not None for known in given):
        results = _evaluate(node, [None if known is None else known.data for known in inputs])
        return [info_from_value(result) for result in results]
    if not any(known.data is not None or known.partial is not None for known in given):
        return outputs
    if node.op in _DATA_MOVEMENT_OPS:
        return _fold_data_movement(node, inputs) or outputs
    if node.op in _ELEMENTWISE_OPS and all(
        k.dtype is not None and k.dtype.kind in "biuf" for k in given
    ):
        return [_fold_elementwise(node, given)]
    return outputs


def _evaluate(node: Node, arrays: Sequence[Array | None]) -> Sequence[Array]:
    with np.errstate(all="ignore"):
        return reference_operator(node)(*arrays)


def _fold_shape_or_size(node: Node, x: ValueInfo) -> ValueInfo:
    """Fold a Shape or a Size node, whose result may hold symbols."""
    int64 = np.dtype(np.int64)
    if node.op == "Shape":
        wanted = slice(node.attributes.get("start"), node.attributes.get("end"))
        return info_from_entries(np.array((x.shape or ())[wanted], object), int64)
    count = None if x.static_shape is None else math.prod(x.static_shape)
    return info_from_entries(np.array(count, object), int64)


def _fold_data_movement(node: Node, inputs: Sequence[ValueInfo | None]) -> list[ValueInfo] | None:
    """Fold an operator that only rearranges elements, or return None if that is not possible.

    The operator is run on the elements' serial numbers, to see where each one lands.
    """
    count = len(inputs) if node.op == "Concat" else 1
    moved = [known for known in inputs[:count] if known is not None]
    dtype = moved[0].dtype
    if dtype not in _LENGTH_DTYPES or any(k and k.data is None for k in inputs[count:]):
        return None
    elements: list[Any] = []
    numbered = []
    for known in moved:
        entries = np.asarray(known.entries)
        numbered.append(
            np.arange(len(elements), len(elements) + entries.size).reshape(entries.shape)
        )
        elements.extend(entries.flat)
    results = _evaluate(
        node, [*numbered, *(None if known is None else known.data for known in inputs[count:])]
    )
    table = np.array(elements, object)
    return [
        info_from_entries(np.array(table[result], object), np.dtype(dtype)) for result in results
    ]


def _fold_elementwise(node: Node, inputs: Sequence[ValueInfo]) -> ValueInfo:
    """Fold an elementwise operator whose operands are only partly known.

    The operator is run with 1 for each unknown. The elements that this touched are then worked out
    again, as symbols.
    """
    operands = [np.asarray(known.entries) for known in inputs]
    placeholders = [
        np.array([e if _is_number(e) else 1 for e in entries.flat], known.dtype).reshape(
            entries.shape
        )
        for known, entries in zip(inputs, operands, strict=True)
    ]
    [numbers] = _evaluate(node, placeholders)
    result = numbers.astype(object)
    broadcast = np.broadcast_arrays(*operands)
    for index in np.ndindex(result.shape):
        entries = [operand[index] for operand in broadcast]
        if not all(map(_is_number, entries)):
            result[index] = _fold_symbolic_element(node.op, entries, numbers.dtype)
    return info_from_entries(result, numbers.dtype)


def _is_number(entry: object) -> bool:
    return entry is not None and not isinstance(entry, str)


def _fold_symbolic_element(op: str, entries: list[Any], dtype: np.dtype[Any]) -> Any:
    """Compute one element that has a symbolic or unknown operand. None means unknown."""
    if op == "Where":
        return None if entries[0] is None else entries[1 if entries[0] else 2]
    if None in entries:
        return None
    if op in ("Abs", "Cast", "CastLike", "Ceil", "Floor", "Round"):
        return entries[0] if dtype in _LENGTH_DTYPES else None
    if len(entries) != 2:
        return None
    symbol, other = entries
    if _is_number(symbol) and op in ("Add", "Mul", "Equal"):
        symbol, other = other, symbol
    if op == "Equal":
        if symbol == other:
            return True
        return False if _is_number(other) and other < 0 else None  # no length is negative
    if _is_number(symbol) or not _is_number(other) or not float(other).is_integer():
        return None
    if op in ("Add", "Sub") and other == 0:
        return symbol
    if op == "Mul":
        return scale_symbol(symbol, Fraction(int(other)))
    if op == "Div" and (other == 1 or (other > 0 and dtype.kind in "iu")):
        return scale_symbol(symbol, Fraction(1, int(other)))
    return None
