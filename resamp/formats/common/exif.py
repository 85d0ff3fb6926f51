"""Reads and corrects EXIF in place.

Maker notes hold absolute offsets, so EXIF that is parsed and written anew loses them. Here every
byte stays where it is. It also spares a JPEG run the import of a TIFF parser.
"""

import struct
from contextlib import suppress

from resamp.core.raster import Raster

PREFIX = b"Exif\0\0"
ORIENTATION, EXIF_IFD, GPS_IFD = 274, 34665, 34853
_WIDTHS, _HEIGHTS = (256, 40962), (257, 40963)
_RESOLUTIONS, _RESOLUTION_UNIT = (282, 283), 296
_FOCAL_PLANE_RESOLUTIONS = (41486, 41487)
_THUMBNAIL_OFFSET, _THUMBNAIL_LENGTH = 513, 514
_SHORT, _LONG, _RATIONAL = 3, 4, 5


class _Directory:
    """One IFD: a count, entries of 12 bytes (tag, type, count, value or offset), and a link."""

    def __init__(self, block: bytearray, offset: int | None = None) -> None:
        self.block = block
        self.order = "<" if block.startswith(b"II") else ">"
        start = self.unpack("I", 4) if offset is None else offset
        self.link = start + 2 + 12 * self.unpack("H", start)
        self.entries = {self.unpack("H", at): at for at in range(start + 2, self.link, 12)}

    def unpack(self, code: str, at: int) -> int:
        return struct.unpack_from(self.order + code, self.block, at)[0]

    def get(self, tag: int) -> float:
        """The tag's number; 0 if it has none."""
        if (at := self.entries.get(tag)) is None:
            return 0
        kind = self.unpack("H", at + 2)
        if kind == _RATIONAL:
            offset = self.unpack("I", at + 8)
            return self.unpack("I", offset) / (self.unpack("I", offset + 4) or 1)
        return self.unpack("H" if kind == _SHORT else "I", at + 8)

    def set(self, tag: int, value: float) -> None:
        """Change a tag, if it is there."""
        if (at := self.entries.get(tag)) is None or self.get(tag) == value:
            return
        kind = self.unpack("H", at + 2)
        if kind == _RATIONAL:
            denominator = 1 if value % 1 == 0 else max(1, min(10**6, int(2**31 / value)))
            fraction = round(value * denominator), denominator
            struct.pack_into(self.order + "II", self.block, self.unpack("I", at + 8), *fraction)
        elif kind == _SHORT and value < 2**16:
            struct.pack_into(self.order + "HH", self.block, at + 8, int(value), 0)
        else:
            struct.pack_into(self.order + "HII", self.block, at + 2, _LONG, 1, int(value))


def orientation(block: bytes) -> int | None:
    with suppress(struct.error):
        return int(_Directory(bytearray(block)).get(ORIENTATION))
    return None


def resolution(block: bytes) -> tuple[float, float] | None:
    """In dots per inch."""
    with suppress(struct.error):
        main = _Directory(bytearray(block))
        factor = {0: 1, 2: 1, 3: 2.54}.get(int(main.get(_RESOLUTION_UNIT)), 0)
        return main.get(_RESOLUTIONS[0]) * factor, main.get(_RESOLUTIONS[1]) * factor
    return None


def current(image: Raster) -> bytes:
    """The image's EXIF, true of its present size and orientation; empty if it has none."""
    metadata = image.metadata
    if "exif" not in metadata:
        if "orientation" not in metadata:
            return b""
        entry = struct.pack("<HHIHH", ORIENTATION, _SHORT, 1, metadata["orientation"], 0)
        return b"II*\0\x08\0\0\0\x01\0" + entry + bytes(4)
    block = bytearray(metadata["exif"].removeprefix(PREFIX))
    with suppress(struct.error):  # A camera's broken EXIF is no reason to refuse its photo.
        main = _Directory(block)
        main.set(ORIENTATION, metadata.get("orientation", 1))
        if "resolution" in metadata:
            main.set(_RESOLUTION_UNIT, 2)
            for tag, dots in zip(_RESOLUTIONS, metadata["resolution"], strict=True):
                main.set(tag, dots)
        _set_size(main, image)
        if offset := int(main.get(EXIF_IFD)):
            _set_size(_Directory(block, offset), image)
        if "regridded" in metadata or "oriented" in metadata:
            _remove_thumbnail(main)
    return bytes(block)


def _set_size(directory: _Directory, image: Raster) -> None:
    old = [directory.get(_WIDTHS[1]), directory.get(_HEIGHTS[1])]
    dots = [directory.get(tag) for tag in _FOCAL_PLANE_RESOLUTIONS]
    if image.metadata.get("oriented", 1) >= 5:
        old.reverse()
        dots.reverse()
    for axis, tags in enumerate((_WIDTHS, _HEIGHTS)):
        length = image.length("XY"[axis])
        for tag in tags:
            directory.set(tag, length)
        # Photogrammetry works out the sensor's size from these and the picture's size.
        if old[axis] and dots[axis]:
            directory.set(_FOCAL_PLANE_RESOLUTIONS[axis], dots[axis] * length / old[axis])


def _remove_thumbnail(main: _Directory) -> None:
    """It would go on showing the picture as it was before a turn or a crop."""
    block = main.block
    if not (offset := main.unpack("I", main.link)):
        return
    block[main.link : main.link + 4] = bytes(4)
    thumbnail = _Directory(block, offset)
    start, length = int(thumbnail.get(_THUMBNAIL_OFFSET)), int(thumbnail.get(_THUMBNAIL_LENGTH))
    if block.startswith(b"\xff\xd8", start):
        block[start : start + length] = bytes(length if start + length < len(block) else 0)


def current_xmp(image: Raster) -> bytes:
    """The image's XMP, whose copies of the orientation and size would else undo ours."""
    packet = image.metadata.get("xmp", b"")
    if not packet:
        return b""
    import re

    values = {
        b"tiff:Orientation": image.metadata.get("orientation", 1),
        b"(?:tiff:ImageWidth|exif:PixelXDimension)": image.length("X"),
        b"(?:tiff:ImageLength|exif:PixelYDimension)": image.length("Y"),
    }
    for name, value in values.items():
        packet = re.sub(b"(%s(?:=[\"']|>))[0-9]+" % name, rb"\g<1>%d" % value, packet)
    return packet
