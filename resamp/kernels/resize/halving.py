"""Kernels for exact halving, where each output is the mean or the commonest label of a block.

A block is two neighbouring pixels from each of one, two or four input rows, all of equal weight. So
no table is needed along the row, and a whole block fits in registers. The results have the same
bits as those of the general kernels.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import CACHE_LINE_BYTES, I64, Pointer, storage_size
from resamp.kernels.compiler.lanes import Lanes, join, read_lanes, select_lanes
from resamp.kernels.compiler.memory import add_bytes, prefetch_l2
from resamp.kernels.compiler.records import HalvingJob
from resamp.kernels.compiler.vector import TypedEmitter, primitive

# Takes the vectors of pixels from each row of the blocks, and returns those of half as many pixels.
Reducer = Callable[[list[list[Lanes]]], list[Lanes]]


def _make_row_loop(
    target: Target, element: str, channels: int, block_rows: int, reduce: Reducer
) -> Entry:
    """Build a halving kernel around the function that reduces its blocks.

    A unit of work is one output row of one plane, which must be at least a vector of pixels long.
    """
    lanes = target.vector_bytes // storage_size(element)
    cache_lines = -(-2 * channels * target.vector_bytes // CACHE_LINE_BYTES)

    def emitter(builder: emit.Builder, out: emit.Value, *starts: emit.Value) -> None:
        positions = [I64(k * lanes) for k in range(2 * channels)]
        rows = [
            [read_lanes(builder, builder.gep(start, [at]), element, lanes) for at in positions]
            for start in starts[:block_rows]
        ]
        for at, reduced in zip(positions, reduce(rows), strict=False):
            emit.write(builder, builder.gep(out, [at]), reduced.value)

    @primitive
    def halve(*_: Any) -> TypedEmitter:
        return types.none, emitter

    @entry(HalvingJob, element, element, "uint8", "uint8", int, int, unrolled=True)
    def run(
        job: HalvingJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        __: Pointer,
        first: int,
        last: int,
    ) -> None:
        planes, rows, prefetch_offset = job.planes, job.row_taps, job.row_taps.source_ahead
        plane, row = divmod(first, job.rows)
        for _unit in range(first, last):
            plane_taps = planes.offsets + plane * planes.width
            row_taps = rows.offsets + row * rows.width
            near_plane = add_bytes(source + job.first_column, plane_taps[0])
            far_plane = add_bytes(source + job.first_column, plane_taps[planes.counts[0] - 1])
            upper, lower = row_taps[0], row_taps[rows.counts[0] - 1]
            a, b = add_bytes(near_plane, upper), add_bytes(far_plane, lower)
            c, d = add_bytes(near_plane, lower), add_bytes(far_plane, upper)
            out_row, start = add_bytes(out, job.out_planes[plane] + row * job.out_stride), 0
            while start < job.columns:
                at = min(start, job.columns - lanes) * channels  # the last vector steps back
                starts = a + 2 * at, b + 2 * at, c + 2 * at, d + 2 * at
                for block_row in range(block_rows):
                    for k in range(cache_lines):
                        prefetch_l2(
                            add_bytes(starts[block_row], prefetch_offset + k * CACHE_LINE_BYTES)
                        )
                halve(out_row + at, starts[0], starts[1], starts[2], starts[3])
                start += lanes
            plane, row = (plane, row + 1) if row + 1 < job.rows else (plane + 1, 0)

    return run


def _split_even_odd(row: list[Lanes], channels: int) -> tuple[list[Lanes], list[Lanes]]:
    """Split a row's vectors into those of its even pixels and those of its odd ones."""
    joined, lanes = join(row), row[0].count
    left = [2 * k - k % channels for k in range(len(row) * lanes // 2)]
    parts = [left[start : start + lanes] for start in range(0, len(left), lanes)]
    right = [select_lanes(joined, [k + channels for k in part]) for part in parts]
    return [select_lanes(joined, part) for part in parts], right


def _sum_vectors(vectors: list[Lanes]) -> Lanes:
    return functools.reduce(operator.add, vectors)


def means(target: Target, element: str, channels: int, block_rows: int) -> Entry:
    """Build the kernel that averages blocks of 8-bit or 16-bit integers. Halves round to even."""
    bits, shift = 8 * storage_size(element), block_rows.bit_length()
    wide = element.replace(str(bits), str(2 * bits))

    def divide_and_round(total: Lanes) -> Lanes:
        return (total + (total >> shift & 1) + (block_rows - 1) >> shift).cast_unchecked(element)

    def reduce_pairs(rows: list[list[Lanes]]) -> list[Lanes]:
        """Sum one channel without shuffles: two neighbours are the halves of a wider integer."""
        halved = []
        for column in zip(*rows, strict=True):
            words = [vector.view_as_wider(wide) for vector in column]
            halved.append(
                divide_and_round(
                    _sum_vectors([(word >> bits) + (word << bits >> bits) for word in words])
                )
            )
        return [join(halved)]

    def reduce_pixels(rows: list[list[Lanes]]) -> list[Lanes]:
        """Sum several channels: first down the rows, and then each pair of pixels."""
        sums = [
            _sum_vectors([vector.cast_unchecked(wide) for vector in column])
            for column in zip(*rows, strict=True)
        ]
        return [
            divide_and_round(left + right)
            for left, right in zip(*_split_even_odd(sums, channels), strict=True)
        ]

    return _make_row_loop(
        target, element, channels, block_rows, reduce_pairs if channels == 1 else reduce_pixels
    )


def commonest(target: Target, element: str, block_rows: int) -> Entry:
    """Build the kernel that takes each block's commonest label. The smallest wins a tie.

    The labels are integers, of one channel.
    """

    def elect(labels: list[Lanes]) -> Lanes:
        """Count the labels in each lane, and return the commonest.

        Each label is compared only with later ones, since its first occurrence then has its full
        count.
        """
        best, best_count = labels[-1], labels[-1].coerce(0)
        for k in reversed(range(len(labels) - 1)):
            label, count = labels[k], best_count.coerce(0)
            for other in labels[k + 1 :]:
                count = count.replace_where(label.equals(other), count + 1)
            wins = (count > best_count) | (count.equals(best_count) & (label < best))
            best, best_count = best.replace_where(wins, label), best_count.at_least(count)
        return best

    def reduce(rows: list[list[Lanes]]) -> list[Lanes]:
        labels = [vector for row in rows for [vector] in _split_even_odd(row, 1)]
        differences = functools.reduce(operator.or_, [label ^ labels[0] for label in labels[1:]])
        return [labels[0].replace_where_rare(~differences.equals(0), lambda: elect(labels))]

    return _make_row_loop(target, element, 1, block_rows, reduce)
