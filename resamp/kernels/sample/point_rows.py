"""Where the points of a block's row come from: a list, a matrix or a flow.

Each way is two steps. ``begin(job, points, x, y, z, count, room)`` prepares a row of so many
outputs, and ``at(row, start)`` gives a vector of its points for each axis.
"""

from typing import Any

from resamp.kernels.compiler.build import step
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import holding, load, prefetch, store
from resamp.kernels.compiler.vector import convert, multiply_add, parts, splat, unzipped
from resamp.kernels.sample.sample_records import BLOCK_POINTS, FIXED_REACH

DOUBLE, WORD = Zeros("float64", 1), Zeros("int64", 1)
# In a float64 near this, the upper word counts whole numbers and the lower one holds the fraction.
FIXED = 3.0 * FIXED_REACH


def listed(
    given: str, coordinate: str, rank: int, lanes: int, is_fixed: bool = False
) -> tuple[Any, Any]:
    """For points that follow each other in memory. For fixed point they come with FIXED."""
    zero, mixed = Zeros(coordinate, lanes), Zeros(coordinate, lanes * rank)
    element = Zeros(given, 1)

    @step
    def begin(job: Any, points: Pointer, x: int, y: int, z: int, count: int, room: Pointer) -> Any:
        points, whole, tail = points + x * rank, count & -lanes, holding(room, element)
        if whole < count:  # the last vector is filled up with zeros
            store(tail, mixed)
            for k in range((count - whole) * rank):
                tail[k] = points[whole * rank + k]
        return points, whole, tail

    @step
    def at(row: Any, start: int) -> tuple[Vector, ...]:
        points, whole, tail = row
        own = points + start * rank if start < whole else tail
        for axis in range(rank):
            prefetch(own + (BLOCK_POINTS * rank + axis * lanes))  # the next block's
        g = load(own, mixed)
        return parts(unzipped(g + FIXED if is_fixed else g, zero), zero)

    return begin, at


def mapped(
    given: str, coordinate: str, rank: int, lanes: int, is_fixed: bool = False
) -> tuple[Any, Any]:
    """For a square matrix. The sums are ``plans.points``', in their order, since that
    decides ties, and they are rounded to the type that a list of them would be given in.
    For fixed point they are summed the quickest way, with FIXED."""
    double, rounded, zero = (Zeros(real, lanes) for real in ("float64", given, coordinate))

    @step
    def line(job: Any, terms: Pointer, y: int, z: int) -> tuple[Vector, Vector]:
        ticks, total = holding(job.ticks, DOUBLE) + job.row_ticks, terms[rank]
        if rank == 3:
            total += ticks[job.height + z] * terms[2]
        return splat(terms[0], double), splat(total + ticks[y] * terms[1], double)

    @step
    def begin(job: Any, matrix: Pointer, x: int, y: int, z: int, count: int, room: Pointer) -> Any:
        side = rank + 1
        last = matrix + rank * side
        divides = (last[0] != 0) | (last[1] != 0) | (last[rank - 1] != 0) | (last[rank] != 1)
        lines = (
            line(job, matrix, y, z),
            line(job, matrix + side, y, z),
            line(job, matrix + 2 * side, y, z),
        )
        return holding(job.ticks, DOUBLE) + x, lines, line(job, last, y, z), divides

    @step
    def as_given(g: Vector) -> Vector:
        return convert(convert(g, rounded), zero)

    @step
    def at(row: Any, start: int) -> tuple[Vector, ...]:
        """After the three axes, the divisor."""
        ticks, (a, b, c), last, divides = row
        x, w = load(ticks + start, double), splat(1, double)
        gx, gy, gz = x * a[0] + a[1], x * b[0] + b[1], x * c[0] + c[1]
        if divides:
            w = x * last[0] + last[1]
            gx, gy, gz = gx / w, gy / w, gz / w
        return as_given(gx), as_given(gy), as_given(gz), as_given(w)

    @step
    def fixed_at(row: Any, start: int) -> tuple[Vector, ...]:
        ticks, (a, b, c), last, divides = row
        x = load(ticks + start, double)
        if not divides:
            return (
                multiply_add(x, a[0], a[1] + FIXED),
                multiply_add(x, b[0], b[1] + FIXED),
                multiply_add(x, c[0], c[1] + FIXED),
            )
        share = splat(1, x) / multiply_add(x, last[0], last[1])
        return (
            multiply_add(multiply_add(x, a[0], a[1]), share, FIXED),
            multiply_add(multiply_add(x, b[0], b[1]), share, FIXED),
            multiply_add(multiply_add(x, c[0], c[1]), share, FIXED),
        )

    return begin, fixed_at if is_fixed else at


def displaced(flow: str, coordinate: str, rank: int, lanes: int, is_fixed: bool) -> tuple[Any, Any]:
    """For a flow, which lists how far each point lies from its output's own index.

    The sums are in float64: far along an axis, float32 would round the flow's fraction away.
    """
    begin_list, vectors_at = listed(flow, "float64", rank, lanes)
    double, zero = Zeros("float64", lanes), Zeros(coordinate, lanes)
    shift = FIXED if is_fixed else 0.0

    @step
    def begin(job: Any, points: Pointer, x: int, y: int, z: int, count: int, room: Pointer) -> Any:
        first, ticks = (z * job.height + y) * job.width + x, holding(job.ticks, DOUBLE)
        slower = ticks + job.row_ticks
        layer = slower[job.height + z] if rank == 3 else 0.0
        return begin_list(job, points, first, 0, 0, count, room), ticks + x, slower[y], layer

    @step
    def at(row: Any, start: int) -> tuple[Vector, ...]:
        vectors, ticks, y, z = row
        g = vectors_at(vectors, start)
        gx, gy, gz = g[0] + load(ticks + start, double), g[1] + y, g[rank - 1] + z
        return convert(gx + shift, zero), convert(gy + shift, zero), convert(gz + shift, zero)

    return begin, at
