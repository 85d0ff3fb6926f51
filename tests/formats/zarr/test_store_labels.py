"""Label images follow their image, and are added to it."""

import os
import shutil

import numpy as np
import pytest
import tifffile

import resamp
from formats.zarr import stores
from formats.zarr.stores import TABLE, attributes, blobs, labelled, validate, zarr
from pipeline.support import assert_same_bits, files_in, noise, refused, succeeds
from resamp import Image, ResampWarning

pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")
NUCLEI = "labels/nuclei"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def levels(path):
    count = len(attributes(path)["multiscales"][0]["datasets"])
    return [resamp.open(path, level=k) for k in range(count)]


def assert_on_the_levels_of(path, labels=NUCLEI):
    for image, label in zip(levels(path), levels(f"{path}/{labels}"), strict=True):
        assert label.shape[-3:] == image.shape[-3:]
        np.testing.assert_allclose(label.geometry.affine, image.geometry.affine)


@pytest.mark.parametrize(("old", "new"), [("0.4", "0.5"), ("0.5", "0.4")])
def test_labels_follow_with_their_colours_and_properties(old, new):
    labelled("in.zarr", old)
    flags = ["--scale=0.7", "--mode=cubic", "--levels=2", "--pyramid=all", f"--zarr-version={new}"]
    said = succeeds("resize", "in.zarr", "out.zarr", *flags).stderr
    assert said.count("\n") == 1 and "with 1 label image" in said
    assert validate("out.zarr", "Image", new).labels.ome_attributes.labels == ["nuclei"]
    validate(f"out.zarr/{NUCLEI}", "ImageLabel", new)
    assert_on_the_levels_of("out.zarr")
    table = attributes(f"out.zarr/{NUCLEI}")["image-label"]
    assert table == TABLE | {"version": new, "source": {"image": "../../"}}
    x = blobs((6, 24, 32))
    for level, scale in zip(levels(f"out.zarr/{NUCLEI}"), (0.7, 0.5), strict=True):
        x = resamp.resize(x, scales=[scale] * 3, mode="label", antialias=True)
        assert_same_bits(level, x)


@pytest.mark.parametrize(
    ("method", "moves", "of_values"),
    [
        ("resize", {"size": "20x15"}, {"mode": "lanczos", "dtype": "float32"}),
        ("resize", {"spacing": "iso"}, {"mode": "bspline,z=nearest"}),
        ("resize", {"bin": "3x3x1"}, {"nodata": 7}),
        ("resize", {"scale": 1.5, "extent": "60x20"}, {"fill": 9, "mode": "nearest"}),
        ("resize", {"scale": 0.25}, {"draft": True}),
        ("convert", {"crop": "x=3:20,z=1:4"}, {"mean": "auto"}),
        ("convert", {"set_spacing": "1x1x3um"}, {"dtype": "uint8"}),
        ("warp", {"rotate": 30, "expand": True}, {"fill": 9, "mode": "cubic"}),
        ("warp", {"deskew": 31.8}, {"dtype": "float32"}),
        ("warp", {"theta": np.eye(3, 4) * 1.3, "size": "20x16x5", "antialias": True}, {}),
        ("warp", {"flow": noise((6, 24, 32, 3), "float32") / 99}, {}),
    ],
)
def test_labels_take_the_steps_that_move_and_no_others(method, moves, of_values):
    source = labelled("in.zarr")
    getattr(resamp.open(source), method)(**moves, **of_values).clip(0, 99).write("out.zarr")
    expected = getattr(resamp.open(source / NUCLEI), method)(**moves)
    assert_same_bits(resamp.open(f"out.zarr/{NUCLEI}"), expected)
    assert_on_the_levels_of("out.zarr")


@pytest.mark.parametrize("like", ["pillow", "opencv", "torch", "torchvision", "nnunet"])
def test_labels_get_the_grid_of_another_librarys_convention(like):
    stores.image("in.zarr", [noise((25, 33))], "yx")
    stores.add_labels("in.zarr", blobs((25, 33)), "yx")
    resamp.open("in.zarr").resize(scale=0.7, like=like).write("out.zarr")
    assert_on_the_levels_of("out.zarr")
    assert set(np.unique(resamp.open(f"out.zarr/{NUCLEI}"))) == {0, 7, 300, 70000}


@pytest.mark.parametrize(
    ("shape", "expected"), [((1, 6, 9), np.s_[:]), ((2, 6, 9), np.s_[1:]), ((6, 9), np.s_[:])]
)
def test_a_picked_channel_takes_its_own_labels_or_those_of_all(shape, expected):
    stores.image("in.zarr", [noise((2, 6, 9))], "cyx")
    codes = np.arange(np.prod(shape), dtype="uint8").reshape(shape)
    stores.add_labels("in.zarr", codes, "cyx"[-len(shape) :])
    succeeds("convert", "in.zarr", "out.zarr", "--crop=c=1")
    assert_same_bits(resamp.open(f"out.zarr/{NUCLEI}"), codes[expected])


def test_labels_of_all_times_move_with_each_times_own_matrix():
    stores.image("in.zarr", [noise((2, 6, 9))], "tyx")
    stores.add_labels("in.zarr", codes := blobs((6, 9)), "yx")
    matrices = np.array([[[1, 0, 0], [0, 1, 0]], [[1, 0, 2], [0, 1, 0]]], float)
    resamp.open("in.zarr").warp(matrix=matrices).write("out.zarr")
    shifted = np.pad(codes[:, 2:], [(0, 0), (0, 2)])
    assert_same_bits(resamp.open(f"out.zarr/{NUCLEI}"), np.stack([codes, shifted]))


def test_labels_that_were_made_on_a_smaller_level_come_to_the_images_grid():
    stores.image("in.zarr", [noise((8, 12))], "yx")
    stores.add_labels("in.zarr", codes := blobs((4, 6)), "yx", steps=(1, 1, 1))
    resamp.open("in.zarr").convert(crop="x=2:10").write("out.zarr")
    assert_same_bits(resamp.open(f"out.zarr/{NUCLEI}"), codes.repeat(2, 0).repeat(2, 1)[:, 2:10])


def test_labels_follow_a_level():
    resamp.open(labelled("in.zarr"), level=1).write("out.zarr")
    assert_on_the_levels_of("out.zarr")
    assert_same_bits(resamp.open(f"out.zarr/{NUCLEI}"), blobs((6, 24, 32))[:, ::2, ::2])


def test_labels_that_are_not_carried_are_named():
    labelled("in.zarr")
    assert "label images" in succeeds("convert", "in.zarr", "out.ome.tif").stderr
    shutil.rmtree(f"in.zarr/{NUCLEI}")
    with pytest.warns(ResampWarning, match="nuclei is left out"):
        resamp.open("in.zarr").write("out.zarr")
    assert not os.path.exists("out.zarr/labels")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_label_image_is_added_on_the_stores_levels(is_ours, version, tmp_path):
    x, codes = noise((2, 6, 25, 33)), blobs((6, 25, 33))
    stores.image("other.zarr", [x, x[..., ::2, ::2], x[..., ::4, ::4]], version=version)
    if is_ours:
        resamp.open("other.zarr").write("ours.zarr", levels=3, pyramid="iso", zarr_version=version)
    store = tmp_path / ("ours.zarr" if is_ours else "other.zarr")
    before = files_in(store)
    tifffile.imwrite("nuclei.tif", codes)
    for name in ("nuclei", "cells"):
        assert "warning" not in succeeds("convert", "nuclei.tif", store / "labels" / name).stderr
    assert before.items() <= files_in(store).items()
    assert validate(store, "Image", version).labels.ome_attributes.labels == ["nuclei", "cells"]
    validate(store / NUCLEI, "ImageLabel", version)
    assert_on_the_levels_of(store)
    full, half, _ = levels(store / NUCLEI)
    assert_same_bits(full, codes[None])
    expected = resamp.resize(codes[:, :24, :32], scales=[1, 0.5, 0.5], mode="label", antialias=True)
    assert_same_bits(half[0, :, :11, :15], expected[:, :11, :15])


def test_labels_are_made_from_the_image_itself_or_resized_onto_it():
    labelled("a.zarr")
    succeeds("clip", "a.zarr", "a.zarr/labels/bright", "--max=1")
    Image(codes := blobs((6, 12, 16)), "ZYX").write("small.tif")
    assert "--size 32x24x6" in refused("convert", "small.tif", "a.zarr/labels/cells")
    succeeds("resize", "small.tif", "a.zarr/labels/cells", "--size=32x24x6")
    assert set(np.unique(resamp.open("a.zarr/labels/cells"))) == set(np.unique(codes))
    assert attributes("a.zarr/labels")["labels"] == ["nuclei", "bright", "cells"]


def test_labels_that_do_not_suit_are_refused_and_change_nothing(tmp_path):
    before = files_in(stores.plate(tmp_path / "p.zarr"))
    np.save("codes.npy", blobs((6, 24, 32)))
    np.save("floats.npy", noise((6, 24, 32), "float32"))
    new = "p.zarr/A/1/0/labels/new"
    assert "whole numbers" in refused("convert", "floats.npy", new)
    assert "--levels does not apply" in refused("convert", "codes.npy", new, "--levels=4")
    assert "--force" in refused("convert", "codes.npy", f"p.zarr/A/1/0/{NUCLEI}")
    assert "one of its images" in refused("convert", "codes.npy", "p.zarr/labels/new")
    assert "no OME-Zarr image" in refused("convert", "codes.npy", "typo.zarr/labels/new")
    assert files_in(tmp_path / "p.zarr") == before
    assert sorted(os.listdir()) == ["codes.npy", "floats.npy", "p.zarr"]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_consolidated_metadata_do_not_hide_new_labels(version):
    zarr.consolidate_metadata(stores.plate("p.zarr", version))
    resamp.write("p.zarr/B/3/0/labels/cells", blobs((6, 24, 32)))
    assert "cells" in zarr.open_group("p.zarr", mode="r", use_consolidated=True)["B/3/0/labels"]
