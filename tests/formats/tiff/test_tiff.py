"""TIFF's storage and colours, GeoTIFF, and files of several series."""

import pickle

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp
from resamp import Image, ResampError, ResampWarning
from versions import needs

STORAGES = [
    {},
    {"byteorder": ">", "rowsperstrip": 5},
    {"bigtiff": True, "tile": (16, 32)},
    {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
    {"compression": "zstd", "tile": (16, 16), "byteorder": ">"},
    {"compression": "zlib", "predictor": True, "tile": (32, 16)},
    {"compression": "packbits"},
    {"compression": "lzma"},
]


@pytest.mark.parametrize("storage", STORAGES, ids=str)
@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("YX", (37, 45), "f4"),
        ("ZYX", (3, 37, 45), "u2"),
        ("TCYX", (2, 3, 37, 45), "i2"),
        ("ZYXS", (2, 37, 45, 3), "u1"),
        ("ZSYX", (2, 3, 37, 45), "u2"),
        ("TZCYX", (2, 1, 2, 37, 45), "u1"),
    ],
)
def test_any_region_of_any_storage(noise, storage, axes, shape, dtype):
    values = noise(shape, dtype)
    samples = {"photometric": "minisblack"}
    if "S" in axes:
        samples = {"photometric": "rgb", "planarconfig": 1 if axes[-1] == "S" else 2}
    tifffile.imwrite("in.tif", values, metadata={"axes": axes}, **samples, **storage)
    image = resamp.open("in.tif")
    assert image.axes == axes
    image = pickle.loads(pickle.dumps(image))
    assert len(pickle.dumps(image)) < 2000
    np.testing.assert_array_equal(image.to_numpy(), values)
    generator = np.random.default_rng(1)
    for _ in range(8):
        region = tuple(slice(*sorted(generator.choice(n + 1, 2, replace=False))) for n in shape)
        part = image[region]
        assert part.dtype.isnative
        np.testing.assert_array_equal(part, values[region])


def test_pages_stored_apart_are_a_stack(noise):
    values = noise((4, 9, 11))
    first, *rest = map(PIL.Image.fromarray, values)
    first.save("in.tif", save_all=True, append_images=rest)
    image = resamp.open("in.tif")
    assert image.axes == "ZYX"
    region = np.s_[1:3, 2:5, 4:11]
    np.testing.assert_array_equal(image[region], values[region])


@pytest.mark.parametrize("compression", ["none", "deflate", "lzw", "zstd", "packbits"])
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("chunks", [None, "32x16"])
def test_every_type_and_compression_is_written(noise, compression, dtype, chunks):
    for shape, axes in [((2, 21, 43), "ZYX"), ((21, 43, 2), "YXS"), ((3, 21, 43), "SYX")]:
        if dtype == "?" and "S" in axes:
            continue
        values = noise(shape, dtype)
        resamp.write("out.tif", Image(values, axes), compression=compression, chunks=chunks)
        np.testing.assert_array_equal(tifffile.imread("out.tif"), values)
        assert resamp.read("out.tif").axes == axes


@pytest.mark.parametrize("compression", ["none", "deflate", "lzw", "packbits"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_libtiff_reads_many_strips(noise, compression, dtype):
    values = noise((700, 801, 3), dtype)
    resamp.write("out.tif", values, compression=compression)
    np.testing.assert_array_equal(cv2.imread("out.tif", cv2.IMREAD_UNCHANGED)[..., ::-1], values)
    np.testing.assert_array_equal(resamp.read("out.tif").data, values)


@pytest.mark.parametrize("gray", [False, True])
def test_jpeg_in_tiff(smooth, gray):
    values = smooth[..., 0] if gray else smooth
    resamp.write("out.tif", values, compression="jpeg")
    with PIL.Image.open("out.tif") as picture:
        assert np.abs(np.asarray(picture).astype(int) - values).max() <= 5
    assert np.abs(resamp.read("out.tif").data.astype(int) - values).max() <= 5


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *[((3, 8, 9), "ZYX"), ((8, 9, 3), "ZYX"), ((4, 8, 4), "TYX"), ((3, 8, 9), "CYX")],
        *[((3, 2, 8, 9), "CZYX"), ((2, 3, 8, 9), "QCYX"), ((8, 9, 5), "YXC"), ((2, 5, 1), "ZYX")],
    ],
)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_an_axis_of_three_is_not_taken_for_rgb(noise, shape, axes, dtype):
    values = noise(shape, dtype)
    resamp.write("out.tif", Image(values, axes))
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        assert tiff.series[0].axes == axes
    image = resamp.read("out.tif")
    assert image.axes == axes
    np.testing.assert_array_equal(image.data, values)


def test_a_fourth_sample_is_alpha_only_if_declared(noise, halve):
    values = np.full((4, 4, 4), (200, 100, 50, 0), np.uint8)
    for extra, alpha in [(0, None), (1, "premultiplied"), (2, "straight")]:
        tifffile.imwrite("in.tif", values, photometric="rgb", extrasamples=[extra])
        assert resamp.read("in.tif").metadata.get("alpha") == alpha
        halve("in.tif", "out.tif", "-f")
        with tifffile.TiffFile("out.tif") as tiff:
            assert tiff.pages.first.extrasamples == (extra,)
            assert alpha == "straight" or (tiff.asarray() == values[:2, :2]).all()


@pytest.mark.parametrize("dtype", ["?", "u1", "u2"])
def test_white_is_zero_keeps_its_look(noise, dtype):
    values = noise((6, 8), dtype)
    tifffile.imwrite("in.tif", values, photometric="miniswhite")
    np.testing.assert_array_equal(resamp.read("in.tif").data, ~values)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK", "YCbCr"])
def test_libtiffs_jpeg_strips(smooth, mode):
    PIL.Image.fromarray(smooth).convert(mode).save("in.tif", compression="jpeg", quality=98)
    expected = np.asarray(PIL.Image.fromarray(smooth).convert("RGB" if mode == "YCbCr" else mode))
    assert np.abs(resamp.read("in.tif").data.astype(int) - expected).max() <= 5


@needs("imagecodecs", "2026.3.6")
def test_fax_compression(noise):
    values = noise((20, 37), bool)
    for compression in ("group3", "group4"):
        PIL.Image.fromarray(values).save("in.tif", compression=compression)
        np.testing.assert_array_equal(resamp.read("in.tif").data, values)


@needs("imagecodecs", "2026.3.6")
def test_4_and_12_bits(noise):
    tifffile.imwrite("four.tif", np.array([[0, 1, 15]], np.uint8), bitspersample=4)
    assert resamp.read("four.tif").data.tolist() == [[0, 17, 255]]
    values = noise((5, 7, 3), np.uint16) >> 4
    tifffile.imwrite("twelve.tif", values, bitspersample=12, photometric="rgb")
    image = resamp.read("twelve.tif")
    np.testing.assert_array_equal(image.data, values)
    resamp.write("out.tif", image)
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.pages.first.bitspersample == 12
        np.testing.assert_array_equal(tiff.asarray(), values)
    with pytest.warns(ResampWarning, match="scaled to 16"):
        resamp.write("out.png", image)
    np.testing.assert_array_equal(imagecodecs.imread("out.png"), np.rint(values / 4095 * 65535))


def test_lab_is_filtered_with_its_signs(halve):
    values = np.array([[[100, -3, 20], [120, 5, -40]]] * 2).astype(np.uint8)
    tifffile.imwrite("in.tif", values, photometric="cielab")
    halve("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.CIELAB
        assert tiff.asarray().view(np.int8).tolist() == [[[110, 1, -10]]]


def test_ycbcr_becomes_rgb(smooth):
    stored = np.asarray(PIL.Image.fromarray(smooth).convert("YCbCr"))
    tifffile.imwrite("chunky.tif", stored, photometric="ycbcr")
    tifffile.imwrite("planar.tif", stored.transpose(2, 0, 1), photometric="ycbcr", planarconfig=2)
    tifffile.imwrite("jpeg.tif", smooth, compression="jpeg", tile=(16, 16))
    assert np.abs(resamp.read("chunky.tif").data.astype(int) - smooth).max() <= 3
    assert np.abs(resamp.read("planar.tif").data.transpose(1, 2, 0).astype(int) - smooth).max() <= 3
    assert np.abs(resamp.read("jpeg.tif").data.astype(int) - smooth).max() <= 8


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_subsampled_ycbcr(compression):
    block = bytes([76] * 4 + [85, 255])  # Four luma values, then Cb and Cr: red.
    strip = imagecodecs.lzw_encode(block * 4) if compression else (block * 4).ljust(48, b"\0")
    shape = {"shape": (4, 4, 3), "dtype": "u1", "metadata": None}
    tifffile.imwrite("in.tif", iter([strip]), photometric="ycbcr", compression=compression, **shape)
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        tiff.pages.first.tags["YCbCrSubSampling"].overwrite((2, 2))
        tiff.pages.first.tags["StripByteCounts"].overwrite(len(strip) if compression else 24)
    assert np.abs(resamp.read("in.tif").data.astype(int) - (255, 0, 0)).max() <= 1


def test_several_series_need_a_choice(noise):
    arrays = [noise((8, 8)), noise((3, 12, 10), np.uint16)]
    with tifffile.TiffWriter("in.ome.tif") as writer:
        for name, values in zip(("left", "right"), arrays, strict=True):
            writer.write(values, photometric="minisblack", metadata={"Name": name})
    with pytest.raises(ResampError, match=r"0: 'left' 8×8; 1: 'right' 3×12×10.*`series=N`"):
        resamp.read("in.ome.tif")
    for choice in (1, "1", "right"):
        image = resamp.read("in.ome.tif", series=choice)
        assert image.metadata["name"] == "right"
        np.testing.assert_array_equal(image.data, arrays[1])
    with pytest.raises(ResampError, match="no one series 2"):
        resamp.read("in.ome.tif", series=2)


def test_appended_planes_can_be_stacked(noise):
    values = noise((3, 6, 7))
    for plane in values:
        tifffile.imwrite("in.tif", plane, append=True)
    with pytest.raises(ResampError, match="`series='pages'`"):
        resamp.read("in.tif")
    np.testing.assert_array_equal(resamp.read("in.tif", series="pages").data, values)


@pytest.mark.parametrize("metadata", [None, {}])
def test_thumbnails_and_levels_are_passed_over(noise, metadata):
    values = noise((64, 96))
    with tifffile.TiffWriter("in.tif") as writer:
        writer.write(noise((10, 11, 3)), subfiletype=1, metadata=metadata)
        writer.write(values, metadata=metadata)
        writer.write(values[::2, ::2], subfiletype=1, metadata=metadata)
    np.testing.assert_array_equal(resamp.read("in.tif").data, values)


def geotiff(path, raster_type, *placement):
    keys = (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633)
    statistics = '<GDALMetadata><Item name="STATISTICS_MEAN">3</Item></GDALMetadata>'
    tags = [(code, "d", len(values), values) for code, values in placement]
    tags += [(34735, "H", len(keys), keys), (42113, "s", 0, "-9999"), (42112, "s", 0, statistics)]
    tifffile.imwrite(path, np.ones((8, 12), np.float32), extratags=tags, metadata=None)


@pytest.mark.parametrize(("raster_type", "corner"), [(1, [1000, 5000]), (2, [1015, 4990])])
def test_geotiff_placement_follows_the_pixels(halve, raster_type, corner):
    geotiff("in.tif", raster_type, (33550, (30, 20, 0)), (33922, (2, 1, 0, 1060, 4980, 0)))
    halve("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.geotiff_metadata["ModelPixelScale"] == [60, 40, 0]
        assert tiff.geotiff_metadata["ModelTiepoint"] == [0, 0, 0, *corner, 0]
        assert tiff.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
        assert tiff.pages.first.nodata == -9999
        assert "STATISTICS" not in tiff.pages.first.tags.valueof(42112)


def test_a_turned_geotiff_and_control_points(halve):
    matrix = np.array([[3.0, 1, 0, 100], [1, -3, 0, 200], [0, 0, 0, 0], [0, 0, 0, 1]])
    geotiff("turned.tif", 1, (34264, tuple(matrix.ravel())))
    geotiff("points.tif", 1, (33922, (0, 0, 0, 5, 6, 0, 12, 8, 0, 7, 8, 0)))
    halve("turned.tif", "a.tif")
    halve("points.tif", "b.tif")
    with tifffile.TiffFile("a.tif") as turned, tifffile.TiffFile("b.tif") as points:
        assert turned.pages.first.tags.valueof(34264) == tuple((matrix * [2, 2, 1, 1]).ravel())
        assert points.pages.first.tags.valueof(33922) == pytest.approx(
            (0, 0, 0, 5, 6, 0, 6, 4, 0, 7, 8, 0)
        )


def test_a_description_cannot_pose_as_a_layout(noise):
    image = Image(noise((4, 4)), "YX", metadata={"description": "ImageJ=1\nimages=9"})
    with pytest.warns(ResampWarning, match="the description"):
        resamp.write("out.tif", image)
    np.testing.assert_array_equal(resamp.read("out.tif").data, image.data)
    resamp.write("out.tif", Image(image.data, "YX", metadata={"description": "Zürich"}))
    assert resamp.read("out.tif").metadata["description"] == "Zürich"


def test_a_slide_opens_at_full_size_with_its_spacing(smooth):
    slide = np.tile(smooth, (4, 4, 1))
    start, options = "Aperio Image Library v12\n", {"metadata": None, "photometric": "rgb"}
    with tifffile.TiffWriter("in.svs") as writer:
        writer.write(slide, tile=(64, 64), description=start + "256x192|MPP = 0.25", **options)
        writer.write(smooth, description=start + "256x192 -> 64x48", **options)
        writer.write(smooth[:9], description=start + "label 64x9", subfiletype=1, **options)
    image = resamp.read("in.svs")
    np.testing.assert_array_equal(image.data, slide)
    assert (image.geometry.spacing[:2], image.geometry.unit) == ((0.25, 0.25), "um")
    with pytest.warns(ResampWarning, match="acquisition settings in the svs tags"):
        resamp.write("out.ome.tif", image)


@pytest.mark.parametrize("layout", [{"tile": (64, 48)}, {"rowsperstrip": 37}])
def test_a_page_that_is_loaded_in_several_tiles_is_whole(rng, layout):
    values = rng.integers(0, 256, (4001, 3003, 3), np.uint8)
    tifffile.imwrite("large.tif", values, compression="packbits", **layout)
    with resamp.limits(max_memory="2G"):
        assert np.array_equal(resamp.open("large.tif").to_numpy(), values)
