import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import oracle
import resamp
from presets import libraries, measure
from resamp_cli.group import cli
from versions import PILLOW

COORDINATES = [name for name in resamp.CHOICES["coord"] if name != "tf_crop_and_resize"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture
def photo():
    return np.ascontiguousarray(libraries.photo()[100:331, 200:517])


@pytest.fixture
def identify(tmp_path):
    """Identify two arrays or files, and check that every match's flags give its error."""

    def saved(value, name):
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype == np.uint8 and (value.ndim == 2 or value.shape[2:] in [(3,), (4,)]):
            Image.fromarray(value).save(tmp_path / f"{name}.png")
            return tmp_path / f"{name}.png"
        np.save(tmp_path / f"{name}.npy", value)
        return tmp_path / f"{name}.npy"

    def run(source, result, *flags, exit_code=0, as_json=True):
        paths = [str(saved(source, "in")), str(saved(result, "out"))]
        outcome = CliRunner().invoke(cli, ["identify", *paths, *flags, *["--json"] * as_json])
        assert outcome.exit_code == exit_code, outcome.output
        if exit_code == 2 or not as_json:
            return outcome.stdout + outcome.stderr
        report = json.loads(outcome.stdout)
        assert bool(report["matches"]) == (exit_code == 0)
        for match in report["matches"][: 1 if "--mean" in outcome.stdout else 2]:
            for way in (match["ways"][0], match["ways"][-1]):
                reproduce(paths[0], way["flags"], match, result)
        return report

    def reproduce(source, flags, match, result):
        again = tmp_path / "again.npy"
        outcome = CliRunner().invoke(cli, ["resize", source, str(again), "-f", *flags])
        assert outcome.exit_code == 0, outcome.output
        y = np.load(again).astype(np.float64)
        if isinstance(result, np.ndarray) and y.shape == result.shape:
            if "--to-layout" in flags:
                axis = flags[flags.index("--to-layout") + 1].index("C")
                y, result = np.moveaxis(y, axis, -1), np.moveaxis(result, axis, -1)
            y = y[..., ::-1] if match["swapped_channels"] and "bgr" not in flags else y
            gaps = (y - result) / (match["scale"] if "--mean" in flags else 1)
            assert np.nanmax(np.abs(gaps)) == pytest.approx(match["max_error"], abs=0.01)

    return run


@pytest.mark.parametrize(("like", "mode", "given"), measure.CALLS, ids=str)
def test_each_librarys_call_is_found(identify, photo, like, mode, given):
    if like == "torch":
        pytest.importorskip("torch")
    photo = photo.transpose(1, 0, 2).copy()  # upright, so that Pillow's versions differ
    result = getattr(libraries, like)(photo, mode, (96, 140), **given)
    best = identify(photo, result)["matches"][0]
    found = PILLOW if like == "pillow" and mode != "nearest" else like
    assert found in best["like"] and best["mode"] == mode
    assert best["max_error"] <= (mode != "nearest")


@pytest.mark.parametrize("seed", range(12))
def test_onnx_attributes_are_found(identify, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(rng.integers(20, 60, rng.choice([2, 2, 3])), np.float32)
    mode = ["nearest", "linear", "cubic"][seed % 3]
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(COORDINATES)}
    if mode == "nearest":
        attributes["nearest_mode"] = rng.choice(resamp.CHOICES["nearest_mode"])
    else:
        attributes.update(antialias=rng.integers(2), exclude_outside=rng.integers(2))
        attributes["cubic_coeff_a"] = rng.choice([-0.5, -0.75, -0.6, -1.0])
    if seed % 2:
        attributes["sizes"] = rng.integers(8, 80, x.ndim).tolist()
    else:
        attributes["scales"] = [rng.choice([0.3, 0.45, 1.5, 2.2])] * x.ndim
    best = identify(x, oracle.resize(x, **attributes))["matches"][0]
    assert best["mode"] == mode and best["max_error"] < 1e-5, attributes


def test_a_wider_convention_names_no_library(identify, photo):
    attributes = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    result = oracle.resize(photo, sizes=[90, 100], axes=[0, 1], **attributes)
    [best] = identify(photo, result)["matches"]
    assert best["like"] == []
    assert (
        " ".join(best["flags"]) == "--size 100x90 --mode linear --coord asymmetric --no-antialias"
    )


def test_a_scale_factor_is_told_from_a_size(identify, photo):
    result = libraries.opencv(photo, "linear", scales=(0.37, 0.37))
    best = identify(photo, result)["matches"][0]
    assert "opencv" in best["like"] and best["flags"][:2] == ["--scale", "0.37"]


def test_what_cannot_be_told_apart_is_listed_together(identify, photo):
    report = identify(photo, libraries.opencv(photo, "linear", (100, 100)))
    assert report["matches"][0]["like"] == ["opencv", "torch", "onnxruntime", "onnx"]
    assert "pytorch_half_pixel" in report["matches"][0]["unsettled"]["--coord"]
    assert report["misses"][0]["like"] == ["pillow"] and report["misses"][0]["max_error"] > 5

    flat = np.full((40, 50, 3), 77, np.uint8)
    [everything] = identify(flat, flat[:20, :30].copy())["matches"]
    assert set(everything["unsettled"]["--mode"]) == set(resamp.CHOICES["mode"]) - {"label"}
    assert {"pillow", "opencv", "torch"} <= set(everything["like"])


def test_one_odd_column_settles_a_nearest(identify):
    """Pillow's ties differ from ONNX's in a few columns, which the sample is unlikely to hold."""
    x = np.random.default_rng(1).integers(0, 256, (48, 640), np.uint8)
    matches = identify(x, libraries.pillow(x, "nearest", (48, 224)))["matches"]
    assert [match["like"] for match in matches] == [["pillow", "opencv"]]


def test_swapped_channels(identify, photo):
    result = libraries.pillow(photo, "cubic", (80, 90))[..., ::-1].copy()
    best = identify(photo, result)["matches"][0]
    assert (best["like"], best["swapped_channels"], best["scale"]) == (["pillow"], True, None)
    assert "--color bgr" in identify(photo, result, as_json=False)


@pytest.mark.parametrize(
    ("like", "is_swapped", "arrange"),
    [
        ("pillow", True, lambda y: y.astype(np.float32)),
        ("pillow", False, lambda y: y.transpose(2, 0, 1).astype(np.float16)),
        ("opencv", True, lambda y: y.transpose(2, 0, 1)[None].astype(np.float32)),
        ("opencv", False, lambda y: y[None]),
    ],
    ids=["HWC", "CHW", "NCHW", "NHWC"],
)
def test_a_normalised_tensor(identify, photo, like, is_swapped, arrange):
    resized = getattr(libraries, like)(photo, "linear", (64, 72))[..., :: -1 if is_swapped else 1]
    best = identify(photo, arrange((resized / 255 - MEAN) / STD))["matches"][0]
    assert like in best["like"] and best["swapped_channels"] == is_swapped
    assert best["mean"] == pytest.approx(MEAN, abs=2e-3)
    assert best["std"] == pytest.approx(STD, abs=2e-3)


def test_a_resize_in_floats_is_told_from_a_rounded_one(identify, photo):
    result = libraries.opencv(photo.astype(np.float32) / 255, "cubic", (300, 400))
    best = identify(photo, result)["matches"][0]
    assert best["flags"][-4:] == ["--mean", "0", "--std", "1"] and best["max_error"] < 0.02
    assert best["scale"] == pytest.approx([1 / 255] * 3, rel=1e-4)


@pytest.mark.parametrize("like", ["pillow", "opencv"])
def test_alpha(identify, photo, like):
    alpha = np.clip(np.linspace(-100, 400, photo.shape[1]), 0, 255).astype(np.uint8)
    rgba = np.dstack([photo, np.broadcast_to(alpha, photo.shape[:2])])
    resize = getattr(libraries, like)
    assert like in identify(rgba, resize(rgba, "linear", (50, 60)))["matches"][0]["like"]


def test_dropped_alpha_and_repeated_gray(identify, photo):
    rgba = np.dstack([photo, photo[..., 0]])
    report = identify(rgba, libraries.opencv(photo, "cubic", (50, 60)))
    assert "opencv" in report["matches"][0]["like"] and "no alpha" in report["notes"][0]
    gray = photo[..., 1].copy()
    result = np.dstack([libraries.pillow(gray, "linear", (50, 60))] * 3)
    assert identify(gray, result)["matches"][0]["like"] == ["pillow"]


def test_a_loader_that_ignored_exif(identify, photo, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(photo).save(path := tmp_path / "turned.jpg", exif=exif)
    report = identify(path, np.asarray(Image.open(path).resize((64, 64))))
    assert report["matches"][0]["flags"][-1] == "--no-auto-orient"


def test_nan_that_spread_further_elsewhere(identify):
    x = np.random.default_rng(2).random((40, 50), np.float32)
    x[7, 9] = np.nan
    assert "opencv" in identify(x, libraries.opencv(x, "cubic", (70, 33)))["matches"][0]["like"]


def test_volumes_in_their_own_formats(identify, tmp_path):
    for name in ("ct.nii.gz", "cells.ome.tif"):
        source, out = libraries.EXAMPLES / name, tmp_path / name
        flags = ["--size", "40x44x20", "--like", "torch", "--coord", "align_corners"]
        assert CliRunner().invoke(cli, ["resize", str(source), str(out), *flags]).exit_code == 0
        best = identify(source, out)["matches"][0]
        assert (best["like"], best["max_error"]) == (["torch"], 0)


@pytest.mark.parametrize(("dtype", "metadata"), [(bool, {}), (np.uint16, {"bits": 12})])
def test_1_and_12_bits(dtype, metadata):
    edges = np.random.default_rng(4).integers(0, 2, (60, 70)) * 4095
    source = resamp.Image(edges.astype(dtype), "YX", metadata=metadata)
    made = source.resize("90x50", mode="cubic").to_numpy()
    made = np.minimum(made, 4095, dtype=np.uint16).astype(made.dtype)
    result = resamp.Image(made, "YX", metadata=metadata)
    assert resamp.identify(source, result)[0].max_error == 0


def test_nothing_fits(identify, photo):
    noise = np.random.default_rng(3).integers(0, 256, (64, 64, 3), np.uint8)
    cropped = libraries.pillow(photo[15:, 25:], "linear", (64, 64))
    for result in (noise, cropped, np.zeros_like(noise)):
        assert identify(photo, result, exit_code=1)["misses"]
    assert "No convention explains" in identify(photo, noise, exit_code=1, as_json=False)


def test_other_channels_fit_nothing(identify, photo):
    for result in (np.zeros((5, 20, 30), np.float32), np.zeros((20, 30, 2), np.float32)):
        assert "--result-layout" in identify(photo, result, exit_code=1, as_json=False)


@pytest.mark.parametrize("quality", [75, 95])
@pytest.mark.parametrize("like", ["pillow", "opencv"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_result_saved_as_jpeg(identify, photo, tmp_path, quality, like, mode):
    result = getattr(libraries, like)(photo, mode, (90, 110))
    Image.fromarray(result).save(path := tmp_path / "out.jpg", quality=quality)
    report = identify(photo, path)
    best = report["matches"][0]
    assert like in best["like"] and best["mode"] == mode and not best["swapped_channels"]
    other = {"pillow": "opencv", "opencv": "pillow"}[like]
    assert other not in best["like"] or mode == "nearest"
    assert "JPEG" in report["notes"][0]


def test_jpeg_results_that_are_gray_swapped_or_cropped(identify, photo, tmp_path):
    def saved(pixels):
        Image.fromarray(libraries.pillow(pixels, "linear", (90, 110))).save(tmp_path / "out.jpg")
        return tmp_path / "out.jpg"

    gray = photo[..., 1].copy()
    assert "pillow" in identify(gray, saved(gray))["matches"][0]["like"]
    assert identify(photo, saved(photo[..., ::-1].copy()))["matches"][0]["swapped_channels"]
    assert identify(photo, saved(photo[9:, 14:]), exit_code=1)["misses"]


def test_a_volume_names_only_libraries_that_resize_volumes(identify):
    x = np.random.default_rng(4).random((12, 15, 18), np.float32)
    best = identify(x, oracle.resize(x, sizes=[7, 8, 11], mode="linear"))["matches"][0]
    assert best["like"] == ["torch", "onnxruntime", "onnx"]
    assert best["ways"][0]["call"] == 'interpolate(mode="trilinear")'


def test_filters_that_resamp_lacks_are_named(identify, photo):
    import cv2

    results = {
        "Pillow's BOX": np.asarray(Image.fromarray(photo).resize((100, 70), Image.BOX)),
        "INTER_LANCZOS4": cv2.resize(photo, (100, 70), interpolation=cv2.INTER_LANCZOS4),
    }
    for name, result in results.items():
        assert name in identify(photo, result, exit_code=1)["notes"][-1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2)])
def test_tiny_pictures(identify, photo, shape):
    for source, sizes in ((photo, shape), (photo[: shape[0], : shape[1]].copy(), (5, 7))):
        matches = identify(source, libraries.opencv(source, "linear", sizes))["matches"]
        assert any("opencv" in match["like"] for match in matches)


def test_what_cannot_be_compared_is_refused(identify, photo, tmp_path):
    assert "no finite" in identify(photo, np.full((9, 9, 3), np.nan), exit_code=2)
    assert "complex" in identify(photo, np.zeros((9, 9, 3), np.complex64), exit_code=2)
    assert "absent.png" in identify(photo, tmp_path / "absent.png", exit_code=2)
