"""NumPy's indexing for a lazy array."""

from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, region_size, whole
from resamp.pipeline import budget
from resamp.pipeline.stream import COMFORTABLE_BYTES, load
from resamp.pipeline.tiler import Tiler


def index_array(data: Array | LazyArray, index: Any) -> Any:
    """Index an array as NumPy would, computing no more of a lazy one than is needed.

    Integers and slices need only their bounding box. Any other index loads the whole array.
    """
    if not isinstance(data, LazyArray):
        return data[index]
    items = list(index if isinstance(index, tuple) else (index,))
    basic_types = (slice, int, np.integer, type(...), type(None))
    if any(isinstance(item, bool) or not isinstance(item, basic_types) for item in items):
        return load(data)[index]
    probe = np.broadcast_to(np.zeros((), data.dtype), data.shape)[index]  # NumPy's own checks
    if not probe.size:
        return probe.copy()
    region, axis = list(whole(data.shape)), 0
    for position, item in enumerate(items):
        if item is ...:
            axis = data.ndim - sum(later is not None for later in items[position + 1 :])
        elif item is not None:
            picked: Any = range(data.shape[axis])[item]
            is_scalar = isinstance(picked, int)
            low, high = sorted((picked, picked) if is_scalar else (picked[0], picked[-1]))
            region[axis] = slice(low, high + 1)
            items[position] = 0 if is_scalar else slice(None, None, picked.step)
            axis += 1
    return np.require(_read_within_budget(data, tuple(region)), requirements="W")[tuple(items)]


def _read_within_budget(data: LazyArray, region: Region) -> Array:
    """Compute a region of a lazy array, in tiles if the budget requires it."""
    if region == whole(data.shape):
        return load(data)
    tiler, result_bytes = Tiler(data), region_size(region) * data.dtype.itemsize
    least = tiler.least_memory()
    spare = (
        budget.request_allowance(result_bytes + least + tiler.overhead)
        - result_bytes
        - tiler.overhead
    )
    return tiler.fill(region, max(least, min(spare, COMFORTABLE_BYTES)))
