"""Arrays whose values are read, or computed, a region at a time."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from resamp.core.regions import Region, overlap, region_shape, relative_to, whole

Array = NDArray[Any]

# Copies of a chunk that exist while it is read: as stored, decoded, and reordered.
_CHUNK_COPIES = 3


class LazyArray:
    """The base class of arrays whose values are read or computed on demand, by region.

    ``np.asarray`` loads all of one. An instance must be small when pickled, so that it can be sent
    to a cluster's workers.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The smallest block that a read decodes, such as a TIFF strip or a Zarr chunk. None if any
    # region is cheap to read.
    chunks: tuple[int, ...] | None = None
    # True if seeking back means decoding from the start, as in a gzip stream. Such an array should
    # be read in C order.
    sequential: bool = False
    # The bytes that a read holds whatever its region, such as a picture that is decoded whole.
    overhead: int = 0
    # The file, folder or URL that is read; and, if the array spans several files, all of them.
    path: str = ""
    paths: Sequence[str] = ()
    # False if another process could not read the values from a pickled copy of this object.
    is_portable: bool = True
    # True if ``read`` also takes ``out``, a C-order array to fill, so that tiles can share a
    # buffer.
    supports_out: bool = False
    # True if any read decodes the whole array, so that asking for all of it costs nothing more.
    is_decoded_whole: bool = False
    # Its overviews, the largest first. Each is a ``core.levels.Level``.
    levels: Sequence[Any] = ()

    @abstractmethod
    def read(self, region: Region) -> Array:
        """Read the region's values, in native byte order. The caller must not change them."""

    def footprint(self, region: Region) -> int:
        """Return the peak bytes that reading the region holds, not counting ``overhead``.

        By default this is the result, plus one chunk as it is stored, decoded and reordered.
        """
        decoding = (
            _CHUNK_COPIES * math.prod(self.chunks) if self.chunks and not self.overhead else 0
        )
        return (math.prod(region_shape(region)) + decoding) * self.dtype.itemsize

    def stamp(self) -> bytes | None:
        """Return bytes that change when the values do, for a job's fingerprint.

        None means that the sizes and times of the array's files are enough to tell.
        """
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.read(whole(self.shape)), dtype=dtype, copy=copy or None)


# An image's values, in memory or lazy.
Data = Array | LazyArray


def read_region(data: Array | LazyArray, region: Region) -> Array:
    """Read a region of either kind of array. A NumPy array gives a view."""
    if isinstance(data, LazyArray):
        return data.read(region)
    return data[region] if region else data[...]  # An empty index would give a scalar.


def copy_overlap(values: Array, place: Region, out: Array, region: Region) -> None:
    """Copy the overlap of two regions from ``values`` into ``out``.

    ``values`` holds the region ``place`` of some larger array, and ``out`` holds ``region``.
    """
    common = overlap(place, region)
    out[relative_to(common, region)] = values[relative_to(common, place)]
