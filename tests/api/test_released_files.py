"""What users stored with a release opens whole. ``format_1`` was written by 96c709a."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import resamp

FORMAT_1 = Path(__file__).parent / "format_1"
VALUES = (np.arange(2 * 4 * 6 * 8).reshape(2, 4, 6, 8) * 7 % 251).astype(np.uint16)


@pytest.mark.parametrize("name", ["v05.ome.zarr", "v04.ome.zarr", "stack.ome.tif"])
def test_stacks(name):
    image = resamp.open(FORMAT_1 / name)
    np.testing.assert_array_equal(image, VALUES, strict=True)
    assert (image.axes, image.metadata["channel_names"]) == ("CZYX", ["dapi", "gfp"])
    assert (image.geometry.spacing, image.geometry.origin) == ((0.5, 0.25, 2), (3, -4, 10))


@pytest.mark.parametrize(
    ("name", "origin"),
    [("imagej.tif", (3, -4, 10)), ("volume.nrrd", (3, -4, 10)), ("volume.nii.gz", (-3, 4, 10))],
)
def test_volumes(name, origin):
    image = resamp.open(FORMAT_1 / name)
    np.testing.assert_array_equal(image, VALUES[0], strict=True)
    geometry = image.geometry
    assert (geometry.spacing, geometry.origin, geometry.unit) == ((0.5, 0.25, 2), origin, "um")


def test_a_model():
    image = resamp.open(FORMAT_1 / "imagej.tif")
    made = resamp.run(FORMAT_1 / "halve.onnx", image)["output"]
    assert resamp.compare(made, image.resize(scale=0.5), atol=1).equal


def test_an_unfinished_store_is_refused_clearly_and_stays():
    shutil.copytree(FORMAT_1 / "cut.zarr.partial", "cut.zarr.partial")
    image = resamp.open(FORMAT_1 / "imagej.tif").resize(scale=1)
    with pytest.raises(resamp.ResampError, match=r"cannot resume.*version.*start again"):
        image.write("cut.zarr", resume=True, overwrite=False)
    assert Path("cut.zarr.partial/0/c").is_dir()
    image.write("cut.zarr")
    np.testing.assert_array_equal(resamp.open("cut.zarr"), VALUES[0])
