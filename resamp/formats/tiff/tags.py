"""Reads and writes an ordinary TIFF picture's tags: profile, description, XMP, IPTC and EXIF."""

from __future__ import annotations

import struct
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import tifffile

from resamp.core.raster import Raster
from resamp.core.text import decode_text
from resamp.formats.fields import exif, xmp
from resamp.formats.pictures import picture

if TYPE_CHECKING:
    import PIL.Image

# A tag as tifffile takes it: its number, type, count and value, and whether only the first page of
# a series gets it.
Tag = tuple[int, int, int, Any, bool]

# TIFF's type codes.
BYTE, ASCII, SHORT, LONG, UNDEFINED, DOUBLE = 1, 2, 3, 4, 7, 12
# Tag numbers.
_DESCRIPTION, _XMP, _IPTC, _ICC, _NODATA = 270, 700, 33723, 34675, 42113
# Make, Model, DateTime, Artist and Copyright: TIFF keeps these of EXIF's tags among its own.
_EXIF_TEXT_TAGS = (271, 272, 306, 315, 33432)
# tifffile writes no EXIF or GPS directory. These unused tag numbers hold their places in the sorted
# tags, until ``append_exif`` overwrites them.
_PLACEHOLDERS = {exif.EXIF_IFD: 34664, exif.GPS_IFD: 34854}
_INTEROPERABILITY_IFD = 40965
_X_RESOLUTION, _Y_RESOLUTION = 282, 283
# From this magnitude on, a float does not hold every integer.
_FLOAT_INTEGER_LIMIT = 2**53


def read_raw_value(page: tifffile.TiffPage, code: int) -> bytes | None:
    """Read a tag's bytes from the file, bypassing tifffile. Return None if it is absent."""
    if (tag := page.tags.get(code)) is None:
        return None
    with open(page.parent.filehandle.path, "rb") as file:
        file.seek(tag.valueoffset)
        return file.read(min(tag.valuebytecount, page.parent.filehandle.size))


def read_resolution(page: tifffile.TiffPage) -> tuple[float, float] | None:
    """Read the page's x and y resolution in pixels per unit, whatever that unit is."""
    ratios = [page.tags.valueof(code) for code in (_X_RESOLUTION, _Y_RESOLUTION)]
    if not all(isinstance(ratio, tuple) and len(ratio) == 2 and ratio[1] for ratio in ratios):
        return None
    return picture.valid_resolution([numerator / denominator for numerator, denominator in ratios])


def is_layout_description(description: str) -> bool:
    """Return whether readers would take this description for an account of the file's layout."""
    prefixes = ("ImageJ=", "SCIFIO=", "shape=", "Aperio ")
    is_shaped = description.startswith("{") and '"shape":' in description
    return is_shaped or description.startswith(prefixes) or description.rstrip().endswith("OME>")


def read_metadata(page: Any) -> dict[str, Any]:
    """Read the metadata that any TIFF page may have, whatever its flavour."""
    description = decode_text((read_raw_value(page, _DESCRIPTION) or b"").rstrip(b"\0"))
    metadata: dict[str, Any] = {
        "icc": read_raw_value(page, _ICC),
        "xmp": read_raw_value(page, _XMP),
        "iptc": read_raw_value(page, _IPTC),
        "exif": _read_exif(page),
        "description": None if is_layout_description(description) else description.strip(),
        "tiff": {"compression": int(page.compression), "tiled": page.is_tiled},
    }
    metadata = {key: value for key, value in metadata.items() if value}
    with suppress(TypeError, ValueError):
        text = page.tags.valueof(_NODATA)
        metadata["nodata"] = float(text)
        if page.dtype.kind in "iu" and abs(float(text)) >= _FLOAT_INTEGER_LIMIT:
            metadata["nodata"] = int(text)
    return metadata


def _read_exif(page: tifffile.TiffPage) -> bytes | None:
    """Gather the page's EXIF tags and directories into an EXIF block, or return None."""
    codes = [code for code in (*_EXIF_TEXT_TAGS, *_PLACEHOLDERS) if code in page.tags]
    if not codes:
        return None
    import PIL.Image

    found, kept = PIL.Image.Exif(), PIL.Image.Exif()
    found.endian = page.parent.byteorder
    found.bigtiff = page.parent.is_bigtiff
    # Broken EXIF is no reason to refuse the picture, and Pillow's answers to it vary.
    with open(page.parent.filehandle.path, "rb") as file, suppress(Exception):
        found.load_from_fp(file, page.offset)
        for code in codes:
            kept[code] = _exif_directory(found, code) if code in _PLACEHOLDERS else found[code]
        kept[exif.ORIENTATION] = 1  # A place for the writers to fill.
        return kept.tobytes().removeprefix(exif.PREFIX)
    return None


def _exif_directory(block: PIL.Image.Exif, code: int) -> dict[int, Any]:
    """Return the tags of the EXIF or GPS directory, without the pointer to a further directory."""
    return {tag: v for tag, v in block.get_ifd(code).items() if tag != _INTEROPERABILITY_IFD}


def _parse_exif(image: Raster) -> PIL.Image.Exif:
    """Parse the image's updated EXIF with Pillow, ignoring any error."""
    import PIL.Image

    block = PIL.Image.Exif()
    with suppress(Exception):
        block.load(exif.build_block(image))
    return block


def make_text_tag(code: int, text: str) -> Tag:
    """Make an ASCII tag. A NUL would end the text, so it becomes a space."""
    return code, ASCII, 0, text.replace("\0", " ").encode(errors="replace"), True


def build_extra_tags(image: Raster, kept: Collection[str]) -> list[Tag]:
    """Build the tags for XMP, IPTC, the orientation, the no-data value and EXIF."""
    metadata = image.metadata
    tags: list[Tag] = []
    if packet := xmp.build_packet(image):
        tags.append((_XMP, BYTE, len(packet), packet, True))
    if "iptc" in metadata:
        tags.append((_IPTC, UNDEFINED, len(metadata["iptc"]), metadata["iptc"], True))
    if "orientation" in metadata:
        tags.append((exif.ORIENTATION, SHORT, 1, metadata["orientation"], False))
    if "nodata" in metadata:
        nodata = metadata["nodata"]
        tags.append(make_text_tag(_NODATA, format(nodata, "" if type(nodata) is int else ".17g")))
    if "exif" in metadata and "exif" in kept:
        block = _parse_exif(image)
        tags += [
            make_text_tag(code, str(block[code])) for code in _EXIF_TEXT_TAGS if block.get(code)
        ]
        tags += [
            (placeholder, LONG, 1, 0, True)
            for code, placeholder in _PLACEHOLDERS.items()
            if code in block
        ]
    return tags


def append_exif(file: BinaryIO, image: Raster) -> None:
    """Append the EXIF and GPS directories to a finished classic TIFF, and link them in.

    The links overwrite the placeholder tags that ``build_extra_tags`` put in the first page.
    """
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    block = _parse_exif(image)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        order, written = tiff.byteorder, tiff.pages.first.tags
        entries = {
            code: written[placeholder].offset
            for code, placeholder in _PLACEHOLDERS.items()
            if placeholder in written
        }
    for code, entry in entries.items():
        directory = ImageFileDirectory_v2(prefix=b"II" if order == "<" else b"MM", group=code)
        for tag, value in _exif_directory(block, code).items():
            directory[tag] = value
        offset = (file.seek(0, 2) + 1) // 2 * 2
        file.seek(offset)
        file.write(directory.tobytes(offset))
        file.seek(entry)
        file.write(struct.pack(order + "HHII", code, LONG, 1, offset))
