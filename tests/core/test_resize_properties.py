"""Seeded random resizes against the oracle, over all attributes, types and layouts."""

import numpy as np
import pytest

import oracle
import resamp
from accuracy import NUMBERS, TUNED, assert_accurate, noise, pick, relaid
from resamp.plans.resize import ResizePlan
from resamp.regions import split, whole
from resamp.spec import COORDINATE_MODES, NEAREST_MODES, POLICIES, resize_spec

RATIOS = [0.05, 0.1, 0.25, 1 / 3, 0.4, 0.5, 0.6, 0.7, 0.86, 1, 1, 1.2, 1.5, 2, 2, 2.1, 2.5, 3, 4.3]


def random_attributes(rng, shape, axes):
    mode = pick(rng, ["nearest", "linear", "cubic"])
    attributes = {
        "axes": [int(axis - len(shape) * rng.integers(2)) for axis in axes],
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, COORDINATE_MODES),
        "nearest_mode": pick(rng, NEAREST_MODES),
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


def random_job(rng, shapes, types):
    shape, axes = shapes(rng)
    x = noise(rng, shape, pick(rng, types))
    if x.dtype.kind not in "iu" and rng.integers(3) == 0:
        x[rng.random(shape) < 0.02] = np.nan
    return x, random_attributes(rng, shape, axes)


def check_against_oracle(x, result, attributes):
    if attributes["mode"] == "nearest":
        assert result.tobytes() == oracle.resize(x, **attributes).tobytes()
        assert result.shape == oracle.resize(x, **attributes).shape
    else:
        assert_accurate(result, oracle.resize(x.astype(np.float64), **attributes), x)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("shapes", "types"), [(any_rank, NUMBERS), (picture_or_volume, TUNED)])
def test_agrees_with_the_oracle(seed, shapes, types):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x, attributes = random_job(rng, shapes, types)
        given = relaid(rng, x)
        check_against_oracle(x, resamp.resize(given, **attributes), attributes)
        assert given.astype(x.dtype).tobytes() == x.tobytes()


@pytest.mark.parametrize("seed", range(4))
def test_bits_do_not_depend_on_tiles_or_threads(seed):
    rng = np.random.default_rng(100 + seed)
    for _ in range(40):
        x, attributes = random_job(rng, picture_or_volume, TUNED)
        if rng.integers(8) == 0:
            attributes["mode"] = "label"
        plan = ResizePlan(x.shape, x.dtype, resize_spec(**attributes))
        expected = resamp.resize(x, threads=1, **attributes)
        assert resamp.resize(x, threads=5, **attributes).tobytes() == expected.tobytes()
        tiled = np.empty_like(expected)
        tile = [int(rng.integers(n // 3, n + 1)) or 1 for n in plan.out_shape]
        for region in split(whole(plan.out_shape), tile):
            plan.run(x[plan.source_region(region)], region, out=tiled[region])
        assert tiled.tobytes() == expected.tobytes()
