"""The first step of sampling: from a block of points to windows in the array.

``locate(job, points, scratch, x, y, z, columns, rows)`` takes the block of outputs that starts at
x, y, z. Its points are listed, made from a matrix, or displaced by a listed flow. It leaves rows
of BLOCK_POINTS values in the scratch memory, in which each row of the block takes whole vectors:

    offsets     of each point's window, which always lies inside the array
    insides     the share of its weight that is not on the padding; NaN if it has no location
    weights     a row for each tap of each axis, x first; other paddings are folded into them
    (after these, room for a few vectors)

Positions are clamped as reals before they become integers, so NaN and Inf cannot index anything.
"""

import math
import struct
from typing import Any

import numpy as np
from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.compiler.memory import holding, load, store
from resamp.kernels.compiler.vector import (
    Typed,
    absolute,
    all_lanes,
    at_least,
    at_most,
    convert,
    floor,
    multiply_add,
    operation,
    round_to_even,
    splat,
    truncate,
    where,
)
from resamp.kernels.sample.elastic import elastic
from resamp.kernels.sample.pixel_runs import narrowed
from resamp.kernels.sample.point_rows import FIXED, WORD, displaced, listed, mapped
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    ROW_BYTES,
    Padding,
    SampleJob,
)

ZEROS, BORDER, REFLECTION, ITK = map(int, Padding)
INSIDES, WEIGHTS = ROW_BYTES, 2 * ROW_BYTES
CUBIC_A = -0.75
_NAN = float("nan")
_VOID = 1024  # outweighs the −1 that nearest adds for each axis
_FIXED_ZERO = struct.unpack("<II", struct.pack("<d", FIXED))[1]
# Near this a float64 steps by 1, so adding it rounds, half to even.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = struct.unpack("<q", struct.pack("<d", _ROUNDER))[0]


@operation
def fixed_point(position: VectorType) -> Typed:
    """Of positions to which FIXED has been added: the upper words, and the fractions."""
    whole, fraction = VectorType("uint32", position.lanes), VectorType("float32", position.lanes)

    def emitter(builder: Any, value: Any) -> Any:
        words = builder.bitcast(value, VectorType("uint32", 2 * position.lanes).llvm)
        low, high = (
            emit.shuffle(builder, words, words, range(k, 2 * position.lanes, 2)) for k in (0, 1)
        )
        halved = builder.sitofp(builder.lshr(low, emit.constant(low, 1)), fraction.llvm)
        return high, builder.fmul(halved, emit.constant(halved, 2.0**-31))

    return types.Tuple([whole, fraction]), emitter


@operation
def rounded_bits(position: VectorType) -> Typed:
    """_ROUNDER_BITS plus the nearest whole number. NaN and huge numbers give something far off."""
    result = VectorType("uint64", position.lanes)
    return result, lambda builder, value: builder.bitcast(
        builder.fadd(value, emit.constant(value, _ROUNDER)), result.llvm
    )


@step
def clamp(vector: Vector, low: Any, high: Any) -> Vector:
    return at_most(at_least(vector, low), high)


@step
def linear_weights(axis: Any, t: Vector) -> tuple[Vector, ...]:
    return splat(1, t) - t, t


@step
def cubic_weights(axis: Any, t: Vector) -> tuple[Vector, ...]:
    """Keys' cubic at the distances 1 + t, t, 1 − t and 2 − t; factored, so t = 0 gives zeros.
    For a spline's coefficients, the B-spline."""
    u = splat(1, t) - t
    if axis.is_spline:
        near = multiply_add(t * t, multiply_add(t, 0.5, -1), 2 / 3)
        far = multiply_add(u * u, multiply_add(u, 0.5, -1), 2 / 3)
        return u * u * (u * (1 / 6)), near, far, t * t * (t * (1 / 6))
    both = t * u
    outer = both * CUBIC_A
    near = multiply_add(both, multiply_add(t, -(CUBIC_A + 2), 1), u)
    far = multiply_add(both, multiply_add(u, -(CUBIC_A + 2), 1), t)
    return outer * u, near, far, outer * t


@step
def tent(distance: Vector) -> Vector:
    return at_least(splat(1, distance) - distance, 0)


@step
def four_tent_weights(axis: Any, t: Vector) -> tuple[Vector, ...]:
    """The linear filter, widened up to twice."""
    narrowing, u = 1 / axis.widest, splat(1, t) - t
    a, b = tent((t + 1) * narrowing), tent(t * narrowing)
    c, d = tent(u * narrowing), tent((u + 1) * narrowing)
    share = splat(1, t) / ((a + d) + (b + c))
    return a * share, b * share, c * share, d * share


@step
def six_tent_weights(axis: Any, t: Vector) -> tuple[Vector, ...]:
    """The linear filter, widened up to three times."""
    narrowing, u = 1 / axis.widest, splat(1, t) - t
    a, b, c = tent((t + 2) * narrowing), tent((t + 1) * narrowing), tent(t * narrowing)
    d, e, f = tent(u * narrowing), tent((u + 1) * narrowing), tent((u + 2) * narrowing)
    share = splat(1, t) / ((a + f) + (b + e) + (c + d))
    return a * share, b * share, c * share, d * share, e * share, f * share


def _lanczos_without_zeros(squares: Any) -> Any:
    distances = np.sqrt(squares)
    zeros = (squares - 1) * (squares - 4) * (squares - 9) ** 2
    return np.sinc(distances) * np.sinc(distances / 3) / zeros


@operation
def lanczos(distance: VectorType) -> Typed:
    """Three lobes, up to the distance 3: the exact zeros, times a polynomial for the rest."""
    degree = 8 if distance.element == "float32" else 13
    fitted = np.polynomial.Chebyshev.interpolate(_lanczos_without_zeros, degree, [0, 9])
    *terms, highest = fitted.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()

    def emitter(builder: Any, value: Any) -> Any:
        square, total = builder.fmul(value, value), emit.constant(value, highest)
        for term in reversed(terms):
            total = emit.lanewise(builder, "fmuladd", total, square, emit.constant(value, term))
        for zero in (1.0, 4.0, 9.0, 9.0):
            total = builder.fmul(total, builder.fsub(square, emit.constant(value, zero)))
        return total

    return distance, emitter


@step
def lanczos_weights(axis: Any, t: Vector) -> tuple[Vector, ...]:
    a, b, c = lanczos(t + 2), lanczos(t + 1), lanczos(t)
    d, e, f = lanczos(t - 1), lanczos(t - 2), lanczos(t - 3)
    total = (a + f) + (b + e) + (c + d)
    share = splat(1, t) / total  # the middle two are divided, to be just 1 on a sample
    return a * share, b * share, c / total, d / total, e * share, f * share


@step
def reflected(axis: Any, g: Vector) -> Vector:
    """Coordinates folded between the mirrors; for −1 and 1 with no rounding. Inf becomes NaN."""
    low, high = axis.low_mirror, axis.high_mirror
    period = 2 * (high - low) or 1.0
    g = where((g >= low) & (g <= high), g, g - round_to_even(g * (1 / period)) * period)
    return where(g > high, splat(2 * high, g) - g, where(g < low, splat(2 * low, g) - g, g))


@step
def mirrored(job: Any, axis: Any, index: Vector) -> Vector:
    """The sample that any index stands for under reflection."""
    period = max(2 * (axis.length - 1 + job.mirror_gap), 1)
    index = index - floor(index / period) * period
    return at_most(index, splat(period - job.mirror_gap, index) - index)


@step
def tamed(axis: Any, g: Vector) -> Vector:
    """On an axis of no extent, keep Inf × 0 from becoming NaN."""
    return where(g == g, splat(0, g), g) if axis.scale == 0 else g


@step
def is_located(job: Any, axis: Any, position: Vector) -> Vector:
    if job.padding == ITK:
        return (position >= -0.5) & (position < axis.length - 0.5)
    return position == position


@step
def padded(job: Any, axis: Any, index: Vector) -> Vector:
    """The sample that a tap stands for; one that is not there if it is in the zero padding."""
    last = axis.length - 1 + axis.rim
    if job.padding == ZEROS:
        return where(index <= last, index, -1 - axis.rim)
    if (job.padding == REFLECTION) | ((job.padding == ITK) & (axis.is_spline != 0)):
        return mirrored(job, axis, index)
    return clamp(index, -axis.rim, last)


def _over_block(
    way: str, given: str, coordinate: str, rank: int, lanes: int, room_at: int, steps: Any
) -> Entry:
    """The loop over a block's vectors of points.

    ``way`` is "listed", "mapped", "flow of" a type, or "elastic of" a type or of "coarse". The
    first of the two ``steps`` takes every window to lie inside the array, and says whether it does.
    The second mends the other vectors, in a loop of its own, which leaves the first one all the
    registers.
    """
    inside, mend = steps
    unfit_at = room_at + ROW_BYTES - 8 * (BLOCK_POINTS // lanes + 1)  # the list of those vectors
    way, _, flow = way.partition(" of ")
    types = coordinate.replace("fixed", given), rank, lanes, coordinate == "fixed"
    if way == "listed":
        elements, (begin, at) = given, listed(given, *types)
    elif way == "mapped":
        elements, (begin, at) = "float64", mapped(given, *types)
    elif way == "elastic":
        elements, (begin, at) = "float64", elastic(flow, *types)
    else:
        elements, (begin, at) = flow, displaced(flow, *types)

    @entry(SampleJob, elements, "uint8", int, int, int, int, int, unrolled=True)
    def locate(
        job: Any, points: Pointer, scratch: Pointer, x: int, y: int, z: int, columns: int, rows: int
    ) -> None:
        unfit, first = holding(scratch + unfit_at, WORD), 0
        for down in range(rows):
            row = begin(job, points, x, y + down, z, columns, scratch + (room_at + ROW_BYTES))
            start = count = 0
            while start < columns:
                unfit[count] = start  # without a branch, which would often be mispredicted
                count += 1 - inside(job, at(row, start), scratch, first + start)
                start += lanes
            for k in range(count):
                mend(job, at(row, unfit[k]), scratch, first + unfit[k])
            first += start

    return locate


def windows(
    target: Target,
    way: str,
    given: str,
    coordinate: str,
    real: str,
    offset: str,
    rank: int,
    taps: int,
    is_tent: bool = False,
) -> Entry:
    """For 2, 4 or 6 taps. With ``is_tent``, they are those of the antialiased linear filter.

    The coordinate "fixed" is for float64 indices with float32 weights: it cuts them to fixed
    point, in fewer steps that wait for each other.
    """
    lanes, is_fixed = target.lanes("float32"), coordinate == "fixed"
    zero: Vector = Zeros(given if is_fixed else coordinate, lanes)
    weight, no_offset = Zeros(real, lanes), Zeros(offset, lanes)
    weights_at = {2: linear_weights, 4: cubic_weights, 6: lanczos_weights}[taps]
    if is_tent:
        weights_at = {4: four_tent_weights, 6: six_tent_weights}[taps]
    before = taps // 2 - 1
    room_at, may_be_nan = WEIGHTS + rank * taps * ROW_BYTES, way != "mapped"
    small: Vector = Zeros(real if is_fixed else coordinate, lanes)
    signed = Zeros("int32", lanes)

    @step
    def cut_real(position: Vector) -> tuple[Vector, ...]:
        below = floor(position)
        return below, position - below

    @step
    def cut_fixed(position: Vector) -> tuple[Vector, ...]:
        upper, fraction = fixed_point(position + FIXED)
        return convert(convert(upper - _FIXED_ZERO, signed), small), fraction

    @step
    def window_real(axis: Any, g: Vector) -> tuple[Vector, ...]:
        """The window's offset, the fraction, and whether the window lies inside."""
        below, t = cut_real(multiply_add(g, axis.scale, axis.centre))
        low = splat(axis.low + before, below)
        fits = (below >= low) & (below <= axis.high - taps + before)
        return truncate(below - low, no_offset) * axis.stride, t, fits

    @step
    def window_fixed(axis: Any, g: Vector) -> tuple[Vector, ...]:
        upper, t = fixed_point(g)
        first = upper - (_FIXED_ZERO + axis.low + before)
        fits = first < max(axis.high - axis.low - taps + 1, 0)
        return convert(first, no_offset) * axis.stride, t, fits

    @step
    def far_real(axis: Any, g: Vector) -> Vector:
        position = multiply_add(g, axis.scale, axis.centre)
        return (position < -1 - before - axis.rim) | (position > axis.length + before + axis.rim)

    @step
    def far_fixed(axis: Any, g: Vector) -> Vector:
        first = fixed_point(g)[0] - (_FIXED_ZERO - 1 - before - axis.rim)
        return first >= axis.length + 2 * axis.rim + taps - 1

    far = far_fixed if is_fixed else far_real

    @step
    def misses(job: Any, point: tuple[Vector, ...]) -> bool:
        """Whether every window lies wholly on a padding that needs no sample."""
        is_far = zero != 0
        for k in range(rank):
            is_far = is_far | far(job.axes + k, point[k])
        return all_lanes(is_far) & ((job.padding == ZEROS) | (job.padding == ITK))

    cut, window = (cut_fixed, window_fixed) if is_fixed else (cut_real, window_real)

    @step
    def fold_at_edge(
        job: Any, axis: Any, position: Vector, weights: Pointer, places: Pointer
    ) -> tuple[Vector, ...]:
        """Move the window inside, and give each tap's weight to the sample that it stands for."""
        located = is_located(job, axis, position)
        below, t = cut(clamp(position, -3 - axis.rim, axis.length + 2 + axis.rim))
        own, wanted = weights_at(axis, t), below - before
        first = at_least(at_most(wanted, axis.high - taps), axis.low)
        for tap in range(taps):
            store(places + tap * lanes, padded(job, axis, wanted + tap) - first)
        inside = small
        for place in range(taps):
            total = small
            for tap in range(taps):
                total = total + where(load(places + tap * lanes, small) == place, own[tap], 0)
            store(weights + place * BLOCK_POINTS, total)
            inside = inside + total
        if job.padding == ZEROS:
            is_cut = (wanted < -axis.rim) | (wanted > axis.length + axis.rim - taps)
            inside = where(is_cut, inside, 1)
        else:
            inside = splat(1, small)
        return first, convert(where(located, inside, 0.0 if job.padding == ITK else _NAN), weight)

    @step
    def near_edge(job: Any, room: Pointer, weights: Pointer) -> tuple[Vector, ...]:
        offsets, inside = no_offset, splat(1, weight)
        for k in range(job.rank):
            axis, g = job.axes + k, load(room + k * lanes, zero)
            moved, _, fits = window(axis, g)
            if not all_lanes(fits):
                g = g - FIXED if is_fixed else g
                g = reflected(axis, g) if job.padding == REFLECTION else tamed(axis, g)
                position = multiply_add(g, axis.scale, axis.centre)
                places = holding(room + rank * lanes, small)
                first, own = fold_at_edge(
                    job, axis, position, weights + k * taps * BLOCK_POINTS, places
                )
                moved, inside = truncate(first - axis.low, no_offset) * axis.stride, inside * own
            offsets = offsets + moved
        return offsets, inside

    @step
    def inside(job: Any, point: tuple[Vector, ...], scratch: Pointer, place: int) -> bool:
        weights = holding(scratch + WEIGHTS, weight) + place
        offsets, all_fit = no_offset, zero == 0
        for k in range(rank):
            moved, t, fits = window(job.axes + k, point[k])
            own = weights_at(job.axes + k, t)
            for tap in range(taps):
                store(weights + (k * taps + tap) * BLOCK_POINTS, own[tap])
            offsets, all_fit = offsets + moved, all_fit & fits
        store(holding(scratch, no_offset) + place, offsets)
        store(holding(scratch + INSIDES, weight) + place, splat(1, weight))
        return all_lanes(all_fit)

    @step
    def mend(job: Any, point: tuple[Vector, ...], scratch: Pointer, place: int) -> None:
        offsets, share = no_offset, weight
        if (may_be_nan & (job.padding != ITK)) or not misses(job, point):
            room = holding(scratch + room_at, zero)
            for k in range(rank):
                store(room + k * lanes, point[k])
            offsets, share = near_edge(job, room, holding(scratch + WEIGHTS, weight) + place)
        store(holding(scratch, no_offset) + place, offsets)
        store(holding(scratch + INSIDES, weight) + place, share)

    return _over_block(way, given, coordinate, rank, lanes, room_at, (inside, mend))


def nearest(
    target: Target, way: str, coordinate: str, offset: str, rank: int, exact: str, is_plain: bool
) -> Entry:
    """No weights, and for insides, float32 voids: above 0 for no location, below 0 on the padding.

    The position is worked out step by step in the points' own type, as other runtimes do, since
    that decides near-ties. ``exact`` is a type that holds every index. A job ``is_plain`` if its
    points are float64 indices, and all that is not inside gets one fill.
    """
    lanes = target.lanes("float32")
    zero, flag, no_offset = Zeros(coordinate, lanes), Zeros("float32", lanes), Zeros(offset, lanes)
    whole = Zeros(exact, lanes)

    @step
    def placed(job: Any, axis: Any, g: Vector) -> tuple[Vector, ...]:
        """The position, and the index."""
        if axis.shift:
            g = ((g + axis.shift) * axis.span - axis.drop) * axis.half
        if job.padding == ITK:
            return g, convert(floor(g + 0.5), whole)
        return g, convert(round_to_even(g), whole)

    @step
    def near_edge(job: Any, room: Pointer) -> tuple[Vector, ...]:
        offsets, void = no_offset, flag
        for k in range(job.rank):
            axis, g = job.axes + k, load(room + k * lanes, zero)
            if job.padding == REFLECTION and axis.shift:  # in −1..1 its period is 4
                size = absolute(g)
                size = where(size > 16, size - floor(size * 0.25) * 4, size)
                g = where(g < 0, zero - size, size)
            position, index = placed(job, axis, tamed(axis, g))
            located = is_located(job, axis, position)
            if job.padding == REFLECTION:
                index = mirrored(job, axis, index)
                located = index == index  # Inf has become NaN
            held = clamp(index, axis.low, axis.high - 1)
            void = void + where(located, flag, _VOID)
            if job.padding == ZEROS:
                void = void + where(index == held, flag, -1)
            offsets = offsets + truncate(held - axis.low, no_offset) * axis.stride
        return offsets, void

    @step
    def index_in_voxels(job: Any, axis: Any, g: Vector) -> tuple[Vector, ...]:
        """The index from the first that is held, and whether it is held."""
        index = rounded_bits(g) - (_ROUNDER_BITS + axis.low)
        return narrowed(index, no_offset), index < axis.high - axis.low

    @step
    def any_index(job: Any, axis: Any, g: Vector) -> tuple[Vector, ...]:
        index = placed(job, axis, g)[1]
        held = clamp(index, axis.low, axis.high - 1)
        return truncate(held - axis.low, no_offset), held == index

    find_index = index_in_voxels if is_plain else any_index

    @step
    def inside(job: Any, point: tuple[Vector, ...], scratch: Pointer, place: int) -> bool:
        """What does not fit is left as it should be on a padding of zeros."""
        offsets, all_fit = no_offset, zero == 0
        for k in range(rank):
            index, fits = find_index(job, job.axes + k, point[k])
            offsets, all_fit = offsets + index * (job.axes + k).stride, all_fit & fits
        store(holding(scratch, no_offset) + place, where(all_fit, offsets, 0))
        store(holding(scratch + INSIDES, flag) + place, where(all_fit, flag, -1))
        return is_plain or all_lanes(all_fit)

    @step
    def mend(job: Any, point: tuple[Vector, ...], scratch: Pointer, place: int) -> None:
        room, are_numbers = holding(scratch + WEIGHTS, zero), zero == 0
        for k in range(rank):
            store(room + k * lanes, point[k])
            are_numbers = are_numbers & (absolute(point[k]) < math.inf)
        if job.padding != ZEROS or not all_lanes(are_numbers):
            offsets, void = near_edge(job, room)
            store(holding(scratch, no_offset) + place, offsets)
            store(holding(scratch + INSIDES, flag) + place, void)

    return _over_block(way, coordinate, coordinate, rank, lanes, WEIGHTS, (inside, mend))
