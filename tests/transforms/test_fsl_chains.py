"""An FSL transform means something only between its own two images."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from fsl.data.image import Image as FslImage
from fsl.transform import flirt
from scipy import ndimage
from scipy.spatial.transform import Rotation

LPS = np.diag([-1.0, -1, 1, 1])


def near_identity(rng):
    return np.eye(4) + np.vstack([rng.normal(0, 0.03, (3, 4)) * [1, 1, 1, 20], np.zeros(4)])


@pytest.fixture(params=range(3))
def images(shell, request):
    """Three grids about one centre, each with its own handedness, size and voxels."""
    rng = np.random.default_rng(request.param)
    for name, side in (("epi", 24), ("t1", 15), ("mni", 6)):
        shape, affine = side + rng.integers(0, 4, 3), np.eye(4)
        steps = rng.uniform(1.5, 2.5, 3) * [rng.choice([-1, 1]), 1, 1]
        affine[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix() * steps
        affine[:3, 3] = -affine[:3, :3] @ shape / 2
        shell.nifti(f"{name}.nii", rng.random(shape[::-1], np.float32), affine)


def save_flirt(name, world, source, target):
    """``world`` takes a point of the target to the source, as a resampling does."""
    pair = FslImage(f"{source}.nii"), FslImage(f"{target}.nii")
    np.savetxt(name, flirt.toFlirt(np.linalg.inv(world), *pair, "world", "world"))


def save_itk(name, world):
    matrix = LPS @ world @ LPS
    transform = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    sitk.WriteTransform(transform, name)


def assert_sampled(shell, transforms, world):
    shell("gridsample epi.nii out.nii -f -r mni.nii", *(f"-t{each}" for each in transforms))
    epi, mni = nibabel.load("epi.nii"), nibabel.load("mni.nii")
    matrix = np.linalg.inv(epi.affine) @ world @ mni.affine
    expected = ndimage.affine_transform(epi.get_fdata(), matrix, output_shape=mni.shape, order=1)
    np.testing.assert_allclose(nibabel.load("out.nii").get_fdata(), expected, atol=1e-4)


def test_flirt_and_then_ants(shell, images, rng):
    to_epi, to_t1 = near_identity(rng), near_identity(rng)
    save_flirt("epi.mat", to_epi, "epi", "t1")
    save_flirt("back.mat", np.linalg.inv(to_epi), "t1", "epi")
    save_itk("ants.tfm", to_t1)
    shell.refuses("gridsample epi.nii out.nii -r mni.nii -t ants.tfm -t epi.mat", "ref=")
    for named in (
        "[epi.mat,ref=t1.nii]",
        "[epi.mat,in=epi.nii,ref=t1.nii]",
        "[back.mat,1,in=t1.nii,ref=epi.nii]",
    ):
        assert_sampled(shell, ["ants.tfm", named], to_epi @ to_t1)


def test_ants_and_then_flirt(shell, images, rng):
    to_epi, to_t1 = near_identity(rng), near_identity(rng)
    save_itk("ants.tfm", to_epi)
    save_flirt("t1.mat", to_t1, "t1", "mni")
    shell.refuses("gridsample epi.nii out.nii -r mni.nii -t t1.mat -t ants.tfm", "in=")
    assert_sampled(shell, ["[t1.mat,in=t1.nii]", "ants.tfm"], to_epi @ to_t1)


def test_neighbouring_flirt_matrices_need_no_image_between_them(shell, images, rng):
    to_epi, to_t1 = near_identity(rng), near_identity(rng)
    save_flirt("epi.mat", to_epi, "epi", "t1")
    save_flirt("t1.mat", to_t1, "t1", "mni")
    assert_sampled(shell, ["t1.mat", "epi.mat"], to_epi @ to_t1)
