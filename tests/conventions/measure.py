"""How far each preset is from its library. Run this file to print the table in the docs."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import resamp
from conventions import libraries

CENTRED = {"coordinate_transformation_mode": "half_pixel"}
CORNERS = {"coordinate_transformation_mode": "align_corners"}
ANTIALIAS = {"antialias": True}
FILTERS = ("linear", "cubic")

CALLS = [
    *(("pillow", mode, {}) for mode in ("nearest", *FILTERS)),
    *(("pillow12", mode, {}) for mode in FILTERS),
    *(("opencv", mode, {}) for mode in ("nearest", *FILTERS)),
    ("opencv", "nearest", CENTRED),
    ("torch", "nearest", {}),
    ("torch", "nearest", CENTRED),
    *(
        ("torch", mode, given)
        for mode in FILTERS
        for given in ({}, ANTIALIAS, CORNERS, {**CORNERS, **ANTIALIAS})
    ),
    ("onnxruntime", "nearest", {}),
    *(("onnxruntime", mode, given) for mode in FILTERS for given in ({}, ANTIALIAS)),
]


def random_job(rng, like):
    """An input's height and width, and sizes or scales."""
    while True:
        shape, sizes = (rng.integers(1, rng.choice([12, 90, 400]), 2).tolist() for _ in range(2))
        scales = (rng.integers(1, 36, 2) / rng.choice([10, 20, 7, 100])).tolist()
        if rng.random() < 0.3:
            sizes = [int(n * rng.choice([1, 2, 0.5, 1.5, 0.25])) or 1 for n in shape]
        if like == "pillow":
            scales[1] = scales[0]
        target = (
            {"sizes": sizes} if like == "pillow12" or rng.random() < 0.6 else {"scales": scales}
        )
        lengths = target.get("sizes") or [int(n * s) for n, s in zip(shape, scales, strict=True)]
        is_small = sum(lengths) <= 128 or lengths[1] == 1  # where torch has other kernels
        if min(lengths) >= 1 and not (like == "torch" and is_small):
            return shape, target


def differences(like, mode, given, dtype, count, seed=0):
    """(difference, job) for seeded jobs: in levels, or for floats as a part of the range."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape, target = random_job(rng, like)
        x = libraries.picture(rng, shape)
        x = x if dtype == "uint8" else x.astype(np.float32) / 255
        if rng.random() < 0.25:
            x = x[..., 0].copy()
        theirs = getattr(libraries, like)(x, mode, **target, **given)
        ours = resamp.resize(x, axes=[0, 1], mode=mode, like=like, **target, **given)
        yield libraries.largest_difference(ours, theirs), (x.shape, target)


def main(count=500):
    for like, mode, given in CALLS:
        if like == "torch" and not importlib.util.find_spec("torch"):
            continue
        cells = []
        for dtype in ("uint8", "float32"):
            try:
                found = differences(like, mode, given, dtype, count)
                cells.append(max(found, key=lambda each: each[0]))
            except Exception as error:
                cells.append((-1, repr(error)[:150]))
        print(like, mode, given, cells, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
