"""Nearest-neighbour resizing, which copies raw bytes whatever their type.

A unit of work is a block of output rows in one plane. A row that has the same source as the one
above it is copied from that output row. The two kernels differ only in how they make any other row.
"""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import cast_pointer, load, store
from resamp.kernels.compiler.records import NearestColumns, NearestJob
from resamp.kernels.compiler.vector import make_permute

ONE_BYTE, FOUR_BYTES = Zeros("uint8", 1), Zeros("uint8", 4)


@inline_function
def copy_in_chunks(
    out: Pointer, source: Pointer, size: int, chunk: Vector, chunk_size: int
) -> None:
    """Copy ``size`` elements in chunks, of which the last steps back to end with the run.

    ``size`` must be at least ``chunk_size``, the number of lanes in ``chunk``.
    """
    start = 0
    while start < size - chunk_size:
        store(out + start, load(source + start, chunk))
        start += chunk_size
    store(out + (size - chunk_size), load(source + (size - chunk_size), chunk))


def _make_row_loop(target: Target, make_row: Any) -> Entry:
    """Build a nearest kernel around the step that makes one output row."""
    vector_size = target.vector_bytes
    vector = Zeros("uint8", vector_size)

    @entry(NearestJob, "uint8", "uint8", "uint8", "uint8", int, int)
    def run(
        job: NearestJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        __: Pointer,
        first: int,
        last: int,
    ) -> None:
        row_size = job.picks.pixels * job.picks.pixel_size
        offsets, stride = job.row_offsets, job.out_stride
        for unit in range(first, last):
            plane = unit // job.blocks
            top = (unit - plane * job.blocks) * job.block_rows
            source_plane = source + job.planes[plane]
            out_row = out + (job.out_planes[plane] + top * stride)
            for row in range(top, min(top + job.block_rows, job.rows)):
                if row > top and offsets[row] == offsets[row - 1] and row_size >= vector_size:
                    copy_in_chunks(out_row, out_row + -stride, row_size, vector, vector_size)
                else:
                    make_row(job.picks, out_row, source_plane + offsets[row])
                out_row += stride

    return run


def pixels(target: Target, chunk_size: int) -> Entry:
    """Build the general kernel, which copies each pixel from its own offset."""
    chunk = Zeros("uint8", chunk_size)

    @inline_function
    def make_row(picks: NearestColumns, out: Pointer, source: Pointer) -> None:
        size, offsets = picks.pixel_size, picks.offsets
        if size == chunk_size:
            for pixel in range(picks.pixels):
                store(out + pixel * chunk_size, load(source + offsets[pixel], chunk))
        else:
            for pixel in range(picks.pixels):
                copy_in_chunks(out + pixel * size, source + offsets[pixel], size, chunk, chunk_size)

    return _make_row_loop(target, make_row)


def _shuffle_types(target: Target, lane_size: int) -> tuple[Zeros, Zeros, int]:
    """Return the type of a vector that can be permuted, that of a lane's bytes, and its size."""
    if lane_size == 1:
        return Zeros("uint8", 16), ONE_BYTE, 16
    return Zeros("int32", target.vector_bytes // 4), FOUR_BYTES, target.vector_bytes


def by_shuffle(target: Target, lane_size: int) -> Entry:
    """Build the kernel that permutes a window of the input row into each vector of output.

    Vectors are written ``advance`` bytes apart, so each overwrites any lanes at the end of the one
    before that were not right. ``offsets`` has the source of each lane after the last whole vector.
    """
    vector, lane, vector_size = _shuffle_types(target, lane_size)
    permute = make_permute(target)

    @inline_function
    def make_row(picks: NearestColumns, out: Pointer, source: Pointer) -> None:
        windows, patterns, advance = picks.windows, picks.patterns, picks.advance
        offsets = picks.offsets
        tail_bytes = picks.pixels * picks.pixel_size - picks.vectors * advance
        for k in range(picks.vectors):
            window = load(cast_pointer(source + windows[k], vector), vector)
            pattern = load(cast_pointer(patterns + k * vector_size, vector), vector)
            store(cast_pointer(out, vector), permute(window, pattern))
            out += advance
        for k in range(tail_bytes // lane_size):
            store(out + k * lane_size, load(source + offsets[k], lane))

    return _make_row_loop(target, make_row)
