"""Plates and bioformats2raw collections as a whole, and display windows."""

import json
import os
import shutil

import numpy as np
import pytest

import resamp
from formats.zarr import stores
from formats.zarr.stores import FIELDS, attributes, collection, plate, validate, zarr
from pipeline.support import assert_same_bits, files_in, noise, refused, succeeds
from resamp import Image, ResampError, ResampWarning, limits

pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def windows(path):
    channels = attributes(path)["omero"]["channels"]
    return [(each["window"]["start"], each["window"]["end"]) for each in channels]


@pytest.mark.parametrize(("old", "new"), [("0.4", "0.5"), ("0.5", "0.4")])
def test_a_plate_is_each_of_its_fields_with_their_labels(old, new):
    plate("in.zarr", old)
    flags = ["--bin=2x2x1", "--levels=2", f"--zarr-version={new}"]
    said = succeeds("resize", "in.zarr", "out.zarr", *flags).stderr
    assert said.count("\n") == 1 and "3 images, with 3 label images" in said
    assert len(list(validate("out.zarr", "HCS", new).well_groups)) == 2
    assert attributes("out.zarr")["plate"] == attributes("in.zarr")["plate"] | {"version": new}
    for field in FIELDS:
        validate(f"out.zarr/{field}", "Image", new)
        for path in (field, f"{field}/labels/nuclei"):
            expected = resamp.open(f"in.zarr/{path}").resize(bin="2x2x1")
            assert_same_bits(found := resamp.open(f"out.zarr/{path}"), expected)
            assert found.geometry.spacing == (1, 1, 2)


def test_a_well_is_a_whole_too():
    resamp.open(plate("in.zarr") / "A/1").clip(percentile=(5, 90)).write("well.zarr")
    validate("well.zarr", "Well")
    low, high = np.percentile([resamp.read(f"in.zarr/A/1/{k}").data for k in "01"], (5, 90))
    for k in "01":
        expected = resamp.open(f"in.zarr/A/1/{k}").clip(low, high)
        assert_same_bits(resamp.open("well.zarr", k), expected)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_collections_xml_describes_the_new_images(version):
    ome_types = pytest.importorskip("ome_types")
    job = resamp.open(collection("in.zarr")).resize(scale=0.5, crop="c=1", dtype="float32")
    with pytest.warns(ResampWarning, match="plane times") as told:
        job.write("out.zarr", zarr_version=version)
    assert len(told) == 1
    assert len(validate("out.zarr", "BioFormats2Raw", version).images) == 2
    images = ome_types.from_xml("out.zarr/OME/METADATA.ome.xml").images
    assert [image.name for image in images] == ["left & up", "right"]
    for k, p in enumerate(image.pixels for image in images):
        assert (p.size_c, p.size_z, p.size_y, p.size_x) == resamp.open("out.zarr", k).shape
        assert (p.type.value, p.physical_size_x, p.physical_size_x_unit.value) == ("float", 1, "µm")
        assert ([channel.name for channel in p.channels], p.planes) == (["GFP"], [])


@pytest.mark.parametrize(
    ("make", "series", "path"),
    [
        (plate, "A/1/1", "A/1/1"),
        (plate, "/B/3/", "B/3/0"),
        (plate, "field 1", "A/1/1"),
        (collection, "right", "1"),
        (collection, "left & up", "0"),
        (collection, 1, "1"),
    ],
)
def test_series_is_a_path_or_a_name(make, series, path):
    succeeds("convert", make("in.zarr"), "one.zarr", "--series", series)
    for inner in ("", "/labels/nuclei"):
        assert_same_bits(resamp.open(f"one.zarr{inner}"), resamp.open(f"in.zarr/{path}{inner}"))


def test_what_needs_one_image_lists_them():
    plate("in.zarr")
    listed = json.loads(succeeds("info", "in.zarr", "--json").stdout)["series"]
    assert [(each["series"], each["name"]) for each in listed][1] == ("A/1/1", "field 1")
    assert "B/3/0" in succeeds("info", "in.zarr").stdout
    for arguments in (["out.tif"], ["out.zarr", "--series=C/1/0"], ["out.zarr", "--series=9"]):
        assert "A/1/0, A/1/1, B/3/0" in refused("convert", "in.zarr", *arguments)
    with pytest.raises(ResampError, match="series"):
        resamp.read("in.zarr")
    assert os.listdir() == ["in.zarr"]


def test_a_field_that_does_not_suit_the_steps_is_named_before_any_work():
    assert "in.zarr/1: " in refused("convert", collection("in.zarr"), "out.zarr", "--crop=y=20:24")
    assert os.listdir() == ["in.zarr"]


def test_what_a_plate_lacks_or_has_besides_is_named():
    shutil.rmtree(plate("in.zarr") / "A/1/1")
    stores.group("in.zarr/tables", "0.4")
    said = succeeds("convert", "in.zarr", "out.zarr").stderr
    assert "tables" in said and "A/1/1" in said


def test_a_listed_path_cannot_lead_out_of_the_store():
    stores.labelled("beside.zarr")
    well = zarr.open_group(plate("in.zarr") / "B/3", mode="r+")
    well.attrs["well"] = {"images": [{"path": "../../../beside.zarr"}]}
    assert "not a path within" in refused("convert", "in.zarr", "out.zarr")


def test_a_plate_resumes(tmp_path):
    job = resamp.open(plate("in.zarr")).resize(scale=0.5)
    job.write("whole.zarr", levels=2)

    def stop_half_way(done, total):
        if 2 * done > total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), limits(progress=stop_half_way):
        job.write("out.zarr", levels=2)
    assert "unfinished" in refused("info", "out.zarr.partial/A/1/0/0")
    stamps = {p: p.stat().st_mtime_ns for p in tmp_path.glob("out.zarr.partial/A/1/0/0/c/**/0")}
    succeeds("resize", "in.zarr", "out.zarr", "--scale=0.5", "--levels=2", "--resume")
    assert files_in(tmp_path / "out.zarr") == files_in(tmp_path / "whole.zarr")
    assert stamps
    for path, stamp in stamps.items():
        assert os.stat(str(path).replace(".partial", "")).st_mtime_ns == stamp


def test_replacing_a_plate_with_its_like_deletes_nothing_worth_a_warning():
    job = resamp.open(plate("in.zarr"))
    job.write("out.zarr")
    job.resize(scale=0.5).write("out.zarr")
    assert resamp.open("out.zarr", "B/3/0").shape == (2, 3, 12, 16)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_window_comes_from_each_channels_values_but_not_its_hot_pixels(dtype):
    x = np.stack([noise((9, 40, 40), dtype) + 100, noise((9, 40, 40), dtype) * 8])
    x[0, 0, 0, 0] = 60000 if dtype == "uint16" else np.inf
    Image(x, "CZYX").write("a.zarr", levels=2)
    np.testing.assert_allclose(windows("a.zarr"), [(100, 350), (0, 2000)], atol=16)
    validate("a.zarr", "Image")
    # It is no fact of the image: a result gets its own, and other formats have nothing to lose.
    resamp.open("a.zarr").clip(max=200).write("b.zarr")
    assert [end for _, end in windows("b.zarr")] == [200, 200]
    assert "display_ranges" not in resamp.open("a.zarr").metadata


def test_a_window_that_was_given_stays_and_a_bright_photo_is_not_stretched():
    Image(noise((2, 9, 9)), "CYX", None, {"display_ranges": [(3, 9)]}).write("a.zarr")
    assert windows("a.zarr")[0] == (3, 9) and 200 < windows("a.zarr")[1][1] < 250
    Image(noise((9, 9, 3), "uint8"), "YXS").write("b.zarr")
    assert windows("b.zarr") == [(0, 255)] * 3


def test_the_fields_of_a_plate_share_their_windows():
    zarr.open_array(plate("in.zarr") / "B/3/0/s0", mode="r+")[0] = 3000
    succeeds("convert", "in.zarr", "out.zarr")
    assert [windows(f"out.zarr/{field}") for field in FIELDS] == [[(0, 3000), (0, 249)]] * 3


@pytest.mark.parametrize("flags", ["clip --percentile=5,90", "convert --mean=auto --std=auto"])
def test_a_plates_images_share_their_statistics(flags):
    plate("in.zarr")
    zarr.open_array("in.zarr/B/3/0/s0")[:] *= 20
    command, *rest = flags.split()
    succeeds(command, "in.zarr", "out.zarr", *rest, "--dtype=float32")
    x, found = (
        np.array([resamp.read(f"{name}.zarr/{field}").data for field in FIELDS], float)
        for name in ("in", "out")
    )
    if command == "clip":
        expected = x.clip(*np.percentile(x, (5, 90)))
    else:
        over = {"axis": (0, 2, 3, 4), "keepdims": True}
        expected = (x - x.mean(**over)) / x.std(**over)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_a_well_of_one_image_stays_a_well():
    succeeds("resize", plate("in.zarr") / "B/3", "well.zarr", "--scale=0.5")
    validate("well.zarr", "Well")
