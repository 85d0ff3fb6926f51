"""NumPy's indexing for a lazy array."""

from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, size, whole
from resamp.pipeline import budget
from resamp.pipeline.stream import COMFORTABLE, load
from resamp.pipeline.tiler import Tiler


def indexed(data: Array | LazyArray, index: Any) -> Any:
    """Numbers and slices need only the box that holds them; any other index needs everything."""
    if not isinstance(data, LazyArray):
        return data[index]
    items = list(index if isinstance(index, tuple) else (index,))
    simple = (slice, int, np.integer, type(...), type(None))
    if any(isinstance(item, bool) or not isinstance(item, simple) for item in items):
        return load(data)[index]
    nothing = np.broadcast_to(np.zeros((), data.dtype), data.shape)[index]  # NumPy's own checks
    if not nothing.size:
        return nothing.copy()
    region, axis = list(whole(data.shape)), 0
    for place, item in enumerate(items):
        if item is ...:
            axis = data.ndim - sum(later is not None for later in items[place + 1 :])
        elif item is not None:
            picked: Any = range(data.shape[axis])[item]
            is_one = isinstance(picked, int)
            low, high = sorted((picked, picked) if is_one else (picked[0], picked[-1]))
            region[axis] = slice(low, high + 1)
            items[place] = 0 if is_one else slice(None, None, picked.step)
            axis += 1
    return np.require(_region_values(data, tuple(region)), requirements="W")[tuple(items)]


def _region_values(data: LazyArray, region: Region) -> Array:
    if region == whole(data.shape):
        return load(data)
    chain, held = Tiler(data), size(region) * data.dtype.itemsize
    least = chain.least_memory()
    spare = budget.allowance(held + least + chain.overhead) - held - chain.overhead
    return chain.fill(region, max(least, min(spare, COMFORTABLE)))
