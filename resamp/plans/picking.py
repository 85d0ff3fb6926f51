"""Gathering an array's elements by a table of indices for each axis."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.plan import Plan, Planned
from resamp.core.regions import Region, size


class PickPlan(Plan):
    """Gathers ``out[i, j] = data[tables[0][i], tables[1][j]]``, and likewise for any rank.

    An index that lies outside the input gives 0.
    """

    def __init__(self, data: Array | LazyArray, tables: Sequence[Array]) -> None:
        self.in_shape, self.out_dtype, self.tables = data.shape, data.dtype, tables
        self.out_shape = tuple(map(len, tables))

    def _held(self, region: Region) -> list[Array]:
        """Each axis's indices for the region, clamped to the input."""
        lines = zip(self.tables, region, self.in_shape, strict=True)
        return [table[part].clip(0, length - 1) for table, part, length in lines]

    def source_region(self, region: Region) -> Region:
        return tuple(slice(int(held.min()), int(held.max()) + 1) for held in self._held(region))

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        return 2 * max(size(needed), size(region)) * self.out_dtype.itemsize

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        # The axes that shrink come first, so that nothing on the way is larger than both ends.
        lines = list(enumerate(self._held(region)))
        for axis, held in sorted(lines, key=lambda line: len(line[1]) > source.shape[line[0]]):
            wanted = self.tables[axis][region[axis]]
            if not np.array_equal(wanted - held.min(), np.arange(source.shape[axis])):
                source = source.take(held - held.min(), axis)
                source.swapaxes(0, axis)[held != wanted] = 0
        if out is None:
            return source
        out[...] = source
        return out


def picked(data: Array | LazyArray, tables: Sequence[Array]) -> Array | LazyArray:
    """Gather lazily by a table of indices for each axis, unless the tables change nothing."""
    is_same = all(map(np.array_equal, tables, map(np.arange, data.shape)))
    return data if is_same else Planned(data, PickPlan(data, tables))
