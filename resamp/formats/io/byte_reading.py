"""Reading the bytes of a file that may be compressed."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PIECE = 1 << 20
# The most that deflate can expand a byte.
DEFLATE_RATIO = 1032
# How many of a file's first bytes its format is recognised by.
_HEAD_BYTES = 512
_GZIP_SIGNATURE = b"\x1f\x8b"


@contextmanager
def open_stream(path: str, encoding: str, start: int = 0) -> Iterator[Any]:
    """The decoded bytes of a file from ``start`` on: raw, gzip, bzip2, zlib or bare deflate."""
    with open(path, "rb") as file:
        file.seek(start)
        with wrap_in_decoder(file, encoding) as stream:
            yield stream


def wrap_in_decoder(file: Any, encoding: str) -> Any:
    """A binary stream that decodes the file from its present position."""
    if encoding == "gzip":
        from isal import igzip

        return igzip.IGzipFile(fileobj=file, mode="rb")
    if encoding == "bzip2":
        import bz2

        return bz2.BZ2File(file)
    return file if encoding == "raw" else io.BufferedReader(_InflateStream(file, encoding))


class _InflateStream(io.RawIOBase):
    def __init__(self, file: Any, encoding: str) -> None:
        from isal import igzip_lib

        flag = igzip_lib.DECOMP_ZLIB if encoding == "zlib" else igzip_lib.DECOMP_DEFLATE
        self.file, self.decompressor = file, igzip_lib.IgzipDecompressor(flag)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.decompressor.eof:
            compressed = self.file.read(PIECE // 8) if self.decompressor.needs_input else b""
            is_exhausted = self.decompressor.needs_input and not compressed
            if piece := self.decompressor.decompress(compressed, min(len(buffer), PIECE)):
                buffer[: len(piece)] = piece
                return len(piece)
            if is_exhausted and not self.decompressor.eof:
                raise EOFError("its data end early")
        return 0


def encoding_of(path: str) -> str:
    """For the formats whose whole file may be gzipped."""
    with open(path, "rb") as file:
        return "gzip" if file.read(2) == _GZIP_SIGNATURE else "raw"


def decoded_head(path: str) -> bytes:
    with open_stream(path, encoding_of(path)) as stream:
        return bytes(stream.read(_HEAD_BYTES))


def discard(stream: Any, count: float = math.inf) -> int:
    """Read on for ``count`` bytes or to the end, where the checksum is checked."""
    done = 0
    while done < count and (piece := stream.read(int(min(PIECE, count - done)))):
        done += len(piece)
    return done


def decoded_size(path: str, encoding: str, start: int) -> int:
    with open_stream(path, encoding, start) as stream:
        return discard(stream)
