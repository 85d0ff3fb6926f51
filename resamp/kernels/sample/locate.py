"""The first step of sampling: finding each point's window in the array, and its weights.

A kernel is called as ``locate(job, points, scratch, x, y, z, columns, rows)``, for the block of
outputs that starts at x, y, z. It writes these rows of BLOCK_POINTS values to the scratch memory.
In each, a row of the block takes whole vectors.

    offsets     of each point's window, which always lies inside the array
    coverage    the share of its weight that is not on a constant padding; NaN with no location
    weights     a row for each tap of each axis, x first; other paddings are folded into them
    (after these, two rows of buffers)

A point has no location if a coordinate is NaN, or is infinite under reflection. Positions are
clamped as floats before they become integers, so NaN and Inf cannot index anything.
"""

import math
import struct
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.compiler.memory import cast_pointer, load, store
from resamp.kernels.compiler.vector import (
    TypedEmitter,
    absolute,
    all_lanes,
    at_least,
    at_most,
    convert,
    floor,
    multiply_add,
    primitive,
    round_to_even,
    splat,
    truncate,
    where,
)
from resamp.kernels.sample.elastic import elastic_reader
from resamp.kernels.sample.pixel_runs import narrow_integers
from resamp.kernels.sample.point_rows import (
    FIXED_POINT_BIAS,
    INT64,
    flow_reader,
    list_reader,
    matrix_reader,
)
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    ROW_BYTES,
    Padding,
    SampleAxis,
    SampleJob,
)

ZEROS, BORDER, REFLECTION, ITK = map(int, Padding)
COVERAGE_AT, WEIGHTS_AT = ROW_BYTES, 2 * ROW_BYTES  # in the scratch memory
CUBIC_A = -0.75  # the coefficient of GridSample's cubic filter
_NAN = float("nan")
_NO_LOCATION = 1024  # nearest's status; it outweighs the −1 for each axis that is on the padding
# The upper word of the position 0 in fixed point.
_FIXED_ZERO = struct.unpack("<II", struct.pack("<d", FIXED_POINT_BIAS))[1]
# Near this a float64 steps by 1, so adding it rounds, half to even.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = struct.unpack("<q", struct.pack("<d", _ROUNDER))[0]


@primitive
def split_fixed_point(position: VectorType) -> TypedEmitter:
    """Split positions that have FIXED_POINT_BIAS added into their upper words and fractions."""
    whole, fraction = VectorType("uint32", position.lanes), VectorType("float32", position.lanes)

    def emitter(builder: emit.Builder, value: emit.Value) -> emit.Value:
        words = builder.bitcast(value, VectorType("uint32", 2 * position.lanes).llvm)
        low, high = (
            emit.shuffle(builder, words, words, range(k, 2 * position.lanes, 2)) for k in (0, 1)
        )
        halved = builder.sitofp(builder.lshr(low, emit.constant(low, 1)), fraction.llvm)
        return high, builder.fmul(halved, emit.constant(halved, 2.0**-31))

    return types.Tuple([whole, fraction]), emitter


@primitive
def rounded_bits(position: VectorType) -> TypedEmitter:
    """Return _ROUNDER_BITS plus the nearest integer. NaN and huge numbers give a far-off value."""
    result = VectorType("uint64", position.lanes)
    return result, lambda builder, value: builder.bitcast(
        builder.fadd(value, emit.constant(value, _ROUNDER)), result.llvm
    )


@inline_function
def clamp(vector: Vector, low: Vector | float, high: Vector | float) -> Vector:
    return at_most(at_least(vector, low), high)


@inline_function
def linear_weights(axis: SampleAxis, t: Vector) -> tuple[Vector, ...]:
    """Return the two weights at the fraction ``t``, the distance from the sample below."""
    return splat(1, t) - t, t


@inline_function
def cubic_weights(axis: SampleAxis, t: Vector) -> tuple[Vector, ...]:
    """Return Keys' cubic at the distances 1 + t, t, 1 − t and 2 − t, or the cubic B-spline.

    The B-spline is for an axis that holds a spline's coefficients. Keys' cubic is factored, so that
    t = 0 gives exact zeros.
    """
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


@inline_function
def tent(distance: Vector) -> Vector:
    return at_least(splat(1, distance) - distance, 0)


@inline_function
def four_tent_weights(axis: SampleAxis, t: Vector) -> tuple[Vector, ...]:
    """Return four weights of the linear filter, widened up to twice for antialiasing."""
    narrowing, u = 1 / axis.max_widening, splat(1, t) - t
    a, b = tent((t + 1) * narrowing), tent(t * narrowing)
    c, d = tent(u * narrowing), tent((u + 1) * narrowing)
    normaliser = splat(1, t) / ((a + d) + (b + c))
    return a * normaliser, b * normaliser, c * normaliser, d * normaliser


@inline_function
def six_tent_weights(axis: SampleAxis, t: Vector) -> tuple[Vector, ...]:
    """Return six weights of the linear filter, widened up to three times for antialiasing."""
    narrowing, u = 1 / axis.max_widening, splat(1, t) - t
    a, b, c = tent((t + 2) * narrowing), tent((t + 1) * narrowing), tent(t * narrowing)
    d, e, f = tent(u * narrowing), tent((u + 1) * narrowing), tent((u + 2) * narrowing)
    normaliser = splat(1, t) / ((a + f) + (b + e) + (c + d))
    return (
        a * normaliser,
        b * normaliser,
        c * normaliser,
        d * normaliser,
        e * normaliser,
        f * normaliser,
    )


def _lanczos_without_zeros(squares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Lanczos-3 at these squared distances, divided by the factors that give its zeros."""
    distances = np.sqrt(squares)
    zeros = (squares - 1) * (squares - 4) * (squares - 9) ** 2
    return np.sinc(distances) * np.sinc(distances / 3) / zeros


@primitive
def lanczos(distance: VectorType) -> TypedEmitter:
    """Evaluate the Lanczos filter of three lobes, at distances up to 3.

    It is a fitted polynomial times factors that are exactly zero at the distances 1, 2 and 3.
    """
    degree = 8 if distance.element == "float32" else 13
    fitted = np.polynomial.Chebyshev.interpolate(_lanczos_without_zeros, degree, [0, 9])
    *terms, highest = fitted.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()

    def emitter(builder: emit.Builder, value: emit.Value) -> emit.Value:
        square, total = builder.fmul(value, value), emit.constant(value, highest)
        for term in reversed(terms):
            total = emit.lanewise(builder, "fmuladd", total, square, emit.constant(value, term))
        for zero in (1.0, 4.0, 9.0, 9.0):
            total = builder.fmul(total, builder.fsub(square, emit.constant(value, zero)))
        return total

    return distance, emitter


@inline_function
def lanczos_weights(axis: SampleAxis, t: Vector) -> tuple[Vector, ...]:
    a, b, c = lanczos(t + 2), lanczos(t + 1), lanczos(t)
    d, e, f = lanczos(t - 1), lanczos(t - 2), lanczos(t - 3)
    total = (a + f) + (b + e) + (c + d)
    normaliser = splat(1, t) / total  # the middle two are divided, to be exactly 1 on a sample
    return a * normaliser, b * normaliser, c / total, d / total, e * normaliser, f * normaliser


@inline_function
def reflect_coordinate(axis: SampleAxis, g: Vector) -> Vector:
    """Fold coordinates into the range between the two mirrors. Inf becomes NaN.

    With mirrors at −1 and 1, nothing is rounded.
    """
    low, high = axis.low_mirror, axis.high_mirror
    period = 2 * (high - low) or 1.0
    g = where((g >= low) & (g <= high), g, g - round_to_even(g * (1 / period)) * period)
    return where(g > high, splat(2 * high, g) - g, where(g < low, splat(2 * low, g) - g, g))


@inline_function
def reflect_index(job: SampleJob, axis: SampleAxis, index: Vector) -> Vector:
    """Return the index inside the array that any index stands for under reflection."""
    period = max(2 * (axis.length - 1 + job.mirror_gap), 1)
    index = index - floor(index / period) * period
    return at_most(index, splat(period - job.mirror_gap, index) - index)


@inline_function
def zero_on_flat_axis(axis: SampleAxis, g: Vector) -> Vector:
    """On an axis whose scale is 0, make all but NaN zero, so that Inf × 0 does not give NaN."""
    return where(g == g, splat(0, g), g) if axis.scale == 0 else g


@inline_function
def is_located(job: SampleJob, axis: SampleAxis, position: Vector) -> Vector:
    """Say which positions are sampled: all but NaN, or under ITK's padding only those inside."""
    if job.padding == ITK:
        return (position >= -0.5) & (position < axis.length - 0.5)
    return position == position


@inline_function
def pad_index(job: SampleJob, axis: SampleAxis, index: Vector) -> Vector:
    """Return the index that a tap reads under the padding; one outside the array for zeros."""
    last = axis.length - 1 + axis.halo
    if job.padding == ZEROS:
        return where(index <= last, index, -1 - axis.halo)
    if (job.padding == REFLECTION) | ((job.padding == ITK) & (axis.is_spline != 0)):
        return reflect_index(job, axis, index)
    return clamp(index, -axis.halo, last)


def _make_block_loop(
    form: str, point_type: str, coord_type: str, rank: int, lanes: int, buffer_at: int, steps: Any
) -> Entry:
    """Build a locate kernel, which is a loop over a block's vectors of points, around two steps.

    ``form`` says where the points come from: "listed", "mapped", "flow of" a dtype, or "elastic of"
    a dtype or of "coarse". The first of the ``steps`` assumes that every window lies inside the
    array, and returns whether that was so. The second redoes the other vectors. It has a loop of
    its own, which leaves all the registers to the first.
    """
    locate_interior, locate_at_edge = steps
    edge_list_at = (
        buffer_at + ROW_BYTES - 8 * (BLOCK_POINTS // lanes + 1)
    )  # the list of those vectors
    form, _, flow = form.partition(" of ")
    types = coord_type.replace("fixed", point_type), rank, lanes, coord_type == "fixed"
    if form == "listed":
        elements, (begin, points_at) = point_type, list_reader(point_type, *types)
    elif form == "mapped":
        elements, (begin, points_at) = "float64", matrix_reader(point_type, *types)
    elif form == "elastic":
        elements, (begin, points_at) = "float64", elastic_reader(flow, *types)
    else:
        elements, (begin, points_at) = flow, flow_reader(flow, *types)

    @entry(SampleJob, elements, "uint8", int, int, int, int, int, unrolled=True)
    def locate(
        job: SampleJob,
        points: Pointer,
        scratch: Pointer,
        x: int,
        y: int,
        z: int,
        columns: int,
        rows: int,
    ) -> None:
        edge_list, first = cast_pointer(scratch + edge_list_at, INT64), 0
        for block_row in range(rows):
            row = begin(
                job, points, x, y + block_row, z, columns, scratch + (buffer_at + ROW_BYTES)
            )
            start = count = 0
            while start < columns:
                edge_list[count] = start  # without a branch, which would often be mispredicted
                count += 1 - locate_interior(job, points_at(row, start), scratch, first + start)
                start += lanes
            for k in range(count):
                locate_at_edge(job, points_at(row, edge_list[k]), scratch, first + edge_list[k])
            first += start

    return locate


def windows(
    target: Target,
    form: str,
    point_type: str,
    coord_type: str,
    real: str,
    offset_type: str,
    rank: int,
    taps: int,
    is_tent: bool = False,
) -> Entry:
    """Build the locate kernel for a filter of 2, 4 or 6 taps: linear, cubic or Lanczos.

    With ``is_tent``, the taps are those of the antialiased linear filter. The points have
    ``point_type``, positions are computed in ``coord_type``, and the weights are of the type
    ``real``. The ``coord_type`` "fixed" is for float64 indices with float32 weights. It splits them
    in fixed point, which takes fewer instructions that wait for each other.
    """
    lanes, is_fixed = target.lanes("float32"), coord_type == "fixed"
    zero: Vector = Zeros(point_type if is_fixed else coord_type, lanes)
    weight, no_offset = Zeros(real, lanes), Zeros(offset_type, lanes)
    weights_at = {2: linear_weights, 4: cubic_weights, 6: lanczos_weights}[taps]
    if is_tent:
        weights_at = {4: four_tent_weights, 6: six_tent_weights}[taps]
    taps_before = taps // 2 - 1
    buffer_at, may_be_nan = WEIGHTS_AT + rank * taps * ROW_BYTES, form != "mapped"
    index_zero: Vector = Zeros(real if is_fixed else coord_type, lanes)
    signed = Zeros("int32", lanes)

    @inline_function
    def split_real(position: Vector) -> tuple[Vector, ...]:
        below = floor(position)
        return below, position - below

    @inline_function
    def split_fixed(position: Vector) -> tuple[Vector, ...]:
        upper, fraction = split_fixed_point(position + FIXED_POINT_BIAS)
        return convert(convert(upper - _FIXED_ZERO, signed), index_zero), fraction

    @inline_function
    def find_window_real(axis: SampleAxis, g: Vector) -> tuple[Vector, ...]:
        """Return the window's byte offset, the fraction, and whether the window lies inside."""
        below, t = split_real(multiply_add(g, axis.scale, axis.centre))
        low = splat(axis.low + taps_before, below)
        fits = (below >= low) & (below <= axis.high - taps + taps_before)
        return truncate(below - low, no_offset) * axis.stride, t, fits

    @inline_function
    def find_window_fixed(axis: SampleAxis, g: Vector) -> tuple[Vector, ...]:
        upper, t = split_fixed_point(g)
        first = upper - (_FIXED_ZERO + axis.low + taps_before)
        fits = first < max(axis.high - axis.low - taps + 1, 0)
        return convert(first, no_offset) * axis.stride, t, fits

    @inline_function
    def is_outside_real(axis: SampleAxis, g: Vector) -> Vector:
        """Say which windows lie wholly beyond this axis and its halo."""
        position = multiply_add(g, axis.scale, axis.centre)
        return (position < -1 - taps_before - axis.halo) | (
            position > axis.length + taps_before + axis.halo
        )

    @inline_function
    def is_outside_fixed(axis: SampleAxis, g: Vector) -> Vector:
        first = split_fixed_point(g)[0] - (_FIXED_ZERO - 1 - taps_before - axis.halo)
        return first >= axis.length + 2 * axis.halo + taps - 1

    is_outside = is_outside_fixed if is_fixed else is_outside_real

    @inline_function
    def are_all_outside(job: SampleJob, point: tuple[Vector, ...]) -> bool:
        """Say whether every window lies wholly on a padding that reads no sample."""
        is_far = zero != 0
        for k in range(rank):
            is_far = is_far | is_outside(job.axes + k, point[k])
        return all_lanes(is_far) & ((job.padding == ZEROS) | (job.padding == ITK))

    split_position, find_window = (
        (split_fixed, find_window_fixed) if is_fixed else (split_real, find_window_real)
    )

    @inline_function
    def fold_at_edge(
        job: SampleJob, axis: SampleAxis, position: Vector, weights: Pointer, tap_places: Pointer
    ) -> tuple[Vector, ...]:
        """Move the window inside, and give each tap's weight to the sample that it stands for.

        Return the window's first index, and its coverage along this axis.
        """
        located = is_located(job, axis, position)
        below, t = split_position(clamp(position, -3 - axis.halo, axis.length + 2 + axis.halo))
        tap_weights, first_tap = weights_at(axis, t), below - taps_before
        first = at_least(at_most(first_tap, axis.high - taps), axis.low)
        for tap in range(taps):
            store(tap_places + tap * lanes, pad_index(job, axis, first_tap + tap) - first)
        coverage = index_zero
        for place in range(taps):
            total = index_zero
            for tap in range(taps):
                total = total + where(
                    load(tap_places + tap * lanes, index_zero) == place, tap_weights[tap], 0
                )
            store(weights + place * BLOCK_POINTS, total)
            coverage = coverage + total
        if job.padding == ZEROS:
            is_cut = (first_tap < -axis.halo) | (first_tap > axis.length + axis.halo - taps)
            coverage = where(is_cut, coverage, 1)
        else:
            coverage = splat(1, index_zero)
        return first, convert(where(located, coverage, 0.0 if job.padding == ITK else _NAN), weight)

    @inline_function
    def fold_all_axes(job: Any, buffer: Pointer, weights: Pointer) -> tuple[Vector, ...]:
        """Fold each axis that meets an edge, and return the windows' offsets and coverage."""
        offsets, coverage = no_offset, splat(1, weight)
        for k in range(job.rank):
            axis, g = job.axes + k, load(buffer + k * lanes, zero)
            axis_offset, _, fits = find_window(axis, g)
            if not all_lanes(fits):
                g = g - FIXED_POINT_BIAS if is_fixed else g
                g = (
                    reflect_coordinate(axis, g)
                    if job.padding == REFLECTION
                    else zero_on_flat_axis(axis, g)
                )
                position = multiply_add(g, axis.scale, axis.centre)
                places = cast_pointer(buffer + rank * lanes, index_zero)
                first, axis_coverage = fold_at_edge(
                    job, axis, position, weights + k * taps * BLOCK_POINTS, places
                )
                axis_offset = truncate(first - axis.low, no_offset) * axis.stride
                coverage = coverage * axis_coverage
            offsets = offsets + axis_offset
        return offsets, coverage

    @inline_function
    def locate_interior(
        job: SampleJob, point: tuple[Vector, ...], scratch: Pointer, first_point: int
    ) -> bool:
        """Locate a vector of points as if no window met an edge, and say whether none does."""
        weights = cast_pointer(scratch + WEIGHTS_AT, weight) + first_point
        offsets, all_fit = no_offset, zero == 0
        for k in range(rank):
            axis_offset, t, fits = find_window(job.axes + k, point[k])
            tap_weights = weights_at(job.axes + k, t)
            for tap in range(taps):
                store(weights + (k * taps + tap) * BLOCK_POINTS, tap_weights[tap])
            offsets, all_fit = offsets + axis_offset, all_fit & fits
        store(cast_pointer(scratch, no_offset) + first_point, offsets)
        store(cast_pointer(scratch + COVERAGE_AT, weight) + first_point, splat(1, weight))
        return all_lanes(all_fit)

    @inline_function
    def locate_at_edge(
        job: SampleJob, point: tuple[Vector, ...], scratch: Pointer, first_point: int
    ) -> None:
        """Locate again a vector of points, some of whose windows meet an edge."""
        offsets, coverage = no_offset, weight
        if (may_be_nan & (job.padding != ITK)) or not are_all_outside(job, point):
            buffer = cast_pointer(scratch + buffer_at, zero)
            for k in range(rank):
                store(buffer + k * lanes, point[k])
            offsets, coverage = fold_all_axes(
                job, buffer, cast_pointer(scratch + WEIGHTS_AT, weight) + first_point
            )
        store(cast_pointer(scratch, no_offset) + first_point, offsets)
        store(cast_pointer(scratch + COVERAGE_AT, weight) + first_point, coverage)

    return _make_block_loop(
        form, point_type, coord_type, rank, lanes, buffer_at, (locate_interior, locate_at_edge)
    )


def nearest(
    target: Target,
    form: str,
    coord_type: str,
    offset_type: str,
    rank: int,
    index_type: str,
    is_plain: bool,
) -> Entry:
    """Build the locate kernel for nearest sampling, which writes no weights.

    In place of the coverage it writes a float32 status: 0 for a sample, above 0 for a point with no
    location, and below 0 for one on the padding.

    The position is worked out step by step in the points' own type, as other runtimes do, since
    that decides near-ties. ``index_type`` is a float type that holds every index exactly. A job
    ``is_plain`` if its points are float64 indices, and all that is not inside gets one fill.
    """
    lanes = target.lanes("float32")
    zero = Zeros(coord_type, lanes)
    no_status = Zeros("float32", lanes)
    no_offset = Zeros(offset_type, lanes)
    index_zero = Zeros(index_type, lanes)

    @inline_function
    def position_and_index(job: SampleJob, axis: SampleAxis, g: Vector) -> tuple[Vector, ...]:
        """Return a coordinate's position, and the nearest index. Ties go up under ITK's padding."""
        if axis.shift:
            g = ((g + axis.shift) * axis.span - axis.drop) * axis.half
        if job.padding == ITK:
            return g, convert(floor(g + 0.5), index_zero)
        return g, convert(round_to_even(g), index_zero)

    @inline_function
    def apply_padding(job: Any, buffer: Pointer) -> tuple[Vector, ...]:
        """Return the offsets and statuses of the points in the buffer, under any padding."""
        offsets, status = no_offset, no_status
        for k in range(job.rank):
            axis, g = job.axes + k, load(buffer + k * lanes, zero)
            if job.padding == REFLECTION and axis.shift:  # in −1..1 its period is 4
                size = absolute(g)
                size = where(size > 16, size - floor(size * 0.25) * 4, size)
                g = where(g < 0, zero - size, size)
            position, index = position_and_index(job, axis, zero_on_flat_axis(axis, g))
            located = is_located(job, axis, position)
            if job.padding == REFLECTION:
                index = reflect_index(job, axis, index)
                located = index == index  # Inf has become NaN
            clamped = clamp(index, axis.low, axis.high - 1)
            status = status + where(located, no_status, _NO_LOCATION)
            if job.padding == ZEROS:
                status = status + where(index == clamped, no_status, -1)
            offsets = offsets + truncate(clamped - axis.low, no_offset) * axis.stride
        return offsets, status

    @inline_function
    def index_in_voxels(job: SampleJob, axis: SampleAxis, g: Vector) -> tuple[Vector, ...]:
        """Return the index, counted from the first in memory, and whether it is in memory."""
        index = rounded_bits(g) - (_ROUNDER_BITS + axis.low)
        return narrow_integers(index, no_offset), index < axis.high - axis.low

    @inline_function
    def index_of_any_point(job: SampleJob, axis: SampleAxis, g: Vector) -> tuple[Vector, ...]:
        index = position_and_index(job, axis, g)[1]
        clamped = clamp(index, axis.low, axis.high - 1)
        return truncate(clamped - axis.low, no_offset), clamped == index

    find_index = index_in_voxels if is_plain else index_of_any_point

    @inline_function
    def locate_interior(
        job: Any, point: tuple[Vector, ...], scratch: Pointer, first_point: int
    ) -> bool:
        """Locate a vector of points, and say whether that is final.

        A point outside the array is left as it should be on a padding of zeros.
        """
        offsets, all_fit = no_offset, zero == 0
        for k in range(rank):
            index, fits = find_index(job, job.axes + k, point[k])
            offsets, all_fit = offsets + index * (job.axes + k).stride, all_fit & fits
        store(cast_pointer(scratch, no_offset) + first_point, where(all_fit, offsets, 0))
        store(
            cast_pointer(scratch + COVERAGE_AT, no_status) + first_point,
            where(all_fit, no_status, -1),
        )
        return is_plain or all_lanes(all_fit)

    @inline_function
    def locate_at_edge(
        job: SampleJob, point: tuple[Vector, ...], scratch: Pointer, first_point: int
    ) -> None:
        buffer, are_finite = cast_pointer(scratch + WEIGHTS_AT, zero), zero == 0
        for k in range(rank):
            store(buffer + k * lanes, point[k])
            are_finite = are_finite & (absolute(point[k]) < math.inf)
        if job.padding != ZEROS or not all_lanes(are_finite):
            offsets, status = apply_padding(job, buffer)
            store(cast_pointer(scratch, no_offset) + first_point, offsets)
            store(cast_pointer(scratch + COVERAGE_AT, no_status) + first_point, status)

    return _make_block_loop(
        form, coord_type, coord_type, rank, lanes, WEIGHTS_AT, (locate_interior, locate_at_edge)
    )
