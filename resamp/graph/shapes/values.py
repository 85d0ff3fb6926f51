"""What shape inference knows about a value."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
from onnx import helper

from resamp.core.arrays import Array
from resamp.graph.loading.tensors import dtype_of

# A length is a number or a symbol. Equal symbols are equal lengths.
Length = int | str
Fresh = Callable[[], str]
# The contents of tensors up to this many elements are followed: enough for any shape arithmetic.
SMALL = 256


@dataclass(frozen=True, eq=False)
class Known:
    """None stands for "not known" throughout.

    ``data`` is there when every element is known. ``partial`` is an object array, there when
    only some are: each entry is a number, the symbol of a length, or None.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[Length, ...] | None = None
    data: Array | None = None
    partial: Array | None = None
    # The type of a sequence, a map or an optional; None for a tensor.
    container: onnx.TypeProto | None = None

    @property
    def lengths(self) -> tuple[int, ...] | None:
        """The shape, when it has no symbol in it."""
        if self.shape is None or any(isinstance(length, str) for length in self.shape):
            return None
        return tuple(map(int, self.shape))

    @property
    def is_small(self) -> bool:
        lengths = self.lengths
        return lengths is not None and math.prod(n or 1 for n in lengths) <= SMALL

    @property
    def is_empty(self) -> bool:
        return self.shape is not None and 0 in self.shape

    @property
    def entries(self) -> Array | None:
        """The elements in the form of ``partial``, for any small tensor."""
        if self.partial is not None or not self.is_small:
            return self.partial
        if self.data is not None:
            return self.data.astype(object)
        return np.full(self.lengths or (), None, object)

    @property
    def only(self) -> Any:
        """The one element of a tensor that has one."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None

    def type_only(self) -> Known:
        return Known(self.dtype, self.shape, container=self.container)


def of_value(value: Any) -> Known:
    if isinstance(value, np.ndarray):
        return Known(value.dtype, value.shape, value if value.size <= SMALL else None)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        same = all(item.shape == value[0].shape for item in value)
        element = to_type(Known(value[0].dtype, value[0].shape if same else None))
        return Known(container=element and helper.make_sequence_type_proto(element))
    return Known()


def of_entries(entries: Array, dtype: np.dtype[Any]) -> Known:
    if any(entry is None or isinstance(entry, str) for entry in entries.flat):
        return Known(dtype, entries.shape, partial=entries)
    return Known(dtype, entries.shape, entries.astype(dtype))


def of_type(proto: onnx.TypeProto | None, fresh: Fresh) -> Known:
    if proto is None or proto.WhichOneof("value") is None:
        return Known()
    if not proto.HasField("tensor_type"):
        return Known(container=proto)
    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Known(dtype)
    return Known(dtype, tuple(_length(axis, fresh) for axis in tensor.shape.dim))


def _length(axis: onnx.TensorShapeProto.Dimension, fresh: Fresh) -> Length:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return axis.dim_value
    # Some exporters write these for every dynamic length, without meaning that they are equal.
    return fresh() if axis.dim_param in ("", "?", "None", "-1") else axis.dim_param


def to_type(known: Known) -> onnx.TypeProto | None:
    if known.dtype is None:
        return known.container
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(known.dtype), known.shape)


def merged(one: Known, other: Known, fresh: Fresh) -> Known:
    """What holds for a value that may be either."""
    if one.container is not None or other.container is not None:
        if one.container == other.container:
            return one.type_only()
        return Known(container=_without_shapes(one.container or other.container))
    dtype = other.dtype if one.dtype is None else one.dtype
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return Known(dtype)
    pairs = zip(one.shape, other.shape, strict=True)
    return Known(dtype, tuple(a if a == b else fresh() for a, b in pairs))


def _without_shapes(proto: onnx.TypeProto | None) -> onnx.TypeProto:
    inner = copy = onnx.TypeProto()
    copy.CopyFrom(proto or copy)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return copy


def scaled_symbol(symbol: str, scale: Fraction) -> str | None:
    """floor(symbol × scale) as a formula, where that reads well."""
    if scale == 1:
        return symbol
    if not symbol.isidentifier() or scale <= 0 or max(scale.numerator, scale.denominator) > 64:
        return None
    product = symbol if scale.numerator == 1 else f"{scale.numerator}*{symbol}"
    return product if scale.denominator == 1 else f"{product}//{scale.denominator}"
