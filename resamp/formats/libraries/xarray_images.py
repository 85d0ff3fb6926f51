"""Converts xarray's DataArrays. Dimensions name the axes, and even coordinates place them.

Coordinates along x, y and z are world positions where each axis runs along the world's. Otherwise
they are distances along the axes, and world = attrs["origin"] + attrs["direction"] @ (x, y, z).
Either way the geometry stays true when xarray slices the array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.core.extras import import_optional
from resamp.core.raster import Geometry, Raster
from resamp.core.units import unify_units
from resamp.formats.common.conversions import convert_to_real_values
from resamp.formats.common.layout import guess_axes
from resamp.formats.common.other_arrays import as_data

if TYPE_CHECKING:
    import xarray

# What xarray's users call each axis.
_DIMENSION_NAMES = {
    "X": "x width col column lon longitude",
    "Y": "y height row lat latitude",
    "Z": "z depth plane slice",
    "T": "t time frame",
    "C": "c ch channel channels band",
    "S": "s sample samples rgb rgba",
}
_AXIS_LETTERS = {
    name: letter for letter, names in _DIMENSION_NAMES.items() for name in names.split()
}
# The metadata that say what the values mean. They pass as attributes of the same names.
_VALUE_FIELDS = ("labels", "color", "alpha", "alpha_index", "bits", "nodata")
# How far a coordinate may lie from an even spacing, as a share of the step.
_SPACING_TOLERANCE = 1e-3


class _Ticks(NamedTuple):
    """Evenly spaced coordinates along one axis."""

    first: float
    # None for a single coordinate that has no "step" attribute.
    step: float | None
    unit: str | None


def to_raster(array: xarray.DataArray | xarray.Variable) -> Raster:
    """Wrap the array's data, which stay lazy if they are Dask's."""
    import xarray

    if isinstance(array, xarray.Variable):
        array = xarray.DataArray(array)
    data, axes = as_data(array.data), _axes_of(array.dims)
    if not axes:
        return Raster(data, guess_axes(data.shape), metadata={"axes_guessed": True})
    # A coordinate without a dimension still places the plane that was picked along it.
    scalar_names = [name for name, each in array.coords.items() if not each.ndim]
    names = {_AXIS_LETTERS.get(str(name).lower()): name for name in scalar_names}
    names |= dict(zip(axes, array.dims, strict=True))
    coordinates = {a: array.coords[name] for a, name in names.items() if name in array.coords}
    metadata = {key: array.attrs[key] for key in _VALUE_FIELDS if key in array.attrs}
    metadata = {key: value for key, value in metadata.items() if _is_our_attribute(key, value)}
    metadata["xarray"] = {"name": array.name, "dims": {a: names[a] for a in axes if a != "Q"}}
    if "C" in axes and "C" in coordinates and coordinates["C"].dtype.kind in "UO":
        metadata["channel_names"] = list(map(str, coordinates["C"].values))
    if "T" in axes and "T" in coordinates:
        metadata |= _time_metadata(_read_ticks(coordinates["T"]))
    ticks = [_read_ticks(coordinates[a]) if a in coordinates else None for a in "XYZ"]
    if not any(each and each.step for each in ticks):
        return Raster(data, axes, None, metadata)
    geometry, unknown = _read_geometry(ticks, array.attrs)
    return Raster(
        data, axes, geometry, metadata | ({"unknown_spacing": unknown} if unknown else {})
    )


def _axes_of(dimensions: tuple[Hashable, ...]) -> str:
    """Return the axis letter for each dimension's name, or "" if none of the names is known."""
    axes = ""
    for name in dimensions:
        letter = _AXIS_LETTERS.get(str(name).lower(), "Q")
        axes += "Q" if letter in axes else letter
    return axes if axes.strip("Q") else ""


def _is_our_attribute(key: str, value: Any) -> bool:
    """Whether an attribute has our meaning: others use names such as "labels" and "color" too."""
    words = {"color": ("gray", "rgb", "cmyk", "lab"), "alpha": ("straight", "premultiplied")}
    if key in words:
        return isinstance(value, str) and value in words[key]
    return isinstance(value, int | np.integer) or (key == "nodata" and np.isreal(value) is True)


def _read_ticks(coordinate: xarray.DataArray) -> _Ticks | None:
    """Read a coordinate's start and step, with times in seconds.

    Return None for coordinates that are not numbers, and, with a warning, for uneven ones.
    """
    values, unit = np.atleast_1d(coordinate.values), coordinate.attrs.get("units")
    if values.dtype.kind in "mM":
        start = values[0] if values.dtype.kind == "M" else np.timedelta64(0)
        values, unit = (values - start) / np.timedelta64(1, "s"), "s"
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not len(values):
        return None
    first, last = float(values[0]), float(values[-1])
    if len(values) == 1:
        return _Ticks(first, coordinate.attrs.get("step"), unit)
    even, step = np.linspace(first, last, len(values), retstep=True)
    rounding = 2 * np.spacing(np.abs(values).max()) if values.dtype.kind == "f" else 0
    if step and np.abs(values - even).max() <= _SPACING_TOLERANCE * abs(step) + rounding:
        return _Ticks(first, float(step), unit)
    warn(f"the coordinates along {coordinate.name} are uneven, so they are left out")
    return None


def _time_metadata(ticks: _Ticks | None) -> dict[str, Any]:
    """Return the metadata for a time axis with these ticks. Only a rising one has any."""
    if ticks is None or not ticks.step or ticks.step < 0:
        return {}
    fields = {"time_step": ticks.step, "time_origin": ticks.first, "time_unit": ticks.unit}
    return {key: value for key, value in fields.items() if value}


def _read_geometry(ticks: list[_Ticks | None], attrs: dict[str, Any]) -> tuple[Geometry, str]:
    """Return the geometry from the ticks along x, y and z, and the axes of unknown spacing."""
    unit, factors, unknown = unify_units([each and each.unit for each in ticks])
    affine = np.eye(4)
    for k, each in enumerate(ticks):
        if each is not None:
            affine[k, k], affine[k, 3] = (each.step or 1) * factors[k], each.first * factors[k]
        if each is None or not each.step:
            unknown += "XYZ"[k]
    if np.shape(attrs.get("direction", ())) == (3, 3) and np.shape(attrs.get("origin", ())) == (3,):
        to_world = np.eye(4)
        to_world[:3, :3], to_world[:3, 3] = attrs["direction"], attrs["origin"]
        affine = to_world @ affine
    space = "RAS" if str(attrs.get("space")) == "RAS" else None
    return Geometry(affine, unit, space), "".join(axis for axis in "XYZ" if axis in unknown)


def from_raster(image: Raster, values_of: Callable[[Raster], Any]) -> xarray.DataArray:
    """Make a DataArray of the real values. ``values_of`` gives those as a NumPy or Dask array."""
    xarray = import_optional("xarray", None, "to_xarray")
    image = convert_to_real_values(image)[0]
    metadata, source_names = image.metadata, image.metadata.get("xarray", {})
    names = {letter: letter.lower() for letter in "XYZTCS"} | source_names.get("dims", {})
    dimensions = [names.get(letter, f"q{k}") for k, letter in enumerate(image.axes)]
    if len(set(dimensions)) < len(dimensions):
        raise ResampError(f"the axes {image.axes} would share a name among {dimensions}")
    attrs = {key: metadata[key] for key in _VALUE_FIELDS if key in metadata}
    # NetCDF has no attributes that are true or false.
    attrs |= {"labels": 1} if image.is_label_map else {}
    coordinates: dict[str, Any] = {}

    def add_ticks(letter: str, ticks: _Ticks) -> None:
        values: Array = ticks.first + np.arange(image.length(letter)) * (ticks.step or 1)
        tick_attrs = {"units": ticks.unit, "step": ticks.step if len(values) == 1 else None}
        tick_attrs = {key: value for key, value in tick_attrs.items() if value}
        along = (names[letter], values) if letter in image.axes else ((), values[0])
        coordinates[names[letter]] = (*along, tick_attrs)

    if image.geometry:
        spatial, world_attrs = _spatial_ticks(image, image.geometry)
        attrs |= world_attrs
        for letter, ticks in spatial.items():
            add_ticks(letter, ticks)
    if "T" in image.axes and metadata.time_step:
        add_ticks("T", _Ticks(metadata.time_origin or 0, metadata.time_step, metadata.time_unit))
    if "C" in image.axes and len(metadata.channel_names or ()) == image.length("C"):
        coordinates[names["C"]] = metadata.channel_names
    return xarray.DataArray(
        values_of(image), coordinates, dimensions, source_names.get("name"), attrs
    )


def _spatial_ticks(image: Raster, geometry: Geometry) -> tuple[dict[str, _Ticks], dict[str, Any]]:
    """Return the ticks of each axis that has a position, and the attributes for the world map.

    The attributes "origin" and "direction" are there only if the axes do not run along the world's.
    """
    columns = geometry.affine[:3, :3]
    attrs: dict[str, Any] = {"space": geometry.space} if geometry.space else {}
    steps, firsts = columns.diagonal(), geometry.origin
    if not np.array_equal(columns, np.diag(steps)):
        steps, firsts = np.array(geometry.spacing), (0.0, 0.0, 0.0)
        attrs |= {"origin": np.array(geometry.origin), "direction": columns / steps}
    unknown = image.metadata.unknown_spacing or ""
    ticks = {}
    for letter, first, step in zip("XYZ", firsts, steps.tolist(), strict=True):
        if letter in unknown:  # One plane of an unknown thickness may still have a place.
            if first and image.length(letter) == 1:
                ticks[letter] = _Ticks(first, None, geometry.unit)
        elif letter in image.axes or (first, step) != (0, 1):
            ticks[letter] = _Ticks(first, step, geometry.unit)
    return ticks, attrs
