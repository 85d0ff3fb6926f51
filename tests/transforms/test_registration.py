"""resamp gridsample -r: physical space, against SimpleITK."""

from itertools import permutations

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import resamp
from transforms.itk_files import oblique, perturbed, random_field


def values(name):
    return sitk.GetArrayFromImage(sitk.ReadImage(str(name)))


@pytest.mark.parametrize("seed", range(24))
def test_random_oblique_chains_match_itk(shell, seed):
    rng = np.random.default_rng(seed)
    rank, suffix = 2 + seed % 2, ("nii.gz", "nrrd")[seed // 2 % 2]
    moving = oblique(rng, rng.random(rng.integers(9, 15, rank), np.float32), f"in.{suffix}")
    reference = oblique(rng, np.zeros(rng.integers(9, 15, rank), np.uint8), f"ref.{suffix}")
    chain, flags = [], []
    for step in range(seed // 6):
        kind = rng.choice(["field", "affine", "inverse"])
        name = f"t{step}.{suffix if kind == 'field' else rng.choice(['mat', 'tfm'])}"
        if kind == "field":
            chain.append(random_field(rng, rank, name))
        else:
            affine = perturbed(rng, sitk.AffineTransform(rank), name)
            chain.append(affine.GetInverse() if kind == "inverse" else affine)
        flags += ["-t", f"[{name},1]" if kind == "inverse" else name]
    # ITK applies the last of a composite first.
    composite = sitk.CompositeTransform([sitk.AffineTransform(rank), *chain[::-1]])
    for mode, theirs in (("linear", sitk.sitkLinear), ("nearest", sitk.sitkNearestNeighbor)):
        shell(
            f"gridsample in.{suffix} out.{suffix} -f -r ref.{suffix} --fill -3 --mode {mode}",
            *flags,
        )
        expected = sitk.GetArrayFromImage(sitk.Resample(moving, reference, composite, theirs, -3))
        result = sitk.ReadImage(f"out.{suffix}")
        assert (expected != -3).mean() > 0.1
        np.testing.assert_allclose(sitk.GetArrayFromImage(result), expected, atol=1e-4)
        assert result.IsSameImageGeometryAs(reference, 1e-5, 1e-5)


@pytest.mark.parametrize("rank", [2, 3])
def test_label_mode_is_itks_generic_label(shell, rng, rank):
    moving = oblique(rng, rng.integers(1, 6, (12,) * rank, np.int16) * 100, "in.nii")
    reference = oblique(rng, np.zeros((13,) * rank, np.uint8), "ref.nii")
    affine = perturbed(rng, sitk.AffineTransform(rank), "affine.mat")
    shell("gridsample in.nii out.nii -r ref.nii -t affine.mat --mode label")
    expected = sitk.Resample(moving, reference, affine, sitk.sitkLabelLinear)
    np.testing.assert_array_equal(values("out.nii"), sitk.GetArrayFromImage(expected))


def test_the_shared_case(shell, shared):
    folder = shared / "warp"
    expected = nibabel.load(folder / "expected_warp_then_affine_linear.nii.gz")
    for affine in ("affine3d.mat", "affine3d.tfm"):
        files = ["-r", folder / "reference.nii.gz", "-t", folder / "warp3d.nii.gz"]
        moving = folder / "moving_oblique.nii.gz"
        shell("gridsample -f", moving, "out.nii.gz", *files, "-t", folder / affine)
        result = nibabel.load("out.nii.gz")
        error = np.abs(result.get_fdata() - expected.get_fdata()).max()
        assert error <= 1e-3 * expected.get_fdata().max()
        np.testing.assert_allclose(result.affine, expected.affine, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "word"), [("control.nii.gz", "control points"), ("itktflist.tfm", "list of 9")]
)
def test_public_files_that_are_not_understood(shell, shared, name, word):
    shell.nifti("in.nii", np.ones((3, 3, 3), np.uint8))
    path = shared / "files" / "transforms" / name
    shell.refuses("gridsample in.nii out.nii -r in.nii -t", name, word, more=[path])


def test_the_samples_register(shell):
    shell.samples("labels.nii.gz", "brain.nii.gz", "reference.nii.gz", "warp.nii.gz", "affine.mat")
    chain = "-r reference.nii.gz -t warp.nii.gz -t affine.mat"
    shell(f"gridsample brain.nii.gz out.nii {chain}")
    shell(f"gridsample labels.nii.gz out_labels.nii {chain} --mode label")
    assert np.corrcoef(values("out.nii").ravel(), values("reference.nii.gz").ravel())[0, 1] > 0.98
    assert np.unique(values("out_labels.nii")).tolist() == [0, 2, 3, 12, 43]


@pytest.mark.parametrize(("intent", "expected"), [(1007, [0, 1, 2, 3]), (1006, [2, 3, 4, 0])])
def test_a_field_is_lps_unless_its_intent_says_ras(shell, intent, expected):
    affine = np.diag([2.0, 2, 2, 1])
    shell.nifti("in.nii", np.array([[[1, 2, 3, 4]]], np.float32), affine)
    field = np.zeros((3, 1, 1, 1, 4), np.float32)
    field[0] = 2
    shell.nifti("field.nii", field, affine, intent=intent)
    shell("gridsample in.nii out.nii -r in.nii -t field.nii")
    assert values("out.nii").ravel().tolist() == expected


def test_itks_edge_and_ties(shell):
    shell.nifti("in.nii", np.array([[[10, 20, 40, 80]]], np.float32), np.diag([0.7, 1, 1, 1]))
    halves = np.diag([0.35, 1, 1, 1])
    halves[0, 3] = -0.7
    shell.nifti("ref.nii", np.zeros((1, 1, 11), np.uint8), halves)
    for mode, expected in [
        ("linear", [9, 10, 10, 15, 20, 30, 40, 60, 80, 9, 9]),
        ("nearest", [9, 10, 10, 20, 20, 40, 40, 80, 80, 9, 9]),
    ]:
        shell(f"gridsample in.nii out.nii -f -r ref.nii --fill 9 --mode {mode}")
        assert values("out.nii").ravel().tolist() == expected


@pytest.mark.parametrize("handedness", [1, -1])
def test_flirt_matrices_are_in_fsls_frame(shell, rng, handedness):
    """FSL's x runs to the patient's left, in whichever order the voxels are stored."""
    x = rng.random((4, 5, 8), np.float32)
    affine = np.diag([2.0 * handedness, 3, 1, 1])
    shell.nifti("in.nii", x, affine)
    affine[:3, 3] = 50, 60, 70  # FSL ignores origins
    shell.nifti("ref.nii", x, affine)
    np.savetxt("flirt.mat", [[1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 1, 0], [0, 0, 0, 1]])
    for transforms, steps in (
        ("flirt.mat", 1),
        ("[flirt.mat,1]", -1),
        ("flirt.mat -t flirt.mat", 2),
    ):
        shell(f"gridsample in.nii out.nii -f -r ref.nii -t {transforms}")
        expected = np.roll(np.pad(x, 2), (steps, -handedness * steps), (1, 2))[2:-2, 2:-2, 2:-2]
        np.testing.assert_allclose(values("out.nii"), expected, atol=1e-6)


def test_every_time_point_is_warped_alike(shell, rng):
    series = rng.random((3, 6, 7, 8), np.float32)
    shell.nifti("series.nii", series)
    shell.nifti("last.nii", series[-1])
    shell.nifti("ref.nii", np.zeros((2, 5, 5, 5), np.uint8), np.diag([1.3, 1.2, 0.9, 1]))
    shell("gridsample series.nii a.nii -r ref.nii")
    shell("gridsample last.nii b.nii -r ref.nii")
    assert values("a.nii").shape == (3, 5, 5, 5)
    np.testing.assert_array_equal(values("a.nii")[-1], values("b.nii"))


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "ZYXS", "XYZC"])
def test_axes_may_lie_in_any_order(rng, axes):
    x = rng.random((2, 5, 6, 7), np.float32)
    geometry = resamp.Geometry(np.eye(4))
    reference = resamp.Image(np.zeros((4, 3, 5)), "ZYX", resamp.Geometry(np.diag([1.0, 2, 1, 1])))
    order = ["CZYX".index(name) for name in axes.replace("S", "C")]
    result = resamp.Image(x.transpose(order).copy(), axes, geometry).warp(reference=reference)
    np.testing.assert_array_equal(result.to_numpy(), x[:, :4, ::2, :5].transpose(order))


def test_a_world_without_directions_gets_a_warning(shell):
    shell.samples("cells.ome.tif", "reference.nii.gz")
    assert "LPS" in shell("gridsample cells.ome.tif out.nii -r reference.nii.gz").stderr


def test_units_are_reconciled(shell, rng):
    x = rng.random((4, 5, 6), np.float32)
    for name, side, unit in (("in.ome.tif", 500, "nm"), ("ref.ome.tif", 1, "µm")):
        sizes = {f"PhysicalSize{axis}": side for axis in "XYZ"}
        units = {f"PhysicalSize{axis}Unit": unit for axis in "XYZ"}
        tifffile.imwrite(
            name, x, photometric="minisblack", metadata={"axes": "ZYX"} | sizes | units
        )
    shell("gridsample in.ome.tif out.ome.tif -r ref.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif")[:2, :3, :3], x[::2, ::2, ::2])


def test_a_result_of_only_fill_gets_a_warning(shell):
    shell.nifti("in.nii", np.ones((20, 20, 20), np.uint8))
    for shift, warns in ((19, False), (20, True)):
        affine = np.eye(4)
        affine[:3, 3] = shift
        shell.nifti("ref.nii", np.ones((20, 20, 20), np.uint8), affine)
        assert ("all fill" in shell("gridsample in.nii out.nii -f -r ref.nii").stderr) == warns


def test_refusals(shell, rng, tmp_path):
    shell.nifti("in.nii", np.ones((3, 3, 3), np.uint8))
    shell.nifti("flat.nii", np.ones((3, 3), np.uint8))
    shell.nifti("fnirt.nii", np.ones((3, 3, 3, 3), np.float32), intent=2007)
    random_field(rng, 2, "field2.nii")
    perturbed(rng, sitk.AffineTransform(2), "plane.mat")
    sitk.WriteTransform(sitk.AffineTransform([1, 2, 3, 2, 4, 6, 0, 0, 1], [0] * 3), "flat.tfm")
    (tmp_path / "cut.mat").write_bytes((tmp_path / "plane.mat").read_bytes()[:-9])
    np.savetxt("theta.txt", np.eye(4)[:3])
    for transform, *words in [
        ("plane.mat", "2-D transform", "3-D"),
        ("field2.nii", "2-D transform", "3-D"),
        ("[flat.tfm,1]", "singular", "rank 2"),
        ("[flat.tfm,2]", "[FILE,1]"),
        ("cut.mat", "cut"),
        ("theta.txt", "--theta"),
        ("fnirt.nii", "FNIRT coefficients", "fnirtfileutils"),
        ("in.nii", "not an ITK displacement field"),
        ("missing.mat", "missing.mat"),
    ]:
        shell.refuses(f"gridsample in.nii out.nii -r in.nii -t {transform}", *words)
    shell.refuses("gridsample in.nii out.nii -r flat.nii", "3×3×3 ZYX", "3×3 YX")


@pytest.mark.parametrize("suffix", ["tif", "jpg", "png"])
def test_a_print_resolution_counts_where_it_does_in_itk(shell, rng, suffix):
    for name, dpi in (("in", 100), ("ref", 150)):
        picture = Image.fromarray(rng.integers(0, 255, (16, 24), np.uint8))
        picture.save(f"{name}.{suffix}", dpi=(dpi, dpi))
    shift = sitk.TranslationTransform(2, (0.3, 0.7))
    sitk.WriteTransform(shift, "shift.tfm")
    shell(f"gridsample in.{suffix} out.npy -r ref.{suffix} -t shift.tfm --dtype float32")
    moving, fixed = (sitk.ReadImage(f"{name}.{suffix}", sitk.sitkFloat32) for name in ("in", "ref"))
    # JPEG decoders may differ by a level.
    expected = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, shift))
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1 if suffix == "jpg" else 1e-3)


@pytest.mark.parametrize("suffix", ["nii", "nrrd"])
@pytest.mark.parametrize("scale", ["1", "0.5"])
def test_a_tiff_aligns_with_its_own_conversion(shell, suffix, scale):
    shell.samples("cells.ome.tif")
    shell(f"resize cells.ome.tif stack.ome.tif --scale {scale}")
    shell(f"resize stack.ome.tif copy.{suffix} --scale 1")
    for moving, fixed in permutations(["stack.ome.tif", f"copy.{suffix}"]):
        shell(f"gridsample {moving} out.ome.tif -f -r {fixed} -t identity")
        shell("compare out.ome.tif stack.ome.tif")
