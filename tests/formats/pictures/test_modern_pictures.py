"""AVIF, JPEG XL and JPEG 2000, against Pillow, OpenCV and the bare codecs."""

import base64
import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import pytest
from numpy.testing import assert_array_equal

import resamp
from resamp import Image, ResampError, ResampWarning
from resamp.formats.pictures import boxes
from resamp.formats.pictures.jxl.header import CodestreamHeader
from versions import needs

DECODERS = {
    ".avif": imagecodecs.avif_decode,
    ".jxl": imagecodecs.jpegxl_decode,
    ".jp2": imagecodecs.jpeg2k_decode,
}
PROFILE = imagecodecs.cms_profile("adobergb")
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a b="c"/></x:xmpmeta>'
# Eight grays under a profile whose curve is (v² + v³) / 2, coded by libjxl at a distance of 0.05.
GRAYS_WITH_PROFILE = (
    "/wpBQAr3FgMSJgLQapjaK5YfU9YnKWGfd1hoEUtoCTK7PsL2JwddSB+eNhLCnSXsziJxdG1Cjo6Obm12sp/WCQGQdbR1"
    "RoCv2FfNIVc5I5ULAAb8XVha8S3Doa4TF7ms5KEQoGhtKiudZqrLe9YvmbfcQC7r+AY4+gqbK5t6ikqHBVg7WwZoKlta"
    "yppD7bUyr6hO05hDBdjV23//nafAvhNov5D+++++of77b78iWMuFAnXBtyAIbh3WQiCkHzgvAWrrEBR7gd56gIvNAvOT"
    "Mj6szAwwM8/17c4AhBZjcPX27YCAiJCUmKCorLC4wMDM0NTc5OTs9Px8AwkHDQ8RFxkZHyElJSstMTE3Nz0/Q0NH/qmu"
    "jqLKtrxYnysd9QpS7iDTJjRTDcRoPh93cgATCAAUAf//cgUAgAqVUcYNXs71fPmhw2LaxnWGttq2sISx2V4YJCQcN5D5"
    "5jSNwWCoJLEcg13AAAYzA8Nw+HdnBPY3EEBfCQBkAA=="
)


def picture(values, **metadata):
    alpha = {"alpha": "straight"} if values.shape[2:] in ((2,), (4,)) else {}
    return Image(values, "YXS"[: values.ndim], None, alpha | metadata)


def camera_exif(orientation=1):
    tags = PIL.Image.Exif()
    tags.update({271: "Maker", 274: orientation})
    return tags.tobytes()[6:]


@pytest.mark.parametrize("suffix", DECODERS)
@pytest.mark.parametrize("shape", [(9, 3), (3, 11, 2), (4, 11, 3), (1, 1, 3), (9, 11, 4)])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_depth_and_alpha_are_kept(noise, suffix, shape, bits):
    values = noise(shape) if bits == 8 else noise(shape, np.uint16) >> 16 - bits
    depth = {"bits": bits} if bits in (10, 12) else {}
    if (suffix, bits) == (".avif", 16):
        with pytest.raises(ResampError, match="AVIF cannot hold 16 bits"):
            resamp.write("out.avif", picture(values))
        return
    resamp.write("out" + suffix, picture(values, **depth))
    assert_array_equal(DECODERS[suffix](Path("out" + suffix).read_bytes()), values, strict=True)
    back = resamp.read("out" + suffix)
    assert_array_equal(back.data, values, strict=True)
    assert back.metadata.get("bits") == depth.get("bits")
    assert ("alpha" in back.metadata) == (shape[2:] in ((2,), (4,)))
    assert not back.metadata.keys() & {"lossy", "color_chunks", "unread"}


@pytest.mark.parametrize("suffix", [*DECODERS, ".pgm"])
def test_a_value_beyond_the_declared_depth_is_not_wrapped(suffix):
    with pytest.raises(ResampError, match="declares 12 bits, but holds the value 5000"):
        resamp.write("out" + suffix, picture(np.uint16([[1, 5000]]), bits=12))
    assert not Path("out" + suffix).exists()


@pytest.mark.parametrize("suffix", DECODERS)
@pytest.mark.parametrize("samples", [np.s_[...], np.s_[..., 0]], ids=["colour", "gray"])
def test_quality_trades_error_for_size(smooth, noise, suffix, samples):
    values, sizes, errors = (smooth + noise(smooth.shape) // 32)[samples], [], []
    for quality in (20, 90, None):
        resamp.write("out" + suffix, values, quality=quality)
        sizes.append(Path("out" + suffix).stat().st_size)
        errors.append(np.abs(resamp.read("out" + suffix).data - np.float64(values)).mean())
    assert sizes == sorted(sizes) and 12 > errors[0] > errors[1] > errors[2] == 0 and errors[1] < 3


@pytest.mark.parametrize("suffix", DECODERS)
def test_a_lossy_source_gives_a_lossy_file(smooth, suffix):
    resamp.write("in" + suffix, smooth, compression="lossy")
    resamp.write("out" + suffix, resamp.open("in" + suffix))
    assert resamp.open("out" + suffix).metadata["lossy"]
    with pytest.raises(ResampError, match="`quality` does not apply"):
        resamp.write("out" + suffix, smooth, compression="lossless", quality=50)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_is_turned_as_pillow_turns_it(smooth, orientation):
    PIL.Image.fromarray(smooth).save("in.avif", exif=camera_exif(orientation))
    with PIL.Image.open("in.avif") as theirs:
        upright = np.asarray(PIL.ImageOps.exif_transpose(theirs))
    assert_array_equal(resamp.read("in.avif").data, upright)
    for name, auto_orient in (("turned.avif", True), ("tagged.avif", False)):
        resamp.open("in.avif", auto_orient=auto_orient).write(name, compression="lossless")
        with PIL.Image.open(name) as theirs:
            assert theirs.getexif().get(274, 1) == (1 if auto_orient else orientation)
            assert_array_equal(PIL.ImageOps.exif_transpose(theirs), upright)


@pytest.mark.parametrize(("dtype", "quality"), [("u1", None), ("u1", 80), ("u2", None)])
def test_an_avif_carries_its_metadata_at_every_depth(noise, dtype, quality):
    fields = {"icc": PROFILE, "exif": camera_exif(6), "xmp": XMP, "orientation": 6}
    depth = {"bits": 10} if dtype == "u2" else {}
    resamp.write(
        "out.avif", picture(noise((8, 9, 4)).astype(dtype), **fields, **depth), quality=quality
    )
    with PIL.Image.open("out.avif") as theirs:
        theirs.load()
        assert (theirs.mode, theirs.info["icc_profile"], theirs.info["xmp"]) == (
            "RGBA",
            PROFILE,
            XMP,
        )
        assert dict(theirs.getexif()) == {271: "Maker", 274: 6}
    back = resamp.open("out.avif", auto_orient=False).metadata
    assert {key: back[key] for key in fields} == fields


@needs("imagecodecs", "2025.11.11")
def test_an_hdr_avif_keeps_its_primaries_and_curve(halve, noise):
    values = noise((8, 8, 3), np.uint16) >> 6
    content = imagecodecs.avif_encode(values, bitspersample=10, primaries=9, transfer=16)
    Path("in.avif").write_bytes(content)
    resamp.open("in.avif").write("out.avif")
    assert b"nclx\0\x09\0\x10" in Path("out.avif").read_bytes()
    with pytest.warns(ResampWarning, match="10-bit samples, so they are scaled to 16"):
        resamp.open("in.avif").write("out.png")
    assert b"cICP\x09\x10\0\1" in Path("out.png").read_bytes()
    with pytest.warns(ResampWarning, match="does not carry the colour primaries"):
        resamp.open("in.avif").write("out.jxl")


def test_16_bits_become_12_in_a_lossy_avif():
    with pytest.warns(ResampWarning, match="scaled to 12"):
        resamp.write("out.avif", np.uint16([[0, 32768, 65535]]), quality=100)
    assert_array_equal(resamp.read("out.avif").data, [[0, 2048, 4095]])


def test_an_avif_is_cropped_to_its_clean_aperture(noise, monkeypatch):
    from resamp.formats.pictures.avif import container

    # 4×2 pixels, whose centre is one to the right of the picture's and two above it.
    aperture = struct.pack(">8i", 4, 1, 2, 1, 1, 1, -2, 1)

    def cropping(kind, *parts):
        return (
            boxes.make_box(b"clap", aperture) if kind == b"irot" else boxes.make_box(kind, *parts)
        )

    monkeypatch.setattr(container, "make_box", cropping)
    resamp.write("in.avif", picture(values := noise((8, 10, 3)), orientation=3))
    assert_array_equal(resamp.read("in.avif").data, values[1:3, 4:8])


def test_an_avif_animation_keeps_its_timing(smooth):
    frames = np.stack([smooth, smooth, smooth[::-1]])
    image = Image(frames, "TYXS", None, {"durations": [40, 250, 90], "icc": PROFILE})
    with pytest.warns(ResampWarning, match="an animation is lossy"):
        image.write("out.avif")
    with PIL.Image.open("out.avif") as theirs:
        theirs.seek(1)
        theirs.load()
        assert (theirs.n_frames, theirs.info["duration"]) == (3, 250)
    back = resamp.read("out.avif")
    assert (back.metadata["durations"], back.metadata["icc"]) == ([40, 250, 90], PROFILE)
    assert np.abs(back.data - np.float64(frames)).mean() < 2
    with pytest.raises(ResampError, match="only lossy"):
        image.write("out.avif", compression="lossless")


def as_jxl(photo, **settings):
    """libjxl copies a JPEG's orientation and profile into the header, and packs EXIF and XMP."""
    PIL.Image.fromarray(photo).save(content := io.BytesIO(), "JPEG", **settings)
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode_jpeg(content.getvalue()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_xl_is_turned_as_libjxl_turns_it(smooth, orientation):
    as_jxl(smooth, exif=b"Exif\0\0" + camera_exif(orientation), xmp=XMP)
    upright = imagecodecs.jpegxl_decode(Path("in.jxl").read_bytes())
    assert upright.shape[0] == (64 if orientation > 4 else 48)
    resamp.open("in.jxl").write("out.jxl", compression="lossless")
    for name in ("in.jxl", "out.jxl"):
        image = resamp.read(name)
        assert np.abs(image.data - np.float64(upright)).max() <= 1  # It dithers after the turn.
        assert b"Maker" in image.metadata["exif"] and image.metadata["xmp"] == XMP


def test_what_a_jpeg_xl_cannot_carry_is_named(smooth):
    as_jxl(smooth, icc_profile=PROFILE)
    with pytest.warns(ResampWarning, match="does not carry the ICC profile"):
        resamp.open("in.jxl").write("out.png")
    with pytest.warns(ResampWarning, match="the ICC profile and the orientation tag"):
        resamp.write("out.jxl", picture(smooth, icc=PROFILE, orientation=6))
    with pytest.raises(ResampError, match="lossy only from uint8"):
        resamp.write("out.jxl", np.uint16(smooth), quality=80)


@pytest.mark.parametrize("dtype", ["u2", "f2", "f4"])
def test_a_deep_jpeg_xl_is_linear_light_only_if_its_source_was(noise, dtype):
    values = noise((5, 300, 3), dtype)
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode(values, effort=7))  # which says linear
    resamp.open("in.jxl").write("linear.jxl")
    resamp.write("plain.jxl", values)
    assert resamp.open("linear.jxl").metadata["color_chunks"] == {b"cICP": b"\1\x08\0\1"}
    assert "color_chunks" not in resamp.open("plain.jxl").metadata
    assert_array_equal(imagecodecs.jpegxl_decode(Path("plain.jxl").read_bytes()), values)


@pytest.mark.parametrize("size", [(8, 8), (256, 128), (12, 10), (7, 513), (160, 90), (9000, 2)])
def test_every_form_of_a_jpeg_xl_size(size):
    assert (
        CodestreamHeader(imagecodecs.jpegxl_encode(np.zeros((*size[::-1], 1), np.uint8))).size
        == size
    )


def test_frames_planes_and_shallow_samples_of_a_jpeg_xl(noise):
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode(frames := noise((3, 6, 7, 4))))
    assert_array_equal(resamp.read("in.jxl").data, frames)
    with pytest.warns(ResampWarning, match="frame timing"):
        resamp.open("in.jxl").write("out.png")
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode(planes := noise((5, 6, 7)), planar=True))
    assert_array_equal(resamp.read("in.jxl").data, np.moveaxis(planes, 0, -1))
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode(planes[0] >> 4, bitspersample=4))
    assert_array_equal(resamp.read("in.jxl").data, (planes[0] >> 4) * 17)


def test_a_lossy_jpeg_xl_with_a_profile_is_not_dark():
    """libjxl gives it in linear light, in which the first two grays would both be 0 or 1."""
    Path("in.jxl").write_bytes(base64.b64decode(GRAYS_WITH_PROFILE))
    grays = np.array([[10, 20, 30, 40, 60, 100, 160, 240]]).T / 255
    light = (grays**2 + grays**3) / 2
    expected = 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    image = resamp.read("in.jxl")
    assert np.abs(image.data - expected).max() < 1.5
    with pytest.warns(ResampWarning, match="converted to sRGB"):
        image.write("out.png")


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("suffix", [".jp2", ".j2k"])
@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
def test_jpeg_2000_to_and_from_pillow(noise, mode, suffix):
    theirs = PIL.Image.frombytes(mode, (40, 33), noise(40 * 33 * 4).tobytes())
    # Pillow garbles tiles of 16 bits.
    theirs.save(
        "in" + suffix, **({} if mode == "I;16" else {"tile_size": (32, 32), "offset": (3, 5)})
    )
    image = resamp.read("in" + suffix)
    assert_array_equal(image.data, theirs)
    image.write("out" + suffix)
    with PIL.Image.open("out" + suffix) as back:
        assert_array_equal(back, theirs)
        assert back.mode == mode or (mode, suffix) == ("CMYK", ".j2k")


def test_a_jpeg_2000_carries_its_metadata_and_its_profile_is_not_applied(noise):
    fields = {"icc": PROFILE, "xmp": XMP, "orientation": 6, "resolution": (300, 72.5)}
    resamp.write("out.jp2", picture(values := noise((8, 9, 3)), exif=camera_exif(6), **fields))
    back = resamp.read("out.jp2", auto_orient=False)
    assert_array_equal(back.data, values)
    assert {key: back.metadata[key] for key in fields} == fields
    assert_array_equal(resamp.read("out.jp2").data, np.rot90(values, -1))
    with PIL.Image.open("out.jp2") as theirs:
        assert theirs.info["dpi"] == pytest.approx((300, 72.5))
    with pytest.warns(ResampWarning, match="does not carry the ICC profile, EXIF"):
        back.write("out.j2k")


@pytest.mark.parametrize("samples", [2, 4, 7])
def test_the_bands_of_a_jpeg_2000_do_not_become_alpha(noise, samples):
    values = noise((8, 9, samples), np.int16)
    content = imagecodecs.jpeg2k_encode(values)
    Path("in.jp2").write_bytes(content.replace(b"cdef", b"free"))  # some releases name an alpha
    resamp.open("in.jp2").write("out.jp2")
    back = resamp.read("out.jp2")
    assert_array_equal(back.data, values, strict=True)
    assert "alpha" not in back.metadata


def test_a_jpeg_2000_palette_and_map_projection(noise):
    codes, palette = noise((8, 9)) % 5, noise((5, 3))
    top = dict(boxes.iter_boxes(imagecodecs.jpeg2k_encode(codes)))
    mapping = boxes.make_box(b"cmap", b"\0\0\1\0\0\0\1\1\0\0\1\2")
    top[b"jp2h"] = (
        bytes(top[b"jp2h"]) + boxes.make_box(b"pclr", b"\0\5\3\7\7\7", palette.tobytes()) + mapping
    )
    top[b"uuid"] = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
    Path("in.jp2").write_bytes(b"".join(boxes.make_box(*pair) for pair in top.items()))
    assert_array_equal(resamp.read("in.jp2").data, palette[codes])
    with pytest.warns(ResampWarning, match="the palette and the map projection"):
        resamp.open("in.jp2").resize(scale=1, mode="label").write("out.npy")
    assert_array_equal(np.load("out.npy"), codes)


def test_floats_of_any_size_come_back_from_jpeg_xl_or_are_refused(noise):
    for side in range(3, 200, 13):
        values = noise((side, 40, 3), np.float32) * np.float32(10.0) ** (side % 30)
        try:
            resamp.write(f"{side}.jxl", values)
        except ResampError as error:
            assert "write .tif" in str(error) and not Path(f"{side}.jxl").exists()
        else:
            assert_array_equal(resamp.read(f"{side}.jxl").data, values)
