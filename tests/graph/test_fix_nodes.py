"""Seeded random nodes: once rewritten, each runtime gives the oracle's values, or the library's."""

import warnings

import numpy as np
import onnx
import pytest

import oracle
import resamp
from graph.building import f32, i64, in_onnxruntime, in_openvino, one_node, parsed, ramp

pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")

SCALES = (0.7, 0.35, 0.6, 1.2, 1.1, 1.7, 2.3, 1 / 3, 0.5, 2, 3, 0.7071)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def values(rng, shape, dtype):
    return rng.uniform(0, 200, shape).astype(dtype)


def runtime_for(name, model):
    if name == "openvino":
        return in_openvino(model)
    return lambda **inputs: in_onnxruntime(model, **inputs)


def fixed_wholly(model, **options):
    """It is a valid model at the same opset, with no note left."""
    with warnings.catch_warnings(action="error"):
        fixed = resamp.fix(model, **options)
    assert resamp.infer_shapes(fixed).notes == []
    assert fixed.opset_import == model.opset_import and fixed.graph.node[-1].name == "it"
    typed = onnx.shape_inference.infer_shapes(fixed, check_type=True, strict_mode=True)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 9, {"": model.opset_import[0].version}
    for node in typed.graph.node:
        onnx.checker.check_node(node, context)
    return fixed


def assert_same(y, right, context):
    """An integer may be rounded the other way only where the exact value lies at a half."""
    assert y is not None and y.shape == right.shape, context
    if y.dtype.kind in "iu":
        limits = np.iinfo(y.dtype)
        right, bound = right.clip(limits.min, limits.max), 0.505
    else:
        bound = 0.13 if y.dtype == np.float16 else 5e-3
    np.testing.assert_allclose(y.astype(float), right, 0, bound, err_msg=context)


class RandomResize:
    """A node, and the oracle's result for any input."""

    def __init__(self, seed, dtypes):
        self.rng = rng = np.random.default_rng([25, seed])
        self.opset = opset = pick(rng, (9, 10, 11, 12, 13, 17, 18, 19, 21))
        self.rank, self.dtype = pick(rng, (1, 2, 2, 3)), np.dtype(pick(rng, dtypes))
        mode = pick(rng, ("nearest", "nearest", "linear", *["cubic"] * (opset > 10)))
        self.attributes, self.roi = {"mode": mode}, None
        self.scales = f32(1, 1, *(pick(rng, SCALES) for _ in range(self.rank)))
        self.sizes = None
        if opset == 9:
            self.scales = np.maximum(self.scales, 1 / self.scales)
        if opset <= 10:
            return
        further = ["tf_crop_and_resize", *["half_pixel_symmetric"] * (opset >= 19)]
        further += ["tf_half_pixel_for_nn"] * (opset < 13)
        self.attributes |= {
            "coordinate_transformation_mode": pick(rng, COORDINATES * 2 + further),
            "nearest_mode": pick(rng, ROUNDINGS),
            "exclude_outside": int(mode != "nearest" and rng.random() < 0.3),
        }
        if opset >= 18 and mode != "nearest":
            self.attributes["antialias"] = int(rng.integers(2))
        if rng.random() < 0.4:
            self.scales, self.sizes = None, i64(2, 3, *rng.integers(1, 30, self.rank))
        if self.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
            starts, ends = rng.integers(-2, 3, self.rank) / 8, rng.integers(5, 11, self.rank) / 8
            self.scales, self.sizes = None, i64(2, 3, *rng.integers(1, 30, self.rank))
            self.roi, self.attributes["extrapolation_value"] = f32(0, 0, *starts, 1, 1, *ends), 7.0
        elif opset >= 18 and self.sizes is not None and rng.random() < 0.4:
            self.sizes = self.sizes[2:] + 9
            self.attributes["axes"] = list(range(-self.rank, 0))
            self.attributes["keep_aspect_ratio_policy"] = pick(rng, ("not_larger", "not_smaller"))

    def draw_input(self):
        lengths = self.rng.choice([4, 5, 7, 10, 14, 20, 26, 30], self.rank)
        return values(self.rng, (2, 3, *lengths), self.dtype)

    def model(self, x, is_symbolic):
        absent = f32() if self.opset < 13 else None
        others = [each if each is not None else absent for each in (self.roi, self.scales)]
        others = [self.scales] if self.opset <= 10 else [*others, self.sizes]
        shape = [2, 3, *"dhw"[-self.rank :]] if is_symbolic else None
        op = "Upsample" if self.opset == 9 else "Resize"
        return one_node(op, x, *others, opset=self.opset, shape=shape, **self.attributes)

    def expected(self, x):
        x = x.astype(float)
        if self.opset > 10:
            given = {"roi": self.roi, "scales": self.scales, "sizes": self.sizes}
            return oracle.resize(x, **given, **self.attributes)
        for axis, scale in enumerate(self.scales):
            x = oracle.resize(
                x,
                scales=f32(scale),
                axes=[axis],
                coordinate_transformation_mode="asymmetric",
                nearest_mode="ceil" if scale < 1 else "floor",
                **self.attributes,
            )
        return x


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    "runtime, draws, dtypes",
    [
        ("onnxruntime", 200, ("f4", "f4", "f4", "u1", "i2", "f8", "f2", "i8")),
        ("openvino", 80, ("f4", "f4", "u1", "i4")),
    ],
)
def test_a_rewritten_resize_gives_the_exact_values(runtime, draws, dtypes, is_symbolic):
    rewritten = 0
    for seed in range(draws):
        job = RandomResize(seed, dtypes)
        x = job.draw_input()
        model = job.model(x, is_symbolic)
        coordinates = job.attributes.get("coordinate_transformation_mode")
        needs_lengths = (coordinates, job.attributes["mode"]) == ("half_pixel_symmetric", "nearest")
        if not resamp.infer_shapes(model).notes or (is_symbolic and needs_lengths):
            continue
        fixed, context = fixed_wholly(model), f"{seed}: {onnx.printer.to_text(model)}"
        run = runtime_for(runtime, fixed)
        for each in [x, job.draw_input(), job.draw_input()] if is_symbolic else [x]:
            assert_same(y := run(x=each), job.expected(each), context)
            assert y.dtype == x.dtype
        assert_same(resamp.run(fixed, x)["y"], job.expected(x), context)
        rewritten += 1
    assert rewritten > draws / 2


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_float32_scale_stays_exact_on_long_symbolic_axes(runtime, rounding):
    for scale in (0.7, 0.35, 1.7, 1 / 3):
        given = {"nearest_mode": rounding, "coordinate_transformation_mode": "half_pixel"}
        model = one_node("Resize", ramp(1, dtype="u4"), None, f32(scale), shape=["w"], **given)
        run = runtime_for(runtime, fixed_wholly(model))
        for x in (ramp(length, dtype="u4") for length in (10, 999, 4000, 30_000)):
            np.testing.assert_array_equal(run(x=x), oracle.resize(x, scales=f32(scale), **given))


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_sizes_that_are_computed_at_run_time(runtime):
    given = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = parsed(
        """g (float[n, 2, h, w] x, float[n, 2, p, q] guide) => (float[n, 2, p, q] y) {
            sizes = Shape (guide)
            [it] y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
                (x, "", "", sizes) }"""
    )
    assert "nearest ties" in resamp.infer_shapes(model).notes[0]
    fixed = fixed_wholly(model)
    assert fixed.graph.input == model.graph.input and fixed.graph.output == model.graph.output
    run = runtime_for(runtime, fixed)
    for lengths, sizes in [((14, 26), (46, 82)), ((14, 5), (2, 5)), ((3, 3000), (7, 4100))]:
        x, guide = ramp(3, 2, *lengths), ramp(3, 2, *sizes)
        right = oracle.resize(x, sizes=guide.shape, **given)
        np.testing.assert_array_equal(run(x=x, guide=guide), right)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_like_onnxruntime_keeps_what_it_gave(is_symbolic):
    compared = 0
    for seed in range(150):
        job = RandomResize(seed, ["f4"])
        x = job.draw_input()
        model = job.model(x, is_symbolic)
        before = in_onnxruntime(model, x=x)
        if before is None or "axes" in job.attributes or not resamp.infer_shapes(model).notes:
            continue
        after = in_onnxruntime(fixed_wholly(model, like="onnxruntime"), x=x)
        assert_same(after, before, f"{seed}: {onnx.printer.to_text(model)}")
        compared += 1
    assert compared > 20


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_like_torch_gives_what_was_trained(runtime, is_symbolic):
    """And a model from torch has a note whenever onnxruntime departs from torch."""
    torch = pytest.importorskip("torch")
    rng, departures = np.random.default_rng(3), 0
    for _ in range(80):
        mode, opset = pick(rng, ("nearest", "nearest", "linear")), pick(rng, (10, 13, 18))
        x = values(rng, (1, 2, *rng.choice([4, 10, 14, 26, 58], 2)), "f4")
        attributes = {"mode": mode}
        if opset > 10:
            coordinates = "asymmetric" if mode == "nearest" else "pytorch_half_pixel"
            attributes |= {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        if opset > 10 and rng.random() < 0.5:
            call = {"size": [pick(rng, (1, 2, 46, 82, 94)) for _ in "hw"]}
            others = None, None, i64(1, 2, *call["size"])
        else:
            call = {"scale_factor": [float(pick(rng, SCALES)) for _ in "hw"]}
            others = [None] * (opset > 10) + [f32(1, 1, *call["scale_factor"])]
        shape = [1, 2, "h", "w"] if is_symbolic else None
        model = one_node("Resize", x, *others, opset=opset, shape=shape, **attributes)
        model.producer_name = "pytorch"
        call["mode"] = mode.replace("linear", "bilinear")
        trained = torch.nn.functional.interpolate(torch.from_numpy(x), **call).numpy()
        if (
            mode == "nearest"
            and "size" not in call
            and np.any(trained.shape[2:] == i64(*x.shape[2:]))
        ):
            continue  # torch copies such an axis in a small tensor, and not in a large one
        served = in_onnxruntime(model, x=x)
        if served.shape != trained.shape or not np.allclose(served, trained, atol=0.01):
            departures += 1
            fixed = fixed_wholly(model, like="torch")
            assert_same(runtime_for(runtime, fixed)(x=x), trained, f"{x.shape} {call} {opset}")
    assert departures > 15


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_rewritten_grid_sample_gives_the_exact_values(runtime):
    rng, rewritten = np.random.default_rng(5), 0
    for _ in range(60 if runtime == "onnxruntime" else 25):
        rank, dtype = pick(rng, (1, 2, 2, 3)), pick(rng, ("f4", "f4", "u1", "i4"))
        given = {
            "mode": pick(rng, ("nearest", "linear", "cubic", "cubic")),
            "padding_mode": pick(rng, ("zeros", "border", "reflection")),
            "align_corners": int(rng.integers(2)),
        }
        x = values(rng, (2, 3, *rng.integers(2, 7, rank)), dtype)
        grid = rng.uniform(-2, 2, (2, *rng.integers(1, 5, rank), rank)).astype("f4")
        if runtime == "onnxruntime" and dtype == "f4":
            grid.flat[0] = pick(rng, (np.nan, np.inf, -1e30))
            grid.flat[0] = np.nan if given["padding_mode"] == "reflection" else grid.flat[0]
        shape = pick(rng, (None, [2, "c", *"dhw"[-rank:]]))
        model = one_node("GridSample", x, grid, shape=shape, **given)
        if resamp.infer_shapes(model).notes:
            y = runtime_for(runtime, fixed_wholly(model))(x=x)
            right = oracle.grid_sample(x.astype(float), grid, **given)
            assert_same(y, right, f"{x.shape} {dtype} {given}")
            rewritten += 1
    assert rewritten > 12


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_rewritten_clip_gives_the_exact_values(runtime):
    x, nan, codes = f32(-2, 3, np.nan, np.inf), np.float32("nan"), np.array([-900, 5, 900], "i2")
    for model, given, right in [
        (one_node("Clip", x, np.float32(0), nan), x, [0, 3, np.nan, np.inf]),
        (one_node("Clip", x, opset=9, min=float(nan), max=1.0), x, [-2, 1, np.nan, 1]),
        (one_node("Clip", x, opset=10, min=2.0, max=1.0), x, [1, 1, np.nan, 1]),
        (one_node("Clip", codes, np.int16(-160), np.int16(240)), codes, [-160, 5, 240]),
    ]:
        np.testing.assert_array_equal(runtime_for(runtime, fixed_wholly(model))(x=given), right)
