"""Models of whole recipes, in onnxruntime and in our own runner, on inputs of other sizes."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import resamp
from presets import libraries
from resamp_cli.group import cli

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "to_layout": "CYX"}
CENTRE = {"size": (64, 64), "fit": "outside", "extent": (56, 56)}
LETTERBOX = {"size": (64, 64), "fit": "inside", "extent": (64, 64)}
# Among them are lengths that end in a half, odd margins of both kinds, and sides that stay.
SHAPES = [(64, 64), (64, 65), (67, 64), (128, 129), (128, 131), (33, 128), (35, 128), (9, 300)]
SHAPES += [(375, 500), (500, 333), (20, 13), (56, 56), (1, 7)]


def outputs(path, x):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return libraries.session(model).run(None, {"input": x})[0], resamp.run(model, x)["output"]


def assert_near(path, x, expected, bound):
    for y in outputs(path, x):
        assert y.dtype == expected.dtype
        assert libraries.largest_difference(y, expected) <= bound, x.shape


@pytest.mark.parametrize("like", [None, "torchvision", "transformers", "ultralytics", "opencv"])
@pytest.mark.parametrize(
    "steps",
    [
        CENTRE | IMAGENET,
        CENTRE | {"mode": "cubic"},
        LETTERBOX | {"std": 1, "to_layout": "QCYX"},
        LETTERBOX | {"mode": "nearest", "fill": 7},
        {"size": "50x", "extent": "41x70"},
    ],
    ids=str,
)
def test_a_recipes_model_takes_any_size(steps, like, tmp_path):
    """The pictures are noise, in which a window that is one pixel off is many levels off."""
    prepare, rng = resamp.Recipe(**steps, like=like), np.random.default_rng(0)
    prepare.to_onnx(path := tmp_path / "recipe.onnx")
    level = 1 / 255 / np.min(steps["std"]) if "std" in steps else steps.get("mode") != "nearest"
    for shape in SHAPES:
        x = rng.integers(0, 256, (*shape, 3), np.uint8)
        assert_near(path, x, prepare(x), level * 1.001)


@pytest.mark.parametrize(
    "steps",
    [
        {"crop": "5x4+2+1"},
        {"crop": "x=2:-3,y=-6:", "to_layout": "QCYX"},
        {"crop": "y=3:,c=1", "to_layout": "YX"},
        {"color": "gray"},
        {"color": "gray", "mean": 0.5, "std": 0.5, "to_layout": "CYX"},
        {"color": "rgb", "extent": "21x22", "like": "torchvision", **IMAGENET},
        {"extent": "21x22", "like": "transformers", "fill": 9},
        {"extent": "x=12", "std": 2, "dtype": "float16"},
    ],
    ids=str,
)
def test_steps_that_do_not_filter_are_exact(steps, tmp_path):
    prepare, rng = resamp.Recipe(**steps), np.random.default_rng(1)
    prepare.to_onnx(path := tmp_path / "recipe.onnx")
    for shape in [(8, 9), (20, 23), (21, 24), (25, 18), (40, 31)]:
        x = rng.integers(0, 256, (*shape, 3), np.uint8)
        assert_near(path, x, prepare(x), 0)


@pytest.mark.parametrize("steps", [{"mean": "auto", "std": "auto"}, {"std": "auto"}], ids=str)
def test_a_model_finds_each_inputs_own_mean_and_std(steps, tmp_path):
    rng = np.random.default_rng(2)
    first, other = (rng.normal(k, k, (2, 5 + k, 6, 7)).astype(np.float32) for k in (1, 3))
    other[0, 0, 0, 0] = np.nan
    resamp.Image(first, "CZYX").convert(**steps).to_onnx(path := tmp_path / "auto.onnx")
    for y in outputs(path, other):
        np.testing.assert_allclose(y, resamp.Image(other, "CZYX").convert(**steps), atol=1e-6)


@pytest.mark.parametrize("color", ["rgb", "gray", None])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("axes", ["YX", "CYX", "YXS", "TYXS"])
def test_colour_and_alpha(axes, dtype, color, tmp_path):
    shape = [{"C": 3, "S": 4 if "T" in axes else 2}.get(axis, 9) for axis in axes]
    white = 1 if dtype == "float32" else np.iinfo(dtype).max
    x = np.random.default_rng(3).uniform(0, white, shape).astype(dtype)
    image = resamp.Image(x, axes, metadata={"alpha": "straight"} if "S" in axes else {})
    result = image.convert(color=color, extent="12x6", fill=white // 2 or 0.5)
    result.to_onnx(path := tmp_path / "colour.onnx")
    assert_near(path, x, result.to_numpy(), 0)


def test_the_commands_write_the_whole_job(tmp_path):
    scan, out, path = libraries.EXAMPLES / "brain.nii.gz", tmp_path / "out.npy", tmp_path / "m.onnx"
    steps = ["--orient", "LIA", "--crop", "x=3:-2", "--extent", "40x90x41", "--mean", "auto"]
    for words in (["convert"], ["resize", "--spacing", "3"]):
        words += [scan, out, *steps, "--to-layout", "QCZYX", "--emit-onnx", path, "-f"]
        result = CliRunner().invoke(cli, list(map(str, words)))
        assert result.exit_code == 0, result.stderr
        x = resamp.read(scan).data
        assert_near(path, x, np.load(out), 5e-4 * np.ptp(np.load(out)))


def test_a_model_refuses_an_input_too_small_for_its_crop(tmp_path):
    resamp.Recipe(crop="20x20+5+5").to_onnx(path := tmp_path / "crop.onnx")
    with pytest.raises(Exception, match=r"(?i)reshape"):
        outputs(path, np.zeros((24, 40, 3), np.uint8))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        *(({"size": "9x9", "mode": m}, f"no `mode='{m}'`") for m in ("area", "lanczos", "bspline")),
        ({"size": "9x9", "mode": "linear,y=nearest"}, "one `mode` for all axes"),
        ({"set_spacing": 1, "spacing": 2}, "at every size"),
        ({"bin": 2, "mode": "label"}, "label mode"),
        ({"color": "gray", "nodata": 0}, "no-data"),
    ],
    ids=str,
)
def test_what_no_model_can_do_is_refused(steps, message, tmp_path):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.Recipe(**steps).to_onnx(tmp_path / "recipe.onnx")
    assert not list(tmp_path.iterdir())
