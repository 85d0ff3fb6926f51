"""A TIFF series as a lazy array that decodes only the strips or tiles of a region."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tifffile import COMPRESSION, TiffFrame, TiffPage, TiffPageSeries

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, overlap, region_shape, relative_to
from resamp.formats.io.byte_reading import MAX_DEFLATE_RATIO, PIECE_BYTES
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.io.refusals import DamagedFile, require_bytes, translate_read_errors
from resamp.formats.tiff.series import SeriesChoice, open_series
from resamp.formats.tiff.short_segments import refuse_short_segments
from resamp.pipeline.rawfile import RawFile
from resamp.plans import views
from resamp.runtime.threads import codec_threads, for_each

# The most bytes that one compressed byte can expand to, for the compressions with such a limit.
_MAX_EXPANSION = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: MAX_DEFLATE_RATIO,
    COMPRESSION.DEFLATE: MAX_DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
    COMPRESSION.ZSTD: 1 << 15,
    COMPRESSION.JPEG: 8 * 64 * 8,
}
# Segments are decoded on threads only if pages are large enough and segments small enough.
_MIN_THREADED_PAGE_BYTES = 1 << 16
_MAX_THREADED_SEGMENT_BYTES = 2 * PIECE_BYTES
# Threaded decoding is allowed the memory of this many segments.
_SEGMENTS_IN_FLIGHT = 16
# A thread is given about this many bytes of decoded segments at a time.
_BATCH_BYTES = PIECE_BYTES // 2
# A JPEG segment must have its end marker within this many bytes of its end.
_JPEG_TAIL_BYTES = 4096


class _StoredPage(NamedTuple):
    """Where one page's segments (its strips or tiles) lie in a file, and how they are coded."""

    path: str
    offsets: tuple[int, ...]
    lengths: tuple[int, ...]
    # The page whose tags tell how this one is coded.
    keyframe: Any
    jpeg_tables: bytes | None


class _Segment(NamedTuple):
    """One strip or tile: its page, its number in that page, and its region of the ``PageArray``."""

    page: _StoredPage
    number: int
    region: Region


def open_series_data(path: str, choice: SeriesChoice, series: TiffPageSeries) -> LazyArray | Array:
    """Return a series' stored values as a lazy array of the cheapest kind that can read them.

    That is raw bytes if they are contiguous, else one segment at a time, or else a whole decode.
    """
    keyframe, shape = series.keyframe, tuple(series.shape)
    if keyframe.dtype is None or 0 in shape:
        raise DamagedFile(path, "it declares no pixels, or samples of an unknown type")
    if series.dataoffset is not None and not series.is_multifile and _is_plain(keyframe):
        _check_page(_locate_page(keyframe))
        stored_dtype = keyframe.dtype.newbyteorder(keyframe.parent.byteorder)
        handle = keyframe.parent.filehandle
        require_bytes(path, series.nbytes, handle.size - series.dataoffset)
        return RawFile(handle.path, series.dataoffset, shape, stored_dtype)
    pages = PageArray(path, choice, series)
    # The series' shape is the pages' with the first axis split, and axes of length 1 anywhere.
    plane = [length for length in keyframe.shaped if length > 1]
    lengths = [length for length in shape if length > 1]
    page_axes = lengths[: len(lengths) - len(plane)]
    if (
        page_axes + plane == lengths
        and math.prod(page_axes) == len(pages.pages)
        and keyframe.imagedepth == 1
    ):
        pages.split_pages(tuple(page_axes))
        return views.reshape(pages, shape)
    return DecodedArray(path, partial(_decode_series, choice), shape, keyframe.dtype)


def _decode_series(choice: SeriesChoice, path: str) -> Array:
    with open_series(path, choice) as (_, series):
        for page in series:
            refuse_short_segments(page.keyframe)
        return series.asarray(maxworkers=1)


def _is_plain(keyframe: Any) -> bool:
    """Return whether a page's bytes are its array, with nothing to decompress or unpack."""
    return bool(keyframe.is_final and keyframe.bitspersample == 8 * keyframe.dtype.itemsize)


def _locate_page(page: TiffPage | TiffFrame) -> _StoredPage:
    path = page.parent.filehandle.path
    return _StoredPage(path, page.dataoffsets, page.databytecounts, page.keyframe, page.jpegtables)


def _check_page(page: _StoredPage) -> None:
    """Raise if a page's segments are missing, outside the file, or too short for its size."""
    keyframe, count = page.keyframe, math.prod(page.keyframe.chunked)
    if min(len(page.offsets), len(page.lengths)) < count:
        raise DamagedFile(page.path, f"a page needs {count} strips or tiles, and lists fewer")
    end = max(map(sum, zip(page.offsets, page.lengths, strict=False)))
    require_bytes(page.path, end, keyframe.parent.filehandle.size)
    if 0 in page.lengths or 0 in page.offsets:
        if keyframe.is_tiled or keyframe.is_geotiff:
            return  # Slide scanners and GDAL leave out what is blank.
        raise DamagedFile(page.path, "a strip was never written")
    if ratio := _MAX_EXPANSION.get(keyframe.compression):
        samples = keyframe.imagewidth * keyframe.imagelength
        if keyframe.is_tiled:  # Tiles are stored whole, however little of them is in use.
            samples = max(samples, keyframe.tilewidth * keyframe.tilelength)
        samples *= 1 if keyframe.is_subsampled else keyframe.samplesperpixel
        bits = int(np.min(keyframe.bitspersample))
        require_bytes(page.path, samples * bits // 8, sum(page.lengths) * ratio)


def _reopen(path: str, choice: SeriesChoice, page_axes: tuple[int, ...]) -> PageArray:
    """Open the file again to rebuild a ``PageArray`` that is being unpickled."""
    with translate_read_errors(path), open_series(path, choice) as (_, series):
        pages = PageArray(path, choice, series)
    pages.split_pages(page_axes)
    return pages


class PageArray(LazyArray):
    """The pages of a series as a lazy array, which decodes only the segments that a read touches.

    Its axes are those along which the pages are stacked, and then four for each page: planar
    samples, y, x and interleaved samples.
    """

    supports_out = True

    def __init__(self, path: str, choice: SeriesChoice, series: Any) -> None:
        self.path, self.choice = os.path.abspath(path), choice
        self.keyframe = series.keyframe
        self.dtype = self.keyframe.dtype.newbyteorder("=")
        self.pages = [_locate_page(page) for page in series]
        self.paths = sorted({page.path for page in self.pages})
        for page in self.pages:
            _check_page(page)
            refuse_short_segments(page.keyframe)
        self.split_pages((len(self.pages),))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.choice, self.shape[:-4])

    def split_pages(self, page_axes: tuple[int, ...]) -> None:
        """Stack the pages along axes of these lengths, and choose the chunks and threading."""
        planes, _, height, width, samples = self.keyframe.shaped
        self.shape = (*page_axes, planes, height, width, samples)
        if not _is_plain(self.keyframe):
            self.chunks = (*[1] * len(page_axes), 1, *_segment_size(self.keyframe), samples)
            segment_bytes = math.prod(self.chunks) * self.dtype.itemsize
            page_bytes = planes * height * width * samples * self.dtype.itemsize
            self.threaded = (
                page_bytes >= _MIN_THREADED_PAGE_BYTES
                and segment_bytes <= _MAX_THREADED_SEGMENT_BYTES
            )
            self.overhead = _SEGMENTS_IN_FLIGHT * segment_bytes if self.threaded else 0

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(region_shape(region), self.dtype) if out is None else out
        if out.size == 0:
            return out
        with translate_read_errors(self.path):
            if self.chunks is None:
                for page_region, page in self._iter_pages(region):
                    self._read_plain(page, page_region, region, out)
                return out
            decode = partial(self._decode_into, out, region)
            is_threaded = self.threaded and out.nbytes > PIECE_BYTES
            for_each(decode, self._iter_batches(region), codec_threads() if is_threaded else 1)
        return out

    def _iter_pages(self, region: Region) -> Iterator[tuple[Region, _StoredPage]]:
        """Yield each page in the region, after its own region on the page axes."""
        for index in itertools.product(*(range(part.start, part.stop) for part in region[:-4])):
            number = int(np.ravel_multi_index(index, self.shape[:-4])) if index else 0
            yield tuple(slice(i, i + 1) for i in index), self.pages[number]

    def _read_plain(
        self, page: _StoredPage, page_region: Region, region: Region, out: Array
    ) -> None:
        """Read part of an uncompressed page into ``out``, directly if the page is contiguous."""
        is_contiguous = page.offsets[-1] - page.offsets[0] == sum(page.lengths[:-1])
        if is_contiguous and _is_plain(page.keyframe):
            stored_dtype = self.dtype.newbyteorder(page.keyframe.parent.byteorder)
            values = RawFile(page.path, page.offsets[0], self.shape[-4:], stored_dtype)
            out[relative_to(page_region, region[:-4])] = values.read(region[-4:])
        else:
            self._decode_into(out, region, list(self._iter_segments(page, page_region, region)))

    def _iter_segments(
        self, page: _StoredPage, page_region: Region, region: Region
    ) -> Iterator[_Segment]:
        """Yield the page's segments that overlap the region."""
        planes, rows, columns, _ = region[-4:]
        height, width = _segment_size(page.keyframe)
        segments_down, segments_across = -(-self.shape[-3] // height), -(-self.shape[-2] // width)
        for plane, row, column in itertools.product(
            range(planes.start, planes.stop),
            range(rows.start // height, -(-rows.stop // height)),
            range(columns.start // width, -(-columns.stop // width)),
        ):
            box = (
                slice(plane, plane + 1),
                slice(row * height, (row + 1) * height),
                slice(column * width, (column + 1) * width),
                slice(0, self.shape[-1]),
            )
            yield _Segment(
                page, (plane * segments_down + row) * segments_across + column, (*page_region, *box)
            )

    def _iter_batches(self, region: Region) -> Iterator[list[_Segment]]:
        """Yield lists of segments of one page, each long enough to be worth a thread's while."""
        count = max(1, _BATCH_BYTES // (math.prod(self.chunks or ()) * self.dtype.itemsize))
        for page_region, page in self._iter_pages(region):
            segments = self._iter_segments(page, page_region, region)
            while batch := list(itertools.islice(segments, count)):
                yield batch

    def _decode_into(self, out: Array, region: Region, segments: list[_Segment]) -> None:
        """Decode segments of one page, and copy their overlap with ``region`` into ``out``."""
        with open(segments[0].page.path, "rb", buffering=0) as file:
            for segment in segments:
                shared = overlap(segment.region, region)
                values = _decode_segment(file, segment)
                if values.ndim:
                    values = values[relative_to(shared, segment.region)[-4:]]
                    if values.shape != region_shape(shared)[-4:]:
                        raise DamagedFile(self.path, "a strip or tile is smaller than declared")
                out[relative_to(shared, region)] = values


def _segment_size(keyframe: TiffPage) -> tuple[int, int]:
    """Return the height and width of a page's tiles or strips."""
    if keyframe.is_tiled:
        return keyframe.tilelength, keyframe.tilewidth
    return min(keyframe.rowsperstrip or 2**32, keyframe.imagelength), keyframe.imagewidth


def _decode_segment(file: BinaryIO, segment: _Segment) -> Array:
    """Decode a segment to (1, y, x, samples), or to a single value if the file leaves it out."""
    page, number = segment.page, segment.number
    keyframe = page.keyframe
    if not page.offsets[number] or not page.lengths[number]:
        return np.asarray(keyframe.nodata)
    file.seek(page.offsets[number])
    content = file.read(page.lengths[number])
    tables = {"jpegtables": page.jpeg_tables, "jpegheader": keyframe.jpegheader}
    is_jpeg = keyframe.compression == COMPRESSION.JPEG and keyframe.jpegheader is None
    if (
        is_jpeg and b"\xff\xd9" not in content[-_JPEG_TAIL_BYTES:]
    ):  # The decoder would fill in gray.
        raise DamagedFile(page.path, "a JPEG strip or tile has no end")
    return keyframe.decode(content, number, **tables)[0]
