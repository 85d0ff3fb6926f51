"""The library inside another program: forks, threads, open files, and the program's exit."""

import multiprocessing
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import resamp
from resamp.formats.io import stored_arrays
from resamp.formats.pictures import picture
from resamp.pipeline.rawfile import Spool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")

VOLUME = np.random.default_rng(0).integers(0, 999, (24, 160, 160), dtype=np.int16)
FILES = {
    "a.nii.gz": {},
    "a.nii": {},
    "a.nrrd": {},
    "b.nrrd": {"compression": "bzip2"},
    "a.mgz": {},
    "a.mha": {"compression": "zlib"},
    "a.tif": {"compression": "zstd"},
    "a.ome.zarr": {},
    "slices/": {},
}


def opened(name):
    if "zarr" in name:
        pytest.importorskip("zarr")
    resamp.write(name, resamp.Image(VOLUME, "ZYX"), **FILES[name])
    return resamp.open(name)


def in_children(check, count=3):
    """Whether the check holds in so many forked children, which run side by side."""
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=lambda: sys.exit(not check())) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    return [child.exitcode for child in children] == [0] * count


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", FILES)
def test_children_and_their_parent_read_on_after_a_fork(name):
    image = opened(name)
    image[0]

    def reads_the_rest():
        return all(np.array_equal(image[z], VOLUME[z]) for z in range(1, len(VOLUME)))

    assert in_children(reads_the_rest)
    assert reads_the_rest()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_wait_for_a_thread_that_was_decoding_in_its_parent():
    parent, is_decoding, may_finish = os.getpid(), threading.Event(), threading.Event()

    def decode(path):
        if os.getpid() == parent:
            is_decoding.set()
            may_finish.wait()
        return VOLUME

    Path("any").write_bytes(b"x")
    data = picture.DecodedArray("any", decode, VOLUME.shape, VOLUME.dtype)
    reader = threading.Thread(target=np.asarray, args=[data])
    reader.start()
    is_decoding.wait()
    try:
        assert in_children(lambda: np.array_equal(data, VOLUME), count=1)
    finally:
        may_finish.set()
        reader.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_do_not_share_the_offset_of_a_temporary_copy():
    spool = Spool(VOLUME.shape, VOLUME.dtype)
    spool.append(VOLUME)
    image = resamp.Image(spool, "ZYX")
    rows = np.random.default_rng(1).integers(0, 24, (1500, 2))
    assert in_children(lambda: all(np.array_equal(image[z, y], VOLUME[z, y]) for z, y in rows))


@pytest.mark.parametrize("name", FILES)
def test_an_idle_image_holds_no_file_open(name):
    image = opened(name)
    image[3]
    links = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
    assert not [link for link in links if link.startswith(os.getcwd())]


def test_plane_after_plane_decodes_a_compressed_file_once(monkeypatch):
    image, starts, decoder = opened("a.nii.gz"), [], stored_arrays._Decoder
    monkeypatch.setattr(stored_arrays, "_Decoder", lambda *a: starts.append(a) or decoder(*a))
    assert np.array_equal([image[z] for z in range(len(VOLUME))], VOLUME)
    assert len(starts) == 1


def test_few_idle_images_keep_a_decoder():
    opened("a.nii.gz")
    images = [resamp.open("a.nii.gz") for _ in range(200)]
    assert all(np.array_equal(image[0], VOLUME[0]) for image in images)
    assert len(stored_arrays._paused) < 100


def test_threads_read_one_compressed_image():
    image, found = opened("a.nii.gz"), {}

    def read(first):
        found.update({z: image[z] for z in range(first, len(VOLUME), 4)})

    threads = [threading.Thread(target=read, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.array_equal([found[z] for z in range(len(VOLUME))], VOLUME)


DAEMONS = """
import threading, time
import numpy as np, resamp
x = np.zeros((900, 1200, 3), "u1")
def job():
    resamp.resize(x, sizes=[400, 400], axes=[0, 1], mode="linear", antialias=True)
    resamp.warp(x, [[2, 0.1, 0], [0.1, 2, 0]], [300, 300], axes=[0, 1])
def repeat():
    while True:
        job()
job()
for _ in range(3):
    threading.Thread(target=repeat, daemon=True).start()
time.sleep(0.05)
"""


def test_a_program_exits_while_its_daemon_threads_are_in_kernels():
    # glibc then maps each buffer alone, so that a kernel that writes to a freed one crashes.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "4096"}
    runs = [subprocess.run([sys.executable, "-c", DAEMONS], env=environment) for _ in range(8)]
    assert [run.returncode for run in runs] == [0] * 8


PAGE_FAULTS = """
import resource, numpy as np, resamp
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        np.ones(8 << 20, "u1")
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) // 50
faults()
before = faults()
resamp.Image(np.zeros((8, 64, 64), "u1"), "ZYX").resize(scale=2).write("a.tif", max_memory="2G")
faults()
assert faults() <= before + 2
"""


def test_a_budget_does_not_change_how_the_host_allocates():
    assert subprocess.run([sys.executable, "-c", PAGE_FAULTS]).returncode == 0
