"""The main loop of a resize with a filter that blends, which fuses the passes of all axes.

The array is seen as planes of rows. A unit of work is a block of output rows in one plane, within
one strip of columns. Rows flow through three small buffers that stay in the cache:

    source --planes--> deep ring --vertical--> band --horizontal--> ring --vertical--> out

The planes' pass blends the axes that come before the rows. Of the two vertical passes, one applies
the rows' own taps and the other only copies. The first applies them if that is cheaper, as it is
when it leaves fewer rows. A pass with nothing to do is left out, as the job's route says. The loop
calls each pass through a function pointer, and all offsets are in bytes, so it is compiled once for
all types.

Where values need converting, as for alpha or no-data, the planes' pass has a load stage and the
last pass a store stage (see ``resize.staged``). The kernel's extra argument is the table of those
stages' numbers.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.records import Route, SeparableJob, Strip
from resamp.kernels.resize.tables import floor_div

ROWS_ONLY, PLANES_ONLY, BOTH, NEITHER = map(int, Route)


@inline_function
def resize_block(
    job: SeparableJob,
    source: Pointer,
    out: Pointer,
    stage_table: Pointer,
    scratch: Pointer,
    plane: int,
    block: int,
    strip: Strip,
) -> None:
    """Make one block of output rows within one strip.

    Each turn of the loop fills a band, resizes it horizontally into the ring, and then writes every
    output row whose inputs are now all in the ring.
    """
    route, length = job.route, strip.source_length
    deep, ring, spare = (
        scratch + job.deep_ring_offset,
        scratch + job.ring_offset,
        scratch + job.spare_offset,
    )
    source += floor_div(strip.source_start, job.stage_planes) * job.source_size
    first_plane = source + job.planes.offsets[plane * job.planes.width]
    out += job.out_planes[plane] + floor_div(strip.out_start, job.stage_planes) * job.out_size

    row = block * job.block_rows
    bottom = min(row + job.block_rows, job.rows)
    ring_end = job.after.lowest[row]
    needed = job.after.highest[bottom - 1] + 1
    deep_end = job.before.lowest[ring_end] if route == BOTH else 0
    while row < bottom:
        count = min(job.band_rows - (ring_end & (job.band_rows - 1)), needed - ring_end)
        slot = ring + (ring_end & job.after.slot_mask) * job.after.stride
        band, stride = scratch if job.across else slot, job.before.stride
        if route == NEITHER:
            band, stride = first_plane, 0
        elif route == ROWS_ONLY:
            invoke(
                job.fetch,
                job.before.taps,
                ring_end,
                ring_end + count,
                band,
                stride,
                first_plane,
                length,
            )
        else:
            for k in range(ring_end, ring_end + count):
                target = band + (k - ring_end) * stride
                if route == PLANES_ONLY:
                    start = source + job.used_rows[k]
                    invoke(
                        job.fetch,
                        job.planes,
                        plane,
                        plane + 1,
                        target,
                        0,
                        start,
                        length,
                        stage_table,
                    )
                    continue
                while deep_end <= job.before.highest[k]:
                    destination = deep + (deep_end & job.before.slot_mask) * stride
                    start = source + job.used_rows[deep_end]
                    invoke(
                        job.fetch,
                        job.planes,
                        plane,
                        plane + 1,
                        destination,
                        0,
                        start,
                        length,
                        stage_table,
                    )
                    deep_end += 1
                invoke(job.mix, job.before.taps, k, k + 1, target, 0, deep, length)
        k = 0
        while job.across and k < count:
            offsets = job.used_rows + (ring_end + k) if route == NEITHER else job.band_offsets
            destination = slot + k * job.after.stride
            invoke(job.across, job.columns, strip, band + k * stride, offsets, destination, spare)
            k += job.across_rows
        ring_end, top = ring_end + count, row
        while row < bottom and job.after.highest[row] < ring_end:
            row += 1
        out_rows, taps = out + top * job.out_stride, job.after.taps
        invoke(
            job.finish,
            taps,
            top,
            row,
            out_rows,
            job.out_stride,
            ring,
            strip.out_length,
            stage_table,
        )


def main_loop(target: Target) -> Entry:
    """Build the main loop, which makes the units of work from ``first`` up to ``last``."""

    @entry(SeparableJob, "uint8", "uint8", "uint8", "uint8", int, int)
    def run(
        job: SeparableJob,
        source: Pointer,
        out: Pointer,
        stage_table: Pointer,
        scratch: Pointer,
        first: int,
        last: int,
    ) -> None:
        for unit in range(first, last):
            rest = unit // job.strip_count
            strip = job.strips + (unit - rest * job.strip_count)
            plane = rest // job.blocks
            resize_block(
                job, source, out, stage_table, scratch, plane, rest - plane * job.blocks, strip
            )

    return run
