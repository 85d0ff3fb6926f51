"""What ``fix`` keeps of a model, where it reaches, and what it says."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oracle
import resamp
from graph.building import f32, in_onnxruntime, one_node, parsed, ramp, refusal, resamp_command

pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")

SHRINK = """g (float[1, 1, 10, 20] x) => (float[1, 1, 7, 14] y) <float[4] s = {1, 1, 0.7, 0.7}> {
    [before] a = Abs (x)  [shrink] b = Resize <mode = "linear"> (a, "", s)  [after] y = Neg (b) }"""


def shrunk(x, scale=0.7, **attributes):
    return oracle.resize(x, scales=f32(1, 1, scale, scale), **attributes)


def test_names_and_other_nodes_are_kept_and_declared_shapes_follow():
    model, x = parsed(SHRINK, 13), ramp(1, 1, 10, 20)
    untouched = model.SerializeToString()
    fixed = resamp.fix(model)
    assert model.SerializeToString() == untouched
    onnx.checker.check_model(fixed, full_check=True)
    assert [fixed.graph.node[0], fixed.graph.node[-1]] == [model.graph.node[0], model.graph.node[2]]
    assert (fixed.graph.node[-2].name, *fixed.graph.node[-2].output) == ("shrink", "b")
    assert [d.dim_value for d in fixed.graph.output[0].type.tensor_type.shape.dim] == [1, 1, 6, 13]
    assert not fixed.graph.initializer
    np.testing.assert_allclose(in_onnxruntime(fixed, x=x), -shrunk(x, mode="linear"), atol=1e-4)
    assert resamp.fix(fixed) == fixed


def test_a_model_without_notes_comes_back_as_it_was():
    model = one_node("Resize", ramp(1, 1, 4, 4), None, f32(1, 1, 2, 2), mode="linear")
    assert resamp.fix(model) == model


def test_nodes_in_branches_and_loops():
    model = parsed(
        """g (float[1, 1, h, w] x, bool c) => (float[1, 1, ?, ?] y)
            <float[4] s = {1, 1, 0.7, 0.7}, int64 two = {2}> {
            y = If (c) <
                then_branch = t () => (float[1, 1, ?, ?] a) { a = Resize (x, "", s) },
                else_branch = e () => (float[1, 1, ?, ?] b) {
                    b = Loop (two, "", x) <body = l (int64 i, bool go, float[1, 1, ?, ?] v)
                        => (bool on, float[1, 1, ?, ?] r) {
                        on = Identity (go)  r = Resize <mode = "linear"> (v, "", s) }> }> }"""
    )
    fixed, x = resamp.fix(model), ramp(1, 1, 30, 100)
    onnx.checker.check_model(fixed, full_check=True)
    assert resamp.infer_shapes(fixed).notes == []
    np.testing.assert_array_equal(in_onnxruntime(fixed, x=x, c=np.array(True)), shrunk(x))
    twice = shrunk(shrunk(x, mode="linear"), mode="linear")
    np.testing.assert_allclose(in_onnxruntime(fixed, x=x, c=np.array(False)), twice, atol=1e-2)


@pytest.mark.parametrize("last_scale", [0.35, 2])
def test_each_call_of_a_function_gets_its_own_rewrite(last_scale):
    model = parsed(
        f"""g (float[1, 1, 100, 60] x) => (float[1, 1, ?, ?] y)
            <float[4] s = {{1, 1, 0.7, 0.7}}, float[4] t = {{1, 1, {last_scale}, {last_scale}}}> {{
            a = f.Outer (x, s)  y = f.Scale <how = "nearest"> (a, t) }}
        <domain: "f", opset_import: ["": 20, "f": 1]>
        Outer (v, k) => (r) {{ r = f.Scale (v, k) }}
        <domain: "f", opset_import: ["": 20]>
        Scale <how: string = "linear"> (v, k) => (r) {{
            r = Resize <mode: string = @how> (v, "", k) }}"""
    )
    fixed, x = resamp.fix(model), ramp(1, 1, 100, 60) / 100
    onnx.checker.check_model(fixed, full_check=True)
    assert resamp.infer_shapes(fixed).notes == []
    assert {"Outer", "Scale"} <= {function.name for function in fixed.functions}
    right = shrunk(shrunk(x, mode="linear"), last_scale)
    np.testing.assert_allclose(in_onnxruntime(fixed, x=x), right, atol=1e-4)


def test_a_function_in_the_default_domain_under_its_long_name():
    model = parsed(
        """g (float[1, 1, 100, 60] x) => (float[1, 1, ?, ?] y) <float[4] s = {1, 1, 0.7, 0.7}> {
            y = Shrink2d (x, s) }
        <domain: "ai.onnx", opset_import: ["": 20]>
        Shrink2d (v, k) => (r) { r = Resize <mode = "linear"> (v, "", k) }"""
    )
    fixed, x = resamp.fix(model), ramp(1, 1, 100, 60) / 100
    assert resamp.infer_shapes(fixed).notes == []
    np.testing.assert_allclose(resamp.run(fixed, x)["y"], shrunk(x, mode="linear"), atol=1e-4)


def test_capitals_in_an_attribute():
    x = ramp(1, 1, 2, 2)
    model = one_node("Resize", x, None, f32(1, 1, 2, 2), mode="Linear")
    assert in_onnxruntime(model, x=x) is None
    np.testing.assert_allclose(in_onnxruntime(resamp.fix(model), x=x), shrunk(x, 2, mode="linear"))


def test_a_default_that_a_caller_may_override_is_not_made_a_constant():
    model = parsed(SHRINK.replace("x) =>", "x, float[4] s) =>"))
    with pytest.warns(resamp.ResampWarning, match="'shrink' .* known only at run time"):
        assert resamp.fix(model) == model


def test_shapes_that_fit_only_in_onnxruntime(here):
    text = SHRINK.replace("Neg (b)", "Add (b, z)").replace("x) =>", "x, float[1, 1, 7, 14] z) =>")
    onnx.save(model := parsed(text), "m.onnx")
    assert "add --like onnxruntime" in refusal("fix", "m.onnx", "out.onnx")
    assert resamp_command("fix", "m.onnx", "out.onnx", "--like", "onnxruntime").exit_code == 0
    feeds = {"x": ramp(1, 1, 10, 20), "z": ramp(1, 1, 7, 14)}
    y = resamp.run("out.onnx", feeds)["y"]
    np.testing.assert_allclose(y, resamp.run(model, feeds, like="onnxruntime")["y"], atol=1e-3)


def test_the_command_says_what_it_left_and_its_advice_works(here):
    model = parsed(
        """g (float[1, 1, h, w] x) => (float[1, 1, ?, ?] y) <float[4] wanted = {1, 1, 8, 8}> {
            n = Shape (x)  f = Cast <to = 1> (n)  s = Div (wanted, f)
            [up] y = Resize <mode = "linear"> (x, s) }""",
        opset=10,
    )
    onnx.save(model, "m.onnx")
    result = resamp_command("fix", "m.onnx", "out.onnx")
    assert result.exit_code == 1
    assert "'up' (Resize) is left as it was" in result.stdout and "--input-shape" in result.stdout
    assert "exists" in refusal("fix", "m.onnx", "out.onnx")
    assert "would replace the input" in refusal("fix", "m.onnx", "m.onnx", "--force")
    flags = "--input-shape", "1,1,4,2", "--force", "--json"
    result = resamp_command("fix", "m.onnx", "out.onnx", *flags)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["left"], report["changed"][0]["node"]) == (0, [], "up")
    assert resamp.infer_shapes("out.onnx").inputs["x"].shape == (1, 1, 4, 2)
    x = ramp(1, 1, 4, 2)
    y = in_onnxruntime(onnx.load("out.onnx"), x=x)
    np.testing.assert_allclose(y, resamp.run(model, x)["y"], atol=1e-5)


def test_external_data_is_shared_copied_or_taken_in(here):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x = parsed(SHRINK.replace("Abs (x)", "Mul (x, gain)")), ramp(1, 1, 10, 20)
    model.graph.initializer.append(numpy_helper.from_array(x, "gain"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=99)
    (here / "far").mkdir()
    right = -shrunk(x * x, mode="linear")
    for out in ("near.onnx", "far/out.onnx"):
        assert resamp_command("fix", "m.onnx", out).exit_code == 0
        [gain] = onnx.load(out, load_external_data=False).graph.initializer
        assert gain.external_data and not gain.raw_data
        [y] = onnxruntime.InferenceSession(out).run(None, {"x": x})
        np.testing.assert_allclose(y, right, rtol=1e-5)
    written = sorted(str(path.relative_to(here).as_posix()) for path in here.rglob("*.*"))
    assert written == ["far/out.onnx", "far/out.onnx.data", "m.onnx", "near.onnx"]
    assert "would replace the input" in refusal("fix", "m.onnx", "weights", "--force")
    np.testing.assert_allclose(in_onnxruntime(resamp.fix("m.onnx"), x=x), right, rtol=1e-5)
