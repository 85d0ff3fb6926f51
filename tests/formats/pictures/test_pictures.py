"""PNG, JPEG, WebP, GIF and BMP, against Pillow and OpenCV."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pytest
from PIL import ImageCms, ImageOps, ImageSequence, PngImagePlugin

import resamp
from resamp import Image, ResampError, ResampWarning

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def alpha_index(image):
    if "alpha" in image.metadata:
        return image.metadata.get("alpha_index", image.length("S") - 1)
    return None


def pixels(path, mode=None):
    with PIL.Image.open(path) as picture:
        return np.asarray(picture.convert(mode) if mode else picture)


def write_png(path, rows, width, depth, color_type, extra=(), interlace=0, height=None):
    header = struct.pack(">IIBBBBB", width, height or len(rows), depth, color_type, 0, 0, interlace)
    packed = zlib.compress(b"".join(b"\0" + row for row in rows))
    with open(path, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, data in [(b"IHDR", header), *extra, (b"IDAT", packed), (b"IEND", b"")]:
            file.write(len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4))


@pytest.mark.parametrize(("samples", "color_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_16_bit_png_keeps_its_depth(noise, samples, color_type):
    values = noise((5, 3, samples), np.uint16)
    write_png("in.png", [row.astype(">u2").tobytes() for row in values], 3, 16, color_type)
    image = resamp.read("in.png")
    np.testing.assert_array_equal(image.data, values.squeeze())
    assert alpha_index(image) == {2: 1, 4: 3}.get(samples)
    resamp.write("out.png", image)
    order = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[samples]
    read_back = cv2.imread("out.png", cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(read_back, values[..., order].squeeze())


def test_low_depths_span_the_8_bit_range():
    write_png("four.png", [bytes([0x0F, 0x81])], 4, 4, 0)
    write_png("one.png", [bytes([0b1010_0000])], 3, 1, 0)
    assert resamp.read("four.png").data.tolist() == [[0, 255, 136, 17]]
    assert resamp.read("one.png").data.tolist() == [[True, False, True]]


def test_a_colour_key_becomes_alpha():
    write_png("rgb.png", [bytes([1, 2, 3, 4, 5, 6])], 2, 8, 2, [(b"tRNS", b"\0\4\0\5\0\6")])
    write_png("gray.png", [b"\x12\x34\x12\x35"], 2, 16, 0, [(b"tRNS", b"\x12\x34")])
    assert resamp.read("rgb.png").data.tolist() == [[[1, 2, 3, 255], [4, 5, 6, 0]]]
    assert resamp.read("gray.png").data.tolist() == [[[0x1234, 0], [0x1235, 65535]]]


def test_an_interlaced_png_is_read_in_silence(capfd, caplog):
    write_png("in.png", [b"\1", b"\2", b"\3\4"], 2, 8, 0, interlace=1, height=2)
    assert resamp.read("in.png").data.tolist() == [[1, 2], [3, 4]]
    assert not caplog.records and capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_palette_is_expanded_before_filtering(halve, suffix):
    picture = PIL.Image.fromarray(np.array([[0, 2], [2, 0]], np.uint8))
    picture.putpalette([200, 0, 0, 0, 255, 0, 0, 0, 100])
    picture.save(f"in.{suffix}")
    halve(f"in.{suffix}", "out.png")
    assert pixels("out.png").tolist() == [[[100, 0, 50]]]


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[("png", mode) for mode in ("1", "L", "LA", "RGB", "RGBA")],
        *[("bmp", mode) for mode in ("1", "L", "RGB")],
        *[("tif", mode) for mode in ("1", "L", "LA", "RGB", "RGBA", "CMYK")],
        *[("webp", mode) for mode in ("RGB", "RGBA")],
        *[("gif", mode) for mode in ("L", "RGB")],
    ],
)
@pytest.mark.parametrize("size", [(13, 7), (3, 5), (1, 1), (1, 4), (4, 1)])
def test_lossless_formats_agree_with_pillow_both_ways(noise, suffix, mode, size):
    picture = PIL.Image.frombytes(mode, size, noise(400).tobytes())
    picture.save(f"in.{suffix}", lossless=True, exact=True)
    resamp.write(f"out.{suffix}", resamp.read(f"in.{suffix}"))
    np.testing.assert_array_equal(pixels(f"out.{suffix}", mode), pixels(f"in.{suffix}", mode))
    if suffix != "gif":
        np.testing.assert_array_equal(resamp.read(f"in.{suffix}").data, np.asarray(picture))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK", "YCbCr"])
@pytest.mark.parametrize(
    "settings", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 1}]
)
def test_jpeg_gives_pillows_pixels(smooth, mode, settings):
    PIL.Image.fromarray(smooth).convert(mode).save("in.jpg", **settings)
    with open("in.jpg", "ab") as file:
        file.write(b"a phone's motion clip \xff\xd9")
    image = resamp.read("in.jpg")
    np.testing.assert_array_equal(image.data, pixels("in.jpg"))
    resamp.write("out.jpg", image)
    assert np.abs(pixels("out.jpg").astype(int) - image.data).max() <= 4


@pytest.mark.parametrize("ends_in_gray", [False, True])
@pytest.mark.parametrize("samples", [(), (3,)])
def test_jpegs_of_every_small_size(noise, ends_in_gray, samples):
    """One that ends in gray looks unfinished, and goes to the stricter decoder."""
    for side in range(1, 40):
        values = noise((side, 41 - side, *samples))
        if ends_in_gray:
            values[-16:, -16:] = 128
        PIL.Image.fromarray(values).save("in.jpg", quality=30 + side)
        np.testing.assert_array_equal(resamp.read("in.jpg").data, pixels("in.jpg"))
        resamp.write("out.jpg", values, quality=100)
        assert np.abs(pixels("out.jpg").astype(int) - values).max() <= 4


def test_rarer_jpegs(smooth):
    for progressive in (False, True):
        PIL.Image.new("L", (4200, 4100), 128).save(
            "blank.jpg", optimize=True, progressive=progressive
        )
        assert (resamp.read("blank.jpg").data == 128).all()
    PIL.Image.fromarray(smooth).save("rgb.jpg", keep_rgb=True)
    np.testing.assert_array_equal(resamp.read("rgb.jpg").data, pixels("rgb.jpg"))
    deep = smooth[..., 0].astype(np.uint16) << 4
    Path("deep.jpg").write_bytes(imagecodecs.jpeg_encode(deep, level=100, bitspersample=12))
    image = resamp.read("deep.jpg")
    assert (image.dtype, image.metadata["bits"]) == (np.uint16, 12)
    assert np.abs(image.data.astype(int) - deep).max() <= 2


def test_jpeg_carries_a_long_profile_a_comment_and_iptc(noise, smooth):
    metadata = {"icc": noise(150_000).tobytes(), "description": "Zürich", "iptc": b"\x1c\2x\0\2hi"}
    resamp.write("out.jpg", Image(smooth, "YXS", metadata=metadata))
    with PIL.Image.open("out.jpg") as picture:
        assert picture.info["icc_profile"] == metadata["icc"]
        assert picture.info["comment"].decode() == "Zürich"
        assert picture.info["photoshop"] == {0x0404: metadata["iptc"]}
    assert resamp.read("out.jpg").metadata.items() >= metadata.items()
    with pytest.warns(ResampWarning, match="carry XMP"):
        resamp.write("out.jpg", Image(smooth, "YXS", metadata={"xmp": bytes(70_000)}))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_and_reset(smooth, suffix, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(smooth).save(f"in.{suffix}", exif=exif, compression="tiff_lzw")
    with PIL.Image.open(f"in.{suffix}") as picture:
        upright = np.asarray(ImageOps.exif_transpose(picture))
    image = resamp.read(f"in.{suffix}")
    np.testing.assert_array_equal(image.data, upright)
    raw = resamp.read(f"in.{suffix}", auto_orient=False)
    assert raw.data.shape == smooth.shape
    for written in (image, raw):
        resamp.write("out.png", written)
        with PIL.Image.open("out.png") as picture:
            assert picture.getexif().get(274, 1) == (1 if written is image else orientation)
            np.testing.assert_array_equal(ImageOps.exif_transpose(picture), upright)


@pytest.mark.parametrize("source", ["jpg", "png", "webp"])
@pytest.mark.parametrize("target", ["jpg", "png", "webp", "tif"])
def test_profile_exif_and_resolution_are_carried_and_true(halve, smooth, source, target):
    exif = PIL.Image.Exif()
    exif.update({271: "Maker", 274: 6, 282: 300, 283: 200, 296: 2})
    exif[34665] = {40962: 64, 40963: 48, 36867: "2020:01:02 03:04:05", 41486: 1000, 41487: 800}
    exif[34853] = {1: "N"}
    xmp = b'<x tiff:Orientation="6"><exif:PixelXDimension>64</exif:PixelXDimension></x>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    settings = {"exif": exif, "icc_profile": ICC, "dpi": (300, 200), "xmp": xmp, "pnginfo": text}
    PIL.Image.fromarray(smooth).save(f"in.{source}", **settings)
    assert "warning" not in halve(f"in.{source}", f"out.{target}")
    with PIL.Image.open(f"out.{target}") as picture:
        found = picture.getexif()
        assert picture.size == (24, 32)
        assert picture.info["icc_profile"] == ICC
        assert (found[271], found.get(274, 1), found[282], found[283]) == ("Maker", 1, 100, 150)
        details = found.get_ifd(34665)
        assert [details[tag] for tag in (40962, 40963, 41486, 41487)] == [24, 32, 400, 500]
        assert details[36867] == "2020:01:02 03:04:05"
        assert not found.get_ifd(34853)
        assert picture.info["xmp"] == xmp.replace(b'"6"', b'"1"').replace(b"64", b"24")
        assert picture.info.get("dpi", (100, 150)) == pytest.approx((100, 150), abs=0.02)
    resamp.write("again.jpg", resamp.read(f"out.{target}"))
    with PIL.Image.open("again.jpg") as picture:
        assert picture.getexif().get_ifd(34665)[36867] == "2020:01:02 03:04:05"


def test_a_stale_thumbnail_goes_and_other_exif_bytes_stay(halve, smooth):
    thumbnail, note = b"\xff\xd8 the uncropped picture \xff\xd9", b"a maker's note"
    main = struct.pack("<HHHIII", 1, 274, 3, 1, 1, 26)
    second = struct.pack("<H" + "HHII" * 2 + "I", 2, 513, 4, 1, 70, 514, 4, 1, len(thumbnail), 0)
    block = b"Exif\0\0II*\0\x08\0\0\0" + main + second + note + thumbnail
    PIL.Image.fromarray(smooth).save("in.jpg", exif=block)
    halve("in.jpg", "out.jpg")
    with PIL.Image.open("out.jpg") as picture:
        assert picture.info["exif"].index(note) == block.index(note)
        assert thumbnail not in picture.info["exif"]


def test_broken_exif_does_not_stop_a_photo(halve, smooth):
    PIL.Image.fromarray(smooth).save("in.jpg", exif=b"Exif\0\0II*\0\xff\xff\0\0")
    halve("in.jpg", "out.jpg")
    assert resamp.read("out.jpg").data.shape == (24, 32, 3)


def test_png_text_and_gamma_survive():
    chunks = [(b"gAMA", (45455).to_bytes(4)), (b"zTXt", b"Title\0\0" + zlib.compress(b"Z\xfcrich"))]
    write_png("in.png", [b"\1"], 1, 8, 0, chunks)
    resamp.write("out.png", resamp.read("in.png"))
    with PIL.Image.open("out.png") as picture:
        assert (picture.info["Title"], picture.info["gamma"]) == ("Zürich", 0.45455)


@pytest.mark.parametrize("source", ["gif", "webp", "png"])
@pytest.mark.parametrize("target", ["gif", "webp", "png"])
def test_animations_keep_frames_and_timing(halve, source, target):
    frames = np.zeros((4, 8, 8, 4), np.uint8)
    for number, frame in enumerate(frames):
        frame[:, 2 * number : 2 * number + 2] = (60 * number + 10, 200, 30, 255)
    frames[2] = frames[1]  # The two differ only until they are halved.
    frames[1, :2, 2:4, 0] += np.array([[80, 0], [0, 80]], np.uint8)
    frames[2, :2, 2:4, 0] += np.array([[0, 80], [80, 0]], np.uint8)
    first, *rest = map(PIL.Image.fromarray, frames)
    disposal, plays = (2, 2) if source == "gif" else (0, 3)
    settings = {"duration": [40, 250, 70, 1000], "lossless": True, "disposal": disposal}
    first.save(f"in.{source}", save_all=True, append_images=rest, loop=plays, **settings)
    halve(f"in.{source}", f"out.{target}")
    expected = frames.reshape(4, 4, 2, 4, 2, 4).mean(axis=(2, 4))
    with PIL.Image.open(f"out.{target}") as picture:
        assert picture.n_frames == 4
        assert picture.info["loop"] == (2 if target == "gif" else 3)
        for frame, want, ms in zip(
            ImageSequence.Iterator(picture), expected, settings["duration"], strict=True
        ):
            shown = np.asarray(frame.convert("RGBA"))
            assert frame.info["duration"] == ms
            np.testing.assert_array_equal(shown * (shown[..., 3:] > 0), want)


def test_a_16_bit_animation_round_trips(noise):
    image = Image(noise((3, 5, 6, 3), np.uint16), "TYXS", metadata={"durations": [10, 20, 30]})
    resamp.write("out.png", image)
    np.testing.assert_array_equal(resamp.read("out.png").data, image.data)


def test_gif_timing_does_not_drift(noise):
    resamp.write("out.gif", Image(noise((30, 4, 4)), "TYX", metadata={"durations": [100 / 3] * 30}))
    assert sum(resamp.read("out.gif").metadata["durations"]) == 1000


def test_bmp_declares_its_alpha(noise):
    values = noise((5, 7, 4))
    resamp.write("out.bmp", values)
    np.testing.assert_array_equal(pixels("out.bmp"), values)
    np.testing.assert_array_equal(
        cv2.imread("out.bmp", cv2.IMREAD_UNCHANGED)[..., 3], values[..., 3]
    )
    assert alpha_index(resamp.read("out.bmp")) == 3


def test_a_still_gif_needs_no_end_mark(tmp_path, noise):
    values = noise((5, 7))
    resamp.write("in.gif", values)
    (tmp_path / "in.gif").write_bytes((tmp_path / "in.gif").read_bytes()[:-1])
    np.testing.assert_array_equal(resamp.read("in.gif").data[..., 0], values)


def test_premultiplied_alpha_is_made_straight_for_png():
    data = np.array([[[50, 25, 0, 51], [0, 0, 0, 0]]], np.uint8)
    resamp.write("out.png", Image(data, "YXS", metadata={"alpha": "premultiplied"}))
    assert pixels("out.png").tolist() == [[[250, 125, 0, 51], [0, 0, 0, 0]]]


def test_quality_and_compression_take_effect(tmp_path, noise, smooth):
    def size(name, data, **options):
        resamp.write(name, data, **options)
        return (tmp_path / name).stat().st_size

    data = noise((32, 32, 3))
    for name in ("a.jpg", "a.webp", "a.tif"):
        assert size(name, data, quality=20) < size(name, data, quality=90)
    assert size("a.png", smooth, compression=9) < size("a.png", smooth, compression=0) / 4
    assert size("a.webp", data, compression="lossy") < size("a.webp", data)


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("a.jpg", Image(np.zeros((4, 4), "u2"), "YX"), r"16 bits; write \.png"),
        ("a.jpg", Image(np.zeros((4, 4, 4), "u1"), "YXS", None, {"alpha": "straight"}), "alpha"),
        ("a.jpg", Image(np.zeros((2, 4, 4), "u1"), "TYX"), r"2 frames; write \.gif"),
        ("a.png", Image(np.zeros((4, 4), "f4"), "YX"), "float32.*--rescale"),
        ("a.png", Image(np.zeros((4, 4), "i2"), "YX"), "int16.*--rescale"),
        ("a.png", Image(np.zeros((5, 4, 4), "u1"), "ZYX"), r"5 slices; write \.tif"),
        ("a.png", Image(np.zeros((2, 4, 4), "u1"), "CYX"), "2 channels"),
        ("a.png", Image(np.zeros((4, 4, 4), "u1"), "YXS", None, {"color": "cmyk"}), "CMYK"),
        ("a.png", Image(np.zeros((4, 4, 4), "u1"), "YXS", None, {"color": "rgb"}), "4 channels"),
        ("a.jpg", Image(np.zeros((4, 4, 3), "u1"), "YXS", None, {"color": "lab"}), "Lab"),
        ("a.webp", Image(np.zeros((1, 16384), "u1"), "YX"), "16383 pixels"),
        ("a.jpg", np.zeros((4, 4, 4), "u1"), "alpha"),
        ("a.ome.tif", np.zeros((4, 4), "i8"), "int64"),
        ("a.nrrd", np.zeros((4, 4), "c8"), "complex64"),
        ("a.nii", np.array([["a"]]), "<U1"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, image, message):
    with pytest.raises(ResampError, match="cannot hold .*" + message):
        resamp.write(name, image)
    assert not list(tmp_path.iterdir())


def test_lost_metadata_are_named_in_one_warning(smooth):
    metadata = {"icc": ICC, "channel_names": ["a"]}
    with pytest.warns(ResampWarning) as caught:
        resamp.write("a.bmp", Image(smooth, "YXS", resamp.Geometry(np.eye(4), "um"), metadata))
    assert [str(warning.message) for warning in caught] == [
        "this BMP output does not carry the spacing, the ICC profile and channel names"
    ]


def test_pillows_pixel_limit_does_not_apply(monkeypatch, smooth):
    for suffix in ("png", "jpg", "bmp", "gif", "webp", "tif"):
        PIL.Image.fromarray(smooth).save(f"in.{suffix}")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    for suffix in ("png", "jpg", "bmp", "gif", "webp", "tif"):
        assert resamp.read(f"in.{suffix}").data.shape == smooth.shape


def test_a_200_megapixel_scan_is_read():
    write_png("scan.png", [b"\xf0" * 1800] * 14000, 14400, 1, 0)
    data = resamp.read("scan.png").data
    assert data.shape == (14000, 14400)
    assert data[-1, -8:].tolist() == [True] * 4 + [False] * 4


def test_jpeg_to_jpeg_imports_no_other_codec(smooth):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(smooth).save("in.jpg", exif=exif)
    script = "import resamp,sys; resamp.write('o.jpg', resamp.read('in.jpg')); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"tifffile", "nibabel", "PIL", "nrrd", "isal", "xml", "concurrent.futures"}
    assert {"imagecodecs._jpeg8", "imagecodecs._jpeg"} & set(imported)
    assert not (heavy | {"imagecodecs._png", "imagecodecs._imcd"}) & set(imported)
