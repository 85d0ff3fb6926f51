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
from resamp.kernels.datatypes import Pointer, Vector, Zeros
from resamp.kernels.memory import load, shifted, store
from resamp.kernels.vector import multiply_add
from resamp.runtime.cpu import Target
from resamp.runtime.records import Taps


@step
def weighted_sum(
    source: Pointer, offsets: Pointer, weights: Pointer, count: int, zero: Vector
) -> Vector:
    total = zero
    tap = 0
    while tap < count:
        total = multiply_add(load(shifted(source, offsets[tap]), zero), weights[tap], total)
        tap += 1
    return total


@step
def blend_in_vectors(
    taps: Any, index: int, out: Pointer, source: Pointer, length: int, zero: Vector, lanes: int
) -> None:
    """For a row that is at least one vector long."""
    offsets = taps.offsets + index * taps.width
    weights = taps.weights + index * taps.width
    count = taps.counts[index]
    start = 0
    while start < length:
        start = min(start, length - lanes)
        store(out + start, weighted_sum(source + start, offsets, weights, count, zero))
        start += lanes


def rows(target: Target, source_type: str, out_type: str, real: str) -> Entry:
    lanes = target.lanes(real)
    wide_lanes = 4 * lanes  # four sums at once hide the latency of one
    wide, narrow, single = Zeros(real, wide_lanes), Zeros(real, lanes), Zeros(real, 1)

    @entry(Taps, int, out_type, source_type, int, real=real)
    def blend(taps: Any, index: int, out: Pointer, source: Pointer, length: int) -> None:
        if length >= wide_lanes:
            blend_in_vectors(taps, index, out, source, length, wide, wide_lanes)
        elif length >= lanes:
            blend_in_vectors(taps, index, out, source, length, narrow, lanes)
        else:
            blend_in_vectors(taps, index, out, source, length, single, 1)

    return blend
