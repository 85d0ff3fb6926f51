"""The planner of ``sample.sample``: the blocks of points, the channels' offsets, and the ticks."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import address_of, words_of
from resamp.kernels.compiler.records import Votes
from resamp.kernels.compiler.requests import LACKS_ROOM, OUTCOME, READY, SIZE, USED
from resamp.kernels.resize.tables import DOUBLE, WORD, launch, placed, quotient, take
from resamp.kernels.resize.votes import slots_for
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    FIELD_BYTES,
    ROW_BYTES,
    SPARE_BYTES,
    TAP_BYTES,
    WIDEST_BLOCK,
    SampleAxis,
    SampleCall,
    SampleJob,
    SampleSetup,
)

_LEAST_UNITS = 256
_LEAST_GROUP = 32  # channels, since each group locates the points again
_BAND_POINTS, _SLAB_LAYERS = 12_288, 32
_ROWS_AHEAD, _LAYERS_AHEAD = 8, 3.3  # of the source, that are asked for before they are needed
_CACHED_BYTES = 1 << 16
_WIDEST_VECTOR = 16
_CALL_WORDS = len(SampleCall._fields)
# The words that follow a call, for each of the other axes and for each axis's ticks.
_LENGTH, _STRIDE, _OUT_STRIDE, _OTHER_WORDS = range(4)
_FIRST, _GAIN, _SHIFT, _DIVISOR, _TICK_WORDS = range(5)


@step
def parts_of(count: int, most: int) -> int:
    return quotient(count + most - 1, most)


@step
def list_planes(arena: Pointer, others: Pointer, count: int, total: int) -> Any:
    """The offsets of every channel, in the input and the output. ``others`` has their axes."""
    offsets, out_offsets = take(arena, total, WORD), take(arena, total, WORD)
    offsets[0] = out_offsets[0] = 0
    made = 1
    while count:
        count -= 1
        axis = others + count * _OTHER_WORDS
        for k in range(made, made * axis[_LENGTH]):
            offsets[k] = offsets[k - made] + axis[_STRIDE]
            out_offsets[k] = out_offsets[k - made] + axis[_OUT_STRIDE]
        made *= axis[_LENGTH]
    return offsets, out_offsets


@step
def put_ticks(ticks: Pointer, line: Pointer, length: int, room: int) -> None:
    """The last one is repeated to fill the room."""
    for k in range(room):
        ticks[k] = ((line[_FIRST] + min(k, length - 1)) * line[_GAIN] + line[_SHIFT]) / line[
            _DIVISOR
        ]


def plan(target: Target) -> Entry:
    @entry(SampleSetup, SampleCall, SampleAxis, "int64", int, int)
    def run(setup: Any, call: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        rank, taps, lanes = setup.rank, setup.taps, setup.lanes
        width, height, depth = call.width, call.height, call.depth
        others = words_of(call) + _CALL_WORDS
        lines, channels = others + call.other_axes * _OTHER_WORDS, 1
        for k in range(call.other_axes):
            channels *= others[k * _OTHER_WORDS + _LENGTH]
        row_ticks = width + _WIDEST_VECTOR  # x fills its last vector
        tick_count = (row_ticks + height + depth) * setup.has_ticks
        room = arena[USED] + 4096 + 8 * (tick_count + 2 * channels + rank * taps)
        if room > arena[SIZE]:
            arena[OUTCOME], arena[USED] = LACKS_ROOM, room
            return

        planes, out_planes = list_planes(arena, others, call.other_axes, channels)
        steps, ticks = take(arena, rank * taps, WORD), take(arena, tick_count, DOUBLE)
        ahead, lead, most_labels = _ROWS_AHEAD * (axes + min(rank - 1, 1)).stride, 0.0, 1
        for k in range(rank):
            axis = axes + k
            ahead += (k > 0) * (taps - 1) * axis.stride
            most_labels = min(most_labels * axis.length, 1 << 30)
            for tap in range(taps):
                steps[k * taps + tap] = min(tap, axis.high - axis.low - 1) * axis.stride
        block_width, block_height = BLOCK_POINTS, 1
        if setup.has_ticks:
            put_ticks(ticks, lines, width, row_ticks)
            put_ticks(ticks + row_ticks, lines + _TICK_WORDS, height, height)
            slowest = lines + (rank - 1) * _TICK_WORDS
            put_ticks(ticks + (row_ticks + height), slowest, depth, depth)
            if setup.is_mapped:
                ahead, lead = 0, slowest[_GAIN] / slowest[_DIVISOR]
                lead *= _LAYERS_AHEAD + (taps >> 1) - 1 if rank == 3 else _ROWS_AHEAD + 0.0
            block_width = parts_of(width, parts_of(width, WIDEST_BLOCK) * lanes) * lanes
            block_height = quotient(BLOCK_POINTS, block_width)
        if setup.is_widened:
            block_width, block_height = lanes, 1

        across, down = parts_of(width, block_width), parts_of(height, block_height)
        bands = parts_of(down, max(quotient(_BAND_POINTS, width * block_height), 4))
        slabs = parts_of(depth, _SLAB_LAYERS)
        band_blocks, slab_layers = parts_of(down, bands), parts_of(depth, slabs)
        blocks = call.batch * across * bands * band_blocks * slabs * slab_layers
        group_channels = max(_LEAST_GROUP, parts_of(channels * blocks, _LEAST_UNITS))
        groups, points, window = (
            parts_of(channels, group_channels),
            width * height * depth,
            call.window,
        )

        kind = setup.votes
        slots = slots_for(min(window, most_labels) + 1, setup.label_size)
        votes = Votes(
            slots, kind.sign_bit, kind.is_float, kind.has_missing, kind.missing_label, kind.infinity
        )
        tables = (window + 1 if setup.label_size else 2) * TAP_BYTES
        if setup.is_widened:
            tables = (1 + (rank + 1) * call.most_taps) * TAP_BYTES + 24 * slots
        spare_at = (4 + rank * taps) * ROW_BYTES
        fields_at = (spare_at + SPARE_BYTES + tables + 63) & -64
        points_size = 8 * (rank + 1) * (rank + 1) if setup.is_mapped else points * setup.point_size
        out_ahead = block_height * call.out_row_step or block_width * call.out_step
        job = SampleJob(
            locate=setup.locate,
            blend=setup.blend,
            careful_blend=setup.careful_blend,
            axes=address_of(words_of(axes)),
            rank=rank,
            padding=setup.padding,
            mirror_gap=setup.mirror_gap,
            steps=steps,
            ahead=ahead,
            is_cached=(call.source_bytes <= _CACHED_BYTES) + 0,
            lead=lead,
            fills=setup.fills,
            has_stages=setup.has_stages,
            points_size=points_size,
            ticks=ticks,
            row_ticks=row_ticks,
            width=width,
            height=height,
            depth=depth,
            block_width=block_width,
            block_height=block_height,
            blocks_across=across,
            band_blocks=band_blocks,
            bands=bands,
            slab_layers=slab_layers,
            slabs=slabs,
            channels=channels,
            group_channels=group_channels,
            groups=groups,
            planes=planes,
            out_planes=out_planes,
            out_step=call.out_step,
            out_row_step=call.out_row_step,
            out_layer_step=call.out_layer_step,
            out_ahead=out_ahead,
            batch_stride=call.batch_stride,
            out_batch_stride=call.out_batch_stride,
            element_size=setup.element_size,
            blends_vectors=setup.blends_vectors,
            spare_at=spare_at,
            votes=placed(arena, votes),
            most_taps=call.most_taps,
            fields=call.fields,
            fields_at=fields_at,
        )
        each = rank + 20 * call.fields + channels * setup.channels * (window + 3 >> 1)
        scratch = fields_at + FIELD_BYTES * (call.fields > 0)
        work = setup.units, placed(arena, job), groups * blocks, call.batch * points * each, scratch
        arena[OUTCOME] = READY
        launch(arena, call, work, source, out)

    return run
