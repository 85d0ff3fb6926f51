"""What the system forbids or limits: CPUs, executable memory, and a place for the cache."""

import math
import os
import subprocess
import sys

import pytest

from resamp.runtime import cgroups, threads
from systems import posix_only

V1 = "cpu/job/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/job/step", {"job/step/cpu.max": "max 100000"}, math.inf),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"cpu.max": "800000 100000", "job/step/cpu.max": "5000 100000"}, 1),
        ("3:cpu,cpuacct:/job/step", {V1 + "quota_us": "400", V1 + "period_us": "100"}, 4),
        ("3:cpu,cpuacct:/job", {V1 + "quota_us": "-1", V1 + "period_us": "100"}, math.inf),
        ("3:cpuset:/job\n2:cpu:/", {V1 + "quota_us": "400", V1 + "period_us": "100"}, math.inf),
    ],
)
def test_the_tightest_cpu_quota_counts(groups, files, cpus, tmp_path, monkeypatch):
    for name, text in (files | {"self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name in ("PROC", "ROOT"):
        monkeypatch.setattr(cgroups, name, str(tmp_path))
    assert threads._cpu_quota.__wrapped__() == cpus


PROGRAM = """
import ctypes, sys, numpy, resamp
if "locked" in sys.argv and ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit(77)
with resamp.limits(notes=print):
    try:
        for dtype in ["u1", "i1"][: 1 + ("two" in sys.argv)]:
            resamp.clip(numpy.arange(4, dtype=dtype), 1, 2)
    except resamp.ResampError as error:
        print(error)
"""


def run(folder, *words):
    environment = os.environ | {"RESAMP_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", PROGRAM, *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this kernel cannot forbid executable memory")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_no_executable_memory_is_a_refusal_with_a_cold_cache_or_a_warm_one(tmp_path):
    assert "forbids executable memory" in run(tmp_path, "locked")
    assert "kept for later runs" in run(tmp_path)
    assert "forbids executable memory" in run(tmp_path, "locked")


@posix_only
def test_a_folder_that_the_group_can_write_gets_a_private_one(tmp_path):
    tmp_path.chmod(0o775)
    assert "kept for later runs" in run(tmp_path)
    assert run(tmp_path) == ""
    [inner] = tmp_path.iterdir()
    assert inner.stat().st_mode & 0o077 == 0


def test_a_cache_that_is_not_kept_says_why_once(tmp_path):
    (tmp_path / "file").touch()
    said = run(tmp_path / "file", "two")
    assert said.count("(it is a file)") == 1 and said.count("compiling") == 2
    assert "kept for later" not in said
