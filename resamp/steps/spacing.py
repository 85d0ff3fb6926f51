"""State an image's voxel size, where its file has none or a wrong one."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.metadata import without
from resamp.core.raster import Geometry, Raster
from resamp.core.units import is_length, unit_factor
from resamp.steps.sides import Distance, as_text, by_side, distance


def with_spacing(image: Raster, given: Any) -> Raster:
    """The axes keep their directions, and the first voxel its place. No value changes."""
    if given is None:
        return image
    sides = parse_spacing(given)(image)
    old = image.geometry or (image._measured() if "X" not in sides or "Y" not in sides else None)
    unknown = set("XYZ") - set(image._calibrated if old else "")
    old = old or Geometry(np.eye(4))
    old_unit = old.unit or ("mm" if old.space else None)
    unit = next((own for _, own in reversed(sides.values()) if own), None)
    if unit and not is_length(old_unit):  # what it gave of other axes is in no unit, or in another
        unknown = set("XYZ")
    affine = np.diag([unit_factor(old_unit, unit)] * 3 + [1.0]) @ old.affine
    for k, axis in enumerate("XYZ"):
        length = np.linalg.norm(affine[:3, k])
        direction = affine[:3, k] / length if 0 < length < np.inf else np.eye(3)[k]
        if axis in sides:
            number, own = sides[axis]
            affine[:3, k] = direction * float(number) * unit_factor(own, unit)
        elif axis in unknown and not old.space:
            affine[:3, k] = direction

    metadata = without(image.metadata, ["thicknesses"] if unit not in (None, old_unit) else [])
    for key in ("resolution", "aspect", "pixdim", "unknown_spacing"):
        metadata.pop(key, None)
    if lacking := "".join(a for a in "XYZ" if a in unknown and a in image.axes and a not in sides):
        metadata["unknown_spacing"] = lacking
    if planes := metadata.planes:  # how far each plane lies from where the spacing puts it
        factor = unit_factor(old_unit, unit)
        metadata["planes"] = {
            name: table * factor if name.startswith("Position") else table
            for name, table in planes.items()
            if name != "PositionZ" or "Z" not in sides
        }
    return replace(image, geometry=Geometry(affine, unit or old.unit, old.space), metadata=metadata)


def parse_spacing(value: Any) -> Callable[[Raster], dict[str, Distance]]:
    """A stated voxel size, by axis letter. A unit at the end serves every number that has none."""
    text = as_text("set_spacing", value)
    if ("," in text and "=" not in text) or set(re.findall(r"(\w) ?=", text.upper())) - set("XYZ"):
        raise ResampError(f"`set_spacing={text!r}`: write x first, such as 0.1x0.1x0.5um, or z=2")
    last = distance(re.split("[=x×]", text.lower())[-1], "set_spacing")[1]

    def read(side: str) -> Distance:
        number, unit = distance(side, "set_spacing")
        return number, unit or last

    return by_side("set_spacing", text, read)
