"""Axes, sizes and places come from the file, and none is made up."""

import gzip
import json
import shutil
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from formats.microscopy.instrument_files import write_lif, write_nd2
from resamp import Image, ResampError


@pytest.mark.parametrize("dims", ["TZCYX", "zyx", "cyx", "xy", ("time", "y", "x")])
def test_an_arrays_own_axis_names_are_followed(noise, dims):
    x = noise((3, 6, 2, 5, 4)[-len(dims) :])
    resamp.write("out.ome.tif", pytest.importorskip("xarray").Variable(tuple(dims), x))
    letters = "".join(name[0].upper() for name in dims)
    assert_array_equal(resamp.open("out.ome.tif").convert(to_layout=letters), x)


@pytest.mark.parametrize("name", ["out.ome.tif", "out.ome.zarr"])
def test_an_axis_of_unknown_meaning_is_not_called_time_or_z(noise, name):
    if "zarr" in name:
        pytest.importorskip("zarr")
    resamp.write(name, Image(x := noise((5, 6, 7, 8)), "QZYX"))
    image = resamp.read(name)
    assert image.axes == "QZYX"
    assert_array_equal(image, x)


def test_an_xz_scan_keeps_both_its_steps_in_a_store(command, noise):
    pytest.importorskip("zarr")
    write_lif("in.lif", x := noise((5, 6)), "ZX")
    command("convert", "in.lif", "out.zarr")
    image = resamp.read("out.zarr")
    assert (image.axes, image.geometry.spacing[::2]) == ("ZYX", (0.5, 2))
    assert_array_equal(image.data[:, 0], x)


@pytest.mark.parametrize(("kind", "step"), [(2, 1.5), (6, -1.5)])
def test_an_nd2_stack_runs_the_way_it_was_scanned(noise, kind, step):
    write_nd2("in.nd2", noise((1, 1, 4, 5, 6, 1, 1)), stack={"iType": kind})
    assert resamp.open("in.nd2").geometry.affine[2, 2] == step


def test_stage_positions_and_display_names_of_real_files(shared):
    nd2 = pytest.importorskip("nd2")
    path = shared / "samples/vendors/example-zstack.nd2"
    with nd2.ND2File(path) as file:
        stage = file.frame_metadata(0).channels[0].position.stagePositionUm
    image = resamp.open(path)
    centre = image.geometry.affine @ [
        (image.length("X") - 1) / 2,
        (image.length("Y") - 1) / 2,
        0,
        1,
    ]
    assert_allclose(np.abs(centre[:2]), np.abs([stage.x, stage.y]))
    pytest.importorskip("pylibCZIrw")
    names = resamp.open(shared / "samples/vendors/DAPI_GFP.czi").metadata["channel_names"]
    assert names == ["DAPI", "GFP"]


def test_imagej_counts_a_resolution_in_centimetres_beside_microns():
    text = "ImageJ=1.49h\nimages=4\nslices=4\nunit=um\nspacing=2.0\n"
    settings = {"resolution": (1911, 1911), "resolutionunit": "CENTIMETER", "metadata": None}
    x = np.zeros((4, 8, 8), "u2")
    tifffile.imwrite("in.tif", x, description=text, photometric="minisblack", **settings)
    assert resamp.open("in.tif").geometry.spacing == pytest.approx((1e4 / 1911, 1e4 / 1911, 2))


def test_renamed_and_companion_files_open(shared):
    packed = (shared / "samples/ome/micromanager_positions.ome.tif.gz").read_bytes()
    Path("renamed.ome.tif").write_bytes(gzip.decompress(packed))
    assert resamp.read("renamed.ome.tif", series=0).data[:, 0, 0].tolist() == [*range(1, 21, 2)]
    shutil.copytree(shared / "samples/ome/companion", "set")
    expected = resamp.read(min(Path("set").glob("*.tif*")))
    assert_array_equal(resamp.read("set/multifile.companion.ome"), expected)


def test_bigdataviewers_values_are_unsigned(noise):
    with h5py.File("in.h5", "w") as file:
        file["s00/resolutions"], file["s00/subdivisions"] = np.ones((1, 3)), np.full((1, 3), 8)
        file["t00000/s00/0/cells"] = (x := noise((3, 8, 8), "u2")).view("i2")
    assert_array_equal(resamp.read("in.h5"), x)


@pytest.mark.parametrize(("suffix", "depth"), [("st", 6), ("ali", 6), ("rec", 3)])
def test_imods_files_are_written_and_tilts_are_not_binned(command, noise, suffix, depth):
    mrcfile.write(f"in.{suffix}", noise((6, 8, 8), "i2"), voxel_size=1.35)
    command("resize", f"in.{suffix}", f"out.{suffix}", "--bin=2")
    assert mrcfile.read(f"out.{suffix}").shape == (depth, 4, 4)


def test_a_flat_nifti_has_its_place_in_a_volume():
    place = np.eye(4)
    place[2, 3] = 4
    nibabel.Nifti1Image(np.full((8, 8), 5, "f4"), place).to_filename("slice.nii")
    nibabel.Nifti1Image(np.zeros((8, 8, 8), "f4"), np.eye(4)).to_filename("atlas.nii")
    warped = resamp.open("slice.nii").warp(reference="atlas.nii")
    assert warped[:, 3, 3].tolist() == [0, 0, 0, 0, 5, 0, 0, 0]


def test_containers_that_are_not_read_are_refused_for_their_true_cause():
    zarr = pytest.importorskip("zarr")
    Path("in.n5/s0").mkdir(parents=True)
    Path("in.n5/attributes.json").write_text(json.dumps({"n5": "2.5.1"}))
    with pytest.raises(ResampError, match="N5"):
        resamp.open("in.n5")
    root = zarr.open_group("in.zarr", mode="w")
    root.attrs["ome"] = {"version": "0.6", "multiscales": [{"coordinateSystems": []}]}
    with pytest.raises(ResampError, match=r"OME-Zarr 0\.6"):
        resamp.open("in.zarr")
    Path("in.xyz").write_text("no image")
    with pytest.raises(ResampError, match="unknown format") as refusal:
        resamp.open("in.xyz")
    assert len(str(refusal.value)) < 150
