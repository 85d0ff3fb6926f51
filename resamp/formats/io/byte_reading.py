"""Reads the bytes of a file that may be compressed."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# How many bytes are read, decompressed or compressed at a time.
PIECE_BYTES = 1 << 20
# The most bytes that one byte of deflate data can expand to.
MAX_DEFLATE_RATIO = 1032
# How many of a file's first bytes its format is recognised by.
_HEAD_BYTES = 512
_GZIP_SIGNATURE = b"\x1f\x8b"


@contextmanager
def open_stream(path: str, encoding: str, start: int = 0) -> Iterator[Any]:
    """Open a stream of a file's decompressed bytes, from the file offset ``start`` on.

    The encoding is "raw", "gzip", "bzip2", "zlib", or anything else for bare deflate.
    """
    with open(path, "rb") as file:
        file.seek(start)
        with wrap_in_decoder(file, encoding) as stream:
            yield stream


def wrap_in_decoder(file: Any, encoding: str) -> Any:
    """Wrap an open file in a binary stream that decompresses it from its current position."""
    if encoding == "gzip":
        from isal import igzip

        return igzip.IGzipFile(fileobj=file, mode="rb")
    if encoding == "bzip2":
        import bz2

        return bz2.BZ2File(file)
    return file if encoding == "raw" else io.BufferedReader(_InflateStream(file, encoding))


class _InflateStream(io.RawIOBase):
    """A readable stream that decompresses zlib or bare deflate data with ISA-L."""

    def __init__(self, file: Any, encoding: str) -> None:
        from isal import igzip_lib

        flag = igzip_lib.DECOMP_ZLIB if encoding == "zlib" else igzip_lib.DECOMP_DEFLATE
        self.file, self.decompressor = file, igzip_lib.IgzipDecompressor(flag)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.decompressor.eof:
            compressed = self.file.read(PIECE_BYTES // 8) if self.decompressor.needs_input else b""
            is_exhausted = self.decompressor.needs_input and not compressed
            if piece := self.decompressor.decompress(compressed, min(len(buffer), PIECE_BYTES)):
                buffer[: len(piece)] = piece
                return len(piece)
            if is_exhausted and not self.decompressor.eof:
                raise EOFError("its data end early")
        return 0


def encoding_of(path: str) -> str:
    """Return "gzip" or "raw" by the file's signature, for formats that may be gzipped whole."""
    with open(path, "rb") as file:
        return "gzip" if file.read(2) == _GZIP_SIGNATURE else "raw"


def read_decoded_head(path: str) -> bytes:
    """Read the first 512 bytes of a file, after decompressing it if it is gzipped."""
    with open_stream(path, encoding_of(path)) as stream:
        return bytes(stream.read(_HEAD_BYTES))


def discard_bytes(stream: Any, count: float = math.inf) -> int:
    """Read and drop ``count`` bytes, or all that remain, and return how many there were.

    Reaching the end of a compressed stream verifies its checksum.
    """
    done = 0
    while done < count and (piece := stream.read(int(min(PIECE_BYTES, count - done)))):
        done += len(piece)
    return done


def decoded_size(path: str, encoding: str, start: int) -> int:
    """Decompress the stream at the file offset ``start``, just to count its bytes."""
    with open_stream(path, encoding, start) as stream:
        return discard_bytes(stream)
