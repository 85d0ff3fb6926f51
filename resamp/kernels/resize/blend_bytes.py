"""The vertical pass in integers, for uint8 rows whose weights are multiples of one unit.

Integers are the faster way to sum bytes: x86 multiplies 16-bit lanes and adds neighbouring products
in one instruction. Two rows are interleaved so that those neighbours are two taps:

    row a      a0 a1 a2 ...        interleaved   a0 b0 | a1 b1 | a2 b2 ...
    row b      b0 b1 b2 ...        weights       wa wb | wa wb | wa wb ...

The sums are exact until they are converted to float32 and multiplied by the unit. The kernel takes
the arguments of those in ``resize.blend``.
"""

from typing import Any

from llvmlite import ir

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import (
    I8,
    I16,
    I32,
    Pointer,
    PointerType,
    Vector,
    VectorType,
    Zeros,
)
from resamp.kernels.compiler.memory import add_bytes, cast_pointer, prefetch_l2, store
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.vector import TypedEmitter, convert, primitive

INT32 = Zeros("int32", 1)
INT16 = Zeros("int16", 1)
_PMADDWD_BY_LANES = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}


def _interleave(
    builder: emit.Builder, first: emit.Value, second: emit.Value, upper: bool
) -> emit.Value:
    """Interleave the lower or the upper halves of each 16-byte block of two vectors."""
    picks = emit.interleave_indices(first.type.count, 16, 1, upper)
    return emit.shuffle(builder, first, second, picks)


def _make_add_pair(native_lanes: int) -> Any:
    """Make the x86 operation that adds two taps, for registers of so many 32-bit lanes."""

    @primitive
    def add_pair(
        total: VectorType, first: PointerType, second: PointerType, pair: Any
    ) -> TypedEmitter:
        """Return total + first × wa + second × wb, where ``pair`` holds the two weights.

        The lanes are out of order until ``restore_lane_order``.
        """

        def emitter(
            builder: emit.Builder,
            sums: emit.Value,
            a: emit.Value,
            b: emit.Value,
            weights: emit.Value,
        ) -> emit.Value:
            row = ir.VectorType(I8, total.lanes)
            a, b = emit.read(builder, a, row), emit.read(builder, b, row)
            weights = emit.broadcast(builder, builder.trunc(weights, I32), native_lanes)
            weights = builder.bitcast(weights, ir.VectorType(I16, 2 * native_lanes))
            result = ir.VectorType(I32, native_lanes)
            products = []
            for both in (_interleave(builder, a, b, False), _interleave(builder, a, b, True)):
                for upper in (False, True):
                    widened = _interleave(builder, both, ir.Constant(row, None), upper)
                    for start in range(0, total.lanes, 4 * native_lanes):
                        picks = range(start, start + 4 * native_lanes)
                        part = emit.shuffle(builder, widened, widened, picks)
                        part = builder.bitcast(part, weights.type)
                        name = _PMADDWD_BY_LANES[native_lanes]
                        products.append(emit.call(builder, name, result, part, weights))
            return builder.add(sums, emit.join(builder, products))

        return total, emitter

    return add_pair


@primitive
def restore_lane_order(total: VectorType) -> TypedEmitter:
    """Put the sums of ``add_pair`` in the order of the row.

    Interleaving works within blocks of 16 bytes, and sends each quarter of a block to a different
    quarter of the sums.
    """
    quarter = total.lanes // 4
    picks = [k % 16 // 4 * quarter + k // 16 * 4 + k % 4 for k in range(total.lanes)]
    return total, lambda builder, sums: emit.shuffle(builder, sums, sums, picks)


@primitive
def add_pair_neon(
    total: VectorType, first: PointerType, second: PointerType, pair: Any
) -> TypedEmitter:
    """Do as ``add_pair`` on Arm, whose widening multiply-add leaves the lanes in order."""

    def emitter(
        builder: emit.Builder, sums: emit.Value, a: emit.Value, b: emit.Value, weights: emit.Value
    ) -> emit.Value:
        for row, shift in ((a, 0), (b, 16)):
            values = builder.zext(emit.read(builder, row, emit.vector_like(sums, I8)), sums.type)
            weight = builder.trunc(builder.lshr(weights, weights.type(shift)), I16)
            weight = builder.sext(emit.broadcast(builder, weight, total.lanes), sums.type)
            sums = builder.add(sums, builder.mul(values, weight))
        return sums

    return total, emitter


@inline_function
def keep_lane_order(total: Vector) -> Vector:
    return total


def rows(target: Target) -> Entry:
    """Build the kernel.

    Each output's weights are 32-bit words: the unit as a float32, and then pairs of int16.
    """
    lanes = 32 if target.vector_bytes == 16 else 64
    zero, reals = Zeros("int32", lanes), Zeros("float32", lanes)
    native_lanes = 16 if target.has("avx512bw") else 8 if target.has("avx2") else 4
    add_pair, restore_order = _make_add_pair(native_lanes), restore_lane_order
    if target.has("neon"):
        add_pair, restore_order = add_pair_neon, keep_lane_order

    @inline_function
    def blend_row(taps: Taps, index: int, out: Pointer, source: Pointer, length: int) -> None:
        offsets = taps.offsets + index * taps.width
        words = taps.weights + index * taps.width
        unit = words[0]
        pairs = cast_pointer(words + 1, INT32)
        count = taps.counts[index]
        start = 0
        while length >= lanes and start < length:
            start = min(start, length - lanes)
            total = zero
            tap = 0
            while tap < count:
                first = source + (start + offsets[tap])
                second = source + (start + offsets[tap + 1])
                prefetch_l2(first + taps.source_ahead)
                prefetch_l2(second + taps.source_ahead)
                total = add_pair(total, first, second, pairs[tap >> 1])
                tap += 2
            store(out + start, convert(restore_order(total), reals) * unit)
            start += lanes
        weights = cast_pointer(pairs, INT16)
        for position in range(start, length):  # a row shorter than one vector
            exact = 0
            for tap in range(count):
                exact += source[position + offsets[tap]] * weights[tap]
            out[position] = exact
            out[position] *= unit

    @entry(Taps, int, int, "float32", int, "uint8", int)
    def blend(
        taps: Taps, first: int, last: int, out: Pointer, stride: int, source: Pointer, length: int
    ) -> None:
        while first < last:
            blend_row(taps, first, out, source, length)
            first, out = first + 1, add_bytes(out, stride)

    return blend
