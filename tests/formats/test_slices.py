import os
import shutil

import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp
from pipeline.support import assert_same_bits, files_in, noise, refused, succeeds
from resamp import Geometry, Image, ResampError, ResampWarning, limits


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("stack")


def save(names, shape=(6, 7), dtype="uint8"):
    planes = noise((len(names), *shape), dtype)
    for name, plane in zip(names, planes, strict=True):
        PIL.Image.fromarray(plane).save(f"stack/{name}")
    return planes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "names",
    [
        [f"s{k}.png" for k in range(8, 12)],
        ["9.tif", "10.TIF", "11.tiff"],
        [f"scan 2024-05 é_{k:03}_0.5um.png" for k in (0, 2, 4)],
        ["z_9.5.png", "z_10.0.png", "z_10.5.png"],
        ["only1.png"],
    ],
)
def test_slices_are_read_in_natural_order(names):
    planes = save(names)
    for other in ("notes.txt", ".DS_Store", "._s8.png", "Thumbs.db"):
        open(f"stack/{other}", "w").close()
    image = resamp.read("stack")
    assert image.axes == "ZYX"
    assert_same_bits(image.data, planes)


def test_colour_slices():
    planes = save(["1.png", "2.png"], (6, 7, 3))
    image = resamp.read("stack/")
    assert image.axes == "ZYXS"
    assert_same_bits(image.data, planes)


def test_a_folder_that_is_one_multi_file_ome_set(shared):
    for path in (shared / "files/ome").glob("multifile-Z*"):
        shutil.copy(path, "stack")
    assert_same_bits(resamp.read("stack").data, resamp.read("stack/multifile-Z1.ome.tiff").data)


def test_channels_in_the_names_become_an_axis():
    planes = save([f"cell_z{z}_ch{c}.png" for z in (8, 9, 10) for c in (0, 1)])
    image = resamp.read("stack")
    assert image.axes == "ZCYX"
    assert_same_bits(image.data, planes.reshape(3, 2, 6, 7))
    os.remove("stack/cell_z9_ch1.png")
    assert "missing" in refused("info", "stack")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no numbered pictures"),
        (["cat.png", "dog.png"], "--out-dir"),
        (["a1.png", "a01.png"], "same number"),
        (["a1.png", "a2.png", "b1.png", "b2.png"], "more than one series"),
        (["1_1.png", "1_2.png", "2_1.png", "2_2.png"], "several numbers"),
    ],
)
def test_folders_that_are_no_stack(names, cause):
    save(names)
    assert cause in refused("info", "stack")


def test_a_gap_in_the_numbers_is_refused():
    save(["1.png", "2.png", "4.png"])
    with pytest.raises(ResampError, match=r"jump from 2.png to 4.png.*layout='ZYX'"):
        resamp.read("stack")
    assert len(resamp.read("stack", layout="ZYX").data) == 3


def test_a_stray_file_is_named():
    save(["1.png", "2.png", "max.png"])
    with pytest.warns(ResampWarning, match="max.png"):
        resamp.read("stack")


@pytest.mark.parametrize("odd", [{"shape": (6, 8)}, {"dtype": "uint16"}])
def test_a_slice_unlike_the_others_is_named(odd):
    save(["1.png", "2.png", "3.png"])
    save(["2.png"], **odd)
    assert "2.png is 6×" in refused("resize", "stack", "out.npy", "--scale=1")
    assert os.listdir() == ["stack"]


def test_only_the_slices_that_are_needed_are_read():
    planes = save([f"{k}.png" for k in range(5)])
    image = resamp.open("stack")
    open("stack/3.png", "w").close()
    region = (slice(1, 3), slice(2, 5), slice(0, 4))
    assert_same_bits(image[region], planes[region])


@pytest.mark.parametrize(
    ("out", "last"),
    [("out/", "slice_0119.tif"), ("stack", "slice_0119.tif"), ("out/z##.png", "z119.png")],
)
def test_slices_are_written_and_read_back(out, last):
    x = noise((120, 6, 7))
    np.save("in.npy", x)
    succeeds("resize", "in.npy", out, "--scale=1")
    folder = out.split("/")[0]
    assert sorted(os.listdir(folder))[-1] == last
    assert_same_bits(np.array(PIL.Image.open(f"{folder}/{last}")), x[-1])
    assert_same_bits(resamp.read(folder).data, x)


def test_tiff_slices_keep_channels_and_spacing():
    x = noise((2, 3, 6, 7))
    resamp.write("out/", Image(x, "CZYX", Geometry(np.diag([0.5, 0.5, 2, 1]), "um")))
    assert_same_bits(tifffile.imread("out/slice_0001.tif"), x[:, 1])
    back = resamp.read("out")
    assert (back.axes, back.geometry.unit) == ("ZCYX", "um")
    assert back.geometry.spacing == pytest.approx((0.5, 0.5, 2))


def test_a_format_that_cannot_hold_the_slices_is_refused_before_the_work():
    class Unread:
        shape, chunks, dtype = (5, 6, 7), (1, 6, 7), np.dtype("float32")

        def __getitem__(self, region):
            pytest.fail("pixels were read")

    with pytest.raises(ResampError, match="PNG cannot hold"):
        resamp.write("out/z##.png", Image(Unread(), "ZYX"))
    assert os.listdir() == ["stack"]


def test_force_replaces_no_folder(tmp_path):
    save(["1.png", "2.png"])
    np.save("in.npy", noise((5, 6, 7)))
    before = files_in(tmp_path)
    for out in ("stack", "stack/z##.png", "z##.png"):
        refused("resize", "in.npy", out, "--scale=1", "--force")
    for out in ("stack/", "stack/all.tif", "stack/small/"):
        assert "overlap" in refused("resize", "stack", out, "--scale=1", "--force")
    assert files_in(tmp_path) == before


def test_an_interrupted_folder_leaves_nothing():
    def interrupt(done, total):
        raise KeyboardInterrupt

    with limits("99G", progress=interrupt), pytest.raises(KeyboardInterrupt):
        Image(noise((5, 6, 7)), "ZYX").resize(scale=2).write("out/")
    assert os.listdir() == ["stack"]
