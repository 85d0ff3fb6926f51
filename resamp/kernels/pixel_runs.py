"""Sampling pixels, whose channels lie side by side in memory, in vectors of one channel each.

Sums always have four such vectors end to end, since LLVM takes three apart into scalars.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types

from resamp.kernels import emit
from resamp.kernels.datatypes import I32, I64, PointerType, VectorType, storage, storage_size
from resamp.kernels.memory import _assembled, _at_offsets, _move
from resamp.kernels.sample_records import BLOCK_POINTS
from resamp.kernels.vector import Typed, operation


def _halves(builder: Any, base: Any, table: Any, lanes: int) -> list[Any]:
    """Of the eight bytes at each offset, the first four and the last four."""
    loaded = _at_offsets(builder, base, table, range(lanes), ir.DoubleType())
    # They are dealt two by two into two registers, so that no shuffle crosses a 128-bit block.
    order = [k for half in (0, 2) for start in range(half, lanes, 4) for k in (start, start + 1)]
    both = _assembled(builder, [loaded[k] for k in order])
    both = builder.bitcast(both, ir.VectorType(I32, 2 * lanes))
    picks = [[2 * order.index(lane) + side for lane in range(lanes)] for side in (0, 1)]
    return [emit.shuffle(builder, both, both, pick) for pick in picks]


def _field(builder: Any, words: Any, at: int, element: str) -> Any:
    """The element at this byte of each word, as a float32."""
    bits, reals = 8 * storage_size(element), emit.like(words, ir.FloatType())
    if element == "float32":
        return builder.bitcast(words, reals)
    top = builder.shl(words, emit.constant(words, 32 - bits - 8 * at))
    shift = builder.ashr if element.startswith("int") else builder.lshr
    return builder.sitofp(shift(top, emit.constant(words, 32 - bits)), reals)


def pixel_sums(lanes: int, channels: int, taps: int) -> Any:
    """The sums of ``kernels.sample``, in its order."""
    reals = ir.VectorType(ir.FloatType(), lanes)
    zero = ir.Constant(reals, None)

    @operation
    def sum_windows(source: PointerType, *_: Any) -> Typed:
        size = storage_size(source.element)
        length = size * channels * taps

        def read_row(builder: Any, row: Any, offsets: Any, is_top: bool) -> Iterator[Any]:
            """A run of under eight bytes is read with its neighbours towards the other row."""
            loaded = {}
            for at in range(0, length, size):
                start = 0 if length < 8 and is_top else min(at - at % 8, length - 8)
                if start not in loaded:
                    loaded[start] = _halves(
                        builder, _move(builder, row, I64(start)), offsets, lanes
                    )
                half, within = divmod(at - start, 4)
                yield _field(builder, loaded[start][half], within, source.element)

        def emitter(builder: Any, base: Any, offsets: Any, weights: Any, steps: Any, _: Any) -> Any:
            def added(totals: list[Any], values: Iterable[Any], tap: int) -> list[Any]:
                weight = emit.read(builder, builder.gep(weights, [I64(tap * BLOCK_POINTS)]), reals)
                if source.element == "float32":  # a tap of weight zero must not spread NaN
                    counts = builder.fcmp_unordered("!=", weight, zero)
                    values = (builder.select(counts, value, zero) for value in values)
                pairs = zip(values, totals, strict=True)
                return [emit.lanewise(builder, "fmuladd", v, weight, total) for v, total in pairs]

            columns, totals = [zero] * (channels * taps), [zero] * channels
            for tap in range(taps, 2 * taps):
                row = _move(builder, base, builder.load(builder.gep(steps, [I64(tap)])))
                columns = added(columns, read_row(builder, row, offsets, tap == taps), tap)
            for tap in range(taps):
                totals = added(totals, columns[tap * channels : (tap + 1) * channels], tap)
            return emit.join(builder, totals + [zero] * (4 - channels))

        return VectorType("float32", 4 * lanes), emitter

    return sum_windows


def pixel_store(lanes: int, channels: int, overshoots: bool) -> Any:
    words = ir.VectorType(I32, lanes)

    def as_bytes(builder: Any, sums: Any) -> Any:
        """Bytes move slowly between registers, so each pixel is put together in a word."""
        pixels = ir.Constant(words, None)
        for k in range(channels):
            part = emit.shuffle(builder, sums, sums, range(k * lanes, (k + 1) * lanes))
            name = f"llvm.lrint.{emit.suffix(words)}.{emit.suffix(part.type)}"
            part = emit.call(builder, name, words, part)
            for limit, bound in (("smax", 0), ("smin", 255)) if overshoots else ():
                part = emit.lanewise(builder, limit, part, emit.constant(part, bound))
            pixels = builder.or_(pixels, builder.shl(part, emit.constant(part, 8 * k)))
        return builder.bitcast(pixels, ir.VectorType(storage("uint8"), 4 * lanes))

    @operation
    def store_pixels(pointer: PointerType, _: VectorType) -> Typed:
        def emitter(builder: Any, address: Any, sums: Any) -> None:
            if pointer.element == "uint8":
                value, by_pixel, by_channel = as_bytes(builder, sums), 4, 1
            else:
                value = emit.convert(builder, sums, "float32", pointer.element)
                by_pixel, by_channel = 1, lanes
            picks = [n * by_pixel + k * by_channel for n in range(lanes) for k in range(channels)]
            emit.write(builder, address, emit.shuffle(builder, value, value, picks))

        return types.none, emitter

    return store_pixels


@operation
def narrowed(vector: VectorType, like: VectorType) -> Typed:
    """The low bits of each integer, as the other's elements."""
    result = VectorType(like.element, vector.lanes)
    return result, lambda builder, value, _: builder.trunc(value, result.llvm)
