"""Tiles share memory, without a change of bits and within the allowance."""

import tracemalloc

import numpy as np
import pytest

import resamp
from pipeline.lazy_arrays import resized
from pipeline.support import TURN, assert_same_bits, noise
from resamp.core.regions import split, whole
from resamp.pipeline import stream
from resamp.pipeline.budget import MIB
from resamp.pipeline.buffers import BufferPool
from resamp.pipeline.rawfile import RawFile
from resamp.pipeline.tiler import Tiler
from resamp.plans import views

X = noise((64, 256, 256))
JOBS = {
    "copy": lambda image: image.data,
    "shrink": lambda image: image.resize(scale=(0.9, 0.9, 1)).data,
    "turn": lambda image: image.warp(theta=TURN).data,
    "steps": lambda image: image.resize(scale=0.9).clip(9, 99).resize(scale=1.2).data,
    "views": lambda image: views.transpose(
        resized(views.reshape(image.data, (1, *X.shape)), scales=[1, 1, 0.7, 2]), (0, 1, 3, 2), [1]
    ),
}


@pytest.fixture(scope="module", params=["<u2", ">u2"])
def image(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "in.npy"
    np.save(path, X.astype(request.param))
    return resamp.open(path)


def test_memory_is_lent_again_only_when_no_view_is_left():
    buffers = BufferPool()
    corner = buffers.lend((8, 8), X.dtype)[4:, 4:].T
    address = corner.ctypes.data
    second = buffers.lend((8, 8), X.dtype)
    assert not np.shares_memory(corner, second)
    del corner
    assert buffers.lend((8, 8), X.dtype)[4:, 4:].ctypes.data == address


def test_a_stream_reads_its_tiles_into_the_same_memory(image, monkeypatch):
    monkeypatch.setattr(stream, "COMFORTABLE_BYTES", 5 * MIB)
    memories, read = [], RawFile.read

    def watched(self, region, out=None):
        memories.append(None if out is None else out.base.base.obj)
        return read(self, region, out)

    monkeypatch.setattr(RawFile, "read", watched)
    with resamp.limits("99G"):
        for _ in stream.iter_blocks(image.resize(scale=(2, 2, 1)).data):
            pass
    assert len(memories) > 16 and len(set(map(id, memories))) <= 3
    assert all(memory is not None for memory in memories)


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("job", JOBS)
def test_blocks_have_the_bits_of_the_whole_even_if_they_are_kept(job, keeps, image, monkeypatch):
    monkeypatch.setattr(stream, "COMFORTABLE_BYTES", 8 * MIB)
    data = JOBS[job](image)
    with resamp.limits("99G"):
        found = [(at, block if keeps else block.copy()) for at, block in stream.iter_blocks(data)]
    expected = np.asarray(data)
    assert len(found) > 2
    for region, block in found:
        assert_same_bits(block, expected[region])


@pytest.mark.parametrize("allowance", [2 * MIB, 3 * MIB, 5 * MIB])
@pytest.mark.parametrize("job", ["shrink", "steps", "views"])
def test_what_is_kept_stays_within_the_allowance(job, allowance, image):
    chain, results = Tiler(JOBS[job](image), threads=1), BufferPool()
    regions = list(split(whole(chain.shape), (*chain.shape[:-3], 24, *chain.shape[-2:])))
    block = chain.fill(regions[0], allowance).nbytes
    chain.release()
    tracemalloc.start()
    try:
        for region in regions:
            chain.fill(region, allowance, None, results)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Each buffer has a sixteenth to spare, which is counted here but is never resident.
    assert block < peak <= (block + allowance) * 17 / 16
