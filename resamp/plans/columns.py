"""The pass along the last axis: which of ``kernels.across`` is cheapest, and its tables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from resamp.arrays import Array
from resamp.plans.tables import permutations, sparse
from resamp.runtime import cpu
from resamp.runtime.records import NOTHING, Columns, Taps
from resamp.taps import AxisTaps

# Elements of a row in one strip: long enough to prefetch well, short enough to stay in the cache.
STRIP_ELEMENTS = 2048
_LONGEST_TRANSPOSED_WINDOW = 1 << 14


class Across(NamedTuple):
    """A way to resize along the last axis, with its tables."""

    kernel: tuple[object, ...] | None
    columns: Columns
    strips: Array  # a row for each records.Strip
    band_rows: int


def channel_lane_choices(lanes: int) -> tuple[int, ...]:
    return 1, 2, 3, 4, lanes, 2 * lanes


class Row(NamedTuple):
    """What the cost of a row depends on."""

    length: int
    out_length: int
    channels: int
    taps: int
    real: str

    @property
    def lanes(self) -> int:
        return cpu.target().lanes(self.real)

    @property
    def channel_lanes(self) -> int:
        """Channels in one vector of the pixelwise way."""
        return max(n for n in channel_lane_choices(self.lanes) if n <= self.channels)

    def likely_advance(self) -> int:
        step = self.length / self.out_length
        return (
            self.lanes
            if step < 0.8
            else int((self.lanes - 1) / max(step, 1)) + (self.channels == 1)
        )

    def costs(self, advance: int, converts: bool = False) -> dict[str, float]:
        """Rough cycles for one row, by each way that can do it."""
        inputs, outputs = self.length * self.channels, self.out_length * self.channels
        pixel_vectors = self.out_length * -(-self.channels // self.channel_lanes)
        per_tap = max(1.0, self.channel_lanes / self.lanes * 0.6) + (self.channels == 3) * 0.5
        costs = {"pixelwise": pixel_vectors * (self.taps * (per_tap + converts * 0.7) + 1.5)}
        if self.taps * self.channels <= _LONGEST_TRANSPOSED_WINDOW:
            per_tap = 0.8 if 1 < self.channels <= 4 else 1.6
            costs["transposed"] = (2 * inputs + outputs * (self.taps * per_tap + 4)) / self.lanes
        can_permute = self.real == "float32" and cpu.target().has("avx2")
        if can_permute and advance >= 2 and self.channels <= self.lanes:
            costs["permuted"] = outputs / advance * (1.7 * self.taps + 1)
        return costs


def _strip_edges(count: int, elements_each: float) -> Array:
    """Cut so many items into strips of nearly equal length."""
    strips = min(count, -(-int(count * elements_each) // STRIP_ELEMENTS) or 1)
    return np.arange(strips + 1) * count // strips


def _strips(low: Array, high: Array, out_each: int, out_total: int) -> Array:
    """Strips of items, each of which reads from ``low`` to ``high`` and makes so many elements."""
    read_each = (high.max() - low.min() - (high - low).max()) / len(low)
    edges = _strip_edges(len(low), max(out_each, read_each))
    first, last = edges[:-1], edges[1:]
    start, stop = np.minimum.reduceat(low, first), np.maximum.reduceat(high, first)
    out_start, out_stop = first * out_each, np.minimum(last * out_each, out_total)
    return np.stack([first, last, start, stop - start, out_start, out_stop - out_start], axis=1)


def unchanged(length: int) -> Across:
    edges = _strip_edges(length, 1)
    start, count = edges[:-1], np.diff(edges)
    strips = np.stack([start, edges[1:], start, count, start, count], axis=1)
    return Across(None, Columns(Taps(0, NOTHING, NOTHING, NOTHING), length), strips, 1)


def _trimmed(taps: AxisTaps) -> AxisTaps:
    """The same taps in the narrowest window that holds every output's."""
    used = taps.weights != 0
    full = used.shape[1]
    first, past = used.argmax(axis=1), full - used[:, ::-1].argmax(axis=1)
    width = int((past - first).max())
    if width == full:
        return taps
    first = np.minimum(first, full - width)
    weights = np.take_along_axis(taps.weights, first[:, None] + np.arange(width), axis=1)
    return AxisTaps(taps.start + first, weights)


def choose(taps: AxisTaps, row: Row, direct_type: str | None, all_finite: bool) -> Across:
    """The cheapest way for these taps.

    ``direct_type`` is the input's type if nothing needs blending first, so that the pixelwise way
    can read the input itself and save its conversion to a band.
    """
    taps = _trimmed(taps)
    row = row._replace(taps=taps.weights.shape[1])
    channels, lanes = row.channels, row.lanes

    def cheapest(advance: int) -> str:
        costs = row.costs(advance, direct_type not in (None, row.real))
        if direct_type:
            costs["pixelwise"] -= row.length * channels / lanes
        return min(costs, key=lambda way: costs[way])

    way = cheapest(min(lanes, row.likely_advance() + 1))
    if way == "permuted":
        sources = (taps.start[:, None] * channels + np.arange(channels)).ravel()
        groups = permutations(sources, lanes, 2)
        way = cheapest(groups[0] if groups else 0)
        if groups and way == "permuted":
            return _permuted(taps, row, sources, *groups)

    table = sparse(taps)
    if all_finite:  # zeros do no harm then, and equal counts keep branches predictable
        table = table._replace(counts=np.full(len(table.counts), table.indices.shape[1]))
    starts = taps.start * channels
    strips = _strips(starts, starts + row.taps * channels, channels, row.out_length * channels)
    offsets = table.indices * channels
    if way == "transposed":
        columns = Columns(table.record(row.real, offsets * cpu.target().vector_bytes), channels)
        at_once = channels if channels <= 4 else 1
        return Across(("across.transposed", row.real, at_once), columns, strips, lanes)
    kernel = ("across.pixelwise", direct_type or row.real, row.real, row.channel_lanes)
    return Across(kernel, Columns(table.record(row.real, offsets), channels), strips, 4)


def _permuted(
    taps: AxisTaps, row: Row, sources: Array, advance: int, windows: Array, outputs: Array
) -> Across:
    weights = taps.weights.astype(np.float32)[outputs // row.channels].transpose(0, 2, 1)
    sources_by_lane = sources[outputs]
    past = sources_by_lane.max(axis=1) + (row.taps - 1) * row.channels + 1
    columns = Columns(
        Taps(row.taps, NOTHING, NOTHING, weights),
        row.channels,
        advance=advance,
        windows=windows,
        picks=sources_by_lane - windows[:, None],
    )
    return Across(("across.permuted",), columns, _strips(windows, past, advance, len(sources)), 4)
