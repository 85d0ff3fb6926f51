"""The kernel that moves points through a displacement field or a B-spline, or back, in float64.

In the field's own indices, a point g goes to g + vector_to_index × (the vector at g). The points
are either made by a matrix, for a box of outputs, or are listed as one long row, which the results
then replace. In 2-D they have a z of 0 that nothing reads. The kernel's extra argument holds:

    the box's first x, y and z | its width, height and depth | for an inverse, the residuals

A row of a window is read as one run of elements for each component. In a planar field a run is that
component's taps. In an interleaved field the runs simply follow each other. For each vector of
points, the scratch memory holds the windows' offsets, and then the fractions along x, y and z.
"""

import math
from typing import Any

from llvmlite import ir

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function, shared_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import (
    Pointer,
    PointerType,
    Vector,
    VectorType,
    Zeros,
    storage_size,
    storage_type,
)
from resamp.kernels.compiler.memory import (
    add_bytes,
    build_vector,
    cast_pointer,
    load,
    prefetch,
    read_at_offsets,
    store,
)
from resamp.kernels.compiler.vector import (
    TypedEmitter,
    all_lanes,
    at_least,
    at_most,
    deinterleave,
    floor,
    multiply_add,
    primitive,
    splat,
    split_vector,
    truncate,
    where,
)
from resamp.kernels.sample.displace_records import (
    BOX_DEPTH,
    BOX_HEIGHT,
    BOX_WIDTH,
    BOX_WORDS,
    BOX_X,
    BOX_Y,
    BOX_Z,
    CHUNK_POINTS,
    MAX_SQUARED_RESIDUAL,
    WORDS_PER_WINDOW,
    DisplaceJob,
    FieldAxis,
)
from resamp.kernels.sample.point_rows import INT64

Triple = tuple[Vector, ...]  # x, y and z, for a vector of points

# For the inverse. A residual is a squared distance, in the field's voxels.
_MAX_ITERATIONS = 60
_CONVERGED_RESIDUAL = 1e-7**2
_FIRST_RESIDUAL = 1e300  # which any trial improves on
_MAX_SQUARED_NORM = 1e200  # a point that is farther out, or NaN, is not searched for
_DIFFERENCE_STEP = 2.0**-16  # in voxels, for the Jacobian's finite differences
_MIN_DETERMINANT = 1e-4  # of a Jacobian; below it, Newton's step is not trusted


@primitive
def interleave(x: VectorType, y: VectorType, z: VectorType, like: VectorType) -> TypedEmitter:
    """Interleave the components as x y z x y z ..., or x y x y ... if ``like`` holds only two."""
    count = like.lanes // x.lanes
    picks = [part * x.lanes + lane for lane in range(x.lanes) for part in range(count)]

    def emitter(
        builder: emit.Builder, a: emit.Value, b: emit.Value, c: emit.Value, _: emit.Value
    ) -> emit.Value:
        return emit.shuffle(builder, emit.join(builder, [a, b]), emit.join(builder, [c, c]), picks)

    return like, emitter


@primitive
def repeat_lanes(vector: VectorType, like: VectorType) -> TypedEmitter:
    """Repeat each lane, a b ... as a a b b ..., until the vector is as long as ``like``."""
    picks = [lane * vector.lanes // like.lanes for lane in range(like.lanes)]
    return like, lambda builder, value, _: emit.shuffle(builder, value, value, picks)


@primitive
def gather_runs(
    pointer: PointerType, offsets: PointerType, like: VectorType, each: Any
) -> TypedEmitter:
    """Load a run of elements from an offset for each lane of ``each``, so as to fill ``like``."""
    stored = ir.VectorType(storage_type(pointer.element), like.lanes)
    count = like.lanes // each.lanes
    # LLVM assembles a vector best from scalars, so a run of eight bytes is loaded as one.
    is_word = count * storage_size(pointer.element) == 8
    kind = ir.DoubleType() if is_word else ir.VectorType(stored.element, count)

    def emitter(
        builder: emit.Builder, base: emit.Value, table: emit.Value, *_: emit.Value
    ) -> emit.Value:
        runs = read_at_offsets(builder, base, table, range(each.lanes), kind)
        joined = builder.bitcast((build_vector if is_word else emit.join)(builder, runs), stored)
        return emit.convert(builder, joined, pointer.element, like.element)

    return like, emitter


@inline_function
def _add_row_product(terms: Pointer, p: Triple, total: Vector) -> Vector:
    """Return ``total`` plus the dot product of a matrix row's first three terms with ``p``."""
    total = multiply_add(p[1], terms[1], multiply_add(p[2], terms[2], total))
    return multiply_add(p[0], terms[0], total)


@inline_function
def _add_linear(matrix: Pointer, p: Triple, to: Triple) -> Triple:
    """Return ``to`` + matrix × ``p``, leaving out the matrix's translation."""
    return (
        _add_row_product(matrix, p, to[0]),
        _add_row_product(matrix + 4, p, to[1]),
        _add_row_product(matrix + 8, p, to[2]),
    )


@inline_function
def _apply_affine(matrix: Pointer, p: Triple) -> Triple:
    like = p[0]
    return _add_linear(
        matrix, p, (splat(matrix[3], like), splat(matrix[7], like), splat(matrix[11], like))
    )


@inline_function
def _add_scaled(a: Triple, b: Triple, times: Vector | float) -> Triple:
    """Return a + b × times."""
    x, y = multiply_add(b[0], times, a[0]), multiply_add(b[1], times, a[1])
    return x, y, multiply_add(b[2], times, a[2])


@inline_function
def _select(mask: Vector, a: Triple, b: Triple) -> Triple:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@inline_function
def _dot(a: Triple, b: Triple) -> Vector:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_function
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


# The B-spline weights of the orders 0 to 3, at the fraction t.


@inline_function
def _constant_weights(t: Vector) -> tuple[Vector, ...]:
    return (splat(1, t),)


@inline_function
def _linear_weights(t: Vector) -> tuple[Vector, ...]:
    return splat(1, t) - t, t


@inline_function
def _quadratic_weights(t: Vector) -> tuple[Vector, ...]:
    u = splat(1, t) - t
    return u * u * 0.5, multiply_add(t, u, 0.5), t * t * 0.5


@inline_function
def _cubic_weights(t: Vector) -> tuple[Vector, ...]:
    u = splat(1, t) - t
    near, far = multiply_add(t * t, t * 0.5 - 1, 2 / 3), multiply_add(u * u, u * 0.5 - 1, 2 / 3)
    return u * u * u * (1 / 6), near, far, t * t * t * (1 / 6)


@inline_function
def _is_within(axis: FieldAxis, g: Vector) -> Vector:
    return (g >= axis.lowest) & (g < axis.highest)


@inline_function
def _is_inside(job: DisplaceJob, g: Triple) -> Vector:
    return _is_within(job.x, g[0]) & _is_within(job.y, g[1]) & _is_within(job.z, g[2])


@inline_function
def _outside_result(job: DisplaceJob, g: Triple) -> Triple:
    """Return what a point outside the field becomes: itself, or NaN, as the job says."""
    return g[0] + job.outside_offset, g[1] + job.outside_offset, g[2]


def _make_displace(lanes: int, rank: int, taps: int, is_planar: bool) -> tuple[Any, Any]:
    """Make two steps: one writes the points' windows to scratch memory, and one moves the points.

    Past its edge, the field repeats the edge's values.
    """
    zero, no_offset = Zeros("float64", lanes), Zeros("int64", lanes)
    runs = Zeros("float64", lanes * taps)
    weights_at = (_constant_weights, _linear_weights, _quadratic_weights, _cubic_weights)[taps - 1]
    layers = taps if rank == 3 else 1
    tap_stride, component_stride = (1, taps) if is_planar else (rank, 1)

    @inline_function
    def locate_axis(axis: FieldAxis, g: Vector, fractions: Pointer) -> Vector:
        """Store the fractions along one axis, and return the windows' byte offsets along it."""
        position = at_most(at_least(g - (taps - 2) / 2, 0), axis.end)
        first = at_most(at_least(floor(position), axis.low), axis.last_window)
        store(fractions, position - first)
        return (first - axis.low) * axis.stride

    @inline_function
    def locate(job: DisplaceJob, windows: Pointer, g: Triple) -> None:
        x = locate_axis(job.x, g[0], windows + lanes)
        y = locate_axis(job.y, g[1], windows + 2 * lanes)
        offsets = x + y + locate_axis(job.z, g[2], windows + 3 * lanes)
        store(cast_pointer(windows, no_offset), truncate(offsets, no_offset))

    @inline_function
    def blend_rows(job: DisplaceJob, field: Pointer, windows: Pointer) -> tuple[Vector, ...]:
        """Sum one run over the rows of each window. Return a vector for each of its elements."""
        y_weights = weights_at(load(windows + 2 * lanes, zero))
        z_weights = weights_at(load(windows + 3 * lanes, zero))
        total = runs
        prefetch(add_bytes(field, cast_pointer(windows, no_offset)[0] + job.prefetch_offset))
        for k in range(layers):
            for j in range(taps):
                row = add_bytes(field, k * job.z.tap_step + j * job.y.tap_step)
                weight = repeat_lanes(
                    y_weights[j] * z_weights[k] if rank == 3 else y_weights[j], runs
                )
                total = multiply_add(
                    gather_runs(row, cast_pointer(windows, no_offset), runs, zero), weight, total
                )
        return split_vector(deinterleave(total, zero), zero)

    @inline_function
    def displace(job: DisplaceJob, field: Pointer, windows: Pointer, g: Triple) -> Triple:
        values = (
            blend_rows(job, field, windows)
            + blend_rows(job, add_bytes(field, job.run_stride), windows)
            + blend_rows(job, add_bytes(field, (rank - 1) * job.run_stride), windows)
        )
        x_weights, total = weights_at(load(windows + lanes, zero)), (zero, zero, zero)
        for i in range(taps):
            at = i * tap_stride
            vector = (
                values[at],
                values[at + component_stride],
                values[at + (rank - 1) * component_stride],
            )
            total = _add_scaled(total, vector, x_weights[i])
        return _add_linear(job.vector_to_index, total, g)

    return locate, displace


def _make_forward_move(displace: Any) -> Any:
    """Make the step that moves points forwards. Their windows must have been located."""

    @inline_function
    def move(job: DisplaceJob, field: Pointer, windows: Pointer, g: Triple, _: Pointer) -> Triple:
        return _select(
            _is_inside(job, g), displace(job, field, windows, g), _outside_result(job, g)
        )

    return move


def _make_inverse_move(locate: Any, displace: Any, lanes: int) -> Any:
    """Make the step that finds the points which the field moves to the given ones.

    It uses Newton's method, with a step that is halved until it reduces the residual. A lane that
    has converged is left alone, so that no point depends on its neighbours. A point whose inverse
    is not found becomes NaN.
    """
    zero: Vector = Zeros("float64", lanes)

    @shared_function
    def evaluate(job: DisplaceJob, field: Pointer, windows: Pointer, g: Triple) -> Triple:
        locate(job, windows, g)
        return displace(job, field, windows, g)

    @inline_function
    def newton_step(
        job: DisplaceJob, field: Pointer, windows: Pointer, g: Triple, image: Triple, gap: Triple
    ) -> Triple:
        """Solve Jacobian × step = ``gap`` at ``g``, which the field moves to ``image``.

        Where the field is nearly singular or folds over, the step is the gap itself.
        """
        a = _add_scaled(
            evaluate(job, field, windows, (g[0] + _DIFFERENCE_STEP, g[1], g[2])), image, -1.0
        )
        b = _add_scaled(
            evaluate(job, field, windows, (g[0], g[1] + _DIFFERENCE_STEP, g[2])), image, -1.0
        )
        c = _add_scaled(
            evaluate(job, field, windows, (g[0], g[1], g[2] + _DIFFERENCE_STEP)), image, -1.0
        )
        determinant = _dot(a, _cross(b, c))
        cramer = _dot(gap, _cross(b, c)), _dot(gap, _cross(c, a)), _dot(gap, _cross(a, b))
        solved = _add_scaled(
            (zero, zero, zero), cramer, splat(_DIFFERENCE_STEP, zero) / determinant
        )
        return _select(determinant > _MIN_DETERMINANT * _DIFFERENCE_STEP**3, solved, gap)

    @inline_function
    def move(
        job: DisplaceJob, field: Pointer, windows: Pointer, goal: Triple, residuals: Pointer
    ) -> Triple:
        best, direction, step_size = goal, (zero, zero, zero), zero
        residual = where(_dot(goal, goal) < _MAX_SQUARED_NORM, splat(_FIRST_RESIDUAL, zero), 0)
        for _ in range(_MAX_ITERATIONS):
            trial = _add_scaled(best, direction, step_size)
            image = evaluate(job, field, windows, trial)
            gap = _add_scaled(goal, image, -1.0)
            improves = (_dot(gap, gap) < residual) & (residual > _CONVERGED_RESIDUAL)
            best = _select(improves, trial, best)
            residual = where(improves, _dot(gap, gap), residual)
            if all_lanes(residual <= _CONVERGED_RESIDUAL):
                break
            direction = _select(
                improves, newton_step(job, field, windows, trial, image, gap), direction
            )
            step_size = where(improves, splat(1, zero), step_size * 0.5)
        is_found = _is_inside(job, best)
        is_moved = is_found | _is_inside(job, goal)
        store(residuals, where(is_moved, residual, 0))
        point = _select(is_found, best, _outside_result(job, _select(is_moved, best, goal)))
        nowhere = splat(math.nan, zero)
        return _select(
            is_moved & (residual > MAX_SQUARED_RESIDUAL), (nowhere, nowhere, point[2]), point
        )

    return move


def run(
    target: Target,
    rank: int,
    element: str,
    taps: int,
    is_planar: bool,
    is_listed: bool,
    is_inverse: bool,
) -> Entry:
    """Build the kernel for a field whose vectors have the type ``element``.

    ``taps`` is the number along each axis. ``is_planar`` says that x is contiguous, and not a
    vector's components.
    """
    lanes = target.lanes("float64")
    zero: Vector = Zeros("float64", lanes)
    interleaved = Zeros("float64", lanes * rank)
    locate, displace = _make_displace(lanes, rank, taps, is_planar)
    move = (
        _make_inverse_move(locate, displace, lanes) if is_inverse else _make_forward_move(displace)
    )

    @inline_function
    def load_points(points: Pointer) -> Triple:
        g = split_vector(deinterleave(load(points, interleaved), zero), zero)
        return g[0], g[1], g[rank - 1] if rank == 3 else zero

    @inline_function
    def read_listed(job: DisplaceJob, points: Pointer, x: int, y: int, z: int) -> Triple:
        return load_points(points)

    @inline_function
    def from_matrix(job: DisplaceJob, points: Pointer, x: int, y: int, z: int) -> Triple:
        return _apply_affine(
            job.out_to_field, (load(job.lane_numbers, zero) + x, zero + y, zero + z)
        )

    get_points = read_listed if is_listed else from_matrix

    @inline_function
    def write_points(job: DisplaceJob, out: Pointer, g: Triple) -> None:
        g = _apply_affine(job.field_to_points, g)
        store(out, interleave(g[0], g[1], g[2], interleaved))

    @inline_function
    def displace_aligned(
        job: DisplaceJob,
        field: Pointer,
        out: Pointer,
        windows: Pointer,
        at: tuple[int, int, int],
        count: int,
    ) -> int:
        """Move points that lie on consecutive voxels of the field, with no interpolation.

        Only whole vectors are taken. Return how many points that was, or 0 if they do not lie so.
        """
        (x, y, z), count = at, count & -lanes
        first, last = from_matrix(job, out, x, y, z), from_matrix(job, out, x + count - lanes, y, z)
        if not (job.follows_rows and all_lanes(_is_inside(job, first) & _is_inside(job, last))):
            return 0
        locate(job, windows, first)
        row = add_bytes(field, cast_pointer(windows, INT64)[0])
        for k in range(0, count, lanes):
            for run in range(rank if is_planar else 1):
                prefetch(
                    add_bytes(
                        row + k * (1 if is_planar else rank),
                        run * job.run_stride + job.prefetch_offset,
                    )
                )
            if is_planar:
                a, b = row + k, add_bytes(row + k, job.run_stride)
                vector = (
                    load(a, zero),
                    load(b, zero),
                    load(add_bytes(a, (rank - 1) * job.run_stride), zero),
                )
            else:
                vector = load_points(row + k * rank)
            write_points(
                job,
                out + k * rank,
                _add_linear(job.vector_to_index, vector, from_matrix(job, out, x + k, y, z)),
            )
        return count

    @inline_function
    def displace_chunk(
        job: DisplaceJob,
        field: Pointer,
        out: Pointer,
        windows: Pointer,
        residuals: Pointer,
        at: tuple[int, int, int],
        count: int,
    ) -> None:
        """Move ``count`` consecutive points of a row.

        There are two loops, since in one each vector would wait too long for its own offsets.
        """
        x, y, z = at
        done = displace_aligned(job, field, out, windows, at, count) if taps == 1 else 0
        for k in range(done, count, lanes):
            locate(
                job, windows + WORDS_PER_WINDOW * k, get_points(job, out + k * rank, x + k, y, z)
            )
        for k in range(done, count, lanes):
            g = get_points(job, out + k * rank, x + k, y, z)
            write_points(
                job,
                out + k * rank,
                move(job, field, windows + WORDS_PER_WINDOW * k, g, residuals + k),
            )

    kinds = DisplaceJob, element, "float64", "int64", "float64", int, int

    @entry(*kinds, real="float64", unrolled=True)
    def run_box(
        job: DisplaceJob,
        field: Pointer,
        out: Pointer,
        box: Pointer,
        windows: Pointer,
        _: int,
        last: int,
    ) -> None:
        residuals, width, done = cast_pointer(box + BOX_WORDS, zero), box[BOX_WIDTH], 0
        for z in range(box[BOX_Z], box[BOX_Z] + box[BOX_DEPTH]):
            for y in range(box[BOX_Y], box[BOX_Y] + box[BOX_HEIGHT]):
                # A row's last vector may write past its end, which the next row overwrites.
                for x in range(0, width, CHUNK_POINTS):
                    at, count = (box[BOX_X] + x, y, z), min(CHUNK_POINTS, width - x)
                    displace_chunk(
                        job, field, out + done * rank, windows, residuals + done, at, count
                    )
                    done += count

    return run_box
