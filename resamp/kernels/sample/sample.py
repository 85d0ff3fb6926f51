"""Sampling an array at points (GridSample): the main loop, and the kernels that blend windows.

For each block of points, a kernel of ``sample.locate`` finds the windows and their weights once.
Then a blend kernel is called for each channel, as
``blend(job, scratch, source, out, first, last, stage_table)``, and makes the block's points from
``first`` up to ``last``. The table holds the numbers of the load and store stages, if there are
any.

The kernels here all nest their sums in one order, and so give the same bits. It has y innermost,
then z, and x last:

    out = Σx wx · (Σz wz · (Σy wy · source[window + z, y, x]))

A factory's ``types`` are the dtypes of the source, the output, the sums and the windows' offsets.
Its ``values`` are the fields of a ``PointValues``.
"""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import (
    add_bytes,
    cast_pointer,
    gather,
    gather_quads,
    invoke,
    load,
    load_transposed_quads,
    pointer_to,
    prefetch,
    store,
)
from resamp.kernels.compiler.vector import (
    all_lanes,
    first_of_each_quad,
    multiply_add,
    repeat_vector,
    splat,
    where,
)
from resamp.kernels.resize.nearest import copy_in_chunks
from resamp.kernels.sample.displace_records import (
    BOX_DEPTH,
    BOX_HEIGHT,
    BOX_WIDTH,
    BOX_X,
    BOX_Y,
    BOX_Z,
)
from resamp.kernels.sample.locate import COVERAGE_AT, WEIGHTS_AT
from resamp.kernels.sample.pixel_runs import make_pixel_writer, make_run_sums
from resamp.kernels.sample.point_rows import FLOAT64, INT64
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    FIELD_BOX_AT,
    FIELD_WINDOWS_AT,
    RESULT_BYTES,
    SampleJob,
    may_spread_nan,
)
from resamp.kernels.sample.window_stages import PointValues, make_general_sums, make_stage_writer
from resamp.kernels.values.stage_records import POINTS_ADDRESS

_PREFETCH_POINTS = 32  # how many points ahead ``quads`` prefetches in a volume
_MAX_PREFETCH_INDICES = 1e3  # how far along an axis a matrix may move the prefetch
_WORDS_PER_FIELD = 3  # the addresses of a displacement field's kernel, job and vectors
BYTES_1, BYTES_2, BYTES_4, BYTES_8, BYTES_16 = (Zeros("uint8", 2**k) for k in range(5))


@inline_function
def scatter_as(
    out: Pointer, out_stride: int, source: Pointer, size: int, count: int, like: Vector
) -> None:
    """Do as ``scatter``, for elements that one load of the type ``like`` moves."""
    for point in range(count):
        store(out + point * out_stride, load(source + point * size, like))


@inline_function
def scatter(out: Pointer, out_stride: int, source: Pointer, size: int, count: int) -> None:
    """Copy ``count`` contiguous elements of ``size`` bytes to a strided output."""
    if out_stride == size and size * count >= 16:
        copy_in_chunks(out, source, size * count, BYTES_16, 16)
    elif size == 1:
        scatter_as(out, out_stride, source, 1, count, BYTES_1)
    elif size == 2:
        scatter_as(out, out_stride, source, 2, count, BYTES_2)
    elif size == 4:
        scatter_as(out, out_stride, source, 4, count, BYTES_4)
    elif size == 8:
        scatter_as(out, out_stride, source, 8, count, BYTES_8)
    else:
        for point in range(count):
            copy_in_chunks(out + point * out_stride, source + point * size, size, BYTES_1, 1)


@inline_function
def apply_fields(job: SampleJob, fields: Pointer, points: Pointer, block: tuple[int, ...]) -> None:
    """List a block's points by taking them through each displacement field in turn.

    ``block`` is its first x, y and z, its width in points rounded up to whole vectors, and its
    rows.
    """
    (x, y, z, pitch, rows), out_coords = block, cast_pointer(job.out_coords, FLOAT64)
    box, field_scratch = cast_pointer(points + FIELD_BOX_AT, INT64), points + FIELD_WINDOWS_AT
    box[BOX_X], box[BOX_Y] = int(out_coords[x]), int(out_coords[job.y_coords_at + y])
    box[BOX_Z] = int(out_coords[job.y_coords_at + job.height + z]) if job.rank == 3 else 0
    box[BOX_WIDTH], box[BOX_HEIGHT], box[BOX_DEPTH] = pitch, rows, 1
    for k in range(0, _WORDS_PER_FIELD * job.field_count, _WORDS_PER_FIELD):
        invoke(fields[k], fields[k + 1], fields[k + 2], points, box, field_scratch, 0, 1)


@inline_function
def prefetch_offset_word(job: SampleJob, scratch: Pointer) -> Pointer:
    """Point to the word of scratch memory that tells a blend kernel how far ahead to prefetch."""
    return cast_pointer(scratch + (job.results_at - 8), INT64)


@inline_function
def item_prefetch_offset(job: Any, matrix: Pointer) -> int:
    """Return the bytes from a window to what later points will read, under an item's matrix."""
    total = job.prefetch_offset
    for k in range(job.rank if job.prefetch_lead else 0):
        axis = job.axes + k
        move = matrix[k * (job.rank + 1) + job.rank - 1] * job.prefetch_lead * axis.scale
        total += int(max(-_MAX_PREFETCH_INDICES, min(_MAX_PREFETCH_INDICES, move))) * axis.stride
    return total


@inline_function
def prefetch_windows(
    job: SampleJob, source_ahead: Pointer, offsets: Pointer, lanes: int, size: int
) -> None:
    """Prefetch what later points will read, at some of this vector's offsets.

    Along a slanted path each step enters new rows, which no CPU predicts. With one hint for each
    quarter of a cache line, hardly any line is missed.
    """
    if not job.fits_cache:
        for lane in range(0, lanes, max(min(16 // size, 8), 4)):
            prefetch(add_bytes(source_ahead, offsets[lane]))


def main_loop(target: Target) -> Entry:
    """Build the main loop, which locates and blends a range of units of work.

    A unit is a block of points, for a group of the channels of one item of the batch.
    """
    lanes = target.lanes("float32")

    @entry(SampleJob, "uint8", "uint8", "uint8", "uint8", int, int)
    def run(
        job: SampleJob,
        source: Pointer,
        out: Pointer,
        points: Pointer,
        scratch: Pointer,
        first: int,
        last: int,
    ) -> None:
        results, size, table = scratch + job.results_at, job.element_size, points
        if job.has_stages:  # The extra argument is then their table, which points to the points.
            points = pointer_to(cast_pointer(table, INT64)[POINTS_ADDRESS], table)
        for unit in range(first, last):
            rest, x = divmod(unit, job.blocks_across)
            rest, y = divmod(rest, job.band_blocks)
            rest, z = divmod(rest, job.slab_layers)
            rest, band = divmod(rest, job.bands)
            rest, slab = divmod(rest, job.slabs)
            item, group = divmod(rest, job.groups)
            x, y = x * job.block_width, (band * job.band_blocks + y) * job.block_height
            z += slab * job.slab_layers
            if y >= job.height or z >= job.depth:
                continue
            columns = min(job.block_width, job.width - x)
            rows = min(job.block_height, job.height - y)
            pitch, direct = (columns + lanes - 1) & -lanes, columns
            item_points = points + item * job.points_size
            prefetch_offset_word(job, scratch)[0] = item_prefetch_offset(
                job, cast_pointer(item_points, FLOAT64)
            )
            if job.field_count:
                field_points = scratch + job.fields_at
                fields = cast_pointer(item_points + job.points_size, INT64)
                apply_fields(job, fields, field_points, (x, y, z, pitch, rows))
                invoke(job.locate, job, field_points, scratch, 0, 0, 0, pitch * rows, 1)
            else:
                invoke(job.locate, job, item_points, scratch, x, y, z, columns, rows)
            # So many points of a row go straight to the output; the rest are scattered to it.
            if job.blends_vectors:
                direct = columns & -lanes if job.out_x_stride == size else 0
            corner = x * job.out_x_stride + y * job.out_y_stride + z * job.out_z_stride
            first_channel = group * job.group_channels
            for channel in range(
                first_channel, min(first_channel + job.group_channels, job.channels)
            ):
                plane = source + (item * job.batch_stride + job.channel_offsets[channel])
                out_row = out + (
                    item * job.out_batch_stride + job.out_channel_offsets[channel] + corner
                )
                for start in range(0, rows * pitch, pitch):
                    base = out_row + -start * job.out_x_stride  # where the point 0 would go
                    if direct:
                        invoke(job.blend, job, scratch, plane, base, start, start + direct, table)
                    if direct < columns:
                        rest = start + direct
                        invoke(
                            job.blend, job, scratch, plane, results, rest, start + columns, table
                        )
                        tail = out_row + direct * job.out_x_stride
                        scatter(
                            tail, job.out_x_stride, results + rest * size, size, columns - direct
                        )
                    out_row += job.out_y_stride

    return run


@inline_function
def add_weighted(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    """Add the values times a vector of weights, which repeats for each of their channels."""
    return multiply_add(values, repeat_vector(load(weights, like), values), total)


@inline_function
def add_unless_zero(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    """Do as ``add_weighted``, but let no tap of weight zero spread NaN."""
    weight = repeat_vector(load(weights, like), values)
    return multiply_add(where(weight != 0, values, 0), weight, total)


def _make_nested_sum(read: Any, add: Any, axis: int, taps: int, zero: Zeros, like: Zeros) -> Any:
    """Make the step that sums what ``read`` finds, over the axes from y up to ``axis``."""
    inner = _make_nested_sum(read, add, axis - 1, taps, zero, like) if axis else None

    @inline_function
    def innermost(
        source: Pointer, offsets: Pointer, weights: Pointer, tap_offsets: Pointer
    ) -> Vector:
        return read(source, offsets, zero)

    @inline_function
    def sum_along(
        source: Pointer, offsets: Pointer, weights: Pointer, tap_offsets: Pointer
    ) -> Vector:
        total = zero
        for tap in range(axis * taps, axis * taps + taps):
            values = inner(add_bytes(source, tap_offsets[tap]), offsets, weights, tap_offsets)  # type: ignore[misc]
            total = add(total, values, weights + tap * BLOCK_POINTS, like)
        return total

    return sum_along if axis else innermost


@inline_function
def blend_padding(total: Vector, coverage: Vector, fill: Vector, unlocated_fill: Vector) -> Vector:
    """Add the padding's share to the sums, and fill the points that have no location.

    Where the padding has no share it is left out, since it may be NaN.
    """
    blended = where(coverage == 0, fill, multiply_add(splat(1, total) - coverage, fill, total))
    return where(coverage == 1, total, where(coverage == coverage, blended, unlocated_fill))


def _make_blend_loop(
    target: Target,
    sum_windows: Any,
    values: PointValues,
    types: tuple[str, ...],
    is_nan_safe: bool = True,
    overshoots: bool = True,
) -> Entry:
    """Build a blend kernel, which is a loop over whole vectors of points, around ``sum_windows``.

    Unless that step ``is_nan_safe``, a vector with a NaN sum is made again by the job's NaN-safe
    kernel. ``overshoots`` says that the filter has negative weights.
    """
    source_type, out_type, real, offset_type = types
    lanes, size, channels = target.lanes("float32"), storage_size(source_type), values.channels
    zero, no_offset = Zeros(real, lanes), Zeros(offset_type, 1)
    sum_lanes = values.sums_type(real, lanes).lanes
    totals = Zeros(real, sum_lanes)
    write = make_stage_writer(values, lanes)
    if channels > 1 and not values.store:
        write = make_pixel_writer(lanes, channels, overshoots)

    @entry(SampleJob, "uint8", source_type, out_type, int, int, "int64", unrolled=True)
    def blend(
        job: SampleJob,
        scratch: Pointer,
        source: Pointer,
        out: Pointer,
        start: int,
        last: int,
        stage_table: Pointer,
    ) -> None:
        offsets, coverages = (
            cast_pointer(scratch, no_offset),
            cast_pointer(scratch + COVERAGE_AT, zero),
        )
        weights, tap_offsets = cast_pointer(scratch + WEIGHTS_AT, zero), job.tap_offsets
        buffer = cast_pointer(scratch + (job.results_at + RESULT_BYTES), zero)
        fills = cast_pointer(job.fills, zero)
        source_ahead = add_bytes(source, prefetch_offset_word(job, scratch)[0])
        out_prefetch = job.out_prefetch_offset
        while start < last:
            out_vector, coverage = out + start * channels, load(coverages + start, zero)
            prefetch_windows(job, source_ahead, offsets + start, lanes, size)
            prefetch(add_bytes(out_vector, out_prefetch))
            is_covered, is_final = all_lanes(coverage == 1), True
            if not is_covered and all_lanes(coverage == 0):
                total = load(fills, totals)
            else:
                total = sum_windows(
                    source, offsets + start, weights + start, tap_offsets, buffer, stage_table
                )
                is_final = is_nan_safe or all_lanes(total == total)
                if not is_covered:
                    fill, unlocated_fill = load(fills, totals), load(fills + sum_lanes, totals)
                    total = blend_padding(
                        total, repeat_vector(coverage, totals), fill, unlocated_fill
                    )
            stop = min(start + lanes, last)
            if is_final:
                write(out_vector, total, stage_table, stop - start)
            else:
                invoke(job.nan_safe_blend, job, scratch, source, out, start, stop, stage_table)
            start += lanes

    return blend


def general(
    target: Target, rank: int, taps: int, in_runs: bool, values: tuple[Any, ...], *types: str
) -> Entry:
    """Build the general blend kernel, for any strides and any load stage.

    With ``in_runs`` x is contiguous, so that one load may fetch several taps.
    """
    point, lanes = PointValues(*values), target.lanes("float32")
    return _make_blend_loop(
        target, make_general_sums(point, types[2], lanes, rank, taps, in_runs), point, types
    )


def _make_contiguous_sums(lanes: int, rank: int, taps: int, channels: int, element: str) -> Any:
    """Make the step that sums windows with contiguous rows, and again if it finds NaN."""
    quick, nan_safe = (
        make_run_sums(lanes, rank, taps, channels, is_nan_safe) for is_nan_safe in (False, True)
    )

    @inline_function
    def sum_windows(
        source: Pointer,
        offsets: Pointer,
        weights: Pointer,
        tap_offsets: Pointer,
        _: Pointer,
        __: Pointer,
    ) -> Vector:
        total = quick(source, offsets, weights, tap_offsets)
        if all_lanes(total == total):
            return total
        return nan_safe(source, offsets, weights, tap_offsets)

    return quick if "int" in element else sum_windows


def pixels(target: Target, rank: int, taps: int, values: tuple[Any, ...], *types: str) -> Entry:
    """Build the blend kernel for windows whose rows are each one run of memory.

    That is so when x is contiguous, with any channels side by side.
    """
    point = PointValues(*values)
    sum_windows = _make_contiguous_sums(
        target.lanes("float32"), rank, taps, point.channels, types[0]
    )
    return _make_blend_loop(target, sum_windows, point, types, overshoots=taps > 2)


@inline_function
def add_quads(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    """Add each point's four taps times its weight, which is at the first lane of the four."""
    return multiply_add(values, first_of_each_quad(load(weights, like)), total)


def quads(target: Target, rank: int, taps: int, values: tuple[Any, ...], *types: str) -> Entry:
    """Build the blend kernel for 4 or 6 taps with x contiguous, which loads four taps at once.

    Four vectors are summed, each holding every fourth point, and then transposed:

        sums[0]   p0: x0 x1 x2 x3 | p4: x0 x1 x2 x3        by_tap[0]   x0: p0 p1 p2 p3 | p4 ... p7
        sums[1]   p1: x0 x1 x2 x3 | p5: x0 x1 x2 x3        by_tap[1]   x1: p0 p1 p2 p3 | p4 ... p7

    It does not look for zero weights. Where that could matter the sum is NaN, and those points are
    made again by the general kernel.
    """
    lanes = target.lanes("float32")
    zero = Zeros(types[2], lanes)
    sum_columns = _make_nested_sum(gather_quads, add_quads, rank - 1, taps, zero, zero)

    @inline_function
    def sum_windows(
        source: Pointer,
        offsets: Pointer,
        weights: Pointer,
        tap_offsets: Pointer,
        buffer: Pointer,
        _: Pointer,
    ) -> Vector:
        for tap in range(taps * (rank - 1), taps * rank if rank > 2 else 0):  # planes' last rows
            prefetch(
                add_bytes(
                    source, offsets[_PREFETCH_POINTS] + tap_offsets[tap] + tap_offsets[2 * taps - 1]
                )
            )
        total = zero
        for first in range(0, taps - 3, 2):  # of six taps, the second four give the last two
            for point in range(4):
                sums = sum_columns(source + first, offsets + point, weights + point, tap_offsets)
                store(buffer + point * lanes, sums)
            by_tap = load_transposed_quads(buffer, zero)
            for tap in range(first, 4):
                tap_weights = weights + (first + tap) * BLOCK_POINTS
                total = add_weighted(total, by_tap[tap], tap_weights, zero)
        return total

    point = PointValues(*values)
    return _make_blend_loop(
        target, sum_windows, point, types, not may_spread_nan(types[0], types[1], point.store)
    )


def nearest(target: Target, raw_type: str, offset_type: str) -> Entry:
    """Build the nearest kernel for elements of 1, 2, 4 or 8 bytes, which it gathers in vectors."""
    lanes = target.lanes("float32")
    zero = Zeros(raw_type, lanes)
    no_offset = Zeros(offset_type, 1)
    no_status = Zeros("float32", lanes)
    size = storage_size(raw_type)

    @entry(SampleJob, "uint8", raw_type, raw_type, int, int, unrolled=True)
    def blend(
        job: SampleJob, scratch: Pointer, source: Pointer, out: Pointer, start: int, last: int
    ) -> None:
        offsets, statuses = (
            cast_pointer(scratch, no_offset),
            cast_pointer(scratch + COVERAGE_AT, no_status),
        )
        fills = cast_pointer(job.fills, zero)
        source_ahead = add_bytes(source, prefetch_offset_word(job, scratch)[0])
        while start < last:
            prefetch_windows(job, source_ahead, offsets + start, lanes, size)
            status, values = load(statuses + start, no_status), splat(fills[0], zero)
            if all_lanes(status == 0):
                values = gather(source, offsets + start, zero)
            elif not all_lanes(status < 0):
                values = gather(source, offsets + start, zero)
                values = where(
                    status == 0, values, where(status > 0, splat(fills[1], zero), fills[0])
                )
            store(out + start, values)
            start += lanes

    return blend


def nearest_any_size(target: Target, offset_type: str, chunk_size: int) -> Entry:
    """Build the nearest kernel for elements of any other size, such as RGB pixels and strings."""
    lanes = target.lanes("float32")
    no_offset = Zeros(offset_type, 1)
    no_status = Zeros("float32", lanes)
    chunk = Zeros("uint8", chunk_size)

    @inline_function
    def copy_element(out: Pointer, element: Pointer, size: int) -> None:
        if chunk_size < 16:  # then two chunks cover it
            store(out, load(element, chunk))
            store(out + (size - chunk_size), load(element + (size - chunk_size), chunk))
        else:
            copy_in_chunks(out, element, size, chunk, chunk_size)

    @entry(SampleJob, "uint8", "uint8", "uint8", int, int, unrolled=True)
    def blend(
        job: SampleJob, scratch: Pointer, source: Pointer, out: Pointer, first: int, last: int
    ) -> None:
        offsets, statuses = (
            cast_pointer(scratch, no_offset),
            cast_pointer(scratch + COVERAGE_AT, no_status),
        )
        size, fills, out_stride = job.element_size, job.fills, job.out_x_stride
        for start in range(first, last, lanes):
            if start + lanes <= last and all_lanes(load(statuses + start, no_status) == 0):
                out_element = out + start * out_stride
                for lane in range(lanes):
                    copy_element(out_element, source + offsets[start + lane], size)
                    out_element += out_stride
                continue
            for point in range(start, min(start + lanes, last)):
                element = source + offsets[point]
                if statuses[point] != 0:
                    element = fills + (size if statuses[point] > 0 else 0)
                copy_element(out + point * out_stride, element, size)

    return blend
