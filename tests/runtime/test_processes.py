"""A batch of many files runs in forked processes, and behaves as one on threads does."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

BATCH = """
import json, os, sys, threading, time, warnings, resamp, resamp.api.writing
write = resamp.api.writing.write

def noted(history, path, options):
    written = write(history, path, options)
    written["process"] = os.getpid()
    return written

resamp.api.writing.write = noted
if "beside a thread" in sys.argv:
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", resamp.ResampWarning)
    done = resamp.batch(["in"], sys.argv[1], recursive=True, resize={"size": "9x7"}, format="bmp",
                        threads=2)
print(json.dumps({
    "inputs": [each["input"]["path"] for each in done.results],
    "processes": len({each["process"] for each in done.results}),
    "failed": {path: str(error) for path, error in done.failed.items()},
    "warnings": sorted(str(each.message) for each in caught),
}))
"""


@pytest.fixture
def pictures(shell, rng):
    def make(count, side):
        os.mkdir("in")
        for number in range(count):
            values = rng.integers(0, 256, (side, side + number, 3), np.uint8)
            Image.fromarray(values).save(f"in/{number:02}.jpg", comment=b"lost" * (number == 9))

    return make


def run_batch(*arguments):
    return json.loads(subprocess.check_output([sys.executable, "-c", BATCH, *arguments]))


def test_processes_give_what_threads_do(pictures):
    pictures(40, 20)
    os.truncate("in/17.jpg", 700)
    forked, threaded = run_batch("forked"), run_batch("threaded", "beside a thread")
    assert (forked.pop("processes"), threaded.pop("processes")) == (3, 1)
    assert forked == threaded and list(forked["failed"]) == ["in/17.jpg"]
    assert len(forked["warnings"]) == 1 and forked["warnings"][0].startswith("in/09.jpg")
    assert sorted(os.listdir("forked")) == sorted(os.listdir("threaded"))
    for name in os.listdir("forked"):
        assert Path("forked", name).read_bytes() == Path("threaded", name).read_bytes()


def test_a_link_among_the_outputs_keeps_the_work_in_one_process(pictures):
    pictures(30, 20)
    os.mkdir("out")
    os.symlink("elsewhere", "out/link")
    assert run_batch("out")["processes"] == 1


def start_slow_batch():
    """The command, once it is writing, and the ids of its workers."""
    line = "resize in -R --out-dir out --scale 12 --format png --compression 9 --threads 2"
    command = subprocess.Popen(
        [sys.executable, "-m", "resamp_cli", *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores Ctrl-C, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    listing, deadline = Path(f"/proc/{command.pid}/task/{command.pid}/children"), time.time() + 60
    while len(workers := listing.read_text().split()) < 2 or len(os.listdir("out")) < 3:
        assert time.time() < deadline and command.poll() is None
        time.sleep(0.005)
    return command, list(map(int, workers))


def assert_only_whole_files():
    assert 0 < len(os.listdir("out")) < 60
    for name in os.listdir("out"):
        assert not name.startswith(".")
        with Image.open(f"out/{name}") as picture:
            picture.load()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_workers_and_leaves_no_part_of_a_file(pictures, number):
    pictures(60, 80)
    command, workers = start_slow_batch()
    command.send_signal(number)
    assert "Traceback" not in command.communicate(timeout=60)[1]
    assert command.returncode == 128 + number
    assert not any(os.path.exists(f"/proc/{worker}") for worker in workers)
    assert_only_whole_files()


def test_workers_do_not_outlive_a_killed_command(pictures):
    pictures(60, 80)
    command, _ = start_slow_batch()
    command.kill()
    command.communicate(timeout=60)  # which waits until the workers have closed its pipe too
    assert_only_whole_files()


def test_a_killed_worker_is_reported(pictures):
    pictures(60, 80)
    command, workers = start_slow_batch()
    os.kill(workers[0], signal.SIGKILL)
    [line] = command.communicate(timeout=60)[1].splitlines()
    assert command.returncode == 2 and "--skip-existing" in line
