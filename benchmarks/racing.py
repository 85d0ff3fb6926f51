"""Racing a job against its peers on a stream of inputs, after a check of its results."""

from __future__ import annotations

from timing import print_row  # isort: skip

import argparse
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import SimpleITK as sitk
import torch

ROUNDS = 7
PHOTO = Path(__file__).resolve().parents[1] / "examples" / "photo.png"

# One input's calls by contender: ours first, then the peer that its result is checked against.
Calls = dict[str, Callable[[], Any]]


class Job(NamedTuple):
    title: str
    inputs: Callable[[], Iterator[Calls]]
    per_round: int
    threads: int
    target: float
    mean_difference: float | None


def photo(rng: np.random.Generator, height: int, width: int) -> Any:
    """The sample photo at this size, with a camera's grain."""
    scene = cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), (int(width), int(height)))
    return frozen(np.uint8((scene + rng.normal(0, 2, (height, width, 1))).clip(0, 255)))


def frozen(x: Any) -> Any:
    """An Image takes a copy of an array that could still change."""
    x.flags.writeable = False
    return x


def microseconds(calls: list[Callable[[], Any]]) -> float:
    time.sleep(0.05)  # another library's threads may still be spinning
    start = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - start) / len(calls) * 1e6


def race(job: Job) -> tuple[float, str, float, float]:
    """Of the median round: our time, the fastest peer, its time, and ours when calls repeat."""
    cv2.setNumThreads(job.threads)
    torch.set_num_threads(job.threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(job.threads)
    inputs, rounds = job.inputs(), []
    for _ in range(job.per_round):
        ours, theirs, *_ = (call() for call in next(inputs).values())
        difference = np.abs(np.asarray(theirs, float) - ours).mean()
        if job.mean_difference is not None and difference > job.mean_difference:
            raise SystemExit(f"{job.title}: we differ from the peer by {difference:.2g}")
    for _ in range(ROUNDS):
        batch = [next(inputs) for _ in range(job.per_round)]
        for calls in batch:  # or the one who goes first pays for growing the heap
            [*calls.values()][-1]()
        times = {name: microseconds([calls[name] for calls in batch]) for name in batch[0]}
        mine, fastest = times.pop("resamp"), min(times, key=times.__getitem__)
        thrice = microseconds([calls["resamp"] for calls in batch for _ in range(3)])
        rounds.append((mine, fastest, times[fastest], (3 * thrice - mine) / 2))
    return sorted(rounds, key=lambda found: found[2] / found[0])[ROUNDS // 2]


def main(jobs: Mapping[str, Job], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", metavar="JOB", default=list(jobs))
    heads = ["", "Job", "Threads", "resamp, µs", "If repeated", "Fastest peer", "Ratio", "Target"]
    print_row(heads, is_header=True)
    for key in parser.parse_args().jobs:
        job = jobs[key]
        mine, peer, theirs, repeated = race(job)
        ratio = theirs / mine
        times = f"{mine:,.0f}", f"{repeated:,.0f}", f"{peer} {theirs:,.0f}"
        verdict = f"**{ratio:.2f}×**", f"{job.target}×" + " missed" * (ratio < job.target)
        print_row([key, job.title, job.threads, *times, *verdict])
