"""Labels are not blended by default, in any type, format, step or pyramid level."""

from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest

import resamp

CODES = [0, 10, 50, 120]


def blobs(rng, shape=(16, 24, 32)):
    codes = rng.choice(CODES, [-(-n // 5) for n in shape])
    return codes[np.ix_(*(np.arange(n) // 5 for n in shape))]


def is_unblended(path):
    return set(np.unique(resamp.read(path).data)) <= set(CODES)


@pytest.mark.parametrize(
    ("name", "is_labels"),
    [
        *((name, True) for name in ("case_seg", "aseg", "Labels01", "brainMask", "sub-1_dseg")),
        *((name, True) for name in ("labelsTr/case", "masks/007", "atlas/regions")),
        *((name, False) for name in ("masked", "segment3", "LABELED", "scan", "masks/old/007")),
    ],
)
def test_a_name_counts_by_whole_words(shell, rng, name, is_labels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.save(f"{name}.npy", blobs(rng).astype("u1"))
    said = shell(f"resize {name}.npy out.npy --scale 0.7").stderr
    assert is_unblended("out.npy") == ("label mode" in said) == is_labels
    assert "warning" not in said


@pytest.mark.parametrize("kind", ["noise", "fractions", "colours"])
def test_a_name_alone_makes_no_labels(shell, rng, kind):
    x = {
        "noise": rng.integers(0, 200, (16, 24, 32), np.uint8),
        "fractions": blobs(rng).astype("f4") / 7,
        "colours": blobs(rng, (24, 32, 15))[..., ::5].astype("u1"),
    }[kind]
    for name in ("mask", "plain"):
        np.save(f"{name}.npy", x)
        shell(f"resize {name}.npy {name}_out.npy --scale 0.7")
    np.testing.assert_array_equal(np.load("mask_out.npy"), np.load("plain_out.npy"))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha", "ome.tif", "npy"])
def test_every_step_keeps_the_labels(shell, rng, dtype, suffix):
    x = blobs(rng).astype(dtype)
    resamp.write(f"seg.{suffix}", resamp.Image(x, "ZYX", resamp.Geometry(np.eye(4), "mm")))
    for line in (
        "resize {} out.npy --scale 1.3",
        "resize {} out.npy --size 9x9x9 --crop x=3:",
        "resize {} out.npy --bin 2",
        "gridsample {} out.npy --rotate 20",
    ):
        shell(line.format(f"seg.{suffix}"), "-f")
        assert is_unblended("out.npy")
    expected = resamp.resize(x, scales=[1.3] * 3, mode="label")
    np.testing.assert_array_equal(resamp.open(f"seg.{suffix}").resize(scale=1.3), expected)


@pytest.mark.parametrize("flags", ["--mode linear", "--like torch", "--linear-light"])
def test_a_choice_of_filter_overrules_the_name(shell, rng, flags):
    PIL.Image.fromarray(blobs(rng)[0].astype("u1")).save("mask.png")
    shell(f"resize mask.png out.png --scale 1.3 {flags}")
    assert not is_unblended("out.png")


@pytest.mark.parametrize("output", ["out.ome.zarr", "out.ome.tif"])
@pytest.mark.parametrize("source", ["seg.nii", "declared.nii", "seg.nii --mode nearest"])
def test_every_level_of_a_pyramid_keeps_the_labels(shell, rng, output, source):
    if "zarr" in output:
        pytest.importorskip("zarr")
    shell.nifti("seg.nii", blobs(rng).astype("u1"))
    shell.nifti("declared.nii", blobs(rng).astype("u1"), intent=1002)
    name, *flags = source.split()
    shell(
        "resize" if flags else "convert",
        name,
        output,
        "--levels=3",
        *flags,
        *["--scale=1"] * bool(flags),
    )
    for level in range(3):
        assert set(np.unique(resamp.read(output, level=level).data)) <= set(CODES)


def test_labels_stored_beside_a_slope_are_recognised(shell, rng):
    image = nibabel.Nifti1Image(blobs(rng).astype("f4").T, np.eye(4))
    image.set_data_dtype("i2")
    image.to_filename("aseg.nii")
    shell("resize aseg.nii out.nii --scale 0.7")
    assert set(np.unique(nibabel.load("out.nii").get_fdata().round(1))) <= set(CODES)


@pytest.mark.parametrize("mode", ["nearest", "label"])
def test_a_palette_mask_gives_a_recipe_its_codes(shell, rng, mode):
    codes = blobs(rng)[0].astype("u1")
    picture = PIL.Image.fromarray(codes)
    picture.putpalette(rng.integers(0, 256, 768, np.uint8).tobytes())
    picture.save("in.png")
    prepare = resamp.Recipe(scale=2, mode=mode)
    expected = resamp.resize(codes, scales=[2, 2], mode=mode)
    for source in ("in.png", picture, Path("in.png").read_bytes()):
        np.testing.assert_array_equal(np.squeeze(prepare(source)), expected)
