"""Points taken through a displacement field or a B-spline, forwards or back, in float64.

In the field's own indices a point g goes to g + push × (the vector at g). The points come from a
matrix, for a box of outputs, or are listed, and are then replaced. The extra argument holds:

    the box's first x, y and z | its width, height and depth | for an inverse, each point's miss

Listed points are one long row. A picture's points have a z of 0 that nothing reads.
"""

from typing import Any

from resamp.kernels import emit
from resamp.kernels.compiler import Entry, entry, shared_step, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.displace_records import DisplaceJob
from resamp.kernels.memory import gather, holding, load, shifted, store
from resamp.kernels.vector import (
    Typed,
    all_lanes,
    at_least,
    at_most,
    floor,
    multiply_add,
    operation,
    parts,
    splat,
    truncate,
    unzipped,
    where,
)

Triple = tuple[Vector, ...]
_MOST_TRIALS = 60
_CLOSE = 1e-7**2  # a miss is a squared distance, in the field's voxels
_NUDGE = 2.0**-16  # for the slopes
_FLAT = 1e-4  # a Jacobian's determinant below which Newton's step is not trusted


@operation
def zipped(x: VectorType, y: VectorType, z: VectorType, like: VectorType) -> Typed:
    """x y z x y z ..., or x y x y ... if ``like`` has room for no more."""
    count = like.lanes // x.lanes
    picks = [part * x.lanes + lane for lane in range(x.lanes) for part in range(count)]

    def emitter(builder: Any, a: Any, b: Any, c: Any, _: Any) -> Any:
        return emit.shuffle(builder, emit.join(builder, [a, b]), emit.join(builder, [c, c]), picks)

    return like, emitter


@step
def _row(terms: Pointer, p: Triple, total: Vector) -> Vector:
    total = multiply_add(p[1], terms[1], multiply_add(p[2], terms[2], total))
    return multiply_add(p[0], terms[0], total)


@step
def _added(matrix: Pointer, p: Triple, to: Triple) -> Triple:
    return _row(matrix, p, to[0]), _row(matrix + 4, p, to[1]), _row(matrix + 8, p, to[2])


@step
def _mapped(matrix: Pointer, p: Triple) -> Triple:
    like = p[0]
    return _added(
        matrix, p, (splat(matrix[3], like), splat(matrix[7], like), splat(matrix[11], like))
    )


@step
def _plus(a: Triple, b: Triple, times: Any) -> Triple:
    x, y = multiply_add(b[0], times, a[0]), multiply_add(b[1], times, a[1])
    return x, y, multiply_add(b[2], times, a[2])


@step
def _chosen(mask: Vector, a: Triple, b: Triple) -> Triple:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@step
def _dot(a: Triple, b: Triple) -> Vector:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@step
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@step
def _constant(t: Vector) -> tuple[Vector, ...]:
    return (splat(1, t),)


@step
def _linear(t: Vector) -> tuple[Vector, ...]:
    return splat(1, t) - t, t


@step
def _quadratic(t: Vector) -> tuple[Vector, ...]:
    u = splat(1, t) - t
    return u * u * 0.5, multiply_add(t, u, 0.5), t * t * 0.5


@step
def _cubic(t: Vector) -> tuple[Vector, ...]:
    u = splat(1, t) - t
    near, far = multiply_add(t * t, t * 0.5 - 1, 2 / 3), multiply_add(u * u, u * 0.5 - 1, 2 / 3)
    return u * u * u * (1 / 6), near, far, t * t * t * (1 / 6)


@step
def _is_within(axis: Any, g: Vector) -> Vector:
    return (g >= axis.lowest) & (g < axis.highest)


@step
def _is_inside(job: Any, g: Triple) -> Vector:
    return _is_within(job.x, g[0]) & _is_within(job.y, g[1]) & _is_within(job.z, g[2])


@step
def _left_out(job: Any, g: Triple) -> Triple:
    return g[0] + job.beyond, g[1] + job.beyond, g[2]


def _displacing(lanes: int, rank: int, taps: int) -> Any:
    """The function that moves points. Past its edge the field keeps the edge's values."""
    zero, no_offset = Zeros("float64", lanes), Zeros("int64", lanes)
    weights_at = (_constant, _linear, _quadratic, _cubic)[taps - 1]
    layers = taps if rank == 3 else 1

    @step
    def window(axis: Any, g: Vector) -> tuple[Vector, Any]:
        position = at_most(at_least(g - (taps - 2) / 2, 0), axis.end)
        first = at_most(at_least(floor(position), axis.low), axis.last_window)
        return (first - axis.low) * axis.stride, weights_at(position - first)

    @step
    def vector_at(job: Any, source: Pointer, offsets: Pointer) -> Triple:
        x = gather(source, offsets, zero)
        y = gather(shifted(source, job.component_step), offsets, zero)
        if rank == 2:
            return x, y, zero
        return x, y, gather(shifted(source, 2 * job.component_step), offsets, zero)

    def displaced(job: Any, field: Pointer, offsets: Pointer, g: Triple) -> Triple:
        (x, across), (y, down), (z, deep) = (
            window(job.x, g[0]),
            window(job.y, g[1]),
            window(job.z, g[2]),
        )
        store(offsets, truncate(x + y + z, no_offset))
        total = zero, zero, zero
        for k in range(layers):
            for j in range(taps):
                row = shifted(field, k * job.z.tap_step + j * job.y.tap_step)
                weight = down[j] * deep[k] if rank == 3 else down[j]
                for i in range(taps):
                    vector = vector_at(job, shifted(row, i * job.x.tap_step), offsets)
                    total = _plus(total, vector, across[i] * weight)
        return _added(job.push, total, g)

    return displaced


def _forwards(displaced: Any) -> Any:
    @step
    def moved(job: Any, field: Pointer, room: Pointer, g: Triple, _: Pointer) -> Triple:
        return _chosen(_is_inside(job, g), displaced(job, field, room, g), _left_out(job, g))

    return moved


def _backwards(displaced: Any, lanes: int) -> Any:
    """Newton's method, with a step that is halved until it helps. A lane that has arrived rests,
    so that no point depends on its neighbours."""
    zero: Vector = Zeros("float64", lanes)

    @step
    def newton_step(
        job: Any, field: Pointer, room: Pointer, g: Triple, at: Triple, gap: Triple
    ) -> Triple:
        a = _plus(displaced(job, field, room, (g[0] + _NUDGE, g[1], g[2])), at, -1.0)
        b = _plus(displaced(job, field, room, (g[0], g[1] + _NUDGE, g[2])), at, -1.0)
        c = _plus(displaced(job, field, room, (g[0], g[1], g[2] + _NUDGE)), at, -1.0)
        volume = _dot(a, _cross(b, c))
        cramer = _dot(gap, _cross(b, c)), _dot(gap, _cross(c, a)), _dot(gap, _cross(a, b))
        solved = _plus((zero, zero, zero), cramer, splat(_NUDGE, zero) / volume)
        return _chosen(volume > _FLAT * _NUDGE**3, solved, gap)

    @step
    def moved(job: Any, field: Pointer, room: Pointer, goal: Triple, misses: Pointer) -> Triple:
        best, way, share = goal, (zero, zero, zero), zero
        miss = where(_dot(goal, goal) < 1e200, splat(1e300, zero), 0)
        for _ in range(_MOST_TRIALS):
            trial = _plus(best, way, share)
            at = displaced(job, field, room, trial)
            gap = _plus(goal, at, -1.0)
            helps = (_dot(gap, gap) < miss) & (miss > _CLOSE)
            best, miss = _chosen(helps, trial, best), where(helps, _dot(gap, gap), miss)
            if all_lanes(miss <= _CLOSE):
                break
            way = _chosen(helps, newton_step(job, field, room, trial, at, gap), way)
            share = where(helps, splat(1, zero), share * 0.5)
        is_found = _is_inside(job, best)
        is_moved = is_found | _is_inside(job, goal)
        store(misses, where(is_moved, miss, 0))
        return _chosen(is_found, best, _left_out(job, _chosen(is_moved, best, goal)))

    return moved


def run(
    target: Target, rank: int, element: str, taps: int, is_listed: bool, is_inverse: bool
) -> Entry:
    lanes = target.lanes("float64")
    zero: Vector = Zeros("float64", lanes)
    mixed, no_offset = Zeros("float64", lanes * rank), Zeros("int64", lanes)
    displaced = _displacing(lanes, rank, taps)
    moved = _backwards(shared_step(displaced), lanes) if is_inverse else _forwards(step(displaced))

    @step
    def listed(job: Any, points: Pointer, x: int, y: int, z: int) -> Triple:
        g = parts(unzipped(load(points, mixed), zero), zero)
        return g[0], g[1], g[rank - 1] if rank == 3 else zero

    @step
    def made(job: Any, points: Pointer, x: int, y: int, z: int) -> Triple:
        return _mapped(job.start, (load(job.lane_numbers, zero) + x, zero + y, zero + z))

    given = listed if is_listed else made

    @entry(
        DisplaceJob, element, "float64", "int64", "uint8", int, int, real="float64", unrolled=True
    )
    def displace(
        job: Any, field: Pointer, out: Pointer, box: Pointer, scratch: Pointer, _: int, last: int
    ) -> None:
        room, misses, left, width = (
            holding(scratch, no_offset),
            holding(box + 6, zero),
            box[0],
            box[3],
        )
        place = 0
        for z in range(box[2], box[2] + box[5]):
            for y in range(box[1], box[1] + box[4]):
                x = 0
                while x < width:  # the next row replaces what a last vector writes too many
                    points = out + (place + x) * rank
                    g = given(job, points, left + x, y, z)
                    g = _mapped(job.onward, moved(job, field, room, g, misses + (place + x)))
                    store(points, zipped(g[0], g[1], g[2], mixed))
                    x += lanes
                place += width

    return displace
