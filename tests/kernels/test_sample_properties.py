"""Seeded random GridSample, AffineGrid and Clip jobs against the oracle."""

import numpy as np
import pytest

import oracle
import resamp
from accuracy import NUMBERS, TUNED, assert_accurate, noise, pick, relaid
from random_jobs import check_sample, random_sample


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
@pytest.mark.parametrize("padding_mode", resamp.CHOICES["padding"])
@pytest.mark.parametrize("rank", [2, 3])
def test_nan_spreads_only_through_taps_with_weight(mode, padding_mode, rank):
    rng = np.random.default_rng(rank)
    x = noise(rng, (1, 2, *[9] * rank), "float32")
    x[rng.random(x.shape) < 0.03] = np.nan
    grid = np.float32(rng.integers(-11, 12, (1, *[11] * rank, rank)) / 8)  # on samples, or halfway
    exact = oracle.grid_sample(x.astype(np.float64), grid, mode, padding_mode, True)
    assert_accurate(resamp.grid_sample(x, grid, mode, padding_mode, True), exact, x)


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
