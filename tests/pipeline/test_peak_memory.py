"""Whole processes, measured by the kernel."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import resamp
from pipeline.support import assert_same_bits, noise, succeeds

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
    monkeypatch.setattr("resamp.pipeline.budget.SMALL_JOB_BYTES", 2**40)
    succeeds(command, source, "whole.npy", *(flag for flag in flags if "levels" not in flag))
    assert_same_bits(resamp.read(out).data, np.load("whole.npy"))


@pytest.mark.parametrize("project", ["max", "mean"])
@pytest.mark.parametrize("source", ["in.nii.gz", "in.ome.zarr"])
def test_a_projection_streams_within_the_budget(source, project, volume):
    resamp.write(source, volume)
    result, peak = run("view", source, "out.png", f"--project={project}", "--max-memory=160M")
    assert result.returncode == 0, result.stderr
    assert peak <= 160 * 2**20 < volume.nbytes + 64 * 2**20
    expected = resamp.Image(volume, "ZYX", resamp.open(source).geometry).view(project=project)
    assert np.abs(resamp.read("out.png").data.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("shape", [(1, 2_000_000), (2_000_000, 1), (700_000, 2, 2)])
def test_a_filter_of_millions_of_taps_is_refused_in_time_and_then_fits(shape):
    np.save("in.npy", np.ones(shape, np.uint8))
    sizes = ",".join("1" * len(shape))
    job = ["resize", "in.npy", "out.npy", "--shape", sizes, "--mode", "cubic"]
    refusal, peak = run(*job, "--max-memory=100M")
    assert refusal.returncode == 2 and peak <= 100 * 2**20
    least = int(re.search(r"least that would do is --max-memory (\d+)M", refusal.stderr)[1])
    result, peak = run(*job, f"--max-memory={least}M")
    assert result.returncode == 0 and peak <= least * 2**20, result.stderr
    assert np.load("out.npy").item() == 1
