"""Updates an XMP packet by editing its text, so that all else in it stays as it was written."""

import re

import numpy as np

from resamp.core.metadata import rescale_resolution
from resamp.core.raster import Raster
from resamp.formats.fields.exif import source_grid

# The properties that count pixels along x, and along y. A plain resize scales them.
_PIXEL_PROPERTIES = (
    rb"GPano:(?:CroppedAreaImageWidth|FullPanoWidth|CroppedAreaLeft)Pixels"
    rb"|drone-dji:Calibrated(?:OpticalCenterX|FocalLength)",
    rb"GPano:(?:CroppedAreaImageHeight|FullPanoHeight|CroppedAreaTop)Pixels"
    rb"|drone-dji:CalibratedOpticalCenterY",
)
# The properties that are in fractions of the picture, which a plain resize leaves true.
_FRACTION_PROPERTIES = rb"mwg-rs:Regions|MP:RegionInfo|Iptc4xmpExt:ImageRegion"
# The properties that any change of the grid makes untrue.
_GRID_BOUND_PROPERTIES = rb"exif:Subject(?:Area|Location)|drone-dji:DewarpData"
# A template that matches a numeric attribute or element, given a pattern for its name. Its groups
# are the text before the number, the number, and any denominator.
_NUMERIC_PROPERTY = rb"""((?:%s)(?:\s*=\s*["']|>))([-+]?[0-9]+(?:\.[0-9]*)?)(?:/([1-9][0-9]*))?"""
# The properties that declare data outside the packet, which no writer carries: a motion photo's
# video, a gain map, a depth map, a second view, a sound, and the extended XMP that holds some.
_ATTACHMENT_PROPERTIES = (
    rb"G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*|Device:\w+"
    rb"|(?:hdrgm|HDRGainMap|apdi|GDepth|GImage|GAudio):\w+|xmpNote:HasExtendedXMP"
)
_VIDEO_PATTERN = (
    rb"""G?Camera:(?:MotionPhoto|MicroVideo)\s*(?:=\s*["']|>)\s*1|Mime\s*=\s*["']video/"""
)


def build_packet(image: Raster) -> bytes:
    """Build the XMP packet to write, updated to the image's grid. It is empty if there is no XMP.

    XMP has its own copies of the orientation and the size, which would otherwise contradict ours.
    """
    return _update_xmp(image)[0] if image.metadata.xmp else b""


def dropped_fields(image: Raster) -> list[str]:
    """Name the properties that are left out, since they cannot follow the grid."""
    return list(dict.fromkeys(_update_xmp(image)[1])) if image.metadata.xmp else []


def declares_video(packet: bytes) -> bool:
    """Return whether the packet is that of a motion photo, which has a video after its picture."""
    return bool(re.search(_VIDEO_PATTERN, packet))


def _update_xmp(image: Raster) -> tuple[bytes, list[str]]:
    """Update the image's XMP to its grid. Return it, and the names of the dropped properties."""
    packet, source = (
        remove_properties(image.metadata["xmp"], _ATTACHMENT_PROPERTIES)[0],
        source_grid(image),
    )
    size = image.length("X"), image.length("Y")
    values: dict[bytes, float] = {
        b"tiff:Orientation": image.metadata.get("orientation", 1),
        b"tiff:ImageWidth|exif:PixelXDimension": size[0],
        b"tiff:ImageLength|exif:PixelYDimension": size[1],
    }
    for names, value in values.items():
        packet = re.sub(_NUMERIC_PROPERTY % names, rb"\g<1>%d" % value, packet)
    # Compare the actual 2×3 map from new to stored indices with that of a plain resize.
    steps = np.divide(source.size, size)
    plain_resize = np.column_stack([np.diag(steps), (steps - 1) / 2])
    actual_map = (
        np.full((2, 3), np.nan) if source.index_map is None else source.index_map[:2, [0, 1, 3]]
    )
    if np.array_equal(actual_map, np.eye(2, 3)) and source.size == size:
        return packet, []
    stale = [_GRID_BOUND_PROPERTIES]
    # Coordinate conventions and rounded lengths differ by less than a pixel at either end.
    corners = np.array([[0, size[0]], [0, size[1]], [1, 1]])
    if (np.abs((actual_map - plain_resize) @ corners) <= np.maximum(steps, 1)[:, None]).all():
        for names, step in zip(_PIXEL_PROPERTIES, steps, strict=True):
            packet = _scale_properties(packet, names, 1 / step)
    else:
        stale += [*_PIXEL_PROPERTIES, _FRACTION_PROPERTIES]
    for name in (b"tiff:%sResolution", b"exif:FocalPlane%sResolution"):
        x, y = (_read_number(packet, name % axis) for axis in (b"X", b"Y"))
        if source.index_map is None:
            stale.append(name % b"[XY]")
        elif x > 0 and y > 0:
            new = rescale_resolution((x, y), source.index_map)
            packet = _scale_properties(packet, name % b"X", new[0] / x)
            packet = _scale_properties(packet, name % b"Y", new[1] / y)
    packet = remove_properties(packet, b"xmp:Thumbnails")[0]
    packet, lost = remove_properties(packet, b"|".join(stale))
    return packet, [f"XMP's {name.decode()}" for name in lost]


def _read_number(packet: bytes, name: bytes) -> float:
    """Return the value of a numeric property, or 0 if it is absent."""
    match = re.search(_NUMERIC_PROPERTY % name, packet)
    return float(match[2]) / float(match[3] or 1) if match else 0


def _scale_properties(packet: bytes, names: bytes, factor: float) -> bytes:
    """Multiply these properties by a factor. Each stays a ratio, a decimal or a whole number."""

    def scale_match(match: re.Match[bytes]) -> bytes:
        value = float(match[2]) / float(match[3] or 1) * factor
        if match[3]:
            return match[1] + b"%.0f/1000" % (value * 1000)
        return match[1] + (b"%f" if b"." in match[2] else b"%.0f") % value

    return re.sub(_NUMERIC_PROPERTY % names, scale_match, packet)


def remove_properties(packet: bytes, names: bytes) -> tuple[bytes, list[bytes]]:
    """Remove the attributes and elements that match. Return the packet, and the names removed."""
    attribute = rb"""\s(%s)\s*=\s*(?:"[^"]*"|'[^']*')""" % names
    element = rb"<(%s)(?=[\s/>])(?:[^>]*/>|.*?</\2\s*>)" % names
    pattern = re.compile(attribute + b"|" + element, re.S)
    return pattern.sub(b"", packet), [b"".join(found) for found in pattern.findall(packet)]
