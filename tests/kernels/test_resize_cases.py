"""Small resizes whose right values are known: the rulings, and faults of other resamplers."""

from fractions import Fraction

import numpy as np
import pytest

import resamp
from accuracy import NUMBERS
from resamp.core.coordinates import output_shape
from resamp.core.spec import resize_spec

V = np.float32([10, 20, 40, 80])
NAN = np.nan
LINEAR, CUBIC = {"mode": "linear"}, {"mode": "cubic"}


def ramp(length):
    return np.arange(length, dtype=np.float32)


def at(coordinates):
    return {"coordinate_transformation_mode": coordinates}


CORNERS, CROP = at("align_corners"), at("tf_crop_and_resize")
FLOOR = at("asymmetric") | {"nearest_mode": "floor"}

VALUES = {
    "one output": (V, {"sizes": [1]} | LINEAR, [30]),
    "one output, pytorch": (V, {"sizes": [1]} | LINEAR | at("pytorch_half_pixel"), [10]),
    "one output, corners": (V, {"sizes": [1]} | LINEAR | CORNERS, [10]),
    "one output, crop": (V, {"sizes": [1], "roi": [0, 2 / 3]} | LINEAR | CROP, [20]),
    "the given scale": (ramp(3) * 10, {"scales": [1.5]} | LINEAR, [0, 5, 11.6667, 18.3333]),
    "out over in": (ramp(3) * 10, {"sizes": [4]} | LINEAR, [0, 6.25, 13.75, 20]),
    "3 × 2.5": (
        ramp(3),
        {"scales": [2.5]} | LINEAR | at("asymmetric"),
        [0, 0.4, 0.8, 1.2, 1.6, 2, 2],
    ),
    "corners use the whole length": (V, {"scales": [0.6]} | LINEAR | CORNERS, [10, 80]),
    "integers round": (np.uint8([0, 1]), {"sizes": [6]} | LINEAR | CORNERS, [0, 0, 0, 1, 1, 1]),
    "overshoot saturates": (
        np.uint8([0, 0, 255, 255]),
        {"sizes": [8]} | CUBIC,
        [0, 0, 0, 58, 197, 255, 255, 255],
    ),
    "antialias, edge left out": (
        V,
        {"sizes": [2], "antialias": 1, "exclude_outside": 1} | LINEAR,
        [18.5714, 54.2857],
    ),
    "antialias, edge repeated": (V, {"sizes": [2], "antialias": 1} | LINEAR, [17.5, 57.5]),
    "no antialias": (V, {"sizes": [2]} | LINEAR, [15, 60]),
    "cubic −0.75": (V, {"sizes": [2]} | CUBIC, [13.125, 61.875]),
    "cubic −0.5": (V, {"sizes": [2], "cubic_coeff_a": -0.5} | CUBIC, [13.75, 61.25]),
    "nearest is centred": (ramp(9), {"sizes": [3]}, [1, 4, 7]),
    "nearest is exact": (ramp(14), {"sizes": [2]} | FLOOR, [0, 7]),
    "3 × 2.1 is no repeat": (ramp(3), {"scales": [2.1]} | FLOOR, [0, 0, 0, 1, 1, 2]),
    "4 × 1.2 is resampled": (ramp(4), {"scales": [1.2]} | LINEAR, [0, 0.75, 1.58333, 2.41667]),
    "tf_half_pixel_for_nn": (
        ramp(6),
        {"sizes": [2], "nearest_mode": "floor"} | at("tf_half_pixel_for_nn"),
        [1, 4],
    ),
    "crop defaults to all": (V, {"sizes": [2]} | LINEAR | CROP, [10, 80]),
    "crop's fill saturates": (
        np.uint8([1, 2]),
        {"sizes": [3], "roi": [0, 2], "extrapolation_value": 300} | CROP,
        [1, 2, 255],
    ),
    "crop flips": (V, {"sizes": [4], "roi": [1, 0]} | LINEAR | CROP, [80, 40, 20, 10]),
    "NaN stays local": (
        np.float32([1, 2, NAN, 4, 5]),
        {"sizes": [9]} | LINEAR | CORNERS,
        [1, 1.5, 2, NAN, NAN, NAN, 4, 4.5, 5],
    ),
    "Inf stays Inf": (
        np.float32([1, np.inf, 3]),
        {"sizes": [5]} | LINEAR | CORNERS,
        [1, np.inf, np.inf, np.inf, 3],
    ),
    "empty is absent": (V, {"sizes": [2], "scales": [], "roi": np.zeros(0), "axes": []}, [10, 40]),
}


@pytest.mark.parametrize(("x", "attributes", "expected"), VALUES.values(), ids=VALUES)
def test_values(x, attributes, expected):
    result = resamp.resize(x, **attributes)
    assert result.dtype == x.dtype
    np.testing.assert_allclose(result, expected, atol=6e-5)  # the figures have 4 decimals


def test_7_to_17_is_not_a_sample_off():
    assert resamp.resize(ramp(7), sizes=[17], mode="linear")[8] == 3


@pytest.mark.parametrize("rank", range(1, 7))
def test_the_given_scale_enters_at_every_rank(rank):
    for axis in range(rank):
        x = np.moveaxis(np.broadcast_to(ramp(3), (2,) * (rank - 1) + (3,)), -1, axis).copy()
        y = resamp.resize(x, scales=[2.5], axes=[axis], mode="linear", **at("asymmetric"))
        np.testing.assert_allclose(y.take(1, axis), 0.4, rtol=1e-6)


LENGTHS = [
    ((10,), {"scales": np.float32([0.7])}, (6,)),
    ((10,), {"scales": [np.float32(0.7)]}, (6,)),
    ((1920,), {"scales": [0.7]}, (1344,)),
    ((9, 9), {"scales": [1 / 3, Fraction(1, 3)]}, (3, 3)),
    ((16777219,), {"scales": np.float32([1])}, (16777219,)),
    ((0, 3), {"scales": [2, 0.1]}, (0, 0)),
    ((10,), {"scales": [2], "roi": [0, 0.5]} | CROP, (20,)),
    ((6, 27), {"sizes": [7, 99], "keep_aspect_ratio_policy": "not_larger"}, (7, 32)),
    ((6, 27), {"sizes": [13, 1], "keep_aspect_ratio_policy": "not_smaller"}, (13, 59)),
    (
        (2, 6, 27),
        {"sizes": [99, 7], "axes": [-1, -2], "keep_aspect_ratio_policy": "not_larger"},
        (2, 7, 32),
    ),
]


@pytest.mark.parametrize(("shape", "attributes", "expected"), LENGTHS)
def test_lengths(shape, attributes, expected):
    assert resamp.resize(np.zeros(shape, np.uint8), **attributes).shape == expected
    assert output_shape(resize_spec(**attributes), shape) == expected


def test_a_float32_scale_is_not_mistaken_for_the_float_that_equals_it():
    scale = np.float32(2**-24 * 11744051)  # 0.7 as a float32
    assert len(resamp.resize(ramp(10), scales=[0.7])) == 7
    assert len(resamp.resize(ramp(10), scales=[scale])) == 6


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"scales": [2], "sizes": [2]}, "both"),
        ({}, "neither"),
        ({"scales": [[2]]}, "1-D"),
        ({"sizes": np.ones((1, 1), int)}, "1-D"),
        ({"scales": 2}, "1-D"),
        ({"scales": [2, 2]}, "2 numbers for 1 axes"),
        ({"sizes": [2], "roi": [0, 1, 1]} | CROP, "roi has 3"),
        ({"scales": [NAN]}, "finite"),
        ({"scales": [0]}, "above 0"),
        ({"scales": ["2"]}, "must be a number"),
        ({"sizes": [0]}, "above 0"),
        ({"sizes": [2.5]}, "whole"),
        ({"scales": [1e30]}, "overflows int64"),
        ({"sizes": [2**50]}, "does not fit in memory"),
        ({"scales": [2], "keep_aspect_ratio_policy": "not_larger"}, "needs sizes"),
        ({"sizes": [2], "mode": "bilinear"}, "unknown mode"),
        ({"sizes": [2], "mode": ["linear"]}, "unknown mode"),
        ({"sizes": [2], "antialias": 1}, "antialias"),
        ({"sizes": [2], "axes": [1]}, "out of range"),
        ({"sizes": [2, 2], "axes": [0, -1]}, "twice"),
        ({"sizes": [2], "threads": 0}, "threads"),
        ({"sizes": [2], "out": np.zeros(3, np.float32)}, "out is"),
        ({"sizes": [2], "out": np.zeros(2)}, "out is"),
        ({"sizes": [2], "out": V[:2]}, "shares memory"),
        ({"sizes": [2], "out": np.broadcast_to(np.float32(0), 2)}, "read-only"),
    ],
)
def test_refusals(attributes, cause):
    with pytest.raises(resamp.ResampError, match=cause):
        resamp.resize(V, **attributes)


def test_letter_case_is_forgiven_with_a_note():
    with pytest.warns(resamp.ResampWarning, match="'LiNear' is read as 'linear'"):
        assert resamp.resize(V, sizes=[1], mode="LiNear") == 30


def test_masks_are_refused_not_ignored():
    with pytest.raises(resamp.ResampError, match="masked"):
        resamp.resize(np.ma.masked_less(V, 15), sizes=[2])


ANY_TYPE = [
    np.array([True, False, True]),
    np.array(["a", "bcd", "é"]),
    np.array(["a", "bcd", "é"], np.dtypes.StringDType()),
    np.array([None, "text", 2**80], object),
    np.complex128([1j, 2, 3]),
    np.array([(1, 2, 3), (4, 5, 6), (7, 8, 9)], "u1,u1,u1"),
    np.array([1, 2, 3], "datetime64[s]"),
]


@pytest.mark.parametrize("x", ANY_TYPE, ids=lambda x: str(x.dtype))
def test_nearest_takes_any_type_and_the_others_refuse(x):
    result = resamp.resize(x, sizes=[7])
    assert (result.dtype, result.tolist()) == (x.dtype, x[[0, 0, 1, 1, 1, 2, 2]].tolist())
    sampled = resamp.grid_sample(x[None, None], [[[1.0], [-1.0], [0.0]]], "nearest", "border")
    assert (sampled.dtype, sampled[0, 0].tolist()) == (x.dtype, x[[2, 0, 1]].tolist())
    with pytest.raises(resamp.ResampError, match="use mode nearest"):
        resamp.resize(x, sizes=[7], mode="linear")


@pytest.mark.parametrize(
    "dtype", [t for t in NUMBERS if t.kind in "iu" and t.itemsize < 8], ids=str
)
@pytest.mark.parametrize("sizes", [(3, 2), (61, 47), (1, 1), (150, 333)])
def test_a_constant_image_stays_constant(dtype, sizes):
    for value in (np.iinfo(dtype).min, np.iinfo(dtype).max - 1):
        x = np.full((140, 270), value, dtype)
        assert (resamp.resize(x, sizes=sizes, mode="cubic", antialias=1) == value).all()


def test_64_bit_integers_saturate():
    for dtype in (np.int64, np.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        y = resamp.resize(np.array([low, low, high, high], dtype), sizes=[8], mode="cubic")
        assert (y[2], y[5]) == (low, high)


def test_rounding_has_no_bias():
    x = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
    assert abs(resamp.resize(x, scales=[0.5, 0.5], mode="linear").mean() - x.mean()) < 0.01


def test_a_fourth_channel_is_plain_data():
    x = np.tile(np.uint8([200, 100, 50, 0]), (8, 8, 1))
    assert (resamp.resize(x, scales=[0.5, 0.5], axes=[0, 1], mode="linear") == x[0, 0]).all()


def test_very_wide_filters_keep_their_accuracy():
    x = np.full(300_000, 0.1, np.float32)
    y = resamp.resize(x, sizes=[2], mode="linear", antialias=1)
    np.testing.assert_allclose(y, x[:2], rtol=1e-6)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_floats_get_an_ieee_cast(name):
    (dtype,) = [t for t in NUMBERS if t.name == name]
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    x = np.stack([every, np.roll(every, 1)])  # halfway between neighbours, so every sum is a tie
    for position in (0.5, 0.25):
        attributes = {"sizes": [1], "axes": [0], "roi": [position] * 2} | LINEAR | CROP
        with np.errstate(all="ignore"):
            expected = resamp.resize(x.astype(np.float32), **attributes).astype(dtype)
            result = resamp.resize(x, **attributes).astype(np.float32)
            np.testing.assert_array_equal(result, expected.astype(np.float32))


@pytest.mark.parametrize("layout", ["plain", "strided", "transposed", "swapped"])
def test_out_is_filled_and_returned(layout):
    x = np.random.default_rng(0).random((20, 30), np.float32)
    out = {
        "plain": np.zeros((9, 50), np.float32),
        "strided": np.zeros((18, 100), np.float32)[::2, ::-2],
        "transposed": np.zeros((50, 9), np.float32).T,
        "swapped": np.zeros((9, 50), np.dtype(np.float32).newbyteorder()),
    }[layout]
    assert resamp.resize(x, sizes=[9, 50], mode="cubic", out=out) is out
    np.testing.assert_array_equal(out, resamp.resize(x, sizes=[9, 50], mode="cubic"))
    grid = resamp.affine_grid([[[0.9, 0.1, 0], [0, 1, 0]]], [1, 1, 9, 50])
    resamp.grid_sample(x[None, None], grid, out=out[None, None])
    np.testing.assert_array_equal(out, resamp.grid_sample(x[None, None], grid)[0, 0])


def test_anything_with_an_array_interface():
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return V

    assert resamp.resize(Tensor(), sizes=[1], mode="linear") == 30
    assert resamp.resize([[1, 2]], scales=[1, 2]).tolist() == [[1, 1, 2, 2]]


def test_an_unchanged_array_is_a_copy():
    y = resamp.resize(V, scales=[1], mode="cubic")
    assert y.tolist() == V.tolist()
    assert not np.shares_memory(y, V)
