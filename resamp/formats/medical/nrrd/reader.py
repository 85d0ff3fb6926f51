"""Opens a NRRD file as a raster."""

import math
import re
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import Geometry, Raster
from resamp.core.regrid import axes_along
from resamp.core.units import unify_units
from resamp.formats.contract import ReadOptions
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.medical import data_files
from resamp.formats.medical.nrrd.header import (
    NrrdHeader,
    flip_to_ras,
    patient_space,
    read_header,
    stored_type,
)

_ENCODINGS = {
    **{"raw": "raw", "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"},
    **{"ascii": "ascii", "text": "ascii", "txt": "ascii", "hex": "hex"},
}
_PER_AXIS_FIELDS = (
    *("sizes", "kinds", "labels", "units", "spacings", "thicknesses", "centerings"),
    *("axis mins", "axis maxs", "space directions"),
)
_SPATIAL_KINDS = ("domain", "space", "none", "???")
_COLOR_KINDS = ("rgb-color", "3-color", "rgba-color", "4-color")

# A geometry, and the letters of the axes whose spacing in it is only a placeholder.
GeometryAndUnknownAxes = tuple[Geometry | None, str]


def open_image(path: str, options: ReadOptions) -> Raster:
    with open(path, "rb") as file:
        header = read_header(path, file)
    fields = header.fields
    rank = fields.get("dimension", len(fields["sizes"]))
    for name in fields.keys() & _PER_AXIS_FIELDS:
        if len(fields[name]) != rank:
            raise DamagedFile(path, f"it has {rank} axes, but {len(fields[name])} {name}")
    shape = tuple(map(int, fields["sizes"][::-1]))
    if min(shape, default=0) < 1:
        raise DamagedFile(path, f"its sizes are {shape[::-1]}")
    per_axis = [{n: fields[n][a] for n in _PER_AXIS_FIELDS if n in fields} for a in range(rank)][
        ::-1
    ]
    axes = _name_axes(per_axis)
    by_letter = dict(zip(axes, per_axis, strict=True))
    metadata = _read_metadata(header, by_letter)
    geometry, unknown = _read_geometry(path, fields, by_letter)
    if geometry and unknown:
        metadata["unknown_spacing"] = unknown
    return Raster(_open_data(path, header, shape, options), axes, geometry, metadata)


def _space_direction(axis: dict[str, Any]) -> Array | None:
    """Return an axis's space direction, or None if it has none."""
    direction = axis.get("space directions")
    return None if direction is None or np.isnan(direction).all() else np.asarray(direction, float)


def _name_axes(per_axis: list[dict[str, Any]]) -> str:
    """Choose a letter for each axis from its kind, label and direction, in array order."""
    letters = ""
    for axis in reversed(per_axis):
        kind, label = axis.get("kinds", "none").lower(), axis.get("labels", "").lower()
        if "space directions" in axis:
            spatial = _space_direction(axis) is not None
        else:
            # Without kinds, an axis that lacks the spacing that the others have is a list.
            unspaced = np.isnan(axis.get("spacings", 1)) and "kinds" not in axis
            spatial = kind in _SPATIAL_KINDS and not unspaced
        if kind == "time" or (not spatial and label in ("time", "t", "frame")):
            choices = "T"
        elif spatial:
            choices = "XYZT"
        elif kind in _COLOR_KINDS:
            choices = "S"
        else:
            choices = "CT" if kind == "list" else "C"
        letters += next((letter for letter in choices if letter not in letters), "Q")
    return letters[::-1]


def _read_geometry(
    path: str, fields: dict[str, Any], axes: dict[str, Any]
) -> GeometryAndUnknownAxes:
    """Read the geometry from the space directions and origin, or else from the older fields."""
    affine = np.eye(4)
    spatial = [axes[letter] for letter in "XYZ" if letter in axes]
    if "space directions" not in fields and "space origin" not in fields:
        return _read_aligned_geometry(spatial)
    for column, axis in enumerate(spatial):
        if (direction := _space_direction(axis)) is not None:
            affine[:3, column] = np.pad(direction[:3], (0, 3 - len(direction[:3])))
        elif np.isfinite(axis.get("spacings", np.nan)):
            affine[column, column] = axis["spacings"]
    if len(spatial) == 2 and affine[2, :2].any():  # A slice that lies in a volume's space.
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    origin = np.nan_to_num(np.asarray(fields.get("space origin", ()), float)[:3])
    affine[: len(origin), 3] = origin
    if not np.isfinite(affine).all():
        raise DamagedFile(path, "its space directions are not finite")
    unit, factors, unitless_rows = unify_units(fields.get("space units", ())[:3])
    affine[: len(factors)] *= np.reshape(factors, (-1, 1))
    unknown = axes_along(affine, unitless_rows)
    if space := patient_space(fields.get("space", "")):
        return Geometry(flip_to_ras(space) @ affine + 0.0, unit or "mm", "RAS"), unknown
    return Geometry(affine, unit), unknown


def _read_aligned_geometry(spatial: list[dict[str, Any]]) -> GeometryAndUnknownAxes:
    """Read an axis-aligned geometry from the older fields: spacings, or the ends of each axis."""
    unit, factors, unknown = unify_units([axis.get("units") for axis in spatial])
    affine, known = np.eye(4), False
    for column, axis in enumerate(spatial):
        low, high = axis.get("axis mins", np.nan), axis.get("axis maxs", np.nan)
        is_cell = axis.get("centerings", "cell").lower() != "node"
        step = axis.get("spacings", np.nan)
        if not np.isfinite(step):
            intervals = axis["sizes"] if is_cell else axis["sizes"] - 1
            step = (high - low) / max(intervals, 1)
        if np.isfinite(step) and step:
            affine[column, column], known = step, True
            affine[column, 3] = np.nan_to_num(low + step / 2 * is_cell)
            affine[column] *= factors[column]
        elif "XYZ"[column] not in unknown:
            unknown += "XYZ"[column]
    return Geometry(affine, unit) if known else None, unknown


def _read_metadata(header: NrrdHeader, axes: dict[str, Any]) -> dict[str, Any]:
    """Collect the metadata. The key "nrrd" records how the file was stored, for the writer."""
    fields = header.fields
    nrrd_fields = {
        "space": fields.get("space"),
        "encoding": _ENCODINGS.get(fields["encoding"]),
        "kinds": {a: axis["kinds"] for a, axis in axes.items() if "kinds" in axis},
        "labels": {a: axis["labels"] for a, axis in axes.items() if axis.get("labels")},
        "has_units": "space units" in fields,
        "spacings_only": "spacings" in fields
        and not fields.keys() & {"space directions", "space origin"},
    }
    metadata: dict[str, Any] = {"nrrd": nrrd_fields}
    names = {"content": "description", "sample units": "value_unit"}
    metadata |= {key: fields[name] for name, key in names.items() if fields.get(name)}
    if "measurement frame" in fields:
        metadata["measurement_frame"] = fields["measurement frame"]
    thicknesses = {a: axis.get("thicknesses", math.nan) for a, axis in axes.items()}
    if known := {axis: float(value) for axis, value in thicknesses.items() if value > 0}:
        metadata["thicknesses"] = known
    if header.pairs:
        metadata["pairs"] = header.pairs
    if any(re.fullmatch(r"Segment\d+_ID", key) for key in header.pairs):
        metadata["labels"] = True
    if "S" in axes and axes["S"]["sizes"] in (3, 4):
        metadata["color"] = "rgb"
        if axes["S"]["kinds"].lower() == "rgba-color":
            metadata["alpha"] = "straight"
    if "T" in axes:
        direction = _space_direction(axes["T"])
        step = axes["T"].get("spacings", np.nan) if direction is None else np.linalg.norm(direction)
        unit, first = axes["T"].get("units"), axes["T"].get("axis mins", np.nan)
        if direction is not None and len(origin := fields.get("space origin", ())) == 4:
            nrrd_fields["time_in_space"], first = True, origin[3]
            unit = "".join(fields.get("space units", ())[3:4])
        elif axes["T"].get("centerings", "cell").lower() != "node":
            first += np.nan_to_num(step) / 2
        if step > 0:
            metadata["time_step"] = float(step)
        if first and np.isfinite(first):
            metadata["time_origin"] = float(first)
        if unit:
            metadata["time_unit"] = unit
    return metadata


def detached_files(path: str) -> list[str]:
    """List the data files that a detached header names. An attached one has none."""
    with open(path, "rb") as file:
        header = read_header(path, file)
    return (
        data_files.resolve_paths(path, _data_file_names(header))
        if "data file" in header.fields
        else []
    )


def _data_file_names(header: NrrdHeader) -> list[str]:
    """Expand "data file": one name, a list, or a printf pattern with its first, last and step."""
    value = header.fields["data file"]
    names = header.listed_files or [value]
    if match := re.fullmatch(r"(\S*%\d{0,2}d\S*)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d+)?", value):
        first, last, step = map(int, match.groups()[1:4])
        numbers = range(first, last + int(np.sign(step)), step)[: data_files.MAX_FILES]
        names = [match[1] % number for number in numbers]
    return names


def _open_data(
    path: str, header: NrrdHeader, shape: tuple[int, ...], options: ReadOptions
) -> LazyArray:
    """Open the voxels, which follow the header or lie in its data files."""
    fields = header.fields
    encoding = _ENCODINGS.get(fields["encoding"])
    if encoding is None:
        known = "raw, gzip, bzip2, ascii and hex"
        raise ResampError(f"{path} has the encoding {fields['encoding']!r}; resamp reads {known}")
    dtype = stored_type(path, fields, binary=encoding != "ascii")
    detached = "data file" in fields
    files = (
        data_files.resolve_and_check(path, _data_file_names(header), options)
        if detached
        else [path]
    )

    def open_part(name: str, shape: tuple[int, ...]) -> LazyArray:
        with open(name, "rb") as file:
            file.seek(0 if detached else header.end)
            for _ in range(fields.get("line skip", 0)):
                if not file.readline():
                    break
            start = file.tell()
        skip = fields.get("byte skip", 0)
        return data_files.open_encoded_array(name, shape, dtype, encoding, start, skip)

    return data_files.join_files(path, files, shape, open_part)
