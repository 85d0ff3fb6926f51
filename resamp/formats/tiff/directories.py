"""Checks that a TIFF's directories, and the values that they point to, lie within the file.

tifffile only logs such damage, and goes on with fewer pages or fewer tags.
"""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.formats.io.refusals import DamagedFile

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

# Tag numbers.
_SUB_DIRECTORIES, _STRIP_OFFSETS = 330, 273
# The size in bytes of one value, by type code. An unknown type gets the last entry, which is 0.
_VALUE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8, 0])
# A directory of more entries than this counts as damaged.
_MAX_ENTRIES = 4096
_HEADER_BYTES = 8


def check_directories(path: str, tiff: TiffFile) -> None:
    """Raise if a directory or sub-directory, or any of its values, lies outside the file."""
    if not tiff.pages:
        raise DamagedFile(path, "it holds no image")
    if tiff.is_scanimage and not tiff.is_bigtiff:
        return  # Its chain stops at 2 GB, and tifffile finds the later frames by their spacing.
    seen: set[int] = set()
    starts, is_main_chain = [tiff.pages.first.offset], True
    while starts:
        tables = [
            table
            for start in starts
            for table in _read_chain(path, tiff, start, seen, is_main_chain)
        ]
        entries = np.frombuffer(b"".join(tables), _entry_dtype(tiff))
        _check_values(path, tiff, entries)
        children = entries[entries["tag"] == _SUB_DIRECTORIES]
        starts = [start for entry in children for start in _read_sub_directory_offsets(tiff, entry)]
        is_main_chain = False


def check_strip_count(path: str, page: TiffPage) -> None:
    """Raise if a page lists more strips than its height needs, since one of the two is wrong."""
    tag = page.tags.get(_STRIP_OFFSETS)
    if tag and not (page.is_tiled or page.is_lsm) and tag.count > math.prod(page.chunked):
        raise DamagedFile(
            path, f"a page needs {math.prod(page.chunked)} strips, and lists {tag.count}"
        )


def _read_chain(
    path: str, tiff: TiffFile, offset: int, seen: set[int], is_main: bool
) -> list[bytes]:
    """Read the entries of each directory in the chain that starts at this offset.

    Reaching one that is in ``seen`` is damage in the main chain. Sub-directories' chains may join.
    """
    file, tiff_format, tables = tiff.filehandle, tiff.tiff, []
    while offset and offset not in seen:
        seen.add(offset)
        if offset + tiff_format.tagnosize > file.size:
            raise DamagedFile(path, f"a directory starts at byte {offset:,}, beyond its end")
        file.seek(offset)
        [count] = struct.unpack(tiff_format.tagnoformat, file.read(tiff_format.tagnosize))
        length = count * tiff_format.tagsize
        if count > _MAX_ENTRIES or file.tell() + length + tiff_format.offsetsize > file.size:
            raise DamagedFile(path, f"the directory at byte {offset:,} is incomplete")
        tables.append(file.read(length))
        [offset] = struct.unpack(tiff_format.offsetformat, file.read(tiff_format.offsetsize))
    if offset and is_main:
        raise DamagedFile(path, "its directories form a circle")
    return tables


def _entry_dtype(tiff: TiffFile) -> np.dtype[Any]:
    """Return the structured dtype of a directory entry in this file."""
    word = "u8" if tiff.is_bigtiff else "u4"
    fields = [("tag", "u2"), ("type", "u2"), ("count", word), ("value", word)]
    return np.dtype(fields).newbyteorder(tiff.byteorder)


def _check_values(path: str, tiff: TiffFile, entries: Array) -> None:
    """Raise if a value that is too long for its entry is stored at an offset outside the file."""
    lengths = _VALUE_BYTES.take(entries["type"], mode="clip") * entries["count"].astype(float)
    offsets = entries["value"]
    is_outside = (offsets < _HEADER_BYTES) | (offsets + lengths > tiff.filehandle.size)
    lost = entries["tag"][is_outside & (lengths > offsets.itemsize)]
    if lost.size:
        raise DamagedFile(path, f"the values of tag {lost[0]} lie outside it")


def _read_sub_directory_offsets(tiff: TiffFile, entry: np.void) -> list[int]:
    """Read the offsets that a SubIFDs entry lists."""
    count, value = int(entry["count"]), int(entry["value"])
    width = 8 if _VALUE_BYTES.take(entry["type"], mode="clip") == 8 else 4
    if count * width <= entry["value"].itemsize:
        content = np.array(value, entry.dtype["value"]).tobytes()
    else:
        tiff.filehandle.seek(value)
        content = tiff.filehandle.read(count * width)
    return np.frombuffer(content, f"{tiff.byteorder}u{width}", count).tolist()
