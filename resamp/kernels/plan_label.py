"""The planner of ``kernels.label``."""

from typing import Any

from resamp.kernels.compiler import Entry, entry
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer
from resamp.kernels.memory import address_of
from resamp.kernels.records import Columns, LabelJob, Votes
from resamp.kernels.requests import MAJORITY, MOST_SINGLE_TAPS, VOTED, Axis, Setup, Tile
from resamp.kernels.tables import (
    by_lanes,
    kernel_in,
    lacks_room,
    launch,
    placed,
    quotient,
    taps_of,
    weighted,
    weights_of,
)


def plan(target: Target) -> Entry:
    @entry(Setup, Tile, Axis, "int64", int, int, real="float64")
    def run(setup: Any, tile: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        row, size, channels = axes + tile.planes, setup.source_size, tile.channels
        line, lanes = row + 1, setup.vector_bytes >> 2
        if lacks_room(arena, tile, axes, 6 * lanes):
            return
        planes = weighted(arena, axes, tile.planes, setup, 1, 1, 0, 0, 0)
        rows = weighted(arena, row, 1, setup, 1, 1, 0, 0, 0)
        lines, length = planes.width * rows.width, line.held * channels
        taps = lines * min(line.width, line.held)
        pixels = quotient((quotient(lanes, channels) - 1) * line.outputs, line.held) + 1
        advance = min(pixels * channels, lanes)
        in_vectors = (advance > 2) & (channels <= lanes) & (size <= 4) & (taps <= MOST_SINGLE_TAPS)
        in_vectors &= min(length, line.outputs * channels) >= lanes
        columns = weighted(arena, line, 1, setup, size, 1, in_vectors + 0, 0, 0)
        groups, each, buffers, slots = address_of(arena), 10 + 5 * taps, length * size, 4
        if in_vectors:
            advance, windows, picks, weights = by_lanes(
                arena, columns, channels, lanes, lanes, lanes, advance
            )
            by_lane = weights_of(arena, columns, weights)
            groups = placed(arena, Columns(by_lane, channels, 0, advance, windows, picks))
            each, buffers = (
                6,
                64 + 20 * (length + 2 * lanes) + 4 * (columns.outputs * channels + lanes),
            )
        while slots <= 2 * min(taps, 1 << min(8 * size, 60)):
            slots *= 2
        votes = Votes(slots, setup.is_signed << 8 * size - 1, setup.is_float)
        job = LabelJob(
            planes=taps_of(arena, planes, 8, 0, 0),
            out_planes=planes.out_offsets,
            row_taps=taps_of(arena, rows, 8, 0, 0),
            rows=rows.outputs,
            out_stride=row.out_stride,
            column_taps=taps_of(arena, columns, 8, 0, 0),
            columns=columns.outputs,
            channels=channels,
            source_length=length,
            groups=groups,
            votes=placed(arena, votes),
        )
        units, buffers = planes.outputs * rows.outputs, buffers + 8 * (3 * slots + 2 * lines)
        kernel = kernel_in(arena, setup, MAJORITY + (columns.width == 2) if in_vectors else VOTED)
        cost = units * columns.outputs * channels * each
        launch(arena, tile, (kernel, placed(arena, job), units, cost, buffers), source, out)

    return run
