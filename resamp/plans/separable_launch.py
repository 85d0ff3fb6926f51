"""The tables and buffers with which ``kernels.separable`` resizes one tile."""

from typing import NamedTuple

import numpy as np

from resamp.core import taps as tapping
from resamp.core.arrays import Array
from resamp.core.dtypes import DType
from resamp.kernels import cpu
from resamp.kernels.records import Route, SeparableJob, Stage, Taps
from resamp.plans.columns import DIRECT_WAYS, Across
from resamp.plans.tables import Sparse, Tile, passing_on, sparse
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch

ROW_COST = 35  # rough cycles to start blending a row
_PREFETCH_BYTES = 3072
_ROWS_PER_BLOCK = 128  # of the input, where each block redoes its overlap with the one before


class Choices(NamedTuple):
    """What was decided for the whole array."""

    dtype: DType
    out_dtype: DType
    real: str
    blends_planes: bool
    rows_first: bool
    sums_whole_numbers: bool

    def route(self, across: Across) -> Route:
        if self.blends_planes:
            return Route.BOTH if self.rows_first else Route.PLANES_ONLY
        is_direct = across.way in DIRECT_WAYS and not self.rows_first
        return Route.NEITHER if is_direct else Route.ROWS_ONLY


class Rows(NamedTuple):
    """The rows' tables on both sides of the pass across."""

    used: Array
    before: Stage
    after: Stage
    ahead: int  # from the input rows of one fetch to those of the next


def _rows_ahead(stride: int) -> int:
    """How far to prefetch: the next row, or as many short ones as hide the memory's latency."""
    return stride * -(-_PREFETCH_BYTES // max(abs(stride), 1))


def _rows(tile: Tile, choices: Choices, across: Across, band_stride: int, ring_stride: int) -> Rows:
    real, route = choices.real, choices.route(across)
    taps = sparse(tile.taps(tile.roles.row))
    used, renumbered = _used_rows(taps)
    count, ahead = len(taps.counts), _rows_ahead(tile.row_stride)
    if route == Route.BOTH:
        before = _stage(renumbered, real, band_stride, 1)
    else:
        if choices.rows_first:
            ahead = _rows_ahead(tile.row_stride * max(1, round(len(used) / count)))
        else:
            taps = passing_on(len(used))._replace(indices=used[:, None])
        if choices.sums_whole_numbers:
            table = _whole_row_taps(tile)
        else:
            table = taps.record(real, taps.indices * tile.row_stride)
        before = Stage(table._replace(source_ahead=ahead), lowest=np.zeros_like(taps.counts))
    after = _stage(
        passing_on(count) if choices.rows_first else renumbered, real, ring_stride, across.band_rows
    )
    after = after._replace(taps=after.taps._replace(out_ahead=_rows_ahead(tile.out_row_stride)))
    return Rows(used, before, after, ahead)


def _passes(choices: Choices, across: Across) -> dict[str, int]:
    """The addresses of the passes that the job needs; only those are compiled."""
    real, route = choices.real, choices.route(across)
    fetch = (
        ["blend_bytes.rows"]
        if choices.sums_whole_numbers
        else ["blend.rows", choices.dtype.name, real, real]
    )
    return {
        "fetch": kernel(*fetch) if route != Route.NEITHER else 0,
        "mix": kernel("blend.rows", real, real, real) if route == Route.BOTH else 0,
        "across": kernel(*across.kernel) if across.kernel else 0,
        "finish": kernel("blend.rows", real, choices.out_dtype.name, real),
    }


def launch(tile: Tile, across: Across, choices: Choices) -> Launch:
    route, band_rows = choices.route(across), across.band_rows
    real_size, lanes = np.dtype(choices.real).itemsize, cpu.target().lanes(choices.real)
    source_length, out_length = (int(across.strips[:, k].max()) for k in (3, 5))
    band_stride, ring_stride = (_padded(n + lanes, real_size) for n in (source_length, out_length))
    planes, out_planes = tile.planes()
    used, before, after, ahead = _rows(tile, choices, across, band_stride, ring_stride)
    rows, others = len(after.lowest), len(out_planes) * len(across.strips)

    # Scratch memory holds the band, the deep ring, the ring, and the transposed way's columns.
    deep_at = band_rows * band_stride if across.kernel and route != Route.NEITHER else 0
    ring_at = deep_at + (before.slot_mask + 1) * before.stride
    overhang = 0 if choices.rows_first else band_rows  # a block's first band may start at any slot
    spare_at = ring_at + (after.slot_mask + 1 + overhang) * ring_stride
    columns = source_length + out_length + 2 * lanes if across.way == "transposed" else 0

    overlaps = route == Route.BOTH or not choices.rows_first
    most = int(_ROWS_PER_BLOCK * max(1, rows / len(used))) if overlaps else 4 * band_rows
    is_whole_bands = choices.rows_first or len(used) == rows
    block_rows = tile.block_rows(rows, others, band_rows if is_whole_bands else 4, most)
    passes = _passes(choices, across)
    job = SeparableJob(
        route=route,
        fetch=passes["fetch"],
        mix=passes["mix"],
        across=passes["across"],
        finish=passes["finish"],
        planes=planes.record(choices.real, planes.indices)._replace(source_ahead=ahead),
        # The pass across always reads a whole band, so the last row is listed again.
        used_rows=np.append(used, [used[-1]] * band_rows) * tile.row_stride,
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
        source_size=choices.dtype.itemsize,
        out_size=choices.out_dtype.itemsize,
        out_planes=out_planes,
        out_stride=tile.out_row_stride,
        deep_at=deep_at,
        ring_at=ring_at,
        spare_at=spare_at,
    )
    fetched = max(len(used) * planes.indices.shape[1], before.taps.offsets.size)
    blended = (
        fetched * source_length * (route != Route.NEITHER) + after.taps.offsets.size * out_length
    )
    cost = others * (1.5 * blended / lanes + ROW_COST * (rows + len(used)))
    cost += len(out_planes) * (rows if choices.rows_first else len(used)) * across.cost
    return Launch(
        kernel("separable.units"),
        job,
        units=others * job.blocks,
        cost=cost,
        scratch=spare_at + columns * lanes * real_size,
        moved=tile.moved(job.source_size, job.out_size),
    )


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
