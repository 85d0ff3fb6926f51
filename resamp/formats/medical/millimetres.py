"""What ITK and FreeSurfer take for granted: lengths in mm, and a spacing along every axis."""

from dataclasses import replace

from resamp.core.raster import Raster
from resamp.core.units import METRES
from resamp.formats.common.conversions import in_unit


def in_millimetres(image: Raster) -> tuple[Raster, list[str]]:
    """For a format that has one unit and states every spacing; with notes of what that hides."""
    if (geometry := image.measured_geometry()) is None or geometry.unit is None:
        return image, []
    if geometry.unit not in METRES:
        return image, [f"it has no unit {geometry.unit!r}"]
    return replace(image, geometry=in_unit(geometry, "mm")), made_up_spacing(image)


def made_up_spacing(image: Raster) -> list[str]:
    axes = " and ".join(a for a in "XYZ" if image.length(a) > 1 and a not in image.calibrated_axes)
    if not axes:
        return []
    return [f"it states a spacing in {axes.lower()}, which the input does not give"]
