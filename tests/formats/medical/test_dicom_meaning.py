"""DICOM's values, sizes and times as the standard defines them, and no more than it says."""

import os
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import DataElement, FileMetaDataset, dcmread, dcmwrite, uid

import resamp
from formats.medical.dicom_files import dataset, save, save_series

UNPLACED = dict.fromkeys(("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient"))
REGION = dataset(
    PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.04
)


def test_a_dose_grids_scaling_overrules_a_rescale(noise):
    save("in", x := noise((5, 6), "u2"), DoseGridScaling=0.001, RescaleSlope=1, RescaleIntercept=0)
    assert_allclose(resamp.read("in").data[0], x * 0.001, rtol=1e-6)


def test_monochrome1_looks_the_same_as_a_picture(command, noise):
    save(
        "in", x := noise((5, 6), "u2") >> 4, PhotometricInterpretation="MONOCHROME1", BitsStored=12
    )
    command("clip", "in", "out.png", "--min=0", "--max=4095", "--rescale", "--dtype=uint8")
    assert np.abs(np.asarray(PIL.Image.open("out.png")) - (4095 - x) * (255 / 4095)).max() <= 0.501
    assert_array_equal(np.squeeze(resamp.open("in").convert(color="rgb"))[..., 0], 4095 - x)
    assert_array_equal(resamp.read("in").data[0], x)


@pytest.mark.parametrize(
    "fields",
    [
        {"SequenceOfUltrasoundRegions": [REGION]},
        {"ImagePlanePixelSpacing": [0.4, 0.2]},
        {"NominalScannedPixelSpacing": [0.4, 0.2]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_pixels_size_is_found_wherever_it_is_kept(noise, fields):
    save("in", noise((5, 6)), **UNPLACED | fields)
    assert resamp.open("in").geometry.spacing[:2] == pytest.approx((0.2, 0.4))


def test_an_aspect_ratio_is_kept_without_a_size(command, noise):
    save("in", noise((5, 6)), PixelAspectRatio=[2, 1], **UNPLACED)
    command("convert", "in", "out.nii")
    x, y = resamp.open("out.nii").geometry.spacing[:2]
    assert y == 2 * x


@pytest.mark.parametrize("mode", ["linear", "cubic", "bspline", "lanczos"])
@pytest.mark.parametrize("limit", [None, -1500])
def test_padding_is_not_blended(noise, mode, limit):
    padding = -2000 if limit is None else -2000 + noise((20, 20)).astype("i2")
    stored = np.where(noise((20, 20), bool), 24, padding).astype("i2")
    save("in", stored, RescaleSlope=1, RescaleIntercept=-1024)
    file = dcmread("in")
    file.add(DataElement("PixelPaddingValue", "SS", -2000))
    if limit:
        file.add(DataElement("PixelPaddingRangeLimit", "SS", limit))
    file.save_as("in")
    image = resamp.open("in")
    assert set(np.unique(image.resize(size="27x13", mode=mode))) == {-1000, -3024}
    assert_array_equal(image.clip(-1000, 0), np.full((1, 20, 20), -1000))
    assert_allclose(image.convert(mean=0, std=1)[0], stored - 1024)


@pytest.mark.parametrize(
    ("times", "axes", "step"),
    [
        (["140149.4175", "140203.975", "140206.975", "140209.975"], "TZYX", 3),
        (["140149.4175", "140203.975"], "TZYX", None),
        (["140149", "140149", "140149"], "QZYX", None),
    ],
)
def test_volumes_get_a_time_step_only_where_the_files_give_one(noise, times, axes, step):
    for t, time in enumerate(times):
        fields = {"AcquisitionTime": time, "RepetitionTime": 3000, "InstanceNumber": t}
        save_series("in", noise((2, 4, 4)), prefix=f"{t}-", **fields)
    image = resamp.open("in")
    assert (image.axes, image.metadata.time_step) == (axes, step)


@pytest.mark.parametrize(
    "kind", [uid.MediaStorageDirectoryStorage, uid.RawDataStorage, uid.BasicTextSRStorage]
)
def test_objects_without_pixels_are_passed_over(noise, kind):
    save_series("in", x := noise((3, 4, 5)))
    is_index = kind == uid.MediaStorageDirectoryStorage
    other = dataset(FileSetID="") if is_index else dataset(SOPClassUID=kind, SOPInstanceUID="1.2")
    other.file_meta = FileMetaDataset()
    other.file_meta.update(
        dataset(
            MediaStorageSOPClassUID=kind,
            MediaStorageSOPInstanceUID="1.2",
            TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        )
    )
    dcmwrite("in/DIRFILE", other, enforce_file_format=True)
    assert_array_equal(resamp.read("in"), x)


def test_deflated_frames_are_read(noise):
    x = noise((3, 4, 5), "u2")
    save("in", x, uid.JPEG2000Lossless, [zlib.compress(frame.tobytes(), wbits=-15) for frame in x])
    content = Path("in").read_bytes()
    Path("in").write_bytes(content.replace(b"1.2.840.10008.1.2.4.90", b"1.2.840.10008.1.2.8.1\0"))
    assert_array_equal(resamp.read("in"), x)


def test_a_tree_is_converted_whole(command, noise):
    volumes = {"data/1.2.840": noise((3, 4, 5)), "data/1.2.840/below": noise((2, 4, 5))}
    for folder, x in volumes.items():
        save_series(folder, x)
    for number in (7, 8):
        fields = {"SeriesInstanceUID": f"1.{number}", "SeriesNumber": number}
        save_series("data/two", noise((2, 4, 5)), prefix=f"{number}-", **fields)
    resamp.write("data/1.2.840/photo.png", noise((4, 5)))
    os.rename("data/1.2.840/photo.png", "data/1.2.840/photo.jfif")
    resamp.write("data/1.2.840/below/deep.png", noise((4, 5)))
    Path("data/notes.txt").write_text("no image")
    said = command("convert", "data", "-R", "--out-dir=out", "--format=npy")
    written = {path.relative_to("out").as_posix() for path in Path("out").rglob("*.npy")}
    assert {name for name in written if not name.startswith("two")} == {
        "1.2.840.npy",
        "1.2.840/photo.npy",
        "1.2.840/below.npy",
        "1.2.840/below/deep.npy",
    }
    assert len(written) == 6 and "passed over 1" in said
    for folder, x in volumes.items():
        assert_array_equal(np.load(f"out/{folder[5:]}.npy"), x)
