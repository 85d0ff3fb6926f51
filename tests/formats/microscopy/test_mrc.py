import gzip
import io
import struct
import sys
from pathlib import Path

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning


def made(values, path="in.mrc", size=(1.5, 2, 2.5), **fields):
    with mrcfile.new(path, values, overwrite=True) as file:
        file.voxel_size = size
        for name, value in fields.items():
            file.header[name] = value
    return path


def patched(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)


def checked(path):
    report = io.StringIO()
    assert mrcfile.validate(path, report), report.getvalue()
    with mrcfile.open(path) as file:
        return file.data, file.header, file.voxel_size.tolist()


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i2", "u2", "f2", "f4", ">f4", "c8"])
@pytest.mark.parametrize("name", ["out.mrc", "out.MAP", "out.map.gz"])
def test_round_trip(noise, dtype, name):
    values = noise((4, 5, 6), np.dtype(dtype).newbyteorder("=")).astype(dtype)
    image = resamp.open(made(values, origin=(10, -20, 30.5)))
    assert (image.axes, image.geometry.unit) == ("ZYX", "angstrom")
    assert (image.geometry.spacing, image.geometry.origin) == ((1.5, 2, 2.5), (10, -20, 30.5))
    image.write(name)
    data, header, size = checked(name)
    assert_array_equal(data, values)
    assert (size, header.origin.tolist(), header.ispg) == ((1.5, 2, 2.5), (10, -20, 30.5), 1)
    assert_array_equal(resamp.open(name), values)


def test_statistics_over_many_pieces(noise):
    values = (
        noise((5, 400, 400), np.float32) + np.arange(5000, 5005, dtype=np.float32)[:, None, None]
    )
    resamp.write("out.mrc", Image(values, "ZYX"))
    _, header, size = checked("out.mrc")
    exact = values.astype(float)
    found = [header[name] for name in ("dmin", "dmax", "dmean", "rms")]
    assert_allclose(found, [exact.min(), exact.max(), exact.mean(), exact.std()], 1e-7)
    assert size == (0, 0, 0) and resamp.open("out.mrc").geometry is None


def test_axis_order_and_offsets_survive(noise):
    values = noise((4, 5, 6), np.float32)
    fields = {"mapc": 3, "mapr": 1, "maps": 2, "nxstart": 7, "nystart": -2, "nzstart": 3}
    image = resamp.open(made(values, **fields))
    assert_array_equal(image, values.transpose(2, 0, 1))
    assert image.geometry.origin == (-2 * 1.5, 3 * 2, 7 * 2.5)
    image.convert(crop="x=1:4").write("cut.map")
    header = checked("cut.map")[1]
    assert (header.nxstart, header.nystart, header.nzstart, header.origin.x) == (-1, 3, 7, 0)
    (finer := image.resize(spacing=1.1)).write("finer.map")
    assert_allclose(resamp.open("finer.map").geometry.affine, finer.geometry.affine, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "fields", "axes"),
    [
        ("in.mrcs", {}, "QYX"),
        ("in.mrc", {"ispg": 0, "mz": 1}, "QYX"),
        ("in.mrc", {"ispg": 401, "mz": 2}, "QZYX"),
    ],
)
def test_a_stacks_first_axis_is_not_z(noise, halve, name, fields, axes):
    halve(made(noise((4, 8, 8), np.float32), name, **fields), "out" + name[2:])
    shape = {"QYX": (4, 4, 4), "ZYX": (2, 4, 4), "QZYX": (2, 1, 4, 4)}[axes]
    data, _, size = checked("out" + name[2:])
    assert (resamp.open(name).axes, data.shape, size[:2]) == (axes, shape, (3, 4))
    assert resamp.open("out" + name[2:]).axes == axes


def test_imods_bytes_and_origin():
    values = np.array([[[5, 200]]], np.uint8)
    made(values.view(np.int8), origin=(1, 2, 3), nversion=0)
    for flags, dtype, origin in (0, np.uint8, (-1, -2, -3)), (5, np.int8, (1, 2, 3)):
        patched("in.mrc", 152, b"IMOD" + struct.pack("<i", flags))
        image = resamp.read("in.mrc")
        assert (image.dtype, image.geometry.origin) == (dtype, origin)
    assert_array_equal(resamp.open(made(values.view(np.int8), dmin=5, dmax=200)), values)


def test_other_images_become_angstroms(noise, oblique):
    values = noise((4, 5, 6))
    with pytest.warns(ResampWarning, match="stored as uint16"):
        resamp.write("out.mrc", Image(values, "ZYX", Geometry(np.diag([1, 2, 3, 1]), "nm")))
    assert checked("out.mrc")[2] == (10, 20, 30)
    with pytest.warns(ResampWarning, match="does not carry the orientation"):
        resamp.write("out.mrc", Image(values.astype("i2"), "ZYX", Geometry(oblique, "angstrom")))
    assert_allclose(checked("out.mrc")[2], (0.5, 0.75, 2))
    with pytest.warns(ResampWarning, match="axis T becomes a plain stack"):
        resamp.write("out.mrc", Image(values.astype("i2"), "TYX"))
    assert resamp.open("out.mrc").axes == "QYX"


def test_refusals(noise, monkeypatch):
    with pytest.raises(ResampError, match=r"float64 values.*float32"):
        resamp.write("out.mrc", noise((5, 6), float))
    with pytest.raises(ResampError, match="cannot hold colour"):
        resamp.write("out.mrc", noise((5, 6, 3)))
    values = noise((4, 5, 6), np.float32)
    for fields, cause in [
        ({"nz": 5}, "header declares"),
        ({"nsymbt": 2**31 - 1}, "header declares"),
        ({"mapr": 1}, "order of axes"),
        ({"cellb": (10, 20, 170)}, "no cell has the angles"),
        ({"mode": 101}, "does not read .pixels of mode 101"),
    ]:
        with pytest.raises(ResampError, match=cause):
            resamp.open(made(values, **fields))
    patched(made(values), 96, struct.pack("<h", -16224))
    with pytest.raises(ResampError, match="DeltaVision"):
        resamp.open("in.mrc")
    made(values)
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    for job in lambda: resamp.open("in.mrc"), lambda: resamp.write("out.mrc", values):
        with pytest.raises(ResampError, match=r"MRC needs.*\[microscopy\]"):
            job()


def test_a_real_crystallographic_map(shared, command):
    path = shared / "files/mrc/EMD-3001.map"
    Path("in.map.gz").write_bytes(gzip.compress(path.read_bytes()))
    image = resamp.open("in.map.gz")
    assert_array_equal(image, mrcfile.read(path).transpose(2, 0, 1))
    assert_allclose(image.geometry.spacing, (0.44825, 0.3925, 0.45875), 1e-6)
    assert_allclose(image.geometry.origin, (-21 * 0.44825, -12 * 0.3925, 0), 1e-6)
    assert "space group" in command("convert", path, "out.map")
    assert_allclose(checked("out.map")[1].cellb.tolist(), (90, 94.326, 90), 1e-6)
    assert_allclose(resamp.open("out.map").geometry.affine, image.geometry.affine, atol=1e-5)
    flags = "--spacing", "1.1A", "--extent", "64x64x64", "--mode", "lanczos"
    command("resize", path, "boxed.mrc", *flags)
    data, _, size = checked("boxed.mrc")
    assert data.shape == (64, 64, 64)
    assert_allclose(size, 1.1, 1e-6)


def test_real_particles_and_halves(shared, halve):
    halve(shared / "files/mrc/hand.5.mrcs", "out.mrcs")
    data, header, size = checked("out.mrcs")
    assert (data.shape, header.ispg, size) == ((5, 32, 32), 0, (2, 2, 2))
    image = resamp.open(shared / "files/mrc/float16.mrc")
    assert (image.axes, image.dtype) == ("YX", np.float16)
    assert_allclose(image.geometry.spacing[:2], 3.5953, 1e-4)


def test_marks_of_both_a_stack_and_a_volume_ask_for_a_layout(noise):
    name = made(noise((4, 8, 8), np.float32), "in.mrc", ispg=0)
    with pytest.raises(ResampError, match=r"QYX.* tilt series.*ZYX.* volume"):
        resamp.open(name).resize(scale=0.5)
    assert resamp.open(name, layout="QYX").resize(scale=0.5).shape == (4, 4, 4)
    assert resamp.open(name, layout="ZYX").resize(scale=0.5).shape == (2, 4, 4)
