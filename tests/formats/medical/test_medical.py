"""NIfTI and NRRD, against nibabel, pynrrd and SimpleITK."""

import bz2
import gzip
import itertools
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning

# Takes an index of the halved grid to the full one.
HALF = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])


def itk_affine(path):
    """In RAS."""
    image, affine = sitk.ReadImage(path), np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return np.diag([-1, -1, 1, 1]) @ affine


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_keeps_its_header(halve, noise, oblique, kind, order, suffix):
    values = noise((6, 4, 8, 3), np.int16)
    source = kind(values, None, kind.header_class(endianness=order), dtype=np.int16)
    scanner = np.diag([0.5, 0.75, 2, 1])
    source.set_qform(scanner, 1)
    source.set_sform(oblique, 4)
    header = source.header
    header.set_xyzt_units("micron", "msec")
    header["pixdim"][4], header["descrip"] = 750, b"a scan"
    header.set_intent("t test", (12,), "tmap")
    header.set_slope_inter(0.25, -1024)
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept as it is"))
    nibabel.save(source, "in" + suffix)
    image = resamp.read("in" + suffix)
    assert (image.axes, image.scaling, image.data.dtype) == ("TZYX", (0.25, -1024), np.int16)
    np.testing.assert_array_equal(image.data, values.T)

    assert "warning" not in halve("in" + suffix, "out" + suffix)
    result = nibabel.load("out" + suffix)
    header = result.header
    assert type(result) is kind
    assert (result.shape, result.get_data_dtype()) == ((3, 2, 4, 3), np.int16)
    means = values.reshape(3, 2, 2, 2, 4, 2, 3).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(result.get_fdata(), means * 0.25 - 1024, atol=0.13)
    np.testing.assert_allclose(header.get_sform(), oblique @ HALF, atol=1e-5)
    np.testing.assert_allclose(header.get_qform(), scanner @ HALF, atol=1e-5)
    assert (header["qform_code"], header["sform_code"]) == (1, 4)
    assert (header.get_xyzt_units(), header["pixdim"][4]) == (("micron", "msec"), 750)
    assert (header["descrip"], header.get_intent()) == (b"a scan", ("t test", (12,), "tmap"))
    assert header.extensions[0].get_content() == b"kept as it is"


def test_label_3_stays_3(command):
    source = nibabel.Nifti1Image(np.arange(64, dtype=np.float32).reshape(4, 4, 4) % 4, np.eye(4))
    nibabel.save(source, "in.nii")
    command("resize", "in.nii", "out.nii", "--scale", 2, "--mode", "nearest", "--dtype", "int16")
    assert np.unique(nibabel.load("out.nii").get_fdata()).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["out.npy", "out.nrrd", "out.tif", "out.ome.tif"])
def test_formats_without_a_slope_get_real_values(name):
    image = Image(np.full((2, 5, 6), 10, np.int16), "ZYX", metadata={"scaling": (0.5, -1024)})
    with pytest.warns(ResampWarning, match="real values are stored, as float32"):
        resamp.write(name, image)
    result = resamp.read(name)
    assert (result.scaling, np.unique(result.data).tolist()) == ((1, 0), [-1019])


def test_only_the_forms_that_were_set_are_written(halve, noise, oblique):
    for qform, sform in [(1, 0), (0, 2), (0, 0)]:
        source = nibabel.Nifti1Image(noise((4, 6, 8)), None)
        source.set_qform(oblique, qform)
        source.set_sform(oblique, sform)
        nibabel.save(source, "in.nii")
        halve("in.nii", "out.nii", "-f")
        result = nibabel.load("out.nii")
        assert (result.header["qform_code"], result.header["sform_code"]) == (qform, sform)
        np.testing.assert_allclose(result.affine, nibabel.load("in.nii").affine @ HALF, atol=1e-5)


def test_shear_is_kept_in_the_sform_alone(noise, oblique):
    oblique[0, 1] += 0.4
    with pytest.warns(resamp.ResampWarning, match="sheared.*upright"):
        resamp.write("out.nii", Image(noise((2, 3, 4)), "ZYX", Geometry(oblique, "mm", "RAS")))
    result = nibabel.load("out.nii")
    assert result.header["qform_code"] == 0
    np.testing.assert_allclose(result.affine, oblique, atol=1e-6)


def test_rgb_voxels(noise):
    values = noise((3, 4, 5, 3))
    resamp.write("out.nii.gz", Image(values, "ZYXS"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage("out.nii.gz")), values)
    assert nibabel.load("out.nii.gz").get_data_dtype().names == ("R", "G", "B")
    np.testing.assert_array_equal(resamp.read("out.nii.gz").data, values)


def test_a_long_axis_needs_nifti_2(noise):
    resamp.write("out.nii", Image(noise((1, 2, 40000)), "ZYX"))
    result = nibabel.load("out.nii")
    assert (type(result), result.shape) == (nibabel.Nifti2Image, (40000, 2, 1))


def test_a_header_and_image_pair(noise):
    values = noise((4, 5, 6), np.int16)
    nibabel.save(nibabel.Nifti1Pair(values, np.eye(4)), "in.hdr")
    np.testing.assert_array_equal(resamp.read("in.hdr").data, values.T)


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.product([".nii.gz", ".nrrd", ".nhdr"], repeat=2))
)
@pytest.mark.parametrize("components", [1, 3])
def test_itk_finds_the_same_voxels_in_the_same_place(
    halve, noise, oblique, source, target, components
):
    values = noise((4, 6, 8, components), np.float32).squeeze()
    image = sitk.GetImageFromArray(values, isVector=components > 1)
    lps = np.diag([-1, -1, 1, 1]) @ oblique
    image.SetSpacing([0.5, 0.75, 2])
    image.SetDirection((lps[:3, :3] / image.GetSpacing()).ravel())
    image.SetOrigin(lps[:3, 3])
    sitk.WriteImage(image, "in" + source)
    np.testing.assert_allclose(resamp.read("in" + source).geometry.affine, oblique, atol=1e-5)
    halve("in" + source, "out" + target)
    np.testing.assert_allclose(itk_affine("out" + target), oblique @ HALF, atol=1e-5)
    means = values.reshape(2, 2, 3, 2, 4, 2, -1).mean(axis=(1, 3, 5)).squeeze()
    result = sitk.GetArrayFromImage(sitk.ReadImage("out" + target))
    np.testing.assert_allclose(result, means, atol=1e-5)


@pytest.mark.parametrize(
    ("space", "signs"),
    [("RAS", [1, 1, 1]), ("left-anterior-superior", [-1, 1, 1]), ("LPS", [-1, -1, 1])],
)
def test_a_nrrd_keeps_its_own_frame(halve, noise, oblique, space, signs):
    own = np.diag([*signs, 1]) @ oblique
    fields = {"space": space, "space directions": own[:3, :3].T, "space origin": own[:3, 3]}
    nrrd.write("in.nrrd", noise((4, 6, 8)), fields)
    halve("in.nrrd", "out.nrrd")
    halve("in.nrrd", "out.nii")
    np.testing.assert_allclose(nrrd.read_header("out.nrrd")["space origin"], (own @ HALF)[:3, 3])
    np.testing.assert_allclose(itk_affine("out.nrrd"), oblique @ HALF, atol=1e-9)
    np.testing.assert_allclose(nibabel.load("out.nii").affine, oblique @ HALF, atol=1e-5)


def test_ome_tiff_keeps_spacing_and_origin_but_not_direction(noise, oblique):
    image = Image(noise((3, 4, 5), np.int16), "ZYX", Geometry(oblique, "mm", "RAS"))
    with pytest.warns(ResampWarning, match="carry the orientation in space$"):
        resamp.write("out.ome.tif", image)
    resamp.write("back.nii", resamp.read("out.ome.tif"))
    result = nibabel.load("back.nii")
    assert (result.header.get_zooms(), result.header.get_xyzt_units()[0]) == ((0.5, 0.75, 2), "mm")
    assert result.affine[:3, 3].tolist() == [10, -20, 30]


def test_time_passes_through_nrrd(noise, oblique):
    timing = {"time_step": 2.5, "time_unit": "s"}
    image = Image(noise((5, 2, 3, 4)), "TZYX", Geometry(oblique, "mm", "RAS"), timing)
    resamp.write("out.nrrd", image)
    np.testing.assert_allclose(itk_affine("out.nrrd"), oblique, atol=1e-9)
    resamp.write("back.nii", resamp.read("out.nrrd"))
    result = nibabel.load("back.nii")
    assert result.header.get_zooms() == (0.5, 0.75, 2, 2.5)
    np.testing.assert_array_equal(result.dataobj, image.data.T)


def test_itks_4d_nrrd_stays_4d(halve, noise):
    image = sitk.GetImageFromArray(noise((3, 4, 6, 8)), isVector=False)
    image.SetSpacing([1, 2, 3, 4])
    image.SetOrigin([5, 6, 7, 8])
    sitk.WriteImage(image, "in.nrrd")
    halve("in.nrrd", "out.nrrd")
    result = sitk.ReadImage("out.nrrd")
    assert (result.GetSize(), result.GetSpacing()) == ((4, 3, 2, 3), (2, 4, 6, 4))
    assert result.GetOrigin() == (5.5, 7, 8.5, 8)


def test_a_picture_in_nrrd_opens_in_itk(noise):
    geometry = Geometry(np.diag([0.5, 2, 1, 1]), "mm")
    resamp.write("out.nrrd", Image(noise((4, 5, 3)), "YXS", geometry))
    image = sitk.ReadImage("out.nrrd")
    assert (image.GetSpacing(), image.GetNumberOfComponentsPerPixel()) == ((0.5, 2), 3)


@pytest.mark.parametrize("position", [0, 3])
def test_a_list_axis_is_left_alone(halve, noise, position):
    shape, kinds, directions = [4, 6, 8], ["domain"] * 3, list(np.eye(3))
    for values, entry in ((shape, 7), (kinds, "list"), (directions, np.full(3, np.nan))):
        values.insert(position, entry)
    fields = {"space": "LPS", "kinds": kinds, "space directions": np.array(directions)}
    fields |= {"measurement frame": np.eye(3)[::-1], "DWMRI_b-value": "1000"}
    nrrd.write("in.nrrd", noise(shape), fields)
    halve("in.nrrd", "out.nrrd")
    header = nrrd.read_header("out.nrrd")
    assert header["sizes"].tolist() == [7 if n == 7 else n // 2 for n in shape]
    assert (header["kinds"], header["DWMRI_b-value"]) == (kinds, "1000")
    np.testing.assert_array_equal(header["measurement frame"], np.eye(3)[::-1])
    assert "key/value fields and the measurement frame" in halve("in.nrrd", "out.nii")
    assert nibabel.load("out.nii").shape == (2, 3, 4, 7)


VALUES = np.arange(-6000, 6000, 1000).reshape(2, 2, 3).astype(">i2")
START = "NRRD0004\ntype: short\ndimension: 3\nsizes: 3 2 2\nendian: big\n"


@pytest.mark.parametrize(
    ("lines", "body"),
    [
        ("encoding: raw", VALUES.tobytes()),
        ("encoding: gz", gzip.compress(VALUES.tobytes())),
        ("encoding: gzip", gzip.compress(VALUES[0].tobytes()) + gzip.compress(VALUES[1].tobytes())),
        ("encoding: bz2", bz2.compress(VALUES.tobytes())),
        ("encoding: hex", VALUES.tobytes().hex("\n", 8).encode()),
        ("encoding: ASCII", " ".join(map(str, VALUES.ravel())).encode()),
        ("Encoding: RAW\nlineskip: 2\nbyte skip: 3", b"a\nb\nxyz" + VALUES.tobytes()),
        ("encoding: raw\nbyte skip: -1", b"another format's header" + VALUES.tobytes()),
        ("encoding: gzip\nbyte skip: 2", gzip.compress(b"xy" + VALUES.tobytes())),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_encoding_attached_and_detached(lines, body, newline):
    Path("in.nrrd").write_bytes(f"{START}{lines}\n\n".replace("\n", newline).encode() + body)
    Path("in.nhdr").write_bytes(
        f"{START}{lines}\ndata file: é b.raw".replace("\n", newline).encode()
    )
    Path("é b.raw").write_bytes(body)
    for name in ("in.nrrd", "in.nhdr"):
        np.testing.assert_array_equal(resamp.read(name).data, VALUES)


@pytest.mark.parametrize("files", ["z%02d.raw 0 1 1", "LIST\nz00.raw\nz01.raw"])
def test_data_in_several_files(files):
    Path("in.nhdr").write_text(f"{START}encoding: raw\ndata file: {files}\n")
    Path("z00.raw").write_bytes(VALUES[0].tobytes())
    with pytest.raises(ResampError, match=r"'z01\.raw' is missing"):
        resamp.read("in.nhdr")
    Path("z01.raw").write_bytes(VALUES[1].tobytes())
    np.testing.assert_array_equal(resamp.read("in.nhdr").data, VALUES)


@pytest.mark.parametrize("compression", ["none", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("name", ["out.nrrd", "out.nhdr"])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f4", "f8"])
def test_pynrrd_reads_every_encoding(noise, compression, name, dtype):
    values = noise((5, 6, 7), dtype)
    resamp.write(name, values, compression=compression)
    np.testing.assert_array_equal(nrrd.read(name, index_order="C")[0], values)
    np.testing.assert_array_equal(resamp.read(name).data, values)


def test_a_detached_data_file_is_not_overwritten_unasked(noise):
    Path("out.raw.gz").write_text("precious")
    with pytest.raises(ResampError, match=r"out\.raw\.gz exists"):
        resamp.write("out.nhdr", noise((5, 5)), overwrite=False)


def test_text_cannot_add_a_field(noise):
    pairs = {"note": "Zürich\ndata file: /etc/passwd\\n", "#odd\nkey": "a:=b"}
    metadata = {"pairs": pairs, "description": "one\nencoding: hex"}
    resamp.write("out.nrrd", Image(noise((5, 5)), "YX", metadata=metadata))
    assert "data file" not in nrrd.read_header("out.nrrd")
    result = resamp.read("out.nrrd").metadata
    assert list(result["pairs"].values()) == list(pairs.values())
    assert result["description"] == "one encoding: hex"


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.nhdr"])
def test_slicer_fields_are_true_of_the_new_grid(halve, name):
    labels = np.zeros((2, 8, 12, 16), np.uint8)  # Layer, x, y, z.
    labels[0, 2:6, 4:8, 0:16], labels[0, 6:8, 0:2, 2:4], labels[1, 0:4, 10:12, 8:12] = 1, 2, 1
    fields = {"space": "LPS", "kinds": ["list", *["domain"] * 3], "space origin": [1, 2, 3]}
    fields["space directions"] = np.vstack([np.full(3, np.nan), np.eye(3)])
    for number, (layer, label) in enumerate([(0, 1), (0, 2), (1, 1), (1, 5)]):
        own = {"ID": number, "Layer": layer, "LabelValue": label, "Extent": "0 7 0 11 0 15"}
        fields |= {f"Segment{number}_{key}": str(value) for key, value in own.items()}
    fields["Segmentation_ReferenceImageExtentOffset"] = "3 4 5"
    fields["Segmentation_ConversionParameters"] = "A|1|a\\nb&Reference image geometry|1;0;|Text&"
    nrrd.write("in.seg.nrrd", labels, fields)
    halve("in.seg.nrrd", name, "--mode", "label")
    values, header = nrrd.read(name)
    np.testing.assert_array_equal(values, labels[:, ::2, ::2, ::2])
    extents = [header[f"Segment{number}_Extent"] for number in range(4)]
    assert extents == ["1 2 2 3 0 7", "3 3 0 0 1 1", "0 1 5 5 4 5", "0 -1 0 -1 0 -1"]
    assert header["Segmentation_ReferenceImageExtentOffset"] == "0 0 0"
    assert header["Segmentation_ConversionParameters"] == (
        "A|1|a\\nb&Reference image geometry|"
        "-2;0;0;-1.5;0;-2;0;-2.5;0;0;2;3.5;0;0;0;1;0;3;0;5;0;7;|Text&"
    )
