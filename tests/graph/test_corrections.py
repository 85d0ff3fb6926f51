"""Forms that onnx's reference gets wrong, and that random nodes in onnxruntime do not reach."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import resamp
from graph.building import f32, one_node, parsed, ramp
from versions import needs


def output(op, x, *others, **attributes):
    return resamp.run(one_node(op, x, *others, **attributes), x)["y"]


@pytest.mark.parametrize("opset", [6, 7, 9, 13, 14, 15])
def test_batch_normalization_uses_the_stored_statistics(opset):
    x, statistics = (
        f32(10, 20, 30, 40).reshape(1, 2, 2),
        [f32(1, 2), f32(0, 5), f32(4, 0), f32(3, 24)],
    )
    given = {"opset": opset, "epsilon": 1.0, "momentum": 0.5, "is_test": 1 if opset < 7 else None}
    y = output("BatchNormalization", x, *statistics, **given)
    np.testing.assert_allclose(y.ravel(), [3, 8, 17, 21], rtol=1e-6)


@pytest.mark.parametrize(("opset", "outputs"), [(6, ""), (9, "abcd"), (15, "ab")])
def test_batch_normalization_refuses_training_that_the_text_leaves_open(opset, outputs):
    model = one_node("BatchNormalization", ramp(1, 1, 2), *[f32(1)] * 4, opset=opset)
    model.graph.node[0].output.extend(outputs)
    with pytest.raises(resamp.ResampError, match=r"(?i)BatchNormalization.*training"):
        resamp.load_model(model)


def test_early_prelu_has_a_slope_for_each_channel():
    x = -np.ones((1, 2, 1, 2), np.float32)
    assert output("PRelu", x, f32(2, 3), opset=6).ravel().tolist() == [-2, -2, -3, -3]
    assert output("PRelu", x, f32(2, 3), opset=7).ravel().tolist() == [-2, -3, -2, -3]


def test_the_first_selu_has_its_own_defaults():
    assert output("Selu", f32(1), opset=1) == np.float32(1.0507)
    assert output("Selu", f32(1), opset=1, gamma=2.0) == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@needs("onnx", "1.21")
def test_long_sums_of_16_bit_floats_keep_growing(dtype):
    x = np.ones((1, 4096, 2), dtype)
    assert output("ReduceMean", x, opset=13, axes=[1]).ravel().tolist() == [1, 1]
    assert output("ReduceL1", x, opset=13, axes=[1]).ravel().tolist() == [4096, 4096]
    assert output("Softmax", x, axis=1)[0, 0, 0] == 2**-12
    assert output("CumSum", x, np.int64(1))[0, -1, 0] == 4096
    y = output("Conv", x, x, opset=22)
    assert y.dtype == dtype and y.ravel().tolist() == [8192]
    assert output("MaxPool", -x, kernel_shape=[2], pads=[1, 1], opset=22).max() == -1


def test_a_faint_signal_on_a_high_level_is_normalised():
    x = (10000 + f32(0, 1, 0, 1)).reshape(1, 1, 2, 2)
    assert output("MeanVarianceNormalization", x).ravel().tolist() == [-1, 1, -1, 1]


def test_sigmoid_keeps_its_tails():
    y = output("Sigmoid", f32(-np.inf, -200, -50, 0, 200, np.inf, np.nan))
    np.testing.assert_allclose(y, [0, 0, math.exp(-50), 0.5, 1, 1, np.nan], rtol=1e-6)


def test_erf_keeps_the_digits_of_float64():
    assert output("Erf", np.array([0.3])).tolist() == [math.erf(0.3)]


def test_quantizing_saturates_however_large_the_value():
    x, scale = f32(-np.inf, -1e12, 1, 1e12, np.inf), np.float32(0.5)
    assert output("QuantizeLinear", x, scale, np.int8(1)).tolist() == [-128, -128, 3, 127, 127]
    half = helper.np_dtype_to_tensor_dtype(np.dtype(np.float16))
    y = output("QuantizeLinear", x, scale, opset=23, precision=half)
    assert y.tolist() == [0, 0, 2, 255, 255]


@needs("onnx", "1.22")
def test_the_first_matrix_is_quantized_by_rows():
    a, unit, zeros = np.uint8([[5, 6], [7, 8]]), np.eye(2, dtype=np.uint8), np.uint8([1, 4])
    assert output("MatMulInteger", a, unit, zeros).tolist() == [[4, 5], [3, 4]]
    plain = np.float32(1), np.uint8(0)
    y = output("QLinearMatMul", a, f32(1, 10), zeros, unit, *plain, *plain)
    assert y.tolist() == [[4, 5], [30, 40]]


def test_each_filter_has_its_own_zero_point_in_one_dimension():
    x, w = np.uint8([[[1, 2]]]), np.uint8([[[3]], [[9]]])
    assert output("ConvInteger", x, w, None, np.uint8([1, 4])).tolist() == [[[2, 4], [5, 10]]]


def edited(node, start="SequenceConstruct (a, b)"):
    return resamp.load_model(
        parsed(
            f"""g (int64 at) => (float[?] y) <float[1] a = {{1}}, float[1] b = {{2}},
            float[1] c = {{3}}> {{ s = {start} {node} y = ConcatFromSequence <axis = 0> (t) }}"""
        )
    )


@pytest.mark.parametrize(
    ("node", "results"),
    [
        ("t = SequenceInsert (s, c, at)", [[3, 1, 2], [1, 3, 2], [3, 1, 2], [1, 3, 2], [1, 2, 3]]),
        ("t = SequenceErase (s, at)", [[2], [1], [2], [1]]),
        ("v = SequenceAt (s, at) t = SequenceConstruct (v)", [[1], [2], [1], [2]]),
    ],
)
def test_every_position_in_a_sequence_and_those_outside(node, results):
    model = edited(node)
    assert [model.run(at - 2)["y"].tolist() for at in range(len(results))] == results
    for at in (-3, len(results) - 2):
        with pytest.raises(resamp.ResampError, match=f"position {at} is outside a sequence of 2"):
            model.run(at)


def test_a_sequence_is_edited_at_its_end_by_default_and_may_be_empty():
    assert edited("t = SequenceInsert (s, c)").run(0)["y"].tolist() == [1, 2, 3]
    assert edited("t = SequenceErase (s)").run(0)["y"].tolist() == [1]
    assert edited("t = SequenceInsert (s, c, at)", "SequenceEmpty ()").run(0)["y"].tolist() == [3]


@pytest.mark.parametrize(
    ("declared", "nodes", "wrap"),
    [
        ("seq(float[N])", "y = ConcatFromSequence <axis = 0> (s)", lambda item: [item]),
        ("optional(float[N])", "y = OptionalGetElement (s)", lambda item: item),
        (
            "optional(seq(float[N]))",
            "t = OptionalGetElement (s) y = ConcatFromSequence <axis = 0> (t)",
            lambda item: [item],
        ),
    ],
)
def test_what_a_container_holds_is_converted_and_checked(declared, nodes, wrap):
    model = resamp.load_model(parsed(f"g ({declared} s) => (float[?] y) {{ {nodes} }}"))
    for item in ([1, 2], np.array([1, 2], ">f4")):
        y = model.run({"s": wrap(item)})["y"]
        assert y.dtype == np.float32 and y.tolist() == [1, 2]
    with pytest.raises(resamp.ResampError, match="is float64, but the model takes float32"):
        model.run({"s": wrap(np.zeros(2))})


def test_what_an_older_onnx_computes_wrongly_is_refused(monkeypatch):
    monkeypatch.setattr("resamp.graph.operators.reference._ONNX_RELEASE", (1, 22))
    with pytest.raises(resamp.ResampError, match=r"LRN.*pip install -U onnx"):
        output("LRN", ramp(1, 3, 2, 2), size=3)
