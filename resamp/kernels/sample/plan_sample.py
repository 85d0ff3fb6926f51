"""The planner of a sampling job: its blocks, channel offsets, coordinates and scratch memory."""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import address_of, words_of
from resamp.kernels.compiler.records import Votes
from resamp.kernels.compiler.requests import ARENA_SIZE, ARENA_USED, LACKS_ROOM, OUTCOME, READY
from resamp.kernels.resize.tables import (
    FLOAT64,
    INT64,
    JOB_BYTES,
    MAX_LANES,
    Work,
    allocate,
    ceil_div,
    floor_div,
    run_or_defer,
    store_record,
)
from resamp.kernels.resize.votes import WORDS_PER_SLOT, hash_table_slots
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    FIELD_SCRATCH_BYTES,
    MAX_BLOCK_WIDTH,
    RESULT_BYTES,
    ROW_BYTES,
    TAP_BYTES,
    SampleAxis,
    SampleCall,
    SampleJob,
    SampleSetup,
)

_MIN_UNITS = 256  # units of work; with fewer blocks than this, the channels are split in groups
_MIN_GROUP_CHANNELS = 32  # since each group locates the points again
_BAND_POINTS, _MIN_BAND_BLOCKS = 12_288, 4  # the size of a band of rows, within one layer
_SLAB_LAYERS = 32  # the most layers through which a band is followed
_ROWS_AHEAD, _LAYERS_AHEAD = 8, 3.3  # how far ahead the source is prefetched
_CACHED_BYTES = 1 << 16  # a source of up to this size is not prefetched
_MAX_LABELS = 1 << 30  # caps the product of the axes' lengths, which could overflow
# Costs, in cycles for one point. Locating costs 1 for each axis, and blending 1 for two taps.
_FIELD_COST = 20  # for each displacement field
_POINT_EXTRA_TAPS = 2  # taps that cost as much as writing a channel's result
_OTHER_SCRATCH_ROWS = 4  # that ``locate`` uses beside the weights: offsets, coverage, two buffers
_CALL_WORDS = len(SampleCall._fields)
# The words that follow a ``SampleCall``: for each other axis, and for each axis's coordinates.
_LENGTH, _STRIDE, _OUT_STRIDE, _OTHER_WORDS = range(4)
_FIRST, _GAIN, _SHIFT, _DIVISOR, _COORD_WORDS = range(5)


@inline_function
def list_channel_offsets(
    arena: Pointer, others: Pointer, count: int, total: int
) -> tuple[Pointer, Pointer]:
    """List every channel's offset in input and output. ``others`` has their ``count`` axes."""
    offsets, out_offsets = allocate(arena, total, INT64), allocate(arena, total, INT64)
    offsets[0] = out_offsets[0] = 0
    filled = 1
    while count:
        count -= 1
        axis = others + count * _OTHER_WORDS
        for k in range(filled, filled * axis[_LENGTH]):
            offsets[k] = offsets[k - filled] + axis[_STRIDE]
            out_offsets[k] = out_offsets[k - filled] + axis[_OUT_STRIDE]
        filled *= axis[_LENGTH]
    return offsets, out_offsets


@inline_function
def fill_out_coords(out_coords: Pointer, terms: Pointer, length: int, padded_length: int) -> None:
    """Write the outputs' coordinates along one axis, repeating the last up to ``padded_length``."""
    for k in range(padded_length):
        index = terms[_FIRST] + min(k, length - 1)
        out_coords[k] = (index * terms[_GAIN] + terms[_SHIFT]) / terms[_DIVISOR]


def plan(target: Target) -> Entry:
    """Build the planner, which writes a ``SampleJob`` to the arena and runs it if it is small."""

    @entry(SampleSetup, SampleCall, SampleAxis, "int64", int, int)
    def run(
        setup: SampleSetup, call: SampleCall, axes: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        rank, taps, lanes = setup.rank, setup.taps, setup.lanes
        width, height, depth = call.width, call.height, call.depth
        others = words_of(call) + _CALL_WORDS
        coord_terms, channels = others + call.other_axes * _OTHER_WORDS, 1
        for k in range(call.other_axes):
            channels *= others[k * _OTHER_WORDS + _LENGTH]
        y_coords_at = width + MAX_LANES  # x fills its last vector
        coord_count = y_coords_at + height + depth if setup.has_out_coords else 0
        needed = arena[ARENA_USED] + JOB_BYTES + 8 * (coord_count + 2 * channels + rank * taps)
        if needed > arena[ARENA_SIZE]:
            arena[OUTCOME], arena[ARENA_USED] = LACKS_ROOM, needed
            return

        channel_offsets, out_channel_offsets = list_channel_offsets(
            arena, others, call.other_axes, channels
        )
        tap_offsets = allocate(arena, rank * taps, INT64)
        out_coords = allocate(arena, coord_count, FLOAT64)
        prefetch_offset = _ROWS_AHEAD * (axes + min(rank - 1, 1)).stride
        prefetch_lead = 0.0
        max_labels = 1
        for k in range(rank):
            axis = axes + k
            if k:  # to the window's last row
                prefetch_offset += (taps - 1) * axis.stride
            max_labels = min(max_labels * axis.length, _MAX_LABELS)
            for tap in range(taps):
                tap_offsets[k * taps + tap] = min(tap, axis.high - axis.low - 1) * axis.stride
        block_width, block_height = BLOCK_POINTS, 1
        if setup.has_out_coords:
            fill_out_coords(out_coords, coord_terms, width, y_coords_at)
            fill_out_coords(out_coords + y_coords_at, coord_terms + _COORD_WORDS, height, height)
            slowest = coord_terms + (rank - 1) * _COORD_WORDS
            fill_out_coords(out_coords + (y_coords_at + height), slowest, depth, depth)
            if setup.has_matrix:
                prefetch_offset, prefetch_lead = 0, slowest[_GAIN] / slowest[_DIVISOR]
                prefetch_lead *= _LAYERS_AHEAD + (taps >> 1) - 1 if rank == 3 else _ROWS_AHEAD + 0.0
            block_width = ceil_div(width, ceil_div(width, MAX_BLOCK_WIDTH) * lanes) * lanes
            block_height = floor_div(BLOCK_POINTS, block_width)
        if setup.is_widened:
            block_width, block_height = lanes, 1

        # Divide the output into units of work.
        blocks_across, blocks_down = ceil_div(width, block_width), ceil_div(height, block_height)
        max_band_blocks = max(floor_div(_BAND_POINTS, width * block_height), _MIN_BAND_BLOCKS)
        bands = ceil_div(blocks_down, max_band_blocks)
        slabs = ceil_div(depth, _SLAB_LAYERS)
        band_blocks, slab_layers = ceil_div(blocks_down, bands), ceil_div(depth, slabs)
        blocks = call.batch * blocks_across * bands * band_blocks * slabs * slab_layers
        group_channels = max(_MIN_GROUP_CHANNELS, ceil_div(channels * blocks, _MIN_UNITS))
        groups = ceil_div(channels, group_channels)
        points = width * height * depth
        window_taps = call.window_taps

        # Lay out the scratch memory: the rows of ``locate``, the results, the blend's own tables,
        # and then what the fields need.
        rules = setup.votes
        slots = hash_table_slots(min(window_taps, max_labels) + 1, setup.label_size)
        votes = Votes(
            slots,
            rules.sign_bit,
            rules.is_float,
            rules.has_missing,
            rules.missing_label,
            rules.infinity,
        )
        table_bytes = (window_taps + 1 if setup.label_size else 2) * TAP_BYTES
        if setup.is_widened:
            table_bytes = (1 + (rank + 1) * call.max_taps) * TAP_BYTES + 8 * WORDS_PER_SLOT * slots
        results_at = (_OTHER_SCRATCH_ROWS + rank * taps) * ROW_BYTES
        fields_at = (results_at + RESULT_BYTES + table_bytes + 63) & -64
        points_size = 8 * (rank + 1) * (rank + 1) if setup.has_matrix else points * setup.point_size
        out_prefetch_offset = block_height * call.out_y_stride or block_width * call.out_x_stride
        job = SampleJob(
            locate=setup.locate,
            blend=setup.blend,
            nan_safe_blend=setup.nan_safe_blend,
            axes=address_of(words_of(axes)),
            rank=rank,
            padding=setup.padding,
            mirror_gap=setup.mirror_gap,
            tap_offsets=tap_offsets,
            prefetch_offset=prefetch_offset,
            fits_cache=int(call.source_bytes <= _CACHED_BYTES),
            prefetch_lead=prefetch_lead,
            fills=setup.fills,
            has_stages=setup.has_stages,
            points_size=points_size,
            out_coords=out_coords,
            y_coords_at=y_coords_at,
            width=width,
            height=height,
            depth=depth,
            block_width=block_width,
            block_height=block_height,
            blocks_across=blocks_across,
            band_blocks=band_blocks,
            bands=bands,
            slab_layers=slab_layers,
            slabs=slabs,
            channels=channels,
            group_channels=group_channels,
            groups=groups,
            channel_offsets=channel_offsets,
            out_channel_offsets=out_channel_offsets,
            out_x_stride=call.out_x_stride,
            out_y_stride=call.out_y_stride,
            out_z_stride=call.out_z_stride,
            out_prefetch_offset=out_prefetch_offset,
            batch_stride=call.batch_stride,
            out_batch_stride=call.out_batch_stride,
            element_size=setup.element_size,
            blends_vectors=setup.blends_vectors,
            results_at=results_at,
            votes=store_record(arena, votes),
            max_taps=call.max_taps,
            field_count=call.field_count,
            fields_at=fields_at,
        )
        blend_cost = channels * setup.channels * ceil_div(window_taps + _POINT_EXTRA_TAPS, 2)
        point_cost = rank + _FIELD_COST * call.field_count + blend_cost
        scratch = fields_at + (FIELD_SCRATCH_BYTES if call.field_count > 0 else 0)
        cost = call.batch * points * point_cost
        work = Work(setup.main_loop, store_record(arena, job), groups * blocks, cost, scratch)
        arena[OUTCOME] = READY
        run_or_defer(arena, call, work, source, out)

    return run
