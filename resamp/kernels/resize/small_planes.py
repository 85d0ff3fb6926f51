"""Linear enlarging of float32 planes with short rows, with the same bits as ``resize.separable``.

Starting a pass costs more than a short row does. So both passes are one loop, which runs down one
vector of columns and keeps two input rows, already resized horizontally, in registers:

    upper   a a b b c c d d     × weights[0]
    lower   e e f f g g h h     × weights[1]     each input row is loaded and permuted once

It reads the input and writes the output without buffers, using masks at the rows' ends.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import add_bytes, load, load_first, prefetch, store, store_first
from resamp.kernels.compiler.records import SmallPlanesJob
from resamp.kernels.compiler.vector import make_permute, multiply_add, where
from resamp.kernels.resize.tables import HUGE_OFFSET


def main_loop(target: Target) -> Entry:
    """Build the kernel. A unit of work is a block of output rows in one plane."""
    lanes, permute = target.lanes("float32"), make_permute(target)
    zero, indices = Zeros("float32", lanes), Zeros("int32", lanes)

    @inline_function
    def resize_row(
        row: Pointer, remaining: int, channels: int, picks: Vector, weights: tuple[Vector, Vector]
    ) -> Vector:
        """Make one vector of outputs from an input row that has ``remaining`` elements left."""
        first = permute(load_first(row, remaining, zero), picks)
        second = permute(load_first(row + channels, remaining - channels, zero), picks)
        total = multiply_add(where(weights[0] != 0, first, 0), weights[0], zero)
        return multiply_add(where(weights[1] != 0, second, 0), weights[1], total)

    @inline_function
    def resize_columns(
        job: SmallPlanesJob, source: Pointer, out: Pointer, group: int, row: int, bottom: int
    ) -> None:
        """Make one group of columns, in the output rows from ``row`` up to ``bottom``."""
        columns, taps = job.columns, job.row_taps
        start, channels = columns.windows[group], columns.channels
        remaining = min(job.source_length - start, 2 * lanes)
        out_remaining = job.out_length - group * columns.advance
        picks, lane_weights = load(columns.picks + group * lanes, indices), columns.taps.weights
        weight_pair = (
            load(lane_weights + 2 * group * lanes, zero),
            load(lane_weights + (2 * group + 1) * lanes, zero),
        )
        counts, offsets, weights = taps.counts, taps.offsets, taps.weights
        source_ahead, out_ahead, stride = taps.source_ahead, taps.out_ahead, job.out_stride
        source, out = source + start, add_bytes(out + group * columns.advance, row * stride)
        upper = lower = zero
        upper_at = lower_at = HUGE_OFFSET
        while row < bottom:
            above, below = offsets[2 * row], offsets[2 * row + 1]
            if above != upper_at:
                upper, upper_at = lower, above
                if above != lower_at:
                    upper = resize_row(
                        add_bytes(source, above), remaining, channels, picks, weight_pair
                    )
            if below != lower_at:
                prefetch(add_bytes(source, below + source_ahead))
                lower = resize_row(
                    add_bytes(source, below), remaining, channels, picks, weight_pair
                )
                lower_at = below
            total = multiply_add(upper, weights[2 * row], zero)
            if counts[row] > 1:
                total = multiply_add(lower, weights[2 * row + 1], total)
            prefetch(add_bytes(out, out_ahead))
            if out_remaining < lanes:  # some CPUs are slow to store through a mask
                store_first(out, out_remaining, total)
            else:
                store(out, total)
            row, out = row + 1, add_bytes(out, stride)

    @entry(SmallPlanesJob, "float32", "float32", "uint8", "uint8", int, int)
    def run(
        job: SmallPlanesJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        __: Pointer,
        first: int,
        last: int,
    ) -> None:
        plane = first // job.blocks
        row = (first - plane * job.blocks) * job.block_rows
        while first < last:
            source_plane = add_bytes(source, job.planes[plane])
            out_plane = add_bytes(out, job.out_planes[plane])
            bottom = min(row + job.block_rows, job.rows)
            for group in range(job.groups):
                resize_columns(job, source_plane, out_plane, group, row, bottom)
            first, row = first + 1, bottom
            if row == job.rows:
                plane, row = plane + 1, 0

    return run
