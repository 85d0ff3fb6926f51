"""A large JPEG is encoded in bands, and decodes to the pixels of one that was encoded whole."""

import io

import numpy as np
import pytest
from PIL import Image

import resamp


@pytest.mark.parametrize(
    ("shape", "quality", "subsampling"),
    [((2411, 1531, 3), 80, 2), ((1703, 2003, 3), 95, 0), ((60001, 163), 90, 0)],
)
def test_the_pixels_are_those_of_pillows_file(rng, shape, quality, subsampling):
    values = rng.integers(0, 5, shape, np.uint8).cumsum(axis=1, dtype=np.uint8)
    image = resamp.Image(values, "YXS"[: values.ndim])
    one, three, whole = io.BytesIO(), io.BytesIO(), io.BytesIO()
    image.write(one, format="jpg", quality=quality, threads=1)
    image.write(three, format="jpg", quality=quality, threads=3)
    Image.fromarray(values).save(whole, "JPEG", quality=quality, subsampling=subsampling)

    assert one.getvalue() == three.getvalue()
    assert b"\xff\xdd\x00\x04" in one.getvalue()  # the restart interval
    assert np.array_equal(Image.open(one), Image.open(whole))
