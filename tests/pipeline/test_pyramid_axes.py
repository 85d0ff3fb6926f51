"""Which axes a pyramid halves."""

import numpy as np
import pytest
import tifffile

import resamp
from pipeline.support import assert_same_bits, noise, refused, succeeds
from resamp import Geometry, Image, ResampError, ResampWarning
from resamp.formats.zarr.array import ZarrArray

zarr = pytest.importorskip("zarr")
pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")


def stack(depth_step, shape=(16, 64, 48)):
    return Image(noise(shape), "ZYX", Geometry(np.diag([0.25, 0.25, depth_step, 1]), "um"))


def levels_of(path):
    return [resamp.open(level) for level in sorted(path.glob("[0-9]"))]


@pytest.mark.parametrize(
    ("pyramid", "step", "depths"),
    [
        ("all", 1, [16, 8, 4, 2]),
        ("xy", 0.25, [16, 16, 16, 16]),
        ("iso", 1, [16, 16, 16, 8]),
        ("iso", 0.7, [16, 16, 8, 4]),
        ("iso", 0.35, [16, 8, 4, 2]),
        ("ISO", 0.05, [16, 8, 4, 2]),
    ],
)
def test_each_level_is_the_one_before_halved_along_its_axes(pyramid, step, depths, tmp_path):
    image = stack(step)
    image.write(tmp_path / "a.zarr", levels=4, pyramid=pyramid)
    x = image.data
    for k, (level, depth) in enumerate(zip(levels_of(tmp_path / "a.zarr"), depths, strict=True)):
        x = resamp.resize(x, sizes=[depth, 64 >> k, 48 >> k], mode="linear", antialias=True)
        assert_same_bits(level, x)
        assert level.geometry.spacing == (0.25 * 2**k, 0.25 * 2**k, step * 16 / depth)
        assert level.geometry.origin[2] == step * (16 / depth - 1) / 2


@pytest.mark.parametrize(("pyramid", "last"), [("xy", (600, 2, 256)), ("iso", (150, 1, 32))])
def test_auto_levels_count_the_axes_that_are_halved(pyramid, last, tmp_path):
    written = stack(1, (600, 4, 512)).write(
        tmp_path / "a.zarr", levels="auto", pyramid=pyramid, dry_run=True
    )
    assert tuple(written["output"]["levels"][-1]) == last


def test_iso_without_a_voxel_size_says_what_it_assumes(tmp_path):
    with pytest.warns(ResampWarning, match="as cubic"):
        Image(noise((8, 8, 8)), "ZYX").write(tmp_path / "a.zarr", levels=2, pyramid="iso")
    assert levels_of(tmp_path / "a.zarr")[1].shape == (4, 4, 4)
    Image(noise((8, 8)), "YX").write(tmp_path / "b.zarr", levels=2, pyramid="iso")


def test_a_tiff_keeps_every_plane_and_says_so_when_z_was_due(tmp_path):
    for pyramid in ("xy", "iso"):
        stack(1).write(tmp_path / "a.ome.tif", levels=3, pyramid=pyramid)
    with pytest.warns(ResampWarning, match="every z plane"):
        stack(1).write(tmp_path / "a.ome.tif", levels=4, pyramid="iso")
    assert tifffile.imread(tmp_path / "a.ome.tif", level=3).shape == (16, 8, 6)


def test_the_flag_needs_levels_and_a_format_that_has_them(tmp_path):
    stack(1).write(source := tmp_path / "in.tif")
    job = "resize", source, "--scale=1", "--pyramid=xy"
    assert "--levels" in refused(*job, tmp_path / "a.zarr")
    assert "does not apply" in refused(*job, tmp_path / "a.nii", "--levels=2")
    succeeds(*job, tmp_path / "a.zarr", "--levels=2")
    assert levels_of(tmp_path / "a.zarr")[1].shape == (16, 32, 24)
    with pytest.raises(ResampError, match="iso"):
        stack(1).write(tmp_path / "b.zarr", levels=2, pyramid="z")


@pytest.mark.filterwarnings("ignore:.*does not carry")
@pytest.mark.parametrize(("name", "is_raw"), [("a.npy", True), ("a.nii.gz", False)])
def test_a_raw_input_is_read_again_in_place_of_its_stored_copy(name, is_raw, tmp_path, monkeypatch):
    monkeypatch.setattr("resamp.formats.zarr.writer._choose_display_windows", lambda *_: {})
    resamp.write(tmp_path / name, x := noise((16, 64, 48)))
    decoded, read = set(), ZarrArray.read
    monkeypatch.setattr(ZarrArray, "read", lambda a, *rest: decoded.add(a.key) or read(a, *rest))
    resamp.open(tmp_path / name).write(tmp_path / "a.zarr", levels=3)
    assert decoded == ({"1"} if is_raw else {"0", "1"})
    expected = resamp.resize(x, scales=[0.5] * 3, mode="linear", antialias=True)
    assert_same_bits(resamp.open(tmp_path / "a.zarr", level=1), expected)
