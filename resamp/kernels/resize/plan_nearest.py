"""The planner of ``kernels.resize.nearest``."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, shared_step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import holding
from resamp.kernels.compiler.records import NearestJob, Picks
from resamp.kernels.compiler.requests import PIXELS, SHUFFLED, Axis, Setup, Tile
from resamp.kernels.resize.tables import (
    PICK,
    WORD,
    kernel_in,
    lacks_room,
    launch,
    pick,
    placed,
    quotient,
    rows_in_block,
    stepped,
    take,
)

BYTE = Zeros("uint8", 1)


@shared_step
def picked(arena: Pointer, axes: Any, count: int, inner: int, size: int) -> Any:
    """How many outputs these axes have together, and their offsets in input and output.

    Each is listed as ``inner`` parts of this size.
    """
    total = inner
    for k in range(count):
        total *= (axes + k).outputs
    offsets, out_offsets = take(arena, total, WORD), take(arena, total, WORD)
    for k in range(inner):
        offsets[k] = out_offsets[k] = k * size
    while count:
        count -= 1
        axis = axes + count
        whole, rest, first = axis.whole, axis.rest, 0
        for index in range(axis.outputs):
            offset = pick(axis, index, whole) * axis.stride - first
            for k in range(inner):
                offsets[index * inner + k] = offsets[k] + offset
                out_offsets[index * inner + k] = out_offsets[k] + index * axis.out_stride
            first = first if index else offset  # which the others are made from
            whole, rest = stepped(axis, whole, rest)
        inner *= axis.outputs
    return total, offsets, out_offsets


def plan(target: Target) -> Entry:
    @entry(Setup, Tile, Axis, "int64", int, int, real="float64")
    def run(setup: Any, tile: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        row, size, last = (
            axes + tile.planes,
            tile.channels * setup.source_size,
            axes + (tile.planes + max(tile.columns, 1)),
        )
        line, lane_size = row + 1, 1 if size & 3 else 4
        vector_size = 16 if size & 3 else setup.vector_bytes
        lanes, each = quotient(vector_size, lane_size), quotient(size, lane_size)
        held, pixels = last.held, last.outputs
        if tile.columns == 2:
            held, pixels = held * line.held, pixels * line.outputs
        advance = min(quotient((lanes - each) * last.outputs, last.held) + each + 1, lanes)
        shuffles = (setup.can_permute != 0) & (2 * size <= vector_size) & (advance > each + 1)
        shuffles &= vector_size <= size * min(held, pixels)
        if lacks_room(arena, tile, axes, shuffles * each * (16 + 2 * lanes)):
            return
        slot = SHUFFLED + (lane_size >> 2)
        if not shuffles:
            slot, lane_size = PIXELS, size
            while 2 << slot <= min(size, setup.vector_bytes):
                slot += 1
        planes, plane_offsets, out_planes = picked(arena, axes, tile.planes, 1, 0)
        rows, row_offsets, _ = picked(arena, row, 1, 1, 0)
        count, offsets, _ = picked(
            arena, row + 1, tile.columns, quotient(size, lane_size), lane_size
        )
        last_window = size * held - vector_size

        # Windows serve groups of lanes that are as large as they can be.
        advance, vectors, vector, shift = advance + 1, 0, -1, lane_size >> 1
        most = count if shuffles else 0
        windows, patterns = take(arena, most, WORD), take(arena, most * lanes, PICK)
        while shuffles and vector < vectors:
            advance -= 1
            vectors, vector = quotient(count - lanes, advance) + 1, 0
            while vector < vectors:
                group, low, high = offsets + vector * advance, last_window, 0
                for lane in range(advance):
                    low, high = min(low, group[lane]), max(high, group[lane])
                if high - low >= lanes * lane_size:
                    break
                windows[vector] = low
                for lane in range(lanes):
                    place = ((group[lane] - low) >> shift) & (lanes - 1)
                    if shift:
                        patterns[vector * lanes + lane] = place
                    else:
                        holding(patterns, BYTE)[vector * lanes + lane] = place
                vector += 1

        row_size, rest = count * lane_size, offsets + vectors * advance
        picks = Picks(
            size, quotient(row_size, size), rest, vectors, advance * lane_size, windows, patterns
        )
        block_rows = rows_in_block(rows, planes, tile.threads, 1, quotient(1 << 20, row_size) + 1)
        blocks = quotient(rows + block_rows - 1, block_rows)
        job = NearestJob(
            planes=plane_offsets,
            out_planes=out_planes,
            row_offsets=row_offsets,
            rows=rows,
            out_stride=row.out_stride,
            block_rows=block_rows,
            blocks=blocks,
            picks=placed(arena, picks),
        )
        cost = planes * rows * (15 + quotient(row_size, 12) + (0 if vectors else 2 * count))
        work = kernel_in(arena, setup, slot), placed(arena, job), planes * blocks, cost, 0
        launch(arena, tile, work, source, out)

    return run
