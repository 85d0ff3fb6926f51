"""Control flow, functions, the reference operators' traps, and what a run does with memory."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oracle
import resamp
from graph.building import f32, i64, in_onnxruntime, one_node, parsed, ramp
from versions import needs

# Linear 7 -> 17 is 3 at index 8, and 2 in onnx.reference: it tells whose operator ran.
SEVEN = ramp(7)
SEVENTEEN = oracle.resize(SEVEN, sizes=[17], mode="linear")
STRETCH = 'Resize <mode = "linear"> (x, "", "", n)'
FUNCTION = """
    <domain: "f", opset_import: ["": 20]>
    Stretch <how: string = "linear"> (x, n) => (y)
        { y = Resize <mode: string = @how> (x, "", "", n) }
"""


@pytest.mark.parametrize(
    "body",
    [
        f"y = {STRETCH}",
        "y = f.Stretch (x, n)",
        f"""y = If (yes) <then_branch = a () => (float[?] r) {{ r = {STRETCH} }},
                          else_branch = b () => (float[?] r) {{ r = Identity (x) }}>""",
        f"""y = Loop (one, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] r)
                {{ d = Identity (c) r = {STRETCH} }}>""",
        """y = Loop (one, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool c, float[?] r) {
            r = If (c) <then_branch = a () => (float[?] s) { s = f.Stretch (v, n) },
                        else_branch = e () => (float[?] s) { s = Identity (v) }> }>""",
    ],
)
def test_our_kernels_run_inside_graphs_and_functions(body):
    constants = "<int64[1] n = {17}, bool yes = {1}, int64 one = {1}>"
    model = parsed(f"g (float[7] x) => (float[?] y) {constants} {{ {body} }} {FUNCTION}")
    outputs, timings = resamp.load_model(model).run_profiled(SEVEN)
    np.testing.assert_allclose(outputs["y"], SEVENTEEN, atol=1e-5)
    assert [t.engine for t in timings if t.node.op == "Resize"] == ["resamp"]
    assert resamp.infer_shapes(model)["y"].shape == (17,)


def test_each_call_has_its_own_attributes_or_else_the_functions_defaults():
    model = parsed(
        f"""g (float[7] x) => (float[?] a, float[?] b, float[?] c) <int64[1] n = {{17}}>
        {{ a = f.Stretch (x, n) b = f.Stretch <how = "nearest"> (x, n) c = f.Outer (x, n) }}
        <domain: "f", opset_import: ["": 20, "f": 1]>
        Outer <kind: string = "cubic"> (x, n) => (y)
            {{ y = f.Stretch <how: string = @kind> (x, n) }}
        {FUNCTION}"""
    )
    outputs = resamp.run(model, SEVEN)
    for name, mode in {"a": "linear", "b": "nearest", "c": "cubic"}.items():
        expected = oracle.resize(SEVEN, sizes=[17], mode=mode)
        np.testing.assert_allclose(outputs[name], expected, atol=1e-5)


def test_a_function_has_its_own_opset_and_may_be_called_with_fewer_inputs():
    model = parsed(
        """g (float[4] x) => (float[?] a, float[?] b) { a = f.Old (x) b = f.Bound (x) }
        <domain: "f", opset_import: ["": 10]>
        Old (x) => (y) { s = Constant <value = float[1] {0.6}> () y = Resize (x, s) }
        <domain: "f", opset_import: ["": 20]>
        Bound (x, low) => (y) { top = Constant <value_float = 2.0> () y = Clip (x, low, top) }"""
    )
    outputs = resamp.run(model, f32(1, 2, 3, 4))
    assert outputs["a"].tolist() == [1, 3] and outputs["b"].tolist() == [1, 2, 2, 2]


PYRAMID = """
    g (float[n] x, int64 trips) => (float[?] y, int64[?, 1] lengths)
        <float[1] half = {0.5}, int64 two = {2}>
    { y, lengths = Loop (trips, "", x) <body = b (int64 i, bool c, float[?] v)
        => (bool d, float[?] r, int64[1] s)
        { r = Resize <mode = "linear"> (v, "", half)
          s = Shape (r)  k = Size (r)  d = Greater (k, two) }> }
"""


@pytest.mark.parametrize(("trips", "lengths"), [(0, []), (2, [8, 4]), (50, [8, 4, 2])])
def test_a_loop_stops_at_its_count_or_its_condition(trips, lengths):
    outputs = resamp.run(parsed(PYRAMID), {"x": ramp(16), "trips": trips})
    assert outputs["lengths"].shape == (len(lengths), 1) and outputs["lengths"].dtype == np.int64
    assert outputs["lengths"].ravel().tolist() == lengths
    assert outputs["y"].shape == ([16, *lengths][-1],)


def test_scan_walks_any_axis_in_either_direction():
    model = parsed(
        """g (float[2, 3] x) => (float[?, ?] y) <float[2] zero = {0, 0}, float[1] twice = {2}> {
            total, y = Scan (zero, x) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [-1],
                body = b (float[2] sum, float[2] row) => (float[2] next, float[4] wide)
                { next = Add (sum, row) wide = Resize (next, "", twice) }> }"""
    )
    x = ramp(2, 3)
    np.testing.assert_array_equal(resamp.run(model, x)["y"], in_onnxruntime(model, x=x))
    assert resamp.infer_shapes(model)["y"].shape == (4, 3)


NOISE = np.random.default_rng(0).random((2, 3, 6, 7), np.float32)


@pytest.mark.parametrize(
    ("op", "x", "others", "attributes"),
    [
        ("Squeeze", ramp(1, 2, 1, 3), [], {"opset": 11, "axes": [2, 0]}),
        ("Squeeze", ramp(1, 2, 1, 3), [], {"opset": 11}),
        ("Unsqueeze", ramp(2, 3), [], {"opset": 11, "axes": [2, 0]}),
        ("Unsqueeze", ramp(2, 3), [], {"opset": 11, "axes": [-1, -3]}),
        ("Slice", ramp(5), [i64(-9), i64(-20), i64(0), i64(-1)], {}),
        ("Slice", ramp(5), [i64(9), i64(-20), i64(0), i64(-2)], {}),
        ("Slice", ramp(4, 5), [], {"opset": 9, "starts": [1], "ends": [-1], "axes": [1]}),
        ("Softmax", NOISE, [], {"opset": 11}),
        ("LogSoftmax", NOISE, [], {"opset": 11, "axis": 2}),
        ("Hardmax", NOISE, [], {"opset": 11}),
        ("Softmax", NOISE, [], {"opset": 13}),
        ("AveragePool", NOISE, [], {"kernel_shape": [2, 3], "strides": [2, 2]}),
        ("AveragePool", NOISE, [], {"kernel_shape": [2, 3], "pads": [1, 0, 1, 1]}),
        ("RoiAlign", NOISE, [f32(1, 1, 4, 5)[None], i64(1)], {"opset": 10}),
        ("Scatter", ramp(3), [i64(2), f32(9)], {"opset": 10}),
        ("Pad", ramp(2, 2), [], {"opset": 9, "pads": [1, 0, 0, 1], "value": 7.0}),
        pytest.param("Gelu", NOISE, [], {}, marks=needs("onnx", "1.24")),
    ],
)
def test_other_operators_agree_with_onnxruntime(op, x, others, attributes):
    model = one_node(op, x, *others, **attributes)
    y, expected = resamp.run(model, x)["y"], in_onnxruntime(model, x=x)
    assert y.shape == expected.shape == resamp.infer_shapes(model)["y"].shape
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)


def test_broadcasting_from_an_axis_at_opset_6():
    x = ramp(2, 3, 3)
    y = resamp.run(one_node("Add", x, f32(10, 20, 30), opset=6, broadcast=1, axis=1), x)["y"]
    np.testing.assert_array_equal(y, x + f32(10, 20, 30)[:, None])


def test_unsorted_nodes_and_the_domain_ai_onnx_run():
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg (r) r = Relu (x) }")
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)
    assert resamp.run(model, f32(-1, 2))["y"].tolist() == [0, -2]


def test_optionals_and_sequences():
    model = parsed(
        """g (float[2] x) => (float[2] y, seq(float[?]) both) <float[1] s = {2}> {
            maybe = Optional (x)  y = OptionalGetElement (maybe)  pair = SequenceConstruct (x, s)
            both = SequenceMap (pair) <body = b (float[?] v) => (float[?] r)
                { r = Resize (v, "", s) }> }"""
    )
    outputs = resamp.run(model, ramp(2))
    assert outputs["y"].tolist() == [0, 1]
    assert [item.tolist() for item in outputs["both"]] == [[0, 0, 1, 1], [2, 2]]
    assert resamp.infer_shapes(model)["both"] == ("sequence of float32", None)


def test_a_sparse_initializer():
    model = parsed("g (float[2, 2] x) => (float[2, 2] y) { y = Add (x, s) }")
    values, indices = numpy_helper.from_array(f32(5), "s"), numpy_helper.from_array(i64(2))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert resamp.run(model, ramp(2, 2))["y"].tolist() == [[0, 1], [7, 3]]


def test_an_initializer_is_an_inputs_default():
    model = parsed(
        'g (float[2] x, float[1] s) => (float[?] y) <float[1] s = {2}> { y = Resize (x, "", s) }'
    )
    loaded = resamp.load_model(model)
    assert list(loaded.inputs) == ["x"]
    assert loaded.run(ramp(2))["y"].shape == (4,)
    assert loaded.run({"x": ramp(2), "s": [3]})["y"].shape == (6,)


def test_values_are_freed_after_their_last_use():
    chain = " ".join(f"v{k + 1} = Neg (v{k}) unused{k} = Abs (v{k})" for k in range(30))
    loaded = resamp.load_model(parsed(f"g (float[n] v0) => (float[n] v30) {{ {chain} }}"))
    x = np.ones(2**18, np.float32)
    tracemalloc.start()
    loaded.run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_outputs_share_memory_with_nothing():
    model = parsed(
        """g (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d) <float[2] k = {1, 2}>
        { a = Identity (x) b = Identity (k) c = Neg (x) d = Identity (c) }"""
    )
    loaded, x = resamp.load_model(model), ramp(2)
    first = loaded.run(x)
    for name in "abc":
        first[name][:] = 9
    assert x.tolist() == [0, 1] and x.flags.writeable and first["d"].tolist() == [0, -1]
    assert loaded.run(x)["b"].tolist() == [1, 2]


def test_the_callers_model_is_left_as_it_was():
    model = parsed(
        "g (float[7] x) => (float[?] y) <int64[1] n = {17}> { y = f.Stretch (x, n) }" + FUNCTION
    )
    before = model.SerializeToString()
    resamp.run(model, SEVEN.astype(">f4")[::-1])
    resamp.infer_shapes(model)
    assert model.SerializeToString() == before


def test_threads_share_a_loaded_model():
    loaded = resamp.load_model(parsed(PYRAMID))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: loaded.run({"x": ramp(4 * n), "trips": 2})["y"], range(2, 90))
    for n, y in enumerate(results, start=2):
        np.testing.assert_allclose(y, 4 * np.arange(n) + 1.5, atol=1e-3)


def test_onnx_is_imported_only_when_a_model_is_used():
    code = (
        "import sys, resamp, resamp_cli.run, resamp_cli.info;"
        "resamp.run, resamp.infer_shapes; print({'onnx', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
