import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from systems import posix_only


def test_info_on_a_volume(shell):
    shell.samples("cells.ome.tif")
    facts = shell.json("info cells.ome.tif")
    assert (facts["shape"], facts["dtype"], facts["axes"]) == ([16, 2, 128, 160], "uint16", "ZCYX")
    assert (facts["spacing"], facts["unit"]) == ([0.5, 0.5, 2], "um")
    assert "membranes" in shell("info cells.ome.tif").stdout


def test_info_on_a_model(shell):
    shell.samples("photo.png")
    shell("resize photo.png out.png --size 8x6 --emit-onnx model.onnx")
    assert shell.json("info model.onnx")["outputs"][0]["shape"] == [6, 8, 3]
    shell.refuses("info photo.png --input-shape 1,3,4,4", "--input-shape")
    shell.refuses("info model.onnx --layout YX", "--layout")


@posix_only
def test_text_from_a_file_cannot_drive_the_terminal(shell):
    volume = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.uint8), np.eye(4))
    volume.header["descrip"] = "\x1b[2Jgone"
    volume.to_filename("\x1b[2J.nii")
    printed = shell("info", "\x1b[2J.nii").stdout
    assert "gone" in printed
    assert "\x1b" not in printed


def test_info_refuses_what_it_cannot_read(shell, tmp_path):
    (tmp_path / "notes.txt").write_text("no picture")
    shell.refuses("info notes.txt", "notes.txt")
    shell.refuses("info missing.png", "missing.png")


@pytest.mark.parametrize(
    ("a", "b", "flags", "status"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], "", 0),
        ([1.0, 2.0], [1, 2], "", 0),
        ([1.0, 2.0], [1.0, 2.0000001], "", 1),
        (np.uint8([0, 9]), np.uint8([1, 8]), "--atol 1", 0),
        (np.int8([-128]), np.int8([127]), "--atol 254", 1),
        ([2**60], [2**60 + 1], "", 1),
        ([101.0], [100.0], "--rtol 0.01", 0),
        ([102.0], [100.0], "--rtol 0.01", 1),
        ([np.nan], [1.0], "--atol 1e30", 1),
        ([1.0], [np.inf], "--rtol 1", 1),
        ([True], [False], "", 1),
        ([1, 2], [1, 2, 3], "", 1),
    ],
)
def test_compare(shell, a, b, flags, status):
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert shell.json(f"compare a.npy b.npy {flags}", status=status)["equal"] == (status == 0)


def test_compare_finds_and_draws_the_error(shell):
    b = np.zeros((5, 6, 3), np.uint8)
    np.save("a.npy", b)
    b[1, 4, 2], b[3, 0, 0] = 10, 2
    np.save("b.npy", b)
    facts = shell.json("compare a.npy b.npy --diff diff.png", status=1)
    assert (facts["differing"], facts["max_error"], facts["max_at"]) == (2, 10, [1, 4, 2])
    drawn = np.asarray(Image.open("diff.png"))
    assert (drawn[1, 4], drawn[3, 0], np.count_nonzero(drawn)) == (255, 51, 2)
    shell.refuses("compare a.npy b.npy --diff diff.png", "--force")
    shell.refuses("compare a.npy b.npy --atol -1", "--atol")


def test_compare_goes_by_meaning(shell, rng):
    pixels = rng.integers(0, 99, (5, 6, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    tifffile.imwrite("b.tif", pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    shell("compare a.png b.tif")
    shell.samples("cells.ome.tif")
    shell("resize cells.ome.tif cells.nii --scale 1")
    shell("compare cells.ome.tif cells.nii")
    shell("compare cells.nii cells.ome.tif")
    shell.nifti("stored.nii", pixels, scaling=(2, 1))
    shell.nifti("real.nii", pixels * 2 + 1, np.diag([1, 1, 1.5, 1]))
    assert "2 voxels apart" in shell("compare stored.nii real.nii").stderr


@pytest.mark.parametrize("pair", ["picture.png tensor.npy", "tensor.npy picture.png"])
@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_picture_equals_its_tensor(shell, rng, pair, batch):
    pixels = rng.integers(0, 255, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save("picture.png")
    tensor = np.moveaxis(pixels, -1, 0).reshape(*batch, 3, 6, 8).copy()
    np.save("tensor.npy", tensor)
    shell(f"compare {pair}")
    tensor[..., 1, 2, 3] += 1
    np.save("tensor.npy", tensor)
    assert shell.json(f"compare {pair}", status=1)["differing"] == 1
    np.save("tensor.npy", tensor.swapaxes(-1, -2))
    assert "shapes" in shell(f"compare {pair}", status=1).stdout
