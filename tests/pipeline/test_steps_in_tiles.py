"""The steps read and compute only what reaches the output, with the same bits in any tile."""

import pickle
import tracemalloc

import numpy as np
import pytest

import resamp
from pipeline.lazy_arrays import Watched
from pipeline.support import assert_same_bits, noise, random_region, succeeds
from resamp.pipeline import passes
from resamp.plans.resize import ResizePlan

GEOMETRY = resamp.Geometry(np.diag([1.0, -1, 2, 1]), "mm", "RAS")


def random_steps(rng, axes):
    sizes = [{"scale": 0.6}, {"scale": 1.4, "mode": "cubic"}, {"bin": 2}, {"spacing": 1.5}, {}]
    options = [
        {"crop": "x=2:-1,y=3:"},
        {"extent": "x".join(map(str, rng.integers(3, 40, 2 + ("Z" in axes)))), "fill": 7},
        [{"mean": 0.4, "std": 0.2}, {"mean": "auto", "std": "auto"}][rng.integers(2)],
        {"to_layout": "".join(rng.permutation(list(axes + "Q")))},
        {"orient": str(rng.choice(["LIA", "SRP", "ARS"]))} if "Z" in axes else {"color": "gray"},
    ]
    steps = {"set_spacing": "x=0.9"} | sizes[rng.integers(len(sizes))]
    for option in options:
        steps |= option if rng.random() < 0.6 else {}
    return steps


@pytest.mark.parametrize("seed", range(40))
def test_any_tile_and_any_band_has_the_bits_of_the_whole(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    axes, shape, dtype = [("YXS", (27, 31, 3), "u1"), ("ZCYX", (11, 2, 17, 19), "u2")][seed % 2]
    values, steps = noise(shape, dtype, seed), random_steps(rng, axes)
    expected = resamp.Image(values, axes, GEOMETRY).resize(**steps).to_numpy()
    monkeypatch.setattr(passes, "BAND_ELEMENTS", 200)
    monkeypatch.setattr(passes, "_BANDING_THRESHOLD_BYTES", 200)
    lazy = resamp.Image(Watched(values), axes, GEOMETRY).resize(**steps)
    assert_same_bits(pickle.loads(pickle.dumps(lazy.data)), expected)
    for _ in range(5):
        region = random_region(rng, expected.shape)
        assert_same_bits(lazy[region], expected[region])


def test_only_the_crop_is_read_and_only_once():
    source = Watched(noise((3, 2, 20, 30, 40)))
    image = resamp.Image(source, "TCZYX", GEOMETRY)
    steps = {"crop": "t=0,c=1,x=4:12", "scale": 2, "mean": 0, "to_layout": "XYZ"}
    result = image.resize(orient="LPS", **steps)
    assert not source.regions
    result.to_numpy()
    assert source.regions == [tuple(map(slice, (0, 1, 0, 0, 28), (1, 2, 20, 30, 36)))]


def test_only_the_chunks_of_a_channel_are_opened(tmp_path):
    values = noise((2, 3, 4, 8, 8))
    store = tmp_path / "in.ome.zarr"
    resamp.Image(values, "TCZYX").write(store, chunks="1,1,4,8,8", zarr_version="0.4")
    chunks = list(store.glob("*/*/*/0/0/0"))
    assert len(chunks) == 6
    for path in chunks:
        if path.parts[-5:-3] != ("0", "1"):
            path.write_bytes(b"damaged")
    succeeds("convert", store, tmp_path / "out.npy", "--crop", "c=1,t=0")
    assert_same_bits(np.load(tmp_path / "out.npy"), values[:1, 1:2])


def test_what_an_extent_cuts_off_is_neither_read_nor_computed(monkeypatch):
    computed, run = [], ResizePlan.run
    monkeypatch.setattr(ResizePlan, "run", lambda *a, **k: computed.append(a[2]) or run(*a, **k))
    source = Watched(noise((400, 600), "u1"))
    resamp.Image(source, "YX").resize(scale=0.5, extent="20x10", mean=0.5).to_numpy()
    assert computed == [(slice(95, 105), slice(140, 160))]
    assert sum(source.sizes) <= (20 + 4) * (40 + 4)


def test_nothing_between_the_steps_is_ever_whole():
    image = resamp.Image(noise((1500, 1500, 3), "u1"), "YXS")
    steps = {"scale": 2, "extent": "3100x2900", "mean": 0.5, "to_layout": "CYX", "threads": 1}
    result = image.resize(**steps)
    result[0, 1000, 1000]  # which loads the kernels
    tracemalloc.start()
    try:
        size = result.to_numpy().nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()
