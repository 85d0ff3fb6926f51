"""Antialiased warps: along each axis of the input, the filter is as wide as the map shrinks there.

This is for any filter and any width. A linear filter that is only a little wider fits the windows
of ``sample.locate``, which are much quicker.

A block is one vector of points. ``locate`` leaves its insides as ``sample.locate`` does, and a
table after the spare memory:

    the count of taps along each axis | for each axis and tap: a vector of offsets, one of weights

After that lie the offsets of the row in hand, or the votes.
"""

from typing import Any

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.compiler.memory import holding, load, shifted, store
from resamp.kernels.compiler.vector import (
    Typed,
    absolute,
    all_lanes,
    at_most,
    convert,
    floor,
    operation,
    splat,
    tiled,
    truncate,
    where,
)
from resamp.kernels.resize.votes import clear_votes, vote, winner
from resamp.kernels.sample.locate import (
    CUBIC_A,
    INSIDES,
    ITK,
    REFLECTION,
    WEIGHTS,
    ZEROS,
    clamp,
    is_located,
    lanczos,
    mirrored,
    reflected,
    tent,
)
from resamp.kernels.sample.point_rows import WORD, listed, mapped
from resamp.kernels.sample.sample import add_unless_zero, add_weighted, with_padding
from resamp.kernels.sample.sample_records import SPARE_BYTES, TAP_BYTES, SampleJob
from resamp.kernels.sample.window_stages import PointValues, pixel_reader, stage_writer

_WEIGHTS_AT = TAP_BYTES // 2
_NAN = float("nan")


@operation
def square_root(vector: VectorType) -> Typed:
    return vector, lambda builder, value: emit.lanewise(builder, "sqrt", value)


@step
def keys_cubic(distance: Vector) -> Vector:
    d = at_most(distance, 2)
    near, far = (d * (CUBIC_A + 2) - 1) * d - 1, (d - 2) * (d - 2) * CUBIC_A
    return (d - 1) * where(d <= 1, near, far)


@step
def three_lobes(distance: Vector) -> Vector:
    return lanczos(at_most(distance, 3))


@step
def counts_in(job: Any, scratch: Pointer) -> Pointer:
    return holding(scratch + (job.spare_at + SPARE_BYTES), WORD)


@step
def tap_of(job: Any, scratch: Pointer, axis: int, tap: int) -> Pointer:
    return scratch + (job.spare_at + SPARE_BYTES + (1 + axis * job.most_taps + tap) * TAP_BYTES)


def locate(
    target: Target, way: str, coordinate: str, real: str, offset: str, rank: int, taps: int
) -> Entry:
    """Listed points are float64, and their filter is always at its widest."""
    lanes = target.lanes("float32")
    zero: Vector = Zeros(coordinate, lanes)
    double: Vector = Zeros("float64", lanes)
    weight, no_offset = Zeros(real, lanes), Zeros(offset, lanes)
    weigh = {2: tent, 4: keys_cubic, 6: three_lobes}[taps]
    begin, at = (listed if way == "listed" else mapped)("float64", "float64", rank, lanes)

    @step
    def widest(axis: Any, matrix: Pointer, k: int, point: tuple[Vector, ...]) -> Vector:
        return splat(axis.widest, double)

    @step
    def gradient(axis: Any, matrix: Pointer, k: int, point: tuple[Vector, ...]) -> Vector:
        """The length of the gradient of this axis's position."""
        own, last, squares = matrix + k * (rank + 1), matrix + rank * (rank + 1), double
        for j in range(rank):
            slope = splat(own[j], double) - point[k] * last[j]
            squares = squares + slope * slope
        return clamp(square_root(squares) / absolute(point[3]), 1, axis.widest)

    widening = widest if way == "listed" else gradient

    @entry(SampleJob, "float64", "uint8", int, int, int, int, int)
    def run(
        job: Any, matrix: Pointer, scratch: Pointer, x: int, y: int, z: int, columns: int, rows: int
    ) -> None:
        point, inside = at(begin(job, matrix, x, y, z, columns, scratch + WEIGHTS), 0), zero + 1
        for k in range(rank):
            axis, exact = job.axes + k, point[k]
            width = widening(axis, matrix, k, point)
            if job.padding == REFLECTION:
                exact = reflected(axis, exact)
            exact = exact * axis.scale + axis.centre
            inside, reach = where(is_located(job, axis, exact), inside, _NAN), width * (taps // 2)
            exact = clamp(exact, double - reach - 1, reach + axis.length)
            start = floor(exact - reach) + 1
            first, count = convert(start, zero), convert(double - floor(double - reach * 2), zero)
            behind, narrowing = convert(start - exact, zero), convert((double + 1) / width, zero)
            total, kept, tap = zero, zero, 0
            while tap < job.most_taps and not all_lanes(count <= tap):
                own = where(count > tap, weigh(absolute(behind + tap) * narrowing), 0)
                index, total = first + tap, total + own
                if job.padding == REFLECTION:
                    index = mirrored(job, axis, index)
                elif job.padding == ZEROS:
                    own = where((index >= 0) & (index < axis.length), own, 0)
                moved = truncate(clamp(index, axis.low, axis.high - 1) - axis.low, no_offset)
                store(holding(tap_of(job, scratch, k, tap), no_offset), moved * axis.stride)
                store(holding(tap_of(job, scratch, k, tap) + _WEIGHTS_AT, weight), own)
                kept, tap = kept + own, tap + 1
            counts_in(job, scratch)[k] = tap
            inside, share = inside * (kept / total), convert((zero + 1) / total, weight)
            for each in range(tap):
                weights = holding(tap_of(job, scratch, k, each) + _WEIGHTS_AT, weight)
                store(weights, load(weights, weight) * share)
        if job.padding == ITK:
            inside = where(inside == inside, inside, 0)
        store(holding(scratch + INSIDES, weight), inside)

    return run


def blend(target: Target, rank: int, values: tuple[Any, ...], *types: str) -> Entry:
    """``values`` are a ``PointValues``."""
    source_type, out_type, real, offset = types
    lanes, point = target.lanes("float32"), PointValues(*values)
    sum_lanes = point.sums_type(real, lanes).lanes
    zero, totals, no_offset = Zeros(real, lanes), Zeros(real, sum_lanes), Zeros(offset, lanes)
    add = add_weighted if "int" in source_type else add_unless_zero
    read, write = pixel_reader(point, real, lanes), stage_writer(point, lanes)

    @step
    def sum_row(
        job: Any, scratch: Pointer, source: Pointer, offsets: Vector, table: Pointer
    ) -> Vector:
        total, count = totals, counts_in(job, scratch)[0]
        for tap in range(count):  # a pass of its own, since scalars come quicker from memory
            moved = offsets + load(holding(tap_of(job, scratch, 0, tap), no_offset), no_offset)
            store(holding(tap_of(job, scratch, rank, tap), no_offset), moved)
        for tap in range(count):
            found = read(source, holding(tap_of(job, scratch, rank, tap), no_offset), table)
            weights = holding(tap_of(job, scratch, 0, tap) + _WEIGHTS_AT, zero)
            total = add(total, found, weights, zero)
        return total

    def summing(axis: int) -> Any:
        inner = summing(axis - 1) if axis > 1 else sum_row

        @step
        def sum_along(
            job: Any, scratch: Pointer, source: Pointer, offsets: Vector, table: Pointer
        ) -> Vector:
            total = totals
            for tap in range(counts_in(job, scratch)[axis]):
                own = tap_of(job, scratch, axis, tap)
                moved = offsets + load(holding(own, no_offset), no_offset)
                found = inner(job, scratch, source, moved, table)
                total = add(total, found, holding(own + _WEIGHTS_AT, zero), zero)
            return total

        return sum_along

    sum_window = summing(rank - 1)

    @entry(SampleJob, "uint8", source_type, out_type, int, int, "int64")
    def run(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, _: int, last: int, table: Pointer
    ) -> None:
        inside, total = load(holding(scratch + INSIDES, zero), zero), totals
        if not all_lanes(inside == 0):
            total = sum_window(job, scratch, source, no_offset, table)
        fills = holding(job.fills, zero)
        fill, void = load(fills, totals), load(fills + sum_lanes, totals)
        write(out, with_padding(total, tiled(inside, totals), fill, void), table, last)

    return run


def labels(target: Target, rank: int, bits: str, offset: str) -> Entry:
    no_offset, real, element = Zeros(offset, 1), Zeros("float64", 1), Zeros(bits, 1)

    @step
    def tap_at(job: Any, scratch: Pointer, axis: int, tap: int, point: int) -> tuple[int, float]:
        own = tap_of(job, scratch, axis, tap)
        return holding(own, no_offset)[point], holding(own + _WEIGHTS_AT, real)[point]

    @entry(SampleJob, "uint8", bits, bits, int, int)
    def run(job: Any, scratch: Pointer, source: Pointer, out: Pointer, _: int, last: int) -> None:
        votes, counts, fills = job.votes, counts_in(job, scratch), holding(job.fills, element)
        table = holding(tap_of(job, scratch, rank, 0), WORD)
        clear_votes(votes, table)
        for point in range(last):
            inside, best = holding(scratch + INSIDES, real)[point], fills[0]
            if inside > 0:
                current, share = 0, 0.0  # Neighbours mostly agree, so each run casts one vote.
                for z in range(counts[2] if rank == 3 else 1):
                    layer, of_layer = tap_at(job, scratch, 2, z, point) if rank == 3 else (0, 1.0)
                    for y in range(counts[1]):
                        row, of_row = tap_at(job, scratch, 1, y, point)
                        for x in range(counts[0]):
                            column, of_column = tap_at(job, scratch, 0, x, point)
                            label = int(shifted(source, layer + row + column)[0])
                            if label != current:
                                if share > 0:
                                    vote(votes, table, current, share)
                                current, share = label, 0.0
                            share += of_layer * of_row * of_column
                if share > 0:
                    vote(votes, table, current, share)
                if inside < 1:
                    vote(votes, table, best, 1 - inside)
                best = winner(votes, table)
            shifted(out, point * job.out_step)[0] = best

    return run
