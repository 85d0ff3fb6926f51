"""Each opset's own attributes and defaults, and the ways in which small inputs arrive."""

import numpy as np
import onnx
import pytest

import oracle
import resamp
from graph.building import f32, i64, in_onnxruntime, one_node, parsed, ramp

NEWEST = onnx.defs.onnx_opset_version()
EMPTY = f32()


def output(model, x, **others):
    return resamp.run(model, {"x": x, **others})["y"]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample_is_asymmetric_and_floors(mode):
    x, scales = ramp(1, 1, 3, 4), f32(1, 1, 2.5, 1.75)
    expected = oracle.resize(
        x,
        scales=scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    for model in (
        one_node("Upsample", x, opset=7, scales=scales.tolist(), mode=mode),
        one_node("Upsample", x, scales, opset=9, mode=mode),
        one_node("Resize", x, scales, opset=10, mode=mode),
    ):
        np.testing.assert_allclose(output(model, x), expected, atol=1e-5)
        np.testing.assert_allclose(in_onnxruntime(model, x=x), expected, atol=1e-5)


def test_upsample_refuses_to_shrink():
    x = ramp(4)
    with pytest.raises(resamp.ResampError, match="1 or more"):
        resamp.load_model(one_node("Upsample", x, opset=7, scales=[0.5]))
    loaded = resamp.load_model(one_node("Upsample", x, "scales", opset=9))
    with pytest.raises(resamp.ResampError, match="1 or more"):
        loaded.run({"x": x, "scales": f32(0.5)})


def test_resize_10_rounds_up_on_an_axis_that_shrinks():
    x = f32(1, 2, 3, 4)
    assert output(one_node("Resize", x, f32(0.6), opset=10), x).tolist() == [1, 3]


@pytest.mark.parametrize("like", [None, "onnxruntime"])
def test_resize_10_rounds_each_axis_its_own_way(like):
    x = ramp(4, 3)
    model = one_node("Resize", x, f32(0.6, 1.5), opset=10)
    y = resamp.run(model, x, like=like)["y"]
    assert y.tolist() == [[0, 0, 1, 2], [6, 6, 7, 8]] == in_onnxruntime(model, x=x).tolist()


def test_resize_11_has_tf_half_pixel_for_nn():
    x = ramp(4)
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    model = one_node("Resize", x, EMPTY, f32(0.5), opset=11, **attributes)
    assert output(model, x).tolist() == [1, 3]


@pytest.mark.parametrize("opset", range(11, NEWEST + 1))
def test_resize_defaults_to_nearest_and_half_pixel(opset):
    x = ramp(9)
    assert output(one_node("Resize", x, None, None, i64(3), opset=opset), x).tolist() == [1, 4, 7]


@pytest.mark.parametrize(
    ("opset", "attributes", "message"),
    [
        (10, {"mode": "cubic"}, "unknown mode 'cubic' at opset 10"),
        (10, {"nearest_mode": "floor"}, "no attribute 'nearest_mode'"),
        (13, {"antialias": 1}, "no attribute 'antialias'"),
        (17, {"axes": [0]}, "no attribute 'axes'"),
        (13, {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}, "at opset 13"),
        (18, {"coordinate_transformation_mode": "half_pixel_symmetric"}, "at opset 18"),
        (19, {"mode": "label"}, "unknown mode 'label'"),
    ],
)
def test_resize_has_only_its_own_opsets_attributes(opset, attributes, message):
    others = [f32(2)] if opset == 10 else [None, f32(2)]
    with pytest.raises(resamp.ResampError, match=message):
        resamp.load_model(one_node("Resize", ramp(4), *others, opset=opset, **attributes))


@pytest.mark.parametrize(
    ("opset", "name", "mode"),
    [
        (16, None, "linear"),
        (16, "bilinear", "linear"),
        (19, "bicubic", "cubic"),
        (16, "nearest", "nearest"),
        (20, None, "linear"),
        (20, "cubic", "cubic"),
        (NEWEST, "linear", "linear"),
    ],
)
def test_grid_sample_mode_names(opset, name, mode):
    x = ramp(1, 2, 4, 6)
    grid = np.random.default_rng(0).uniform(-1.2, 1.2, (1, 3, 5, 2)).astype(np.float32)
    y = output(one_node("GridSample", x, grid, opset=opset, mode=name), x)
    np.testing.assert_allclose(y, oracle.grid_sample(x, grid, mode), atol=5e-4)


@pytest.mark.parametrize(("opset", "name"), [(16, "linear"), (19, "cubic"), (20, "bilinear")])
def test_grid_sample_refuses_another_opsets_mode_name(opset, name):
    x = ramp(1, 1, 2, 2)
    model = one_node("GridSample", x, ramp(1, 1, 1, 2), opset=opset, mode=name)
    with pytest.raises(resamp.ResampError, match=f"unknown mode '{name}' at opset {opset}"):
        resamp.load_model(model)
    assert in_onnxruntime(model, x=x) is None


def test_an_omitted_clip_bound_is_finite_at_opset_6_only():
    x, most = f32(-np.inf, 1, np.inf), np.finfo(np.float32).max
    assert output(one_node("Clip", x, opset=6), x).tolist() == [-most, 1, most]
    assert output(one_node("Clip", x, opset=10, min=2.0), x).tolist() == [2, 2, most]
    assert output(one_node("Clip", x, opset=11), x).tolist() == [-np.inf, 1, np.inf]
    assert output(one_node("Clip", x, None, np.float32(0)), x).tolist() == [-np.inf, 0, 0]


def test_a_nan_bound_is_no_bound_whether_constant_or_given():
    x, nan = f32(-2, 3, np.nan), np.float32("nan")
    for y in (
        output(one_node("Clip", x, np.float32(0), nan), x),
        output(one_node("Clip", x, np.float32(0), "high"), x, high=nan),
        output(one_node("Clip", x, opset=6, min=0.0, max=float(nan)), x),
    ):
        np.testing.assert_array_equal(y, [0, 3, np.nan])


def test_clip_keeps_large_integers_exact():
    x = i64(2**60, 2**60 + 3)
    assert output(one_node("Clip", x, np.int64(2**60 + 1)), x).tolist() == [2**60 + 1, 2**60 + 3]


def test_empty_names_and_empty_tensors_are_absent():
    x = ramp(2)
    for model in (
        one_node("Resize", x, EMPTY, EMPTY, i64(4), opset=11),
        one_node("Resize", x, None, None, i64(4), opset=11),
        one_node("Resize", x, EMPTY, f32(2), i64()),
        one_node("Resize", x, None, f32(2), None),
    ):
        assert output(model, x).tolist() == [0, 0, 1, 1]
    model = one_node("Resize", x, "roi", "scales", "sizes")
    assert output(model, x, roi=EMPTY, scales=EMPTY, sizes=i64(4)).tolist() == [0, 0, 1, 1]
    assert output(one_node("Clip", x, EMPTY, f32(0.5)), x).tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("inputs", "constants", "nodes"),
    [
        ("", "<float[1] s = {2.5}>", ""),
        ("", "", "s = Constant <value = float[1] {2.5}> ()"),
        ("", "", "s = Constant <value_floats = [2.5]> ()"),
        ("", "<float[1] a = {5}, float[1] b = {2}>", "s = Div (a, b)"),
        (", float[1] s", "", ""),
    ],
)
def test_the_given_scale_enters_the_coordinates_wherever_it_comes_from(inputs, constants, nodes):
    model = parsed(
        f"g (float[3] x{inputs}) => (float[?] y) {constants}"
        f'{{ {nodes} y = Resize <mode = "linear"> (x, "", s) }}'
    )
    y = output(model, ramp(3), **({"s": f32(2.5)} if inputs else {}))
    np.testing.assert_allclose(y, [0, 0.1, 0.5, 0.9, 1.3, 1.7, 2], atol=1e-6)


def test_a_loaded_model_follows_changing_rois_and_scales():
    x = ramp(2, 3, 4, 5)
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    loaded = resamp.load_model(one_node("Resize", x, "roi", "scales", **attributes))
    for start, scales in (
        (0.25, f32(2, 2, 1, 1)),
        (0.5, f32(2, 2, 1, 1)),
        (0.5, f32(1, 0.5, 2, 3)),
    ):
        roi = f32(0, 0, start, 0, 1, 1, 1, 1.25)
        y = loaded.run({"x": x, "roi": roi, "scales": scales})["y"]
        expected = oracle.resize(x, roi=roi, scales=scales, **attributes)
        np.testing.assert_allclose(y, expected, atol=1e-3)


def test_letter_case_is_forgiven_with_a_note():
    x = ramp(2, 2)
    model = one_node("Resize", x, None, f32(1, 2), mode="LINEAR")
    with pytest.warns(resamp.ResampWarning, match="'LINEAR' is read as 'linear'"):
        assert output(model, x)[0].tolist() == [0, 0.25, 0.75, 1]
    assert "'LINEAR' is read as 'linear'" in resamp.infer_shapes(model).notes[0]
    assert in_onnxruntime(model, x=x) is None


def test_nearest_takes_any_type():
    x = np.array(["a", "b"], object)
    assert output(one_node("Resize", x, None, f32(2)), x).tolist() == ["a", "a", "b", "b"]
