"""Wraps other libraries' arrays, such as Zarr's and Dask's, so that the tiler can read them."""

import math
import os
from typing import Any

import numpy as np

from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.dtypes import native_dtype
from resamp.core.errors import ResampError
from resamp.core.regions import Region


def as_data(values: Any) -> Data:
    """Convert an array-like to data in native byte order. A chunked array stays lazy."""
    if (type(values) is np.ndarray and values.dtype.isnative) or isinstance(values, LazyArray):
        return values
    if hasattr(values, "dims"):  # An xarray object wraps a NumPy, Dask or Zarr array.
        values = values.data
    if hasattr(values, "chunks"):  # It may not fit in memory, so it is read block by block.
        return _ChunkedArray(values)
    if hasattr(values, "filled") and np.any(values.mask):
        raise ResampError("the array's mask would be lost: say what is to be there, with .filled()")
    data = np.asarray(values)
    return data.astype(native_dtype(data.dtype), copy=False)


class _ChunkedArray(LazyArray):
    """A lazy view of another library's chunked array, such as Zarr's or Dask's."""

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape)):
            raise ResampError("the Dask array's shape is unknown: call its compute_chunk_sizes()")
        self.array, self.shape, self.dtype = array, tuple(array.shape), native_dtype(array.dtype)
        self.is_portable = not hasattr(array, "__dask_graph__")
        self.chunks = array.chunks if self.is_portable else getattr(array, "chunksize", None)

    def stamp(self) -> bytes:
        """Return random bytes, so that no job resumes: we cannot tell if the files have changed."""
        return os.urandom(16)

    def footprint(self, region: Region) -> int:
        """Count a read twice, since its chunks are in memory as well as their concatenation."""
        return 2 * super().footprint(region)

    def read(self, region: Region) -> Array:
        return np.asarray(self.array[region], self.dtype)
