"""Finding that a job is one for ``kernels.resize.halving``, and planning it."""

from typing import Any

from resamp.kernels.compiler.build import step
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.records import HalvingJob
from resamp.kernels.compiler.requests import USED
from resamp.kernels.resize.tables import (
    Table,
    kernel_in,
    launch,
    placed,
    rows_ahead,
    taps_of,
    weighted,
)


@step
def count_equal_taps(table: Table) -> int:
    """1 or 2, if every output has so many taps of equal weight; else 0."""
    count, k = table.counts[0], 0
    while (k < table.outputs) & (count != 0):
        is_alike = (table.counts[k] == count) & (table.weights[k * table.width] * count == 1)
        count, k = count * (is_alike & (count <= 2)), k + 1
    return count


@step
def plan_halving(arena: Pointer, setup: Any, tile: Any, axes: Any, slot: int, call: Any) -> bool:
    """False, with no effect but on the arena's use, for any other job.

    ``slot`` is that of the first halving kernel, and ``call`` has the source and the output.
    """
    row, channels, size = axes + tile.planes, tile.channels, setup.source_size
    line = row + 1
    may_halve = (tile.columns == 1) & (line.whole_step == 2) & (line.rest_step == 0)
    may_halve &= (channels <= setup.most_halved_channels) & (line.width <= 4) & (row.width <= 4)
    if not (may_halve & (line.outputs * size >= setup.vector_bytes)):
        return False
    mark = arena[USED]
    planes = weighted(arena, axes, tile.planes, setup, 1, 1, 0, 0, 0)
    rows = weighted(arena, row, 1, setup, 1, 1, 0, 0, 0)
    columns = weighted(arena, line, 1, setup, size, 1, 0, 0, 0)
    lines, first = count_equal_taps(planes) * count_equal_taps(rows), columns.offsets[0]
    if (lines == 0) | (count_equal_taps(columns) != 2) | (columns.offsets[1] != first + channels):
        arena[USED] = mark
        return False
    job = HalvingJob(
        planes=taps_of(arena, planes, 8, 0, 0),
        out_planes=planes.out_offsets,
        row_taps=taps_of(arena, rows, 8, rows_ahead(row.stride * rows.counts[0]), 0),
        rows=rows.outputs,
        out_stride=row.out_stride,
        first_column=first,
        columns=columns.outputs,
    )
    units = planes.outputs * rows.outputs
    cost = units * (10 + (columns.outputs * channels * size * lines >> 3))
    kernel = kernel_in(arena, setup, slot + 3 * (channels - 1) + (lines >> 1))
    launch(arena, tile, (kernel, placed(arena, job), units, cost, 0), call[0], call[1])
    return True
