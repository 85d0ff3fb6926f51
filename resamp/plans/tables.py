"""Seeing a tile of any rank as planes of rows of pixels, and its taps as offsets into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.regions import Region, extent
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.core.taps import AxisTaps, axis_taps
from resamp.kernels.records import Taps

MOST_CHANNELS = 128  # a larger pixel is better treated as a row of its own
UNITS_PER_THREAD = 8
_LARGEST_FOLDED_PLANE = 8192


class Roles(NamedTuple):
    """The part that each axis plays. Axes from ``packed`` on must be contiguous in memory.

    The axes after ``column`` are a pixel's channels. With no column axis, a row is one long pixel.
    The column axis may be ``folded`` together with the one before it: a plane is then a row.
    """

    planes: tuple[int, ...]
    row: int | None
    column: int | None
    packed: int
    folded: bool = False


def assign_roles(maps: Sequence[AxisMap], element_size: int = 1) -> Roles:
    touched = [axis for axis, line in enumerate(maps) if not line.untouched]
    last = touched[-1]
    if math.prod(line.length for line in maps[last + 1 :]) * element_size > MOST_CHANNELS:
        return Roles(tuple(range(last)), last, None, last + 1)
    row = touched[-2] if len(touched) > 1 else _best_row(maps, last)
    return Roles(tuple(axis for axis in range(last) if axis != row), row, last, last)


def _best_row(maps: Sequence[AxisMap], before: int) -> int | None:
    """Of axes that do not change: the last one that is not short."""
    return max(range(before), key=lambda axis: (maps[axis].length >= 8, axis), default=None)


def folded_roles(maps: Sequence[AxisMap], roles: Roles) -> Roles | None:
    """Roles for many small planes, such as feature maps, whose rows are too short for vectors."""
    if roles.column is None or roles.row != roles.column - 1:
        return None
    plane = maps[roles.row :]
    size = max(math.prod(a.length for a in plane), math.prod(a.out_length for a in plane))
    row = _best_row(maps, roles.row)
    if row is None or maps[row].length < 8 or size > _LARGEST_FOLDED_PLANE:
        return None
    if not all(axis.untouched for axis in maps[: roles.row]):
        return None
    planes = tuple(axis for axis in range(roles.row) if axis != row)
    return Roles(planes, row, roles.column, roles.row, folded=True)


class Sparse(NamedTuple):
    """Taps without those of weight zero. Unused places repeat the first index, at weight zero."""

    counts: Array
    indices: Array
    weights: Array

    def record(self, real: str, offsets: Array) -> Taps:
        return Taps(self.indices.shape[1], self.counts, offsets, self.weights.astype(real))


def without_zeros(indices: Array, weights: Array) -> Sparse:
    used = weights != 0
    if used.all():
        return Sparse(np.full(len(weights), weights.shape[1]), indices, weights)
    counts = used.sum(axis=1)
    kept = np.arange(counts.max()) < counts[:, None]
    packed_indices = np.zeros(kept.shape, np.int64)
    packed_weights = np.zeros(kept.shape, weights.dtype)
    packed_indices[kept], packed_weights[kept] = indices[used], weights[used]
    return Sparse(counts, np.where(kept, packed_indices, packed_indices[:, :1]), packed_weights)


def sparse(taps: AxisTaps) -> Sparse:
    return without_zeros(taps.start[:, None] + np.arange(taps.weights.shape[1]), taps.weights)


def _product(
    offsets: Array, weights: Array, inner_offsets: Array, inner_weights: Array
) -> tuple[Array, Array]:
    """The taps of two axes together, with the outputs in C order."""
    count = len(offsets) * len(inner_offsets)
    return (
        (offsets[:, None, :, None] + inner_offsets[:, None]).reshape(count, -1),
        (weights[:, None, :, None] * inner_weights[:, None]).reshape(count, -1),
    )


def passing_on(count: int) -> Sparse:
    return Sparse(np.ones(count, np.int64), np.arange(count)[:, None], np.ones((count, 1)))


@dataclass(frozen=True)
class Tile:
    """A region of the output and its source region, as they lie in memory."""

    maps: Sequence[AxisMap]
    spec: ResizeSpec
    roles: Roles
    region: Region
    source_region: Region
    source_strides: tuple[int, ...]
    out_strides: tuple[int, ...]
    threads: int

    def taps(self, axis: int | None) -> AxisTaps:
        """An axis's taps, counted from the start of the source region."""
        if axis is None:
            return AxisTaps(np.zeros(1, np.int64), np.ones((1, 1)))
        part = self.region[axis]
        start, weights = axis_taps(self.maps[axis], self.spec, part.start, part.stop)
        return AxisTaps(start - self.source_region[axis].start, weights)

    def column_taps(self) -> Sparse:
        """The taps along a row, in pixels."""
        taps = sparse(self.taps(self.roles.column))
        if not self.roles.folded:
            return taps
        outer, width = (
            sparse(self.taps(self.roles.packed)),
            extent(self.source_region)[self.roles.packed + 1],
        )
        return without_zeros(
            *_product(outer.indices * width, outer.weights, taps.indices, taps.weights)
        )

    @property
    def _first_channel_axis(self) -> int:
        return self.roles.packed if self.roles.column is None else self.roles.column + 1

    @property
    def channels(self) -> int:
        return math.prod(extent(self.region[self._first_channel_axis :]))

    @property
    def source_columns(self) -> int:
        return math.prod(extent(self.source_region[self.roles.packed : self._first_channel_axis]))

    @property
    def out_columns(self) -> int:
        return math.prod(extent(self.region[self.roles.packed : self._first_channel_axis]))

    @property
    def row_stride(self) -> int:
        return 0 if self.roles.row is None else self.source_strides[self.roles.row]

    @property
    def out_row_stride(self) -> int:
        return 0 if self.roles.row is None else self.out_strides[self.roles.row]

    def moved(self, source_size: int, out_size: int) -> int:
        """Bytes of input plus output."""
        return (
            math.prod(extent(self.source_region)) * source_size
            + math.prod(extent(self.region)) * out_size
        )

    def planes(self) -> tuple[Sparse, Array]:
        """Each output plane's taps, whose indices are byte offsets, and its own offset."""
        offsets, weights = np.zeros((1, 1), np.int64), np.ones((1, 1))
        out_offsets = np.zeros(1, np.int64)
        for axis in self.roles.planes:
            if self.maps[axis].length == self.maps[axis].out_length == 1:
                continue
            taps = sparse(self.taps(axis))
            steps = taps.indices * self.source_strides[axis]
            offsets, weights = _product(offsets, weights, steps, taps.weights)
            out_steps = np.arange(len(taps.counts)) * self.out_strides[axis]
            out_offsets = (out_offsets[:, None] + out_steps).ravel()
        return without_zeros(offsets, weights), out_offsets

    def block_rows(self, rows: int, others: int, least: int, most: int) -> int:
        """Rows in a unit of work: a multiple of ``least`` that leaves each thread several units,
        given how many ``others`` (planes × strips) there are."""
        wanted = 1 if self.threads == 1 else UNITS_PER_THREAD * self.threads
        blocks = max(-(-rows // most), -(-wanted // others))
        return -(-rows // (blocks * least)) * least


def permutations(sources: Array, lanes: int, least_advance: int) -> tuple[int, Array, Array] | None:
    """Cut outputs into equal groups whose sources lie within one vector, as large as they can be.

    Returns the groups' size, each one's first source, and each of its lanes' output. Lanes past a
    group's end repeat its last output.
    """
    for advance in range(lanes, least_advance - 1, -1):
        starts = np.arange(0, len(sources), advance)
        windows = np.minimum.reduceat(sources, starts)
        if (np.maximum.reduceat(sources, starts) - windows).max() < lanes:
            outputs = starts[:, None] + np.minimum(np.arange(lanes), advance - 1)
            return advance, windows, np.minimum(outputs, len(sources) - 1)
    return None
