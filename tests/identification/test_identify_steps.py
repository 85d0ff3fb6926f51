"""Results that were also cropped, padded, made gray or normalised. The flags must give them."""

import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps
from scipy import ndimage

import resamp
from presets import libraries
from resamp_cli.group import cli

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
IMAGENET = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"


@pytest.fixture
def photo():
    return Image.fromarray(libraries.photo()[100:331, 200:517])


@pytest.fixture
def explained(tmp_path, monkeypatch):
    """The best match, whose first and last flags have been run and held against the result."""
    monkeypatch.chdir(tmp_path)

    def run(source, result, within=0.0):
        name = "in.png" if isinstance(source, Image.Image) else "in.npy"
        source.save(name) if name == "in.png" else np.save(name, source)
        np.save("out.npy", result)
        outcome = CliRunner().invoke(cli, ["identify", name, "out.npy", "--json"])
        assert outcome.exit_code == 0, outcome.output
        best = json.loads(outcome.stdout)["matches"][0]
        for way in (best["ways"][0], best["ways"][-1]):
            outcome = CliRunner().invoke(cli, ["resize", name, "again.npy", "-f", *way["flags"]])
            assert outcome.exit_code == 0, outcome.output
            again = np.load("again.npy")
            assert (again.shape, again.dtype) == (np.shape(result), np.asarray(result).dtype)
            np.testing.assert_allclose(again, result, rtol=0, atol=within)
        return best | {"line": " ".join(best["flags"])}

    return run


def tensor(pixels, mean=MEAN, std=STD):
    return ((np.atleast_3d(np.float32(pixels)) / 255 - mean) / std).transpose(2, 0, 1)


def centre(picture, side, before=lambda excess: excess // 2):
    left, top = (before(length - side) for length in picture.size)
    return picture.crop((left, top, left + side, top + side))


def letterbox(photo, width, height, fill=114):
    ratio = min(width / photo.width, height / photo.height)
    inner = cv2.resize(np.asarray(photo), [round(n * ratio) for n in photo.size])
    excess = height - inner.shape[0], width - inner.shape[1], 0
    return np.pad(inner, [(d // 2, d - d // 2) for d in excess], constant_values=fill)


def test_torchvisions_usual_preparation(explained, photo):
    resized = photo.resize((175, 128), Image.BILINEAR)  # 175.65 is cut, and 31.5 goes to 32
    best = explained(photo, tensor(centre(resized, 112, lambda d: round(d / 2)))[None], 1e-6)
    assert best["like"] == ["torchvision"]
    assert best["line"] == (
        "--size 128x128 --fit outside --like torchvision --mode linear --extent 112x112 "
        f"{IMAGENET} --to-layout QCYX"
    )


def test_clips_preparation(explained, photo):
    mean = np.float32([0.48145466, 0.4578275, 0.40821073])
    std = np.float32([0.26862954, 0.26130258, 0.27577711])
    result = tensor(centre(photo.resize((153, 112), Image.BICUBIC), 112), mean, std)
    best = explained(photo, result, 1e-5)
    assert "transformers" in best["like"] and "--size 112x112 --fit outside" in best["line"]


@pytest.mark.parametrize("seed", range(10))
def test_any_centre_crop(explained, seed):
    rng = np.random.default_rng(seed)
    height, width, side = rng.integers((120, 120, 40), (330, 330, 130))
    photo = Image.fromarray(libraries.photo()[60 : 60 + height, 150 : 150 + width])
    ratio = side * rng.uniform(1, 1.6) / min(photo.size)
    size = [round(n * ratio) for n in photo.size] if seed % 3 else [int(side) + 15] * 2
    like, mode = ("pillow", "opencv")[seed % 2], ("linear", "cubic", "nearest")[seed // 2 % 3]
    resized = getattr(libraries, like)(np.asarray(photo), mode, size[::-1])
    best = explained(photo, centre(Image.fromarray(resized), side), within=like == "opencv")
    assert like in best["like"] and best["mode"] == mode


def test_a_crop_before_the_resize(explained, photo):
    best = explained(photo, centre(photo, 202).resize((96, 96), Image.BICUBIC))
    assert best["line"] == "--crop x=57:259,y=14:216 --size 96x96 --like pillow --mode cubic"


def test_a_crop_alone(explained, photo):
    assert "--extent 64x64" in explained(photo, centre(photo, 64))["line"]


def test_a_letterbox(explained, photo):
    result = tensor(letterbox(photo, 160, 160), np.float32(0), np.float32(1))[None]
    best = explained(photo, result, 1.01 / 255)
    assert best["line"] == (
        "--size 160x160 --fit inside --like ultralytics --mode linear --extent 160x160 "
        "--mean 0 --std 1 --to-layout QCYX"
    )


@pytest.mark.parametrize(("size", "fill"), [((200, 100), 255), ((128, 96), 0), ((400, 416), 7)])
def test_letterboxes_of_other_shapes_and_shades(explained, photo, size, fill):
    assert "opencv" in explained(photo, letterbox(photo, *size, fill), 1)["like"]


def test_black_bars_of_the_pictures_own_are_no_padding(explained, photo):
    barred = ImageOps.expand(photo, (0, 20))
    assert "--size 160x160" in explained(barred, letterbox(barred, 160, 160, 0), 1)["line"]


def test_padding_after_the_normalisation(explained, photo):
    result = np.pad(tensor(photo.resize((128, 93), Image.BILINEAR)), [(0, 0), (17, 18), (0, 0)])
    assert f"--extent 128x128 --fill mean {IMAGENET}" in explained(photo, result, 1e-6)["line"]


def test_bgr_has_the_means_in_the_results_order(explained, photo):
    result = tensor(np.asarray(centre(photo.resize((128, 93)), 80))[..., ::-1])
    best = explained(photo, result, 1e-6)
    assert best["swapped_channels"] and "--color bgr" in best["line"] and IMAGENET in best["line"]


def test_a_letterbox_at_the_top_left_as_yolox_has_it(explained, photo):
    padded = np.pad(
        cv2.resize(np.asarray(photo), (160, 117)), [(0, 43), (0, 0), (0, 0)], constant_values=114
    )
    line = explained(photo, padded.transpose(2, 0, 1), 1)["line"]
    assert "--extent 160x160 --anchor top-left" in line


def test_padding_to_a_stride(explained, photo):
    line = explained(photo, letterbox(photo, 320, 256), 1)["line"]
    assert line == "--size 320x320 --fit inside --like ultralytics --mode linear --multiple 32"


@pytest.mark.parametrize("seed", range(12))
def test_any_flip_anchor_and_fill(explained, photo, seed):
    rng = np.random.default_rng(seed)
    flips = [(), (1,), (0,), (0, 1)][seed % 4]
    scale = rng.uniform(0.3, 0.6)
    flipped = Image.fromarray(np.flip(photo, flips))
    x = np.asarray(flipped.resize([round(n * scale) for n in photo.size], Image.BICUBIC))
    excess, before = rng.integers(9, 30, 2), rng.integers(0, 2, 2)
    if seed % 3:
        margins = [(e * b, e - e * b) for e, b in zip(excess, before, strict=True)]
        planes = zip(np.moveaxis(x, -1, 0), rng.integers(0, 256, 3), strict=True)
        x = np.dstack([np.pad(plane, margins, constant_values=fill) for plane, fill in planes])
    else:
        (top, left), (height, width) = excess * before, x.shape[:2] - excess
        x = x[top : top + height, left : left + width]
    best = explained(photo, x)
    assert "pillow" in best["like"] and ("--flip" in best["flags"]) == bool(flips)


def test_a_flip_with_a_centre_crop(explained, photo):
    result = ImageOps.mirror(photo.crop((58, 14, 260, 216))).resize((96, 96), Image.BICUBIC)
    assert "--crop x=58:260,y=14:216 --flip x --size 96x96" in explained(photo, result)["line"]


@pytest.mark.parametrize("margin", [0, 5])
def test_a_crop_to_the_foreground(explained, photo, margin):
    scan = ImageOps.expand(photo, (70, 9, 20, 55))
    box = (70 - margin, 9 - margin, 70 + photo.width + margin, 9 + photo.height + margin)
    line = explained(scan, scan.crop(box).resize((96, 96), Image.BILINEAR))["line"]
    assert line.startswith("--crop-to nonzero " + "--margin 5 " * bool(margin) + "--size 96x96")


def test_a_rounding_that_no_flags_have_is_named(photo):
    source = np.asarray(photo)
    resized = resamp.Image(source, "YXS").resize("90x70", coord="align_corners")
    report = resamp.identify(source, tensor(resized))
    assert "align_corners" in report[0].flags and "rounded before the mean" in report.notes[-1]


def test_gray(explained, photo):
    gray = photo.convert("L").resize((110, 80), Image.BILINEAR)
    assert (
        explained(photo, gray)["line"] == "--color gray --size 110x80 --like pillow --mode linear"
    )
    best = explained(photo, tensor(centre(gray, 64), np.float32(0.5), np.float32(0.25)), 1e-6)
    assert best["line"].endswith("--extent 64x64 --mean 0.5 --std 0.25 --to-layout CYX")
    later = cv2.cvtColor(cv2.resize(np.asarray(photo), (100, 80)), cv2.COLOR_RGB2GRAY)
    assert "opencv" in explained(photo, later, 2)["like"]
    assert "--color rgb" in explained(photo.convert("L"), tensor(gray.convert("RGB")), 1e-6)["line"]
    assert "gray" in resamp.identify(np.asarray(photo), np.asarray(gray.convert("RGB")))[0].flags


def test_the_further_filters(explained, photo):
    best = explained(photo, photo.resize((100, 70), Image.LANCZOS))
    assert (best["mode"], best["like"]) == ("lanczos", ["pillow"])
    area = cv2.resize(np.asarray(photo), (100, 70), interpolation=cv2.INTER_AREA)
    best = explained(photo, area, 1)
    assert (best["mode"], best["like"]) == ("area", ["opencv"])


def test_a_volumes_spline_standard_score_and_extent(explained):
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 900, (24, 30, 36)), 1)
    zoomed = ndimage.zoom(volume, 1.5, order=3, mode="nearest", grid_mode=True)
    result = ((zoomed[2:34, 6:38, 11:43] - 40) / 250).astype(np.float32)
    best = explained(volume.astype(np.float32), result, 1e-4)
    assert best["mode"] == "bspline" and "--extent 32x32x32 --mean 40 --std 250" in best["line"]


def test_a_jpeg_says_when_it_hides_the_filter(photo, tmp_path):
    lanczos = photo.resize((120, 88), Image.LANCZOS)
    lanczos.save(path := tmp_path / "out.jpg", quality=50)
    report = resamp.identify(np.asarray(photo), path)
    assert {"lanczos", "cubic"} <= {match.mode for match in report}
    assert any("hides" in note and "lanczos" in note and "cubic" in note for note in report.notes)
    lanczos.save(path, quality=98)
    report = resamp.identify(np.asarray(photo), path)
    assert report[0].mode == "lanczos" and "hides" not in " ".join(report.notes)


def test_a_jpeg_of_a_letterbox_and_of_a_crop(photo, tmp_path):
    Image.fromarray(letterbox(photo, 160, 160)).save(path := tmp_path / "out.jpg", quality=90)
    assert "ultralytics" in resamp.identify(np.asarray(photo), path)[0].like
    centre(photo.resize((176, 128), Image.BILINEAR), 112).save(path, quality=90)
    best = resamp.identify(np.asarray(photo), path)[0]
    assert "pillow" in best.like and "--extent" in best.flags
