"""What the planners share: allocating in the arena, tabulating taps, and running a planned job.

Positions are integers over one denominator, so an output's taps do not depend on the tile.
``core.taps`` states the same rules in NumPy, for any filter and any ratio.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import inline_function, shared_function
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
from resamp.kernels.compiler.memory import address_of, cast_pointer, invoke
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.requests import (
    ARENA_SIZE,
    ARENA_USED,
    DONE,
    EXTRA,
    FIXED_POINT_BITS,
    KERNEL,
    LACKS_KERNEL,
    LACKS_ROOM,
    OUTCOME,
    READY,
    SCRATCH_ADDRESS,
    SCRATCH_SIZE,
    AxisRequest,
    ResizeSetup,
    TileRequest,
)
from resamp.kernels.compiler.vector import TypedEmitter, primitive

# Element types, for ``allocate`` and for casting pointers.
INT64, INT32 = Zeros("int64", 1), Zeros("int32", 1)
FLOAT64, FLOAT32 = Zeros("float64", 1), Zeros("float32", 1)
HUGE_OFFSET = 1 << 62  # greater than any real offset: starts a minimum, or means "none yet"
_FIXED_ONE = 1 << FIXED_POINT_BITS  # the weight 1 in Pillow's fixed point
_UNITS_PER_THREAD = 8  # units of work, so that threads can even out their load
_PREFETCH_BYTES = 3072  # the least distance at which a prefetch hides the memory's latency

# Upper bounds on the arena's use, in bytes.
JOB_BYTES = 4096  # for a job's records, and for aligning its arrays
_AXIS_BYTES = 2048  # the same for each axis
_BYTES_PER_TAP, _BYTES_PER_ROW_TAP = 32, 64  # if each output is counted with one tap more
# For each lane of each tap in ``lay_out_lanes``, where a vector holds at least one pixel.
LANE_LAYOUT_BYTES = 6
MAX_LANES = 16  # in the widest vector of float32


def _emit_allocate(builder: emit.Builder, arena: emit.Value, size: emit.Value) -> emit.Value:
    """Emit code that takes ``size`` bytes from the arena, rounded up to whole cache lines."""
    counter = builder.gep(arena, [I64(ARENA_USED)])
    used = builder.load(counter)
    builder.store(builder.and_(builder.add(builder.add(used, size), I64(63)), I64(-64)), counter)
    return builder.gep(builder.bitcast(arena, I8.as_pointer()), [used])


@primitive
def allocate(arena: PointerType, count: Any, like: VectorType) -> TypedEmitter:
    """Take ``count`` elements of the type of ``like`` from the arena, at the start of a cache line.

    Nothing is checked here: a planner first makes sure that the arena is large enough.
    """
    result, size = PointerType(like.element), I64(int(like.element[-2:]) // 8)
    return result, lambda builder, start, n, _: builder.bitcast(
        _emit_allocate(builder, start, builder.mul(n, size)), result.llvm
    )


def _emit_write_words(builder: emit.Builder, address: emit.Value, tuples: emit.Value) -> None:
    words = [
        builder.extract_value(each, k) for each in tuples for k in range(len(each.type.elements))
    ]
    for k, word in enumerate(words):
        emit.write(builder, builder.gep(builder.bitcast(address, I64.as_pointer()), [I64(k)]), word)


@primitive
def write_words(address: PointerType, *tuples: Any) -> TypedEmitter:
    """Write the fields of these tuples as consecutive 64-bit words."""
    return types.none, lambda builder, start, *values: _emit_write_words(builder, start, values)


@primitive
def store_record(arena: PointerType, record: Any) -> TypedEmitter:
    """Copy a record into the arena, and return its address."""

    def emitter(builder: emit.Builder, start: emit.Value, fields: emit.Value) -> emit.Value:
        address = _emit_allocate(builder, start, I64(8 * len(record)))
        _emit_write_words(builder, address, [fields])
        return builder.ptrtoint(address, I64)

    return types.int64, emitter


@primitive
def round_to_f32(number: Any) -> TypedEmitter:
    """Round a float64 to the nearest float32, and return that as a float64."""
    return types.float64, lambda builder, value: builder.fpext(builder.fptrunc(value, F32), F64)


@primitive
def floor_div(left: Any, right: Any) -> TypedEmitter:
    """Return ``left // right`` for a positive right, without the checks that compile slowly."""

    def emitter(builder: emit.Builder, a: emit.Value, b: emit.Value) -> emit.Value:
        sign = builder.ashr(a, ir.Constant(I64, 63))
        return builder.xor(builder.udiv(builder.xor(a, sign), b), sign)

    return types.int64, emitter


@inline_function
def ceil_div(count: int, divisor: int) -> int:
    return floor_div(count + divisor - 1, divisor)


class TapTable(NamedTuple):
    """The taps of one or more axes together, with the outputs in C order.

    Each output has ``width`` places, of which the first ``counts[output]`` are in use. The others
    repeat its last offset, with weight zero.
    """

    outputs: int
    width: int
    counts: Pointer
    offsets: Pointer  # of each tap in the input
    weights: Pointer  # float64
    weights_f32: Pointer  # the same as float32, or as int32 for sums in fixed point
    out_offsets: Pointer  # of each output, in bytes


class LaneLayout(NamedTuple):
    """A row's taps, arranged so that each lane of a vector makes one output element."""

    group_size: int  # output elements in each vector; further lanes repeat the last of them
    windows: Pointer  # the first input element of each window
    picks: Pointer  # for each lane, where its first tap lies in its window
    weights: Pointer  # float32, as [group][tap][lane]


class Work(NamedTuple):
    """A planned job. The fields are in the order of the arena's words from ``KERNEL`` on."""

    kernel: int  # the addresses of the main loop and of its record
    job: int
    units: int  # of work, which threads share
    cost: int  # in cycles, roughly
    scratch_bytes: int  # for each thread


@inline_function
def next_position(axis: AxisRequest, whole: int, rest: int) -> tuple[int, int]:
    """Advance a position, given as its integer part and its remainder, to the next output.

    No product is taken, so ratios of 60 bits stay exact.
    """
    carry = 1 if rest + axis.remainder_step >= axis.denominator else 0
    return whole + axis.whole_step + carry, rest + axis.remainder_step - carry * axis.denominator


@inline_function
def nearest_index(axis: AxisRequest, index: int, chosen: int) -> int:
    """Return the input that the tile's output ``index`` copies, counted from the tile's first.

    ``chosen`` is the integer part of the output's position. It is used unless the axis has a table
    of inputs, or finds them with a floating-point product as some libraries do.
    """
    output = axis.first_output + index
    if address_of(axis.starts):
        chosen = axis.starts[index]
    elif axis.real_step > 0:
        chosen = int(output * axis.real_step)
    elif axis.real_step < 0:
        chosen = int(round_to_f32(round_to_f32(output + 0.0) * round_to_f32(-axis.real_step)))
    return min(max(chosen, 0), axis.length - 1) - axis.first_input


@inline_function
def compute_weights(
    axis: AxisRequest,
    setup: ResizeSetup,
    index: int,
    whole: int,
    rest: int,
    values: Pointer,
    count: int,
    multiplier: int,
) -> int:
    """Write one output's weights for ``count`` consecutive inputs to ``values``.

    Return the first of those inputs, counted from the tile's first. Taps beyond the array are
    folded onto its edge, or dropped under ``exclude_outside``. The weights are normalised, or with
    a ``multiplier`` are the filter's values times that, as integers. ``values`` needs room after
    them for the filter's raw values.
    """
    is_tabulated, centre = address_of(axis.starts), rest + axis.radius - axis.denominator
    first = axis.starts[index] if is_tabulated else whole + 1
    start = min(max(first, axis.first_input), axis.first_input + axis.inputs - count)
    unit, a = floor_div(axis.radius, setup.support), setup.cubic_coeff_a
    raw = axis.values + index * axis.width if is_tabulated else values + count
    peak, k = 1.0, 0
    if setup.overlaps:
        peak = min(axis.denominator, 2 * axis.radius - axis.denominator) / axis.radius
    while k < axis.width and not is_tabulated:
        distance = min(abs(k * axis.denominator - centre) / unit, setup.support + 0.0)
        value = distance if setup.filter else min(1 - distance, peak)
        if setup.is_cubic:  # factored, so that the distances 1 and 2 give exactly zero
            value *= (
                1 - ((a + 2) * distance - 1) * distance
                if distance <= 1
                else -a * ((distance - 2) * (distance - 2))
            )
        raw[k], k = value, k + 1
    if setup.filter and not is_tabulated:
        invoke(setup.filter, setup, raw, k)
    exclude_outside, total, k = setup.exclude_outside, 0.0, 0
    while (k < count) & (start == first) & (count == axis.width):  # nothing to fold
        values[k] = raw[k] + 0.0
        total, k = total + raw[k], k + 1
    # Fold the taps outside onto the edge, or drop them. If that leaves no weight, fold after all.
    while total == 0 and exclude_outside >= 0:
        k = 0
        while k < count:
            values[k] = 0.0
            k += 1
        k = 0
        while k < axis.width:
            at = min(max(first + k, 0), axis.length - 1)
            if at == first + k or not exclude_outside:
                values[at - start] += raw[k]
                total += raw[k]
            k += 1
        exclude_outside -= 1
    k = 0
    while k < count:
        value = values[k] * multiplier if multiplier else values[k] / total
        rounding_unit = 1.0 if multiplier else setup.weight_unit
        if rounding_unit:
            value = int(value / rounding_unit + (0.5 if value > 0 else -0.5)) * rounding_unit
        values[k] = value * setup.weight_lift
        k += 1
    return start - axis.first_input


@inline_function
def identity_table(arena: Pointer, count: int) -> TapTable:
    """Make a table in which output i copies input i."""
    counts, offsets = allocate(arena, count, INT64), allocate(arena, count, INT64)
    weights, weights_f32 = allocate(arena, count, FLOAT64), allocate(arena, count, FLOAT32)
    k = 0
    while k < count:
        counts[k], offsets[k], weights[k], weights_f32[k] = 1, k, 1.0, 1.0
        k += 1
    return TapTable(count, 1, counts, offsets, weights, weights_f32, offsets)


@shared_function
def build_table(
    arena: Pointer,
    axes: Pointer,
    count: int,
    setup: ResizeSetup,
    element_size: int,
    offset_scale: int,
    keeps_zeros: int,
    in_pairs: int,
    multiplier: int,
) -> TapTable:
    """Tabulate the taps of ``count`` consecutive axes together. Weights multiply across the axes.

    An offset is in bytes, divided by ``element_size`` and multiplied by ``offset_scale``. With an
    ``element_size`` of 0 it is an index instead.

    The other options are 0 when they are off. ``keeps_zeros`` lists taps of no weight too, so that
    all outputs have equally many. ``in_pairs`` pads each output's places so that taps can be read
    two at a time. With a ``multiplier``, the weights are the filter's own values times that, as
    integers.
    """
    outer = identity_table(arena, 1)
    while count:
        axis_taps = min(axes.width + (axes.width & in_pairs & keeps_zeros), axes.inputs)
        outputs = outer.outputs * axes.outputs
        width = outer.width * (axis_taps + in_pairs * (1 - keeps_zeros))
        counts, out_offsets = allocate(arena, outputs, INT64), allocate(arena, outputs, INT64)
        offsets = allocate(arena, outputs * width, INT64)
        weights = allocate(arena, outputs * width, FLOAT64)
        weights_f32 = allocate(arena, outputs * width, FLOAT32)
        values = allocate(arena, axis_taps + axes.width, FLOAT64)
        stride = floor_div(axes.stride, element_size) * offset_scale if element_size else 1
        index, whole, rest = 0, axes.whole, axes.remainder
        while index < axes.outputs:
            values[0] = 1.0
            if axes.radius:
                start = compute_weights(
                    axes, setup, index, whole, rest, values, axis_taps, multiplier
                )
            else:
                start = nearest_index(axes, index, whole)
            outer_index = 0
            while outer_index < outer.outputs:
                output, tap = outer_index * axes.outputs + index, outer_index * outer.width
                at = output * width
                while tap < outer_index * outer.width + outer.counts[outer_index]:
                    k = 0
                    while k < axis_taps:
                        weight = outer.weights[tap] * values[k]
                        if weight != 0 or keeps_zeros:
                            offsets[at] = outer.offsets[tap] + (start + k) * stride
                            weights[at] = weights_f32[at] = weight
                            if setup.fixed_order:
                                cast_pointer(weights_f32, INT32)[at] = int(weight * _FIXED_ONE)
                            at += 1
                        k += 1
                    tap += 1
                counts[output] = at - output * width
                out_offsets[output] = outer.out_offsets[outer_index] + index * axes.out_stride
                while at < (output + 1) * width:
                    offsets[at] = offsets[at - 1] if counts[output] else 0
                    weights[at] = weights_f32[at] = 0.0
                    at += 1
                outer_index += 1
            whole, rest = next_position(axes, whole, rest)
            index += 1
        outer = TapTable(outputs, width, counts, offsets, weights, weights_f32, out_offsets)
        axes, count = axes + 1, count - 1
    return outer


@inline_function
def build_plain_table(
    arena: Pointer, axes: Pointer, count: int, setup: ResizeSetup, size: int
) -> TapTable:
    """Tabulate the taps that have weight, with offsets in units of ``size`` bytes."""
    return build_table(arena, axes, count, setup, size, 1, 0, 0, 0)


@inline_function
def store_taps(
    arena: Pointer, table: TapTable, real_size: int, source_prefetch: int, out_prefetch: int
) -> int:
    """Store the record through which a kernel reads a table, and return its address.

    The two distances are those at which the kernel prefetches, in bytes.
    """
    weights = address_of(table.weights_f32) if real_size == 4 else address_of(table.weights)
    return store_record(
        arena,
        Taps(table.width, table.counts, table.offsets, weights, source_prefetch, out_prefetch),
    )


@inline_function
def store_lane_taps(arena: Pointer, table: TapTable, weights: Pointer) -> int:
    """Do the same for weights that are laid out by lane. The offsets are then not read."""
    return store_record(arena, Taps(table.width, table.counts, table.offsets, weights, 0, 0))


@inline_function
def lay_out_lanes(
    arena: Pointer, table: TapTable, channels: int, lanes: int, part: int, window: int, advance: int
) -> LaneLayout:
    """Cut a row's output elements into equal groups, each of which one vector makes.

    The groups are as large as they can be, up to ``advance``, while the first taps of every
    ``part`` lanes lie within ``window`` input elements. Each size is tried in turn, from the
    largest.
    """
    total, width, used_before = table.outputs * channels, table.width, arena[ARENA_USED]
    while True:
        arena[ARENA_USED] = used_before
        all_lanes = ceil_div(total, advance) * lanes
        windows = allocate(arena, floor_div(all_lanes, part), INT64)
        picks = allocate(arena, all_lanes, INT32)
        weights = allocate(arena, all_lanes * width, FLOAT32)
        at = element = tap = channel = spread = 0
        while at < all_lanes and spread < window:
            end, group_weights, lane = min(element + advance, total), weights + at * width, 0
            while lane < lanes:
                low, part_start = HUGE_OFFSET, lane
                while lane < part_start + part:
                    if element < end and element:
                        channel = channel + 1 if channel + 1 < channels else 0
                        tap += 0 if channel else width
                    element = min(element + 1, end)
                    picks[at + lane] = source = table.offsets[tap] + channel
                    low, k = min(low, source), 0
                    while k < width:
                        group_weights[k * lanes + lane] = table.weights_f32[tap + k]
                        k += 1
                    lane += 1
                windows[floor_div(at + part_start, part)] = low
                while part_start < lane:
                    picks[at + part_start] -= low
                    spread = max(spread, picks[at + part_start])
                    part_start += 1
            at += lanes
        if spread < window:
            return LaneLayout(advance, windows, picks, weights)
        advance -= 1


@inline_function
def prefetch_distance(stride: int) -> int:
    """Return how far ahead to prefetch, in bytes: one row, or enough short ones to hide latency."""
    return stride * (floor_div(_PREFETCH_BYTES - 1, max(abs(stride), 1)) + 1)


@inline_function
def rows_per_block(rows: int, others: int, threads: int, multiple: int, max_rows: int) -> int:
    """Choose how many rows make a unit of work, so that each thread has several units.

    ``others`` is the number of planes times that of strips. The result is about ``max_rows`` at
    most, rounded up to a multiple of ``multiple``.
    """
    wanted_units = 1 if threads == 1 else _UNITS_PER_THREAD * threads
    blocks = max(ceil_div(rows, max_rows), ceil_div(wanted_units, others))
    return ceil_div(rows, blocks * multiple) * multiple


@inline_function
def request_larger_arena(
    arena: Pointer, tile: TileRequest, axes: Pointer, layout_bytes: int
) -> bool:
    """Ask the caller for a larger arena if the tables might not fit, and say whether it did.

    Otherwise the outcome is set to ready. ``layout_bytes`` is what the kernel's own layout needs
    for each horizontal tap.
    """
    needed, outputs, taps, k = arena[ARENA_USED] + JOB_BYTES + (tile.channels >> 3), 1, 1, 0
    while k < tile.planes + 1 + max(tile.columns, 1):
        axis, is_row = axes + k, k == tile.planes
        if is_row | (k == tile.planes + 1):
            outputs = taps = 1
        outputs, taps = outputs * axis.outputs, taps * min(axis.width, axis.inputs)
        tap_bytes = _BYTES_PER_ROW_TAP if is_row else _BYTES_PER_TAP
        needed += _AXIS_BYTES + 8 * axis.width + tap_bytes * (outputs + 1) * (taps + 1)
        k += 1
    needed += layout_bytes * (outputs + MAX_LANES) * (taps + 1)
    arena[OUTCOME] = READY
    if needed > arena[ARENA_SIZE]:
        arena[OUTCOME], arena[ARENA_USED] = LACKS_ROOM, needed
    return needed > arena[ARENA_SIZE]


@inline_function
def require_kernel(arena: Pointer, setup: ResizeSetup, slot: int) -> int:
    """Return the address of a slot's kernel. If it is not loaded, ask the caller to load it."""
    address = setup.kernels[slot]  # read once: another thread may be loading it
    if not address:
        arena[OUTCOME], arena[KERNEL] = LACKS_KERNEL, slot
    return address


@inline_function
def run_or_defer(arena: Pointer, tile: Any, work: Work, source: int, out: int) -> None:
    """Run a job that needs neither more threads nor more scratch, or leave it to the caller.

    Nothing is done if a kernel was missing. ``tile`` is a resize's tile or a ``SampleCall``: both
    have a field of the same name for the highest cost at which the planner runs the job itself.
    """
    if arena[OUTCOME] == READY:
        write_words(arena + KERNEL, work)
        if (work.cost <= tile.max_inline_cost) & (work.scratch_bytes <= arena[SCRATCH_SIZE]):
            extra, scratch = arena[EXTRA], arena[SCRATCH_ADDRESS]
            invoke(work.kernel, work.job, source, out, extra, scratch, 0, work.units)
            arena[OUTCOME] = DONE
