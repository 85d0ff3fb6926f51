"""The boxes of AVIF and HEIC files (ISO 23008-12) that the codec libraries do not read or write."""

import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from resamp.core.arrays import Array
from resamp.formats.pictures import boxes
from resamp.formats.pictures.boxes import Box, box

# For each EXIF orientation: the quarter turns to the left, and then the mirror's axis.
_TURNS = {2: (0, 1), 3: (2, None), 4: (0, 0), 5: (1, 0), 6: (3, None), 7: (3, 0), 8: (1, None)}
_ESSENTIAL = 0x80


def _associations(ipma: memoryview) -> Iterator[tuple[int, list[int]]]:
    """Each item's number, and those of its properties, from 1, as they are stored."""
    at, id_bytes, index_bytes = 8, 4 if ipma[0] else 2, 1 + ipma[3] % 2
    while at < len(ipma):
        start = at + id_bytes + 1
        stop = start + ipma[start - 1] * index_bytes
        indices = [
            int.from_bytes(ipma[k : k + index_bytes]) for k in range(start, stop, index_bytes)
        ]
        yield int.from_bytes(ipma[at : start - 1]), indices
        at = stop


def properties(content: bytes) -> list[Box]:
    """Those of the main picture. An animation need have none."""
    meta = boxes.first(boxes.first(content).get(b"meta", b""), 4)
    if not meta.keys() >= {b"iprp", b"pitm"}:
        return []
    found = boxes.first(meta[b"iprp"])
    listed, wrap = list(boxes.boxes(found[b"ipco"])), _ESSENTIAL << 8 * (found[b"ipma"][3] % 2)
    own = dict(_associations(found[b"ipma"])).get(int.from_bytes(meta[b"pitm"][4:]), [])
    return [listed[index % wrap - 1] for index in own if index % wrap]


def orientation(own: list[Box]) -> int:
    """The EXIF orientation that equals a picture's rotations and mirrorings, in their order."""

    def show(turns: int, mirror_axis: int | None, corners: Array) -> Array:
        turned = np.rot90(corners, turns)
        return turned if mirror_axis is None else np.flip(turned, mirror_axis)

    stored = shown = np.arange(4).reshape(2, 2)
    for kind, value in own:
        if kind == b"irot":
            shown = show(value[0] % 4, None, shown)
        elif kind == b"imir":
            shown = show(0, value[0] % 2, shown)
    matches = (code for code, turn in _TURNS.items() if (show(*turn, stored) == shown).all())
    return next(matches, 1)


def visible(clap: memoryview | None, size: tuple[int, int]) -> tuple[slice, ...]:
    """The rows and columns that a "clean aperture" leaves: a size, and an offset of the centre."""
    stated = struct.unpack(">8i", clap) if clap else (size[0], 1, size[1], 1, 0, 1, 0, 1)
    numbers = [Fraction(*pair) for pair in zip(stated[::2], stated[1::2], strict=True)]
    parts = []
    for whole, length, shift in zip(size, numbers[:2], numbers[2:], strict=True):
        start = (whole - length) / 2 + shift
        if not 0 <= start < start + length <= whole:
            raise ValueError("its crop lies outside the picture")
        parts.append(slice(int(start), int(start) + int(length)))
    return parts[1], parts[0]


def durations(content: bytes, frames: int) -> list[float] | None:
    """Each frame's time in ms, from the first track that has this many."""
    for kind, track in boxes.boxes(boxes.first(content).get(b"moov", b"")):
        if kind == b"trak":
            media = boxes.first(boxes.first(track)[b"mdia"])
            ticks = int.from_bytes(media[b"mdhd"][20 if media[b"mdhd"][0] else 12 :][:4]) or 1
            table = boxes.first(boxes.first(media[b"minf"])[b"stbl"])[b"stts"]
            runs = list(struct.iter_unpack(">II", table[8:]))
            if sum(count for count, _ in runs) == frames:
                return [1000 * length / ticks for count, length in runs for _ in range(count)]
    return None


def with_metadata(still: bytes, icc: bytes, exif: bytes, xmp: bytes, orientation: int) -> bytes:
    """Adds these to a still as libavif writes it: the picture is item 1, and alpha item 2."""
    top = boxes.first(still)
    meta = dict(boxes.boxes(top[b"meta"], 4))
    places = struct.iter_unpack(">H4xII", meta[b"iloc"][8:])
    items = {number: still[start : start + length] for number, start, length in places}
    entries, references = bytes(meta[b"iinf"][6:]), bytes(meta.get(b"iref", b"")[4:])
    texts = {b"ExifExif\0": exif and bytes(4) + exif, b"mimeXMP\0application/rdf+xml\0": xmp}
    for kind, text in texts.items():
        if text:
            items[number := len(items) + 1] = text
            entries += box(b"infe", struct.pack(">B3xH2x", 2, number), kind)
            references += box(b"cdsc", struct.pack(">3H", number, 1, 1))
    changed: dict[bytes, bytes | memoryview] = {
        **meta,
        b"iinf": len(items).to_bytes(6) + entries,
        b"iref": references and bytes(4) + references,
        b"iprp": _with_properties(meta[b"iprp"], icc, orientation),
    }

    def front(start: int) -> bytes:
        rows = bytes(meta[b"iloc"][:6]) + len(items).to_bytes(2)
        for number, item in items.items():
            rows += struct.pack(">HHHII", number, 0, 1, start, len(item))
            start += len(item)
        inner = (box(*pair) for pair in (changed | {b"iloc": rows}).items() if pair[1])
        return box(b"ftyp", top[b"ftyp"]) + box(b"meta", bytes(4), *inner)

    return front(len(front(0)) + 8) + box(b"mdat", *items.values())


def _with_properties(iprp: memoryview, icc: bytes, orientation: int) -> bytes:
    found = boxes.first(iprp)
    listed = [box(*pair) for pair in boxes.boxes(found[b"ipco"])]
    owners = dict(_associations(found[b"ipma"]))
    if icc:
        listed.append(box(b"colr", b"prof", icc))
        owners[1].append(len(listed))
    turns, axis = _TURNS.get(orientation, (0, None))
    for kind, value in ((b"irot", turns or None), (b"imir", axis)):
        if value is not None:
            listed.append(box(kind, bytes([value])))
            for indices in owners.values():
                indices.append(_ESSENTIAL + len(listed))
    rows = (number.to_bytes(2) + bytes([len(own), *own]) for number, own in owners.items())
    return box(b"ipco", *listed) + box(b"ipma", found[b"ipma"][:8], *rows)
