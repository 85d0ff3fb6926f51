"""RoiAlign and DeformConv against plain loops, and the operators that must not loop themselves."""

import itertools
import math
import sys

import mpmath
import numpy as np
import pytest

import resamp
from graph.building import f32, i64, in_onnxruntime, one_node, ramp
from graph.forms import FORMS, Draw


def bilinear(picture, point):
    """Of [C, *spatial], which is 0 beyond its edges."""
    total = np.zeros(len(picture))
    for corner in itertools.product(*((math.floor(p), math.floor(p) + 1) for p in point)):
        if all(0 <= k < n for k, n in zip(corner, picture.shape[1:], strict=True)):
            total += picture[:, *corner] * np.prod(1 - np.abs(np.subtract(point, corner)))
    return total


@pytest.mark.parametrize("seed", range(12))
def test_deform_conv_in_one_to_three_dimensions(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    groups, offset_groups = (int(n) for n in rng.choice([1, 2, 4], 2))
    kernel, strides, dilations = rng.integers(1, 3, (3, rank))
    pads, spans = rng.integers(0, 2, (2, rank)), (kernel - 1) * dilations + 1
    lengths = spans + rng.integers(0, 3, rank)
    out, taps = tuple((lengths + pads.sum(0) - spans) // strides + 1), tuple(kernel)
    x, w = rng.standard_normal((2, 4, *lengths)), rng.standard_normal((4, 4 // groups, *taps))
    offsets = rng.uniform(-2, 2, (2, offset_groups, *taps, rank, *out))
    mask, bias = rng.random((2, offset_groups, *taps, *out)), rng.random(4)

    right = np.zeros((2, 4, *out))
    for n, c, tap, at in itertools.product(range(2), range(4), np.ndindex(taps), np.ndindex(out)):
        shifted_with, (group, within) = c * offset_groups // 4, divmod(c, 4 // groups)
        point = at * strides - pads[0] + tap * dilations + offsets[n, shifted_with, *tap, :, *at]
        sample = bilinear(x[n], point)[c] * mask[n, shifted_with, *tap, *at]
        made = slice(group * 4 // groups, (group + 1) * 4 // groups)
        right[n, made, *at] += w[made, within, *tap] * sample
    right += bias.reshape(-1, *[1] * rank)

    inputs = w, offsets.reshape(2, -1, *out), bias, mask.reshape(2, -1, *out)
    windows = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    attributes = {name: value.tolist() for name, value in windows.items()}
    model = one_node(
        "DeformConv", x, *inputs, group=groups, offset_group=offset_groups, **attributes
    )
    np.testing.assert_allclose(resamp.run(model, x)["y"], right, atol=1e-10)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_of_many_boxes_in_many_blocks(mode, sampling_ratio):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 40, 25, 31), "f4")
    boxes = np.sort(rng.uniform(-12, 140, (300, 2, 2)), axis=1).reshape(-1, 4).astype("f4")
    boxes[0] = 8
    given = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.25}
    given |= {"output_height": 7, "output_width": 5}
    model = one_node("RoiAlign", x, boxes, rng.integers(0, 3, 300), opset=16, **given)
    y = resamp.run(model, x, threads=2)["y"]
    np.testing.assert_allclose(y, in_onnxruntime(model, x=x), atol=5e-5)
    np.testing.assert_array_equal(y, resamp.run(model, x, threads=1)["y"])


X, BOX, W, OFFSETS = ramp(1, 2, 4, 4), f32(0, 0, 2, 2)[None], ramp(1, 2, 1, 1), ramp(1, 2, 4, 4)


@pytest.mark.parametrize(
    "op, inputs, attributes, cause",
    [
        ("RoiAlign", [BOX, i64(0)], {"mode": "mean"}, "unknown mode 'mean'"),
        ("RoiAlign", [BOX, i64(0)], {"coordinate_transformation_mode": "a"}, "use one of half_"),
        ("RoiAlign", [BOX, i64(0)], {"output_width": 0}, "output_width must be 1 or more"),
        ("RoiAlign", [BOX, i64(0)], {"sampling_ratio": -1}, "sampling_ratio must be 0 or more"),
        ("RoiAlign", [BOX, i64(0)], {"spatial_scale": math.nan}, "must be finite"),
        ("RoiAlign", [BOX, i64(1)], {}, "batch index 1 is outside a batch of 1"),
        ("RoiAlign", [BOX, i64(-1)], {}, "batch index -1"),
        ("RoiAlign", [BOX * np.nan, i64(0)], {}, "NaN or infinite"),
        ("RoiAlign", [BOX * 1e9, i64(0)], {}, "over 1024 samples"),
        ("DeformConv", [W, OFFSETS], {"offset_group": 0}, "offset_group must be 1 or more"),
        ("DeformConv", [W, OFFSETS], {"offset_group": 3}, "offset_group"),
        ("DeformConv", [W, OFFSETS[..., 1:]], {}, "offset|dimension"),
        ("DeformConv", [W, OFFSETS, None, OFFSETS], {}, "mask|dimension"),
    ],
)
def test_bad_attributes_and_indices_are_refused_by_name(op, inputs, attributes, cause):
    with pytest.raises(resamp.ResampError, match=f"node 'it' .*({cause})"):
        resamp.run(one_node(op, X, *inputs, **attributes), X)


@pytest.mark.parametrize("dtype, bound", [("f4", 2e-7), ("f8", 5e-16)])
def test_erf_has_all_the_digits_of_its_type(dtype, bound):
    rng = np.random.default_rng(0)
    specials = [0, np.inf, -np.inf, np.nan, 1e30]
    x = np.r_[rng.uniform(-7, 7, 70_000), 10 ** rng.uniform(-30, 0, 999), specials].astype(dtype)
    right = [float(mpmath.erf(value)) for value in x.tolist()]  # C libraries' erf is less exact.
    np.testing.assert_allclose(resamp.run(one_node("Erf", x), x)["y"], right, rtol=bound)


def lines_run(model, x):
    loaded, count = resamp.load_model(model, threads=1), itertools.count()
    loaded.run(x)

    def trace(*event):
        next(count)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        loaded.run(x)
    finally:
        sys.settrace(before)
    return next(count)


@pytest.mark.parametrize(
    "op", [op for op in FORMS if op.startswith(("Scatter", "Gather", "Unique", "Erf", "Gelu"))]
)
def test_python_does_not_loop_over_elements(op):
    for seed in range(0, 12, 3):
        draw = Draw(op, 10 if op == "Scatter" else 20, 2, seed)
        draw.shape = (2, 8, 32, 32)
        assert lines_run(*draw.node()) < 1500, str(draw)
