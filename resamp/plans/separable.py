"""Planning linear and cubic resizing for ``kernels.separable``."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from resamp import taps as tapping
from resamp.arrays import Array
from resamp.dtypes import DType, real_for
from resamp.plans import columns
from resamp.plans.tables import Roles, Sparse, Tile, assign_roles, folded_roles, passing_on, sparse
from resamp.runtime import cpu
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch
from resamp.runtime.records import Route, SeparableJob, Stage, Taps
from resamp.spec import AxisMap, ResizeSpec

# Past these, float32's rounding errors could add up to more than the accuracy promised.
_MOST_SINGLE_TAPS = 600
_LARGEST_SINGLE_CUBIC_A = 4
_ROW_COST = 35  # rough cycles to start blending a row


class Separable:
    """The choices that decide a result's bits. They are made once, for the whole array."""

    def __init__(
        self, maps: Sequence[AxisMap], spec: ResizeSpec, dtype: DType, out_dtype: DType
    ) -> None:
        self.roles = roles = assign_roles(maps)
        self.dtype = dtype
        counts = [tapping.tap_count(axis, spec) for axis in maps]
        plane_taps = math.prod(counts[axis] for axis in roles.planes)
        needs_double = (
            max(*counts, plane_taps) > _MOST_SINGLE_TAPS
            or (spec.mode == "cubic" and abs(spec.cubic_coeff_a) > _LARGEST_SINGLE_CUBIC_A)
            or spec.convention.adjust_weights
        )
        self.real = "float64" if needs_double else real_for(dtype, out_dtype)
        # Any other type is converted from the unrounded sums.
        self.out_dtype = dtype if out_dtype == dtype else np.dtype(self.real)
        self.blends_planes = any(not maps[axis].untouched for axis in roles.planes)
        self.rows_first, cost = self._order_of_passes(maps, counts)
        if (folded := folded_roles(maps, roles)) and self._folded_cost(maps, folded, counts) < cost:
            self.roles, self.rows_first = folded, False
        self.sums_whole_numbers = self._has_whole_row_weights(maps, spec, counts)
        self.path = "separable"

    def _line(
        self, maps: Sequence[AxisMap], counts: list[int], first: int, last: int
    ) -> columns.Row:
        """The row that the axes from first to last make."""
        axes = maps[first : last + 1]
        return columns.Row(
            length=math.prod(axis.length for axis in axes),
            out_length=math.prod(axis.out_length for axis in axes),
            channels=math.prod(axis.length for axis in maps[last + 1 :]),
            taps=math.prod(counts[first : last + 1]),
            real=self.real,
        )

    def _order_of_passes(self, maps: Sequence[AxisMap], counts: list[int]) -> tuple[bool, float]:
        """Whether it is cheaper to blend the rows first, and the rough cycles for a plane."""
        row, column = self.roles.row, self.roles.column
        if row is None or maps[row].untouched:
            return False, 0
        if column is None:
            return not self.blends_planes and maps[row].out_length <= maps[row].length, 0
        line, converts = self._line(maps, counts, column, column), self.dtype.name != self.real
        fetch = _vectors(line.length * line.channels, line.lanes) * (1.0 if converts else 0.7)
        finish = _vectors(line.out_length * line.channels, line.lanes) * 0.7
        across = min(line.costs(line.likely_advance()).values())
        alone = fetch * columns.FETCH_COST + _ROW_COST + across
        if not self.blends_planes:
            direct = line.costs(0, converts)
            alone = min(alone, *(direct.get(way, alone) for way in columns.DIRECT_WAYS))
        rows, taps = maps[row].out_length, counts[row]
        used = min(maps[row].length, rows * taps)
        rows_first = rows * ((taps + 0.5) * fetch + across + 1.5 * finish + 2 * _ROW_COST)
        if self.blends_planes:
            rows_first += used * fetch * columns.FETCH_COST
        rows_last = used * alone + rows * ((taps + 0.5) * finish + _ROW_COST)
        return rows_first <= rows_last, min(rows_first, rows_last)

    def _folded_cost(self, maps: Sequence[AxisMap], roles: Roles, counts: list[int]) -> float:
        line = self._line(maps, counts, roles.packed, roles.packed + 1)
        if line.taps > _MOST_SINGLE_TAPS:
            return math.inf
        copying = (line.length + line.out_length) * line.channels / line.lanes * columns.FETCH_COST
        return line.costs(0)["transposed"] + copying if "transposed" in line.costs(0) else math.inf

    def _has_whole_row_weights(
        self, maps: Sequence[AxisMap], spec: ResizeSpec, counts: list[int]
    ) -> bool:
        row = self.roles.row
        if row is None or not self.rows_first or self.blends_planes:
            return False
        if (self.dtype.name, self.real) != ("uint8", "float32") or not cpu.target().has("avx2"):
            return False
        axis = maps[row]
        if axis.out_length * counts[row] > 1 << 18 or not tapping.whole_multiplier(axis, spec):
            return False
        numbers = np.abs(tapping.whole_taps(axis, spec, 0, axis.out_length).weights)
        return bool(numbers.max() < 2**15 and numbers.sum(axis=1).max() * 255 < 2**31)

    def across(self, tile: Tile) -> columns.Across:
        if self.roles.column is None:
            return columns.unchanged(tile.channels)
        row = columns.Row(tile.source_columns, tile.out_columns, tile.channels, 0, self.real)
        all_finite = self.dtype.kind in "iu"
        if self.roles.folded:
            taps = tile.column_taps()
            cost = row._replace(taps=taps.indices.shape[1]).costs(0)["transposed"]
            return columns.listed(taps, row, "transposed", None, all_finite, cost)
        direct_type = None if self.rows_first or self.blends_planes else self.dtype.name
        return columns.choose(tile.taps(self.roles.column), row, direct_type, all_finite)

    def route(self, across: columns.Across) -> Route:
        if self.blends_planes:
            return Route.BOTH if self.rows_first else Route.PLANES_ONLY
        is_direct = across.way in columns.DIRECT_WAYS and not self.rows_first
        return Route.NEITHER if is_direct else Route.ROWS_ONLY

    def launch(self, tile: Tile) -> Launch:
        real, real_size = self.real, np.dtype(self.real).itemsize
        lanes = cpu.target().lanes(real)
        across = self.across(tile)
        route, band_rows = self.route(across), across.band_rows
        planes, out_planes = tile.planes()
        source_length, out_length = (int(across.strips[:, k].max()) for k in (3, 5))
        band_stride = _padded(source_length + lanes, real_size)
        ring_stride = _padded(out_length + lanes, real_size)

        row_taps = sparse(tile.taps(self.roles.row))
        rows = len(row_taps.counts)
        used, renumbered = _used_rows(row_taps)
        # The pass across always reads a whole band, so the last rows are listed again.
        used_rows = np.append(used, [used[-1]] * band_rows) * tile.row_stride
        fetch = ("blend.rows", self.dtype.name, real, real)
        if route == Route.BOTH:
            before = _stage(renumbered, real, band_stride, 1)
        elif self.sums_whole_numbers:
            fetch, before = ("blend_bytes.rows",), _unringed(_whole_row_taps(tile), rows)
        else:
            taps = row_taps if self.rows_first else passing_on(len(used))
            offsets = (taps.indices if self.rows_first else used[:, None]) * tile.row_stride
            before = _unringed(taps.record(real, offsets), len(taps.counts))
        after = _stage(
            passing_on(rows) if self.rows_first else renumbered, real, ring_stride, band_rows
        )

        step = (
            max(1, round(len(used) / rows)) if route == Route.ROWS_ONLY and self.rows_first else 1
        )
        ahead = step * tile.row_stride
        if route != Route.BOTH:
            before = before._replace(taps=before.taps._replace(source_ahead=ahead))
        after = after._replace(taps=after.taps._replace(out_ahead=tile.out_row_stride))

        has_band = across.kernel and route != Route.NEITHER
        deep_at = band_rows * band_stride if has_band else 0
        ring_at = deep_at + (before.slot_mask + 1) * before.stride
        spare_at = ring_at + (after.slot_mask + 1 + band_rows * (not self.rows_first)) * ring_stride
        transposes = across.way == "transposed"
        spare = (source_length + out_length + 2 * lanes) * lanes * real_size if transposes else 0

        others = len(out_planes) * len(across.strips)
        shares_rows = route == Route.BOTH or not self.rows_first  # blocks then redo their overlap
        most = int(128 * max(1, rows / len(used))) if shares_rows else band_rows * 4
        block_rows = tile.block_rows(rows, others, band_rows if self.rows_first else 4, most)
        job = SeparableJob(
            route=route,
            fetch=kernel(*fetch) if route != Route.NEITHER else 0,
            mix=kernel("blend.rows", real, real, real) if route == Route.BOTH else 0,
            across=kernel(*across.kernel) if across.kernel else 0,
            finish=kernel("blend.rows", real, self.out_dtype.name, real),
            planes=planes.record(real, planes.indices)._replace(source_ahead=ahead),
            used_rows=used_rows,
            before=before,
            columns=across.columns._replace(out_stride=ring_stride // real_size),
            after=after,
            strips=across.strips,
            strip_count=len(across.strips),
            rows=rows,
            block_rows=block_rows,
            blocks=-(-rows // block_rows),
            band_rows=band_rows,
            band_offsets=np.arange(band_rows + 1) * band_stride,
            source_size=self.dtype.itemsize,
            out_size=self.out_dtype.itemsize,
            out_planes=out_planes,
            out_stride=tile.out_row_stride,
            deep_at=deep_at,
            ring_at=ring_at,
            spare_at=spare_at,
        )
        read = (
            0
            if route == Route.NEITHER
            else max(len(used) * planes.indices.shape[1], before.taps.offsets.size)
        )
        blended = read * source_length + after.taps.offsets.size * out_length
        middle_rows = rows if self.rows_first else len(used)
        cost = others * (1.5 * blended / lanes + _ROW_COST * (rows + len(used)))
        cost += len(out_planes) * middle_rows * across.cost
        moved = tile.moved(job.source_size, job.out_size)
        return Launch(
            kernel("separable.units"), job, others * job.blocks, cost, spare_at + spare, moved
        )


def _vectors(length: int, lanes: int) -> float:
    """The steps that blending a row takes. One shorter than a vector goes element by element."""
    return length / lanes if length >= lanes else length


def _padded(length: int, size: int) -> int:
    """A row's stride: an odd number of cache lines, so that rows do not compete for cache sets."""
    return (-(-length * size // 64) | 1) * 64


def _used_rows(taps: Sparse) -> tuple[Array, Sparse]:
    """The input rows that have weight, in the order of need, and the taps counted among them."""
    is_used = np.zeros(taps.indices.max() + 1, bool)
    is_used[taps.indices] = True
    used, places = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[taps.indices]
    if places[0].sum() > places[-1].sum():  # a crop that flips the axis
        used, places = used[::-1], len(used) - 1 - places
    return used, taps._replace(indices=places)


def _stage(taps: Sparse, real: str, stride: int, band_rows: int) -> Stage:
    """Taps into a ring with room for any output's rows, though they arrive in bands."""
    lowest = np.minimum.accumulate(taps.indices.min(axis=1)[::-1])[::-1]
    highest = np.maximum.accumulate(taps.indices.max(axis=1))
    slot_mask = (1 << int((highest - lowest).max() + band_rows - 1).bit_length()) - 1
    record = taps.record(real, (taps.indices & slot_mask) * stride)
    return Stage(record, lowest, highest, slot_mask, stride)


def _unringed(taps: Taps, count: int) -> Stage:
    return Stage(taps, lowest=np.zeros(count, np.int64))


def _whole_row_taps(tile: Tile) -> Taps:
    """The rows' taps as ``kernels.blend_bytes`` wants them: in pairs, after their unit."""
    axis = tile.roles.row
    assert axis is not None
    part = tile.region[axis]
    counts, indices, numbers = sparse(
        tapping.whole_taps(tile.maps[axis], tile.spec, part.start, part.stop)
    )
    width = indices.shape[1] + 1
    offsets = np.append(indices, indices[:, :1], axis=1) - tile.source_region[axis].start
    words = np.zeros((len(counts), width), np.float32)
    words[:, 0] = 1 / numbers.sum(axis=1)
    words.view(np.int16)[:, 2 : 1 + width] = numbers
    return Taps(width, counts, offsets * tile.row_stride, words)
