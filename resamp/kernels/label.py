"""Label resizing: each output takes the label with the most linear weight.

A unit of work is one output row of one plane. Most outputs lie inside one region, so the input
lines of that row are first compared in vectors, and there is a vote only where taps differ.
"""

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.memory import holding, load, shifted, store
from resamp.kernels.records import LabelJob
from resamp.kernels.votes import clear_votes, vote, winner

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


@step
def compare_lines(
    mixed: Pointer,
    source: Pointer,
    lines: Pointer,
    count: int,
    length: int,
    like: Vector,
    lanes: int,
) -> None:
    """Mark the columns in which the lines differ. They are at least one vector long."""
    start = 0
    while start < length:
        start = min(start, length - lanes)
        first, differences = load(shifted(source + start, lines[0]), like), like
        for line in range(1, count):
            differences = differences | (load(shifted(source + start, lines[line]), like) ^ first)
        store(mixed + start, differences)
        start += lanes


def rows(target: Target, bits: str) -> Entry:
    lanes = target.vector_bytes // storage_size(bits)
    vector, single = Zeros(bits, lanes), Zeros(bits, 1)

    @entry(LabelJob, bits, bits, "uint8", "int64", int, int, real="float64")
    def run(
        job: Any, source: Pointer, out: Pointer, _: Pointer, table: Pointer, first: int, last: int
    ) -> None:
        votes, channels, width = job.votes, job.channels, job.column_taps.width
        most_lines = job.planes.width * job.row_taps.width
        lines = table + 3 * votes.slots
        line_weights, mixed = (
            holding(lines + most_lines, WEIGHT),
            holding(lines + 2 * most_lines, single),
        )
        clear_votes(votes, table)
        for unit in range(first, last):
            plane = unit // job.rows
            row = unit - plane * job.rows
            line_count = list_lines(job, plane, row, lines, line_weights)
            if line_count > 1 and job.source_length >= lanes:
                compare_lines(mixed, source, lines, line_count, job.source_length, vector, lanes)
            elif line_count > 1:
                compare_lines(mixed, source, lines, line_count, job.source_length, single, 1)
            top_line = shifted(source, lines[0])
            written = shifted(out, job.out_planes[plane] + row * job.out_stride)
            offsets, weights = job.column_taps.offsets, job.column_taps.weights
            for column in range(job.columns):
                count = job.column_taps.counts[column]
                for channel in range(channels):
                    label, differences = top_line[offsets[0] + channel], 0
                    for tap in range(count):
                        at = offsets[tap] + channel
                        differences |= (top_line[at] ^ label) | (mixed[at] if line_count > 1 else 0)
                    if differences:
                        for tap in range(count):
                            at = offsets[tap] + channel
                            if line_count == 1 or not mixed[at]:
                                vote(votes, table, top_line[at], weights[tap])
                                continue
                            for line in range(line_count):
                                weight = line_weights[line] * weights[tap]
                                vote(votes, table, shifted(source, lines[line])[at], weight)
                        label = winner(votes, table)
                    written[channel] = label
                written += channels
                offsets += width
                weights += width

    return run
