"""Palette codes and labels are not intensities; and defaults that would spoil a job."""

import os
import pickle
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL.PngImagePlugin import PngInfo

import resamp

pytestmark = pytest.mark.filterwarnings("error")

CODES = np.repeat(np.array([0, 1, 15, 255], "u1"), 4)[None].repeat(8, 0)
PALETTE = np.random.default_rng(3).integers(0, 256, (256, 3), np.uint8)
PALETTE[15] = PALETTE[1]  # so that no colour tells its code
HOLDERS = ["png", "tif", "gif", "bmp"]


def mask(name, codes=CODES, palette=PALETTE, **keywords):
    picture = PIL.Image.fromarray(codes)
    picture.putpalette(palette.tobytes())
    picture.save(name, optimize=False, **keywords)


def assert_indexed(name, codes):
    with PIL.Image.open(name) as picture:
        assert picture.mode == "P" and np.array_equal(picture, codes)
        assert np.array_equal(picture.convert("RGB"), PALETTE[codes])


@pytest.mark.parametrize("mode", ["label", "nearest"])
@pytest.mark.parametrize("target", HOLDERS)
@pytest.mark.parametrize("source", HOLDERS)
def test_codes_and_palette_are_kept(shell, source, target, mode):
    mask(f"in.{source}")
    said = shell(f"resize in.{source} out.{target} --scale 0.5 --mode {mode}").stderr
    assert "palette" not in said
    assert_indexed(f"out.{target}", CODES[::2, ::2])


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_packed_codes_are_not_stretched(shell, bits):
    codes = CODES % 2**bits
    mask("in.png", codes, PALETTE[: 2**bits], bits=bits)
    assert np.array_equal(resamp.read("in.png").data, PALETTE[codes])
    assert np.array_equal(resamp.open("in.png").resize(scale=1, mode="label"), codes)


def test_an_array_gets_codes_unless_colours_are_asked_for(shell):
    mask("in.png")
    assert "the palette" in shell("resize in.png a.npy --shape 4,8,3 --mode label").stderr
    assert np.array_equal(np.load("a.npy"), CODES[::2, ::2])
    shell("resize in.png b.npy --scale 0.5 --mode nearest")
    assert np.array_equal(np.load("b.npy"), CODES[::2, ::2])
    said = shell("resize in.png b.npy -f --scale 0.5 --mode nearest --color rgb").stderr
    assert "warning" not in said
    assert np.array_equal(np.load("b.npy"), PALETTE[CODES[::2, ::2]])
    shell("resize in.png c.png --scale 0.5")
    assert np.array_equal(resamp.read("c.png"), resamp.Image(PALETTE[CODES], "YXS").resize((8, 4)))


def test_codes_pass_through_any_source_and_several_steps(shell):
    mask("in.png")
    for image in (resamp.read("in.png"), resamp.open(Path("in.png").read_bytes())):
        flipped = image.warp(theta=[[-1, 0, 0], [0, 1, 0]], mode="nearest")
        result = flipped.resize(scale=2, mode="label").resize(scale=0.25)
        assert np.array_equal(pickle.loads(pickle.dumps(result.data)), CODES[::2, ::-2])
        result.write("out.png")
        assert_indexed("out.png", CODES[::2, ::-2])


def test_edited_colours_are_not_replaced_by_the_codes(shell):
    mask("in.png")
    image = resamp.read("in.png")
    image.data[0, 0] = 1, 2, 3
    image.resize(scale=1, mode="nearest").write("out.png")
    assert resamp.read("out.png").data[0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("target", [*HOLDERS, "webp"])
@pytest.mark.parametrize("source", ["png", "gif"])
def test_a_transparent_code_stays_so_and_lies_outside(shell, source, target):
    mask(f"in.{source}", transparency=15)
    np.save("theta.npy", [[1, 0, 0], [0, 1, 1]])
    shell(f"gridsample in.{source} out.{target} --theta theta.npy --mode nearest")
    alpha = resamp.read(f"out.{target}").data[..., 3]
    assert np.array_equal(alpha[:4], (CODES[:4] != 15) * 255) and not alpha[4:].any()


def test_a_maps_no_data_code_stays_a_code(shell):
    tags = [(33550, 12, 3, (1, 1, 0)), (33922, 12, 6, (0,) * 6), (42113, 2, 0, "255")]
    colormap = PALETTE.T.astype("u2") * 257
    tifffile.imwrite("in.tif", CODES, colormap=colormap, extratags=tags, metadata=None)
    for mode in ("nearest", "label"):
        assert "warning" not in shell(f"resize in.tif a.tif -f --scale 0.5 --mode {mode}").stderr
        with tifffile.TiffFile("a.tif") as tiff:
            page = tiff.pages.first
            assert np.array_equal(page.asarray(), CODES[::2, ::2]) and page.nodata == 255
            assert np.array_equal(page.colormap, colormap) and 33922 in page.tags
    shown = resamp.open("in.tif").resize(scale=0.5)
    assert "nodata" not in shown.metadata and shown[0, -1, 3] == 0 and shown[0, 0, 3] == 255


def test_stacks_and_animations_keep_codes(shell):
    os.mkdir("stack")
    for number in range(2):
        mask(f"stack/{number}.png")
    shell("resize stack out/z##.png --scale 0.5x0.5 --mode nearest")
    assert_indexed("out/z01.png", CODES[::2, ::2])
    for name in ("out.tif", "out.png"):
        shell(f"resize stack {name} --scale 1 --mode label --layout TYX")
        assert np.array_equal(resamp.open(name).resize(scale=1, mode="label"), [CODES] * 2)
    mask("stack/1.png", palette=PALETTE[::-1].copy())
    assert np.array_equal(resamp.read("stack").data[1], PALETTE[::-1][CODES])


def test_a_declared_label_map_takes_label_mode(shell):
    shell.nifti("in.nii", np.stack([CODES] * 2), intent=1002)
    for job in ("resize --scale 1.5", "gridsample -r a.nii"):
        done = shell.json(f"{job} in.nii {'b' if '-r' in job else 'a'}.nii")
        assert done["attributes"]["mode"] == "label"
    assert set(resamp.read("b.nii").data.flat) == set(CODES.flat)


@pytest.mark.parametrize(
    ("chunks", "mean"),
    [
        ({b"gAMA": (100000).to_bytes(4)}, 127.5),
        ({b"gAMA": (55556).to_bytes(4)}, 255 * 0.5**0.55556),
        ({b"gAMA": (45455).to_bytes(4)}, 187.5),
        ({b"gAMA": (100000).to_bytes(4), b"sRGB": b"\0"}, 187.5),
        ({b"cICP": bytes([1, 8, 0, 1])}, 127.5),
    ],
)
def test_linear_light_follows_a_pngs_curve(shell, chunks, mean):
    info = PngInfo()
    for chunk in chunks.items():
        info.add(*chunk)
    PIL.Image.fromarray(np.array([[0, 255]], "u1")).save("in.png", pnginfo=info)
    result = resamp.open("in.png").resize((1, 1), linear_light=True, dtype="float32")
    assert result[0, 0] == pytest.approx(mean, abs=0.05)


def test_a_region_is_antialiased_only_if_it_shrinks(shell, rng):
    x = rng.integers(0, 256, (101, 101), np.uint8)
    roi = "--roi 0.2,0.2,0.59,0.59"
    assert np.array_equal(shell.on_array("resize", x, f"--size 40x40 {roi}"), x[20:60, 20:60])
    job = f"resize in.npy out.npy -f {roi}"
    assert shell.json(f"{job} --size 80x80")["attributes"]["antialias"] == 0
    assert shell.json(f"{job} --size 40x40 --antialias")["attributes"]["antialias"] == 1
    assert "--no-antialias" in shell(f"{job} --size 10x10").stderr


def test_photos_are_stacked_only_on_request(shell):
    for folder, pattern in (("photos", "{}.jpg"), ("scan", "z{}.jpg"), ("pictures", "{}.png")):
        os.mkdir(folder)
        for number in range(4):
            PIL.Image.new("RGB", (8, 6)).save(f"{folder}/{pattern.format(number)}")
    shell.refuses("resize photos a.tif --scale 0.5", "--layout ZYX", "--out-dir")
    for given in ("photos --layout ZYX", "photos --layout ZYXS", "scan", "pictures --layout ZYX"):
        assert "warning" not in shell(f"resize {given} a.tif -f --scale 0.5").stderr
        assert resamp.open("a.tif").shape == (2, 3, 4, 3)
    shell.refuses("resize pictures a.tif -f --scale 0.5", "--layout ZYX")
    assert "warning" not in shell("resize pictures a.tif -f --size 4x3").stderr


def test_spacing_says_that_it_leaves_a_single_slice(shell):
    shell.nifti("in.nii", np.ones((1, 8, 8), "u1"), np.diag([1, 1, 5, 1]))
    assert "single slice alone, 5 thick" in shell("resize in.nii a.nii --spacing 2").stderr
    assert "warning" not in shell("resize in.nii b.nii --spacing 2x2").stderr


@pytest.mark.parametrize(("step", "length"), [(0.7999997, 960), (0.8000003, 960), (0.79999, 959)])
def test_noise_in_a_header_changes_no_length(step, length):
    geometry = resamp.Geometry(np.diag([1, 1, step, 1]))
    image = resamp.Image(np.ones((600, 2, 2), "u1"), "ZYX", geometry)
    assert image.resize(spacing={"z": 0.5}).shape[0] == length
