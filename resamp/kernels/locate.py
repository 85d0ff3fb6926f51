"""The first step of sampling: from a block of points to windows in the array.

``locate(job, points, count, scratch)`` leaves rows of BLOCK_POINTS values in the scratch memory:

    offsets     of each point's window, which always lies inside the array
    voids       not 0 where a point has no location (NaN, or outside under ITK's rule)
    weights     a row for each tap of each axis, x first; padding is folded into them
    (after these, the points' coordinates, a row for each axis)

Positions are clamped as reals before they become integers, so NaN and Inf cannot index anything.
"""

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer, Vector, Zeros
from resamp.kernels.memory import holding, load, prefetch, store
from resamp.kernels.sample_records import BLOCK_POINTS, ROW_BYTES, Padding, SampleJob
from resamp.kernels.vector import (
    absolute,
    all_lanes,
    at_least,
    at_most,
    convert,
    floor,
    multiply_add,
    parts,
    round_to_even,
    splat,
    truncate,
    unzipped,
    where,
)

ZEROS, BORDER, REFLECTION, ITK = map(int, Padding)
VOIDS, WEIGHTS = ROW_BYTES, 2 * ROW_BYTES
CUBIC_A = -0.75
_VOID = 1024  # outweighs the −1 that nearest adds for each axis


@step
def clamp(vector: Vector, low: Any, high: Any) -> Vector:
    return at_most(at_least(vector, low), high)


@step
def linear_weights(t: Vector) -> tuple[Vector, ...]:
    return splat(1, t) - t, t


@step
def cubic_weights(t: Vector) -> tuple[Vector, ...]:
    """Keys' cubic at the distances 1 + t, t, 1 − t and 2 − t; factored, so t = 0 gives zeros."""
    u = splat(1, t) - t
    both = t * u
    outer = both * CUBIC_A
    near = multiply_add(both, multiply_add(t, -(CUBIC_A + 2), 1), u)
    far = multiply_add(both, multiply_add(u, -(CUBIC_A + 2), 1), t)
    return outer * u, near, far, outer * t


@step
def reflected(axis: Any, g: Vector) -> Vector:
    """Coordinates folded between the mirrors; for −1 and 1 with no rounding. Inf becomes NaN."""
    low, high = axis.low_mirror, axis.high_mirror
    period = 2 * (high - low) or 1.0
    g = g - round_to_even(g * (1 / period)) * period
    return where(g > high, splat(2 * high, g) - g, where(g < low, splat(2 * low, g) - g, g))


@step
def tame(job: Any, axis: Any, coordinates: Pointer, count: int, zero: Vector, lanes: int) -> None:
    """Reflect the coordinates. On an axis of no extent, keep Inf × 0 from becoming NaN."""
    if job.padding == REFLECTION:
        for start in range(0, count, lanes):
            store(coordinates + start, reflected(axis, load(coordinates + start, zero)))
    elif axis.scale == 0:
        for start in range(0, count, lanes):
            g = load(coordinates + start, zero)
            store(coordinates + start, where(g == g, zero, g))


@step
def mark_voids(job: Any, axis: Any, position: Vector, voids: Pointer, weight: Vector) -> None:
    is_located = position == position
    if job.padding == ITK:
        is_located = (position >= -0.5) & (position < axis.length - 0.5)
    # A sum, since LLVM would turn a choice into a masked store, which is slow on some CPUs.
    store(voids, load(voids, weight) + where(is_located, weight, _VOID))


@step
def padded(job: Any, axis: Any, index: Vector) -> Vector:
    """The sample that a tap near the array stands for; −1 if it is in the zero padding."""
    last = axis.length - 1
    if job.padding == ZEROS:
        return where(index <= last, index, -1)
    if job.padding == REFLECTION:
        index = where(index < 0, splat(-job.mirror_gap, index) - index, index)
        index = where(index > last, splat(2 * last + job.mirror_gap, index) - index, index)
    return clamp(index, 0, last)


def _splitter(coordinate: str, rank: int, lanes: int) -> Any:
    zero, mixed = Zeros(coordinate, lanes), Zeros(coordinate, lanes * rank)

    @step
    def split_axes(points: Pointer, count: int, coordinates: Pointer) -> None:
        """Give each axis a row of its own. The last vector is filled up with zeros."""
        whole = count - count % lanes
        for start in range(0, whole, lanes):
            by_axis = parts(unzipped(load(points + start * rank, mixed), zero), zero)
            for axis in range(rank):
                store(coordinates + (axis * BLOCK_POINTS + start), by_axis[axis])
        if whole < count:
            for axis in range(rank):
                row = coordinates + axis * BLOCK_POINTS
                store(row + whole, zero)
                for point in range(whole, count):
                    row[point] = points[point * rank + axis]

    return split_axes


def windows(
    target: Target, given: str, coordinate: str, real: str, offset: str, rank: int, taps: int
) -> Entry:
    """For linear (2 taps) and cubic (4)."""
    lanes = target.lanes("float32")
    zero, weight, no_offset = Zeros(coordinate, lanes), Zeros(real, lanes), Zeros(offset, lanes)
    split_axes = _splitter(coordinate, rank, lanes)
    weights_at = linear_weights if taps == 2 else cubic_weights
    before = taps // 2 - 1
    coordinates_at = WEIGHTS + rank * taps * ROW_BYTES

    @step
    def fold_at_edge(job: Any, axis: Any, position: Vector, weights: Pointer) -> Vector:
        """Move the window inside, and give each tap's weight to the sample that it stands for."""
        position = clamp(position, -3, axis.length + 2)
        below = floor(position)
        own = weights_at(position - below)
        first = at_least(at_most(below - before, axis.high - taps), axis.low)
        for place in range(taps):
            total = zero
            for tap in range(taps):
                sample = padded(job, axis, below + (tap - before))
                total = total + where(sample == first + place, own[tap], 0)
            store(weights + place * BLOCK_POINTS, total)
        return first

    @entry(SampleJob, given, int, "uint8", unrolled=True)
    def locate(job: Any, points: Pointer, count: int, scratch: Pointer) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, weight)
        weights = holding(scratch + WEIGHTS, weight)
        coordinates = holding(scratch + coordinates_at, zero)
        split_axes(points, count, coordinates)
        for start in range(0, count, lanes):
            store(offsets + start, no_offset)
            store(voids + start, weight)
        for k in range(job.rank):
            axis = job.axes + k
            scale, centre = splat(axis.scale, zero), splat(axis.centre, zero)
            low, high = splat(axis.low, zero), splat(axis.high - taps, zero)
            stride = splat(axis.stride, no_offset)
            tame(job, axis, coordinates, count, zero, lanes)
            for start in range(0, count, lanes):
                prefetch(points + ((rank + k) * BLOCK_POINTS + start))  # the next block's
                g = load(coordinates + start, zero)
                position = multiply_add(g, scale, centre)
                below = floor(position)
                first = below - before
                if all_lanes((first >= low) & (first <= high)):
                    own = weights_at(position - below)
                    for tap in range(taps):
                        store(weights + (tap * BLOCK_POINTS + start), own[tap])
                else:
                    mark_voids(job, axis, position, voids + start, weight)
                    first = fold_at_edge(job, axis, position, weights + start)
                moved = truncate(first - low, no_offset) * stride
                store(offsets + start, load(offsets + start, no_offset) + moved)
            coordinates += BLOCK_POINTS
            weights += taps * BLOCK_POINTS

    return locate


def nearest(target: Target, coordinate: str, offset: str, rank: int, exact: str) -> Entry:
    """No weights. Voids are float32: above 0 for no location, below 0 in the zero padding.

    The position is worked out step by step in the points' own type, as other runtimes do, since
    that decides near-ties. ``exact`` is a type that holds every index.
    """
    lanes = target.lanes("float32")
    zero, flag, no_offset = Zeros(coordinate, lanes), Zeros("float32", lanes), Zeros(offset, lanes)
    whole = Zeros(exact, lanes)
    split_axes = _splitter(coordinate, rank, lanes)

    @step
    def mirrored(job: Any, axis: Any, index: Vector) -> Vector:
        if all_lanes((index >= 0) & (index < axis.length)):
            return index
        period = max(2 * (axis.length - 1 + job.mirror_gap), 1)
        index = index - floor(index / period) * period
        return at_most(index, splat(period - job.mirror_gap, index) - index)

    @entry(SampleJob, coordinate, int, "uint8", unrolled=True)
    def locate(job: Any, points: Pointer, count: int, scratch: Pointer) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + VOIDS, flag)
        coordinates = holding(scratch + WEIGHTS, zero)
        split_axes(points, count, coordinates)
        for start in range(0, count, lanes):
            store(offsets + start, no_offset)
            store(voids + start, flag)
        padding = job.padding
        for k in range(job.rank):
            axis = job.axes + k
            low, high = splat(axis.low, whole), splat(axis.high - 1, whole)
            if axis.scale == 0:
                tame(job, axis, coordinates, count, zero, lanes)
            for start in range(0, count, lanes):
                prefetch(points + ((rank + k) * BLOCK_POINTS + start))
                g = load(coordinates + start, zero)
                if padding == REFLECTION and axis.shift:  # in −1..1 its period is 4
                    size = absolute(g)
                    size = where(size > 16, size - floor(size * 0.25) * 4, size)
                    g = where(g < 0, zero - size, size)
                position = ((g + axis.shift) * axis.span - axis.drop) * axis.half
                mark_voids(job, axis, position, voids + start, flag)
                index = convert(
                    floor(position + 0.5) if padding == ITK else round_to_even(position), whole
                )
                if padding == REFLECTION:
                    index = mirrored(job, axis, index)
                held = clamp(index, low, high)
                if padding == ZEROS:
                    store(voids + start, load(voids + start, flag) + where(index == held, flag, -1))
                moved = truncate(held - low, no_offset) * axis.stride
                store(offsets + start, load(offsets + start, no_offset) + moved)
            coordinates += BLOCK_POINTS

    return locate
