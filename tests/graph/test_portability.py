"""Each note says what onnxruntime really does, and the portable way really is portable."""

import itertools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import resamp
from graph.building import f32, i64, in_onnxruntime, one_node, parsed, ramp
from versions import needs

pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")


def note(model):
    [text] = resamp.infer_shapes(model).notes
    assert text.startswith("node 'it'") and "Portable: " in text
    return text


def both(model, x, **options):
    return resamp.run(model, x, **options)["y"], in_onnxruntime(model, x=x)


def assert_portable(model, x, atol=1e-4):
    assert resamp.infer_shapes(model).notes == []
    np.testing.assert_allclose(*both(model, x), atol=atol)


def test_a_scale_of_0_7():
    x = ramp(2, 10)
    model = one_node("Resize", x, None, f32(1, 0.7), mode="linear")
    assert "length 10 × 0.7 gives 6 by the exact rule and 7 in onnxruntime" in note(model)
    assert [y.shape for y in both(model, x)] == [(2, 6), (2, 7)]
    np.testing.assert_allclose(*both(model, x, like="onnxruntime"), atol=1e-4)
    assert_portable(one_node("Resize", x, None, None, i64(2, 7), mode="linear"), x)
    exact = resamp.run(model, x)["y"]
    np.testing.assert_allclose(in_onnxruntime(model, x=x)[:, :6], exact, atol=1e-4)  # the advice
    sized = one_node("Resize", x, None, None, i64(2, 6), mode="linear")
    assert np.abs(resamp.run(sized, x)["y"] - exact).min() > 0.1


def test_an_ordinary_model_from_torch_has_no_note():
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    linear = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
    for scale, attributes in itertools.product((0.25, 0.5, 2, 4), (nearest, linear)):
        scales, shape = f32(1, 1, scale, scale), ["n", 3, "h", "w"]
        model = one_node("Resize", ramp(1), None, scales, shape=shape, **attributes)
        model.producer_name = "pytorch"
        assert resamp.infer_shapes(model).notes == []


def test_a_symbolic_length_gets_a_true_example():
    model = one_node("Resize", ramp(1), None, f32(1, 0.7), mode="linear", shape=["n", "w"])
    length, ours, theirs = map(
        int, re.search(r"(\d+) × 0.7 gives (\d+) \D+(\d+)", note(model)).groups()
    )
    assert [y.shape[1] for y in both(model, ramp(1, length))] == [ours, theirs]
    assert_portable(one_node("Resize", ramp(1), None, f32(1, 2), shape=["n", "w"]), ramp(2, 5))


def test_a_run_warns_once_when_a_length_depends_on_the_runtime():
    model = one_node("Resize", ramp(1), None, "scales", shape=["w"])
    loaded = resamp.load_model(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaded.run({"x": ramp(11), "scales": [0.7]})
        resamp.run(model, {"x": ramp(10), "scales": [0.7]}, like="onnxruntime")
        assert not caught
        for length in (10, 20):
            loaded.run({"x": ramp(length), "scales": [0.7]})
    [warning] = caught
    assert re.search("gives 6 .* 7 in onnxruntime; `like='onnxruntime'`", str(warning.message))


def test_a_policys_length():
    x = ramp(6, 27)
    policy = {"keep_aspect_ratio_policy": "not_larger", "mode": "linear"}
    model = one_node("Resize", x, None, None, i64(7, 99), **policy)
    assert "gives 32 by the exact rule and 31 in onnxruntime" in note(model)
    assert [y.shape for y in both(model, x)] == [(7, 32), (7, 31)]
    assert resamp.run(model, x, like="onnxruntime")["y"].shape == (7, 31)


def test_negative_axes_with_a_policy():
    x = ramp(1, 1, 6, 12)
    given = {"keep_aspect_ratio_policy": "not_larger", "mode": "linear"}
    model = one_node("Resize", x, None, None, i64(3, 9), axes=[-2, -1], **given)
    assert "negative axes" in note(model)
    assert [y.shape for y in both(model, x)] == [(1, 1, 3, 6), x.shape]
    assert_portable(one_node("Resize", x, None, None, i64(3, 9), axes=[2, 3], **given), x)


def test_nearest_ties():
    x = ramp(14)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = one_node("Resize", x, None, None, i64(2), **floor)
    assert "output 1 takes input 7 by the exact rule and 6 in onnxruntime" in note(model)
    assert [y.tolist() for y in both(model, x)] == [[0, 7], [0, 6]]
    assert resamp.run(model, x, like="onnxruntime")["y"].tolist() == [0, 6]
    assert_portable(one_node("Gather", x, i64(0, 7)), x)


def test_ties_are_found_behind_computed_sizes_with_a_symbolic_batch():
    model = parsed(
        """g (float[n, 14] x) => (float[n, 2] y) <int64[1] two = {2}> {
            batch = Shape <end = 1> (x)  sizes = Concat <axis = 0> (batch, two)
            [it] y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
                (x, "", "", sizes) }"""
    )
    assert "nearest ties on axis 1, 14 → 2" in note(model)


def test_nearest_has_a_note_exactly_when_onnxruntime_differs():
    rng, noted = np.random.default_rng(0), 0
    for _ in range(250):
        x = ramp(int(rng.integers(2, 60)))
        scale = f32(rng.integers(5, 30) / 10)
        if rng.random() < 0.2:
            model = one_node("Resize", x, scale, opset=10)
        else:
            model = one_node(
                "Resize",
                x,
                *((None, scale) if rng.random() < 0.5 else (None, None, rng.integers(1, 60, 1))),
                nearest_mode=str(rng.choice(["floor", "ceil", "round_prefer_floor"])),
                coordinate_transformation_mode=str(rng.choice(["asymmetric", "half_pixel"])),
            )
        notes = [text for text in resamp.infer_shapes(model).notes if "opset 10" not in text]
        ours, theirs = both(model, x)
        assert bool(notes) != np.array_equal(ours, theirs), (onnx.printer.to_text(model), notes)
        np.testing.assert_array_equal(resamp.run(model, x, like="onnxruntime")["y"], theirs)
        noted += bool(notes)
    assert 20 < noted < 200


def test_an_axis_that_keeps_its_length():
    x = ramp(1, 4)
    model = one_node("Resize", x, None, f32(1, 1.2), mode="linear")
    assert "onnxruntime copies it" in note(model)
    ours, theirs = both(model, x)
    assert np.array_equal(theirs, x) and not np.allclose(ours, x)
    np.testing.assert_array_equal(resamp.run(model, x, like="onnxruntime")["y"], x)


def test_integers_are_truncated():
    x = np.array([[0, 1]], np.uint8)
    corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model = one_node("Resize", x, None, None, i64(1, 6), **corners)
    assert "truncates uint8" in note(model)
    assert [y[0].tolist() for y in both(model, x)] == [[0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1]]
    through_float = parsed(
        """g (uint8[1, 2] x) => (uint8[1, 6] y)
            <int64[2] n = {1, 6}, float low = {0}, float high = {255}> {
            a = Cast <to = 1> (x)
            b = Resize <mode = "linear", coordinate_transformation_mode = "align_corners">
                (a, "", "", n)
            c = Round (b)  d = Clip (c, low, high)  y = Cast <to = 2> (d) }"""
    )
    assert_portable(through_float, x, atol=0)


def test_antialiased_integers_are_rounded_after_each_axis():
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 20, 20), np.uint8)
    model = one_node("Resize", x, None, f32(1, 1, 0.75, 0.75), mode="linear", antialias=1)
    assert "after each axis" in note(model)
    assert not np.array_equal(*both(model, x))


@pytest.mark.parametrize("opset", [6, 13])
def test_a_nan_bound(opset):
    x, nan = f32(-2, 3), np.float32("nan")
    if opset == 6:
        model = one_node("Clip", x, opset=6, min=0.0, max=float(nan))
    else:
        model = one_node("Clip", x, np.float32(0), nan, opset=13)
    ours, theirs = both(model, x)
    assert ours.tolist() == [0, 3]
    assert "max is NaN" in note(model)
    assert ("onnxruntime refuses" in note(model)) == (theirs is None) == (opset == 6)
    assert theirs is None or theirs.tolist() == [0, 3]
    assert np.isnan(ReferenceEvaluator(model).run(None, {"x": x})[0]).all()
    assert_portable(one_node("Clip", x, np.float32(0)), x)


def test_an_omitted_bound_turns_infinity_finite_in_onnxruntime():
    x = f32(np.inf)
    ours, theirs = both(one_node("Clip", x, np.float32(0)), x)
    assert ours == np.inf and theirs == np.finfo(np.float32).max


@needs("onnx", "1.24")
def test_opset_10():
    x = f32(1, 2, 3, 4)
    model = one_node("Resize", x, f32(0.6), opset=10)
    assert "gives [1, 3] before it and [1, 2] after" in note(model)
    ours, theirs = both(model, x)
    assert ours.tolist() == theirs.tolist() == [1, 3]
    converted = onnx.version_converter.convert_version(model, 13)
    assert in_onnxruntime(converted, x=x).tolist() == [1, 2]
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        ReferenceEvaluator(model).run(None, {"x": x})
    explicit = {"nearest_mode": "ceil", "coordinate_transformation_mode": "asymmetric"}
    portable = one_node("Resize", x, None, f32(0.6), **explicit)
    np.testing.assert_allclose(in_onnxruntime(portable, x=x), ours, atol=1e-5)


def test_cubic_with_border_padding():
    x, grid = f32(1, 2, 4, 8).reshape(1, 1, 1, 4), f32(1.2, 0).reshape(1, 1, 1, 2)
    border = {"mode": "cubic", "padding_mode": "border", "align_corners": 1}
    model = one_node("GridSample", x, grid, **border)
    assert "gives 8.441, and 8 there" in note(model)
    assert [y.item() for y in both(model, x)] == pytest.approx([8.441, 8.441], abs=1e-3)
    assert ReferenceEvaluator(model).run(None, {"x": x})[0].item() == pytest.approx(8)
    clipped = np.random.default_rng(0).uniform(-2, 2, (1, 5, 5, 2)).astype(np.float32).clip(-1, 1)
    for corners in (0, 1):
        x = ramp(1, 1, 3, 4) ** 2
        model = one_node("GridSample", x, clipped, **border | {"align_corners": corners})
        for y in both(model, x):
            np.testing.assert_allclose(
                y, ReferenceEvaluator(model).run(None, {"x": x})[0], atol=1e-3
            )


def test_3d_cubic():
    x = ramp(1, 1, 3, 4, 5)
    for model in (
        one_node("GridSample", x, np.zeros((1, 1, 2, 2, 3), np.float32), mode="cubic"),
        one_node("Resize", x, None, f32(1, 1, 2, 2, 2), mode="cubic"),
    ):
        assert re.search("refuses? 3-D cubic", note(model))
        ours, theirs = both(model, x)
        assert ours.ndim == 5 and theirs is None


def models_that_may_be_refused():
    for rank, mode, antialias, scale in itertools.product(
        range(1, 6), ("linear", "cubic"), (0, 1), (0.5, 2)
    ):
        for scales in itertools.product((1, scale), repeat=rank):
            x = ramp(*[2] * rank)
            yield x, one_node("Resize", x, None, f32(*scales), mode=mode, antialias=antialias)
    grid = np.zeros((1, 1, 1, 2), np.float32)
    for dtype in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "f2", "f4", "f8"):
        x = ramp(1, 1, 2, 2, dtype=dtype)
        for mode in ("nearest", "linear", "cubic"):
            yield x, one_node("Resize", x, None, f32(1, 1, 2, 2), mode=mode)
        yield x, one_node("Clip", x, np.ones((), dtype))
        yield x, one_node("GridSample", x, grid.astype(dtype if dtype[0] == "f" else "f4"))
    x = ramp(2, 2)
    yield x, one_node("Resize", x, None, f32(2, 2), mode="linear", exclude_outside=1)
    yield x, one_node("Clip", x, opset=6, min=2.0, max=1.0)
    yield ramp(1, 1, 2), one_node("GridSample", ramp(1, 1, 2), ramp(1, 1, 1))


def test_a_note_says_that_onnxruntime_refuses_exactly_when_it_does():
    wrong = []
    for x, model in models_that_may_be_refused():
        notes = " ".join(resamp.infer_shapes(model).notes)
        if bool(re.search("onnxruntime (refuses|has no)", notes)) != (
            in_onnxruntime(model, x=x) is None
        ):
            wrong.append((onnx.printer.to_text(model.graph), notes))
    assert not wrong
