"""Arrays whose values are read, or computed, a region at a time."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from resamp.core.regions import Region, extent, overlap, whole, within

Array = NDArray[Any]

# Copies of a chunk that exist while it is read: as stored, decoded, and reordered.
_CHUNK_COPIES = 3


class LazyArray:
    """``np.asarray`` loads all of it. Instances pickle small, so a cluster can share them."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The least that a read decodes (a TIFF strip, a Zarr chunk); None when any region is cheap.
    chunks: tuple[int, ...] | None = None
    # True when going back means starting again, as in a gzip stream: read it in C order.
    sequential: bool = False
    # Bytes that reading holds whatever the region, such as a picture that is decoded whole.
    overhead: int = 0
    # The file, folder or URL that is read, and all the files of a set.
    path: str = ""
    paths: Sequence[str] = ()
    # False when another process could not read it, given this object.
    is_portable: bool = True
    # True when ``read`` also takes ``out``, a C-order array to fill, so that tiles share memory.
    takes_out: bool = False
    # True when any read decodes all of it, so that reading all of it costs nothing more.
    is_decoded_whole: bool = False
    # Its reduced versions, the largest first: see ``core.levels``.
    levels: Sequence[Any] = ()

    @abstractmethod
    def read(self, region: Region) -> Array:
        """The values in the region, in native byte order. The caller must not change them."""

    def footprint(self, region: Region) -> int:
        """The most bytes that reading the region holds at once: the result, and a chunk as it is
        stored, decoded and reordered."""
        decoding = (
            _CHUNK_COPIES * math.prod(self.chunks) if self.chunks and not self.overhead else 0
        )
        return (math.prod(extent(region)) + decoding) * self.dtype.itemsize

    def stamp(self) -> bytes | None:
        """What tells whether the data changed, where the state of its files does not."""
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.read(whole(self.shape)), dtype=dtype, copy=copy or None)


Data = Array | LazyArray


def read_region(data: Array | LazyArray, region: Region) -> Array:
    if isinstance(data, LazyArray):
        return data.read(region)
    return data[region] if region else data[...]  # An empty index would give a scalar.


def copy_overlap(values: Array, place: Region, out: Array, region: Region) -> None:
    """Copy what the values at ``place`` have in common with ``out``, which holds ``region``."""
    common = overlap(place, region)
    out[within(common, region)] = values[within(common, place)]
