"""Lanczos and the cubic spline in warps, and antialiasing at listed points."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import resamp
from accuracy import NUMBERS, assert_accurate, noise, tiles
from resamp.core.regions import whole
from resamp.core.spec import SampleSpec
from resamp.plans import spline
from resamp.plans.points import GridPoints, MatrixPoints
from resamp.plans.warp import WarpPlan
from warp_jobs import axis_weights, check_warp, random_matrix, summed

WIDE = ["lanczos", "bspline"]
TURN = np.array([[0.9, 0.3, -2.2], [-0.35, 1.05, 6.4]])
SCIPYS = {"zeros": "grid-constant", "border": "nearest", "reflection": "reflect"}


def data(shape, dtype="float32"):
    return noise(np.random.default_rng(0), shape, dtype)


def in_tiles(plan, x, tile):
    out, tiled = np.empty(plan.out_shape, plan.out_dtype), plan.for_tiles(False)
    for region in tiles(plan.out_shape, tile):
        out[region] = tiled.run(x[tiled.source_region(region)], region)
    return out


@pytest.mark.parametrize("shape", [(30, 41), (19, 24, 23)])
@pytest.mark.parametrize("padding", SCIPYS)
def test_the_spline_is_scipys(shape, padding):
    x, rank, fill = data(shape), len(shape), 5 * (padding == "zeros")
    matrix = random_matrix(np.random.default_rng(2), shape, shape)[:rank]
    slopes, shift = matrix[::-1, rank - 1 :: -1], matrix[::-1, rank]
    expected = ndimage.affine_transform(x, slopes, shift, None, float, 3, SCIPYS[padding], fill)
    result = resamp.warp(x, matrix, mode="bspline", padding_mode=padding, fill=fill)
    assert_accurate(result, expected, x)


def test_onto_a_reference_the_spline_is_itks():
    sitk = pytest.importorskip("SimpleITK")
    x, spacing, origin = data((3, 24, 31)), (0.71, 0.83, 0.37), (-1.3, -0.9, -0.8)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = origin
    reference = resamp.Image(np.zeros((11, 33, 47), "u1"), "ZYX", resamp.Geometry(affine))
    moving = resamp.Image(x, "ZYX", resamp.Geometry(np.eye(4)))
    result = moving.warp(reference=reference, mode="bspline", fill=9).to_numpy()
    image, size = sitk.GetImageFromArray(x.astype(float)), reference.shape[::-1]
    expected = sitk.Resample(
        image, size, sitk.Transform(), sitk.sitkBSpline, origin, spacing, defaultPixelValue=9
    )
    assert_accurate(result, sitk.GetArrayFromImage(expected), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_worst_input_stays_inside_the_bound(dtype):
    """A checkerboard has the largest coefficients, and gains most from the prefilter's tail."""
    x = (np.indices((40, 40, 40)).sum(0) % 2 * 2 - 1).astype(dtype)
    matrix = np.c_[np.diag([0.5, 0.25, 0.75]), [15, 16, 17]]
    given = {"sizes": [6, 9, 9], "axes": [0, 1, 2], "padding_mode": "border", "antialias": False}
    for mode in WIDE:
        result = resamp.warp(x, matrix, mode=mode, **given)
        check_warp(x, matrix, result, mode=mode, fill=0, **given)


@pytest.mark.parametrize("dtype", NUMBERS[4:], ids=str)
def test_the_spline_in_other_types(dtype):
    x = data((9, 21), dtype)
    given = {"sizes": [8, 19], "axes": [0, 1], "padding_mode": "zeros", "fill": 7}
    result = resamp.warp(x, TURN, mode="bspline", **given)
    check_warp(x, TURN, result, mode="bspline", antialias=False, **given)


@pytest.mark.parametrize("mode", WIDE)
@pytest.mark.parametrize("padding", SCIPYS)
@pytest.mark.parametrize("shape", [(2, 3, 1, 2), (1, 2, 17, 29), (2, 1, 3, 9, 8)])
def test_grid_sample(mode, padding, shape):
    x, lengths = data(shape), shape[:1:-1]
    size = (len(x), *[1] * (len(lengths) - 1), 90, len(lengths))
    grid = np.random.default_rng(1).uniform(-2.5, 2.5, size)
    result = resamp.grid_sample(x, grid, mode, padding)
    for item, points, made in zip(x, grid.reshape(len(x), 90, -1), result, strict=True):
        weights = [
            axis_weights(((g + 1) * n - 1) / 2, np.ones(90), n, mode, padding)
            for g, n in zip(points.T, lengths, strict=True)
        ]
        padded = np.pad(item.astype(float), [(0, 0)] + [(0, 1)] * len(lengths))
        assert_accurate(made.reshape(len(item), -1), summed(padded, weights), x)
    lazy = resamp.grid_sample(da.from_array(x, 5), grid, mode, padding)
    assert lazy.compute().tobytes() == result.tobytes()


@pytest.mark.parametrize("mode", WIDE)
@pytest.mark.parametrize("length", [2, 3, 20])
def test_aligned_corners_mirror_on_the_edge_sample(mode, length):
    x = data((1, 1, 1, length))
    grid = np.random.default_rng(1).uniform(-1, 1, (1, 1, 50, 2))
    longer = np.pad(x, [(0, 0)] * 3 + [(30, 30)], "reflect")
    inner = grid * (length - 1) / (length + 59)
    expected = resamp.grid_sample(longer, inner, mode, "border", True)
    assert_accurate(resamp.grid_sample(x, grid, mode, "reflection", True), expected, x)


@pytest.mark.parametrize("mode", WIDE)
@pytest.mark.parametrize("padding", ["fill", "border", "reflection", "itk"])
@pytest.mark.parametrize("has_nan", [False, True])
def test_tiles_have_the_same_bits(mode, padding, has_nan):
    x = data((2, 110, 140))
    x[0, 50, 60] = np.nan if has_nan else 0
    matrix = np.array([[1.25, 0.25, -41], [-0.25, 1.5, -15], [0, 0, 1]])
    spec = SampleSpec(mode, padding, in_voxels=True, fill=3)
    for antialias in (False, True):
        points = MatrixPoints(matrix, (120, 150), antialias)
        plan = WarpPlan(x.shape, x.dtype, (1, 2), points, spec)
        expected = plan.run(x, whole(plan.out_shape))
        assert in_tiles(plan, x, (1, 31, 23)).tobytes() == expected.tobytes()


def test_a_patch_prefilters_only_its_surroundings(monkeypatch):
    boxes, make = [], spline.compute_coefficients
    monkeypatch.setattr(
        spline, "compute_coefficients", lambda *a: boxes.append(a[0].size) or make(*a)
    )
    resamp.warp(data((500, 500)), [[1, 0, 200.5], [0, 1, 200.5]], [20, 20], mode="bspline")
    assert len(boxes) == 1 and boxes[0] < 60 * 60


@pytest.mark.parametrize("mode", WIDE)
def test_nan_spreads_only_along_axes_where_a_point_is_between_samples(mode):
    x = data((40, 41, 42))
    x[20, 21, 22] = np.nan
    for shift in np.ndindex(2, 2, 2):
        result = resamp.warp(x, np.c_[np.eye(3), np.array(shift) / 2], mode=mode)
        spread = [len(set(each)) > 1 for each in np.nonzero(np.isnan(result))]
        assert spread == [bool(each) for each in shift[::-1]]
        clean = resamp.warp(np.nan_to_num(x), np.c_[np.eye(3), np.array(shift) / 2], mode=mode)
        assert_accurate(result, np.where(np.isnan(result), np.nan, clean), x)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
@pytest.mark.parametrize("mode", WIDE)
def test_a_constant_stays_and_whole_shifts_are_exact(mode, dtype):
    top = np.full((20, 30), np.iinfo(dtype).max - 1, dtype)
    np.testing.assert_array_equal(resamp.warp(top, TURN, mode=mode, padding_mode="border"), top)
    x = data((20, 30), dtype)
    np.testing.assert_array_equal(resamp.warp(x, np.eye(3), mode=mode), x)


def test_antialiased_scalings_are_resizes():
    x, matrix = data((50, 12)), [[0.5, 0, -0.25], [0, 2.5, 0.75]]
    for mode, tolerance in (("lanczos", 1e-5), ("bspline", 5e-3)):
        result = resamp.warp(x, matrix, [20, 24], mode=mode, padding_mode="border", antialias=True)
        expected = resamp.resize(x, sizes=[20, 24], mode=mode, antialias=True)
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(x).max())
    with pytest.raises(resamp.ResampError, match="cannot `antialias` a perspective"):
        resamp.warp(x, [*matrix, [0.01, 0, 1]], mode="bspline", antialias=True)


@pytest.mark.parametrize("mode", ["linear", "cubic", "label", *WIDE])
def test_listed_points_antialias_as_their_matrix_does_and_itk_fills_outside(mode):
    x, shape = data((60, 70), "uint8").astype("f4") // 100, (41, 35)
    matrix = np.array([[2.4, 0.7, -20.13], [-0.6, 1.5, 3.33], [0, 0, 1]])  # no point on the edge
    mapped = MatrixPoints(matrix, shape, antialias=True)
    listed = GridPoints(mapped.block(whole(shape)))
    listed.widths = mapped.widening(x.shape)[::-1]
    spec = SampleSpec(mode, "itk", in_voxels=True, fill=7)
    plans = [WarpPlan(x.shape, x.dtype, (0, 1), points, spec) for points in (mapped, listed)]
    result = plans[0].run(x, whole(shape))
    assert_accurate(in_tiles(plans[1], x, (16, 13)), result, x)
    is_inside = ((listed.grid >= -0.5) & (listed.grid < [69.5, 59.5])).all(-1)
    np.testing.assert_array_equal(result != 7, is_inside)
    if mode != "bspline":  # which mirrors
        border = resamp.warp(x, matrix, shape, mode=mode, padding_mode="border", antialias=True)
        assert_accurate(result, np.where(is_inside, border, 7), x)
