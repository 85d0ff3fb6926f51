"""The step of `set_spacing`, for a file that has no voxel size or a wrong one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from resamp.core.metadata import drop_fields
from resamp.core.raster import Geometry, Raster, world_unit
from resamp.core.units import is_length, unit_factor
from resamp.options.numbers import Distance
from resamp.options.sides import AxisValues
from resamp.pipeline.step import ImageStep
from resamp.steps.axes import is_single_slice, picture_axes


@dataclass(frozen=True, eq=False)
class SetSpacing(ImageStep):
    """Sets the voxel size. The values, the directions of the axes and the origin are kept."""

    sides: AxisValues[Distance]

    def apply(self, image: Raster, threads: int | None) -> Raster:
        axes, sides = image.axes, dict(self.sides.named)
        if self.sides.every:
            spatial = picture_axes(axes, is_single_slice(axes, image.shape))
            sides = {axes[axis]: self.sides.every for axis in spatial}
        return _with_spacing(image, sides)


def _with_spacing(image: Raster, sides: Mapping[str, Distance]) -> Raster:
    """Return the image with these spacings, by axis letter, and its metadata updated to match."""
    old = image.geometry or (
        image.measured_geometry() if "X" not in sides or "Y" not in sides else None
    )
    unknown = set("XYZ") - set(image.calibrated_axes if old else "")
    old = old or Geometry(np.eye(4))
    old_unit = world_unit(old)
    unit = next((side_unit for _, side_unit in reversed(list(sides.values())) if side_unit), None)
    if unit and not is_length(old_unit):
        # The file's spacings for the other axes cannot be converted to the new unit.
        unknown = set("XYZ")
    affine = np.diag([unit_factor(old_unit, unit)] * 3 + [1.0]) @ old.affine
    for k, axis in enumerate("XYZ"):
        length = np.linalg.norm(affine[:3, k])
        direction = affine[:3, k] / length if 0 < length < np.inf else np.eye(3)[k]
        if axis in sides:
            number, side_unit = sides[axis]
            affine[:3, k] = direction * float(number) * unit_factor(side_unit, unit)
        elif axis in unknown and not old.space:
            affine[:3, k] = direction

    metadata = drop_fields(image.metadata, ["thicknesses"] if unit not in (None, old_unit) else [])
    for key in ("resolution", "aspect", "pixdim", "unknown_spacing"):
        metadata.pop(key, None)
    if lacking := "".join(a for a in "XYZ" if a in unknown and a in image.axes and a not in sides):
        metadata["unknown_spacing"] = lacking
    if planes := metadata.planes:  # Their positions are offsets from where the spacing puts them.
        factor = unit_factor(old_unit, unit)
        metadata["planes"] = {
            name: table * factor if name.startswith("Position") else table
            for name, table in planes.items()
            if name != "PositionZ" or "Z" not in sides
        }
    return replace(image, geometry=Geometry(affine, unit or old.unit, old.space), metadata=metadata)
