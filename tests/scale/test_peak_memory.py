"""Whole processes, measured by the kernel."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import resamp
from scale.support import assert_same_bits, noise, succeeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# getrusage would not do: its figure starts from the size of the parent.
MEASURED = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read()))
from resamp_cli.main import main
main()
"""
SHAPE = (500, 400, 400)


@pytest.fixture(scope="module")
def volume():
    return np.resize((noise((7, SHAPE[1], SHAPE[2] // 16)) * 9).repeat(16, 2), SHAPE)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    monkeypatch.undo()
    shutil.rmtree(tmp_path)  # pytest would keep these large files


def run(*arguments):
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result, int(re.search(r"VmHWM:\s*(\d+)", result.stdout)[1]) * 1024


@pytest.mark.parametrize(
    "job",
    [
        "resize in.ome.tif out.ome.zarr --scale=0.4 --levels=2",
        "resize in.ome.zarr out.nii.gz --scale=0.4",
        "resize in.nii.gz out/ --scale=0.4",
        "resize in/ out.nrrd --scale=0.4",
        "resize tiled.tif out.ome.tif --scale=0.4 --levels=2",
        "clip in.nrrd out.npy --percentile=30,70",
        "gridsample in.npy out.tif --theta=theta.txt --size=200x200x60",
    ],
)
def test_the_least_budget_holds_and_gives_the_in_memory_bits(job, volume, monkeypatch):
    if "zarr" in job:
        pytest.importorskip("zarr")
    command, source, out, *flags = job.split()
    if source == "tiled.tif":
        tifffile.imwrite(source, volume, tile=(256, 256), compression="zstd", bigtiff=True)
    else:
        resamp.write(source, volume)
    np.savetxt("theta.txt", np.eye(3, 4) + 0.1)

    refusal, _ = run(*job.split(), "--max-memory=10M")
    assert refusal.returncode == 2
    least = int(re.search(r"least that would do is --max-memory (\d+)M", refusal.stderr)[1])
    result, peak = run(*job.split(), f"--max-memory={least}M")
    assert result.returncode == 0, result.stderr
    assert peak <= least * 2**20 < volume.nbytes + 64 * 2**20
    assert peak < volume.nbytes or command == "clip"

    # Any job counts as small, and so runs in one piece.
    monkeypatch.setattr("resamp.streaming.budget.SMALL", 2**40)
    succeeds(command, source, "whole.npy", *(flag for flag in flags if "levels" not in flag))
    assert_same_bits(resamp.read(out).data, np.load("whole.npy"))
