"""Reads and updates an EXIF block in place.

Maker notes hold absolute offsets, so EXIF that is parsed and written anew loses them. Here every
byte stays where it is. This also spares a run on a JPEG the import of a TIFF parser.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from resamp.core.metadata import SourceGrid, rescale_resolution
from resamp.core.raster import Raster

# What precedes the EXIF block in a JPEG segment, and in some other files.
PREFIX = b"Exif\0\0"
# Tag numbers. An IFD (image file directory) is a table of tags.
ORIENTATION, EXIF_IFD, GPS_IFD = 274, 34665, 34853
# ImageWidth and PixelXDimension; ImageLength and PixelYDimension.
_WIDTH_TAGS, _HEIGHT_TAGS = (256, 40962), (257, 40963)
_RESOLUTION_TAGS, _RESOLUTION_UNIT = (282, 283), 296
_FOCAL_PLANE_RESOLUTION_TAGS = (41486, 41487)
_THUMBNAIL_OFFSET, _THUMBNAIL_LENGTH = 513, 514
# SubjectArea and SubjectLocation.
_SUBJECT_TAGS = (37396, 41492)
_INTEROPERABILITY_IFD, _SUB_IFDS, _STRIP_OFFSETS, _STRIP_LENGTHS = 40965, 330, 273, 279
# The private tags: the GPS directory; the host computer, the owner, and the serial numbers of the
# body and the lens; the picture's unique number; and the makers' own data, which repeat all these.
_PRIVATE_TAGS = (GPS_IFD, 316, 42032, 42033, 42037, 50735, 42016, 37500, 50740)
# The size in bytes of one value, by type code. Any other type counts as one byte.
_VALUE_BYTES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
# Type codes. The floats come with their letters in ``struct``.
_SHORT, _LONG, _RATIONAL, _SIGNED_RATIONAL, _FLOAT, _DOUBLE = 3, 4, 5, 10, 11, 12
_RATIONAL_TYPES, _FLOAT_TYPES = (_RATIONAL, _SIGNED_RATIONAL), {_FLOAT: "f", _DOUBLE: "d"}
# The size of a directory's entry: 2 bytes of tag, 2 of type, 4 of count and 4 of value or offset.
_ENTRY_BYTES = 12
# Values of the tag ResolutionUnit.
_INCH, _CENTIMETRE = 2, 3
# The denominator with which a fraction is stored, unless its numerator would overflow.
_MAX_DENOMINATOR = 10**6
# A resolution outside these bounds is taken to be absent or corrupt.
MIN_RESOLUTION, MAX_RESOLUTION = 1e-20, 1e20


class _Directory:
    """One IFD of an EXIF block, which it edits in place.

    An IFD is a count, entries of 12 bytes (tag, type, count, and a value or its offset), and a link
    to the next IFD. ``entries`` gives the offset of each tag's entry.
    """

    def __init__(self, block: bytearray, offset: int | None = None) -> None:
        """Parse the directory at this offset, or by default the block's first."""
        self.block = block
        self.order = "<" if block.startswith(b"II") else ">"
        self.start = start = self.unpack("I", 4) if offset is None else offset
        self.link_offset = start + 2 + _ENTRY_BYTES * self.unpack("H", start)
        self.entries = {
            self.unpack("H", entry): entry
            for entry in range(start + 2, self.link_offset, _ENTRY_BYTES)
        }

    def unpack(self, code: str, offset: int) -> int:
        return struct.unpack_from(self.order + code, self.block, offset)[0]

    def get(self, tag: int) -> float:
        """Return the tag's value as one number, or 0 if the tag is absent."""
        if (entry := self.entries.get(tag)) is None:
            return 0
        kind = self.unpack("H", entry + 2)
        if kind in _FLOAT_TYPES:
            return self.unpack(_FLOAT_TYPES[kind], self._value_offset(entry, kind == _DOUBLE))
        if kind in _RATIONAL_TYPES:
            offset = self.unpack("I", entry + 8)
            return self.unpack("I", offset) / (self.unpack("I", offset + 4) or 1)
        return self.unpack("H" if kind == _SHORT else "I", entry + 8)

    def set(self, tag: int, value: float) -> None:
        """Change a tag's value. A tag that is absent is not added."""
        if (entry := self.entries.get(tag)) is None or self.get(tag) == value:
            return
        kind = self.unpack("H", entry + 2)
        if kind in _FLOAT_TYPES:
            value_offset = self._value_offset(entry, kind == _DOUBLE)
            struct.pack_into(self.order + _FLOAT_TYPES[kind], self.block, value_offset, value)
        elif kind in _RATIONAL_TYPES:
            denominator = 1 if value % 1 == 0 else max(1, min(_MAX_DENOMINATOR, int(2**31 / value)))
            fraction = round(value * denominator), denominator
            struct.pack_into(self.order + "II", self.block, self.unpack("I", entry + 8), *fraction)
        elif kind == _SHORT and value < 2**16:
            struct.pack_into(self.order + "HH", self.block, entry + 8, round(value), 0)
        else:
            struct.pack_into(self.order + "HII", self.block, entry + 2, _LONG, 1, round(value))

    def view_shorts(self, tag: int) -> np.ndarray:
        """Return a writable view of the tag's first four SHORTs. It is empty for any other type."""
        entry = self.entries[tag]
        count = min(self.unpack("I", entry + 4), 4)
        if self.unpack("H", entry + 2) != _SHORT:
            count = 0
        value_offset = self._value_offset(entry, count > 2)
        return np.frombuffer(memoryview(self.block)[value_offset:], self.order + "u2", count)

    def remove(self, tag: int) -> None:
        """Remove a tag's entry, if there is one, by moving up the later entries and the link."""
        if (entry := self.entries.pop(tag, None)) is None:
            return
        self.unpack("I", self.link_offset)  # This raises if the directory is truncated.
        end = self.link_offset + 4
        self.block[entry:end] = self.block[entry + _ENTRY_BYTES : end] + bytes(_ENTRY_BYTES)
        self.entries = {
            other_tag: offset - _ENTRY_BYTES if offset > entry else offset
            for other_tag, offset in self.entries.items()
        }
        self.link_offset -= _ENTRY_BYTES
        count = (self.link_offset - self.start) // _ENTRY_BYTES
        struct.pack_into(self.order + "H", self.block, self.start, count)

    def spans(self) -> Iterator[slice]:
        """Yield the parts of the block that hold this directory, its values and its thumbnail."""
        yield slice(self.start, self.link_offset + 4)
        for entry in self.entries.values():
            length = self.unpack("I", entry + 4) * _VALUE_BYTES.get(self.unpack("H", entry + 2), 1)
            start = self._value_offset(entry, length > 4)
            if start + length <= len(self.block):
                yield slice(start, start + length)
        for tags in ((_THUMBNAIL_OFFSET, _THUMBNAIL_LENGTH), (_STRIP_OFFSETS, _STRIP_LENGTHS)):
            start, length = (int(self.get(tag)) for tag in tags)
            yield slice(start, start + length)

    def _value_offset(self, entry: int, is_indirect: bool) -> int:
        """Return the offset of an entry's value. One of over 4 bytes is stored indirectly."""
        return self.unpack("I", entry + 8) if is_indirect else entry + 8


def read_orientation(block: bytes) -> int | None:
    """Read the orientation tag. Return 0 if it is absent, and None if the block is corrupt."""
    with suppress(struct.error):
        return int(_Directory(bytearray(block)).get(ORIENTATION))
    return None


def read_resolution(block: bytes) -> tuple[float, float] | None:
    """Read the x and y resolution in dots per inch: 0 if absent, None if the block is corrupt."""
    with suppress(struct.error):
        main = _Directory(bytearray(block))
        factor = {0: 1, _INCH: 1, _CENTIMETRE: 2.54}.get(int(main.get(_RESOLUTION_UNIT)), 0)
        return main.get(_RESOLUTION_TAGS[0]) * factor, main.get(_RESOLUTION_TAGS[1]) * factor
    return None


def without_private(block: bytes) -> bytes:
    """Return the EXIF block without its GPS position, owner, serial numbers and maker notes.

    Bytes that no remaining tag refers to become zeros, so nothing can be recovered from the file.
    EXIF that cannot be parsed might hold anything, and gives an empty result.
    """
    edited = bytearray(block.removeprefix(PREFIX))
    try:
        directories = [main := _Directory(edited)]
        if offset := main.unpack("I", main.link_offset):  # The next directory is the thumbnail's.
            directories.append(_Directory(edited, offset))
        for parent, tag in ((0, EXIF_IFD), (-1, _INTEROPERABILITY_IFD)):
            if offset := int(directories[parent].get(tag)):
                directories.append(_Directory(edited, offset))
        unwanted = (*_PRIVATE_TAGS, _SUB_IFDS)
        if not any(tag in each.entries for each in directories for tag in unwanted):
            return block
        for directory, tag in itertools.product(directories, unwanted):
            directory.remove(tag)
        spans = [slice(0, 8), *(span for each in directories for span in each.spans())]
    except (struct.error, ValueError, OverflowError):
        return b""
    cleaned = bytearray(min(max(span.stop for span in spans), len(edited)))
    for span in spans:
        cleaned[span] = edited[span]
    return bytes(cleaned)


def build_block(image: Raster) -> bytes:
    """Build the EXIF block to write, updated to the image's size and orientation.

    An image without EXIF gets a block with just its orientation, or an empty one if it has none.
    """
    metadata = image.metadata
    if "exif" in metadata:
        return _update_exif(image)[0]
    if "orientation" not in metadata:
        return b""
    entry = struct.pack("<HHIHH", ORIENTATION, _SHORT, 1, metadata["orientation"], 0)
    return b"II*\0\x08\0\0\0\x01\0" + entry + bytes(4)


def dropped_fields(image: Raster) -> list[str]:
    """Name the fields that are left out of the image's EXIF, since they cannot follow the grid."""
    return list(dict.fromkeys(_update_exif(image)[1])) if "exif" in image.metadata else []


def source_grid(image: Raster) -> SourceGrid:
    """Return the grid that the image's EXIF and XMP describe, and its map from the present one."""
    size = image.length("X"), image.length("Y")
    return image.metadata.source_grid or SourceGrid(size, np.eye(4))


def _update_exif(image: Raster) -> tuple[bytes, list[str]]:
    """Update a copy of the image's EXIF to its grid. Return it, and the names of dropped fields."""
    metadata, source = image.metadata, source_grid(image)
    block = bytearray(metadata["exif"].removeprefix(PREFIX))
    lost: list[str] = []
    # A camera's broken EXIF is no reason to refuse its photo.
    with suppress(struct.error, ValueError, OverflowError):
        main = _Directory(block)
        main.set(ORIENTATION, metadata.get("orientation", 1))
        if "resolution" in metadata:
            main.set(_RESOLUTION_UNIT, _INCH)
            for tag, dots in zip(_RESOLUTION_TAGS, metadata["resolution"], strict=True):
                main.set(tag, dots)
        else:
            _regrid_resolution(main, _RESOLUTION_TAGS, source, (1, 1))
        lost += _regrid_directory(main, image, source)
        if offset := int(main.get(EXIF_IFD)):
            lost += _regrid_directory(_Directory(block, offset), image, source)
        if "regridded" in metadata or "oriented" in metadata:
            _remove_thumbnail(main)
    return bytes(block), lost


def _regrid_directory(directory: _Directory, image: Raster, source: SourceGrid) -> list[str]:
    """Update a directory's sizes and positions to the new grid, and name the fields it drops."""
    # An editor may have resized the picture and left EXIF on the camera's grid.
    stated_size = directory.get(_WIDTH_TAGS[1]), directory.get(_HEIGHT_TAGS[1])
    edit_scales = [
        n / (stated_length or n) for n, stated_length in zip(source.size, stated_size, strict=True)
    ]
    size = image.length("X"), image.length("Y")
    for tags, length in zip((_WIDTH_TAGS, _HEIGHT_TAGS), size, strict=True):
        for tag in tags:
            directory.set(tag, length)
    lost = []
    # Photogrammetry works out the sensor's size from these and the picture's size.
    if not _regrid_resolution(directory, _FOCAL_PLANE_RESOLUTION_TAGS, source, edit_scales):
        lost.append("EXIF's focal-plane resolution")
    for tag in directory.entries.keys() & _SUBJECT_TAGS:
        if not _regrid_subject(directory.view_shorts(tag), source, edit_scales, size):
            directory.remove(tag)
            lost.append("EXIF's subject area")
    return lost


def _regrid_resolution(
    directory: _Directory, tags: tuple[int, int], source: SourceGrid, edit_scales: Sequence[float]
) -> bool:
    """Update a pair of x and y resolution tags to the new grid.

    Remove them and return False if no matrix relates the grids. ``edit_scales`` are the factors by
    which an editor had already resized the picture without updating its EXIF.
    """
    x, y = (directory.get(tag) * scale for tag, scale in zip(tags, edit_scales, strict=True))
    if not all(MIN_RESOLUTION < n < MAX_RESOLUTION for n in (x or y, y or x)):
        return True
    if source.index_map is None:
        for tag in tags:
            directory.remove(tag)
        return False
    for tag, dots in zip(tags, rescale_resolution((x or y, y or x), source.index_map), strict=True):
        directory.set(tag, dots)
    return True


def _regrid_subject(
    numbers: np.ndarray, source: SourceGrid, edit_scales: Sequence[float], size: tuple[int, int]
) -> bool:
    """Move a subject area onto the new grid, in place. Return False if it has to be dropped.

    The numbers are a centre, and then perhaps a diameter, or a width and a height.
    """
    if source.index_map is None or len(numbers) < 2:
        return False
    inverse = np.linalg.pinv(source.index_map)
    centre = inverse[:2, :2] @ ((numbers[:2] + 0.5) * edit_scales - 0.5) + inverse[:2, 3]
    if not ((centre >= -0.5) & (centre < np.subtract(size, 0.5))).all():
        return False
    sides = np.abs(inverse[:2, :2]) @ (np.resize(numbers[2:], 2) * edit_scales)
    numbers[:] = np.rint([*centre, *sides]).clip(0, 65535)[: len(numbers)]
    return True


def _remove_thumbnail(main: _Directory) -> None:
    """Unlink and erase the thumbnail, which would show the picture before any turn or crop."""
    block = main.block
    if not (offset := main.unpack("I", main.link_offset)):
        return
    block[main.link_offset : main.link_offset + 4] = bytes(4)
    thumbnail = _Directory(block, offset)
    start, length = int(thumbnail.get(_THUMBNAIL_OFFSET)), int(thumbnail.get(_THUMBNAIL_LENGTH))
    if block.startswith(b"\xff\xd8", start):
        block[start : start + length] = bytes(length if start + length < len(block) else 0)
