"""Convolutions and pooling against ONNX's formulas, written out a window and a tap at a time."""

import math
import threading
import tracemalloc

import numpy as np
import pytest
from onnx import helper

import resamp
from graph.building import f32, in_onnxruntime, one_node, ramp
from graph.forms import Draw
from resamp.graph.operators import convolution, pooling


def output(model, x, **options):
    return resamp.run(model, x, **options)["y"]


def geometry(op, lengths, kernel, given):
    """For each axis: the stride, the dilation, the two pads and the output's length."""
    rank, auto_pad = len(lengths), given.get("auto_pad") or "NOTSET"
    pads = given.get("pads") or [0] * 2 * rank
    for i, n in enumerate(lengths):
        stride, dilation = ((given.get(name) or [1] * rank)[i] for name in ("strides", "dilations"))
        span, low, high = (kernel[i] - 1) * dilation + 1, pads[i], pads[rank + i]
        total = None
        if op == "ConvTranspose":
            whole = stride * (n - 1) + (given.get("output_padding") or [0] * rank)[i] + span
            length = whole - low - high
            if given.get("output_shape") or "SAME" in auto_pad:
                length = given["output_shape"][i] if given.get("output_shape") else n * stride
                total = max(whole - length, 0)
        elif "SAME" in auto_pad:
            length = math.ceil(n / stride)
            total = max((length - 1) * stride + span - n, 0)
        elif auto_pad == "VALID":
            length = math.ceil((n - span + 1) / stride)
        else:
            rounded = math.ceil if given.get("ceil_mode") else math.floor
            length = rounded((n + low + high - span) / stride + 1)
            if given.get("ceil_mode") and (length - 1) * stride >= n + low:
                length -= 1
        if total is not None:
            low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            high = total - low
        yield stride, dilation, low, high, length


def taps(point, kernel, axes):
    for tap in np.ndindex(*kernel):
        yield (
            tap,
            tuple(p * a[0] + k * a[1] - a[2] for p, k, a in zip(point, tap, axes, strict=True)),
        )


def inside(place, lengths):
    return all(0 <= p < n for p, n in zip(place, lengths, strict=True))


def by_the_text(op, inputs, given):
    x = inputs[0].astype(float)
    kernel = inputs[1].shape[2:] if "Conv" in op else given["kernel_shape"]
    axes = list(geometry(op, x.shape[2:], kernel, given))
    lengths = [axis[-1] for axis in axes]
    if "Conv" in op:
        return convolved(op, x, inputs[1].astype(float), inputs[2], given, axes, lengths)
    y = np.zeros([*x.shape[:2], *lengths])
    padded = [n + axis[3] for n, axis in zip(x.shape[2:], axes, strict=True)]
    for point in np.ndindex(*lengths):
        places = [place for _, place in taps(point, kernel, axes)]
        values = np.array([x[..., *place] for place in places if inside(place, x.shape[2:])])
        count = sum(all(np.less(place, padded)) for place in places)
        p = given.get("p") or 2
        y[..., *point] = {
            "MaxPool": values.max(0),
            "AveragePool": values.sum(0)
            / (count if given.get("count_include_pad") else len(values)),
            "LpPool": (abs(values) ** p).sum(0) ** (1 / p),
        }[op]
    return y


def convolved(op, x, w, bias, given, axes, lengths):
    blocks = np.split(w, given.get("group") or 1)
    dense = np.zeros((len(w), w.shape[1] * len(blocks), *w.shape[2:]))
    for g, block in enumerate(blocks):
        m, c = block.shape[:2]
        dense[g * m : (g + 1) * m, g * c : (g + 1) * c] = block
    y = np.zeros([len(x), dense.shape[op == "ConvTranspose"], *lengths])
    for point in np.ndindex(*(lengths if op == "Conv" else x.shape[2:])):
        for tap, place in taps(point, w.shape[2:], axes):
            if op == "Conv" and inside(place, x.shape[2:]):
                y[..., *point] += x[..., *place] @ dense[..., *tap].T
            elif op == "ConvTranspose" and inside(place, lengths):
                y[..., *place] += x[..., *point] @ dense[..., *tap]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(lengths))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("block", [None, 5])
def test_random_windows_follow_the_text_whole_and_in_blocks(op, block, monkeypatch):
    if block:
        monkeypatch.setattr(pooling, "BLOCK_ELEMENTS", block)
        monkeypatch.setattr(convolution, "BLOCK_ELEMENTS", block)
        monkeypatch.setattr(convolution, "MIN_COLUMNS", block)
    for rank, count in ((1, 60), (2, 40), (3, 8)):
        for seed in range(count):
            draw = Draw(op, 22, rank, 3 * seed + bool(block))  # float32
            model, x = draw.node()
            y, *places = resamp.run(model, x).values()
            right = by_the_text(op, draw.inputs, draw.attributes)
            np.testing.assert_allclose(y, right, rtol=1e-6, err_msg=str(draw))
            if places:
                by_columns = x.transpose(0, 1, *range(x.ndim - 1, 1, -1))
                stored = by_columns if draw.attributes["storage_order"] else x
                np.testing.assert_array_equal(stored.take(places[0]), y, str(draw))


@pytest.mark.parametrize("rank", [1, 3])
def test_col2im_adds_each_block_in_at_its_place(rank):
    for seed in (0, 1, 3, 4):
        draw = Draw("Col2Im", 18, rank, seed)
        model, x = draw.node()
        image, block = draw.inputs[1:]
        axes = list(geometry("Conv", image, block, draw.attributes))
        lengths = [axis[-1] for axis in axes]
        columns, right = x.reshape(2, 2, *block, *lengths), np.zeros([2, 2, *image])
        for point in np.ndindex(*lengths):
            for tap, place in taps(point, block, axes):
                if inside(place, image):
                    right[..., *place] += columns[..., *tap, *point]
        np.testing.assert_array_equal(resamp.run(model, x)["o0"], right)


@pytest.mark.parametrize(
    ("x", "w", "attributes", "shares"),
    [
        ((2, 16, 90, 70), (8, 16, 3, 3), {"pads": [1, 2, 0, 1]}, True),
        ((1, 32, 20, 200), (32, 32, 3, 3), {"pads": [1] * 4}, True),
        ((3, 6, 41, 90), (6, 2, 5, 2), {"group": 3, "strides": [2, 2], "dilations": [1, 3]}, True),
        ((1, 4, 30, 40, 50), (4, 1, 3, 3, 3), {"group": 4, "auto_pad": "SAME_LOWER"}, True),
        ((1, 2, 4, 40), (2, 2, 2, 2), {"pads": [9, 9, 9, 9]}, True),
        ((1, 16, 90, 70), (8, 16, 3, 3), {"dilations": [2, 1]}, False),
        ((2, 96, 40, 40), (96, 96, 3, 3), {"pads": [1] * 4}, False),
        ((2, 8, 50000), (4, 8, 5), {"pads": [2, 2]}, False),
    ],
)
def test_long_lines_are_unfolded_once_for_all_windows(x, w, attributes, shares, monkeypatch):
    rng = np.random.default_rng(0)
    # Small whole numbers, so that every order of summing gives the same bits.
    x, w, bias = (rng.integers(-4, 5, shape).astype(np.float32) for shape in (x, w, w[0]))
    ranks, by_lines = [], convolution._convolve_by_lines
    monkeypatch.setattr(
        convolution, "_convolve_by_lines", lambda *a: (ranks.append(a[0].ndim), by_lines(*a))
    )
    model = one_node("Conv", x, w, bias, **attributes)
    y = output(model, np.asfortranarray(x))
    assert ranks == [x.ndim + (not shares)]
    np.testing.assert_array_equal(y, in_onnxruntime(model, x=x))
    monkeypatch.setattr(convolution, "_SMALL_PRODUCT", 0)
    np.testing.assert_array_equal(output(model, x), y)
    assert ranks[1] == x.ndim + 1


def test_a_convolution_takes_the_models_threads_and_has_the_same_bits_on_any(monkeypatch):
    rng = np.random.default_rng(0)
    x, w = rng.random((1, 16, 400, 400), np.float32), rng.random((8, 16, 3, 3), np.float32)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(1), start(self)))
    alone = output(one_node("Conv", x, w), x, threads=1)
    assert not started
    np.testing.assert_array_equal(output(one_node("Conv", x, w), x, threads=3), alone)
    assert len(started) == 2


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_little_memory_is_needed_beside_the_output(op):
    x = np.ones((1, 2, 96, 160, 160), np.float32)
    weights = [np.ones((2, 2, 3, 3, 3), np.float32)] * ("Conv" in op)
    model = one_node(op, x, *weights, kernel_shape=[3] * 3, pads=[1] * 6)
    loaded = resamp.load_model(model, threads=1)
    tracemalloc.start()
    try:
        y = loaded.run(x)["y"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert y[0, 0, 5, 5, 5] == (54 if weights else 1) and peak < 1.3 * x.nbytes


def test_what_ceil_mode_overhangs_is_not_padding():
    x = np.ones((1, 1, 6), np.float32)
    given = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert output(one_node("AveragePool", x, **given), x).ravel().tolist() == [1, 1, 1]
    y = output(one_node("AveragePool", x, pads=[1, 1], **given), x)
    np.testing.assert_allclose(y.ravel(), [2 / 3, 1, 1, 1 / 2])


def test_wide_windows_are_pooled_too():
    x = np.random.default_rng(0).random((1, 2, 50, 70), np.float32)
    given = {"kernel_shape": [20, 33], "strides": [17, 30], "pads": [1, 0, 0, 4]}
    for op in ("MaxPool", "AveragePool"):
        y = output(one_node(op, x, **given), x)
        np.testing.assert_allclose(y, by_the_text(op, [x], given), rtol=1e-6)


def test_the_place_of_a_maximum_is_never_in_the_padding():
    for x, places in (
        (np.zeros(3, np.uint8), [0, 0, 1, 2]),
        (f32(-np.inf, 1, np.nan), [0, 1, 2, 2]),
    ):
        model = one_node("MaxPool", x[None, None], kernel_shape=[2], pads=[1, 1])
        model.graph.node[0].output.append("at")
        model.graph.output.append(helper.make_empty_tensor_value_info("at"))
        y, at = resamp.run(model, x[None, None]).values()
        assert at.ravel().tolist() == places
        np.testing.assert_array_equal(y.ravel(), x[places])


@pytest.mark.parametrize("opset", [10, 12, 22])
def test_inferred_lengths_are_the_runs_beside_a_symbol(opset):
    x = ramp(1, 1, 4, 5)
    given = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 1, 0, 1], "ceil_mode": 1}
    model = one_node("MaxPool", x, opset=opset, shape=["n", 1, "h", 5], **given)
    n, _, height, width = resamp.infer_shapes(model)["y"].shape
    assert n == "n" and isinstance(height, str) and width == 3
    assert output(model, x).tolist() == [[[[5, 7, 9], [15, 17, 19]]]]


def test_an_empty_batch_passes_through():
    x, w = ramp(0, 2, 4, 4), ramp(2, 2, 3, 3)
    for op, side in (("Conv", 2), ("ConvTranspose", 6)):
        assert output(one_node(op, x, w), x).shape == (0, 2, side, side)
    for op in ("MaxPool", "AveragePool"):
        assert output(one_node(op, x, kernel_shape=[3, 3]), x).shape == (0, 2, 2, 2)
    assert output(one_node("GlobalAveragePool", x), x).shape == (0, 2, 1, 1)
    assert output(one_node("Flatten", x), x).shape == (0, 32)


@pytest.mark.parametrize(
    ("op", "others", "attributes", "message"),
    [
        ("Conv", [ramp(2, 3, 3)], {}, "channels"),
        ("Conv", [ramp(3, 1, 3)], {"group": 2}, "group"),
        ("ConvTranspose", [ramp(3, 1, 3)], {}, "channels"),
        ("Conv", [ramp(2, 2, 3), ramp(1)], {}, "bias"),
        ("Conv", [ramp(2, 2, 3)], {"kernel_shape": [2]}, "kernel_shape"),
        ("Conv", [ramp(2, 2, 5)], {}, "give a larger input"),
        ("Conv", [ramp(2, 2, 3)], {"auto_pad": "SAME"}, "auto_pad"),
        ("MaxPool", [], {"kernel_shape": [2], "strides": [0]}, "strides"),
        ("MaxPool", [], {"kernel_shape": [2], "pads": [2, 0]}, "only padding"),
        ("AveragePool", [], {"kernel_shape": [2], "pads": [0, 2]}, "only padding"),
    ],
)
def test_windows_that_do_not_fit_are_refused_by_name(op, others, attributes, message):
    x = ramp(1, 2, 4)
    with pytest.raises(resamp.ResampError, match=rf"'it' \({op}\).*{message}"):
        output(one_node(op, x, *others, **attributes), x)
