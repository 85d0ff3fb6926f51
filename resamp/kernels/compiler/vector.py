"""Arithmetic on vectors for kernels, in generic LLVM IR that any CPU can run.

Vectors take ``+ - * / & | ^`` and comparisons, with a vector or a number on the right. Nothing is
reordered or fused unless it is written as ``multiply_add``, so a lane's result does not depend on
the vector's width. That is why the tail of a row gets the same bits as its body would.

An argument named ``like`` is a vector that only supplies a type.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, type_callable

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import I8, I32, MASK, VectorType, is_real
from resamp.kernels.compiler.emit import Builder, Value

# What the definition of a primitive returns: the result's Numba type, and the emitter.
TypedEmitter = tuple[types.Type, Callable[..., Any]]


def primitive(typer: Callable[..., TypedEmitter]) -> Any:
    """Define a function that kernels call, and that is implemented by emitting LLVM IR.

    The decorated function runs at compile time. It takes the Numba types of the arguments, and
    returns the result's type and an emitter. The emitter takes an IR builder and the arguments'
    LLVM values, and returns the result's value.
    """

    def numba_typer(typing_context: Any, *arg_types: types.Type) -> TypedEmitter:
        result, emitter = typer(*arg_types)

        def lower(
            context: BaseContext, builder: Builder, signature: Signature, packed: Sequence[Value]
        ) -> Value:
            value = emitter(
                builder, *(builder.extract_value(*packed, k) for k in range(len(arg_types)))
            )
            if isinstance(result, types.BaseTuple):
                return context.make_tuple(builder, result, value)
            return context.get_dummy_value() if result == types.none else value

        return result(types.StarArgTuple.from_types(arg_types)), lower

    numba_typer.__name__, numba_typer.__doc__ = typer.__name__, typer.__doc__
    return intrinsic(numba_typer)


def broadcast_operand(
    builder: Builder, value: Value, value_type: types.Type, like: VectorType
) -> Value:
    """Convert a number to a vector of the type ``like``. Return a vector unchanged."""
    if isinstance(value_type, VectorType):
        return value
    element = like.llvm.element
    if not is_real(like.element):
        value = builder.trunc(value, element)
    elif isinstance(value_type, types.Integer):
        value = builder.sitofp(value, element)
    elif value.type != element:
        value = (builder.fpext if like.element == "float64" else builder.fptrunc)(value, element)
    return emit.broadcast(builder, value, like.lanes)


def _define_operator(symbol: Any, emitter: Callable[..., Any], gives_mask: bool = False) -> None:
    """Define a binary operator with a vector on the left, and a vector or number on the right."""

    @type_callable(symbol)
    def declare(context: Any) -> Any:
        def typer(left: types.Type, right: types.Type) -> Any:
            if isinstance(left, VectorType) and (right == left or isinstance(right, types.Number)):
                return VectorType(MASK, left.lanes) if gives_mask else left

        return typer

    @lower_builtin(symbol, VectorType, types.Any)
    def lower(
        context: BaseContext, builder: Builder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        left, right = signature.args
        return emitter(
            builder, left.element, args[0], broadcast_operand(builder, args[1], right, left)
        )


def _arithmetic_emitter(name: str) -> Callable[..., Any]:
    def emitter(builder: Builder, element: str, left: Value, right: Value) -> Value:
        return getattr(builder, "f" + name if is_real(element) else name)(left, right)

    return emitter


def _comparison_emitter(comparison: str) -> Callable[..., Any]:
    def emitter(builder: Builder, element: str, left: Value, right: Value) -> Value:
        if is_real(element):  # as in Python, NaN differs from everything
            compare = builder.fcmp_unordered if comparison == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if element.startswith("int") else builder.icmp_unsigned
        return compare(comparison, left, right)

    return emitter


for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define_operator(getattr(operator, _name), _arithmetic_emitter(_name))
_define_operator(operator.truediv, _arithmetic_emitter("div"))
for _name, _comparison in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), _comparison_emitter(_comparison), gives_mask=True)


@primitive
def splat(number: types.Type, like: VectorType) -> TypedEmitter:
    """Make a vector of the type of ``like`` with the number in every lane."""
    return like, lambda builder, value, _: broadcast_operand(builder, value, number, like)


@primitive
def multiply_add(left: VectorType, right: types.Type, addend: types.Type) -> TypedEmitter:
    """Compute left × right + addend, with a single rounding if the CPU can fuse them."""

    def emitter(builder: Builder, a: Value, b: Value, c: Value) -> Value:
        b, c = (
            broadcast_operand(builder, b, right, left),
            broadcast_operand(builder, c, addend, left),
        )
        if not is_real(left.element):
            return builder.add(builder.mul(a, b), c)
        return emit.lanewise(builder, "fmuladd", a, b, c)

    return left, emitter


@primitive
def where(mask: VectorType, chosen: VectorType, otherwise: types.Type) -> TypedEmitter:
    """Take the lanes of ``chosen`` where the mask is set, and ``otherwise`` elsewhere."""

    def emitter(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
        return builder.select(condition, a, broadcast_operand(builder, b, otherwise, chosen))

    return chosen, emitter


def _clamp_one_side(comparison: str, vector: VectorType, bound: types.Type) -> TypedEmitter:
    """Keep the lanes for which the comparison with the bound holds, and set the rest to it."""

    def emitter(builder: Builder, value: Value, limit: Value) -> Value:
        limit = broadcast_operand(builder, limit, bound, vector)
        return builder.select(
            _comparison_emitter(comparison)(builder, vector.element, value, limit), value, limit
        )

    return vector, emitter


@primitive
def at_least(vector: VectorType, bound: types.Type) -> TypedEmitter:
    """Raise the lanes that are below the bound to it.

    NaN becomes the bound too, so an index that is made from the result is in range.
    """
    return _clamp_one_side(">", vector, bound)


@primitive
def at_most(vector: VectorType, bound: types.Type) -> TypedEmitter:
    """Lower the lanes that are above the bound to it. NaN becomes the bound too."""
    return _clamp_one_side("<", vector, bound)


@primitive
def floor(vector: VectorType) -> TypedEmitter:
    return vector, lambda builder, value: emit.lanewise(builder, "floor", value)


@primitive
def round_to_even(vector: VectorType) -> TypedEmitter:
    return vector, lambda builder, value: emit.lanewise(builder, "rint", value)


@primitive
def absolute(vector: VectorType) -> TypedEmitter:
    return vector, lambda builder, value: emit.lanewise(builder, "fabs", value)


@primitive
def convert(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Convert a vector to the element type of ``like``, as ``emit.convert`` does."""
    return like, lambda builder, value, _: emit.convert(
        builder, value, vector.element, like.element
    )


@primitive
def truncate(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Convert reals to the integers of ``like``. They must be whole, and known to be in range."""
    return like, lambda builder, value, _: builder.fptosi(value, like.llvm)


@primitive
def all_lanes(mask: VectorType) -> TypedEmitter:
    """Whether every lane of the mask is set."""

    def emitter(builder: Builder, value: Value) -> Value:
        bits = builder.bitcast(value, ir.IntType(mask.lanes))
        return builder.icmp_unsigned("==", bits, bits.type(-1))

    return types.boolean, emitter


@primitive
def lane_bits(mask: VectorType) -> TypedEmitter:
    """Turn a mask into an integer, in which bit k is set if lane k is."""
    return types.int64, lambda builder, value: builder.zext(
        builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64)
    )


@primitive
def lowest_bit(bits: types.Type) -> TypedEmitter:
    """The index of the lowest bit that is set. There must be one."""
    return types.int64, lambda builder, value: builder.cttz(value, ir.IntType(1)(1))


@primitive
def repeat_vector(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Repeat a vector until it has as many lanes as ``like``."""
    indices = [lane % vector.lanes for lane in range(like.lanes)]
    result = VectorType(vector.element, like.lanes)
    return result, lambda builder, value, _: emit.shuffle(builder, value, value, indices)


@primitive
def first_of_each_quad(vector: VectorType) -> TypedEmitter:
    """Copy the first of every four lanes over the rest: a b c d e f g h gives a a a a e e e e."""
    indices = [lane - lane % 4 for lane in range(vector.lanes)]
    return vector, lambda builder, value: emit.shuffle(builder, value, value, indices)


@primitive
def deinterleave(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Reorder x y z x y z ... as x x ... y y ... z z ..., each part as long as ``like``."""
    count = vector.lanes // like.lanes
    indices = [lane * count + part for part in range(count) for lane in range(like.lanes)]
    return vector, lambda builder, value, _: emit.shuffle(builder, value, value, indices)


@primitive
def split_vector(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Split a vector into a tuple of consecutive parts, each as long as ``like``."""
    lanes = like.lanes

    def emitter(builder: Builder, value: Value, _: Value) -> Value:
        starts = range(0, vector.lanes, lanes)
        return [emit.shuffle(builder, value, value, range(k, k + lanes)) for k in starts]

    return types.UniTuple(VectorType(vector.element, lanes), vector.lanes // lanes), emitter


# By the number of 32-bit lanes: the CPU feature that is needed, and its intrinsic.
_PERMUTES = {8: ("avx2", "llvm.x86.avx2.permd"), 16: ("avx512f", "llvm.x86.avx512.permvar.si.512")}
_PERMUTE_TWO = "llvm.x86.avx512.vpermi2var.d.512"


def _permute_words(target: Target, builder: Builder, tables: list[Value], indices: Value) -> Value:
    """Look up 32-bit lanes in one or two vectors, with the instructions of AVX2 or AVX-512."""
    lanes = indices.type.count
    if len(tables) == 2 and lanes == 16:
        return emit.call(builder, _PERMUTE_TWO, indices.type, tables[0], indices, tables[1])
    permuted = [emit.call(builder, _PERMUTES[lanes][1], indices.type, t, indices) for t in tables]
    in_second_table = builder.icmp_signed(">=", indices, emit.constant(indices, lanes))
    return builder.select(in_second_table, permuted[-1], permuted[0])


def _permute_bytes(target: Target, builder: Builder, tables: list[Value], indices: Value) -> Value:
    """Look up lanes in one or two 128-bit vectors, with the byte shuffles of SSSE3 or NEON."""
    byte_vector = ir.VectorType(I8, 16)
    if indices.type != byte_vector:  # turn each lane's index into those of its four bytes
        indices = builder.mul(indices, emit.constant(indices, 0x04040404))
        indices = builder.add(indices, emit.constant(indices, 0x03020100))
    *tables, indices = (builder.bitcast(each, byte_vector) for each in (*tables, indices))
    if target.has("neon"):
        return emit.call(
            builder, f"llvm.aarch64.neon.tbl{len(tables)}.v16i8", byte_vector, *tables, indices
        )
    permuted = [
        emit.call(builder, "llvm.x86.ssse3.pshuf.b.128", byte_vector, t, indices) for t in tables
    ]
    in_second_table = builder.icmp_signed(">", indices, emit.constant(indices, 15))
    return builder.select(in_second_table, permuted[-1], permuted[0])


def _permute_lane_by_lane(
    target: Target, builder: Builder, tables: list[Value], indices: Value
) -> Value:
    """Look up one lane at a time, for a CPU that has no suitable instruction."""
    values, result = emit.join(builder, tables), ir.Constant(indices.type, None)
    for lane in map(I32, range(indices.type.count)):
        value = builder.extract_element(values, builder.extract_element(indices, lane))
        result = builder.insert_element(result, value, lane)
    return result


def make_permute(target: Target) -> Any:
    """Make the primitive ``permute(vector, indices)`` from this target's instructions."""

    @primitive
    def permute(vector: VectorType, indices: VectorType) -> TypedEmitter:
        """Set lane k to vector[indices[k]]. The vector may be twice as long as the indices.

        LLVM makes scalar code of the generic form inside loops, so CPUs get their own instructions.
        """
        lanes, result = indices.lanes, VectorType(vector.element, indices.lanes)
        if lanes * indices.llvm.element.width == 128:
            emit_permute = _permute_bytes if target.can_permute else _permute_lane_by_lane
        else:
            emit_permute = (
                _permute_words if target.has(_PERMUTES[lanes][0]) else _permute_lane_by_lane
            )

        def emitter(builder: Builder, values: Value, index_values: Value) -> Value:
            values = builder.bitcast(values, ir.VectorType(indices.llvm.element, vector.lanes))
            tables = [
                emit.shuffle(builder, values, values, range(start, start + lanes))
                for start in range(0, vector.lanes, lanes)
            ]
            return builder.bitcast(emit_permute(target, builder, tables, index_values), result.llvm)

        return result, emitter

    return permute


@primitive
def permute_halves(low: VectorType, high: VectorType, indices: VectorType) -> TypedEmitter:
    """Permute two vectors of four 32-bit lanes, each by its half of the indices, and join them.

    This needs AVX.
    """
    result, floats = VectorType(low.element, 8), VectorType("float32", 8).llvm

    def emitter(builder: Builder, first: Value, second: Value, index_values: Value) -> Value:
        both = builder.bitcast(emit.join(builder, [first, second]), floats)
        both = emit.call(builder, "llvm.x86.avx.vpermilvar.ps.256", floats, both, index_values)
        return builder.bitcast(both, result.llvm)

    return result, emitter
