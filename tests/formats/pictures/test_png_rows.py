"""PNG's rows, interlaced or not, against Pillow."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import resamp

# The number of the Adam7 pass that has each pixel of a block of 8×8, from the PNG specification.
ADAM7 = ["16462646", "77777777", "56565656", "77777777"]
ADAM7 += ["36463646", "77777777", "56565656", "77777777"]


def interlaced(values, depth, color_type):
    height, width = values.shape[:2]
    numbers = np.array([[*map(int, row)] for row in ADAM7])
    numbers = numbers[np.ix_(np.arange(height) % 8, np.arange(width) % 8)]
    rows = b""
    for number, y in itertools.product(range(1, 8), range(height)):
        if (row := values[y, numbers[y] == number].ravel()).size:
            bits = row[:, None] >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits.ravel()).tobytes()
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 1)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        content += (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return content


@pytest.mark.parametrize(
    ("depth", "color_type", "samples"), [(1, 0, 1), (4, 0, 1), (16, 0, 1), (8, 2, 3), (8, 6, 4)]
)
def test_an_interlaced_picture_of_any_size(rng, depth, color_type, samples):
    for _ in range(12):
        values = rng.integers(0, 2**depth, (*rng.integers(1, 20, 2), samples))
        content = interlaced(values, depth, color_type)
        np.testing.assert_array_equal(resamp.read(content).data, Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("compression", [None, 0, 6, 9])
def test_pillow_reads_what_is_written(rng, compression):
    for shape in [(1, 1), (7, 3), (31, 45, 3), (700, 600, 4)]:
        values = rng.integers(0, 256, shape, np.uint8)
        resamp.write("out.png", values, compression=compression)
        with Image.open("out.png") as picture:
            np.testing.assert_array_equal(picture, values)
