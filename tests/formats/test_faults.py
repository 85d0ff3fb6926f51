"""Damaged input, and writes that go wrong."""

import errno
import gzip
import logging
import os
import re
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp
from resamp import Image, ResampError
from systems import posix_only

PICTURES = [".png", ".jpg", ".webp", ".gif", ".bmp", ".avif", ".jxl", ".jp2", ".j2k", ".ppm"]
PICTURES += [".pam", ".pfm"]
VOLUMES = [".tif", ".ome.tif", ".nii", ".nii.gz", ".nrrd", ".npy"]


def as_held(values, suffix):
    return values.astype(np.float32) if suffix == ".pfm" else values


@pytest.fixture
def sample(noise):
    def make(suffix, **options):
        values = noise((40, 48, 3)) if suffix in PICTURES else noise((10, 16, 20), np.int16)
        resamp.write("in" + suffix, as_held(values, suffix), **options)
        return Path("in" + suffix)

    return make


def assert_refused(path, match=None):
    with pytest.raises(ResampError, match=match) as caught:
        resamp.read(path)
    assert "\n" not in str(caught.value)
    assert str(path) in str(caught.value)


def assert_every_cut_is_refused(path, spare=0):
    content = path.read_bytes()
    ends = {1, 3, 9, 20, *np.linspace(30, len(content) - 1 - spare, 40).astype(int)}
    for end in ends:
        path.write_bytes(content[:end])
        assert_refused(path)


@pytest.mark.parametrize("suffix", PICTURES + VOLUMES)
def test_a_file_cut_anywhere_is_refused(sample, suffix):
    # A TIFF may end in padding, and a still GIF is whole without its last byte.
    assert_every_cut_is_refused(sample(suffix), 64 if "tif" in suffix else suffix == ".gif")


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"metadata": None, "compression": "zlib"},
        {"compression": "lzw", "tile": (16, 16)},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {"metadata": None, "compression": "jpeg", "bigtiff": True},
    ],
    ids=str,
)
def test_a_cut_stack_never_comes_back_shorter(noise, options):
    tifffile.imwrite("in.tif", noise((10, 16, 20)), **options)
    assert_every_cut_is_refused(Path("in.tif"), spare=64)


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".avif"])
def test_a_cut_animation_never_comes_back_shorter(noise, suffix):
    quality = 50 if suffix == ".avif" else None
    resamp.write("in" + suffix, Image(noise((6, 8, 8, 3)), "TYXS"), quality=quality)
    assert_every_cut_is_refused(Path("in" + suffix))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("side", [48, 49, 50, 57])
@pytest.mark.parametrize("settings", [{}, {"restart_marker_blocks": 2}])
def test_part_of_a_jpeg_with_an_end_marker_is_refused(noise, capfd, mode, side, settings):
    PIL.Image.fromarray(noise((side, side, 3))).convert(mode).save("in.jpg", **settings)
    content = Path("in.jpg").read_bytes()
    for share in (0.5, 0.7, 0.85):
        Path("in.jpg").write_bytes(content[: int(len(content) * share)] + b"\xff\xd9")
        assert_refused("in.jpg", "cut short")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".nii.gz", {}), (".nrrd", {}), (".nrrd", {"compression": "bzip2"}), (".png", {})],
)
def test_a_flipped_bit_never_gives_wrong_values(sample, suffix, options):
    path = sample(suffix, **options)
    content, values = path.read_bytes(), resamp.read(path).data
    refused = 0
    for at in np.linspace(400, len(content) - 20, 40).astype(int):
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        try:
            np.testing.assert_array_equal(resamp.read(path).data, values)
        except ResampError:
            refused += 1
    assert refused >= 38


@pytest.mark.parametrize("flags", [[], ["--max-memory", "3G"]])
def test_the_checksum_counts_even_when_only_a_part_is_needed(command, noise, flags):
    resamp.write("in.nii.gz", noise((40, 256, 256)), compression=0)
    content = bytearray(Path("in.nii.gz").read_bytes())
    content[1000] ^= 1
    Path("in.nii.gz").write_bytes(content)
    crop = ["--size", "8x8x4", "--roi", "0,0,0,0.1,1,1"]
    assert "damaged" in command("resize", "in.nii.gz", "out.nii", *crop, *flags, code=2)
    assert not Path("out.nii").exists()


@pytest.mark.parametrize("progressive", [False, True])
def test_a_photo_that_declares_many_times_its_size(noise, progressive):
    PIL.Image.fromarray(noise((400, 400, 3))).save("in.jpg", quality=98, progressive=progressive)
    overdeclare(Path("in.jpg"), 8000)
    tracemalloc.start()
    try:
        with pytest.raises(ResampError, match="damaged"):
            np.asarray(resamp.open("in.jpg").data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def overdeclare(path, side):
    """Make the header claim a plane of side × side."""
    content = bytearray(path.read_bytes())
    if path.suffix == ".png":
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    elif path.suffix == ".jpg":
        frame = re.search(b"\xff[\xc0\xc2]", content).start()
        struct.pack_into(">HH", content, frame + 5, side, side)
    elif path.suffix == ".gif":
        struct.pack_into("<HH", content, 6, side, side)
        struct.pack_into("<HH", content, content.index(b",\0\0\0\0") + 5, side, side)
    elif path.suffix == ".bmp":
        struct.pack_into("<ii", content, 18, side, side)
    elif path.suffix in (".nii", ".gz"):
        content = bytearray(gzip.decompress(content) if path.suffix == ".gz" else content)
        struct.pack_into("<hh", content, 42, side, side)
        content = gzip.compress(content) if path.suffix == ".gz" else content
    elif path.suffix == ".nrrd":
        content = content.replace(b"sizes: 20 16", b"sizes: %d %d" % (side, side))
    elif path.suffix in (".ppm", ".pfm"):
        content = content.replace(b"48 40", b"%d %d" % (side, side))
    elif path.suffix == ".npy":
        content = content.replace(b"16, 20), }      ", (b"%d, %d), }" % (side, side)).ljust(16))
    path.write_bytes(content)


@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".gif", ".bmp", ".nii", ".nii.gz", ".nrrd", ".npy", ".ppm", ".pfm"]
)
@pytest.mark.parametrize("side", [64, 30000])
def test_a_header_that_declares_too_much(sample, suffix, side):
    path = sample(suffix)
    overdeclare(path, side)
    tracemalloc.start()
    try:
        assert_refused(path, "damaged")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib"},
        {"compression": "lzw"},
        {"tile": (32, 32)},
        {"compression": "jpeg"},
    ],
    ids=str,
)
@pytest.mark.parametrize("tags", [(256, 257), (256, 257, 278), (257,), (256,)], ids=str)
@pytest.mark.parametrize("side", [100, 4000])
def test_a_tiff_that_declares_too_much(noise, options, tags, side):
    tifffile.imwrite("in.tif", noise((64, 64)), metadata=None, **options)
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        for code in tags:
            if code in tiff.pages.first.tags:
                tiff.pages.first.tags[code].overwrite(side)
    assert_refused("in.tif", "damaged")


@pytest.mark.parametrize("layout", ["strips", "tiles", "volume", "turned pages"])
def test_a_sound_strip_or_tile_with_too_few_pixels(noise, layout):
    options = {"tiles": {"tile": (16, 16)}, "volume": {"volumetric": True, "tile": (2, 16, 16)}}
    if layout == "turned pages":
        for turn in (1, 3):
            tag = [(274, "H", 1, turn, False)]
            settings = {"compression": "zlib", "metadata": None, "append": True}
            tifffile.imwrite("in.tif", noise((32, 32)), extratags=tag, **settings)
    else:
        tifffile.imwrite(
            "in.tif", noise((2, 32, 32)), compression="zlib", **options.get(layout, {})
        )
    assert resamp.read("in.tif").shape == (2, 32, 32)
    with tifffile.TiffFile("in.tif") as tiff:
        offset = tiff.pages[-1].dataoffsets[-1]
    with open("in.tif", "r+b") as file:
        file.seek(offset)
        file.write(zlib.compress(bytes(100)))
    assert_refused("in.tif", "damaged")


@pytest.mark.parametrize(
    ("options", "old", "new"),
    [
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, "=5", "=9"),
        ({"imagej": True, "metadata": {"axes": "ZYX"}, "compression": "zlib"}, "=5", "=9"),
        ({"ome": True, "metadata": {"axes": "ZYX"}}, 'SizeZ="5"', 'SizeZ="9"'),
        ({"compression": "zlib"}, "[5,", "[9,"),
        ({}, "[5,", "[9,"),
    ],
    ids=range(5),
)
def test_a_description_that_declares_too_many_planes(noise, options, old, new):
    values = noise((5, 16, 20))
    tifffile.imwrite("in.tif", values, **options)
    tifffile.tiffcomment("in.tif", tifffile.tiffcomment("in.tif").replace(old, new))
    assert_refused("in.tif", "declares")
    np.testing.assert_array_equal(resamp.read("in.tif", series="pages").data, values)


def test_a_cut_tiff_is_refused_in_a_program_that_turned_logging_off(noise, monkeypatch):
    tifffile.imwrite("in.tif", noise((5, 16, 20)), metadata=None, compression="zlib")
    with tifffile.TiffFile("in.tif") as tiff:
        end = tiff.pages[3].offset
    os.truncate("in.tif", end)
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    assert_refused("in.tif", "damaged")


def test_missing_empty_and_foreign_files():
    Path("empty.png").touch()
    Path("page.jpg").write_text("<html>Not found</html>")
    np.save("objects.npy", np.array([{}]))
    assert_refused("absent.png", "no such file|not found|cannot find")
    assert_refused("empty.png", "is empty")
    assert_refused("page.jpg", "unknown format")
    assert_refused("objects.npy", "Python objects")


@posix_only
def test_a_named_pipe_is_refused():
    os.mkfifo("pipe.png")
    assert_refused("pipe.png", "not a regular file")


@pytest.mark.parametrize("suffix", PICTURES + VOLUMES)
def test_changed_header_bytes_give_an_image_or_one_line(sample, suffix, recwarn, capfd):
    path = sample(suffix)
    content, generator = path.read_bytes(), np.random.default_rng(3)
    for _ in range(40):
        changed = bytearray(content)
        for at in generator.integers(0, 360, 2):
            changed[at] = generator.choice([0, 1, 48, 127, 255])
        path.write_bytes(changed)
        try:
            image = resamp.open(path)
            assert np.asarray(image.data).ndim == len(image.axes)
        except ResampError as error:
            assert "\n" not in str(error)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", PICTURES + VOLUMES)
def test_content_decides_on_reading_and_any_case_on_writing(sample, suffix):
    os.mkdir("été 2020")
    wrong = sample(suffix).rename("été 2020/写真 1" + (".tif" if suffix == ".png" else ".png"))
    image = resamp.read(wrong)
    resamp.write("été 2020/OUT #1" + suffix.upper(), image)
    assert (
        resamp.read("été 2020/OUT #1" + suffix.upper()).metadata["format"]
        == image.metadata["format"]
    )


class Failing:
    """Like a Zarr array, but for what reading it raises."""

    shape, chunks, dtype = (20, 30), (20, 30), np.dtype(np.uint8)

    def __init__(self, error):
        self.error = error

    def __getitem__(self, region):
        raise self.error


@pytest.mark.parametrize("suffix", [*PICTURES, *VOLUMES, ".nhdr"])
def test_an_interrupted_write_harms_nothing(tmp_path, suffix):
    Path("out" + suffix).write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        resamp.write("out" + suffix, Image(Failing(KeyboardInterrupt()), "YX"))
    with pytest.raises(ResampError, match=r"cannot write .* no space left"):
        full = OSError(errno.ENOSPC, "No space left on device")
        resamp.write("out" + suffix, Image(Failing(full), "YX"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@posix_only
def test_a_disk_that_fills_at_any_point(tmp_path):
    script = """
import os, resource, signal, sys, numpy, resamp
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
values = numpy.random.default_rng(0).integers(0, 255, (200, 200, 3), "u1")
for suffix in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    resamp.write("out" + suffix, values)
    before = open("out" + suffix, "rb").read()
    for room in (0, len(before) // 2, len(before) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            resamp.write("out" + suffix, values)
        except resamp.ResampError as error:
            print(error)
        assert open("out" + suffix, "rb").read() == before, suffix
"""
    suffixes = PICTURES + VOLUMES
    printed = subprocess.check_output([sys.executable, "-B", "-c", script, *suffixes], text=True)
    assert printed.count("cannot write") == 3 * len(suffixes), printed
    assert len(list(tmp_path.iterdir())) == len(suffixes)


def test_a_kill_leaves_the_old_file():
    Path("out.npy").write_text("precious")
    script = """
import os, numpy, resamp
def kill_midway(done, total):
    if done < total and any(file.stat().st_size > 2**20 for file in os.scandir()):
        os._exit(9)
with resamp.limits(progress=kill_midway):
    resamp.Image(numpy.zeros((64, 64), "u1"), "YX").resize("20000x20000").write("out.npy")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert Path("out.npy").read_text() == "precious"


@pytest.mark.parametrize("suffix", [".png", *VOLUMES, ".nhdr"])
def test_a_file_can_replace_itself(halve, sample, suffix):
    path = sample(suffix)
    path.chmod(0o600)
    mode = path.stat().st_mode
    halve(path, "expected.npy")
    halve(path, path, "--force")
    np.testing.assert_array_equal(resamp.read(path).data, np.load("expected.npy"))
    assert path.stat().st_mode == mode


@posix_only
def test_a_link_is_written_through(noise):
    Path("real.png").touch()
    os.symlink("real.png", "link.png")
    resamp.write("link.png", noise((5, 6)))
    with PIL.Image.open("real.png") as picture:
        assert picture.size == (6, 5) and os.path.islink("link.png")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xyz", {}, "suffix .xyz names no format"),
        ("absent/out.png", {}, "there is no folder"),
        ("out.png", {"quality": 80}, "`quality` does not apply to PNG"),
        ("out.jpg", {"quality": 0}, "from 1 to 100"),
        ("out.jpg", {"compression": "lzw"}, "use `quality`"),
        ("out.tif", {"compression": "rar"}, "use none, deflate"),
        ("out.tif", {"compression": "lzw", "quality": 80}, "`quality` does not apply"),
        ("out.tif", {"chunks": "100"}, "multiples of 16"),
        ("out.nii", {"compression": 6}, r"write \.nii\.gz"),
        ("out.png", {"levels": 2}, "pyramid"),
    ],
)
def test_options_that_do_not_apply(noise, name, options, message):
    with pytest.raises(ResampError, match=message):
        resamp.write(name, noise((5, 6)), **options)
