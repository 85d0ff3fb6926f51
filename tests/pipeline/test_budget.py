import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import resamp
from pipeline.lazy_arrays import Watched, resized
from pipeline.support import noise, refused, succeeds
from resamp import ResampError, limits
from resamp.core import settings
from resamp.pipeline import budget, machine
from resamp.pipeline.stream import iter_blocks, load
from resamp.runtime import cgroups

MIB = 2**20


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("400M", 400 * MIB),
        ("400m", 400 * MIB),
        (" 2 GiB ", 2**31),
        ("1.5G", 3 * 2**29),
        ("400MB", 400_000_000),
        ("64k", 65536),
        ("1000000", 10**6),
        (4096, 4096),
    ],
)
def test_sizes(text, size):
    assert settings.parse_memory(text) == size


@pytest.mark.parametrize(
    "text", ["", "M", "0", "-1G", "lots", "1e9", "2Q", "nan", "1,5G", "9" * 400]
)
def test_what_is_no_size(text):
    with pytest.raises(ResampError, match="like 400M"):
        settings.parse_memory(text)


def test_the_least_budget_that_is_named_would_do(monkeypatch):
    monkeypatch.setattr(machine, "resident_bytes", lambda: 100 * MIB)
    data = resized(Watched(noise((20, 30, 40))), scales=[2, 2, 2])
    with limits("100M"), pytest.raises(ResampError, match="too small") as refusal:
        iter_blocks(data, reserve=50 * MIB)
    least = int(re.search(r"`max_memory='(\d+)M'`$", str(refusal.value))[1])
    with limits(f"{least}M"):
        assert list(iter_blocks(data, reserve=50 * MIB))
    with limits(f"{least - 6}M"), pytest.raises(ResampError):
        iter_blocks(data, reserve=50 * MIB)


def test_limits_nest_and_end():
    with limits("1G"):
        with limits(scratch="elsewhere"):
            assert budget.user_limit() == 2**30
        assert settings.current().scratch is None
    assert budget.user_limit() is None


def system(root, monkeypatch, files):
    for name, text in {"proc/meminfo": "MemAvailable: 8388608 kB\n", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setattr(cgroups, "PROC", f"{root}/proc")
    monkeypatch.setattr(cgroups, "ROOT", f"{root}/cgroup")


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_other_systems_ask_psutil_for_their_memory(platform, monkeypatch):
    psutil = pytest.importorskip("psutil")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * 2**30))
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform=platform))
    assert budget.request_allowance(40 * 2**30) == 40 * 2**30
    before = machine.resident_bytes()
    held = np.ones(100 * MIB, np.uint8)
    assert machine.resident_bytes() - before == pytest.approx(held.nbytes, rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 8192 * MIB),
        ({"proc/self/cgroup": "0::/\n", "cgroup/memory.max": "max\n"}, 8192 * MIB),
        (
            {
                "proc/self/cgroup": "0::/job/step\n",
                "cgroup/job/step/memory.max": "max\n",
                "cgroup/job/memory.max": f"{1024 * MIB}\n",
                "cgroup/job/memory.stat": f"anon {24 * MIB}\nfile {900 * MIB}\n",
            },
            1000 * MIB,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/abc\n1:cpu:/\n",
                "cgroup/memory/memory.limit_in_bytes": f"{512 * MIB}\n",
            },
            512 * MIB,
        ),
    ],
)
def test_the_default_is_half_of_what_the_machine_or_container_has(
    files, free, tmp_path, monkeypatch
):
    system(tmp_path, monkeypatch, files)
    assert budget.request_allowance(0) == free // 2
    assert budget.request_allowance(free) == free
    with pytest.raises(ResampError, match="this machine has"):
        budget.request_allowance(free + 1)


def test_loading_more_than_the_machine_has_is_refused():
    with pytest.raises(ResampError, match="of memory at once"):
        load(resized(noise((4, 4)), sizes=[10**7, 10**7]))


@pytest.mark.parametrize("out", ["o.png", "o.npy", "o.tif", "o.nrrd", "o.nii.gz", "o.ome.zarr"])
def test_an_output_too_large_for_the_machine(out, tmp_path):
    np.save(tmp_path / "in.npy", noise((8, 8), "uint8"))
    line = refused("resize", tmp_path / "in.npy", tmp_path / out, "--size", "900000000x900000000")
    assert re.search("disk|memory|cannot hold", line)
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


def test_an_output_that_must_compress_very_well_needs_force(tmp_path, monkeypatch):
    np.save(tmp_path / "in.npy", np.zeros((8, 8), np.uint8))
    usage = shutil.disk_usage(tmp_path)._replace(free=3 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    job = ["resize", tmp_path / "in.npy", tmp_path / "o.nii.gz", "--size=8200x8200"]
    assert "too large for the disk" in refused(*job)
    succeeds(*job, "--force")


@pytest.mark.parametrize("out", ["o.npy", "o.nii"])
def test_an_uncompressed_output_needs_all_its_room(out, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=3 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ResampError, match=r"needs 4M of disk.* 3M free"):
        resamp.write(tmp_path / out, np.zeros((2048, 2048), np.uint8))
    assert not list(tmp_path.iterdir())
