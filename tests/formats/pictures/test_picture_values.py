"""A picture looks in its output as it does in its source."""

import io
import itertools
import struct
import warnings

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageSequence
import pytest
import tifffile
from numpy.testing import assert_array_equal

import resamp
from resamp import Image


def frames_of(path):
    with PIL.Image.open(path) as picture:
        return [
            (np.asarray(frame.convert("RGBA")), frame.info["duration"])
            for frame in PIL.ImageSequence.Iterator(picture)
        ]


@pytest.mark.parametrize("target", ["bmp", "webp"])
@pytest.mark.parametrize("source", ["png", "tif", "ppm", "jp2"])
def test_16_bits_are_scaled_for_a_format_of_8(command, noise, source, target):
    resamp.write(f"in.{source}", x := noise((6, 7, 3), "u2"))
    command("convert", f"in.{source}", f"out.{target}")
    if target == "bmp":
        assert_array_equal(PIL.Image.open("out.bmp"), np.rint(x / 257))
    assert resamp.open(f"out.{target}").dtype == "u1"


def test_the_declared_depth_is_what_is_scaled(command, noise):
    x = noise((6, 7), "u2") >> 4
    with open("in.pgm", "wb") as file:
        file.write(b"P5 7 6 4095\n" + x.astype(">u2").tobytes())
    command("convert", "in.pgm", "out.bmp")
    assert np.abs(np.asarray(PIL.Image.open("out.bmp")) - x * (255 / 4095)).max() <= 0.51


@pytest.mark.parametrize("name", ["in.ome.tif", "in.nii", "mask.png"])
def test_measurements_are_not_scaled_unasked(command, name):
    resamp.write(name, np.full((6, 7), 1000, "u2"))
    assert "--rescale" in command("convert", name, "out.jpg", code=2)
    command("clip", name, "out.jpg", "--min=0", "--max=2000", "--rescale", "--dtype=uint8")
    assert np.abs(np.asarray(PIL.Image.open("out.jpg")) - 127.5).max() < 2


def test_dtype_never_rescales(command):
    resamp.write("in.png", np.uint16([[3, 200, 60000]]))
    command("convert", "in.png", "out.bmp", "--dtype=uint8")
    assert np.asarray(PIL.Image.open("out.bmp")).tolist() == [[3, 200, 255]]


@pytest.mark.parametrize("quality", [20, 50, 75, 92, 100])
def test_a_jpeg_keeps_its_quality(halve, smooth, quality):
    PIL.Image.fromarray(smooth).save("in.jpg", quality=quality)
    halve("in.jpg", "out.jpg")
    assert PIL.Image.open("out.jpg").quantization == PIL.Image.open("in.jpg").quantization
    halve("in.jpg", "asked.jpg", "--quality=60")
    assert PIL.Image.open("asked.jpg").quantization != PIL.Image.open("in.jpg").quantization


@pytest.mark.parametrize("target", ["png", "bmp", "pgm", "gif"])
def test_white_is_zero_looks_the_same(command, noise, target):
    tifffile.imwrite("in.tif", x := noise((6, 7)), photometric="miniswhite")
    command("convert", "in.tif", f"out.{target}")
    assert_array_equal(PIL.Image.open(f"out.{target}").convert("L"), 255 - x)


def press_profile(rng):
    """An ICC profile whose one table gives each mix of full inks a random colour."""
    ramp, matrix = bytes(range(256)), (np.eye(3) * 65536).astype(">i4").tobytes()
    corners = rng.integers(70, 190, 2**4 * 3, np.uint8).tobytes()
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + corners + ramp * 3
    tags = struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    white = (np.array([0.9642, 1, 0.8249]) * 65536).astype(">i4").tobytes()
    return (header.ljust(68, b"\0") + white).ljust(128, b"\0") + tags + table


@pytest.mark.parametrize("path", ["in.jpg", "in.tif"])
def test_cmyk_goes_through_its_profile(command, noise, path):
    inks = PIL.Image.frombytes("CMYK", (7, 6), noise((6, 7, 4)).tobytes())
    inks.save(path, icc_profile=press_profile(np.random.default_rng(2)))
    command("convert", path, "out.png", "--color=rgb")
    with PIL.Image.open(path) as picture:
        own = PIL.ImageCms.ImageCmsProfile(io.BytesIO(picture.info["icc_profile"]))
        srgb = PIL.ImageCms.createProfile("sRGB")
        expected = PIL.ImageCms.profileToProfile(picture, own, srgb, outputMode="RGB")
    with PIL.Image.open("out.png") as written:
        assert_array_equal(written, expected)
        assert written.info.get("icc_profile", b" " * 16 + b"RGB ")[16:20] == b"RGB "


@pytest.mark.parametrize("target", ["png", "jpg", "webp", "tif"])
def test_a_profile_of_other_colours_is_not_written(command, noise, target):
    gray = imagecodecs.cms_profile("gray", gamma=2.2)
    PIL.Image.fromarray(noise((6, 7))).save("in.png", icc_profile=gray)
    command("convert", "in.png", f"out.{target}", "--color=rgb")
    assert PIL.Image.open(f"out.{target}").info.get("icc_profile") != gray


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_a_gif_shows_every_frame_as_it_was(seed, has_alpha):
    rng = np.random.default_rng(seed)
    colours = np.c_[rng.integers(0, 256, (20, 3)), [255] * 20].astype("u1")
    colours[0] *= not has_alpha
    codes = np.tile(rng.integers(0, 20, (12, 15)), (6, 1, 1))
    for t, (top, left, height, width) in enumerate(rng.integers(0, 9, (5, 4)), 1):
        codes[t:, top : top + height + 1, left : left + width + 1] = rng.integers(0, 3)
    meaning = {"alpha": "straight", "durations": [40] * 6}
    with pytest.warns(resamp.ResampWarning, match="no partial transparency"):
        resamp.write("out.gif", Image(colours[codes], "TYXS", None, meaning))
    shown = [[frame * (frame[..., 3:] > 0)] * (ms // 40) for frame, ms in frames_of("out.gif")]
    assert_array_equal(list(itertools.chain(*shown)), colours[codes])


def test_a_gif_stores_only_what_changes(noise, tmp_path):
    frames = np.tile(noise((64, 64, 1)), (20, 1, 1, 3))
    for t, frame in enumerate(frames):
        frame[t, :4] = 0
    resamp.write("one.gif", frames[0])
    resamp.write("all.gif", Image(frames, "TYXS"))
    assert (tmp_path / "all.gif").stat().st_size < 1.5 * (tmp_path / "one.gif").stat().st_size


def test_a_gif_plays_at_its_speed(noise):
    """Browsers show a frame of less than 20 ms for 100 ms."""
    warnings.simplefilter("ignore", resamp.ResampWarning)
    resamp.write("out.gif", Image(noise((60, 8, 8)), "TYX", None, {"durations": [1000 / 60] * 60}))
    delays = [ms for _, ms in frames_of("out.gif")]
    assert min(delays) >= 20 and sum(delays) == pytest.approx(1000, abs=20)


@pytest.mark.parametrize("flags", ["--size=64x64 --fit=inside", "--size=64x"])
def test_a_thin_picture_keeps_a_row(command, flags):
    resamp.write("in.png", np.full((2, 1000), 9, "u1"))
    command("resize", "in.png", "out.png", *flags.split())
    assert_array_equal(PIL.Image.open("out.png"), np.full((1, 64), 9))
