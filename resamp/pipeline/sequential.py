"""Random access to a source that is only fast going forward, such as a gzip stream."""

import math

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, overlap, region_shape, relative_to, slab_shape, split, whole
from resamp.pipeline.rawfile import Spool, first_element

# The source is read in pieces of at most this size.
PIECE_BYTES = 4 * 2**20


class Rewindable(LazyArray):
    """Wraps a sequential source so that it is decoded at most twice, in any order of reads.

    Neighbouring tiles share a halo, so the previous region is kept. A job that goes further back,
    such as a flip or a rotation, is served from an uncompressed temporary copy.
    """

    sequential = True

    def __init__(self, source: LazyArray) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.overhead = source.overhead + 2 * PIECE_BYTES
        self._previous: tuple[Region, Array] | None = None
        # The flat index just past the last element that has been read from the source.
        self._position = 0
        self._spool: Spool | None = None

    def footprint(self, region: Region) -> int:
        return math.prod(region_shape(region)) * self.dtype.itemsize

    def read(self, region: Region) -> Array:
        if self._spool is not None:
            return self._spool.read(region)
        out = np.empty(region_shape(region), self.dtype)
        rest = self._copy_from_previous(region, out)
        if not all(region_shape(rest)):
            return out
        self._previous = None
        if first_element(rest, self.shape) < self._position:
            del out
            self._spool = self._copy_to_spool()
            self.sequential = False
            return self._spool.read(region)
        for piece in self._pieces(rest):
            out[relative_to(piece, region)] = self.source.read(piece)
        self._previous = region, out
        self._position = first_element(_last_element(region), self.shape) + 1
        return out

    def finish(self) -> None:
        """Read to the end of the source, where its checksum is, so that a crop finds damage too."""
        self._previous = None
        if self._spool is not None:
            self._spool.close()
        elif self._position < math.prod(self.shape):
            self.source.read(_last_element(whole(self.shape)))

    def _copy_from_previous(self, region: Region, out: Array) -> Region:
        """Copy the start of the region from the previous one. Return the part still to be read."""
        if self._previous is None:
            return region
        previous, values = self._previous
        advancing_axes = [k for k, part in enumerate(region) if part.stop > previous[k].stop]
        if len(advancing_axes) > 1 or not all(
            old.start <= new.start < old.stop for old, new in zip(previous, region, strict=True)
        ):
            return region
        shared = overlap(previous, region)
        out[relative_to(shared, region)] = values[relative_to(shared, previous)]
        axis = advancing_axes[0] if advancing_axes else 0
        return (*region[:axis], slice(shared[axis].stop, region[axis].stop), *region[axis + 1 :])

    def _pieces(self, region: Region) -> list[Region]:
        # Cut as the whole array would be, so that a narrow region's pieces span little of it too.
        return list(split(region, slab_shape(self.shape, PIECE_BYTES // self.dtype.itemsize)))

    def _copy_to_spool(self) -> Spool:
        """Decode the whole source into a temporary file."""
        spool = Spool(self.shape, self.dtype)
        for piece in self._pieces(whole(self.shape)):
            spool.append(self.source.read(piece))
        return spool


def _last_element(region: Region) -> Region:
    return tuple(slice(part.stop - 1, part.stop) for part in region)
