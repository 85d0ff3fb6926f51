"""Label resizing: each output takes the label with the most linear weight.

Most outputs lie inside one region, so all their taps are first compared with the first one, and
only where they differ is there a vote. A unit of work is one output row of one plane.
"""

from __future__ import annotations

from typing import Any

from resamp.kernels.ballot import open_ballot, vote, winner
from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.datatypes import Pointer, Zeros
from resamp.kernels.memory import holding, shifted
from resamp.runtime.cpu import Target
from resamp.runtime.records import LabelJob

WEIGHT = Zeros("float64", 1)


@step
def list_lines(job: Any, plane: int, row: int, offsets: Pointer, weights: Pointer) -> int:
    """The input rows, of all planes, that this output row draws on."""
    planes, rows, count = job.planes, job.row_taps, 0
    for p in range(plane * planes.width, plane * planes.width + planes.counts[plane]):
        for r in range(row * rows.width, row * rows.width + rows.counts[row]):
            offsets[count] = planes.offsets[p] + rows.offsets[r]
            weights[count] = planes.weights[p] * rows.weights[r]
            count += 1
    return count


def rows(target: Target, bits: str) -> Entry:
    @entry(LabelJob, bits, bits, "uint8", "int64", int, int, real="float64")
    def run(
        job: Any, source: Pointer, out: Pointer, _: Pointer, table: Pointer, first: int, last: int
    ) -> None:
        ballot, channels, width = job.ballot, job.channels, job.column_taps.width
        lines = table + 3 * ballot.slots
        line_weights = holding(lines + job.planes.width * job.row_taps.width, WEIGHT)
        open_ballot(ballot, table)
        for unit in range(first, last):
            plane = unit // job.rows
            row = unit - plane * job.rows
            line_count = list_lines(job, plane, row, lines, line_weights)
            written = shifted(out, job.out_planes[plane] + row * job.out_stride)
            offsets, weights = job.column_taps.offsets, job.column_taps.weights
            counts = job.column_taps.counts
            for column in range(job.columns):
                count = counts[column]
                for channel in range(channels):
                    label = shifted(source, lines[0])[offsets[0] + channel]
                    differences = 0
                    for line in range(line_count):
                        labels = shifted(source + channel, lines[line])
                        for tap in range(count):
                            differences |= labels[offsets[tap]] ^ label
                    if differences:
                        for line in range(line_count):
                            labels = shifted(source + channel, lines[line])
                            for tap in range(count):
                                weight = line_weights[line] * weights[tap]
                                vote(ballot, table, labels[offsets[tap]], weight)
                        label = winner(ballot, table)
                    written[channel] = label
                written += channels
                offsets += width
                weights += width

    return run
