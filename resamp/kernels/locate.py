"""The first step of sampling: from a block of points to windows in the array.

``locate(job, points, scratch, x, y, z, columns, rows)`` takes the block of outputs that starts at
x, y, z. Its points are listed, or made from a matrix. It leaves rows of BLOCK_POINTS values in the
scratch memory, in which each row of the block takes whole vectors:

    offsets     of each point's window, which always lies inside the array
    insides     the share of its weight that is not on the padding; NaN if it has no location
    weights     a row for each tap of each axis, x first; other paddings are folded into them
    (after these, the points' coordinates)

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
INSIDES, WEIGHTS = ROW_BYTES, 2 * ROW_BYTES
CUBIC_A = -0.75
DOUBLE = Zeros("float64", 1)
_NAN = float("nan")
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
def mirrored(job: Any, axis: Any, index: Vector) -> Vector:
    """The sample that any index stands for under reflection."""
    period = max(2 * (axis.length - 1 + job.mirror_gap), 1)
    index = index - floor(index / period) * period
    return at_most(index, splat(period - job.mirror_gap, index) - index)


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
def is_located(job: Any, axis: Any, position: Vector) -> Vector:
    if job.padding == ITK:
        return (position >= -0.5) & (position < axis.length - 0.5)
    return position == position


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


def _listed(given: str, coordinate: str, rank: int, lanes: int) -> tuple[Any, Any]:
    """Two steps: one prepares a block and counts its points; one gives an axis's coordinates."""
    zero, mixed = Zeros(coordinate, lanes), Zeros(coordinate, lanes * rank)

    @step
    def split_axes(job: Any, points: Pointer, place: Any, coordinates: Pointer) -> int:
        """Give each axis a row of its own. The last vector is filled up with zeros."""
        points, count = points + place[0] * rank, place[3]
        whole = count - count % lanes
        for start in range(0, whole, lanes):
            for axis in range(rank):
                prefetch(points + ((BLOCK_POINTS + start) * rank + axis * lanes))  # the next block
            by_axis = parts(unzipped(load(points + start * rank, mixed), zero), zero)
            for axis in range(rank):
                store(coordinates + (axis * BLOCK_POINTS + start), by_axis[axis])
        if whole < count:
            for axis in range(rank):
                row = coordinates + axis * BLOCK_POINTS
                store(row + whole, zero)
                for point in range(whole, count):
                    row[point] = points[point * rank + axis]
        return count

    @step
    def along(job: Any, points: Pointer, place: Any, coordinates: Pointer, k: int) -> Pointer:
        return coordinates + k * BLOCK_POINTS

    return split_axes, along


def mapped(given: str, coordinate: str, rank: int, lanes: int) -> tuple[Any, Any]:
    """The same for a square matrix. The sums are ``plans.points``', in their order, since that
    decides ties, and they are rounded to the type that a list of them would be given in."""
    double, rounded = Zeros("float64", lanes), Zeros(given, lanes)
    is_quick = given == "float32"  # then one division serves every axis
    side = rank + 1

    @step
    def is_perspective(matrix: Pointer) -> bool:
        last = matrix + rank * side
        return (last[0] != 0) | (last[1] != 0) | (last[rank - 1] != 0) | (last[rank] != 1)

    @step
    def row_start(job: Any, terms: Pointer, y: int, z: int) -> float:
        ticks, total = holding(job.ticks, DOUBLE) + job.row_ticks, terms[rank]
        if rank == 3:
            total += ticks[job.height + z] * terms[2]
        return total + ticks[y] * terms[1]

    @step
    def divisors(job: Any, matrix: Pointer, place: Any, coordinates: Pointer) -> int:
        x, y, z, columns, rows = place
        pitch = (columns + lanes - 1) & -lanes
        if is_perspective(matrix):
            terms, ticks = matrix + rank * side, holding(job.ticks, DOUBLE) + x
            made, slope = holding(coordinates, double) + BLOCK_POINTS, splat(terms[0], double)
            for row in range(rows):
                first = row_start(job, terms, y + row, z)
                for start in range(0, pitch, lanes):
                    w = load(ticks + start, double) * slope + first
                    store(made + (row * pitch + start), splat(1, w) / w if is_quick else w)
        return pitch * rows

    @step
    def along(job: Any, matrix: Pointer, place: Any, coordinates: Pointer, k: int) -> Pointer:
        x, y, z, columns, rows = place
        pitch, divides = (columns + lanes - 1) & -lanes, is_perspective(matrix)
        terms, ticks = matrix + k * side, holding(job.ticks, DOUBLE) + x
        ws, slope = holding(coordinates, double) + BLOCK_POINTS, splat(terms[0], double)
        for row in range(rows):
            first, start = row_start(job, terms, y + row, z), 0
            while start < pitch:
                g, at = load(ticks + start, double) * slope + first, row * pitch + start
                if divides:
                    g = g * load(ws + at, double) if is_quick else g / load(ws + at, double)
                store(coordinates + at, convert(g, rounded))
                start += lanes
        return coordinates

    return divisors, along


def _locating(way: str, given: str) -> Any:
    points = given if way == "listed" else "float64"
    return entry(SampleJob, points, "uint8", int, int, int, int, int, unrolled=True)


_WAYS = {"listed": _listed, "mapped": mapped}


def windows(
    target: Target,
    way: str,
    given: str,
    coordinate: str,
    real: str,
    offset: str,
    rank: int,
    taps: int,
) -> Entry:
    """For linear (2 taps) and cubic (4)."""
    lanes = target.lanes("float32")
    zero: Vector = Zeros(coordinate, lanes)
    weight, no_offset = Zeros(real, lanes), Zeros(offset, lanes)
    prepare, along = _WAYS[way](given, coordinate, rank, lanes)
    weights_at = linear_weights if taps == 2 else cubic_weights
    before = taps // 2 - 1
    coordinates_at = WEIGHTS + rank * taps * ROW_BYTES

    @step
    def fold_at_edge(
        job: Any, axis: Any, position: Vector, weights: Pointer, insides: Pointer
    ) -> Vector:
        """Move the window inside, and give each tap's weight to the sample that it stands for."""
        located = is_located(job, axis, position)
        position = clamp(position, -3, axis.length + 2)
        below = floor(position)
        own, wanted = weights_at(position - below), below - before
        first = at_least(at_most(wanted, axis.high - taps), axis.low)
        inside = zero
        for place in range(taps):
            total = zero
            for tap in range(taps):
                total = total + where(padded(job, axis, wanted + tap) == first + place, own[tap], 0)
            store(weights + place * BLOCK_POINTS, total)
            inside = inside + total
        if job.padding == ZEROS:
            inside = where((wanted < 0) | (wanted > axis.length - taps), inside, 1)
        else:
            inside = splat(1, zero)
        inside = where(located, inside, 0.0 if job.padding == ITK else _NAN)
        store(insides, load(insides, weight) * convert(inside, weight))
        return first

    @_locating(way, given)
    def locate(
        job: Any, points: Pointer, scratch: Pointer, x: int, y: int, z: int, columns: int, rows: int
    ) -> None:
        offsets, insides = holding(scratch, no_offset), holding(scratch + INSIDES, weight)
        weights, place = holding(scratch + WEIGHTS, weight), (x, y, z, columns, rows)
        room = holding(scratch + coordinates_at, zero)
        count = prepare(job, points, place, room)
        for start in range(0, count, lanes):
            store(offsets + start, no_offset)
            store(insides + start, splat(1, weight))
        for k in range(job.rank):
            axis, coordinates = job.axes + k, along(job, points, place, room, k)
            scale, centre = splat(axis.scale, zero), splat(axis.centre, zero)
            low, high = splat(axis.low, zero), splat(axis.high - taps, zero)
            stride = splat(axis.stride, no_offset)
            tame(job, axis, coordinates, count, zero, lanes)
            start = 0
            while start < count:
                position = multiply_add(load(coordinates + start, zero), scale, centre)
                below = floor(position)
                first = below - before
                if all_lanes((first >= low) & (first <= high)):
                    own = weights_at(position - below)
                    for tap in range(taps):
                        store(weights + (tap * BLOCK_POINTS + start), own[tap])
                else:
                    first = fold_at_edge(job, axis, position, weights + start, insides + start)
                moved = truncate(first - low, no_offset) * stride
                store(offsets + start, load(offsets + start, no_offset) + moved)
                start += lanes
            weights += taps * BLOCK_POINTS

    return locate


def nearest(target: Target, way: str, coordinate: str, offset: str, rank: int, exact: str) -> Entry:
    """No weights, and for insides, float32 voids: above 0 for no location, below 0 on the padding.

    The position is worked out step by step in the points' own type, as other runtimes do, since
    that decides near-ties. ``exact`` is a type that holds every index.
    """
    lanes = target.lanes("float32")
    zero, flag, no_offset = Zeros(coordinate, lanes), Zeros("float32", lanes), Zeros(offset, lanes)
    whole = Zeros(exact, lanes)
    prepare, along = _WAYS[way](coordinate, coordinate, rank, lanes)

    @step
    def at_edge(job: Any, axis: Any, position: Vector, index: Vector, voids: Pointer) -> Vector:
        if job.padding == REFLECTION:
            position = index = mirrored(job, axis, index)  # Inf becomes NaN
        # A sum, since LLVM would turn a choice into a masked store, which is slow on some CPUs.
        void = load(voids, flag) + where(is_located(job, axis, position), flag, _VOID)
        held = clamp(index, axis.low, axis.high - 1)
        store(voids, void + where(index == held, flag, -1) if job.padding == ZEROS else void)
        return held

    @_locating(way, coordinate)
    def locate(
        job: Any, points: Pointer, scratch: Pointer, x: int, y: int, z: int, columns: int, rows: int
    ) -> None:
        offsets, voids = holding(scratch, no_offset), holding(scratch + INSIDES, flag)
        room, place = holding(scratch + WEIGHTS, zero), (x, y, z, columns, rows)
        count, padding = prepare(job, points, place, room), job.padding
        for start in range(0, count, lanes):
            store(offsets + start, no_offset)
            store(voids + start, flag)
        for k in range(job.rank):
            axis, coordinates = job.axes + k, along(job, points, place, room, k)
            low, high = splat(axis.low, whole), splat(axis.high - 1, whole)
            shift, span = splat(axis.shift, zero), splat(axis.span, zero)
            drop, half = splat(axis.drop, zero), splat(axis.half, zero)
            stride, is_scaled = splat(axis.stride, no_offset), axis.shift != 0
            if axis.scale == 0:
                tame(job, axis, coordinates, count, zero, lanes)
            start = 0
            while start < count:
                position = load(coordinates + start, zero)
                if is_scaled:
                    if padding == REFLECTION:  # in −1..1 its period is 4
                        size = absolute(position)
                        size = where(size > 16, size - floor(size * 0.25) * 4, size)
                        position = where(position < 0, zero - size, size)
                    position = ((position + shift) * span - drop) * half
                index = convert(
                    floor(position + 0.5) if padding == ITK else round_to_even(position), whole
                )
                if not all_lanes((index >= low) & (index <= high)):
                    index = at_edge(job, axis, position, index, voids + start)
                moved = truncate(index - low, no_offset) * stride
                store(offsets + start, load(offsets + start, no_offset) + moved)
                start += lanes

    return locate
