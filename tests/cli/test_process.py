"""The command as a process: its start-up, its help, signals, and the progress bar."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from resamp_cli.group import cli
from systems import posix_only

RESAMP = [sys.executable, "-m", "resamp_cli"]


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *RESAMP[1:], *arguments],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", ["", *cli.list_commands(None)])
def test_help_has_an_example_and_imports_nothing_heavy(shell, command):
    assert f"  resamp {command}" in shell(f"{command} --help").stdout.partition("Examples:")[2]
    modules = imported(*command.split(), "--help")
    assert "resamp_cli.overview" in modules
    assert not modules & {"numpy", "numba", "onnx", "PIL"}


def test_a_jpeg_resize_imports_little(shell):
    shell.samples("photo.jpg")
    shell("resize photo.jpg warm.jpg --scale 0.5")
    heavy = {"numba", "onnx", "tifffile", "nibabel", "PIL", "zarr", "dask", "xml", "scipy"}
    assert not imported("resize", "photo.jpg", "out.jpg", "--scale", "0.5") & heavy


def test_a_first_run_says_that_it_compiles(shell, tmp_path):
    np.save("in.npy", np.zeros(4, np.uint8))
    command = [*RESAMP, "clip", "in.npy", "out.npy", "--max", "1", "-f"]
    env = os.environ | {"RESAMP_CACHE_DIR": str(tmp_path / "cache")}
    runs = [subprocess.run(command, env=env, capture_output=True, check=True) for _ in range(2)]
    assert [run.stderr.count(b"compiling") for run in runs] == [1, 0]


def test_usage_errors_are_one_line(shell):
    shell.refuses("shrink", "resize, convert, gridsample")
    shell.refuses("resize", "resamp resize --help")
    shell.refuses("--sise", "--sise")


def test_shell_completion():
    words = {"_RESAMP_COMPLETE": "bash_complete", "COMP_WORDS": "resamp resize --mode l"}
    done = subprocess.run(
        RESAMP, env=os.environ | words | {"COMP_CWORD": "3"}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["plain,linear", "plain,label", "plain,lanczos"]


@posix_only
@pytest.mark.parametrize(
    ("files", "number", "status"),
    [
        ("a.npy out/a.nii.gz", signal.SIGINT, 130),
        ("a.npy out/a.nii.gz", signal.SIGTERM, 143),
        ("a.npy b.npy --out-dir out --format nii.gz --threads 2", signal.SIGINT, 130),
    ],
)
def test_an_interrupted_job_leaves_nothing(shell, rng, tmp_path, files, number, status):
    for name in ("a.npy", "b.npy"):
        np.save(name, rng.random((40, 40, 40), np.float32))
    shell("resize a.npy warm.npy --scale 2")
    os.mkdir("out")
    process = subprocess.Popen(
        [*RESAMP, "resize", *files.split(), "--scale", "15"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not os.listdir("out") and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    try:
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    finally:
        process.kill()
    assert process.returncode == status
    assert os.listdir("out") == []
