"""Threads, forks, Ctrl-C and memory."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import resamp
from accuracy import noise
from resamp.runtime import pool as pools
from resamp.runtime import threads

X = noise(np.random.default_rng(0), (500, 700, 3), "uint8")


def job(number, count=3):
    sizes = [300 + 111 * (number % 5), 400 + number % 5, 3]
    return resamp.resize(X, sizes=sizes, mode="cubic", antialias=1, threads=count).tobytes()


def test_calls_from_several_threads():
    expected = [job(number, 1) for number in range(5)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(job, range(100))) == expected * 20


def job_and_helpers(number):
    return job(number), sum(thread.name.startswith("resamp-") for thread in threading.enumerate())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    expected = job(0)
    with pools.pool.lock:  # as if another thread were in a call
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert pool.apply_async(job_and_helpers, [0]).get(120) == (expected, 2)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_long_call_midway():
    x = np.broadcast_to(np.ones((1, 1000, 2000), np.float32), (20_000, 1000, 2000))  # 160 GB
    attributes = {"sizes": [10, 20], "axes": [1, 2], "mode": "linear", "antialias": 1}
    resamp.resize(x[:4], **attributes)
    out = np.zeros((len(x), 10, 20), np.float32)

    def interrupt(*_):
        if out[0].any():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            resamp.resize(x, out=out, threads=2, **attributes)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert out.any(axis=(1, 2)).sum() < len(x) / 10
    assert job(0) == job(0, 1)


@pytest.mark.parametrize(
    ("shape", "sizes", "mode"),
    [
        ((1080, 1920, 3), (224, 224, 3), "linear"),
        ((1080, 1920, 3), (2160, 3840, 3), "cubic"),
        ((1080, 1920, 3), (2160, 3840, 3), "nearest"),
        ((3, 192, 192), (200, 288, 288), "linear"),
    ],
)
def test_work_splits_for_64_threads(kernels, width, shape, sizes, mode):
    x = np.zeros(shape, np.uint8)
    launch = kernels.launch(x, 64, sizes=sizes, mode=mode, antialias=mode != "nearest")
    assert launch.units >= 64


LARGE = {
    "picture": (lambda: np.zeros((4000, 6000, 3), np.uint8), [0.3, 0.3, 1], "cubic"),
    "volume": (lambda: np.zeros((300, 300, 300), np.int16), [0.5, 1.5, 0.7], "linear"),
    "big-endian": (lambda: np.zeros((300, 300, 300), ">u2"), [0.5, 0.5, 0.5], "linear"),
    "reversed channels": (
        lambda: np.zeros((4000, 6000, 3), np.uint8)[..., ::-1],
        [0.3, 0.3, 1],
        "linear",
    ),
    "one long axis": (lambda: np.zeros(6_000_000, np.uint8), [1.5], "linear"),
    "many planes": (lambda: np.zeros((1500, 1000, 2, 2), np.uint8), [1, 1, 2, 2], "nearest"),
}


@pytest.mark.parametrize(("make", "scales", "mode"), LARGE.values(), ids=LARGE)
def test_extra_memory_is_bounded(make, scales, mode):
    x, attributes = make(), {"scales": scales, "mode": mode, "antialias": mode != "nearest"}
    resamp.resize(x, **attributes)  # compiles
    tracemalloc.start()
    try:
        y = resamp.resize(x, threads=64, cubic_coeff_a=-0.7, **attributes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert y.nbytes <= peak <= y.nbytes + (x.nbytes + y.nbytes) / 4 + 16e6


def test_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.delenv("RESAMP_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert threads.default_threads() == 7
    monkeypatch.setenv("RESAMP_THREADS", "5")
    assert threads.default_threads() == 5


def test_thread_count_follows_affinity_and_quota(monkeypatch):
    for name in ("RESAMP_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)), raising=False)
    monkeypatch.setattr(threads, "_cpu_quota", lambda: 40)
    assert threads.default_threads() == 12
    monkeypatch.setattr(threads, "_cpu_quota", lambda: 3)
    assert threads.default_threads() == 3


def test_python_exits_cleanly_while_helpers_linger():
    program = (
        "import numpy, resamp; resamp.resize(numpy.ones((999, 999)), scales=[2, 2], threads=4)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")
