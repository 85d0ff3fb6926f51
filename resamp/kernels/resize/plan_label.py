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
from resamp.kernels.resize.plan_halving import try_halving
from resamp.kernels.resize.tables import (
    INT64,
    LANE_LAYOUT_BYTES,
    Work,
    allocate,
    build_table,
    floor_div,
    lay_out_lanes,
    request_larger_arena,
    require_kernel,
    run_or_defer,
    store_lane_taps,
    store_record,
    store_taps,
)
from resamp.kernels.resize.votes import MAX_FIXED_ROWS, WORDS_PER_SLOT, hash_table_slots

# Costs, in cycles for one output element.
_VOTE_COST, _VOTE_TAP_COST = 10, 5  # of ``label.rows``: once, and for each tap
_MAJORITY_COST = 3  # of ``label.majority``, which mostly fills whole groups with one label


@step
def max_group_size(span: int, column: Any, channels: int, lanes: int) -> int:
    """The most elements whose first taps may lie within so many inputs."""
    pixels = floor_div((floor_div(span, channels) - 1) * column.outputs, column.held) + 1
    return min(pixels * channels, lanes) if span >= channels else 0


@step
def keep_windows_in_row(
    arena: Pointer,
    windows: Pointer,
    picks: Pointer,
    count: int,
    lanes: int,
    last_start: int,
    spread: int,
) -> Pointer:
    """Move windows back to start by ``last``, and give LabelJob's ``reaches``."""
    reaches = allocate(arena, 2 * count, INT64)
    for group in range(count):
        moved_back, max_pick = max(windows[group] - last_start, 0), 0
        windows[group] -= moved_back
        for lane in range(group * lanes, (group + 1) * lanes):
            picks[lane] += moved_back
            max_pick = max(max_pick, picks[lane])
        reaches[2 * group], reaches[2 * group + 1] = (
            moved_back,
            (2 << max_pick + spread) - (1 << moved_back),
        )
    return reaches


def plan(target: Target) -> Entry:
    @entry(Setup, Tile, Axis, "int64", int, int, real="float64")
    def run(setup: Any, tile: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        row, size, channels = axes + tile.planes, setup.source_size, tile.channels
        column, lanes = row + 1, setup.vector_bytes >> 2
        if request_larger_arena(arena, tile, axes, LANE_LAYOUT_BYTES * lanes):
            return
        if try_halving(arena, setup, tile, axes, COMMONEST, source, out):
            return
        planes = build_table(arena, axes, tile.planes, setup, 1, 1, 0, 0, 0)
        rows = build_table(arena, row, 1, setup, 1, 1, 0, 0, 0)
        source_rows, length = planes.width * rows.width, column.held * channels
        width = min(column.width, column.held)
        taps = source_rows * width
        spread = (width - 1) * channels
        advance = max_group_size(lanes - spread, column, channels, lanes)
        is_fixed = (width == 2) & (source_rows <= MAX_FIXED_ROWS) & (2 * advance > lanes)
        window = lanes if is_fixed else 2 * lanes
        advance = max_group_size(window - spread, column, channels, lanes)
        uses_majority = (advance > 2) & (size <= 4) & (taps <= MOST_SINGLE_TAPS)
        uses_majority &= (length >= window) & (column.outputs * channels >= lanes)
        columns = build_table(arena, column, 1, setup, size, 1, uses_majority + 0, 0, 0)
        groups, element_cost, scratch_bytes = (
            address_of(arena),
            _VOTE_COST + _VOTE_TAP_COST * taps,
            length * size,
        )
        group_count, reaches = 0, arena
        if uses_majority:
            advance, windows, picks, weights = lay_out_lanes(
                arena, columns, channels, lanes, lanes, window - spread, advance
            )
            group_count = floor_div(columns.outputs * channels + advance - 1, advance)
            reaches = keep_windows_in_row(
                arena, windows, picks, group_count, lanes, length - window, spread
            )
            lane_taps = store_lane_taps(arena, columns, weights)
            groups = store_record(arena, Columns(lane_taps, channels, 0, advance, windows, picks))
            element_cost, scratch_bytes = (
                _MAJORITY_COST,
                64 + 8 * group_count + 4 * (source_rows + (group_count + 2) * lanes),
            )
        rules, slots = setup.votes, hash_table_slots(taps, size)
        votes = Votes(
            slots,
            rules.sign_bit,
            rules.is_float,
            rules.has_missing,
            rules.missing_label,
            rules.infinity,
        )
        job = LabelJob(
            planes=store_taps(arena, planes, 8, 0, 0),
            out_planes=planes.out_offsets,
            row_taps=store_taps(arena, rows, 8, 0, 0),
            rows=rows.outputs,
            out_stride=row.out_stride,
            column_taps=store_taps(arena, columns, 8, 0, 0),
            columns=columns.outputs,
            channels=channels,
            source_length=length,
            groups=groups,
            group_count=group_count,
            reaches=reaches,
            votes=store_record(arena, votes),
        )
        units, scratch_bytes = (
            planes.outputs * rows.outputs,
            scratch_bytes + 8 * (WORDS_PER_SLOT * slots + 2 * source_rows + 8),
        )
        slot = MAJORITY + is_fixed * (1 + (source_rows > 2))
        kernel = require_kernel(arena, setup, slot if uses_majority else VOTED)
        cost = units * columns.outputs * channels * element_cost
        work = Work(kernel, store_record(arena, job), units, cost, scratch_bytes)
        run_or_defer(arena, tile, work, source, out)

    return run
