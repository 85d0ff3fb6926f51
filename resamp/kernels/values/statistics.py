"""The kernels that summarise contiguous values: a histogram for percentiles, and moments."""

import math
from typing import Any

from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import I64, Pointer, PointerType, Vector, Zeros, storage_size
from resamp.kernels.compiler.emit import Builder, Value
from resamp.kernels.compiler.lanes import Lanes, read_lanes
from resamp.kernels.compiler.memory import add_bytes, load, prefetch_l2, store
from resamp.kernels.compiler.vector import (
    TypedEmitter,
    absolute,
    at_least,
    at_most,
    lowest_bit,
    multiply_add,
    primitive,
    where,
)
from resamp.kernels.values.statistics_records import (
    DIGIT_BITS,
    MAX_PREFIXES,
    MOMENT_LANES,
    HistogramJob,
    MomentsJob,
)

_PREFETCH_BYTES = 4096  # how far ahead of the reads to prefetch


def _sort_keys(values: Lanes) -> Lanes:
    """Map values to unsigned integers of the same size, which sort in the same order."""
    bits = 8 * storage_size(values.element)
    raw, sign_bit = values.view(f"uint{bits}"), 1 << (bits - 1)
    if values.is_float:  # the sign bit is flipped; for a negative number, all the others too
        return raw ^ ((values.view(f"int{bits}") >> (bits - 1)).view(raw.element) | sign_bit)
    return raw ^ sign_bit if values.element.startswith("int") else raw


def _make_bin_finder(element: str, lanes: int, is_first: bool) -> Any:
    """Make the primitive that finds the histogram bins of ``lanes`` consecutive values."""
    bits = 8 * storage_size(element)
    digit_bits = min(bits, DIGIT_BITS)

    def emitter(builder: Builder, bins: Value, source: Value, table: Value, shift: Value) -> Value:
        def table_entry(word: int, entry_type: str) -> Lanes:
            """Load one word of the table into every lane."""
            one = read_lanes(builder, builder.gep(table, [I64(word)]), entry_type, 1)
            return Lanes(
                builder, emit.shuffle(builder, one.value, one.value, [0] * lanes), entry_type
            )

        values = read_lanes(builder, source, element, lanes)
        is_counted = (values < table_entry(0, element)) | (values > table_entry(1, element))
        shifts = Lanes(builder, emit.broadcast(builder, shift, lanes), "int64")
        keys = _sort_keys(values)
        keys = keys >> shifts.cast_unchecked(keys.element)
        bin_numbers = (keys & ((1 << digit_bits) - 1)).cast_unchecked("uint32").view("int32")
        if not is_first:
            rows = bin_numbers.coerce(-1)
            for row in reversed(range(MAX_PREFIXES)):
                rows = rows.replace_where(
                    (keys >> digit_bits).equals(table_entry(2 + row, keys.element)), row
                )
            bin_numbers, is_counted = bin_numbers + (rows << digit_bits), is_counted & (rows >= 0)
        emit.write(builder, bins, bin_numbers.value)
        return is_counted.bit_mask()

    @primitive
    def find_bins(bins: PointerType, *_: types.Type) -> TypedEmitter:
        """Store each value's bin, and return a bit for each value that is to be counted."""
        return types.int64, emitter

    return find_bins


def histogram(target: Target, element: str, is_first: bool) -> Entry:
    """Make the kernel that counts one digit of the values' sort keys, as a radix select does.

    Each unit of work has a histogram of its own. The extra argument is a table that starts with the
    two ends of the no-data range. Values in that range, and NaN, are not counted.

    Unless the digit ``is_first``, the table goes on with prefixes, which are the digits above it.
    Only keys that start with one of the prefixes are counted, in a row of bins for that prefix.
    """
    lanes = 2 * target.lanes("float32")
    find_bins, find_bin = (
        _make_bin_finder(element, lanes, is_first),
        _make_bin_finder(element, 1, is_first),
    )

    @entry(HistogramJob, element, "int64", "int64", "int32", int, int, unrolled=True)
    def run(
        job: HistogramJob,
        source: Pointer,
        out: Pointer,
        table: Pointer,
        bins: Pointer,
        first: int,
        last: int,
    ) -> None:
        for unit in range(first, last):
            counts = out + unit * job.bins
            start, stop = job.length * unit // job.parts, job.length * (unit + 1) // job.parts
            while start < stop:
                if start + lanes <= stop:
                    prefetch_l2(add_bytes(source + start, _PREFETCH_BYTES))
                    counted_lanes = find_bins(bins, source + start, table, job.shift)
                    start += lanes
                else:
                    counted_lanes = find_bin(bins, source + start, table, job.shift)
                    start += 1
                if counted_lanes == (1 << lanes) - 1:
                    for lane in range(lanes):
                        counts[bins[lane]] += 1
                    continue
                while counted_lanes:
                    counts[bins[lowest_bit(counted_lanes)]] += 1
                    counted_lanes &= counted_lanes - 1

    return run


def moments(target: Target, element: str) -> Entry:
    """Make the kernel that finds the moments of each column, in each block of rows.

    It stores three rows for a block: how many values are finite, their mean, and the sum of their
    squared distances from it. A block is a unit of work, and stays in the cache for its second
    pass.
    """
    zero: Vector = Zeros("float64", MOMENT_LANES)
    may_be_non_finite = "float" in element

    @inline_function
    def finite_or(values: Vector, otherwise: Vector) -> Vector:
        return (
            where(absolute(values) < math.inf, values, otherwise) if may_be_non_finite else values
        )

    @entry(MomentsJob, element, "float64", "uint8", "uint8", int, int)
    def run(
        job: MomentsJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        __: Pointer,
        first: int,
        last: int,
    ) -> None:
        width = job.width
        for unit in range(first, last):
            top, bottom = unit * job.block_rows, min((unit + 1) * job.block_rows, job.rows)
            for column in range(0, width, MOMENT_LANES):
                count, total, minimum, maximum = zero, zero, zero + math.inf, zero - math.inf
                for row in range(top, bottom):
                    prefetch_l2(add_bytes(source + (row * width + column), _PREFETCH_BYTES))
                    values = load(source + (row * width + column), zero)
                    if may_be_non_finite:
                        count = where(absolute(values) < math.inf, count + 1, count)
                        minimum, maximum = at_most(values, minimum), at_least(values, maximum)
                    total = total + finite_or(values, zero)
                if may_be_non_finite:  # clamping makes the mean of a constant exact
                    mean = where(
                        count > 0, at_most(at_least(total / count, minimum), maximum), zero
                    )
                else:
                    count = count + (bottom - top)
                    mean = total / count
                squares = zero
                for row in range(top, bottom):
                    distance = finite_or(load(source + (row * width + column), zero), mean) - mean
                    squares = multiply_add(distance, distance, squares)
                results = out + (3 * unit * width + column)
                store(results, count)
                store(results + width, mean)
                store(results + 2 * width, squares)

    return run
