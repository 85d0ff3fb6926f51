"""Other libraries' arrays, such as Zarr's and Dask's, as data that the tiler can read."""

import math
import os
from typing import Any

import numpy as np

from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.dtypes import native
from resamp.core.errors import ResampError
from resamp.core.regions import Region


def as_data(values: Any) -> Data:
    """The values in native byte order. An array in chunks stays lazy."""
    if (type(values) is np.ndarray and values.dtype.isnative) or isinstance(values, LazyArray):
        return values
    if hasattr(values, "dims"):  # xarray's wraps an array of NumPy, Dask or Zarr.
        values = values.data
    if hasattr(values, "chunks"):  # It may not fit in memory, so it goes block by block.
        return _ChunkedArray(values)
    if hasattr(values, "filled") and np.any(values.mask):
        raise ResampError("the array's mask would be lost: say what is to be there, with .filled()")
    data = np.asarray(values)
    return data.astype(native(data.dtype), copy=False)


class _ChunkedArray(LazyArray):
    """Another library's array, such as Zarr's or Dask's."""

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape)):
            raise ResampError("the Dask array's shape is unknown: call its compute_chunk_sizes()")
        self.array, self.shape, self.dtype = array, tuple(array.shape), native(array.dtype)
        self.is_portable = not hasattr(array, "__dask_graph__")
        self.chunks = array.chunks if self.is_portable else getattr(array, "chunksize", None)

    def stamp(self) -> bytes:
        """Nothing tells whether the files behind it have changed, so no job on it resumes."""
        return os.urandom(16)

    def footprint(self, region: Region) -> int:
        """The region's chunks are held as well as their concatenation."""
        return 2 * super().footprint(region)

    def read(self, region: Region) -> Array:
        return np.asarray(self.array[region], self.dtype)
