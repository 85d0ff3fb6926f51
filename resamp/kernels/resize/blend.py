"""The vertical pass: weighted sums of whole rows, which resize every axis but the last.

    source + offsets[0]   a a a a a a a a a a a   × weights[0]
    source + offsets[1]   b b b b b b b b b b b   × weights[1]
    out                   [ wide  ][ wide  ]
                                      [ wide  ]   the last vector steps back to end with the row

Each kernel is called as ``blend(taps, first, last, out, out_stride, source, length)``. It writes
``length`` elements of each of the table's outputs, from ``first`` up to ``last``.
"""

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import LINE, Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import load, prefetch, prefetch_far, shifted, store
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.requests import FIXED
from resamp.kernels.compiler.vector import multiply_add

_WIDE_VECTORS = 8  # sums made at once, which hide the latency of each and the loop's overhead
_MAX_NARROW_VECTORS = 3  # a longer remainder of a row is quicker as one more wide vector
_COPY_VECTORS = 4  # copied at once


def rows(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    """Build the general kernel, for any number of taps and rows of any length."""
    lanes = target.lanes(real)
    wide_lanes = _WIDE_VECTORS * lanes
    wide, narrow, single = Zeros(real, wide_lanes), Zeros(real, lanes), Zeros(real, 1)
    # Only the last pass converts from reals. Its source is in the cache, and needs no prefetch.
    prefetched_size = storage_size(source_type) if out_type == real else 0
    out_size = storage_size(out_type)

    @step
    def blend_span(
        taps: Taps,
        index: int,
        out: Pointer,
        source: Pointer,
        start: int,
        length: int,
        zero: Vector,
        count: int,
    ) -> None:
        """Blend the elements of one row from ``start`` up to ``length``, ``count`` at a time.

        The last vector steps back, so ``length`` must be 0 or at least ``count``.
        """
        offsets = taps.offsets + index * taps.width
        weights = taps.weights + index * taps.width
        tap_count = taps.counts[index]
        while start < length:
            start = min(start, length - count)
            total = zero
            tap = 0
            while tap < tap_count:
                values = shifted(source + start, offsets[tap])
                total = multiply_add(load(values, zero), weights[tap], total)
                for line in range(-(-count * prefetched_size // LINE)):
                    prefetch_far(shifted(values, taps.source_ahead + line * LINE))
                tap += 1
            for line in range(-(-count * out_size // LINE)):
                prefetch(shifted(out + start, taps.out_ahead + line * LINE))
            store(out + start, total)
            start += count

    @entry(Taps, int, int, out_type, int, source_type, int, real=real, unrolled=True)
    def blend(
        taps: Taps, first: int, last: int, out: Pointer, stride: int, source: Pointer, length: int
    ) -> None:
        is_mostly_wide = length >= wide_lanes and length % wide_lanes > _MAX_NARROW_VECTORS * lanes
        wide_length = length if is_mostly_wide else length - length % wide_lanes
        while first < last:
            if length < lanes:
                blend_span(taps, first, out, source, 0, length, single, 1)
            else:
                blend_span(taps, first, out, source, 0, wide_length, wide, wide_lanes)
                blend_span(taps, first, out, source, wide_length, length, narrow, lanes)
            first, out = first + 1, shifted(out, stride)

    return blend


def short_rows(target: Target, source_type: str, out_type: str, real: str, lanes: int) -> Entry:
    """Build the kernel for rows of a few vectors, with at most two taps.

    A loop over the taps would cost more than such a row does. A vector has ``lanes`` lanes.
    """
    zero = Zeros(real, lanes)

    @entry(Taps, int, int, out_type, int, source_type, int, real=real)
    def blend(
        taps: Taps, first: int, last: int, out: Pointer, stride: int, source: Pointer, length: int
    ) -> None:
        offsets, weights = taps.offsets + first * taps.width, taps.weights + first * taps.width
        while first < last:
            second = taps.counts[first] - 1
            above, below = shifted(source, offsets[0]), shifted(source, offsets[second])
            weight_above, weight_below = weights[0], weights[second]
            start = -lanes
            while start < length - lanes:
                start = min(start + lanes, length - lanes)
                total = multiply_add(load(above + start, zero), weight_above, zero)
                if second:
                    total = multiply_add(load(below + start, zero), weight_below, total)
                prefetch_far(shifted(above + start, taps.source_ahead))
                prefetch(shifted(out + start, taps.out_ahead))
                store(out + start, total)
            first, out = first + 1, shifted(out, stride)
            offsets, weights = offsets + taps.width, weights + taps.width

    return blend


def copied(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    """Build the kernel that copies rows and converts their type. Each output has one tap."""
    element, lanes = "int32" if real == FIXED else real, target.lanes(real)
    wide_lanes = _COPY_VECTORS * lanes
    wide, narrow, single = Zeros(element, wide_lanes), Zeros(element, lanes), Zeros(element, 1)
    source_size, out_size = storage_size(source_type), storage_size(out_type)

    @step
    def copy_row(
        taps: Taps, out: Pointer, source: Pointer, length: int, like: Vector, count: int
    ) -> None:
        start = -count
        while start < length - count:
            start = min(start + count, length - count)
            for line in range(-(-count * source_size // LINE)):
                prefetch_far(shifted(source + start, taps.source_ahead + line * LINE))
            for line in range(-(-count * out_size // LINE)):
                prefetch(shifted(out + start, taps.out_ahead + line * LINE))
            store(out + start, load(source + start, like))

    @entry(Taps, int, int, out_type, int, source_type, int, real=real, unrolled=True)
    def blend(
        taps: Taps, first: int, last: int, out: Pointer, stride: int, source: Pointer, length: int
    ) -> None:
        while first < last:
            row = shifted(source, taps.offsets[first])
            if length >= wide_lanes:
                copy_row(taps, out, row, length, wide, wide_lanes)
            elif length >= lanes:
                copy_row(taps, out, row, length, narrow, lanes)
            else:
                copy_row(taps, out, row, length, single, 1)
            first, out = first + 1, shifted(out, stride)

    return blend
