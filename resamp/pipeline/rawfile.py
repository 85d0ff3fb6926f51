"""Uncompressed arrays in files, read by region.

Nothing is memory-mapped, because mapped pages stay resident and count against the budget.
"""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.regions import Region, region_shape, relative_to, slab_shape, split, whole
from resamp.pipeline import disk
from resamp.runtime.threads import default_threads, for_each

# A system call costs as much as copying this many bytes, so shorter gaps are read, not skipped.
SEEK_BYTES = 16 * 2**10
# Rows with gaps are read through a buffer of this size, which stays in the CPU's cache.
BUFFER_BYTES = 2**19
# A large read is cut into pieces of this size for a few threads, since one thread cannot copy as
# fast as the page cache, or a fast disk, delivers.
PIECE_BYTES = 8 * 2**20
MAX_THREADS = 4


def first_element(region: Region, shape: Sequence[int]) -> int:
    """Return the flat index, in C order, of the region's first element."""
    index = 0
    for part, length in zip(region, shape, strict=True):
        index = index * length + part.start
    return index


def last_cut_axis(region: Region, shape: Sequence[int]) -> int:
    """Return the innermost axis that the region does not cover, or 0 if it covers them all.

    From that axis inward, the region is contiguous in C order.
    """
    return max((k for k, n in enumerate(region_shape(region)) if n != shape[k]), default=0)


class RawFile(LazyArray):
    """An array stored in a file in C order from the byte ``offset`` on, in either byte order."""

    supports_out = True

    def __init__(
        self, path: str | os.PathLike[str], offset: int, shape: Sequence[int], dtype: DTypeLike
    ) -> None:
        self.path, self.offset = os.path.abspath(path), offset
        self.shape, self.stored = tuple(shape), np.dtype(dtype)
        self.dtype = self.stored.newbyteorder("=")

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(region_shape(region), self.stored) if out is None else out.view(self.stored)

        def read_piece(piece: Region) -> None:
            target = out[relative_to(piece, region)] if region else out
            with self._open() as file:
                self._read_into(file, piece, target)
            if not self.stored.isnative:
                target.byteswap(inplace=True)

        pieces = split(region, slab_shape(out.shape, PIECE_BYTES // max(out.itemsize, 1)))
        useful_threads = min(MAX_THREADS, out.nbytes // PIECE_BYTES + 1)
        for_each(
            read_piece, pieces, min(default_threads(), useful_threads) if useful_threads > 1 else 1
        )
        return out.view(self.dtype)

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        return open(self.path, "rb", buffering=0)

    def _read_into(self, file: IO[bytes], region: Region, out: Array) -> None:
        """Read a region into ``out``, one contiguous run at a time, reading through short gaps."""
        if not region:
            return self._read_run(file, region, out)
        wide = self._widen(region)
        axis = last_cut_axis(wide, self.shape)
        run = region_shape(wide)[axis:]
        if wide != region:
            run = slab_shape(run, max(BUFFER_BYTES // out.itemsize, math.prod(run[1:])))
        buffer = np.empty(run if wide != region else 0, self.stored)
        wanted = (slice(None), *region[axis + 1 :])
        for piece in split(wide, (1,) * axis + run):
            target = out[relative_to(piece, wide)[: axis + 1]]
            if wide == region:
                self._read_run(file, piece, target)
            else:
                rows = buffer[: target.shape[axis]]
                self._read_run(file, piece, rows)
                target[...] = rows[wanted]

    def _widen(self, region: Region) -> Region:
        """Widen the region to all of each inner axis whose gaps are cheaper to read than skip."""
        while axis := last_cut_axis(region, self.shape):
            stride = math.prod(self.shape[axis + 1 :]) * self.stored.itemsize
            gap = (self.shape[axis] - region_shape(region)[axis]) * stride
            if gap > SEEK_BYTES or self.shape[axis] * stride > BUFFER_BYTES:
                break
            region = (*region[:axis], *whole(self.shape[axis:]))
        return region

    def _read_run(self, file: Any, run: Region, into: Array) -> None:
        """Read a region that is contiguous in the file."""
        file.seek(self.offset + first_element(run, self.shape) * self.stored.itemsize)
        rest = into.reshape(-1).view(np.uint8).data
        while rest:
            if not (count := file.readinto(rest)):
                raise ResampError(f"{self.path} is cut short: it ends before its last pixel")
            rest = rest[count:]


class Spool(RawFile):
    """An array kept in a temporary file. The file has no name, so even a kill leaves nothing."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        import tempfile
        import weakref

        super().__init__(disk.scratch_folder(), 0, shape, dtype)
        disk.require_disk(self.path, self.nbytes, "a temporary copy")
        self._file = tempfile.TemporaryFile(dir=self.path)  # noqa: SIM115
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)

    def append(self, block: Array) -> None:
        """Write the next values in C order. All must be written before any is read."""
        self._file.write(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
        self._file.flush()

    def write_region(self, region: Region, values: Array) -> None:
        """Write the values of any region, at their place in the file."""
        axis = last_cut_axis(region, self.shape)
        for run in split(region, (1,) * axis + region_shape(region)[axis:]):
            self._file.seek(first_element(run, self.shape) * self.dtype.itemsize)
            self.append(values[relative_to(run, region)])

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if hasattr(os, "preadv"):
            yield _PositionalReader(self._file.fileno())
        else:  # Windows, which has no forks
            with self._lock:
                yield self._file


class _PositionalReader:
    """Reads a file without moving the descriptor's offset, which a forked child would share."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._offset = descriptor, 0

    def seek(self, offset: int) -> None:
        self._offset = offset

    def readinto(self, buffer: memoryview) -> int:
        count = os.preadv(self._descriptor, [buffer], self._offset)
        self._offset += count
        return count
