"""PBM, PGM, PPM, PAM and PFM, against OpenCV and files typed here."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import resamp
from resamp import Image, ResampError, ResampWarning


def read(content):
    Path("in").write_bytes(content)
    return resamp.read("in")


@pytest.mark.parametrize(
    ("suffix", "shape", "dtype"),
    [
        *[(".pgm", (5, 7), "u1"), (".pgm", (5, 7), "u2"), (".ppm", (5, 7, 3), "u1")],
        *[(".pnm", (5, 7, 3), "u2"), (".pfm", (5, 7), "f4"), (".pfm", (5, 7, 3), "f4")],
    ],
)
def test_to_and_from_opencv(noise, suffix, shape, dtype):
    values = noise(shape, dtype)
    theirs = values[..., ::-1] if values.ndim == 3 else values
    resamp.write("out" + suffix, values)
    assert_array_equal(cv2.imread("out" + suffix, cv2.IMREAD_UNCHANGED), theirs, strict=True)
    for is_binary in (1,) if suffix == ".pfm" else (0, 1):
        cv2.imwrite("in" + suffix, theirs, [cv2.IMWRITE_PXM_BINARY, is_binary] * (dtype != "f4"))
        assert_array_equal(resamp.read("in" + suffix).data, values, strict=True)


@pytest.mark.parametrize("is_binary", [0, 1])
def test_a_set_bit_is_black(noise, is_binary):
    values = noise((5, 11), bool)
    cv2.imwrite("in.pbm", np.uint8(values) * 255, [cv2.IMWRITE_PXM_BINARY, is_binary])
    image = resamp.read("in.pbm")
    assert_array_equal(image.data, values, strict=True)
    image.write("out.pbm")
    assert_array_equal(cv2.imread("out.pbm", cv2.IMREAD_UNCHANGED), values * 255)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 2 1 255 \n ",
        b"P5\n# made by 3 people\n2 # wide\n1\n255\n\n \n",
        b"P5\r2\t1\r255\r\n ",
        b"P2\r\n#\r\n2 1\r\n255\r\n 10 # one\r\n032",
        b"P7\n# c\nHEIGHT 1\nWIDTH 2\nDEPTH 1\nMAXVAL 255\nENDHDR\n\n ",
    ],
)
def test_headers_end_where_the_samples_start(content):
    assert read(content).data.tolist() == [[10, 32]]


def test_a_maxval_that_is_a_depth_is_kept():
    image = read(b"P5 2 1 4095\n\0\1\x0f\xff")
    assert image.data.tolist() == [[1, 4095]] and image.metadata["bits"] == 12
    image.write("out.pgm")
    assert Path("out.pgm").read_bytes() == b"P5\n2 1\n4095\n\0\1\x0f\xff"


@pytest.mark.parametrize(("white", "values"), [(15, [17, 255]), (1000, [66, 65535])])
def test_any_other_maxval_is_stretched_and_named(white, values):
    image = read(b"P2 2 1 %d 1 %d" % (white, white))
    assert image.data.tolist() == [values]
    with pytest.warns(ResampWarning, match=f"the maxval of {white}"):
        image.write("out.pgm")


def test_pam_holds_alpha_and_the_suffix_holds_to_its_word(noise):
    image = Image(noise((4, 5, 2), np.uint16), "YXS", None, {"alpha": "straight"})
    image.write("out.pam")
    assert b"TUPLTYPE GRAYSCALE_ALPHA\n" in Path("out.pam").read_bytes()
    assert resamp.compare("out.pam", image).equal and "alpha" in resamp.open("out.pam").metadata
    resamp.write("out.ppm", np.uint8([[1, 2]]))
    assert Path("out.ppm").read_bytes() == b"P6\n2 1\n255\n\1\1\1\2\2\2"
    for name, shape, what in (("ppm", 4, "alpha"), ("pgm", 3, "colour"), ("pbm", 1, "grays")):
        with pytest.raises(ResampError, match=f"cannot hold {what}"):
            resamp.write(f"out.{name}", noise((5, 6, shape)))


def test_further_pictures_are_named():
    with pytest.warns(ResampWarning, match="further pictures"):
        read(b"P5 1 1 255\n\1" * 2).write("out.png")


@pytest.mark.parametrize(
    "content",
    [
        *(b"P2 2 1 255 1 256", b"P2 2 2 255 10 20 30", b"P2 2 1 255 1 x", b"P2 2 1 255 1 2 3"),
        *(b"P1 2 1 12", b"P5 0 1 255\n", b"P5 1 1 0\n\0", b"P5 1 1 70000\n\0\0\0", b"P7\nWIDTH 1"),
        *(b"P5\r\n1 1\r\n255\r\n\1", b"Pf 1 1 0\n\0\0\0\0", b"Pf 1 1 one\n\0\0\0\0"),
    ],
)
def test_faulty_files(content):
    with pytest.raises(ResampError, match="damaged"):
        read(content)


@pytest.mark.parametrize(
    ("scale", "order"), [(b"-2.5\n", "<"), (b"2.5\n", ">"), (b"-2.5\r\n", "<")]
)
def test_pfm_runs_upwards_and_its_scale_is_carried(scale, order):
    rows = np.array([[1, np.inf], [3, np.nan]], order + "f4")
    image = read(b"Pf\n2 2\n" + scale + rows.tobytes())
    assert_array_equal(image.data, rows[::-1])
    image.write("out.pfm")
    assert Path("out.pfm").read_bytes() == b"Pf\n2 2\n-2.5\n" + rows.astype("<f4").tobytes()


def test_pfm_takes_only_what_float32_holds_exactly():
    with pytest.warns(ResampWarning, match="stored as float32"):
        resamp.write("out.pfm", np.uint16([[65535]]))
    assert resamp.read("out.pfm").data == 65535
    with pytest.raises(ResampError, match="cannot hold float64"):
        resamp.write("out.pfm", np.zeros((2, 2)))


@pytest.mark.parametrize(("suffix", "dtype"), [(".pgm", "u2"), (".pfm", "f4")])
def test_they_are_read_in_part(noise, suffix, dtype):
    resamp.write("in" + suffix, values := noise((30, 20), dtype))
    data = resamp.open("in" + suffix).data
    assert not data.overhead
    assert_array_equal(data.read((slice(3, 9), slice(2, 5))), values[3:9, 2:5])
