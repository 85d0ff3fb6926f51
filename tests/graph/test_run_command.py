"""resamp run on files: fitting, outputs, --test-data and --profile."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import onnx
import PIL.Image
import pytest
from onnx import numpy_helper

import oracle
import resamp
from graph.building import (
    EXAMPLES,
    f32,
    i64,
    in_onnxruntime,
    one_node,
    parsed,
    ramp,
    refusal,
    resamp_command,
)

pytestmark = pytest.mark.usefixtures("here")

RGB = ramp(5, 6, 3, dtype=np.uint8)
GRAY = RGB[..., 0]
TWO = """g (float[n] x, float[1] scales) => (float[?] y, int64[1] size)
    { y = Resize (x, "", scales) size = Shape (y) }"""


def saved(model):
    onnx.save(parsed(model) if isinstance(model, str) else model, "model.onnx")
    return "model.onnx"


def identity(declared):
    return saved(f"g ({declared} x) => ({declared} y) {{ y = Identity (x) }}")


def picture(array):
    PIL.Image.fromarray(array).save("in.png")
    return "in.png"


def ran(*arguments):
    result = resamp_command("run", *arguments)
    assert result.exit_code == 0, result.output
    return result


def test_the_preprocessing_example_on_a_photo():
    model = EXAMPLES / "preprocess.onnx"
    result = ran(model, "-i", EXAMPLES / "photo.jpg", "-o", "out.npy")
    assert "axes and values as stored" in result.stderr and result.stdout == ""
    photo = np.asarray(PIL.Image.open(EXAMPLES / "photo.jpg"))
    expected = in_onnxruntime(onnx.load(model), input=photo)
    assert expected.shape == (1, 3, 224, 224)
    # A tie between two levels may go either way in each of Pillow's passes.
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1.01 / 255 / 0.224)
    in_python = resamp.run(model, resamp.read(EXAMPLES / "photo.jpg"))["output"]
    np.testing.assert_array_equal(in_python, np.load("out.npy"))


def test_many_files_of_any_colour():
    model = saved("g (float[3, h, w] x, float k) => (float[3, h, w] y) { y = Mul (x, k) }")
    os.makedirs("tree/inner")
    PIL.Image.fromarray(RGB).save("tree/rgb.png")
    PIL.Image.fromarray(GRAY).save("tree/inner/gray.png")
    flags = model, "tree", "-R", "-i", "k=2", "--out-dir", "out"
    result = resamp_command("run", *flags)
    assert result.exit_code == 2 and "gray.png" in result.stderr and "--color rgb" in result.stderr
    report = json.loads(ran(*flags, "--color", "rgb", "--skip-existing", "--json").stdout)
    assert (len(report["results"]), report["skipped"]) == (1, [os.path.join("tree", "rgb.png")])
    np.testing.assert_array_equal(np.load("out/rgb.npy"), 2.0 * RGB.transpose(2, 0, 1))
    np.testing.assert_array_equal(np.load("out/inner/gray.npy"), [2.0 * GRAY] * 3)
    assert "needs --out-dir" in refusal("run", model, "-i", "k=2", "--format", "png")
    assert "excludes --out-dir" in refusal("run", *flags, "-o", "y.npy")


def test_the_warp_example_on_a_volume():
    theta = "1,0,0,0.25,0,1,0,0,0,0,0.5,0"
    source = EXAMPLES / "brain.nii.gz"
    ran(EXAMPLES / "warp3d.onnx", "-i", source, "-i", f"theta={theta}", "-o", "out.nii")
    before, after = nibabel.load(source), nibabel.load("out.nii")
    volume = before.get_fdata().T[None, None]
    grid = oracle.affine_grid(np.array(theta.split(","), float).reshape(1, 3, 4), volume.shape)
    expected = oracle.grid_sample(volume, grid, padding_mode="border")[0, 0]
    np.testing.assert_allclose(after.get_fdata().T, expected, atol=1e-4 * volume.max())
    np.testing.assert_allclose(after.affine, before.affine, atol=1e-4)


def test_the_warp_example_pins_an_opset_that_onnxruntime_runs():
    model, volume = onnx.load(EXAMPLES / "warp3d.onnx"), ramp(1, 1, 4, 5, 6)
    expected = in_onnxruntime(model, volume=volume)
    np.testing.assert_allclose(resamp.run(model, volume)["warped"], expected, atol=1e-3)


def test_bfloat16_is_written_only_where_it_can_be_held():
    arguments = [identity("bfloat16[2]"), "-i", "1.5,-2"]
    assert "-2 .. 1.5" in ran(*arguments).stdout
    assert "only .pb" in refusal("run", *arguments, "-o", "y.npy")
    ran(*arguments, "-o", "y.npy", "--dtype", "float32")
    assert np.load("y.npy").tolist() == [1.5, -2]


@pytest.mark.parametrize("name", ["head", "preprocess", "warp3d"])
def test_the_examples_are_what_their_script_makes(name):
    spec = importlib.util.spec_from_file_location("make_graphs", EXAMPLES / "make_graphs.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    script.write(Path())
    assert onnx.load(f"{name}.onnx").graph == onnx.load(EXAMPLES / f"{name}.onnx").graph


@pytest.mark.parametrize(
    ("array", "declared", "flags", "expected"),
    [
        (RGB, "float[1, 3, ?, ?]", [], RGB.transpose(2, 0, 1)[None]),
        (RGB, "uint8[?, ?, ?, 3]", [], RGB[None]),
        (RGB, "int32[3, 5, 6]", [], RGB.transpose(2, 0, 1)),
        (RGB, "uint8[?, ?, 3]", [], RGB),
        (RGB, "float[N, C, H, W]", [], RGB.transpose(2, 0, 1)[None]),
        (RGB, "float[batch, height, width, channels]", [], RGB[None]),
        (RGB, "float[?, ?, ?, ?]", ["--channels", "last"], RGB[None]),
        (RGB[:3], "float[1, 3, ?, ?]", [], RGB[:3].transpose(2, 0, 1)[None]),
        (
            RGB[:3, :3],
            "float[1, 3, 3, 3]",
            ["--channels", "first"],
            RGB[:3, :3].transpose(2, 0, 1)[None],
        ),
        (GRAY, "float[1, 1, ?, ?]", [], GRAY[None, None]),
        (GRAY, "float[?, ?, ?, 1]", [], GRAY[None, ..., None]),
        (GRAY, "float[1, ?, ?]", [], GRAY[None]),
        (GRAY, "double[?, ?]", [], GRAY),
        (GRAY, "float[?, ?]", ["--rescale"], GRAY / np.float32(255)),
    ],
)
def test_a_picture_is_fitted_and_comes_back_the_same(array, declared, flags, expected):
    result = ran(identity(declared), "-i", picture(array), "-o", "y.npy", *flags)
    np.testing.assert_array_equal(np.load("y.npy"), expected)
    assert "×".join(map(str, expected.shape)) in result.stderr.splitlines()[0]
    ran("model.onnx", "-i", "in.png", "-o", "y.png", "--dtype", "uint8", *flags)
    np.testing.assert_array_equal(PIL.Image.open("y.png"), array)


@pytest.mark.parametrize(
    ("array", "declared", "message"),
    [
        (RGB, "float[?, ?, ?, ?]", "--channels first or --channels last"),
        (RGB[:3, :3], "float[1, 3, 3, 3]", "--channels first or --channels last"),
        (RGB, "float[1, 3, 20, 30]", "resamp resize --size 30x20"),
        (GRAY, "float[1, 3, ?, ?]", "it has 1 channel(s), where the model takes 3"),
        (RGB, "float[?, ?]", "does not fit"),
        (RGB + 100, "int8[?, ?, 3]", "cannot hold the uint8 value 128"),
        (GRAY.astype(np.uint16) * 100, "uint8[?, ?]", "cannot hold the uint16 value 300"),
    ],
)
def test_a_picture_that_does_not_fit_is_refused(array, declared, message):
    assert message in refusal("run", identity(declared), "-i", picture(array))


def test_a_volume_is_given_in_its_real_units():
    volume = nibabel.Nifti1Image(ramp(2, 3, 4, dtype=np.int16), np.eye(4))
    volume.header.set_slope_inter(2, -10)
    nibabel.save(volume, "ct.nii")
    result = ran(identity("float[1, 1, ?, ?, ?]"), "-i", "ct.nii", "-o", "y.npy")
    assert "slope 2 and intercept -10" in result.stderr
    np.testing.assert_array_equal(np.load("y.npy")[0, 0], nibabel.load("ct.nii").get_fdata().T)


def test_geometry_follows_the_voxels_through_the_nodes():
    affine = np.array([[0, -2, 0, 9], [1.5, 0, 0, 8], [0, 0, 3, 7], [0, 0, 0, 1]])
    weights = np.array([1.0, 10, 100, 0])

    def place_code(affine, shape):
        index = np.stack([*np.indices(shape), np.ones(shape)], -1)
        return index @ affine.T @ weights

    nibabel.save(nibabel.Nifti1Image(place_code(affine, (8, 6, 4)), affine), "in.nii")
    model = saved(
        """g (float[1, 1, ?, ?, ?] x) => (float[] y)
        <float[5] s = {1, 1, 0.5, 1, 0.5}, int64[1] start = {4}, int64[1] end = {0},
         int64[1] axis = {3}, int64[1] step = {-2}, int64[1] zero = {0}, float one = {1},
         int64[8] pads = {0, 0, 0, 1, 0, 0, 0, 0}>
        { a = Resize <mode = "linear"> (x, "", s)  b = Slice (a, start, end, axis, step)
          c = Transpose <perm = [0, 1, 2, 4, 3]> (b)  d = Squeeze (c, zero)  e = Mul (one, d)
          y = Pad (e, pads) }"""
    )
    ran(model, "-i", "in.nii", "-o", "out.nii")
    out = nibabel.load("out.nii")
    assert out.shape == (3, 4, 2)
    np.testing.assert_allclose(
        out.get_fdata()[1:], place_code(out.affine, out.shape)[1:], atol=1e-2
    )


def test_geometry_that_cannot_be_followed_is_dropped_with_a_warning():
    nibabel.save(nibabel.Nifti1Image(ramp(6, 5, 4), np.diag([2, 2, 2, 1])), "in.nii")
    model = saved(one_node("Tile", ramp(1, 1, 4, 5, 6), i64(1, 1, 2, 1, 1)))
    assert "no spacing or origin" in ran(model, "-i", "in.nii", "-o", "out.nii").stderr
    assert nibabel.load("out.nii").shape == (6, 5, 8)


def test_a_model_that_records_its_stored_axes_gets_the_stored_array():
    source = EXAMPLES / "cells.ome.tif"
    image = resamp.read(source)
    model = one_node("Identity", image.data, shape=[None] * image.data.ndim)
    onnx.helper.set_model_props(model, {"resamp.stored_axes": image.axes})
    assert "as stored" in ran(saved(model), "-i", source, "-o", "out.ome.tif").stderr
    result = resamp.read("out.ome.tif")
    assert result.axes == image.axes and result.geometry.spacing == image.geometry.spacing
    np.testing.assert_array_equal(result.data, image.data)


def test_npy_files_are_tensors_if_they_fit_and_else_pictures():
    model = identity("float[1, 3, ?, ?]")
    planes = RGB.transpose(2, 0, 1)
    for array, flags in (
        (planes[None] * 1.0, []),
        (planes, []),
        (RGB, []),
        (RGB.T, ["--layout", "CXY"]),
    ):
        np.save("x.npy", array)
        ran(model, "-i", "x.npy", "-o", "y.npy", "-f", *flags)
        assert np.load("y.npy").dtype == np.float32
        np.testing.assert_array_equal(np.load("y.npy")[0], planes)
    np.save("x.npy", f32(0.5))
    assert "cannot hold the float32 value 0.5" in refusal(
        "run", identity("uint8[1]"), "-i", "x.npy"
    )


def test_npz_pb_and_literals_in_and_out():
    model = saved(TWO)
    np.savez("in.npz", scales=f32(2), x=ramp(2))
    np.savez("one.npz", ramp(2))
    onnx.save_tensor(numpy_helper.from_array(ramp(2), "x"), "a=b.pb")
    for inputs in (
        ["in.npz"],
        ["a=b.pb", "scales=2"],
        ["x=one.npz", "scales=in.npz"],
        ["0,1", "scales=[4/2]"],
    ):
        flags = [flag for text in inputs for flag in ("-i", text)]
        ran(model, *flags, "-o", "all.npz", "-o", "y=y.pb", "-o", "size=size.npy", "--force")
        assert {k: v.tolist() for k, v in np.load("all.npz").items()} == {
            "y": [0, 0, 1, 1],
            "size": [4],
        }
        assert numpy_helper.to_array(onnx.load_tensor("y.pb")).tolist() == [0, 0, 1, 1]
        assert np.load("size.npy").tolist() == [4]


def test_without_an_output_file_each_output_is_summed_up():
    inputs = ["-i", "x=-1.5,nan,4", "-i", "scales=2"]
    lines = [line.split() for line in ran(saved(TWO), *inputs).stdout.splitlines()]
    assert lines[0] == ["y", "[6]", "float32", "-1.5", "..", "4", "and", "2", "NaN"]
    assert lines[1] == ["size", "[1]", "int64", "6", "..", "6"]
    size = json.loads(ran("model.onnx", *inputs, "--json").stdout)["outputs"][1]
    assert size == {"name": "size", "shape": [1], "dtype": "int64", "min": 6, "max": 6}


def test_a_dry_run_prints_shapes_and_writes_nothing(here):
    result = ran(saved(TWO), "-i", "x=1,2", "-i", "scales=3", "-o", "all.npz", "--dry-run")
    assert result.stdout.split()[:3] == ["y", "[6]", "float32"] and not (here / "all.npz").exists()


def test_the_profile_says_what_ran_each_node():
    arguments = [saved(TWO), "-i", "x=1,2", "-i", "scales=2", "--profile"]
    resize, shape = ran(*arguments).stdout.splitlines()[-2:]
    assert "Resize" in resize and "resamp kernels" in resize and "NumPy" in shape
    records = json.loads(ran(*arguments, "--json").stdout)["profile"]
    assert [(r["op"], r["engine"], r["calls"]) for r in records] == [
        ("Resize", "resamp", 1),
        ("Shape", "reference", 1),
    ]
    assert all(record["ms"] > 0 for record in records)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-i x=1", "add -i scales=FILE (float32 [1])"),
        ("-i 1 -i 2", "name the input"),
        ("-i z=1", "no input 'z'"),
        ("-i x=1 -i x=2", "given twice"),
        ("-i x=absent.npy", "no such file"),
        ("-i x=cut.npy", "cut short"),
        ("-i x=cut.npz", "cut short"),
        ("-i x=cut.pb", "cut short"),
        ("-i x=1 -i scales=1,2", "has shape [2]"),
        ("-i x=1 -i scales=-1", "above 0"),
        ("-o y.npy", "-o NAME=FILE, or -o FILE.npz"),
        ("-o z=y.npy", "no output 'z'"),
        ("-o y=cut.npy", "--force"),
        ("-o y=absent/y.npy", "there is no folder"),
        ("-o y=y.npy -o size=./y.npy", "two outputs"),
        ("-o y=y.xyz", ".xyz"),
        ("-i x=1 -i scales=2 -o y=y.npy -o size=size.png", "no picture"),
        ("-i x=1 -i scales=2 --rescale", "--rescale does not apply"),
        ("-i x=1 -i scales=2 --channels last", "--channels does not apply"),
        ("-i x=1 -i scales=2 --layout YX", "--layout does not apply"),
        ("-o y=y.npy --quality 80", "--quality does not apply"),
        ("--dtype uint8", "add -o"),
        ("--atol 1", "only to --test-data"),
        ("--test-data . -i x=1", "--input does not apply"),
        ("--test-data .", "no test_data_set_"),
    ],
)
def test_bad_arguments_write_nothing(arguments, message, here):
    np.save("cut.npy", ramp(99))
    np.savez("cut.npz", x=ramp(99))
    onnx.save_tensor(numpy_helper.from_array(ramp(99)), "cut.pb")
    for path in here.glob("cut.*"):
        path.write_bytes(path.read_bytes()[:-40])
    model = saved(TWO)
    before = set(here.iterdir())
    assert message in refusal("run", model, *arguments.split())
    assert set(here.iterdir()) == before


def test_a_format_that_cannot_hold_the_output_is_refused_before_the_work(monkeypatch):
    monkeypatch.setattr("resamp.graph.running.model.Model.run", None)
    model = identity("float[1, 3, ?, ?]")
    assert "--dtype" in refusal("run", model, "-i", picture(RGB), "-o", "y.png")


@pytest.mark.parametrize(
    ("expected", "flags", "code", "message"),
    [
        (f32(0, 0, 1, 1), [], 0, "passed"),
        (f32(0, 0, 1, 1.01), [], 1, "1 of 4 values differ"),
        (f32(0, 0, 1, 1.01), ["--atol", "0.02"], 0, "largest error 0.01"),
        (f32(0, 0, 1, np.nan), ["--atol", "9"], 1, "1 of 4 values differ"),
        (f32(0, 0, 1, np.inf), [], 1, "1 of 4 values differ"),
        (f32(0, 0, 1), [], 1, "shape [4], expected [3]"),
        (i64(0, 0, 1, 1), [], 1, "type float32, expected int64"),
    ],
)
def test_test_data_is_compared(expected, flags, code, message, here):
    folder = here / "test_data_set_0"
    folder.mkdir()
    for name, array in {"input_0": ramp(2), "input_1": f32(2), "output_0": expected}.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"{name}.pb")
    result = resamp_command("run", saved(TWO), "--test-data", folder, *flags)
    assert result.exit_code == code and message in result.stdout
    shutil.copytree(folder, here / "test_data_set_1")
    report = json.loads(
        resamp_command("run", "model.onnx", "--test-data", ".", "--json", *flags).stdout
    )
    assert report["passed"] == (code == 0) and len(report["results"]) == 2


def test_every_graph_exported_by_torch(shared):
    folders = sorted((shared / "graphs").iterdir())
    assert len(folders) >= 26
    for folder in folders:
        model = folder / "model.onnx"
        like = "onnxruntime" if "scale0p7" in folder.name else "onnx"
        assert "FAILED" not in ran(model, "--test-data", folder, "--like", like).stdout
        names = list(resamp.load_model(model).inputs)
        for data_set in folder.glob("test_data_set_*"):
            shapes = {
                n: onnx.load_tensor(data_set / f"input_{k}.pb").dims[:] for k, n in enumerate(names)
            }
            [output] = resamp.infer_shapes(model, shapes, like=like).outputs.values()
            assert output.shape == tuple(onnx.load_tensor(data_set / "output_0.pb").dims), folder
    folder = shared / "graphs" / "bilinear_scale0p7_legacy_op17"
    exact = resamp_command("run", folder / "model.onnx", "--test-data", folder)
    assert exact.exit_code == 1 and "--like onnxruntime" in exact.stderr


def test_an_undeclared_shape_names_the_flag_that_settles_it():
    untyped = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.UINT8, None) for n in "xy"]
    node = onnx.helper.make_node("Identity", ["x"], ["y"])
    graph = onnx.helper.make_graph([node], "open", untyped[:1], untyped[1:])
    onnx.save(onnx.helper.make_model(graph), "open.onnx")
    resamp.write("small.png", np.zeros((5, 6, 3), np.uint8))
    result = resamp_command("run", "open.onnx", "-i", "small.png")
    assert "--channels first" in result.stderr and "[5, 6, 3]" in result.stdout
    result = resamp_command("run", "open.onnx", "-i", "small.png", "--channels", "first")
    assert "--channels" not in result.stderr and "[1, 3, 5, 6]" in result.stdout
