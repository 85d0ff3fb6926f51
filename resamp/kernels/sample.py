"""Sampling an array at points (GridSample), a block of points at a time.

``kernels.locate`` turns the block into windows and weights once. Then, for each channel, one of
the functions here reads the windows: ``blend(job, scratch, source, out, first, last)`` makes the
block's points from ``first`` to ``last``. Sums nest, y innermost, then z, with x last:

    out = Σx wx · (Σz wz · (Σy wy · source[window + z, y, x]))
"""

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer, Vector, Zeros
from resamp.kernels.locate import VOIDS, WEIGHTS
from resamp.kernels.memory import (
    gather,
    gather_pairs,
    gather_quads,
    holding,
    invoke,
    load,
    prefetch,
    shifted,
    store,
    transposed_quads,
)
from resamp.kernels.nearest import copy
from resamp.kernels.sample_records import BLOCK_POINTS, ROW_BYTES, SampleJob
from resamp.kernels.vector import (
    all_lanes,
    first_of_each_quad,
    multiply_add,
    parts,
    splat,
    tiled,
    where,
)
from resamp.kernels.votes import clear_votes, vote, winner

_LOOK_AHEAD = 64  # points
BYTES_1, BYTES_2, BYTES_4, BYTES_8, BYTES_16 = (Zeros("uint8", 2**k) for k in range(5))


@step
def scatter_as(
    out: Pointer, out_step: int, source: Pointer, size: int, count: int, like: Vector
) -> None:
    for point in range(count):
        store(out + point * out_step, load(source + point * size, like))


@step
def scatter(out: Pointer, out_step: int, source: Pointer, size: int, count: int) -> None:
    if out_step == size and size * count >= 16:
        copy(out, source, size * count, BYTES_16, 16)
    elif size == 1:
        scatter_as(out, out_step, source, 1, count, BYTES_1)
    elif size == 2:
        scatter_as(out, out_step, source, 2, count, BYTES_2)
    elif size == 4:
        scatter_as(out, out_step, source, 4, count, BYTES_4)
    else:
        scatter_as(out, out_step, source, 8, count, BYTES_8)


def units(target: Target) -> Entry:
    """A unit of work is a block of points, for a group of the channels of one item of the batch."""
    lanes = target.lanes("float32")

    @entry(SampleJob, "uint8", "uint8", "uint8", "uint8", int, int)
    def run(
        job: Any,
        source: Pointer,
        out: Pointer,
        points: Pointer,
        scratch: Pointer,
        first: int,
        last: int,
    ) -> None:
        for unit in range(first, last):
            rest, block = divmod(unit, job.blocks)
            item, group = divmod(rest, job.groups)
            start = block * BLOCK_POINTS
            count = min(BLOCK_POINTS, job.points - start)
            own_points = points + (item * job.points + start) * job.point_size
            invoke(job.locate, job, own_points, count, scratch)
            item_source = source + item * job.batch_stride
            item_out = out + (item * job.out_batch_stride + start * job.out_step)
            is_direct = not job.blends_vectors or (
                job.out_step == job.element_size and count % lanes == 0
            )
            lowest = group * job.group_channels
            for channel in range(lowest, min(lowest + job.group_channels, job.channels)):
                plane, out_plane = (
                    item_source + job.planes[channel],
                    item_out + job.out_planes[channel],
                )
                if is_direct:
                    invoke(job.blend, job, scratch, plane, out_plane, 0, count)
                else:
                    invoke(job.blend, job, scratch, plane, scratch + job.spare_at, 0, count)
                    scatter(
                        out_plane, job.out_step, scratch + job.spare_at, job.element_size, count
                    )

    return run


@step
def add_weighted(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    return multiply_add(values, tiled(load(weights, like), values), total)


@step
def add_unless_zero(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    """A tap of weight zero must not spread NaN."""
    weight = tiled(load(weights, like), values)
    return multiply_add(where(weight != 0, values, 0), weight, total)


def _nested(read: Any, add: Any, axis: int, taps: int, zero: Zeros, like: Zeros) -> Any:
    """The sum over the axes from y up to this one, of what ``read`` finds in the windows."""
    inner = _nested(read, add, axis - 1, taps, zero, like) if axis else None

    @step
    def innermost(source: Pointer, offsets: Pointer, weights: Pointer, steps: Pointer) -> Vector:
        return read(source, offsets, zero)

    @step
    def sum_along(source: Pointer, offsets: Pointer, weights: Pointer, steps: Pointer) -> Vector:
        total = zero
        for tap in range(axis * taps, axis * taps + taps):
            values = inner(shifted(source, steps[tap]), offsets, weights, steps)  # type: ignore[misc]
            total = add(total, values, weights + tap * BLOCK_POINTS, like)
        return total

    return sum_along if axis else innermost


def _blend(target: Target, sum_windows: Any, types: tuple[str, ...], is_careful: bool) -> Entry:
    """The loop over whole vectors of points around ``sum_windows``."""
    source_type, out_type, real, offset = types
    lanes = target.lanes("float32")
    zero, single, no_offset = Zeros(real, lanes), Zeros(real, 1), Zeros(offset, 1)

    @entry(SampleJob, "uint8", source_type, out_type, int, int, unrolled=True)
    def blend(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, start: int, last: int
    ) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, zero)
        weights, steps = holding(scratch + WEIGHTS, zero), job.steps
        spare = holding(scratch + (job.spare_at + ROW_BYTES), zero)
        fill = tiled(load(holding(job.fills, zero) + 1, single), zero)
        ahead, diagonal = offsets + _LOOK_AHEAD, job.diagonal
        while start < last:
            # Along a slanted path each step enters new rows, which no CPU foresees.
            prefetch(shifted(source, ahead[start]))
            prefetch(shifted(source, ahead[start] + diagonal))
            prefetch(out + (start + BLOCK_POINTS))
            total = sum_windows(source, offsets + start, weights + start, steps, spare)
            if is_careful or all_lanes(total == total):
                store(out + start, where(load(voids + start, zero) == 0, total, fill))
            else:
                invoke(job.careful_blend, job, scratch, source, out, start, start + lanes)
            start += lanes

    return blend


def anywhere(target: Target, rank: int, taps: int, *types: str) -> Entry:
    """The general way, for any strides: a load for each tap of each point."""
    zero = Zeros(types[2], target.lanes("float32"))
    add = add_weighted if "int" in types[0] else add_unless_zero
    column = _nested(gather, add, rank - 1, taps, zero, zero)

    @step
    def sum_windows(
        source: Pointer, offsets: Pointer, weights: Pointer, steps: Pointer, _: Pointer
    ) -> Vector:
        total = zero
        for tap in range(taps):
            values = column(shifted(source, steps[tap]), offsets, weights, steps)
            total = add(total, values, weights + tap * BLOCK_POINTS, zero)
        return total

    return _blend(target, sum_windows, types, True)


def pairs(target: Target, rank: int, *types: str) -> Entry:
    """Linear, when x is contiguous: a point's two x taps come in one load."""
    lanes = target.lanes("float32")
    zero, both = Zeros(types[2], lanes), Zeros(types[2], 2 * lanes)
    add = add_weighted if "int" in types[0] else add_unless_zero
    columns = _nested(gather_pairs, add, rank - 1, 2, both, zero)

    @step
    def sum_windows(
        source: Pointer, offsets: Pointer, weights: Pointer, steps: Pointer, _: Pointer
    ) -> Vector:
        left, right = parts(columns(source, offsets, weights, steps), zero)
        return add(add(zero, left, weights, zero), right, weights + BLOCK_POINTS, zero)

    return _blend(target, sum_windows, types, True)


@step
def add_quads(total: Vector, values: Vector, weights: Pointer, like: Vector) -> Vector:
    return multiply_add(values, first_of_each_quad(load(weights, like)), total)


def quads(target: Target, rank: int, *types: str) -> Entry:
    """Cubic, when x is contiguous: a point's four x taps come in one load.

    Four vectors are summed, each holding every fourth point, and then transposed:

        sums[0]   p0: x0 x1 x2 x3 | p4: x0 x1 x2 x3        by_tap[0]   x0: p0 p1 p2 p3 | p4 ... p7
        sums[1]   p1: x0 x1 x2 x3 | p5: x0 x1 x2 x3        by_tap[1]   x1: p0 p1 p2 p3 | p4 ... p7

    It does not look for zero weights. Where that could matter the sum is NaN, and those points
    are made again by ``anywhere``.
    """
    lanes = target.lanes("float32")
    zero = Zeros(types[2], lanes)
    columns = _nested(gather_quads, add_quads, rank - 1, 4, zero, zero)

    @step
    def sum_windows(
        source: Pointer, offsets: Pointer, weights: Pointer, steps: Pointer, spare: Pointer
    ) -> Vector:
        for tap in range(4 * (rank - 1), 4 * rank if rank > 2 else 0):  # each plane's last row
            prefetch(shifted(source, offsets[_LOOK_AHEAD // 2] + steps[tap] + steps[7]))
        for point in range(4):
            store(spare + point * lanes, columns(source, offsets + point, weights + point, steps))
        by_tap = transposed_quads(spare, zero)
        total = zero
        for tap in range(4):
            total = add_weighted(total, by_tap[tap], weights + tap * BLOCK_POINTS, zero)
        return total

    return _blend(target, sum_windows, types, "int" in types[0])


def nearest(target: Target, bits: str, offset: str) -> Entry:
    """For elements of 1, 2, 4 or 8 bytes."""
    lanes = target.lanes("float32")
    zero, no_offset, flags = Zeros(bits, lanes), Zeros(offset, 1), Zeros("float32", lanes)

    @entry(SampleJob, "uint8", bits, bits, int, int)
    def blend(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, start: int, last: int
    ) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, flags)
        fill = splat(holding(job.fills, zero)[1], zero)
        while start < last:
            prefetch(shifted(source, offsets[start + _LOOK_AHEAD]))
            void, values = load(voids + start, flags), gather(source, offsets + start, zero)
            if not all_lanes(void == 0):
                values = where(void == 0, values, where(void > 0, fill, 0))
            store(out + start, values)
            start += lanes

    return blend


def copies(target: Target, offset: str) -> Entry:
    """Nearest for elements of any other size, such as strings."""
    no_offset, flag = Zeros(offset, 1), Zeros("float32", 1)

    @entry(SampleJob, "uint8", "uint8", "uint8", int, int)
    def blend(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, first: int, last: int
    ) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, flag)
        size = job.element_size
        for point in range(first, last):
            element = source + offsets[point]
            if voids[point] != 0:
                element = job.fills + (size if voids[point] > 0 else 0)
            copy(out + point * job.out_step, element, size, BYTES_1, 1)

    return blend


def label(target: Target, rank: int, bits: str, offset: str) -> Entry:
    """The label with the most linear weight. The zero padding votes for 0."""
    no_offset, real, word, element = (
        Zeros(offset, 1),
        Zeros("float64", 1),
        Zeros("int64", 1),
        Zeros(bits, 1),
    )
    corners = 1 << rank

    @entry(SampleJob, "uint8", bits, bits, int, int, unrolled=True)
    def blend(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, first: int, last: int
    ) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, real)
        weights, distances = holding(scratch + WEIGHTS, real), holding(scratch + job.spare_at, word)
        votes, table, fill = job.votes, distances + corners, holding(job.fills, element)[1]
        clear_votes(votes, table)
        for corner in range(corners):
            distances[corner] = 0
            for axis in range(rank):
                distances[corner] += job.steps[2 * axis + (corner >> axis & 1)]
        for point in range(first, last):
            window, own = shifted(source, offsets[point]), weights + point
            best, differences, inside = window[0], 0, 1.0
            for corner in range(corners):
                differences |= shifted(window, distances[corner])[0] ^ best
            for axis in range(rank):
                inside *= own[2 * axis * BLOCK_POINTS] + own[(2 * axis + 1) * BLOCK_POINTS]
            if voids[point] != 0:
                best = fill
            elif differences or inside < 0.75:
                for corner in range(corners):
                    weight = 1.0
                    for axis in range(rank):
                        weight *= own[(2 * axis + (corner >> axis & 1)) * BLOCK_POINTS]
                    if weight > 0:
                        vote(votes, table, shifted(window, distances[corner])[0], weight)
                if inside < 1:
                    vote(votes, table, 0, 1 - inside)
                best = winner(votes, table)
            shifted(out, point * job.out_step)[0] = best

    return blend
