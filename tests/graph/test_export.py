import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image as Picture

import resamp
from presets import libraries
from resamp_cli.group import cli

EXAMPLES = libraries.EXAMPLES
LAYOUTS = ["YXS", "YXS", "YX", "CYX", "ZYX", "TZCYX", "ZYXS", "X"]
DTYPES = ["uint8", "uint8", "uint8", "float32", "float32", "uint16", "int16", "int32", "float64"]


def invoke(*words):
    return CliRunner().invoke(cli, [str(word) for word in words])


def operators(model):
    return [node.op_type for node in model.graph.node]


def declared(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def hard_edges(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.integers(0, 2, shape).astype(dtype)
    return rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape)


def check(model, x, expected, is_exact=False, context=None):
    bound = 0 if is_exact else 1 if expected.dtype.kind in "iub" else 5e-4 * max(np.ptp(x * 1.0), 1)
    outputs = {
        "onnxruntime": libraries.session(model).run(None, {"input": x})[0],
        "resamp": resamp.run(model, {"input": x})["output"],
    }
    for runtime, y in outputs.items():
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape), (runtime, context)
        assert libraries.largest_difference(y, expected) <= bound, (runtime, context)


def model_of(image):
    with tempfile.TemporaryDirectory() as folder:
        image.to_onnx(path := Path(folder, "model.onnx"))
        return onnx.load(path)


def check_image(result, x, is_exact=False, context=None):
    """The model of an image's steps, given their input, makes that image."""
    model = model_of(result)
    check(model, x, result.to_numpy(), is_exact, (context, x.shape, x.dtype, result.axes))
    return model


def random_settings(rng, layout):
    def pick(*values):
        return values[rng.integers(len(values))]

    rank = sum(letter in "XYZ" for letter in layout)
    settings = {
        "mode": pick("nearest", "linear", "cubic"),
        "like": pick(None, None, *resamp.CHOICES["like"]),
    }
    if rng.random() < 0.5:
        settings["size"] = "x".join(map(str, rng.integers(1, 40, pick(rank, min(rank, 2)))))
        settings["fit"] = pick(None, None, "inside", "outside")
    else:
        settings["scale"] = pick("0.5", "0.7", "0.29", "1/3", "2", "1.1", "2.5", "3", "1.03")
    if rng.random() < 0.12 and not settings.get("fit"):
        ends = [*rng.integers(-1, 4, rank) / 10, *rng.integers(7, 12, rank) / 10]
        settings.update(roi=",".join(map(str, ends)), fill=pick(0.0, 1.0))
    elif rng.random() < 0.4:
        settings["coord"] = pick(*resamp.CHOICES["coord"][:-1])
    if rng.random() < 0.4 and settings["mode"] == "nearest":
        settings["nearest_mode"] = pick(*resamp.CHOICES["nearest_mode"])
    elif rng.random() < 0.4 and settings["mode"] != "nearest":
        settings.update(antialias=pick(True, False), exclude_outside=pick(None, True, False))
    return {**settings, "dtype": pick(None, None, None, None, "float32", "uint8")}


def random_shape(rng, layout):
    return [int(rng.integers(12, 34) if name in "XYZ" else 3) for name in layout]


@pytest.mark.parametrize("seed", range(8))
def test_random_resizes_agree_in_both_runtimes(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        layout, dtype = rng.choice(LAYOUTS), rng.choice(DTYPES)
        settings = random_settings(rng, layout)
        if settings["dtype"] == "uint8" and dtype not in ("uint8", "float32"):
            settings["dtype"] = None
        x = hard_edges(rng, random_shape(rng, layout), dtype)
        try:
            result = resamp.Image(x, str(layout)).resize(**settings)
        except resamp.ResampError:  # a box so narrow that an axis gets length 0
            continue
        check_image(result, x, settings["mode"] == "nearest", settings)


@pytest.mark.parametrize(
    ("like", "mode"),
    [
        (like, mode)
        for like in (None, *resamp.CHOICES["like"])
        for mode in ("nearest", "linear", "cubic")
        if (like, mode) != ("nnunet", "cubic")
    ],
)
@pytest.mark.parametrize("target", [{"size": "24x32"}, {"scale": "0.7"}], ids=str)
def test_one_model_serves_other_input_sizes(like, mode, target):
    rng = np.random.default_rng(1)
    settings = {"like": like, "mode": mode, **target}
    model = model_of(resamp.Image(np.zeros((50, 60, 3), np.uint8), "YXS").resize(**settings))
    assert declared(model.graph.input[0]) == ["height", "width", 3]
    assert mode == "nearest" or "Resize" in operators(model)
    for shape in [(10, 90), (150, 20), (32, 24), (33, 47), (64, 14)]:
        x = hard_edges(rng, (*shape, 3), "uint8")
        expected = resamp.Image(x, "YXS").resize(**settings).to_numpy()
        check(model, x, expected, mode == "nearest", shape)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": "20x20", "roi": "0.1,0.2,1,1.1"},
        {"size": "20x20", "roi": "0.1,0.2,1,1.1", "mode": "nearest"},
        {"size": "20x"},
        {"size": "x20", "like": "pillow", "mode": "cubic"},
        {"size": "x20", "like": "opencv", "mode": "nearest"},
        {"size": "20x20", "fit": "inside", "mode": "nearest"},
        {"size": "20x20", "fit": "outside", "like": "pillow", "mode": "cubic"},
        {"size": "20x20", "coord": "tf_half_pixel_for_nn"},
    ],
    ids=str,
)
def test_crops_and_fits_serve_other_input_sizes(settings):
    rng = np.random.default_rng(2)
    model = model_of(resamp.Image(np.zeros((50, 60), np.uint8), "YX").resize(**settings))
    for shape in [(20, 20), (20, 31), (80, 30), (7, 8)]:
        x = hard_edges(rng, shape, "uint8")
        check(model, x, resamp.Image(x, "YX").resize(**settings).to_numpy(), context=shape)


def test_the_plain_cases_are_plain_graphs():
    image = resamp.Image(np.zeros((480, 640, 3), np.uint8), "YXS")
    model = model_of(image.resize(size="224x224", like="pillow"))
    steps = "Cast Transpose Unsqueeze Resize Squeeze Transpose Round Clip Cast"
    assert operators(model) == steps.split()
    assert declared(model.graph.output[0]) == [224, 224, 3]
    assert "Resize" in operators(model_of(image.resize(scale="2", mode="nearest")))
    for like in ("onnx", "opencv", "torch"):
        photo = resamp.Image(libraries.photo(), "YXS")
        assert operators(model_of(photo.resize(scale="0.7", like=like))).count("Resize") == 1
    scan = resamp.read(EXAMPLES / "brain.nii.gz")
    assert declared(model_of(scan.resize(spacing="3")).graph.input[0]) == list(scan.data.shape)


def test_16_bit_edges_stay_within_a_level_on_a_long_axis():
    x = hard_edges(np.random.default_rng(3), (4, 3000), "uint16")
    assert "Resize" not in operators(check_image(resamp.Image(x, "YX").resize(size="2777x4"), x))
    assert "Resize" in operators(check_image(resamp.Image(x, "YX").resize(scale="0.5"), x))


@pytest.mark.parametrize("dtype", [None, "float32", "int16"])
def test_stored_values_with_a_slope(dtype):
    x = np.random.default_rng(4).integers(0, 2000, (9, 10, 11), np.int16)
    theta = np.eye(3, 4) * 1.3
    image = resamp.Image(x, "ZYX", metadata={"scaling": (0.5, -500.0)})
    for number, result in enumerate(
        [
            image.resize(scale="1.5", dtype=dtype),
            image.resize(size="8x8x8", roi="-0.2,0,0,1,1,1", fill=-1000, dtype=dtype),
            image.warp(theta=theta, dtype=dtype),
            image.clip(window="40,400", dtype=dtype),
            image.clip(window="40,400", rescale=True, dtype=dtype),
        ]
    ):
        check_image(result, x, context=number)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_one_bit_pictures(mode):
    x = np.random.default_rng(5).random((20, 30)) > 0.5
    check_image(resamp.Image(x, "YX").resize(size="17x13", mode=mode), x, mode == "nearest")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_warps(mode, padding, align_corners):
    rng = np.random.default_rng(6)
    given = {"mode": mode, "padding": padding, "align_corners": align_corners}
    for layout, dtype in [("YXS", "uint8"), ("YX", "float32"), ("ZYX", "int16"), ("TCYX", "f8")]:
        rank = sum(letter in "XYZ" for letter in layout)
        if (rank, mode) == (3, "cubic"):
            continue
        x = hard_edges(rng, random_shape(rng, layout), dtype)
        grid = rng.uniform(-1.4, 1.4, (*(7, 9, 5)[:rank], rank))
        theta = np.eye(rank, rank + 1) + rng.normal(0, 0.2, (rank, rank + 1))
        ties = np.eye(rank, rank + 1) * 2
        for points in [
            {"grid": grid},
            {"grid": grid.astype(np.float32)},
            {"theta": theta},
            {"theta": ties},
            {"theta": theta, "size": "x".join(["11", "1", "8"][:rank])},
        ]:
            result = resamp.Image(x, layout).warp(**points, **given)
            check_image(result, x, mode == "nearest", points)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_a_float32_grid_on_a_wide_16_bit_picture(mode, align_corners):
    rng = np.random.default_rng(10)
    grid = rng.uniform(-1.1, 1.1, (60, 60, 2)).astype(np.float32)
    x = hard_edges(rng, (300, 1500), "uint16")
    check_image(resamp.Image(x, "YX").warp(grid=grid, mode=mode, align_corners=align_corners), x)


def test_a_batch_of_matrices_and_a_symbolic_size():
    rng = np.random.default_rng(7)
    x = rng.random((2, 3, 12, 14), np.float32)
    theta = np.eye(2, 3) + rng.normal(0, 0.2, (2, 2, 3))
    model = check_image(resamp.Image(x, "QCYX").warp(theta=theta), x)
    assert declared(model.graph.output[0]) == [2, 3, "height", "width"]
    other = rng.random((2, 3, 20, 9), np.float32)
    check(model, other, resamp.Image(other, "QCYX").warp(theta=theta).to_numpy())


def test_3d_cubic_is_written_with_a_warning():
    x = np.random.default_rng(8).random((6, 7, 8), np.float32)
    result = resamp.Image(x, "ZYX").warp(theta=np.eye(3, 4) * 0.9, mode="cubic")
    with pytest.warns(resamp.ResampWarning, match="onnxruntime cannot run 3-D cubic"):
        model = model_of(result)
    y = resamp.run(model, {"input": x})["output"]
    assert libraries.largest_difference(y, result.to_numpy()) < 1e-5
    with pytest.raises(Exception, match=r"(?i)cubic"):
        libraries.session(model).run(None, {"input": x})


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int64", "float16", "float32"])
@pytest.mark.parametrize(
    "settings",
    [
        {"min": 20.5, "max": 99.5},
        {"min": -1e9},
        {"max": 70},
        {"min": 20.5, "max": 99.5, "dtype": "float32"},
        {"min": 20.5, "max": 1000, "dtype": "int8"},
        {"window": "60,50", "rescale": True, "dtype": "uint8"},
    ],
    ids=str,
)
def test_clips_are_exact(dtype, settings):
    x = np.random.default_rng(9).uniform(0, 200, (12, 14)).astype(dtype)
    assert "Clip" in operators(
        check_image(resamp.Image(x, "YX").clip(**settings), x, is_exact=True)
    )


def test_an_open_side_of_a_clip_keeps_inf_and_nan():
    x = np.float32([-np.inf, 1, np.nan, np.inf])
    model = model_of(resamp.Image(x, "X").clip(min=0))
    y = libraries.session(model).run(None, {"input": x})[0]
    assert np.array_equal(y, [0, 1, np.nan, np.inf], equal_nan=True)


@pytest.mark.parametrize(
    ("command", "name", "flags"),
    [
        ("resize", "photo.png", ["--size", "224x224", "--like", "pillow"]),
        ("resize", "photo.png", ["--scale", "0.7", "--mode", "cubic"]),
        ("resize", "brain.nii.gz", ["--spacing", "2.3"]),
        ("resize", "cells.ome.tif", ["--scale", "0.5"]),
        ("gridsample", "photo.png", ["--theta", EXAMPLES / "rotate.txt"]),
        ("clip", "ct.nii.gz", ["--window", "40,400", "--rescale", "--dtype", "uint8"]),
    ],
)
def test_commands_write_models_that_resamp_run_and_onnxruntime_agree_on(
    command, name, flags, tmp_path
):
    out, path = tmp_path / "out.npy", tmp_path / "model.onnx"
    result = invoke(command, EXAMPLES / name, out, *flags, "--emit-onnx", path)
    assert result.exit_code == 0, result.stderr
    onnx.checker.check_model(path, full_check=True)
    assert path.stat().st_size < 50_000
    check(onnx.load(path), resamp.read(EXAMPLES / name).data, np.load(out))
    result = invoke("run", path, "-i", EXAMPLES / name, "-o", tmp_path / "again.npy")
    assert result.exit_code == 0, result.stderr
    assert libraries.largest_difference(np.load(tmp_path / "again.npy"), np.load(out)) <= 1


def test_steps_that_are_not_in_the_graph_are_named(tmp_path):
    exif = Picture.Exif()
    exif[274] = 6
    Picture.fromarray(libraries.photo()[:40, :60]).save(tmp_path / "turned.jpg", exif=exif)
    flags = ["--size", "20x20", "--emit-onnx", tmp_path / "m.onnx"]
    result = invoke("resize", tmp_path / "turned.jpg", tmp_path / "out.png", *flags, "--mode=label")
    assert result.exit_code == 2 and "label mode" in result.stderr
    result = invoke("resize", tmp_path / "turned.jpg", tmp_path / "out.png", *flags)
    assert result.exit_code == 0
    for text in (result.stderr, onnx.load(tmp_path / "m.onnx").doc_string):
        assert "EXIF rotation" in text
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model_of(resamp.Image(np.zeros((9, 9), np.uint8), "YX").resize("5x5"))
