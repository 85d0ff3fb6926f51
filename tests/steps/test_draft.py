"""--draft reads a reduced version, and its outputs fall where the full-size job's do."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import resamp


def waves(height, width):
    """Smooth, so that reducing changes little, and steep, so that a shift changes much."""
    y, x = np.mgrid[:height, :width]
    gray = 128 + 55 * np.sin(x / 40 + 1) + 55 * np.sin(y / 33)
    return np.dstack([gray + 9, gray, gray - 9]).round().astype(np.uint8)


def jpeg(shape=(803, 1001), turn=1, mode="RGB", **options):
    exif = Image.Exif()
    exif[274] = turn
    picture = Image.fromarray(waves(*shape)).convert(mode)
    picture.save("in.jpg", quality=98, exif=exif, dpi=(300, 300), **options)


def both(shell, flags, source="in.jpg"):
    """The size that was read, once the draft is known to agree with the full-size job."""
    full = shell.json(f"resize {source} out.npy -f {flags}")
    expected = np.load("out.npy").astype(float)
    draft = shell.json(f"resize {source} out.npy -f --draft {flags}")
    assert draft["output"] == full["output"] and draft["attributes"] == full["attributes"]
    gaps = np.abs(np.load("out.npy") - expected)
    # A shift by one full-size pixel would add 0.9 to the mean.
    assert gaps.mean() < 0.75 and gaps.max() < 8
    return next((s.split()[-1] for s in draft["extra_steps"] if "draft" in s), None)


@pytest.mark.parametrize(
    ("flags", "read"),
    [
        ("--size 100x", "101×126×3"),
        ("--size 125x100", "101×126×3"),
        ("--size 127x100", "201×251×3"),
        ("--size 100x102", "201×251×3"),
        ("--scale 0.5", "402×501×3"),
        ("--scale 0.51", None),
        ("--size x=100", None),
        ("--spacing 1 --mode cubic", "101×126×3"),
        ("--size 90x90 --fit outside --extent 80x80 --like torchvision", "101×126×3"),
        ("--size 90x70 --mode area --linear-light", "101×126×3"),
        ("--size 90x70 --mode lanczos --color gray --dtype float32", "101×126"),
        ("--size 150x150 --coord align_corners", "201×251×3"),
        ("--size 40x40 --crop 333x329+101+55", "42×43×3"),
        ("--size 40x40 --crop 90x90+3+5", "46×46×3"),
        ("--size 50x50 --roi 0,0.1,0.6,1 --no-antialias", "101×126×3"),
        ("--size 50x50 --roi -0.1,0.1,0.6,1 --no-antialias", None),
    ],
)
def test_the_smallest_jpeg_that_is_large_enough(shell, flags, read):
    jpeg()
    assert both(shell, flags) == read


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_turned_and_cropped_jpeg(shell, turn):
    """Its sides are no multiples of 8, so the part of a block moves to the other edge."""
    jpeg((801, 1001), turn)
    assert both(shell, "--scale 0.1") == ("101×126×3" if turn < 5 else "126×101×3")
    assert both(shell, "--scale 0.1 --crop x=35:700,y=101:-3")


@pytest.mark.parametrize(
    ("mode", "options"), [("L", {}), ("CMYK", {}), ("RGB", {"progressive": True})]
)
def test_kinds_of_jpeg(shell, mode, options):
    jpeg(mode=mode, **options)
    assert both(shell, "--scale 0.1").startswith("101×126")


def test_the_full_size_is_never_decoded_and_the_metadata_are_its(shell, monkeypatch):
    jpeg(turn=6)
    full = resamp.open("in.jpg").resize("80x")
    monkeypatch.setattr("imagecodecs.jpeg8_decode", None)
    for source in ("in.jpg", Path("in.jpg").read_bytes()):
        draft = resamp.open(source).resize("80x", draft=True)
        assert draft.metadata.keys() == full.metadata.keys()
        assert draft.metadata["resolution"] == full.metadata["resolution"]
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(draft.data)), draft)


def test_other_values_do_not_inherit_the_draft(shell):
    jpeg()
    image = resamp.open("in.jpg")
    assert image.clip(max=99).resize("80x", draft=True).to_numpy().max() == 99
    black = resamp.Image(np.zeros(image.shape, np.uint8), image.axes, metadata=image.metadata)
    assert not black.resize("80x", draft=True).to_numpy().any()


def test_a_jpeg_that_ends_early_is_refused(shell):
    jpeg()
    content = Path("in.jpg").read_bytes()
    Path("in.jpg").write_bytes(content[: len(content) // 2] + b"\xff\xd9")
    shell.refuses("resize in.jpg out.png --size 80x --draft", "damaged")


@pytest.mark.parametrize("suffix", ["ome.tif", "ome.zarr"])
def test_a_stored_pyramid(shell, suffix):
    planes = np.moveaxis(waves(803, 1001), -1, 0)
    geometry = resamp.Geometry(np.diag([0.5, 0.5, 1, 1]), "um")
    resamp.Image(planes, "CYX", geometry).write(name := f"in.{suffix}", levels=4)
    sides = ["×".join(map(str, each["shape"])) for each in resamp.info(name)["levels"]]
    assert both(shell, "--size 100x", name) == sides[3]
    assert both(shell, "--scale 0.25", name) == sides[2]
    assert both(shell, "--spacing 1.5", name) == sides[1]
    assert both(shell, "--size 100x --level 1", name) == sides[3]
    assert both(shell, "--size 50x --crop c=1,x=301:777", name).startswith("1×")


def test_a_thumbnail_reads_nothing_of_the_larger_levels(shell):
    resamp.Image(waves(512, 768), "YXS").write("in.ome.tif", levels=3, compression="deflate")
    with tifffile.TiffFile("in.ome.tif") as tiff:
        starts = [at for level in tiff.series[0].levels[:2] for at in level.keyframe.dataoffsets]
    with open("in.ome.tif", "r+b") as file:
        for start in starts:
            file.seek(start)
            file.write(bytes(8))
    shell("resize in.ome.tif out.npy --size 192x --draft")
    np.testing.assert_array_equal(np.load("out.npy"), resamp.open("in.ome.tif", level=2))
    shell.refuses("resize in.ome.tif b.npy --size 193x --draft", "damaged")


def test_it_does_nothing_to_other_files_and_does_not_blend_labels(shell):
    Image.fromarray(waves(100, 100)).save("in.png")
    assert both(shell, "--size 9x9", "in.png") is None
    for mode in ("nearest", "label"):
        shell.refuses(f"resize in.png b.png --size 9x9 --draft --mode {mode}", "--draft")
