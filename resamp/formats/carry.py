"""Carrying meaning into a format that lacks a field for it, and saying what was left behind."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resamp.arrays import Array
from resamp.formats import views
from resamp.formats.base import Fitted
from resamp.image import METRES, Geometry, Image
from resamp.metadata import NAMES

_UNIT_SPELLINGS = {
    "um": ("µm", "μm", "micron", "microns", "micrometer", "micrometre", "micrometers"),
    "nm": ("nanometer", "nanometre", "nanometers"),
    "mm": ("millimeter", "millimetre", "millimeters"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre", "meters"),
    "inch": ("in", "inches"),
}
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}


def length_unit(spelling: object) -> str | None:
    """The one name of a unit that files spell in many ways; None for no unit."""
    text = str(spelling or "").strip()
    for unit, spellings in _UNIT_SPELLINGS.items():
        if text.lower() in spellings:
            return unit
    return None if text.lower() in ("", "pixel", "pixels", "unknown") else text


def in_unit(geometry: Geometry, unit: str) -> Geometry:
    """The same geometry in another unit; both must be in ``METRES``."""
    factor = METRES[geometry.unit or ""] / METRES[unit]
    return replace(geometry, affine=np.diag([factor] * 3 + [1.0]) @ geometry.affine, unit=unit)


def in_ras(geometry: Geometry) -> Geometry:
    """A world that names no frame counts as LPS, as in ITK and Slicer."""
    if geometry.space:
        return geometry
    return Geometry(_RAS_TO_LPS @ geometry.affine, geometry.unit, "RAS")


def frameless(image: Image) -> Image:
    """For a format that names no frame: a patient's world as LPS, which is how it is read back."""
    geometry = image.geometry
    if geometry is None or geometry.space is None:
        return image
    return replace(image, geometry=Geometry(_RAS_TO_LPS @ geometry.affine, geometry.unit))


def has_depth(image: Image) -> bool:
    """Whether the geometry's z spacing is a measure, not the 1 that stands in for none."""
    if image.geometry is None or "unknown_spacing" in image.metadata:
        return False
    return "Z" in image.axes or image.geometry.spacing[2] != 1


def _linear(slope: float, intercept: float, values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float64)) * slope + intercept


def real_values(image: Image) -> tuple[Image, list[str]]:
    """For a format with no slope and intercept: the real values, and a note that says so."""
    if image.scaling == (1, 0):
        return image, []
    dtype = np.result_type(image.data.dtype, np.float32)
    data = views.mapped(image.data, partial(_linear, *image.scaling), dtype)
    note = f"it has no scl_slope, so the real values are stored, as {dtype}"
    return image._rescaled(data), [note]


def widened(image: Image, types: dict[str, Any]) -> tuple[Image, list[str]]:
    """The values in a wider type, if theirs is among those that a format lacks."""
    name = image.data.dtype.name
    if name not in types:
        return image, []
    data = views.mapped(image.data, np.asarray, types[name])
    return image._with_data(data), [f"it has no {name}, so the values are stored as {data.dtype}"]


def loss_warning(format_name: str, fitted: Fitted) -> str | None:
    image, kept = fitted.image, fitted.kept
    lost = [name for key, name in NAMES.items() if key in image.metadata and key not in kept]
    if image.metadata.get("color") in ("cmyk", "lab") and "color" not in kept:
        lost.insert(0, f"the colour space ({image.metadata['color']})")
    if image.scaling != (1, 0) and "scaling" not in kept:
        lost.insert(
            0, "the slope and intercept (real = {:g} × stored {:+g})".format(*image.scaling)
        )
    lost = _lost_geometry(image.geometry, fitted) + lost
    parts = [f"this {format_name} output does not carry {_listed(lost)}"] if lost else []
    if fitted.notes:
        parts.append(("" if lost else f"{format_name} output: ") + "; ".join(fitted.notes))
    if stale := image.metadata.get("dropped"):
        parts.append(f"dropped, as untrue of the new grid: {_listed(stale)}")
    return "; ".join(parts) or None


def _lost_geometry(geometry: Geometry | None, fitted: Fitted) -> list[str]:
    if geometry is None:
        return []
    axes = geometry.affine[:3, :3]
    turned = not np.allclose(axes, np.diag(geometry.spacing), atol=1e-6 * np.abs(axes).max())
    present = {
        "geometry": ("the spacing", True),
        "origin": ("the origin", any(geometry.origin)),
        "direction": ("the orientation in space", turned or geometry.space is not None),
    }
    return [name for key, (name, held) in present.items() if held and key not in fitted.kept]


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
