""".npy, compressed streams, and the memory that streaming takes."""

import gzip
import pickle
import tracemalloc
import warnings
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import resamp
from resamp import Image, ResampError
from resamp.core.arrays import LazyArray
from resamp.core.regions import region_shape, slab_shape, split, whole
from resamp.formats.io import stored_arrays
from resamp.formats.io.byte_writing import _suits_isal

VOLUMES = [".tif", ".ome.tif", ".nii", ".nii.gz", ".nrrd", ".nhdr", ".npy"]


@pytest.mark.parametrize("dtype", ["?", ">i2", "<u8", "f2", ">c16", "U3", "M8[s]"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (4, 6), (2, 3, 4, 5, 6)])
@pytest.mark.parametrize("order", "CF")
def test_npy_agrees_with_numpy(dtype, shape, order):
    values = np.arange(np.prod(shape), dtype=int).reshape(shape).astype(dtype, order=order)
    np.save("in.npy", values)
    image = resamp.read("in.npy")
    assert image.data.dtype.isnative and image.data.flags.writeable
    np.testing.assert_array_equal(image.data, values)
    resamp.write("out.npy", values)
    np.testing.assert_array_equal(np.load("out.npy"), values)
    assert image.data.shape == np.load("out.npy").shape == shape


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 9), "YX"),
        ((9, 9, 3), "YXS"),
        ((3, 9, 9), "CYX"),
        ((9, 9, 9), "ZYX"),
        ((1, 3, 9, 9), "QCYX"),
    ],
)
def test_the_axes_of_a_bare_array(shape, axes):
    np.save("in.npy", np.zeros(shape))
    assert resamp.open("in.npy").axes == axes


def test_a_layout_renames_the_axes():
    np.save("in.npy", np.zeros((1, 3, 5, 6)))
    assert resamp.read("in.npy", layout="nchw").axes == "QCYX"
    for wrong, message in [("ZYX", "names 3 axes"), ("ZZYX", "Z twice"), ("AZYX", "letter 'A'")]:
        with pytest.raises(ResampError, match=message):
            resamp.read("in.npy", layout=wrong)


@pytest.mark.parametrize("suffix", VOLUMES[:-1])
def test_x_stays_x_whatever_the_order(noise, suffix):
    values = noise((5, 6, 7))
    resamp.write("out" + suffix, Image(values, "XYZ"))
    image = resamp.read("out" + suffix)
    assert image.axes == "ZYX"
    np.testing.assert_array_equal(image.data, values.T)


@pytest.mark.parametrize(("source", "target"), list(product(VOLUMES, repeat=2)))
def test_volumes_pass_between_all_formats(noise, source, target):
    values = noise((5, 6, 7), np.int16)
    resamp.write("in" + source, values)
    with warnings.catch_warnings(action="ignore"):
        resamp.write("out" + target, resamp.open("in" + source))
    np.testing.assert_array_equal(resamp.read("out" + target).data, values)


@pytest.mark.parametrize("piece", [16, 100, 1 << 20])
def test_any_region_of_a_compressed_stream(monkeypatch, noise, piece):
    monkeypatch.setattr(stored_arrays, "PIECE_BYTES", piece)
    values = noise((3, 5, 6, 11), np.int16)
    Path("in.gz").write_bytes(gzip.compress(b"abc" + values.astype(">i2").tobytes()))
    data = stored_arrays.open_stored_array("in.gz", values.shape, np.dtype(">i2"), "gzip", skip=3)
    generator = np.random.default_rng(2)
    for _ in range(60):
        region = tuple(
            slice(*sorted(generator.choice(n + 1, 2, replace=False)))
            if generator.random() < 0.5
            else slice(0, n)
            for n in values.shape
        )
        np.testing.assert_array_equal(data.read(region), values[region])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)), values)


def test_gzip_is_one_member_whatever_the_threads(noise):
    values = noise((40, 256, 256), np.int16) >> 10
    for threads in (1, 3):
        resamp.write(f"{threads}.nii.gz", values, threads=threads)
    content = Path("1.nii.gz").read_bytes()
    assert content == Path("3.nii.gz").read_bytes()
    assert zlib.decompress(content, wbits=31)[352:] == values.tobytes()


class Ramp(LazyArray):
    dtype = np.dtype(np.uint16)

    def __init__(self, shape):
        self.shape = shape

    def read(self, region):
        out = np.zeros(region_shape(region), self.dtype)
        for index in np.ogrid[region]:
            out += index.astype(self.dtype)
        return out


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        *[
            (name, {}, (48, 1024, 1024))
            for name in ("a.tif", "a.nii", "a.nii.gz", "a.nrrd", "a.npy")
        ],
        ("a.tif", {}, (7000, 7000)),
        ("a.btf", {"compression": "zstd"}, (7000, 7000)),
        ("a.ome.tif", {"compression": "zstd", "chunks": "256"}, (7000, 7000)),
    ],
)
def test_both_ways_hold_only_blocks(monkeypatch, name, options, shape):
    """The files are 100 MB, and are written and read in small blocks."""
    monkeypatch.setattr("resamp.pipeline.budget.SMALL_JOB_BYTES", 0)
    monkeypatch.setattr("resamp.pipeline.stream.COMFORTABLE_BYTES", 16 << 20)
    resamp.write(name, np.zeros((8, 8), np.uint16), **options)  # Imports are not counted.
    tracemalloc.start()
    try:
        resamp.write(name, Image(Ramp(shape), "ZYX"[-len(shape) :]), threads=2, **options)
        data = resamp.open(name).data
        for region in split(whole(shape), slab_shape(shape, 4 << 20)):
            assert data.read(region).flat[-1] == sum(part.stop - 1 for part in region)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert region[0].stop == shape[0]
    assert peak < 40 << 20


@pytest.mark.parametrize("kind", ["measured", "smooth", "labels"])
def test_gzip_is_about_as_small_as_zlibs(kind):
    z, y, x = np.ogrid[-0.1:0.1:12j, -1:1:256j, -1:1:256j]
    waves = np.sin(4 * x) * np.cos(3 * y + 3 * z)
    grain = np.random.default_rng(0).normal(0, 20, waves.shape)
    values = {"measured": 300 * waves + grain, "smooth": 100 * waves, "labels": 5 * waves}[kind]
    values = (values + 500).astype(np.int16) * (x**2 + y**2 < 0.9)
    resamp.write("out.nii.gz", values)
    assert Path("out.nii.gz").stat().st_size <= 1.1 * len(zlib.compress(values))
    assert _suits_isal(values.tobytes()) == (kind == "measured")
