"""The steps around a resize, each against NumPy or Pillow, and what they do to the metadata."""

import numpy as np
import pytest
from PIL import Image

import resamp
from versions import PILLOW

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
AFFINE = np.array([[0, -2, 0, 10], [1, 0, 0, 20], [0, 0, 3, -5], [0, 0, 0, 1.0]])


@pytest.fixture
def photo(shell, rng):
    pixels = rng.integers(0, 256, (31, 44, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    return pixels


def made(shell, line):
    command, flags = line.split(maxsplit=1)
    shell(f"{command} in.png out.npy -f {flags}")
    return np.load("out.npy")


@pytest.mark.parametrize(
    "crop",
    ["20x10+3+5", "20X10+3+5", "x=3:23, y=5:15", "Y=5:-16,x=3:23",
     {"x": (3, 23), "y": slice(5, 15)}, "20x10x1+3+5+0"],
    ids=str,
)  # fmt: skip
def test_ways_to_write_a_crop(photo, crop):
    np.testing.assert_array_equal(resamp.open("in.png").convert(crop=crop), photo[5:15, 3:23])


def test_the_filter_sees_only_the_crop(shell, photo):
    expected = Image.fromarray(photo).crop((3, 5, 23, 15)).resize((33, 7), Image.BICUBIC)
    found = made(shell, f"resize --crop 20x10+3+5 --size 33x7 --like {PILLOW} --mode cubic")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("suffix", ["ome.tif", "ome.zarr"])
def test_a_channel_and_a_time_keep_their_names(shell, rng, suffix):
    values = rng.integers(0, 999, (3, 3, 4, 6, 8), np.uint16)
    metadata = {"channel_names": ["a", "b", "c"], "time_step": 2.0, "time_unit": "s"}
    geometry = resamp.Geometry(np.diag([0.5, 0.5, 2, 1]), "um")
    resamp.Image(values, "TCZYX", geometry, metadata).write(f"in.{suffix}")
    facts = shell.json(f"convert in.{suffix} out.{suffix} --crop c=1,t=1:3,z=2:4,x=3:")["output"]
    assert facts["shape"] == [2, 1, 2, 6, 5]
    found = resamp.open(f"out.{suffix}")
    np.testing.assert_array_equal(found.to_numpy().squeeze(), values[1:, 1, 2:, :, 3:])
    assert found.metadata["channel_names"] == ["b"] and found.metadata["time_step"] == 2
    np.testing.assert_allclose(found.geometry.affine[:3, 3], [1.5, 0, 4])


@pytest.mark.parametrize(
    "steps",
    [
        {"crop": "9x8x7+1+2+3"},
        {"extent": "21x9x15"},
        {"bin": "2x3x4"},
        {"crop": "x=3:,z=:9", "scale": 0.7, "round": "ceil", "extent": "30x5x8"},
        {"orient": "SLP", "crop": "y=2:", "spacing": 1.3, "extent": "20x20x20"},
    ],
    ids=str,
)
def test_the_geometry_follows_the_voxels(steps):
    """Each voxel holds its own place in the world, which a linear filter keeps."""
    z, y, x = np.indices((14, 13, 15))
    places = np.einsum("ij,jzyx->izyx", AFFINE[:3], np.stack([x, y, z, x * 0 + 1]))
    image = resamp.Image(places, "CZYX", resamp.Geometry(AFFINE, "mm", "RAS"))
    more = {"fill": np.nan} if "extent" in steps else {}
    result = image.resize(
        **steps, **more, **({"antialias": False} if steps.keys() & {"scale", "spacing"} else {})
    )
    z, y, x = np.indices(result.shape[1:])
    said = np.einsum("ij,jzyx->izyx", result.geometry.affine[:3], np.stack([x, y, z, x * 0 + 1]))
    gaps = np.abs(result.to_numpy() - said).max(axis=0)
    assert np.nanmedian(gaps) < 1e-9


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "CMYK", "1", "LA", "RGBA"])
@pytest.mark.parametrize(("color", "theirs"), [("rgb", "RGB"), ("gray", "L")])
def test_colour_is_pillows(shell, rng, mode, color, theirs):
    pixels = rng.integers(0, 256, (9, 11, 4), np.uint8)
    picture = Image.fromarray(pixels).convert("RGBA" if "A" in mode else "RGB").convert(mode)
    picture.save(name := "in.tif" if mode == "CMYK" else "in.png")
    shell(f"convert {name} out.npy --color {color} --fill 200")
    if "A" in mode:
        under = Image.new("RGBA", picture.size, (200, 200, 200, 255))
        picture = Image.alpha_composite(under, picture.convert("RGBA"))
    expected = np.asarray(picture.convert("RGB").convert(theirs))
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_a_palettes_codes(shell, photo):
    picture = Image.fromarray(photo).quantize(7)
    picture.save("in.png")
    np.testing.assert_array_equal(made(shell, "convert --color index"), picture)
    shell("convert in.png out.png --crop 9x8+1+2")
    np.testing.assert_array_equal(Image.open("out.png"), picture.crop((1, 2, 10, 10)))
    assert Image.open("out.png").getpalette() == picture.getpalette()


@pytest.mark.parametrize(("how", "shape"), [("floor", 7), ("nearest", 8), ("ceil", 8)])
def test_rounding_of_lengths(shell, photo, how, shape):
    assert made(shell, f"resize --scale 0.25 --round {how}").shape == (shape, 11, 3)
    flags = f"resize --set-spacing 1 --spacing 10 --round {how}"
    assert made(shell, flags).shape == ((4, 5, 3) if how == "ceil" else (3, 4, 3))


@pytest.mark.parametrize("extent", [(20, 20), (51, 38), (13, 36), (44, 31)])
def test_an_extent_is_centre_crop_pad(shell, photo, extent):
    expected = photo
    for axis, size in enumerate(extent[::-1]):
        before = abs(excess := expected.shape[axis] - size) // 2
        if excess >= 0:
            expected = expected.take(range(before, before + size), axis)
        else:
            widths = [(before, -excess - before) if k == axis else (0, 0) for k in range(3)]
            expected = np.pad(expected, widths, constant_values=9)
    found = made(shell, "convert --fill 9 --extent {}x{}".format(*extent))
    np.testing.assert_array_equal(found, expected)


def test_padding_is_in_real_units_or_else_missing_or_transparent(shell):
    shell.nifti("ct.nii", np.full((2, 2, 2), 1024, np.int16), scaling=(1, -1024))
    shell("convert ct.nii out.npy --extent 4x2 --fill -1000 --dtype float32")
    assert np.load("out.npy")[0, 0].tolist() == [-1000, 0, 0, -1000]
    shell("convert ct.nii out.nii --extent 4x2 --fill -1000")
    assert resamp.open("out.nii")[0, 0].tolist() == [24, 1024, 1024, 24]
    holed = resamp.Image(np.ones((2, 2), np.int16), "YX", metadata={"nodata": -9})
    assert holed.convert(extent="4x2")[0].tolist() == [-9, 1, 1, -9]
    named = resamp.Image(np.ones((2, 2), np.int16), "YX").convert(extent="4x2", nodata=-9)
    assert named[0].tolist() == [-9, 1, 1, -9]
    Image.new("RGBA", (2, 2), "red").save("in.png")
    assert made(shell, "convert --extent 4x2")[0, :, 3].tolist() == [0, 255, 255, 0]


def test_a_picture_for_a_model_is_rounded_nowhere(shell, photo):
    resized = made(shell, "resize --size 20x20 --fit outside --dtype float32")[2:18, 6:22]
    flags = f"--size 20x20 --fit outside --extent 16x16 {IMAGENET} --to-layout NCHW"
    found = made(shell, f"resize {flags}")
    assert found.dtype == np.float32
    expected = ((resized / 255 - MEAN) / STD).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("u2", 65535), ("i2", 1), ("f4", 1), ("f8", 1), ("?", 1)]
)
def test_what_a_mean_takes_for_1(shell, dtype, white):
    values = np.array([[0, 1, 100]]).astype(dtype)
    found = shell.on_array("convert", values, "--mean 0.5 --std 2")
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, (values / white - 0.5) / 2, rtol=1e-6)


def test_a_mean_in_levels_is_refused(shell, photo):
    flags = "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375"
    shell.refuses(f"convert in.png out.npy {flags}", "divide them by 255")
    assert "warning" not in shell(f"convert in.png out.npy -f {IMAGENET}").stderr


def test_auto_is_each_channels_own_without_what_is_missing(rng):
    values = rng.integers(1, [[[50]], [[9000]]], (2, 20, 30), np.int16)
    values[:, :3] = -1
    image = resamp.Image(values, "CYX", metadata={"nodata": -1})
    found = image.convert(mean="auto", std="auto").to_numpy()
    valid = values[:, 3:]
    moments = (each(valid, axis=(1, 2), keepdims=True) for each in (np.mean, np.std))
    np.testing.assert_allclose(found[:, 3:], (valid - next(moments)) / next(moments), atol=1e-6)
    assert np.isnan(found[:, :3]).all()


def test_a_ct_is_normalised_in_its_real_units(shell, rng):
    stored = rng.integers(0, 2000, (4, 5, 6), np.uint16)
    shell.nifti("in.nii", stored, scaling=(2, -1024))
    shell("convert in.nii out.nii --mean 40 --std 400")
    found = resamp.open("out.nii")
    assert found.scaling == (1, 0)
    np.testing.assert_allclose(found, (stored * 2.0 - 1024 - 40) / 400, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "order"), [("CYX", "cyx"), ("XYS", "xyc"), ("chw", "cyx"), ("YXC", "yxc")]
)
def test_layouts(shell, photo, layout, order):
    found = made(shell, f"convert --to-layout {layout}")
    np.testing.assert_array_equal(found, np.einsum(f"yxc->{order}", photo), strict=True)


def test_a_layout_adds_and_drops_axes_of_length_1(shell, photo):
    assert made(shell, "convert --color gray --to-layout QCYX").shape == (1, 1, 31, 44)
    assert made(shell, "convert --crop c=2 --to-layout XY").tolist() == photo[..., 2].T.tolist()


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_bins_are_means_of_whole_blocks(rng, dtype):
    values = rng.integers(0, 60000, (2, 5, 10, 11)).astype(dtype)
    image = resamp.Image(values, "CZYX")
    means = values[:, :4, :9, :8].reshape(2, 2, 2, 3, 3, 2, 4).mean(axis=(2, 4, 6), dtype=float)
    found = image.resize(bin=(4, 3, 2)).to_numpy()
    assert found.dtype == dtype
    np.testing.assert_allclose(found, means, rtol=0, atol=0.51 if dtype == "u2" else 0.01)
    assert image.resize(bin=2).shape == (2, 2, 5, 5)
    assert image.resize(bin="z=5").shape == (2, 1, 10, 11)


def test_bins_of_a_label_map_are_its_commonest_labels():
    image = resamp.Image(np.uint8([[1, 9, 9, 4], [9, 9, 4, 4]]), "YX", metadata={"labels": True})
    assert image.resize(bin=2).to_numpy().tolist() == [[9, 4]]


@pytest.mark.parametrize(
    ("flag", "spacing", "unit"),
    [
        ("0.1x0.1x0.3um", [0.1, 0.1, 0.3], "um"),
        ("z=5", [0.5, 0.5, 5], "um"),
        ("z=300nm", [500, 500, 300], "nm"),
        ("2", [2, 2, 2], "um"),
    ],
)
def test_a_stated_spacing(shell, flag, spacing, unit):
    shell.samples("cells.ome.tif")
    shell(f"convert cells.ome.tif out.ome.tif --set-spacing {flag}")
    found = resamp.open("out.ome.tif")
    np.testing.assert_array_equal(found, resamp.open("cells.ome.tif"))
    assert found.geometry.spacing == pytest.approx(spacing) and found.geometry.unit == unit


def test_a_stated_spacing_keeps_directions_and_serves_the_resize():
    image = resamp.Image(np.zeros((4, 4, 4)), "ZYX", resamp.Geometry(AFFINE, "mm", "RAS"))
    affine = image.convert(set_spacing=(2, 4, 6)).geometry.affine
    np.testing.assert_allclose(affine, AFFINE * [2, 2, 2, 1])
    bare = resamp.Image(np.zeros((4, 4, 4)), "ZYX")
    assert bare.resize(set_spacing="1x1x3um", spacing="iso").shape == (12, 4, 4)


def test_convert_names_no_operator(shell, photo):
    facts = shell.json("convert in.png out.npy --dtype float32")
    assert (facts["operator"], facts["attributes"]) == (None, {})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("convert --crop 20x10+30+5", "0:44"),
        ("convert --crop y=31", "leaves the input"),
        ("convert --crop x=9:9", "empty"),
        ("convert --crop 20x10", "WxH+X+Y"),
        ("convert --crop z=1", "axes are YXS"),
        ("convert --crop x=1,x=2", "twice"),
        ("convert --mean 1,2", "3 channels"),
        ("convert --color gray --std 1,2,3", "1 channel:"),
        ("convert --std 0", "above 0"),
        ("convert --std 1,1e-60,1", "above 0"),
        ("convert --mean nan", "finite"),
        ("convert --mean 0 --dtype uint8", "float"),
        ("convert --to-layout YX", "no place"),
        ("convert --extent 9", "224x224"),
        ("convert --extent 0x9", "--extent"),
        ("convert --color index", "has none"),
        ("convert --fill 3", "does not apply"),
        ("convert --set-spacing 0", "--set-spacing"),
        ("convert --set-spacing 1furlong", "--set-spacing"),
        ("resize --bin 32", "length 31"),
        ("resize --bin 1.5", "whole numbers"),
        ("resize --bin 2 --mode cubic", "does not apply"),
        ("resize --size 9x9 --round ceil", "does not apply"),
    ],
)
def test_refusals(shell, photo, line, words):
    command, flags = line.split(maxsplit=1)
    shell.refuses(f"{command} in.png out.npy {flags}", words)
