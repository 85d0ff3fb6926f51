"""Every kind of registration, against SimpleITK, fslpy and nitransforms."""

import pickle
import shutil
from pathlib import Path

import h5py
import nibabel
import nitransforms
import numpy as np
import pytest
import SimpleITK as sitk
from fsl.data.image import Image as FslImage
from fsl.transform import flirt, fnirt, nonlinear
from scipy import ndimage

import resamp
from resamp.core.regions import split, whole
from resamp.transforms import vectors
from transforms.itk_files import oblique, perturbed, random_field

MODES = {"nearest": sitk.sitkNearestNeighbor, "linear": sitk.sitkLinear}


def pair(rng, rank=3):
    moving = oblique(rng, rng.random(rng.integers(9, 15, rank), np.float32), "in.nrrd")
    return moving, oblique(rng, np.zeros(rng.integers(9, 15, rank), np.uint8), "ref.nrrd")


def assert_as_itk(shell, images, flags, transform, modes=("linear",)):
    for mode in modes:
        shell(f"gridsample in.nrrd out.npy -f -r ref.nrrd --fill -3 --mode {mode} {flags}")
        expected = sitk.GetArrayFromImage(sitk.Resample(*images, transform, MODES[mode], -3))
        assert (expected != -3).mean() > 0.1
        np.testing.assert_allclose(np.load("out.npy"), expected, rtol=0, atol=1e-5)


def random_spline(rng, rank, order=3, size=1.0):
    spline = sitk.BSplineTransform(rank, order)
    direction = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
    spline.SetTransformDomainDirection(direction.ravel())
    spline.SetTransformDomainOrigin(direction @ np.full(rank, -10.0))
    spline.SetTransformDomainPhysicalDimensions(rng.uniform(18, 22, rank))
    spline.SetTransformDomainMeshSize(rng.integers(2, 5, rank).tolist())
    spline.SetParameters(rng.normal(0, size, spline.GetNumberOfParameters()))
    return spline


def points_of(moving, reference, transforms):
    """The input's indices that the reference's voxels sample, x first."""
    warped = resamp.open(moving).warp(reference=reference, transforms=transforms)
    points = warped.data.plan.points
    return points.block(whole(points.shape))


@pytest.mark.parametrize("suffix", ["h5", "tfm"])
@pytest.mark.parametrize("rank", [2, 3])
def test_composites(shell, rng, rank, suffix):
    images = pair(rng, rank)
    first, last = (perturbed(rng, sitk.AffineTransform(rank), f"{k}.mat") for k in "ab")
    field = random_field(rng, rank, "field.nrrd")
    composite = sitk.CompositeTransform([last, random_spline(rng, rank), field, first])
    sitk.WriteTransform(composite, f"all.{suffix}")
    assert_as_itk(shell, images, f"-t all.{suffix}", composite, MODES)
    sitk.WriteTransform(linear := sitk.CompositeTransform([last, first]), f"linear.{suffix}")
    assert_as_itk(shell, images, f"-t [linear.{suffix},1]", linear.GetInverse(), MODES)


@pytest.mark.parametrize(("order", "suffix"), [(0, "h5"), (1, "tfm"), (2, "h5"), (3, "mat")])
@pytest.mark.parametrize("rank", [2, 3])
def test_b_splines(shell, rng, rank, order, suffix):
    images, spline = pair(rng, rank), random_spline(rng, rank, order)
    sitk.WriteTransform(spline, f"spline.{suffix}")
    assert_as_itk(shell, images, f"-t spline.{suffix}", spline)


def test_a_text_file_may_be_long(shell, rng):
    images = pair(rng)
    values = oblique(rng, rng.normal(size=(28, 28, 28, 3)), "field.nrrd", is_vector=True)
    sitk.WriteTransform(field := sitk.DisplacementFieldTransform(values), "field.tfm")
    assert Path("field.tfm").stat().st_size > 2**20
    assert_as_itk(shell, images, "-t field.tfm", field)


def test_itks_old_spelling_in_hdf5(shell, rng):
    images, affine = pair(rng), perturbed(rng, sitk.AffineTransform(3), "old.h5")
    with h5py.File("old.h5", "r+") as file:
        for name in ("Parameters", "FixedParameters"):
            file["TransformGroup/0"].move(f"Transform{name}", f"Tranform{name}")
    assert_as_itk(shell, images, "-t old.h5", affine)


@pytest.mark.parametrize(
    ("kind", "rank", "start"),
    [
        ("ScaleVersor3DTransform", 3, [0] * 6 + [1] * 3),
        ("ScaleSkewVersor3DTransform", 3, [0] * 6 + [1] * 3 + [0] * 6),
        ("ComposeScaleSkewVersor3DTransform", 3, [0] * 6 + [1] * 3 + [0] * 3),
        ("ScaleLogarithmicTransform", 3, [0] * 3),
        ("FixedCenterOfRotationAffineTransform", 3, [*np.eye(3).ravel(), 0, 0, 0]),
        ("ScalableAffineTransform", 3, [*np.eye(3).ravel(), 0, 0, 0]),
        ("CenteredAffineTransform", 3, [*np.eye(3).ravel(), 3, 4, 5, 0, 0, 0]),
        ("CenteredEuler3DTransform", 3, [0, 0, 0, 3, 4, 5, 0, 0, 0]),
        ("CenteredRigid2DTransform", 2, [0, 3, 4, 0, 0]),
        ("CenteredSimilarity2DTransform", 2, [1, 0, 3, 4, 0, 0]),
    ],
)
def test_the_rarer_matrices(shell, rng, monkeypatch, kind, rank, start):
    monkeypatch.setattr(sitk.Transform, "Downcast", lambda self: self)  # it has no class for some
    images, parameters = pair(rng, rank), start + rng.normal(0, 0.1, len(start))
    centre = parameters[-2 * rank : -rank] if "Centered" in kind else rng.normal(0, 3, rank)
    Path("t.tfm").write_text(
        f"#Insight Transform File V1.0\nTransform: {kind}_double_{rank}_{rank}\n"
        f"Parameters: {' '.join(map(str, parameters))}\n"
        f"FixedParameters: {' '.join(map(str, centre))}\n"
    )
    assert_as_itk(shell, images, "-t t.tfm", sitk.ReadTransform("t.tfm"))


@pytest.mark.parametrize("suffix", ["ome.tif", "ome.zarr"])
def test_a_field_in_any_format(shell, rng, suffix):
    images, values = pair(rng), rng.normal(size=(5, 6, 7, 3)).astype(np.float32)
    field = sitk.GetImageFromArray(values.astype(float), isVector=True)
    field.SetSpacing((2, 3, 4))
    geometry = resamp.Geometry(np.diag([2.0, 3, 4, 1]), "mm")
    resamp.Image(np.moveaxis(values, -1, 0), "CZYX", geometry).write(f"field.{suffix}")
    assert_as_itk(shell, images, f"-t field.{suffix}", sitk.DisplacementFieldTransform(field))


def test_a_field_in_hdf5_that_is_too_large_to_hold(shell, rng, monkeypatch):
    pair(rng)
    parts = [random_field(rng, 3, "field.nrrd") for _ in range(2)]
    sitk.WriteTransform(sitk.CompositeTransform(parts), "all.h5")
    data = resamp.read("in.nrrd").warp(reference="ref.nrrd", transforms="all.h5").data
    expected = np.asarray(data)
    monkeypatch.setattr(vectors.ArrayCache, "memory_limit", staticmethod(lambda data: 0))
    data = pickle.loads(pickle.dumps(data))
    for region in split(whole(data.shape), (5, 4, 3)):
        np.testing.assert_array_equal(data.read(region), expected[region])


def smooth_field(rng, rank, name, size):
    """It fades to nothing at its edges, as ANTs' do."""
    noise = ndimage.gaussian_filter(rng.normal(size=(16,) * rank + (rank,)), (2,) * rank + (0,))
    for axis in range(rank):
        noise = np.moveaxis(np.moveaxis(noise, axis, -1) * np.hanning(16), -1, axis)
    values = oblique(rng, noise * size / np.abs(noise).max(), name, is_vector=True)
    return sitk.DisplacementFieldTransform(values)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("kind", ["field", "composite"])
def test_an_inverse_by_iteration(shell, rng, rank, kind):
    moving, reference = pair(rng, rank)
    forward, name = smooth_field(rng, rank, "field.nrrd", 2.5), "field.nrrd"
    if kind == "composite":
        affine = perturbed(rng, sitk.AffineTransform(rank), "a.mat")
        forward, name = sitk.CompositeTransform([affine, forward]), "all.h5"
        sitk.WriteTransform(forward, name)
    points = points_of("in.nrrd", "ref.nrrd", f"[{name},1]")
    for index in list(np.ndindex(points.shape[:-1]))[::3]:
        found = moving.TransformContinuousIndexToPhysicalPoint(points[index].tolist())
        goal = reference.TransformIndexToPhysicalPoint(index[::-1])
        np.testing.assert_allclose(forward.TransformPoint(found), goal, rtol=0, atol=1e-6)
    line = f"gridsample in.nrrd out.nrrd -f -r ref.nrrd -t [{name},1]"
    said = shell(line).stderr
    assert f"at all {points[..., 0].size:,} points" in said and "warning" not in said
    assert "inverted to within" in "".join(shell.json(line)["attributes"]["transforms"])
    data = resamp.open("in.nrrd").warp(reference="ref.nrrd", transforms=f"[{name},1]").data
    for region in split(whole(data.shape), (5, 4, 3)[-rank:]):
        np.testing.assert_array_equal(data.read(region), resamp.read("out.nrrd")[region])


def test_an_inverse_where_plain_iteration_would_diverge(shell):
    """The field triples x, so its slope is 2."""
    shell.nifti("in.nii", np.zeros((3, 3, 30), np.float32))
    field = np.zeros((3, 1, 3, 3, 30), np.float32)
    field[0] = 2 * np.arange(30)
    shell.nifti("field.nii", field, intent=1006)
    points = points_of("in.nii", "in.nii", "[field.nii,1]")
    np.testing.assert_allclose(points[1, 1, :, 0], np.arange(30) / 3, atol=1e-7)


def test_an_inverse_that_does_not_converge_needs_a_fill(shell, rng):
    pair(rng)
    oblique(rng, rng.normal(0, 4, (12, 12, 12, 3)), "folded.nrrd", is_vector=True)
    line = "gridsample in.nrrd out.npy -r ref.nrrd -t [folded.nrrd,1]"
    shell.refuses(line, "where the field folds", "--fill")
    shell(f"{line} --fill -7 --dtype float32")
    assert 0.3 < np.mean(np.load("out.npy") == -7) < 1


def tilted(rng, name, shape, handedness=-1, scale=0.1):
    affine = np.diag([2.0 * handedness, 2.5, 3, 1])
    turn = sitk.Euler3DTransform((0, 0, 0), *rng.normal(0, scale, 3)).GetMatrix()
    affine[:3, :3] = np.reshape(turn, (3, 3)) @ affine[:3, :3]
    affine[:3, 3] = rng.normal(0, 1, 3) - affine[:3, :3] @ shape[:3] / 2
    nibabel.Nifti1Image(rng.random(shape, np.float32), affine).to_filename(name)
    return nibabel.load(name)


def near_identity(rng, size=0.03):
    return np.eye(4) + np.vstack([rng.normal(0, size, (3, 4)) * [1, 1, 1, 20], np.zeros(4)])


def fnirt_points(name):
    images = FslImage("in.nii"), FslImage("ref.nii")
    field = fnirt.readFnirt(name, *images)
    voxels = np.indices(images[1].shape).reshape(3, -1).T
    points = field.transform(voxels, "voxel", "voxel")
    return points.reshape(*images[1].shape, 3).transpose(2, 1, 0, 3)


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("hands", [(-1, -1), (1, -1), (-1, 1), (1, 1)])
def test_fnirt_fields(shell, rng, hands, is_absolute):
    tilted(rng, "in.nii", (11, 10, 9), hands[0])
    reference = tilted(rng, "ref.nii", (9, 8, 10), hands[1])
    values = rng.normal(0, 0.5, (9, 8, 10, 3))
    if is_absolute:
        images = FslImage("in.nii"), FslImage("ref.nii")
        relative = nonlinear.DeformationField(
            values, *images, header=reference.header, defType="relative"
        )
        values = nonlinear.convertDeformationType(relative, "absolute")
    field = nibabel.Nifti1Image(values.astype(np.float32), reference.affine)
    field.header["intent_code"] = 2006
    field.to_filename("warp.nii")
    expected = fnirt_points("warp.nii")
    np.testing.assert_allclose(points_of("in.nii", "ref.nii", "warp.nii"), expected, atol=1e-5)
    # The field's header places it, so it serves a part of the reference, and none beyond it.
    reference.slicer[2:, 1:].to_filename("part.nii")
    part = points_of("in.nii", "part.nii", "warp.nii")
    np.testing.assert_allclose(part, expected[:, 1:, 2:], atol=1e-4)
    reference.slicer[:4].to_filename("far.nii")
    field.slicer[4:].to_filename("near.nii")
    assert "all fill" in shell("gridsample in.nii out.nii -r far.nii -t near.nii").stderr


def test_fnirts_own_files(shell, shared):
    for own, name in (("src", "in"), ("ref", "ref")):
        nibabel.load(shared / f"files/fnirt/{own}.nii.gz").to_filename(f"{name}.nii")
    field = str(shared / "files/fnirt/displacementfield.nii.gz")
    forward = points_of("in.nii", "ref.nii", field)
    np.testing.assert_allclose(forward, fnirt_points(field), atol=1e-4)
    back = points_of("ref.nii", "in.nii", f"[{field},1]")
    is_within = ((back > 0) & (back < np.array(forward.shape[2::-1]) - 1)).all(axis=-1)
    again = [
        ndimage.map_coordinates(forward[..., k], back[is_within].T[::-1], order=1) for k in range(3)
    ]
    assert is_within.mean() > 0.3
    np.testing.assert_allclose(again, np.nonzero(is_within)[::-1], atol=1e-2)
    coefficients = shared / "files/fnirt/coefficientfield.nii.gz"
    shell.refuses("gridsample in.nii out.nii -r ref.nii -t", "fnirtfileutils", more=[coefficients])


def write_lta(name, kind, matrix, source, target):
    lines = [f"type = {kind} # a comment", "nxforms = 1", "mean = 0 0 0", "sigma = 1", "1 4 4"]
    lines += [" ".join(map(str, row)) for row in matrix]
    for role, image in (("src", source), ("dst", target)):
        header = nibabel.MGHImage(np.zeros(image.shape[:3], np.uint8), image.affine).header
        fields = {"volume": image.shape[:3], "voxelsize": header["delta"]}
        fields |= dict(zip(("xras", "yras", "zras"), header["Mdc"], strict=True))
        lines += [f"{role} volume info", "valid = 1  # volume info valid", "filename = a.mgz"]
        lines += [f"{key} = {' '.join(map(str, values))}" for key, values in fields.items()]
        lines += [f"cras = {' '.join(map(str, header['Pxyz_c']))}"]
    Path(name).write_text("\n".join([*lines, "subject bert", "fscale 0.1", ""]))


def mapped(matrix, shape):
    """x first, for a reference of this NIfTI shape."""
    return nibabel.affines.apply_affine(matrix, np.indices(shape[:3]).transpose(3, 2, 1, 0))


@pytest.mark.parametrize("kind", [0, 1])
def test_an_lta_is_a_map_of_the_world(shell, rng, kind):
    source, target = tilted(rng, "in.nii", (11, 10, 9)), tilted(rng, "ref.nii", (9, 8, 10), 1)
    world = near_identity(rng)
    in_voxels = np.linalg.inv(target.affine) @ world @ source.affine
    write_lta("t.lta", kind, world if kind else in_voxels, source, target)
    other = tilted(rng, "other.nii", (7, 12, 8), 1, scale=1)
    for moving, reference, name, matrix in [
        (source, target, "t.lta", np.linalg.inv(world)),
        (other, source, "t.lta", np.linalg.inv(world)),
        (target, source, "[t.lta,1]", world),
    ]:
        expected = mapped(np.linalg.inv(moving.affine) @ matrix @ reference.affine, reference.shape)
        found = points_of(moving.get_filename(), reference.get_filename(), name)
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert "warning" not in shell("gridsample in.nii out.nii -r ref.nii -t t.lta").stderr
    shell.refuses("gridsample ref.nii out.nii -f -r in.nii -t t.lta", "wrong way", "[FILE,1]")


def test_freesurfers_own_lta(shell, rng, shared):
    tilted(rng, "in.nii", (60, 60, 60))
    path = shared / "files/freesurfer/from-fsnative_to-bold_mode-image.lta"
    ours, twin = (points_of("in.nii", "in.nii", p) for p in (path, path.with_suffix(".tfm")))
    np.testing.assert_allclose(ours, twin, atol=1e-4)
    affine, theirs = nibabel.load("in.nii").affine, nitransforms.linear.load(path, fmt="fs").matrix
    expected = mapped(np.linalg.inv(affine) @ theirs @ affine, (60, 60, 60))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def write_motion(matrices):
    Path("motion").mkdir()
    for k, matrix in enumerate(matrices):
        np.savetxt(f"motion/MAT_{k:04}", matrix)


@pytest.mark.parametrize("count", [3, 20])
def test_a_whole_pipeline_with_a_matrix_for_each_volume(shell, rng, count):
    bold = tilted(rng, "bold.nii", (9, 10, 8, count), 1)
    t1, template = tilted(rng, "t1.nii", (12, 12, 12)), tilted(rng, "ref.nii", (10, 9, 7))
    write_motion(motion := [near_identity(rng) for _ in range(count)])
    write_lta("t.lta", 1, to_t1 := near_identity(rng), bold, t1)
    parts = [perturbed(rng, sitk.AffineTransform(3), "a.mat"), random_field(rng, 3, "field.nii")]
    sitk.WriteTransform(sitk.CompositeTransform(parts), "all.h5")
    line = "gridsample bold.nii out.nii -r ref.nii -t all.h5 -t t.lta -t motion/ --fill -3"
    assert "warning" not in shell(line).stderr
    flip, frames = np.diag([-1, -1, 1, 1]), [FslImage("bold.nii")] * 2
    for k, matrix in enumerate(motion):
        world = (
            flip @ np.linalg.inv(to_t1 @ flirt.fromFlirt(matrix, *frames, "world", "world")) @ flip
        )
        last = sitk.AffineTransform(world[:3, :3].ravel(), world[:3, 3])
        bold.slicer[..., k].to_filename("one.nii")
        images = (
            sitk.ReadImage("one.nii", sitk.sitkFloat32),
            sitk.ReadImage(template.get_filename()),
        )
        expected = sitk.Resample(
            *images, sitk.CompositeTransform([last, *parts]), sitk.sitkLinear, -3
        )
        np.testing.assert_allclose(
            resamp.read("out.nii")[k], sitk.GetArrayFromImage(expected), atol=1e-4
        )
    chain = ["all.h5", "t.lta", np.array(motion)]
    data = resamp.open("bold.nii").warp(reference="ref.nii", transforms=chain, fill=-3).data
    for region in split(whole(data.shape), (18, 4, 9, 6)):
        np.testing.assert_array_equal(data.read(region), resamp.read("out.nii")[region])


def test_the_frame_of_motion_alone(shell, rng):
    bold, other = tilted(rng, "bold.nii", (9, 10, 8, 2)), tilted(rng, "ref.nii", (12, 12, 12))
    write_motion([np.eye(4), near_identity(rng)])
    Path("both.mat").write_text("".join(p.read_text() for p in sorted(Path("motion").iterdir())))
    for name in ("motion", "both.mat"):
        said = shell(f"gridsample bold.nii {name}.nii -r bold.nii -t {name}").stderr
        assert "warning" not in said
    np.testing.assert_array_equal(resamp.read("motion.nii"), resamp.read("both.mat.nii"))
    np.testing.assert_array_equal(resamp.read("motion.nii")[0], bold.get_fdata()[..., 0].T)
    line = f"gridsample bold.nii out.nii -f -r {other.get_filename()}"
    shell.refuses(f"{line} -t motion", "-t identity", "ref=IMAGE")
    shell(f"{line} -t [motion,ref=ref.nii]")
    assert "warning" not in shell(f"{line} -t identity -t motion").stderr
    aligned = resamp.open("bold.nii").warp(reference="ref.nii")
    np.testing.assert_allclose(resamp.read("out.nii")[0], aligned[0], atol=1e-6)


def test_an_itk_list(shell, rng):
    shell.nifti("in.nii", x := rng.random((3, 4, 5, 8), np.float32), np.diag([-1.0, -1, 1, 1]))
    record = "Transform: TranslationTransform_double_3_3\nParameters: {} 0 0\nFixedParameters:\n"
    Path("list.tfm").write_text("".join(map(record.format, range(3))))
    shell("gridsample in.nii out.npy -r in.nii -t list.tfm")
    shell("gridsample in.nii back.npy -r in.nii -t [list.tfm,1]")
    for k in range(3):
        np.testing.assert_array_equal(np.load("out.npy")[k, ..., : 8 - k], x[k, ..., k:])
        np.testing.assert_array_equal(np.load("back.npy")[k, ..., k:], x[k, ..., : 8 - k])


def test_fmripreps_own_files(shell, rng, shared):
    folder = shared / "files/transforms"
    tilted(rng, "in.nii", (30, 30, 30))
    affine = nibabel.load("in.nii").affine
    theirs = nitransforms.linear.load(folder / "hmc-itk.tfm", fmt="itk").matrix
    series = resamp.Image(
        np.zeros((len(theirs), 30, 30, 30)), "TZYX", resamp.Geometry(affine, "mm", "RAS")
    )
    plans = series.warp(reference="in.nii", transforms=folder / "hmc-itk.tfm").data.plan.plans
    for plan, matrix in zip(plans, theirs, strict=True):
        np.testing.assert_allclose(
            plan.points.matrix, np.linalg.inv(affine) @ matrix @ affine, atol=1e-4
        )
    shutil.copy(folder / "affine-antsComposite.h5", "ants.h5")
    images = [sitk.ReadImage("in.nii")] * 2
    for name in ("in.nrrd", "ref.nrrd"):
        sitk.WriteImage(images[0], name)
    assert_as_itk(shell, images, "-t ants.h5", sitk.ReadTransform("ants.h5"))
    for name, way_out in [
        ("affine-oblique.afni", "nitransforms"),
        ("transformparameters.3DCT_lung.affine.txt", "transformix"),
    ]:
        shell.refuses("gridsample in.nii out.nii -r in.nii -t", way_out, more=[folder / name])


def test_refusals(shell, rng):
    bold = tilted(rng, "in.nii", (4, 4, 4, 2))
    write_motion([np.eye(4)] * 3)
    shutil.copytree("motion", "gap")
    Path("gap/MAT_0001").unlink()
    Path("empty").mkdir()
    write_lta("tkreg.lta", 14, np.eye(4), bold, bold)
    write_lta("sound.lta", 0, np.eye(4), bold, bold)
    text = Path("sound.lta").read_text()
    Path("bare.lta").write_text(text.replace("valid = 1", "valid = 0"))
    Path("cut.lta").write_text(text[:80])
    np.savetxt("rows.aff12", np.eye(4)[:3].reshape(1, 12))
    sitk.WriteTransform(random_spline(rng, 3), "spline.tfm")
    text = Path("spline.tfm").read_text()
    Path("cut.tfm").write_text(text[: len(text) // 2])
    Path("mixed.tfm").write_text(text * 2)
    Path("velocity.tfm").write_text(text.replace("BSpline", "VelocityField"))
    sitk.WriteTransform(random_spline(rng, 3), "whole.h5")
    Path("cut.h5").write_bytes(Path("whole.h5").read_bytes()[:3000])
    shell.nifti("bare.nii", np.zeros((3, 4, 4, 4), np.float32))
    for transform, *words in [
        ("motion", "3 matrices", "2×4×4×4"),
        ("gap", "MAT_0001"),
        ("empty", "MCFLIRT"),
        ("tkreg.lta", "type 14", "lta_convert"),
        ("bare.lta", "geometry"),
        ("cut.lta", "cut"),
        ("rows.aff12", "AFNI"),
        ("cut.tfm", "cut"),
        ("mixed.tfm", "neither"),
        ("velocity.tfm", "VelocityField"),
        ("cut.h5", "cut"),
        ("bare.nii", "intent", "2006"),
    ]:
        shell.refuses(f"gridsample in.nii out.nii -r in.nii -t {transform}", *words)
