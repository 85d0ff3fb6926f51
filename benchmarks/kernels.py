"""The fixed workloads: check each result, then time resamp, every peer and the memory floor.

python benchmarks/kernels.py [W1 W9 ...] [--chart FILE]
"""

from __future__ import annotations

from timing import THREADS, Thunk, best_ms, print_row  # isort: skip

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import resamp
from peers import Array, Workload
from reference import reference
from workloads import WORKLOADS

# Times the fastest peer. W12 has none: it should take at most 3 times as long as our W11.
TARGETS = {
    "W1": 1.8, "W2": 1.7, "W3": 2.2, "W4": 1.3, "W5": 2.5, "W6": 1.25, "W7": 10, "W8": 12,
    "W9": 1.5, "W10": 2.5, "W11": 12, "W13": 1.0,
}  # fmt: skip
_SECOND_THREAD = ThreadPoolExecutor(1)


class Result(NamedTuple):
    title: str
    ms: dict[str, float]
    same_job: list[str]

    @property
    def fastest(self) -> str | None:
        return min(self.same_job, key=self.ms.__getitem__, default=None)


def ours(job: Workload, threads: int = THREADS) -> Thunk:
    """The public function, called as a user would."""
    x, attributes = job.x, job.attrs | {"threads": threads}
    if job.op == "Resize":
        return lambda: resamp.resize(x, sizes=job.out_shape, **attributes)
    if job.op == "GridSample":
        return lambda: resamp.grid_sample(x, job.inputs["grid"], **attributes)
    out = np.empty_like(x)
    return lambda: resamp.clip(x, job.inputs["min"], job.inputs["max"], out=out, threads=threads)


def memory_floor(job: Workload) -> Thunk:
    """Read every input once and fill a fresh output once, on two threads."""
    sources = [
        np.array_split(a.reshape(-1).view(np.uint32), 2) for a in job.inputs.values() if a.ndim
    ]

    def half(k: int, out: Array) -> None:
        for parts in sources:
            parts[k].max()
        out[k].fill(1)

    def run() -> Array:
        out = np.empty(job.out_shape, job.x.dtype).view(np.uint8).reshape(2, -1)
        other = _SECOND_THREAD.submit(half, 1, out)
        half(0, out)
        other.result()
        return out

    return run


def allowed_error(job: Workload) -> float:
    """The accuracy table of docs/reference/semantics.md."""
    if job.op == "Clip" or job.attrs["mode"] == "nearest":
        return 0.0
    largest = float(job.x.max())
    # Neighbours in this noise differ by at most `largest`, and cubic is at most 1.5 times as steep.
    moved = 2e-7 * sum(job.x.shape[2:]) * 1.5 * largest if job.op == "GridSample" else 0
    return 1e-5 * largest + moved + (0.5 if job.x.dtype.kind == "u" else 0)


def measure(job: Workload) -> Result:
    exact = reference(job)
    error = np.abs(ours(job)() - exact).max()
    if not error <= allowed_error(job):
        raise SystemExit(f"{job.title}: our error is {error}, above {allowed_error(job)}")
    functions = {"resamp": ours(job), "one thread": ours(job, 1), "floor": memory_floor(job)}
    same_job = []
    for name, peer in job.peers.items():
        try:
            error = np.abs(peer.to_array(peer()).reshape(exact.shape) - exact).max()
        except Exception:  # a peer that refuses the job has no time
            continue
        functions[name] = peer
        if error <= (1.01 if job.x.dtype.kind == "u" else 1e-3):
            same_job.append(name)
    return Result(job.title, best_ms(functions), same_job)


def report(results: dict[str, Result]) -> None:
    heads = [
        "",
        "Workload",
        "resamp",
        "On 1 thread",
        "Floor",
        "Fastest peer",
        "Ratio",
        "Target",
        "Times onnxruntime",
    ]
    print_row(heads, is_header=True)
    for key, (title, ms, same_job) in results.items():
        mine, fastest = ms["resamp"], results[key].fastest
        verdict = ["none", "", ""]
        if fastest:
            ratio = ms[fastest] / mine
            verdict = [
                f"{fastest} {ms[fastest]:.3g}",
                f"**{ratio:.2f}×**",
                f"{TARGETS[key]}×" + " missed" * (ratio < TARGETS[key]),
            ]
        elif "W11" in results:
            ratio = mine / results["W11"].ms["resamp"]
            verdict[1:] = [f"{ratio:.2f}× W11's time", "3× at most" + " missed" * (ratio > 3)]
        runtime = [ms[name] / mine for name in same_job if name.startswith("ort")]
        times = (f"{ms[name]:.3g}" for name in ("resamp", "one thread", "floor"))
        print_row([key, title, *times, *verdict, f"{min(runtime):.1f}×" if runtime else ""])
    print("\nEvery peer, in ms; those in brackets give a different result:\n")
    for key, (_, ms, same_job) in results.items():
        peers = [(name, time) for name, time in list(ms.items())[3:]]
        print(
            f"- {key}: "
            + ", ".join(
                ("{} {:.3g}" if n in same_job else "({} {:.3g})").format(n, t) for n, t in peers
            )
        )


def draw(results: dict[str, Result], path: str) -> None:
    from matplotlib.figure import Figure

    rows = {f"{key}  {result.title}": result for key, result in results.items() if result.fastest}
    ratios = [result.ms[result.fastest or ""] / result.ms["resamp"] for result in rows.values()]
    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(rows), np.array(ratios) - 1, left=1, color="#2b6cb0")
    axes.bar_label(
        bars,
        [f"{r:.1f}× {row.fastest}" for r, row in zip(ratios, rows.values(), strict=True)],
        padding=3,
    )
    axes.set(xscale="log", xlim=(0.7, 3 * max(ratios)), xlabel="times as fast as the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1×", "2×", "5×", "10×", "20×", "50×"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="W1", default=list(WORKLOADS))
    parser.add_argument("--chart", help="also draw the ratios into this picture")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}: use W1 to W{len(WORKLOADS)}")
    results = {key: measure(WORKLOADS[key]()) for key in options.workloads}
    report(results)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
