"""The planner of a label resize, which chooses between the kernels of ``resize.label``."""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import address_of
from resamp.kernels.compiler.records import Columns, LabelJob, Votes
from resamp.kernels.compiler.requests import (
    LABEL_HALVING,
    LABEL_MAJORITY,
    LABEL_VOTES,
    MAX_FLOAT32_TAPS,
    AxisRequest,
    ResizeSetup,
    TileRequest,
)
from resamp.kernels.resize.label import MAX_FIXED_ROWS
from resamp.kernels.resize.plan_halving import try_halving
from resamp.kernels.resize.tables import (
    INT64,
    LANE_LAYOUT_BYTES,
    Work,
    allocate,
    build_plain_table,
    build_table,
    ceil_div,
    floor_div,
    lay_out_lanes,
    request_larger_arena,
    require_kernel,
    run_or_defer,
    store_lane_taps,
    store_record,
    store_taps,
)
from resamp.kernels.resize.votes import WORDS_PER_SLOT, hash_table_slots

# Costs, in cycles for one output element.
_VOTE_COST, _VOTE_TAP_COST = 10, 5  # of ``label.rows``: once, and for each tap
_MAJORITY_COST = 3  # of ``label.majority``, which mostly fills whole groups with one label


@inline_function
def max_group_size(span: int, column: AxisRequest, channels: int, lanes: int) -> int:
    """Return the most output elements whose first taps may lie within ``span`` input elements."""
    pixels = floor_div((floor_div(span, channels) - 1) * column.outputs, column.inputs) + 1
    return min(pixels * channels, lanes) if span >= channels else 0


@inline_function
def keep_windows_in_row(
    arena: Pointer,
    windows: Pointer,
    picks: Pointer,
    count: int,
    lanes: int,
    last_start: int,
    spread: int,
) -> Pointer:
    """Move back any window that starts after ``last_start``, so that none is read past the row.

    Return two words for each group, as the job's record wants them: where its first input lies in
    its window, and a mask with a bit for each of its inputs.
    """
    reaches = allocate(arena, 2 * count, INT64)
    for group in range(count):
        moved_back, max_pick = max(windows[group] - last_start, 0), 0
        windows[group] -= moved_back
        for lane in range(group * lanes, (group + 1) * lanes):
            picks[lane] += moved_back
            max_pick = max(max_pick, picks[lane])
        reaches[2 * group] = moved_back
        reaches[2 * group + 1] = (2 << max_pick + spread) - (1 << moved_back)
    return reaches


def plan(target: Target) -> Entry:
    """Build the planner. ``compiler.requests`` describes its arguments."""

    @entry(ResizeSetup, TileRequest, AxisRequest, "int64", int, int, real="float64")
    def run(
        setup: ResizeSetup, tile: TileRequest, axes: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        row, size, channels = axes + tile.planes, setup.source_size, tile.channels
        column, lanes = row + 1, setup.vector_bytes >> 2
        if request_larger_arena(arena, tile, axes, LANE_LAYOUT_BYTES * lanes):
            return
        if try_halving(arena, setup, tile, axes, LABEL_HALVING, source, out):
            return
        planes = build_plain_table(arena, axes, tile.planes, setup, 1)
        rows = build_plain_table(arena, row, 1, setup, 1)

        # ``label.majority`` needs every tap of a group of outputs to lie within its window.
        source_rows, length = planes.width * rows.width, column.inputs * channels
        width = min(column.width, column.inputs)
        taps = source_rows * width
        spread = (width - 1) * channels  # from an output's first tap to its last, in elements
        advance = max_group_size(lanes - spread, column, channels, lanes)
        is_fixed = (width == 2) & (source_rows <= MAX_FIXED_ROWS) & (2 * advance > lanes)
        window = lanes if is_fixed else 2 * lanes
        advance = max_group_size(window - spread, column, channels, lanes)
        uses_majority = (advance > 2) & (size <= 4) & (taps <= MAX_FLOAT32_TAPS)
        uses_majority &= (length >= window) & (column.outputs * channels >= lanes)
        columns = build_table(arena, column, 1, setup, size, 1, int(uses_majority), 0, 0)
        groups = address_of(arena)
        element_cost = _VOTE_COST + _VOTE_TAP_COST * taps
        scratch_bytes = length * size
        group_count, reaches = 0, arena  # the arena stands in for pointers that are not read
        if uses_majority:
            advance, windows, picks, weights = lay_out_lanes(
                arena, columns, channels, lanes, lanes, window - spread, advance
            )
            group_count = ceil_div(columns.outputs * channels, advance)
            reaches = keep_windows_in_row(
                arena, windows, picks, group_count, lanes, length - window, spread
            )
            lane_taps = store_lane_taps(arena, columns, weights)
            groups = store_record(arena, Columns(lane_taps, channels, 0, advance, windows, picks))
            element_cost = _MAJORITY_COST
            # The scratch memory holds the mixed groups, the rows' weights, and a row of results.
            scratch_bytes = 64 + 8 * group_count + 4 * (source_rows + (group_count + 2) * lanes)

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
        # Both kernels begin the scratch memory with the votes and the list of source rows.
        scratch_bytes += 8 * (WORDS_PER_SLOT * slots + 2 * source_rows + 2 * MAX_FIXED_ROWS)
        units = planes.outputs * rows.outputs
        slot = LABEL_MAJORITY  # for any number of rows; those unrolled for 2 and for 4 follow
        if is_fixed:
            slot += 1 if source_rows <= 2 else 2
        kernel = require_kernel(arena, setup, slot if uses_majority else LABEL_VOTES)
        cost = units * columns.outputs * channels * element_cost
        work = Work(kernel, store_record(arena, job), units, cost, scratch_bytes)
        run_or_defer(arena, tile, work, source, out)

    return run
