"""Stored pyramids: `level`, and what `info` lists."""

import pickle

import numpy as np
import pytest
import tifffile

import resamp

RNG = np.random.default_rng(0)
SIDES = [(200, 301), (100, 151), (50, 76)]


def noise(shape, dtype=np.uint8):
    return RNG.integers(0, 200, shape).astype(dtype)


def shapes(source, **reading):
    return [tuple(level["shape"]) for level in resamp.info(source, **reading).get("levels", ())]


def overviews(path, arrays, first=(), **shared):
    with tifffile.TiffWriter(path) as tiff:
        for number, array in enumerate(arrays):
            own = {"subfiletype": 1} if number else dict(first)
            tiff.write(array, metadata=None, tile=(32, 32), **shared, **own)
    return path


@pytest.fixture
def ome(tmp_path):
    arrays = [noise((2, 3, *sides), np.uint16) for sides in SIDES]
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2}
    described = {"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    shared = {"tile": (32, 32), "compression": "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(arrays[0], subifds=2, metadata=described, **shared)
        for array in arrays[1:]:
            tiff.write(array, subfiletype=1, **shared)
    return path, arrays


def test_an_ome_level_has_its_pixels_and_covers_the_same_extent(ome):
    path, arrays = ome
    assert shapes(path) == shapes(path, level=2) == [array.shape for array in arrays]
    for level, array in enumerate(arrays):
        image = resamp.open(path, level=level)
        np.testing.assert_array_equal(image, array)
        assert image.metadata["channel_names"] == ["DAPI", "GFP"]
        x, y = 0.5 * 301 / array.shape[-1], 0.25 * 200 / array.shape[-2]
        assert image.geometry.spacing == pytest.approx((x, y, 2))
        assert image.geometry.origin == pytest.approx(((x - 0.5) / 2, (y - 0.25) / 2, 0))
        facts = resamp.info(path, level=level)
        assert facts["spacing"] == pytest.approx(facts["levels"][level]["spacing"])
        assert facts["spacing"] == pytest.approx((x, y, 2))


def test_a_level_of_bytes_and_of_a_pickled_image(ome):
    path, arrays = ome
    assert len(shapes(path.read_bytes())) == 3
    for source in (path, path.read_bytes()):
        image = pickle.loads(pickle.dumps(resamp.open(source, level="1")))
        np.testing.assert_array_equal(image, arrays[1])


@pytest.mark.parametrize("level", [3, -1, 1.5, "top", True])
def test_a_level_that_is_not_there_is_refused(ome, level):
    with pytest.raises(resamp.ResampError, match="has levels 0 to 2"):
        resamp.open(ome[0], level=level)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_file_with_no_pyramid_has_only_level_0(tmp_path, suffix):
    resamp.write(path := tmp_path / f"a.{suffix}", noise((64, 64)))
    assert resamp.open(path, level=0).shape == (64, 64) and not shapes(path)
    with pytest.raises(resamp.ResampError, match="no pyramid"):
        resamp.open(path, level=1)


def test_a_slide_has_levels_but_its_label_and_thumbnail_are_none(tmp_path):
    arrays = [noise((400, 640, 3)), noise((100, 160, 3)), noise((25, 40, 3))]
    shared = {"metadata": None, "description": "Aperio Image Library|AppMag = 20|MPP = 0.5"}
    with tifffile.TiffWriter(path := tmp_path / "a.svs") as tiff:
        tiff.write(arrays[0], tile=(32, 32), **shared)
        tiff.write(noise((50, 80, 3)), **shared)
        for array in arrays[1:]:
            tiff.write(array, tile=(32, 32), **shared)
        tiff.write(noise((10, 16, 3)), subfiletype=1, **shared)
    assert shapes(path) == [array.shape for array in arrays]
    image = resamp.open(path, level=2)
    np.testing.assert_array_equal(image, arrays[2])
    assert image.geometry.spacing[:2] == (8, 8)


def test_overviews_in_uneven_steps_keep_the_maps_corner(tmp_path):
    arrays = [noise((320 // k, 640 // k), np.int16) for k in (1, 2, 4, 16)]
    tags = [(33550, 12, 3, (10, 10, 0)), (33922, 12, 6, (0, 0, 0, 500, 900, 0))]
    path = overviews(tmp_path / "a.tif", arrays, {"extratags": [*tags, (42113, 2, 0, "7")]})
    assert shapes(path) == [array.shape for array in arrays]
    resamp.open(path, level=3).write(tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), arrays[3])
        written = [tiff.pages[0].tags.valueof(code) for code in (33550, 33922, 42113)]
    assert written == [(160, 160, 0), (0, 0, 0, 500, 900, 0), "7"]


def test_other_pictures_are_no_levels(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(noise((64, 128)), metadata=None)
        tiff.write(noise((32, 64)), metadata=None)
        tiff.write(noise((16, 32)), metadata=None, subfiletype=1)  # the second one's
    assert not shapes(path)
    assert not shapes(overviews(path, [noise((64, 128)), noise((20, 20))]))


@pytest.mark.parametrize("turn", [3, 6])
def test_levels_turn_with_the_full_size(tmp_path, turn):
    arrays = [noise((*sides, 3)) for sides in SIDES]
    path = overviews(tmp_path / "a.tif", arrays, {"extratags": [(274, 3, 1, turn)]})
    turned = [np.rot90(array, {3: 2, 6: -1}[turn]) for array in arrays]
    assert shapes(path) == [array.shape for array in turned]
    np.testing.assert_array_equal(resamp.open(path, level=1), turned[1])
    np.testing.assert_array_equal(resamp.open(path, level=1, auto_orient=False), arrays[1])


def test_a_level_keeps_the_palette(tmp_path):
    arrays, colours = [noise(sides) for sides in SIDES], noise((256, 3))
    path = overviews(tmp_path / "a.tif", arrays, colormap=colours.T.astype(np.uint16) * 257)
    assert shapes(path) == [(*sides, 3) for sides in SIDES]
    assert resamp.info(path, level=2)["shape"] == [*SIDES[2], 3]
    np.testing.assert_array_equal(resamp.open(path, level=2), colours[arrays[2]])


def test_a_level_has_its_own_mask(tmp_path):
    arrays, masks = [noise((*s, 3)) for s in SIDES], [noise(s) > 100 for s in SIDES[:2]]
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for number, array in enumerate(arrays):
            tiff.write(array, metadata=None, subfiletype=min(number, 1))
            if number < len(masks):
                tiff.write(masks[number], metadata=None, subfiletype=4 + number, photometric="mask")
    assert shapes(path) == [(*sides, 4) for sides in SIDES[:2]]
    expected = np.dstack([arrays[1], masks[1] * np.uint8(255)])
    np.testing.assert_array_equal(resamp.open(path, level=1), expected)


def test_gdals_overviews(shared):
    path = shared / "files/pillow/tiff_strip_planar_raw_with_overviews.tif"
    assert len(shapes(path)) == 5
    image = resamp.open(path, level=2)
    np.testing.assert_array_equal(image, tifffile.imread(path, level=2))
    assert image.metadata["resolution"][0] == pytest.approx(71.9836 * 70 / 278, 1e-5)
