"""Random access to an array with a vector at each grid point, whatever the layout of its file."""

from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.errors import ResampError
from resamp.core.forks import ProcessLock
from resamp.core.regions import Region
from resamp.pipeline import budget, machine
from resamp.pipeline.rawfile import Spool
from resamp.pipeline.stream import iter_blocks, load

# An array is held in memory if it takes at most 1/16 of an explicit budget. Without a budget, one
# that is costly to decode may take 1/4 of the available memory.
_BUDGET_DIVISOR, _AVAILABLE_DIVISOR = 16, 4


class ArrayCache:
    """Keeps an array where any region of it is cheap to read.

    On first use a small array is loaded into memory. A large one stays in its file, or is spooled
    to a temporary file if its own can only be read in sequence.
    """

    def __init__(self, data: Array | LazyArray) -> None:
        self.data = data
        self._prepared: Array | LazyArray | None = None
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,)

    def get(self) -> Array | LazyArray:
        """Return the array in a form that allows random access, which is prepared on first use."""
        with self._lock:
            if self._prepared is None:
                self._prepared = self._prepare(self.data)
            return self._prepared

    def load(self) -> Array:
        """Load the whole array into memory, and keep it there."""
        self.get()
        with self._lock:
            assert self._prepared is not None
            self._prepared = values = load(self._prepared)
            return values

    @staticmethod
    def memory_limit(data: LazyArray) -> int:
        """Return the most bytes of this array that are worth holding in memory."""
        if limit := budget.user_limit():
            return limit // _BUDGET_DIVISOR
        needs_decoding = data.sequential or data.chunks or data.overhead
        return (
            machine.available_bytes() // _AVAILABLE_DIVISOR
            if needs_decoding
            else budget.SMALL_JOB_BYTES
        )

    def _prepare(self, data: Array | LazyArray) -> Array | LazyArray:
        """Load the array, spool it, or leave it in its file."""
        if not isinstance(data, LazyArray):
            return data
        if data.nbytes <= self.memory_limit(data):
            return load(data)
        if not data.sequential:
            return data
        spool = Spool(data.shape, data.dtype)
        for _, block in iter_blocks(data):
            spool.append(block)
        return spool


class VectorArray(LazyArray):
    """A view of a stored array as (*spatial, components), in float32 or float64.

    Any other axis is either the batch, of which the view shows ``item``, or has length 1.
    """

    def __init__(
        self, stored: ArrayCache, spatial: tuple[int, ...], component: int, item: int = 0
    ) -> None:
        self.stored, self.spatial, self.item = stored, spatial, item
        self.order = (*spatial, component)
        data = stored.data
        if data.dtype.kind not in "iuf":
            raise ResampError(f"coordinates must be real numbers, but these are {data.dtype}")
        self.shape = tuple(data.shape[axis] for axis in self.order)
        self.dtype = np.result_type(data.dtype, np.float32)

    def read(self, region: Region) -> Array:
        return self.read_stored(region).astype(self.dtype, copy=False)

    def read_stored(self, region: Region) -> Array:
        """Read a region without converting it from its stored dtype."""
        parts = dict(zip(self.order, region, strict=True))
        batch = slice(self.item, self.item + 1)
        data = self.stored.get()
        return self._to_view_order(
            read_region(data, tuple(parts.get(k, batch) for k in range(data.ndim)))
        )

    def load(self) -> Array:
        """Load the whole of an array that has no batch. This is refused if it does not fit."""
        return self._to_view_order(self.stored.load())

    def _to_view_order(self, values: Array) -> Array:
        """Put the axes in the order of the view, and drop the others."""
        rank = len(self.order)
        return np.moveaxis(values, self.order, range(-rank, 0))[(0,) * (values.ndim - rank)]
