"""A warp through a flow and a matrix, and the fills of the array functions."""

import numpy as np
import pytest
from scipy import ndimage

import oracle
import resamp
from accuracy import assert_accurate, noise, pick, relaid
from warp_jobs import check_warp, random_matrix, random_warp


def points_of(matrix, sizes, flow):
    """The input's coordinates, in array order."""
    rank, indices = len(sizes), np.indices(sizes, float)
    scales = (np.array(flow.shape[:-1]) - 1) / np.maximum(np.subtract(sizes, 1), 1)
    nodes = indices * scales.reshape(-1, *[1] * rank)
    planes = np.moveaxis(np.float64(flow), -1, 0)
    moves = [ndimage.map_coordinates(each, nodes, order=1, mode="nearest") for each in planes]
    square = np.vstack([matrix, np.eye(rank + 1)[len(matrix) :]])
    *points, w = np.tensordot(square, [*indices[::-1] + moves, np.ones(sizes)], 1)
    return np.array(points[::-1]) / w


def random_job(rng):
    rank = pick(rng, [2, 3])
    lengths, sizes = rng.integers(1, [60, 14][rank - 2], (2, rank)).tolist()
    sizes[-1] = pick(rng, [sizes[-1], 96, 300])
    nodes = [pick(rng, [n, min(n, 2), int(rng.integers(min(n, 2), n + 1))]) for n in sizes]
    flow = rng.normal(0, 2, (*(sizes if rng.random() < 0.3 else nodes), rank))
    flow = relaid(rng, flow.astype(pick(rng, ["float32", "float64", "int16"])))
    return lengths, random_matrix(rng, lengths, sizes, pick(rng, [0.2, 1])), sizes, flow


@pytest.mark.parametrize("seed", range(6))
def test_against_scipy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        lengths, matrix, sizes, flow = random_job(rng)
        x, points = noise(rng, lengths, "float32"), points_of(matrix, sizes, flow)
        given = {"mode": "grid-constant", "cval": 7}
        exact = ndimage.map_coordinates(np.float64(x), points, order=1, **given)
        result = resamp.warp(relaid(rng, x), matrix, sizes, flow=flow, fill=7)
        assert_accurate(result, exact, np.append(x, np.float32(7)))
        picked = resamp.warp(x, matrix, sizes, flow=flow, fill=7, mode="nearest")
        is_clear = (abs(points % 1 - 0.5) > 1e-9).all(0)
        nearest = ndimage.map_coordinates(x, points, order=0, **given)
        np.testing.assert_array_equal(picked[is_clear], nearest[is_clear])


@pytest.mark.parametrize("mode", ["linear", "cubic", "label", "bspline"])
def test_no_flow_is_the_matrix_alone_and_chunks_have_the_same_bits(mode, rng):
    dask_array = pytest.importorskip("dask.array")
    x, matrix = noise(rng, (30, 40, 3), "uint8") % 4, np.array([[0.9, 0.1, 1], [-0.1, 0.8, 3]])
    still = resamp.warp(x, matrix, [25, 150], flow=np.zeros((2, 3, 2)), mode=mode)
    check_warp(x, matrix, still, [25, 150], [0, 1], mode, "zeros", 0, False)
    given = {"flow": rng.normal(0, 2, (4, 7, 2)), "mode": mode, "fill": (1, 2, 3)}
    lazy = resamp.warp(dask_array.from_array(x, (16, 23, 2)), matrix, [25, 150], **given)
    np.testing.assert_array_equal(lazy, resamp.warp(x, matrix, [25, 150], **given))


def test_a_coarse_flow_is_interpolated_in_the_kernel(kernels):
    resamp.warp(np.zeros((9, 9, 9)), np.eye(4), flow=np.zeros((3, 3, 3, 3)))
    assert any("elastic of coarse" in variant for variant in kernels)


@pytest.mark.parametrize(("shrink", "taps"), [(1.1, 4), (2, 4), (2.5, 6), (3.1, None)])
@pytest.mark.parametrize("mode", ["linear", "label"])
def test_a_little_antialiasing_fits_a_window(shrink, taps, mode, kernels, rng):
    x, matrix = (
        noise(rng, (70, 90), "uint8") % 5,
        shrink * np.array([[0.8, 0.6, -3], [-0.6, 0.8, 9]]),
    )
    result = resamp.warp(x, matrix, [30, 50], mode=mode, antialias=True)
    [locate] = [variant for variant in kernels if "locate" in variant[0]]
    assert locate[-2:] == (taps, True) if taps else locate[0] == "widened.locate"
    check_warp(x, matrix, result, [30, 50], [0, 1], mode, "zeros", 0, True)


def test_a_warps_fill_for_each_channel(rng):
    for _ in range(40):
        x, matrix, given = random_warp(rng, [np.dtype("uint8"), np.dtype("float32")])
        others = [axis for axis in range(x.ndim) if axis not in given["axes"]]
        if not others:
            continue
        given |= {"padding_mode": "zeros", "fill": rng.integers(0, 99, x.shape[others[-1]])}
        result = resamp.warp(relaid(rng, x), matrix, **given)
        for k, fill in enumerate(given["fill"]):
            own = x.take([k], others[-1]), matrix, result.take([k], others[-1])
            check_warp(*own, **given | {"fill": fill})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("fill", [-1024, (5, -6, 7)])
def test_grid_samples_fill(mode, fill, rng):
    for rank in (2, 3):
        x, grid = (
            noise(rng, (2, 3, *[7] * rank), "float64"),
            rng.uniform(-1.5, 1.5, (2, *[6] * rank, rank)),
        )
        levels = np.reshape(fill, (-1, *[1] * rank))
        exact = oracle.grid_sample(x - levels, grid, mode=mode) + levels
        np.testing.assert_allclose(resamp.grid_sample(x, grid, mode, fill=fill), exact, atol=1e-9)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"flow": np.zeros((2, 4, 4))}, "last one of 2"),
        ({"flow": np.zeros((9, 4, 2))}, "or fewer down to 2"),
        ({"flow": np.zeros((1, 4, 2))}, "or fewer down to 2"),
        ({"flow": np.zeros((4, 4, 2)), "antialias": True}, "antialias"),
        ({"fill": (1, 2)}, "2 numbers"),
    ],
)
def test_refusals(given, words):
    with pytest.raises(resamp.ResampError, match=words):
        resamp.warp(np.zeros((8, 8, 3)), np.eye(3), **given)
    with pytest.raises(resamp.ResampError, match="padding_mode"):
        resamp.grid_sample(
            np.zeros((1, 1, 2, 2)), np.zeros((1, 1, 1, 2)), "linear", "border", fill=1
        )
