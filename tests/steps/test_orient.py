"""--orient moves voxels, and nothing in the patient."""

import itertools

import nibabel
import numpy as np
import pytest
from nibabel import orientations
from scipy.spatial.transform import Rotation

import resamp
from versions import needs

CODES = [
    "".join(letters)
    for pairs in itertools.permutations(["RL", "AP", "SI"])
    for letters in itertools.product(*pairs)
]


def oblique(seed):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=seed).as_matrix() * (1, 2, 3.5)
    affine[:3, 3] = 10, -20, 5
    return affine


def by_nibabel(name, code):
    image = nibabel.load(name)
    start = orientations.io_orientation(image.affine)
    return image.as_reoriented(orientations.ornt_transform(start, orientations.axcodes2ornt(code)))


@pytest.mark.parametrize(("seed", "code"), list(enumerate(CODES)))
@needs("nibabel", "5.4")  # it labels the strongest axis first
def test_as_nibabel(shell, rng, seed, code):
    shape = (2, 4, 5, 6)[seed % 2 :]
    image = nibabel.Nifti1Image(rng.integers(0, 999, shape, np.int16).T, oblique(seed))
    image.set_qform(image.affine, "scanner")
    image.to_filename("in.nii")
    shell(f"convert in.nii out.nii --orient {code}")
    found, expected = nibabel.load("out.nii"), by_nibabel("in.nii", code)
    np.testing.assert_array_equal(found.dataobj, expected.dataobj, strict=True)
    for affine in (found.affine, found.get_qform()):
        np.testing.assert_allclose(affine, expected.affine, atol=2e-3)


@pytest.mark.parametrize("code", ["ras", "RAS+", " Ras"])
def test_spellings(shell, code):
    shell.nifti("in.nii", np.zeros((2, 3, 4), np.uint8), oblique(1))
    shell("convert in.nii out.nii --orient", code)
    assert nibabel.aff2axcodes(nibabel.load("out.nii").affine) == tuple("RAS")


def test_the_crop_and_the_sizes_are_along_the_new_axes(shell, rng):
    shell.nifti("in.nii", rng.random((8, 10, 12), np.float32), oblique(3))
    shell("convert in.nii turned.nii --orient PIL")
    steps = "--crop x=1:7,z=2: --spacing 1x1.5x2 --extent 9x9x9"
    shell(f"resize turned.nii expected.nii {steps}")
    shell(f"resize in.nii out.nii --orient PIL {steps}")
    found, expected = map(nibabel.load, ("out.nii", "expected.nii"))
    np.testing.assert_array_equal(found.dataobj, expected.dataobj)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)


def test_one_slice_can_stand_on_its_edge(shell):
    shell.nifti("in.nii", np.arange(12, dtype=np.int16).reshape(1, 3, 4))
    shell("convert in.nii out.nii --orient SLA")
    found, expected = nibabel.load("out.nii"), by_nibabel("in.nii", "SLA")
    np.testing.assert_array_equal(found.dataobj, expected.dataobj, strict=True)
    np.testing.assert_allclose(found.affine, expected.affine)


@pytest.mark.parametrize("order", range(1, 7))
@pytest.mark.parametrize(("code", "axis", "is_flipped"), [("SRA", 0, False), ("LIA", 1, True)])
def test_each_slice_keeps_its_time(shell, order, code, axis, is_flipped):
    image = nibabel.Nifti1Image(np.zeros((4, 5, 8, 2), np.int16), np.eye(4))
    image.header.set_dim_info(freq=0, phase=1, slice=2)
    for key, value in {"code": order, "start": 1, "end": 4, "duration": 0.5}.items():
        image.header[f"slice_{key}"] = value
    image.to_filename("in.nii")
    shell(f"convert in.nii out.nii --orient {code}")
    header = nibabel.load("out.nii").header
    assert header.get_dim_info() == by_nibabel("in.nii", code).header.get_dim_info()
    assert header.get_dim_info()[2] == axis
    assert header.get_slice_times() == image.header.get_slice_times()[:: -1 if is_flipped else 1]


def test_the_conformed_volume_of_freesurfer(shell):
    shell.samples("brain.nii.gz")
    shell("resize brain.nii.gz out.mgz --orient LIA --spacing 4 --extent 64x64x64")
    source, found = nibabel.load("brain.nii.gz"), nibabel.load("out.mgz")
    assert found.shape == (64, 64, 64) and nibabel.aff2axcodes(found.affine) == tuple("LIA")
    np.testing.assert_allclose(found.header.get_zooms(), 4, rtol=1e-6)

    def centre_of_mass(image):
        values = image.get_fdata()
        index = [(grid * values).sum() / values.sum() for grid in np.indices(values.shape)]
        return nibabel.affines.apply_affine(image.affine, index)

    np.testing.assert_allclose(centre_of_mass(found), centre_of_mass(source), atol=0.1)


def test_gradients_keep_their_directions_in_the_patient(shell):
    import nrrd

    header = {
        "space": "right-anterior-superior",
        "kinds": ["domain", "domain", "domain", "list"],
        "space directions": [[2, 0, 0], [0, 2, 0], [0, 0, 3], [np.nan] * 3],
        "space origin": [0, 0, 0],
        "measurement frame": [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
        "modality": "DWMRI",
        "DWMRI_b-value": "1000",
        "DWMRI_gradient_0000": "0 0 0",
        "DWMRI_gradient_0001": "0.6 0.8 0",
    }
    nrrd.write("in.nrrd", np.zeros((3, 4, 5, 2), np.int16), header)
    shell("convert in.nrrd out.nrrd --orient SLP")
    found = nrrd.read_header("out.nrrd")
    gradient = np.array(found["DWMRI_gradient_0001"].split(), float) @ found["measurement frame"]
    to_ras = [-1, -1, 1] if found["space"].startswith("left") else 1
    np.testing.assert_allclose(gradient * to_ras, [-0.8, 0.6, 0])


def test_refusals(shell):
    shell.samples("brain.nii.gz", "cells.ome.tif")
    for code in ("RAR", "RA", "XYZ", "RASS"):
        shell.refuses(f"convert brain.nii.gz out.nii --orient {code}", "--orient", "LPS")
    shell.refuses("convert cells.ome.tif out.tif --orient RAS", "patient")
    with pytest.raises(resamp.ResampError, match="patient"):
        resamp.Image(np.zeros((2, 2, 2)), "ZYX").convert(orient="RAS")
