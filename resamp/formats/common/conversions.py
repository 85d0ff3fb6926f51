"""Conversions of values and geometry, for a format that lacks a field to describe them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import apply_scaling, convert, full_range
from resamp.core.raster import Geometry, Raster
from resamp.core.units import METRES_PER_UNIT
from resamp.plans import views
from resamp.plans.pixelwise import NumpyPixelFunction

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# The dtype to store instead of each that is missing from a format with only C's types.
WIDER_DTYPES = {"bool": np.uint8, "float16": np.float32, "bfloat16": np.float32}
# Converts world coordinates between the two patient frames. It is its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def geometry_in_unit(geometry: Geometry, unit: str) -> Geometry:
    """Convert the geometry to another unit of length. Both units must be in ``METRES_PER_UNIT``."""
    factor = METRES_PER_UNIT[geometry.unit or ""] / METRES_PER_UNIT[unit]
    return replace(geometry, affine=np.diag([factor] * 3 + [1.0]) @ geometry.affine, unit=unit)


def geometry_in_ras(geometry: Geometry) -> Geometry:
    """Convert the geometry to RAS. One that names no frame counts as LPS, as in ITK and Slicer."""
    if geometry.space:
        return geometry
    return Geometry(RAS_TO_LPS @ geometry.affine, geometry.unit, "RAS")


def with_lps_geometry(image: Raster) -> Raster:
    """Convert a geometry in RAS to LPS, and drop the name of its frame.

    This is for a format that cannot name a frame: its coordinates are read back as LPS.
    """
    geometry = image.geometry
    if geometry is None or geometry.space is None:
        return image
    return replace(image, geometry=Geometry(RAS_TO_LPS @ geometry.affine, geometry.unit))


def convert_to_real_values(image: Raster) -> tuple[Raster, list[str]]:
    """Apply the slope and intercept to the values, for a format that cannot store them.

    Return the image and, if it has changed, a note for the writer's warning.
    """
    if image.scaling == (1, 0):
        return image, []
    dtype = np.result_type(image.dtype, np.float32)
    data = views.map_values(image.data, partial(apply_scaling, image.scaling), dtype)
    note = f"it has no scl_slope, so the real values are stored, as {dtype}"
    result = image.with_real_values(data)
    if (nodata := result.metadata.nodata) is not None:  # Round it as the pixels are rounded.
        result = result.with_metadata(nodata=convert(nodata, dtype).item())
    return result, [note]


def widen_dtype(image: Raster, wider_dtypes: Mapping[str, DTypeLike]) -> tuple[Raster, list[str]]:
    """Convert the values to the dtype that ``wider_dtypes`` gives for theirs, if it gives one.

    Return the image and, if it has changed, a note for the writer's warning.
    """
    name = image.dtype.name
    if name not in wider_dtypes:
        return image, []
    data = views.map_values(image.data, np.asarray, wider_dtypes[name])
    return image.with_data(data), [f"it has no {name}, so the values are stored as {data.dtype}"]


def with_black_at_zero(image: Raster, threads: int | None = None) -> Raster:
    """Invert a white-is-zero image, such as DICOM's MONOCHROME1, so that it looks the same.

    Any other image is returned as it is.
    """
    if not image.metadata.white_is_zero or image.dtype.kind not in "iuf":
        return image
    low, high = full_range(image.dtype)
    black = image.metadata.get("black", low + image.full_scale)
    if image.dtype.kind == "u":
        black = min(black, high)
    data = NumpyPixelFunction(partial(_invert, black), image.dtype).apply_lazily(
        image.data, threads
    )
    result = image.with_data(data)
    for key in ("white_is_zero", "black", "padding", "display_ranges"):
        result.metadata.pop(key, None)
    return result


def _invert(black: float, values: Array) -> Array:
    return convert(black - values.astype(np.float64), values.dtype)


def with_unread_note(image: Raster, title: str) -> Raster:
    """Record something that the file holds but is not read, so that a writer warns of its loss."""
    return image.with_metadata(unread=[*image.metadata.get("unread", ()), title])
