"""JPEG, through Pillow: imagecodecs accepts half a file."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import PIL.Image
from PIL import JpegImagePlugin

from resamp.arrays import Array
from resamp.errors import ResampError
from resamp.formats import exif, picture
from resamp.formats.base import Damaged, Fitted, ReadOptions, WriteOptions, decoded_text
from resamp.image import Image

DEFAULT_QUALITY = 95
_HOLDS = picture.Holds("JPEG", longest_side=65500, cmyk=True)
_END = b"\xff\xd9"
_SCAN, _BASELINE_FRAMES, _HUFFMAN_FRAMES = 0xDA, {0xC0, 0xC1}, {0xC0, 0xC1, 0xC2}
_LONGEST_SEGMENT = 65533 - 29  # Less the longest signature, XMP's.
_PHOTOSHOP = b"Photoshop 3.0\0"
_IPTC_RESOURCE = 0x0404


def _segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each marker and its content, up to the header of the first scan."""
    file.seek(2)
    marker = previous = 0
    while marker != _SCAN and (byte := file.read(1)):
        if previous == 0xFF and 0xC0 <= byte[0] < 0xFF:
            marker = byte[0]
            yield marker, file.read(max(0, int.from_bytes(file.read(2)) - 2))
        previous = byte[0]


class _JpegFile(JpegImagePlugin.JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow would import its TIFF parser for this, and make up 72 dpi where there is none."""


def open_image(path: str, options: ReadOptions) -> Image:
    with open(path, "rb") as file:
        segments = dict(_segments(file))
        if _SCAN not in segments:
            raise Damaged(path, "it ends within its header")
        room = os.path.getsize(path) - file.tell()
        file.seek(0)
        _check_precision(path, segments)
        jpeg = _JpegFile(file)
    # Under Huffman coding, a block of 8×8 pixels takes at least a bit.
    if _HUFFMAN_FRAMES & segments.keys() and jpeg.width * jpeg.height > room * 8 * 64:
        raise Damaged(path, f"its header declares {jpeg.width}×{jpeg.height} pixels, too many")
    info = jpeg.info
    block = info.get("exif", b"").removeprefix(exif.PREFIX) or None
    comment = info.get("comment", b"").rstrip(b"\0")
    metadata = {
        "icc": info.get("icc_profile"),
        "exif": block,
        "xmp": info.get("xmp"),
        "iptc": info.get("photoshop", {}).get(_IPTC_RESOURCE) or None,
        "resolution": picture.dots_per_inch(block and exif.resolution(block))
        or picture.dots_per_inch(info.get("dpi")),
        "description": decoded_text(comment) or None,
        "subsampling": JpegImagePlugin.get_sampling(jpeg),
        "lossy": True,
    }
    return picture.opened(path, _decode, jpeg.size, jpeg.mode, metadata, options)


def _check_precision(path: str, segments: dict[int, bytes]) -> None:
    for marker in _HUFFMAN_FRAMES & segments.keys():
        if segments[marker][:1] == b"\x0c":
            raise ResampError(f"{path} is a 12-bit JPEG, which is not read; convert it to TIFF")


def _decode(path: str) -> Array:
    with open(path, "rb") as file:
        segments = dict(_segments(file))
        scan = file.tell()
        file.seek(0)
        content = file.read()
    # When libjpeg meets the end marker early, it fills the rest with gray and only warns. Without
    # the marker it runs out of data instead, which Pillow reports. The zeros feed its look-ahead.
    frames = [segments[marker] for marker in _BASELINE_FRAMES & segments.keys()]
    single_scan = bool(frames) and frames[0][5] == segments[_SCAN][0]
    if single_scan and (end := content.find(_END, scan)) > 0:
        content = content[:end] + bytes(16)
    jpeg = _JpegFile(io.BytesIO(content))
    jpeg.decodermaxblock = len(content)
    jpeg.load()
    return picture.to_array(jpeg, jpeg.mode)


def fit(image: Image, options: WriteOptions) -> Fitted:
    image = picture.fit_picture(image, _HOLDS)
    kept = {"color", "icc", "orientation", "resolution"}
    for key in ("exif", "xmp", "iptc", "description"):
        value = image.metadata.get(key, b"")
        if len(value.encode() if isinstance(value, str) else value) <= _LONGEST_SEGMENT:
            kept.add(key)
    return Fitted(image, kept)


def save(file: BinaryIO, image: Image, options: WriteOptions) -> None:
    metadata, kept = image.metadata, fit(image, options).kept
    quality = options.quality or DEFAULT_QUALITY
    settings: dict[str, Any] = {"quality": quality, "icc_profile": metadata.get("icc")}
    if image.length("S") == 3:
        # Colour is halved only where the source's was, or the quality is low anyway.
        halved = metadata.get("subsampling", 0) > 0 or quality < 90
        settings["subsampling"] = "4:2:0" if halved else "4:4:4"
    if "resolution" in metadata:
        settings["dpi"] = [min(max(dots, 1), 65535) for dots in metadata["resolution"]]
    if "exif" in kept and (block := exif.current(image)):
        settings["exif"] = exif.PREFIX + block
    if "xmp" in kept:
        settings["xmp"] = exif.current_xmp(image)
    if "description" in kept:
        settings["comment"] = metadata.get("description")
    if "iptc" in kept and "iptc" in metadata:
        settings["extra"] = _iptc_segment(metadata["iptc"])
    # Image.save would first import the plugins of four other formats.
    pixels = picture.to_pillow(picture.load_frames(image)[0], image)
    pixels.encoderinfo, pixels.encoderconfig = settings, ()
    PIL.Image.SAVE["JPEG"](pixels, file, "")
    # Pillow writes straight to the descriptor, and takes a short write for a whole one.
    file.seek(-2, os.SEEK_END)
    if file.read() != _END:
        raise OSError("no space left on device")


def _iptc_segment(iptc: bytes) -> bytes:
    resource = b"8BIM" + _IPTC_RESOURCE.to_bytes(2) + bytes(2) + len(iptc).to_bytes(4) + iptc
    content = _PHOTOSHOP + resource + bytes(len(iptc) % 2)
    return b"\xff\xed" + (len(content) + 2).to_bytes(2) + content
