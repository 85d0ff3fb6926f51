"""The kernel that runs a stage with no filter: it loads each pixel, changes it and stores it."""

from typing import Any

from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import CACHE_LINE_BYTES, I64, Pointer, storage_size
from resamp.kernels.compiler.emit import Builder, Value
from resamp.kernels.compiler.lanes import read_lanes
from resamp.kernels.compiler.memory import add_bytes, emit_add_bytes, prefetch_l2
from resamp.kernels.compiler.vector import TypedEmitter, primitive
from resamp.kernels.values.operations import emit_stage
from resamp.kernels.values.pixels import read_pixels, write_pixels
from resamp.kernels.values.stage_records import ConvertJob, StageCode, convert_lanes

_PREFETCH_BYTES = 4096  # how far ahead of the reads to prefetch


def _make_converter(
    code: StageCode, element: str, samples: int, lanes: int, interleaved: tuple[bool, bool]
) -> Any:
    """Make the primitive that runs the stage on ``lanes`` consecutive pixels.

    ``interleaved`` says, for the input and for the output, whether a pixel's samples are adjacent.
    """
    is_source_interleaved, is_out_interleaved = interleaved

    def emitter(
        builder: Builder,
        source: Value,
        stride: Value,
        out: Value,
        out_stride: Value,
        table: Value,
        new_lanes: Value,
    ) -> None:
        if is_source_interleaved:
            inputs = read_pixels(builder, source, element, samples, lanes)
        else:
            starts = [
                emit_add_bytes(builder, source, builder.mul(stride, I64(k))) for k in range(samples)
            ]
            inputs = [read_lanes(builder, start, element, lanes) for start in starts]
        results = emit_stage(code, inputs, table, new_lanes)
        if is_out_interleaved:
            write_pixels(builder, out, results)
            return
        for k, sample in enumerate(results):
            emit.write(
                builder, emit_add_bytes(builder, out, builder.mul(out_stride, I64(k))), sample.value
            )

    @primitive
    def convert_pixels(*_: types.Type) -> TypedEmitter:
        return types.none, emitter

    return convert_pixels


def rows(
    target: Target,
    code: StageCode,
    element: str,
    out_element: str,
    samples: int,
    interleaved: tuple[bool, bool],
) -> Entry:
    """Make the kernel for a stage. Its extra argument is the table of the stage's numbers.

    A unit of work is one piece of a row.
    """
    lanes = convert_lanes(target.lanes("float32"), samples)
    source_bytes = lanes * storage_size(element) * (samples if interleaved[0] else 1)
    source_lines = -(-source_bytes // CACHE_LINE_BYTES)
    convert_vector = _make_converter(code, element, samples, lanes, interleaved)
    convert_one = _make_converter(code, element, samples, 1, (False, False))

    @entry(ConvertJob, element, out_element, "int64", "uint8", int, int)
    def run(
        job: ConvertJob,
        source: Pointer,
        out: Pointer,
        table: Pointer,
        _: Pointer,
        first: int,
        last: int,
    ) -> None:
        pixel_stride, out_pixel_stride = job.source_pixel_stride, job.out_pixel_stride
        sample_stride, out_sample_stride = job.source_sample_stride, job.out_sample_stride
        for unit in range(first, last):
            rest, piece = divmod(unit, job.pieces)
            row, out_row = source, out
            for axis in range(0, 3 * job.outer_axes, 3):
                rest, index = divmod(rest, job.outer[axis])
                row = add_bytes(row, index * job.outer[axis + 1])
                out_row = add_bytes(out_row, index * job.outer[axis + 2])
            start = piece * job.piece_width
            stop = start + job.piece_width if piece + 1 < job.pieces else job.width
            while job.in_vectors and start < stop:
                at = min(start, stop - lanes)  # the last vector overlaps the one before
                read, written = (
                    add_bytes(row, at * pixel_stride),
                    add_bytes(out_row, at * out_pixel_stride),
                )
                for line in range(source_lines):
                    prefetch_l2(add_bytes(read, _PREFETCH_BYTES + line * CACHE_LINE_BYTES))
                new_lanes = -1 << (start - at)
                convert_vector(read, sample_stride, written, out_sample_stride, table, new_lanes)
                start += lanes
            while start < stop:
                read, written = (
                    add_bytes(row, start * pixel_stride),
                    add_bytes(out_row, start * out_pixel_stride),
                )
                convert_one(read, sample_stride, written, out_sample_stride, table, -1)
                start += 1

    return run
