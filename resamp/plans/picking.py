"""Gathering an array's elements by a table of indices for each axis."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import Region, region_size


class GatherPlan(Plan):
    """Gathers ``out[i, j] = data[tables[0][i], tables[1][j]]``, and likewise for any rank.

    An index that lies outside the input gives 0.
    """

    def __init__(self, data: Array | LazyArray, tables: Sequence[Array]) -> None:
        self.in_shape, self.out_dtype, self.tables = data.shape, data.dtype, tables
        self.out_shape = tuple(map(len, tables))

    def _clamped_indices(self, region: Region) -> list[Array]:
        """Each axis's indices for the region, clamped to the input."""
        by_axis = zip(self.tables, region, self.in_shape, strict=True)
        return [table[part].clip(0, length - 1) for table, part, length in by_axis]

    def source_region(self, region: Region) -> Region:
        return tuple(
            slice(int(indices.min()), int(indices.max()) + 1)
            for indices in self._clamped_indices(region)
        )

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        return 2 * max(region_size(needed), region_size(region)) * self.out_dtype.itemsize

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        # The axes that shrink come first, so that nothing on the way is larger than both ends.
        by_axis = list(enumerate(self._clamped_indices(region)))
        for axis, clamped in sorted(
            by_axis, key=lambda entry: len(entry[1]) > source.shape[entry[0]]
        ):
            wanted = self.tables[axis][region[axis]]
            if not np.array_equal(wanted - clamped.min(), np.arange(source.shape[axis])):
                source = source.take(clamped - clamped.min(), axis)
                source.swapaxes(0, axis)[clamped != wanted] = 0
        if out is None:
            return source
        out[...] = source
        return out


def gather_by_indices(data: Array | LazyArray, tables: Sequence[Array]) -> Array | LazyArray:
    """Gather lazily by a table of indices for each axis, unless the tables change nothing."""
    is_same = all(map(np.array_equal, tables, map(np.arange, data.shape)))
    return data if is_same else PlannedArray(data, GatherPlan(data, tables))
