"""Operators on vectors, for Python code that emits LLVM IR directly.

A function that Numba compiles has a fixed number of variables. But the load and store stages work
on any number of samples, of any type. So they are written as plain Python that runs while a kernel
is being compiled, and each operator on ``Lanes`` emits one instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import MASK, is_real, storage_size, storage_type

Operand: TypeAlias = "Lanes | float"
_16_BIT_FLOATS = ("float16", "bfloat16")


class Lanes:
    """An LLVM vector and its element type. The right side of an operator is cast to that type.

    Comparisons give masks, which are vectors of one-bit lanes.
    """

    def __init__(self, builder: emit.Builder, value: emit.Value, element: str) -> None:
        self.builder, self.value, self.element = builder, value, element

    @property
    def count(self) -> int:
        return self.value.type.count

    @property
    def is_float(self) -> bool:
        return is_real(self.element) or self.element in _16_BIT_FLOATS

    def _with_value(self, value: emit.Value, element: str | None = None) -> Lanes:
        """Wrap another LLVM value, which has this element type unless another is given."""
        return Lanes(self.builder, value, element or self.element)

    def coerce(self, other: Operand) -> Lanes:
        """Convert a number, or another vector, to a vector of this type."""
        if isinstance(other, Lanes):
            return other.cast(self.element)
        number = float(other) if is_real(self.element) else other
        return self._with_value(emit.constant(self.value, number))

    def _binary(self, for_integers: str, for_reals: str, other: Operand) -> Lanes:
        """Emit the instruction with the first name for integers, or the second for reals."""
        instruction = getattr(self.builder, for_reals if is_real(self.element) else for_integers)
        return self._with_value(instruction(self.value, self.coerce(other).value))

    def __add__(self, other: Operand) -> Lanes:
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.coerce(other) - self

    def __mul__(self, other: Operand) -> Lanes:
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self._binary("", "fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.coerce(other) / self

    def __and__(self, other: Operand) -> Lanes:
        return self._binary("and_", "", other)

    def __or__(self, other: Operand) -> Lanes:
        return self._binary("or_", "", other)

    def __xor__(self, other: Operand) -> Lanes:
        return self._binary("xor", "", other)

    def __invert__(self) -> Lanes:
        return self._with_value(self.builder.not_(self.value))

    def __lshift__(self, bits: Operand) -> Lanes:
        return self._binary("shl", "", bits)

    def __rshift__(self, bits: Operand) -> Lanes:
        return self._binary("ashr" if self.element.startswith("int") else "lshr", "", bits)

    def __abs__(self) -> Lanes:
        return self._with_value(emit.lanewise(self.builder, "fabs", self.value))

    def _compare(self, comparison: str, other: Operand) -> Lanes:
        if self.element in _16_BIT_FLOATS:
            return self.cast("float32")._compare(comparison, other)
        if is_real(self.element):
            compare = self.builder.fcmp_ordered
        elif self.element.startswith("int"):
            compare = self.builder.icmp_signed
        else:
            compare = self.builder.icmp_unsigned
        return self._with_value(compare(comparison, self.value, self.coerce(other).value), MASK)

    def __lt__(self, other: Operand) -> Lanes:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Lanes:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Lanes:
        return self._compare("==", other)

    def is_nan(self) -> Lanes:
        return ~self.equals(self)

    def replace_where(self, mask: Lanes, other: Operand) -> Lanes:
        """Take the lanes of ``other`` where the mask is set, and keep these lanes elsewhere."""
        return self._with_value(
            self.builder.select(mask.value, self.coerce(other).value, self.value)
        )

    def replace_where_rare(self, mask: Lanes, make_other: Callable[[], Lanes]) -> Lanes:
        """Like ``replace_where``, but compute the other values only if some lane needs them."""
        builder, usual_block = self.builder, self.builder.block
        bits = mask.bit_mask()
        with builder.if_then(builder.icmp_unsigned("!=", bits, bits.type(0)), likely=False):
            replaced, rare_block = self.replace_where(mask, make_other()), builder.block
        result = builder.phi(self.value.type)
        result.add_incoming(self.value, usual_block)
        result.add_incoming(replaced.value, rare_block)
        return self._with_value(result)

    def at_least(self, bound: Operand) -> Lanes:
        """Raise the lanes that are below the bound to it. NaN stays NaN."""
        return self.replace_where(self < bound, bound)

    def at_most(self, bound: Operand) -> Lanes:
        """Lower the lanes that are above the bound to it. NaN stays NaN."""
        return self.replace_where(self > bound, bound)

    def multiply_add(self, factor: Operand, addend: Operand) -> Lanes:
        """Compute self × factor + addend, with a single rounding if the CPU can fuse them."""
        operands = self.value, self.coerce(factor).value, self.coerce(addend).value
        return self._with_value(emit.lanewise(self.builder, "fmuladd", *operands))

    def sqrt(self) -> Lanes:
        return self._with_value(emit.lanewise(self.builder, "sqrt", self.value))

    def with_sign_of(self, other: Lanes) -> Lanes:
        return self._with_value(emit.lanewise(self.builder, "copysign", self.value, other.value))

    def view(self, element: str) -> Lanes:
        """Reinterpret the bits as another element of the same size."""
        return self._with_value(
            self.builder.bitcast(self.value, emit.vector_like(self.value, storage_type(element))),
            element,
        )

    def view_as_wider(self, element: str) -> Lanes:
        """Reinterpret the bits as fewer integers of a greater size."""
        vector_type = emit.vector_of(
            element, self.count * self._element_size // storage_size(element)
        )
        return self._with_value(self.builder.bitcast(self.value, vector_type), element)

    def bit_mask(self) -> emit.Value:
        """Turn a mask into a 64-bit scalar, in which bit k is set if lane k is."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.count))
        return self.builder.zext(bits, ir.IntType(64))

    def cast_unchecked(self, element: str) -> Lanes:
        """Convert to another element type with no check of the range.

        An integer that is narrowed keeps its low bits.
        """
        if (
            not (self.is_float or "float" in element)
            and storage_size(element) == self._element_size
        ):
            return self.view(element)
        return self._with_value(
            emit.convert(self.builder, self.value, self.element, element), element
        )

    def cast(self, element: str) -> Lanes:
        """Convert to another element type, as ``core.dtypes.convert`` does.

        To an integer, halves round to even, overflow saturates and NaN becomes 0.
        """
        if element == self.element:
            return self
        if self.element in _16_BIT_FLOATS:
            return self.cast_unchecked("float32").cast(element)
        if element in _16_BIT_FLOATS and self.element == "float64":
            return self._round_to_odd().cast_unchecked(element)
        if "float" in element:
            return self.cast_unchecked(element)
        limits = np.iinfo(element)
        if not self.is_float:
            source_limits = np.iinfo(self.element)
            clamped = self.at_least(max(source_limits.min, limits.min)).at_most(
                min(source_limits.max, limits.max)
            )
            return clamped.cast_unchecked(element)
        if limits.bits > 16:
            double = self.cast_unchecked("float64")
            return double.replace_where(double.is_nan(), 0).cast_unchecked(element)
        clamped = self.replace_where(self.is_nan(), 0) if limits.min else self
        clamped = clamped.replace_where(~(clamped > limits.min), limits.min).at_most(limits.max)
        return clamped._round_to_int32().cast_unchecked(element)

    @property
    def _element_size(self) -> int:
        return storage_size(self.element)

    def _round_to_int32(self) -> Lanes:
        """Round reals to int32, half to even. They must be within the range of int32."""
        if self.element == "float32":
            return self._with_value(emit.round_to_int32(self.builder, self.value), "int32")
        # Near this number float64 values are 1 apart, so the sum's low bits are the rounded value.
        return (self + 1.5 * 2.0**52).view("int64").cast_unchecked("int32")

    def _round_to_odd(self) -> Lanes:
        """Round float64 to float32, setting the lowest bit of each result that is inexact.

        Rounding that to a 16-bit float gives the same as rounding the float64 directly would.
        """
        single = self.cast_unchecked("float32")
        back, bits = single.cast_unchecked("float64"), single.view("int32")
        toward_zero = bits.replace_where(abs(back) > abs(self), bits - 1)
        return toward_zero.replace_where((back < self) | (back > self), toward_zero | 1).view(
            "float32"
        )


def read_lanes(builder: emit.Builder, pointer: emit.Value, element: str, count: int) -> Lanes:
    """Load a vector of ``count`` elements from an address."""
    return Lanes(
        builder, emit.read(builder, pointer, ir.VectorType(storage_type(element), count)), element
    )


def join(parts: Sequence[Lanes]) -> Lanes:
    """Concatenate vectors of one type, and pad with vectors of zeros to a power of two of them.

    LLVM would take a vector of any other length apart into scalars.
    """
    first = parts[0]
    zeros = [ir.Constant(first.value.type, None)] * (next_power_of_two(len(parts)) - len(parts))
    joined = emit.join(first.builder, [part.value for part in parts] + zeros)
    return Lanes(first.builder, joined, first.element)


def select_lanes(vector: Lanes, indices: Sequence[int]) -> Lanes:
    """Make a vector of the lanes at these constant indices."""
    picked = emit.shuffle(vector.builder, vector.value, vector.value, indices)
    return Lanes(vector.builder, picked, vector.element)


def split(vector: Lanes, parts: int, count: int) -> list[Lanes]:
    """Cut the first ``parts`` vectors, of ``count`` lanes each, out of a joined one."""
    return [select_lanes(vector, range(k * count, (k + 1) * count)) for k in range(parts)]


def next_power_of_two(parts: int) -> int:
    """The least power of two that is at least ``parts``: the number that ``join`` pads to."""
    return 1 << (parts - 1).bit_length()
