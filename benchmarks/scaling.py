"""The cost of small calls and of new shapes, and how time and memory grow with size.

python benchmarks/scaling.py
"""

from __future__ import annotations

from timing import THREADS, Thunk, best_ms, print_row  # isort: skip

import functools
import itertools
import tracemalloc
from collections.abc import Callable

import numpy as np

import resamp

RNG = np.random.default_rng(0)


def volume(depth: int) -> np.ndarray:
    return np.resize(RNG.integers(0, 4000, 100_003, np.int16), (depth, 400, 400))


def resizing(depth: int) -> Callable[..., np.ndarray]:
    x = volume(depth)
    attributes = {"scales": [0.86] * 3, "mode": "linear", "antialias": 1, "threads": THREADS}
    return lambda out=None: resamp.resize(x, out=out, **attributes)


def sampling(depth: int) -> Callable[..., np.ndarray]:
    x = volume(depth // 4)[None, None]
    grid = resamp.affine_grid(
        np.float32([[[1, 0.1, 0, 0], [-0.1, 1, 0, 0], [0, 0, 1, 0]]]), x.shape
    )
    return lambda out=None: resamp.grid_sample(x, grid, out=out, threads=THREADS)


def peak_bytes(call: Thunk) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def ten_times(call: Thunk) -> None:
    for _ in range(10):
        call()


def growth(name: str, make: Callable[[int], Callable[..., np.ndarray]]) -> None:
    """With ``out=`` too, because the system must zero a fresh result's pages."""
    calls = {"small": make(400), "large": make(4000)}
    for size, call in list(calls.items()):
        calls[f"{size} out"] = functools.partial(call, call())
    memory = peak_bytes(calls["small"]), peak_bytes(calls["large"])
    # Both sides last as long: the best of many short calls would pick the machine's quiet moments.
    for size in ("small", "small out"):
        calls[size] = functools.partial(ten_times, calls[size])
    ms = best_ms(calls, rounds=4, burst=0.6)
    fresh, reused = (10 * ms[f"large{way}"] / ms[f"small{way}"] for way in ("", " out"))
    result = (
        f"{fresh:.1f}× the time ({reused:.1f}× with `out=`), "
        f"{memory[1] / memory[0]:.1f}× the memory"
    )
    print_row([f"Ten times the voxels, {name}", result, "at most 12×"])


def label_maps() -> None:
    """Blocks of 8³ voxels, with few labels or with many."""
    calls = {}
    for count in (4, 800):
        x = resamp.resize(RNG.integers(0, count, (20, 20, 20), np.int16), scales=[8] * 3)
        calls[str(count)] = lambda x=x: resamp.resize(
            x, scales=[1.5] * 3, mode="label", threads=THREADS
        )
    ms = best_ms(calls, rounds=3)
    print_row(
        [
            "Label mode, 160³ × 1.5",
            f"{ms['4']:.0f} ms with 4 labels, {ms['800']:.0f} ms with 800",
            "",
        ]
    )


def main() -> None:
    tile = RNG.random((1, 1, 16, 16), np.float32)
    grid = resamp.affine_grid(np.eye(2, 3, dtype=np.float32)[None], tile.shape)
    photos = itertools.cycle([np.zeros((380 + k // 20, 380 + k % 20, 3), "u1") for k in range(400)])
    photo, filtered = next(photos), {"mode": "linear", "antialias": 1, "axes": [0, 1], "threads": 1}
    ways = {
        "given sizes": lambda x: resamp.resize(x, sizes=[224, 224], **filtered),
        "given scales": lambda x: resamp.resize(x, scales=[0.6, 0.6], **filtered),
        '`like="pillow"`': lambda x: resamp.resize(x, sizes=[224, 224], like="pillow", **filtered),
    }
    calls = {
        "resize": lambda: resamp.resize(tile, scales=[1, 1, 2, 2], mode="linear"),
        "grid_sample": lambda: resamp.grid_sample(tile, grid),
        "clip": lambda: resamp.clip(tile, 0.2, 0.8),
    }
    for call in calls.values():
        call()
    ms = best_ms(calls)
    print_row(["Check", "Result", "Target"], is_header=True)
    for name in ("resize", "grid_sample", "clip"):
        print_row([f"A repeated `{name}` of 16×16", f"{ms[name] * 1e3:.1f} µs", "under 30 µs"])
    for name, way in ways.items():
        ms = best_ms(
            {"new": lambda way=way: way(next(photos)), "known": lambda way=way: way(photo)}
        )
        result = f"{ms['new'] * 1e3:.0f} µs, against {ms['known'] * 1e3:.0f} µs repeated"
        print_row([f"A small photo of a new shape, {name}", result, "1.25 times, plus 25 µs"])
    growth("resize", resizing)
    growth("grid_sample", sampling)
    label_maps()


if __name__ == "__main__":
    main()
