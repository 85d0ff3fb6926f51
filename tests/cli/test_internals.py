"""What lies under the commands and no output shows: plans, the bar, percentiles, transforms."""

import dataclasses
import io
import pickle
import sys
import time

import numpy as np
import pytest
import SimpleITK as sitk

import resamp
from resamp.core import settings
from resamp.core.regions import split, whole
from resamp.transforms import vectors
from resamp.transforms.files import read_transforms
from resamp_cli import console
from transforms.itk_files import oblique, perturbed, random_field


def test_images_of_one_kind_share_their_kernels():
    plans = [resamp.Image(np.zeros((n, 9)), "YX").resize("4x3").data.plan for n in (7, 8)]
    assert plans[0].resizer is plans[1].resizer


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_appears_on_a_terminal_and_is_erased(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    console.reset()
    with console.progress("quick"):
        settings.report_progress(1, 2)
    monkeypatch.setattr(console, "BAR_DELAY", 0)
    with console.progress("slow"):
        settings.report_progress(1, 2)
        deadline = time.monotonic() + (20 if is_terminal else 0.05)
        while "50%" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    drawn = screen.getvalue()
    assert "quick" not in drawn
    assert ("50%" in drawn and drawn.endswith(console.ERASE_LINE)) if is_terminal else not drawn


def euler_zyx():
    transform = sitk.Euler3DTransform()
    transform.SetComputeZYX(True)
    return transform


@pytest.mark.parametrize("suffix", ["tfm", "mat"])
@pytest.mark.parametrize(
    "make",
    [
        sitk.Euler2DTransform,
        sitk.Euler3DTransform,
        euler_zyx,
        sitk.VersorTransform,
        sitk.VersorRigid3DTransform,
        sitk.Similarity2DTransform,
        sitk.Similarity3DTransform,
        lambda: sitk.TranslationTransform(2),
        lambda: sitk.ScaleTransform(3),
        lambda: sitk.Transform(3, sitk.sitkIdentity),
        lambda: sitk.Transform(3, sitk.sitkQuaternionRigid),
    ],
)
def test_itk_classes(tmp_path, rng, make, suffix):
    path = str(tmp_path / f"transform.{suffix}")
    theirs = perturbed(rng, make(), path)
    for point in rng.normal(0, 50, (4, theirs.GetDimension())):
        ours = read_transforms(path)[0].matrix @ [*point, 1]
        np.testing.assert_allclose(ours[:-1], theirs.TransformPoint(point), atol=1e-9)


def test_a_composite_of_one_transform_is_that_transform(tmp_path):
    path = str(tmp_path / "composite.tfm")
    sitk.WriteTransform(sitk.CompositeTransform([sitk.TranslationTransform(2, (3, 4))]), path)
    assert read_transforms(path)[0].matrix.tolist() == [[1, 0, 3], [0, 1, 4], [0, 0, 1]]


def test_a_field_on_the_references_grid_is_read_not_interpolated(shell, rng):
    oblique(rng, rng.random((9, 10, 11), np.float32), "in.nii")
    oblique(rng, rng.normal(size=(6, 7, 8, 3)).astype(np.float32), "field.nii", is_vector=True)
    perturbed(rng, sitk.AffineTransform(3), "a.tfm")
    direct, general = (
        resamp.read("in.nii").warp(reference="field.nii", transforms=chain).data
        for chain in (["field.nii"], ["field.nii", "a.tfm", "[a.tfm,1]"])
    )
    [step] = general.plan.points.displacements
    assert direct.plan.points.displacements[0].taps == 1
    general.plan.points.displacements = (dataclasses.replace(step, taps=2),)
    np.testing.assert_allclose(np.asarray(direct), np.asarray(general), atol=1e-6)


@pytest.mark.parametrize("name", ["field.nii", "field.nii.gz", "field.nrrd"])
def test_a_field_too_large_to_hold_gives_the_same_bits(shell, rng, monkeypatch, name):
    oblique(rng, rng.random((9, 10, 11), np.float32), "in.nii")
    oblique(rng, np.zeros((12, 9, 10), np.uint8), "ref.nii")
    random_field(rng, 3, name)
    data = resamp.read("in.nii").warp(reference="ref.nii", transforms=[name]).data
    expected = np.asarray(data)
    monkeypatch.setattr(vectors.ArrayCache, "memory_limit", staticmethod(lambda data: 0))
    data = pickle.loads(pickle.dumps(data))
    for region in split(whole(data.shape), (5, 4, 3)):
        np.testing.assert_array_equal(data.read(region), expected[region])
    assert not isinstance(data.plan.points.displacements[0].vectors.stored.get(), np.ndarray)
