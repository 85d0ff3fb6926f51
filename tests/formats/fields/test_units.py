"""Every length that a format can state is read, for each axis, and none is invented."""

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning

VOLUME = np.zeros((5, 6, 8), np.uint8)
METRES = {"angstrom": 1e-10, "pm": 1e-12, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "m": 1, "km": 1e3}


def ome_tiff(units):
    sizes = {f"PhysicalSize{a}": 2 for a, unit in zip("XYZ", units, strict=True) if unit}
    sizes |= {f"PhysicalSize{a}Unit": unit for a, unit in zip("XYZ", units, strict=True) if unit}
    tifffile.imwrite("in.ome.tif", VOLUME, metadata={"axes": "ZYX", **sizes})
    return resamp.open("in.ome.tif")


def store(units):
    group = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=VOLUME)
    axes = [{"name": a, "type": "space", "unit": u} for a, u in zip("xyz", units, strict=True)]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2] * 3}]}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes[::-1], "datasets": [level]}]
    return resamp.open("in.zarr")


def imagej(units):
    spelled = [unit.replace("Å", "\\u00C5") or "pixel" for unit in units]
    fields = dict(zip(("unit", "yunit", "zunit"), spelled, strict=True), axes="ZYX", spacing=2)
    tifffile.imwrite("in.tif", VOLUME, imagej=True, resolution=(0.5, 0.5), metadata=fields)
    return resamp.open("in.tif")


def nrrd_in_space(units):
    fields = {"space dimension": 3, "space directions": 2 * np.eye(3), "space units": units}
    nrrd.write("in.nrrd", VOLUME.T, fields)
    return resamp.open("in.nrrd")


def nrrd_by_axis(units):
    nrrd.write("in.nrrd", VOLUME.T, {"spacings": [2, 2, 2], "units": units})
    return resamp.open("in.nrrd")


@pytest.mark.parametrize(
    ("make", "units", "metres"),
    [
        (ome_tiff, ("Å", "nm", "pm"), (1e-10, 1e-9, 1e-12)),
        (ome_tiff, ("Mm", "mm", "dam"), (1e6, 1e-3, 10)),
        (ome_tiff, ("thou", "pt", "ft"), (2.54e-5, 0.0254 / 72, 0.3048)),
        (store, ("angstrom", "femtometer", "micrometer"), (1e-10, 1e-15, 1e-6)),
        (store, ("decimeter", "yard", "megameter"), (0.1, 0.9144, 1e6)),
        (imagej, ("Å", "nm", "micron"), (1e-10, 1e-9, 1e-6)),
        (nrrd_in_space, ("microns", "um", "mm"), (1e-6, 1e-6, 1e-3)),
        (nrrd_by_axis, ("Angstroms", "nm", "cm"), (1e-10, 1e-9, 1e-2)),
    ],
)
def test_each_axis_has_its_own_unit(make, units, metres):
    image = make(units)
    for name in ("out.ome.tif", "out.ome.zarr", "out.nrrd", "out.nii"):
        image.write(name)
        for geometry in (image.geometry, resamp.open(name).geometry):
            sides = np.multiply(geometry.spacing, METRES[geometry.unit])
            np.testing.assert_allclose(sides, np.multiply(metres, 2), rtol=1e-6)


@pytest.mark.parametrize("make", [ome_tiff, store, imagej, nrrd_in_space, nrrd_by_axis])
@pytest.mark.parametrize("name", ["out.ome.tif", "out.tif", "out.ome.zarr", "out.nrrd"])
def test_no_spacing_is_invented(make, name):
    image = make(("nm", "nm", ""))
    image.resize(scale=0.5).write(name)
    result = resamp.open(name)
    assert (result.geometry.spacing[:2], result.geometry.unit) == ((4, 4), "nm")
    with pytest.raises(ResampError, match="no spacing in z"):
        result.resize(spacing="iso")


def test_nifti_says_when_it_must_state_a_spacing():
    with pytest.warns(ResampWarning, match="spacing in z, which the input does not give"):
        ome_tiff(("µm", "µm", "")).write("out.nii")
    assert nibabel.load("out.nii").header.get_zooms()[:2] == (2, 2)


def test_only_the_given_sizes_are_written():
    ome_tiff(("", "", "µm")).write("out.ome.tif")
    xml = tifffile.tiffcomment("out.ome.tif")
    assert [f"PhysicalSize{axis}=" in xml for axis in "XYZ"] == [False, False, True]
    pages = [PIL.Image.fromarray(page) for page in VOLUME]
    pages[0].save("scan.tif", save_all=True, append_images=pages[1:], dpi=(254, 254))
    resamp.open("scan.tif").write("out.ome.tif")
    xml = tifffile.tiffcomment("out.ome.tif")
    assert [f"PhysicalSize{axis}=" in xml for axis in "XYZ"] == [True, True, False]


def test_a_nrrd_gains_no_units():
    nrrd.write("in.nrrd", VOLUME, {"space": "LPS", "space directions": np.eye(3)})
    resamp.open("in.nrrd").resize(scale=0.5).write("out.nrrd")
    assert "space units" not in nrrd.read_header("out.nrrd")


def test_imagej_counts_from_a_corner():
    fields = {"unit": "um", "xorigin": 3}
    tifffile.imwrite("in.tif", VOLUME[0], imagej=True, resolution=(0.5, 0.5), metadata=fields)
    image = resamp.open("in.tif")
    assert image.geometry.origin == (-5, 1, 0)
    image.resize(scale=0.5).write("out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.imagej_metadata["xorigin"], tiff.imagej_metadata.get("yorigin")) == (1.5, None)
    assert resamp.open("out.tif").geometry.origin == (-4, 2, 0)
    Image(VOLUME, "ZYX", Geometry(np.diag([2.0, 2, 2, 1]), "um")).write("centred.tif")
    assert resamp.open("centred.tif").geometry.origin == (0, 0, 0)
