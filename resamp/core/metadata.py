"""The metadata fields, each with the rule that keeps it true when the grid or the values change.

What follows from the final shape or geometry alone (EXIF sizes, GeoTIFF tags, Slicer's extents) has
no rule here: the writers work it out afresh.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert

T = TypeVar("T")
Lengths = Mapping[str, int]


class Regrid(NamedTuple):
    """The lengths before and after, by axis letter, and the 4×4 map from a new index to an old one.

    There is no map when the new grid is another image's.
    """

    before: Lengths
    after: Lengths
    index_map: Array | None

    def moves(self, axes: str) -> bool:
        rows = [k for k, axis in enumerate("XYZ") if axis in axes]
        if rows and (self.index_map is None or (self.index_map != np.eye(4))[rows].any()):
            return True
        return any(self.before.get(axis) != self.after.get(axis) for axis in axes)


class Revalue(NamedTuple):
    """New values = gain × real values + offset, where real values = slope × stored + intercept."""

    scaling: tuple[float, float]
    gain: float
    offset: float
    dtype: np.dtype[Any]


def _resolution(dots: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    steps = np.linalg.norm(np.asarray(grid.index_map)[:3, :3], axis=0).tolist()
    # Zero steps arise where an axis shrinks to one sample under align_corners.
    return tuple(n / (step or 1.0) for n, step in zip(dots, steps, strict=False))


def _forms(forms: dict[str, tuple[int, Array]], grid: Regrid) -> dict[str, tuple[int, Array]]:
    return {name: (code, affine @ grid.index_map) for name, (code, affine) in forms.items()}


def _control_points(points: Array, grid: Regrid) -> Array:
    points, inverse = np.array(points), np.linalg.pinv(np.asarray(grid.index_map))
    points[:, :2] = points[:, :2] @ inverse[:2, :2].T + inverse[:2, 3]
    return points


def _time_step(step: float, grid: Regrid) -> float:
    return step * (grid.before.get("T", 1) / grid.after.get("T", 1))


def _durations(durations: list[float], grid: Regrid) -> list[float]:
    if not grid.moves("T") or len(durations) != (old := grid.before["T"]):
        return durations
    moments = np.linspace(0, old, grid.after["T"] + 1)
    return np.diff(np.interp(moments, np.arange(old + 1), np.cumsum([0, *durations]))).tolist()


def _planes(planes: dict[str, Array], grid: Regrid) -> dict[str, Array] | None:
    """Each new plane's time and stage offset, interpolated between the old planes' (T, C, Z)."""
    if grid.index_map is None:
        return None
    lengths = [(grid.before.get(axis, 1), grid.after.get(axis, 1)) for axis in "TC"]
    positions = [(np.arange(new) + 0.5) * old / new - 0.5 for old, new in lengths]
    step, first = grid.index_map[2, 2:]
    positions.append(np.arange(grid.after.get("Z", 1)) * step + first)
    moved = {}
    for name, values in planes.items():
        for axis, position in enumerate(positions):
            position = np.clip(position, 0, values.shape[axis] - 1)
            weight = np.expand_dims(position % 1, [a for a in range(3) if a != axis])
            below = values.take(np.floor(position).astype(int), axis)
            above = values.take(np.ceil(position).astype(int), axis)
            values = below + (above - below) * weight
        moved[name] = values
    return moved


def _display_ranges(ranges: list[tuple[float, ...]], to: Revalue) -> list[tuple[float, ...]]:
    return [tuple(end * to.gain + to.offset for end in ends) for ends in ranges]


def _nodata(stored: float, to: Revalue) -> float:
    value = (stored * to.scaling[0] + to.scaling[1]) * to.gain + to.offset
    if to.dtype.kind in "iu":
        return float(convert(value, to.dtype))
    return float(value)


def _of_real_values(value: T, to: Revalue) -> T | None:
    return value if (to.gain, to.offset) == (1, 0) else None


def _of_stored_values(value: T, to: Revalue) -> T | None:
    return None


FIELDS: dict[str, Field[Any]] = {}


@dataclass
class Field(Generic[T]):
    """A key of the metadata, its type, and its rule. With no rule it is kept as it is."""

    # What a warning calls it. One with no title is only a hint for the writers.
    title: str = ""
    # Whether ``info`` prints its value, and not just its title.
    shown: bool = False
    # It is dropped, with a warning, when one of these axes changes.
    along: str = ""
    # It has an entry for each step along these axes; with ``partial``, for the first few.
    per: str = ""
    partial: bool = False
    # Its value on a new grid, or None to drop it with a warning.
    regrid: Callable[[T, Regrid], T | None] | None = None
    # It describes the grid, so an image that is put on another's takes the other's.
    of_grid: bool = False
    # Its value when the pixels' values are converted, or None to drop it.
    revalue: Callable[[T, Revalue], T | None] | None = None
    # It describes one file, and would be untrue of a stack of them.
    of_file: bool = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.key, FIELDS[name] = name, self

    def __get__(self, metadata: Metadata, owner: type) -> T | None:
        return None if metadata is None else metadata.get(self.key)


class Metadata(dict[str, Any]):
    """A dictionary. Its fields are also attributes, which are None where it lacks the key.

    Any other key is kept as it is: there a format puts, under its name, what only it knows.
    """

    format = Field[str](shown=True)
    name = Field[str](shown=True, of_file=True)
    series = Field[int](shown=True)
    axes_guessed = Field[bool](of_file=True)
    regridded = Field[bool]()
    # The titles of the fields that were dropped, for the writer's warning.
    dropped = Field[list[str]]()

    # What the values mean.
    color = Field[str](shown=True, along="S")
    alpha = Field[str]("the mark on the alpha channel", shown=True, along="S")
    alpha_index = Field[int](along="S")
    bits = Field[int]("the bit depth", shown=True, revalue=_of_stored_values)
    scaling = Field[tuple[float, float]](shown=True, revalue=_of_stored_values)
    value_unit = Field[str](revalue=_of_real_values)
    labels = Field[bool](shown=True, revalue=_of_real_values)
    lossy = Field[bool]()
    palette = Field[Array]("the palette", along="S", revalue=_of_real_values)

    # Pictures.
    icc = Field[bytes]("the ICC profile", along="S")
    exif = Field[bytes]("EXIF", of_file=True)
    orientation = Field[int]("the orientation tag", shown=True)
    oriented = Field[int](shown=True, of_file=True)
    xmp = Field[bytes]("XMP")
    iptc = Field[bytes]("IPTC")
    further_pictures = Field[bool]("the JPEG's further pictures (a second view, depth or gain map)")
    subsampling = Field[str]()
    text = Field[dict[str, str]]("text fields")
    gamma = Field[float]("gamma", shown=True)
    color_chunks = Field[dict[bytes, bytes]]("the colour primaries")
    resolution = Field("the resolution", shown=True, regrid=_resolution, of_grid=True)
    durations = Field("frame timing", per="T", regrid=_durations)
    loop = Field[int](shown=True)
    description = Field[str]("the description", shown=True)

    # Microscopy.
    channel_names = Field[list[str]]("channel names", shown=True, along="C", per="C")
    channel_colors = Field[list[tuple[int, ...]]]("channel colours", along="C", per="C")
    display_ranges = Field(
        "display ranges", shown=True, along="C", per="C", partial=True, revalue=_display_ranges
    )
    luts = Field[list[Array]]("LUTs", along="C", per="C")
    white_is_zero = Field[bool]("the inverting LUT")
    plane_labels = Field[list[str]]("slice labels", along="TCZ", per="TCZ", partial=True)
    overlays = Field[dict[str, Any]]("ImageJ overlays", along="XYZTCSQ")
    time_step = Field("the time step", shown=True, regrid=_time_step)
    time_unit = Field[str](shown=True)
    unknown_spacing = Field[str](of_grid=True)
    calibration = Field[dict[str, Any]]("ImageJ's calibration curve", revalue=_of_real_values)
    planes = Field("plane times and stage positions", regrid=_planes, of_file=True)
    annotations = Field[dict[str, Any]]("OME instrument data and annotations")
    vendor = Field[str]("the private fields of the program that made the file")
    regions = Field[bool]("OME regions of interest")

    # Maps.
    nodata = Field("the no-data value", shown=True, revalue=_nodata)
    geotiff = Field[dict[str, Any]]("the map projection", of_grid=True)
    gdal = Field[str]("GDAL metadata", revalue=_of_real_values)
    camera_model = Field[bool]("the RPC camera model")
    control_points = Field("ground control points", regrid=_control_points, of_grid=True)

    # Medical volumes.
    nifti = Field[dict[str, Any]](of_file=True)
    nrrd = Field[dict[str, Any]](of_file=True)
    forms = Field(regrid=_forms, of_grid=True, of_file=True)
    extensions = Field[list[tuple[int, bytes]]]("NIfTI extensions")
    intent = Field[dict[str, Any]]("the NIfTI intent", revalue=_of_real_values)
    slice_timing = Field[dict[str, Any]]("slice timing", along="Z")
    pairs = Field[dict[str, str]]("NRRD key/value fields")
    measurement_frame = Field[Array]("the measurement frame")


def known(metadata: Mapping[str, Any]) -> list[tuple[Field[Any], Any]]:
    return [(rule, metadata[key]) for key, rule in FIELDS.items() if key in metadata]


def regridded(metadata: Metadata, grid: Regrid, reference: Metadata | None = None) -> Metadata:
    if not grid.moves("XYZTCSQ"):
        return metadata
    result = Metadata(metadata, regridded=True)
    for rule, value in known(metadata):
        if rule.of_grid and reference is not None:
            del result[rule.key]
        elif grid.moves(rule.along):
            _drop(result, rule)
        elif rule.regrid:
            result[rule.key] = rule.regrid(value, grid)
            if result[rule.key] is None:
                _drop(result, rule)
    result.update((rule.key, value) for rule, value in known(reference or {}) if rule.of_grid)
    return result


def revalued(metadata: Metadata, change: Revalue) -> Metadata:
    result = Metadata(metadata)
    for rule, value in known(metadata):
        if rule.revalue:
            result[rule.key] = rule.revalue(value, change)
            if result[rule.key] is None:
                del result[rule.key]
    return result


def counted(metadata: Metadata, lengths: Lengths) -> Metadata:
    """Without the lists that do not match their axes, as after a caller has picked a channel."""
    result = Metadata(metadata)
    for rule, value in known(metadata):
        if rule.per and value is not None and len(value):
            count = math.prod(lengths.get(axis, 1) for axis in rule.per)
            # Some formats count a pixel's samples as channels.
            counts = count, count * lengths.get("S", 1) if rule.per == "C" else count
            if len(value) not in counts and not (rule.partial and len(value) < count):
                _drop(result, rule)
    return result


def _drop(metadata: Metadata, rule: Field[Any]) -> None:
    del metadata[rule.key]
    if rule.title:
        metadata["dropped"] = [*(metadata.dropped or ()), rule.title]
