"""What values mean is kept through a filter: alpha, light, 1-bit pictures, labels and slopes."""

import pickle
import tracemalloc

import nibabel
import numpy as np
import pytest
from PIL import Image

import oracle
import resamp
from accuracy import tiles

SHIFT = np.array([[1, 0, 0.37], [0, 1, 0.0]])


def through_png(shell, pixels, flags, command="resize"):
    Image.fromarray(pixels).save("in.png")
    shell(f"{command} in.png out.png -f {flags}")
    return np.asarray(Image.open("out.png"))


def with_alpha(pixels, axes="YXS"):
    return resamp.Image(pixels, axes, metadata={"alpha": "straight"})


def test_hidden_colour_does_not_bleed(shell):
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)
    assert through_png(shell, pixels, "--size 1x1").tolist() == [[[255, 0, 0, 128]]]


@pytest.mark.parametrize("flags", ["", "--mode cubic", "--linear-light"])
def test_a_faint_constant_colour_survives(shell, rng, flags):
    pixels = np.full((12, 12, 4), (201, 99, 37, 0), np.uint8)
    pixels[..., 3] = rng.integers(1, 3, (12, 12))
    assert (through_png(shell, pixels, f"--scale 0.7 {flags}")[..., :3] == (201, 99, 37)).all()


def test_premultiplied_filtering_is_rounded_once(shell, rng):
    pixels = rng.integers(0, 256, (20, 24, 4), np.uint8)
    weighted = pixels.astype(float)
    weighted[..., :3] *= weighted[..., 3:]
    exact = oracle.resize(weighted, sizes=[9, 31], axes=[0, 1], mode="linear", antialias=1)
    exact[..., :3] /= exact[..., 3:]
    assert np.abs(through_png(shell, pixels, "--size 31x9") - exact).max() < 0.505


def test_a_warp_premultiplies_too(shell):
    np.save("theta.npy", SHIFT)
    pixels = np.full((4, 8, 4), (10, 200, 90, 255), np.uint8)
    result = through_png(shell, pixels, "--theta theta.npy", "gridsample")
    assert result[0, 6].tolist() == [10, 200, 90, 133]
    assert result[0, 7].tolist() == [0, 0, 0, 0]


def test_an_undeclared_fourth_channel_is_plain_data(shell):
    pixels = np.full((4, 4, 4), (200, 100, 50, 0), np.uint8)
    assert (shell.on_array("resize", pixels, "--scale 0.5") == (200, 100, 50, 0)).all()


def test_like_pillow_rounds_alpha_as_pillow_does(shell, rng):
    pixels = rng.integers(0, 256, (20, 24, 4), np.uint8)
    theirs = np.asarray(Image.fromarray(pixels).resize((48, 40), Image.Resampling.BILINEAR))
    ours = through_png(shell, pixels, "--scale 2 --like pillow")
    assert (ours == theirs).mean() > 0.99


@pytest.mark.parametrize(("flags", "expected"), [("", 128), ("--linear-light", 188)])
def test_linear_light(shell, flags, expected):
    pixels = np.array([[0, 255]], np.uint8)
    assert through_png(shell, pixels, f"--size 1x1 {flags}").item() == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_linear_light_keeps_every_constant(dtype):
    levels = np.arange(np.iinfo(dtype).max + 1, dtype=dtype)[:, None].repeat(2, axis=1)
    result = resamp.Image(levels, "YX").resize("x=1", linear_light=True)
    np.testing.assert_array_equal(result.to_numpy(), levels[:, :1])


def test_the_fill_is_not_bent_by_light_or_alpha(shell):
    pixels = np.full((4, 4, 4), 30, np.uint8)
    result = through_png(shell, pixels, "--size 4x4 --roi -1,0,1,1 --fill 128 --linear-light")
    assert (result[0] == 128).all()
    assert (result[-1] == 30).all()


def test_one_bit_pictures(shell):
    pixels = np.array([[False, True, True, True]])
    assert through_png(shell, pixels, "--size 2x1 --no-antialias").tolist() == [[128, 255]]
    for mode in ("nearest", "label"):
        result = through_png(shell, pixels, f"--size 8x1 --mode {mode}")
        assert result.dtype == bool
        assert result.tolist() == [[False] * 2 + [True] * 6]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_label_mode_invents_no_label(shell, dtype):
    result = shell.on_array(
        "resize", np.array([[0, 0, 0, 9, 9, 9]], dtype), "--size 3x1 --mode label"
    )
    assert result.tolist() == [[0, 0, 9]]


def test_label_mode_invents_no_colour(shell, rng):
    colours = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9]], np.uint8)
    for flags in ("--scale 0.4", "--shape 7,50,3"):
        result = through_png(shell, colours[rng.integers(0, 4, (20, 20))], f"{flags} --mode label")
        assert set(map(tuple, result.reshape(-1, 3))) == set(map(tuple, colours))


def test_a_declared_label_map_gets_a_warning(shell):
    shell.nifti("in.nii", np.ones((4, 4, 4), np.uint8), intent=1002)
    assert "--mode label" in shell("resize in.nii a.nii --scale 2 --mode linear").stderr
    assert "warning" not in shell("resize in.nii b.nii --scale 2 --mode label").stderr


def test_a_slope_is_kept_unless_a_type_is_asked_for(shell):
    shell.nifti("in.nii", np.array([[[0, 1, 10, 20]]], np.int16), scaling=(2, -100))
    shell("resize in.nii kept.nii --size x=2 --no-antialias")
    shell("resize in.nii real.nii --size x=2 --no-antialias --dtype float32")
    kept, real = nibabel.load("kept.nii"), nibabel.load("real.nii")
    assert (kept.get_data_dtype(), kept.dataobj.slope) == (np.int16, 2)
    assert kept.get_fdata().ravel().tolist() == [-100, -70]
    assert real.dataobj.get_unscaled().ravel().tolist() == [-99, -70]
    assert real.get_fdata().ravel().tolist() == [-99, -70]


def test_a_warp_of_floats_in_linear_light(shell):
    np.save("theta.npy", np.eye(3))
    flags = "--theta theta.npy --size 1x1 --linear-light"
    assert shell.on_array("gridsample", np.float32([[0, 1]]), flags) == pytest.approx(0.7354, 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "label", "linear"])
@pytest.mark.parametrize("fill", [-1000, np.nan])
def test_the_fill_need_only_fit_the_outputs_type(shell, mode, fill):
    np.save("ref.npy", np.zeros((1, 2)))
    flags = f"-r ref.npy --mode {mode} --fill {fill} --dtype float32"
    np.testing.assert_array_equal(shell.on_array("gridsample", np.uint8([[7]]), flags), [[7, fill]])


def test_fill_and_zeros_are_in_real_units(shell):
    shell.nifti("in.nii", np.full((2, 2, 8), 24, np.uint16), scaling=(1, -1024))
    np.save("theta.npy", [[1, 0, 0, 0.5], [0, 1, 0, 0], [0, 0, 1, 0]])
    shell("resize in.nii a.nii --scale 1 --roi 0,0,0,1,1,2 --fill -500")
    shell("gridsample in.nii b.nii --theta theta.npy")
    assert nibabel.load("a.nii").get_fdata()[[0, -1], 0, 0].tolist() == [-1000, -500]
    assert nibabel.load("b.nii").get_fdata()[[0, -1], 0, 0].tolist() == [-1000, 0]


@pytest.mark.parametrize("axes", ["YXS", "SYX"])
@pytest.mark.parametrize(
    "make",
    [
        lambda image: image.resize(scale="0.63x1.7", mode="cubic", linear_light=True),
        lambda image: image.resize(scale="0.63x1.7", mode="label"),
        lambda image: image.warp(theta=SHIFT),
    ],
)
def test_any_region_has_the_bits_of_the_whole(rng, monkeypatch, axes, make):
    pixels = np.moveaxis(rng.integers(0, 256, (23, 31, 4), np.uint8), 2, axes.index("S"))
    image = make(with_alpha(pixels, axes))
    expected = image.to_numpy()
    monkeypatch.setattr("resamp.pipeline.passes.BAND_ELEMENTS", 300)
    monkeypatch.setattr("resamp.pipeline.passes._BANDING_THRESHOLD_BYTES", 300)
    monkeypatch.setattr("resamp.plans.pixelwise.PIECE_VALUES", 40)
    image = pickle.loads(pickle.dumps(image))
    np.testing.assert_array_equal(image.to_numpy(), expected)
    for region in tiles(image.shape, [3 if name == "S" else 11 for name in axes]):
        np.testing.assert_array_equal(image[region], expected[region])


def test_alpha_needs_no_whole_float_copy():
    pixels = np.full((4000, 4000, 4), 77, np.uint8)
    pixels.flags.writeable = False  # or the step would copy them
    with_alpha(pixels[:64]).resize(scale=0.25).to_numpy()
    tracemalloc.start()
    result = with_alpha(pixels).resize(scale=0.25, threads=2).to_numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 77).all()
    assert peak < result.nbytes + (pixels.nbytes + result.nbytes) / 4 + 16e6


@pytest.mark.parametrize("suffix", ["npy", "tif", "nrrd"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("resize --scale 2x1", [10, 10.5, 11.5, 12]),
        ("clip --min 10.25", [10.25, 12]),
        ("gridsample --flow flow.npy --padding border", [10.5, 12]),
    ],
)
def test_real_values_are_not_rounded_to_the_stored_type_first(shell, command, expected, suffix):
    shell.nifti("in.nii", np.int16([[0, 1]]), scaling=(2, 10))
    np.save("flow.npy", np.float32([[[0.25, 0], [0, 0]]]))
    assert "scl_slope" in shell(f"{command} in.nii out.{suffix}").stderr
    shell(f"{command} in.nii --out-dir many --format {suffix}")
    for name in (f"out.{suffix}", f"many/in.{suffix}"):
        result = resamp.read(name).data
        assert (result.dtype, result.ravel().tolist()) == (np.float32, expected)
