"""Volumes larger than the memory budget: beside ngff-zarr, dask-image and the job in memory.

    python benchmarks/large.py [pyramid resize plain memory plan] [--gigabytes N] [--folder DIR]

Each job is a process of its own that takes an uncompressed uint16 OME-TIFF to OME-Zarr. Its time
includes start-up, and its peak is the kernel's count of resident memory (so this needs Linux).
Results are checked before they are printed. The disk needs 2.5 times the volume's size.
"""

from __future__ import annotations

import argparse
import atexit
import itertools
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from resamp.core.settings import parse_memory

SCALE = 0.4
LEVELS = 5
THETA = [[0.98, 0.17, 0.02, 0.0], [-0.17, 0.98, 0.05, 0.0], [-0.02, -0.05, 1.0, 0.0]]
TEN_TERABYTES = (5000, 32768, 32768)


class Run(NamedTuple):
    seconds: float
    peak: int
    out: Path


# The jobs, each run in a child.


def command(*arguments: str) -> None:
    from resamp_cli.main import main

    sys.argv = ["resamp", *arguments, "--quiet"]
    main()


def in_memory(job: str, source: str, out: str) -> None:
    """The same job on the loaded volume, in one piece."""
    import numpy as np

    import resamp

    image = resamp.read(source)
    x = image.data
    x.flags.writeable = False  # so that a lazy step needs no copy of its own
    if job == "warp":
        # Not to_numpy(), which would cut so large a job into tiles.
        y = np.asarray(image.warp(theta=np.array(THETA), size=small_shape(x.shape)[::-1]).data)
    else:
        y = resamp.resize(x, scales=[SCALE] * 3, mode="linear", antialias=True)
    resamp.write(out, resamp.Image(y, image.axes, image.geometry, image.metadata))


def with_dask_image(job: str, source: str, out: str) -> None:
    """scikit-image's recipe for shrinking: a Gaussian filter, then linear interpolation."""
    import dask.array as da
    import numpy as np
    import tifffile
    import zarr
    from dask_image import ndfilters, ndinterp

    with tifffile.TiffFile(source) as file:
        shape, offset = file.series[0].shape, file.series[0].dataoffset

    def read(block_info: Any = None) -> Any:
        region = tuple(slice(*ends) for ends in block_info[None]["array-location"])
        return np.array(np.memmap(source, np.uint16, "r", offset, shape)[region])

    chunks = da.core.normalize_chunks((160, 320, 640), shape)
    x = da.map_blocks(read, chunks=chunks, dtype=np.uint16, meta=np.empty((0, 0, 0), np.uint16))
    shift = (1 / SCALE - 1) / 2
    if job == "antialias":
        x = ndfilters.gaussian_filter(x, sigma=shift, mode="nearest")
    y = ndinterp.affine_transform(
        x,
        np.eye(3) / SCALE,
        offset=[shift] * 3,
        output_shape=small_shape(shape),
        output_chunks=(64, 128, 256),
        order=1,
        mode="nearest",
    )
    stored = zarr.create_array(
        out, shape=y.shape, dtype=y.dtype, chunks=y.chunksize, compressors=our_codec()
    )
    da.store(y, stored, lock=False)


def with_ngff_zarr(method: str, source: str, out: str) -> None:
    """With resamp's chunks, shards and codec."""
    import dask.array as da
    import ngff_zarr
    import tifffile

    x = da.from_array(tifffile.memmap(source, mode="r"), chunks=(32, 128, 128), name=False)
    pyramid = ngff_zarr.to_multiscales(
        ngff_zarr.to_ngff_image(x, dims="zyx"),
        scale_factors=[2**k for k in range(1, LEVELS)],
        method=ngff_zarr.Methods(method),
        chunks=x.chunksize,
        cache=False,
    )
    ngff_zarr.to_ngff_zarr(
        out, pyramid, "0.5", chunks_per_shard=(1, 2, 8), compressors=[our_codec()]
    )


def our_codec() -> Any:
    import zarr

    return zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle")


JOBS: dict[str, Any] = {
    job.__name__: job for job in (command, in_memory, with_dask_image, with_ngff_zarr)
}


def print_peak() -> None:
    # Not getrusage: its figure starts from the size of the parent.
    status = Path("/proc/self/status").read_text()
    print(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024)


# The benchmark.


def small_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(length * SCALE) for length in shape)


def make_volume(path: Path, shape: tuple[int, int, int]) -> Path:
    """Smooth structure under camera noise, which compresses about as a microscope's does."""
    import numpy as np
    import tifffile

    depth, side, _ = shape
    waves = np.sin(np.arange(side) / 23)
    scene = (1000 + 600 * np.outer(waves, waves)).astype(np.uint16)
    noise = np.random.default_rng(0).poisson(40, (side + depth, side)).astype(np.uint16)
    planes = (scene + noise[z : z + side] + z % 50 for z in range(depth))
    tifffile.imwrite(
        path, planes, shape=shape, dtype=np.uint16, bigtiff=True, metadata={"axes": "ZYX"}
    )
    return path


def best_run(rounds: int, out: Path, job: str, *arguments: Any) -> Run:
    """``out`` is given to the job after its first two arguments."""
    words = [sys.executable, __file__, "--job", job, *arguments[:2], out, *arguments[2:]]
    seconds, peaks = [], []
    for _ in range(rounds):
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        printed = subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE).stdout
        seconds.append(time.perf_counter() - start)
        peaks.append(int(printed))
    return Run(min(seconds), max(peaks), out)


def largest_difference(first: Run, second: Run, level: int) -> int:
    import numpy as np

    import resamp

    a, b = (resamp.open(run.out, level=level) for run in (first, second))
    assert a.shape == b.shape, (a.shape, b.shape)
    slabs = (slice(z, z + 64) for z in range(0, a.shape[0], 64))
    return max(int(np.abs(a[slab].astype(np.int32) - b[slab]).max()) for slab in slabs)


class Table:
    """Jobs on one volume, each against the last tiled one."""

    def __init__(self, folder: Path, gigabytes: float, budget: str, rounds: int) -> None:
        self.folder, self.budget, self.rounds = folder, budget, rounds
        side = 2048 if gigabytes >= 2 else 1024
        depth = 10 * max(1, -(-int(gigabytes * 2**30) // (20 * side * side)))
        self.shape = depth, side, side
        self.big = make_volume(folder / "big.ome.tif", self.shape)
        self.tenth = make_volume(folder / "tenth.ome.tif", (depth // 10, side, side))
        os.sync()  # or the first jobs would be timed beside the writing of their input
        print(f"\n{depth}×{side}×{side} uint16 ({self.big.stat().st_size / 1e9:.1f} GB)\n")
        print("| Job | Seconds | Against tiled | Peak MiB | Largest difference |")
        print("|---|--:|--:|--:|--:|")

    def tiled(self, label: str, name: str, *flags: Any) -> None:
        """The tenth comes first, and so also compiles the kernels."""
        flags = *flags, "--max-memory", self.budget
        out = self.folder / "tiled.ome.zarr"
        self.small = best_run(self.rounds, out, "command", name, self.tenth, *flags)
        self.ours = best_run(self.rounds, out, "command", name, self.big, *flags)
        assert self.ours.peak <= parse_memory(self.budget), f"{label} took {self.ours.peak} bytes"
        self.row(f"{label}: `--max-memory {self.budget}`", self.ours)

    def other(self, label: str, job: Any, kind: str, tolerance: int, level: int = 0) -> None:
        rounds = 1 if job is with_dask_image else self.rounds  # it takes minutes
        result = best_run(rounds, self.folder / "other.zarr", job.__name__, kind, self.big)
        difference = largest_difference(result, self.ours, level)
        assert difference <= tolerance, f"{label} differs from the tiled result by {difference}"
        self.row(label, result, difference)

    def row(self, label: str, result: Run, difference: int | str = "") -> None:
        ratio = result.seconds / self.ours.seconds
        cells = label, f"{result.seconds:.2f}", f"{ratio:.2f}×", f"{result.peak / 2**20:.0f}"
        print(f"| {' | '.join(cells)} | {difference} |", flush=True)


def pyramid(table: Table) -> None:
    table.tiled(f"A pyramid of {LEVELS} levels", "convert", "--levels", LEVELS)
    # The mean of blocks is its fastest method. At level 1 it leaves more noise than a triangle.
    table.other("ngff-zarr, bin shrink", with_ngff_zarr, "dask_bin_shrink", 20, level=1)


def resize(table: Table) -> None:
    table.tiled(f"Resize × {SCALE}, antialiased", "resize", "--scale", SCALE)
    table.row("the same, a tenth of the volume", table.small)
    # A Gaussian is not a triangle: the two leave different shares of the noise and of edges.
    table.other("dask-image, Gaussian and affine transform", with_dask_image, "antialias", 16)


def plain(table: Table) -> None:
    table.tiled(f"Resize × {SCALE}, not antialiased", "resize", "--scale", SCALE, "--no-antialias")
    table.other("dask-image, affine transform", with_dask_image, "plain", 1)


def memory(table: Table) -> None:
    import numpy as np

    table.tiled(f"Resize × {SCALE}, antialiased", "resize", "--scale", SCALE)
    table.other("in memory", in_memory, "resize", 0)
    np.savetxt(theta := table.folder / "theta.txt", THETA)
    size = "x".join(map(str, small_shape(table.shape[::-1])))
    table.tiled("Oblique affine warp", "gridsample", "--theta", theta, "--size", size)
    table.other("in memory", in_memory, "warp", 0)


# Each with its volume's size in GiB.
PARTS = {pyramid: 2, memory: 2, resize: 8, plain: 8}


def plan_ten_terabytes(folder: Path) -> None:
    """From opening the input until a real scheduler, on loopback, has taken every task."""
    import distributed
    import zarr

    import resamp
    from resamp.formats.zarr.layout import plan_levels
    from resamp.formats.zarr.shards import ShardWriter
    from resamp.pipeline import cluster

    source = folder / "huge.zarr"
    zarr.create_array(source, shape=TEN_TERABYTES, chunks=(32, 128, 128), dtype="uint16")
    print(f"\n{'×'.join(map(str, TEN_TERABYTES))} uint16 (10.7 TB), planned but not run\n")
    print("| Scale | Tasks | Recipe, bytes | Seconds to plan and submit |\n|---|--:|--:|--:|")
    for scale in (SCALE, 1):
        with (
            distributed.LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            ) as machines,
            cluster.connect(machines.scheduler_address) as client,
        ):
            start = time.perf_counter()
            image = resamp.open(source).resize(scale=scale)
            [level] = plan_levels(image, None, None)
            recipe = cluster.BlockJob(
                image.data, level.shard, ShardWriter(str(folder), level.chunks, level.shard), 3
            )
            sent, numbers = cluster.send_job(client, recipe), range(level.shard_count)
            seconds = time.perf_counter() - start
            for first in numbers[:: cluster.TASKS_PER_BATCH]:
                start = time.perf_counter()
                tasks = cluster.submit_blocks(
                    client, sent, numbers[first : first + cluster.TASKS_PER_BATCH]
                )
                wait_for_tasks(machines.scheduler, len(tasks) + 1)
                seconds += time.perf_counter() - start
                client.cancel(tasks)  # in place of running them
                wait_for_tasks(machines.scheduler, 1)
        print(f"| {scale} | {len(numbers):,} | {len(pickle.dumps(recipe)):,} | {seconds:.1f} |")


def wait_for_tasks(scheduler: Any, count: int) -> None:
    deadline = time.monotonic() + 20
    while len(scheduler.tasks) != count:
        assert time.monotonic() < deadline, f"{len(scheduler.tasks)} tasks, not {count}"
        time.sleep(0.005)


def main() -> None:
    if sys.argv[1:2] == ["--job"]:
        atexit.register(print_peak)
        return JOBS[sys.argv[2]](*sys.argv[3:])
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    names = [*(part.__name__ for part in PARTS), "plan"]
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--gigabytes", type=float, help="the volume's size (default 2 or 8)")
    parser.add_argument("--max-memory", default="400M", help="the budget (default 400M)")
    parser.add_argument(
        "--rounds", type=int, default=2, help="runs of each job but dask-image's (default 2)"
    )
    parser.add_argument("--folder", help="where the files go (default: the temporary folder)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"there is no part {unknown.pop()}")
    wanted = arguments.parts or names
    parts = [part for part in PARTS if part.__name__ in wanted]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for size, alike in itertools.groupby(parts, lambda p: arguments.gigabytes or PARTS[p]):
            table = Table(Path(folder), size, arguments.max_memory, arguments.rounds)
            for part in alike:
                part(table)
        if "plan" in wanted:
            plan_ten_terabytes(Path(folder))


if __name__ == "__main__":
    main()
