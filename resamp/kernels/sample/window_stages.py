"""Reading, summing and writing for the sampling kernels, with their load and store stages.

Each tap's pixels go through the load stage as they are read, and the sums go through the store
stage as they are written. The sums are one long vector, with a part for each plane.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import (
    I64,
    PointerType,
    VectorType,
    storage_size,
    storage_type,
)
from resamp.kernels.compiler.lanes import Lanes, join, next_power_of_two, read_lanes, split
from resamp.kernels.compiler.memory import build_vector, emit_add_bytes, read_at_offsets
from resamp.kernels.compiler.vector import TypedEmitter, primitive
from resamp.kernels.sample.pixel_runs import read_word_pairs
from resamp.kernels.sample.sample_records import BLOCK_POINTS
from resamp.kernels.values.operations import emit_stage
from resamp.kernels.values.pixels import write_pixels
from resamp.kernels.values.stage_records import StageCode


class PointValues(NamedTuple):
    """What a kernel makes for each point: ``channels`` elements, which lie side by side.

    The stages take ``samples`` of those elements together, and turn them into ``planes`` reals that
    the filter sums.
    """

    channels: int = 1
    load: StageCode = ()
    store: StageCode = ()
    samples: int = 1
    planes: int = 1

    @property
    def all_planes(self) -> int:
        """The number of sums for one point."""
        return self.channels // self.samples * self.planes

    def sums_type(self, real: str, lanes: int) -> VectorType:
        """Return the type of the sums of ``lanes`` points, padded to a power of two of planes."""
        return VectorType(real, next_power_of_two(self.all_planes) * lanes)

    def apply_load(self, stored: list[Lanes], real: str, table: emit.Value) -> list[Lanes]:
        """Return the planes that the load stage makes of any number of pixels' samples."""
        return [
            plane.cast(real)
            for first in range(0, len(stored), self.samples)
            for plane in emit_stage(self.load, stored[first : first + self.samples], table)
        ]


def _read_runs(
    builder: emit.Builder, base: emit.Value, offsets: emit.Value, element: str, run: int, lanes: int
) -> list[Lanes]:
    """Emit loads of ``run`` consecutive elements at each offset, and return a vector for each.

    They are read in chunks of up to eight bytes, of which the last may overlap the one before.
    """
    size = storage_size(element)
    length = size * run
    chunk = min(1 << length.bit_length() - 1, 8)
    chunks: dict[int, list[Lanes]] = {}

    def read_chunk(start: int) -> list[Lanes]:
        place = emit_add_bytes(builder, base, I64(start))
        if chunk == 8 and size < 8:
            [halves] = read_word_pairs(builder, [place], offsets, lanes)
            return [Lanes(builder, half, "uint32") for half in halves]
        word = f"uint{8 * chunk}"
        scalars = read_at_offsets(builder, place, offsets, range(lanes), storage_type(word))
        return [Lanes(builder, build_vector(builder, scalars), word)]

    elements = []
    for at in range(0, length, size):
        start = min(at - at % chunk, length - chunk)
        words = chunks[start] = chunks.get(start) or read_chunk(start)
        word, within = divmod(at - start, storage_size(words[0].element))
        elements.append((words[word] >> 8 * within).cast_unchecked(f"uint{8 * size}").view(element))
    return elements


def make_pixel_reader(values: PointValues, real: str, lanes: int) -> Any:
    """Make the operation that reads one pixel for each point, through the load stage."""

    @primitive
    def read_loaded(source: PointerType, *_: Any) -> TypedEmitter:
        """Return the planes of the pixel at each offset."""

        def emitter(
            builder: emit.Builder, base: emit.Value, offsets: emit.Value, stage_table: emit.Value
        ) -> emit.Value:
            stored = _read_runs(builder, base, offsets, source.element, values.channels, lanes)
            return join(values.apply_load(stored, real, stage_table)).value

        return values.sums_type(real, lanes), emitter

    return read_loaded


def make_general_sums(
    values: PointValues, real: str, lanes: int, rank: int, taps: int, in_runs: bool
) -> Any:
    """Make the operation that sums a vector of windows, in the order that ``sample.sample`` gives.

    It takes any strides and any load stage. ``in_runs`` says that x is contiguous.
    """

    @primitive
    def sum_windows(source: PointerType, *_: Any) -> TypedEmitter:
        element = source.element

        def emitter(
            builder: emit.Builder,
            base: emit.Value,
            offsets: emit.Value,
            weights: emit.Value,
            tap_offsets: emit.Value,
            *rest: emit.Value,
        ) -> emit.Value:
            def move_to_tap(pointer: emit.Value, tap: emit.Value) -> emit.Value:
                return emit_add_bytes(
                    builder, pointer, builder.load(builder.gep(tap_offsets, [tap]))
                )

            def add(total: Lanes, more: Lanes, tap: emit.Value) -> Lanes:
                place = builder.gep(weights, [builder.mul(tap, I64(BLOCK_POINTS))])
                weight = read_lanes(builder, place, real, lanes)
                if "float" in element:  # a tap of weight zero must not spread NaN
                    more = more.replace_where(weight.equals(0), 0)
                return more.multiply_add(weight, total)

            def read_row(row: emit.Value) -> list[Lanes]:
                starts = [row] if in_runs else [move_to_tap(row, I64(tap)) for tap in range(taps)]
                run = values.channels * taps // len(starts)
                stored = [
                    sample
                    for start in starts
                    for sample in _read_runs(builder, start, offsets, element, run, lanes)
                ]
                return values.apply_load(stored, real, rest[-1])

            def sum_along(axis: int, start: emit.Value) -> list[Lanes]:
                """Sum over the axes from y up to this one, for each x tap and plane."""
                if not axis:
                    return read_row(start)
                totals = [
                    cgutils.alloca_once_value(builder, zero.value) for _ in range(taps * planes)
                ]
                with cgutils.for_range(builder, I64(taps)) as loop:
                    tap = builder.add(loop.index, I64(axis * taps))
                    parts = sum_along(axis - 1, move_to_tap(start, tap))
                    for total, part in zip(totals, parts, strict=True):
                        so_far = Lanes(builder, builder.load(total), real)
                        builder.store(add(so_far, part, tap).value, total)
                return [Lanes(builder, builder.load(total), real) for total in totals]

            planes = values.all_planes
            zero = Lanes(builder, emit.vector_of(real, lanes)(None), real)
            sums = [zero] * planes
            for k, column in enumerate(sum_along(rank - 1, base)):
                tap, plane = divmod(k, planes)
                sums[plane] = add(sums[plane], column, I64(tap))
            return join(sums).value

        return values.sums_type(real, lanes), emitter

    return sum_windows


def make_stage_writer(values: PointValues, lanes: int) -> Any:
    """Make the operation that puts the sums through the store stage, and writes the pixels."""

    @primitive
    def write_stored(out: PointerType, total: VectorType, *_: Any) -> TypedEmitter:
        """Write a vector of points, of which the first ``count`` are results."""

        def emitter(
            builder: emit.Builder,
            pointer: emit.Value,
            sums: emit.Value,
            stage_table: emit.Value,
            count: emit.Value,
        ) -> None:
            planes = split(Lanes(builder, sums, total.element), values.all_planes, lanes)
            result_lanes = builder.not_(builder.shl(I64(-1), count))
            samples = [
                sample.cast_unchecked(out.element)
                for first in range(0, len(planes), values.planes)
                for sample in emit_stage(
                    values.store, planes[first : first + values.planes], stage_table, result_lanes
                )
            ]
            write_pixels(builder, pointer, samples)

        return types.none, emitter

    return write_stored
