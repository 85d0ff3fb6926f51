"""Helps to write formats that assume lengths in mm and a spacing along every axis.

ITK and FreeSurfer both do.
"""

from dataclasses import replace

from resamp.core.raster import Raster
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.common.conversions import geometry_in_unit


def convert_to_millimetres(image: Raster) -> tuple[Raster, list[str]]:
    """Convert the geometry to mm. Also return notes on a unit or a spacing that will be wrong."""
    if (geometry := image.measured_geometry()) is None or geometry.unit is None:
        return image, []
    if geometry.unit not in METRES_PER_UNIT:
        return image, [f"it has no unit {geometry.unit!r}"]
    return replace(image, geometry=geometry_in_unit(geometry, "mm")), invented_spacing_notes(image)


def invented_spacing_notes(image: Raster) -> list[str]:
    """Return a note if the output will state a spacing along an axis where the input has none."""
    axes = " and ".join(a for a in "XYZ" if image.length(a) > 1 and a not in image.calibrated_axes)
    if not axes:
        return []
    return [f"it states a spacing in {axes.lower()}, which the input does not give"]
