"""Presets load a picture as their libraries do, whatever its type and however it is given."""

import io

import cv2
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import resamp


def saved(kind):
    rng, stream = np.random.default_rng(3), io.BytesIO()
    pixels = rng.integers(0, 256, (9, 11, 4), np.uint8)
    pixels[:3, :, :3] = 7
    mode, _, key = kind.partition(" ")
    picture = PIL.Image.fromarray(pixels)
    picture = picture.convert("RGB").quantize(16) if mode == "P" else picture.convert(mode)
    settings = {"transparency": picture.getpixel((0, 0))} if key else {}
    picture.save(stream, "PNG", **settings)
    return stream.getvalue()


def loaded_by(like, content):
    picture = PIL.Image.open(io.BytesIO(content))
    if like == "transformers":
        white = PIL.Image.new("RGBA", picture.size, "white")
        return PIL.Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
    if like == "ultralytics":
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    return picture.convert("RGB")


@pytest.mark.parametrize("kind", ["RGBA", "LA", "P key", "L key", "RGB key", "RGB"])
@pytest.mark.parametrize("like", ["torchvision", "transformers", "ultralytics"])
def test_alpha_is_treated_as_the_library_does(tmp_path, like, kind):
    content = saved(kind)
    (path := tmp_path / "in.png").write_bytes(content)
    prepare = resamp.Recipe(like=like, color="rgb", size="11x9")
    for source in (path, content, PIL.Image.open(path)):
        assert_array_equal(prepare(source), loaded_by(like, content))
    assert_array_equal(resamp.open(path).convert(like=like, color="rgb"), loaded_by(like, content))


@pytest.mark.parametrize(("dtype", "fill"), [("u1", 114), ("u2", 114 * 257), ("f4", 114)])
def test_a_presets_fill_scales_with_an_unsigned_type(dtype, fill):
    prepare = resamp.Recipe(like="ultralytics", size="8x8", fit="inside", extent="8x8")
    assert_array_equal(prepare(np.ones((4, 8, 3), dtype))[0], np.full((8, 3), fill))


@pytest.mark.parametrize(
    ("dtype", "axes", "like", "white"),
    [
        ("u2", "ZYX", None, 1),
        ("i2", "ZYX", None, 1),
        ("u1", "ZYX", None, 255),
        ("u2", "YXS", None, 65535),
        ("u2", "TYX", None, 65535),
        ("u2", "ZYX", "torchvision", 65535),
    ],
)
def test_a_volume_gives_a_mean_its_real_values(dtype, axes, like, white):
    x = np.random.default_rng(0).integers(0, 250, (5, 6, 3)).astype(dtype)
    result = resamp.Image(x, axes).resize(scale=1, like=like, mean=0.5, std=2)
    assert_allclose(result, (x / white - 0.5) / 2, rtol=1e-6, atol=1e-7)
