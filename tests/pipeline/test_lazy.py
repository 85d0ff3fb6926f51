import numpy as np
import pytest

import resamp
from pipeline.support import TURN, assert_same_bits, noise, random_resize
from resamp import ResampError

da = pytest.importorskip("dask.array")


def chunked(rng, values):
    """Irregular chunks, some of length 1."""
    cuts = [np.unique([0, n, *rng.integers(0, n, 3)]) for n in values.shape]
    return da.from_array(values, tuple(tuple(np.diff(edges).tolist()) for edges in cuts))


@pytest.mark.parametrize("seed", range(16))
def test_resize_has_the_in_memory_bits_for_any_chunking(seed):
    rng = np.random.default_rng(seed)
    x = noise(rng.integers(6, 24, 3).tolist(), rng.choice(["uint16", "float32", ">u2"]), seed)
    attributes = random_resize(rng, 3)
    # Whatever its chunks' strides, a Dask array gives the bits of the C-order array.
    lazy = resamp.resize(chunked(rng, np.asfortranarray(x) if seed % 4 == 3 else x), **attributes)
    assert isinstance(lazy, da.Array)
    assert_same_bits(lazy.compute(), resamp.resize(x, **attributes))


@pytest.mark.parametrize("like", ["pillow", "opencv", "torch"])
def test_presets(like):
    x = noise((40, 50, 3), "uint8")
    attributes = {"sizes": [17, 71], "axes": [0, 1], "mode": "cubic", "like": like}
    lazy = resamp.resize(da.from_array(x, (13, 9, 2)), **attributes)
    assert_same_bits(lazy.compute(), resamp.resize(x, **attributes))


@pytest.mark.parametrize("lazy_parts", ["x", "grid", "x grid"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, lazy_parts):
    rng = np.random.default_rng(3)
    x = noise((2, 3, 9, 10, 11), "float32")
    grid = resamp.affine_grid(np.stack([TURN, -TURN * 2]), (2, 3, 7, 8, 6))
    given = {"x": x, "grid": grid}
    given |= {name: chunked(rng, given[name]) for name in lazy_parts.split()}
    lazy = resamp.grid_sample(given["x"], given["grid"], mode)
    assert isinstance(lazy, da.Array)
    assert_same_bits(lazy.compute(), resamp.grid_sample(x, grid, mode))


def test_clip():
    x = noise((9, 10), "float32")
    x[2, 3] = np.nan
    lazy = resamp.clip(da.from_array(x, 4), 50, 100)
    assert isinstance(lazy, da.Array)
    assert_same_bits(lazy.compute(), resamp.clip(x, 50, 100))


def watched(values, chunks):
    seen = []

    def chunk(block, block_id=None):
        seen.append(block_id)
        return block

    return da.from_array(values, chunks).map_blocks(chunk, meta=values[:0]), seen


def test_a_chunk_of_the_result_computes_only_the_chunks_under_it():
    x, seen = watched(noise((80, 80), "float32"), 10)
    lazy = resamp.resize(x, scales=[0.5, 0.5], mode="linear", antialias=True)
    assert not seen
    lazy.blocks[0, 0].compute()
    assert sorted(seen) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_so_does_a_warp_by_a_grid_in_memory():
    x, seen = watched(noise((1, 1, 80, 80), "float32"), 10)
    grid = resamp.affine_grid(np.eye(2, 3, dtype=np.float32)[None], x.shape)
    resamp.grid_sample(x, grid).blocks[0, 0, 0, 0].compute()
    assert 1 <= len(seen) <= 4


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_a_dask_array_is_written_in_blocks(name, tmp_path, monkeypatch):
    monkeypatch.setattr("resamp.pipeline.budget.SMALL_JOB_BYTES", 0)
    monkeypatch.setattr("resamp.pipeline.stream.COMFORTABLE_BYTES", 2**20)
    monkeypatch.setattr("resamp.formats.zarr.layout.SHARD_CHUNKS", 2)
    x, done = noise((64, 128, 256), "float32"), []
    lazy = resamp.resize(da.from_array(x, (16, 128, 256)), scales=[1, 1, 0.9], mode="linear")
    with resamp.limits(progress=lambda nbytes, total: done.append(nbytes)):
        resamp.write(tmp_path / name, lazy)
    assert len(done) > 1
    assert_same_bits(resamp.read(tmp_path / name).data, lazy.compute())


def test_different_jobs_do_not_share_tasks():
    x = noise((8, 8), "float32")
    jobs = [{"mode": "cubic", "cubic_coeff_a": a, "sizes": [5, 5]} for a in (-0.5, -0.75)]
    results = da.compute(*(resamp.resize(da.from_array(x, 4), **job) for job in jobs))
    for found, job in zip(results, jobs, strict=True):
        assert_same_bits(found, resamp.resize(x, **job))


def test_empty_chunks_and_empty_results():
    x = noise((6, 5), "float32")
    lazy = da.from_array(x, ((0, 3, 0, 3), (5, 0)))
    assert_same_bits(resamp.resize(lazy, scales=[1, 2]).compute(), x.repeat(2, 1))
    assert resamp.resize(lazy, scales=[0.01, 1]).compute().shape == (0, 5)


def test_refusals_come_before_any_computing():
    x = da.ones((1, 1, 8, 8), chunks=4)
    with pytest.raises(ResampError, match="compute_chunk_sizes"):
        resamp.resize(x[x > 0], scales=[2])
    with pytest.raises(ResampError, match="mask"):
        resamp.resize(da.ma.masked_equal(x, 0), scales=[1, 1, 2, 2])
    with pytest.raises(ResampError, match="grid"):
        resamp.grid_sample(x, da.zeros((1, 4, 4, 3)))
    with pytest.raises(ResampError):
        resamp.resize(x.astype(bool), scales=[1, 1, 2, 2], mode="linear")
