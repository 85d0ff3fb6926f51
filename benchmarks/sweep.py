"""Seeded random jobs, to find cliffs. To resamp each call has a new shape, since it is made to
forget the last; the peers repeat theirs.

An array job is checked against the oracle, then timed beside every peer that gives the same result
from the same array. The other jobs come from ``sweep_steps.py``.

python benchmarks/sweep.py [--jobs 120] [--steps 400] [--seed 0] [--all]
"""

from __future__ import annotations

from timing import THREADS, Thunk, best_ms, print_row  # isort: skip

import argparse
import math
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import resamp
from peers import Array, Peer
from resamp.core import bindings
from resamp.runtime import planning
from sweep_peers import resize_peers, sample_peers
from sweep_steps import between, pick, step_job
from workloads import smooth_grid

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracle
from accuracy import assert_accurate

# A job that takes this many times as long as its twin or NumPy, and this many ms more, is a cliff.
CLIFF, FIXED_MS = 3, 0.5


class Job(NamedTuple):
    title: str
    rank: int
    x: Array
    ours: Thunk
    exact: Array
    slack: float
    peers: dict[str, Peer]


def random_array(
    rng: np.random.Generator, shape: Sequence[int], types: Sequence[str]
) -> tuple[Array, str]:
    """Mid-range noise, so that peers that saturate between passes still count as the same job."""
    dtype = pick(rng, types)
    x, note = rng.integers(64, 192, shape).astype(dtype), dtype
    if dtype == "float32" and rng.integers(4) == 0:
        x[rng.random(shape) < 0.001], note = np.nan, "float32 with NaN"
    return x, note


def resize_job(rng: np.random.Generator, rank: int) -> Job:
    layout = (
        pick(rng, ["picture", "picture", "planes", "feature maps"])
        if rank == 2
        else pick(rng, ["volume", "volume", "Fortran volume"])
    )
    low, high = {"feature maps": (7, 64), "picture": (100, 2000), "planes": (100, 1500)}.get(
        layout, (64, 200)
    )
    lengths = [int(between(rng, low, high)) for _ in range(rank)]
    channels = pick(rng, [16, 64, 256]) if layout == "feature maps" else int(rng.integers(1, 6))
    while True:
        ratios = [
            pick(rng, [0.86, 0.5, 2, 1.5, *(between(rng, 1 / 50, 8) for _ in range(5))])
        ] * rank
        if rng.integers(5) == 0:
            ratios = rng.permutation(
                [between(rng, 1, 4), *[between(rng, 0.1, 1)] * (rank - 1)]
            ).tolist()
        sizes = [int(n * ratio) for n, ratio in zip(lengths, ratios, strict=True)]
        if (
            min(sizes) > 1
            and sizes != lengths
            and math.prod(sizes) * (channels if rank == 2 else 1) < 1.2e7
        ):
            break
    shape = (
        (*lengths, channels)
        if layout == "picture"
        else (channels, *lengths)
        if rank == 2
        else lengths
    )
    types = ["float32"] if layout == "feature maps" else ["uint8", "uint16", "int16", "float32"]
    x, note = random_array(rng, shape, types + ["uint8"] * 2 * (layout == "picture"))
    x = np.asfortranarray(x) if layout == "Fortran volume" else x
    mode = pick(rng, ["nearest", "linear", "linear", "cubic"])
    coordinates = pick(rng, [*resamp.CHOICES["coord"], *["half_pixel"] * 9])
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest" and rng.integers(2):
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if mode != "nearest" and min(ratios) < 1 and rng.integers(2):
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    axes = [1, 2] if layout in ("planes", "feature maps") else list(range(rank))
    title = f"{layout} {'×'.join(map(str, shape))} {note} to {'×'.join(map(str, sizes))}, {mode}, "
    title += attributes["coordinate_transformation_mode"] + ", antialias" * (
        "antialias" in attributes
    )
    return Job(
        title,
        rank,
        x,
        lambda: resamp.resize(x, sizes=sizes, axes=axes, threads=THREADS, **attributes),
        oracle.resize(x.astype(np.float64), sizes=sizes, axes=axes, **attributes),
        0,
        resize_peers(x, axes, sizes, attributes),
    )


def sample_job(rng: np.random.Generator, rank: int) -> Job:
    is_small = rank == 2 and rng.integers(3) == 0
    low, high = (7, 64) if is_small else (100, 700) if rank == 2 else (64, 100)
    lengths = tuple(int(between(rng, low, high)) for _ in range(rank))
    channels = pick(rng, [16, 64]) if is_small else int(rng.integers(1, 6 if rank == 2 else 3))
    x, note = random_array(rng, (1, channels, *lengths), ["float32", "float32", "uint8", "int16"])
    is_fortran = rank == 3 and int(rng.integers(3)) == 0
    x, grid = np.asfortranarray(x) if is_fortran else x, smooth_grid(lengths)
    attributes = {
        "mode": pick(rng, ["nearest", "linear", "linear", "cubic"]),
        "padding_mode": pick(rng, resamp.CHOICES["padding"]),
        "align_corners": int(rng.integers(2)),
    }
    title = f"GridSample {'×'.join(map(str, x.shape[1:]))} {'Fortran ' * is_fortran}{note}, "
    title += f"{attributes['mode']}, {attributes['padding_mode']}"
    return Job(
        title,
        rank,
        x,
        lambda: resamp.grid_sample(x, grid, threads=THREADS, **attributes),
        oracle.grid_sample(x.astype(np.float64), grid, **attributes),
        2e-7 * sum(lengths) * 1.5 * 192,  # float32 coordinates, on the steepest slope
        sample_peers(x, grid, attributes),
    )


def is_same_job(peer: Peer, job: Job) -> bool:
    """Peers may spread NaN further, truncate, and break nearest's ties another way."""
    try:
        result = peer.to_array(peer()).reshape(job.exact.shape)
    except Exception:
        return False
    return bool((np.abs(result - job.exact) > 1.01).mean() < 0.02)


def as_a_new_shape(call: Thunk) -> Any:
    bindings.clear_shape_cache()
    planning.forget_plans()
    return call()


def measure(job: Job) -> tuple[float, str, float] | None:
    """Our time, the fastest peer on the same job, and its time."""
    # Where a point lies on a sample to within rounding, its neighbour's NaN may or may not count.
    result = job.ours()
    differs = np.isnan(job.exact) != np.isnan(result) if job.slack else np.zeros(result.shape, bool)
    assert differs.mean() < 1e-3
    assert_accurate(result[~differs], job.exact[~differs], job.x, job.slack)
    peers = {name: peer for name, peer in job.peers.items() if is_same_job(peer, job)}
    if not peers:
        return None
    ms = best_ms(
        {"resamp": lambda: as_a_new_shape(job.ours), **peers}, rounds=3, burst=0.02, rest=0.08
    )
    fastest = min(peers, key=ms.__getitem__)
    return ms["resamp"], fastest, ms[fastest]


def jobs(count: int, seed: int, first: int = 0) -> Any:
    for number in range(first, count):
        rng = np.random.default_rng([seed, number])
        yield (
            number,
            (sample_job if number % 5 == 4 else resize_job)(rng, 3 if number % 4 == 3 else 2),
        )


def sweep_steps(count: int, seed: int, lists_all: bool) -> None:
    ratios: dict[str, list[float]] = {}
    cliffs: Counter[str] = Counter()
    print_row(["Job", "resamp, ms", "Beside", "Ratio"], is_header=True)
    for number in range(count):
        job = step_job(np.random.default_rng([seed, number, 1]))
        calls = {"resamp": job.ours, job.other_name: job.other}
        calls = {name: partial(as_a_new_shape, call) for name, call in calls.items()}
        for call in calls.values():  # which compiles their kernels
            call()
        ours, other = best_ms(calls, rounds=3, burst=0.01, rest=0).values()
        ratios.setdefault(job.other_name, []).append(other / ours)
        is_cliff = ours > CLIFF * other + FIXED_MS
        cliffs[job.other_name] += is_cliff
        if lists_all or is_cliff:
            beside = f"{job.other_name} {other:.3g}"
            print_row([f"{number}: {job.title}", f"{ours:.3g}", beside, f"{other / ours:.2f}×"])
    print()
    print_row(["Jobs beside", "Count", "Least", "Median", "Cliffs"], is_header=True)
    for name, found in ratios.items():
        print_row(
            [name, len(found), f"{min(found):.2f}×", f"{np.median(found):.2f}×", cliffs[name]]
        )


def sweep_arrays(count: int, seed: int, lists_all: bool) -> None:
    ratios: dict[int, list[float]] = {2: [], 3: []}
    print_row(["Job", "resamp, ms", "Fastest peer", "Ratio"], is_header=True)
    for number, job in jobs(count, seed):
        if timed := measure(job):
            ours, peer, theirs = timed
            ratios[job.rank].append(theirs / ours)
            if lists_all or theirs / ours < (1 if job.rank == 2 else 5):
                print_row(
                    [
                        f"{number}: {job.title}",
                        f"{ours:.3g}",
                        f"{peer} {theirs:.3g}",
                        f"{theirs / ours:.2f}×",
                    ]
                )
    print()
    print_row(
        ["Jobs with a peer", "Count", "Least", "Median", "At or above the mark"], is_header=True
    )
    for rank, mark in ((2, 1), (3, 5)):
        if found := ratios[rank]:
            met = f"{sum(ratio >= mark for ratio in found)} at {mark}×"
            print_row(
                [f"{rank}-D", len(found), f"{min(found):.2f}×", f"{np.median(found):.1f}×", met]
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=120, help="of the array functions")
    parser.add_argument("--steps", type=int, default=400, help="jobs of the other entry points")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all", action="store_true", help="list every job, not just the misses")
    options = parser.parse_args()
    warnings.simplefilter("ignore", resamp.ResampWarning)
    sweep_arrays(options.jobs, options.seed, options.all)
    print()
    sweep_steps(options.steps, options.seed, options.all)


if __name__ == "__main__":
    main()
