"""The boxes of AVIF and HEIC files (ISO 23008-12) that the codec libraries do not read or write."""

import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from resamp.core.arrays import Array
from resamp.formats.pictures import boxes
from resamp.formats.pictures.boxes import Box, make_box

# For each EXIF orientation: the quarter turns to the left, and then the axis to mirror, if any.
_ORIENTATION_TRANSFORMS = {
    2: (0, 1),
    3: (2, None),
    4: (0, 0),
    5: (1, 0),
    6: (3, None),
    7: (3, 0),
    8: (1, None),
}
# The top bit of a property's index, which says that a reader must not ignore the property.
_ESSENTIAL = 0x80


def _iter_associations(ipma: memoryview) -> Iterator[tuple[int, list[int]]]:
    """Parse the ipma box: yield each item's ID and the indices of its properties.

    The indices are as stored: they count from 1, and their top bit is the "essential" flag.
    """
    offset, id_bytes, index_bytes = 8, 4 if ipma[0] else 2, 1 + ipma[3] % 2
    while offset < len(ipma):
        start = offset + id_bytes + 1
        stop = start + ipma[start - 1] * index_bytes
        indices = [
            int.from_bytes(ipma[k : k + index_bytes]) for k in range(start, stop, index_bytes)
        ]
        yield int.from_bytes(ipma[offset : start - 1]), indices
        offset = stop


def read_properties(content: bytes) -> list[Box]:
    """List the property boxes of the primary picture. An animation need not have any."""
    meta = boxes.index_by_type(boxes.index_by_type(content).get(b"meta", b""), 4)
    if not meta.keys() >= {b"iprp", b"pitm"}:
        return []
    children = boxes.index_by_type(meta[b"iprp"])
    property_boxes, essential_bit = (
        list(boxes.iter_boxes(children[b"ipco"])),
        _ESSENTIAL << 8 * (children[b"ipma"][3] % 2),
    )
    indices = dict(_iter_associations(children[b"ipma"])).get(int.from_bytes(meta[b"pitm"][4:]), [])
    return [property_boxes[index % essential_bit - 1] for index in indices if index % essential_bit]


def read_orientation(property_boxes: list[Box]) -> int:
    """Return the EXIF orientation that equals a picture's irot and imir boxes, in their order."""

    def transform(turns: int, mirror_axis: int | None, corners: Array) -> Array:
        turned = np.rot90(corners, turns)
        return turned if mirror_axis is None else np.flip(turned, mirror_axis)

    stored = shown = np.arange(4).reshape(2, 2)
    for kind, value in property_boxes:
        if kind == b"irot":
            shown = transform(value[0] % 4, None, shown)
        elif kind == b"imir":
            shown = transform(0, value[0] % 2, shown)
    matches = (
        code
        for code, turn in _ORIENTATION_TRANSFORMS.items()
        if (transform(*turn, stored) == shown).all()
    )
    return next(matches, 1)


def crop_slices(clap: memoryview | None, size: tuple[int, int]) -> tuple[slice, ...]:
    """Return the rows and columns that a "clean aperture" (clap) box leaves visible.

    The box gives a width, a height and an offset of the centre, each as a fraction.
    """
    fields = struct.unpack(">8i", clap) if clap else (size[0], 1, size[1], 1, 0, 1, 0, 1)
    numbers = [Fraction(*pair) for pair in zip(fields[::2], fields[1::2], strict=True)]
    parts = []
    for full_length, length, shift in zip(size, numbers[:2], numbers[2:], strict=True):
        start = (full_length - length) / 2 + shift
        if not 0 <= start < start + length <= full_length:
            raise ValueError("its crop lies outside the picture")
        parts.append(slice(int(start), int(start) + int(length)))
    return parts[1], parts[0]


def read_durations(content: bytes, frames: int) -> list[float] | None:
    """Read each frame's duration in ms from the first track with this many frames, if any has."""
    for kind, track in boxes.iter_boxes(boxes.index_by_type(content).get(b"moov", b"")):
        if kind == b"trak":
            media = boxes.index_by_type(boxes.index_by_type(track)[b"mdia"])
            ticks_per_second = (
                int.from_bytes(media[b"mdhd"][20 if media[b"mdhd"][0] else 12 :][:4]) or 1
            )
            table = boxes.index_by_type(boxes.index_by_type(media[b"minf"])[b"stbl"])[b"stts"]
            runs = list(struct.iter_unpack(">II", table[8:]))
            if sum(count for count, _ in runs) == frames:
                return [
                    1000 * length / ticks_per_second for count, length in runs for _ in range(count)
                ]
    return None


def with_metadata(
    content: bytes, icc: bytes, exif: bytes, xmp: bytes, exif_orientation: int
) -> bytes:
    """Add a profile, EXIF, XMP and an orientation to a still picture that libavif wrote.

    It relies on libavif's layout, in which the picture is item 1 and its alpha is item 2.
    """
    top = boxes.index_by_type(content)
    meta = dict(boxes.iter_boxes(top[b"meta"], 4))
    locations = struct.iter_unpack(">H4xII", meta[b"iloc"][8:])
    items = {number: content[start : start + length] for number, start, length in locations}
    entries, references = bytes(meta[b"iinf"][6:]), bytes(meta.get(b"iref", b"")[4:])
    payloads = {b"ExifExif\0": exif and bytes(4) + exif, b"mimeXMP\0application/rdf+xml\0": xmp}
    for kind, payload in payloads.items():
        if payload:
            items[number := len(items) + 1] = payload
            entries += make_box(b"infe", struct.pack(">B3xH2x", 2, number), kind)
            references += make_box(b"cdsc", struct.pack(">3H", number, 1, 1))
    changed: dict[bytes, bytes | memoryview] = {
        **meta,
        b"iinf": len(items).to_bytes(6) + entries,
        b"iref": references and bytes(4) + references,
        b"iprp": _with_properties(meta[b"iprp"], icc, exif_orientation),
    }

    def build_header(start: int) -> bytes:
        rows = bytes(meta[b"iloc"][:6]) + len(items).to_bytes(2)
        for number, item in items.items():
            rows += struct.pack(">HHHII", number, 0, 1, start, len(item))
            start += len(item)
        inner = (make_box(*pair) for pair in (changed | {b"iloc": rows}).items() if pair[1])
        return make_box(b"ftyp", top[b"ftyp"]) + make_box(b"meta", bytes(4), *inner)

    # The header holds the items' offsets, which depend on its length: so it is built twice.
    return build_header(len(build_header(0)) + 8) + make_box(b"mdat", *items.values())


def _with_properties(iprp: memoryview, icc: bytes, exif_orientation: int) -> bytes:
    """Return the content of the iprp box, with a profile and an orientation added."""
    children = boxes.index_by_type(iprp)
    property_boxes = [make_box(*pair) for pair in boxes.iter_boxes(children[b"ipco"])]
    associations = dict(_iter_associations(children[b"ipma"]))
    if icc:
        property_boxes.append(make_box(b"colr", b"prof", icc))
        associations[1].append(len(property_boxes))
    turns, axis = _ORIENTATION_TRANSFORMS.get(exif_orientation, (0, None))
    for kind, value in ((b"irot", turns or None), (b"imir", axis)):
        if value is not None:
            property_boxes.append(make_box(kind, bytes([value])))
            for indices in associations.values():
                indices.append(_ESSENTIAL + len(property_boxes))
    rows = (
        number.to_bytes(2) + bytes([len(item_indices), *item_indices])
        for number, item_indices in associations.items()
    )
    return make_box(b"ipco", *property_boxes) + make_box(b"ipma", children[b"ipma"][:8], *rows)
