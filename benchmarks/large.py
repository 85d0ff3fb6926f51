"""A volume larger than the memory budget: tiled, in memory, and with dask-image.

    python benchmarks/large.py [--gigabytes 8] [--max-memory 400M] [--folder DIR]

Each job is a process of its own that shrinks an uncompressed uint16 OME-TIFF to OME-Zarr. Its time
includes start-up, and its peak is the kernel's count of resident memory (so this needs Linux).
Results are checked before they are printed. The disk needs 1.5 times the volume's size.
"""

from __future__ import annotations

import argparse
import atexit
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
    from dataclasses import replace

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
    resamp.write(out, replace(image, data=y))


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
    codec = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle")
    stored = zarr.create_array(
        f"{out}/0", shape=y.shape, dtype=y.dtype, chunks=y.chunksize, compressors=codec
    )
    da.store(y, stored, lock=False)


JOBS: dict[str, Any] = {job.__name__: job for job in (command, in_memory, with_dask_image)}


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


def largest_difference(first: Run, second: Run) -> int:
    import numpy as np
    import zarr

    a, b = (zarr.open_array(run.out / "0", mode="r") for run in (first, second))
    assert a.shape == b.shape, (a.shape, b.shape)
    slabs = (slice(z, z + 64) for z in range(0, a.shape[0], 64))
    return max(int(np.abs(a[slab].astype(np.int32) - b[slab]).max()) for slab in slabs)


def compare(folder: Path, gigabytes: float, budget: str, rounds: int) -> None:
    import numpy as np

    side = 2048 if gigabytes >= 4 else 1024
    depth = 10 * max(1, -(-int(gigabytes * 2**30) // (20 * side * side)))
    big = make_volume(folder / "big.ome.tif", (depth, side, side))
    tenth = make_volume(folder / "tenth.ome.tif", (depth // 10, side, side))
    os.sync()  # or the first jobs would be timed beside the writing of their input
    np.savetxt(folder / "theta.txt", THETA)
    size = "x".join(map(str, small_shape((side, side, depth))))
    shrink = ["--scale", SCALE, "--max-memory", budget]
    warp = ["--theta", folder / "theta.txt", "--size", size, "--max-memory", budget]

    def run(name: str, job: str, *arguments: Any) -> Run:
        once = job == "with_dask_image"  # it takes minutes
        return best_run(1 if once else rounds, folder / f"{name}.ome.zarr", job, *arguments)

    def row(label: str, result: Run, ours: Run, difference: int | str = "") -> None:
        ratio = result.seconds / ours.seconds
        cells = label, f"{result.seconds:.2f}", f"{ratio:.2f}×", f"{result.peak / 2**20:.0f}"
        print(f"| {' | '.join(cells)} | {difference} |", flush=True)

    def tiled_row(label: str, result: Run, ours: Run) -> None:
        assert result.peak <= parse_memory(budget), f"{label} took {result.peak} bytes"
        row(label, result, ours)

    def checked_row(label: str, result: Run, ours: Run, tolerance: int) -> None:
        difference = largest_difference(result, ours)
        assert difference <= tolerance, f"{label} differs from the tiled result by {difference}"
        row(label, result, ours, difference)

    # Kernels are compiled, and Python's files cached, before anything is timed.
    small_warp = ["gridsample", *warp[:2], "--size", "256x256x16"]
    for flags in (["resize", *shrink], ["resize", *shrink, "--no-antialias"], small_warp):
        best_run(1, folder / "warm.ome.zarr", "command", flags[0], tenth, *flags[1:])

    print(f"{depth}×{side}×{side} uint16 ({big.stat().st_size / 1e9:.1f} GB) × {SCALE}\n")
    print("| Job | Seconds | Against tiled | Peak MiB | Largest difference |")
    print("|---|--:|--:|--:|--:|")
    tiled = run("tiled", "command", "resize", big, *shrink)
    tiled_row(f"Resize, antialiased: `--max-memory {budget}`", tiled, tiled)
    tiled_row(
        "the same, a tenth of the volume", run("tenth", "command", "resize", tenth, *shrink), tiled
    )
    checked_row("in memory", run("whole", "in_memory", "resize", big), tiled, 0)
    # A Gaussian is not a triangle: the two leave different shares of the noise and of edges.
    peer = run("peer", "with_dask_image", "antialias", big)
    checked_row("dask-image, Gaussian filter and affine transform", peer, tiled, 16)

    tiled = run("tiled", "command", "resize", big, *shrink, "--no-antialias")
    tiled_row(f"Resize, not antialiased: `--max-memory {budget}`", tiled, tiled)
    checked_row(
        "dask-image, affine transform", run("peer", "with_dask_image", "plain", big), tiled, 1
    )

    tiled = run("tiled", "command", "gridsample", big, *warp)
    tiled_row(f"Oblique affine warp: `--max-memory {budget}`", tiled, tiled)
    checked_row("in memory", run("whole", "in_memory", "warp", big), tiled, 0)


def plan_ten_terabytes(folder: Path) -> None:
    """From opening the input until a real scheduler, on loopback, has taken every task."""
    import distributed
    import zarr

    import resamp
    from resamp.formats.zarr.layout import lay_out
    from resamp.formats.zarr.shards import ShardWriter
    from resamp.streaming import cluster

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
            cluster.connected(machines.scheduler_address) as client,
        ):
            start = time.perf_counter()
            image = resamp.open(source).resize(scale=scale)
            [level] = lay_out(image, None, None)
            recipe = cluster.Recipe(
                image.data, level.shard, ShardWriter(str(folder), level.chunks, level.shard), 3
            )
            sent, numbers = cluster.send(client, recipe), range(level.shard_count)
            seconds = time.perf_counter() - start
            for first in numbers[:: cluster.BATCH]:
                start = time.perf_counter()
                tasks = cluster.submit(client, sent, numbers[first : first + cluster.BATCH])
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
    parser.add_argument("--gigabytes", type=float, default=8, help="the volume's size (default 8)")
    parser.add_argument("--max-memory", default="400M", help="the budget (default 400M)")
    parser.add_argument(
        "--rounds", type=int, default=2, help="runs of each job of ours (default 2)"
    )
    parser.add_argument("--folder", help="where the files go (default: the temporary folder)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        compare(Path(folder), arguments.gigabytes, arguments.max_memory, arguments.rounds)
        plan_ten_terabytes(Path(folder))


if __name__ == "__main__":
    main()
