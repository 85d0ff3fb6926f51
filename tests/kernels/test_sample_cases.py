"""Small GridSample, AffineGrid and Clip jobs whose right values are known."""

import numpy as np
import pytest

import resamp

V = np.float32([10, 20, 40, 80])
NAN, INF = np.nan, np.inf


def along_x(values, positions, *attributes):
    grid = np.float32([[[[position, 0] for position in positions]]])
    return resamp.grid_sample(np.asarray(values)[None, None, None], grid, *attributes).ravel()


@pytest.mark.parametrize(
    ("values", "positions", "attributes", "expected"),
    [
        (V, [-1.125, -0.875, 1.125], ("cubic", "border"), [9.64844, 8.94531, 81.40625]),
        (np.float32([1, 2, 4, 8]), [1.2], ("cubic", "border", True), [8.441]),
        (V, [5, 1e10, 1e30, -INF], ("linear", "zeros"), [0, 0, 0, 0]),
        (V, [INF, 1e30, -1e30], ("linear", "border"), [80, 80, 10]),
        (V, [1e30, 4.25, INF], ("linear", "reflection"), [30, 40, NAN]),
        (V, [NAN], ("nearest", "border"), [NAN]),
        (np.uint8(V), [NAN, 0.01], ("linear", "border"), [0, 30]),
        (V, [-0.5, 0, 0.5], ("nearest", "zeros"), [10, 40, 40]),
        (V, [1.5], ("nearest", "reflection"), [80]),
        (V[:1], [0.3, 7.9], ("cubic", "reflection", True), [10, 10]),
        (V[:1], [INF, NAN], ("linear", "border", True), [10, NAN]),
    ],
)
def test_values(values, positions, attributes, expected):
    np.testing.assert_allclose(along_x(values, positions, *attributes), expected, atol=1e-4)


def test_the_output_has_the_grids_shape():
    assert resamp.grid_sample(np.zeros((1, 4, 6, 7)), np.zeros((1, 3, 5, 2))).shape == (1, 4, 3, 5)
    assert resamp.grid_sample(np.zeros((0, 4, 6, 7)), np.zeros((0, 3, 5, 2))).shape == (0, 4, 3, 5)


@pytest.mark.parametrize("grid_shape", [(1, 3, 5, 3), (3, 5, 2), (2, 3, 5, 2)])
def test_a_grid_that_does_not_fit_is_named(grid_shape):
    with pytest.raises(resamp.ResampError, match=r"grid has shape .* expected \(1, any, any, 2\)"):
        resamp.grid_sample(np.zeros((1, 1, 4, 4)), np.zeros(grid_shape))


def test_affine_grid_puts_an_axis_of_length_1_at_0():
    grid = resamp.affine_grid([[[1, 0, 0], [0, 1, 0]]], [1, 1, 1, 2], align_corners=True)
    assert grid.tolist() == [[[[-1, 0], [1, 0]]]]


def test_affine_grid_names_a_theta_that_does_not_fit():
    with pytest.raises(resamp.ResampError, match=r"expected \(1, 3, 4\)"):
        resamp.affine_grid(np.zeros((1, 2, 3)), [1, 1, 4, 4, 4])


@pytest.mark.parametrize(
    ("x", "low", "high", "expected"),
    [
        (np.float32([-2, 3, NAN]), 0, 1, [0, 1, NAN]),
        (np.float32([-2, 3, NAN]), 0, NAN, [0, 3, NAN]),
        (np.float32([-0.0, INF]), 0, None, [-0.0, INF]),
        (np.float32([1, 9]), 5, 3, [3, 3]),
        (np.int64([2**53 + 1, 2**60]), None, 2**53 + 3, [2**53 + 1, 2**53 + 3]),
        (np.uint8([0, 255]), -5, 254.5, [0, 254]),
        (np.array(7, np.int16), np.array([9]), None, 9),
    ],
)
def test_clip(x, low, high, expected):
    assert resamp.clip(x, low, high).tobytes() == np.array(expected, x.dtype).tobytes()


def test_clip_in_place():
    x = np.arange(100, dtype=np.float32)
    assert resamp.clip(x, 10, 20, out=x) is x
    np.testing.assert_array_equal(x, np.arange(100).clip(10, 20))


@pytest.mark.parametrize(("x", "low"), [(V, [1, 2]), (V, "1"), (np.array(["a"]), 0)])
def test_clip_refusals(x, low):
    with pytest.raises(resamp.ResampError):
        resamp.clip(x, low)
