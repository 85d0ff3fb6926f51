"""Decodes DICOM frames into real values. Only the frames that a region needs are read."""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, region_shape
from resamp.formats.io.byte_reading import PIECE_BYTES, discard_bytes, open_stream
from resamp.formats.io.refusals import DamagedFile, translate_read_errors
from resamp.runtime.threads import default_threads, for_each

# For each codec, the last numbers of its transfer syntaxes' UIDs.
_SYNTAXES = {"jpeg": (50, 51, 53, 55), "lossless jpeg": (57, 70), "jpegls": (80, 81)}
_SYNTAXES["jpeg2k"] = (90, 91, 201, 202, 203)
# The codec of each transfer syntax, by its UID.
CODECS = {f"1.2.840.10008.1.2.4.{n}": codec for codec, ends in _SYNTAXES.items() for n in ends}
CODECS |= {"1.2.840.10008.1.2.5": "rle", "1.2.840.10008.1.2.8.1": "deflate"}
# These codecs give each sample with all its bits, as it would be stored without a codec.
_BIT_EXACT_CODECS = ("", "rle", "deflate")
_MAX_THREADS = 8
# The bytes that decoding needs for each sample of a frame: as it is stored, as a codec holds it,
# and as float64 on its way to a real value.
_DECODING_BYTES_PER_SAMPLE = 32
# Reading a compressed file holds this many bytes more, in its buffers.
_STREAM_BYTES = 3 * PIECE_BYTES
_JPEG_END_OF_IMAGE, _JPEG_START_OF_SCAN = b"\xff\xd9", b"\xff\xda"
# An RLE frame starts with this many uint32: the number of its segments, and each one's offset.
_RLE_HEADER_WORDS = 16


class PixelEncoding(NamedTuple):
    """How a frame's pixels are stored. Without a codec, the samples simply follow each other."""

    codec: str
    shape: tuple[int, int]
    samples: int
    photometric: str
    is_planar: bool
    # The dtype's kind: "u", "i" or "f".
    kind: str
    # The bits that a sample takes, how many of them hold its value, and the highest of those.
    bits_allocated: int
    bits_stored: int
    high_bit: int
    # In a big-endian file, the bytes of each word that has to be swapped. Otherwise 0.
    swap_bytes: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{max(self.bits_allocated // 8, 1)}")

    @property
    def stored_range(self) -> tuple[int, int]:
        """The least and the greatest integer that the stored bits can hold."""
        least = -(1 << (self.bits_stored - 1)) if self.kind == "i" else 0
        return least, least + (1 << self.bits_stored) - 1


class FramePixels(NamedTuple):
    """Where one frame's pixels lie in a file, and how they become real values."""

    # The file, how the whole of it is compressed, and the byte at which that stream starts.
    path: str
    encoding: str
    stream_start: int
    # The frame's bytes in the decompressed stream, and the bits to skip at their start.
    start: int
    stop: int
    skipped_bits: int
    coding: PixelEncoding
    # The slope and the intercept, and any lookup table, which starts at the least stored value.
    rescale: tuple[float, float]
    lookup_table: Array | None
    # For a slice of a mosaic, its region of the picture.
    tile: tuple[slice, slice] | None = None

    @property
    def span(self) -> tuple[int, int, int]:
        """Where the frame lies in its stream. The slices of a mosaic share one span."""
        return self.start, self.stop, self.skipped_bits

    @property
    def shape(self) -> tuple[int, ...]:
        is_colour = self.coding.samples > 1 or (
            self.lookup_table is not None and self.lookup_table.ndim > 1
        )
        plane = region_shape(self.tile) if self.tile else self.coding.shape
        return (*plane, 3) if is_colour else plane


def real_type(frames: Sequence[FramePixels]) -> np.dtype[Any]:
    """Choose the dtype for these frames' real values.

    It is an integer type, no narrower than the stored one, if that can hold every real value.
    Otherwise it is a float type.
    """
    kinds = {(each.coding, each.rescale) for each in frames if each.lookup_table is None}
    tables = {each.lookup_table.dtype for each in frames if each.lookup_table is not None}
    stored = np.result_type(*tables, *(coding.dtype for coding, _ in kinds))
    if all(rescale == (1, 0) for _, rescale in kinds):
        return stored
    if stored.kind != "f" and not any(part % 1 for _, rescale in kinds for part in rescale):
        ends = [
            end * slope + shift for coding, (slope, shift) in kinds for end in coding.stored_range
        ]
        ends += [np.iinfo(dtype).max for dtype in tables]
        for dtype in map(np.dtype, ("i2", "u2", "i4", "i8")):
            if np.iinfo(dtype).min <= min(ends) and max(ends) <= np.iinfo(dtype).max:
                return dtype
    return np.result_type(stored, np.float32)


class FrameStack(LazyArray):
    """A lazy array of frames, in C order of a grid. A frame that is None is all zeros."""

    supports_out = True

    def __init__(
        self, path: str, frames: Sequence[FramePixels | None], grid: tuple[int, ...]
    ) -> None:
        self.path, self.frames, self.grid = path, frames, grid
        present = list(filter(None, frames))
        self.paths = sorted({each.path for each in present})
        self.shape, self.dtype = (*grid, *present[0].shape), real_type(present)
        self.chunks = (1,) * len(grid) + present[0].shape
        samples = math.prod(present[0].coding.shape) * math.prod(present[0].shape[2:])
        self._decoding_bytes = samples * _DECODING_BYTES_PER_SAMPLE
        if present[0].encoding != "raw":
            self._decoding_bytes += _STREAM_BYTES

    def footprint(self, region: Region) -> int:
        decoding = self._threads(region) * self._decoding_bytes
        return math.prod(region_shape(region)) * self.dtype.itemsize + decoding

    def _threads(self, region: Region) -> int:
        count = math.prod(region_shape(region)[: len(self.grid)])
        return max(1, min(count, default_threads(), _MAX_THREADS))

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(region_shape(region), self.dtype) if out is None else out
        outer, inner = region[: len(self.grid)], region[len(self.grid) :]
        numbers = np.arange(len(self.frames)).reshape(self.grid)[outer]
        # A compressed file is read once for all of its frames, and a mosaic for all of its slices.
        tasks = defaultdict(list)
        for place, number in np.ndenumerate(numbers) if out.size else ():
            if (frame := self.frames[int(number)]) is None:
                out[place] = 0
            else:
                start = frame.start if frame.encoding == "raw" else 0
                tasks[frame.path, start].append((frame, out[place]))
        for_each(
            lambda task: _read_frames_into(task, inner),
            tasks.values(),
            min(len(tasks), self._threads(region)),
        )
        return out


def _read_frames_into(targets: list[tuple[FramePixels, Array]], region: Region) -> None:
    """Read this region of several frames of one file, each into its own output array."""
    first, _ = targets[0]
    path, encoding, stream_start = first.path, first.encoding, first.stream_start
    with translate_read_errors(path), open_stream(path, encoding, stream_start) as stream:
        content, span = b"", (0, 0, 0)
        for frame, out in sorted(targets, key=lambda pair: pair[0].span):
            if frame.span != span:
                if encoding == "raw":
                    stream.seek(frame.start)
                else:
                    discard_bytes(stream, frame.start - span[1])
                # Frames of single bits may share a byte.
                shared = content[frame.start - span[0] :] if frame.start < span[1] else b""
                size = frame.stop - frame.start
                content, span = shared + stream.read(size - len(shared)), frame.span
                if len(content) < size:
                    raise DamagedFile(path, "its pixels end early")
                stored = _decode_frame(frame, content)
            _write_real_values(frame, stored[frame.tile or ()][region[:2]], region[2:], out)
        if encoding != "raw":
            discard_bytes(stream)  # up to its checksum


def _write_real_values(frame: FramePixels, stored: Array, samples: Region, out: Array) -> None:
    """Convert stored values by the frame's lookup table or rescale, and put them in ``out``."""
    if frame.lookup_table is not None:
        stored = frame.lookup_table[stored.astype(np.int32) - frame.coding.stored_range[0]]
    stored, (slope, intercept) = stored[:, :, *samples], frame.rescale
    if out.dtype.kind == "f" and frame.rescale != (1, 0):
        out[...] = stored * np.float64(slope) + intercept
        return
    # The result fits the type, so a step that wraps around in it does no harm.
    out[...] = stored
    if slope != 1:
        out *= np.int64(slope).astype(out.dtype)
    if intercept:
        out += np.int64(intercept).astype(out.dtype)


def _decode_frame(frame: FramePixels, content: bytes) -> Array:
    """Decode a frame's bytes into its stored values, with YCbCr converted to RGB."""
    coding = frame.coding
    shape = (*coding.shape, coding.samples)
    values = _decompress(frame, content) if coding.codec else _unpack(frame, content)
    if values.size != math.prod(shape) or values.shape[:2] != coding.shape:
        raise DamagedFile(frame.path, "its pixels do not match its header")
    is_signed = values.dtype.kind == "i"
    if coding.codec not in _BIT_EXACT_CODECS and is_signed == (coding.kind == "i"):
        # A lossy codec may overshoot.
        values = values.astype(np.result_type(values, coding.dtype), copy=False)
        values = np.clip(values, *coding.stored_range).astype(coding.dtype, copy=False)
    elif coding.kind != "f":
        # The other bits may hold anything, such as an overlay. This also extends the sign.
        values = values.astype(coding.dtype, copy=False)
        if unused := coding.bits_allocated - coding.bits_stored:
            high = coding.high_bit if coding.codec in _BIT_EXACT_CODECS else coding.bits_stored - 1
            values = (values << (coding.bits_allocated - 1 - high)) >> unused
    values = values.reshape(shape)
    if coding.photometric.startswith("YBR_FULL") and coding.codec != "jpeg":
        from pydicom.pixels import convert_color_space

        values = convert_color_space(values, "YBR_FULL", "RGB")
    return values if coding.samples > 1 else values[..., 0]


def _unpack(frame: FramePixels, content: bytes) -> Array:
    """Unpack uncompressed bytes into an array of rows, columns and samples."""
    coding, count = frame.coding, math.prod(frame.coding.shape)
    if coding.swap_bytes > 1:
        content = np.frombuffer(content, f"u{coding.swap_bytes}").byteswap().tobytes()
    values = np.frombuffer(content, coding.dtype.newbyteorder("<"))
    if coding.bits_allocated == 1:
        values = np.unpackbits(values.view(np.uint8), bitorder="little")
    values = values[frame.skipped_bits // coding.bits_allocated :]
    # Each pair of pixels is stored as two luma values, and the two chroma values that they share.
    if coding.photometric == "YBR_FULL_422":
        values = values[: 2 * count].reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]]
    elif coding.is_planar:
        values = values[: count * coding.samples].reshape(-1, count).T
    return values.ravel()[: count * coding.samples].reshape(*coding.shape, -1)


def _decompress(frame: FramePixels, content: bytes) -> Array:
    """Join a frame's fragments, and decode them with its codec."""
    import imagecodecs
    from pydicom.encaps import generate_fragments

    coding, content = frame.coding, b"".join(generate_fragments(content))
    if coding.codec == "rle":
        return _decode_rle(frame, content)
    if coding.codec == "deflate":
        size = -(-math.prod(coding.shape) * coding.samples * coding.bits_allocated // 8)
        return _unpack(frame, zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size))
    if _JPEG_END_OF_IMAGE not in content:  # A decoder would make up the rest.
        raise DamagedFile(frame.path, "a frame's code has no end")
    if coding.codec in ("jpegls", "jpeg2k"):
        values = getattr(imagecodecs, f"{coding.codec}_decode")(content)
        is_planar = values.shape == (3, *coding.shape) != (*coding.shape, 3)
        return np.moveaxis(values, 0, -1) if is_planar else values
    if coding.samples == 1:
        return imagecodecs.jpeg_decode(content)
    # A JFIF or Adobe marker that says YCbCr overrules the DICOM header. Without any marker, libjpeg
    # would take RGB for YCbCr.
    markers = content[: content.find(_JPEG_START_OF_SCAN)]
    is_marked = re.search(rb"(?s)JFIF\0|Adobe.{6}\x01", markers)
    is_rgb = coding.codec != "jpeg" or (coding.photometric == "RGB" and not is_marked)
    return imagecodecs.jpeg_decode(
        content, colorspace="RGB" if is_rgb else None, outcolorspace="RGB"
    )


def _decode_rle(frame: FramePixels, content: bytes) -> Array:
    """Decode DICOM's run-length encoding.

    It has a PackBits segment for each byte of each sample, the highest byte first. A segment may be
    padded.
    """
    import imagecodecs

    coding, size = frame.coding, math.prod(frame.coding.shape)
    count, *starts = np.frombuffer(content, "<u4", _RLE_HEADER_WORDS).tolist()
    segments = zip(starts[:count], [*starts[1:count], len(content)], strict=False)
    planes = [imagecodecs.packbits_decode(content[start:stop]) for start, stop in segments]
    if count != coding.samples * coding.dtype.itemsize or not all(
        size <= len(plane) <= size + coding.shape[0] for plane in planes
    ):
        raise DamagedFile(frame.path, "its pixels do not match its header")
    joined = np.stack([np.frombuffer(plane, np.uint8, size) for plane in planes], axis=-1)
    return joined.view(coding.dtype.newbyteorder(">")).reshape(*coding.shape, -1)
