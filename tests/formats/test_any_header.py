"""Whatever a header says, the file gives an image that can be written, or one line."""

import json
import math
import warnings
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp
from formats.medical.dicom_files import save
from formats.microscopy.instrument_files import write_lif
from formats.mutations import changed, understood_or_refused
from resamp import Geometry, Image

PICTURES = [".png", ".jpg", ".webp", ".gif", ".bmp", ".avif", ".jxl", ".jp2", ".j2k", ".ppm"]
PICTURES += [".pam", ".pfm", ".tif"]
VOLUMES = [
    ".imagej.tif",
    ".ome.tif",
    ".nii",
    ".nrrd",
    ".nhdr",
    ".mha",
    ".mhd",
    ".mgh",
    ".mrc",
    ".npy",
]
OTHERS = [".geo.tif", ".dcm", ".lif", ".hdr", ".pgw"]
OUTPUTS = [".nii", ".nrrd", ".mha", ".mgh", ".mrc", ".tif", ".ome.tif", ".png", ".jpg"]
AFFINE = np.array([[0.5, 0, 0.1, 10], [0, 0.75, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])


def seed_file(suffix):
    """The file that is changed, and the one that is opened. Each has all the fields that it can."""
    path, values = Path("in" + suffix), np.arange(720, dtype=np.uint8).reshape(2, 3, 10, 12)
    if suffix in PICTURES:
        exif = PIL.Image.Exif()
        exif.update({274: 6, 282: 300, 283: 150, 296: 2, 34665: {40962: 20, 40963: 12, 41486: 7.5}})
        xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" tiff:ImageWidth="20" tiff:XResolution="3/1"/>'
        metadata = {
            "exif": exif.tobytes()[6:],
            "xmp": xmp,
            "resolution": (300, 150),
            "color": "rgb",
        }
        Image(values.reshape(12, 20, 3), "YXS", None, metadata).write(path)
    elif suffix in VOLUMES:
        metadata = {"time_step": 2.5, "time_unit": "s", "description": "a scan"}
        plain = {"compression": "none"} if suffix in (".nrrd", ".nhdr", ".mha", ".mhd") else {}
        Image(values.astype("i2"), "TZYX", Geometry(AFFINE, "um"), metadata).write(path, **plain)
    elif suffix == ".geo.tif":
        tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
        tags += [(34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2)), (42113, "s", 0, "255")]
        tifffile.imwrite(path, values[0, 0], extratags=tags, metadata=None)
    elif suffix == ".dcm":
        save(str(path), values[0], RescaleSlope=2, RescaleIntercept=-5, SpacingBetweenSlices=2)
    elif suffix == ".lif":
        write_lif(path, values, "TZYX")
    elif suffix == ".hdr":
        import nibabel

        nibabel.AnalyzeImage(values.T, AFFINE).to_filename(path)
    else:
        resamp.write("in.png", values[0, 0])
        path.write_text("2.0\n0.1\n0.1\n-2.0\n500000.5\n4000000.5\n")
        return path, Path("in.png")
    return path, path


def use(path, output):
    json.dumps(resamp.info(path), allow_nan=False)
    image = resamp.open(path)
    # A few bytes may rightly hold a large blank picture.
    if math.prod(image.shape) < 1e6:
        image.resize(scale="x=0.5", mode="nearest").write("out" + output)


@pytest.mark.parametrize("suffix", PICTURES + VOLUMES + OTHERS)
def test_any_header(suffix, capfd):
    with warnings.catch_warnings(action="ignore"):
        target, path = seed_file(suffix)
        use(path, ".npy")
    content, generator, outcomes = target.read_bytes(), np.random.default_rng(7), set()
    for k in range(6 * len(OUTPUTS)):
        target.write_bytes(changed(content, generator))
        # pydicom reserves an element's declared length, though it touches only what the file holds.
        with understood_or_refused(outcomes, 2**33 if suffix == ".dcm" else 100e6):
            use(path, OUTPUTS[k % len(OUTPUTS)])
    assert outcomes == {"refused", "understood"} or suffix == ".pgw"
    assert capfd.readouterr().err == ""
