"""resamp clip: bounds, percentiles, windows and rescaling."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import resamp


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--min 0 --max 1", [0, 1, np.nan]),
        ("--min 0 --max nan", [0, 3, np.nan]),
        ("--max -1", [-2, -1, np.nan]),
        ("--min 2 --max 1", [1, 1, np.nan]),
        ("--window 1,2", [0, 2, np.nan]),
        ("--percentile 20,100", [-1, 3, np.nan]),
        ("--min -4 --max 4 --rescale", [0.25, 0.875, np.nan]),
        ("--min -4 --max 2 --rescale --dtype uint8", [85, 255, 0]),
        ("--min -2 --max 3 --rescale --dtype int16", [-32768, 32767, 0]),
        ("--max 2.6 --dtype uint8", [0, 3, 0]),
    ],
)
def test_bounds(shell, flags, expected):
    result = shell.on_array("clip", np.array([-2, 3, np.nan], np.float32), flags)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("flags", ["", "--dtype uint64"])
def test_large_integers_stay_exact(shell, flags):
    big = 2**60
    result = shell.on_array("clip", np.array([big, big + 3, big + 9]), f"--max {big + 5} {flags}")
    assert result.tolist() == [big, big + 3, big + 5]


@pytest.mark.parametrize("slope", [0.1, -0.1, 2])
def test_bounds_are_in_real_units(shell, slope):
    shell.nifti(
        "in.nii", np.arange(-100, 100, dtype=np.int16).reshape(2, 10, 10), scaling=(slope, 2)
    )
    real = nibabel.load("in.nii").get_fdata()
    shell("clip in.nii out.nii --min -2 --max 6")
    assert nibabel.load("out.nii").get_data_dtype() == np.int16
    np.testing.assert_allclose(nibabel.load("out.nii").get_fdata(), real.clip(-2, 6), atol=1e-6)
    shell("clip in.nii float.nii --percentile 10,75 --dtype float32")
    expected = real.clip(*np.percentile(real, [10, 75]))
    np.testing.assert_allclose(nibabel.load("float.nii").get_fdata(), expected, atol=1e-5)


def test_a_ct_becomes_an_8_bit_stack(shell):
    shell.samples("ct.nii.gz")
    shell("clip ct.nii.gz out.tif --window 40,400 --rescale --dtype uint8")
    units = nibabel.load("ct.nii.gz").get_fdata().T
    result = tifffile.imread("out.tif")
    assert result.dtype == np.uint8
    assert np.abs(result - (units.clip(-160, 240) + 160) / 400 * 255).max() <= 0.5 + 1e-9


def test_alpha_is_neither_counted_nor_clipped(shell):
    Image.fromarray(np.array([[[10, 255], [20, 0], [30, 40]]], np.uint8)).save("in.png")
    shell("clip in.png out.png --percentile 0,50 --rescale")
    assert np.asarray(Image.open("out.png")).tolist() == [[[0, 255], [255, 0], [255, 40]]]


def test_a_constant_image_is_rescaled_with_a_warning(shell):
    np.save("in.npy", np.full(5, 3.0))
    assert "constant" in shell("clip in.npy out.npy --percentile 1,99 --rescale").stderr
    assert np.load("out.npy").tolist() == [0] * 5


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("", "--window"),
        ("--min 0 --window 1,2", "conflict"),
        ("--min zero", "not a number"),
        ("--percentile 99,1", "rise"),
        ("--percentile 1,101", "100"),
        ("--percentile 5", "1,99"),
        ("--percentile 1,99", "NaN"),
        ("--window 40,0", "width"),
        ("--window 40,inf", "finite"),
        ("--min 0 --rescale", "--max"),
        ("--min 1 --max 1 --rescale", "below"),
    ],
)
def test_refusals(shell, flags, word):
    np.save("in.npy", np.full(3, np.nan))
    shell.refuses(f"clip in.npy out.npy {flags}", word)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--min 300", [300, 300]),
        ("--max -5", [-5, -5]),
        ("--min 400 --max 300", [300, 300]),
        ("--min -5 --max 300", [1, 200]),
    ],
)
def test_a_bound_that_only_the_output_type_holds(shell, flags, expected):
    assert shell.on_array("clip", np.uint8([1, 200]), f"{flags} --dtype int16").tolist() == expected


@pytest.mark.parametrize("flags", ["", "--dtype uint8", "--dtype float32", "--min 0 --rescale"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_single_number(shell, dtype, flags):
    result = shell.on_array("clip", np.array(3, dtype), f"--max 1 {flags}")
    assert result.shape == ()
    assert result == (255 if "rescale" in flags and dtype == np.uint8 else 1)


@pytest.mark.parametrize("layout", ["CYX", "ZCYX", "YXS"])
@pytest.mark.parametrize("flags", ["", "--rescale", "--rescale --dtype float32", "--nodata 7"])
def test_each_channel_is_clipped_as_if_it_were_alone(shell, rng, layout, flags):
    axis = layout.replace("S", "C").index("C")
    planes = [rng.integers(0, top, (4, 9, 11)[4 - len(layout) :], "u2") for top in (20, 900, 60000)]
    flags = f"--percentile 5,90 {flags}"
    alone = [shell.on_array("clip", plane, flags) for plane in planes]
    found = shell.on_array(
        "clip", np.stack(planes, axis), f"{flags} --per-channel --layout {layout}"
    )
    np.testing.assert_array_equal(found, np.stack(alone, axis), strict=True)


def test_per_channel_bounds_and_display_ranges(shell, rng):
    values = rng.random((2, 30, 40), np.float32) * np.float32([[[1]], [[50]]])
    metadata = {"channel_names": ["dim", "bright"], "display_ranges": [(0, 1), (0, 50)]}
    image = resamp.Image(values, "CYX", metadata=metadata)
    made = image.clip(percentile=(10, 90), per_channel=True, rescale=True)
    low, high = np.percentile(values, (10, 90), axis=(1, 2))
    assert made.metadata["channel_names"] == ["dim", "bright"]
    ends = (np.array([[0, 0], [1, 50]]) - low) / (high - low)
    np.testing.assert_allclose(made.metadata["display_ranges"], ends.T, rtol=1e-5)
    attributes = made.write("out.ome.zarr")["attributes"]
    np.testing.assert_allclose([attributes["min"], attributes["max"]], [low, high], rtol=1e-6)
    np.testing.assert_array_equal(made[1, 3:9], made.to_numpy()[1, 3:9])


def test_per_channel_leaves_alpha(rng):
    pixels = rng.integers(0, (50, 100, 200, 256), (20, 30, 4), np.uint8)
    how = {"percentile": "1,99", "per_channel": True, "rescale": True}
    found = resamp.Image(pixels, "YXS", metadata={"alpha": "straight"}).clip(**how).to_numpy()
    np.testing.assert_array_equal(found[..., 3], pixels[..., 3])
    np.testing.assert_array_equal(found[..., :3], resamp.Image(pixels[..., :3], "YXS").clip(**how))


def test_per_channel_needs_percentiles(shell):
    np.save("in.npy", np.arange(24.0).reshape(2, 3, 4))
    shell.refuses("clip in.npy out.npy --max 1 --per-channel", "--per-channel", "--percentile")
