"""ITK's model of an image, which MetaImage files and SimpleITK objects share.

Its axes are x, y, z, time and one more, and a pixel may have components. The world is LPS.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.raster import Geometry, Raster
from resamp.core.units import SECONDS_PER_UNIT
from resamp.formats.common import vectors
from resamp.formats.common.conversions import (
    RAS_TO_LPS,
    WIDER_DTYPES,
    convert_to_real_values,
    widen_dtype,
    with_lps_geometry,
)
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage
from resamp.formats.medical.millimetres import convert_to_millimetres


class ItkGrid(NamedTuple):
    """ITK's spacing, origin and direction. Each array has an entry for each axis, x first."""

    spacing: Array
    origin: Array
    # Each row is the unit vector of one axis.
    directions: Array


def from_itk_layout(data: Data, rank: int, grid: ItkGrid | None, unit: str | None = None) -> Raster:
    """Make an image of an array that has ``rank`` axes, x last, and then any components."""
    axes = "XYZT".ljust(rank, "Q")[:rank][::-1]
    metadata: dict[str, Any] = {}
    if data.shape[rank:] == (3,) and data.dtype == np.uint8:
        axes, metadata["color"] = axes + "S", "rgb"
    elif data.ndim > rank:
        axes += "C"
    if grid is None:
        return Raster(data, axes, None, metadata)
    if rank > 3 and grid.spacing[3] not in (0, 1):
        metadata["time_step"] = float(grid.spacing[3])
    if rank > 3 and grid.origin[3]:
        metadata["time_origin"] = float(grid.origin[3])
    spatial_rank, affine = min(rank, 3), np.eye(4)
    affine[:spatial_rank, :spatial_rank] = (grid.directions.T * grid.spacing)[
        :spatial_rank, :spatial_rank
    ]
    affine[:spatial_rank, 3] = grid.origin[:spatial_rank]
    if rank < 3:
        return Raster(data, axes, Geometry(affine, unit), metadata)
    return Raster(data, axes, Geometry(RAS_TO_LPS @ affine + 0.0, unit or "mm", "RAS"), metadata)


def fit_to_itk(image: Raster) -> FittedImage:
    """Convert an image to real values, millimetres, LPS vectors and ITK's order of axes."""
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, WIDER_DTYPES)
    image, vector_notes = vectors.convert_to_lps(image)
    image, unit_notes = convert_to_millimetres(image)
    kept = {"geometry", "origin", "direction", "resolution"}
    if image.metadata.get("time_unit", "s") in SECONDS_PER_UNIT:
        kept |= {"time_step", "time_origin"}
    if vectors.is_plain_vector(image):
        kept.add("intent")
    return FittedImage(
        _to_itk_order(image), kept, scaling_notes + dtype_notes + vector_notes + unit_notes
    )


def _to_itk_order(image: Raster) -> Raster:
    """Arrange the axes for ITK, which knows them only by their order.

    From the fastest, they are a pixel's components, x, y, z, time, and one more.
    """
    image = squeeze_axes(image, keep="XYZ")
    axes = image.axes if "T" in image.axes else image.axes.replace("Q", "T", 1)
    if "C" in axes and "S" in axes:
        axes = axes.replace("C", "Q" if "T" in axes else "T")
    is_flat = image.geometry is None or not image.geometry.affine[2, [0, 1, 3]].any()
    rank = max(2 if is_flat else 3, *("XYZTQ".find(axis) + 1 for axis in axes + "X"))
    order = "XYZTQ"[:rank][::-1] + "".join(axis for axis in "CS" if axis in axes)
    return arrange_axes(replace(image, axes=axes), order)


def has_components(image: Raster) -> bool:
    """Whether the last axis of a fitted image holds the components of its pixels."""
    return image.axes[-1] in "CS"


def itk_grid(image: Raster) -> ItkGrid:
    """Return the ITK grid of a fitted image, with time in seconds."""
    rank = len(image.axes) - 1 if has_components(image) else len(image.axes)
    geometry, spatial_rank = with_lps_geometry(image).geometry, min(rank, 3)
    steps, origin = np.eye(rank), np.zeros(rank)
    if geometry:
        steps[:spatial_rank, :spatial_rank] = geometry.affine[:spatial_rank, :spatial_rank].T
        origin[:spatial_rank] = geometry.origin[:spatial_rank]
    if rank > 3 and (seconds := SECONDS_PER_UNIT.get(image.metadata.get("time_unit", "s"))):
        steps[3, 3] = image.metadata.get("time_step", 1 / seconds) * seconds
        origin[3] = image.metadata.get("time_origin", 0) * seconds
    steps = np.where(steps.any(axis=1, keepdims=True), steps, np.eye(rank))
    spacing = np.linalg.norm(steps, axis=1)
    return ItkGrid(spacing, origin, steps / spacing[:, None])
