"""What the planners share: each output's inputs and weights, and their layout in vectors.

Positions are whole numbers over one denominator, so an output's taps do not depend on the tile.
``core.taps`` states the same rules in NumPy, for any filter and any ratio.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import shared_step, step
from resamp.kernels.compiler.datatypes import (
    F32,
    F64,
    I8,
    I64,
    Pointer,
    PointerType,
    VectorType,
    Zeros,
)
from resamp.kernels.compiler.memory import address_of, holding, invoke
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.requests import (
    DONE,
    EXTRA,
    FIXED_PLACES,
    KERNEL,
    LACKS_KERNEL,
    LACKS_ROOM,
    OUTCOME,
    READY,
    SCRATCH_AT,
    SCRATCH_SIZE,
    SIZE,
    USED,
)
from resamp.kernels.compiler.vector import Typed, operation

WORD, PICK = Zeros("int64", 1), Zeros("int32", 1)
DOUBLE, SINGLE = Zeros("float64", 1), Zeros("float32", 1)
FAR = 1 << 62
_FIXED_ONE = 1 << FIXED_PLACES
_UNITS_PER_THREAD = 8
_PREFETCH_BYTES = 3072
_BYTES_PER_TAP, _BYTES_PER_ROW_TAP = 32, 64  # at most, if each output counts one tap more


def _claim(builder: Any, arena: Any, size: Any) -> Any:
    counter = builder.gep(arena, [I64(USED)])
    used = builder.load(counter)
    builder.store(builder.and_(builder.add(builder.add(used, size), I64(63)), I64(-64)), counter)
    return builder.gep(builder.bitcast(arena, I8.as_pointer()), [used])


@operation
def take(arena: PointerType, count: Any, like: VectorType) -> Typed:
    """Room for so many elements, at the start of a cache line."""
    result, size = PointerType(like.element), I64(int(like.element[-2:]) // 8)
    return result, lambda builder, start, n, _: builder.bitcast(
        _claim(builder, start, builder.mul(n, size)), result.llvm
    )


def _write(builder: Any, place: Any, runs: Any) -> None:
    words = [builder.extract_value(run, k) for run in runs for k in range(len(run.type.elements))]
    for k, word in enumerate(words):
        emit.write(builder, builder.gep(builder.bitcast(place, I64.as_pointer()), [I64(k)]), word)


@operation
def put(place: PointerType, *runs: Any) -> Typed:
    """Write the words of these tuples, one after the other."""
    return types.none, lambda builder, start, *values: _write(builder, start, values)


@operation
def placed(arena: PointerType, record: Any) -> Typed:
    """The address of a copy of the record."""

    def emitter(builder: Any, start: Any, fields: Any) -> Any:
        place = _claim(builder, start, I64(8 * len(record)))
        _write(builder, place, [fields])
        return builder.ptrtoint(place, I64)

    return types.int64, emitter


@operation
def as_single(number: Any) -> Typed:
    return types.float64, lambda builder, value: builder.fpext(builder.fptrunc(value, F32), F64)


@operation
def quotient(left: Any, right: Any) -> Typed:
    """``left // right`` for a positive right, without the checks that make that slow to compile."""

    def emitter(builder: Any, a: Any, b: Any) -> Any:
        sign = builder.ashr(a, ir.Constant(I64, 63))
        return builder.xor(builder.udiv(builder.xor(a, sign), b), sign)

    return types.int64, emitter


class Table(NamedTuple):
    """The taps of some axes together, with the outputs in C order.

    Places past an output's count repeat its last offset, at weight zero.
    """

    outputs: int
    width: int
    counts: Pointer
    offsets: Pointer
    weights: Pointer
    singles: Pointer  # the weights as float32, or in fixed point
    out_offsets: Pointer


@step
def stepped(axis: Any, whole: int, rest: int) -> tuple[int, int]:
    """The next output's place. No product is taken, so ratios of 60 bits stay exact."""
    carry = 1 if rest + axis.rest_step >= axis.pitch else 0
    return whole + axis.whole_step + carry, rest + axis.rest_step - carry * axis.pitch


@step
def pick(axis: Any, index: int, chosen: int) -> int:
    """The input that the tile's output of this index copies, counted from its first."""
    output = axis.low + index
    if address_of(axis.starts):
        chosen = axis.starts[index]
    elif axis.real_step > 0:
        chosen = int(output * axis.real_step)
    elif axis.real_step < 0:
        chosen = int(as_single(as_single(output + 0.0) * as_single(-axis.real_step)))
    return min(max(chosen, 0), axis.length - 1) - axis.origin


@step
def weigh(
    axis: Any,
    rule: Any,
    index: int,
    whole: int,
    rest: int,
    values: Pointer,
    places: int,
    multiplier: int,
) -> int:
    """Fill ``values`` with one output's weights, edges folded in, and give its first input.

    The filter's own values go after them.
    """
    given, centre = address_of(axis.starts), rest + axis.radius - axis.pitch
    first = axis.starts[index] if given else whole + 1
    start = min(max(first, axis.origin), axis.origin + axis.held - places)
    unit, a = quotient(axis.radius, rule.support), rule.cubic_coeff_a
    own, top, k = axis.values + index * axis.width if given else values + places, 1.0, 0
    if rule.overlaps:
        top = min(axis.pitch, 2 * axis.radius - axis.pitch) / axis.radius
    while k < axis.width and not given:
        d = min(abs(k * axis.pitch - centre) / unit, rule.support + 0.0)
        value = d if rule.filter else min(1 - d, top)
        if rule.is_cubic:  # factored, so that the distances 1 and 2 give exactly zero
            value *= 1 - ((a + 2) * d - 1) * d if d <= 1 else -a * ((d - 2) * (d - 2))
        own[k], k = value, k + 1
    if rule.filter and not given:
        invoke(rule.filter, rule, own, k)
    excludes, total, k = rule.exclude_outside, 0.0, 0
    while (k < places) & (start == first) & (places == axis.width):  # nothing to fold
        values[k] = own[k] + 0.0
        total, k = total + own[k], k + 1
    while total == 0 and excludes >= 0:  # if nothing is left inside, the edge counts after all
        k = 0
        while k < places:
            values[k] = 0.0
            k += 1
        k = 0
        while k < axis.width:
            at = min(max(first + k, 0), axis.length - 1)
            if at == first + k or not excludes:
                values[at - start] += own[k]
                total += own[k]
            k += 1
        excludes -= 1
    k = 0
    while k < places:
        value = values[k] * multiplier if multiplier else values[k] / total
        grain = 1.0 if multiplier else rule.weight_unit
        if grain:
            value = int(value / grain + (0.5 if value > 0 else -0.5)) * grain
        values[k] = value * rule.weight_lift
        k += 1
    return start - axis.origin


@step
def passing_on(arena: Pointer, count: int) -> Table:
    """Output i is input i."""
    counts, offsets = take(arena, count, WORD), take(arena, count, WORD)
    weights, singles = take(arena, count, DOUBLE), take(arena, count, SINGLE)
    k = 0
    while k < count:
        counts[k], offsets[k], weights[k], singles[k] = 1, k, 1.0, 1.0
        k += 1
    return Table(count, 1, counts, offsets, weights, singles, offsets)


@shared_step
def weighted(
    arena: Pointer,
    axes: Any,
    count: int,
    rule: Any,
    unit: int,
    scale: int,
    keeps_zeros: int,
    spare: int,
    multiplier: int,
) -> Table:
    """The taps of so many axes. Offsets are in bytes / unit × scale, or with no unit are indices.

    With ``spare`` at 1, the taps can be read in pairs. With a multiplier, weights are the
    filter's own values times that.
    """
    outer = passing_on(arena, 1)
    while count:
        places = min(axes.width + (axes.width & spare & keeps_zeros), axes.held)
        outputs, width = (
            outer.outputs * axes.outputs,
            outer.width * (places + spare * (1 - keeps_zeros)),
        )
        counts, out_offsets = take(arena, outputs, WORD), take(arena, outputs, WORD)
        offsets, weights = take(arena, outputs * width, WORD), take(arena, outputs * width, DOUBLE)
        singles = take(arena, outputs * width, SINGLE)
        values = take(arena, places + axes.width, DOUBLE)
        stride = quotient(axes.stride, unit) * scale if unit else 1
        index, whole, rest = 0, axes.whole, axes.rest
        while index < axes.outputs:
            values[0] = 1.0
            if axes.radius:
                start = weigh(axes, rule, index, whole, rest, values, places, multiplier)
            else:
                start = pick(axes, index, whole)
            above = 0
            while above < outer.outputs:
                output, tap = above * axes.outputs + index, above * outer.width
                at = output * width
                while tap < above * outer.width + outer.counts[above]:
                    k = 0
                    while k < places:
                        weight = outer.weights[tap] * values[k]
                        if weight != 0 or keeps_zeros:
                            offsets[at] = outer.offsets[tap] + (start + k) * stride
                            weights[at] = singles[at] = weight
                            if rule.fixed_order:
                                holding(singles, PICK)[at] = int(weight * _FIXED_ONE)
                            at += 1
                        k += 1
                    tap += 1
                counts[output] = at - output * width
                out_offsets[output] = outer.out_offsets[above] + index * axes.out_stride
                while at < (output + 1) * width:
                    offsets[at] = offsets[at - 1] if counts[output] else 0
                    weights[at] = singles[at] = 0.0
                    at += 1
                above += 1
            index, (whole, rest) = index + 1, stepped(axes, whole, rest)
        outer = Table(outputs, width, counts, offsets, weights, singles, out_offsets)
        axes, count = axes + 1, count - 1
    return outer


@step
def taps_of(arena: Pointer, table: Table, real_size: int, ahead: int, out_ahead: int) -> int:
    weights = address_of(table.singles) if real_size == 4 else address_of(table.weights)
    return placed(arena, Taps(table.width, table.counts, table.offsets, weights, ahead, out_ahead))


@step
def weights_of(arena: Pointer, table: Table, weights: Pointer) -> Any:
    """Taps whose weights are laid out by lane, and whose offsets are not read."""
    return placed(arena, Taps(table.width, table.counts, table.offsets, weights, 0, 0))


@step
def by_lanes(
    arena: Pointer, table: Table, channels: int, lanes: int, part: int, window: int, advance: int
) -> tuple[int, Pointer, Pointer, Pointer]:
    """Cut a row's elements into equal groups, as large as they can be up to ``advance``, in which
    the first taps of each ``part`` lanes lie within a window of inputs.

    Gives the groups' size, the windows' starts, each lane's place in its window, and the weights
    as [group][tap][lane]. Lanes past a group's end repeat its last element.
    """
    total, width, mark = table.outputs * channels, table.width, arena[USED]
    while True:
        arena[USED] = mark
        room = quotient(total + advance - 1, advance) * lanes
        windows, picks = take(arena, quotient(room, part), WORD), take(arena, room, PICK)
        weights = take(arena, room * width, SINGLE)
        at = element = tap = channel = spread = 0
        while at < room and spread < window:
            end, written, lane = min(element + advance, total), weights + at * width, 0
            while lane < lanes:
                low, begun = FAR, lane
                while lane < begun + part:
                    if element < end and element:
                        channel = channel + 1 if channel + 1 < channels else 0
                        tap += 0 if channel else width
                    element = min(element + 1, end)
                    picks[at + lane] = source = table.offsets[tap] + channel
                    low, k = min(low, source), 0
                    while k < width:
                        written[k * lanes + lane] = table.singles[tap + k]
                        k += 1
                    lane += 1
                windows[quotient(at + begun, part)] = low
                while begun < lane:
                    picks[at + begun] -= low
                    spread = max(spread, picks[at + begun])
                    begun += 1
            at += lanes
        if spread < window:
            return advance, windows, picks, weights
        advance -= 1


@step
def rows_ahead(stride: int) -> int:
    """How far to prefetch: the next row, or as many short ones as hide the memory's latency."""
    return stride * (quotient(_PREFETCH_BYTES - 1, max(abs(stride), 1)) + 1)


@step
def rows_in_block(rows: int, others: int, threads: int, least: int, most: int) -> int:
    """Rows in a unit of work: a multiple of ``least`` that leaves each thread several units,
    given how many ``others`` (planes × strips) there are."""
    wanted = 1 if threads == 1 else _UNITS_PER_THREAD * threads
    blocks = max(quotient(rows + most - 1, most), quotient(wanted + others - 1, others))
    return quotient(rows + blocks * least - 1, blocks * least) * least


@step
def lacks_room(arena: Pointer, tile: Any, axes: Any, layout: int) -> bool:
    """Whether the tables may outgrow the arena, if the layout of a column's tap takes so much."""
    room, outputs, taps, k = arena[USED] + 4096 + (tile.channels >> 3), 1, 1, 0
    while k < tile.planes + 1 + max(tile.columns, 1):
        axis, is_row = axes + k, k == tile.planes
        if is_row | (k == tile.planes + 1):
            outputs = taps = 1
        outputs, taps, k = outputs * axis.outputs, taps * min(axis.width, axis.held), k + 1
        each = _BYTES_PER_ROW_TAP if is_row else _BYTES_PER_TAP
        room += 2048 + 8 * axis.width + each * (outputs + 1) * (taps + 1)
    room += layout * (outputs + 16) * (taps + 1)
    arena[OUTCOME] = READY
    if room > arena[SIZE]:
        arena[OUTCOME], arena[USED] = LACKS_ROOM, room
    return room > arena[SIZE]


@step
def kernel_in(arena: Pointer, setup: Any, slot: int) -> int:
    found = setup.kernels[slot]  # read once: another thread may be loading it
    if not found:
        arena[OUTCOME], arena[KERNEL] = LACKS_KERNEL, slot
    return found


@step
def launch(arena: Pointer, tile: Any, work: Any, source: int, out: int) -> None:
    """Run a job that needs neither more threads nor more scratch; leave others to the caller."""
    kernel, job, units, cost, scratch = work
    if arena[OUTCOME] == READY:
        put(arena + KERNEL, work)
        if (cost <= tile.most_cost) & (scratch <= arena[SCRATCH_SIZE]):
            invoke(kernel, job, source, out, arena[EXTRA], arena[SCRATCH_AT], 0, units)
            arena[OUTCOME] = DONE
