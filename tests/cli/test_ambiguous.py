"""An argument that could mean two things, or none, is refused, and the advice works."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import resamp
from resamp import Image, ResampError


@pytest.mark.parametrize("letter", "tc")
def test_a_stack_of_matrices_that_fits_time_and_channels(shell, rng, letter):
    resamp.write("in.ome.tif", Image(x := rng.random((2, 2, 5, 6), np.float32), "TCYX"))
    np.save("shifts.npy", [np.eye(2, 3), [[1, 0, 2], [0, 1, 0]]])
    shell.refuses("gridsample in.ome.tif out.npy --matrix shifts.npy", "t=", "c=")
    shell(f"gridsample in.ome.tif out.npy --matrix {letter}=shifts.npy")
    moved = np.moveaxis(expected := x.copy(), "tc".index(letter), 0)[1]
    moved[:] = np.pad(moved[..., 2:], [(0, 0), (0, 0), (0, 2)])
    np.testing.assert_array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize("samples", [1, 3, 4])
def test_a_warp_takes_a_short_last_axis_for_a_pixels_samples(rng, samples):
    x, matrix = rng.random((9, 11, samples), np.float32), [[0.9, 0.1, 0], [0, 1, 0.5]]
    planes = [resamp.warp(x[..., k], matrix) for k in range(samples)]
    np.testing.assert_allclose(resamp.warp(x, matrix), np.dstack(planes), atol=1e-6)


def test_a_singular_matrix_makes_only_a_single_line(rng):
    x, matrix = rng.random((9, 11), np.float32), [[1, 0, 0], [0, 0, 4]]
    with pytest.raises(ResampError, match="singular"):
        resamp.warp(x, matrix)
    np.testing.assert_array_equal(resamp.warp(x, matrix, [1, 11]), x[4:5])


@pytest.mark.parametrize(
    "line",
    [
        "resize --scale nan",
        "resize --scale 0",
        "resize --size 0x0",
        "resize --scale 2 --mode cubic --cubic-a inf",
        "convert --std nan",
        "convert --set-spacing inf",
        "convert --set-spacing -1",
        "convert --extent 9x9 --fill 300",
        "clip --percentile 90,10",
        "clip --window 5,-1",
        "gridsample --rotate inf",
        "gridsample --matrix nan.txt",
    ],
)
def test_senseless_numbers_are_refused(shell, line):
    np.save("in.npy", np.ones((6, 7), "u1"))
    Path("nan.txt").write_text("1 0 nan\n0 1 0\n")
    command, flags = line.split(maxsplit=1)
    shell.refuses(f"{command} in.npy out.npy {flags}")


def test_a_masked_array_is_not_taken_for_its_hidden_values():
    x = np.ma.masked_equal(np.float32([[1, 9], [1, 1]]), 9)
    with pytest.raises(ResampError, match="filled"):
        resamp.resize(x, scales=[2, 2], mode="linear")


def test_an_outputs_name_is_never_part_of_its_path(shell):
    text = "g (float[2] x) => (float[2] y) { y = Clip(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.node[0].output[0] = model.graph.output[0].name = "../net/out"
    onnx.save(model, "m.onnx")
    np.save("x.npy", np.float32([1, 2]))
    shell("run m.onnx -i x.npy -o ../net/out=y.npy")
    assert np.load("y.npy").tolist() == [1, 2]
    shell.refuses("run m.onnx -i x.npy -o wrong=z.npy", "../net/out")


def test_an_empty_batch_may_give_its_own_length_as_a_size():
    x = np.zeros((0, 3, 4, 5), np.float32)
    assert resamp.resize(x, sizes=[0, 3, 6, 10], mode="linear").shape == (0, 3, 6, 10)
    with pytest.raises(ResampError, match="above 0"):
        resamp.resize(x, sizes=[0, 0, 6, 10])


def test_a_reference_of_several_series_is_converted_first(shell, rng):
    h5py = pytest.importorskip("h5py")
    shell.nifti("in.nii", rng.random((6, 7, 8), np.float32))
    with h5py.File("ref.h5", "w") as file:
        file["a"] = file["b"] = np.zeros((6, 7, 8))
        file["c"] = np.zeros((6, 7, 9))
    line = "gridsample in.nii out.nii -t identity -r"
    shell.refuses(f"{line} ref.h5", "--series", "convert ref.h5 that way first")
    shell("convert ref.h5 ref.nii --series c")
    shell(f"{line} ref.nii")
    assert resamp.open("out.nii").shape == (6, 7, 9)
