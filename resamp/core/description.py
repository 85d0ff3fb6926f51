"""Descriptions of an image: as one line of text, and as the dictionaries that ``--json`` prints."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from resamp.core.levels import Level, level_index_map
from resamp.core.metadata import Metadata, declared_fields
from resamp.core.raster import Raster

# Cached, since NumPy computes a dtype's name anew each time.
_type_text = functools.lru_cache(64)(str)


def shape_text(shape: Iterable[object]) -> str:
    """Format a shape, as in "480×640×3"."""
    return "×".join(map(str, shape)) or "scalar"


def array_text(image: Raster) -> str:
    """Format the shape, the axes and the dtype, as in "480×640×3 YXS uint8"."""
    return f"{shape_text(image.shape)} {image.axes} {_type_text(image.dtype)}"


def summary_text(image: Raster) -> str:
    """Format the shape, the axes and the dtype, followed by the spacing if there is a geometry."""
    if image.geometry is None:
        return array_text(image)
    spacings = zip("XYZ", image.geometry.spacing, strict=True)
    calibrated = set(image.axes) - set(image.metadata.unknown_spacing or "")
    spacing = " ".join(
        f"{axis.lower()}={step:.5g}" for axis, step in spacings if axis in calibrated
    )
    return f"{array_text(image)}, spacing {spacing} {image.geometry.unit or ''}".rstrip()


def image_facts(image: Raster) -> dict[str, Any]:
    """Describe the array and its geometry as JSON values.

    Spacing, origin and affine are x first; the shape is in array order.
    """
    basics = {"shape": list(image.shape), "dtype": _type_text(image.dtype), "axes": image.axes}
    if (geometry := image.geometry) is None:
        return basics
    rank = 3 if "Z" in image.axes else 2
    return basics | {
        "spacing": list(geometry.spacing[:rank]),
        "unit": geometry.unit,
        "origin": list(geometry.origin[: 3 if geometry.space else rank]),
        "space": geometry.space,
        "affine": (geometry.affine + 0.0).tolist(),
    }


def level_facts(image: Raster, overviews: Iterable[Level]) -> list[dict[str, Any]]:
    """List the shape of each pyramid level, the full size first, with its spacing if it has one."""
    entries: list[dict[str, Any]] = [{"shape": list(image.shape)}]
    spacing = image_facts(image).get("spacing")
    for level in overviews:
        # A palette's levels are of its codes, which lack the last axis.
        entries.append({"shape": [*level.shape, *image.shape[len(level.shape) :]]})
        if spacing:
            steps = level_index_map(level, image.axes[: len(level.shape)]).diagonal()[
                : len(spacing)
            ]
            entries[0]["spacing"], entries[-1]["spacing"] = spacing, (steps * spacing).tolist()
    return entries


def metadata_facts(metadata: Metadata) -> dict[str, Any]:
    """Describe the metadata: the values of short fields, and the others' titles under "also"."""
    shown = {
        field.key: _to_json_value(value)
        for field, value in declared_fields(metadata)
        if field.shown
    }
    if metadata.durations:
        shown["duration_ms"] = float(sum(metadata.durations))
    titles = [
        field.title for field, _ in declared_fields(metadata) if field.title and not field.shown
    ]
    return shown | {"also": titles} if titles else shown


def _to_json_value(value: Any) -> Any:
    """Convert NumPy scalars to Python's, tuples to lists, and NaN or infinity to text."""
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
