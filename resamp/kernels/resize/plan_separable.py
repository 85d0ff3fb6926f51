"""The planner of a separable resize: its kernels, tap tables, strips and ring buffers.

``resize.separable`` shows how rows flow through the buffers, and ``resize.choose`` has the cost
models.
"""

from typing import NamedTuple

from resamp.kernels.compiler.build import Entry, entry, inline_function, shared_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import address_of, cast_pointer
from resamp.kernels.compiler.records import Columns, RingTaps, SeparableJob, SmallPlanesJob, Strip
from resamp.kernels.compiler.requests import (
    BLEND_BYTES,
    FETCH,
    FINISH,
    GATHERED,
    HALVING_MEANS,
    MAIN_LOOP,
    MIX,
    PERMUTED,
    PIXELWISE,
    SMALL_PLANES,
    TRANSPOSED,
    AxisRequest,
    ResizeSetup,
    TileRequest,
)
from resamp.kernels.resize.choose import (
    ROW_COST,
    blend_variant,
    integer_weight_scale,
    pixelwise_variant,
    select_horizontal_kernel,
    select_pass_order,
)
from resamp.kernels.resize.plan_halving import try_halving
from resamp.kernels.resize.separable import BOTH, NEITHER, PLANES_ONLY, ROWS_ONLY
from resamp.kernels.resize.tables import (
    HUGE_OFFSET,
    INT64,
    LANE_LAYOUT_BYTES,
    TapTable,
    Work,
    allocate,
    build_plain_table,
    build_table,
    ceil_div,
    floor_div,
    identity_table,
    lay_out_lanes,
    prefetch_distance,
    request_larger_arena,
    require_kernel,
    rows_per_block,
    run_or_defer,
    store_lane_taps,
    store_record,
    store_taps,
)

INT16 = Zeros("int16", 1)
_STRIP_WORDS = len(Strip._fields)

# Input rows in a unit of work. Each block repeats the rows that it shares with the one before.
_ROWS_PER_BLOCK = 128
_BANDS_PER_BLOCK = 4  # instead, where the input is blended directly and nothing is repeated
_BLOCK_ROW_MULTIPLE = 4  # where blocks need not be whole bands
# Elements of a row in one strip: long enough to prefetch well, short enough to stay in the cache.
_STRIP_ELEMENTS = 2048
_MIN_STRIP_ELEMENTS = 512  # when there are too few rows to go round the threads
_HORIZONTAL_ROWS = 4  # that a horizontal kernel takes at a time, except ``across.by_transpose``
_MAX_SHORT_ROW_ELEMENTS, _SHORT_ROW_BAND_ROWS = 128, 16  # rows so short come in bands so tall
_SMALL_PLANE_VECTORS = 16  # the most in an output row of ``small_planes``
_SMALL_PLANE_BLOCK = 4096  # output elements, which stay in the L1 cache while they are made
_COLUMN_LAYOUT_BYTES = 12  # of the arena for each horizontal tap, except with ``across.by_permute``

# The slots of a horizontal family, as ``plans.variants`` lists them.
_PIXELWISE_VARIANTS = 6  # that read the band; as many that read the input follow
_TRANSPOSE_VARIANTS = 4  # likewise, for 1 to 4 channels at once
_PERMUTE_VARIANTS = 3  # for each size of window: any number of taps, 2 and 4

# Costs.
_BLEND_HALF_CYCLES = 3  # for each vector of each vertical tap
_SMALL_PLANE_VECTOR_COST = 6  # cycles for each vector of output
_SMALL_PLANE_START_ROWS = 4  # rows that cost as much as starting a group of columns


class Ring(NamedTuple):
    """How the rows that a vertical pass reads go through a ring buffer.

    The rows are numbered in the order of need, leaving out those that no output reads.
    """

    first_needed: Pointer  # for each output, the first row that it or a later output needs
    last_needed: Pointer  # and the last that it or an earlier one needs
    mask: int  # row k lies in the slot ``k & mask``
    row_offsets: Pointer  # of each row in the input, in bytes
    row_count: int


class StripList(NamedTuple):
    """The strips into which every row is cut."""

    records: Pointer  # the words of each ``Strip``
    strip_count: int
    max_read: int  # the most elements of a row that one strip reads,
    max_written: int  # and writes


class HorizontalPass(NamedTuple):
    """The horizontal kernel that was chosen, and its tables."""

    slot: int
    taps_address: Pointer
    group_size: int  # output elements that it makes together: a vector's, or a pixel's
    windows_address: Pointer  # these two are 0 unless the taps are laid out by lane
    picks_address: Pointer
    table: TapTable  # the taps of each output pixel
    offset_scale: int  # by how much the table's offsets grow from one element to the next


@inline_function
def padded_stride(size: int) -> int:
    """Round a row's bytes up to an odd number of cache lines, so rows do not share cache sets."""
    return ((size + 63) >> 6 | 1) << 6


@shared_function
def map_to_ring(
    arena: Pointer, rows: TapTable, sign: int, row_stride: int, band_rows: int, stride: int
) -> Ring:
    """Rewrite the table's offsets, which are row indices, to point into a ring buffer.

    The ring has room for all of any output's rows, even though they arrive ``band_rows`` at a time.
    Its rows are ``stride`` bytes apart, and the input's ``row_stride``. ``sign`` is −1 for a crop
    that flips the axis, and otherwise 1.
    """
    lowest, highest = allocate(arena, rows.outputs, INT64), allocate(arena, rows.outputs, INT64)
    used_rows = allocate(arena, rows.outputs * rows.width + band_rows, INT64)
    mask, row, needed, count = 0, rows.outputs, HUGE_OFFSET, 0
    while mask < rows.width + band_rows - 2:
        mask = 2 * mask + 1
    while row:  # backwards, for the least row that each output or a later one needs
        row -= 1
        first = sign * rows.offsets[row * rows.width]
        last = sign * rows.offsets[(row + 1) * rows.width - 1]
        lowest[row] = needed = min(needed, min(first, last))
        highest[row] = max(first, last)
    while row < rows.outputs:  # forwards, numbering the rows that are needed
        needed = max(needed, lowest[row])
        while needed <= highest[row]:
            used_rows[count] = sign * needed * row_stride
            needed, count = needed + 1, count + 1
        lowest[row], highest[row] = lowest[row] + count - needed, count - 1
        for at in range(row * rows.width, (row + 1) * rows.width):
            rows.offsets[at] = ((sign * rows.offsets[at] + count - needed) & mask) * stride
        row += 1
    for k in range(band_rows):  # the horizontal pass always reads a whole band
        used_rows[count + k] = used_rows[count - 1]
    return Ring(lowest, highest, mask, used_rows, count)


@inline_function
def pack_int16_weights(rows: TapTable) -> None:
    """Rewrite integer weights for ``blend_bytes``: their unit as a float32, then each as int16."""
    for row in range(rows.outputs):
        total, words = 0.0, rows.weights_f32 + row * rows.width
        for tap in range(rows.width):
            total += rows.weights[row * rows.width + tap]
            cast_pointer(words + 1, INT16)[tap] = int(rows.weights[row * rows.width + tap])
        words[0] = 1 / total


@inline_function
def cut_strips(
    arena: Pointer,
    tile: TileRequest,
    table: TapTable,
    item_size: int,
    row_length: int,
    wanted_strips: int,
    offset_scale: int,
    stage_planes: int,
) -> StripList:
    """Cut a row into nearly equal strips that are short enough to stay in the cache.

    The horizontal kernel makes a row in items of ``item_size`` elements, from ``row_length`` input
    elements. There are at least ``wanted_strips`` if that leaves them wide enough. Each starts at a
    multiple of ``stage_planes`` items, since a load or store stage takes that many elements
    together.
    """
    channels, width = tile.channels, table.width
    total = table.outputs * channels
    items = ceil_div(total, item_size)
    span = max(total, row_length - width * channels)
    count = ceil_div(span, _STRIP_ELEMENTS)
    groups = ceil_div(items, stage_planes)
    count = min(groups, max(count, min(wanted_strips, floor_div(span, _MIN_STRIP_ELEMENTS))))
    strips, max_read, max_written, last = allocate(arena, _STRIP_WORDS * count, INT64), 0, 0, 0
    for k in range(count):
        first, last = last, min(floor_div((k + 1) * groups, count) * stage_planes, items)
        start, stop = first * item_size, min(last * item_size, total)
        low, high = start, stop
        if tile.columns:
            low, high = HUGE_OFFSET, 0
            for pixel in range(floor_div(start, channels), floor_div(stop - 1, channels) + 1):
                low = min(low, table.offsets[pixel * width])
                high = max(high, table.offsets[(pixel + 1) * width - 1])
            low, high = floor_div(low, offset_scale), floor_div(high, offset_scale) + channels
        strip = strips + _STRIP_WORDS * k
        strip[0], strip[1], strip[2] = first, last, low
        strip[3], strip[4], strip[5] = high - low, start, stop - start
        max_read, max_written = max(max_read, high - low), max(max_written, stop - start)
    return StripList(strips, count, max_read, max_written)


@inline_function
def plan_horizontal_pass(
    arena: Pointer,
    setup: ResizeSetup,
    tile: TileRequest,
    column: AxisRequest,
    family: int,
    window: int,
    advance: int,
    is_direct: int,
) -> HorizontalPass:
    """Tabulate the horizontal taps in the layout of the chosen family, and find its kernel.

    ``window`` and ``advance``, the largest size of a group, are for ``across.by_permute``.
    ``is_direct`` is 1 if the kernel reads the input itself, and 0 if it reads the band.
    """
    channels, lanes = tile.channels, floor_div(setup.vector_bytes, setup.real_size)
    offset_scale = setup.vector_bytes if family == TRANSPOSED else 1
    is_gathered = int(family == GATHERED)
    # Zero weights do no harm to integers, and equal counts keep branches predictable.
    keeps_zeros = int((family == PERMUTED) | (family == GATHERED) | (setup.is_float == 0))
    size, scale = setup.source_size * setup.samples, offset_scale * setup.planes
    table = build_table(arena, column, 1, setup, size, scale, keeps_zeros, is_gathered, 0)
    taps = store_taps(arena, table, setup.real_size, 0, 0)
    group_size = channels
    windows = 0
    picks = 0
    slot = family + is_direct * _PIXELWISE_VARIANTS + pixelwise_variant(channels, lanes) - 1
    if family == TRANSPOSED:
        slot = family + is_direct * _TRANSPOSE_VARIANTS + (channels - 1 if channels <= 4 else 0)
    elif family != PIXELWISE:
        unrolled_variant = 1 if table.width == 2 else 2 if table.width == 4 else 0
        slot = family + _PERMUTE_VARIANTS * floor_div(window, lanes) + unrolled_variant
        if is_gathered:
            slot, window, advance = family + is_direct, HUGE_OFFSET, lanes
        group_size, starts, lane_picks, weights = lay_out_lanes(
            arena, table, channels, lanes, min(window, lanes), window, advance
        )
        windows, picks = address_of(starts), address_of(lane_picks)
        taps = store_lane_taps(arena, table, weights)
        # A gather takes its picks in bytes.
        k = ceil_div(table.outputs, group_size) * lanes if is_gathered else 0
        while k:
            k -= 1
            lane_picks[k] *= setup.source_size if is_direct else 4
    return HorizontalPass(slot, taps, group_size, windows, picks, table, offset_scale)


@inline_function
def store_columns(arena: Pointer, horizontal: HorizontalPass, channels: int, stride: int) -> int:
    """Store the record that a horizontal kernel takes. ``stride`` is its output's, in elements."""
    taps, group_size = horizontal.taps_address, horizontal.group_size
    windows, picks = horizontal.windows_address, horizontal.picks_address
    return store_record(arena, Columns(taps, channels, stride, group_size, windows, picks))


@inline_function
def store_ring(arena: Pointer, taps: Pointer, ring: Ring, stride: int) -> int:
    """Store the record of a vertical pass. ``taps`` is the address of its taps."""
    return store_record(
        arena, RingTaps(taps, ring.first_needed, ring.last_needed, ring.mask, stride)
    )


@inline_function
def plan_small_planes(
    arena: Pointer,
    setup: ResizeSetup,
    tile: TileRequest,
    row: AxisRequest,
    column: AxisRequest,
    planes: TapTable,
    rows: TapTable,
    horizontal: HorizontalPass,
) -> Work:
    """Plan the job for ``resize.small_planes``, which makes both passes in one loop."""
    count, out_length = rows.outputs, column.outputs * tile.channels
    max_rows = floor_div(_SMALL_PLANE_BLOCK, out_length)
    block_rows = rows_per_block(count, planes.outputs, tile.threads, 1, max_rows)
    blocks = ceil_div(count, block_rows)
    groups = ceil_div(out_length, horizontal.group_size)
    source_prefetch = prefetch_distance(row.stride * ceil_div(row.inputs, blocks))
    job = SmallPlanesJob(
        planes=planes.offsets,
        out_planes=planes.out_offsets,
        row_taps=store_taps(
            arena, rows, 4, source_prefetch, prefetch_distance(row.out_stride * block_rows)
        ),
        rows=count,
        out_stride=row.out_stride,
        block_rows=block_rows,
        blocks=blocks,
        columns=store_columns(arena, horizontal, tile.channels, 0),
        groups=groups,
        source_length=column.inputs * tile.channels,
        out_length=out_length,
    )
    cost = _SMALL_PLANE_VECTOR_COST * planes.outputs * groups * (count + _SMALL_PLANE_START_ROWS)
    kernel = require_kernel(arena, setup, SMALL_PLANES)
    return Work(kernel, store_record(arena, job), planes.outputs * blocks, cost, 0)


def plan(target: Target) -> Entry:
    """Build the planner. ``compiler.requests`` describes its arguments."""

    @entry(ResizeSetup, TileRequest, AxisRequest, "int64", int, int, real="float64")
    def run(
        setup: ResizeSetup, tile: TileRequest, axes: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        row, real_size, channels = axes + tile.planes, setup.real_size, tile.channels
        column, lanes = row + 1, floor_div(setup.vector_bytes, real_size)

        # Choose the horizontal kernel and the order of the passes.
        blends_planes, k = setup.loads != 0, 0  # the load stage is part of the planes' pass
        while k < tile.planes:
            blends_planes |= (axes + k).radius != 0
            k += 1
        choice = select_horizontal_kernel(setup, column, tile.all_channels, lanes)
        horizontal_cost, family, window = choice.cost, choice.family, choice.window
        rows_first, reads_input = select_pass_order(
            setup, row, column, tile.all_channels, lanes, choice, blends_planes
        )
        if not tile.columns:
            rows_first, reads_input = (row.out_length <= row.length) & (not blends_planes), False
            horizontal_cost, family = 0.0, PIXELWISE
        elif reads_input:
            horizontal_cost, family = choice.direct_cost, choice.direct_family
        route = NEITHER if reads_input else ROWS_ONLY
        if blends_planes:
            route = BOTH if rows_first else PLANES_ONLY
        blends_input = rows_first & (route == ROWS_ONLY)  # the vertical taps read the input itself
        multiplier = 0  # unless bytes are summed with integer weights
        if blends_input & (setup.byte_factor != 0) and not address_of(row.starts):
            multiplier = integer_weight_scale(setup, row)
        layout_bytes = LANE_LAYOUT_BYTES * lanes if family == PERMUTED else _COLUMN_LAYOUT_BYTES
        if request_larger_arena(arena, tile, axes, layout_bytes):
            return
        if try_halving(arena, setup, tile, axes, HALVING_MEANS, source, out):
            return

        # Is this a job for ``small_planes``: short float32 rows, enlarged with two taps each way?
        is_small = (route == ROWS_ONLY) & (not rows_first)
        is_small &= (family == PERMUTED) & (window <= lanes)
        is_small &= (setup.source_is_real != 0) & (setup.stores == 0)
        is_small &= (lanes >= 8) & (column.length <= column.out_length)
        is_small &= (min(row.width, row.inputs) == 2) & (min(column.width, column.inputs) == 2)
        is_small &= column.outputs * channels <= _SMALL_PLANE_VECTORS * lanes
        window = lanes if is_small else window

        # Tabulate the taps. The rows' offsets are indices, unless they are applied to the input.
        planes = build_plain_table(arena, axes, tile.planes, setup, 1)
        horizontal = plan_horizontal_pass(
            arena, setup, tile, column, family, window, choice.group_size, int(reads_input)
        )
        in_bytes, in_pairs = int(blends_input | is_small), min(multiplier, 1)
        rows = build_table(arena, row, 1, setup, in_bytes, 1, 0, in_pairs, multiplier)
        if is_small:
            work = plan_small_planes(arena, setup, tile, row, column, planes, rows, horizontal)
            run_or_defer(arena, tile, work, source, out)
            return

        # Cut the rows in strips, and size the band and the ring for the widest of them.
        horizontal_kernel, horizontal_rows = 0, 1
        if tile.columns:
            horizontal_kernel = require_kernel(arena, setup, horizontal.slot)
            horizontal_rows = lanes if family == TRANSPOSED else _HORIZONTAL_ROWS
        bands = ceil_div(planes.outputs * row.outputs, lanes)
        wanted_strips = ceil_div(tile.threads, bands)
        item_size, row_length = (
            horizontal.group_size if tile.columns else 1,
            column.inputs * channels,
        )
        strips = cut_strips(
            arena,
            tile,
            horizontal.table,
            item_size,
            row_length,
            wanted_strips,
            horizontal.offset_scale,
            setup.planes,
        )
        strip_count, max_read, max_written = strips.strip_count, strips.max_read, strips.max_written
        # Short rows come in tall bands: reading a row just after it was written stalls the CPU.
        is_short = (tile.columns != 0) & (max(max_read, max_written) <= _MAX_SHORT_ROW_ELEMENTS)
        band_rows = max(horizontal_rows, _SHORT_ROW_BAND_ROWS if is_short else 0)
        band_stride = padded_stride((max_read + 2 * lanes) * real_size)
        ring_stride = padded_stride((max_written + lanes) * real_size)

        # One vertical pass comes before the horizontal one (early), and one after it (late).
        # One of them has the rows' taps, and the other only copies.
        sign = -1 if row.whole_step < 0 else 1
        if multiplier:
            pack_int16_weights(rows)
        out_rows, source_prefetch = rows.outputs, prefetch_distance(row.stride)
        early, late = rows, rows
        if rows_first:
            late = identity_table(arena, out_rows)
        ring = map_to_ring(
            arena, late, 1 if rows_first else sign, row.stride, band_rows, ring_stride
        )
        taps = store_taps(arena, late, real_size, 0, prefetch_distance(row.out_stride))
        after = store_ring(arena, taps, ring, ring_stride)
        # A block's first band may start at any slot.
        ring_size = (ring.mask + 1 + (0 if rows_first else band_rows)) * ring_stride
        horizontal_count, deep_size, early_prefetch = ring.row_count, 0, source_prefetch
        if route == BOTH:
            ring = map_to_ring(arena, rows, sign, row.stride, 1, band_stride)
            deep_size, early_prefetch = (ring.mask + 1) * band_stride, 0
        elif rows_first:
            row_step = max(
                floor_div(row.inputs + (out_rows >> 1), out_rows), 1
            )  # inputs per output
            early_prefetch = prefetch_distance(row.stride * row_step)
        else:
            early = identity_table(arena, horizontal_count)
            offsets = ring.row_offsets
            early = TapTable(
                horizontal_count,
                1,
                early.counts,
                offsets,
                early.weights,
                early.weights_f32,
                offsets,
            )
        taps = store_taps(arena, early, real_size, early_prefetch, 0)
        before = store_ring(arena, taps, ring, band_stride)
        band_offsets = allocate(arena, band_rows + 1, INT64)
        for k in range(band_rows + 1):
            band_offsets[k] = k * band_stride

        # Divide the rows into blocks. A unit of work is one block of one strip of one plane.
        plane_strips, max_rows = planes.outputs * strip_count, _BANDS_PER_BLOCK * band_rows
        if not blends_input:
            max_rows = max(floor_div(_ROWS_PER_BLOCK * out_rows, ring.row_count), _ROWS_PER_BLOCK)
        multiple = band_rows if horizontal_count == out_rows else _BLOCK_ROW_MULTIPLE
        block_rows = rows_per_block(out_rows, plane_strips, tile.threads, multiple, max_rows)
        blocks = ceil_div(out_rows, block_rows)

        # The scratch memory holds the band, the deep ring, the ring, and any transposed columns.
        deep_at = band_rows * band_stride if horizontal_kernel and route != NEITHER else 0
        spare_at = deep_at + deep_size + ring_size
        columns = store_columns(arena, horizontal, channels, floor_div(ring_stride, real_size))

        # Only the passes that the job needs are compiled. Short rows are never cut in strips.
        read_length, written_length = (max_read, max_written) if strip_count == 1 else (0, 0)
        fetch, mix = 0, 0
        if route != NEITHER:
            tap_count = planes.width
            if route == ROWS_ONLY:
                tap_count = early.width if rows_first else 0
            slot = FETCH + blend_variant(setup, tap_count, read_length, lanes)
            fetch = require_kernel(arena, setup, BLEND_BYTES if multiplier else slot)
        if route == BOTH:
            slot = MIX + blend_variant(setup, early.width, read_length, lanes)
            mix = require_kernel(arena, setup, slot)
        tap_count = 0 if rows_first | (row.radius == 0) else late.width
        slot = FINISH + blend_variant(setup, tap_count, written_length, lanes)
        job = SeparableJob(
            route=route,
            fetch=fetch,
            mix=mix,
            across=horizontal_kernel,
            finish=require_kernel(arena, setup, slot),
            planes=store_taps(arena, planes, real_size, source_prefetch, 0),
            used_rows=ring.row_offsets,
            before=before,
            columns=columns,
            after=after,
            strips=strips.records,
            strip_count=strip_count,
            rows=out_rows,
            block_rows=block_rows,
            blocks=blocks,
            band_rows=band_rows,
            across_rows=horizontal_rows,
            band_offsets=band_offsets,
            source_size=setup.source_size * setup.samples,
            out_size=setup.out_size * setup.samples,
            stage_planes=setup.planes,
            out_planes=planes.out_offsets,
            out_stride=row.out_stride,
            deep_ring_offset=deep_at,
            ring_offset=deep_at + deep_size,
            spare_offset=spare_at,
        )

        # Estimate the cost of one strip of one plane.
        fetched_rows = max(ring.row_count * planes.width, early.outputs * early.width)
        early_elements = 0 if route == NEITHER else fetched_rows * max_read
        blended_elements = early_elements + out_rows * late.width * max_written
        cost = floor_div(_BLEND_HALF_CYCLES * blended_elements, 2 * lanes)
        cost += ROW_COST * (out_rows + ring.row_count)
        whole_row = column.out_length * tile.all_channels  # which ``horizontal_cost`` is for
        cost += int(horizontal_count * max_written * horizontal_cost / whole_row)
        scratch_bytes = spare_at
        if family == TRANSPOSED:  # a vector for each column that it reads or writes
            scratch_bytes += (max_read + max_written + 2 * lanes) * horizontal.offset_scale
        loop = require_kernel(arena, setup, MAIN_LOOP)
        units = plane_strips * blocks
        work = Work(loop, store_record(arena, job), units, plane_strips * cost, scratch_bytes)
        run_or_defer(arena, tile, work, source, out)

    return run
