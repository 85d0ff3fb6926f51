"""Seeded random images: every format gives their values back, or refuses in one line."""

import warnings

import numpy as np
import pytest

import resamp
from resamp import Geometry, Image, ResampError
from resamp.formats.contract import WriteOptions
from resamp.formats.files.destination import Destination
from resamp.formats.files.sources import as_raster

TYPES = ["?", "u1", "u1", "u1", "i1", "u2", "i2", "i4", "i8", "f2", "f4", "f8", "c8"]
METADATA = [
    *[{"alpha": "straight"}, {"color": "cmyk"}, {"color": "rgb"}, {"color": "gray"}],
    *[{"resolution": (300.0, 72.5)}, {"time_step": 2.0, "time_unit": "min"}, {"nodata": 0.0}],
    *[{"description": "a\nb é"}, {"channel_names": ["a"]}, {"display_ranges": [(0, 9)]}, {}],
]


def random_image(generator, noise, oblique):
    letters = [axis for axis in "QTZCYXS" if generator.random() < (0.93 if axis in "YX" else 0.25)]
    if generator.random() < 0.3:
        generator.shuffle(letters)
    shape = generator.integers(1, 6, len(letters)).tolist()
    geometry = [None, Geometry(oblique, None, "RAS"), Geometry(np.diag([2.0, 3, 4, 1]), "nm")]
    values = np.asarray(noise(shape, generator.choice(TYPES)))
    return Image(values, "".join(letters), generator.choice(geometry), generator.choice(METADATA))


PICTURES = [".png", ".bmp", ".avif", ".jxl", ".jp2", ".j2k", ".pnm", ".pam", ".pfm"]
VOLUMES = [".tif", ".ome.tif", ".nii.gz", ".nrrd", ".npy"]


@pytest.mark.parametrize("suffix", PICTURES + VOLUMES)
def test_values_come_back_as_promised(noise, oblique, suffix):
    generator, name, written = np.random.default_rng(7), "out" + suffix, 0
    exact = {"compression": "lossless"} if suffix == ".avif" else {}
    for _ in range(200 if suffix in PICTURES else 70):
        image = random_image(generator, noise, oblique)
        case = image.axes, image.data.shape, image.data.dtype, image.metadata, image.geometry
        try:
            promised = Destination(WriteOptions(name, **exact)).fit(as_raster(image)).image
        except ResampError as error:
            assert "\n" not in str(error)
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                resamp.write(name, image, **exact)
        except ResampError as error:  # only encoding shows which floats libjxl fails on
            assert (suffix, promised.dtype) == (".jxl", np.float32), error
            continue
        result, written = resamp.open(name), written + 1
        np.testing.assert_array_equal(np.ravel(result.data), np.ravel(promised.data), str(case))
        if suffix != ".npy":
            assert [result.length(a) for a in "XY"] == [image.length(a) for a in "XY"], case
    assert written >= 10
