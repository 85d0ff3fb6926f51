"""Keeps metadata true when an image's grid or values change.

What follows from the final shape or geometry alone (EXIF sizes, GeoTIFF tags, Slicer's extents) is
not handled here: the writers work it out afresh.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array, LazyArray

if TYPE_CHECKING:
    from resamp.core.raster import Raster

Metadata = dict[str, Any]

# What users are told when a format cannot carry a key. Other keys are only hints for writers.
NAMES = {
    "alpha": "the mark on the alpha channel",
    "bits": "the bit depth",
    "icc": "the ICC profile",
    "exif": "EXIF",
    "orientation": "the orientation tag",
    "xmp": "XMP",
    "iptc": "IPTC",
    "further_pictures": "the JPEG's further pictures (a second view, depth or gain map)",
    "text": "text fields",
    "gamma": "gamma",
    "color_chunks": "the colour primaries",
    "resolution": "the resolution",
    "durations": "frame timing",
    "description": "the description",
    "channel_names": "channel names",
    "channel_colors": "channel colours",
    "display_ranges": "display ranges",
    "luts": "LUTs",
    "white_is_zero": "the inverting LUT",
    "plane_labels": "slice labels",
    "overlays": "ImageJ overlays",
    "time_step": "the time step",
    "nodata": "the no-data value",
    "geotiff": "the map projection",
    "gdal": "GDAL metadata",
    "camera_model": "the RPC camera model",
    "calibration": "ImageJ's calibration curve",
    "control_points": "ground control points",
    "extensions": "NIfTI extensions",
    "intent": "the NIfTI intent",
    "slice_timing": "slice timing",
    "pairs": "NRRD key/value fields",
    "measurement_frame": "the measurement frame",
    "planes": "plane times and stage positions",
    "annotations": "OME instrument data and annotations",
    "vendor": "the private fields of the program that made the file",
    "regions": "OME regions of interest",
}

# Lists with an entry for each step along an axis.
_ALONG = {
    "C": ("channel_names", "channel_colors", "display_ranges", "luts"),
    "S": ("alpha", "alpha_index", "color", "icc"),
}
# What describes the grid, and so comes from the reference when an image is put on another's.
_OF_THE_GRID = ("resolution", "geotiff", "control_points", "forms", "unknown_spacing")


def retyped(image: Raster, data: Array | LazyArray) -> Metadata:
    metadata = dict(image.metadata)
    if data.dtype != image.data.dtype:
        metadata.pop("bits", None)
    return metadata


def rescaled(image: Raster, data: Array | LazyArray, gain: float, offset: float) -> Metadata:
    metadata = dict(image.metadata)
    slope, intercept = image.scaling
    for key in ("scaling", "bits"):
        metadata.pop(key, None)
    if "display_ranges" in metadata:  # These are in real units.
        metadata["display_ranges"] = [
            (low * gain + offset, high * gain + offset) for low, high in metadata["display_ranges"]
        ]
    if "nodata" in metadata:
        nodata = (metadata["nodata"] * slope + intercept) * gain + offset
        if data.dtype.kind in "iu":
            limits = np.iinfo(data.dtype)
            nodata = np.rint(np.clip(np.nan_to_num(nodata), limits.min, limits.max))
        metadata["nodata"] = float(nodata)
    if (gain, offset) != (1, 0):
        for key in ("value_unit", "labels", "intent", "calibration", "gdal"):
            metadata.pop(key, None)
    return metadata


def regridded(image: Raster, data: Array | LazyArray, index_map: Array) -> Metadata:
    metadata = retyped(image, data)
    _follow_lengths(metadata, image, data)
    if np.array_equal(index_map, np.eye(4)) and data.shape == image.data.shape:
        return metadata
    metadata["regridded"] = True
    steps = np.linalg.norm(index_map[:3, :3], axis=0)
    if "resolution" in metadata:
        # Zero steps arise where an axis shrinks to one sample under align_corners.
        pairs = zip(metadata["resolution"], steps.tolist(), strict=False)
        metadata["resolution"] = tuple(dots / (step or 1.0) for dots, step in pairs)
    if "forms" in metadata:
        metadata["forms"] = {
            name: (code, affine @ index_map) for name, (code, affine) in metadata["forms"].items()
        }
    if "control_points" in metadata:
        points = np.array(metadata["control_points"])
        inverse = np.linalg.pinv(index_map)
        points[:, :2] = points[:, :2] @ inverse[:2, :2].T + inverse[:2, 3]
        metadata["control_points"] = points
    if "overlays" in metadata:
        _drop(metadata, "overlays")
    if not np.array_equal(index_map[2], np.eye(4)[2]) or _changed(image, data, "Z"):
        _drop(metadata, "plane_labels", "slice_timing")
    if "planes" in metadata:
        metadata["planes"] = _moved_planes(image, data, index_map)
    return metadata


def placed(image: Raster, data: Array | LazyArray, reference: Raster) -> Metadata:
    metadata = retyped(image, data)
    _follow_lengths(metadata, image, data)
    _drop(metadata, "overlays", "plane_labels", "slice_timing", "planes")
    for key in _OF_THE_GRID:
        metadata.pop(key, None)
        if key in reference.metadata:
            metadata[key] = reference.metadata[key]
    metadata["regridded"] = True
    return metadata


def _changed(image: Raster, data: Array | LazyArray, axis: str) -> bool:
    return axis in image.axes and data.shape[image.axes.index(axis)] != image.length(axis)


def _drop(metadata: Metadata, *keys: str) -> None:
    """Remove what is no longer true, leaving its name for the writer's warning."""
    names = [NAMES[key] for key in keys if metadata.pop(key, None) is not None and key in NAMES]
    if names:
        metadata["dropped"] = [*metadata.get("dropped", ()), *names]


def _follow_lengths(metadata: Metadata, image: Raster, data: Array | LazyArray) -> None:
    for axis, keys in _ALONG.items():
        if _changed(image, data, axis):
            _drop(metadata, *keys)
    if _changed(image, data, "C") or _changed(image, data, "T"):
        _drop(metadata, "plane_labels")
    if _changed(image, data, "T"):
        old, new = image.length("T"), data.shape[image.axes.index("T")]
        if "time_step" in metadata:
            metadata["time_step"] *= old / new
        if len(metadata.get("durations", ())) == old:
            starts = np.cumsum([0, *metadata["durations"]])
            moments = np.interp(np.linspace(0, old, new + 1), np.arange(old + 1), starts)
            metadata["durations"] = np.diff(moments).tolist()


def _moved_planes(image: Raster, data: Array | LazyArray, index_map: Array) -> Metadata:
    """Each new plane's time and stage offset, interpolated between the old planes' (T, C, Z)."""
    lengths = dict(zip(image.axes, data.shape, strict=True))
    positions = [
        (np.arange(lengths.get(axis, 1)) + 0.5) * image.length(axis) / lengths.get(axis, 1) - 0.5
        for axis in "TC"
    ]
    positions.append(np.arange(lengths.get("Z", 1)) * index_map[2, 2] + index_map[2, 3])
    moved = {}
    for name, values in image.metadata["planes"].items():
        for axis, position in enumerate(positions):
            position = np.clip(position, 0, values.shape[axis] - 1)
            weight = np.expand_dims(position % 1, [a for a in range(3) if a != axis])
            below = values.take(np.floor(position).astype(int), axis)
            above = values.take(np.ceil(position).astype(int), axis)
            values = below + (above - below) * weight
        moved[name] = values
    return moved


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a terminal only shows it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


_SHOWN = (
    *("format", "name", "description", "color", "alpha", "bits", "scaling", "resolution", "gamma"),
    *("orientation", "oriented", "loop", "channel_names", "display_ranges", "time_step"),
    *("time_unit", "nodata", "labels", "series"),
)


def describe(image: Raster) -> Metadata:
    """The short values of the metadata, fit for JSON, and under "also" the names of the rest."""
    metadata: Mapping[str, Any] = image.metadata
    summary = {key: _plain(metadata[key]) for key in _SHOWN if key in metadata}
    if "durations" in metadata:
        summary["duration_ms"] = float(sum(metadata["durations"]))
    rest = [name for key, name in NAMES.items() if key in metadata and key not in _SHOWN]
    return {**summary, "also": rest} if rest else summary


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
