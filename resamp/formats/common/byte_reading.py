"""Reading arrays stored as one run of bytes, plain or compressed, as in NIfTI and NRRD."""

import io
import math
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, extent, slab_shape, split, within
from resamp.formats.common.refusals import Damaged, reading, require_bytes
from resamp.streaming.rawfile import RawFile

PIECE = 1 << 20
# The most that deflate can expand a byte.
DEFLATE_RATIO = 1032


@contextmanager
def open_stream(path: str, encoding: str, start: int = 0) -> Iterator[Any]:
    """The decoded bytes of a file from ``start`` on: raw, gzip, bzip2, zlib or bare deflate."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(open(path, "rb"))
        stream.seek(start)
        if encoding == "gzip":
            from isal import igzip

            stream = stack.enter_context(igzip.IGzipFile(fileobj=stream, mode="rb"))
        elif encoding == "bzip2":
            import bz2

            stream = stack.enter_context(bz2.BZ2File(stream))
        elif encoding in ("zlib", "deflate"):
            stream = io.BufferedReader(_Inflating(stream, encoding))
        yield stream


class _Inflating(io.RawIOBase):
    def __init__(self, file: Any, encoding: str) -> None:
        from isal import igzip_lib

        flag = igzip_lib.DECOMP_ZLIB if encoding == "zlib" else igzip_lib.DECOMP_DEFLATE
        self.file, self.coder = file, igzip_lib.IgzipDecompressor(flag)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.coder.eof:
            packed = self.file.read(PIECE // 8) if self.coder.needs_input else b""
            is_dry = self.coder.needs_input and not packed
            if piece := self.coder.decompress(packed, min(len(buffer), PIECE)):
                buffer[: len(piece)] = piece
                return len(piece)
            if is_dry and not self.coder.eof:
                raise EOFError("its data end early")
        return 0


def encoding_of(path: str) -> str:
    """For the formats whose whole file may be gzipped."""
    with open(path, "rb") as file:
        return "gzip" if file.read(2) == b"\x1f\x8b" else "raw"


def decoded_head(path: str) -> bytes:
    with open_stream(path, encoding_of(path)) as stream:
        return bytes(stream.read(512))


def discard(stream: Any, count: float = math.inf) -> int:
    """Read on for ``count`` bytes or to the end, where the checksum is checked."""
    done = 0
    while done < count and (piece := stream.read(int(min(PIECE, count - done)))):
        done += len(piece)
    return done


def decoded_size(path: str, encoding: str, start: int) -> int:
    with open_stream(path, encoding, start) as stream:
        return discard(stream)


def stored_array(
    path: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    encoding: str = "raw",
    start: int = 0,
    skip: int = 0,
) -> LazyArray:
    """The array ``skip`` bytes into the stream at ``start``, once it is seen to be all there."""
    needed = skip + math.prod(shape) * dtype.itemsize
    held = os.path.getsize(path) - start
    if encoding == "raw":
        require_bytes(path, needed - skip, held - skip)
        return RawFile(os.path.abspath(path), start + skip, shape, dtype)
    if encoding != "bzip2":
        require_bytes(path, needed, held * DEFLATE_RATIO)
    # A gzip file ends with its length. If that agrees, the checksum can wait for the real read.
    if encoding == "bzip2" or (encoding == "gzip" and _last_word(path) != needed % 2**32):
        require_bytes(path, needed - skip, decoded_size(path, encoding, start) - skip)
    return CompressedArray(os.path.abspath(path), shape, dtype, encoding, start, skip)


def _last_word(path: str) -> int:
    with open(path, "rb") as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(), "little")


@dataclass(eq=False)
class CompressedArray(LazyArray):
    """An array in a compressed stream. Reading its last element checks the checksum."""

    path: str = field()
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    encoding: str
    start: int
    skip: int
    sequential = True
    overhead = 4 * PIECE

    def __post_init__(self) -> None:
        self.dtype = self.stored.newbyteorder("=")
        self._lock = threading.Lock()
        self._files = ExitStack()
        self._stream: Any = None
        self._position = 0
        weakref.finalize(self, self._files.close)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.path, self.shape, self.stored, self.encoding, self.start, self.skip
        return type(self), fields

    def read(self, region: Region) -> Array:
        out = np.empty(extent(region), self.dtype)
        if out.size == 0:
            return out
        with self._lock, reading(self.path):
            try:
                self._read_into(out, region)
            except BaseException:
                self._close()
                raise
        return out if self.stored.isnative else out.byteswap(inplace=True)

    def _read_into(self, out: Array, region: Region) -> None:
        # What lies between the region's rows has to be decoded anyway: take short rows whole.
        short_rows = self.shape[-1] * self.dtype.itemsize <= PIECE
        rows = (*region[:-1], slice(0, self.shape[-1])) if short_rows else region
        limit = slab_shape(self.shape, PIECE // self.dtype.itemsize)
        ragged = max((a for a, n in enumerate(extent(rows)) if n != self.shape[a]), default=0)
        for piece in split(rows, (1,) * ragged + limit[ragged:]):
            if rows == region:
                self._fill(out[within(piece, region)], piece)
            else:
                wide = np.empty(extent(piece), self.dtype)
                self._fill(wide, piece)
                out[within(piece[:-1], region[:-1])] = wide[..., region[-1]]
        if all(part.stop == length for part, length in zip(region, self.shape, strict=True)):
            discard(self._stream)
            self._close()

    def _fill(self, run: Array, region: Region) -> None:
        first = int(np.ravel_multi_index([part.start for part in region], self.shape))
        offset = self.skip + first * self.dtype.itemsize
        if self._stream is None or offset < self._position:
            self._close()
            stream = open_stream(self.path, self.encoding, self.start)
            self._stream = self._files.enter_context(stream)
        self._position += discard(self._stream, offset - self._position)
        self._position += self._stream.readinto(run.reshape(-1).view(np.uint8).data)
        if self._position != offset + run.nbytes:
            raise Damaged(self.path, "its data end early")

    def _close(self) -> None:
        self._files.close()
        self._stream, self._position = None, 0
