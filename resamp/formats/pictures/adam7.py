"""Interlaced PNGs. Each of the seven passes is filtered as a small picture of its own.

libpng would take the whole file, but through imagecodecs it logs a warning each time.
"""

import zlib
from collections.abc import Callable

import numpy as np

from resamp.core.arrays import Array

# Each pass's first row and column, and its steps between rows and between columns.
_PASSES = (
    *((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4)),
    *((2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)),
)


def decode(
    width: int,
    height: int,
    pixel_bits: int,
    packed: bytes,
    decode_pass: Callable[[int, int, list[bytes]], Array],
) -> Array:
    """``decode_pass`` takes the width, height and compressed rows of a picture without passes."""
    stream, pixels = zlib.decompressobj(), None
    for top, left, down, across in _PASSES:
        rows, columns = len(range(top, height, down)), len(range(left, width, across))
        if not (rows and columns):
            continue
        # Each row starts with the number of its filter.
        filtered = stream.decompress(packed, rows * (1 + (columns * pixel_bits + 7) // 8))
        packed = stream.unconsumed_tail
        part = decode_pass(columns, rows, [zlib.compress(filtered, 0)])
        if pixels is None:
            pixels = np.empty((height, width, part.shape[2]), part.dtype)
        pixels[top::down, left::across] = part
    stream.decompress(packed, 1)  # It checks the checksum.
    assert pixels is not None
    return pixels
