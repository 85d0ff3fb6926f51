"""Class scores become labels as they are interpolated."""

import tracemalloc

import nibabel
import numpy as np
import pytest

import oracle
import resamp
from accuracy import noise, pick, relaid, tiles
from resamp import Image
from resamp.pipeline import passes


@pytest.mark.parametrize("seed", range(6))
def test_arrays_against_the_oracle(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(passes, "BAND_ELEMENTS", 3000)
        monkeypatch.setattr(passes, "_BANDING_THRESHOLD_BYTES", 0)
    for _ in range(12):
        rank, classes = pick(rng, [2, 2, 3]), pick(rng, [1, 2, 19, 300])
        longest = 40 if rank == 2 and classes < 300 else 8
        shape, axis = rng.integers(1, longest, rank).tolist(), int(rng.integers(rank + 1))
        sizes = rng.integers(1, 3 * longest, rank).tolist()
        shape.insert(axis, classes)
        x = noise(rng, shape, pick(rng, ["float32", "float32", "float64", "float16", "uint8"]))
        given = {"sizes": sizes, "axes": [k for k in range(rank + 1) if k != axis]}
        given["mode"] = pick(rng, ["nearest", "linear", "cubic"])
        labels = resamp.resize(relaid(rng, x), argmax=axis - pick(rng, [0, rank + 1]), **given)
        exact = oracle.resize(np.float64(x), **given)
        assert labels.dtype == (np.uint16 if classes > 256 else np.uint8)
        chosen = np.take_along_axis(exact, np.expand_dims(labels, axis), axis).squeeze(axis)
        assert (exact.max(axis) - chosen).max() <= 2e-5 * np.abs(np.float64(x)).max()
        if given["mode"] == "nearest":
            np.testing.assert_array_equal(labels, exact.argmax(axis))


def test_the_first_wins_a_tie_and_what_is_missing_never_does():
    x = np.float32([[1, np.nan, np.nan, -np.inf, 9], [1, 0, np.nan, -np.inf, 2]])
    assert resamp.resize(x, scales=[1, 1], argmax=0).tolist() == [0, 1, 0, 0, 0]
    assert resamp.resize(x, scales=[1, 1], argmax=0, nodata=9)[-1] == 1
    out = np.empty(10, "uint8")
    assert resamp.resize(x, scales=[1, 2], argmax=0, out=out) is out


@pytest.mark.parametrize("way", ["resize", "matrix", "flow", "mapping"])
def test_the_scores_are_never_held_at_the_outputs_size(way, rng):
    """They would take 320 MB."""
    x = rng.random((20, 100, 100), "float32")
    x.flags.writeable = False
    image, grid = Image(x, "CYX"), np.zeros((100, 100, 2), "float32")
    job = {
        "resize": lambda: resamp.resize(x, scales=[1, 20, 20], mode="linear", argmax=0),
        "matrix": lambda: image.warp(rotate=5, size="2000x2000", argmax=True).to_numpy(),
        "flow": lambda: image.warp(flow=grid, size="2000x2000", argmax=True).to_numpy(),
        "mapping": lambda: resamp.Recipe(scale=20).mapping((100, 100), rotate=5).apply(x, argmax=0),
    }[way]
    job()  # which compiles
    tracemalloc.start()
    labels = job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.shape == (2000, 2000) and peak < labels.nbytes + 64e6


@pytest.mark.parametrize("mode", ["linear", "nearest", "bspline"])
def test_a_warp_is_the_argmax_of_its_scores(mode, rng, monkeypatch):
    monkeypatch.setattr(passes, "BAND_ELEMENTS", 2000)
    monkeypatch.setattr(passes, "_BANDING_THRESHOLD_BYTES", 0)
    image = Image(noise(rng, (5, 9, 20, 30), "int16"), "CZYX", None, {"scaling": (-2, 1)})
    for given in ({"rotate": "x=20"}, {"flow": rng.normal(0, 1, (9, 20, 30, 3))}):
        labels = image.warp(**given, mode=mode, argmax=True)
        expected = image.warp(**given, mode=mode, dtype="float32").to_numpy().argmax(0)
        np.testing.assert_array_equal(labels.to_numpy(), expected)
        for region in tiles(labels.shape, (5, 11, 16)):
            np.testing.assert_array_equal(labels[region], expected[region])


def test_a_niftis_last_axis_is_the_classes(shell, rng):
    x, affine = rng.random((4, 6, 7, 8), "float32"), np.diag([2, 2, 2, 1.0])
    shell.nifti("scores.nii.gz", x, affine)
    shell.nifti("original.nii.gz", np.zeros((12, 14, 19), "int16"))
    shell("gridsample scores.nii.gz soft.nii.gz -r original.nii.gz")
    expected = np.asarray(nibabel.load("soft.nii.gz").dataobj).argmax(-1)
    result = shell("gridsample scores.nii.gz seg.nii.gz -r original.nii.gz --argmax")
    labels = nibabel.load("seg.nii.gz")
    assert "warning" not in result.stderr and labels.header["intent_code"] == 1002
    assert labels.get_data_dtype() == np.uint8
    np.testing.assert_array_equal(labels.dataobj, expected)
    np.testing.assert_array_equal(labels.affine, np.eye(4))
    shell("gridsample scores.nii.gz seg.nii.gz -f -r original.nii.gz --argmax --fill 255")
    expected[15:], expected[:, 13:], expected[..., 11:] = 255, 255, 255
    np.testing.assert_array_equal(nibabel.load("seg.nii.gz").dataobj, expected)


def test_the_later_steps_take_the_labels(rng, tmp_path):
    x, names = rng.random((3, 4, 6), "float32"), ["air", "fat", "bone"]
    image = Image(x, "CYX", None, {"channel_names": names, "display_ranges": [(0, 1)] * 3})
    labels = image.resize(
        scale=2, argmax=True, multiple=16, anchor="top-left", fill=9, dtype="int16"
    )
    inner = image.resize(scale=2).to_numpy().argmax(0)
    expected = np.pad(inner, [(0, 8), (0, 4)], constant_values=9)
    labels.to_onnx(path := tmp_path / "model.onnx")
    for result in (labels.to_numpy(), resamp.run(path, x)["output"]):
        assert result.dtype == np.int16
        np.testing.assert_array_equal(result, expected)
    assert labels.metadata.labels and "display_ranges" not in labels.metadata
    assert [row["name"] for row in labels.metadata.label_table["properties"]] == names


def test_refusals(shell):
    np.save("in.npy", np.zeros((5, 6, 7), "float32"))
    shell.refuses("resize in.npy out.npy --scale 2 --argmax --layout ZYX", "axis of classes")
    shell.refuses("resize in.npy out.npy --scale 2 --argmax --layout CYX --mean 0", "--mean")
    shell.refuses("gridsample in.npy out.npy --rotate 5 --argmax --layout CYX --fill -1", "label")
    for axis in (True, 3, 0.5):
        with pytest.raises(resamp.ResampError, match="argmax"):
            resamp.resize(np.zeros((2, 3, 4)), scales=[1, 2, 2], argmax=axis)
