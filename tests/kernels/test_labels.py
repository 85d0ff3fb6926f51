"""Label mode against its definition: the label whose mask interpolates highest."""

import numpy as np
import pytest

import oracle
import resamp
from accuracy import pick
from random_jobs import most_weight

LABELS = {
    "uint8": [0, 3, 200],
    "int16": [-7, 0, 5, 300],
    "float32": [-2.5, -1, 0, 1e9],
    "int64": [-(2**62), -1, 0, 2**62 + 1],
    "uint64": [0, 5, 2**63 + 1],
    "bool": [False, True],
}


@pytest.mark.parametrize("dtype", LABELS)
def test_resize(dtype):
    rng, labels = np.random.default_rng(0), np.array(LABELS[dtype], dtype)
    for _ in range(20):
        x = rng.choice(labels, rng.integers(2, 12, rng.integers(1, 5)))
        scales = [pick(rng, [0.5, 0.7, 1, 2, 1.5]) for _ in x.shape]
        given = {"scales": scales, "antialias": int(rng.integers(2))}
        masks = [oracle.resize(np.float64(x == label), mode="linear", **given) for label in labels]
        np.testing.assert_array_equal(
            resamp.resize(x, mode="label", **given), most_weight(labels, masks)
        )


@pytest.mark.parametrize("dtype", LABELS)
@pytest.mark.parametrize("padding", resamp.CHOICES["padding"])
def test_grid_sample(dtype, padding):
    rng, labels = np.random.default_rng(1), np.array(LABELS[dtype], dtype)
    for rank in (2, 3):
        x = rng.choice(labels, (1, 2, *[4] * rank))
        grid = np.float32(rng.integers(-22, 23, (1, *[9] * rank, rank)) / 16)  # many ties
        masks = [
            oracle.grid_sample(np.float64(x == label), grid, "linear", padding) for label in labels
        ]
        masks[labels.tolist().index(0)] += 1 - np.sum(masks, axis=0)  # the padding is background
        np.testing.assert_array_equal(
            resamp.grid_sample(x, grid, "label", padding), most_weight(labels, masks)
        )


def test_hundreds_of_labels_in_one_window():
    x = np.random.default_rng(2).integers(0, 700, (40, 40, 40), np.int32)
    labels, given = np.unique(x), {"sizes": [2, 2, 3], "antialias": 1}
    masks = [resamp.resize(np.float64(x == label), mode="linear", **given) for label in labels]
    np.testing.assert_array_equal(
        resamp.resize(x, mode="label", **given), most_weight(labels, masks)
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_no_label_is_invented(dtype):
    x = np.array([0, 0, 0, 9, 9, 9], dtype)
    assert resamp.resize(x, sizes=[3], mode="label", antialias=1).tolist() == [0, 0, 9]
