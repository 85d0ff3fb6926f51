"""Weighted sums of whole rows: the pass along every axis but the last.

    source + offsets[0]   a a a a a a a a a a a   × weights[0]
    source + offsets[1]   b b b b b b b b b b b   × weights[1]
    out                   [ wide  ][ wide  ]
                                      [ wide  ]   the last vector steps back to end with the row

Each factory gives ``blend(taps, index, out, source, length)``, which writes ``length`` elements of
row ``index`` of the table.
"""

from __future__ import annotations

from typing import Any

from resamp.kernels.compiler import Entry, entry, step
from resamp.kernels.datatypes import LINE, Pointer, Vector, Zeros, storage_size
from resamp.kernels.memory import load, prefetch, shifted, store
from resamp.kernels.vector import multiply_add
from resamp.runtime.cpu import Target
from resamp.runtime.records import Taps


def rows(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    lanes = target.lanes(real)
    wide_lanes = 4 * lanes  # four sums at once hide the latency of one
    wide, narrow, single = Zeros(real, wide_lanes), Zeros(real, lanes), Zeros(real, 1)
    source_lines, out_lines = (
        -(-wide_lanes * storage_size(element) // LINE) for element in (source_type, out_type)
    )

    @step
    def in_vectors(
        taps: Any, index: int, out: Pointer, source: Pointer, length: int, zero: Vector, count: int
    ) -> None:
        """For a row that is at least one vector of ``count`` lanes long."""
        offsets = taps.offsets + index * taps.width
        weights = taps.weights + index * taps.width
        used = taps.counts[index]
        start = 0
        while start < length:
            start = min(start, length - count)
            total = zero
            tap = 0
            while tap < used:
                values = shifted(source + start, offsets[tap])
                total = multiply_add(load(values, zero), weights[tap], total)
                tap += 1
            for line in range(source_lines):
                prefetch(
                    shifted(source + start, offsets[used - 1] + taps.source_ahead + line * LINE)
                )
            for line in range(out_lines):
                prefetch(shifted(out + start, taps.out_ahead + line * LINE))
            store(out + start, total)
            start += count

    @entry(Taps, int, out_type, source_type, int, real=real, unrolled=True)
    def blend(taps: Any, index: int, out: Pointer, source: Pointer, length: int) -> None:
        if length >= wide_lanes:
            in_vectors(taps, index, out, source, length, wide, wide_lanes)
        elif length >= lanes:
            in_vectors(taps, index, out, source, length, narrow, lanes)
        else:
            in_vectors(taps, index, out, source, length, single, 1)

    return blend
