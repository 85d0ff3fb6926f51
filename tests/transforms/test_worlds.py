"""Each transform is applied in its own tool's world, and other tools' files are refused by name."""

from itertools import product
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import resamp
from transforms.itk_files import perturbed


def assert_as_itk(shell, moving, reference, name, transform):
    shell(f"gridsample {moving} out.npy -f -r {reference} -t {name} --fill -3")
    images = (sitk.ReadImage(each) for each in (moving, reference))
    expected = sitk.GetArrayFromImage(sitk.Resample(*images, transform, sitk.sitkLinear, -3))
    assert (expected != -3).mean() > 0.05
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-4)


def two_forms(rng, name, codes, kind="moved", unit="mm"):
    qform = np.diag([1.5, 1, 2, 1])
    qform[:3, 3] = rng.uniform(-8, -6, 3)
    change = np.eye(4)
    change[:3, 3] = 1, 2, -1
    change[0, 0], change[0, 1] = (1.25 if kind == "scaled" else 1), 0.2 * (kind == "sheared")
    image = nibabel.Nifti1Image(rng.random((9, 12, 8), np.float32), None)
    image.set_qform(qform, codes[0])
    image.set_sform(change @ qform, codes[1])
    image.header.set_xyzt_units(unit)
    image.to_filename(name)


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (2, 1), (1, 4), (0, 2), (1, 0)])
@pytest.mark.parametrize("kind", ["moved", "scaled", "sheared"])
def test_itks_choice_of_form(shell, rng, codes, kind):
    if (codes[0], kind) == (0, "sheared"):
        codes = 2, 2  # ITK opens no file that has only a sheared form.
    two_forms(rng, "in.nii", codes, kind)
    two_forms(rng, "ref.nii", codes[::-1] if all(codes) else (1, 2), kind)
    shell("resize in.nii small.nii --scale 0.75")
    transform = perturbed(rng, sitk.AffineTransform(3), "t.tfm")
    for moving in ("in.nii", "small.nii"):
        assert_as_itk(shell, moving, "ref.nii", "t.tfm", transform)
    stepped = (
        resamp.open("in.nii")
        .resize(scale=0.75)
        .warp(reference="ref.nii", transforms="t.tfm", fill=-3)
    )
    np.testing.assert_allclose(stepped, np.load("out.npy"), atol=1e-4)


def test_without_a_transform_the_sform_rules(shell, rng):
    two_forms(rng, "in.nii", (1, 2))
    source = nibabel.load("in.nii")
    shell.nifti("ref.nii", np.zeros((8, 12, 9), np.uint8), source.get_sform())
    shell("gridsample in.nii out.npy -r ref.nii")
    np.testing.assert_allclose(np.load("out.npy"), source.get_fdata().T, atol=1e-5)


@pytest.mark.parametrize(("moving", "reference"), list(product(["um", "mm", "nii"], repeat=2)))
@pytest.mark.parametrize("name", ["t.tfm", "field.nrrd", "field.nii"])
def test_itk_reads_niftis_units_but_not_nrrds(shell, rng, moving, reference, name):
    def save(stem, kind):
        values = rng.random((6, 7, 8), np.float32)
        if kind == "nii":
            image = nibabel.Nifti1Image(values, np.diag([-500.0, -600, 700, 1]))
            image.header.set_xyzt_units("micron")
            image.to_filename(f"{stem}.nii")
            return f"{stem}.nii"
        space = {"space": "LPS"} if kind == "mm" else {"space dimension": 3}
        fields = {"space directions": np.diag([0.6, 0.5, 0.7]), "space units": [kind] * 3}
        nrrd.write(f"{stem}.nrrd", values, space | fields)
        return f"{stem}.nrrd"

    moving, reference = save("in", moving), save("ref", reference)
    if name == "t.tfm":
        transform = sitk.TranslationTransform(3, (0.37, -0.21, 0.44))
        sitk.WriteTransform(transform, name)
    else:
        field = sitk.GetImageFromArray(rng.normal(0, 0.3, (8, 7, 6, 3)), isVector=True)
        field.CopyInformation(sitk.ReadImage(reference))
        sitk.WriteImage(field, name)
        transform = sitk.DisplacementFieldTransform(field)
    assert_as_itk(shell, moving, reference, name, transform)


def test_a_calibration_that_itk_never_saw_is_refused(shell):
    shell.samples("cells.ome.tif")
    sitk.WriteTransform(sitk.TranslationTransform(3, (0.5, 0, 0)), "t.tfm")
    line = "gridsample cells.ome.tif out.ome.tif -f -r cells.ome.tif"
    shell.refuses(f"{line} -t t.tfm", "ITK does not read a TIFF's calibration", "NRRD")
    assert "warning" not in shell(line).stderr
    shell("convert cells.ome.tif cells.nrrd")
    shell("gridsample cells.nrrd out.nrrd -r cells.nrrd -t t.tfm")


@pytest.mark.parametrize("qform_code", [0, 1])
def test_fsl_counts_in_pixdim(shell, rng, qform_code):
    x = rng.random((4, 6, 8), np.float32)
    shell.nifti("ref.nii", x, np.diag([-2.0, 2, 2, 1]))
    image = nibabel.Nifti1Image(x.T, None)
    image.set_qform(np.diag([-2.0, 2, 2, 1]), qform_code)
    image.set_sform(np.diag([-2.5, 2.2, 1.8, 1]), 4)
    image.to_filename("in.nii")
    np.savetxt("shift.mat", [[1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    shell("gridsample in.nii out.npy -r ref.nii -t shift.mat")
    np.testing.assert_allclose(np.load("out.npy")[..., 1:], x[..., :-1], atol=1e-5)
    shell("resize in.nii half.nii --scale 0.5")
    assert nibabel.load("half.nii").header.get_zooms() == (4, 4, 4)


def test_a_ras_field_means_the_same_as_a_nrrd(shell, rng):
    shell.nifti("in.nii", rng.random((5, 6, 7), np.float32))
    shell.nifti("field.nii", rng.normal(size=(3, 1, 5, 6, 7)).astype(np.float32), intent=1006)
    assert "components are converted" in shell("resize field.nii field.nrrd --scale 1").stderr
    shell("resize field.nrrd back.nii --scale 1")
    expected = sitk.GetArrayFromImage(sitk.ReadImage("field.nii"))
    shell("gridsample in.nii expected.nii -r in.nii -t field.nii")
    for name in ("field.nrrd", "back.nii"):
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(name)), expected)
        shell(f"gridsample in.nii out.nii -f -r in.nii -t {name}")
        shell("compare out.nii expected.nii --atol 1e-6")


ROWS = "1 0 0 2\n0 0 1 0\n0 -1 0 0\n0 0 0 1\n"


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("FreeSurfer", f"bert\n2.000000\n2.000000\n0.150000\n{ROWS}round\n"),
        ("FreeSurfer", f"type = 0\nnxforms = 1\n1 4 4\n{ROWS}"),
        ("AFNI", "# 3dvolreg matrices (DICOM-to-DICOM, row-by-row):\n1 0 0 0 0 1 0 0 0 0 1 0\n"),
        ("MRtrix", f"# command_history: mrregister a b\n{ROWS}"),
        ("MINC", "MNI Transform File\nLinear_Transform =\n1 0 0 0\n0 1 0 0\n0 0 1 0;\n"),
        ("elastix", '(Transform "AffineTransform")\n(TransformParameters 1 0 0 1 0 0)\n'),
        ("BrainVoyager", f"FileVersion: 5\n\nDataFormat: Matrix\n\n{ROWS}"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_other_tools_matrices_are_refused_by_name(shell, tool, text, ending):
    shell.nifti("in.nii", np.ones((3, 3, 3), np.uint8))
    Path("matrix").write_text(text, newline=ending)
    shell.refuses("gridsample in.nii out.nii -r in.nii -t matrix", tool)
    shell.refuses("gridsample in.nii out.nii --theta matrix", tool)


@pytest.mark.parametrize(
    ("tool", "code", "name"),
    [("FNIRT", 2007, ""), ("NiftyReg", 1007, "NREG_TRANS"), ("SPM", 1007, "Mapping")],
)
def test_other_tools_fields_are_refused_by_name(shell, tool, code, name):
    shell.nifti("in.nii", np.ones((4, 4, 4), np.uint8))
    field = nibabel.Nifti1Image(np.zeros((4, 4, 4, 1, 3), np.float32), np.eye(4))
    field.header["intent_code"], field.header["intent_name"] = code, name
    field.to_filename("field.nii")
    for flags in ("-r in.nii -t", "--flow", "--grid"):
        shell.refuses(f"gridsample in.nii out.nii {flags} field.nii", tool)


@pytest.mark.parametrize(
    ("intent", "side", "is_refused"), [(1007, 2, True), (1007, 1, False), (0, 2, False)]
)
def test_a_field_in_millimetres_is_no_flow(shell, intent, side, is_refused):
    shell.nifti("in.nii", np.ones((4, 4, 4), np.uint8))
    affine = np.diag([-side, -side, side, 1.0])
    shell.nifti("field.nii", np.zeros((3, 1, 4, 4, 4), np.float32), affine, intent=intent)
    said = shell("gridsample in.nii out.nii --flow field.nii", status=2 * is_refused).stderr
    assert ("physical space" in said) == is_refused
    shell("gridsample in.nii out.nii -f -r in.nii" + " -t field.nii" * is_refused)


def test_two_map_projections_do_not_mix(shell):
    def save(name, *keys, doubles=(0.0,)):
        directory = (1, 1, 0, len(keys), *np.ravel(keys).tolist())
        tags = [(33550, 12, 3, (30, 30, 0)), (33922, 12, 6, (0, 0, 0, 5e5, 5e6, 0))]
        tags += [(34735, 3, len(directory), directory), (34736, 12, len(doubles), doubles)]
        tifffile.imwrite(name, np.ones((4, 4), np.float32), extratags=tags, metadata=None)

    save("32.tif", (3072, 0, 1, 32632))
    save("wordy.tif", (2048, 0, 1, 4326), (3072, 0, 1, 32632), (3076, 0, 1, 9001))
    save("33.tif", (3072, 0, 1, 32633))
    save("degrees.tif", (2048, 0, 1, 4326))
    for meridian in (9, 15):
        save(f"own{meridian}.tif", (3072, 0, 1, 32767), (3080, 34736, 1, 0), doubles=(meridian,))
    shell.refuses("gridsample 32.tif out.tif -r 33.tif", "EPSG:32632", "EPSG:32633")
    shell.refuses("gridsample wordy.tif out.tif -r degrees.tif", "EPSG:32632", "EPSG:4326")
    shell.refuses("gridsample own9.tif out.tif -r own15.tif", "map projections", "-t identity")
    shell("gridsample own9.tif out.tif -r own15.tif -t identity")
    for moving, reference in [
        ("32", "wordy.tif"),
        ("own9", "own9.tif"),
    ]:
        assert "warning" not in shell(f"gridsample {moving}.tif out.tif -f -r {reference}").stderr
