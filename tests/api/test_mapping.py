"""Masks, points and boxes go with the picture, and come back."""

import pickle

import cv2
import numpy as np
import pytest
from scipy import ndimage

import resamp
from accuracy import noise, pick, relaid
from resamp import Geometry, Image, Recipe


def painted(shape, place, sigma):
    """``place`` is x first."""
    squares = sum((i - p) ** 2 for i, p in zip(np.indices(shape), place[::-1], strict=True))
    return np.exp(-squares / (2 * sigma**2))


def centre_of(x):
    return np.array(ndimage.center_of_mass(np.where(x > 1e-3 * x.max(), x, 0)))[::-1]


def random_recipe(rng):
    steps = pick(
        rng,
        [
            {"size": rng.integers(70, 150, 2).tolist()},
            {"size": "120x120", "fit": "inside", "extent": "128x140"},
            {"size": "90x90", "fit": "outside", "max_side": 100, "multiple": 32},
            {
                "scale": round(rng.uniform(0.7, 1.6), 2),
                "coord": pick(rng, ["asymmetric", "align_corners"]),
            },
            {"size": "100x", "like": pick(rng, ["torchvision", "ultralytics"]), "multiple": 16},
            {"size": "90x80", "roi": "0.1,0.05,0.95,0.9", "antialias": False},
            {"extent": "100x110"},
        ],
    )
    if {"extent", "multiple"} & steps.keys():
        steps["anchor"], steps["fill"] = pick(rng, resamp.CHOICES["anchor"]), 0
    call = {
        "crop": pick(rng, [None, "80x76+9+11", "x=7:"]),
        "flip": pick(rng, [None, "x", "y", "x,y"]),
        "rotate": pick(rng, [None, None, 90, rng.uniform(-180, 180)]),
        "matrix": pick(rng, [None, None, np.eye(2, 3) + rng.normal(0, [0.03, 0.03, 1], (2, 3))]),
    }
    return Recipe(**steps), call


@pytest.mark.parametrize("seed", range(10))
def test_a_spot_is_where_a_recipes_mapping_says(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        (prepare, call), shape = random_recipe(rng), tuple(rng.integers(96, 112, 2).tolist())
        place = rng.uniform(45, 55, 2)
        x, mapping = painted(shape, place, 3), prepare.mapping(shape, **call)
        result, [moved] = prepare(x, **call), mapping.points([place])
        assert mapping.sizes == result.shape
        assert np.abs(centre_of(result) - moved).max() < 0.1, (prepare, call)
        assert np.abs(centre_of(mapping.apply(x)) - moved).max() < 0.1
        assert np.abs(centre_of(resamp.warp(x, mapping.matrix, mapping.sizes)) - moved).max() < 0.1
        assert np.abs(centre_of(mapping.inverse.apply(result)) - place).max() < 0.1
        np.testing.assert_allclose(mapping.inverse.points(moved), place)
        again = pickle.loads(pickle.dumps(prepare.mapping(x, **call)))
        np.testing.assert_array_equal(again.matrix, mapping.matrix)


@pytest.mark.parametrize("seed", range(10))
def test_a_spot_is_where_a_volumes_mapping_says(seed):
    rng = np.random.default_rng(seed)
    affine = np.diag([*rng.uniform(0.9, 1.3, 3) * rng.choice([-1, 1], 3), 1])
    affine[:3, :3] += rng.normal(0, 0.05, (3, 3))
    place = rng.uniform(18, 22, 3)
    x = painted((40, 42, 44), place, 2)
    image = Image(x, "ZYX", Geometry(affine, "mm", "RAS"))
    reference = Image(np.zeros((44, 44, 44)), "ZYX", image.resize(upright=True).geometry)
    calls = [
        lambda each: each.convert(orient=pick(rng, ["RAS", "LIA", "PSR"])),
        lambda each: each.convert(crop="x=2:,z=1:-1", flip="y,z"),
        lambda each: each.convert(multiple=16, anchor="bottom-right"),
        lambda each: each.resize(spacing=1.1, upright=bool(rng.integers(2))),
        lambda each: each.resize(scale="1.2x0.9x1"),
        lambda each: each.warp(rotate="x=12,z=-30", spacing=1),
        lambda each: each.warp(theta=np.eye(3, 4) + 0.03),
        lambda each: each.warp(reference=reference),
        lambda each: each.clip(0, 2),
    ]
    for number in rng.choice(len(calls), 3):
        image = calls[number](image)
    mapping = image.mapping
    assert mapping.sizes == image.shape
    for result in (image.to_numpy(), mapping.apply(x)):
        assert np.abs(centre_of(result) - mapping.points(place)).max() < 0.1
    assert np.abs(centre_of(mapping.inverse.apply(image.to_numpy())) - place).max() < 0.1


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "label", "lanczos", "area"])
def test_apply_is_the_recipe_where_nothing_is_cropped(mode, rng):
    for _ in range(10):
        x = noise(rng, rng.choice([12, 31, 48, 64], 2), "uint8") % pick(rng, [3, 255])
        sizing = pick(rng, [{"scale": 0.5}, {"size": "50x50", "fit": "inside"}, {"scale": "2x1"}])
        prepare, flip = Recipe(**sizing, mode=mode, extent="40x60", fill=9), pick(rng, ["", "x,y"])
        moved = prepare.mapping(x, flip=flip).apply(relaid(rng, x), mode, fill=9)
        slack = mode not in ("nearest", "label")  # A flip changes the order of the sums.
        np.testing.assert_allclose(np.int16(moved), prepare(x, flip=flip), rtol=0, atol=slack)


@pytest.mark.parametrize("rotate", [None, 17])
def test_apply_repeats_the_border_and_then_fills(rotate, rng):
    x = rng.random((20, 30, 3))
    mapping = Recipe("64x64", fit="inside", extent="70x70", antialias=False).mapping(
        x, rotate=rotate
    )
    grid = np.stack([*np.indices(mapping.sizes)[::-1], np.ones(mapping.sizes)], -1)
    across, down, _ = np.moveaxis(grid @ mapping.matrix.T, -1, 0)
    is_shown = (abs(across - 14.5) < 15) & (abs(down - 9.5) < 10)
    is_shown[:13] = is_shown[56:] = is_shown[:, :3] = is_shown[:, 67:] = False  # the padding
    planes = [ndimage.map_coordinates(p, [down, across], order=1, mode="nearest") for p in x.T.mT]
    expected = np.where(is_shown[..., None], np.dstack(planes), (2, 3, 4))
    np.testing.assert_allclose(mapping.apply(x, fill=(2, 3, 4)), expected, atol=1e-9)


def test_padding_hides_what_was_cropped_away():
    mapping = Recipe(crop="4x4+3+3", extent="8x8").mapping((10, 10))
    there = mapping.apply(np.ones((10, 10), "uint8"), "nearest", 7)
    np.testing.assert_array_equal(there, np.pad(np.ones((4, 4)), 2, constant_values=7))
    back = mapping.inverse.apply(there, "nearest", 5)
    np.testing.assert_array_equal(back, np.pad(np.ones((4, 4)), 3, constant_values=5))


def test_a_recipes_turn_is_opencvs_in_one_interpolation(rng):
    x = rng.random((50, 60, 3), "float32")
    result = Recipe("45x45", antialias=False)(x, "30x30+14+9", "x", rotate=20)
    matrix = cv2.getRotationMatrix2D((29.5, 24.5), 20, 1) * [[-1.5], [1.5]]
    matrix[:, 2] += 44.5 + 13.5 * 1.5, -8.5 * 1.5 - 0.5
    np.testing.assert_allclose(result, cv2.warpAffine(x, matrix, (45, 45)), atol=1e-4)


def test_a_turn_keeps_a_recipes_other_steps(rng):
    x = noise(rng, (40, 40, 4), "uint8")
    values = {"color": "bgr", "mean": (0.1, 0.2, 0.3), "std": 0.5, "fill": "mean"}
    prepare = Recipe("20x20", crop="c=0:3", to_layout="CYX", **values)
    np.testing.assert_allclose(prepare(x, rotate=90), prepare(np.rot90(x)), atol=1e-5)
    assert np.abs(prepare(x, rotate=45)[:, 0, 0]).max() < 1e-6
    assert prepare(x, rotate=0).tobytes() == prepare(x).tobytes()
    assert Recipe("20x20", like="ultralytics")(x, rotate=45)[0, 0].tolist() == [114] * 4
    assert Recipe(mean=0, fill=51, mode="nearest")(x, rotate=45)[0, 0, 0] == pytest.approx(0.2)


def test_boxes_are_cocos():
    mapping = Recipe("100x100", fit="inside", extent="100x100").mapping((100, 200), flip="x")
    boxes = [[0, 0, 200, 100], [20, 10, 60, 30], [-20, 0, 0, 2]]
    expected = [[0, 25, 100, 75], [70, 30, 90, 40], [100, 25, 110, 26]]
    np.testing.assert_allclose(mapping.boxes(boxes), expected, atol=1e-12)
    np.testing.assert_allclose(mapping.inverse.boxes(expected), boxes, atol=1e-12)
    assert mapping.boxes([]).shape == (0, 4) and mapping.points(np.zeros((2, 17, 2))).shape == (
        2,
        17,
        2,
    )
    turned = Recipe(scale=1).mapping((10, 10), rotate=45).boxes([0, 0, 10, 10])
    np.testing.assert_allclose(turned, 5 + 50**0.5 * np.array([-1, -1, 1, 1]))
    volume = Image(np.zeros((4, 6, 8)), "ZYX").resize(scale="2x1x0.5").mapping
    np.testing.assert_allclose(volume.boxes([[1, 1, 2, 3, 3, 4]]), [[2, 1, 1, 6, 3, 2]])


def test_points_are_x_first_whatever_the_arrays_order():
    x = painted((30, 20), (12, 8), 1.5)
    image = Image(x, "XY").resize("60x20")
    np.testing.assert_allclose(image.mapping.points([8, 12]), [16.5, 12])
    warped = resamp.warp(x, image.mapping.matrix, image.mapping.sizes)
    np.testing.assert_allclose(warped, image.to_numpy(), atol=1e-6)


def test_a_perspective(rng):
    matrix, points = np.array([[1, 0.1, 2], [0, 1, 1], [0.002, 0.001, 1]]), rng.random((5, 2)) * 50
    expected = cv2.perspectiveTransform(points[None], np.linalg.inv(matrix))[0]
    np.testing.assert_allclose(
        Recipe(scale=1).mapping((60, 60), matrix=matrix).points(points), expected
    )


def test_a_layout_and_a_single_slice_are_no_geometry():
    image = Image(np.zeros((1, 8, 6)), "ZYX").resize(scale=2, to_layout="XY")
    assert image.mapping.sizes == (16, 12) and image.mapping.matrix.shape == (3, 3)
    assert Image(np.zeros((8, 6)), "YX").mapping.matrix.tolist() == np.eye(3).tolist()


@pytest.mark.parametrize("rotate", [None, 10])
@pytest.mark.parametrize("axis", [0, -1])
def test_scores_come_back_as_labels(axis, rotate, rng):
    back = (
        Recipe("32x32", fit="inside", extent="32x32")
        .mapping((50, 90), "x=9:", rotate=rotate)
        .inverse
    )
    scores = np.moveaxis(rng.random((7, 32, 32), "float32"), 0, axis)
    axes = [1, 2] if axis == 0 else [0, 1]
    resized = back.apply(scores, fill=np.nan, axes=axes)
    expected = np.where(np.isnan(resized).any(axis), 255, resized.argmax(axis))
    labels = back.apply(scores, fill=255, argmax=axis)
    assert labels.dtype == np.uint8 and (labels == 255).any()
    np.testing.assert_array_equal(labels, expected)


def test_refusals():
    mapping, x = Recipe("8x8").mapping((4, 6)), np.zeros((4, 6))
    flow = Image(x, "YX").warp(flow=np.zeros((4, 6, 2))).resize(scale=2)
    stack = Image(np.zeros((2, 4, 6)), "TYX").warp(matrix={"t": [np.eye(3)] * 2})
    for call, words in [
        (lambda: mapping.apply(x.T), "takes 4×6"),
        (lambda: mapping.apply(x, "blurry"), "mode"),
        (lambda: mapping.apply(np.zeros((2, 4, 6)), argmax=3), "one of the 3 axes"),
        (lambda: mapping.apply(np.uint8(x), fill=-100), "cannot hold"),
        (lambda: mapping.points([[1, 2, 3]]), "N×2"),
        (lambda: mapping.boxes([1, 2]), "N×4"),
        (lambda: flow.mapping, "a grid or a field"),
        (lambda: stack.mapping, "each of its items"),
        (lambda: Recipe("8x8", mode="area")(x, rotate=3), "area"),
        (lambda: Recipe(crop_to="nonzero")(x + 1, rotate=3), "give `crop`"),
        (lambda: Recipe(crop_to="nonzero").mapping((4, 6)), "needs the picture"),
        (lambda: Recipe("8x8")(x, matrix=np.zeros((2, 3))), "singular"),
        (lambda: Recipe("8x8").mapping((0, 6)), "H×W"),
    ]:
        with pytest.raises(resamp.ResampError, match=words):
            call()
