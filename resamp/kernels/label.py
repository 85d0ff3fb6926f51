"""Label resizing: each output takes the label with the most linear weight.

A unit of work is one output row of one plane. Most outputs lie inside one region, so the input
lines of that row are first compared in vectors, and there is a vote only where taps differ.
"""

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.memory import address_of, holding, load, shifted, store
from resamp.kernels.nearest import copy
from resamp.kernels.records import LabelJob
from resamp.kernels.vector import (
    all_lanes,
    at_least,
    at_most,
    lane_bits,
    multiply_add,
    permute_for,
    splat,
    where,
)
from resamp.kernels.votes import clear_votes, vote, winner

WEIGHT = Zeros("float64", 1)
CLEAR_MAJORITY = 0.5001  # past the rounding of float32 sums of up to 600 taps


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


@step
def elect(
    job: Any, table: Pointer, source: Pointer, mixed: Pointer, lines: Any, column: int, channel: int
) -> int:
    """The label of one output. ``lines`` holds their offsets, weights and number."""
    taps, votes = job.column_taps, job.votes
    line_offsets, line_weights, line_count = lines
    offsets, weights = taps.offsets + column * taps.width, taps.weights + column * taps.width
    top_line, count = shifted(source, line_offsets[0]), taps.counts[column]
    label, differences = top_line[offsets[0] + channel], 0
    for tap in range(count):
        at = offsets[tap] + channel
        differences |= (top_line[at] ^ label) | (mixed[at] if line_count > 1 else 0)
    if not differences:
        return label
    for tap in range(count):
        at = offsets[tap] + channel
        if weights[tap] == 0:
            continue
        if line_count == 1 or not mixed[at]:
            vote(votes, table, top_line[at], weights[tap])
            continue
        for line in range(line_count):
            weight = line_weights[line] * weights[tap]
            vote(votes, table, shifted(source, line_offsets[line])[at], weight)
    return winner(votes, table)


def _rows(bits: str, make_row: Any) -> Entry:
    @entry(LabelJob, bits, bits, "uint8", "int64", int, int, real="float64")
    def run(
        job: Any, source: Pointer, out: Pointer, _: Pointer, table: Pointer, first: int, last: int
    ) -> None:
        most_lines = job.planes.width * job.row_taps.width
        offsets = table + 3 * job.votes.slots
        weights = holding(offsets + most_lines, WEIGHT)
        clear_votes(job.votes, table)
        for unit in range(first, last):
            plane = unit // job.rows
            row = unit - plane * job.rows
            lines = offsets, weights, list_lines(job, plane, row, offsets, weights)
            written = shifted(out, job.out_planes[plane] + row * job.out_stride)
            make_row(job, table, source, written, lines, offsets + 2 * most_lines)

    return run


def rows(target: Target, bits: str) -> Entry:
    """The general way: output by output."""
    lanes = target.vector_bytes // storage_size(bits)
    vector, single = Zeros(bits, lanes), Zeros(bits, 1)

    @step
    def make_row(
        job: Any, table: Pointer, source: Pointer, out: Pointer, lines: Any, spare: Pointer
    ) -> None:
        mixed = holding(spare, single)
        if lines[2] > 1 and job.source_length >= lanes:
            compare_lines(mixed, source, lines[0], lines[2], job.source_length, vector, lanes)
        elif lines[2] > 1:
            compare_lines(mixed, source, lines[0], lines[2], job.source_length, single, 1)
        for column in range(job.columns):
            for channel in range(job.channels):
                out[channel] = elect(job, table, source, mixed, lines, column, channel)
            out += job.channels

    return _rows(bits, make_row)


def majority(target: Target, bits: str, fixed_taps: int) -> Entry:
    """Where at most two regions meet, the lowest or the highest label has more than half of the
    weight. That is found in vectors, laid out as for ``across.permuted``, first down the lines and
    then across; only the other outputs need a vote. Rows are at least one vector long.
    ``fixed_taps``, unless it is 0, spares the loops over the taps."""
    lanes = target.lanes("float32")
    labels, shares, indices = (Zeros(name, lanes) for name in ("uint32", "float32", "int32"))
    stored, permute = Zeros(bits, lanes), permute_for(target)

    @step
    def summarise(source: Pointer, lines: Any, length: int, lows: Pointer, each: int) -> None:
        """For each column: the lowest label, the highest, their weights, whether they differ."""
        offsets, weights, count = lines
        start = -lanes
        while start < length - lanes:
            start = min(start + lanes, length - lanes)
            low = high = load(shifted(source + start, offsets[0]), labels)
            for line in range(1, count):
                found = load(shifted(source + start, offsets[line]), labels)
                low, high = at_most(low, found), at_least(high, found)
            is_mixed = not all_lanes(low == high)
            low_share = high_share = splat(1 - is_mixed, shares)
            for line in range(count * is_mixed):
                found = load(shifted(source + start, offsets[line]), labels)
                weight = splat(weights[line], shares)
                low_share = low_share + where(found == low, weight, 0)
                high_share = high_share + where(found == high, weight, 0)
            store(lows + start, low)
            store(lows + (start + each), high)
            store(holding(lows + (start + 2 * each), shares), low_share)
            store(holding(lows + (start + 3 * each), shares), high_share)
            store(lows + (start + 4 * each), low ^ high)

    @step
    def share_of(
        label: Vector, found: Pointer, each: int, groups: Any, picks: Vector, weights: Pointer
    ) -> Vector:
        total = shares
        for tap in range(fixed_taps or groups.taps.width):
            place = found + tap * groups.channels
            is_it = permute(load(place, labels), picks) == label
            share = permute(load(holding(place + 2 * each, shares), shares), picks)
            total = multiply_add(where(is_it, share, 0), load(weights + tap * lanes, shares), total)
        return total

    @step
    def make_row(
        job: Any, table: Pointer, source: Pointer, out: Pointer, lines: Any, spare: Pointer
    ) -> None:
        groups, channels, total = job.groups, job.channels, job.columns * job.channels
        lows, each, width = (
            holding(shifted(spare, -address_of(spare) & 63), labels),
            job.source_length + 2 * lanes & -lanes,
            fixed_taps or groups.taps.width,
        )
        made, weights = holding(lows + 5 * each, stored), holding(groups.taps.weights, shares)
        summarise(source, lines, job.source_length, lows, each)
        at = group = 0
        while at < total:
            picks, window = (
                load(groups.picks + group * lanes, indices),
                lows + groups.windows[group],
            )
            low, high = (
                permute(load(window, labels), picks),
                permute(load(window + each, labels), picks),
            )
            for tap in range(1, width):
                low = at_most(low, permute(load(window + tap * channels, labels), picks))
                high = at_least(
                    high, permute(load(window + (each + tap * channels), labels), picks)
                )
            open_lanes = 0
            if not all_lanes(low == high):
                low_wins = share_of(low, window, each, groups, picks, weights) > CLEAR_MAJORITY
                high_wins = (
                    share_of(high, window + each, each, groups, picks, weights) > CLEAR_MAJORITY
                )
                low, open_lanes = where(low_wins, low, high), ~lane_bits(low_wins | high_wins)
                open_lanes &= (1 << min(groups.advance, total - at)) - 1
            store(made + at, low)
            element = at
            while open_lanes:
                if open_lanes & 1:
                    column = element if channels == 1 else element // channels
                    made[element] = elect(
                        job,
                        table,
                        source,
                        lows + 4 * each,
                        lines,
                        column,
                        element - column * channels,
                    )
                element, open_lanes = element + 1, open_lanes >> 1
            at, group, weights = at + groups.advance, group + 1, weights + width * lanes
        copy(out, made, total, stored, lanes)

    return _rows(bits, make_row)
