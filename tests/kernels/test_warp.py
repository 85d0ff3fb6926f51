"""``resamp.warp``, and the other ways to points that a kernel makes from a matrix."""

import os
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from onnx import TensorProto, helper
from scipy import ndimage

import resamp
from accuracy import NUMBERS, TUNED, assert_accurate, noise, pick, relaid
from resamp.kernels.compiler import cpu
from resamp.plans.points import MatrixPoints, Points
from resamp.plans.variants import variants_for
from warp_jobs import check_warp, random_matrix, random_warp

HERE = Path(__file__).parent
TURN = np.array([[0.9, 0.3, -2.2], [-0.35, 1.05, 6.4]])
MODES = ["nearest", "linear", "cubic", "label"]


def data(shape, dtype="float32"):
    return noise(np.random.default_rng(0), shape, dtype)


def ways(kernels):
    return {variant[1] for variant in kernels if variant[0].startswith("locate.")}


def is_fixed(kernels):
    return any("fixed" in variant for variant in kernels)


def test_random_warps_are_accurate_in_any_layout_and_need_only_warmed_kernels(kernels):
    rng = np.random.default_rng(1)
    for _ in range(150):
        x, matrix, given = random_warp(rng, TUNED)
        result = resamp.warp(x, matrix, **given)
        check_warp(x, matrix, result, **given)
        assert resamp.warp(relaid(rng, x), matrix, **given).tobytes() == result.tobytes()
        out = relaid(rng, np.zeros_like(result))
        out.flags.writeable = True
        assert resamp.warp(x, matrix, out=out, **given) is out
        np.testing.assert_array_equal(out, result)
    assert ways(kernels) == {"mapped"} and is_fixed(kernels)
    assert set(kernels) <= set(variants_for())


@pytest.mark.parametrize("dtype", NUMBERS[len(TUNED) :], ids=str)
@pytest.mark.parametrize("mode", ["linear", "label"])
def test_other_types(dtype, mode):
    x = data((9, 21), dtype)
    given = {"sizes": [8, 19], "axes": [0, 1], "mode": mode, "padding_mode": "zeros", "fill": 7}
    check_warp(x, TURN, resamp.warp(x, TURN, **given), antialias=False, **given)


@pytest.mark.parametrize(("length", "in_fixed_point"), [(524_000, True), (525_000, False)])
def test_the_far_end_of_a_long_axis_is_as_exact_as_the_near_one(kernels, length, in_fixed_point):
    x = data((2, length))
    result = resamp.warp(x, [[0.7, 0, length - 30.1], [0, 1, 0.5]], [1, 50])
    assert is_fixed(kernels) == in_fixed_point
    exact = np.interp(np.arange(50) * 0.7 - 0.1, np.arange(-1, 31), [*x[:, -31:].mean(0), 0])
    assert_accurate(result, exact[None], x)


@pytest.mark.parametrize("shape", [(30, 41), (9, 14, 23)])
@pytest.mark.parametrize(
    ("padding", "theirs"),
    [("zeros", "grid-constant"), ("border", "nearest"), ("reflection", "reflect")],
)
def test_linear_is_scipys(shape, padding, theirs):
    x, rank = data(shape, "float64"), len(shape)
    matrix, fill = (
        random_matrix(np.random.default_rng(2), shape, shape)[:rank],
        5 * (padding == "zeros"),
    )
    slopes, shift = matrix[::-1, rank - 1 :: -1], matrix[::-1, rank]
    expected = ndimage.affine_transform(x, slopes, shift, order=1, mode=theirs, cval=fill)
    assert_accurate(resamp.warp(x, matrix, padding_mode=padding, fill=fill), expected, x)


@pytest.mark.parametrize("tilt", [(0, 0, 1), (0, 0, 2), (0.004, -0.002, 1)])
def test_forward_takes_the_inverse(tilt):
    x, matrix = data((20, 30), "float64"), np.vstack([TURN, tilt])
    assert_accurate(resamp.warp(x, np.linalg.inv(matrix), forward=True), resamp.warp(x, matrix), x)
    moved = resamp.warp(x, [[1, 0, 2], [0, 1, 1]], forward=True)
    np.testing.assert_array_equal(moved, np.pad(x, [(1, 0), (2, 0)])[:20, :30])


def test_chunks_and_threads_do_not_change_bits():
    rng = np.random.default_rng(3)
    for _ in range(40):
        x, matrix, given = random_warp(rng, [np.dtype("uint8"), np.dtype("float32")])
        lazy = resamp.warp(da.from_array(x, [n // 2 + 1 for n in x.shape]), matrix, **given)
        assert isinstance(lazy, da.Array)
        assert lazy.compute().tobytes() == resamp.warp(x, matrix, **given).tobytes()
    x = data((300, 400, 3))
    horizon = np.vstack([TURN, [-0.004, 0, 1]])
    for matrix, antialias in ((TURN, False), (TURN * 3, True), (horizon, False)):
        given = {"axes": [0, 1], "antialias": antialias}
        expected = resamp.warp(x, matrix, threads=1, **given).tobytes()
        assert resamp.warp(x, matrix, threads=3, **given).tobytes() == expected
        assert (
            resamp.warp(da.from_array(x, (70, 90, 2)), matrix, **given).compute().tobytes()
            == expected
        )


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interleaved_pixels_have_a_path_with_the_bits_of_planes(kernels, dtype, channels, mode):
    x = data((25, 37, channels), dtype)
    fast = resamp.warp(x, TURN, axes=[0, 1], mode=mode, fill=9)
    assert {kernel[3] for kernel in kernels if kernel[0] == "sample.pixels"} == {(channels,)}
    kernels.forget()
    planes = resamp.warp(np.moveaxis(x, -1, 0).copy(), TURN, mode=mode, fill=9)
    assert not any((channels,) in kernel for kernel in kernels)
    assert np.moveaxis(planes, 0, -1).tobytes() == fast.tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(6, 40), (6, 40, 3)])
def test_a_weight_of_zero_spreads_no_nan_from_the_input_or_the_fill(mode, shape):
    x = data(shape)
    x[2, 5] = np.nan
    result = resamp.warp(x, [[1, 0, -1], [0, 1, 0]], axes=[0, 1], mode=mode, fill=np.nan)
    np.testing.assert_array_equal(result[:, 1:], x[:, :-1])
    assert np.isnan(result[:, 0]).all()


def test_fill_takes_the_inputs_type():
    away = [[1, 0, 99], [0, 1, 0]]
    assert (resamp.warp(data((3, 3), "uint8"), away, fill=300) == 255).all()
    assert resamp.warp(data((3, 3), "int64"), away, mode="label", fill=2**62 + 1)[0, 0] == 2**62 + 1
    assert resamp.warp(np.zeros((3, 3), bool), away, mode="label", fill=True).all()


def test_a_point_on_the_horizon_is_fill():
    result = resamp.warp(np.ones((3, 3), "f4"), [[1, 0, 0], [0, 1, 0], [1, 0, -1]], fill=5)
    assert result[:, 1].tolist() == [5, 5, 5]


@pytest.mark.parametrize("dtype", ["U3", object, "complex128"])
def test_nearest_takes_any_type(dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype)
    for matrix, expected in (([[-1, 0, 3], [0, 1, 0]], x[:, ::-1]), (np.eye(3), x)):
        np.testing.assert_array_equal(resamp.warp(x, matrix, mode="nearest"), expected)


def test_antialias_filters_noise_that_shrinks_and_leaves_a_turn_alone():
    x = np.random.default_rng(4).standard_normal((400, 400), np.float32)
    turn = np.float32([[0.8, -0.6, 170], [0.6, 0.8, 30]])
    third = turn * [3, 3, 1]
    assert resamp.warp(x, third, [60, 60], antialias=True).std() < 0.3
    assert resamp.warp(x, third, [60, 60]).std() > 0.6
    assert resamp.warp(x, turn, antialias=True).tobytes() == resamp.warp(x, turn).tobytes()


@pytest.mark.parametrize("mode", ["linear", "cubic", "label"])
def test_an_antialiased_scaling_is_a_resize(mode):
    x = (data((50, 12), "uint8") // 100).astype("f4")
    matrix = [[0.5, 0, -0.25], [0, 2.5, 0.75]]
    result = resamp.warp(x, matrix, [20, 24], mode=mode, padding_mode="border", antialias=True)
    expected = resamp.resize(x, sizes=[20, 24], mode=mode, antialias=True)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "float32", "int64", "float64"])
def test_a_tie_of_labels_goes_to_the_smallest(dtype):
    x = np.tile([3, 1, 2, 100, 0] if dtype == "uint16" else [3, -1, -2, 100, 0], (2, 5)).astype(
        dtype
    )
    result = resamp.warp(x, [[1, 0, 0.5], [0, 1, 0]], mode="label", fill=50)
    np.testing.assert_array_equal(result, np.minimum(x, np.c_[x[:, 1:], [50, 50]]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": resamp.Image(np.zeros((4, 5)), "YX")}, r"image\.warp"),
        ({"x": np.ma.zeros((4, 5))}, "masked"),
        ({"x": np.zeros(5)}, "is for 2 axes"),
        ({"x": np.zeros((0, 5))}, "empty axis"),
        ({"x": np.zeros((4, 5), bool)}, "cannot interpolate"),
        ({"matrix": np.eye(2)}, "2×3 or 3×3"),
        ({"matrix": [["1"] * 3] * 2}, "give numbers"),
        ({"matrix": [[1, 0, 0], [0, 1]]}, "cannot be read"),
        ({"matrix": TURN * np.nan}, "finite"),
        ({"matrix": np.diag([1, 1, 0])}, "last row"),
        ({"matrix": [[1, 2, 0], [2, 4, 0]], "forward": True}, "no inverse"),
        ({"sizes": [3]}, "`sizes`"),
        ({"sizes": [3, 0]}, "`sizes`"),
        ({"sizes": [3, 2.5]}, "`sizes`"),
        ({"axes": [1, 0]}, "array order"),
        ({"axes": [0, 2]}, "`axes`"),
        ({"axes": [0, -2]}, "`axes`"),
        ({"mode": "sharp"}, "unknown mode"),
        ({"mode": ["linear"]}, "unknown mode"),
        ({"mode": "nearest", "antialias": True}, "`antialias`"),
        ({"fill": 3, "padding_mode": "border"}, "`fill` does not apply"),
        ({"fill": [1, 2, 3]}, "has 3 numbers"),
        ({"fill": np.nan}, "cannot hold"),
        ({"out": np.zeros((4, 4), "u1")}, "the result is"),
        ({"threads": 0}, "`threads`"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.warp(**{"x": np.zeros((4, 5), "u1"), "matrix": TURN} | given)


@pytest.mark.parametrize("mode", MODES)
def test_theta_and_a_reference_have_the_bits_of_listed_points(kernels, monkeypatch, mode):
    """Thirds and tenths put many points within rounding of a tie."""
    rng = np.random.default_rng(5)
    volume = resamp.Image(data((6, 9, 30)), "ZYX", resamp.Geometry(np.diag([0.1, 0.3, 0.7, 1])))
    oblique = np.array([[0.05, 0.1, 0, -0.3], [0, 0.1, 0.1, -0.6], [0.1, 0, 0.35, 0], [0, 0, 0, 1]])
    finer = resamp.Image(data((13, 29, 61)), "ZYX", resamp.Geometry(oblique))
    calls = [{"reference": finer, "fill": 3}]
    for padding in resamp.CHOICES["padding"]:
        calls.append({"theta": rng.integers(-4, 5, (3, 4)) / 3, "padding": padding})
    fused = [volume.warp(mode=mode, **given).to_numpy().tobytes() for given in calls]
    assert ways(kernels) == {"mapped"}
    kernels.forget()
    for kind in (Points, MatrixPoints):
        monkeypatch.setattr(kind, "kernel_matrix", lambda _: None)
    assert [volume.warp(mode=mode, **given).to_numpy().tobytes() for given in calls] == fused
    assert ways(kernels) == {"listed"}


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_a_graph_stores_no_grid_that_is_only_sampled(kernels, mode, kind):
    rng, dtype = np.random.default_rng(6), helper.tensor_dtype_to_np_dtype(kind)
    for size in ([2, 3, 9, 21], [2, 1, 3, 6, 18]):
        attributes = {"mode": mode, "padding_mode": pick(rng, resamp.CHOICES["padding"])}
        nodes = [
            helper.make_node("AffineGrid", ["theta", "size"], ["grid"], align_corners=1),
            helper.make_node("GridSample", ["x", "grid"], ["y"], **attributes),
        ]
        rank = len(size) - 2
        theta = (rng.integers(-4, 5, (2, rank, rank + 1)) / 3).astype(dtype)
        feeds = {
            "x": data([*size[:2], *[12] * rank], dtype),
            "theta": theta,
            "size": np.array(size),
        }
        kinds = {"size": TensorProto.INT64}
        inputs = [helper.make_tensor_value_info(n, kinds.get(n, kind), None) for n in feeds]
        results = []
        for names, way in ((["y"], "mapped"), (["y", "grid"], "listed")):
            outputs = [helper.make_tensor_value_info(name, kind, None) for name in names]
            graph = helper.make_graph(nodes, "warp", inputs, outputs)
            kernels.forget()
            model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
            results.append(resamp.run(model, feeds)["y"].tobytes())
            assert ways(kernels) == {way}
        assert results[0] == results[1]


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
@pytest.mark.parametrize("name", cpu.usable_targets())
def test_warps_are_right_between_guard_pages(name):
    environment = os.environ | {"RESAMP_CPU": name}
    paths = [str(HERE.parent), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, HERE / "guarded_warps.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "all inside\n"), result.stderr
