"""Encodes a large JPEG in horizontal bands, on several threads.

With the standard Huffman tables, bands of whole blocks are coded independently of each other, as
restart intervals are. So their scans, joined by restart markers, are the scan of the whole picture.
"""

import struct
from collections.abc import Callable

from resamp.core.arrays import Array
from resamp.runtime.threads import ordered_map

Encoder = Callable[[Array], bytes | bytearray]

# A band has at least this many pixels.
_BAND_PIXELS = 1 << 20
# The side in pixels of a minimum coded unit (MCU) whose colour is subsampled.
_MAX_MCU_SIDE = 16
# Markers. Restart markers count from the first, modulo 8.
_BASELINE_FRAME, _START_OF_SCAN, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDA, 0xDD, 0xD0
_END_OF_IMAGE = b"\xff\xd9"
# A picture of fewer bands than this is encoded in one piece.
_MIN_BANDS = 3


def encode_in_bands(pixels: Array, encode: Encoder, threads: int | None) -> bytes | bytearray:
    """Encode bands with ``encode``, which must make a baseline JPEG, and join them into one file.

    The bytes do not depend on the number of threads.
    """
    height, width = pixels.shape[:2]
    band_rows = -(-_BAND_PIXELS // (width * _MAX_MCU_SIDE)) * _MAX_MCU_SIDE
    if height < _MIN_BANDS * band_rows:
        return encode(pixels)
    bands = ordered_map(
        encode, (pixels[top : top + band_rows] for top in range(0, height, band_rows)), threads
    )
    first = next(bands)
    frame_offset, scan_offset = (
        _find_segment(first, _BASELINE_FRAME),
        _find_segment(first, _START_OF_SCAN),
    )
    across, down = divmod(first[frame_offset + 11], 16)  # the first component's blocks per MCU
    mcus_per_band = -(-width // (8 * across)) * (band_rows // (8 * down))
    joined = bytearray(first[:scan_offset])
    struct.pack_into(">H", joined, frame_offset + 5, height)
    joined += (
        struct.pack(">BBHH", 0xFF, _RESTART_INTERVAL, 4, mcus_per_band)
        + first[scan_offset : -len(_END_OF_IMAGE)]
    )
    data_offset = scan_offset + 2 + int.from_bytes(first[scan_offset + 2 : scan_offset + 4])
    for number, band in enumerate(bands):
        joined += (
            bytes([0xFF, _FIRST_RESTART + number % 8]) + band[data_offset : -len(_END_OF_IMAGE)]
        )
    joined += _END_OF_IMAGE
    return joined


def _find_segment(encoded: bytes | bytearray, marker: int) -> int:
    """Return the offset of the first segment that has this marker."""
    offset = 2
    while encoded[offset + 1] != marker:
        offset += 2 + int.from_bytes(encoded[offset + 2 : offset + 4])
    return offset
