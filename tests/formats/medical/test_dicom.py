"""DICOM: values and places against the standard, SimpleITK, pydicom and nibabel."""

import gzip
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, apply_modality_lut, pack_bits

import resamp
from formats.medical.dicom_files import (
    NORMAL,
    ORIGIN,
    X,
    Y,
    dataset,
    groups,
    ras,
    save,
    save_series,
)
from resamp import ResampError, ResampWarning
from resamp_cli.group import cli
from versions import has, needs

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
UNPLACED = dict.fromkeys(("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"))


@pytest.fixture
def ct(noise):
    return noise((6, 10, 12), np.uint16) >> 4


def itk_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_as_in_itk(image, expected):
    assert_array_equal(image.data, sitk.GetArrayFromImage(expected))
    columns = np.reshape(expected.GetDirection(), (3, 3)) * expected.GetSpacing()
    lps = np.column_stack([columns, expected.GetOrigin()])
    assert_allclose(image.geometry.affine[:3], np.diag([-1, -1, 1]) @ lps, atol=1e-5)


def test_a_series_is_ordered_and_spaced_by_its_positions(ct, command):
    misleading = {"SliceThickness": 5, "SpacingBetweenSlices": 7}
    save_series("ct", ct, BitsStored=12, RescaleSlope=1, RescaleIntercept=-1024, **misleading)
    image = resamp.read("ct")
    assert (image.axes, image.dtype, image.geometry.unit) == ("ZYX", np.int16, "mm")
    assert_array_equal(image.data, ct.astype(int) - 1024)
    assert_allclose(image.geometry.affine, ras(), atol=1e-6)
    assert_as_in_itk(image, itk_series("ct"))
    for name in ("out.nii.gz", "out.nrrd", "out.mha"):
        assert "warning" not in command("resize", "ct", name, "--scale", "1")
        assert_as_in_itk(image, sitk.ReadImage(name))


@pytest.mark.parametrize(
    ("fields", "depth"),
    [({"SliceThickness": 3, "SpacingBetweenSlices": 4}, 4), ({"SliceThickness": 3}, 3), ({}, 1)],
)
def test_one_slice_is_a_volume_in_the_patient(ct, fields, depth):
    save("one", ct[0], **fields)
    for source in ("one", Path("one").read_bytes(), gzip.compress(Path("one").read_bytes())):
        image = resamp.read(source)
        assert (image.axes, image.geometry.space) == ("ZYX", "RAS")
        assert_array_equal(image.data, ct[:1])
        assert_allclose(image.geometry.affine, ras(depth * NORMAL), atol=1e-6)


@pytest.mark.parametrize(
    ("stored", "bits", "slopes", "intercept", "dtype"),
    [
        ("u2", 16, [1, 1], 0, "u2"),
        ("u2", 12, [1, 3], -1024, "i2"),
        ("u2", 12, [-1, -2], 10, "i2"),
        ("u2", 12, [15, 1], 1, "u2"),
        ("u2", 16, [1, 1], -32768, "i2"),
        ("i2", 16, [1, 1], -1024, "i4"),
        ("u1", 8, [1, 2], -1, "i2"),
        ("i2", 16, [1, 0.37], 0, "f4"),
        ("u4", 32, [0.5, 0.25], 0, "f8"),
    ],
)
def test_each_slice_has_its_own_rescale(noise, stored, bits, slopes, intercept, dtype):
    values = noise((2, 4, 5), stored)
    values[:, 0, :2] = np.iinfo(stored).min, np.iinfo(stored).max
    values >>= 8 * values.itemsize - bits
    common = {"BitsStored": bits, "RescaleIntercept": intercept}
    save_series("in", values, each=lambda k: {"RescaleSlope": slopes[k]}, **common)
    expected = values * np.reshape(slopes, (2, 1, 1)).astype(float) + intercept
    image = resamp.read("in")
    assert image.dtype == dtype and image.scaling == (1, 0)
    assert_array_equal(image.data, expected.astype("f4") if dtype == "f4" else expected)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
@pytest.mark.parametrize(("high", "expected"), [(11, [-1, 2047, -2048]), (15, [255, -129, 128])])
def test_bits_outside_those_stored_do_not_count(syntax, high, expected):
    values = np.array([[0x0FFF, 0xF7FF, 0x0800]], np.uint16).view(np.int16)
    save("in", values, syntax, BitsStored=12, HighBit=high)
    assert resamp.read("in").data.ravel().tolist() == expected


def test_a_gantry_tilt_is_a_shear(ct, command):
    step = 2.5 * NORMAL + 0.9 * Y
    save_series("ct", ct, step=step)
    command("resize", "ct", "out.nii", "--scale", "1")
    assert_allclose(nibabel.load("out.nii").affine, ras(step), atol=1e-4)
    assert nibabel.load("out.nii").header["qform_code"] == 0


def test_rounded_positions_make_no_shear(ct):
    place = lambda k: {"ImagePositionPatient": (ORIGIN + 0.625 * k * NORMAL).round(2)}  # noqa: E731
    save_series("ct", ct, each=place, ImageOrientationPatient=np.r_[X, Y].round(4))
    resamp.open("ct").write("out.nii")
    assert_allclose(sitk.ReadImage("out.nii").GetSpacing(), (0.5, 0.75, 0.625), atol=2e-3)
    assert nibabel.load("out.nii").header["qform_code"] == 1


@pytest.mark.parametrize(
    ("heights", "cause"),
    [
        ([0, 1, 2, 4, 5, 6], "1 of its slices is missing, after slice 3 of 6"),
        ([0, 3, 4, 5, 6, 8], "3 of its slices are missing, after slice 1 and 5"),
        ([0, 1, 3], "1 of its slices is missing"),
        ([0, 1, 2, 3.1, 4, 5], "unevenly spaced, from 2.25 to 2.75 mm"),
        ([0, 1, 2, 3, 4, 6, 8, 10], "unevenly spaced, from 2.5 to 5 mm"),
        ([0, 1.02, 2.04, 3.06, 4.08, 5.1, 6.08, 7.06, 8.04, 9.02, 10], "unevenly spaced"),
        ([0, 1, 2, 2, 3, 4], "missing or there twice"),
    ],
)
def test_irregular_slices_are_never_stacked(noise, heights, cause):
    save_series("ct", noise((len(heights), 4, 5)), heights)
    with pytest.raises(ResampError, match=cause):
        resamp.open("ct")


def test_slices_that_do_not_line_up(ct):
    save_series("a", ct, [0, 1, 2.03, 3, 4, 5])
    with pytest.warns(ResampWarning, match="up to 0.075 mm off"):
        assert_allclose(resamp.open("a").geometry.affine, ras(), atol=1e-6)
    shifted = {"ImagePositionPatient": ORIGIN + 5 * NORMAL + X}
    save_series("b", ct, each=lambda k: shifted if k == 2 else {})
    with pytest.raises(ResampError, match="shifted against each other, by up to 1 mm"):
        resamp.open("b")


def test_very_thin_slices_are_no_time_series(ct):
    save_series("ct", ct, step=0.004 * NORMAL, SliceThickness=0.004)
    assert_allclose(resamp.open("ct").geometry.affine, ras(0.004 * NORMAL), atol=1e-6)


def test_several_series_need_a_choice_and_info_lists_them(ct, command):
    save_series("study/b/deep", ct, SeriesDescription="Thin")
    save_series("study/a", ct[:3] + 1, SeriesInstanceUID="1.2.9", SeriesNumber=10)
    across = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
    save("study/b/deep/scout", ct[5], ImageType=["DERIVED", "SECONDARY", "LOCALIZER"], **across)
    report = {"SOPClassUID": uid.BasicTextSRStorage, "PixelData": None, "Rows": None}
    save("study/a/report", ct[0], **report)
    shutil.copy("study/a/0", "study/a/0 (copy)")
    Path("study/a/notes.txt").write_text("contrast given")
    listed = resamp.info("study")["series"]
    assert sorted((each["name"], each["shape"][0], each["note"]) for each in listed) == [
        ("CT 10", 3, ""),
        ("CT 4", 1, "localiser"),
        ("CT 4 Thin", 6, ""),
    ]
    assert "CT 4 Thin" in CliRunner().invoke(cli, ["info", "study"]).stdout
    refusal = command("resize", "study", "out.nii", "--scale", "1", code=2)
    assert "3 series" in refusal and "localiser" in refusal and "--series" in refusal
    for choice in (2, "2", "CT 10", "1.2.9"):
        assert_array_equal(resamp.read("study", series=choice).data, ct[:3] + 1)
    assert_array_equal(resamp.read("study", series="Thin").data, ct)
    with pytest.raises(ResampError, match="no one series 3"):
        resamp.open("study", series=3)


def test_a_series_that_cannot_be_read_does_not_block_another(ct):
    save_series("in", ct)
    save("in/film", ct[0], uid.MPEG4HP41, [b"film"], SeriesInstanceUID="1.2.5", SeriesNumber=5)
    assert_array_equal(resamp.read("in", series=0).data, ct)
    with pytest.raises(ResampError, match=r"series 1 of in.*MPEG-4"):
        resamp.open("in", series=1)


@pytest.mark.parametrize(
    ("volume", "step"),
    [
        (lambda t: {"TemporalPositionIdentifier": t + 1, "RepetitionTime": 800}, None),
        (lambda t: {"TriggerTime": 40 * t, "RepetitionTime": 3}, 0.04),
        (lambda t: {"InstanceNumber": t}, None),
        (lambda t: {"AcquisitionTime": f"1200{t * 2.002:06.3f}", "RepetitionTime": 2000}, 2),
        (
            lambda t: {
                "AcquisitionDate": ["20200229", "20200301", "20200301"][t],
                "AcquisitionTime": ["235955", "000005", "000015"][t],
            },
            10,
        ),
    ],
)
def test_a_time_series(noise, volume, step):
    values = noise((3, 4, 5, 6), np.int16)
    for t, prefix in enumerate("cab"):
        save_series("in", values[t], prefix=prefix, **{"InstanceNumber": 9 - t} | volume(t))
    image = resamp.read("in")
    # The numbers of the files order the volumes, but do not say that they follow in time.
    axes = "QZYX" if "InstanceNumber" in volume(0) else "TZYX"
    assert (image.axes, image.metadata.time_step) == (axes, step)
    assert_array_equal(image.data, values)
    assert_allclose(image.geometry.affine, ras(), atol=1e-6)
    os.remove("in/a2")
    with pytest.raises(ResampError, match="from 2 to 3 slices"):
        resamp.open("in")


def test_volumes_that_cannot_be_matched(ct):
    for name in "ab":
        save_series("unordered", ct, prefix=name)
    with pytest.raises(ResampError, match="no time or number that orders them"):
        resamp.open("unordered")
    for t in (1, 2):
        time = lambda k, t=t: {"TemporalPositionIdentifier": t + (k == 3)}  # noqa: E731
        save_series("gaps", ct, prefix=f"{t}-", each=time)
    with pytest.raises(ResampError, match="volumes are missing"):
        resamp.open("gaps")


def test_diffusion_volumes_are_matched_and_what_is_lost_is_named(ct):
    for t, time in enumerate(["120000.5", "120001.5", "120009.5"]):
        # Every second slice was taken in the opposite order.
        held = [t if k % 2 == 0 else 2 - t for k in range(len(ct))]
        weight = lambda k, held=held: {"DiffusionBValue": 500.0 * held[k]}  # noqa: E731
        values = ct + np.array(held, ct.dtype)[:, None, None]
        save_series("in", values, prefix=f"{t}-", each=weight, AcquisitionTime=time)
    image = resamp.read("in")
    assert_array_equal(image.data, [ct, ct + 1, ct + 2])
    with pytest.warns(ResampWarning, match="diffusion gradients and the times.*no one step"):
        image.write("out.nii")


@pytest.mark.parametrize(
    "contrast",
    [lambda n: {"EchoTime": 5 + n}, lambda n: {"ImageType": ["ORIGINAL", "PRIMARY", "MP"[n]]}],
)
def test_echoes_and_phases_are_no_time_series(ct, contrast):
    for n in (0, 1):
        save_series("in", ct + n, prefix=f"{n}-", InstanceNumber=n, **contrast(n))
    assert [each["axes"] for each in resamp.info("in")["series"]] == ["ZYX", "ZYX"]
    assert_array_equal(resamp.read("in", series=1).data, ct + 1)


def enhanced(path, values, frames, **fields):
    shared = groups(
        PlaneOrientation={"ImageOrientationPatient": np.r_[X, Y]},
        PixelMeasures={"PixelSpacing": [0.75, 0.5], "SpacingBetweenSlices": 2.5},
        PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": 0},
    )
    own = [
        groups(PlanePosition={"ImagePositionPatient": ORIGIN + 2.5 * z * NORMAL}, **more)
        for z, more in frames
    ]
    described = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": own,
    }
    kind = {"SOPClassUID": uid.EnhancedCTImageStorage}
    save(path, values, **UNPLACED | described | kind | fields)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_enhanced_frames_in_any_order(noise, syntax):
    values = noise((2, 3, 4, 6), np.int16)
    places = np.random.default_rng(2).permutation(list(np.ndindex(2, 3))).tolist()
    frames = [
        (
            z,
            {
                "FrameContent": {"TemporalPositionIndex": t + 1},
                "PixelValueTransformation": {"RescaleSlope": z + 0.5, "RescaleIntercept": t},
            },
        )
        for t, z in places
    ]
    enhanced("in", np.array([values[t, z] for t, z in places]), frames, syntax=syntax)
    image = resamp.open("in")
    expected = values * (np.arange(3)[:, None, None] + 0.5) + np.arange(2)[:, None, None, None]
    assert_array_equal(image, expected)
    assert_array_equal(image.data.read(np.s_[1:2, 1:3, 2:4, 0:6]), expected[1:, 1:, 2:])
    assert_allclose(image.geometry.affine, ras(), atol=1e-6)


def test_an_enhanced_volume_as_in_itk(ct):
    enhanced("in.dcm", ct, [(z, {}) for z in range(6)])
    assert_as_in_itk(resamp.read("in.dcm"), sitk.ReadImage("in.dcm"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_segmentation_has_a_mask_for_each_segment(noise, pack):
    masks = noise((5, 3, 5), bool).astype(np.uint8)  # No frame but the first starts on a byte.
    places = [(1, 0), (1, 1), (1, 4), (2, 6), (2, 8)]
    frames = [(z, {"SegmentIdentification": {"ReferencedSegmentNumber": n}}) for n, z in places]
    bits = {"BitsAllocated": 1, "BitsStored": 1, "PixelData": pack_bits(masks)}
    enhanced("in", masks, frames, SegmentationType="BINARY", **bits)
    Path("in").write_bytes(pack(Path("in").read_bytes()))
    first, second = (resamp.read("in", series=n) for n in (0, 1))
    assert_array_equal(first.data, [*masks[:2], *0 * masks[:2], masks[2]])
    assert_array_equal(second.data, [masks[3], 0 * masks[0], masks[4]])
    assert_allclose(second.geometry.affine, ras(origin=ORIGIN + 15 * NORMAL), atol=1e-6)
    assert first.metadata.labels


def test_older_files_of_many_frames(ct):
    detector = [dataset(ImagePositionPatient=ORIGIN, ImageOrientationPatient=np.r_[X, Y])]
    spect = UNPLACED | {"PixelSpacing": [0.75, 0.5], "DetectorInformationSequence": detector}
    save("spect", ct, SpacingBetweenSlices=-2.5, **spect)
    assert_array_equal(resamp.read("spect").data, ct[::-1])
    expected = ras(origin=ORIGIN - 12.5 * NORMAL)
    assert_allclose(resamp.open("spect").geometry.affine, expected, atol=1e-6)
    save("dose", ct, GridFrameOffsetVector=[0, 2.5, 5, 7.5, 10, 12.5], DoseGridScaling=0.25)
    assert_array_equal(resamp.read("dose").data, ct / 4)
    assert_allclose(resamp.open("dose").geometry.affine, ras(), atol=1e-6)
    save("cine", ct, FrameTime=40, **UNPLACED)
    cine = resamp.open("cine")
    assert (cine.axes, cine.geometry, cine.metadata.time_step) == ("TYX", None, 0.04)


def test_radiographs_are_pictures_and_are_not_stacked(ct):
    film = {"ImagerPixelSpacing": [0.2, 0.1], "PhotometricInterpretation": "MONOCHROME1"}
    save_series("in", ct[:2], **UNPLACED | film)
    image = resamp.open("in", series=0)
    assert (image.axes, image.geometry.spacing[:2], image.geometry.space) == (
        "YX",
        (0.1, 0.2),
        None,
    )
    with pytest.warns(ResampWarning, match="inverting LUT"):
        image.write("out.nii")


def test_a_table_of_real_values():
    table = dataset(LUTDescriptor=[3, 5, 16], LUTData=np.array([70, 9, 800], "<u2").tobytes())
    table["LUTData"].VR = "OW"
    save("in", np.array([[0, 5, 6, 7, 200]], np.uint8), ModalityLUTSequence=[table])
    assert resamp.read("in").data.ravel().tolist() == [70, 70, 9, 800, 800]


CODERS = {
    uid.JPEGLosslessSV1: lambda v: imagecodecs.ljpeg_encode(v.view("u2")),
    uid.JPEGLSLossless: lambda v: imagecodecs.jpegls_encode(v.view("u2")),
    uid.JPEG2000Lossless: lambda v: imagecodecs.jpeg2k_encode(v, 0, codecformat="J2K"),
    uid.HTJ2KLossless: lambda v: imagecodecs.htj2k_encode(v, reversible=True),
}


@pytest.mark.parametrize("syntax", [*CODERS, uid.RLELossless], ids=lambda each: each.keyword)
@pytest.mark.parametrize("dtype", ["u2", "i2"])
@pytest.mark.parametrize(("fragments", "has_table"), [(1, True), (1, False), (3, True), (3, False)])
def test_lossless_codecs(noise, syntax, dtype, fragments, has_table):
    if syntax == uid.HTJ2KLossless and not has("imagecodecs", "2026.1.1"):
        pytest.skip("needs an encoder")
    values = noise((3, 40, 34), dtype) >> 4
    fields = {"BitsStored": 12, "SpacingBetweenSlices": 2.5}
    if syntax == uid.RLELossless:
        save("in", values, **fields)
        image = pydicom.dcmread("in")
        image.compress(syntax)
        codes, fragments = pydicom.encaps.generate_frames(image.PixelData, number_of_frames=3), 1
    else:
        codes = map(CODERS[syntax], values)
    content = encapsulate(list(map(bytes, codes)), fragments, has_table)
    save("in", values, syntax, PixelData=content, **fields)
    assert_array_equal(resamp.read("in").data, values)


@pytest.mark.parametrize(
    "name",
    [
        *("693_J2KI", "J2K_pixelrep_mismatch", "JPGExtended", "JPEGLSNearLossless_16", "image_dfl"),
        *("MR_small_jpeg_ls_lossless", "MR_small_expb", "ExplVR_BigEnd", "examples_ybr_color"),
        *("SC_rgb_jpeg_gdcm", "SC_jpeg_no_color_transform", "SC_rgb_dcmtk_+eb+cy+np", "SC_rgb_rle"),
        *("SC_ybr_full_422_uncompressed", "SC_rgb_small_odd_big_endian", "SC_rgb_jls_lossy_line"),
        "GDCMJ2K_TextGBR",
    ],
)
def test_pydicoms_samples_as_in_itk(name):
    path = SAMPLES / f"{name}.dcm"
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path))
    assert_array_equal(resamp.read(path).data.reshape(expected.shape), expected)


@pytest.mark.parametrize(
    "name", ["examples_palette", "SC_rgb_rle_16bit_2frame", "SC_rgb_jpeg", "liver_expb_1frame"]
)
def test_pydicoms_samples_as_in_pydicom(name):
    with warnings.catch_warnings(action="ignore"):
        file = pydicom.dcmread(path := SAMPLES / f"{name}.dcm")
        apply = apply_color_lut if "palette" in name else apply_modality_lut
        expected = apply(file.pixel_array, file)
    assert_array_equal(resamp.read(path).data.reshape(expected.shape), expected)


def siemens_header(**entries):
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(entries), 77)
    for name, values in entries.items():
        content += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, len(values), 77)
        for text in (f"{value:.8f}\0".encode() for value in values):
            content += struct.pack("<4i", len(text), len(text), 77, len(text))
            content += text + bytes(-len(text) % 4)
    return content


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mosaic_is_cut_into_its_slices(noise, direction):
    values = noise((2, 9, 4, 6), np.uint16)
    corner = ORIGIN - 6 * 0.5 * X - 4 * 0.75 * Y
    for t, tiles in enumerate(values):
        picture = tiles.reshape(3, 3, 4, 6).swapaxes(1, 2).reshape(12, 18)
        kind = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "SpacingBetweenSlices": 2.5}
        save(f"in/{t}", picture, ImagePositionPatient=corner, InstanceNumber=t, **kind)
        with pytest.raises(ResampError, match="mosaic, without the Siemens header"):
            resamp.open(f"in/{t}")
        file = pydicom.dcmread(f"in/{t}")
        header = siemens_header(NumberOfImagesInMosaic=[7], SliceNormalVector=direction * NORMAL)
        file.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
        file.save_as(f"in/{t}")
    image = resamp.read("in")
    assert_array_equal(image.data, values[:, :7][:, ::direction])
    expected = ras(origin=ORIGIN - 15 * NORMAL * (direction < 0))
    assert_allclose(image.geometry.affine, expected, atol=1e-5)


def test_real_series(shared):
    folder = shared / "files/dicom"
    assert_as_in_itk(resamp.read(folder / "CT5N"), itk_series(folder / "CT5N"))
    assert_as_in_itk(resamp.read(folder / "CT_small.dcm"), sitk.ReadImage(folder / "CT_small.dcm"))
    with pytest.raises(ResampError, match="localiser"):
        resamp.open(folder / "CT2N")


@pytest.mark.filterwarnings("ignore:The DICOM readers", "ignore:Unable to find Philips")
@pytest.mark.parametrize(
    "name", [pytest.param("philips_mprage", marks=needs("nibabel", "5.4")), "siemens_dwi_1000"]
)
def test_real_volumes_as_in_nibabel(shared, name):
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    expected = wrapper_from_file(path := shared / f"files/dicom/{name}.dcm.gz")
    image = resamp.read(path)
    affine = np.diag([-1, -1, 1, 1]) @ expected.affine[:, [1, 0, 2, 3]]
    volume = nibabel.Nifti1Image(expected.get_data().swapaxes(0, 1), affine)
    if np.linalg.det(affine) < 0:  # nibabel counts these slices from the other end
        volume = volume.slicer[:, :, ::-1]
    assert_allclose(image.data, volume.get_fdata().T, rtol=1e-7)
    assert_allclose(image.geometry.affine[:, :3], volume.affine[:, :3], atol=1e-5)
    # nibabel steps by the stated spacing, which adds up over 175 slices.
    assert_allclose(image.geometry.origin, volume.affine[:3, 3], atol=2e-3)


def test_only_the_slices_that_are_needed_are_read(ct):
    paths = save_series("ct", ct)
    data = pickle.loads(pickle.dumps(resamp.open("ct").data))
    for path in paths[:2]:
        os.remove(path)
    assert_array_equal(data.read(np.s_[2:5, 3:10, 1:4]), ct[2:5, 3:, 1:4])
    with pytest.raises(ResampError, match="no such file"):
        np.asarray(data)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.JPEGLSLossless])
def test_a_slice_cut_anywhere_never_shortens_the_stack(ct, syntax):
    code = lambda k: {"codes": [CODERS[syntax](ct[k])]} if syntax in CODERS else {}  # noqa: E731
    last = Path(save_series("ct", ct[:2], syntax=syntax, each=code)[-1])
    content = last.read_bytes()
    for end in range(0, len(content), 3):
        last.write_bytes(content[:end])
        with pytest.raises(ResampError, match="damaged"):
            resamp.read("ct")


def assert_anonymous(text):
    text = text if isinstance(text, bytes) else text.encode()
    assert not any(word in text.lower() for word in (b"quennell", b"zebedee", b"77031", b"1931"))


def test_no_patient_field_reaches_an_output_or_a_message(ct):
    notes = {"StudyDescription": "Quennell", "ImageComments": "Zebedee", "AccessionNumber": "77031"}
    save_series("in", ct, SeriesDescription="Chest QUENNELL_mrn77031", **notes)
    save("in/scout", ct[0], SeriesInstanceUID="1.2.5", SeriesNumber=9)
    assert resamp.info("in")["series"][0]["name"] == "CT 4 Chest …_…"
    lines = ["info in", "info in --json", "info in --series 0 --json", "resize in o.nii --scale 2"]
    outputs = ("a.nii", "b.nhdr", "c.mha", "d.mgh", "e.ome.tif", "f.tif", "g.ome.zarr")
    lines += [f"resize in {name} --series 0 --scale 2 --json" for name in outputs]
    results = [CliRunner().invoke(cli, line.split()) for line in lines]
    assert [result.exit_code for result in results] == [0, 0, 0, 2] + [0] * len(outputs)
    assert_anonymous("".join(result.output for result in results))
    for path in Path().rglob("*"):
        if path.is_file() and path.parts[0] != "in":
            assert_anonymous(path.read_bytes())
    assert_anonymous(pickle.dumps(resamp.open("in", series=0)))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_damaged_header_is_never_quoted(ct, syntax, capfd):
    save("in", ct[0], syntax, InstanceNumber=1, RescaleSlope=2, RescaleIntercept=0)
    content, refused = Path("in").read_bytes(), 0
    for at in range(132, len(content) - ct[0].nbytes):
        Path("in").write_bytes(content[:at] + bytes([content[at] ^ 0x50]) + content[at + 1 :])
        with warnings.catch_warnings(action="error"):
            try:
                assert_anonymous(json.dumps(resamp.info("in")))
                resamp.read("in")
            except ResampError as error:
                assert "\n" not in str(error)
                assert_anonymous("".join(traceback.format_exception(error)))
                refused += 1
    assert refused > 100 and capfd.readouterr().err == ""


def test_it_is_told_from_pictures_by_content(ct, noise):
    save("in.tif", ct[0])
    Path("in.tif").write_bytes(b"II*\0" + Path("in.tif").read_bytes()[4:])
    assert resamp.open("in.tif").metadata.format == "DICOM"
    save("bare", ct[0], uid.ImplicitVRLittleEndian)
    content = Path("bare").read_bytes()
    Path("bare").write_bytes(content[content.index(b"\x08\0\x16\0") :])
    assert_array_equal(resamp.read("bare").data, ct[:1])
    save_series("pictures/source", ct)
    for z in range(3):
        save(f"pictures/z{z}.dcm", ct[z])
        PIL.Image.fromarray(noise((4, 5))).save(f"pictures/z{z}.png")
    assert resamp.open("pictures").shape == (3, 4, 5)
    with pytest.raises(ResampError, match="DICOM is only read"):
        resamp.write("out.dcm", ct)


def test_pydicom_is_needed_for_dicom_alone(ct):
    save_series("ct", ct)
    script = """
import sys, numpy, resamp
for name in ("a.nii.gz", "a.mgz", "a.mha", "a.tif"):
    resamp.write(name, numpy.zeros((5, 6, 7), "u1"))
    resamp.read(open(name, "rb"))
assert not {"pydicom", "nibabel"} & set(sys.modules)
sys.modules["pydicom"] = None
from resamp_cli.main import main
sys.argv[1:] = "info", "ct"
main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.count("\n") == 1, result.stderr
    assert 'needs the package pydicom: run `pip install ".[medical]"`' in result.stderr
