"""Splits Siemens' mosaics, which hold a volume's slices side by side in one picture.

The private CSA header says how many slices there are.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset

from resamp.formats.medical.dicom.fields import SIEMENS_CSA_TAGS

# The bytes from the start of a CSA entry's name to its first item.
_ENTRY_BYTES = 84
# What comes before each item's text, which holds its length.
_ITEM_HEADER = struct.Struct("<4xi8x")


def read_slice_count_and_normal(dataset: Dataset) -> tuple[int, list[float]]:
    """Return a mosaic's number of slices, and the direction in which they follow each other.

    The number is 0 if the file is no mosaic.
    """
    for tag in SIEMENS_CSA_TAGS:
        content = dataset.get_item(tag).value if tag in dataset else None
        if not (isinstance(content, bytes) and content.startswith(b"SV10")):
            continue
        if count := _read_csa_numbers(content, b"NumberOfImagesInMosaic", 1):
            return int(count[0]), _read_csa_numbers(content, b"SliceNormalVector", 3)
    return 0, []


def _read_csa_numbers(content: bytes, name: bytes, count: int) -> list[float]:
    """Read ``count`` numbers from the CSA entry with this name, or none if any is missing."""
    offset = content.find(name + b"\0") + _ENTRY_BYTES
    if offset < _ENTRY_BYTES or int.from_bytes(content[offset - 8 : offset - 4], "little") < count:
        return []
    texts = []
    for _ in range(count):
        (length,) = _ITEM_HEADER.unpack_from(content, offset)
        texts.append(content[offset + _ITEM_HEADER.size :][:length].partition(b"\0")[0].strip())
        offset += _ITEM_HEADER.size + (length + 3) // 4 * 4
    return list(map(float, texts)) if all(texts) else []


def locate_tiles(
    position: Sequence[float],
    orientation: Sequence[float],
    spacing: Sequence[float],
    shape: tuple[int, ...],
    tiles_per_side: int,
    count: int,
    normal: list[float],
    step: float,
) -> Iterator[tuple[tuple[slice, slice], tuple[float, ...]]]:
    """Yield each slice's region of the picture, and its position in the patient.

    The picture has ``tiles_per_side`` rows and columns of tiles, of which the first ``count`` are
    slices, ``step`` mm apart.
    """
    rows, columns = shape[0] // tiles_per_side, shape[1] // tiles_per_side
    directions = np.reshape(orientation, (2, 3))
    # The stated position is that of a slice as large as the whole picture, with the same centre.
    margin = np.array([shape[1] - columns, shape[0] - rows]) / 2
    first = position + (margin * spacing) @ directions
    slice_step = np.cross(*directions)
    slice_step *= abs(step) * np.sign(slice_step @ normal) / np.linalg.norm(slice_step)
    for k in range(count):
        y, x = k // tiles_per_side * rows, k % tiles_per_side * columns
        yield (slice(y, y + rows), slice(x, x + columns)), tuple((first + k * slice_step).tolist())
