"""Seeded random jobs for the operators, and their checks against the oracle."""

import numpy as np

import oracle
import resamp
from accuracy import assert_accurate, noise, pick

POLICIES = ["stretch", "not_larger", "not_smaller"]
RATIOS = [0.05, 0.1, 0.25, 1 / 3, 0.4, 0.5, 0.6, 0.7, 0.86, 1, 1, 1.2, 1.5, 2, 2, 2.1, 2.5, 3, 4.3]


def random_attributes(rng, shape, axes):
    mode = pick(rng, ["nearest", "linear", "cubic"])
    attributes = {
        "axes": [int(axis - len(shape) * rng.integers(2)) for axis in axes],
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, resamp.CHOICES["coord"]),
        "nearest_mode": pick(rng, resamp.CHOICES["nearest_mode"]),
        "cubic_coeff_a": pick(rng, [-0.75, -0.5, -1.0, -0.6]),
        "exclude_outside": int(rng.integers(2)),
        "antialias": int(mode != "nearest" and rng.integers(2)),
        "extrapolation_value": pick(rng, [0.0, 7.5, -3.0, 1000.0]),
    }
    ratios = [max(pick(rng, RATIOS), 1.01 / shape[axis]) for axis in axes]
    if rng.integers(2):
        attributes["scales"] = np.float32(ratios) if rng.integers(2) else ratios
    else:
        attributes["sizes"] = [int(shape[a] * r) for a, r in zip(axes, ratios, strict=True)]
        if attributes["coordinate_transformation_mode"] != "tf_half_pixel_for_nn":
            attributes["keep_aspect_ratio_policy"] = pick(rng, [*POLICIES, "stretch", "stretch"])
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize" and rng.integers(4):
        attributes["roi"] = rng.uniform(-0.2, 1.2, 2 * len(axes)).round(2).tolist()
    return attributes


def any_rank(rng):
    rank = int(rng.integers(1, 6))
    shape = tuple(rng.integers(1, [300, 50, 18, 9, 6][rank - 1], rank).tolist())
    return shape, rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()


def picture_or_volume(rng):
    """Rows long enough for every vector loop, and now and then for several strips."""
    height, width = int(rng.integers(1, 45)), int(rng.integers(1, pick(rng, [40, 200, 1500])))
    channels = pick(rng, [1, 2, 3, 3, 4, 5, 9, 40]) if width < 200 else pick(rng, [1, 3, 4])
    return pick(
        rng,
        [
            ((height, width, channels), [0, 1]),
            ((height, width, channels), [0, 1]),
            ((2, height, width), [1, 2]),
            ((int(rng.integers(1, 9)), height, width % 150 + 1), [0, 1, 2]),
            ((5, 2, height, width % 90 + 1), [0, 2, 3]),
            ((2, 19, height % 15 + 1, width % 20 + 1), [2, 3]),
            ((4, height, 131 + width % 50), [0, 1]),
        ],
    )


def random_resize(rng, shapes, types):
    shape, axes = shapes(rng)
    x = noise(rng, shape, pick(rng, types))
    if x.dtype.kind not in "iu" and rng.integers(3) == 0:
        x[rng.random(shape) < 0.02] = np.nan
    return x, random_attributes(rng, shape, axes)


def most_weight(labels, weights):
    weights = np.array(weights)
    return labels[(weights > weights.max(axis=0) - 1e-9).argmax(axis=0)]  # the first is smallest


def check_resize(x, result, attributes):
    if attributes["mode"] == "label":
        labels, linear = np.unique(x), attributes | {"mode": "linear"}
        masks = [oracle.resize(np.float64(x == label), **linear) for label in labels]
        np.testing.assert_array_equal(result, most_weight(labels, masks))
    elif attributes["mode"] == "nearest":
        assert result.tobytes() == oracle.resize(x, **attributes).tobytes()
        assert result.shape == oracle.resize(x, **attributes).shape
    else:
        assert_accurate(result, oracle.resize(x.astype(np.float64), **attributes), x)


FAR = [np.nan, np.inf, -np.inf, 1e30, -1e30, 1e10, 17.5, -21.25, 1.0, -1.0, 0.0]


def random_sample(rng, ranks, types):
    rank = pick(rng, ranks)
    longest = [200, 40, 12, 5][rank - 1]
    batch, channels = rng.integers(1, 3), pick(rng, [1, 1, 2, 3])
    x = noise(rng, (batch, channels, *rng.integers(1, longest, rank)), pick(rng, types))
    spread = pick(rng, [0.6, 1.0, 1.3, 6.0])
    grid = rng.uniform(-spread, spread, (batch, *rng.integers(1, longest, rank), rank))
    if rng.integers(2):
        odd = rng.random(grid.shape) < 0.05
        grid[odd] = rng.choice(FAR, odd.sum())
    attributes = {
        "mode": pick(rng, ["nearest", "linear", "cubic"]),
        "padding_mode": pick(rng, resamp.CHOICES["padding"]),
        "align_corners": bool(rng.integers(2)),
    }
    return x, grid.astype(pick(rng, ["float32", "float32", "float64"])), attributes


def check_sample(x, grid, result, attributes):
    if attributes["mode"] == "nearest":
        expected = oracle.grid_sample(x, grid, **attributes)
        assert (result.shape, result.tobytes()) == (expected.shape, expected.tobytes())
        return
    exact = oracle.grid_sample(x.astype(np.float64), grid, **attributes)
    slack = 0.0
    if x.dtype.itemsize < 4 or x.dtype == np.float32:  # coordinates may be float32
        for component in range(grid.shape[-1]):
            moves = [grid + sign * 4e-7 * np.eye(grid.shape[-1])[component] for sign in (1, -1)]
            moved = [oracle.grid_sample(x.astype(np.float64), g, **attributes) for g in moves]
            slack = slack + np.nan_to_num(np.abs(np.array(moved) - exact).max(axis=0))
    assert_accurate(result, exact, x, slack)
