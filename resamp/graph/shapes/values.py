"""What shape inference knows about a value: its dtype, its shape, and maybe its elements."""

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
# Each call returns a new symbol, for a length that is not known.
SymbolFactory = Callable[[], str]
# The contents of tensors up to this size are tracked, which is enough for any shape arithmetic.
MAX_FOLDED_ELEMENTS = 256
# The largest numerator or denominator that is written in a symbolic length such as 3*w//2.
_MAX_FORMULA_TERM = 64


@dataclass(frozen=True, eq=False)
class ValueInfo:
    """What is known about one value of a graph. None stands for "not known" throughout.

    ``data`` is set when every element is known. ``partial`` is an object array that is set when
    only some are: each entry is a number, the symbol of a length, or None.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[Length, ...] | None = None
    data: Array | None = None
    partial: Array | None = None
    # The type of a sequence, a map or an optional; None for a tensor.
    container: onnx.TypeProto | None = None

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape if every length in it is a number, else None."""
        if self.shape is None or any(isinstance(length, str) for length in self.shape):
            return None
        return tuple(map(int, self.shape))

    @property
    def is_small(self) -> bool:
        """Whether the shape is static, and small enough for the contents to be tracked."""
        lengths = self.static_shape
        return lengths is not None and math.prod(n or 1 for n in lengths) <= MAX_FOLDED_ELEMENTS

    @property
    def is_empty(self) -> bool:
        return self.shape is not None and 0 in self.shape

    @property
    def entries(self) -> Array | None:
        """The elements of a small tensor in the form of ``partial``. None for a large one."""
        if self.partial is not None or not self.is_small:
            return self.partial
        if self.data is not None:
            return self.data.astype(object)
        return np.full(self.static_shape or (), None, object)

    @property
    def scalar(self) -> Any:
        """The value of a tensor that has one known element, else None."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None

    def without_data(self) -> ValueInfo:
        """Return the same type and shape, with nothing known of the elements."""
        return ValueInfo(self.dtype, self.shape, container=self.container)


def info_from_value(value: Any) -> ValueInfo:
    """Describe an actual array or sequence of arrays. Only a small array keeps its data."""
    if isinstance(value, np.ndarray):
        return ValueInfo(
            value.dtype, value.shape, value if value.size <= MAX_FOLDED_ELEMENTS else None
        )
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        same = all(item.shape == value[0].shape for item in value)
        element = to_type_proto(ValueInfo(value[0].dtype, value[0].shape if same else None))
        return ValueInfo(container=element and helper.make_sequence_type_proto(element))
    return ValueInfo()


def info_from_entries(entries: Array, dtype: np.dtype[Any]) -> ValueInfo:
    """Describe a tensor from an object array of numbers, symbols and None."""
    if any(entry is None or isinstance(entry, str) for entry in entries.flat):
        return ValueInfo(dtype, entries.shape, partial=entries)
    return ValueInfo(dtype, entries.shape, entries.astype(dtype))


def info_from_type(proto: onnx.TypeProto | None, new_symbol: SymbolFactory) -> ValueInfo:
    """Describe a value from its declared type, with a new symbol for each unnamed length."""
    if proto is None or proto.WhichOneof("value") is None:
        return ValueInfo()
    if not proto.HasField("tensor_type"):
        return ValueInfo(container=proto)
    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return ValueInfo(dtype)
    return ValueInfo(dtype, tuple(_read_length(axis, new_symbol) for axis in tensor.shape.dim))


def _read_length(axis: onnx.TensorShapeProto.Dimension, new_symbol: SymbolFactory) -> Length:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return axis.dim_value
    # Some exporters write these for every dynamic length, without meaning that they are equal.
    return new_symbol() if axis.dim_param in ("", "?", "None", "-1") else axis.dim_param


def to_type_proto(known: ValueInfo) -> onnx.TypeProto | None:
    """Return the value's ONNX type, or None if even its dtype is unknown."""
    if known.dtype is None:
        return known.container
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(known.dtype), known.shape)


def merge_infos(one: ValueInfo, other: ValueInfo, new_symbol: SymbolFactory) -> ValueInfo:
    """Return what holds for a value that may be either. Unequal lengths get a new symbol."""
    if one.container is not None or other.container is not None:
        if one.container == other.container:
            return one.without_data()
        return ValueInfo(container=_without_shapes(one.container or other.container))
    dtype = other.dtype if one.dtype is None else one.dtype
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return ValueInfo(dtype)
    pairs = zip(one.shape, other.shape, strict=True)
    return ValueInfo(dtype, tuple(a if a == b else new_symbol() for a, b in pairs))


def _without_shapes(proto: onnx.TypeProto | None) -> onnx.TypeProto:
    """Copy a container's type without the shape of the tensors in it."""
    inner = copy = onnx.TypeProto()
    copy.CopyFrom(proto or copy)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return copy


def scale_symbol(symbol: str, scale: Fraction) -> str | None:
    """Write floor(symbol × scale) as a formula such as "3*w//2". None if it would not be simple."""
    if scale == 1:
        return symbol
    if (
        not symbol.isidentifier()
        or scale <= 0
        or max(scale.numerator, scale.denominator) > _MAX_FORMULA_TERM
    ):
        return None
    product = symbol if scale.numerator == 1 else f"{scale.numerator}*{symbol}"
    return product if scale.denominator == 1 else f"{product}//{scale.denominator}"
