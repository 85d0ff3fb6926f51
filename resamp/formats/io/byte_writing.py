"""Writes an array as one stream of bytes, raw, gzip or zlib, within the memory budget."""

import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.formats.contract import ZLIB_LEVELS, WriteOptions
from resamp.formats.io.byte_reading import PIECE_BYTES
from resamp.pipeline import disk
from resamp.pipeline.stream import iter_blocks
from resamp.runtime.threads import ordered_map

# The memory that a writer's queue of pieces may hold, compressed copies included.
QUEUE_BYTES = 24 << 20
# The compression level of ISA-L, whose levels run from 0 to 3.
_ISAL_LEVEL = 2
# The size of the sample on which ISA-L and zlib are compared.
_SAMPLE_BYTES = 1 << 13
# ISA-L is used if its output for the sample is at most this many times the size of zlib's.
_MAX_ISAL_SIZE_RATIO = 1.12
# The most bytes for one system call, so that Ctrl-C is noticed during a long write.
_MAX_WRITE_BYTES = 64 * PIECE_BYTES
# zlib's ``wbits`` for deflate data with no header or checksum.
_RAW_DEFLATE = -15
# The gzip header has no name and no date, so that equal data give equal files.
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_ZLIB_HEADER = b"\x78\x9c"
# An empty deflate block that is marked as the last.
_FINAL_BLOCK = b"\x03\0"


def iter_byte_runs(data: Array | LazyArray, reserve: int = 0) -> Iterator[memoryview]:
    """Yield the array's bytes in C order, a block at a time.

    Each run of bytes is valid only until the next is asked for. ``reserve`` is how many bytes of
    the memory budget to leave to the caller.
    """
    for _, block in iter_blocks(data, reserve=reserve):
        yield block.reshape(-1).view(np.uint8).data
        del block


def write_raw(file: BinaryIO, runs: Iterable[bytes | memoryview]) -> None:
    """Write runs of bytes to the file, uncompressed."""
    for run in runs:
        for start in range(0, len(run), _MAX_WRITE_BYTES):
            file.write(run[start : start + _MAX_WRITE_BYTES])
        del run


def iter_even_pieces(runs: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Yield copies of the bytes in pieces of ``PIECE_BYTES``, and then the remainder.

    The cuts do not depend on the lengths of the runs.
    """
    rest = b""
    for run in runs:
        start = 0
        while len(rest) + len(run) - start >= PIECE_BYTES:
            stop = start + PIECE_BYTES - len(rest)
            yield rest + run[start:stop]
            rest, start = b"", stop
        rest += run[start:]
        del run
    yield rest


def _deflate(piece: bytes, level: int | None) -> bytes:
    """Compress a piece to deflate blocks that end on a byte boundary, so pieces can be joined."""
    from isal import isal_zlib

    compressor: Any
    if level is None and _suits_isal(piece):
        compressor = isal_zlib.compressobj(_ISAL_LEVEL, wbits=_RAW_DEFLATE)
    else:
        compressor = zlib.compressobj(-1 if level is None else level, wbits=_RAW_DEFLATE)
    return compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _suits_isal(piece: bytes) -> bool:
    """Return whether ISA-L compresses the piece nearly as well as zlib, which is 8× slower.

    They are compared on the sample in which values change most often. ISA-L passes with measured
    data; it leaves labels and smooth synthetic data twice as large.
    """
    from isal import isal_zlib

    parts = np.frombuffer(piece, np.uint64, len(piece) // _SAMPLE_BYTES * _SAMPLE_BYTES // 8)
    if not parts.size:
        return False
    parts = parts.reshape(-1, _SAMPLE_BYTES // 8)
    changes = np.count_nonzero(parts[:, 1:] != parts[:, :-1], axis=1)
    if not changes.any():
        return True
    sample = parts[changes.argmax()].tobytes()
    isal_bytes = len(isal_zlib.compress(sample, _ISAL_LEVEL))
    return isal_bytes <= _MAX_ISAL_SIZE_RATIO * len(zlib.compress(sample))


def write_deflated(
    file: BinaryIO,
    runs: Iterable[bytes | memoryview],
    encoding: str,
    level: int | None,
    threads: int | None,
) -> None:
    """Compress the bytes in pieces on several threads, and write them as one gzip or zlib stream.

    The result is a single gzip member, which every reader accepts.
    """
    from isal import isal_zlib

    is_gzip = encoding == "gzip"
    update_checksum = isal_zlib.crc32 if is_gzip else isal_zlib.adler32
    checksum, length = update_checksum(b""), 0

    def checksum_pieces() -> Iterator[bytes]:
        nonlocal checksum, length
        for piece in iter_even_pieces(runs):
            checksum, length = update_checksum(piece, checksum), length + len(piece)
            yield piece

    file.write(_GZIP_HEADER if is_gzip else _ZLIB_HEADER)
    for compressed in ordered_map(lambda piece: _deflate(piece, level), checksum_pieces(), threads):
        file.write(compressed)
    file.write(_FINAL_BLOCK)
    file.write(struct.pack("<II", checksum, length % 2**32) if is_gzip else checksum.to_bytes(4))


def write_volume(
    file: BinaryIO,
    data: Array | LazyArray,
    options: WriteOptions,
    encoding: str,
    header: bytes = b"",
    footer: bytes = b"",
    byte_order: Any = "=",
) -> None:
    """Write the header, the array and the footer as one stream: raw, gzip or zlib."""
    runs: Iterable[bytes | memoryview] = iter_byte_runs(
        data, 0 if encoding == "raw" else QUEUE_BYTES
    )
    if not (stored_dtype := data.dtype.newbyteorder(byte_order)).isnative:
        pieces = (np.frombuffer(piece, data.dtype) for piece in iter_even_pieces(runs))
        runs = (piece.astype(stored_dtype).tobytes() for piece in pieces)
    runs = itertools.chain([header], runs, [footer])
    if encoding == "raw":
        disk.require_disk(options.path, data.nbytes)
        write_raw(file, runs)
    else:
        choice = options.compression or ""
        level = int(choice) if choice in ZLIB_LEVELS else None
        write_deflated(file, runs, encoding, level, options.threads)
