"""Each page and frame is read by its own fields, and no header is believed unchecked."""

import logging
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp
from resamp import ResampError, ResampWarning

pytestmark = pytest.mark.filterwarnings("error")

UPRIGHT = np.arange(16, dtype="u1").reshape(4, 4) * 10
RED, BLUE, GLASS = (255, 0, 0, 255), (0, 0, 255, 255), (255, 0, 0, 128)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(width, height, *chunks, depth=8, color=6, interlace=0):
    header = b"IHDR", struct.pack(">II5B", width, height, depth, color, 0, 0, interlace)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
        for kind, data in (header, *chunks, (b"IEND", b""))
    )


def animation(*frames, depth=8, declared=None):
    """Two pixels wide. A frame is (left, pixels, disposal, blend)."""
    chunks = [(b"acTL", struct.pack(">II", declared or len(frames), 0))]
    for number, (left, pixels, *rules) in enumerate(frames):
        control = struct.pack(
            ">5I2H2B", max(2 * number - 1, 0), len(pixels), 1, left, 0, 1, 9, *rules
        )
        data = zlib.compress(b"\0" + np.array(pixels, "u1").repeat(depth // 8).tobytes())
        chunks.append((b"fcTL", control))
        chunks.append((b"fdAT", (2 * number).to_bytes(4) + data) if number else (b"IDAT", data))
    return png(2, 1, *chunks, depth=depth)


@pytest.mark.parametrize("depth", [8, 16])
def test_apng_frames_blend_and_are_disposed_of(depth):
    frames = [
        (0, [BLUE, (0, 0, 255, 128)], 0, 1),
        (0, [GLASS, GLASS], 2, 1),
        (1, [GLASS], 1, 0),
        (0, [(9, 9, 9, 0)], 0, 1),
    ]
    shown = resamp.read(animation(*frames, depth=depth)).data[:, 0] / (257 if depth == 16 else 1)
    expected = [
        [BLUE, (0, 0, 255, 128)],
        [(128, 0, 127, 255), (170.2, 0, 84.8, 191.7)],
        [BLUE, GLASS],
        [BLUE, (0, 0, 0, 0)],
    ]
    np.testing.assert_allclose(shown, expected, atol=0.5)


def test_an_apngs_counts_are_checked():
    frame = (0, [RED, RED], 0, 0)
    with pytest.raises(ResampError, match="declares 9,000,000 frames"):
        resamp.open(animation(frame, frame, declared=9_000_000))
    with pytest.raises(ResampError, match="outside the picture"):
        resamp.open(animation(frame, (1, [RED, RED], 0, 0)))


def test_an_interlaced_png_is_read_in_silence(capfd, caplog):
    passes = zlib.compress(bytes([0, 1, 0, 2, 0, 3, 4]))
    with caplog.at_level(logging.DEBUG):
        image = resamp.read(png(2, 2, (b"IDAT", passes), color=0, interlace=1))
    assert image.data.tolist() == [[1, 2], [3, 4]]
    assert capfd.readouterr() == ("", "") and not caplog.records


def pages(*each, **shared):
    with tifffile.TiffWriter("in.tif", **shared) as tiff:
        for values, keywords in each:
            tiff.write(values, metadata=None, **keywords)
    return "in.tif"


def turned(orientation):
    return {"extratags": [(274, "H", 1, orientation, False)]}


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True, "byteorder": ">"}])
@pytest.mark.parametrize("count", [0, 10])
def test_each_page_has_its_own_orientation(layout, count):
    odd = [(UPRIGHT[::-1, ::-1], turned(3)), (np.rot90(UPRIGHT), turned(6))]
    path = pages(*[(UPRIGHT, turned(1))] * 2, *odd, *[(UPRIGHT, turned(1))] * count, **layout)
    assert np.array_equal(resamp.read(path).data, [UPRIGHT] * (4 + count))
    with pytest.warns(ResampWarning, match="differ in orientation"):
        assert np.array_equal(resamp.read(path, auto_orient=False).data[2], odd[0][0])


def test_pages_that_turn_to_other_sizes_are_refused():
    with pytest.raises(ResampError, match=r"differ in size.*auto_orient"):
        resamp.open(pages((UPRIGHT[:2], turned(1)), (UPRIGHT[:2], turned(6))))


def test_each_page_has_its_own_polarity_and_palette():
    path = pages((UPRIGHT, {}), (255 - UPRIGHT, {"photometric": "miniswhite"}))
    assert np.array_equal(resamp.read(path, series="pages").data, [UPRIGHT] * 2)
    maps = np.random.default_rng(0).integers(0, 256, (2, 3, 256), "u2")
    path = pages(*((UPRIGHT, {"colormap": each * 257}) for each in maps))
    assert np.array_equal(resamp.read(path).data, [each.T[UPRIGHT] for each in maps])


@pytest.mark.parametrize("suffix", ["webp", "jpg", "tif"])
def test_an_orientation_in_xmp_counts_once(suffix):
    packet = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    if suffix == "tif":
        pages((UPRIGHT[:2], {"extratags": [(700, 1, len(packet), packet)]}))
    else:
        PIL.Image.fromarray(UPRIGHT[:2]).save(f"in.{suffix}", xmp=packet)
    resamp.open(f"in.{suffix}").write("out.png")
    assert resamp.open("out.png").shape[:2] == (4, 2)


@pytest.mark.parametrize("attribute", ["SizeZ", "SizeT", "PlaneCount"])
def test_an_absurd_count_of_planes_is_refused_unallocated(attribute):
    tifffile.imwrite("in.ome.tif", np.zeros((5, 5, 8, 8), "u1"), metadata={"axes": "TZYX"})
    xml = tifffile.tiffcomment("in.ome.tif")
    tifffile.tiffcomment("in.ome.tif", xml.replace(f'{attribute}="', f'{attribute}="1000000000000'))
    with pytest.raises(ResampError, match="more planes than it holds"):
        resamp.open("in.ome.tif")
    assert resamp.open("in.ome.tif", series="pages").shape == (25, 8, 8)


def test_a_tile_larger_than_its_bytes_allow_is_refused():
    pages((UPRIGHT, {"tile": (16, 16), "compression": "zlib"}))
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        for name in ("TileWidth", "TileLength"):
            tiff.pages.first.tags[name].overwrite(2**15)
    with pytest.raises(ResampError, match="header declares"):
        resamp.open("in.tif")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"SIMPLE  =", "FITS"),
        (b"plain words " * 50, "unknown format"),
        (b"BM" + struct.pack("<3I IiiHHI20x", 0, 0, 54, 40, 1, 1, 1, 24, 5), "does not read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_is_not_called_damaged(content, name):
    with pytest.raises(ResampError, match=name) as caught:
        resamp.open(content)
    assert "cut short" not in str(caught.value)


def test_a_compression_with_no_codec_is_named():
    pages((UPRIGHT, {}))
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(32809)
    with pytest.raises(ResampError, match=r"does not read.*THUNDERSCAN"):
        resamp.read("in.tif")


@pytest.mark.parametrize(("suffix", "beside"), [("tif", "tfw"), ("png", "PGW"), ("jpg", "wld")])
def test_a_world_file_places_a_picture(suffix, beside):
    resamp.write(f"in.{suffix}", UPRIGHT)
    Path(f"in.{beside}").write_bytes(b"\xef\xbb\xbf10\r\n1\r\n2\r\n-10\r\n505,5\r\n9.95e2\r\n")
    half = resamp.open(f"in.{suffix}").resize(scale=0.5)
    half.write("out.tif")
    expected = [[20, 4, 0, 511.5], [2, -20, 0, 990.5]]
    np.testing.assert_allclose(resamp.open("out.tif").geometry.affine[:2], expected)
    half.write("out.png")
    np.testing.assert_allclose(
        np.loadtxt("out.wld" if beside == "wld" else "out.pgw"), [20, 2, 4, -20, 511.5, 990.5]
    )
    Path("in.prj").touch()
    with pytest.warns(ResampWarning, match="in.prj"):
        resamp.open(f"in.{suffix}").write("out.tif")
    Path(f"in.{beside}").write_text("10 0 0")
    with pytest.warns(ResampWarning, match="six numbers"):
        assert resamp.open(f"in.{suffix}").geometry is None


def test_a_mask_that_cannot_be_applied_is_named():
    rgba = {"photometric": "rgb", "extrasamples": [2]}
    pages((np.ones((4, 4, 4), "u1"), rgba), (UPRIGHT > 9, {"subfiletype": 4, "photometric": 4}))
    Path("in.tif.msk").touch()
    with pytest.warns(ResampWarning, match=r"in.tif.msk and the transparency mask \(`series=1`"):
        resamp.open("in.tif").write("out.tif")


def test_a_npy_from_python_2_is_read_in_silence():
    text = b"{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n"
    content = b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + b"\5\6"
    assert resamp.read(content).data.tolist() == [[5, 6]]


@pytest.mark.parametrize("target", ["png", "tif"])
def test_the_pixels_aspect_ratio_follows_them(target):
    pages((UPRIGHT, {"resolution": (2, 1), "resolutionunit": "none"}))
    resamp.open("in.tif").resize(scale=(2, 1)).write(f"out.{target}")
    x, y = resamp.open(f"out.{target}").metadata["aspect"]
    assert x / y == 4
    resamp.write("in.gif", UPRIGHT)
    content = bytearray(Path("in.gif").read_bytes())
    content[12] = 113  # twice as wide as tall
    x, y = resamp.open(content).metadata["aspect"]
    assert x / y == 0.5


def test_a_warning_made_an_error_is_not_taken_for_damage():
    resamp.write("in.png", UPRIGHT)
    Path("in.pgw").touch()
    with pytest.raises(ResampWarning, match="six numbers"):
        resamp.open("in.png")
