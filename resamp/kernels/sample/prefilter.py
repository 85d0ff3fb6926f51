"""A spline's prefilter: a symmetric filter along one axis of an array in C order, in place.

The array is taken as (lines, length, inner). A unit of work is a strip of the inner elements of one
line. It is copied to the scratch memory with its padding, filtered into a second buffer after that,
and copied back.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import load, store
from resamp.kernels.compiler.vector import multiply_add, splat
from resamp.kernels.sample.sample_records import STRIP_BYTES, PrefilterJob

_WIDE_VECTORS = 4  # sums made at once, which need not wait for each other


def strips(target: Target, real: str) -> Entry:
    """Build the kernel for an array of the type ``real``."""
    lanes = target.lanes(real)
    strip_width = STRIP_BYTES * lanes // target.vector_bytes
    wide_lanes = _WIDE_VECTORS * lanes
    zero, wide_zero = Zeros(real, lanes), Zeros(real, wide_lanes)

    @inline_function
    def copy(out: Pointer, source: Pointer, count: int) -> None:
        at = 0
        while at + lanes <= count:
            store(out + at, load(source + at, zero))
            at += lanes
        while at < count:
            out[at] = source[at]
            at += 1

    @entry(PrefilterJob, real, real, real, real, int, int, real=real)
    def run(
        job: PrefilterJob,
        array: Pointer,
        _: Pointer,
        __: Pointer,
        scratch: Pointer,
        unit: int,
        last: int,
    ) -> None:
        radius, inner, weights = job.radius, job.inner, job.weights
        rows = job.length + 2 * radius
        while unit < last:
            start = unit % job.strips * strip_width
            line, width = array + (unit // job.strips * job.length * inner + start), inner - start
            width, row = min(width, strip_width), 0
            while row < rows:
                source = job.source_rows[row]
                rows_at_once = job.run_lengths[row] if width == inner else 1
                if source < 0:
                    copy(scratch + row * width, job.fills, width)
                else:
                    copy(scratch + row * width, line + source * inner, rows_at_once * width)
                row += rows_at_once
            sums, at = scratch + (rows * width + wide_lanes), 0
            while at < job.length * width:
                centre, total, tap = scratch + (radius * width + at), splat(0, wide_zero), radius
                while tap:  # the smallest weights first, for accuracy
                    pair = load(centre + -tap * width, wide_zero) + load(
                        centre + tap * width, wide_zero
                    )
                    total, tap = multiply_add(pair, weights[tap], total), tap - 1
                store(sums + at, multiply_add(load(centre, wide_zero), weights[0], total))
                at += wide_lanes
            row, rows_at_once = 0, job.length if width == inner else 1
            while row < job.length:
                copy(line + row * inner, sums + row * width, rows_at_once * width)
                row += rows_at_once
            unit += 1

    return run
