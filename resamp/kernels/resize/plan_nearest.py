"""The planner of a nearest resize, which chooses between the kernels of ``resize.nearest``."""

from resamp.kernels.compiler.build import Entry, entry, shared_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import cast_pointer
from resamp.kernels.compiler.records import NearestColumns, NearestJob
from resamp.kernels.compiler.requests import (
    NEAREST_PIXELS,
    NEAREST_SHUFFLED,
    AxisRequest,
    ResizeSetup,
    TileRequest,
)
from resamp.kernels.resize.tables import (
    INT32,
    INT64,
    Work,
    allocate,
    ceil_div,
    floor_div,
    nearest_index,
    next_position,
    request_larger_arena,
    require_kernel,
    rows_per_block,
    run_or_defer,
    store_record,
)

UINT8 = Zeros("uint8", 1)
_BYTE_SHUFFLE_SIZE = 16  # bytes in a vector whose single bytes can be permuted
_BLOCK_BYTES = 1 << 20  # of output in a unit of work, or just over
_ROW_COST = 15  # cycles to start an output row
_BYTES_PER_CYCLE = 12  # of output
_COPY_COST = 2  # cycles added for each pixel, where nothing is shuffled


@shared_function
def list_offsets(
    arena: Pointer, axes: Pointer, count: int, inner: int, size: int
) -> tuple[int, Pointer, Pointer]:
    """List the byte offsets, in input and output, of every output of ``count`` axes together.

    Each output is listed as ``inner`` consecutive parts of ``size`` bytes. Return the number of
    entries and the two lists.
    """
    total = inner
    for k in range(count):
        total *= (axes + k).outputs
    offsets, out_offsets = allocate(arena, total, INT64), allocate(arena, total, INT64)
    for k in range(inner):
        offsets[k] = out_offsets[k] = k * size
    while count:
        count -= 1
        axis = axes + count
        whole, rest, first = axis.whole, axis.remainder, 0
        for index in range(axis.outputs):
            offset = nearest_index(axis, index, whole) * axis.stride - first
            for k in range(inner):
                offsets[index * inner + k] = offsets[k] + offset
                out_offsets[index * inner + k] = out_offsets[k] + index * axis.out_stride
            if not index:  # Later outputs are made from these entries, which now hold its offset.
                first = offset
            whole, rest = next_position(axis, whole, rest)
        inner *= axis.outputs
    return total, offsets, out_offsets


def plan(target: Target) -> Entry:
    """Build the planner. ``compiler.requests`` describes its arguments."""

    @entry(ResizeSetup, TileRequest, AxisRequest, "int64", int, int, real="float64")
    def run(
        setup: ResizeSetup, tile: TileRequest, axes: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        row = axes + tile.planes
        pixel_size = tile.channels * setup.source_size
        last_axis = axes + (tile.planes + max(tile.columns, 1))
        column = row + 1

        # A shuffle moves 32-bit words if a pixel is made of them, and otherwise bytes.
        in_words = (pixel_size & 3) == 0
        lane_size = 4 if in_words else 1
        vector_size = setup.vector_bytes if in_words else _BYTE_SHUFFLE_SIZE
        lanes, pixel_lanes = floor_div(vector_size, lane_size), floor_div(pixel_size, lane_size)
        source_pixels, pixels = last_axis.inputs, last_axis.outputs
        if tile.columns == 2:
            source_pixels, pixels = source_pixels * column.inputs, pixels * column.outputs
        further_lanes = floor_div((lanes - pixel_lanes) * last_axis.outputs, last_axis.inputs)
        advance = min(further_lanes + pixel_lanes + 1, lanes)  # at most, from one window
        shuffles = (setup.can_permute != 0) & (2 * pixel_size <= vector_size)
        shuffles &= advance > pixel_lanes + 1
        shuffles &= vector_size <= pixel_size * min(source_pixels, pixels)
        layout_bytes = pixel_lanes * (16 + 2 * lanes) if shuffles else 0
        if request_larger_arena(arena, tile, axes, layout_bytes):
            return
        slot = NEAREST_SHUFFLED + int(in_words)
        if not shuffles:  # Copy pixels in the largest chunks that fit: slot k is for 2**k bytes.
            slot, lane_size = NEAREST_PIXELS, pixel_size
            while 2 << slot <= min(pixel_size, setup.vector_bytes):
                slot += 1
        planes, plane_offsets, out_planes = list_offsets(arena, axes, tile.planes, 1, 0)
        rows, row_offsets, _ = list_offsets(arena, row, 1, 1, 0)
        count, offsets, _ = list_offsets(
            arena, row + 1, tile.columns, floor_div(pixel_size, lane_size), lane_size
        )
        last_window = pixel_size * source_pixels - vector_size

        # Shrink the groups of lanes until the sources of each lie within one window.
        advance, vectors, vector = advance + 1, 0, -1
        shift = lane_size >> 1  # from bytes to lanes: 0 for bytes, and 2 for words
        max_vectors = count if shuffles else 0
        windows = allocate(arena, max_vectors, INT64)
        patterns = allocate(arena, max_vectors * lanes, INT32)
        while shuffles and vector < vectors:
            advance -= 1
            vectors, vector = floor_div(count - lanes, advance) + 1, 0
            while vector < vectors:
                group, low, high = offsets + vector * advance, last_window, 0
                for lane in range(advance):
                    low, high = min(low, group[lane]), max(high, group[lane])
                if high - low >= lanes * lane_size:
                    break
                windows[vector] = low
                for lane in range(lanes):
                    source_lane = ((group[lane] - low) >> shift) & (lanes - 1)
                    if shift:
                        patterns[vector * lanes + lane] = source_lane
                    else:
                        cast_pointer(patterns, UINT8)[vector * lanes + lane] = source_lane
                vector += 1

        row_size, tail_offsets = count * lane_size, offsets + vectors * advance
        picks = NearestColumns(
            pixel_size,
            floor_div(row_size, pixel_size),
            tail_offsets,
            vectors,
            advance * lane_size,
            windows,
            patterns,
        )
        max_rows = floor_div(_BLOCK_BYTES, row_size) + 1
        block_rows = rows_per_block(rows, planes, tile.threads, 1, max_rows)
        blocks = ceil_div(rows, block_rows)
        job = NearestJob(
            planes=plane_offsets,
            out_planes=out_planes,
            row_offsets=row_offsets,
            rows=rows,
            out_stride=row.out_stride,
            block_rows=block_rows,
            blocks=blocks,
            picks=store_record(arena, picks),
        )
        copy_cost = 0 if vectors else _COPY_COST * count
        cost = planes * rows * (_ROW_COST + floor_div(row_size, _BYTES_PER_CYCLE) + copy_cost)
        kernel = require_kernel(arena, setup, slot)
        work = Work(kernel, store_record(arena, job), planes * blocks, cost, 0)
        run_or_defer(arena, tile, work, source, out)

    return run
