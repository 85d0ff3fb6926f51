"""The planner of ``kernels.resize.label``."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import address_of
from resamp.kernels.compiler.records import Columns, LabelJob, Votes
from resamp.kernels.compiler.requests import (
    COMMONEST,
    MAJORITY,
    MOST_SINGLE_TAPS,
    VOTED,
    Axis,
    Setup,
    Tile,
)
from resamp.kernels.resize.plan_halving import plan_halving
from resamp.kernels.resize.tables import (
    WORD,
    by_lanes,
    kernel_in,
    lacks_room,
    launch,
    placed,
    quotient,
    take,
    taps_of,
    weighted,
    weights_of,
)
from resamp.kernels.resize.votes import slots_for


@step
def advance_in(room: int, line: Any, channels: int, lanes: int) -> int:
    """The most elements whose first taps may lie within so many inputs."""
    pixels = quotient((quotient(room, channels) - 1) * line.outputs, line.held) + 1
    return min(pixels * channels, lanes) if room >= channels else 0


@step
def within_row(
    arena: Pointer, windows: Pointer, picks: Pointer, count: int, lanes: int, last: int, spread: int
) -> Pointer:
    """Move windows back to start by ``last``, and give LabelJob's ``reaches``."""
    reaches = take(arena, 2 * count, WORD)
    for group in range(count):
        back, most = max(windows[group] - last, 0), 0
        windows[group] -= back
        for lane in range(group * lanes, (group + 1) * lanes):
            picks[lane] += back
            most = max(most, picks[lane])
        reaches[2 * group], reaches[2 * group + 1] = back, (2 << most + spread) - (1 << back)
    return reaches


def plan(target: Target) -> Entry:
    @entry(Setup, Tile, Axis, "int64", int, int, real="float64")
    def run(setup: Any, tile: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        row, size, channels = axes + tile.planes, setup.source_size, tile.channels
        line, lanes = row + 1, setup.vector_bytes >> 2
        if lacks_room(arena, tile, axes, 6 * lanes):
            return
        if plan_halving(arena, setup, tile, axes, COMMONEST, (source, out)):
            return
        planes = weighted(arena, axes, tile.planes, setup, 1, 1, 0, 0, 0)
        rows = weighted(arena, row, 1, setup, 1, 1, 0, 0, 0)
        lines, length = planes.width * rows.width, line.held * channels
        width = min(line.width, line.held)
        taps = lines * width
        spread = (width - 1) * channels
        advance = advance_in(lanes - spread, line, channels, lanes)
        is_fixed = (width == 2) & (lines <= 4) & (2 * advance > lanes)
        window = lanes if is_fixed else 2 * lanes
        advance = advance_in(window - spread, line, channels, lanes)
        in_vectors = (advance > 2) & (size <= 4) & (taps <= MOST_SINGLE_TAPS)
        in_vectors &= (length >= window) & (line.outputs * channels >= lanes)
        columns = weighted(arena, line, 1, setup, size, 1, in_vectors + 0, 0, 0)
        groups, each, buffers = address_of(arena), 10 + 5 * taps, length * size
        count, reaches = 0, arena
        if in_vectors:
            advance, windows, picks, weights = by_lanes(
                arena, columns, channels, lanes, lanes, window - spread, advance
            )
            count = quotient(columns.outputs * channels + advance - 1, advance)
            reaches = within_row(arena, windows, picks, count, lanes, length - window, spread)
            by_lane = weights_of(arena, columns, weights)
            groups = placed(arena, Columns(by_lane, channels, 0, advance, windows, picks))
            each, buffers = 3, 64 + 8 * count + 4 * (lines + (count + 2) * lanes)
        kind, slots = setup.votes, slots_for(taps, size)
        votes = Votes(
            slots, kind.sign_bit, kind.is_float, kind.has_missing, kind.missing_label, kind.infinity
        )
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
            group_count=count,
            reaches=reaches,
            votes=placed(arena, votes),
        )
        units, buffers = planes.outputs * rows.outputs, buffers + 8 * (3 * slots + 2 * lines + 8)
        slot = MAJORITY + is_fixed * (1 + (lines > 2))
        kernel = kernel_in(arena, setup, slot if in_vectors else VOTED)
        cost = units * columns.outputs * channels * each
        launch(arena, tile, (kernel, placed(arena, job), units, cost, buffers), source, out)

    return run
