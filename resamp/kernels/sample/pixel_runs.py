"""Reading windows whose rows are contiguous, eight bytes at a time.

The result is a vector of points for each tap of each channel. The sums of three channels are padded
with a fourth, since LLVM would otherwise take them apart into scalars.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import (
    F32,
    F64,
    I32,
    I64,
    PointerType,
    VectorType,
    storage_size,
    storage_type,
)
from resamp.kernels.compiler.memory import build_vector, emit_add_bytes
from resamp.kernels.compiler.vector import TypedEmitter, primitive
from resamp.kernels.sample.sample_records import BLOCK_POINTS


def read_word_pairs(
    builder: emit.Builder, rows: list[Any], offset_table: emit.Value, lanes: int
) -> list[list[Any]]:
    """Emit loads of eight bytes at each of ``lanes`` offsets, from each of several rows.

    For each row, return two vectors of 32-bit words: the first halves, and the second halves.
    """
    pairs: list[list[Any]] = [[] for _ in rows]
    for start in range(0, lanes, 2):  # each offset serves all rows before it can be spilled
        offsets = [builder.load(builder.gep(offset_table, [I64(start + k)])) for k in (0, 1)]
        for row, row_pairs in zip(rows, pairs, strict=True):
            loaded = [
                emit.read(builder, emit_add_bytes(builder, row, offset), F64) for offset in offsets
            ]
            row_pairs.append(build_vector(builder, loaded))
    # Pairs are dealt into two registers, so that no shuffle crosses a 128-bit block.
    picks = [
        [lane - lane % 4 + lane % 2 * 2 + lane // 2 % 2 * lanes + side for lane in range(lanes)]
        for side in (0, 1)
    ]
    words = ir.VectorType(I32, lanes)
    dealt = [
        [builder.bitcast(emit.join(builder, row_pairs[k::2]), words) for k in (0, 1)]
        for row_pairs in pairs
    ]
    return [[emit.shuffle(builder, a, b, pick) for pick in picks] for a, b in dealt]


def _read_window_rows(
    builder: emit.Builder, window: Any, element: str, rank: int, taps: int, run: int, lanes: int
) -> Iterator[list[Any]]:
    """Yield each row of the windows, y fastest, as a vector of words for each of ``run`` elements.

    ``window`` is the source, the windows' offsets and the taps' offsets. A run of under eight bytes
    is read together with the bytes next to it on the side of the window's other rows, so that no
    load leaves the array.
    """
    base, offsets, tap_offsets = window
    size, rows = storage_size(element), [base]
    for axis in range(1, rank):
        moves = [
            builder.load(builder.gep(tap_offsets, [I64(axis * taps + k)])) for k in range(1, taps)
        ]
        rows = rows + [emit_add_bytes(builder, row, distance) for distance in moves for row in rows]
    length, shift = size * run, builder.ashr if element.startswith("int") else builder.lshr

    def start(row: int, at: int) -> int:
        return 0 if length < 8 and row % taps == 0 else min(at - at % 8, length - 8)

    rows_at_once = len(rows) if length <= 8 else 1  # longer runs would fill the registers
    for first in range(0, len(rows), rows_at_once):
        group = range(first, first + rows_at_once)
        loads = [(row, start(row, at)) for row in group for at in range(0, length, 8)]
        starts = [emit_add_bytes(builder, rows[row], I64(at)) for row, at in loads]
        halves = dict(zip(loads, read_word_pairs(builder, starts, offsets, lanes), strict=True))
        for row in group:
            fields = []
            for at in range(0, length, size):
                half, within = divmod(at - start(row, at), 4)
                words = halves[row, start(row, at)][half]
                top = builder.shl(words, emit.constant(words, 32 - 8 * (size + within)))
                fields.append(shift(top, emit.constant(words, 32 - 8 * size)))
            yield fields


def make_run_sums(lanes: int, rank: int, taps: int, channels: int, is_nan_safe: bool) -> Any:
    """Make the operation that sums a vector of windows, in the order that ``sample.sample`` gives.

    With ``is_nan_safe``, a tap of weight zero does not spread NaN.
    """
    reals = ir.VectorType(F32, lanes)
    zero = ir.Constant(reals, None)
    padded_channels = 4 if channels == 3 else channels

    @primitive
    def sum_windows(source: PointerType, *_: Any) -> TypedEmitter:
        is_real = source.element == "float32"

        def emitter(
            builder: emit.Builder,
            base: emit.Value,
            offsets: emit.Value,
            weights: emit.Value,
            tap_offsets: emit.Value,
            *_: emit.Value,
        ) -> emit.Value:
            def add_tap(totals: list[Any], values: list[Any], tap: int) -> list[Any]:
                weight = emit.read(builder, builder.gep(weights, [I64(tap * BLOCK_POINTS)]), reals)
                if is_real and is_nan_safe:
                    has_weight = builder.fcmp_unordered("!=", weight, zero)
                    values = [builder.select(has_weight, value, zero) for value in values]
                pairs = zip(values, totals, strict=True)
                return [emit.lanewise(builder, "fmuladd", v, weight, total) for v, total in pairs]

            def sum_along(axis: int) -> list[Any]:
                if not axis:
                    as_real = builder.bitcast if is_real else builder.sitofp
                    return [as_real(words, reals) for words in next(rows)]
                totals = [zero] * run
                for tap in range(taps):
                    totals = add_tap(totals, sum_along(axis - 1), axis * taps + tap)
                return totals

            run, totals = taps * channels, [zero] * channels
            rows = _read_window_rows(
                builder, (base, offsets, tap_offsets), source.element, rank, taps, run, lanes
            )
            columns = sum_along(rank - 1)
            for tap in range(taps):
                totals = add_tap(totals, columns[tap * channels : (tap + 1) * channels], tap)
            return emit.join(builder, totals + [zero] * (padded_channels - channels))

        return VectorType("float32", padded_channels * lanes), emitter

    return sum_windows


def make_corner_reader(lanes: int, rank: int, taps: int) -> Any:
    """Make the operation that reads every tap of a vector of windows, for voting on labels."""

    @primitive
    def read_corners(labels: PointerType, source: PointerType, *_: Any) -> TypedEmitter:
        """Store a vector of words for each tap of the windows, x fastest."""

        def emitter(builder: emit.Builder, out: emit.Value, *window: Any) -> None:
            rows = _read_window_rows(builder, window, source.element, rank, taps, taps, lanes)
            for corner, words in enumerate(itertools.chain(*rows)):
                emit.write(builder, builder.gep(out, [I64(corner * lanes)]), words)

        return types.none, emitter

    return read_corners


def make_pixel_writer(lanes: int, channels: int, overshoots: bool) -> Any:
    """Make the operation that writes a vector of sums for each channel as interleaved pixels.

    ``overshoots`` says that the filter has negative weights, so that bytes must be clamped.
    """
    words = ir.VectorType(I32, lanes)

    def pack_bytes(builder: emit.Builder, sums: emit.Value) -> emit.Value:
        """Round the sums to bytes. Bytes shuffle slowly, so each pixel is assembled in a word."""
        pixels = ir.Constant(words, None)
        for k in range(channels):
            part = emit.shuffle(builder, sums, sums, range(k * lanes, (k + 1) * lanes))
            part = emit.round_to_int32(builder, part)
            if overshoots:
                part = emit.lanewise(builder, "smax", part, emit.constant(part, 0))
                part = emit.lanewise(builder, "smin", part, emit.constant(part, 255))
            pixels = builder.or_(pixels, builder.shl(part, emit.constant(part, 8 * k)))
        return builder.bitcast(pixels, ir.VectorType(storage_type("uint8"), 4 * lanes))

    @primitive
    def store_pixels(pointer: PointerType, *_: Any) -> TypedEmitter:
        def emitter(
            builder: emit.Builder, address: emit.Value, sums: emit.Value, *_: emit.Value
        ) -> None:
            if pointer.element == "uint8":
                value, by_pixel, by_channel = pack_bytes(builder, sums), 4, 1
            else:
                value = emit.convert(builder, sums, "float32", pointer.element)
                by_pixel, by_channel = 1, lanes
            picks = [n * by_pixel + k * by_channel for n in range(lanes) for k in range(channels)]
            piece = len(picks) if pointer.element == "uint8" else lanes
            for start in range(0, len(picks), piece):
                part = emit.shuffle(builder, value, value, picks[start : start + piece])
                emit.write(builder, builder.gep(address, [I64(start)]), part)

        return types.none, emitter

    return store_pixels


@primitive
def narrow_integers(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Keep the low bits of each integer, as elements of the type of ``like``."""
    result = VectorType(like.element, vector.lanes)
    return result, lambda builder, value, _: builder.trunc(value, result.llvm)
