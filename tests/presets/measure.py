"""How far each preset is from its library. Run as a script, it prints the docs' figures."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import resamp
from presets import libraries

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
BEYOND_ONNX = [("pillow", "lanczos", {}), ("pillow12", "lanczos", {}), ("opencv", "area", {})]


def random_job(rng, like, mode=None):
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
        ratios = target.get("scales") or np.divide(sizes, shape)
        if mode == "area" and max(ratios) > 1:  # OpenCV does not average there
            continue
        if min(lengths) >= 1 and not (like == "torch" and is_small):
            return shape, target


def difference(like, mode, given, x, dtype, target):
    """In levels, or for floats as a part of the range."""
    x = x if dtype == "uint8" else x.astype(np.float32) / 255
    theirs = getattr(libraries, like)(x, mode, **target, **given)
    ours = resamp.resize(x, axes=[0, 1], mode=mode, like=like, **target, **given)
    return libraries.largest_difference(ours, theirs)


def differences(like, mode, given, dtype, count):
    """(difference, job) for seeded jobs."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape, target = random_job(rng, like, mode)
        x = libraries.picture(rng, shape)
        if rng.random() < 0.25:
            x = x[..., 0].copy()
        yield difference(like, mode, given, x, dtype, target), (x.shape, target)


def largest(like, mode, given, dtype):
    """Over 200 random jobs, and two on 1080p of black and white noise."""
    found = [each for each, _ in differences(like, mode, given, dtype, 200)]
    noise = np.random.default_rng(0).integers(0, 2, (1080, 1920, 3), np.uint8) * 255
    for sizes in ((224, 224), (701, 1283)):
        found.append(difference(like, mode, given, noise, dtype, {"sizes": sizes}))
    return max(found)


if __name__ == "__main__":
    for like, mode, given in CALLS + BEYOND_ONNX:
        if like in (sys.argv[1:] or [like]):
            levels, share = (largest(like, mode, given, dtype) for dtype in ("uint8", "float32"))
            print(f"{like:<12}{mode:<8}{levels:<3g}{share:<9.1e}{given or ''}", flush=True)
