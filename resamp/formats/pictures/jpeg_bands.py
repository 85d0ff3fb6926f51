"""Encoding a large JPEG in bands, on threads.

With the standard Huffman tables, bands of whole blocks are coded independently of each other, as
restart intervals are. So their scans, joined by restart markers, are the scan of the whole picture.
"""

import struct
from collections.abc import Callable

from resamp.core.arrays import Array
from resamp.runtime.threads import ordered_map

Encoder = Callable[[Array], bytes | bytearray]

_BAND_PIXELS = 1 << 20
_LARGEST_UNIT = 16  # the side of a coded unit whose colour is subsampled
_FRAME, _SCAN, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDA, 0xDD, 0xD0
_END = b"\xff\xd9"
# A picture of fewer bands than this is encoded in one piece.
_MIN_BANDS = 3


def encode_in_bands(pixels: Array, encode: Encoder, threads: int | None) -> bytes | bytearray:
    """``encode`` makes a baseline JPEG. The bytes do not depend on the number of threads."""
    height, width = pixels.shape[:2]
    rows = -(-_BAND_PIXELS // (width * _LARGEST_UNIT)) * _LARGEST_UNIT
    if height < _MIN_BANDS * rows:
        return encode(pixels)
    bands = ordered_map(
        encode, (pixels[top : top + rows] for top in range(0, height, rows)), threads
    )
    first = next(bands)
    frame, scan = _find_segment(first, _FRAME), _find_segment(first, _SCAN)
    across, down = divmod(first[frame + 11], 16)  # the first component's blocks in a unit
    units = -(-width // (8 * across)) * (rows // (8 * down))
    joined = bytearray(first[:scan])
    struct.pack_into(">H", joined, frame + 5, height)
    joined += struct.pack(">BBHH", 0xFF, _RESTART_INTERVAL, 4, units) + first[scan : -len(_END)]
    data = scan + 2 + int.from_bytes(first[scan + 2 : scan + 4])
    for number, band in enumerate(bands):
        joined += bytes([0xFF, _FIRST_RESTART + number % 8]) + band[data : -len(_END)]
    joined += _END
    return joined


def _find_segment(coded: bytes | bytearray, marker: int) -> int:
    place = 2
    while coded[place + 1] != marker:
        place += 2 + int.from_bytes(coded[place + 2 : place + 4])
    return place
