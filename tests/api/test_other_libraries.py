"""xarray, nibabel and SimpleITK objects, against what those libraries say of them."""

import itertools
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning

pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")


def random_affine(rng):
    affine = np.eye(4)
    signs = rng.choice([-1, 1], 3)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 3, 3) * signs
    affine[:3, 3] = rng.uniform(-100, 100, 3)
    return affine


def random_sitk(rng, rank=3, components=()):
    values = rng.normal(size=(*rng.integers(8, 14, rank), *components)).astype(np.float32)
    image = sitk.GetImageFromArray(values, isVector=bool(components))
    image.SetSpacing(rng.uniform(0.8, 1.5, rank))
    image.SetOrigin(rng.uniform(-2, 2, rank))
    turn = np.eye(rank)
    turn[:2, :2] = Rotation.from_euler("z", rng.uniform(-0.3, 0.3)).as_matrix()[:2, :2]
    image.SetDirection(turn.ravel())
    return image


def assert_same_sitk(found, expected, atol=0):
    assert_allclose(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected), atol=atol)
    assert found.GetPixelID() == expected.GetPixelID()
    for getter in ("GetSpacing", "GetOrigin", "GetDirection"):
        assert_allclose(getattr(found, getter)(), getattr(expected, getter)(), atol=1e-9)


def test_importing_resamp_imports_none_of_them():
    code = "import resamp, sys; resamp.Image([[1]], 'YX'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "resamp.api.image" in modules.split()
    assert not {"xarray", "nibabel", "SimpleITK"} & set(modules.split())


@pytest.mark.parametrize(("module", "method"), [("SimpleITK", "to_sitk"), ("xarray", "to_xarray")])
def test_a_missing_library_is_named(monkeypatch, module, method):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ResampError, match=f"pip install {module}"):
        getattr(Image(np.ones((2, 2)), "YX"), method)()


@pytest.mark.parametrize(("rank", "components"), [(2, ()), (2, (2,)), (3, ()), (3, (3,)), (4, ())])
def test_simpleitk_images_keep_their_pixels_and_places(rng, rank, components):
    original = random_sitk(rng, rank, components)
    image = resamp.open(original)
    assert image.axes == "TZYX"[-rank:] + "C" * len(components)
    index = [3, 4, 5, 0][:rank]
    point = image.geometry.affine @ [*[*index, 0][:3], 1] * ([-1, -1, 1, 1] if rank > 2 else 1)
    assert_allclose(point[: min(rank, 3)], original.TransformIndexToPhysicalPoint(index)[:3])
    assert_same_sitk(image.to_sitk(), original)


def test_a_resized_simpleitk_image_is_what_simpleitk_samples_on_its_grid(rng):
    original = random_sitk(rng)
    found = resamp.open(original).resize(scale=1.5).to_sitk()
    assert_same_sitk(found, sitk.Resample(original, found), atol=1e-5)


def random_transform(kind, rng, rank, reference):
    if kind == "identity":
        return sitk.Transform(rank, sitk.sitkIdentity)
    if kind == "field":
        field = sitk.Cast(random_sitk(rng, rank, (rank,)), sitk.sitkVectorFloat64)
        return sitk.DisplacementFieldTransform(field)
    if kind in ("composite", "empty"):
        kinds = ["rigid", "bspline2", "affine"] * (kind == "composite")
        composite = sitk.CompositeTransform(rank)
        for each in kinds:
            composite.AddTransform(random_transform(each, rng, rank, reference))
        return sitk.CompositeTransform([composite, sitk.TranslationTransform(rank, [0.3] * rank)])
    if kind.startswith("bspline"):
        transform = sitk.BSplineTransformInitializer(reference, [2] * rank, int(kind[-1]))
    elif kind == "rigid":
        transform = sitk.Euler3DTransform() if rank == 3 else sitk.Euler2DTransform()
    elif kind == "similarity":
        transform = sitk.Similarity3DTransform() if rank == 3 else sitk.Similarity2DTransform()
    else:
        transform = sitk.AffineTransform(rank)
    parameters = np.array(transform.GetParameters())
    noise = 0.5 if kind.startswith("bspline") else 0.05
    transform.SetParameters(parameters + rng.normal(0, noise, len(parameters)))
    if hasattr(transform, "SetCenter"):
        transform.SetCenter(rng.uniform(2, 6, rank))
    return sitk.Transform(transform)  # as a registration gives it


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(
    "kind",
    [
        "identity",
        "rigid",
        "similarity",
        "affine",
        "bspline2",
        "bspline3",
        "field",
        "composite",
        "empty",
    ],
)
def test_a_simpleitk_transform_does_what_it_does_in_simpleitk(rng, kind, rank):
    moving, fixed = random_sitk(rng, rank), random_sitk(rng, rank)
    transform = random_transform(kind, rng, rank, fixed)
    found = resamp.open(moving).warp(reference=fixed, transforms=transform).to_sitk()
    assert_same_sitk(found, sitk.Resample(moving, fixed, transform), atol=2e-4)


def test_a_simpleitk_image_of_vectors_is_a_field(rng):
    moving, field = random_sitk(rng), sitk.Cast(random_sitk(rng, 3, (3,)), sitk.sitkVectorFloat64)
    found = resamp.open(moving).warp(reference=moving, transforms=[field]).to_sitk()
    assert_same_sitk(found, sitk.Resample(moving, sitk.DisplacementFieldTransform(field)), 2e-4)


@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image", "MGHImage", "AnalyzeImage"])
@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 3)])
def test_nibabel_images_keep_their_voxels_and_affine(rng, kind, shape):
    values, affine = rng.integers(-99, 99, shape, np.int16), random_affine(rng)
    original = getattr(nibabel, kind)(values, affine)
    header = original.header.binaryblock
    image = resamp.open(original)
    assert image.axes == "TZYX"[-len(shape) :]
    assert_array_equal(image, values.T)
    assert_array_equal(image.geometry.affine, affine)
    assert original.header.binaryblock == header
    back = image.to_nibabel()
    assert_array_equal(back.dataobj, values)
    assert_array_equal(back.affine, affine)
    assert isinstance(back, nibabel.Nifti2Image) == (kind == "Nifti2Image")


def test_a_loaded_nibabel_image_is_what_its_file_is(shell, rng):
    original = nibabel.Nifti1Image(rng.normal(size=(5, 6, 7, 2)), random_affine(rng), dtype="i2")
    original.header.set_xyzt_units("mm", "msec")
    original.header["pixdim"][4] = 750
    original.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark"))
    original.to_filename("in.nii.gz")
    loaded = nibabel.load("in.nii.gz")
    for name, source in (("object.nii", loaded), ("file.nii", "in.nii.gz")):
        resamp.open(source).resize(scale=2).write(name)
    with open("object.nii", "rb") as first, open("file.nii", "rb") as second:
        assert first.read() == second.read()
    back = resamp.open(loaded).to_nibabel()
    assert_allclose(back.get_fdata(), loaded.get_fdata(), atol=1e-6)
    assert (back.header.get_zooms()[3], back.header.get_xyzt_units()) == (750, ("mm", "msec"))
    assert back.header.extensions[0].content == b"a remark"


def test_a_loaded_label_map_is_not_blended(shell):
    shell.samples("labels.nii.gz")
    found = resamp.open(nibabel.load("labels.nii.gz")).resize(scale=1.3)
    assert_array_equal(found, resamp.open("labels.nii.gz").resize(scale=1.3, mode="label"))


def test_nibabels_rgb_is_samples(rng):
    values = rng.integers(0, 256, (4, 5, 6, 3), np.uint8)
    made = Image(values, "ZYXS", Geometry(np.eye(4), "mm", "RAS")).to_nibabel()
    assert_array_equal(made.dataobj["G"], values[..., 1].T)
    assert_array_equal(resamp.open(made), values)


def test_nibabel_and_simpleitk_agree_through_resamp(shell, rng):
    original = nibabel.Nifti1Image(rng.normal(size=(5, 6, 7)), random_affine(rng))
    original.to_filename("in.nii")
    found, expected = resamp.open(original).to_sitk(), sitk.ReadImage("in.nii")
    assert_allclose(
        *(x.TransformIndexToPhysicalPoint((1, 2, 3)) for x in (found, expected)), atol=1e-3
    )
    assert resamp.compare(original, expected)


def stack(rng):
    coordinates = {
        "time": np.datetime64("2020-01-01") + np.arange(3) * np.timedelta64(90, "s"),
        "channel": ["DAPI", "GFP"],
        "y": ("y", 40 - 0.5 * np.arange(12), {"units": "µm"}),
        "x": ("x", 7 + 250 * np.arange(10), {"units": "nm"}),
    }
    return xarray.DataArray(
        rng.normal(size=(3, 2, 12, 10)), coordinates, list(coordinates), "cells"
    )


def test_xarrays_coordinates_are_the_geometry(rng):
    image = resamp.open(stack(rng))
    assert (image.axes, image.geometry.unit) == ("TCYX", "nm")
    assert_allclose(image.geometry.affine[:2], [[250, 0, 0, 7], [0, -500, 0, 40000]])
    assert image.metadata["channel_names"] == ["DAPI", "GFP"]
    assert (image.metadata["time_step"], image.metadata["time_unit"]) == (90, "s")


@pytest.mark.parametrize("lazy", [False, True])
def test_a_binned_array_is_what_xarray_coarsens_it_to(rng, lazy):
    original = stack(rng).isel(time=0, drop=True)
    original["x"].attrs["units"] = original["y"].attrs["units"] = "um"
    found = resamp.open(original.chunk() if lazy else original).resize(bin=2).to_xarray(lazy)
    assert (found.name, found.chunks is not None) == ("cells", lazy)
    xarray.testing.assert_allclose(found, original.coarsen(x=2, y=2).mean())


@pytest.mark.parametrize("is_oblique", [False, True])
def test_the_geometry_stays_true_when_xarray_slices(rng, is_oblique):
    affine = random_affine(rng)
    if not is_oblique:
        affine[:3, :3] = np.diag([-0.5, 2, 3])
    image = Image(rng.normal(size=(6, 8, 10)), "ZYX", Geometry(affine, "mm", "RAS"))
    part = resamp.open(image.to_xarray().isel(x=slice(8, 1, -2), y=slice(3, None))).geometry
    assert_allclose(part.affine, affine @ [[-2, 0, 0, 8], [0, 1, 0, 3], [0, 0, 1, 0], [0, 0, 0, 1]])
    assert (part.unit, part.space) == ("mm", "RAS")
    plane = resamp.open(image.to_xarray().isel(z=4))
    assert_allclose(plane.geometry.origin, (affine @ [0, 0, 4, 1])[:3])
    assert_allclose(resamp.open(plane.to_xarray()).geometry.affine, plane.geometry.affine)


def test_xarray_gets_real_values_and_what_they_mean(rng):
    stored = rng.integers(0, 9, (4, 5), np.int16)
    assert_allclose(Image(stored, "YX", metadata={"scaling": (2, -1)}).to_xarray(), stored * 2 - 1)
    labels = resamp.open(Image(stored, "YX", metadata={"labels": True}).to_xarray())
    assert set(np.unique(labels.resize(scale=3))) <= set(stored.flat)
    foreign = xarray.DataArray(stored, dims=("y", "x"), attrs={"labels": "cells", "color": "red"})
    assert not resamp.open(foreign).metadata.keys() & {"labels", "color"}


def test_uneven_coordinates_are_not_taken_for_a_spacing():
    coordinates = {"z": [0, 1, 5], "y": [0, 2], "x": [0, 2]}
    with pytest.warns(ResampWarning, match="along z are uneven"):
        image = resamp.open(xarray.DataArray(np.ones((3, 2, 2)), coordinates))
    with pytest.raises(ResampError, match="spacing"):
        image.resize(spacing=1)


def reorderings(values, affine):
    original = nibabel.Nifti1Image(values, affine)
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            yield original.as_reoriented(np.column_stack([order, signs]))


def test_compare_matches_every_orientation_of_one_scan(rng):
    values, affine = rng.normal(size=(5, 5, 7, 2)), random_affine(rng)
    original, changed = nibabel.Nifti1Image(values, affine), values.copy()
    changed[1, 2, 3, 1] += 4
    for same, other in zip(reorderings(values, affine), reorderings(changed, affine), strict=True):
        assert resamp.compare(original, same, world=True)
        found = resamp.compare(original, other, world=True)
        assert (found.differing, found.max_at) == (1, (1, 3, 2, 1))


def test_compare_refuses_to_match_other_grids(shell):
    shell.samples("brain.nii.gz", "photo.png")
    shell("convert brain.nii.gz turned.nrrd --orient PIL")
    shell("compare brain.nii.gz turned.nrrd --world")
    shell("compare brain.nii.gz turned.nrrd", status=1)
    shell("convert brain.nii.gz part.nii --crop x=1: --extent 72x80x40 --anchor left")
    shell.refuses("compare brain.nii.gz part.nii --world", "another grid", "gridsample")
    shell.refuses("compare brain.nii.gz photo.png --world", "B has none")
