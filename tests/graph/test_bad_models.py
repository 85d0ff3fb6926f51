"""Whatever cannot run is refused before the work, by node, with exit 2 and no traceback."""

import json
import re
import warnings

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format

import resamp
from graph.building import EXAMPLES, f32, i64, loop, one_node, parsed, ramp, refusal, resamp_command
from systems import IS_POSIX

X = ramp(2, 4)
GOOD = 'g (float[2] x) => (float[4] y) <float[1] s = {2}> { y = Resize (x, "", s) }'
NAN, INF = float("nan"), float("inf")
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}

RESIZE_ERRORS = [
    ((None, f32(1, 2), i64(2, 8)), {}, "both scales and sizes"),
    ((None, f32(1, 2)[None]), {}, "scales must be 1-D"),
    ((None, None, np.int64(3)), {}, "sizes must be 1-D"),
    ((f32(0, 0, 1, 1).reshape(2, 2), f32(1, 2)), CROP, "roi must be 1-D"),
    ((None, f32(1, 1, 2)), {}, "3 numbers for 2 axes"),
    ((None, None, i64(2, 2)), {"axes": [1]}, "2 numbers for 1 axes"),
    ((f32(0, 1), f32(1, 2)), CROP, "roi has 2 numbers"),
    ((None, f32(1, NAN)), {}, "finite"),
    ((None, f32(1, INF)), {}, "finite"),
    ((None, f32(1, 0)), {}, "above 0"),
    ((None, f32(1, -2)), {}, "above 0"),
    ((None, f32(1, 1e30)), {}, "overflows int64"),
    ((None, f32(1, 2)), {"keep_aspect_ratio_policy": "not_larger"}, "needs sizes"),
    ((None, f32(1, 2)), {"mode": "bilinear"}, "unknown mode 'bilinear'"),
    ((None, f32(1, 2)), {"nearest_mode": "up"}, "unknown nearest_mode"),
    ((None, f32(1, 2)), {"antialias": 1}, "antialias does not apply to nearest"),
    ((None, f32(1, 2)), {"axes": [1, -1]}, "an axis twice"),
    ((None, f32(2)), {"axes": [2]}, "out of range"),
]


@pytest.mark.parametrize(("others", "attributes", "message"), RESIZE_ERRORS)
def test_resizes_errors_in_inference_at_load_and_at_run_time(others, attributes, message):
    model = one_node("Resize", X, *others, **attributes)
    for attempt in (resamp.infer_shapes, resamp.load_model):
        with pytest.raises(resamp.ResampError, match=f"node 'it' .Resize.: .*{message}"):
            attempt(model)
    given = {
        n: v for n, v in zip(("roi", "scales", "sizes"), others, strict=False) if v is not None
    }
    late = one_node(
        "Resize", X, *(n if n in given else None for n in ("roi", "scales", "sizes")), **attributes
    )
    with pytest.raises(resamp.ResampError, match=f"node 'it' .Resize.: .*{message}"):
        resamp.load_model(late).run({"x": X, **given})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_node("Resise", X), "'Resise' is unknown: did you mean Resize"),
        (one_node("Warp", X, domain="com.example"), "domain 'com.example' is unknown"),
        (one_node("Relu", X, opset=99), "opset 99 is unknown"),
        (one_node("Relu", X, opset=0), "opset 0 is unknown"),
        (one_node("GridSample", X, X, opset=13), "needs opset 16"),
        (one_node("Upsample", X, f32(1, 2), opset=13), "from 10 on it is Resize"),
        (one_node("Upsample", X, opset=7), "attribute scales is missing"),
        (one_node("Resize", X, None, f32(1, 2), mode=1), "mode is INT, not STRING"),
        (one_node("Resize", X, None, i64(1, 2)), "scales is int64.*must be float32"),
        (one_node("Resize", X, None, None, f32(1, 2)), "sizes is float32.*must be int64"),
        (one_node("Resize", X > 0, None, f32(1, 2), mode="linear"), "cannot blend bool"),
        (one_node("Clip", X, np.float64(0)), "min is float64, but input is float32"),
        (one_node("Clip", X, f32(0, 1)), "min must be one number"),
        (one_node("Clip", X, X, X, X), "at most 3"),
        (one_node("GridSample", X), "input grid is missing"),
        (one_node("GridSample", ramp(1, 1, 2, 2), ramp(1, 2, 2, 3)), "last of length 2"),
        (one_node("GridSample", ramp(1, 1, 2, 2), ramp(2, 2, 2, 2)), "batch lengths"),
        (one_node("GridSample", X, X, padding_mode="wrap"), "unknown padding_mode"),
        (one_node("AffineGrid", ramp(1, 2, 3), i64(1, 1, 2, 2, 2)), r"needs \[N, 3, 4\]"),
        (one_node("Add", X, i64(1)), r"cannot take float32 \[2, 4\], int64"),
        (one_node("Add", X, f32(1, 2, 3)), "cannot take"),
        (one_node("Multinomial", X), "no reference implementation"),
        (parsed("g (float[2] x) => (float[2] y) { y = Add (x, z) }"), "input 'z' is missing"),
        (parsed("g (float[2] x) => (float[2] y) { z = Neg (x) }"), "output 'y'"),
        (parsed("g (float[2] x) => (float[2] y) { y = Neg (x) y = Abs (x) }"), "already has"),
        (
            parsed("g (float[2] x) => (float[2] y) { y = Neg (a) a = Add (x, b) b = Neg (a) }"),
            "cycle 'a' -> 'b' -> 'a'",
        ),
        (
            parsed(
                """g (float[2] x) => (float[2] y) { y = f.Again (x) }
                <domain: "f", opset_import: ["": 20, "f": 1]> Again (x) => (y)
                    { y = f.Again (x) }"""
            ),
            "calls itself",
        ),
        (
            parsed(
                """g (bool c) => (bool y) { y = If (c) <then_branch = a () => (bool r)
                    { r = Not (y) },
                    else_branch = b () => (bool r) { r = Not (c) }> }"""
            ),
            "cycle",
        ),
    ],
)
def test_a_bad_model_is_refused(model, message, here):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.load_model(model)
    onnx.save(model, "bad.onnx")
    assert len(refusal("run", "bad.onnx", "-i", "1,2", "-o", "y.npy").splitlines()) == 1
    assert not (here / "y.npy").exists()


def test_one_message_lists_every_problem_before_any_work(monkeypatch, here):
    monkeypatch.setattr("resamp.steps.arrays.ArrayResize.run", None)
    model = parsed(
        """g (float[2] x, bool c) => (float[?] y) <float[1] s = {2}, float[1] bad = {-1}> {
            [fine] a = Resize (x, "", s)  [first] b = Blur (a)
            [second] d = Resize <mode = "area"> (b, "", s)  [third] e = Resize (d, "", bad)
            [choice] y = If (c) <then_branch = t () => (float[?] r) { [fourth] r = Add (e, lost) },
                                 else_branch = u () => (float[?] r) { r = Neg (e) }> }"""
    )
    onnx.save(model, "bad.onnx")
    for command in ("run", "info"):
        head, *lines = refusal(command, "bad.onnx").splitlines()
        assert "4 problems" in head
        assert {line.split("'")[1] for line in lines} == {"first", "second", "third", "fourth"}


def test_what_the_inputs_rule_out_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("resamp.steps.arrays.ArrayResize.run", None)
    model = parsed(
        """g (float[n] x) => (float[?] y) <float[1] s = {2}, float[3] k = {1, 2, 3}>
        { a = Resize (x, "", s)  [late] y = Add (a, k) }"""
    )
    with pytest.raises(resamp.ResampError, match=r"'late' .Add.: it cannot take float32 \[4\]"):
        resamp.run(model, ramp(2))


def test_a_failure_in_a_reference_operator_names_its_node():
    model = one_node("Gather", X, "sizes")
    with pytest.raises(resamp.ResampError, match=r"node 'it' .Gather.: .*out of bounds"):
        resamp.load_model(model).run({"x": X, "sizes": i64(7)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input 'x' is missing"),
        ({"x": ramp(2), "z": 1}, "no input 'z'"),
        ({"x": np.zeros(2)}, "is float64, but the model takes float32"),
        ({"x": ramp(3)}, r"has shape \[3\], but the model takes \[2\]"),
        ({"x": None}, "must be an array"),
        ({"x": "text"}, "takes float32, not string"),
        ({"x": np.ma.array(ramp(2))}, "masked"),
    ],
)
def test_a_missing_or_mistyped_input(inputs, message):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.load_model(parsed(GOOD)).run(inputs)


def test_a_file_cut_anywhere_is_refused(here):
    content = (EXAMPLES / "warp3d.onnx").read_bytes()
    for length in range(len(content)):
        (here / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(resamp.ResampError):
            resamp.load_model("cut.onnx")
    (here / "empty.onnx").touch()
    assert "is empty" in refusal("run", "empty.onnx") and "is empty" in refusal(
        "info", "empty.onnx"
    )
    assert re.search("No such file|not found|cannot find", refusal("run", "absent.onnx"))
    assert "is a folder" in refusal("run", here)
    assert "not an ONNX model" in refusal("run", EXAMPLES / "photo.jpg")


def test_damaged_bytes_give_a_refusal_or_a_model(here):
    rng, content = np.random.default_rng(0), (EXAMPLES / "preprocess.onnx").read_bytes()
    refused = 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        (here / "damaged.onnx").write_bytes(damaged)
        try:
            with warnings.catch_warnings(action="ignore", category=resamp.ResampWarning):
                resamp.infer_shapes("damaged.onnx")
                resamp.load_model("damaged.onnx")
        except resamp.ResampError:
            refused += 1
    assert 200 < refused < 400


@pytest.mark.parametrize(
    "form", [onnx.printer.to_text, text_format.MessageToString, json_format.MessageToJson]
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n\n" + text.replace("\n ", "\n\xa0")).encode(),
    ],
)
def test_text_forms_are_recognised_by_content(form, saved, here):
    (here / "model.txt").write_bytes(content := saved(form(parsed(GOOD))))
    assert resamp.run("model.txt", ramp(2))["y"].tolist() == [0, 0, 1, 1]
    assert json.loads(resamp_command("info", "model.txt", "--json").stdout)["outputs"][0][
        "shape"
    ] == [4]
    (here / "model.txt").write_bytes(content[: len(content) // 4 * 2])
    assert len(refusal("run", "model.txt").splitlines()) == 1


@pytest.fixture
def external(here):
    """A model in a folder of its own, and a function that points its data elsewhere."""
    (here / "model").mkdir()
    model = one_node("Add", f32(1, 1), f32(10, 20))
    path = here / "model" / "add.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data.bin", size_threshold=0)
    (here / "outside.bin").write_bytes(f32(7, 7).tobytes())

    def with_entry(**entries):
        for entry in model.graph.initializer[0].external_data:
            entry.value = str(entries.get(entry.key, entry.value))
        path.write_bytes(model.SerializeToString())
        return path

    return with_entry


def test_external_data_is_read_from_the_models_folder(external):
    assert resamp.run(external(), f32(1, 1))["y"].tolist() == [11, 21]
    with pytest.raises(resamp.ResampError, match="pass the model's path"):
        resamp.load_model(onnx.load(external(), load_external_data=False))


def test_external_data_outside_the_folder_is_refused(external, here):
    locations = ["../outside.bin", "..\\outside.bin", here / "outside.bin"]
    if IS_POSIX:
        (here / "model" / "link.bin").symlink_to(here / "outside.bin")
        locations.append("link.bin")
    for location in locations:
        for command in ("run", "info"):
            assert "outside the model's folder" in refusal(command, external(location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "is missing"),
        ({"offset": 4}, "cut short"),
        ({"offset": "x"}, "not understood"),
        ({"length": 4}, "not float32 of shape"),
        ({"length": 10**12}, "where its shape takes 8"),
    ],
)
def test_faulty_external_data(external, entries, message):
    assert message in refusal("run", external(**entries))


@pytest.mark.parametrize(
    ("op", "x", "numbers"),
    [
        ("Resize", X, i64(10**6, 10**6)),
        ("AffineGrid", ramp(1, 2, 3), i64(1, 1, 10**6, 10**6)),
        ("Expand", f32(1), i64(10**6, 10**6)),
        ("Tile", X, i64(10**6, 10**6)),
        ("Pad", X, i64(0, 0, 10**6, 10**6)),
    ],
)
def test_a_huge_tensor_is_refused_before_it_is_allocated(op, x, numbers):
    skipped = [None, None] if op == "Resize" else []
    constant = one_node(op, x, *skipped, numbers)
    with pytest.raises(resamp.ResampError, match=r"limit of 8 GiB: `unlimited=True`"):
        resamp.load_model(constant)
    assert "limit of 8 GiB" in resamp.infer_shapes(constant).notes[0]
    late = one_node(op, x, *skipped, "sizes")
    with pytest.raises(resamp.ResampError, match="limit of 8 GiB"):
        resamp.load_model(late).run({"x": x, "sizes": numbers})
    with pytest.raises(resamp.ResampError, match="machine"):
        resamp.load_model(late, unlimited=True).run({"x": x, "sizes": numbers})


def test_a_huge_broadcast_is_refused():
    model = parsed("g (float[n, 1] a, float[m] b) => (float[n, m] y) { y = Add (a, b) }")
    with pytest.raises(resamp.ResampError, match="limit of 8 GiB"):
        resamp.load_model(model).run({"a": ramp(10**5, 1), "b": ramp(10**5)})


def nested_calls(depth, calls_each):
    def function(level):
        callee = f"f.F{level + 1}" if level < depth else "Neg"
        chain = " ".join(f"v{k + 1} = {callee} (v{k})" for k in range(calls_each))
        header = '<domain: "f", opset_import: ["": 20, "f": 1]>'
        return f"{header} F{level} (v0) => (v{calls_each}) {{ {chain} }}"

    functions = " ".join(map(function, range(1, depth + 1)))
    return parsed(f"g (float[1] x) => (float[1] y) {{ y = f.F1 (x) }} {functions}")


def test_the_limit_on_nesting(here):
    assert resamp.run(nested_calls(24, 1), f32(1))["y"].tolist() == [-1]
    onnx.save(nested_calls(25, 1), "deep.onnx")
    assert "limit of 24 deep: --no-limits" in refusal("run", "deep.onnx", "-i", "1")
    assert resamp_command("run", "deep.onnx", "-i", "1", "--no-limits").exit_code == 0
    with pytest.raises(resamp.ResampError, match="too deep"):
        resamp.run(nested_calls(2000, 1), f32(1), unlimited=True)
    (here / "deep.onnxtxt").write_text("<ir_version: 9> g (" + "seq(" * 10**5)
    assert "nests brackets" in refusal("run", "deep.onnxtxt")


def test_functions_that_multiply_are_refused_without_being_written_out():
    with pytest.raises(resamp.ResampError, match="limit of 100,000 nodes"):
        resamp.load_model(nested_calls(20, 10))


def test_a_loop_known_to_be_too_long_is_refused_at_once():
    with pytest.raises(resamp.ResampError, match="limit of 100,000 trips"):
        resamp.load_model(loop(10**12))
    with pytest.raises(resamp.ResampError, match="never ends"):
        resamp.load_model(loop(None))
