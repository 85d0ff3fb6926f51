"""Corrects an XMP packet in place, as text, so that all else in it stays as it was written."""

import re

import numpy as np

from resamp.core.metadata import densities
from resamp.core.raster import Raster
from resamp.formats.fields.exif import source_grid

# The properties that count pixels along x, and along y. They follow a plain resize.
_PIXELS = (
    rb"GPano:(?:CroppedAreaImageWidth|FullPanoWidth|CroppedAreaLeft)Pixels"
    rb"|drone-dji:Calibrated(?:OpticalCenterX|FocalLength)",
    rb"GPano:(?:CroppedAreaImageHeight|FullPanoHeight|CroppedAreaTop)Pixels"
    rb"|drone-dji:CalibratedOpticalCenterY",
)
# Those in fractions of the picture, which a plain resize leaves true.
_FRACTIONS = rb"mwg-rs:Regions|MP:RegionInfo|Iptc4xmpExt:ImageRegion"
_OF_ONE_GRID = rb"exif:Subject(?:Area|Location)|drone-dji:DewarpData"
_NUMBER = rb"""((?:%s)(?:\s*=\s*["']|>))([-+]?[0-9]+(?:\.[0-9]*)?)(?:/([1-9][0-9]*))?"""
# Those that declare data outside the packet, which no writer carries: the video of a motion photo,
# a gain map, a depth map, a second view, a sound, and the extended XMP that holds some of these.
_ATTACHMENTS = (
    rb"G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*|Device:\w+"
    rb"|(?:hdrgm|HDRGainMap|apdi|GDepth|GImage|GAudio):\w+|xmpNote:HasExtendedXMP"
)
_VIDEO = rb"""G?Camera:(?:MotionPhoto|MicroVideo)\s*(?:=\s*["']|>)\s*1|Mime\s*=\s*["']video/"""


def current(image: Raster) -> bytes:
    """The image's XMP, whose copies of the orientation and size would else undo ours."""
    return _updated(image)[0] if image.metadata.xmp else b""


def untrue(image: Raster) -> list[str]:
    """Name the properties that are left out, since they cannot follow the grid."""
    return list(dict.fromkeys(_updated(image)[1])) if image.metadata.xmp else []


def declares_video(packet: bytes) -> bool:
    """Whether the packet is that of a motion photo, which has a video after its picture."""
    return bool(re.search(_VIDEO, packet))


def _updated(image: Raster) -> tuple[bytes, list[str]]:
    packet, source = without(image.metadata["xmp"], _ATTACHMENTS)[0], source_grid(image)
    size = image.length("X"), image.length("Y")
    values: dict[bytes, float] = {
        b"tiff:Orientation": image.metadata.get("orientation", 1),
        b"tiff:ImageWidth|exif:PixelXDimension": size[0],
        b"tiff:ImageLength|exif:PixelYDimension": size[1],
    }
    for names, value in values.items():
        packet = re.sub(_NUMBER % names, rb"\g<1>%d" % value, packet)
    steps = np.divide(source.size, size)
    plain = np.column_stack([np.diag(steps), (steps - 1) / 2])
    moved = np.full((2, 3), np.nan) if source.index_map is None else source.index_map[:2, [0, 1, 3]]
    if np.array_equal(moved, np.eye(2, 3)) and source.size == size:
        return packet, []
    stale = [_OF_ONE_GRID]
    # Coordinate conventions and rounded lengths differ by less than a pixel at either end.
    ends = np.array([[0, size[0]], [0, size[1]], [1, 1]])
    if (np.abs((moved - plain) @ ends) <= np.maximum(steps, 1)[:, None]).all():
        for names, step in zip(_PIXELS, steps, strict=True):
            packet = _scaled(packet, names, 1 / step)
    else:
        stale += [*_PIXELS, _FRACTIONS]
    for name in (b"tiff:%sResolution", b"exif:FocalPlane%sResolution"):
        x, y = (_number(packet, name % axis) for axis in (b"X", b"Y"))
        if source.index_map is None:
            stale.append(name % b"[XY]")
        elif x > 0 and y > 0:
            new = densities((x, y), source.index_map)
            packet = _scaled(packet, name % b"X", new[0] / x)
            packet = _scaled(packet, name % b"Y", new[1] / y)
    packet = without(packet, b"xmp:Thumbnails")[0]
    packet, lost = without(packet, b"|".join(stale))
    return packet, [f"XMP's {name.decode()}" for name in lost]


def _number(packet: bytes, name: bytes) -> float:
    match = re.search(_NUMBER % name, packet)
    return float(match[2]) / float(match[3] or 1) if match else 0


def _scaled(packet: bytes, names: bytes, factor: float) -> bytes:
    """Each number keeps its kind: a ratio, a decimal or a whole number."""

    def scaled(match: re.Match[bytes]) -> bytes:
        value = float(match[2]) / float(match[3] or 1) * factor
        if match[3]:
            return match[1] + b"%.0f/1000" % (value * 1000)
        return match[1] + (b"%f" if b"." in match[2] else b"%.0f") % value

    return re.sub(_NUMBER % names, scaled, packet)


def without(packet: bytes, names: bytes) -> tuple[bytes, list[bytes]]:
    """The packet without these properties, and those that it had: attributes or elements."""
    attribute = rb"""\s(%s)\s*=\s*(?:"[^"]*"|'[^']*')""" % names
    element = rb"<(%s)(?=[\s/>])(?:[^>]*/>|.*?</\2\s*>)" % names
    pattern = re.compile(attribute + b"|" + element, re.S)
    return pattern.sub(b"", packet), [b"".join(found) for found in pattern.findall(packet)]
