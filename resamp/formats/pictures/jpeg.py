"""JPEG. imagecodecs codes the pixels straight to and from an array; the segments are handled here.

That takes a third of the time of importing Pillow and copying its pixels. But imagecodecs accepts a
truncated file, so Pillow, which does not, checks whatever looks unfinished.
"""

from __future__ import annotations

import functools
import io
import os
import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.forks import cached_property
from resamp.core.levels import Level
from resamp.core.raster import Raster
from resamp.core.text import decode_text
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.fields import exif, xmp
from resamp.formats.io.decoded import PILLOW_COPIES, DecodedArray
from resamp.formats.io.memory_files import open_file, read_file
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.pictures import picture
from resamp.formats.pictures.jpeg_bands import encode_in_bands

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

# The marker and the content of each segment.
Segments = list[tuple[int, bytes]]

# The quality of an output for which none is given, unless the source was a JPEG too.
DEFAULT_QUALITY = 95
_CAPABILITIES = picture.Capabilities("JPEG", max_side=65500, cmyk=True)
# Pillow's mode, by the number of components.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _QUANTISATION_TABLES = 0xDA, 0xDB
# The quantisation table for brightness in ITU-T T.81, annex K.
_STANDARD_TABLE = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
# The markers of frame headers, which say how the pixels are coded. 0xC9 and 0xCA are arithmetic.
_BASELINE, _PROGRESSIVE, _LOSSLESS = (0xC0, 0xC1), 0xC2, 0xC3
_FRAME_MARKERS = (*_BASELINE, _PROGRESSIVE, _LOSSLESS, 0xC9, 0xCA)
_UNSUPPORTED_FRAMES = {
    0xF7: "JPEG-LS",
    0xCB: "an arithmetic-coded lossless JPEG",
    0xDE: "a hierarchical JPEG",
}
# Each kind of metadata segment: its marker, and the prefix of its content.
_JFIF = 0xE0, b"JFIF\0"
_EXIF = 0xE1, exif.PREFIX
_XMP = 0xE1, b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP = 0xE1, b"http://ns.adobe.com/xmp/extension/\0"
_ICC = 0xE2, b"ICC_PROFILE\0"
_MULTI_PICTURE = 0xE2, b"MPF\0"
_PHOTOSHOP = 0xED, b"Photoshop 3.0\0"
_COMMENT = 0xFE, b""
_METADATA_SEGMENTS = _JFIF, _EXIF, _XMP, _EXTENDED_XMP, _ICC, _MULTI_PICTURE, _PHOTOSHOP, _COMMENT
# The prefixes that the segments with each marker may have.
_PREFIXES = {
    marker: [prefix for other, prefix in _METADATA_SEGMENTS if other == marker]
    for marker, _ in _METADATA_SEGMENTS
}
# By JFIF's code for a unit of length: how many of that unit make an inch.
_UNITS_PER_INCH = {1: 1, 2: 2.54}
# How the resources in Photoshop's segment begin: that of IPTC, and those of paths.
_IPTC_RESOURCE = b"8BIM\4\4\0\0"
_PATH_RESOURCE = re.compile(b"8BIM(\x07[\xd0-\xff]|[\x08-\x0a].|\x0b[\0-\xb7])", re.S)
# In a multi-picture index: the tag that lists the pictures, and the type of a preview.
_PICTURE_LIST_TAG, _PREVIEW_TYPE = 0xB002, 1
_MAX_SEGMENT_BYTES = 65533
# The chroma subsampling, by the sampling factors of the three components.
_SUBSAMPLINGS = {b"\x22\x11\x11": "420", b"\x21\x11\x11": "422"}
# Matches the marker that ends a scan: not a stuffed zero, a restart marker or a fill byte.
_NEXT_MARKER = re.compile(b"\xff[^\0\xd0-\xd7\xff]")
# A block is 8×8 pixels.
_BLOCK_PIXELS = 64
# The end marker is first looked for in this many bytes at the end of the file.
_TAIL_BYTES = 64
# A scan is checked before it is decoded if it declares more pixels than both of these allow.
_PLAUSIBLE_PIXELS_PER_BYTE, _MAX_UNCHECKED_PIXELS = 16, 1 << 24
# The factors by which libjpeg can shrink a picture as it decodes it.
_DRAFT_FACTORS = (2, 4, 8)
# If a quality below this is asked for, colour is subsampled.
_FULL_CHROMA_QUALITY = 90
# The largest density that JFIF can hold.
_MAX_DENSITY = 65535


def _read_segments(file: BinaryIO) -> Segments:
    """Read each segment's marker and content, up to and including the header of the first scan."""
    file.seek(len(_START_OF_IMAGE))
    segments: Segments = []
    marker = 0
    while marker != _START_OF_SCAN and len(header := file.read(4)) == 4:
        if header[0] == 0xFF and 0xC0 <= header[1] < 0xFF and not 0xD0 <= header[1] <= 0xD9:
            marker = header[1]
            segments.append((marker, file.read(max(0, header[2] * 256 + header[3] - 2))))
        else:  # Some writers leave stray bytes between segments.
            file.seek(-3, os.SEEK_CUR)
    return segments


def _find_frame_header(path: str, segments: Segments) -> tuple[int, bytes]:
    """Return the marker and the content of the frame header, or raise if there is no usable one."""
    if not segments or segments[-1][0] != _START_OF_SCAN:
        raise DamagedFile(path, "it ends within its header")
    for marker, content in segments:
        if marker in _FRAME_MARKERS:
            return marker, content
        if marker in _UNSUPPORTED_FRAMES:
            raise _unsupported_error(path, _UNSUPPORTED_FRAMES[marker])
    raise DamagedFile(path, "it has no frame header")


def _unsupported_error(path: str, kind: str) -> ResampError:
    return ResampError(f"{path} is {kind}, which resamp does not read; convert it to PNG or TIFF")


def _check_frame(path: str, frame: bytes) -> None:
    """Raise for a frame header that is invalid, or is valid but beyond what libjpeg decodes."""
    bits, height, width, samples = struct.unpack_from(">BHHB", frame)
    if not samples or len(frame) != 6 + 3 * samples:
        raise DamagedFile(path, f"it declares {samples} components")
    if samples not in _MODES or (samples == 4 and bits != 8):
        raise _unsupported_error(path, f"a JPEG of {samples} components of {bits} bits")
    if width and not height:
        raise _unsupported_error(path, "a JPEG that gives its height after its pixels")
    if _has_fractional_sampling(frame[7::3]):
        raise _unsupported_error(path, "a JPEG whose colours are subsampled by a fraction")


@functools.lru_cache(64)
def _has_fractional_sampling(samplings: bytes) -> bool:
    """Return whether some component's sampling factor does not divide the largest one.

    Each byte holds one component's horizontal and vertical factors.
    """
    factors = np.divmod(list(samplings), 16)
    return any(each.all() and (each.max() % each).any() for each in factors)


class _JpegCoding(NamedTuple):
    """What a JPEG's header says of how its pixels are coded."""

    # The marker of the frame header.
    kind: int
    bits: int
    height: int
    width: int
    samples: int
    # Where the first scan's data start in the file.
    scan_offset: int
    scan_has_first_component: bool
    # Whether the file is baseline, with all its components in the first scan.
    is_single_scan: bool


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        segments = _read_segments(file)
        kind, frame = _find_frame_header(path, segments)
        _check_frame(path, frame)
        scan_offset = file.tell()
        scan_bytes = file.seek(0, os.SEEK_END) - scan_offset
        tail_offset = scan_offset + max(scan_bytes - _TAIL_BYTES, 0)
        if not (_has_end_marker(file, tail_offset) or _has_end_marker(file, scan_offset)):
            raise DamagedFile(path, "it has no end mark")
    bits, height, width, samples = struct.unpack_from(">BHHB", frame)
    scan_components, first_component = segments[-1][1][:2]
    is_single_scan = kind in _BASELINE and scan_components == samples
    coding = _JpegCoding(
        kind, bits, height, width, samples, scan_offset, first_component == frame[6], is_single_scan
    )
    # Under Huffman coding, a block of 8×8 pixels takes at least a bit.
    if kind <= _LOSSLESS and width * height > scan_bytes * 8 * _BLOCK_PIXELS:
        raise DamagedFile(path, f"its header declares {width}×{height} pixels, too many")
    if max(width, height) > _CAPABILITIES.max_side:
        raise _unsupported_error(
            path, f"a JPEG of more than {_CAPABILITIES.max_side} pixels a side"
        )
    metadata = _read_metadata(segments) | {"lossy": True, "bits": bits if 8 < bits < 16 else None}
    metadata["subsampling"] = _SUBSAMPLINGS.get(frame[7::3])
    metadata["jpeg_quality"] = _estimate_quality(segments) if bits == 8 else None
    dtype = np.uint16 if bits > 8 else np.uint8
    # Over several scans, libjpeg holds every coefficient, in two bytes.
    copies = 1 if is_single_scan else 3
    if samples == 4:  # CMYK goes through Pillow.
        copies += 2
    size, mode, decode = (width, height), _MODES[samples], partial(_decode, coding)
    has_drafts = bits == 8 and kind in (*_BASELINE, _PROGRESSIVE)
    array_class = _DraftableArray if has_drafts else DecodedArray
    return picture.make_raster(
        path, decode, size, mode, metadata, options, dtype, copies, array_class=array_class
    )


def _estimate_quality(segments: Segments) -> int | None:
    """Estimate the libjpeg quality that the file was saved with, from its brightness table."""
    for marker, content in segments:
        if marker == _QUANTISATION_TABLES and content[:1] == b"\0" and len(content) > 64:
            return _nearest_quality(sum(content[1:65]))
    return None


@functools.cache
def _nearest_quality(total: int) -> int:
    """Return the quality whose quantisation table has the sum nearest to ``total``.

    libjpeg makes its tables by scaling the standard's table by a percentage.
    """
    qualities = np.arange(100, 0, -1)
    percentages = np.where(qualities < 50, 5000 // qualities, 200 - 2 * qualities)
    tables = ((np.outer(percentages, _STANDARD_TABLE) + 50) // 100).clip(1, 255)
    return int(qualities[np.abs(tables.sum(axis=1) - total).argmin()])


class _DraftableArray(DecodedArray):
    """A JPEG's pixels, with drafts at 1/2, 1/4 and 1/8 of the size as their levels.

    libjpeg can shrink each block of 8×8 as it decodes. A draft's size is rounded up.
    """

    @cached_property
    def levels(self) -> list[Level]:  # type: ignore[override]
        return [
            self._draft_level(shrink) for shrink in _DRAFT_FACTORS if shrink <= min(self.shape[:2])
        ]

    def _draft_level(self, shrink: int) -> Level:
        shape = (*(-(-length // shrink) for length in self.shape[:2]), *self.shape[2:])
        copies = PILLOW_COPIES + (self.copies - 1) * shrink**2
        decode = partial(self.decode, shrink=shrink)  # type: ignore[call-arg]
        opener = partial(DecodedArray, self.file, decode, shape, self.dtype, copies)
        steps = (shrink, shrink, 1)[: len(shape)]
        return Level(shape, opener, steps, tuple((step - 1) / 2 for step in steps), False)


def _has_end_marker(file: BinaryIO, start: int) -> bool:
    """Return whether an end marker follows this offset.

    It need not be at the very end: phones put clips and depth maps after it.
    """
    file.seek(start)
    return _END_OF_IMAGE in file.read()


def _read_metadata(segments: Segments) -> dict[str, Any]:
    found: dict[tuple[int, bytes], list[bytes]] = {}
    for marker, content in segments:
        for prefix in _PREFIXES.get(marker, ()):
            if content.startswith(prefix):
                found.setdefault((marker, prefix), []).append(content[len(prefix) :])
    exif_block = found[_EXIF][0] if _EXIF in found else b""
    metadata = _read_resolution(found[_JFIF][0] if _JFIF in found else b"", exif_block)
    if found.keys() - {_JFIF}:
        metadata |= _parse_metadata(defaultdict(lambda: [b""], found))
    return {key: value for key, value in metadata.items() if value}


def _read_resolution(jfif: bytes, exif_block: bytes) -> dict[str, Any]:
    """Return the "resolution" metadata from JFIF or EXIF, or else the "aspect" from JFIF."""
    unit, *density = struct.unpack_from(">BHH", jfif.ljust(7, b"\0"), 2)
    dpi = (
        picture.valid_resolution([n * _UNITS_PER_INCH[unit] for n in density])
        if unit in _UNITS_PER_INCH
        else None
    )
    exif_dpi = picture.valid_resolution(exif.read_resolution(exif_block)) if exif_block else None
    # JFIF holds whole numbers, so EXIF is the finer record, unless an editor has left it stale.
    if exif_dpi and (not dpi or all(abs(a - b) <= 1 for a, b in zip(exif_dpi, dpi, strict=True))):
        dpi = exif_dpi
    return {"resolution": dpi} if dpi else {"aspect": picture.valid_aspect(density)}


def _parse_metadata(found: Mapping[tuple[int, bytes], list[bytes]]) -> dict[str, Any]:
    """Turn the metadata segments into metadata fields.

    ``found`` has the contents of each kind of segment, and one empty content for an absent kind.
    """
    photoshop = b"".join(found[_PHOTOSHOP])
    iptc = photoshop.partition(_IPTC_RESOURCE)[2]
    unread = {
        "extended XMP": any(found[_EXTENDED_XMP]),
        "Photoshop's paths": _PATH_RESOURCE.search(photoshop),
    }
    return {
        # A profile comes in parts, each led by its number and their count.
        "icc": b"".join(part[2:] for part in sorted(found[_ICC])),
        "exif": found[_EXIF][0],
        "xmp": found[_XMP][0],
        "iptc": iptc[4 : 4 + int.from_bytes(iptc[:4])],
        "unread": [title for title, is_present in unread.items() if is_present],
        "further_pictures": _has_further_pictures(found[_MULTI_PICTURE][0]),
        "description": "\n".join(decode_text(text.rstrip(b"\0")) for text in found[_COMMENT]),
    }


def _has_further_pictures(index: bytes) -> bool:
    """Return whether a multi-picture index lists more than the main picture and its previews."""
    order = "<" if index.startswith(b"II") else ">"
    entry = index.find(struct.pack(order + "HH", _PICTURE_LIST_TAG, 7))
    if entry < 0 or entry + 12 > len(index):
        return False
    size, start = struct.unpack_from(order + "II", index, entry + 4)
    offsets = range(start + 16, min(start + size, len(index) - 3), 16)
    kinds = (struct.unpack_from(order + "I", index, offset)[0] >> 16 & 0xFF for offset in offsets)
    return any(kind != _PREVIEW_TYPE for kind in kinds)


def _decode(coding: _JpegCoding, path: str, shrink: int = 1) -> Array:
    """Decode the pixels at 1/``shrink`` of their size. Raise if the scan proves truncated."""
    content = read_file(path)
    kind, bits, height, width, samples, scan_offset, *_ = coding
    if kind == _PROGRESSIVE and coding.scan_has_first_component:
        # The first scan alone has a bit or more for every block of the first component.
        following = _NEXT_MARKER.search(content, scan_offset)
        if following and width * height > (following.start() - scan_offset) * 8 * _BLOCK_PIXELS:
            raise DamagedFile(path, f"its header declares {width}×{height} pixels, too many")
    can_check = bits == 8 and coding.is_single_scan
    # So many pixels from so few bytes are a blank page or a false header: look before allocating.
    plausible_pixels = max(_PLAUSIBLE_PIXELS_PER_BYTE * len(content), _MAX_UNCHECKED_PIXELS)
    if can_check and (samples == 4 or width * height > plausible_pixels):
        _require_whole_scan(content, scan_offset)
        can_check = False
    if samples == 4 or shrink > 1:  # Pillow knows Adobe's inverted CMYK, and reduced sizes.
        jpeg = _open_with_pillow(content)
        jpeg.draft(None, (width // shrink, height // shrink))
        jpeg.decodermaxblock = len(content)  # in one go, so that other threads are not held up
        pixels = picture.pillow_to_array(jpeg, _MODES[samples])
    else:
        pixels = imagecodecs.jpeg_decode(content)
    if can_check and _ends_in_gray(pixels, 8 // shrink):
        _require_whole_scan(content, scan_offset)
    return pixels


def _ends_in_gray(pixels: Array, side: int) -> bool:
    """Return whether the last block, of ``side`` pixels a side, is mid-gray.

    Where a scan ends early, libjpeg makes the remaining blocks mid-gray, and only warns.
    """
    height, width = pixels.shape[:2]
    block = pixels[(height - 1) // side * side :, (width - 1) // side * side :]
    if block.ndim == 2:
        return all(abs(value - 128) < 2 for value in block.ravel().tolist())
    colours = (pixel for row in block for pixel in row.tolist())
    return all(abs(0.299 * r + 0.587 * g + 0.114 * b - 128) < 2 for r, g, b in colours)


def _require_whole_scan(content: bytes, scan_offset: int) -> None:
    """Raise if the scan ends before its last block.

    Pillow is given the file without its end marker, so that an unfinished scan runs out of data.
    """
    look_ahead = bytes(16)
    jpeg = _open_with_pillow(content[: content.find(_END_OF_IMAGE, scan_offset)] + look_ahead)
    jpeg.draft(None, (1, 1))  # An eighth of the size is enough to tell.
    jpeg.load()


def _open_with_pillow(content: bytes) -> JpegImageFile:
    from PIL import JpegImagePlugin

    return JpegImagePlugin.JpegImageFile(io.BytesIO(content))


def _build_single_segments(image: Raster) -> dict[str, tuple[int, bytes]]:
    """Build the marker and content for each metadata key that has to fit in one segment.

    What is too long is left out.
    """
    iptc = image.metadata.get("iptc", b"")
    resource = _IPTC_RESOURCE + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)
    contents = {
        "exif": (_EXIF, exif.build_block(image)),
        "xmp": (_XMP, xmp.build_packet(image)),
        "iptc": (_PHOTOSHOP, iptc and resource),
        "description": (_COMMENT, image.metadata.get("description", "").encode(errors="replace")),
    }
    return {
        key: (marker, prefix + content)
        for key, ((marker, prefix), content) in contents.items()
        if content and len(prefix + content) <= _MAX_SEGMENT_BYTES
    }


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    image = picture.fit_picture(image, _CAPABILITIES)
    kept = {"color", "icc", "orientation", "resolution", "aspect", *_build_single_segments(image)}
    return FittedImage(image, kept)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write our own metadata segments, and then the encoder's output without its JFIF segment."""
    encoded = _encode(picture.load_frames(image)[0], image, options)
    segments = list(_build_single_segments(image).values())
    icc, part_bytes = image.metadata.get("icc", b""), _MAX_SEGMENT_BYTES - len(_ICC[1]) - 2
    parts = [icc[start : start + part_bytes] for start in range(0, len(icc), part_bytes)]
    for number, part in enumerate(parts, 1):
        segments.append((_ICC[0], _ICC[1] + bytes([number, len(parts)]) + part))
    if image.length("S") < 4 or image.metadata.keys() & {"resolution", "aspect"}:
        dots = image.metadata.resolution or _integer_ratio(*image.metadata.get("aspect", (1, 1)))
        dots = tuple(min(max(round(n), 1), _MAX_DENSITY) for n in dots)
        density = struct.pack(">BHH", "resolution" in image.metadata, *dots)
        segments.insert(0, (_JFIF[0], _JFIF[1] + b"\1\1" + density + bytes(2)))
    file.write(_START_OF_IMAGE)
    for marker, content in segments:
        file.write(struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content)
    encoder_jfif_bytes = 2 + int.from_bytes(encoded[4:6]) if encoded[3] == _JFIF[0] else 0
    file.write(memoryview(encoded)[len(_START_OF_IMAGE) + encoder_jfif_bytes :])


def _integer_ratio(x: float, y: float) -> tuple[int, int]:
    """Approximate the ratio x : y by integers that fit in JFIF's density fields."""
    ratio = Fraction(min(x, y) / max(x, y)).limit_denominator(_MAX_DENSITY).as_integer_ratio()
    return ratio if x < y else ratio[::-1]


def _encode(pixels: Array, image: Raster, options: WriteOptions) -> bytes | bytearray:
    """Encode the pixels as a JPEG without metadata. The source's quality is the default."""
    requested = options.quality
    quality = requested or image.metadata.jpeg_quality or DEFAULT_QUALITY
    if image.length("S") == 4:
        content = io.BytesIO()
        picture.to_pillow(pixels, image).save(content, "JPEG", quality=quality)
        return content.getvalue()
    pixels = np.ascontiguousarray(pixels.reshape(*pixels.shape[:2], -1))
    encode = partial(imagecodecs.jpeg_encode, level=quality, optimize=False)
    if image.length("S") > 1:
        # Colour is subsampled only as the source's was, unless a low quality is asked for.
        subsampling = (
            "420"
            if requested and requested < _FULL_CHROMA_QUALITY
            else image.metadata.get("subsampling", "444")
        )
        encode = partial(encode, subsampling=subsampling)
    return encode_in_bands(pixels, encode, options.threads)


FORMAT = Format(
    "JPEG",
    lambda path, head: head.startswith(_START_OF_IMAGE),
    open_image,
    Writer(fit, save, ("quality",)),
)
