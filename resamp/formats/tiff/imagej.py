"""Reads and writes the metadata of ImageJ's hyperstacks.

The calibration is in the description, and the lookup tables and the rest are in a binary tag.
"""

import re
import sys
from typing import Any

import numpy as np
import tifffile

from resamp.core.arrays import Array
from resamp.core.raster import Geometry, Raster
from resamp.core.units import normalise_length_unit, unify_units
from resamp.formats.fields.losses import ramp_luts
from resamp.formats.tiff import tags

# The only order of axes that ImageJ has.
_AXIS_ORDER = "TZCYXS"
# The metadata keys that this flavour carries, beyond those of any TIFF.
KEPT_KEYS = {
    *("geometry", "origin", "description", "display_ranges", "luts", "channel_colors"),
    *("plane_labels", "overlays", "time_step", "calibration"),
}
# Fields of the description: how the stack is shown, and the curve from stored to real values.
_DISPLAY_FIELDS = ("mode", "loop", "fps", "inverty")
_CALIBRATION_FIELDS = ("cf", "c0", "c1", "c2", "c3", "c4", "vunit", "zeroclip")
# The value of "cf", the calibration function, for real = c0 + c1 × stored.
_STRAIGHT_LINE = 0
# ImageJ counts x and y from the first pixel's corner, and z from the first slice.
_FIRST_CENTRE = (0.5, 0.5, 0)
# A file of ours without this line counts x and y from the first pixel's centre.
_CORNER_MARK = {"resamp_origin": "corner"}
# ImageJ's names for our units of length, and our names for its units of time.
_UNIT_SPELLINGS = {"angstrom": "Å"}
_TIME_UNITS = {"sec": "s", "msec": "ms", "usec": "us", "µs": "us", "hr": "h"}
_RESOLUTION_UNIT_TAG = 296
_MICROMETRES_PER_CM = 1e4


def _unescape(value: object) -> str:
    """Decode ImageJ's Unicode escapes.

    Text that was escaped twice is decoded too: our first release wrote it so, with a tifffile that
    also escapes.
    """
    return re.sub(r"\\(?:u005C)?u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16)), str(value))


def _escape(value: object) -> object:
    """Spell a value for the description. Text is escaped, so that it cannot start another line."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    return re.sub(r"[^ -<>-\[\]-~]", lambda match: f"\\u{min(ord(match[0]), 0xFFFD):04X}", value)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _read_number(fields: dict[str, Any], key: str, default: float) -> float:
    """Return a field's value if it is a finite number, and otherwise the default."""
    value = fields.get(key)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else default


def attach_metadata(image: Raster, fields: dict[str, Any], page: tifffile.TiffPage) -> Raster:
    """Add the metadata and the geometry from ImageJ's fields, as tifffile has parsed them."""
    metadata = dict(image.metadata)
    imagej_fields = metadata["imagej"] = {
        key: fields[key] for key in _DISPLAY_FIELDS if key in fields
    }
    if "Properties" in fields:
        imagej_fields["Properties"] = fields["Properties"]
    if fields.get("cf") == _STRAIGHT_LINE and _read_number(fields, "c1", 0):
        metadata["scaling"] = _read_number(fields, "c1", 1), _read_number(fields, "c0", 0)
        metadata["value_unit"] = _unescape(fields.get("vunit", ""))
    elif "cf" in fields:
        metadata["calibration"] = {key: fields[key] for key in _CALIBRATION_FIELDS if key in fields}
    slope, intercept = metadata.get("scaling", (1, 0))
    limits = fields.get("Ranges") or [fields[key] for key in ("min", "max") if key in fields]
    if limits and len(limits) % 2 == 0:
        real = np.reshape(limits, (-1, 2)) * slope + intercept
        metadata["display_ranges"] = [tuple(pair) for pair in real.tolist()]
    if "LUTs" in fields:
        metadata["luts"] = _as_list(fields["LUTs"])
        metadata["channel_colors"] = [tuple(lut[:, -1].tolist()) for lut in metadata["luts"]]
    if "Labels" in fields:
        metadata["plane_labels"] = _as_list(fields["Labels"])
    if "Info" in fields:
        metadata["description"] = fields["Info"]
    if overlays := {key: fields[key] for key in ("ROI", "Overlays") if key in fields}:
        metadata["overlays"] = overlays
    if _read_number(fields, "finterval", 0) > 0:
        unit = _unescape(fields.get("tunit", "s"))
        metadata |= {"time_step": fields["finterval"], "time_unit": _TIME_UNITS.get(unit, unit)}
    geometry, unknown_axes = _read_geometry(fields, page)
    if "Z" not in image.axes and "spacing" not in fields and "Z" not in unknown_axes:
        unknown_axes += "Z"  # In a stack, ImageJ leaves out a spacing of 1.
    if geometry and unknown_axes:
        metadata["unknown_spacing"] = unknown_axes
    return Raster(image.data, image.axes, geometry, metadata)


def _read_geometry(fields: dict[str, Any], page: tifffile.TiffPage) -> tuple[Geometry | None, str]:
    """Return the geometry or None, and the axes that have no unit though others do."""
    dots = tags.read_resolution(page)
    unit = normalise_length_unit(_unescape(fields.get("unit", "")))
    spacing = [1 / d for d in dots or (1, 1)] + [abs(_read_number(fields, "spacing", 1)) or 1]
    if unit in (None, "um") and dots and page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
        # As Bio-Formats and Micro-Manager write it, and as ImageJ reads it.
        unit, spacing[:2] = "um", [_MICROMETRES_PER_CM / d for d in dots]
    elif (
        unit is None
        and dots
        and _RESOLUTION_UNIT_TAG in page.tags
        and page.resolutionunit == tifffile.RESUNIT.INCH
    ):
        unit = None if dots == (1, 1) else "inch"
    origin_pixels = [_read_number(fields, f"{name}origin", 0) for name in "xyz"]
    units = [_unescape(fields.get(f"{name}unit", unit or "")) for name in "xyz"]
    unit, factors, unknown_axes = unify_units(units)
    if unit is None and spacing == [1, 1, 1] and not any(origin_pixels):
        return None, ""
    counts_from_centre = page.software == "resamp" and not _CORNER_MARK.items() <= fields.items()
    affine = np.diag([*np.multiply(spacing, factors), 1.0])
    affine[:3, 3] = (
        np.subtract(0 if counts_from_centre else _FIRST_CENTRE, origin_pixels)
        * affine.diagonal()[:3]
    )
    return Geometry(affine, unit), unknown_axes


def can_hold(image: Raster) -> bool:
    """Return whether ImageJ can hold the image's dtype, samples and order of axes."""
    in_order = "".join(axis for axis in _AXIS_ORDER if axis in image.axes) == image.axes
    if "S" in image.axes:
        is_rgb = image.length("S") == 3 and image.metadata.get("color", "rgb") == "rgb"
        return in_order and is_rgb and image.dtype == np.uint8
    return in_order and image.dtype.name in ("uint8", "uint16", "int16", "float32")


def channel_luts(image: Raster) -> list[Array]:
    """Return the channels' lookup tables: the image's own, or else ramps to the channel colours."""
    found = image.metadata.get("luts", ramp_luts(image.metadata.channel_colors))
    return [np.asarray(lut, np.uint8) for lut in found]


def build_description_and_tags(image: Raster) -> tuple[str, list[tags.Tag]]:
    """Build ImageJ's description text, and the tags that hold its binary metadata."""
    metadata = image.metadata
    imagej_fields = metadata.get("imagej", {})
    fields = {
        key: imagej_fields[key] for key in _DISPLAY_FIELDS if key in imagej_fields
    } | metadata.get("calibration", {})
    slope, intercept = image.scaling
    if (slope, intercept) != (1, 0):
        fields |= {"cf": _STRAIGHT_LINE, "c0": intercept, "c1": slope}
        fields["vunit"] = metadata.get("value_unit") or "Gray Value"
    limits = ((np.ravel(metadata.get("display_ranges", ())) - intercept) / slope).tolist()
    if limits:
        fields |= {"min": limits[0], "max": limits[1]}
    if "time_step" in metadata:
        fields["finterval"] = metadata["time_step"]
        if metadata.get("time_unit", "s") != "s":
            fields["tunit"] = metadata["time_unit"]
    if geometry := image.geometry:
        unit, calibrated = (
            _UNIT_SPELLINGS.get(geometry.unit or "", geometry.unit),
            image.calibrated_axes,
        )
        fields |= _CORNER_MARK
        if unit:
            fields["unit"] = x_unit = unit if "X" in calibrated else "pixel"
            units = {a: unit if a in calibrated else "pixel" for a in "YZ" if a in image.axes}
            fields |= {f"{a.lower()}unit": other for a, other in units.items() if other != x_unit}
        if "Z" in calibrated:
            fields["spacing"] = geometry.spacing[2]
        per_axis = zip("xyz", _FIRST_CENTRE, geometry.origin, geometry.spacing, strict=True)
        for name, centre, origin, step in per_axis:
            if step and (origin_pixel := round(centre - origin / step, 9)):
                fields[f"{name}origin"] = origin_pixel
    binary = {
        "Info": metadata.get("description"),
        "Labels": metadata.get("plane_labels"),
        "Ranges": tuple(limits) if len(limits) > 2 else None,
        "LUTs": channel_luts(image),
        "Properties": imagej_fields.get("Properties"),
        **metadata.get("overlays", {}),
    }
    if binary["LUTs"] and image.length("C") > 1:
        fields.setdefault("mode", "color")
    mode = _escape(fields.pop("mode", None if "S" in image.axes else "grayscale"))
    settings: Any = {"mode": mode, "loop": fields.pop("loop", None), "rgb": "S" in image.axes}
    text = tifffile.imagej_description(image.shape, image.axes, **settings)
    # Only some releases of tifffile escape, so the other lines are ours.
    text += "".join(f"{key}={_escape(value)}\n" for key, value in fields.items())
    present = {key: value for key, value in binary.items() if value}
    order: Any = "<" if sys.byteorder == "little" else ">"
    return text, list(tifffile.imagej_metadata_tag(present, order))
