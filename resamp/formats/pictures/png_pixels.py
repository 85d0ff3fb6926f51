"""Reads and writes a PNG's chunks, and codes its rows of pixels.

libpng filters and unfilters the rows. Its zlib would take most of the time, so it only ever sees
uncompressed deflate blocks, and ISA-L and libdeflate do the inflating and deflating.
"""

import io
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from isal import igzip_lib, isal_zlib

from resamp.core.arrays import Array
from resamp.formats.io.refusals import DamagedFile
from resamp.runtime.threads import ordered_map, read_ahead

# A chunk's type and content.
Chunk = tuple[bytes, bytes | memoryview]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The stored samples of a pixel, by the colour type.
SAMPLES_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_COLOR_TYPE_BY_SAMPLES = {1: 0, 2: 4, 3: 2, 4: 6}
_HEADER_STRUCT = struct.Struct(">IIBBBBB")
# The code of Adam7 interlacing.
_ADAM7 = 1
# Each of its passes: the first row and column, and the steps between rows and between columns.
_ADAM7_PASSES = (
    *((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4)),
    *((2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)),
)
_MAX_IDAT_BYTES = 1 << 20
# The size of a band of rows, which stays in the CPU's cache from one library to the next.
_BAND_BYTES = 1 << 19
# A chunk's length, type and checksum take this many bytes.
_CHUNK_OVERHEAD_BYTES = 12
# A picture of no more bands than this is not worth a second thread.
_MAX_UNTHREADED_BANDS = 2


class ImageHeader(NamedTuple):
    """The IHDR chunk: the size of a picture, and how its pixels are stored."""

    width: int
    height: int
    depth: int
    color_type: int
    compression: int = 0
    filtering: int = 0
    interlace: int = 0

    @classmethod
    def parse(cls, content: bytes) -> "ImageHeader":
        return cls(*_HEADER_STRUCT.unpack(content))

    def pack(self) -> bytes:
        return _HEADER_STRUCT.pack(*self)

    @property
    def filtered_bytes(self) -> int:
        """The size of all filtered rows, without interlacing. Each has a byte for its filter."""
        row_bits = self.width * SAMPLES_BY_COLOR_TYPE[self.color_type] * self.depth
        return self.height * (1 + (row_bits + 7) // 8)


def read_chunks(file: BinaryIO, path: str, with_pixels: bool) -> Iterator[tuple[bytes, bytes, int]]:
    """Yield each chunk's type, content and length, and verify its checksum.

    Without ``with_pixels``, the chunks of pixel data are skipped, and their content is empty.
    """
    size = file.seek(0, os.SEEK_END)
    offset, kind = file.seek(len(SIGNATURE)), b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8, b"\0"))
        offset += length + _CHUNK_OVERHEAD_BYTES
        if offset > size:
            raise DamagedFile(path, "it ends before its last chunk")
        if kind in (b"IDAT", b"fdAT") and not with_pixels:
            file.seek(offset)
            yield kind, b"", length
            continue
        content = file.read(length)
        if int.from_bytes(file.read(4)) != isal_zlib.crc32(content, isal_zlib.crc32(kind)):
            raise DamagedFile(path, f"the checksum of its {ascii(kind)[2:-1]} chunk is wrong")
        yield kind, content, length


def write_chunks(file: BinaryIO, chunks: Iterable[Chunk]) -> None:
    """Write a whole PNG file: the signature, and these chunks with their lengths and checksums."""
    file.write(SIGNATURE)
    for kind, content in chunks:
        file.write(len(content).to_bytes(4) + kind)
        file.write(content)
        file.write(isal_zlib.crc32(content, isal_zlib.crc32(kind)).to_bytes(4))


def decode(header: ImageHeader, colour_chunks: list[Chunk], compressed: bytes) -> Array:
    """Decode one frame's zlib stream to an array of (y, x, samples).

    ``colour_chunks`` are the PLTE and tRNS chunks that are to be applied.
    """
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    feed = iter([compressed])  # It is fed once: the stream keeps what it has not used.

    def inflate(part: ImageHeader) -> bytes:
        return b"" if stream.eof else stream.decompress(next(feed, b""), part.filtered_bytes)

    if header.interlace == _ADAM7:  # Each pass is filtered as a small picture of its own.
        for top, left, down, across in _ADAM7_PASSES:
            rows, columns = range(top, header.height, down), range(left, header.width, across)
            if rows and columns:
                pass_header = header._replace(width=len(columns), height=len(rows), interlace=0)
                part = _unfilter(pass_header, colour_chunks, inflate(pass_header))
                if not (top or left):
                    pixels = np.empty((header.height, header.width, part.shape[2]), part.dtype)
                pixels[top::down, left::across] = part
    elif (
        header.depth >= 8
        and not colour_chunks
        and header.filtered_bytes > _MAX_UNTHREADED_BANDS * _BAND_BYTES
    ):
        pixels = _decode_bands(header, inflate)
    else:
        pixels = _unfilter(header, colour_chunks, inflate(header))
    if not stream.eof:
        stream.decompress(b"", 1)  # This reaches the checksum, and so verifies it.
    return pixels


def _unfilter(header: ImageHeader, colour_chunks: list[Chunk], rows: bytes) -> Array:
    """Undo the row filters, by wrapping the rows in an uncompressed PNG for libpng to decode."""
    stored = imagecodecs.deflate_encode(rows, 0)
    del rows
    chunks = [(b"IHDR", header.pack()), *colour_chunks, *split_into_idat(stored), (b"IEND", b"")]
    write_chunks(file := io.BytesIO(), chunks)
    del chunks, stored
    return imagecodecs.png_decode(file.getvalue()).reshape(header.height, header.width, -1)


def _decode_bands(header: ImageHeader, inflate: Callable[[ImageHeader], bytes]) -> Array:
    """Decode in bands. A second thread inflates each while the one before it is unfiltered.

    A row's filter refers to the row above, so that row is put in front of each band, unfiltered.
    """
    dtype = np.dtype(f"u{header.depth // 8}")
    pixels = np.empty(
        (header.height, header.width, SAMPLES_BY_COLOR_TYPE[header.color_type]), dtype
    )
    tops = _band_tops(header)
    band_headers = [header._replace(height=min(tops.step, header.height - top)) for top in tops]
    above = np.zeros_like(pixels[0])
    for top, band_header, rows in zip(
        tops, band_headers, read_ahead(map(inflate, band_headers)), strict=True
    ):
        leading_row = b"\0" + above.astype(dtype.newbyteorder(">")).tobytes()
        band = _unfilter(
            band_header._replace(height=band_header.height + 1), [], leading_row + rows
        )
        pixels[top : top + band_header.height], above = band[1:], band[-1]
    return pixels


def _band_tops(header: ImageHeader) -> range:
    """Return the first row of each band. The range's step is the height of a band."""
    return range(0, header.height, -(-_BAND_BYTES * header.height // header.filtered_bytes))


def encode(
    frame: Array, level: int | None, threads: int | None
) -> tuple[ImageHeader, bytes | bytearray]:
    """Filter and compress one frame. Return its header and its zlib stream.

    With no level it takes Paeth's filter for all rows, and libdeflate's fastest level. On a photo
    that is three times as fast as libpng's level 4, and as small.
    """
    if frame.dtype == bool:
        header = ImageHeader(frame.shape[1], frame.shape[0], 1, 0)
        rows = np.pad(np.packbits(frame, axis=1), ((0, 0), (1, 0))).tobytes()  # with filter 0
    else:
        # imagecodecs would take a gray picture of 4 columns or fewer for a row of colours.
        pixels = np.ascontiguousarray(frame.reshape(*frame.shape[:2], -1))
        color_type = _COLOR_TYPE_BY_SAMPLES[pixels.shape[2]]
        header = ImageHeader(frame.shape[1], frame.shape[0], 8 * pixels.itemsize, color_type)
        tops = _band_tops(header)
        filter_band = partial(_filter_band, pixels, level is None, tops.step)
        rows = b"".join(
            ordered_map(filter_band, tops, threads if len(tops) > _MAX_UNTHREADED_BANDS else 1)
        )
    return header, imagecodecs.deflate_encode(rows, 1 if level is None else level)


def _filter_band(pixels: Array, use_paeth: bool, height: int, top: int) -> bytes:
    """Filter ``height`` rows from row ``top`` on. libpng is given the row above them too."""
    band = pixels[max(top - 1, 0) : top + height]
    choice = imagecodecs.PNG.FILTER.PAETH if use_paeth else None
    file = io.BytesIO(imagecodecs.png_encode(band, 0, filter=choice))
    chunks, stream = read_chunks(file, "the PNG encoder's output", True), isal_zlib.decompressobj()
    rows = b"".join([stream.decompress(part) for kind, part, _ in chunks if kind == b"IDAT"])
    return rows[1 + band[0].nbytes :] if top else rows


def split_into_idat(compressed: bytes | bytearray) -> list[Chunk]:
    """Split a zlib stream into IDAT chunks."""
    starts, view = range(0, len(compressed), _MAX_IDAT_BYTES), memoryview(compressed)
    return [(b"IDAT", view[start : start + _MAX_IDAT_BYTES]) for start in starts]
