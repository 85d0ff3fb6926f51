"""An upright grid, another voxel size for any warp, and several motions in one interpolation.

Most inputs are linear in the world, so that linear interpolation must give that function again.
"""

import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import resamp
from accuracy import pick, tiles
from resamp import Geometry, Image

SLOPES = np.array([0.3, -0.7, 0.5])


def places(image):
    """Each voxel's centre in the world."""
    z, y, x = np.indices(image.shape[-3:])
    return np.stack([x, y, z, np.ones_like(x)], -1) @ image.geometry.affine[:3].T


def ramp(affine, shape):
    blank = Image(np.zeros(shape), "ZYX", Geometry(affine, "mm", "RAS"))
    return Image(places(blank) @ SLOPES, "ZYX", blank.geometry)


def oblique(rng, shear=0.0):
    affine = np.eye(4)
    edges = np.diag(rng.uniform(0.7, 2.5, 3) * rng.choice([-1, 1], 3))[rng.permutation(3)]
    edges[:, 2] += shear * edges[:, 1]
    affine[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.15, 3)).as_matrix() @ edges
    affine[:3, 3] = rng.normal(0, 30, 3)
    return affine


def indices_in(image, points):
    affine = image.geometry.affine
    return (points - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T


def corners_of(image):
    corners = itertools.product(*((-0.5, n - 0.5) for n in image.shape[::-1]), [1])
    return np.array(list(corners)) @ image.geometry.affine[:3].T


@pytest.mark.parametrize("seed", range(12))
def test_upright(seed):
    rng = np.random.default_rng(seed)
    image = ramp(oblique(rng, pick(rng, [0, 0.33])), rng.integers(6, 16, 3))
    sizing = pick(rng, [{}, {"spacing": 0.9}, {"spacing": "iso"}, {"size": "20x21x22"}])
    if seed % 3:
        result = image.resize(upright=True, antialias=False, fill=-99, **sizing)
    else:
        result = image.warp(upright=True, fill=-99, **sizing)
    edges, values = result.geometry.affine[:3, :3], result.to_numpy()
    assert np.count_nonzero(edges) == 3
    assert nibabel.aff2axcodes(result.geometry.affine) == nibabel.aff2axcodes(image.geometry.affine)
    if "size" not in sizing:
        sides = image.geometry.spacing
        expected = {None: sides, "iso": min(sides), 0.9: 0.9}[sizing.get("spacing")]
        np.testing.assert_allclose(result.geometry.spacing, expected)
        # It holds every corner, with less than half a voxel to spare on each side.
        held = indices_in(result, corners_of(image))
        spare = np.array([held.min(0) + 0.5, result.shape[::-1] - held.max(0) - 0.5])
        assert spare.min() > -1e-3 and spare.max() < 0.5
    source, last = indices_in(image, places(result)), np.array(image.shape[::-1]) - 1
    is_inside = ((source >= 0) & (source <= last)).all(-1)
    np.testing.assert_allclose(values[is_inside], (places(result) @ SLOPES)[is_inside], atol=1e-9)
    assert (values[((source < -1) | (source > last + 1)).any(-1)] == -99).all()
    for region in tiles(result.shape, [n // 2 + 1 for n in result.shape]):
        np.testing.assert_array_equal(result[region], values[region])


def test_an_upright_input_is_only_resized(rng):
    image = Image(rng.random((6, 7, 8)), "ZYX", Geometry(np.diag([-1, 1, 2.0, 1]), "mm", "RAS"))
    np.testing.assert_array_equal(image.resize(upright=True).to_numpy(), image.data)
    assert image.resize(upright=True, dtype="float32").dtype == "float32"
    plain = image.resize(spacing=1.5, round="ceil").to_numpy()
    np.testing.assert_array_equal(image.resize(spacing=1.5, upright=True).to_numpy(), plain)


def test_itk_reads_a_tilted_scan_once_it_is_upright(shell):
    tilted = np.diag([0.5, 0.5, 2.5, 1])
    tilted[1, 2] = 0.8
    shell.nifti("in.nii.gz", np.float32(ramp(tilted, (9, 20, 20)).data), tilted)
    assert "--upright" in shell("resize in.nii.gz sheared.nii.gz --spacing 1").stderr
    shell("resize in.nii.gz out.nii.gz --spacing 1 --upright --no-antialias")
    result = sitk.ReadImage("out.nii.gz")
    centre = [n // 2 for n in result.GetSize()]
    place = np.multiply(result.TransformIndexToPhysicalPoint(centre), [-1, -1, 1])
    assert result.GetSpacing() == (1, 1, 1)
    assert result[centre] == pytest.approx(place @ SLOPES, abs=1e-4)


def test_upright_labels_stay_labels(rng):
    labels = rng.choice(np.uint8([0, 10, 200]), (8, 8, 8))
    image = Image(labels, "ZYX", Geometry(oblique(rng), "mm", "RAS"), {"labels": True})
    assert set(np.unique(image.resize(upright=True, spacing=1).to_numpy())) == {0, 10, 200}


@pytest.mark.parametrize("sizing", [{"spacing": 1.7}, {"size": "9x14x11"}], ids=str)
@pytest.mark.parametrize("kind", ["headers", "flirt", "field"])
def test_a_spacing_stands_for_a_reference_at_that_spacing(kind, sizing, rng):
    moving, reference = ramp(oblique(rng), (16, 15, 14)), Image(np.zeros((12, 13, 14)), "ZYX")
    shifted = moving.geometry.affine @ nibabel.affines.from_matvec(np.eye(3) * 0.8, [1, 2, 1])
    reference = Image(reference.data, "ZYX", Geometry(shifted, "mm", "RAS"))
    vectors = Image(rng.normal(0, 0.5, (3, 12, 13, 14)), "CZYX", reference.geometry)
    flirt = np.eye(4) + np.pad(rng.normal(0, 0.02, (3, 4)), [(0, 1), (0, 0)])
    transforms = {"headers": [], "flirt": [flirt], "field": [vectors]}[kind]
    result = moving.warp(reference=reference, transforms=transforms, **sizing)
    template = reference.resize(**sizing)
    np.testing.assert_allclose(result.geometry.affine, template.geometry.affine, atol=1e-9)
    if kind == "flirt":  # Its matrix still counts in the reference that it was made with.
        first = moving.warp(reference=reference, transforms=transforms)
        expected = first.mapping.matrix @ template.mapping.matrix
        np.testing.assert_allclose(result.mapping.matrix, expected, atol=1e-6)
    else:
        expected = moving.warp(reference=template, transforms=transforms).to_numpy()
        np.testing.assert_allclose(result.to_numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    "sizing", [{"spacing": 0.6}, {"size": "7x30x9"}, {"upright": True}], ids=str
)
@pytest.mark.parametrize("way", ["flow", "grid", "theta", "matrix", "rotate", "deskew"])
def test_any_warp_on_another_grid_shows_the_same_field_of_view(way, sizing, rng):
    image, theta = ramp(oblique(rng), (14, 15, 16)), np.eye(3, 4) * 0.8 + 0.02
    given = {
        "flow": np.broadcast_to([0.3, -0.4, 0.2], (14, 15, 16, 3)),
        "grid": resamp.affine_grid(theta[None], [1, 1, 10, 11, 12])[0],
        "theta": theta,
        "matrix": np.eye(3, 4) * 0.9 + 0.03,
        "rotate": "x=10,z=20",
        "deskew": 60,
    }
    warp = {way: given[way]} | ({"expand": True} if way == "matrix" else {})
    first, result = image.warp(**warp), image.warp(**warp, **sizing)
    if "upright" not in sizing and (way, [*sizing]) != ("theta", ["size"]):
        expected = first.resize(**sizing).geometry.affine
        np.testing.assert_allclose(result.geometry.affine, expected, atol=1e-9)
    # Where the first result is whole it is linear too, so it can be interpolated again.
    ones = Image(np.ones(image.shape), "ZYX", image.geometry).warp(**warp).to_numpy()
    source = np.moveaxis(indices_in(first, places(result)), -1, 0)[::-1]
    cover, again = (ndimage.map_coordinates(x, source, order=1) for x in (ones, first.to_numpy()))
    is_whole = cover > 1 - 1e-9
    assert is_whole.mean() > 0.1
    np.testing.assert_allclose(result.to_numpy()[is_whole], again[is_whole], atol=1e-6)


def test_a_light_sheet_is_interpolated_once(shell, rng):
    x = rng.random((3, 2, 12, 14, 16))
    chroma, drift = (np.eye(4) + np.zeros((count, 1, 1)) for count in (2, 3))
    chroma[:, :3] += rng.normal(0, [0.01, 0.01, 0.01, 0.5], (2, 3, 4))
    drift[:, :3, 3] = rng.normal(0, 1, (3, 3))
    np.save("chroma.npy", chroma)
    np.save("drift.npy", drift)
    image = Image(x, "TCZYX", Geometry(np.diag([0.1, 0.1, 0.4, 1]), "um"))
    resamp.write("in.ome.tif", image)
    stacks, rest = "--matrix t=drift.npy --matrix c=chroma.npy", "--deskew 31.8 --rotate x=20"
    shell(f"gridsample in.ome.tif out.npy {stacks} {rest} --spacing iso")
    later = image.warp(deskew=31.8).warp(rotate="x=20").resize(spacing="iso")
    result, order = np.load("out.npy"), [2, 1, 0, 3]
    assert result.shape == later.shape
    for t, c in np.ndindex(3, 2):
        matrix = (chroma[c] @ drift[t] @ later.mapping.matrix)[order][:, order]
        given = {"output_shape": result.shape[2:], "order": 1, "mode": "grid-constant"}
        expected = ndimage.affine_transform(x[t, c], matrix, **given)
        np.testing.assert_allclose(result[t, c], expected, atol=1e-6)
    both = image.warp(matrix={"t": drift, "c": chroma}, deskew=31.8, rotate="x=20", spacing="iso")
    np.testing.assert_allclose(both.geometry.affine, later.geometry.affine, atol=1e-9)
    np.testing.assert_allclose(both[1:, 1, 3:9], result[1:, 1, 3:9], atol=1e-9)


def test_a_matrix_and_then_a_rotation(rng):
    image, matrix = Image(rng.random((20, 30)), "YX"), [[0.9, 0.1, 2], [0, 1.1, -1]]
    chained = image.warp(matrix=matrix).warp(rotate=30).mapping.matrix
    np.testing.assert_allclose(image.warp(matrix=matrix, rotate=30).mapping.matrix, chained)


def test_stacks_of_two_ranks_with_a_fill_for_each_channel(rng):
    x = rng.random((2, 3, 4, 9, 9))
    chroma = [np.array([[1, 0, k], [0, 1, 0]]) for k in range(3)]
    drift = [np.eye(3, 4) + np.pad([[k]], [(2, 0), (3, 0)]) for k in range(2)]
    result = Image(x, "TCZYX").warp(matrix={"c": chroma, "t": drift}, fill=(5, 6, 7)).to_numpy()
    for t, c in np.ndindex(2, 3):
        expected = np.pad(x[t, c, t:, :, c:], [(0, t), (0, 0), (0, c)], constant_values=5 + c)
        np.testing.assert_array_equal(result[t, c], expected)


def test_refusals(shell):
    np.save("plain.npy", np.ones((4, 5, 6)))
    np.save("stack.npy", np.tile(np.eye(3), (4, 1, 1)))
    shell.nifti("in.nii", np.ones((4, 5, 6)), oblique(np.random.default_rng(0)))
    shell.refuses("gridsample plain.npy out.npy --upright", "--upright", "does not say")
    shell.refuses("gridsample plain.npy out.npy --rotate 9 --spacing 2", "--set-spacing")
    shell.refuses("gridsample in.nii out.nii --spacing 2", "how to warp")
    shell.refuses("gridsample in.nii out.nii --matrix z=stack.npy --deskew 30", "each slice")
    shell.refuses("gridsample in.nii out.nii --matrix stack.npy --matrix t=stack.npy", "twice")
    shell.refuses("gridsample in.nii out.nii --rotate 9 --fill mean", "give numbers")
    shell.refuses("resize in.nii out.nii --upright --bin 2", "--bin")
    shell.refuses("resize in.nii out.nii --upright --spacing 1 --mode area", "area")
    shell.refuses("resize in.nii out.nii --upright --spacing 1e-9", "too small")
