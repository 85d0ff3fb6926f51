"""Recognising a job that ``kernels.resize.halving`` can do, and planning it."""

from resamp.kernels.compiler.build import inline_function
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.records import HalvingJob
from resamp.kernels.compiler.requests import ARENA_USED, ResizeSetup, TileRequest
from resamp.kernels.resize.tables import (
    TapTable,
    Work,
    build_plain_table,
    floor_div,
    prefetch_distance,
    require_kernel,
    run_or_defer,
    store_record,
    store_taps,
)

_MAX_FILTER_WIDTH = 4  # taps, of which all but two must turn out to have no weight
_BLOCK_VARIANTS = 3  # kernels for each number of channels: blocks of 1, 2 and 4 rows
_ROW_COST = 10  # cycles to start an output row
_BYTES_PER_CYCLE = 8  # of an output row, for each input row of a block


@inline_function
def count_equal_taps(table: TapTable) -> int:
    """Return 1 or 2 if every output has that many taps of equal weight, and otherwise 0."""
    count, k = table.counts[0], 0
    while (k < table.outputs) & (count != 0):
        is_alike = (table.counts[k] == count) & (table.weights[k * table.width] * count == 1)
        count = count if is_alike & (count <= 2) else 0
        k += 1
    return count


@inline_function
def try_halving(
    arena: Pointer,
    setup: ResizeSetup,
    tile: TileRequest,
    axes: Pointer,
    first_slot: int,
    source: int,
    out: int,
) -> bool:
    """Plan the job for a halving kernel if it is an exact halving, and say whether it was.

    ``first_slot`` is that of the first halving kernel. For any other job nothing changes, except
    the arena's unused memory.
    """
    row, channels, size = axes + tile.planes, tile.channels, setup.source_size
    column = row + 1
    may_halve = (tile.columns == 1) & (column.whole_step == 2) & (column.remainder_step == 0)
    may_halve &= channels <= setup.max_halved_channels
    may_halve &= (column.width <= _MAX_FILTER_WIDTH) & (row.width <= _MAX_FILTER_WIDTH)
    if not (may_halve & (column.outputs * size >= setup.vector_bytes)):
        return False
    used_before = arena[ARENA_USED]
    planes = build_plain_table(arena, axes, tile.planes, setup, 1)
    rows = build_plain_table(arena, row, 1, setup, 1)
    columns = build_plain_table(arena, column, 1, setup, size)
    block_rows, first = count_equal_taps(planes) * count_equal_taps(rows), columns.offsets[0]
    lacks_pairs = (count_equal_taps(columns) != 2) | (columns.offsets[1] != first + channels)
    if (block_rows == 0) | lacks_pairs:
        arena[ARENA_USED] = used_before
        return False
    job = HalvingJob(
        planes=store_taps(arena, planes, 8, 0, 0),
        out_planes=planes.out_offsets,
        row_taps=store_taps(arena, rows, 8, prefetch_distance(row.stride * rows.counts[0]), 0),
        rows=rows.outputs,
        out_stride=row.out_stride,
        first_column=first,
        columns=columns.outputs,
    )
    units = planes.outputs * rows.outputs
    row_bytes = columns.outputs * channels * size
    cost = units * (_ROW_COST + floor_div(row_bytes * block_rows, _BYTES_PER_CYCLE))
    slot = first_slot + _BLOCK_VARIANTS * (channels - 1) + (block_rows >> 1)
    kernel = require_kernel(arena, setup, slot)
    run_or_defer(arena, tile, Work(kernel, store_record(arena, job), units, cost, 0), source, out)
    return True
