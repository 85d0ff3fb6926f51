"""Damage to a TIFF's directories is found from its own offsets and counts."""

import logging
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile

import resamp


def save_stack(rng, **form):
    values = rng.integers(0, 999, (3, 16, 20), np.uint16)
    with tifffile.TiffWriter("in.tif", **form) as tiff:
        own = {"metadata": None, "photometric": "minisblack", "compression": "zlib"}
        tiff.write(values, subifds=1, rowsperstrip=4, **own)
        tiff.write(values[:, ::2, ::2], subfiletype=1, **own)
    return values


@pytest.mark.parametrize("form", [{}, {"bigtiff": True}, {"byteorder": ">"}], ids=str)
def test_a_file_cut_anywhere_is_refused_or_still_whole(rng, form):
    values = save_stack(rng, **form)
    content, refused = Path("in.tif").read_bytes(), 0
    assert np.array_equal(resamp.read("in.tif").data, values)
    for length in range(8, len(content), 7):
        Path("cut.tif").write_bytes(content[:length])
        try:
            whole, level = (resamp.read("cut.tif", level=level).data for level in (0, 1))
        except resamp.ResampError:
            refused += 1
        else:
            assert np.array_equal(whole, values) and np.array_equal(level, values[:, ::2, ::2])
    assert refused > len(content) // 8


def test_directories_in_a_circle_are_refused(rng):
    save_stack(rng)
    with tifffile.TiffFile("in.tif") as tiff:
        first, place = tiff.pages.first.offset, tiff.pages.next_page_offset
    with open("in.tif", "r+b") as file:
        file.seek(place)
        file.write(struct.pack("<I", first))
    with pytest.raises(resamp.ResampError, match="circle"):
        resamp.open("in.tif")


def test_more_strips_than_the_height_needs_are_refused(rng):
    tifffile.imwrite(
        "in.tif", rng.integers(0, 9, (16, 20), np.uint8), rowsperstrip=4, metadata=None
    )
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        tiff.pages.first.tags["ImageLength"].overwrite(8)
    with pytest.raises(resamp.ResampError, match="2 strips, and lists 4"):
        resamp.open("in.tif")


def test_other_libraries_loggers_are_left_alone(rng):
    save_stack(rng)
    resamp.read("in.tif")
    resamp.write("out.png", np.zeros((2, 2), np.uint8))
    assert tifffile.tifffile.logger.__module__.startswith("tifffile")
    assert not logging.getLogger("imagecodecs").filters
