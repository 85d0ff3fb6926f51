"""HEIC, from files that libheif writes without loss."""

import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from PIL import ImageCms, ImageOps

import resamp
from resamp import ResampWarning

pillow_heif = pytest.importorskip("pillow_heif")
ORIENTATION, GPS = 0x0112, 0x8825


def save(path, values, mode="RGB", **keywords):
    heif = pillow_heif.from_bytes(mode, values.shape[1::-1], values.tobytes())
    heif.save(path, quality=-1, chroma=444, matrix_coefficients=0, **keywords)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_the_values_are_those_stored(noise, mode):
    save("in.heic", values := noise((67, 90, len(mode))), mode)
    for source in ("in.heic", Path("in.heic").read_bytes()):
        image = resamp.read(source)
        assert_array_equal(image, values)
        assert (image.metadata["format"], "alpha" in image.metadata) == ("HEIC", mode == "RGBA")


def test_ten_bits_stay_ten_bits(noise):
    values = noise((64, 64, 3), np.uint16)
    save("in.heic", values, "RGB;16")
    image = resamp.read("in.heic")
    assert image.metadata["bits"] == 10
    assert_array_equal(image, values >> 6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_once(noise, command, orientation):
    stored = PIL.Image.fromarray(noise((64, 96, 3)))
    stored.getexif()[ORIENTATION] = orientation
    save("in.heic", np.asarray(stored), exif=stored.getexif().tobytes())
    shown = ImageOps.exif_transpose(stored)
    assert_array_equal(resamp.read("in.heic"), shown)
    assert_array_equal(resamp.read("in.heic", auto_orient=False), stored)
    for flags in ([], ["--no-auto-orient"]):
        command("convert", "in.heic", "out.png", "--force", *flags)
        with PIL.Image.open("out.png") as written:
            assert_array_equal(ImageOps.exif_transpose(written), shown)


def test_the_profile_is_carried_and_the_position_is_not(noise, command):
    profile, exif = (
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        PIL.Image.Exif(),
    )
    exif[GPS], exif[0x010F] = {1: "N", 2: (51.0, 30.0, 0.0)}, "Maker"
    save("in.heic", noise((64, 64, 3)), icc_profile=profile, exif=exif.tobytes())
    command("resize", "in.heic", "out.jpg", "--scale=0.5")
    with PIL.Image.open("out.jpg") as written:
        assert (written.info["icc_profile"], written.getexif()[0x010F]) == (profile, "Maker")
        assert not written.getexif().get_ifd(GPS)


def test_further_pictures_are_named_in_a_warning(noise):
    heif = pillow_heif.from_pillow(PIL.Image.fromarray(noise((64, 64, 3))))
    heif.add_from_pillow(PIL.Image.new("RGB", (80, 72)))
    heif.save("in.heic", primary_index=1)
    with pytest.warns(ResampWarning, match="further pictures"):
        assert resamp.open("in.heic").write("out.png")["output"]["shape"] == [72, 80, 3]


def test_refusals(noise, command, monkeypatch):
    save("in.heic", noise((64, 64, 3)))
    content = Path("in.heic").read_bytes()
    for length in (40, 300, len(content) // 2, len(content) - 9):
        Path("cut.heic").write_bytes(content[:length])
        assert "cut short" in command("convert", "cut.heic", "out.png", code=2)
    assert "HEIC is only read" in command("convert", "in.heic", "out.heic", code=2)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert '".[heic]"' in command("convert", "in.heic", "out.png", code=2)
    assert not Path("out.png").exists()
