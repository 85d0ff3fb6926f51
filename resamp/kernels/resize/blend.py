"""The vertical pass: weighted sums of whole rows, which resize every axis but the last.

    source + offsets[0]   a a a a a a a a a a a   × weights[0]
    source + offsets[1]   b b b b b b b b b b b   × weights[1]
    out                   [ wide  ][ wide  ]
                                      [ wide  ]   the last vector steps back to end with the row

Each kernel is called as ``blend(taps, first, last, out, out_stride, source, length)``. It writes
``length`` elements of each of the table's outputs, from ``first`` up to ``last``.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import CACHE_LINE_BYTES, Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import add_bytes, load, prefetch, prefetch_l2, store
from resamp.kernels.compiler.records import Taps
from resamp.kernels.compiler.requests import FIXED_POINT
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

    @inline_function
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
                values = add_bytes(source + start, offsets[tap])
                total = multiply_add(load(values, zero), weights[tap], total)
                for line in range(-(-count * prefetched_size // CACHE_LINE_BYTES)):
                    prefetch_l2(add_bytes(values, taps.source_ahead + line * CACHE_LINE_BYTES))
                tap += 1
            for line in range(-(-count * out_size // CACHE_LINE_BYTES)):
                prefetch(add_bytes(out + start, taps.out_ahead + line * CACHE_LINE_BYTES))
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
            first, out = first + 1, add_bytes(out, stride)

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
            above, below = add_bytes(source, offsets[0]), add_bytes(source, offsets[second])
            weight_above, weight_below = weights[0], weights[second]
            start = -lanes
            while start < length - lanes:
                start = min(start + lanes, length - lanes)
                total = multiply_add(load(above + start, zero), weight_above, zero)
                if second:
                    total = multiply_add(load(below + start, zero), weight_below, total)
                prefetch_l2(add_bytes(above + start, taps.source_ahead))
                prefetch(add_bytes(out + start, taps.out_ahead))
                store(out + start, total)
            first, out = first + 1, add_bytes(out, stride)
            offsets, weights = offsets + taps.width, weights + taps.width

    return blend


def copy_rows(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    """Build the kernel that copies rows and converts their type. Each output has one tap."""
    element, lanes = "int32" if real == FIXED_POINT else real, target.lanes(real)
    wide_lanes = _COPY_VECTORS * lanes
    wide, narrow, single = Zeros(element, wide_lanes), Zeros(element, lanes), Zeros(element, 1)
    source_size, out_size = storage_size(source_type), storage_size(out_type)

    @inline_function
    def copy_row(
        taps: Taps, out: Pointer, source: Pointer, length: int, like: Vector, count: int
    ) -> None:
        start = -count
        while start < length - count:
            start = min(start + count, length - count)
            for line in range(-(-count * source_size // CACHE_LINE_BYTES)):
                prefetch_l2(add_bytes(source + start, taps.source_ahead + line * CACHE_LINE_BYTES))
            for line in range(-(-count * out_size // CACHE_LINE_BYTES)):
                prefetch(add_bytes(out + start, taps.out_ahead + line * CACHE_LINE_BYTES))
            store(out + start, load(source + start, like))

    @entry(Taps, int, int, out_type, int, source_type, int, real=real, unrolled=True)
    def blend(
        taps: Taps, first: int, last: int, out: Pointer, stride: int, source: Pointer, length: int
    ) -> None:
        while first < last:
            row = add_bytes(source, taps.offsets[first])
            if length >= wide_lanes:
                copy_row(taps, out, row, length, wide, wide_lanes)
            elif length >= lanes:
                copy_row(taps, out, row, length, narrow, lanes)
            else:
                copy_row(taps, out, row, length, single, 1)
            first, out = first + 1, add_bytes(out, stride)

    return blend
