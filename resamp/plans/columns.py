"""The pass along the last axis: which of ``kernels.across`` is cheapest, and its tables."""

from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.taps import AxisTaps
from resamp.kernels import cpu
from resamp.kernels.records import NOTHING, Columns, Taps
from resamp.plans.tables import Sparse, permutations, sparse
from resamp.runtime.cache import Variant

# Elements of a row in one strip: long enough to prefetch well, short enough to stay in the cache.
STRIP_ELEMENTS = 2048
_NARROWEST_STRIP = 512  # when there are too few rows to go round the threads
DIRECT_WAYS = ("pixelwise", "gathered")  # these can read the input itself
FETCH_COST = 1.5  # rough cycles to bring one vector into a band
_LONGEST_TRANSPOSED_WINDOW = 1 << 14


class Across(NamedTuple):
    """A way to resize along the last axis, with its tables."""

    kernel: Variant | None
    columns: Columns
    strips: Array  # a row for each records.Strip
    band_rows: int
    cost: float  # rough cycles for one row

    @property
    def way(self) -> str | None:
        return str(self.kernel[0]).removeprefix("across.") if self.kernel else None


def channel_lane_choices(lanes: int) -> tuple[int, ...]:
    return 1, 2, 3, 4, lanes, 2 * lanes


class Row(NamedTuple):
    """What the cost of a row depends on."""

    length: int
    out_length: int
    channels: int
    taps: int
    real: str
    wanted_strips: int = 1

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
            in_halves = self.lanes == 8 and self.channels <= 4 and self.length <= self.out_length
            costs["permuted"] = outputs / advance * ((1.5 if in_halves else 2.5) * self.taps + 1.5)
        if self.real == "float32" and self.channels == 1 and self.taps < self.length < 2**29:
            costs["gathered"] = outputs * ((self.taps + 1) // 2 * (1.0 + converts * 0.4) + 0.2)
        return costs


def _strip_edges(count: int, elements_each: float, wanted: int = 1) -> Array:
    """Cut so many items into strips of nearly equal length."""
    total = int(count * elements_each)
    strips = min(count, max(-(-total // STRIP_ELEMENTS), min(wanted, total // _NARROWEST_STRIP), 1))
    return np.arange(strips + 1) * count // strips


def _strips(low: Array, high: Array, out_each: int, row: Row) -> Array:
    """Strips of items, each of which reads from ``low`` to ``high`` and makes so many elements."""
    read_each = (high.max() - low.min() - (high - low).max()) / len(low)
    edges = _strip_edges(len(low), max(out_each, read_each), row.wanted_strips)
    first, last = edges[:-1], edges[1:]
    start, stop = np.minimum.reduceat(low, first), np.maximum.reduceat(high, first)
    out_start, out_stop = (
        first * out_each,
        np.minimum(last * out_each, row.out_length * row.channels),
    )
    return np.stack([first, last, start, stop - start, out_start, out_stop - out_start], axis=1)


def unchanged(length: int) -> Across:
    edges = _strip_edges(length, 1)
    start, count = edges[:-1], np.diff(edges)
    strips = np.stack([start, edges[1:], start, count, start, count], axis=1)
    return Across(None, Columns(Taps(0, NOTHING, NOTHING, NOTHING), length), strips, 1, 0)


def _in_window(taps: AxisTaps, width: int, length: int) -> AxisTaps:
    """The same taps in windows of another width, which holds them all."""
    full = taps.weights.shape[1]
    if width == full:
        return taps
    start = np.minimum(taps.start + (taps.weights != 0).argmax(axis=1), length - width)
    places = (start - taps.start)[:, None] + np.arange(width)
    weights = np.take_along_axis(taps.weights, places.clip(0, full - 1), axis=1)
    return AxisTaps(start, np.where((places >= 0) & (places < full), weights, 0))


def choose(taps: AxisTaps, row: Row, direct_type: str | None, all_finite: bool) -> Across:
    """The cheapest way for these taps.

    ``direct_type`` is the input's type if nothing needs blending first, so that a way that reads
    the input itself saves its conversion to a band.
    """
    used = taps.weights != 0
    spans = used.shape[1] - used[:, ::-1].argmax(axis=1) - used.argmax(axis=1)
    row = row._replace(taps=int(spans.max()))
    taps, channels = _in_window(taps, row.taps, row.length), row.channels

    def cheapest(advance: int) -> tuple[str, float]:
        costs = row.costs(advance, direct_type not in (None, row.real))
        saved = row.length * channels / row.lanes * FETCH_COST if direct_type else 0
        way = min(costs, key=lambda way: costs[way] - saved * (way in DIRECT_WAYS))
        return way, costs[way]

    way, cost = cheapest(min(row.lanes, row.likely_advance() + 1))
    if way == "permuted":
        sources = (taps.start[:, None] * channels + np.arange(channels)).ravel()
        groups = permutations(sources, row.lanes, 2)
        way, cost = cheapest(groups[0] if groups else 0)
        if groups and way == "permuted":
            return _permuted(taps, row, sources, groups, all_finite, cost)
    if way == "gathered":
        return _gathered(taps, row, direct_type or row.real, cost)
    return listed(sparse(taps), row, way, direct_type, all_finite, cost)


def listed(
    table: Sparse, row: Row, way: str, direct_type: str | None, all_finite: bool, cost: float
) -> Across:
    """The transposed or the pixelwise way. They take any list of taps."""
    if all_finite:  # zeros do no harm then, and equal counts keep branches predictable
        table = table._replace(counts=np.full(len(table.counts), table.indices.shape[1]))
    channels = row.channels
    offsets = table.indices * channels
    strips = _strips(offsets[:, 0], offsets.max(axis=1) + channels, channels, row)
    if way == "transposed":
        columns = Columns(table.record(row.real, offsets * cpu.target().vector_bytes), channels)
        at_once = channels if channels <= 4 else 1
        return Across(("across.transposed", row.real, at_once), columns, strips, row.lanes, cost)
    kernel = ("across.pixelwise", direct_type or row.real, row.real, row.channel_lanes)
    return Across(kernel, Columns(table.record(row.real, offsets), channels), strips, 4, cost)


def _by_lane(taps: AxisTaps, pixels: Array) -> Taps:
    """Weights as [group][tap][lane], given each lane's output pixel."""
    weights = taps.weights.astype(np.float32)[pixels].transpose(0, 2, 1)
    return Taps(weights.shape[1], NOTHING, NOTHING, weights)


def _permuted(
    taps: AxisTaps,
    row: Row,
    sources: Array,
    groups: tuple[int, Array, Array],
    all_finite: bool,
    cost: float,
) -> Across:
    advance, windows, outputs = groups
    by_lane = sources[outputs]
    past = by_lane.max(axis=1) + (row.taps - 1) * row.channels + 1
    strips = _strips(windows, past, advance, row)
    halves = by_lane.reshape(-1, 4)
    in_halves = row.lanes == 8 and bool(np.ptp(halves, axis=1).max() < 4)
    if in_halves:
        by_lane, windows = halves, halves.min(axis=1)
    picks = by_lane - windows[:, None]
    table = _by_lane(taps, outputs // row.channels)
    columns = Columns(table, row.channels, advance=advance, windows=windows, picks=picks)
    # Enlarging is the common case, and gets kernels of its own.
    is_enlarging = in_halves or (row.lanes != 8 and row.length <= row.out_length)
    options = (
        (in_halves, row.taps, all_finite)
        if is_enlarging and row.taps in (2, 4)
        else (in_halves, 0, False)
    )
    return Across(("across.permuted", *options), columns, strips, 4, cost)


def _gathered(taps: AxisTaps, row: Row, source_type: str, cost: float) -> Across:
    width = row.taps + row.taps % 2
    taps = _in_window(taps, width, row.length)
    outputs = np.arange(-(-row.out_length // row.lanes) * row.lanes).reshape(-1, row.lanes)
    outputs = np.minimum(outputs, row.out_length - 1)
    starts, size = (
        taps.start[outputs],
        2 if source_type == "bfloat16" else np.dtype(source_type).itemsize,
    )
    columns = Columns(_by_lane(taps, outputs), 1, picks=starts * size)
    strips = _strips(starts.min(axis=1), starts.max(axis=1) + width, row.lanes, row)
    return Across(("across.gathered", source_type), columns, strips, 4, cost)
