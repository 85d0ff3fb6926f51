"""Through any two formats and any steps, a world point keeps its value, and every field is right or
named in a warning. A job that loses nothing prints none."""

import json
import warnings
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile

import resamp
from resamp import Geometry, Image

SUFFIXES = (".nii.gz", ".nrrd", ".ome.tif", ".tif", ".ome.zarr")
METRES = {
    **dict.fromkeys(("angstrom", "Å", "\\u00C5"), 1e-10),
    **dict.fromkeys(("nm", "nanometer"), 1e-9),
    **dict.fromkeys(("um", "µm", "micron", "micrometer"), 1e-6),
    **dict.fromkeys(("mm", "millimeter"), 1e-3),
}
LPS = np.diag([-1.0, -1, 1, 1])
# A field's value, its name in a warning, and whether it holds on another grid.
FIELDS = {
    "description": ("a scan", "description", True),
    "channel_names": (["dapi", "gfp"], "channel names", True),
    "channel_colors": ([(0, 0, 255), (0, 255, 0)], "channel colours", True),
    "display_ranges": ([(-1.0, 3.0), (-1.0, 3.0)], "display ranges", True),
    "time_step": (2.5, "time step", True),
    "time_origin": (120.0, "time of the first frame", True),
    "pairs": ({"site": "north"}, "NRRD key/value", True),
    "extensions": ([(4, b"restates the grid".ljust(24, b"."))], "NIfTI extensions", False),
    "thicknesses": ({"X": 3.0}, "slice thickness", False),
    "store_attributes": ({"offset": [1, 2]}, "store's own attributes", False),
}


def placement(path):
    """From an index to LPS in metres, as the format's own library or standard has it."""
    if path.endswith(".nii.gz"):
        image = nibabel.load(path)
        affine, unit = LPS @ image.affine, image.header.get_xyzt_units()[0]
    elif path.endswith(".nrrd"):
        header, affine = nrrd.read_header(path), np.eye(4)
        rows = [row for row in header["space directions"] if np.isfinite(row).all()]
        affine[:3, :3], affine[:3, 3] = np.transpose(rows), header["space origin"]
        unit = header["space units"][0]
    else:
        steps, origin, unit = zarr_grid(path) if path.endswith(".zarr") else tiff_grid(path)
        affine = np.diag([*steps, 1.0])
        affine[:3, 3] = origin
    return np.diag([METRES[unit]] * 3 + [1]) @ affine


def zarr_grid(path):
    [levels] = json.loads(Path(path, "zarr.json").read_text())["attributes"]["ome"]["multiscales"]
    scale, shift = levels["datasets"][0]["coordinateTransformations"]
    return scale["scale"][:-4:-1], shift["translation"][:-4:-1], levels["axes"][-1]["unit"]


def tiff_grid(path):
    with tifffile.TiffFile(path) as tiff:
        if tiff.is_ome:
            pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
            origin = [pixels["Plane"][0][f"Position{axis}"] for axis in "XYZ"]
            return [pixels[f"PhysicalSize{a}"] for a in "XYZ"], origin, pixels["PhysicalSizeXUnit"]
        fields = tiff.imagej_metadata
        steps = np.array([*(1 / np.array(tiff.pages[0].resolution)), fields["spacing"]])
    zeros = np.array([fields.get(f"{axis}origin", 0) for axis in "xyz"])
    return steps, ([0.5, 0.5, 0] - zeros) * steps, fields["unit"]


def ramp(affine, shape, slope):
    """A linear function of the world point, which linear interpolation keeps."""
    indices = np.indices(shape)[::-1]
    return np.tensordot(slope @ affine[:3, :3], indices, 1) + slope @ affine[:3, 3]


def random_image(rng):
    unit, is_patient = rng.choice(["angstrom", "nm", "um", "mm"]), rng.random() < 0.3
    affine = np.diag([*rng.uniform(0.5, 2, 3), 1])
    if is_patient:
        affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] @ affine[:3, :3]
    affine[:3, 3] = rng.uniform(-9, 9, 3)
    slope = rng.uniform(0.5, 1, 3) * rng.choice([-1, 1], 3)
    volume = ramp(affine, rng.integers(7, 11, 3), slope).astype(np.float32)
    values = np.tile(volume[:, None], (2, 1, 2, 1, 1))
    fields = {key: value for key, (value, *_) in FIELDS.items() if rng.random() < 0.25}
    geometry = (
        Geometry(LPS @ affine, str(unit), "RAS") if is_patient else Geometry(affine, str(unit))
    )
    return Image(values, "TZCYX", geometry, fields), slope / METRES[unit]


def random_step(rng, image):
    """The result, and whether its grid is new. It has no voxel beyond the input's outer centres."""
    kind = rng.choice(["scale", "spacing", "reference", "clip"])
    if kind == "clip":
        return image.clip(min=-1e6), False
    if kind == "scale":
        return image.resize(scale=tuple(rng.uniform(0.7, 0.95, 3)), antialias=False), True
    if kind == "spacing":
        sides = np.multiply(image.geometry.spacing, rng.uniform(1.05, 1.3, 3))
        return image.resize(spacing=tuple(sides), antialias=False), True
    inner = np.diag([*rng.uniform(0.3, 0.5, 3), 1])
    inner[:3, 3] = rng.uniform(0.2, 0.8, 3)
    shape = [image.length(axis) for axis in "ZYX"]
    grid = Geometry(image.geometry.affine @ inner, image.geometry.unit, image.geometry.space)
    return image.warp(reference=Image(np.zeros(shape, np.uint8), "ZYX", grid)), True


def written(image, path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        image.write(path)
    return resamp.open(path), " ".join(str(each.message) for each in caught)


def check(source, result, path, said, slope, is_regridded):
    """Gives whether the result still lies where the first image did."""
    lost = []
    for key in FIELDS.keys() & source.metadata.keys():
        value, name, lasts = FIELDS[key]
        if key in result.metadata:
            assert lasts or not is_regridded, key
            assert result.metadata[key] == value, key
        else:
            assert name in said, (key, said)
            lost.append(key)
    if "intent" in source.metadata and "NIfTI intent" in said:  # NIfTI calls channels a vector.
        lost.append("intent")
    is_oblique = source.geometry.affine[0, 1] != 0
    if is_oblique and not result.geometry.space:
        assert "orientation in space" in said
        return False
    assert lost or not said
    order = [result.axes.index(axis) for axis in "TCZYX"]
    values = result.to_numpy().transpose(order)
    expected = ramp(placement(path), values.shape[2:], slope)
    np.testing.assert_allclose(values, np.broadcast_to(expected, values.shape), atol=1e-4)
    return True


@pytest.mark.parametrize("seed", range(75))
def test_points_and_fields_survive(seed):
    rng = np.random.default_rng(seed)
    first, second = "a" + SUFFIXES[seed % 5], "b" + SUFFIXES[seed // 5 % 5]
    image, slope = random_image(rng)
    source, said = written(image, first)
    if not check(image, source, first, said, slope, False):
        return
    stepped, is_regridded = source, False
    for _ in range(rng.integers(1, 3)):
        stepped, is_new = random_step(rng, stepped)
        is_regridded |= is_new
    result, said = written(stepped, second)
    check(source, result, second, said, slope, is_regridded)
