"""resamp gridsample with --grid, --flow and --theta."""

import nibabel
import numpy as np
import pytest

import oracle

THETA = np.array([[0.9, -0.25, 0.125], [0.3, 1.1, -0.5]])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid(shell, rng, mode, padding, corners):
    x = rng.random((7, 9, 3), np.float32)
    grid = rng.uniform(-1.3, 1.3, (1, 5, 6, 2)).astype(np.float32)
    np.save("grid.npy", grid if corners else grid[0])
    flags = f"--grid grid.npy --mode {mode} --padding {padding}" + " --align-corners" * corners
    expected = oracle.grid_sample(x.transpose(2, 0, 1)[None], grid, mode, padding, corners)
    result = shell.on_array("gridsample", x, flags)
    np.testing.assert_allclose(result, expected[0].transpose(1, 2, 0), atol=2e-5)


@pytest.mark.parametrize("shape", [(1, 8, 4, 5), (1, 1, 4, 4), (3, 2, 5, 6), (2, 1, 4, 5, 6)])
def test_a_bare_tensor_is_taken_as_onnx_takes_it(shell, rng, shape):
    x, rank = rng.random(shape, np.float32), len(shape) - 2
    theta = rng.normal(0, 0.6, (shape[0], rank, rank + 1))
    grid = oracle.affine_grid(theta, shape)
    np.save("theta.npy", theta)
    np.save("grid.npy", grid)
    for flags in ("--grid grid.npy", "--theta theta.npy"):
        result = shell.on_array("gridsample", x, flags)
        np.testing.assert_allclose(result, oracle.grid_sample(x, grid), atol=2e-5)


def test_theta_with_a_size_covers_the_same_field_of_view(shell, rng):
    x = rng.random((4, 6, 8), np.float32)
    shell.nifti("in.nii", x)
    np.savetxt("theta.txt", np.eye(4))
    shell("gridsample in.nii warped.nii --theta theta.txt --size 4x12 --padding border")
    shell("resize in.nii resized.nii --size 4x12 --no-antialias")
    warped, resized = nibabel.load("warped.nii"), nibabel.load("resized.nii")
    np.testing.assert_allclose(warped.get_fdata(), resized.get_fdata(), atol=1e-5)
    np.testing.assert_array_equal(warped.affine, resized.affine)


def test_flow_is_in_voxels_x_first(shell, rng):
    x = rng.random((5, 6, 7), np.float32)
    flow = np.broadcast_to(np.float32([2, -1, 0.5]), (5, 6, 7, 3))
    expected = np.zeros_like(x)
    expected[:, 1:, :-2] = (x + np.concatenate([x[1:], 0 * x[:1]]))[:, :-1, 2:] / 2
    np.save("flow.npy", flow)
    shell.nifti("flow.nii.gz", np.moveaxis(flow, -1, 0))
    for name in ("flow.npy", "flow.nii.gz"):
        result = shell.on_array("gridsample", x, f"--flow {name}")
        np.testing.assert_allclose(result, expected, atol=1e-6)


MATRIX_FILES = [
    "0.9 -0.25 0.125\n0.3 1.1 -0.5\n",
    "0.9,-0.25,0.125\r\n0.3,1.1,-0.5\r\n0,0,1",
    "\ufeffsep=;\n0,9;-0,25;0,125\n0,3;1,1;-0,5\n;;\n",
    "0,9\t−0,25\t0,125\r0,3\t1,1\t-0,5\r",
    '"0,9","-0,25","0,125"\n"0,3","1,1","-0,5"\n',
    '"0.9","-0.25","0.125",\n"0.3","1.1","-0.5",\n',
    "My theta, version 2\n\nx,y,shift\n0.9, -0.25, 0.125  # first\n\n.3, +1.1, -5E-1\nMade today\n",
    "0.9 -0.25 0.125 0.3 1.1 -0.5",
    "[[0.9, -0.25, 0.125], [0.3, 1.1, -0.5]]",
    '{"size": [4, 4], "theta": [[[0.9, -0.25, 0.125], [0.3, 1.1, -0.5]]]}',
    "[[ 0.9   -0.25   0.125]\n [ 0.3    1.1   -0.5  ]]",
    "tensor([[[ 0.9000, -0.2500,  0.1250],\n [ 0.3000,  1.1000, -0.5000]]], dtype=torch.float64)",
    ",0,1,2\n0,0.9,-0.25,0.125\n1,0.3,1.1,-0.5\n",
    "(0.9, -0.25, 0.125),\n(0.3, 1.1, -0.5)",
    "[0.9 -0.25 0.125; 0.3 1.1 -0.5]",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", MATRIX_FILES)
def test_matrix_files_as_people_save_them(shell, tmp_path, text, encoding):
    np.save("in.npy", np.zeros((4, 4)))
    (tmp_path / "theta").write_bytes(text.encode(encoding))
    facts = shell.json("gridsample in.npy out.npy --theta theta --dry-run")
    assert facts["attributes"]["theta"] == THETA.tolist()


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("", "empty"),
        ("1 0 0\n0 1", "line 2 has 2"),
        ("1 0 0\n0 l 0", "line 2: 'l'"),
        ("1,(0.5),0\n0,1,0", "'(0.5)'"),
        ("#N/A,0,0\n0,1,0", "'#N/A'"),
        ("a b 1\n0 1 0\n0 0 1", "line 1: 'a'"),
        ("1,,0\n0,1,0", "line 1"),
        ("1 0 0\n0 nan 0", "NaN"),
        ("1 0\n0 1", "2 rows of 3"),
        ("1 0 0\n0 1 0\n0.1 0 1", "--grid"),
        ("0,1,2\n1,0,0\n0,0,1", "column numbers"),
        ("[[1, 0, 0], [0, 1]]", "one length"),
        ("[[1, 0, 0], [0, 1, 0]", "brackets"),
        ('{"a": [1], "b": [2]}', "theta"),
        ("just words", "no row of numbers"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0", "3-D"),
    ],
)
def test_bad_matrix_files(shell, tmp_path, text, word):
    np.save("in.npy", np.zeros((4, 4)))
    (tmp_path / "theta").write_text(text)
    shell.refuses("gridsample in.npy out.npy --theta theta", word)


@pytest.mark.parametrize(
    ("flag", "shape", "words"),
    [
        ("--grid", (4, 4), ["(4, 4)", "(H, W, 2)"]),
        ("--grid", (2, 6, 5), ["(2, 6, 5)", "last axis"]),
        ("--grid", (4, 4, 2), ["2-D", "needs 3-D"]),
        ("--grid", (2, 4, 4, 4, 3), ["batch of 2"]),
        ("--flow", (7, 6, 5, 3), ["(7, 6, 5, 3)", "(5, 6, 7, 3)"]),
    ],
)
def test_coordinates_of_the_wrong_shape(shell, flag, shape, words):
    shell.nifti("in.nii", np.zeros((5, 6, 7), np.uint8))
    np.save("points.npy", np.zeros(shape, np.float32))
    shell.refuses(f"gridsample in.nii out.nii {flag} points.npy", *words)


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("", "--grid"),
        ("--grid g --flow f", "conflict"),
        ("-t affine.mat", "-r"),
        ("--grid g --size 4x4 --spacing 2", "conflict"),
        ("--theta t --fill 1", "--fill"),
        ("--flow f --align-corners", "--align-corners"),
        ("-r ref --padding border", "--padding"),
        ("-r in.npy --emit-onnx m.onnx", "--emit-onnx"),
    ],
)
def test_flags_that_do_not_apply(shell, flags, word):
    np.save("in.npy", np.zeros((4, 4)))
    shell.refuses(f"gridsample in.npy out.npy {flags}", word)


@pytest.mark.parametrize("shape", [(2, 6, 7, 3), (1, 5, 6, 7, 2)])
def test_a_batch_with_channels_last(shell, rng, shape):
    x = rng.random(shape, np.float32)
    grid = rng.uniform(-1, 1, (*shape[:-1], len(shape) - 2)).astype(np.float32)
    np.save("grid.npy", grid)
    expected = np.moveaxis(oracle.grid_sample(np.moveaxis(x, -1, 1), grid), 1, -1)
    result = shell.on_array("gridsample", x, "--grid grid.npy")
    np.testing.assert_allclose(result, expected, atol=1e-5)
