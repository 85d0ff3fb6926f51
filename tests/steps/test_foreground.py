"""A crop to the nonzero values, or to a mask."""

import itertools

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import resamp
from accuracy import pick, relaid
from resamp import Geometry, Image


def specks(rng, shape, dtype="uint8"):
    x = np.zeros(shape, dtype)
    x[tuple(rng.integers(0, shape, (3, len(shape))).T)] = 1
    return x


def box_of(is_set, axes, margin=0):
    ends = [(each.min(), each.max() + 1) for each in np.nonzero(is_set)]
    pairs = zip(axes, ends, strict=True)
    return tuple(
        slice(max(low - margin, 0), high + margin) if letter in "XYZ" else slice(None)
        for letter, (low, high) in pairs
    )


@pytest.mark.parametrize("seed", range(4))
def test_nonzero_is_numpys_box(seed, monkeypatch):
    monkeypatch.setattr("resamp.pipeline.stream.VIEW_BYTES", 200 if seed % 2 else 2**20)
    rng = np.random.default_rng(seed)
    for _ in range(25):
        axes = pick(rng, ["X", "YX", "YXS", "CYX", "ZYX", "TZYX", "XYZ", "ZCYX"])
        shape = [3 if letter in "TCS" else int(rng.integers(2, 20)) for letter in axes]
        x = specks(rng, shape, pick(rng, ["uint8", "int16", "float32", "bool"]))
        margin = int(rng.integers(3))
        result = Image(relaid(rng, x), axes).convert(crop_to="nonzero", margin=margin)
        np.testing.assert_array_equal(result.to_numpy(), x[box_of(x, axes, margin)])


@pytest.mark.parametrize(
    ("background", "metadata"),
    [
        (np.nan, {}),
        (-9999, {"nodata": -9999}),
        (10, {"scaling": (2, -20)}),
        (-2000, {"padding": (-2000, -2000)}),
    ],
)
def test_what_is_missing_or_a_real_zero_is_background(background, metadata):
    x = np.full((6, 9), background, "float32")
    x[2:4, 3:8] = 5
    assert Image(x, "YX", None, metadata).convert(crop_to="nonzero").shape == (2, 5)


def test_transparency_decides_where_there_is_any():
    x = np.zeros((8, 8, 4), "uint8")
    x[1:3, 1:4, 3] = x[5, 5, 0] = 255
    assert Image(x, "YXS", None, {"alpha": "straight"}).convert(crop_to="nonzero").shape[:2] == (
        2,
        3,
    )
    x[..., 3] = 255
    assert Image(x, "YXS", None, {"alpha": "straight"}).convert(crop_to="nonzero").shape[:2] == (
        1,
        1,
    )


def test_only_the_channel_that_is_picked_counts():
    x = np.zeros((2, 8, 8))
    x[0, :2, :2] = x[1, 5:, 4:] = 1
    assert Image(x, "CYX").convert(crop="c=1", crop_to="nonzero").shape == (1, 3, 4)


def test_the_values_of_an_earlier_call_are_final():
    x = np.float32([[0, 1, 2, 3, 4]])
    lowest_is_zero = Image(x, "YX").clip(percentile=(50, 100), rescale=True)
    assert lowest_is_zero.convert(crop_to="nonzero").to_numpy().tolist() == [[0.5, 1]]


@pytest.mark.parametrize("seed", range(10))
def test_a_mask_on_another_grid(seed):
    """The box holds the corners of every voxel of the mask, and no more."""
    rng = np.random.default_rng(seed)
    own, other = np.diag([1, 1.5, 2, 1]), np.eye(4)
    turn = Rotation.from_rotvec(rng.normal(0, seed % 2, 3)).as_matrix()
    other[:3, :3] = turn * rng.uniform(0.5, 2, 3) * rng.choice([-1, 1], 3)
    other[:3, 3] = own[:3, :3] @ [20, 20, 20] - other[:3, :3] @ [4, 4, 4]
    mask = specks(rng, (8, 9, 10))
    image = Image(rng.random((40, 41, 42)), "ZYX", Geometry(own, "mm", "RAS"))
    result = image.convert(crop_to=Image(mask, "ZYX", Geometry(other, "mm", "RAS")))
    corners = np.argwhere(mask.T)[:, None] + list(itertools.product([-0.5, 0.5], repeat=3))
    places = (corners.reshape(-1, 3) @ other[:3, :3].T + other[:3, 3]) / own.diagonal()[:3]
    box = map(slice, np.int64(places.min(0).round()), np.int64(places.max(0).round()) + 1)
    np.testing.assert_array_equal(result.to_numpy(), image.data[tuple(box)[::-1]])


def test_a_margin_in_millimetres_with_another_orientation(shell):
    x, affine = np.zeros((20, 20, 20), "int16"), np.diag([-1, 2, 5, 1.0])
    x[9:11, 8:11, 7:11] = 3
    shell.nifti("in.nii.gz", x + 1, affine)
    shell.nifti("mask.nii.gz", x, affine)
    np.save("mask.npy", x)
    for mask in ("mask.nii.gz", "mask.npy"):
        shell(f"convert in.nii.gz out.nii -f --orient RAS --crop-to {mask} --margin 4mm")
        result = nibabel.load("out.nii")
        np.testing.assert_array_equal(result.dataobj, (x + 1)[8:12, 6:13, 3:15].T[::-1])
        np.testing.assert_allclose(result.affine @ [0, 0, 0, 1], affine @ [14, 6, 8, 1])


def test_each_file_of_a_batch_has_its_own_box(shell):
    for size in (2, 3):
        np.save(f"{size}.npy", np.pad(np.ones((size, size)), 4))
    shell("convert 2.npy 3.npy --out-dir out --crop-to nonzero")
    assert [np.load(f"out/{size}.npy").shape for size in (2, 3)] == [(2, 2), (3, 3)]


def test_a_mask_is_read_anew(shell):
    np.save("in.npy", np.ones((6, 6)))
    for size in (2, 4):
        np.save("mask.npy", np.pad(np.ones((size, size)), (6 - size) // 2))
        assert resamp.open("in.npy").convert(crop_to="mask.npy").shape == (size, size)


def test_a_stores_labels_get_the_images_box(shell):
    pytest.importorskip("zarr")
    x, labels = np.pad(np.ones((4, 6), "uint8"), 3), np.zeros((10, 12), "uint8")
    labels[4, 5] = 7
    resamp.write("in.ome.zarr", Image(x, "YX"))
    resamp.write("in.ome.zarr/labels/cells", Image(labels, "YX", None, {"labels": True}))
    shell("convert in.ome.zarr out.ome.zarr --crop-to nonzero")
    np.testing.assert_array_equal(resamp.read("out.ome.zarr/labels/cells").data, labels[3:7, 3:9])


def test_refusals(shell):
    x = np.ones((4, 5, 6), "uint8")
    shell.nifti("in.nii", x)
    shell.nifti("empty.nii", 0 * x)
    shell.nifti("far.nii", x, nibabel.affines.from_matvec(np.eye(3), [0, 5, 0]))
    np.save("small.npy", np.ones((5, 5, 6)))
    line = "convert in.nii out.nii --crop-to"
    shell.refuses(f"{line} empty.nii", "the mask is empty")
    shell.refuses("convert empty.nii out.nii --crop-to nonzero", "nothing but zeros")
    shell.refuses(f"{line} far.nii", "wholly outside")
    shell.refuses(f"{line} small.npy", "5×5×6", "4×5×6")
    shell.refuses(f"{line} absent.nii", "absent.nii")
    shell.refuses(f"{line} nonzero --crop x=1:", "conflict")
    shell.refuses(f"{line} nonzero --margin -1", "whole pixels from 0")
    shell.refuses(f"{line} nonzero --margin 1.5", "whole pixels from 0")
    shell.refuses("convert small.npy out.npy --crop-to nonzero --margin 2mm", "--set-spacing")
    with pytest.raises(resamp.ResampError, match="no one box"):
        resamp.Recipe(crop_to="nonzero").to_onnx("model.onnx")
