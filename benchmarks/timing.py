"""Timing several functions side by side. Import this first: it sets the peers' thread counts."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

THREADS = 2
for _name in ("OMP_NUM_THREADS", "VIPS_CONCURRENCY", "RAYON_NUM_THREADS"):
    os.environ[_name] = str(THREADS)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# With RESAMP_CPU=generic, the peers that can be are held to 128-bit vectors too.
IS_NARROW = os.environ.get("RESAMP_CPU") == "generic"
if IS_NARROW:
    os.environ["OPENCV_CPU_DISABLE"] = "AVX,FP16,AVX2,AVX_VNNI,AVX512-SKX,AVX512-CLX"
    os.environ["OPENCV_IPP"], os.environ["ATEN_CPU_CAPABILITY"] = "sse42", "default"

Thunk = Callable[[], Any]


def best_ms(
    functions: Mapping[str, Thunk], rounds: int = 5, burst: float = 0.1, rest: float = 0.08
) -> dict[str, float]:
    """The best time of each, from bursts in turn. The rest lets a spinning thread pool sleep."""
    best = dict.fromkeys(functions, float("inf"))
    for done in range(rounds):
        for name, function in functions.items():
            if done > 1 and best[name] > 300:
                continue
            time.sleep(rest)
            stop = time.perf_counter() + burst
            while (start := time.perf_counter()) < stop:
                function()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best


def print_row(cells: Iterable[object], is_header: bool = False) -> None:
    """A row of a Markdown table."""
    cells = list(cells)
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if is_header:
        print("|---" * len(cells) + "|")
