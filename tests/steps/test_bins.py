"""Bins of random volumes, against NumPy."""

import numpy as np
import pytest
from scipy import stats

import resamp
from accuracy import assert_accurate, noise, pick


def blocks_of(x, sides):
    """The whole blocks of a volume, with each one's voxels along the last axis."""
    counts = [n // side for n, side in zip(x.shape, sides, strict=True)]
    x = x[tuple(slice(n * side) for n, side in zip(counts, sides, strict=True))]
    x = x.reshape(np.ravel([counts, sides], "F")).transpose(0, 2, 4, 1, 3, 5)
    return x.reshape(*counts, -1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "float32"])
def test_a_bin_of_labels_is_the_commonest_of_its_own_block(dtype):
    rng = np.random.default_rng(3)
    for _ in range(25):
        sides, shape = rng.integers(1, 6, 3).tolist(), rng.integers(5, [12, 30, 90])
        labels = (rng.integers(0, 4, shape) * 30 - 30 * (dtype[0] != "u")).astype(dtype)
        binned = resamp.Image(labels, "ZYX").resize(bin=sides[::-1], mode="label").to_numpy()
        assert np.array_equal(binned, stats.mode(blocks_of(labels, sides), -1).mode), sides


def test_a_bin_of_labels_with_holes_counts_only_its_own_valid_voxels():
    rng = np.random.default_rng(4)
    labels = rng.choice(np.uint8([1, 2, 3, 9, 9]), (9, 15, 21))
    image = resamp.Image(labels, "ZYX").resize(bin=3, mode="label", nodata=9)
    votes = (blocks_of(labels, [3, 3, 3])[..., None] == [1, 2, 3]).sum(-2)
    assert np.array_equal(image, np.where(votes.sum(-1) > 13, votes.argmax(-1) + 1, 9))


def test_a_bin_is_the_mean_of_its_block():
    rng = np.random.default_rng(5)
    for _ in range(25):
        sides = rng.integers(1, 6, 3).tolist()
        x = noise(rng, rng.integers(5, 30, 3), pick(rng, ["uint8", "int16", "float32"]))
        binned = resamp.Image(x, "ZYX").resize(bin=sides[::-1]).to_numpy()
        assert_accurate(binned, blocks_of(x, sides).mean(-1, float), x)
