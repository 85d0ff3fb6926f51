"""A real scheduler and two workers, each a process of its own, on loopback only."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

import resamp
from pipeline.lazy_arrays import resized
from pipeline.support import (
    FILTERS_AND_STEPS,
    assert_same_bits,
    files_in,
    medical_volume,
    noise,
    refused,
    succeeds,
)
from resamp import Image, ResampError, limits
from resamp.formats.zarr import layout
from resamp.formats.zarr.shards import ShardWriter
from resamp.pipeline import cluster
from resamp.pipeline.rawfile import RawFile
from resamp.pipeline.tiler import Tiler

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

# Without a dashboard Dask still serves HTTP, by default on every interface.
LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
ATTRIBUTES = {"scales": [0.9] * 3, "mode": "cubic", "antialias": True}


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers = folder, []
        self.scheduler = self.start("scheduler", "--port=0", "--scheduler-file=scheduler.json")
        self.client = None

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)

    def staff(self, count):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            flags = ["--scheduler-file=scheduler.json", "--nthreads=1", "--no-nanny"]
            self.workers.append(self.start("worker", *flags, "--local-directory=."))
        if self.client is None:
            file = str(self.folder / "scheduler.json")
            self.client = distributed.Client(scheduler_file=file, timeout=60, set_as_default=False)
            self.address = self.client.scheduler.address
        self.client.wait_for_workers(count, timeout=60)

    def stop(self):
        if self.client:
            self.client.close(timeout=2)
        kill(self.scheduler, *self.workers)


def kill(*processes):
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    machines = Cluster(tmp_path_factory.mktemp("cluster"))
    yield machines
    machines.stop()


@pytest.fixture
def two_workers(started):
    started.staff(2)
    return started


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """The workers have another current folder, so relative names are put to the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(layout, "SHARD_CHUNKS", 2)
    np.save("in.npy", noise((40, 50, 60)))


def job():
    return resamp.open("in.npy").resize(scale=0.9, mode="cubic")


def test_the_cluster_listens_on_loopback_only(two_workers):
    processes = [two_workers.scheduler, *two_workers.workers]
    sockets = [entry for p in processes for entry in psutil.Process(p.pid).net_connections()]
    assert {entry.laddr.ip for entry in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "command",
    [
        "resize in.npy {} --scale=0.7 --levels=3",
        "resize in.ome.tif {} --scale=0.7 --zarr-version=0.4",
        "resize in.zarr {} --scale=0.7 --mode=label",
        "resize slices {} --size=33x20 --max-memory=2G",
        "clip in.npy {} --percentile=5,95 --rescale --dtype=uint8",
        "gridsample in.npy {} --theta=theta.json",
        "gridsample in.npy {} --flow=flow.npy",
    ],
)
def test_workers_write_the_same_files_and_the_client_reads_no_pixels(
    command, two_workers, tmp_path, monkeypatch
):
    x = np.load("in.npy")
    tifffile.imwrite("in.ome.tif", x, metadata={"axes": "ZYX"}, compression="zlib")
    resamp.write("in.zarr", x)
    resamp.write("slices/z##.png", x)
    np.save("flow.npy", noise((*x.shape, 3), "float32") / 100)
    (tmp_path / "theta.json").write_text(json.dumps((np.eye(3, 4) + 0.1).tolist()))
    succeeds(*command.format("here.zarr").split(), "--chunks=16")

    def forbidden(*_):
        raise AssertionError("the client touched pixels")

    source = Tiler(resamp.open(command.split()[1]).data).source
    read = type(source).read

    def only_the_output(array, *arguments):  # A sample of it gives the display window.
        return (read if "there.zarr" in array.path else forbidden)(array, *arguments)

    monkeypatch.setattr(type(source), "read", only_the_output)
    monkeypatch.setattr(ShardWriter, "__call__", forbidden)
    succeeds(
        *command.format("there.zarr").split(), "--chunks=16", "--scheduler", two_workers.address
    )
    assert files_in(tmp_path / "there.zarr") == files_in(tmp_path / "here.zarr")


@pytest.mark.filterwarnings("ignore:.*does not carry")
@pytest.mark.parametrize(("method", "keywords"), FILTERS_AND_STEPS, ids=str)
def test_filters_and_steps_on_workers_have_the_bits_of_memory(method, keywords, two_workers):
    medical_volume().write("in.nrrd", compression="none")
    job = getattr(resamp.open("in.nrrd"), method)(**keywords)
    job.write("there.zarr", chunks=20, scheduler=two_workers.address)
    expected = getattr(medical_volume(), method)(**keywords).to_numpy()
    assert_same_bits(resamp.open("there.zarr"), expected)


def test_a_plate_with_labels_is_begun_here_and_finished_by_the_workers(two_workers, tmp_path):
    from formats.zarr.stores import plate

    binned = resamp.open(plate("plate.zarr")).resize(bin="2x2x1")
    binned.write("here.zarr", levels=2)

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), limits(progress=stop):
        binned.write("there.zarr", levels=2)
    flags = ["--bin=2x2x1", "--levels=2", "--resume", "--scheduler", two_workers.address]
    with distributed.get_task_stream(two_workers.client) as stream:
        succeeds("resize", "plate.zarr", "there.zarr", *flags)
    assert files_in(tmp_path / "there.zarr") == files_in(tmp_path / "here.zarr")
    shards = [name for name in files_in(tmp_path / "here.zarr") if "/c/" in name]
    assert sum(task["key"].startswith("block") for task in stream.data) == len(shards) - 1


def test_a_client_serves_as_the_scheduler(two_workers):
    job().write("out.zarr", scheduler=two_workers.client)
    assert_same_bits(resamp.read("out.zarr"), job())
    assert two_workers.client.status == "running"
    with pytest.raises(ResampError, match="address"):
        job().write("other.zarr", scheduler=object())


def test_the_scheduler_needs_only_dask(tmp_path):
    class Bare(Cluster):
        def start(self, role, *arguments):
            if role == "worker":
                return super().start(role, *arguments)
            code = "import sys; sys.modules['resamp'] = None; import dask.__main__ as m; m.main()"
            command = [sys.executable, "-c", code, role, *arguments, *LOOPBACK]
            return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)

    machines = Bare(tmp_path)
    try:
        machines.staff(1)
        job().write("out.zarr", scheduler=machines.address)
    finally:
        machines.stop()
    assert_same_bits(resamp.read("out.zarr"), job())


def test_there_is_one_task_for_each_shard(two_workers, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "TASKS_PER_BATCH", 5)
    with distributed.get_task_stream(two_workers.client) as stream:
        job().write("out.zarr", chunks=16, scheduler=two_workers.address)
    tasks = [task for task in stream.data if task["key"].startswith("block")]
    assert len(tasks) == len(files_in(tmp_path / "out.zarr/0/c")) == 18
    assert len({task["worker"] for task in tasks}) == 2
    assert max(task["nbytes"] for task in tasks) < 100


def test_a_dask_array_computes_on_the_cluster(two_workers):
    import dask.array as da

    x = np.load("in.npy")
    lazy = resamp.resize(da.from_array(x, 20), **ATTRIBUTES)
    assert np.array_equal(two_workers.client.compute(lazy).result(), resamp.resize(x, **ATTRIBUTES))


def test_a_workers_refusal_is_the_commands(two_workers, tmp_path):
    resamp.write("in.zarr", np.load("in.npy"), chunks=16)
    flags = ["--scale=0.5", "--scheduler", two_workers.address]
    assert "least that would do" in refused(
        "resize", "in.zarr", "o.zarr", *flags, "--max-memory=50M"
    )
    (tmp_path / "in.zarr/0/c/1/1/1").write_bytes(b"")
    assert "cut short" in refused("resize", "in.zarr", "o.zarr", *flags)
    assert sorted(os.listdir()) == ["in.npy", "in.zarr"]


def test_a_workers_warning_is_the_commands(two_workers, tmp_path):
    resamp.write("in.zarr", np.load("in.npy"), chunks=16)
    (tmp_path / "in.zarr/0/c/1/1/1").unlink()
    flags = ["--scale=0.5", "--scheduler", two_workers.address]
    assert "lacks chunks" in succeeds("resize", "in.zarr", "o.zarr", *flags).stderr


def test_a_gzip_input_works_with_a_warning(two_workers, tmp_path):
    resamp.write("in.nii.gz", np.load("in.npy"))
    flags = ["--scale=0.7", "--chunks=16"]
    succeeds("resize", "in.nii.gz", "here.zarr", *flags)
    result = succeeds(
        "resize", "in.nii.gz", "there.zarr", *flags, "--scheduler", two_workers.address
    )
    assert "convert it to Zarr first" in result.stderr
    assert files_in(tmp_path / "there.zarr") == files_in(tmp_path / "here.zarr")


def test_a_killed_worker_changes_nothing(two_workers, tmp_path):
    job().write("here.zarr", chunks=8)
    written_at_the_kill = []

    def kill_one(done, total):
        if not written_at_the_kill:
            kill(two_workers.workers[0])
            written_at_the_kill.append(len(files_in(tmp_path / "there.zarr.partial/0/c")))

    with limits(progress=kill_one):
        job().write("there.zarr", chunks=8, scheduler=two_workers.address)
    assert written_at_the_kill[0] < len(files_in(tmp_path / "here.zarr/0/c")) / 2
    assert files_in(tmp_path / "there.zarr") == files_in(tmp_path / "here.zarr")


def test_a_result_that_died_with_the_last_worker_is_not_awaited_for_ever(started, monkeypatch):
    started.staff(1)
    with cluster.connect(started.address) as client:
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
        future = client.submit(abs, -1)
        assert future.exception(timeout=30) is None
        kill(*started.workers)
        assert cluster._fetch_result(future) is cluster._NOT_YET


@pytest.mark.parametrize("lost", ["workers", "scheduler"])
def test_a_job_that_loses_its_cluster_stops_and_is_resumed_here(
    lost, started, tmp_path, monkeypatch
):
    started.staff(1)
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    job().write("here.zarr", chunks=8)
    victims = started.workers if lost == "workers" else [started.scheduler]
    with (
        limits(progress=lambda *_: kill(*victims)),
        pytest.raises(ResampError, match=f"{lost}.*`resume`"),
    ):
        job().write("there.zarr", chunks=8, scheduler=started.address)
    assert not os.path.exists("there.zarr")
    job().write("there.zarr", chunks=8, resume=True)
    assert files_in(tmp_path / "there.zarr") == files_in(tmp_path / "here.zarr")


def test_a_scheduler_lost_during_a_fetch_or_a_submission_is_no_failed_worker(tmp_path):
    machines = Cluster(tmp_path)
    try:
        machines.staff(1)
        with cluster.connect(machines.address) as client:
            future = client.submit(abs, -1)
            assert future.exception(timeout=30) is None
            kill(machines.scheduler)
            with pytest.raises(ResampError, match="scheduler went away"):
                while cluster._fetch_result(future) is cluster._NOT_YET:
                    pass
        with pytest.raises(ResampError, match="scheduler went away"):
            cluster.submit_blocks(client, SimpleNamespace(key="recipe"), [0])
    finally:
        machines.stop()


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_fails_within_seconds(listening, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        if not listening:
            silent.close()
        start = time.monotonic()
        line = refused("resize", "in.npy", "out.zarr", "--scale=2", "--scheduler", address)
    assert time.monotonic() - start < 20
    assert f"no Dask scheduler answers at {address}" in line
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", "http://127.0.0.1:1", "tcp://127.0.0.1:99999"]
)
def test_what_is_no_address(address):
    assert "tcp://HOST:PORT" in refused(
        "resize", "in.npy", "o.zarr", "--scale=2", "--scheduler", address
    )


def test_pixels_in_memory_are_not_sent():
    with pytest.raises(ResampError, match="in memory"):
        resamp.write("out.zarr", np.load("in.npy"), scheduler="unused")


def test_a_worker_without_the_shared_folder_writes_nothing_of_its_own(tmp_path):
    with pytest.raises(ResampError, match="cannot see"):
        ShardWriter(str(tmp_path / "elsewhere"), (1,), (1,))((slice(0, 1),), np.zeros(1))
    assert os.listdir() == ["in.npy"]


def test_ten_terabytes_are_few_tasks_and_a_small_recipe():
    data = resized(RawFile("in.raw", 0, (5000, 32768, 32768), "u2"), scales=[1.0] * 3)
    [level] = layout.plan_levels(Image(data, "ZYX"), None, None)
    assert 10_000 < level.shard_count < 50_000
    recipe = cluster.BlockJob(
        data, level.shard, ShardWriter("out.zarr", level.chunks, level.shard), 4
    )
    assert len(pickle.dumps(recipe)) < 4000
