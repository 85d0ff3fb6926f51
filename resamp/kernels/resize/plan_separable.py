"""The planner of ``resize.separable``: the rows' rings, the columns' strips, and the buffers."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, shared_step, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import address_of, holding
from resamp.kernels.compiler.records import Columns, SeparableJob, SmallPlanesJob, Stage
from resamp.kernels.compiler.requests import (
    BYTES,
    FETCH,
    FINISH,
    GATHERED,
    LOOP,
    MEANS,
    MIX,
    PERMUTED,
    PIXELWISE,
    SMALL_PLANES,
    TRANSPOSED,
    Axis,
    Setup,
    Tile,
)
from resamp.kernels.resize.choose import (
    ROW_COST,
    blend_kind,
    channel_kind,
    order_of_passes,
    way_across,
    whole_multiplier,
)
from resamp.kernels.resize.plan_halving import plan_halving
from resamp.kernels.resize.separable import BOTH, NEITHER, PLANES_ONLY, ROWS_ONLY
from resamp.kernels.resize.tables import (
    FAR,
    WORD,
    Table,
    by_lanes,
    kernel_in,
    lacks_room,
    launch,
    passing_on,
    placed,
    quotient,
    rows_ahead,
    rows_in_block,
    take,
    taps_of,
    weighted,
    weights_of,
)

HALF_WORD = Zeros("int16", 1)
_ROWS_PER_BLOCK = 128  # of the input, where each block redoes its overlap with the one before
# Elements of a row in one strip: long enough to prefetch well, short enough to stay in the cache.
_STRIP_ELEMENTS = 2048
_SHORT_ROW, _TALL_BAND = 128, 16
_SMALL_PLANE_VECTORS = 16  # in a row
_SMALL_PLANE_BLOCK = 4096  # elements, which stay in the first cache while their columns are made
_NARROWEST_STRIP = 512  # when there are too few rows to go round the threads


@step
def padded(size: int) -> int:
    """A row's stride: an odd number of cache lines, so that rows do not compete for cache sets."""
    return ((size + 63) >> 6 | 1) << 6


@shared_step
def into_ring(
    arena: Pointer, rows: Table, sign: int, row_stride: int, band_rows: int, stride: int
) -> Any:
    """Point the taps into a ring with room for any output's rows, though they arrive in bands.

    Gives the Stage's ``lowest``, ``highest`` and ``slot_mask``, then the offsets of the input rows
    in the order of need, and their number. ``sign`` is −1 for a crop that flips the axis.
    """
    lowest, highest = take(arena, rows.outputs, WORD), take(arena, rows.outputs, WORD)
    used = take(arena, rows.outputs * rows.width + band_rows, WORD)
    mask, row, needed, count = 0, rows.outputs, FAR, 0
    while mask < rows.width + band_rows - 2:
        mask = 2 * mask + 1
    while row:
        row -= 1
        first = sign * rows.offsets[row * rows.width]
        last = sign * rows.offsets[(row + 1) * rows.width - 1]
        lowest[row] = needed = min(needed, min(first, last))
        highest[row] = max(first, last)
    while row < rows.outputs:
        needed = max(needed, lowest[row])
        while needed <= highest[row]:
            used[count] = sign * needed * row_stride
            needed, count = needed + 1, count + 1
        lowest[row], highest[row] = lowest[row] + count - needed, count - 1
        for at in range(row * rows.width, (row + 1) * rows.width):
            rows.offsets[at] = ((sign * rows.offsets[at] + count - needed) & mask) * stride
        row += 1
    for k in range(band_rows):  # the pass across always reads a whole band
        used[count + k] = used[count - 1]
    return lowest, highest, mask, used, count


@step
def in_pairs(rows: Table) -> None:
    """Whole weights as ``resize.blend_bytes`` wants them: 16 bits each, after their unit."""
    for row in range(rows.outputs):
        total, words = 0.0, rows.singles + row * rows.width
        for tap in range(rows.width):
            total += rows.weights[row * rows.width + tap]
            holding(words + 1, HALF_WORD)[tap] = int(rows.weights[row * rows.width + tap])
        words[0] = 1 / total


@step
def cut_strips(
    arena: Pointer,
    tile: Any,
    table: Table,
    each: int,
    read: int,
    wanted: int,
    unit: int,
    planes: int,
) -> Any:
    """Nearly equal strips, whose items make ``each`` elements of a row that reads so many.
    Each starts at a multiple of ``planes``, the elements that a stage takes together.

    Gives them, their number, and the most elements that one reads and makes.
    """
    channels, width = tile.channels, table.width
    total = table.outputs * channels
    items, span = quotient(total + each - 1, each), max(total, read - width * channels)
    count = quotient(span + _STRIP_ELEMENTS - 1, _STRIP_ELEMENTS)
    groups = quotient(items + planes - 1, planes)
    count = min(groups, max(count, min(wanted, quotient(span, _NARROWEST_STRIP))))
    strips, most_read, most_made, last = take(arena, 6 * count, WORD), 0, 0, 0
    for k in range(count):
        first, last = last, min(quotient((k + 1) * groups, count) * planes, items)
        start, stop = first * each, min(last * each, total)
        low, high = start, stop
        if tile.columns:
            low, high = FAR, 0
            for pixel in range(quotient(start, channels), quotient(stop - 1, channels) + 1):
                low = min(low, table.offsets[pixel * width])
                high = max(high, table.offsets[(pixel + 1) * width - 1])
            low, high = quotient(low, unit), quotient(high, unit) + channels
        strip = strips + 6 * k
        strip[0], strip[1], strip[2] = first, last, low
        strip[3], strip[4], strip[5] = high - low, start, stop - start
        most_read, most_made = max(most_read, high - low), max(most_made, stop - start)
    return strips, count, most_read, most_made


@step
def pass_across(arena: Pointer, setup: Any, tile: Any, line: Any, choice: Any) -> Any:
    """The kernel for the way that was chosen, its taps, and the rest of its Columns. Then the
    taps by pixel, and how many of their offsets make an element."""
    way, window, advance, is_direct = choice
    channels, lanes = tile.channels, quotient(setup.vector_bytes, setup.real_size)
    unit, is_gathered = setup.vector_bytes if way == TRANSPOSED else 1, (way == GATHERED) + 0
    # Zero weights do no harm to integers, and equal counts keep branches predictable.
    keeps_zeros = ((way == PERMUTED) | (way == GATHERED) | (setup.is_float == 0)) + 0
    size, scale = setup.source_size * setup.samples, unit * setup.planes
    table = weighted(arena, line, 1, setup, size, scale, keeps_zeros, is_gathered, 0)
    taps, each, windows, picks = taps_of(arena, table, setup.real_size, 0, 0), channels, 0, 0
    slot = way + is_direct * 6 + channel_kind(channels, lanes) - 1
    if way == TRANSPOSED:
        slot = way + is_direct * 4 + (channels - 1 if channels <= 4 else 0)
    elif way != PIXELWISE:
        slot = way + 3 * quotient(window, lanes) + (table.width == 2) + 2 * (table.width == 4)
        if is_gathered:
            slot, window, advance = way + is_direct, FAR, lanes
        each, starts, places, weights = by_lanes(
            arena, table, channels, lanes, min(window, lanes), window, advance
        )
        windows, picks = address_of(starts), address_of(places)
        taps = weights_of(arena, table, weights)
        k = quotient(table.outputs + each - 1, each) * lanes * is_gathered
        while k:
            k -= 1
            places[k] *= setup.source_size if is_direct else 4
    return slot, taps, each, windows, picks, table, unit


@step
def in_one_pass(
    arena: Pointer, tile: Any, row: Any, planes: Table, rows: Table, columns: Any
) -> tuple[int, int, int]:
    """The job of ``kernels.resize.small_planes``, its units and its cost."""
    count, made = rows.outputs, (row + 1).outputs * tile.channels
    most = quotient(_SMALL_PLANE_BLOCK, made)
    block_rows = rows_in_block(count, planes.outputs, tile.threads, 1, most)
    blocks = quotient(count + block_rows - 1, block_rows)
    groups = quotient(made + columns.advance - 1, columns.advance)
    ahead = rows_ahead(row.stride * quotient(row.held + blocks - 1, blocks))
    job = SmallPlanesJob(
        planes=planes.offsets,
        out_planes=planes.out_offsets,
        row_taps=taps_of(arena, rows, 4, ahead, rows_ahead(row.out_stride * block_rows)),
        rows=count,
        out_stride=row.out_stride,
        block_rows=block_rows,
        blocks=blocks,
        columns=placed(arena, columns),
        groups=groups,
        source_length=(row + 1).held * tile.channels,
        out_length=made,
    )
    return placed(arena, job), planes.outputs * blocks, 6 * planes.outputs * groups * (count + 4)


def plan(target: Target) -> Entry:
    @entry(Setup, Tile, Axis, "int64", int, int, real="float64")
    def run(setup: Any, tile: Any, axes: Any, arena: Pointer, source: int, out: int) -> None:
        row, real_size, channels = axes + tile.planes, setup.real_size, tile.channels
        line, lanes = row + 1, quotient(setup.vector_bytes, real_size)
        blends_planes, k = setup.loads != 0, 0  # the load stage is part of that pass
        while k < tile.planes:
            blends_planes, k = blends_planes | ((axes + k).radius != 0), k + 1
        across_cost, way, window, advance, direct_cost, direct = way_across(
            setup, line, tile.all_channels, lanes
        )
        rows_first, reads_input = order_of_passes(
            setup, row, tile.all_channels, lanes, (across_cost, direct_cost), blends_planes
        )
        if not tile.columns:
            rows_first, reads_input = (row.out_length <= row.length) & (not blends_planes), False
            across_cost, way = 0.0, PIXELWISE
        elif reads_input:
            across_cost, way = direct_cost, direct
        route = NEITHER if reads_input else ROWS_ONLY
        if blends_planes:
            route = BOTH if rows_first else PLANES_ONLY
        is_direct, multiplier = (rows_first & (route == ROWS_ONLY)) + 0, 0
        if is_direct * setup.byte_factor and not address_of(row.starts):
            multiplier = whole_multiplier(setup, row)
        layout = 6 * lanes if way == PERMUTED else 12  # a vector holds at least one pixel
        if lacks_room(arena, tile, axes, layout):
            return
        if plan_halving(arena, setup, tile, axes, MEANS, (source, out)):
            return

        is_small = (route == ROWS_ONLY) & (not rows_first) & (way == PERMUTED) & (window <= lanes)
        is_small &= (setup.is_real != 0) & (setup.stores == 0)
        is_small &= (lanes >= 8) & (line.length <= line.out_length)
        is_small &= (min(row.width, row.held) == 2) & (min(line.width, line.held) == 2)
        is_small &= line.outputs * channels <= _SMALL_PLANE_VECTORS * lanes
        window = lanes if is_small else window

        planes = weighted(arena, axes, tile.planes, setup, 1, 1, 0, 0, 0)
        slot, column_taps, each, windows, picks, columns, unit = pass_across(
            arena, setup, tile, line, (way, window, advance, reads_input + 0)
        )
        rows = weighted(
            arena, row, 1, setup, is_direct | is_small, 1, 0, min(multiplier, 1), multiplier
        )
        if is_small:
            by_lane = Columns(column_taps, channels, 0, each, windows, picks)
            small, units, cost = in_one_pass(arena, tile, row, planes, rows, by_lane)
            launch(
                arena,
                tile,
                (kernel_in(arena, setup, SMALL_PLANES), small, units, cost, 0),
                source,
                out,
            )
            return
        across, across_rows = 0, 1
        if tile.columns:
            across, across_rows = kernel_in(arena, setup, slot), lanes if way == TRANSPOSED else 4
        bands = quotient(planes.outputs * row.outputs + lanes - 1, lanes)
        wanted = quotient(tile.threads + bands - 1, bands)
        item, read = each if tile.columns else 1, line.held * channels
        strips, strip_count, most_read, most_made = cut_strips(
            arena, tile, columns, item, read, wanted, unit, setup.planes
        )
        # Short rows come in tall bands: reading a row just after it was written stalls the CPU.
        is_short = tile.columns * (max(most_read, most_made) <= _SHORT_ROW)
        band_rows = max(across_rows, _TALL_BAND * is_short)
        band_stride = padded((most_read + 2 * lanes) * real_size)
        ring_stride = padded((most_made + lanes) * real_size)

        # The rows' own taps come before the pass across or after it; the other side passes on.
        sign = -1 if row.whole_step < 0 else 1
        if multiplier:
            in_pairs(rows)
        count, ahead = rows.outputs, rows_ahead(row.stride)
        early, late = rows, rows
        if rows_first:
            late = passing_on(arena, count)
        lowest, highest, mask, used, used_count = into_ring(
            arena, late, 1 if rows_first else sign, row.stride, band_rows, ring_stride
        )
        taps = taps_of(arena, late, real_size, 0, rows_ahead(row.out_stride))
        after = placed(arena, Stage(taps, lowest, highest, mask, ring_stride))
        # A block's first band may start at any slot.
        ring_size = (mask + 1 + (0 if rows_first else band_rows)) * ring_stride
        made, deep_size, early_ahead = used_count, 0, ahead
        if route == BOTH:
            lowest, highest, mask, used, used_count = into_ring(
                arena, rows, sign, row.stride, 1, band_stride
            )
            deep_size, early_ahead = (mask + 1) * band_stride, 0
        elif rows_first:
            early_ahead = rows_ahead(row.stride * max(quotient(row.held + (count >> 1), count), 1))
        else:
            early = passing_on(arena, made)
            early = Table(made, 1, early.counts, used, early.weights, early.singles, used)
        taps = taps_of(arena, early, real_size, early_ahead, 0)
        before = placed(arena, Stage(taps, lowest, highest, mask, band_stride))
        band_offsets = take(arena, band_rows + 1, WORD)
        for k in range(band_rows + 1):
            band_offsets[k] = k * band_stride

        others, most = planes.outputs * strip_count, 4 * band_rows
        if not is_direct:
            most = max(quotient(_ROWS_PER_BLOCK * count, used_count), _ROWS_PER_BLOCK)
        least = band_rows if made == count else 4
        block_rows = rows_in_block(count, others, tile.threads, least, most)
        blocks = quotient(count + block_rows - 1, block_rows)
        # Scratch memory holds the band, the deep ring, the ring, and the transposed way's columns.
        deep_at = band_rows * band_stride if across and route != NEITHER else 0
        spare_at = deep_at + deep_size + ring_size
        layout = placed(
            arena,
            Columns(column_taps, channels, quotient(ring_stride, real_size), each, windows, picks),
        )
        # Only the passes that the job needs are compiled. Short rows are never cut in strips.
        length, fetch, mix = most_read * (strip_count == 1), 0, 0
        if route != NEITHER:
            taps = early.width * rows_first if route == ROWS_ONLY else planes.width
            slot = FETCH + blend_kind(setup, taps, length, lanes)
            fetch = kernel_in(arena, setup, BYTES if multiplier else slot)
        if route == BOTH:
            mix = kernel_in(arena, setup, MIX + blend_kind(setup, early.width, length, lanes))
        taps = 0 if rows_first | (row.radius == 0) else late.width
        slot = FINISH + blend_kind(setup, taps, most_made * (strip_count == 1), lanes)
        job = SeparableJob(
            route=route,
            fetch=fetch,
            mix=mix,
            across=across,
            finish=kernel_in(arena, setup, slot),
            planes=taps_of(arena, planes, real_size, ahead, 0),
            used_rows=used,
            before=before,
            columns=layout,
            after=after,
            strips=strips,
            strip_count=strip_count,
            rows=count,
            block_rows=block_rows,
            blocks=blocks,
            band_rows=band_rows,
            across_rows=across_rows,
            band_offsets=band_offsets,
            source_size=setup.source_size * setup.samples,
            out_size=setup.out_size * setup.samples,
            stage_planes=setup.planes,
            out_planes=planes.out_offsets,
            out_stride=row.out_stride,
            deep_at=deep_at,
            ring_at=deep_at + deep_size,
            spare_at=spare_at,
        )
        fetched = max(used_count * planes.width, early.outputs * early.width)
        blended = (0 if route == NEITHER else fetched * most_read) + count * late.width * most_made
        cost = quotient(3 * blended, 2 * lanes) + ROW_COST * (count + used_count)
        cost += int(made * most_made * across_cost / (line.out_length * tile.all_channels))
        spare_at += (most_read + most_made + 2 * lanes) * (unit if way == TRANSPOSED else 0)
        loop = kernel_in(arena, setup, LOOP)
        launch(
            arena,
            tile,
            (loop, placed(arena, job), others * blocks, others * cost, spare_at),
            source,
            out,
        )

    return run
