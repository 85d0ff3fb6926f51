"""Resizing labels: each output takes the label that has the most weight under a linear filter.

A unit of work is one output row of one plane. Most outputs lie inside one region, so the input rows
that it draws on are first compared in vectors, and votes are counted only where an output's taps
differ. Labels are handled as raw bits, in the unsigned ``raw_type`` of their size.
"""

from typing import Any, NamedTuple

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import add_bytes, cast_pointer, load, store
from resamp.kernels.compiler.records import Columns, LabelJob
from resamp.kernels.compiler.vector import (
    at_least,
    at_most,
    convert,
    lane_bits,
    lowest_bit,
    make_permute,
    multiply_add,
    splat,
    where,
)
from resamp.kernels.resize.nearest import copy_in_chunks
from resamp.kernels.resize.votes import (
    WORDS_PER_SLOT,
    add_vote,
    clear_votes,
    take_winner,
)

FLOAT64 = Zeros("float64", 1)
# The weight that wins without a vote: over half by more than the rounding of 600 float32 taps.
CLEAR_MAJORITY = 0.5001
MAX_FIXED_ROWS = 4  # source rows over which ``majority`` may be unrolled


class SourceRows(NamedTuple):
    """The input rows, of all planes, that one output row draws on."""

    offsets: Pointer  # in bytes
    weights: Pointer  # float64
    row_count: int


class ColumnLabels(NamedTuple):
    """For each column of a window: its lowest and highest label, and their weights down it."""

    lows: Vector
    highs: Vector
    low_shares: Vector
    high_shares: Vector


@inline_function
def list_source_rows(
    job: LabelJob, plane: int, row: int, offsets: Pointer, weights: Pointer
) -> int:
    """Write the offsets and weights of an output row's input rows, and return their number."""
    planes, rows, count = job.planes, job.row_taps, 0
    for p in range(plane * planes.width, plane * planes.width + planes.counts[plane]):
        for r in range(row * rows.width, row * rows.width + rows.counts[row]):
            offsets[count] = planes.offsets[p] + rows.offsets[r]
            weights[count] = planes.weights[p] * rows.weights[r]
            count += 1
    return count


@inline_function
def mark_mixed_columns(
    mixed: Pointer,
    source: Pointer,
    row_offsets: Pointer,
    count: int,
    length: int,
    like: Vector,
    lanes: int,
) -> None:
    """Make ``mixed`` non-zero in each column where the rows differ.

    The rows must be at least one vector long.
    """
    start = 0
    while start < length:
        start = min(start, length - lanes)
        first, differences = load(add_bytes(source + start, row_offsets[0]), like), like
        for row in range(1, count):
            differences = differences | (
                load(add_bytes(source + start, row_offsets[row]), like) ^ first
            )
        store(mixed + start, differences)
        start += lanes


@inline_function
def elect_label(
    job: LabelJob, table: Pointer, source: Pointer, source_rows: SourceRows, column: int
) -> int:
    """Count the votes of one output's taps, and return the winning label.

    Neighbours mostly agree, so each run of one label casts a single vote.
    """
    taps, (row_offsets, row_weights, row_count) = job.column_taps, source_rows
    first = column * taps.width
    current, run_weight = add_bytes(source, row_offsets[0])[taps.offsets[first]], 0.0
    for row in range(row_count):
        labels = add_bytes(source, row_offsets[row])
        for tap in range(first, first + taps.counts[column]):
            label = labels[taps.offsets[tap]]
            if label != current:
                if run_weight != 0:
                    add_vote(job.votes, table, current, run_weight)
                current, run_weight = label, 0.0
            run_weight += row_weights[row] * taps.weights[tap]
    if run_weight != 0:
        add_vote(job.votes, table, current, run_weight)
    return take_winner(job.votes, table)


def _make_row_loop(raw_type: str, make_row: Any, unrolled: bool = False) -> Entry:
    """Build a label kernel around the step that makes one output row.

    The scratch memory holds the table of votes, the source rows' offsets and weights, and then that
    step's own buffer.
    """

    @entry(
        LabelJob, raw_type, raw_type, "uint8", "int64", int, int, real="float64", unrolled=unrolled
    )
    def run(
        job: LabelJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        table: Pointer,
        first: int,
        last: int,
    ) -> None:
        max_rows = max(job.planes.width * job.row_taps.width, MAX_FIXED_ROWS)
        offsets = table + WORDS_PER_SLOT * job.votes.slots
        weights = cast_pointer(offsets + max_rows, FLOAT64)
        clear_votes(job.votes, table)
        plane = first // job.rows
        row = first - plane * job.rows
        for _unit in range(first, last):
            count = list_source_rows(job, plane, row, offsets, weights)
            source_rows = SourceRows(offsets, weights, count)
            out_row = add_bytes(out, job.out_planes[plane] + row * job.out_stride)
            make_row(job, table, source, out_row, source_rows, offsets + 2 * max_rows)
            plane, row = (plane, row + 1) if row + 1 < job.rows else (plane + 1, 0)

    return run


def rows(target: Target, raw_type: str) -> Entry:
    """Build the general kernel, which takes one output at a time."""
    lanes = target.vector_bytes // storage_size(raw_type)
    vector, single = Zeros(raw_type, lanes), Zeros(raw_type, 1)

    @inline_function
    def make_row(
        job: LabelJob,
        table: Pointer,
        source: Pointer,
        out: Pointer,
        source_rows: SourceRows,
        buffer: Pointer,
    ) -> None:
        mixed, taps = cast_pointer(buffer, single), job.column_taps
        row_offsets, row_count = source_rows.offsets, source_rows.row_count
        if job.source_length >= lanes:
            mark_mixed_columns(
                mixed,
                source,
                row_offsets,
                row_count,
                job.source_length,
                vector,
                lanes,
            )
        else:
            mark_mixed_columns(
                mixed,
                source,
                row_offsets,
                row_count,
                job.source_length,
                single,
                1,
            )
        top_row = add_bytes(source, row_offsets[0])
        for column in range(job.columns):
            offsets = taps.offsets + column * taps.width
            for channel in range(job.channels):
                label, differences = top_row[offsets[0] + channel], 0
                for tap in range(taps.counts[column]):
                    at = offsets[tap] + channel
                    differences |= (top_row[at] ^ label) | mixed[at]
                if differences:
                    label = elect_label(job, table, source + channel, source_rows, column)
                out[channel] = label
            out += job.channels

    return _make_row_loop(raw_type, make_row)


def majority(target: Target, raw_type: str, fixed_rows: int) -> Entry:
    """Build the kernel that finds clear majorities in vectors, for a group of outputs at a time.

    The groups are laid out as for ``across.by_permute``, but with all of their taps in the window.
    A group whose inputs are one label is filled with it. Where two regions meet, the lowest or the
    highest label has more than half of the weight, which is summed first down the rows and then
    along them. Only the remaining outputs need a vote.

    With ``fixed_rows`` there are at most that many source rows and two horizontal taps, and the
    window is one vector. With 0 there may be any number of both, and the window is two vectors.
    """
    lanes = target.lanes("float32")
    window = lanes if fixed_rows else 2 * lanes
    shares: Vector = Zeros("float32", lanes)
    indices = Zeros("int32", lanes)
    inputs, input_shares = Zeros("uint32", window), Zeros("float32", window)
    stored, raw, permute = Zeros(raw_type, lanes), Zeros(raw_type, window), make_permute(target)

    @inline_function
    def weigh_columns(
        source: Pointer, offsets: Pointer, weights: Pointer, count: int
    ) -> ColumnLabels:
        """Find the lowest and highest label in each column of a window, and sum their weights."""
        low = high = load(add_bytes(source, offsets[0]), inputs)
        for row in range(1, count):
            labels = load(add_bytes(source, offsets[row]), inputs)
            low, high = at_most(low, labels), at_least(high, labels)
        low_share = high_share = input_shares
        for row in range(count):
            labels = load(add_bytes(source, offsets[row]), inputs)
            low_share = where(labels == low, low_share + weights[row], low_share)
            high_share = where(labels == high, high_share + weights[row], high_share)
        return ColumnLabels(low, high, low_share, high_share)

    @inline_function
    def weigh_outputs(columns: ColumnLabels, groups: Columns, group: int) -> tuple[Vector, int]:
        """Return each output's leading label, and a bit for each that has no clear majority."""
        lows, highs, low_shares, high_shares = columns
        width = 2 if fixed_rows else groups.taps.width
        first = load(groups.picks + group * lanes, indices)
        weights = cast_pointer(groups.taps.weights, shares) + group * width * lanes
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
        is_undecided = at_least(low_sum, high_sum) < CLEAR_MAJORITY
        return convert(where(low_sum > high_sum, low, high), stored), lane_bits(is_undecided)

    @inline_function
    def make_row(
        job: LabelJob,
        table: Pointer,
        source: Pointer,
        out: Pointer,
        source_rows: SourceRows,
        buffer: Pointer,
    ) -> None:
        groups, channels, total = job.groups, job.channels, job.columns * job.channels
        offsets = source_rows.offsets
        count = fixed_rows or source_rows.row_count
        advance = groups.advance
        mixed_groups, weights = buffer, cast_pointer(buffer + job.group_count + 1, shares)
        results = cast_pointer(weights + count, stored)
        for row in range(count):
            weights[row] = source_rows.weights[row] if row < source_rows.row_count else 0.0
            offsets[row] = offsets[min(row, source_rows.row_count - 1)]
        # Fill each group with one of its labels, and list those whose inputs hold another too.
        mixed_count = 0
        for group in range(job.group_count):  # without a branch, which would often be mispredicted
            start = source + groups.windows[group]
            label = add_bytes(start, offsets[0])[job.reaches[2 * group]]
            differences = raw
            for row in range(count):
                differences = differences | (load(add_bytes(start, offsets[row]), raw) ^ label)
            store(results + group * advance, splat(label, stored))
            mixed_groups[mixed_count] = group
            mixed_count += (lane_bits(differences != 0) & job.reaches[2 * group + 1]) != 0
        for k in range(mixed_count):  # Weigh the listed groups, and vote where that is not enough.
            group = mixed_groups[k]
            at = group * advance
            columns = weigh_columns(source + groups.windows[group], offsets, weights, count)
            chosen, undecided = weigh_outputs(columns, groups, group)
            next_group = load(results + (at + advance), stored)
            store(results + at, chosen)
            if advance < lanes:  # the vector ran over into the next group
                store(results + (at + advance), next_group)
            undecided &= (1 << min(advance, total - at)) - 1
            while undecided:
                element = at + lowest_bit(undecided)
                column = element if channels == 1 else element // channels
                channel = element - column * channels
                results[element] = elect_label(job, table, source + channel, source_rows, column)
                undecided &= undecided - 1
        copy_in_chunks(out, results, total, stored, lanes)

    return _make_row_loop(raw_type, make_row, unrolled=bool(fixed_rows))
