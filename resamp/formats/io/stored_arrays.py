"""Lazy arrays that are stored as one run of bytes, raw or compressed, as in NIfTI and NRRD."""

import io
import math
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import native_dtype
from resamp.core.regions import Region, region_shape, relative_to, slab_shape, split
from resamp.formats.io.byte_reading import (
    MAX_DEFLATE_RATIO,
    PIECE_BYTES,
    decoded_size,
    discard_bytes,
    wrap_in_decoder,
)
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.io.memory_files import MemoryFile, file_size, read_file
from resamp.formats.io.refusals import DamagedFile, require_bytes, translate_read_errors
from resamp.pipeline.rawfile import RawFile, first_element

# A paused decoder holds about a megabyte, so only the arrays that were read last keep theirs.
_MAX_PAUSED_DECODERS = 64


def open_stored_array(
    path: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    encoding: str = "raw",
    start: int = 0,
    skip: int = 0,
) -> LazyArray:
    """Check that a file holds all of a C-order array, and return it as a lazy array.

    ``start`` is the file offset at which the stream begins, and ``skip`` is how many decompressed
    bytes come before the array.
    """
    needed = skip + math.prod(shape) * dtype.itemsize
    available = file_size(path) - start
    if encoding == "raw":
        require_bytes(path, needed - skip, available - skip)
        if isinstance(path, MemoryFile):
            decode = partial(_read_from_memory, dtype, shape, start + skip)
            return DecodedArray(path, decode, shape, native_dtype(dtype), copies=1)
        return RawFile(os.path.abspath(path), start + skip, shape, dtype)
    if encoding != "bzip2":
        require_bytes(path, needed, available * MAX_DEFLATE_RATIO)
    # A gzip file ends with its length. If that agrees, the checksum can wait for the real read.
    if encoding == "bzip2" or (encoding == "gzip" and _read_gzip_length(path) != needed % 2**32):
        require_bytes(path, needed - skip, decoded_size(path, encoding, start) - skip)
    return CompressedArray(os.path.abspath(path), shape, dtype, encoding, start, skip)


def _read_from_memory(
    dtype: np.dtype[Any], shape: tuple[int, ...], offset: int, file: str
) -> Array:
    return np.frombuffer(read_file(file), dtype, math.prod(shape), offset).astype(
        native_dtype(dtype)
    )


def _read_gzip_length(path: str) -> int:
    """Read the last four bytes of a gzip file: its decompressed length, modulo 2³²."""
    with open(path, "rb") as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(), "little")


class _ResumableFile(io.RawIOBase):
    """A file that remembers its offset while it is closed. It is open only inside ``reopen``."""

    def __init__(self, path: str, offset: int) -> None:
        self._path, self._offset = path, offset
        self._file: BinaryIO | None = None

    @contextmanager
    def reopen(self) -> Iterator[None]:
        with open(self._path, "rb") as self._file:
            self._file.seek(self._offset)
            yield
            self._offset = self._file.tell()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        assert isinstance(self._file, io.BufferedReader)
        return self._file.readinto(buffer)


class _Decoder:
    """A compressed stream, of which ``position`` decompressed bytes have been read."""

    def __init__(self, path: str, encoding: str, start: int) -> None:
        self.file = _ResumableFile(path, start)
        self.stream = wrap_in_decoder(self.file, encoding)
        self.position = 0

    def read_into(self, run: Array, offset: int) -> bool:
        """Fill ``run`` from this offset in the stream. Return False if the stream ends first."""
        self.position += discard_bytes(self.stream, offset - self.position)
        self.position += self.stream.readinto(run.reshape(-1).view(np.uint8).data)
        return self.position == offset + run.nbytes


@dataclass(eq=False)
class CompressedArray(LazyArray):
    """A lazy array in a compressed stream. Reading its last element verifies the checksum.

    Between reads it keeps its decoder, so that reading plane after plane decodes the file once. A
    read takes the decoder for itself, and opens the file anew: no thread or forked child shares a
    lock or a file offset with another.
    """

    path: str = field()
    shape: tuple[int, ...]
    # The dtype in the file's byte order.
    stored: np.dtype[Any]
    encoding: str
    # The stream's offset in the file, and the array's offset in the decompressed stream.
    start: int
    skip: int
    sequential = True
    overhead = 4 * PIECE_BYTES

    def __post_init__(self) -> None:
        self.dtype = self.stored.newbyteorder("=")

    def read(self, region: Region) -> Array:
        out = np.empty(region_shape(region), self.dtype)
        if out.size == 0:
            return out
        # What lies between the region's rows has to be decoded anyway: take short rows whole.
        has_short_rows = self.shape[-1] * self.dtype.itemsize <= PIECE_BYTES
        rows = (*region[:-1], slice(0, self.shape[-1])) if has_short_rows else region
        is_last = all(part.stop == length for part, length in zip(rows, self.shape, strict=True))
        decoder = _paused.pop(self, None)
        with translate_read_errors(self.path):
            if decoder is None or decoder.position > self._offset(rows):
                decoder = _Decoder(self.path, self.encoding, self.start)
            with decoder.file.reopen():
                self._read_rows(decoder, rows, out, region)
                if is_last:
                    discard_bytes(decoder.stream)
        if not is_last:
            _pause_decoder(self, decoder)
        return out if self.stored.isnative else out.byteswap(inplace=True)

    def _read_rows(self, decoder: _Decoder, rows: Region, out: Array, region: Region) -> None:
        """Decompress ``rows`` piece by piece, and put what lies in ``region`` into ``out``."""
        max_piece = slab_shape(self.shape, PIECE_BYTES // self.dtype.itemsize)
        # A piece must be contiguous in the stream, so it has length 1 on the axes before this one.
        last_partial_axis = max(
            (a for a, n in enumerate(region_shape(rows)) if n != self.shape[a]), default=0
        )
        for piece in split(rows, (1,) * last_partial_axis + max_piece[last_partial_axis:]):
            if rows == region:
                run = out[relative_to(piece, region)]
            else:
                run = np.empty(region_shape(piece), self.dtype)
            if not decoder.read_into(run, self._offset(piece)):
                raise DamagedFile(self.path, "its data end early")
            if rows != region:
                out[relative_to(piece[:-1], region[:-1])] = run[..., region[-1]]

    def _offset(self, region: Region) -> int:
        """Return the offset of the region's first element in the decompressed stream."""
        return self.skip + first_element(region, self.shape) * self.dtype.itemsize


_paused: weakref.WeakKeyDictionary[CompressedArray, _Decoder] = weakref.WeakKeyDictionary()


def _pause_decoder(array: CompressedArray, decoder: _Decoder) -> None:
    """Keep the decoder for the array's next read, and drop the oldest if there are too many."""
    _paused[array] = decoder
    for reference in _paused.keyrefs()[:-_MAX_PAUSED_DECODERS]:
        if (oldest := reference()) is not None:
            _paused.pop(oldest, None)
