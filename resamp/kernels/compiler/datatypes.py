"""The three types that kernels add to Numba: vectors, raw pointers and records.

Element types are named by strings, as in NumPy. A "real" is a float32 or a float64. In a kernel,
``pointer + n`` moves on by n elements and ``pointer[n]`` reads or writes one, with no bounds check.
``record + n`` moves on by n records, and ``record.field`` reads a field.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.imputils import lower_constant
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

from resamp.kernels.compiler import records

# For annotations in kernels, which only document: Numba infers the real types.
Vector = Any
Pointer = Any

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
MASK = "mask"  # the one-bit element of a comparison's result
CACHE_LINE_BYTES = 64  # bytes in a cache line


def storage_type(element: str) -> ir.Type:
    """The LLVM type that stores an element. 16-bit floats are stored as their bits."""
    named = {"float32": F32, "float64": F64, MASK: ir.IntType(1)}
    return named.get(element) or ir.IntType(8 * storage_size(element))


def storage_size(element: str) -> int:
    """The size of an element in bytes, from the bits in its name: 2 for "uint16"."""
    return int(element.lstrip("abdefilnotux")) // 8


def is_real(element: str) -> bool:
    """Whether an element is a float that the CPU computes with, which 16-bit floats are not."""
    return element in ("float32", "float64")


class VectorType(types.Type):
    """Numba's type for a SIMD vector of ``lanes`` elements."""

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.llvm = ir.VectorType(storage_type(element), lanes)
        super().__init__(f"{element}x{lanes}")


class PointerType(types.Type):
    """Numba's type for a raw pointer to elements."""

    def __init__(self, element: str) -> None:
        self.element = element
        self.llvm = storage_type(element).as_pointer()
        super().__init__(f"{element}_pointer")


class RecordType(types.Type):
    """Numba's type for a pointer to a record (see ``compiler.records``).

    ``real`` is the element type of the record's ``Reals`` fields.
    """

    def __init__(self, record: type, real: str = "float32") -> None:
        self.record, self.real = record, real
        self.llvm = I64.as_pointer()
        super().__init__(f"{record.__name__}_{real}")

    def field(self, name: str) -> tuple[int, types.Type]:
        """A field's position in words, and its type."""
        position, kind = records.field_layout(self.record)[name]
        if kind in records.RECORDS:
            return position, RecordType(records.RECORDS[kind], self.real)
        if kind in ("int", "float"):
            return position, types.int64 if kind == "int" else types.float64
        return position, PointerType(self.real if kind == "real" else kind)


@register_model(VectorType)
@register_model(PointerType)
@register_model(RecordType)
class _DataModel(models.PrimitiveModel):
    """Tells Numba that each of our types is a single LLVM value."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.llvm)


@dataclass(frozen=True)
class Zeros:
    """A constant vector of zeros. Primitives take one as ``like``, to learn which type is wanted.

    Any number of lanes will do: LLVM spreads a wide vector over several registers.
    """

    element: str
    lanes: int


@typeof_impl.register(Zeros)
def _typeof_zeros(value: Zeros, context: Any) -> VectorType:
    return VectorType(value.element, value.lanes)


@lower_constant(VectorType)
def _lower_zeros(
    context: BaseContext, builder: ir.IRBuilder, kind: VectorType, value: Zeros
) -> ir.Value:
    return ir.Constant(kind.llvm, None)


@infer_getattr
class _RecordFields(AttributeTemplate):
    """Gives Numba the type of ``record.field``."""

    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> types.Type:  # type: ignore[override]
        return record.field(name)[1]


@lower_getattr_generic(RecordType)
def _lower_field(
    context: BaseContext, builder: ir.IRBuilder, record: RecordType, words: ir.Value, name: str
) -> ir.Value:
    position, kind = record.field(name)
    address = builder.gep(words, [I64(position)])
    value = builder.load(builder.bitcast(address, context.get_value_type(kind).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # records never change
    return value


def _scalar_type(pointer: PointerType) -> types.Type:
    """The type of ``pointer[n]``. All integers are int64, so that index arithmetic has one type."""
    return getattr(types, pointer.element) if is_real(pointer.element) else types.int64


# Each operator has a function that gives Numba its type, and one that emits its LLVM IR.


@type_callable(operator.add)
@type_callable(operator.iadd)
def _type_advance(context: Any) -> Any:
    def typer(pointer: types.Type, count: types.Type) -> Any:
        if isinstance(pointer, PointerType | RecordType) and isinstance(count, types.Integer):
            return pointer(pointer, types.int64)

    return typer


@lower_builtin(operator.add, PointerType, types.Integer)
@lower_builtin(operator.iadd, PointerType, types.Integer)
def _lower_advance(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    return builder.gep(args[0], [args[1]])


@lower_builtin(operator.add, RecordType, types.Integer)
def _lower_next_record(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    words = len(records.field_layout(signature.args[0].record))
    return builder.gep(args[0], [builder.mul(args[1], I64(words))])


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(pointer: types.Type, index: types.Type) -> Any:
        if isinstance(pointer, PointerType) and isinstance(index, types.Integer):
            return _scalar_type(pointer)(pointer, types.int64)

    return typer


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _lower_getitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    element = signature.args[0].element
    value = builder.load(builder.gep(args[0], [args[1]]), align=1)
    if is_real(element):
        return value
    return (builder.sext if element.startswith("int") else builder.zext)(value, I64)


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    def typer(pointer: types.Type, index: types.Type, value: types.Type) -> Any:
        if isinstance(pointer, PointerType):
            return types.none(pointer, types.int64, _scalar_type(pointer))

    return typer


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Number)
def _lower_setitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    element = signature.args[0].element
    value = args[2] if is_real(element) else builder.trunc(args[2], storage_type(element))
    builder.store(value, builder.gep(args[0], [args[1]]), align=1)
    return context.get_dummy_value()
