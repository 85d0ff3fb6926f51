"""Carrying meaning into a format that lacks a field for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert, full_range, scaled
from resamp.core.raster import Geometry, Raster
from resamp.core.units import METRES
from resamp.plans import views
from resamp.plans.pixelwise import Pixelwise

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# For formats that have only C's types.
WIDER = {"bool": np.uint8, "float16": np.float32, "bfloat16": np.float32}
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def in_unit(geometry: Geometry, unit: str) -> Geometry:
    """The same geometry in another unit; both must be in ``METRES``."""
    factor = METRES[geometry.unit or ""] / METRES[unit]
    return replace(geometry, affine=np.diag([factor] * 3 + [1.0]) @ geometry.affine, unit=unit)


def in_ras(geometry: Geometry) -> Geometry:
    """A world that names no frame counts as LPS, as in ITK and Slicer."""
    if geometry.space:
        return geometry
    return Geometry(RAS_TO_LPS @ geometry.affine, geometry.unit, "RAS")


def frameless(image: Raster) -> Raster:
    """For a format that names no frame: a patient's world as LPS, which is how it is read back."""
    geometry = image.geometry
    if geometry is None or geometry.space is None:
        return image
    return replace(image, geometry=Geometry(RAS_TO_LPS @ geometry.affine, geometry.unit))


def real_values(image: Raster) -> tuple[Raster, list[str]]:
    """For a format with no slope and intercept: the real values, and a note that says so."""
    if image.scaling == (1, 0):
        return image, []
    dtype = np.result_type(image.dtype, np.float32)
    data = views.mapped(image.data, partial(scaled, image.scaling), dtype)
    note = f"it has no scl_slope, so the real values are stored, as {dtype}"
    result = image.with_real_values(data)
    if (nodata := result.metadata.nodata) is not None:  # rounded as the holes are
        result = result.with_metadata(nodata=convert(nodata, dtype).item())
    return result, [note]


def widened(image: Raster, wider_dtypes: Mapping[str, DTypeLike]) -> tuple[Raster, list[str]]:
    """The values in a wider type, if theirs is among those that a format lacks."""
    name = image.dtype.name
    if name not in wider_dtypes:
        return image, []
    data = views.mapped(image.data, np.asarray, wider_dtypes[name])
    return image.with_data(data), [f"it has no {name}, so the values are stored as {data.dtype}"]


def with_black_at_zero(image: Raster, threads: int | None = None) -> Raster:
    """A white-is-zero image, such as DICOM's MONOCHROME1, inverted so that it looks the same."""
    if not image.metadata.white_is_zero or image.dtype.kind not in "iuf":
        return image
    low, high = full_range(image.dtype)
    black = image.metadata.get("black", low + image.full_scale)
    if image.dtype.kind == "u":
        black = min(black, high)
    data = Pixelwise(partial(_invert, black), image.dtype).of(image.data, threads)
    result = image.with_data(data)
    for key in ("white_is_zero", "black", "padding", "display_ranges"):
        result.metadata.pop(key, None)
    return result


def _invert(black: float, values: Array) -> Array:
    return convert(black - values.astype(np.float64), values.dtype)


def noting_unread(image: Raster, title: str) -> Raster:
    """With one more thing that its file holds, and that a writer's warning is to name."""
    return image.with_metadata(unread=[*image.metadata.get("unread", ()), title])
