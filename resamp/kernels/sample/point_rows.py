"""Readers that give the points of a block's row: from a list, from a matrix or from a flow.

A reader is two steps. ``begin(job, points, x, y, z, count, buffer)`` prepares a row of ``count``
outputs, and ``points_at(row, start)`` returns a vector of that row's coordinates for each axis.
With ``is_fixed``, the coordinates have ``FIXED_POINT_BIAS`` added.
"""

from typing import Any, NamedTuple

from resamp.kernels.compiler.build import inline_function
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import cast_pointer, load, prefetch, store
from resamp.kernels.compiler.vector import convert, deinterleave, multiply_add, splat, split_vector
from resamp.kernels.sample.sample_records import BLOCK_POINTS, FIXED_POINT_RANGE, SampleJob

FLOAT64, INT64 = Zeros("float64", 1), Zeros("int64", 1)
# Added to a position, this makes a float64 whose upper 32 bits count whole indices, and whose
# lower 32 bits are the fraction.
FIXED_POINT_BIAS = 3.0 * FIXED_POINT_RANGE


class MatrixRow(NamedTuple):
    """A row of outputs under a matrix. Along it, each coordinate is slope × x + intercept."""

    x_coords: Pointer
    lines: tuple[tuple[Vector, Vector], ...]  # the slope and the intercept of x, y and z,
    divisor_line: tuple[Vector, Vector]  # and of the homogeneous divisor
    is_projective: bool  # whether that divisor is anything but 1


class FlowRow(NamedTuple):
    """A row of outputs under a flow."""

    vectors: tuple[Pointer, int, Pointer]  # the row of the flow, as ``list_reader`` prepares it
    x_coords: Pointer
    y: float
    z: float


def list_reader(
    point_type: str, coord_type: str, rank: int, lanes: int, is_fixed: bool = False
) -> tuple[Any, Any]:
    """Make the reader of points that follow each other in memory."""
    zero, interleaved = Zeros(coord_type, lanes), Zeros(coord_type, lanes * rank)
    element = Zeros(point_type, 1)

    @inline_function
    def begin(
        job: SampleJob, points: Pointer, x: int, y: int, z: int, count: int, buffer: Pointer
    ) -> tuple[Pointer, int, Pointer]:
        points, whole, tail = points + x * rank, count & -lanes, cast_pointer(buffer, element)
        if whole < count:  # the last vector is filled up with zeros
            store(tail, interleaved)
            for k in range((count - whole) * rank):
                tail[k] = points[whole * rank + k]
        return points, whole, tail

    @inline_function
    def points_at(row: tuple[Pointer, int, Pointer], start: int) -> tuple[Vector, ...]:
        points, whole, tail = row
        vector_start = points + start * rank if start < whole else tail
        for axis in range(rank):
            prefetch(vector_start + (BLOCK_POINTS * rank + axis * lanes))  # the next block's
        g = load(vector_start, interleaved)
        return split_vector(deinterleave(g + FIXED_POINT_BIAS if is_fixed else g, zero), zero)

    return begin, points_at


def matrix_reader(
    point_type: str, coord_type: str, rank: int, lanes: int, is_fixed: bool = False
) -> tuple[Any, Any]:
    """Make the reader of points that a square matrix makes from the outputs' coordinates.

    The sums are made in the same order as in ``plans.points``, since that decides ties, and are
    rounded to ``point_type``, as a list of them would be. For fixed point they are instead summed
    in the quickest way.
    """
    double, rounded, zero = (Zeros(real, lanes) for real in ("float64", point_type, coord_type))

    @inline_function
    def slope_and_intercept(
        job: SampleJob, terms: Pointer, y: int, z: int
    ) -> tuple[Vector, Vector]:
        out_coords, total = cast_pointer(job.out_coords, FLOAT64) + job.y_coords_at, terms[rank]
        if rank == 3:
            total += out_coords[job.height + z] * terms[2]
        return splat(terms[0], double), splat(total + out_coords[y] * terms[1], double)

    @inline_function
    def begin(
        job: SampleJob, matrix: Pointer, x: int, y: int, z: int, count: int, buffer: Pointer
    ) -> MatrixRow:
        side = rank + 1
        last_row = matrix + rank * side
        is_projective = (
            (last_row[0] != 0)
            | (last_row[1] != 0)
            | (last_row[rank - 1] != 0)
            | (last_row[rank] != 1)
        )
        lines = (
            slope_and_intercept(job, matrix, y, z),
            slope_and_intercept(job, matrix + side, y, z),
            slope_and_intercept(job, matrix + 2 * side, y, z),
        )
        x_coords = cast_pointer(job.out_coords, FLOAT64) + x
        return MatrixRow(x_coords, lines, slope_and_intercept(job, last_row, y, z), is_projective)

    @inline_function
    def round_to_point_type(g: Vector) -> Vector:
        return convert(convert(g, rounded), zero)

    @inline_function
    def points_at(row: MatrixRow, start: int) -> tuple[Vector, ...]:
        """Return x, y and z, and then the homogeneous divisor."""
        x_coords, (a, b, c), divisor, is_projective = row
        x, w = load(x_coords + start, double), splat(1, double)
        gx, gy, gz = x * a[0] + a[1], x * b[0] + b[1], x * c[0] + c[1]
        if is_projective:
            w = x * divisor[0] + divisor[1]
            gx, gy, gz = gx / w, gy / w, gz / w
        return (
            round_to_point_type(gx),
            round_to_point_type(gy),
            round_to_point_type(gz),
            round_to_point_type(w),
        )

    @inline_function
    def fixed_points_at(row: MatrixRow, start: int) -> tuple[Vector, ...]:
        x_coords, (a, b, c), divisor, is_projective = row
        x = load(x_coords + start, double)
        if not is_projective:
            return (
                multiply_add(x, a[0], a[1] + FIXED_POINT_BIAS),
                multiply_add(x, b[0], b[1] + FIXED_POINT_BIAS),
                multiply_add(x, c[0], c[1] + FIXED_POINT_BIAS),
            )
        reciprocal = splat(1, x) / multiply_add(x, divisor[0], divisor[1])
        return (
            multiply_add(multiply_add(x, a[0], a[1]), reciprocal, FIXED_POINT_BIAS),
            multiply_add(multiply_add(x, b[0], b[1]), reciprocal, FIXED_POINT_BIAS),
            multiply_add(multiply_add(x, c[0], c[1]), reciprocal, FIXED_POINT_BIAS),
        )

    return begin, fixed_points_at if is_fixed else points_at


def flow_reader(
    flow_type: str, coord_type: str, rank: int, lanes: int, is_fixed: bool
) -> tuple[Any, Any]:
    """Make the reader of a flow, which lists how far each point lies from its output's index.

    The sums are in float64: far along an axis, float32 would round the flow's fraction away.
    """
    begin_list, vectors_at = list_reader(flow_type, "float64", rank, lanes)
    double, zero = Zeros("float64", lanes), Zeros(coord_type, lanes)
    shift = FIXED_POINT_BIAS if is_fixed else 0.0

    @inline_function
    def begin(
        job: SampleJob, points: Pointer, x: int, y: int, z: int, count: int, buffer: Pointer
    ) -> FlowRow:
        first, out_coords = (
            (z * job.height + y) * job.width + x,
            cast_pointer(job.out_coords, FLOAT64),
        )
        y_coords = out_coords + job.y_coords_at
        layer = y_coords[job.height + z] if rank == 3 else 0.0
        vectors = begin_list(job, points, first, 0, 0, count, buffer)
        return FlowRow(vectors, out_coords + x, y_coords[y], layer)

    @inline_function
    def points_at(row: FlowRow, start: int) -> tuple[Vector, ...]:
        vectors, x_coords, y, z = row
        g = vectors_at(vectors, start)
        gx, gy, gz = g[0] + load(x_coords + start, double), g[1] + y, g[rank - 1] + z
        return convert(gx + shift, zero), convert(gy + shift, zero), convert(gz + shift, zero)

    return begin, points_at
