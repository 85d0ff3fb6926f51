"""Weighted sums of whole rows: the pass along every axis but the last.

    source + offsets[0]   a a a a a a a a a a a   × weights[0]
    source + offsets[1]   b b b b b b b b b b b   × weights[1]
    out                   [ wide  ][ wide  ]
                                      [ wide  ]   the last vector steps back to end with the row

Each factory gives ``blend(taps, index, out, source, length)``, which writes ``length`` elements of
row ``index`` of the table.
"""

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import LINE, Pointer, Vector, Zeros, storage_size
from resamp.kernels.memory import load, prefetch, shifted, store
from resamp.kernels.records import Taps
from resamp.kernels.vector import multiply_add


def rows(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    lanes = target.lanes(real)
    wide_lanes = 8 * lanes  # so many sums at once hide the latency of one, and the loop's own work
    wide, narrow, single = Zeros(real, wide_lanes), Zeros(real, lanes), Zeros(real, 1)
    source_size, out_size = storage_size(source_type), storage_size(out_type)

    @step
    def in_vectors(
        taps: Any,
        index: int,
        out: Pointer,
        source: Pointer,
        start: int,
        length: int,
        zero: Vector,
        count: int,
    ) -> None:
        """The elements from ``start``, of a row that is at least one vector of ``count`` lanes."""
        offsets = taps.offsets + index * taps.width
        weights = taps.weights + index * taps.width
        used = taps.counts[index]
        while start < length:
            start = min(start, length - count)
            total = zero
            tap = 0
            while tap < used:
                values = shifted(source + start, offsets[tap])
                total = multiply_add(load(values, zero), weights[tap], total)
                tap += 1
            for line in range(-(-count * source_size // LINE)):
                prefetch(
                    shifted(source + start, offsets[used - 1] + taps.source_ahead + line * LINE)
                )
            for line in range(-(-count * out_size // LINE)):
                prefetch(shifted(out + start, taps.out_ahead + line * LINE))
            store(out + start, total)
            start += count

    @entry(Taps, int, out_type, source_type, int, real=real, unrolled=True)
    def blend(taps: Any, index: int, out: Pointer, source: Pointer, length: int) -> None:
        if length < lanes:
            in_vectors(taps, index, out, source, 0, length, single, 1)
            return
        # A long remainder is quicker as one more wide vector.
        is_mostly_wide = length >= wide_lanes and length % wide_lanes > 3 * lanes
        wide_length = length if is_mostly_wide else length - length % wide_lanes
        in_vectors(taps, index, out, source, 0, wide_length, wide, wide_lanes)
        in_vectors(taps, index, out, source, wide_length, length, narrow, lanes)

    return blend
