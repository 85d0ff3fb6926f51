"""The first and last vertical passes of a resize whose values need converting, as for alpha.

The first pass puts the input's pixels through the load stage as it sums them, and the last puts the
sums through the store stage. In between, a pixel of ``samples`` elements is ``planes`` reals. Both
kernels take the arguments of those in ``resize.blend``, with ``length`` in reals, and then the
table of the stages' numbers.
"""

from collections.abc import Callable
from typing import Any

from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import (
    CACHE_LINE_BYTES,
    I64,
    Pointer,
    VectorType,
    Zeros,
    storage_size,
)
from resamp.kernels.compiler.lanes import (
    Lanes,
    join,
    next_power_of_two,
    read_lanes,
    select_lanes,
    split,
)
from resamp.kernels.compiler.memory import add_bytes, prefetch, prefetch_l2
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.vector import TypedEmitter, multiply_add, primitive
from resamp.kernels.values.operations import emit_stage
from resamp.kernels.values.pixels import read_pixels, write_pixels
from resamp.kernels.values.stage_records import StageCode

_SUMS_AT_ONCE = 4  # vectors of sums, which hide each other's latency


def _make_pass(
    target: Target,
    types: tuple[str, str, str],
    sizes: tuple[int, int, int],
    make_operations: Callable[[int, int], tuple[Any, Any]],
) -> Entry:
    """Build a pass around two operations: one reads a tap's pixels, and one writes their sums.

    ``make_operations(lanes, vectors)`` returns the two. ``types`` are those of the source, the
    output and the sums. ``sizes`` are the elements of a pixel in the source, in the sums, and in
    the output.
    """
    source_type, out_type, real = types
    source_samples, planes, out_samples = sizes

    def make_row_blender(lanes: int, vectors: int) -> Any:
        """Make the step that blends a row, ``vectors`` vectors of ``lanes`` pixels at a time."""
        read, write = make_operations(lanes, vectors)
        zero, count = Zeros(real, next_power_of_two(planes * vectors) * lanes), lanes * vectors
        source_lines = -(-count * source_samples * storage_size(source_type) // CACHE_LINE_BYTES)
        out_lines = -(-count * out_samples * storage_size(out_type) // CACHE_LINE_BYTES)

        @inline_function
        def blend_row(
            taps: Taps, index: int, out: Pointer, source: Pointer, pixels: int, stage_table: Pointer
        ) -> None:
            offsets = taps.offsets + index * taps.width
            weights = taps.weights + index * taps.width
            tap_count, start = taps.counts[index], 0
            while start < pixels:
                at = min(start, pixels - count)  # the last vector goes over some pixels again
                total, tap = zero, 0
                while tap < tap_count:
                    values = add_bytes(source + at * source_samples, offsets[tap])
                    total = multiply_add(read(values, stage_table), weights[tap], total)
                    for line in range(source_lines):
                        prefetch_l2(add_bytes(values, taps.source_ahead + line * CACHE_LINE_BYTES))
                    tap += 1
                for line in range(out_lines):
                    prefetch(
                        add_bytes(out + at * out_samples, taps.out_ahead + line * CACHE_LINE_BYTES)
                    )
                write(out + at * out_samples, total, stage_table, -1 << start - at)
                start += count

        return blend_row

    lanes, vectors = target.lanes(real), max(_SUMS_AT_ONCE // planes, 1)
    blend_vectors, blend_pixels = make_row_blender(lanes, vectors), make_row_blender(1, 1)

    @entry(Taps, int, int, out_type, int, source_type, int, "int64", real=real, unrolled=True)
    def blend(
        taps: Taps,
        first: int,
        last: int,
        out: Pointer,
        stride: int,
        source: Pointer,
        length: int,
        stage_table: Pointer,
    ) -> None:
        pixels = length // planes
        while first < last:
            if pixels >= lanes * vectors:
                blend_vectors(taps, first, out, source, pixels, stage_table)
            else:
                blend_pixels(taps, first, out, source, pixels, stage_table)
            first, out = first + 1, add_bytes(out, stride)

    return blend


def load_pass(
    target: Target, code: StageCode, element: str, real: str, samples: int, planes: int
) -> Entry:
    """Build the first pass, which applies the load stage to each tap.

    The sums have a vector for each plane, and are interleaved as they are written.
    """

    def make_operations(lanes: int, vectors: int) -> tuple[Any, Any]:
        @primitive
        def read(*_: Any) -> TypedEmitter:
            def emitter(
                builder: emit.Builder, pointer: emit.Value, stage_table: emit.Value
            ) -> emit.Value:
                loaded = []
                for k in range(vectors):
                    start = builder.gep(pointer, [I64(k * lanes * samples)])
                    stored = read_pixels(builder, start, element, samples, lanes)
                    loaded += [plane.cast(real) for plane in emit_stage(code, stored, stage_table)]
                return join(loaded).value

            return VectorType(real, next_power_of_two(planes * vectors) * lanes), emitter

        @primitive
        def write(*_: Any) -> TypedEmitter:
            def emitter(
                builder: emit.Builder, pointer: emit.Value, total: emit.Value, *_: emit.Value
            ) -> None:
                sums = split(Lanes(builder, total, real), planes * vectors, lanes)
                for k in range(0, planes * vectors, planes):
                    write_pixels(
                        builder, builder.gep(pointer, [I64(k * lanes)]), sums[k : k + planes]
                    )

            return types.none, emitter

        return read, write

    return _make_pass(target, (element, real, real), (samples, planes, planes), make_operations)


def store_pass(
    target: Target, code: StageCode, element: str, real: str, samples: int, planes: int
) -> Entry:
    """Build the last pass, which applies the store stage to the sums.

    The sums are interleaved as the rows are, and are split into planes only once, at the end.
    """

    def make_operations(lanes: int, vectors: int) -> tuple[Any, Any]:
        @primitive
        def read(*_: Any) -> TypedEmitter:
            def emitter(builder: emit.Builder, pointer: emit.Value, _: emit.Value) -> emit.Value:
                starts = [builder.gep(pointer, [I64(k * lanes)]) for k in range(planes * vectors)]
                return join([read_lanes(builder, start, real, lanes) for start in starts]).value

            return VectorType(real, next_power_of_two(planes * vectors) * lanes), emitter

        @primitive
        def write(*_: Any) -> TypedEmitter:
            def emitter(
                builder: emit.Builder,
                pointer: emit.Value,
                total: emit.Value,
                stage_table: emit.Value,
                new_lanes: emit.Value,
            ) -> None:
                for first in range(0, vectors * lanes, lanes):
                    low, high = first * planes, (first + lanes) * planes
                    sums = [
                        select_lanes(Lanes(builder, total, real), range(low + k, high, planes))
                        for k in range(planes)
                    ]
                    results = emit_stage(
                        code, sums, stage_table, builder.ashr(new_lanes, I64(first))
                    )
                    write_pixels(builder, builder.gep(pointer, [I64(first * samples)]), results)

            return types.none, emitter

        return read, write

    return _make_pass(target, (real, element, real), (planes, planes, samples), make_operations)
