"""Label resizing: each output takes the label with the most linear weight.

A unit of work is one output row of one plane. Most outputs lie inside one region, so the input
lines of that row are first compared in vectors, and there is a vote only where taps differ.
"""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import holding, load, shifted, store
from resamp.kernels.compiler.records import LabelJob
from resamp.kernels.compiler.vector import (
    at_least,
    at_most,
    convert,
    lane_bits,
    lowest_bit,
    multiply_add,
    permute_for,
    splat,
    where,
)
from resamp.kernels.resize.nearest import copy
from resamp.kernels.resize.votes import clear_votes, vote, winner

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
def elect(job: Any, table: Pointer, source: Pointer, lines: Any, column: int) -> int:
    """The label of one output. ``lines`` holds their offsets, weights and number.

    Neighbours mostly agree, so each run of one label casts a single vote.
    """
    taps, (line_offsets, line_weights, line_count) = job.column_taps, lines
    first = column * taps.width
    current, share = shifted(source, line_offsets[0])[taps.offsets[first]], 0.0
    for line in range(line_count):
        labels = shifted(source, line_offsets[line])
        for tap in range(first, first + taps.counts[column]):
            label = labels[taps.offsets[tap]]
            if label != current:
                if share != 0:
                    vote(job.votes, table, current, share)
                current, share = label, 0.0
            share += line_weights[line] * taps.weights[tap]
    if share != 0:
        vote(job.votes, table, current, share)
    return winner(job.votes, table)


def _rows(bits: str, make_row: Any, unrolled: bool = False) -> Entry:
    @entry(LabelJob, bits, bits, "uint8", "int64", int, int, real="float64", unrolled=unrolled)
    def run(
        job: Any, source: Pointer, out: Pointer, _: Pointer, table: Pointer, first: int, last: int
    ) -> None:
        most_lines = max(job.planes.width * job.row_taps.width, 4)
        offsets = table + 3 * job.votes.slots
        weights = holding(offsets + most_lines, WEIGHT)
        clear_votes(job.votes, table)
        plane = first // job.rows
        row = first - plane * job.rows
        for _unit in range(first, last):
            lines = offsets, weights, list_lines(job, plane, row, offsets, weights)
            written = shifted(out, job.out_planes[plane] + row * job.out_stride)
            make_row(job, table, source, written, lines, offsets + 2 * most_lines)
            plane, row = (plane, row + 1) if row + 1 < job.rows else (plane + 1, 0)

    return run


def rows(target: Target, bits: str) -> Entry:
    """The general way: output by output."""
    lanes = target.vector_bytes // storage_size(bits)
    vector, single = Zeros(bits, lanes), Zeros(bits, 1)

    @step
    def make_row(
        job: Any, table: Pointer, source: Pointer, out: Pointer, lines: Any, spare: Pointer
    ) -> None:
        mixed, taps = holding(spare, single), job.column_taps
        if job.source_length >= lanes:
            compare_lines(mixed, source, lines[0], lines[2], job.source_length, vector, lanes)
        else:
            compare_lines(mixed, source, lines[0], lines[2], job.source_length, single, 1)
        top_line = shifted(source, lines[0][0])
        for column in range(job.columns):
            offsets = taps.offsets + column * taps.width
            for channel in range(job.channels):
                label, differences = top_line[offsets[0] + channel], 0
                for tap in range(taps.counts[column]):
                    at = offsets[tap] + channel
                    differences |= (top_line[at] ^ label) | mixed[at]
                if differences:
                    label = elect(job, table, source + channel, lines, column)
                out[channel] = label
            out += job.channels

    return _rows(bits, make_row)


def majority(target: Target, bits: str, fixed_lines: int) -> Entry:
    """In groups of outputs, laid out as for ``across.permuted``, but with all taps in the window.

    A group whose inputs are one label is filled with it. Where two regions meet, the lowest or the
    highest label has more than half of the weight, which is found in vectors, first down the lines
    and then across. Only the other outputs need a vote.

    With ``fixed_lines`` there are at most so many lines and two taps, and the window is one vector;
    with 0 there may be any number, and it is two.
    """
    lanes = target.lanes("float32")
    window = lanes if fixed_lines else 2 * lanes
    shares: Vector = Zeros("float32", lanes)
    indices = Zeros("int32", lanes)
    inputs, input_shares = Zeros("uint32", window), Zeros("float32", window)
    stored, raw, permute = Zeros(bits, lanes), Zeros(bits, window), permute_for(target)

    @step
    def down(source: Pointer, offsets: Pointer, weights: Pointer, count: int) -> Any:
        """For each column of the window: its lowest label, its highest, and their weights."""
        low = high = load(shifted(source, offsets[0]), inputs)
        for line in range(1, count):
            found = load(shifted(source, offsets[line]), inputs)
            low, high = at_most(low, found), at_least(high, found)
        low_share = high_share = input_shares
        for line in range(count):
            found = load(shifted(source, offsets[line]), inputs)
            low_share = where(found == low, low_share + weights[line], low_share)
            high_share = where(found == high, high_share + weights[line], high_share)
        return low, high, low_share, high_share

    @step
    def across(columns: Any, groups: Any, group: int) -> Any:
        """Each output's label, and a bit for each that has no clear one."""
        lows, highs, low_shares, high_shares = columns
        width = 2 if fixed_lines else groups.taps.width
        first = load(groups.picks + group * lanes, indices)
        weights = holding(groups.taps.weights, shares) + group * width * lanes
        low, high = permute(lows, first), permute(highs, first)
        for tap in range(1, width):
            picks = first + tap * groups.channels
            low, high = at_most(low, permute(lows, picks)), at_least(high, permute(highs, picks))
        low_sum = high_sum = shares
        for tap in range(width):
            picks, weight = first + tap * groups.channels, load(weights + tap * lanes, shares)
            more = multiply_add(permute(low_shares, picks), weight, low_sum)
            low_sum = where(permute(lows, picks) == low, more, low_sum)
            more = multiply_add(permute(high_shares, picks), weight, high_sum)
            high_sum = where(permute(highs, picks) == high, more, high_sum)
        is_open = at_least(low_sum, high_sum) < CLEAR_MAJORITY
        return convert(where(low_sum > high_sum, low, high), stored), lane_bits(is_open)

    @step
    def make_row(
        job: Any, table: Pointer, source: Pointer, out: Pointer, lines: Any, spare: Pointer
    ) -> None:
        groups, channels, total = job.groups, job.channels, job.columns * job.channels
        offsets, count, advance = lines[0], fixed_lines or lines[2], groups.advance
        mixed, weights = spare, holding(spare + job.group_count + 1, shares)
        made = holding(weights + count, stored)
        for line in range(count):
            weights[line] = lines[1][line] if line < lines[2] else 0.0
            offsets[line] = offsets[min(line, lines[2] - 1)]
        found = 0
        for group in range(job.group_count):  # without a branch, which would often be mispredicted
            start = source + groups.windows[group]
            label = shifted(start, offsets[0])[job.reaches[2 * group]]
            differences = raw
            for line in range(count):
                differences = differences | (load(shifted(start, offsets[line]), raw) ^ label)
            store(made + group * advance, splat(label, stored))
            mixed[found] = group
            found += (lane_bits(differences != 0) & job.reaches[2 * group + 1]) != 0
        for k in range(found):
            group = mixed[k]
            at = group * advance
            columns = down(source + groups.windows[group], offsets, weights, count)
            chosen, open_lanes = across(columns, groups, group)
            after = load(made + (at + advance), stored)
            store(made + at, chosen)
            if advance < lanes:
                store(made + (at + advance), after)
            open_lanes &= (1 << min(advance, total - at)) - 1
            while open_lanes:
                element = at + lowest_bit(open_lanes)
                column = element if channels == 1 else element // channels
                channel = element - column * channels
                made[element] = elect(job, table, source + channel, lines, column)
                open_lanes &= open_lanes - 1
        copy(out, made, total, stored, lanes)

    return _rows(bits, make_row, unrolled=bool(fixed_lines))
