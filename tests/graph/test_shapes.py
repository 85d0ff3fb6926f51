"""Shape inference: exact, symbolic, and equal to what a run gives."""

import json
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import resamp
from graph.building import EXAMPLES, f32, i64, one_node, parsed, ramp, refusal, resamp_command

X = ramp(1, 1, 1, 1)
NCHW = ["n", 3, "h", "w"]


def shape_of(model, input_shapes=None, **options):
    return resamp.infer_shapes(model, input_shapes, **options)["y"].shape


def is_fresh(*lengths):
    return len(set(lengths)) == len(lengths) and all(str(n).startswith("unknown") for n in lengths)


@pytest.mark.parametrize(
    ("length", "scale", "expected"),
    [(10, 0.7, 6), (16777219, 1, 16777219), (3, 2.5, 7), (0, 2, 0), (3, 0.25, 0)],
)
def test_a_float32_scale_is_its_exact_value(length, scale, expected):
    assert shape_of(one_node("Resize", X, None, f32(scale), shape=[length])) == (expected,)


def test_like_onnxruntime_takes_its_lengths():
    assert shape_of(one_node("Resize", X, None, f32(0.7), shape=[10]), like="onnxruntime") == (7,)


@pytest.mark.parametrize(("height", "width"), [(7, 32), (13, 59)])
def test_a_policy_takes_one_ratio_and_rounds_half_up(height, width):
    policy = {"keep_aspect_ratio_policy": "not_larger", "axes": [-1, 2]}
    model = one_node("Resize", X, None, None, i64(999, height), shape=NCHW, **policy)
    assert shape_of(model, {"x": [1, 3, 6, 27]}) == (1, 3, height, width)
    assert shape_of(model)[:2] == ("n", 3) and is_fresh(*shape_of(model)[2:])


def test_roi_never_enters_the_length():
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "shape": [10]}
    assert shape_of(one_node("Resize", X, f32(0.2, 0.5), f32(2), **crop)) == (20,)
    assert shape_of(one_node("Resize", X, "roi", f32(2), **crop)) == (20,)


def test_symbols_are_kept_or_become_formulas():
    assert shape_of(one_node("Resize", X, None, f32(1, 2, 1.5, 0.5), shape=NCHW)) == (
        *("n", 6),
        *("3*h//2", "w//2"),
    )
    assert is_fresh(*shape_of(one_node("Resize", X, None, f32(1, 1, 0.7, 0.7), shape=NCHW))[2:])


@pytest.mark.parametrize("others", [(None, "scales"), (None, None, "sizes")])
def test_run_time_numbers_keep_the_rank_and_the_axes_not_listed(others):
    assert is_fresh(*shape_of(one_node("Resize", X, *others, shape=NCHW)))
    shapes = resamp.infer_shapes(one_node("Resize", X, *others, shape=NCHW, axes=[3, -2]))
    assert shapes["y"].shape[:2] == ("n", 3) and is_fresh(*shapes["y"].shape[2:])
    assert shapes.notes == []


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        ((), "neither scales nor sizes"),
        ((f32(), f32(), i64()), "neither scales nor sizes"),
        ((None, None, i64(0, 4)), "above 0"),
        ((None, None, i64(4, -1)), "above 0"),
    ],
)
def test_what_a_run_refuses_still_has_a_rank_and_gets_a_note(others, reason):
    model = one_node("Resize", X, *others, shape=NCHW, axes=[2, 3])
    shapes = resamp.infer_shapes(model)
    assert shapes["y"].shape[:2] == ("n", 3) and is_fresh(*shapes["y"].shape[2:])
    assert reason in shapes.notes[0]
    with pytest.raises(resamp.ResampError, match=reason):
        resamp.run(model, ramp(1, 3, 2, 2))


def test_fresh_names_avoid_the_models_own():
    shape = shape_of(one_node("Resize", X, None, "scales", shape=["unknown_1", 2], axes=[1]))
    assert shape[0] == "unknown_1" and is_fresh(*shape)


def test_an_unknown_rank_is_taken_from_the_sizes_or_left_unknown():
    model = one_node("Resize", X, None, None, i64(4, 5))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert shape_of(model) == (4, 5)
    model.graph.node[0].attribute.append(helper.make_attribute("axes", [0, 1]))
    assert shape_of(model) is None
    assert shape_of(model, {"x": [2, 2, None]}) == (4, 5, "x_2")


COMPUTED = """
    g (float[n, 3, h, w] x) => (float[?, ?, ?, ?] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, float[2] factors = {1.5, 0.7},
     int64[2] divisors = {1, 2}>
    {
        shape = Shape (x)  lead = Slice (shape, zero, two)  size = Slice (shape, two, four)
        real = Cast <to = 1> (size)  scaled = Mul (real, factors)  floored = Floor (scaled)
        whole = Cast <to = 7> (floored)  halved = Div (whole, divisors)
        sizes = Concat <axis = 0> (lead, halved)  y = Resize (x, "", "", sizes)
    }
"""


def test_constants_are_folded_where_onnx_stops(monkeypatch):
    model = parsed(COMPUTED)
    monkeypatch.setattr("resamp.steps.arrays.ArrayResize.run", None)
    # The graph multiplies in float32, where 20 × 0.7 is 14.
    assert shape_of(model, {"x": [2, 3, 5, 20]}) == (2, 3, 7, 7)
    assert shape_of(model, {"x": ["n", 3, 10**5, 10**5]}) == ("n", 3, 150000, 35000)
    assert shape_of(model)[:2] == ("n", 3) and is_fresh(*shape_of(model)[2:])
    for axis, length in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (2, 3, 5, 20), strict=True
    ):
        axis.dim_value = length
    by_onnx = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output[0]
    assert not by_onnx.type.tensor_type.shape.dim[3].HasField("dim_value")


def test_symbols_pass_through_float_arithmetic():
    model = parsed(
        """g (float[n, c, h, 5] x) => (float[?, ?, ?, ?] y) <float[4] factors = {1, 1, 2, 1.5}> {
            shape = Shape (x)  real = Cast <to = 1> (shape)  scaled = Mul (real, factors)
            floored = Floor (scaled)  sizes = Cast <to = 7> (floored)
            y = Resize (x, "", "", sizes) }"""
    )
    assert shape_of(model) == ("n", "c", "2*h", 7)


def test_symbols_pass_through_reshape_expand_and_range():
    model = parsed(
        """g (float[n, 6, h] x) => (float[?, ?, ?] y)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[2] rest = {2, -1},
            int64[3] split = {0, 2, -1}>
        { shape = Shape (x)  length = Gather (shape, two)  steps = Range (zero, length, one)
          y = Expand (steps, shape)  zeros = ConstantOfShape (shape)
          tail = Shape <start = 2> (x)  head = Shape <end = 1> (x)
          target = Concat <axis = 0> (head, rest, tail)  groups = Reshape (x, target)
          mixed = Reshape (x, split) }"""
    )
    shapes = resamp.infer_shapes(model)
    assert shapes["steps"] == (np.int64, ("h",))
    assert shapes["y"].shape == shapes["zeros"].shape == ("n", 6, "h")
    assert shapes["groups"].shape == ("n", 2, 3, "h")
    assert shapes["mixed"].shape[:2] == ("n", 2) and is_fresh(shapes["mixed"].shape[2])


@pytest.mark.parametrize(
    ("x", "grid", "expected"),
    [
        ("1, C, 8, 9", "1, 3, 5, 2", (1, "C", 3, 5)),
        ("n, 2, d, h, w", "4, 3, p, 5, 3", (4, 2, 3, "p", 5)),
    ],
)
def test_grid_sample(x, grid, expected):
    text = f"g (uint8[{x}] x, float[{grid}] grid) => (uint8[] y) {{ y = GridSample (x, grid) }}"
    assert resamp.infer_shapes(parsed(text))["y"] == (np.uint8, expected)


def test_affine_grid_and_clip():
    shapes = resamp.infer_shapes(EXAMPLES / "warp3d.onnx")
    assert shapes["grid"] == (np.float32, (1, "depth", "height", "width", 3))
    shape = shape_of(one_node("AffineGrid", X, "size", shape=["n", 2, 3]))
    assert (shape[0], shape[3]) == ("n", 2) and is_fresh(*shape[1:3])
    assert shape_of(one_node("Clip", X, "low", shape=NCHW)) == tuple(NCHW)


def test_a_given_shape_settles_a_symbol_in_every_input():
    model = parsed("g (float[n, h] x, float[h] z) => (float[?] y) { y = Concat <axis = 0> (z, z) }")
    assert shape_of(model, {"x": (2, 5)}) == (10,)
    for shapes, message in [
        ({"x": [2]}, "cannot be"),
        ({"q": [2]}, "no input 'q'"),
        ({"x": [2, -3]}, "whole number"),
        ({"x": [2, 1.5]}, "whole number"),
    ]:
        with pytest.raises(resamp.ResampError, match=message):
            resamp.infer_shapes(model, shapes)


def test_declared_shapes_are_not_trusted():
    text = 'g (float[10] x) => (float[7] y) <float[1] s = {0.7}> { y = Resize (x, "", s) }'
    shapes = resamp.infer_shapes(parsed(text))
    assert shapes.outputs["y"].shape == (6,)
    assert "declared as float32 [7]" in shapes.notes[-1]


def test_branches_keep_what_they_agree_on():
    model = parsed(
        """g (float[n, 4] x, bool c) => (float[?, ?] y) <float[2] s = {1, 2}> {
            [choice] y = If (c) <then_branch = a () => (float[?, ?] r) { r = Resize (x, "", s) },
                                 else_branch = b () => (float[?, ?] r) { r = Identity (x) }> }"""
    )
    shapes = resamp.infer_shapes(model)
    assert shapes["y"].shape[0] == "n" and is_fresh(shapes["y"].shape[1])
    assert shapes["choice/then_branch/r"].shape == ("n", 8)


def test_a_branch_that_cannot_fit_is_no_error_until_it_is_taken():
    model = parsed(
        """g (float[2, 4] x, bool c) => (float[] y) <int64[1] axis = {0}> {
            y = If (c) <then_branch = a () => (float[] r) { r = Squeeze (x, axis) },
                        else_branch = b () => (float[] r) { r = Identity (x) }> }"""
    )
    assert "a run that gets there fails" in resamp.infer_shapes(model).notes[0]
    assert resamp.run(model, {"x": ramp(2, 4), "c": False})["y"].shape == (2, 4)
    with pytest.raises(resamp.ResampError, match="Squeeze"):
        resamp.run(model, {"x": ramp(2, 4), "c": True})


@pytest.mark.parametrize("known", [True, False])
def test_a_loop_forgets_only_the_lengths_that_it_changes(known):
    trips = (")", "int64 trips = {3}, ") if known else (", int64 trips)", "")
    model = parsed(
        f"""g (float[n, 5, 4] x{trips[0]} => (float[] y, float[] all)
            <{trips[1]}float[3] s = {{1, 1, 2}}> {{
            y, all = Loop (trips, "", x) <body = b (int64 i, bool c, float[] v)
                => (bool c, float[] r, float[] e)
            {{ r = Resize (v, "", s) e = Neg (x) }}> }}"""
    )
    shapes = resamp.infer_shapes(model)
    assert shapes["y"].shape[:2] == ("n", 5) and shapes["all"].shape[1:] == ("n", 5, 4)
    lengths = shapes["y"].shape[2], shapes["all"].shape[0]
    assert lengths == (32, 3) if known else is_fresh(*lengths)


class RandomGraph:
    """A chain of resampling nodes whose numbers are constant, computed or given at run time."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], []
        self.rank = int(rng.integers(4, 6))
        self.feeds = {"x": ramp(*rng.integers(1, 3, 2), *rng.integers(4, 9, self.rank - 2))}
        self.given_at_run_time = False
        value = "x"
        for _ in range(3):
            value = rng.choice([self.scale, self.size, self.compute, self.warp, self.move])(value)

    def add(self, op, *inputs, **attributes):
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def numbers(self, array):
        if self.rng.random() < 0.8:
            return array
        self.given_at_run_time = True
        self.feeds[name := f"input{len(self.feeds)}"] = array
        return name

    def axes(self):
        axes = self.rng.permutation(range(2, self.rank))[: self.rng.integers(1, 3)]
        return [int(axis - self.rank * self.rng.integers(2)) for axis in axes]

    def factors(self, count):
        return self.rng.choice(f32(0.7, 1, 1.1, 4 / 3, 1.5, 2, 2.1), count)

    def scale(self, value):
        axes = self.axes()
        return self.add("Resize", value, "", self.numbers(self.factors(len(axes))), axes=axes)

    def size(self, value):
        axes, policy = self.axes(), str(self.rng.choice(["stretch", "not_smaller"]))
        sizes = self.numbers(self.rng.integers(3, 9, len(axes)))
        return self.add("Resize", value, "", "", sizes, axes=axes, keep_aspect_ratio_policy=policy)

    def compute(self, value):
        shape = self.add("Shape", value)
        size = self.add("Cast", self.add("Slice", shape, i64(2), i64(9)), to=1)
        op = str(self.rng.choice(["Mul", "Div"]))
        size = self.add("Floor", self.add(op, size, self.numbers(self.factors(self.rank - 2))))
        size = self.add("Add", self.add("Cast", size, to=7), i64(self.rng.integers(2)))
        size = self.add("Clip", size, np.array(2)) if op == "Div" else size
        sizes = self.add("Concat", self.add("Gather", shape, i64(0, 1)), size, axis=0)
        return self.add("Resize", value, "", "", sizes)

    def warp(self, value):
        spatial = self.rank - 2
        batch = self.add("Shape", value, end=1)
        identity = np.eye(spatial, spatial + 1, dtype=np.float32)
        theta = self.add("Expand", identity, self.add("Concat", batch, i64(1, 1), axis=0))
        lengths = self.numbers(self.rng.integers(3, 9, spatial))
        size = self.add("Concat", self.add("Shape", value, end=2), lengths, axis=0)
        return self.add("GridSample", value, self.add("AffineGrid", theta, size), mode="nearest")

    def move(self, value):
        order = [0, 1, *map(int, self.rng.permutation(range(2, self.rank)))]
        padded = self.add("Pad", value, self.rng.integers(0, 2, 2 * self.rank))
        return self.add("Transpose", padded, perm=order)

    def model(self):
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                list("abcde"[: self.rank]) if name == "x" else array.shape,
            )
            for name, array in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in self.nodes]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def evaluated(length, meanings, actual):
    """A symbol means the same number wherever it stands, and a formula what it says."""
    if isinstance(length, int):
        return length
    product, _, divisor = length.partition("//")
    factor, _, symbol = product.rpartition("*")
    if symbol == length:
        return meanings.setdefault(symbol, actual)
    return meanings[symbol] * Fraction(int(factor or 1), int(divisor or 1)) // 1


@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
@pytest.mark.parametrize("seed", range(60))
def test_inferred_shapes_equal_executed_ones(seed):
    graph = RandomGraph(np.random.default_rng(seed))
    model, shape = graph.model(), graph.feeds["x"].shape
    like = "onnxruntime" if seed % 4 == 0 else None
    executed = resamp.load_model(model, like=like).run(graph.feeds)
    for given in ({}, {"x": shape}):
        inferred = resamp.infer_shapes(model, given, like=like)
        meanings = dict(zip("abcde", shape, strict=False))
        for name, array in executed.items():
            dtype, lengths = inferred[name]
            pairs = zip(lengths, array.shape, strict=True)
            assert dtype == array.dtype
            assert tuple(evaluated(n, meanings, actual) for n, actual in pairs) == array.shape
            if given and not graph.given_at_run_time:
                assert lengths == array.shape


def test_info_prints_every_value_and_takes_input_shapes():
    model = EXAMPLES / "preprocess.onnx"
    facts = json.loads(resamp_command("info", model, "--json").stdout)
    photo = {"name": "input", "dtype": "uint8", "shape": ["height", "width", 3]}
    assert facts["inputs"] == [photo] and facts["notes"] == []
    for text in ("480,640,3", "input=480x640x3", "[480, 640, ?]", "480 640 3"):
        facts = json.loads(resamp_command("info", model, "--json", "--input-shape", text).stdout)
        assert facts["outputs"] == [
            {"name": "output", "dtype": "float32", "shape": [1, 3, 224, 224]}
        ]
    printed = resamp_command("info", model, "--input-shape", "480,640,3").stdout
    assert "256, 341]" in printed
    assert "'1.5' is no length" in refusal("info", model, "--input-shape", "1,1.5,2,3")
    assert "cannot be" in refusal("info", model, "--input-shape", "1,3,480,640")
