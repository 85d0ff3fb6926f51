"""resamp gridsample with --rotate, --deskew, --matrix and --expand."""

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import resamp
from resamp.core.regions import split, whole


def stack(values, spacing, axes="ZYX"):
    return resamp.Image(values, axes, resamp.Geometry(np.diag([*spacing, 1.0]), "um"))


def positions(image):
    """Of each voxel, in the world, x first."""
    indices = np.indices([image.length(axis) for axis in "ZYX"])[::-1]
    return nibabel.affines.apply_affine(image.geometry.affine, np.moveaxis(indices, 0, -1))


def bead(points, centre, radius):
    return np.exp(-((points - centre) ** 2).sum(axis=-1) / (2 * radius**2)).astype(np.float32)


def assert_round_bead(image, centre, radius):
    points, weights = positions(image).reshape(-1, 3), image.to_numpy().ravel()
    np.testing.assert_allclose(np.average(points, 0, weights), centre, atol=0.01 * radius)
    spread = np.cov(points.T, aweights=np.maximum(weights, 0), ddof=0) / radius**2
    np.testing.assert_allclose(spread, np.eye(3), atol=0.03)


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(
    ("rotate", "offset"),
    [
        (90, (0, -1, 0.5)),
        ("x=90", (1, 0.5, 0)),
        ("y=90", (-0.5, 0, 1)),
        ("x=90,z=90", (0.5, -1, 0)),
        ({"z": 90, "x": 90}, (0, 0.5, 1)),
        ((0, 30, 0), (0.75**0.5 - 0.25, 0, 0.5 + 0.5 * 0.75**0.5)),
    ],
)
def test_a_bead_stays_round_with_voxels_of_4_to_1(rotate, offset, expand):
    empty = stack(np.zeros((25, 81, 91), np.float32), (0.1, 0.1, 0.4))
    middle = positions(empty).mean(axis=(0, 1, 2))
    image = stack(bead(positions(empty), middle + np.array([1, 0, 0.5]), 0.7), (0.1, 0.1, 0.4))
    turned = image.warp(rotate=rotate, expand=expand, mode="cubic")
    assert turned.geometry.spacing == pytest.approx((0.1, 0.1, 0.4))
    assert_round_bead(turned, middle + offset, 0.7)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("quarters", [1, 2, 3, -1, 4])
def test_right_angles_are_exact_and_counter_clockwise(shell, rng, quarters, mode):
    x = rng.integers(0, 256, (6, 9, 3), np.uint8)
    result = shell.on_array("gridsample", x, f"--rotate {90 * quarters} --expand --mode {mode}")
    np.testing.assert_array_equal(result, np.rot90(x, quarters))


def test_a_rotation_is_scipys(shell, rng):
    x = rng.random((3, 20, 31), np.float32)
    result = shell.on_array("gridsample", x, "--layout ZYX --rotate 25 --fill 2")
    expected = ndimage.rotate(x, 25, (1, 2), False, order=1, mode="grid-constant", cval=2)
    np.testing.assert_allclose(result, expected, atol=2e-5)


def test_expand_holds_everything_and_no_more(shell):
    result = shell.on_array("gridsample", np.ones((40, 60)), "--rotate 30 --expand")
    assert result.shape == (65, 72)  # 40 cos + 60 sin is 64.6, and 60 cos + 40 sin is 71.96
    assert result.sum() == pytest.approx(40 * 60, rel=1e-3)


def test_pixels_that_are_not_square(shell):
    x = np.zeros((20, 40), np.uint8)
    x[8:12, 16:24] = 255  # a square on paper
    Image.fromarray(x).save("in.png", dpi=(200, 100))
    shell("gridsample in.png out.png --rotate 90 --mode nearest")
    np.testing.assert_array_equal(Image.open("out.png"), x)


def test_a_turn_about_the_centre_of_an_oblique_volume(shell, rng):
    affine = np.array([[0, -2, 0, 10], [1, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1.0]])
    shell.nifti("in.nii", rng.random((5, 6, 7), np.float32), affine)
    shell("gridsample in.nii out.nii --rotate x=20,z=30 --expand")
    before, after = resamp.open("in.nii"), resamp.open("out.nii")
    np.testing.assert_allclose(after.geometry.affine[:3, :3], affine[:3, :3], atol=1e-6)
    np.testing.assert_allclose(*(positions(i).mean(axis=(0, 1, 2)) for i in (before, after)), 1e-6)


@pytest.mark.parametrize(("deskew", "along", "angle"), [(31.8, 1, 31.8), ("x=-30", 0, 150)])
def test_a_deskewed_bead_is_round_and_at_its_place(deskew, along, angle):
    spacing, shape = (0.1, 0.1, 0.3), (60, 150, 150)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    points = positions(stack(np.zeros(shape), spacing))
    points[..., along] += points[..., 2] * cos
    points[..., 2] *= sin
    centre = points[30, 75, 75] + 0.03
    image = stack(bead(points, centre, 0.6), spacing)
    upright = image.warp(deskew=deskew)
    assert upright.geometry.spacing == pytest.approx((0.1, 0.1, 0.3 * sin))
    assert upright.shape[2 - along] == 150 + np.ceil(59 * 3 * abs(cos))
    assert_round_bead(upright, centre, 0.6)
    ones = stack(np.ones(shape, np.float32), spacing).warp(deskew=deskew).to_numpy()
    np.testing.assert_allclose(ones.sum(axis=(1, 2), dtype=float), 150 * 150, rtol=1e-6)


def test_a_deskew_and_a_turn_are_one_pass(rng):
    image = stack(rng.random((6, 7, 8), np.float32), (1, 1, 2))
    upright = image.warp(deskew=60)
    assert upright.shape == (6, 12, 8)
    np.testing.assert_array_equal(upright[3, 3:10], image[3])
    both = image.warp(deskew=60, rotate=90, expand=True)
    np.testing.assert_allclose(both, np.rot90(upright, axes=(1, 2)), atol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "label"])
@pytest.mark.parametrize("shape", [(2, 3), (3, 3), (3, 4), (4, 4)])
def test_a_matrix_is_resamp_warps(shell, rng, shape, mode):
    x = rng.integers(0, 9, (6, 7, 8)).astype(np.float32)
    np.savetxt("m.txt", matrix := np.eye(*shape) + rng.normal(0, 0.03, shape))
    flags = f"--layout ZYX --matrix m.txt --mode {mode} --size 9x5"
    sizes = [6, 5, 9][4 - shape[1] :]
    expected = resamp.warp(x, matrix, sizes, mode=mode, fill=3)
    np.testing.assert_array_equal(shell.on_array("gridsample", x, f"{flags} --fill 3"), expected)
    expected = resamp.warp(x, matrix, sizes, mode=mode, padding_mode="reflection")
    result = shell.on_array("gridsample", x, f"{flags} --padding reflection")
    np.testing.assert_array_equal(result, expected)


def test_one_matrix_leaves_each_sample_at_its_place(rng):
    empty = stack(np.zeros((9, 10, 11)), (0.5, 0.5, 2))
    ramp = stack(positions(empty) @ [1, 10, 100], (0.5, 0.5, 2))
    matrix = np.diag([2, 0.5, 1, 1]) + np.vstack([rng.normal(0, 0.05, (3, 4)), np.zeros(4)])
    moved = ramp.warp(matrix=matrix, expand=True, fill=np.nan)
    is_inside = np.isfinite(values := moved.to_numpy())
    assert is_inside.mean() > 0.3
    np.testing.assert_allclose(values[is_inside], (positions(moved) @ [1, 10, 100])[is_inside])


@pytest.mark.parametrize(
    ("axes", "letter"), [("TCZYX", "T"), ("TCZYX", "C"), ("ZCYX", "C"), ("ZYX", "Z"), ("YXS", "S")]
)
def test_a_matrix_for_each_item(rng, axes, letter):
    x = rng.random([3 if axis == letter else 9 if axis in "XY" else 2 for axis in axes])
    matrices = np.eye(2, 3) + rng.normal(0, 0.1, (3, 2, 3))
    warped, axis = resamp.Image(x, axes).warp(matrix=matrices), axes.index(letter)
    plane = [axes.replace(letter, "").index(name) for name in "YX"]
    items = [resamp.warp(x.take(k, axis), matrices[k], axes=plane) for k in range(3)]
    np.testing.assert_array_equal(warped, expected := np.stack(items, axis))
    for region in split(whole(x.shape), [2 + 2 * (name in "XY") for name in axes]):
        np.testing.assert_array_equal(warped.data.read(region), expected[region])


def test_expand_holds_every_item_of_a_drift(shell, rng):
    stack(x := rng.random((2, 5, 6), np.float32), (2, 2, 1), "TYX").write("in.ome.tif")
    shifts = np.array([[[1, 0, 2], [0, 1, 0]], [[1, 0, 0], [0, 1, -1]]])
    np.savetxt("rows.csv", shifts.reshape(2, 6), delimiter=",")
    np.savetxt("squares.txt", np.concatenate([[*each, [0, 0, 1]] for each in shifts]))
    for name in ("rows.csv", "squares.txt"):
        said = shell(f"gridsample in.ome.tif out.ome.tif -f --matrix {name} --expand").stderr
        result = resamp.read("out.ome.tif")
        assert result.shape == (2, 6, 8) and "warning" not in said
        assert result.geometry.origin[:2] == (-4, 0) and result.geometry.spacing[:2] == (2, 2)
        np.testing.assert_array_equal(result[0, :5, :6], x[0])
        np.testing.assert_array_equal(result[1, 1:, 2:], x[1])
    assert resamp.open("in.ome.tif").warp(matrix=shifts * 2).geometry is None


@pytest.mark.parametrize(
    "way", [{"rotate": "x=20,z=30"}, {"deskew": 30}, {"matrix": np.eye(3, 4) + 0.01}]
)
def test_x_is_x_in_any_layout(rng, way):
    x = rng.random((5, 6, 7), np.float32)
    plain, other = stack(x, (1, 2, 3)).warp(**way), stack(x.T, (1, 2, 3), "XYZ").warp(**way)
    np.testing.assert_allclose(other.to_numpy().T, plain, atol=1e-5)


def test_no_data_stays_outside_a_turn():
    x = np.full((20, 20), 2000, np.uint16)
    x[5:9, 5:9] = 7
    turned = resamp.Image(x, "YX").warp(rotate=30, expand=True, nodata=7).to_numpy()
    assert np.unique(turned).tolist() == [7, 2000] and turned[0, 0] == 7


@pytest.mark.parametrize("corners", ["", "--align-corners"])
def test_antialias_takes_the_noise_out_of_a_shrinking(shell, rng, corners):
    x = rng.normal(size=(90, 90))
    np.savetxt("third.txt", [[3, 0, 1], [0, 3, 1]])
    np.savetxt("theta.txt", [[1, 0, 0], [0, 1, 0]])
    flags = "--size 30x30 --antialias --padding border"
    resized = shell.on_array("resize", x, "--size 30x30")
    np.testing.assert_allclose(
        shell.on_array("gridsample", x, f"--matrix third.txt {flags}"), resized
    )
    if corners:
        step = 89 / 29
        resized = resamp.warp(
            x, np.eye(2, 3) * step, [30, 30], padding_mode="border", antialias=True
        )
    result = shell.on_array("gridsample", x, f"--theta theta.txt {flags} {corners}")
    np.testing.assert_allclose(result, resized, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--rotate thirty", "degrees"),
        ("--rotate 10,20", "degrees"),
        ("--rotate nan", "degrees"),
        ("--rotate x=1,x=2", "once"),
        ("--rotate t=5", "degrees"),
        ("--rotate 30 --size 4x4 --spacing 2", "conflict"),
        ("--rotate 30 --theta flat.txt", "conflict"),
        ("--rotate 30 --mode nearest --antialias", "--antialias"),
        ("--rotate 30 --padding border --fill 1", "--fill"),
        ("--rotate 30 --align-corners", "--align-corners"),
        ("--rotate 30 --emit-onnx m.onnx", "--emit-onnx"),
        ("--matrix shear.txt --emit-onnx m.onnx", "--emit-onnx"),
        ("--matrix flat.txt", "singular"),
        ("--theta flat.txt --layout TYX --antialias --emit-onnx m.onnx", "--emit-onnx"),
        ("--deskew 30", "--set-spacing"),
        ("--deskew 30 --layout TYX", "--layout"),
        ("--deskew 0", "angle"),
        ("--deskew z=30", "x or y"),
        ("--rotate x=30 --layout TYX", "--layout"),
        ("--matrix flat.txt --expand", "singular"),
        ("--matrix flat.txt --size 3x3x3", "--size"),
        ("--matrix two.npy", "2 matrices"),
        ("--matrix in.npy", "2×3"),
        ("--theta flat.txt --expand", "--expand"),
        ("--flow in.npy --antialias", "--antialias"),
    ],
)
def test_refusals(shell, flags, word):
    np.save("in.npy", np.zeros((5, 6, 7)))
    np.save("two.npy", [np.eye(2, 3)] * 2)
    np.savetxt("flat.txt", [[1, 1, 0], [2, 2, 0]])
    np.savetxt("shear.txt", [[1, 1, 0], [0, 1, 0]])
    shell.refuses(f"gridsample in.npy out.npy {flags}", word)


def test_a_turn_out_of_the_plane_needs_the_step_between_planes():
    image = stack(np.zeros((4, 5, 6)), (0.1, 0.1, 1))
    image.metadata["unknown_spacing"] = "Z"
    assert image.warp(rotate=10).shape == (4, 5, 6)
    with pytest.raises(resamp.ResampError, match="none in z"):
        image.warp(rotate="x=10")
