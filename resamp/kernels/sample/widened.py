"""Antialiased warps, where the filter widens along each input axis by as much as the map shrinks.

These kernels are for any filter and any width. A linear filter that is only a little wider fits the
windows of ``sample.locate``, which are much quicker.

A block is one vector of points. ``locate`` writes their coverage as ``sample.locate`` does, and a
table after the results in the scratch memory:

    the count of taps along each axis | for each axis and tap: a vector of offsets, one of weights

After that lie the offsets of the row that is being summed, or the votes.
"""

from typing import Any

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.compiler.memory import add_bytes, cast_pointer, load, store
from resamp.kernels.compiler.vector import (
    TypedEmitter,
    absolute,
    all_lanes,
    at_most,
    convert,
    floor,
    primitive,
    repeat_vector,
    splat,
    truncate,
    where,
)
from resamp.kernels.resize.votes import add_vote, clear_votes, take_winner
from resamp.kernels.sample.locate import (
    COVERAGE_AT,
    CUBIC_A,
    ITK,
    REFLECTION,
    WEIGHTS_AT,
    ZEROS,
    clamp,
    is_located,
    lanczos,
    reflect_coordinate,
    reflect_index,
    tent,
)
from resamp.kernels.sample.point_rows import INT64, list_reader, matrix_reader
from resamp.kernels.sample.sample import add_unless_zero, add_weighted, blend_padding
from resamp.kernels.sample.sample_records import RESULT_BYTES, TAP_BYTES, SampleAxis, SampleJob
from resamp.kernels.sample.window_stages import PointValues, make_pixel_reader, make_stage_writer

_TAP_WEIGHTS_AT = TAP_BYTES // 2  # within a tap's entry, after its offsets
_NAN = float("nan")


@primitive
def square_root(vector: VectorType) -> TypedEmitter:
    return vector, lambda builder, value: emit.lanewise(builder, "sqrt", value)


@inline_function
def keys_cubic(distance: Vector) -> Vector:
    d = at_most(distance, 2)
    near, far = (d * (CUBIC_A + 2) - 1) * d - 1, (d - 2) * (d - 2) * CUBIC_A
    return (d - 1) * where(d <= 1, near, far)


@inline_function
def clamped_lanczos(distance: Vector) -> Vector:
    return lanczos(at_most(distance, 3))


@inline_function
def tap_counts(job: SampleJob, scratch: Pointer) -> Pointer:
    """Point to the table's counts of taps, one for each axis."""
    return cast_pointer(scratch + (job.results_at + RESULT_BYTES), INT64)


@inline_function
def tap_address(job: SampleJob, scratch: Pointer, axis: int, tap: int) -> Pointer:
    """Point to the table's entry for one tap along one axis."""
    return scratch + (job.results_at + RESULT_BYTES + (1 + axis * job.max_taps + tap) * TAP_BYTES)


def locate(
    target: Target, form: str, coord_type: str, real: str, offset_type: str, rank: int, taps: int
) -> Entry:
    """Build the locate kernel. ``taps`` is 2, 4 or 6, the filter's width before it is widened.

    Listed points are float64, and their filter is always at its widest.
    """
    lanes = target.lanes("float32")
    zero: Vector = Zeros(coord_type, lanes)
    double: Vector = Zeros("float64", lanes)
    weight, no_offset = Zeros(real, lanes), Zeros(offset_type, lanes)
    weigh = {2: tent, 4: keys_cubic, 6: clamped_lanczos}[taps]
    begin, points_at = (list_reader if form == "listed" else matrix_reader)(
        "float64", "float64", rank, lanes
    )

    @inline_function
    def max_widening(
        axis: SampleAxis, matrix: Pointer, k: int, point: tuple[Vector, ...]
    ) -> Vector:
        return splat(axis.max_widening, double)

    @inline_function
    def gradient_widening(
        axis: SampleAxis, matrix: Pointer, k: int, point: tuple[Vector, ...]
    ) -> Vector:
        """Return the length of the gradient of this axis's position, kept within its limits."""
        row, last_row, squares = matrix + k * (rank + 1), matrix + rank * (rank + 1), double
        for j in range(rank):
            slope = splat(row[j], double) - point[k] * last_row[j]
            squares = squares + slope * slope
        return clamp(square_root(squares) / absolute(point[3]), 1, axis.max_widening)

    widening = max_widening if form == "listed" else gradient_widening

    @entry(SampleJob, "float64", "uint8", int, int, int, int, int)
    def run(
        job: Any,
        matrix: Pointer,
        scratch: Pointer,
        x: int,
        y: int,
        z: int,
        columns: int,
        rows: int,
    ) -> None:
        point = points_at(begin(job, matrix, x, y, z, columns, scratch + WEIGHTS_AT), 0)
        coverage = zero + 1
        for k in range(rank):
            axis, position = job.axes + k, point[k]
            width = widening(axis, matrix, k, point)
            if job.padding == REFLECTION:
                position = reflect_coordinate(axis, position)
            position = position * axis.scale + axis.centre
            coverage = where(is_located(job, axis, position), coverage, _NAN)
            reach = width * (taps // 2)
            position = clamp(position, double - reach - 1, reach + axis.length)
            start = floor(position - reach) + 1
            first, count = convert(start, zero), convert(double - floor(double - reach * 2), zero)
            first_distance = convert(start - position, zero)
            narrowing = convert((double + 1) / width, zero)
            total, kept, tap = zero, zero, 0
            while tap < job.max_taps and not all_lanes(count <= tap):
                tap_weight = where(
                    count > tap, weigh(absolute(first_distance + tap) * narrowing), 0
                )
                index, total = first + tap, total + tap_weight
                if job.padding == REFLECTION:
                    index = reflect_index(job, axis, index)
                elif job.padding == ZEROS:
                    tap_weight = where((index >= 0) & (index < axis.length), tap_weight, 0)
                indices = truncate(clamp(index, axis.low, axis.high - 1) - axis.low, no_offset)
                store(
                    cast_pointer(tap_address(job, scratch, k, tap), no_offset),
                    indices * axis.stride,
                )
                store(
                    cast_pointer(tap_address(job, scratch, k, tap) + _TAP_WEIGHTS_AT, weight),
                    tap_weight,
                )
                kept, tap = kept + tap_weight, tap + 1
            tap_counts(job, scratch)[k] = tap
            coverage, normaliser = coverage * (kept / total), convert((zero + 1) / total, weight)
            for each in range(tap):
                weights = cast_pointer(tap_address(job, scratch, k, each) + _TAP_WEIGHTS_AT, weight)
                store(weights, load(weights, weight) * normaliser)
        if job.padding == ITK:
            coverage = where(coverage == coverage, coverage, 0)
        store(cast_pointer(scratch + COVERAGE_AT, weight), coverage)

    return run


def blend(target: Target, rank: int, values: tuple[Any, ...], *types: str) -> Entry:
    """Build the blend kernel. ``values`` and ``types`` are as in ``sample.sample``."""
    source_type, out_type, real, offset_type = types
    lanes, point = target.lanes("float32"), PointValues(*values)
    sum_lanes = point.sums_type(real, lanes).lanes
    zero, totals, no_offset = Zeros(real, lanes), Zeros(real, sum_lanes), Zeros(offset_type, lanes)
    add = add_weighted if "int" in source_type else add_unless_zero
    read, write = make_pixel_reader(point, real, lanes), make_stage_writer(point, lanes)

    @inline_function
    def sum_row(
        job: SampleJob, scratch: Pointer, source: Pointer, offsets: Vector, stage_table: Pointer
    ) -> Vector:
        total, count = totals, tap_counts(job, scratch)[0]
        for tap in range(count):  # a pass of its own, since scalars come quicker from memory
            tap_offsets = offsets + load(
                cast_pointer(tap_address(job, scratch, 0, tap), no_offset), no_offset
            )
            store(cast_pointer(tap_address(job, scratch, rank, tap), no_offset), tap_offsets)
        for tap in range(count):
            pixels = read(
                source, cast_pointer(tap_address(job, scratch, rank, tap), no_offset), stage_table
            )
            weights = cast_pointer(tap_address(job, scratch, 0, tap) + _TAP_WEIGHTS_AT, zero)
            total = add(total, pixels, weights, zero)
        return total

    def make_axis_sum(axis: int) -> Any:
        """Make the step that sums the windows over the axes from x up to this one."""
        inner = make_axis_sum(axis - 1) if axis > 1 else sum_row

        @inline_function
        def sum_along(
            job: SampleJob, scratch: Pointer, source: Pointer, offsets: Vector, stage_table: Pointer
        ) -> Vector:
            total = totals
            for tap in range(tap_counts(job, scratch)[axis]):
                tap_entry = tap_address(job, scratch, axis, tap)
                tap_offsets = offsets + load(cast_pointer(tap_entry, no_offset), no_offset)
                pixels = inner(job, scratch, source, tap_offsets, stage_table)
                total = add(total, pixels, cast_pointer(tap_entry + _TAP_WEIGHTS_AT, zero), zero)
            return total

        return sum_along

    sum_window = make_axis_sum(rank - 1)

    @entry(SampleJob, "uint8", source_type, out_type, int, int, "int64")
    def run(
        job: SampleJob,
        scratch: Pointer,
        source: Pointer,
        out: Pointer,
        _: int,
        last: int,
        stage_table: Pointer,
    ) -> None:
        coverage, total = load(cast_pointer(scratch + COVERAGE_AT, zero), zero), totals
        if not all_lanes(coverage == 0):
            total = sum_window(job, scratch, source, no_offset, stage_table)
        fills = cast_pointer(job.fills, zero)
        fill, unlocated_fill = load(fills, totals), load(fills + sum_lanes, totals)
        write(
            out,
            blend_padding(total, repeat_vector(coverage, totals), fill, unlocated_fill),
            stage_table,
            last,
        )

    return run


def labels(target: Target, rank: int, raw_type: str, offset_type: str) -> Entry:
    """Build the blend kernel for labels, which counts the votes of one point at a time."""
    no_offset, real, element = Zeros(offset_type, 1), Zeros("float64", 1), Zeros(raw_type, 1)

    @inline_function
    def read_tap(
        job: SampleJob, scratch: Pointer, axis: int, tap: int, point: int
    ) -> tuple[int, float]:
        tap_entry = tap_address(job, scratch, axis, tap)
        return cast_pointer(tap_entry, no_offset)[point], cast_pointer(
            tap_entry + _TAP_WEIGHTS_AT, real
        )[point]

    @entry(SampleJob, "uint8", raw_type, raw_type, int, int)
    def run(
        job: SampleJob, scratch: Pointer, source: Pointer, out: Pointer, _: int, last: int
    ) -> None:
        votes, counts, fills = job.votes, tap_counts(job, scratch), cast_pointer(job.fills, element)
        table = cast_pointer(tap_address(job, scratch, rank, 0), INT64)
        clear_votes(votes, table)
        for point in range(last):
            coverage, best = cast_pointer(scratch + COVERAGE_AT, real)[point], fills[0]
            if coverage > 0:
                current, run_weight = 0, 0.0  # Neighbours mostly agree, so each run casts one vote.
                for z in range(counts[2] if rank == 3 else 1):
                    layer, layer_weight = (
                        read_tap(job, scratch, 2, z, point) if rank == 3 else (0, 1.0)
                    )
                    for y in range(counts[1]):
                        row, row_weight = read_tap(job, scratch, 1, y, point)
                        for x in range(counts[0]):
                            column, column_weight = read_tap(job, scratch, 0, x, point)
                            label = int(add_bytes(source, layer + row + column)[0])
                            if label != current:
                                if run_weight > 0:
                                    add_vote(votes, table, current, run_weight)
                                current, run_weight = label, 0.0
                            run_weight += layer_weight * row_weight * column_weight
                if run_weight > 0:
                    add_vote(votes, table, current, run_weight)
                if coverage < 1:
                    add_vote(votes, table, best, 1 - coverage)
                best = take_winner(votes, table)
            add_bytes(out, point * job.out_x_stride)[0] = best

    return run
