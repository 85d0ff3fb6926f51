"""Random steps on random pictures, against the same steps done one at a time in NumPy."""

import numpy as np
import pytest
from scipy import stats

import oracle
import resamp
from accuracy import assert_accurate, noise, pick


def centred(x, height, width, fill):
    for axis, size in enumerate((height, width)):
        excess = x.shape[axis] - size
        if excess >= 0:
            x = x.take(range(excess // 2, excess // 2 + size), axis)
        else:
            margins = [(0, 0)] * x.ndim
            margins[axis] = -excess // 2, -excess - -excess // 2
            x = np.pad(x, margins, constant_values=fill)
    return x


def random_job(rng):
    """A picture, the keywords of some steps, and their unrounded result."""
    shape = (*rng.integers(5, 40, 2).tolist(), *pick(rng, [(), (1,), (3,), (3,), (5,)]))
    x = noise(rng, shape, pick(rng, ["uint8", "uint8", "uint16", "float32"]))
    steps, exact = {"mode": pick(rng, ["nearest", "linear", "cubic"])}, x.astype(float)
    if rng.random() < 0.5:
        top, left = (int(rng.integers(n - 2)) for n in shape[:2])
        steps["crop"] = {"y": (top, None), "x": (left, -1)}
        exact = exact[top:, left:-1]
    # An axis that keeps its length takes another path through the kernels.
    sizes = [n if rng.random() < 0.4 else int(rng.integers(1, 50)) for n in exact.shape[:2]]
    steps["size"] = tuple(sizes[::-1])
    antialias = int(steps["mode"] != "nearest")
    exact = oracle.resize(exact, sizes=sizes, axes=[0, 1], mode=steps["mode"], antialias=antialias)
    if rng.random() < 0.8:
        extent = [n if rng.random() < 0.2 else int(rng.integers(1, 50)) for n in sizes]
        steps |= {"extent": tuple(extent[::-1]), "fill": 7}
        exact = centred(exact, *extent, fill=7)
    if x.ndim == 3 and rng.random() < 0.5:
        steps["to_layout"] = "CYX"
        exact = exact.transpose(2, 0, 1)
    return x, steps, exact


@pytest.mark.parametrize("seed", range(8))
def test_a_recipe_and_an_image_do_what_numpy_does(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x, steps, exact = random_job(rng)
        by_image = resamp.Image(x, "YXS"[: x.ndim]).resize(**steps).to_numpy()
        assert_accurate(by_image, exact, x)
        assert np.array_equal(resamp.Recipe(**steps)(x), by_image), (x.shape, steps)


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
