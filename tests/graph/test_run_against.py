"""``resamp run --against onnxruntime``, inner values, and tolerances that suit a type."""

import itertools
import json
import sys

import numpy as np
import onnx
import PIL.Image
import pytest
from onnx import numpy_helper

import resamp
from graph.building import EXAMPLES, f32, i64, in_onnxruntime, one_node, parsed, ramp, refusal
from graph.building import resamp_command as command
from graph.forms import FORMS, Draw
from graph.test_against_onnxruntime import IS_OLDER_ONNX, onnxruntime_departs, opsets
from graph.test_against_onnxruntime import in_onnxruntime as outputs_in_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")

TIE = 'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'


def against(model, x, *flags):
    onnx.save(model, "m.onnx")
    np.save("x.npy", x)
    result = command("run", "m.onnx", "-i", "x.npy", "--against", "onnxruntime", "--json", *flags)
    report = json.loads(result.stdout)
    assert result.exit_code == (report["differs"] is not None)
    return report


def test_the_first_node_that_differs_is_named_with_its_error_and_note(here):
    model = parsed(
        f"""g (float[14] x) => (float[2] y) <int64[1] two = {{2}}> {{
            [double] a = Add (x, x)  [shrink] b = {TIE} (a, "", "", two)  y = Exp (b) }}"""
    )
    differs = against(model, ramp(14))["differs"]
    assert (differs["node"], differs["operator"], differs["max_error"]) == ("shrink", "Resize", 2)
    assert "takes input 7 by the exact rule and 6 in onnxruntime" in differs["note"]
    shown = command("run", "m.onnx", "-i", "x.npy", "--against", "onnxruntime").stdout
    assert "node 'shrink' (Resize) differs: 1 of 2 values differ, largest error 2" in shown
    for flags in (["--like", "onnxruntime"], ["--atol", "2"]):
        assert against(model, ramp(14), *flags)["differs"] is None
    assert against(resamp.fix(model), ramp(14))["differs"] is None


def test_a_node_inside_a_function_inside_a_branch(here):
    model = parsed(
        f"""g (float[14] x) => (float[?] y) <bool yes = {{1}}> {{
            y = If (yes) <then_branch = t () => (float[?] a) {{ a = f.Shrink (x) }},
                else_branch = e () => (float[?] b) {{ b = Abs (x) }}> }}
        <domain: "f", opset_import: ["": 20]>
        Shrink (v) => (r) {{
            two = Constant <value_ints = [2]> ()  [inner] r = {TIE} (v, "", "", two) }}"""
    )
    assert against(model, ramp(14))["differs"]["node"] == "inner"


def test_a_length_that_differs_is_found_though_later_nodes_would_not_fit(here):
    model = parsed(
        """g (float[10] x) => (float[7] y) <float[1] s = {0.7}, float[7] b = {0,0,0,0,0,0,0}> {
            [shrink] a = Resize (x, "", s)  y = Add (a, b) }"""
    )
    differs = against(model, ramp(10))["differs"]
    assert (differs["node"], differs["max_error"]) == ("shrink", None)
    assert "[6] here and [7] in onnxruntime" in differs["detail"]


def test_a_node_that_onnxruntime_refuses(here):
    x = ramp(1, 1, 3, 3, 3)
    differs = against(one_node("Resize", x, None, f32(1, 1, 2, 2, 2), mode="cubic"), x)["differs"]
    assert "refuses" in differs["detail"] and "3-D cubic" in differs["note"]


def test_rounding_that_has_built_up_is_blamed_on_no_node(here):
    """The logistic map doubles an error at each step."""
    step = "a{k} = Sub (one, x{k})  b{k} = Mul (x{k}, a{k})  x{next} = Mul (b{k}, four) "
    steps = "".join(step.format(k=k, next=k + 1) for k in range(40))
    model = parsed(
        f"""g (float[999] x) => (float[999] x40) <float one = {{1}}, float four = {{4}}> {{
            x0 = Sigmoid (x) {steps} }}"""
    )
    report = against(model, np.linspace(-2, 2, 999, dtype="f4"))
    assert report["differs"] is None and report["compared"] == 121
    assert report["errors"]["x40"] > 0.1


def test_float32_positions_on_a_long_axis_are_no_difference(here):
    x = np.random.default_rng(0).standard_normal((1, 1, 4, 9001), "f4")
    model = one_node("Resize", x, None, None, i64(1, 1, 4, 7001), mode="linear")
    report = against(model, x)
    assert report["differs"] is None and report["errors"]["y"] > 1e-4


@pytest.mark.skipif(IS_OLDER_ONNX, reason="its reference lacks some forms")
def test_no_sound_random_node_is_blamed(here):
    blamed = []
    for op, seed in itertools.product(sorted(FORMS), (0, 2)):
        draw = Draw(op, opsets(op)[-1], 2, seed)
        model, x = draw.node()
        if not onnxruntime_departs(draw) and outputs_in_onnxruntime(model, x):
            onnx.save(model, "m.onnx")
            np.save("x.npy", x)
            if differs := resamp.run_files("m.onnx", ["x.npy"], against="onnxruntime")["differs"]:
                blamed.append((str(draw), differs))
    assert not blamed


def test_without_onnxruntime_the_refusal_has_the_install_line(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    line = refusal("run", EXAMPLES / "warp3d.onnx", "--against", "onnxruntime")
    assert "pip install onnxruntime" in line


def test_stored_outputs_of_a_float16_model(here):
    rng = np.random.default_rng(0)
    layers = " ".join(f"m{k} = MatMul (x{k}, w) x{k + 1} = Tanh (m{k})" for k in range(6))
    model = parsed(f"g (float16[32, 64] x0) => (float16[32, 64] x6) {{ {layers} }}")
    weights = (rng.standard_normal((64, 64)) / 8).astype("f2")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    x = rng.standard_normal((32, 64)).astype("f2")
    y = in_onnxruntime(model, x0=x)
    onnx.save(model, "m.onnx")
    onnx.save_tensor(numpy_helper.from_array(x), "input_0.pb")
    for stored, status in ((y, 0), (y * np.float16(1.02), 1)):
        onnx.save_tensor(numpy_helper.from_array(stored), "output_0.pb")
        assert command("run", "m.onnx", "--test-data", ".").exit_code == status


def test_inner_values_are_written_beside_outputs(here):
    model = parsed(
        """g (float[1, 2, 3] theta) => (float[1, 1, 2, 2] y)
            <int64[4] n = {1, 1, 2, 2}, float[1, 1, 1, 1] dot = {5}> {
            grid = AffineGrid (theta, n)  "/a=b" = GridSample (dot, grid)  y = Neg ("/a=b") }"""
    )
    onnx.save(model, "m.onnx")
    outs = "-o", "grid=grid.npy", "-o", "/a=b=inner.npy", "-o", "y.npy"
    assert command("run", "m.onnx", "-i", "1,0,0,0,1,0", *outs).exit_code == 0
    assert np.load("grid.npy").ravel().tolist() == [-0.5, -0.5, 0.5, -0.5, -0.5, 0.5, 0.5, 0.5]
    assert np.load("inner.npy").ravel().tolist() == [5 * 0.75**2] * 4
    np.testing.assert_array_equal(np.load("y.npy"), -np.load("inner.npy"))
    assert "no output 'grod'" in refusal("run", "m.onnx", "-i", "1,0,0,0,1,0", "-o", "grod=a.npy")


def test_compare_and_identify_read_what_run_writes_to_npz(here):
    photo, model = EXAMPLES / "photo.png", EXAMPLES / "preprocess.onnx"
    for out in ("one.npz", "one.npy"):
        assert command("run", model, "-i", photo, "-o", out).exit_code == 0
    assert command("compare", "one.npz", "one.npy").exit_code == 0
    np.savez("small.npz", y=PIL.Image.open(photo).resize((90, 60), PIL.Image.BILINEAR))
    assert "pillow" in resamp.identify(photo, "small.npz")[0].like
    np.savez("two.npz", near=np.load("one.npy"), far=np.load("one.npy") + 1)
    assert "holds 2 series" in refusal("compare", "two.npz", "one.npy")
    for name, status in (("near", 0), ("far", 1)):
        assert command("compare", "two.npz", "one.npy", "--series", name).exit_code == status
