import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps

import resamp
from presets import libraries, measure
from resamp_cli.group import cli
from versions import PILLOW, needs

FLAGS = {"antialias": lambda _: ["--antialias"]}
FLAGS["coordinate_transformation_mode"] = lambda value: ["--coord", value]
each_call = pytest.mark.parametrize(
    ("like", "mode", "given"), measure.CALLS + measure.BEYOND_ONNX, ids=str
)


def need(like):
    if like == "torch":
        pytest.importorskip("torch")


def ramp(length, dtype=np.float32):
    """Rows of 0, 1, 2, ...; tall enough for torch's general kernel."""
    return np.tile(np.arange(length, dtype=dtype), (130, 1))


@each_call
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_preset_agrees_with_its_library(like, mode, given, dtype):
    need(like)
    if like == "pillow" != PILLOW and dtype == "uint8":
        pytest.skip("needs pillow 13")
    bound = 0 if mode == "nearest" else 5e-4 if dtype == "float32" else 1
    if like.startswith("pillow") and dtype == "uint8":
        bound = 0
    for difference, job in measure.differences(like, mode, given, dtype, count=20):
        assert difference <= bound, job


@each_call
def test_command_agrees_with_the_library(like, mode, given, tmp_path):
    need(like)
    source, out = libraries.EXAMPLES / "photo.png", tmp_path / "out.npy"
    flags = [word for name, value in given.items() for word in FLAGS[name](value)]
    targets = [(["--size", "224x199"], {"sizes": (199, 224)})]
    if like != "pillow12":
        targets.append((["--scale", "0.37"], {"scales": (0.37, 0.37)}))
    for words, target in targets:
        arguments = ["resize", str(source), str(out), "-f", "--like", like, "--mode", mode]
        result = CliRunner().invoke(cli, [*arguments, *words, *flags])
        assert result.exit_code == 0, result.stderr
        theirs = getattr(libraries, like)(np.asarray(Image.open(source)), mode, **target, **given)
        assert libraries.largest_difference(np.load(out), theirs) <= (mode != "nearest")


@pytest.mark.parametrize(
    ("like", "given", "dtype"),
    [
        ("pillow", {}, np.float32),
        ("pillow", {}, np.uint16),
        ("opencv", {}, np.float32),
        ("opencv", measure.CENTRED, np.float32),
        ("torch", {}, np.float32),
        ("torch", measure.CENTRED, np.float32),
    ],
)
def test_nearest_ties_fall_as_the_librarys(like, given, dtype):
    need(like)
    rng = np.random.default_rng(1)
    pairs = [(640, 224), *rng.integers(2, 70, (250, 2)).tolist()]
    for length, out_length in pairs + rng.integers(1, 4000, (30, 2)).tolist():
        x, sizes = ramp(length, dtype), (130, out_length)
        theirs = getattr(libraries, like)(x, "nearest", sizes, **given)
        ours = resamp.resize(x, sizes=sizes, like=like, **given)
        assert np.array_equal(ours, theirs), (length, out_length)


@pytest.mark.parametrize(
    ("coordinates", "rounding"),
    list(itertools.product(resamp.CHOICES["coord"], resamp.CHOICES["nearest_mode"])),
)
def test_onnxruntime_nearest_in_every_mode(coordinates, rounding):
    rng = np.random.default_rng(2)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for _ in range(60):
        length = int(rng.integers(4, rng.choice([30, 700])))
        roi = np.float32([0, rng.integers(-1, 4) / 10, 1, rng.integers(7, 12) / 10])
        target = {"sizes": (3, int(rng.integers(1, rng.choice([30, 700]))))}
        if rng.random() < 0.5:
            target = {"scales": (1, rng.integers(5, 60) / rng.choice([10, 20, 3, 7]))}
        x, given = ramp(length)[:3], {"roi": roi, "extrapolation_value": -1.0, **attributes}
        theirs = libraries.onnxruntime(x, "nearest", **target, **given)
        ours = resamp.resize(x, like="onnxruntime", **target, **given)
        assert np.array_equal(ours, theirs), (length, target, roi)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@needs("pillow", "13")
def test_aspect_policies_give_each_librarys_lengths(policy):
    rng = np.random.default_rng(3)
    fit = ImageOps.contain if policy == "not_larger" else ImageOps.cover
    jobs = [((6, 27), (7, 99)), ((6, 27), (7, 1)), *rng.integers(5, 40, (150, 2, 2)).tolist()]
    for shape, box in jobs:
        x = rng.integers(0, 256, shape, np.uint8)
        given = {"sizes": tuple(box), "keep_aspect_ratio_policy": policy}
        theirs = libraries.onnxruntime(x, "nearest", **given)
        assert np.array_equal(resamp.resize(x, like="onnxruntime", **given), theirs)
        theirs = np.asarray(fit(Image.fromarray(x), tuple(box[::-1])))
        assert np.array_equal(resamp.resize(x, like="pillow", mode="cubic", **given), theirs)


@pytest.mark.parametrize(
    ("length", "scale", "expected"),
    [
        (10, np.float32(0.7), {"onnx": 6, "onnxruntime": 7, "torch": 6, "opencv": 7, "pillow": 7}),
        (100, 0.29, {"onnx": 29, "onnxruntime": 29, "torch": 28, "opencv": 29, "pillow": 29}),
        (7, 0.5, {"onnx": 3, "onnxruntime": 3, "torch": 3, "opencv": 4, "pillow": 4}),
        (5, 0.5, {"onnx": 2, "onnxruntime": 2, "torch": 2, "opencv": 2, "pillow": 2}),
    ],
)
def test_each_library_has_its_own_length(length, scale, expected):
    for like, out_length in expected.items():
        assert resamp.resize(np.zeros(length), scales=[scale], like=like).shape == (out_length,)


@pytest.mark.parametrize(
    ("like", "mode", "given"), [call for call in measure.CALLS if "pillow" not in call[0]], ids=str
)
@pytest.mark.parametrize("scales", [(1, 1.1), (2, 1.1)])
def test_a_scale_that_keeps_the_length(like, mode, given, scales):
    need(like)
    ours = resamp.resize(ramp(4), scales=scales, mode=mode, like=like, **given)
    theirs = getattr(libraries, like)(ramp(4), mode, scales=scales, **given)
    assert libraries.largest_difference(ours, theirs) < 1e-4


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("shape", [(300,), (40, 50, 60)])
def test_torch_signals_and_volumes(mode, shape):
    need("torch")
    rng = np.random.default_rng(4)
    x = rng.random(shape, np.float32)
    for _ in range(6):
        sizes, scales = rng.integers(20, 90, x.ndim), rng.integers(3, 18, x.ndim) / 10
        for target in ({"sizes": sizes.tolist()}, {"scales": scales.tolist()}):
            ours = resamp.resize(x, mode=mode, like="torch", **target)
            assert libraries.largest_difference(ours, libraries.torch(x, mode, **target)) < 5e-4


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@needs("pillow", "12")
def test_pillow_16_bits_and_alpha(mode, tmp_path):
    rng = np.random.default_rng(5)
    deep = libraries.picture(rng, (90, 70))[..., 0].astype(np.uint16) * 257
    ours = resamp.resize(deep, sizes=(41, 97), mode=mode, like="pillow")
    assert libraries.largest_difference(ours, libraries.pillow(deep, mode, (41, 97))) <= 1

    rgba = rng.integers(0, 256, (60, 80, 4), np.uint8)
    Image.fromarray(rgba).save(source := tmp_path / "in.png")
    for like in ("pillow", "opencv"):
        out = tmp_path / f"{like}.npy"
        flags = ["--size", "33x47", "--like", like, "--mode", mode]
        CliRunner().invoke(cli, ["resize", str(source), str(out), *flags])
        theirs = getattr(libraries, like)(rgba, mode, (47, 33))
        assert libraries.largest_difference(np.load(out), theirs) <= 1


def test_torchs_documented_departures():
    torch = pytest.importorskip("torch")
    for height, is_large in ((122, False), (123, True)):
        x = ramp(3)[:height]
        ours = resamp.resize(x, scales=(1, 2.1), like="torch")
        assert np.array_equal(ours, libraries.torch(x, "nearest", scales=(1, 2.1))) == is_large

    x = np.random.default_rng(7).integers(0, 2, (1, 3, 300, 400), np.uint8) * 255
    given = {"sizes": (224, 224), "axes": (2, 3), "mode": "cubic", "antialias": True}
    theirs = torch.nn.functional.interpolate(
        torch.from_numpy(x), (224, 224), mode="bicubic", antialias=True
    ).numpy()
    assert libraries.largest_difference(resamp.resize(x, like="torch", **given), theirs) > 10
    assert libraries.largest_difference(resamp.resize(x, like="pillow12", **given), theirs) <= 2


def test_onnxruntimes_8_bit_cubic_on_a_large_picture():
    """Its float32 weights put a few of a million sums on the other side of a tie."""
    x = np.random.default_rng(0).integers(0, 2, (1080, 1920), np.uint8) * 255
    given = {"mode": "cubic", "sizes": (701, 1283), "antialias": True}
    ours = resamp.resize(x, like="onnxruntime", **given)
    assert libraries.largest_difference(ours, libraries.onnxruntime(x, **given)) <= 1


def test_the_order_of_pillows_passes_matters():
    x = np.random.default_rng(6).integers(0, 2, (200, 60), np.uint8) * 255
    new, old = (
        resamp.resize(x, sizes=(150, 90), mode="cubic", like=like)
        for like in ("pillow", "pillow12")
    )
    assert libraries.largest_difference(new, old) > 10


def test_a_given_attribute_overrides_the_preset(tmp_path):
    def fields(like, **given):
        image = resamp.Image(np.zeros(9), "X").resize(shape=[3], mode="cubic", like=like, **given)
        found = image.write(tmp_path / "out.npy", dry_run=True)["attributes"]
        return found["antialias"], found["cubic_coeff_a"], found["exclude_outside"]

    assert fields("torch") == (False, -0.75, False)
    assert fields("torch", antialias=True) == (True, -0.5, True)
    assert fields("torch", antialias=True, cubic_a=-0.75) == (True, -0.75, True)
    assert fields("pillow", antialias=False) == (False, -0.5, True)
    x = np.arange(9)
    assert resamp.resize(x, sizes=[2], like="pillow").tolist() == [2, 6]
    assert resamp.resize(x, sizes=[2], like="pillow", nearest_mode="floor").tolist() == [1, 6]


@pytest.mark.parametrize("like", resamp.CHOICES["like"])
def test_extremes_are_refused_or_empty(like):
    assert resamp.resize(np.ones(3), scales=[0.1], like=like).shape == (0,)
    assert resamp.resize(np.ones(0), scales=[2], like=like).shape == (0,)
    with pytest.raises(resamp.ResampError, match="overflows"):
        resamp.resize(np.ones(3), scales=[1e300], like=like)


def test_an_unknown_library_is_refused_by_name():
    with pytest.raises(resamp.ResampError, match=r"'skimage'.*pillow.*opencv"):
        resamp.resize(np.ones(3), sizes=[2], like="skimage")
