"""Points taken through a displacement field or a B-spline, forwards or back, in float64.

In the field's own indices a point g goes to g + push × (the vector at g). The points come from a
matrix, for a box of outputs, or are listed, and are then replaced. The extra argument holds:

    the box's first x, y and z | its width, height and depth | for an inverse, each point's miss

Listed points are one long row. A picture's points have a z of 0 that nothing reads.

A row of a window is read as one run of elements for each component. In a planar field those are
the component's taps; in an interleaved one they follow each other. For each vector of points, the
scratch memory holds the windows' offsets, and the fractions along x, y and z.
"""

import math
from typing import Any

from llvmlite import ir

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, shared_step, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import (
    Pointer,
    PointerType,
    Vector,
    VectorType,
    Zeros,
    storage,
    storage_size,
)
from resamp.kernels.compiler.memory import (
    assemble,
    holding,
    load,
    prefetch,
    read_at_offsets,
    shifted,
    store,
)
from resamp.kernels.compiler.vector import (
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
from resamp.kernels.sample.displace_records import LARGEST_MISS, STRETCH, DisplaceJob
from resamp.kernels.sample.point_rows import WORD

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


@operation
def repeated(vector: VectorType, like: VectorType) -> Typed:
    """a b ... as a a b b ..., until it is as long as the other."""
    picks = [lane * vector.lanes // like.lanes for lane in range(like.lanes)]
    return like, lambda builder, value, _: emit.shuffle(builder, value, value, picks)


@operation
def gather_runs(pointer: PointerType, offsets: PointerType, like: VectorType, each: Any) -> Typed:
    """From an offset for each lane of ``each``, the next few elements, until ``like`` is full."""
    stored = ir.VectorType(storage(pointer.element), like.lanes)
    count = like.lanes // each.lanes
    # LLVM assembles a vector best from single numbers, as which a run of eight bytes can pass.
    is_word = count * storage_size(pointer.element) == 8
    kind = ir.DoubleType() if is_word else ir.VectorType(stored.element, count)

    def emitter(builder: Any, base: Any, table: Any, *_: Any) -> Any:
        runs = read_at_offsets(builder, base, table, range(each.lanes), kind)
        joined = builder.bitcast((assemble if is_word else emit.join)(builder, runs), stored)
        return emit.convert(builder, joined, pointer.element, like.element)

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


def _displacing(lanes: int, rank: int, taps: int, is_planar: bool) -> tuple[Any, Any]:
    """Two steps: one leaves the points' windows in the room, and one moves the points. Past its
    edge the field keeps the edge's values."""
    zero, no_offset = Zeros("float64", lanes), Zeros("int64", lanes)
    runs = Zeros("float64", lanes * taps)
    weights_at = (_constant, _linear, _quadratic, _cubic)[taps - 1]
    layers = taps if rank == 3 else 1
    to_tap, to_component = (1, taps) if is_planar else (rank, 1)

    @step
    def window(axis: Any, g: Vector, fractions: Pointer) -> Vector:
        position = at_most(at_least(g - (taps - 2) / 2, 0), axis.end)
        first = at_most(at_least(floor(position), axis.low), axis.last_window)
        store(fractions, position - first)
        return (first - axis.low) * axis.stride

    @step
    def locate(job: Any, room: Pointer, g: Triple) -> None:
        x, y = window(job.x, g[0], room + lanes), window(job.y, g[1], room + 2 * lanes)
        offsets = x + y + window(job.z, g[2], room + 3 * lanes)
        store(holding(room, no_offset), truncate(offsets, no_offset))

    @step
    def blended(job: Any, field: Pointer, room: Pointer) -> tuple[Vector, ...]:
        """One run of each window's rows, summed over the rows: a vector for each element."""
        down, deep = (
            weights_at(load(room + 2 * lanes, zero)),
            weights_at(load(room + 3 * lanes, zero)),
        )
        total = runs
        prefetch(shifted(field, holding(room, no_offset)[0] + job.ahead))
        for k in range(layers):
            for j in range(taps):
                row = shifted(field, k * job.z.tap_step + j * job.y.tap_step)
                weight = repeated(down[j] * deep[k] if rank == 3 else down[j], runs)
                total = multiply_add(
                    gather_runs(row, holding(room, no_offset), runs, zero), weight, total
                )
        return parts(unzipped(total, zero), zero)

    @step
    def displaced(job: Any, field: Pointer, room: Pointer, g: Triple) -> Triple:
        values = (
            blended(job, field, room)
            + blended(job, shifted(field, job.run_step), room)
            + blended(job, shifted(field, (rank - 1) * job.run_step), room)
        )
        across, total = weights_at(load(room + lanes, zero)), (zero, zero, zero)
        for i in range(taps):
            at = i * to_tap
            vector = values[at], values[at + to_component], values[at + (rank - 1) * to_component]
            total = _plus(total, vector, across[i])
        return _added(job.push, total, g)

    return locate, displaced


def _forwards(displaced: Any) -> Any:
    @step
    def moved(job: Any, field: Pointer, room: Pointer, g: Triple, _: Pointer) -> Triple:
        return _chosen(_is_inside(job, g), displaced(job, field, room, g), _left_out(job, g))

    return moved


def _backwards(locate: Any, blend: Any, lanes: int) -> Any:
    """Newton's method, with a step that is halved until it helps. A lane that has arrived rests,
    so that no point depends on its neighbours."""
    zero: Vector = Zeros("float64", lanes)

    @shared_step
    def displaced(job: Any, field: Pointer, room: Pointer, g: Triple) -> Triple:
        locate(job, room, g)
        return blend(job, field, room, g)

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
        point = _chosen(is_found, best, _left_out(job, _chosen(is_moved, best, goal)))
        nowhere = splat(math.nan, zero)
        return _chosen(is_moved & (miss > LARGEST_MISS), (nowhere, nowhere, point[2]), point)

    return moved


def run(
    target: Target,
    rank: int,
    element: str,
    taps: int,
    is_planar: bool,
    is_listed: bool,
    is_inverse: bool,
) -> Entry:
    lanes = target.lanes("float64")
    zero: Vector = Zeros("float64", lanes)
    mixed = Zeros("float64", lanes * rank)
    locate, displaced = _displacing(lanes, rank, taps, is_planar)
    moved = _backwards(locate, displaced, lanes) if is_inverse else _forwards(displaced)

    @step
    def unpacked(points: Pointer) -> Triple:
        g = parts(unzipped(load(points, mixed), zero), zero)
        return g[0], g[1], g[rank - 1] if rank == 3 else zero

    @step
    def listed(job: Any, points: Pointer, x: int, y: int, z: int) -> Triple:
        return unpacked(points)

    @step
    def made(job: Any, points: Pointer, x: int, y: int, z: int) -> Triple:
        return _mapped(job.start, (load(job.lane_numbers, zero) + x, zero + y, zero + z))

    given = listed if is_listed else made

    @step
    def written(job: Any, out: Pointer, g: Triple) -> None:
        g = _mapped(job.onward, g)
        store(out, zipped(g[0], g[1], g[2], mixed))

    @step
    def along_row(
        job: Any, field: Pointer, out: Pointer, room: Pointer, at: Any, count: int
    ) -> int:
        """Whole vectors of points that lie on consecutive voxels; how many points that was."""
        (x, y, z), count = at, count & -lanes
        first, last = made(job, out, x, y, z), made(job, out, x + count - lanes, y, z)
        if not (job.follows_rows and all_lanes(_is_inside(job, first) & _is_inside(job, last))):
            return 0
        locate(job, room, first)
        row = shifted(field, holding(room, WORD)[0])
        for k in range(0, count, lanes):
            for run in range(rank if is_planar else 1):
                prefetch(
                    shifted(row + k * (1 if is_planar else rank), run * job.run_step + job.ahead)
                )
            if is_planar:
                a, b = row + k, shifted(row + k, job.run_step)
                v = load(a, zero), load(b, zero), load(shifted(a, (rank - 1) * job.run_step), zero)
            else:
                v = unpacked(row + k * rank)
            written(job, out + k * rank, _added(job.push, v, made(job, out, x + k, y, z)))
        return count

    @step
    def stretch(
        job: Any, field: Pointer, out: Pointer, room: Pointer, misses: Pointer, at: Any, count: int
    ) -> None:
        """In two loops, since in one each vector would wait too long for its own offsets."""
        x, y, z = at
        done = along_row(job, field, out, room, at, count) if taps == 1 else 0
        for k in range(done, count, lanes):
            locate(job, room + 4 * k, given(job, out + k * rank, x + k, y, z))
        for k in range(done, count, lanes):
            g = given(job, out + k * rank, x + k, y, z)
            written(job, out + k * rank, moved(job, field, room + 4 * k, g, misses + k))

    kinds = DisplaceJob, element, "float64", "int64", "float64", int, int

    @entry(*kinds, real="float64", unrolled=True)
    def displace(
        job: Any, field: Pointer, out: Pointer, box: Pointer, room: Pointer, _: int, last: int
    ) -> None:
        misses, width, place = holding(box + 6, zero), box[3], 0
        for z in range(box[2], box[2] + box[5]):
            for y in range(box[1], box[1] + box[4]):
                # The next row replaces what a last vector writes too many.
                for x in range(0, width, STRETCH):
                    at, count = (box[0] + x, y, z), min(STRETCH, width - x)
                    stretch(job, field, out + place * rank, room, misses + place, at, count)
                    place += count

    return displace
