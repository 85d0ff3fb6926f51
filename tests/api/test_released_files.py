"""What users stored with a release opens whole.

The folder ``format_1`` was written by version 0.1.0, and ``format_2`` by 0.2.0.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import resamp

HERE = Path(__file__).parent
VALUES = (np.arange(2 * 4 * 6 * 8).reshape(2, 4, 6, 8) * 7 % 251).astype(np.uint16)


@pytest.fixture(params=["format_1", "format_2"])
def stored(request):
    return HERE / request.param


@pytest.mark.parametrize("name", ["v05.ome.zarr", "v04.ome.zarr", "stack.ome.tif"])
def test_stacks(stored, name):
    image = resamp.open(stored / name)
    np.testing.assert_array_equal(image, VALUES, strict=True)
    assert (image.axes, image.metadata["channel_names"]) == ("CZYX", ["dapi", "gfp"])
    assert (image.geometry.spacing, image.geometry.origin) == ((0.5, 0.25, 2), (3, -4, 10))


@pytest.mark.parametrize(
    ("name", "origin"),
    [("imagej.tif", (3, -4, 10)), ("volume.nrrd", (3, -4, 10)), ("volume.nii.gz", (-3, 4, 10))],
)
def test_volumes(stored, name, origin):
    image = resamp.open(stored / name)
    np.testing.assert_array_equal(image, VALUES[0], strict=True)
    geometry = image.geometry
    assert (geometry.spacing, geometry.origin, geometry.unit) == ((0.5, 0.25, 2), origin, "um")


@pytest.mark.parametrize(
    ("name", "axes"),
    [("volume.mha", "ZYX"), ("volume.mgz", "ZYX"), ("volume.mrc", "ZYX"), ("particles.mrc", "QYX")],
)
def test_formats_since_version_2(name, axes):
    image = resamp.open(HERE / "format_2" / name).resize(scale=1)
    np.testing.assert_array_equal(image, VALUES[0], strict=True)
    assert image.axes == axes


def test_a_model(stored):
    image = resamp.open(stored / "imagej.tif")
    made = resamp.run(stored / "halve.onnx", image)["output"]
    assert resamp.compare(made, image.resize(scale=0.5), atol=1).equal


def test_an_unfinished_store_is_refused_clearly_and_stays(stored):
    shutil.copytree(stored / "cut.zarr.partial", "cut.zarr.partial")
    image = resamp.open(stored / "imagej.tif").resize(scale=1)
    with pytest.raises(resamp.ResampError, match=r"cannot resume.*version.*start again"):
        image.write("cut.zarr", resume=True, overwrite=False)
    assert Path("cut.zarr.partial/0/c").is_dir()
    image.write("cut.zarr")
    np.testing.assert_array_equal(resamp.open("cut.zarr"), VALUES[0])
