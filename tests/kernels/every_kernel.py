"""One small job for each kind of kernel, against the oracle and between guard pages.

test_cpus.py runs it on this CPU, and .ci/arm on an emulated one, where compiling is slow.
"""

import importlib
import inspect
import sys

import guarded_jobs
import numpy as np
from guarded_jobs import guarded
from guarded_warps import FIELDS, check_field

import oracle
import resamp
from accuracy import noise
from random_jobs import check_resize, check_sample
from resamp import kernels
from resamp.kernels.compiler import build as compiler
from resamp.kernels.compiler import cpu
from resamp.runtime import cache, launch
from warp_jobs import check_warp

rng = np.random.default_rng(5)
FILTERED = {"mode": "linear", "antialias": 1}
RESIZES = [
    ((300, 200, 3), "uint8", [100, 40], FILTERED | {"mode": "cubic"}),
    ((60, 150), "float32", [300, 400], {"mode": "cubic"}),
    ((9, 11), "float32", [20, 25], FILTERED),
    ((40, 900), "float32", [40, 20], {"mode": "linear"}),
    ((20, 30, 40), "float32", [25, 20], {"mode": "lanczos"}),
    ((20, 70), "uint8", [30, 150], {"mode": "nearest"}),
    ((20, 700), "float32", [30, 9], {"mode": "nearest"}),
    ((20, 70), "uint8", [30, 150], {"mode": "label"}),
    ((20, 3), "uint8", [30, 2], {"mode": "label"}),
    ((6, 150, 3), "uint8", [3, 75], {"mode": "linear"}),
    ((6, 150), "uint8", [3, 75], {"mode": "label"}),
]
SAMPLES = [("linear", 2), ("cubic", 2), ("nearest", 2), ("linear", 4)]
PLAIN = {"sizes": [15, 33], "axes": [0, 1], "padding_mode": "zeros", "fill": 0, "antialias": False}
WARPS = [
    ((40, 50, 3), "uint8", 1, {"mode": "linear"}),
    ((40, 50, 3), "uint8", 1, {"mode": "nearest"}),
    ((40, 50), "float32", 1, {"mode": "bspline"}),
    ((40, 50), "uint8", 1, {"mode": "label"}),
    ((40, 50), "float32", 3, {"mode": "linear", "antialias": True}),
    ((40, 50, 3), "uint8", 1.5, {"mode": "linear", "antialias": True}),
    ((40, 50), "uint8", 3, {"mode": "label", "antialias": True}),
]


def resizes():
    for shape, dtype, sizes, attributes in RESIZES:
        x, attributes = noise(rng, shape, dtype), attributes | {"sizes": sizes, "axes": [0, 1]}
        x = x % 3 if attributes["mode"] == "label" else x
        out = guarded(np.zeros((*sizes, *shape[2:]), dtype))
        check_resize(x, resamp.resize(guarded(x), out=out, threads=2, **attributes), attributes)
    x, given = noise(rng, (20, 300, 3), "uint8"), FILTERED | {"sizes": [9, 40], "axes": [0, 1]}
    exact = oracle.resize(np.float64(x), exclude_outside=1, **given)
    assert np.abs(resamp.resize(guarded(x), like="pillow", **given) - exact).max() <= 1.01
    prepared = resamp.Recipe(mean=0.5, std=0.25, to_layout="CYX")(guarded(x))
    np.testing.assert_allclose(prepared, (x.transpose(2, 0, 1) / 255 - 0.5) * 4, atol=1e-6)
    assert resamp.clip(guarded(x), 3, 90).tobytes() == oracle.clip(x, 3, 90).tobytes()


def warps():
    for mode, rank in SAMPLES:
        x = noise(rng, (1, 2, *[200 // rank**2] * rank), "float32")
        grid = rng.uniform(-1.2, 1.2, (1, *[2] * (rank - 1), 45, rank)).astype("float32")
        result = resamp.grid_sample(guarded(x), guarded(grid), mode=mode)
        check_sample(x, grid, result, {"mode": mode})
    for shape, dtype, scale, given in WARPS:
        x, matrix = noise(rng, shape, dtype), np.array([[scale, 0.21, 1.3], [-0.13, scale, 2.7]])
        given = PLAIN | given
        check_warp(x, matrix, resamp.warp(guarded(x), matrix, **given), **given)
    check_field(rng, *FIELDS[0])


def stages():
    x = guarded(rng.integers(60, 256, (21, 75, 4)).astype("uint8"))
    x.flags.writeable = False  # or an Image would copy it
    image, weighted = resamp.Image(x, "YXS", None, {"alpha": "straight"}), x * (x[..., 3:] / 255)
    weighted[..., 3] = x[..., 3]
    matrix = np.array([[0.9, 0.1, 1.3], [-0.1, 0.9, 9.7]])
    for job in (lambda i: i.resize((41, 9)), lambda i: i.warp(matrix=matrix, padding="border")):
        exact = job(resamp.Image(weighted, "YXC")).to_numpy()
        exact[..., :3] *= 255 / exact[..., 3:]
        assert np.abs(job(image).to_numpy() - exact).max() < 0.505
    plain = resamp.Image(x, "ZYX")
    clipped = plain.clip(percentile=(10, 90), dtype="float32").to_numpy()
    np.testing.assert_allclose(clipped, x.clip(*np.percentile(x, (10, 90))), rtol=1e-6)
    standard = plain.convert(mean="auto", std="auto").to_numpy()
    np.testing.assert_allclose(standard, (x - x.mean()) / x.std(), atol=1e-5)


def maps():
    x = guarded(noise(rng, (5, 9, 75), "float32"))
    for axis in (0, 2):
        labels = resamp.resize(x, scales=[1, 1, 1], argmax=axis)
        np.testing.assert_array_equal(labels, x.argmax(axis))
    picture = guarded(noise(rng, (9, 75, 3), "uint8"))
    np.testing.assert_array_equal(resamp.Recipe(flip="x")(picture), picture[:, ::-1])
    for nodes in ((2, 2, 4), x.shape):
        flow = guarded(np.broadcast_to([2.0, 1, 0], (*nodes, 3)))
        moved = resamp.warp(x, np.eye(4), flow=flow, mode="nearest")
        np.testing.assert_array_equal(moved, np.pad(x[:, 1:, 2:], [(0, 0), (0, 1), (0, 2)]))


def all_kinds():
    return {
        f"{module.rpartition('.')[2]}.{name}"
        for module in kernels.module_paths()
        for name, value in vars(importlib.import_module(module)).items()
        if inspect.isfunction(value)
        and value.__annotations__.get("return") is compiler.Entry
        and not name.startswith("_")
    }


if __name__ == "__main__":
    launch.allocate_aligned, launch.COST_PER_THREAD = guarded_jobs.guarded_scratch, 1000
    for guarded_jobs.at_end in (True, False):
        resizes()
        warps()
        stages()
        maps()
    missed = all_kinds() - {name for _, name, _ in cache._loaded}
    missed -= {"small_planes.main_loop"}  # it is for wider vectors: guarded_jobs.py runs it
    print(f"{len(cache._loaded)} kernels agree, built for {cpu.target()}")
    sys.exit(f"no job for {', '.join(sorted(missed))}" if missed else 0)
