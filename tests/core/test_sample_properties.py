"""Seeded random GridSample, AffineGrid and Clip jobs against the oracle."""

import numpy as np
import pytest

import oracle
import resamp
from accuracy import NUMBERS, TUNED, assert_accurate, noise, pick, relaid
from random_jobs import check_sample, random_sample
from resamp.core.choices import PADDING_MODES
from resamp.core.regions import split, whole
from resamp.core.spec import SampleSpec
from resamp.plans.points import GridPoints
from resamp.plans.warp import WarpPlan, sample


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("ranks", "types", "jobs"), [([2, 3], TUNED, 60), ([1, 2, 4], NUMBERS, 12)]
)
def test_grid_sample_agrees_with_the_oracle(seed, ranks, types, jobs):
    rng = np.random.default_rng(seed)
    for _ in range(jobs):
        x, grid, attributes = random_sample(rng, ranks, types)
        result = resamp.grid_sample(relaid(rng, x), relaid(rng, grid), **attributes)
        check_sample(x, grid, result, attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize("rank", [2, 3])
def test_nan_spreads_only_through_taps_with_weight(mode, padding_mode, rank):
    rng = np.random.default_rng(rank)
    x = noise(rng, (1, 2, *[9] * rank), "float32")
    x[rng.random(x.shape) < 0.03] = np.nan
    grid = np.float32(rng.integers(-11, 12, (1, *[11] * rank, rank)) / 8)  # on samples, or halfway
    exact = oracle.grid_sample(x.astype(np.float64), grid, mode, padding_mode, True)
    assert_accurate(resamp.grid_sample(x, grid, mode, padding_mode, True), exact, x)


@pytest.mark.parametrize("seed", range(2))
def test_bits_do_not_depend_on_tiles_threads_or_strides(seed):
    rng = np.random.default_rng(50 + seed)
    for _ in range(40):
        x, grid, attributes = random_sample(rng, [2, 3], [np.dtype("float32"), np.dtype("uint8")])
        if rng.integers(2):  # a smooth grid, so that tiles have small source regions
            theta = np.eye(x.ndim - 2, x.ndim - 1) + rng.normal(
                0, 0.2, (len(x), x.ndim - 2, x.ndim - 1)
            )
            grid = resamp.affine_grid(np.float32(theta), [len(x), 1, *grid.shape[1:-1]])
        if rng.integers(6) == 0:
            attributes["mode"] = "label"
        expected = resamp.grid_sample(x, grid, threads=1, **attributes)
        other = resamp.grid_sample(np.asfortranarray(x), grid, threads=3, **attributes)
        assert other.tobytes() == expected.tobytes()
        axes = range(1, x.ndim - 1)
        plan = WarpPlan(x.shape[1:], x.dtype, axes, GridPoints(grid[0]), SampleSpec(**attributes))
        tiled = np.empty_like(expected[0])
        for region in split(whole(plan.out_shape), [-(-n // 3) for n in plan.out_shape]):
            plan.run(x[0][plan.source_region(region)].copy(), region, out=tiled[region])
        assert tiled.tobytes() == expected[0].tobytes()


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 3), (0, 1, 3), (1, 2, 3)])
@pytest.mark.parametrize("mode", ["nearest", "linear", "label"])
def test_other_axes_may_lie_anywhere(axes, mode):
    rng = np.random.default_rng(3)
    x, grid = noise(rng, (4, 5, 6, 7), "uint8"), np.float32(rng.uniform(-1, 1, (3, 4, 9, 3)))
    (other,) = {0, 1, 2, 3} - set(axes)
    expected = resamp.grid_sample(np.moveaxis(x, other, 0)[None], grid[None], mode)[0]
    result = sample(x, axes, grid, SampleSpec(mode))
    np.testing.assert_array_equal(np.moveaxis(result, other, 0), expected)


def test_affine_grid_agrees_with_the_oracle():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rank, align = int(rng.integers(1, 4)), bool(rng.integers(2))
        size = [int(n) for n in (rng.integers(1, 3), 2, *rng.integers(1, 9, rank))]
        theta = noise(rng, (size[0], rank, rank + 1), pick(rng, ["float16", "float32", "float64"]))
        exact = oracle.affine_grid(theta.astype(np.float64), size, align)
        assert_accurate(resamp.affine_grid(theta, size, align), exact, theta)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_clip_has_the_oracles_bits(dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        x = noise(rng, rng.integers(1, 30, rng.integers(1, 4)), dtype)
        if dtype.kind not in "iu":
            odd = rng.random(x.shape) < 0.2
            x[odd] = rng.choice([np.nan, -0.0, np.inf, -np.inf], odd.sum())
        low, high = (pick(rng, [None, np.nan, 0.0, -7.5, 20.25, 1e30, x.flat[0]]) for _ in "ab")
        result = resamp.clip(relaid(rng, x), low, high)
        assert (result.dtype, result.tobytes()) == (dtype, oracle.clip(x, low, high).tobytes())
