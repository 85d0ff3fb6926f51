"""A header names files only in its own folder or below it, unless its paths are trusted."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import resamp
from formats.microscopy.instrument_files import write_imaris
from resamp import ResampError
from systems import posix_only

X = np.arange(2 * 4 * 6, dtype=np.uint8).reshape(2, 4, 6)


def nrrd(target, name):
    X.tofile(target)
    lines = ["NRRD0004", "type: uchar", "dimension: 3", "sizes: 6 4 2", "encoding: raw"]
    Path("in/a.nhdr").write_text("\n".join([*lines, f"data file: {name}", ""]))
    return "in/a.nhdr"


def nrrd_list(target, name):
    return nrrd(target, f"LIST 3\n{name}")


def metaimage(target, name):
    X.tofile(target)
    lines = ["NDims = 3", "DimSize = 6 4 2", "ElementType = MET_UCHAR"]
    Path("in/a.mhd").write_text("\n".join([*lines, f"ElementDataFile = {name}", ""]))
    return "in/a.mhd"


def hdf5_storage(target, name):
    X.tofile(target)
    place = os.path.abspath(os.path.join("in", name))  # HDF5 would look from the working folder.
    with h5py.File("in/a.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, external=[(place, 0, X.size)])
    return "in/a.h5"


def imaris_link(target, name):
    volume = "DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"
    for path in (target, "in/a.ims"):
        write_imaris(path, X[None, None])
    with h5py.File("in/a.ims", "r+") as file:
        del file[volume]
        file[volume] = h5py.ExternalLink(name, volume)
    return "in/a.ims"


def hdf5_virtual(target, name):
    with h5py.File(target, "w") as file:
        file["x"] = X
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(name, "x", X.shape)
    with h5py.File("in/a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return "in/a.h5"


def ome_tiff(target, name):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{own}">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z, own in enumerate(["a.ome.tif", name])
    )
    for z, path in enumerate(["in/a.ome.tif", target]):
        xml = f"""<?xml version="1.0"?><OME UUID="urn:uuid:{z}"
        xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">
        <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="6" SizeY="4" SizeZ="2"
        SizeC="1" SizeT="1"><Channel ID="Channel:0:0"/>{planes}</Pixels></Image></OME>"""
        tifffile.imwrite(path, X[z], description=xml, metadata=None)
    return "in/a.ome.tif"


HEADERS = [nrrd, nrrd_list, metaimage, hdf5_storage, imaris_link, hdf5_virtual, ome_tiff]


@pytest.fixture(autouse=True)
def folders(in_scratch_folder):
    os.makedirs("in/below")
    os.mkdir("beside")


@pytest.mark.parametrize("make", HEADERS)
def test_a_file_below_the_header_is_read(make):
    assert_array_equal(resamp.read(make("in/below/data", "below/data")), X)


@pytest.mark.parametrize("way", ["relative", "absolute", pytest.param("link", marks=posix_only)])
@pytest.mark.parametrize("make", HEADERS)
def test_a_file_outside_needs_trust(command, make, way):
    if way == "link":
        os.symlink("../beside", "in/link")
    names = {"relative": "../beside/data", "absolute": os.path.abspath("beside/data")}
    header = make("beside/data", names.get(way, "link/data"))
    with pytest.raises(ResampError, match="trust_paths"):
        resamp.read(header)
    assert_array_equal(resamp.read(header, trust_paths=True), X)


@pytest.mark.parametrize(
    "line",
    [
        "info {}",
        "convert {} out.npy",
        "resize {} --out-dir out --scale 2 --format npy",
        "clip {} out.npy --min 3",
        "compare {} x.npy",
        "identify {} x.npy",
        "gridsample {} out.npy --rotate 10",
        "gridsample x.npy out.npy --layout ZYX -r {} -t identity",
    ],
)
def test_every_command_takes_the_flag(command, line):
    np.save("x.npy", X)
    words = line.format(nrrd("beside/data", "../beside/data")).split()
    assert "--trust-paths" in command(*words, code=2)
    command(*words, "--trust-paths")


@pytest.mark.parametrize("make", [nrrd, metaimage, hdf5_storage, imaris_link])
def test_bytes_name_no_file(make):
    header = Path(make("in/data", os.path.abspath("in/data"))).read_bytes()
    with pytest.raises(ResampError):
        resamp.read(header)
