"""PNG's rows, interlaced or not, against Pillow."""

import io
import itertools
import struct
import zlib
from pathlib import Path

import imagecodecs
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


@pytest.mark.parametrize(("dtype", "samples"), [("u1", 1), ("u1", 4), ("u2", 1), ("u2", 3)])
def test_a_picture_of_many_bands_agrees_with_libpng(rng, dtype, samples):
    shape = (rng.integers(1500, 1600), rng.integers(1100, 1200) // samples, samples)
    values = rng.integers(0, 9, shape).cumsum(axis=0).astype(dtype).squeeze()
    content = imagecodecs.png_encode(values, 1)  # which picks a filter for each row
    np.testing.assert_array_equal(resamp.read(content).data, values, strict=True)
    with pytest.raises(resamp.ResampError, match=r"damaged|cut short"):
        resamp.read(content[: len(content) // 2])

    for threads in (1, 3):
        resamp.open(content).write(f"{threads}.png", threads=threads)
    assert Path("1.png").read_bytes() == Path("3.png").read_bytes()
    np.testing.assert_array_equal(imagecodecs.png_decode(Path("1.png").read_bytes()), values)


def test_a_stream_that_ends_in_an_early_band_is_refused():
    content = io.BytesIO()
    Image.new("L", (1000, 900)).save(content, "PNG")
    taller = bytearray(content.getvalue())
    taller[20:24] = (3000).to_bytes(4)
    taller[29:33] = zlib.crc32(taller[12:29]).to_bytes(4)
    with pytest.raises(resamp.ResampError, match="damaged"):
        resamp.read(bytes(taller))
