"""MetaImage, MGH and Analyze, and NIfTI's header, against SimpleITK and nibabel."""

import gzip
import os
import struct
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning
from versions import needs

FLIP = np.diag([-1, -1, 1, 1])
PLAIN = "NDims = 3\nDimSize = 4 3 2\nElementType = MET_SHORT\n"
VALUES = np.arange(-3, 21, dtype="<i2").reshape(2, 3, 4)


def itk_affine(image):
    rank, affine = image.GetDimension(), np.eye(4)
    columns = np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing()
    n = min(rank, 3)
    affine[:n, :n], affine[:n, 3] = columns[:n, :n], image.GetOrigin()[:n]
    return affine


@pytest.mark.parametrize("suffix", [".mha", ".mhd"])
@pytest.mark.parametrize("compression", ["none", "zlib"])
@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("ZYX", (40, 130, 120), "i2"),
        ("ZYX", (1, 5, 6), "u8"),
        ("ZYXC", (4, 5, 6, 3), "f4"),
        ("ZYXS", (4, 5, 6, 3), "u1"),
        ("TZYX", (2, 4, 5, 6), "f8"),
    ],
)
def test_metaimage_to_itk_and_back(noise, oblique, suffix, compression, axes, shape, dtype):
    times = {"time_step": 1500, "time_unit": "ms"} if "T" in axes else {}
    image = Image(noise(shape, dtype), axes, Geometry(oblique, "mm", "RAS"), times)
    image.write("ours" + suffix, compression=compression)
    theirs = sitk.ReadImage("ours" + suffix)
    assert_array_equal(sitk.GetArrayFromImage(theirs), image.data, strict=True)
    assert_allclose(FLIP @ itk_affine(theirs), oblique, atol=1e-12)
    sitk.WriteImage(theirs, "theirs" + suffix, compression == "zlib")
    back = resamp.read("theirs" + suffix)
    assert (back.axes, back.metadata.time_step) == (axes, 1.5 if times else None)
    assert_array_equal(back.data, image.data, strict=True)
    assert_allclose(back.geometry.affine, oblique, atol=1e-12)
    back.write("again.nii")
    if len(axes) == 3:
        sides = [
            Path(name + suffix).read_bytes().split(b"AnatomicalOrientation = ")[1][:3]
            for name in ("ours", "theirs")
        ]
        assert sides[0] == sides[1]


def test_a_flat_metaimage_and_other_units(noise):
    picture = sitk.GetImageFromArray(noise((5, 6)))
    picture.SetDirection([0, -1, 1, 0]), picture.SetSpacing([2, 3]), picture.SetOrigin([7, 8])
    sitk.WriteImage(picture, "in.mha")
    resamp.open("in.mha").write("out.mha")
    assert_array_equal(resamp.open("in.mha").geometry.affine, itk_affine(picture))
    assert_array_equal(itk_affine(sitk.ReadImage("out.mha")), itk_affine(picture))
    Image(noise((4, 5, 6)), "ZYX", Geometry(np.diag([500, 500, 2e3, 1]), "um")).write("out.mha")
    assert sitk.ReadImage("out.mha").GetSpacing() == (0.5, 0.5, 2)


def test_a_ras_field_gets_lps_vectors(noise, oblique):
    field = nibabel.Nifti1Image(noise((4, 5, 6, 1, 3), "f4"), oblique)
    field.header.set_intent(1006)
    field.to_filename("in.nii")
    with pytest.warns(ResampWarning, match="components are converted"):
        resamp.open("in.nii").write("out.mha")
    expected = field.get_fdata()[:, :, :, 0].transpose(2, 1, 0, 3) * [-1, -1, 1]
    assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage("out.mha")), expected)


@pytest.mark.parametrize(
    ("lines", "files"),
    [
        ("ElementByteOrderMSB = True\nElementDataFile = a", {"a": VALUES.astype(">i2").tobytes()}),
        ("HeaderSize = 3\nElementDataFile = a b", {"a b": b"abc" + VALUES.tobytes()}),
        ("HeaderSize = -1\nElementDataFile = a", {"a": b"abcde" + VALUES.tobytes()}),
        ("CompressedData = True\nElementDataFile = a", {"a": zlib.compress(VALUES)}),
        ("CompressedData = True\nElementDataFile = a", {"a": gzip.compress(VALUES.tobytes())}),
        ("ElementDataFile = LIST\nb\na", {"b": VALUES[0].tobytes(), "a": VALUES[1].tobytes()}),
        ("ElementDataFile = s%02d 3 5 2", {"s03": VALUES[0].tobytes(), "s05": VALUES[1].tobytes()}),
        ("BinaryData = False\nElementDataFile = LOCAL\n" + " ".join(map(str, VALUES.flat)), {}),
    ],
    ids=range(8),
)
def test_where_a_metaimage_keeps_its_data(lines, files):
    Path("in.mhd").write_text(PLAIN + lines + "\n")
    for name, content in files.items():
        Path(name).write_bytes(content)
    assert_array_equal(resamp.read("in.mhd").data, VALUES)
    assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage("in.mhd")), VALUES)


def local(lines):
    text = PLAIN + lines + "\nElementDataFile = LOCAL\n"
    Path("in.mha").write_bytes(text.encode() + VALUES.tobytes())
    return "in.mha"


def test_other_names_for_a_metaimage_field():
    local("Position : 1 2 3\r\n\n# a note\nElementSize = 2 3 4\nRotation = 0 1 0 0 0 1 1 0 0")
    expected = [[0, 0, -4, -1], [-2, 0, 0, -2], [0, 3, 0, 3]]
    assert resamp.open("in.mha").geometry.affine[:3].tolist() == expected
    image = resamp.open(local("ElementToIntensityFunctionOffset = -1024\nElementSpacing = 1 1 1"))
    assert image.scaling == (1, -1024)
    fields = "AnatomicalOrientation = LPS\nElementSpacing = 1 1 1"
    with pytest.raises(ResampError, match="AnatomicalOrientation = LPS but no") as refusal:
        resamp.open(local(fields))
    advised = str(refusal.value).split("'")[1]
    assert np.diag(resamp.open(local(f"{fields}\n{advised}")).geometry.affine).tolist() == [
        1,
        1,
        -1,
        1,
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("ElementSpacing = 0,5 0,5 2", "must be 3 numbers"),
        ("ElementSpacing = 1 1", "must be 3 numbers"),
        ("ElementSpacing = 1 0 1", "other than 0"),
        ("TransformMatrix = 1 0 0 1 0 0 0 0 1", "a direction for each axis"),
        ("Offset = 1 2 3\nOrigin = 1 2 4", "line 5: Offset is given twice"),
        ("CompressedData = yes", "True or False"),
        ("ObjectType = Tube", "must be Image"),
        ("stray words", "line 4"),
        ("ElementDataFile = absent.raw", "'absent.raw' is missing"),
        ("ElementDataFile = s%d 1 3", "2 files, not 3"),
        ("ElementNumberOfChannels = 2", "declares 96 bytes"),
    ],
)
def test_a_bad_metaimage_header(lines, cause):
    with pytest.raises(ResampError, match=cause):
        resamp.open(local(lines))


def test_text_in_a_metaimage_stays_text():
    pairs = {"site": "north = 3", "DimSize": "9", "a": "b\nElementDataFile = x", "empty": ""}
    image = Image(VALUES, "ZYX", None, {"description": "été", "pairs": pairs})
    with pytest.warns(ResampWarning, match="key/value fields"):
        image.write("out.mha")
    back = resamp.read("out.mha")
    assert (back.metadata.pairs, back.metadata.description) == ({"site": "north = 3"}, "été")
    assert sitk.ReadImage("out.mha").GetMetaData("site") == "north = 3"
    assert_array_equal(back.data, VALUES)


def test_a_data_file_is_not_taken_from_another_header():
    resamp.write("scan.nhdr", VALUES, compression="none")
    with pytest.raises(ResampError, match=r"holds the data of .*scan\.nhdr"):
        resamp.write("scan.mhd", VALUES + 1)
    resamp.write("LIST.mhd", VALUES)
    assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage("LIST.mhd")), VALUES)
    with pytest.raises(ResampError, match="takes % for a number"):
        resamp.write("50%d.mhd", VALUES)


@pytest.mark.parametrize("suffix", [".mgz", ".mgh"])
@pytest.mark.parametrize(
    "dtype", ["u1", "i2", pytest.param("u2", marks=needs("nibabel", "5.4")), "i4", "f4"]
)
@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 2), (120, 130, 41)])
def test_mgh_from_nibabel_and_back(noise, oblique, suffix, dtype, shape):
    theirs = nibabel.MGHImage(noise(shape, dtype), oblique)
    theirs.header["tr"], theirs.header["te"] = 2300, 2.5
    theirs.to_filename("in" + suffix)
    image = resamp.read("in" + suffix)
    assert_array_equal(image.data, theirs.dataobj.T, strict=True)
    assert_allclose(image.geometry.affine, oblique, atol=1e-5)
    image.write("out" + suffix)
    back = nibabel.load("out" + suffix)
    assert_array_equal(back.dataobj, theirs.dataobj)
    assert_allclose(back.affine, oblique, atol=1e-5)
    assert (back.header["tr"], back.header["te"]) == (2300, 2.5)
    image.write("out.nii")
    if len(shape) == 4:
        header = nibabel.load("out.nii").header
        assert (header["pixdim"][4], header.get_xyzt_units()) == (2300, ("mm", "msec"))


def test_freesurfers_tags_stay_and_its_colour_table_declares_labels():
    resamp.write("in.mgh", Image(VALUES, "ZYX"))
    tags = struct.pack(">iq", 3, 9) + b"mri_ca_l\0" + struct.pack(">i", 1) + b"the table"
    Path("in.mgh").write_bytes(Path("in.mgh").read_bytes() + tags)
    image = resamp.open("in.mgh")
    assert image.metadata.labels
    image.resize(scale=2).write("out.mgz")
    assert gzip.decompress(Path("out.mgz").read_bytes()).endswith(tags)
    with pytest.warns(ResampWarning, match="colour table"):
        image.write("out.nii")


def test_what_mgh_cannot_hold_or_does_not_say():
    with pytest.raises(ResampError, match="dtype='float32'"):
        resamp.write("out.mgz", VALUES.astype(float))
    resamp.write("in.mgh", Image(VALUES, "ZYX"))
    content = Path("in.mgh").read_bytes()
    with pytest.warns(ResampWarning, match="states no geometry"):
        image = resamp.open(content[:28] + bytes(2) + content[30:])
    assert nibabel.aff2axcodes(image.geometry.affine) == tuple("LIA")
    with pytest.raises(ResampError, match="FreeSurfer warp"):
        resamp.open(b"\0\0\3\1" + content[4:])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("origin", [(0, 0, 0), (2, 3, 1)])
@pytest.mark.parametrize("packed", ["", ".gz"])
def test_analyze_is_read_as_spm_does_with_a_warning(noise, order, origin, packed):
    header = nibabel.Spm2AnalyzeHeader(endianness=order)
    header.set_data_dtype("i2")
    header["origin"][:3] = origin
    volume = nibabel.Spm2AnalyzeImage(noise((4, 5, 6), "f4") * 100, None, header)
    volume.header.set_zooms((1, 2, 3))
    volume.to_filename("in.img" + packed)
    expected = nibabel.load("in.img" + packed)
    for name in ("in.hdr" + packed, "in.img" + packed):
        with pytest.warns(ResampWarning, match="which side is left.* LAS; check"):
            image = resamp.read(name)
        slope, intercept = image.scaling
        assert_allclose(image.data * slope + intercept, expected.get_fdata().T)
        assert_array_equal(image.geometry.affine, expected.affine)
    Path("in.mat").touch()
    unplaced = resamp.open("in.hdr" + packed)
    assert (unplaced.geometry.space, unplaced.geometry.spacing) == (None, (1, 2, 3))
    with pytest.warns(ResampWarning, match=r"directions.* by in\.mat"):
        unplaced.write("out.nrrd")
    os.remove("in.img" + packed)
    with pytest.raises(ResampError, match="only a header"):
        resamp.open("in.hdr" + packed)


def test_real_files(shared):
    for path in (shared / "files/metaimage").glob("*.mh?"):
        image, expected = resamp.read(path), sitk.ReadImage(path)
        assert_array_equal(image.data, sitk.GetArrayFromImage(expected), strict=True)
        affine = image.geometry.affine if image.geometry else np.eye(4)
        assert_allclose(FLIP @ affine if "Z" in image.axes else affine, itk_affine(expected))
    path = shared / "files/freesurfer/test.mgz"
    image, expected = resamp.read(path), nibabel.load(path)
    assert_array_equal(image.data, expected.get_fdata().T)
    assert_allclose(image.geometry.affine, expected.affine)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_qform_of_any_turn_as_in_nibabel(kind):
    generator = np.random.default_rng(4)
    turns = [np.linalg.qr(generator.normal(size=(3, 3)))[0] for _ in range(20)]
    turns += [np.eye(3)[generator.permutation(3)] for _ in range(20)]
    for turn in turns:
        affine = np.eye(4)
        affine[:3] = np.c_[turn * generator.choice([-2, -0.5, 1, 3], 3), [5, -6, 7]]
        theirs = kind(VALUES, None)
        theirs.set_qform(affine, 1)
        theirs.to_filename("in.nii")
        image = resamp.open("in.nii")
        assert_allclose(image.geometry.affine, affine, atol=1e-4)
        image.write("out.nii")
        assert_allclose(nibabel.load("out.nii").get_qform(), affine, atol=1e-4)
        assert type(nibabel.load("out.nii")) is kind


def test_bare_voxels_that_begin_as_gzip_does():
    values = np.array([[[0x1F, 0x8B, 8, 0]]], np.uint8)
    nibabel.Nifti1Pair(values.T, np.eye(4)).to_filename("in.img")
    assert_array_equal(resamp.read("in.hdr").data, values)
