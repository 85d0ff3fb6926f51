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
from resamp.core.regions import Region, extent, overlap, within
from resamp.formats.io.byte_reading import DEFLATE_RATIO, PIECE
from resamp.formats.io.decoded import Decoded
from resamp.formats.io.refusals import Damaged, reading, require_bytes
from resamp.formats.tiff.series import Choice, opened_series
from resamp.pipeline.rawfile import RawFile
from resamp.plans import views
from resamp.runtime.threads import codec_threads, for_each

# The most that each compression can expand a byte, where it has such a limit.
_RATIOS = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
    COMPRESSION.ZSTD: 1 << 15,
    COMPRESSION.JPEG: 8 * 64 * 8,
}
_SMALLEST_THREADED_PAGE = 1 << 16
_LARGEST_THREADED_SEGMENT = 2 * PIECE
# Threaded decoding is allowed the memory of this many segments.
_SEGMENTS_IN_FLIGHT = 16
# A thread is given about this many bytes of decoded segments at a time.
_BATCH_BYTES = PIECE // 2
# A JPEG segment must have its end marker within this many bytes of its end.
_JPEG_TAIL_BYTES = 4096


class _Page(NamedTuple):
    path: str
    offsets: tuple[int, ...]
    lengths: tuple[int, ...]
    # The page whose tags tell how this one is coded.
    keyframe: Any
    jpeg_tables: bytes | None


class _Segment(NamedTuple):
    page: _Page
    number: int
    region: Region


def series_data(path: str, choice: Choice, series: TiffPageSeries) -> LazyArray | Array:
    keyframe, shape = series.keyframe, tuple(series.shape)
    if keyframe.dtype is None or 0 in shape:
        raise Damaged(path, "it declares no pixels, or samples of an unknown type")
    if series.dataoffset is not None and not series.is_multifile and _is_plain(keyframe):
        _check_page(_page(keyframe))
        stored = keyframe.dtype.newbyteorder(keyframe.parent.byteorder)
        home = keyframe.parent.filehandle
        require_bytes(path, series.nbytes, home.size - series.dataoffset)
        return RawFile(home.path, series.dataoffset, shape, stored)
    pages = PageArray(path, choice, series)
    # The series' shape is the pages' with the first axis split, and axes of length 1 anywhere.
    plane = [length for length in keyframe.shaped if length > 1]
    lengths = [length for length in shape if length > 1]
    lead = lengths[: len(lengths) - len(plane)]
    if lead + plane == lengths and math.prod(lead) == len(pages.pages) and keyframe.imagedepth == 1:
        pages.split_pages(tuple(lead))
        return views.reshaped(pages, shape)
    return Decoded(path, partial(_whole_series, choice), shape, keyframe.dtype)


def _whole_series(choice: Choice, path: str) -> Array:
    with opened_series(path, choice) as (_, series):
        return series.asarray(maxworkers=1)


def _is_plain(keyframe: Any) -> bool:
    """Whether a page's bytes are its array."""
    return bool(keyframe.is_final and keyframe.bitspersample == 8 * keyframe.dtype.itemsize)


def _page(page: TiffPage | TiffFrame) -> _Page:
    path = page.parent.filehandle.path
    return _Page(path, page.dataoffsets, page.databytecounts, page.keyframe, page.jpegtables)


def _check_page(page: _Page) -> None:
    keyframe, count = page.keyframe, math.prod(page.keyframe.chunked)
    if min(len(page.offsets), len(page.lengths)) < count:
        raise Damaged(page.path, f"a page needs {count} strips or tiles, and lists fewer")
    end = max(map(sum, zip(page.offsets, page.lengths, strict=False)))
    require_bytes(page.path, end, keyframe.parent.filehandle.size)
    if 0 in page.lengths or 0 in page.offsets:
        if keyframe.is_tiled or keyframe.is_geotiff:
            return  # Slide scanners and GDAL leave out what is blank.
        raise Damaged(page.path, "a strip was never written")
    if ratio := _RATIOS.get(keyframe.compression):
        samples = keyframe.imagewidth * keyframe.imagelength
        if keyframe.is_tiled:  # Tiles are stored whole, however little of them is in use.
            samples = max(samples, keyframe.tilewidth * keyframe.tilelength)
        samples *= 1 if keyframe.is_subsampled else keyframe.samplesperpixel
        bits = int(np.min(keyframe.bitspersample))
        require_bytes(page.path, samples * bits // 8, sum(page.lengths) * ratio)


def _reopened(path: str, choice: Choice, lead: tuple[int, ...]) -> PageArray:
    with reading(path), opened_series(path, choice) as (_, series):
        pages = PageArray(path, choice, series)
    pages.split_pages(lead)
    return pages


class PageArray(LazyArray):
    """Its axes are those of the pages, then planar samples, y, x and interleaved samples."""

    takes_out = True

    def __init__(self, path: str, choice: Choice, series: Any) -> None:
        self.path, self.choice = os.path.abspath(path), choice
        self.keyframe = series.keyframe
        self.dtype = self.keyframe.dtype.newbyteorder("=")
        self.pages = [_page(page) for page in series]
        self.paths = sorted({page.path for page in self.pages})
        for page in self.pages:
            _check_page(page)
            page.keyframe.decode  # noqa: B018  (made and cached while the file is open)
        self.split_pages((len(self.pages),))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.path, self.choice, self.shape[:-4])

    def split_pages(self, lead: tuple[int, ...]) -> None:
        planes, _, height, width, samples = self.keyframe.shaped
        self.shape = (*lead, planes, height, width, samples)
        if not _is_plain(self.keyframe):
            self.chunks = (*[1] * len(lead), 1, *_segment_size(self.keyframe), samples)
            segment = math.prod(self.chunks) * self.dtype.itemsize
            page = planes * height * width * samples * self.dtype.itemsize
            self.threaded = page >= _SMALLEST_THREADED_PAGE and segment <= _LARGEST_THREADED_SEGMENT
            self.overhead = _SEGMENTS_IN_FLIGHT * segment if self.threaded else 0

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(extent(region), self.dtype) if out is None else out
        if out.size == 0:
            return out
        with reading(self.path):
            if self.chunks is None:
                for place, page in self._pages_in(region):
                    self._read_plain(page, place, region, out)
                return out
            decode = partial(self._decode_into, out, region)
            is_threaded = self.threaded and out.nbytes > PIECE
            for_each(decode, self._batches(region), codec_threads() if is_threaded else 1)
        return out

    def _pages_in(self, region: Region) -> Iterator[tuple[Region, _Page]]:
        for index in itertools.product(*(range(part.start, part.stop) for part in region[:-4])):
            number = int(np.ravel_multi_index(index, self.shape[:-4])) if index else 0
            yield tuple(slice(i, i + 1) for i in index), self.pages[number]

    def _read_plain(self, page: _Page, place: Region, region: Region, out: Array) -> None:
        consecutive = page.offsets[-1] - page.offsets[0] == sum(page.lengths[:-1])
        if consecutive and _is_plain(page.keyframe):
            stored = self.dtype.newbyteorder(page.keyframe.parent.byteorder)
            values = RawFile(page.path, page.offsets[0], self.shape[-4:], stored)
            out[within(place, region[:-4])] = values.read(region[-4:])
        else:
            self._decode_into(out, region, list(self._segments(page, place, region)))

    def _segments(self, page: _Page, place: Region, region: Region) -> Iterator[_Segment]:
        planes, rows, columns, _ = region[-4:]
        tall, wide = _segment_size(page.keyframe)
        down, across = -(-self.shape[-3] // tall), -(-self.shape[-2] // wide)
        for plane, row, column in itertools.product(
            range(planes.start, planes.stop),
            range(rows.start // tall, -(-rows.stop // tall)),
            range(columns.start // wide, -(-columns.stop // wide)),
        ):
            box = (
                slice(plane, plane + 1),
                slice(row * tall, (row + 1) * tall),
                slice(column * wide, (column + 1) * wide),
                slice(0, self.shape[-1]),
            )
            yield _Segment(page, (plane * down + row) * across + column, (*place, *box))

    def _batches(self, region: Region) -> Iterator[list[_Segment]]:
        """Segments of one page, enough of them to be worth a thread's while."""
        count = max(1, _BATCH_BYTES // (math.prod(self.chunks or ()) * self.dtype.itemsize))
        for place, page in self._pages_in(region):
            segments = self._segments(page, place, region)
            while batch := list(itertools.islice(segments, count)):
                yield batch

    def _decode_into(self, out: Array, region: Region, segments: list[_Segment]) -> None:
        with open(segments[0].page.path, "rb", buffering=0) as file:
            for segment in segments:
                shared = overlap(segment.region, region)
                values = _decode(file, segment)
                if values.ndim:
                    values = values[within(shared, segment.region)[-4:]]
                    if values.shape != extent(shared)[-4:]:
                        raise Damaged(self.path, "a strip or tile is smaller than declared")
                out[within(shared, region)] = values


def _segment_size(keyframe: TiffPage) -> tuple[int, int]:
    if keyframe.is_tiled:
        return keyframe.tilelength, keyframe.tilewidth
    return min(keyframe.rowsperstrip or 2**32, keyframe.imagelength), keyframe.imagewidth


def _decode(file: BinaryIO, segment: _Segment) -> Array:
    """The values as (1, y, x, samples), or one value for a segment that was left out."""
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
        raise Damaged(page.path, "a JPEG strip or tile has no end")
    return keyframe.decode(content, number, **tables)[0]
