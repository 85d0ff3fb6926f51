"""The ways in which a Zarr store loses data without a word, and resuming."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import resamp
from pipeline.support import assert_same_bits, files_in, noise, random_region, refused, succeeds
from resamp import ResampError, limits
from resamp.core.regions import whole
from resamp.formats.contract import WriteOptions
from resamp.formats.zarr import array as zarr_array
from resamp.formats.zarr import layout, shards
from resamp.formats.zarr.direct import DirectReader
from resamp.formats.zarr.staging import stage_store
from resamp_cli.group import cli
from systems import posix_only

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
VERSIONS = ["0.5", "0.4"]
FLAGS = ["--scale=0.9", "--chunks=16", "--levels=2"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(layout, "SHARD_CHUNKS", 2)
    np.save("in.npy", noise((40, 40, 40)))


class Writes:
    """Counts the shards that are written, and fails when it is told to."""

    def __init__(self, monkeypatch):
        self.count, self.limit, self.error = 0, None, KeyboardInterrupt()
        original = shards.ShardWriter.__call__

        def write(*arguments):
            if self.count == self.limit:
                self.count, self.limit = 0, None
                raise self.error
            original(*arguments)
            self.count += 1

        monkeypatch.setattr(shards.ShardWriter, "__call__", write)

    def interrupt(self, after, *flags):
        self.count, self.limit = 0, after
        flags = "--threads=1", *flags  # so that no other shard is under way
        result = CliRunner().invoke(cli, ["resize", "in.npy", "out.zarr", *FLAGS, *flags])
        assert self.limit is None
        return result


@pytest.fixture
def writes(monkeypatch):
    return Writes(monkeypatch)


def chunk_files(store):
    return sorted(p for p in (store / "0").rglob("[0-9]*") if p.is_file())


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("after", [5, 19])
def test_resume_does_only_what_is_left(after, version, writes, tmp_path):
    flag = f"--zarr-version={version}"
    succeeds("resize", "in.npy", "whole.zarr", *FLAGS, flag)
    total = writes.count
    assert writes.interrupt(after, flag).exit_code == 130
    assert not os.path.exists("out.zarr")
    # Neither the threads nor the budget are part of the job.
    succeeds(
        "resize", "in.npy", "out.zarr", *FLAGS, flag, "--resume", "--threads=2", "--max-memory=99G"
    )
    assert writes.count == total - after
    assert files_in(tmp_path / "out.zarr") == files_in(tmp_path / "whole.zarr")
    assert sorted(os.listdir()) == ["in.npy", "out.zarr", "whole.zarr"]


def test_skipping_what_exists_resumes_what_is_unfinished(writes):
    job = ["resize", "in.npy", "--format=zarr", *FLAGS, "--threads=1"]
    succeeds(*job, "--out-dir=whole")
    total, writes.count, writes.limit = writes.count, 0, 5
    assert CliRunner().invoke(cli, [*job, "--out-dir=out"]).exit_code == 130
    succeeds(*job, "--out-dir=out", "--skip-existing")
    assert writes.count == total - 5
    assert files_in(Path("out")) == files_in(Path("whole"))


def test_an_unfinished_store_is_no_image(writes):
    writes.interrupt(5)
    for path in ("out.zarr.partial", "out.zarr.partial/0"):
        assert "unfinished" in refused("info", path)
    with pytest.raises(FileNotFoundError):
        zarr.open_group("out.zarr.partial", mode="r")


KILLED_JOB = """
import os
from resamp.formats.zarr import staging
from resamp_cli.main import main
def record_then_die(*arguments, record=staging.StagingFolder.record):
    record(*arguments)
    os._exit(9)
staging.StagingFolder.record = record_then_die
main()
"""


def test_another_process_resumes_a_job_that_was_killed(tmp_path):
    job = ["resize", "in.npy", "out.zarr", "--scale=0.9", "--chunks=8"]
    killed = subprocess.run([sys.executable, "-c", KILLED_JOB, *job, "--threads=1"])
    assert killed.returncode == 9
    [shard] = chunk_files(tmp_path / "out.zarr.partial")
    written = shard.stat().st_mtime_ns
    subprocess.run([sys.executable, "-m", "resamp_cli", *job, "--resume"], check=True)
    assert chunk_files(tmp_path / "out.zarr")[0].stat().st_mtime_ns == written
    expected = resamp.resize(np.load("in.npy"), scales=[0.9] * 3, mode="linear", antialias=True)
    assert_same_bits(resamp.read("out.zarr").data, expected)


@pytest.mark.parametrize(
    "change", ["--mode=cubic", "--no-antialias", "--chunks=8", "--levels=3", "--dtype=int16"]
)
def test_resume_refuses_other_settings(change, writes, tmp_path):
    writes.interrupt(5)
    before = files_in(tmp_path)
    assert "changed" in refused("resize", "in.npy", "out.zarr", *FLAGS, change, "--resume")
    assert files_in(tmp_path) == before


def test_resume_refuses_an_input_that_changed_in_place(writes):
    writes.interrupt(5)
    before = os.stat("in.npy")
    np.save("in.npy", noise((40, 40, 40), seed=1))
    os.utime("in.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "changed" in refused("resize", "in.npy", "out.zarr", *FLAGS, "--resume")


@pytest.mark.parametrize("name", ["in.zarr", "slices/"])
def test_resume_notices_one_changed_file_of_a_folder(name, writes, tmp_path):
    resamp.write(name, np.load("in.npy"))
    writes.count, writes.limit = 0, 3

    def job(**options):
        smaller = resamp.open(name).resize(scale=0.9, mode="nearest")
        smaller.write("out.zarr", chunks=16, threads=1, **options)  # threads would miscount

    with pytest.raises(KeyboardInterrupt):
        job()
    part = [path for path in sorted((tmp_path / name).rglob("*0*")) if path.is_file()][-1]
    part.write_bytes(part.read_bytes())
    with pytest.raises(ResampError, match="changed"):
        job(resume=True)


def test_resume_redoes_shards_that_were_lost_or_torn(writes, tmp_path):
    succeeds("resize", "in.npy", "whole.zarr", *FLAGS)
    total = writes.count
    writes.interrupt(6)
    lost, torn, *_ = chunk_files(tmp_path / "out.zarr.partial")
    lost.unlink()
    torn.write_bytes(torn.read_bytes()[:50])
    torn.with_name(f"1.{'a' * 32}.partial").write_bytes(b"half")
    with open("out.zarr.partial/resamp-journal.txt", "a") as journal:
        journal.write("0 7")
    succeeds("resize", "in.npy", "out.zarr", *FLAGS, "--resume")
    assert writes.count == total - 4
    assert files_in(tmp_path / "out.zarr") == files_in(tmp_path / "whole.zarr")


def test_an_unfinished_run_is_not_thrown_away_unasked(writes):
    writes.interrupt(5)
    assert "--resume" in refused("resize", "in.npy", "out.zarr", *FLAGS)
    succeeds("resize", "in.npy", "out.zarr", "--scale=0.5", "--force")
    assert resamp.read("out.zarr").data.shape == (20, 20, 20)
    assert "nothing to resume" in refused("resize", "in.npy", "out.zarr", *FLAGS, "--resume")


def test_a_full_disk_harms_nothing_and_can_be_resumed(writes, tmp_path):
    succeeds("resize", "in.npy", "out.zarr", "--scale=0.5")
    before = files_in(tmp_path / "out.zarr")
    writes.error = OSError(errno.ENOSPC, "No space left on device")
    result = writes.interrupt(5, "--force")
    assert result.exit_code == 2
    assert "No space left on device; --resume" in result.stderr
    assert files_in(tmp_path / "out.zarr") == before
    succeeds("resize", "in.npy", "out.zarr", *FLAGS, "--force", "--resume")
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]


def test_two_jobs_cannot_build_one_store():
    with stage_store(WriteOptions("out.zarr", overwrite=False), "job", [""], lambda: None):
        assert "another process" in refused("resize", "in.npy", "out.zarr", *FLAGS, "--force")


@pytest.mark.parametrize("version", VERSIONS)
def test_every_write_is_one_whole_shard(version, monkeypatch):
    regions, original = [], shards.ShardWriter.__call__
    monkeypatch.setattr(
        shards.ShardWriter, "__call__", lambda *a: (regions.append(a[1]), original(*a))
    )
    succeeds(
        "resize", "in.npy", "out.zarr", "--scale=0.9", "--chunks=16", "--zarr-version", version
    )
    stored = zarr.open_array("out.zarr/0", mode="r")
    covered = np.zeros(stored.shape, int)
    for region in regions:
        covered[region] += 1
        for part, unit in zip(region, stored.shards or stored.chunks, strict=True):
            assert part.start % unit == 0 and (part.stop % unit == 0 or part.stop == 36)
    assert len(regions) > 1 and (covered == 1).all()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
@pytest.mark.parametrize("reader", ["direct", "zarr"])
def test_damage_to_our_stores_is_noticed(reader, damage, version, tmp_path, monkeypatch):
    if reader == "zarr":
        monkeypatch.setattr(DirectReader, "for_array", lambda *_: None)
    resamp.write("in.zarr", np.load("in.npy"), chunks=16, zarr_version=version)
    victim = chunk_files(tmp_path / "in.zarr")[-2]
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 4
    victim.write_bytes({"empty": b"", "cut": content[:100]}.get(damage, content))
    assert "damaged" in refused("resize", "in.zarr", "out.zarr", *FLAGS)
    assert sorted(os.listdir()) == ["in.npy", "in.zarr"]


@pytest.mark.parametrize("version", VERSIONS)
def test_chunks_of_zeros_are_stored_too(version):
    resamp.write("in.zarr", np.zeros((40, 40), np.uint8), chunks=16, zarr_version=version)
    assert not resamp.read("in.zarr").data.any()


def test_other_stores_may_leave_chunks_out():
    zarr.create_array("sparse", shape=(8, 8), chunks=(4, 4), dtype="u1", fill_value=7)[0, 0] = 1
    assert resamp.read("sparse").data.sum() == 63 * 7 + 1
    opened = resamp.open("sparse")
    os.rename("sparse", "unmounted")
    with pytest.raises(ResampError, match="cannot read"):
        opened.to_numpy()


@pytest.mark.parametrize("folder", ["out.zarr", "out.zarr.partial"])
@pytest.mark.parametrize("name", ["thesis.tex", "2024/12"])
@pytest.mark.parametrize("made_a_group", [False, True])
def test_force_deletes_no_folder_of_other_files(folder, name, made_a_group, tmp_path):
    (tmp_path / folder / name).parent.mkdir(parents=True)
    (tmp_path / folder / name).write_text("years of work")
    if made_a_group:
        zarr.open(folder)
    before = files_in(tmp_path)
    refused("resize", "in.npy", "out.zarr", "--scale=0.5", "--force")
    assert files_in(tmp_path) == before


def test_a_store_is_replaced_only_with_force_and_leaves_nothing_behind():
    succeeds("resize", "in.npy", "out.zarr", *FLAGS, "--zarr-version=0.4")
    assert "--force" in refused("resize", "in.npy", "out.zarr", "--scale=0.5")
    succeeds("resize", "in.npy", "out.zarr/", "--scale=0.5", "--force")
    assert sorted(os.listdir("out.zarr")) == ["0", "zarr.json"]


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("a.zarr", "a.zarr"),
        ("a.zarr", "./a.zarr/"),
        pytest.param("a.zarr", "link.zarr", marks=posix_only),
        ("a.zarr/0", "a.zarr"),
        ("a.zarr", "a.zarr/small.zarr"),
        ("a.zarr", "a.zarr/0/small.tif"),
        ("a.zarr/0", "a.zarr/0/slices/"),
        ("file://{}/a.zarr", "a.zarr"),
    ],
)
def test_in_and_out_may_not_overlap(source, out, tmp_path):
    resamp.write("a.zarr", np.load("in.npy"))
    if out == "link.zarr":
        os.symlink("a.zarr", "link.zarr")
    before = files_in(tmp_path)
    assert "overlap" in refused("resize", source.format(tmp_path), out, "--scale=0.5", "--force")
    assert files_in(tmp_path) == before


def test_the_library_refuses_overlap_too():
    resamp.write("a.zarr", np.load("in.npy"))
    with pytest.raises(ResampError, match="overlap"):
        resamp.write("a.zarr", resamp.open("a.zarr/0"))


def test_a_mistyped_name_creates_nothing():
    os.mkdir("empty.zarr")
    for name in ("typo.zarr", "empty.zarr"):
        assert name in refused("resize", name, "out.zarr", "--scale=0.5")
    assert (sorted(os.listdir()), os.listdir("empty.zarr")) == (["empty.zarr", "in.npy"], [])


def test_a_budget_too_small_leaves_nothing():
    with limits("1M"), pytest.raises(ResampError, match="least that would do"):
        resamp.write("out.zarr", resamp.open("in.npy"))
    assert os.listdir() == ["in.npy"]


BIG_ENDIAN = {"name": "bytes", "configuration": {"endian": "big"}}
TRANSPOSED = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}


@pytest.mark.parametrize(
    ("is_direct", "storage"),
    [
        (True, {"zarr_format": 2, "dtype": ">u2"}),
        (True, {"zarr_format": 2, "dtype": "f4", "compressors": None, "fill_value": np.nan}),
        (
            True,
            {"zarr_format": 2, "dtype": "u1", "compressors": {"id": "zlib"}, "fill_value": None},
        ),
        (False, {"zarr_format": 2, "dtype": ">u2", "order": "F"}),
        (False, {"zarr_format": 2, "dtype": "i2", "filters": [numcodecs.Delta("i2")]}),
        (True, {"dtype": "u2", "shards": (8, 12, 10), "fill_value": 7}),
        (True, {"dtype": "u2", "shards": {"shape": (8, 12, 10), "index_location": "start"}}),
        (True, {"dtype": "f4", "serializer": BIG_ENDIAN, "compressors": None}),
        (True, {"dtype": "i8", "compressors": {"name": "gzip", "configuration": {"level": 1}}}),
        (False, {"dtype": "u2", "filters": [TRANSPOSED], "shards": (8, 12, 10)}),
    ],
)
def test_plain_arrays_read_as_zarr_reads_them(is_direct, storage, tmp_path, monkeypatch):
    monkeypatch.setattr(zarr_array, "MAX_REQUEST_CHUNKS", 5)
    rng = np.random.default_rng(1)
    stored = zarr.create_array(tmp_path / "plain", shape=(9, 20, 17), chunks=(4, 6, 5), **storage)
    stored[:7, 6:] = noise((7, 14, 17), storage["dtype"])  # some chunks and shards stay absent
    image = resamp.open(tmp_path / "plain")
    expected = stored[...].astype(image.data.dtype)
    assert image.axes == "ZYX"
    assert (image.data._direct_reader is not None) == is_direct
    for region in [whole(expected.shape), *(random_region(rng, expected.shape) for _ in range(4))]:
        assert_same_bits(image.data.read(region), expected[region])
