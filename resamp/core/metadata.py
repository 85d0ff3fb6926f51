"""The metadata fields, each with the rule that keeps it true when the grid or the values change.

By default a field is assumed to be wrong on a new grid, and is dropped with a warning. It survives
if it has a rule that updates it, or if it is an ``InvariantField``. Values that follow from the
final shape or geometry alone (EXIF sizes, GeoTIFF tags, Slicer's extents) count as invariant here,
because the writers compute them afresh.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from resamp.core import bids
from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.regrid import Lengths, Regrid

T = TypeVar("T")
_ALL_AXES = "XYZTCSQ"

# NIfTI's extensions by code, with the axes that each depends on: comments, provenance and label
# tables on none; diffusion tables, frame times and spectra on the list of volumes. Any other,
# such as a DICOM or an AFNI header, restates the grid or is unknown.
_EXTENSION_AXES = dict.fromkeys((6, 8, 12, 30), "") | dict.fromkeys(
    (18, 20, 22, 24, 26, 34, 44), "TCQ"
)
# NRRD's pairs are free text. These are what ITK copies from DICOM and NIfTI, and Slicer's lists.
_SPATIAL_NRRD_KEYS = (
    r"0028\|00(10|11|30|34)|0020\|(0032|0037|1041)|0018\|(0050|0088)|ITK_original_.*"
    r"|(pix)?dim\[[123]\]|dim_info|slice_.*|srow_[xyz]|qoffset_[xyz]|quatern_[bcd]|[qs]to_xyz|qfac"
)
_PER_VOLUME_NRRD_KEYS = r"DWMRI_.*|MultiVolume\..*|axis \d+ index .*|(pix)?dim\[[4-7]\]"
_MEASUREMENT_KEYS = (
    r"(?i)area|volume|size|count|centroid|b(ounding.?)?box|perimeter|length|pixel|voxel"
)
# A warning lists at most this many of the keys that were dropped from one field.
_MAX_NAMES_LISTED = 3


class PartlyKept(NamedTuple):
    """What a rule keeps of a field, and a name for what it drops."""

    value: Any
    dropped: str


class SourceGrid(NamedTuple):
    """A picture's stored width and height, and the 4×4 map from today's index to the stored one."""

    size: tuple[int, int]
    index_map: Array | None

    def compose(self, index_map: Array | None) -> SourceGrid:
        if self.index_map is None or index_map is None:
            return SourceGrid(self.size, None)
        return SourceGrid(self.size, self.index_map @ index_map)


class ValueChange(NamedTuple):
    """New values = gain × real values + offset, where real values = slope × stored + intercept.

    There is a gain and an offset for each channel, or one for all.
    """

    scaling: tuple[float, float]
    gain: Array
    offset: Array
    dtype: np.dtype[Any]


def densities(resolution: tuple[float, ...], index_map: Array | None) -> tuple[float, ...]:
    """Pixels per length along the new x and y."""
    steps = np.linalg.norm(np.asarray(index_map)[:2, :2] / np.reshape(resolution, (2, 1)), axis=0)
    # Zero steps arise where an axis shrinks to one sample under align_corners.
    new = (1 / step if step else n for n, step in zip(resolution, steps.tolist(), strict=True))
    return tuple(float(f"{n:.15g}") for n in new)


def _regrid_resolution(resolution: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return densities(resolution, grid.index_map)


def _regrid_pixdim(spacing: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return tuple(np.linalg.norm(np.diag(spacing) @ np.asarray(grid.index_map)[:3, :3], axis=0))


def _regrid_unknown_spacing(axes: str, grid: Regrid) -> str:
    return grid.new_axes_along(axes) or axes


def _regrid_encoding_axes(axes: tuple[str, ...], grid: Regrid) -> tuple[str, ...] | None:
    new = tuple(axis and grid.new_axes_along(axis) for axis in axes)
    return None if any(len(axis) > 1 for axis in new) else new


def _regrid_slice_timing(timing: dict[str, Any], grid: Regrid) -> dict[str, Any] | None:
    """It holds while each new slice is one of the old, in order, along any axis, either way."""
    old = grid.old_metadata.get("encoding_axes", [""])[-1] or "Z"
    new = grid.new_axes_along(old)
    if grid.index_map is None or len(new) != 1 or grid.before.get(old) != grid.after.get(new):
        return None
    if grid.moves("T") and grid.starts is None:
        return None
    row, new_axis_row = grid.index_map["XYZ".index(old)], np.eye(4)["XYZ".index(new)]
    if np.array_equal(row, new_axis_row):
        return timing
    last = grid.after.get(new, 1) - 1
    if not np.array_equal(row, [*-new_axis_row[:3], last]):
        return None
    # NIfTI's orders come in pairs, one rising and one falling. An end of 0 is the last slice.
    code, end = timing["slice_code"], timing["slice_end"] or last
    return timing | {
        "slice_code": code and code + (1 if code % 2 else -1),
        "slice_start": max(last - end, 0),
        "slice_end": max(last - timing["slice_start"], 0),
    }


def _regrid_gradients(
    gradients: list[tuple[float, ...]], grid: Regrid
) -> list[tuple[float, ...]] | None:
    """They follow a permutation of the axes. A warp turns them itself, since it knows the world."""
    if (permutation := grid.permutation) is None:
        return None
    return list(map(tuple, (np.array(gradients) @ permutation + 0.0).tolist()))


def _regrid_bids(fields: dict[str, Any], grid: Regrid) -> PartlyKept:
    kept = bids.regrid_fields(fields, grid)
    return PartlyKept(
        kept, _abbreviate_list("the BIDS fields", [key for key in fields if key not in kept])
    )


def _revalue_bids(fields: dict[str, Any], change: ValueChange) -> dict[str, Any]:
    if _keep_if_unscaled(fields, change) is None:
        return {key: value for key, value in fields.items() if key != "Units"}
    return fields


def _regrid_thicknesses(by_axis: dict[str, float], grid: Regrid) -> PartlyKept:
    """A slice is as thick as before if it is only moved, or its axis renamed."""
    kept = {}
    for axis, value in by_axis.items():
        if grid.starts is not None or not grid.moves(axis):
            kept[axis] = value
        elif axis in "XYZ" and grid.index_map is not None:
            row = grid.index_map["XYZ".index(axis)]
            if sorted(abs(row[:3])) == [0, 0, 1] and row[3] % 1 == 0:
                kept[grid.new_axes_along(axis)] = value
    return PartlyKept(kept, "the slice thickness" if len(kept) < len(by_axis) else "")


def _regrid_extensions(extensions: list[tuple[int, bytes]], grid: Regrid) -> PartlyKept:
    stale = {code for code, _ in extensions if grid.moves(_EXTENSION_AXES.get(code, _ALL_AXES))}
    kept = [each for each in extensions if each[0] not in stale]
    return PartlyKept(
        kept, _abbreviate_list("NIfTI extensions with code", list(map(str, sorted(stale))))
    )


def _regrid_nrrd_pairs(pairs: dict[str, str], grid: Regrid) -> PartlyKept:
    patterns = []
    if grid.moves("XYZ"):
        patterns.append(_SPATIAL_NRRD_KEYS)
    if grid.moves("TCQ"):
        patterns.append(_PER_VOLUME_NRRD_KEYS)
    stale = [key for key in pairs if any(re.fullmatch(each, key) for each in patterns)]
    kept = {key: value for key, value in pairs.items() if key not in stale}
    return PartlyKept(kept, _abbreviate_list("the NRRD fields", stale))


def _regrid_label_table(table: dict[str, Any], grid: Regrid) -> PartlyKept:
    """Colours and classes stay. Measurements, such as an area in pixels, go."""
    rows = table.get("properties", ())
    numeric_keys = {key for row in rows for key, value in row.items() if not isinstance(value, str)}
    stale = sorted(key for key in numeric_keys if re.search(_MEASUREMENT_KEYS, key))
    kept = [{key: value for key, value in row.items() if key not in stale} for row in rows]
    return PartlyKept(
        table | ({"properties": kept} if rows else {}), _abbreviate_list("the labels'", stale)
    )


def _abbreviate_list(title: str, names: list[str]) -> str:
    text = ", ".join(names[:_MAX_NAMES_LISTED]) + (", …" if len(names) > _MAX_NAMES_LISTED else "")
    return f"{title} {text}" if text else ""


def _regrid_viewer_settings(settings: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """The plane that is shown first stays as far along its axis."""
    defaults = dict(settings.get("rdefs", {}))
    for axis in "ZT":
        if isinstance(plane := defaults.get(f"default{axis}"), int):
            old, new = grid.before.get(axis, 1), grid.after.get(axis, 1)
            place = (
                plane - grid.window_slice(axis).start if grid.starts else (plane + 0.5) * new / old
            )
            defaults[f"default{axis}"] = min(max(int(place), 0), new - 1)
    if grid.starts and "channels" in settings:
        return settings | {
            "channels": settings["channels"][grid.window_slice("C")],
            "rdefs": defaults,
        }
    return {**({} if grid.moves("C") else settings), "rdefs": defaults}


def _regrid_forms(
    forms: dict[str, tuple[int, Array]], grid: Regrid
) -> dict[str, tuple[int, Array]]:
    return {name: (code, affine @ grid.index_map) for name, (code, affine) in forms.items()}


def _regrid_control_points(points: Array, grid: Regrid) -> Array:
    points, inverse = np.array(points), np.linalg.pinv(np.asarray(grid.index_map))
    points[:, :2] = points[:, :2] @ inverse[:2, :2].T + inverse[:2, 3]
    return points


def _regrid_time_step(step: float, grid: Regrid) -> float:
    if grid.starts:
        return step
    return step * (grid.before.get("T", 1) / grid.after.get("T", 1))


def _regrid_time_origin(first: float, grid: Regrid) -> float:
    step = grid.old_metadata.get("time_step", 1.0)
    return float(
        first + grid.window_slice("T").start * step + (_regrid_time_step(step, grid) - step) / 2
    )


def _regrid_durations(durations: list[float], grid: Regrid) -> list[float]:
    if not grid.moves("T") or len(durations) != (old := grid.before["T"]):
        return durations
    boundaries = np.linspace(0, old, grid.after["T"] + 1)
    return np.diff(np.interp(boundaries, np.arange(old + 1), np.cumsum([0, *durations]))).tolist()


def _regrid_planes(planes: dict[str, Array], grid: Regrid) -> dict[str, Array] | None:
    """Each new plane's time and stage offset, interpolated between the old planes' (T, C, Z)."""
    if grid.index_map is None or grid.index_map[2, :2].any():
        return None
    lengths = [(grid.before.get(axis, 1), grid.after.get(axis, 1)) for axis in "TC"]
    positions = [(np.arange(new) + 0.5) * old / new - 0.5 for old, new in lengths]
    if grid.starts:
        positions = [np.r_[grid.window_slice(axis)] for axis in "TC"]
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


def _revalue_display_ranges(
    ranges: list[tuple[float, ...]], change: ValueChange
) -> list[tuple[float, ...]]:
    gains, offsets = (
        np.resize(numbers, len(ranges)).tolist() for numbers in (change.gain, change.offset)
    )
    channels = zip(ranges, gains, offsets, strict=True)
    return [tuple(end * gain + offset for end in ends) for ends, gain, offset in channels]


def _revalue_nodata(stored: float, change: ValueChange) -> float:
    value = (stored * change.scaling[0] + change.scaling[1]) * change.gain[0] + change.offset[0]
    if change.dtype.kind in "iu":
        return float(convert(value, change.dtype))
    return float(value)


def _keep_if_unscaled(value: T, change: ValueChange) -> T | None:
    return value if (change.gain == 1).all() and not change.offset.any() else None


def _always_drop(value: T, change: ValueChange) -> T | None:
    return None


FIELDS: dict[str, MetadataField[Any]] = {}


@dataclass
class MetadataField(Generic[T]):
    """A key of the metadata, its type, and its rule. With no rule it holds on one grid."""

    # What a warning calls it. One with no title is only a hint for the writers.
    title: str = ""
    # Whether ``info`` prints its value, and not just its title.
    shown: bool = False
    # It is dropped, with a warning, when one of these axes changes. By default that is any
    # axis, unless it has ``regrid``.
    depends_on: str | None = None
    # It has an entry for each step along these axes, the last of which runs fastest; with
    # ``partial``, for the first few.
    per: str = ""
    partial: bool = False
    # Its value on a new grid, or None to drop it with a warning.
    regrid: Callable[[T, Regrid], T | PartlyKept | None] | None = None
    # It describes the grid, so an image that is put on another's takes the other's.
    of_grid: bool = False
    # Its value when the pixels' values are converted, or None to drop it.
    revalue: Callable[[T, ValueChange], T | None] | None = None
    # It describes one file, and would be untrue of a stack of them.
    of_file: bool = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.key, FIELDS[name] = name, self

    def __get__(self, metadata: Metadata, owner: type) -> T | None:
        return None if metadata is None else metadata.get(self.key)


@dataclass
class InvariantField(MetadataField[T]):
    """A field that is true of any grid."""

    depends_on: str | None = ""


class Metadata(dict[str, Any]):
    """A dictionary. Its fields are also attributes, which are None where it lacks the key.

    Any other key is kept as it is: there a format puts, under its name, how its file was stored.
    """

    format = InvariantField[str](shown=True)
    name = InvariantField[str](shown=True, of_file=True)
    series = InvariantField[int](shown=True)
    # What a DICOM series or an HDF5 dataset is called. It names outputs only on request.
    series_description = InvariantField[str](of_file=True)
    # All of its file's series were asked for, and it is the only one: a store is a collection.
    is_only_series = InvariantField[bool](of_file=True)
    axes_guessed = InvariantField[bool](of_file=True)
    # Where the file does not establish its axes: the refusal that only `layout` averts.
    needs_layout = InvariantField[str]()
    regridded = InvariantField[bool]()
    # For the writer's warning: the titles of the fields that were dropped, and of what the file
    # holds but no reader takes.
    dropped = InvariantField[list[str]]()
    unread = InvariantField[list[str]]()
    # The keys from which private fields were removed.
    withheld = InvariantField[list[str]]()

    # What the values mean.
    color = MetadataField[str](shown=True, depends_on="S")
    alpha = MetadataField[str]("the mark on the alpha channel", shown=True, depends_on="S")
    alpha_index = MetadataField[int](depends_on="S")
    bits = InvariantField[int]("the bit depth", shown=True, revalue=_always_drop)
    scaling = InvariantField[tuple[float, float]](shown=True, revalue=_always_drop)
    value_unit = InvariantField[str](revalue=_keep_if_unscaled)
    labels = InvariantField[bool](shown=True, revalue=_keep_if_unscaled)
    # It declares no labels, but is named like a label map and looks like one.
    looks_like_labels = InvariantField[bool](revalue=_keep_if_unscaled)
    # For a palette's codes: a picture format without a palette is to get their colours.
    prefers_colours = InvariantField[bool]()
    label_table = MetadataField[dict[str, Any]](
        "label colours and properties", regrid=_regrid_label_table, revalue=_keep_if_unscaled
    )
    lossy = InvariantField[bool]()
    # The top of its unsigned type, or of its declared bits, is white: it is a picture.
    has_white = InvariantField[bool](revalue=_always_drop)
    # DICOM's stored values outside the scanned region: the one that stands for all, and the
    # other end of their range. A filter gives them no weight; to any other step they are values.
    padding = InvariantField[tuple[float, float]](revalue=_always_drop)
    palette = MetadataField[Array]("the palette", depends_on="S", revalue=_keep_if_unscaled)

    # Pictures.
    icc = MetadataField[bytes]("the ICC profile", depends_on="S")
    exif = InvariantField[bytes]("EXIF", of_file=True)
    orientation = InvariantField[int]("the orientation tag", shown=True)
    oriented = InvariantField[int](shown=True, of_file=True)
    xmp = InvariantField[bytes]("XMP")
    # The grid that EXIF and XMP speak of, once it is no longer the image's.
    source_grid = InvariantField[SourceGrid]()
    iptc = InvariantField[bytes]("IPTC")
    further_pictures = InvariantField[bool](
        "the JPEG's further pictures (a second view, depth or gain map)"
    )
    pfm_scale = InvariantField[float]("PFM's scale factor", shown=True, revalue=_keep_if_unscaled)
    subsampling = InvariantField[str]()
    jpeg_quality = InvariantField[int]()
    text = InvariantField[dict[str, str]]("text fields")
    gamma = InvariantField[float]("gamma", shown=True)
    color_chunks = InvariantField[dict[bytes, bytes]]("the colour primaries")
    resolution = MetadataField(
        "the resolution", shown=True, regrid=_regrid_resolution, of_grid=True
    )
    # A resolution with no unit, where the pixels are not square.
    aspect = MetadataField("the pixels' aspect ratio", regrid=_regrid_resolution, of_grid=True)
    durations = MetadataField("frame timing", per="T", regrid=_regrid_durations)
    loop = InvariantField[int](shown=True)
    description = InvariantField[str]("the description", shown=True)

    # Microscopy.
    channel_names = MetadataField[list[str]]("channel names", shown=True, depends_on="C", per="C")
    channel_colors = MetadataField[list[tuple[int, ...]]](
        "channel colours", depends_on="C", per="C"
    )
    display_ranges = MetadataField(
        "display ranges",
        shown=True,
        depends_on="C",
        per="C",
        partial=True,
        revalue=_revalue_display_ranges,
    )
    # DICOM's window, as one display range. It serves ``view``, and no writer carries it.
    preferred_window = MetadataField(depends_on="CS", revalue=_revalue_display_ranges)
    display_limits = MetadataField(depends_on="C", per="C", revalue=_revalue_display_ranges)
    viewer_settings = MetadataField(regrid=_regrid_viewer_settings)
    luts = MetadataField[list[Array]]("LUTs", depends_on="C", per="C")
    white_is_zero = InvariantField[bool]("the inverting LUT")
    # With that, the value that is black, where it is not the top of the type.
    black = InvariantField[float](revalue=_always_drop)
    plane_labels = MetadataField[list[str]](
        "slice labels", depends_on="TCZ", per="TZC", partial=True
    )
    overlays = MetadataField[dict[str, Any]]("ImageJ overlays")
    time_step = MetadataField("the time step", shown=True, regrid=_regrid_time_step)
    time_origin = MetadataField("the time of the first frame", regrid=_regrid_time_origin)
    time_unit = InvariantField[str](shown=True)
    # The axes whose spacing only stands in for one that the file does not give.
    unknown_spacing = MetadataField(regrid=_regrid_unknown_spacing, of_grid=True)
    calibration = InvariantField[dict[str, Any]](
        "ImageJ's calibration curve", revalue=_keep_if_unscaled
    )
    planes = MetadataField("plane times and stage positions", regrid=_regrid_planes, of_file=True)
    annotations = InvariantField[dict[str, Any]]("OME instrument data and annotations")
    store_attributes = MetadataField[dict[str, Any]]("the store's own attributes")
    label_images = InvariantField[list[str]]("the label images", shown=True, of_file=True)
    # The kind of a TIFF that has an instrument maker's own fields.
    vendor = InvariantField[str]()
    regions = InvariantField[bool]("OME regions of interest")

    # Maps.
    nodata = InvariantField("the no-data value", shown=True, revalue=_revalue_nodata)
    geotiff = InvariantField[dict[str, Any]]("the map projection", of_grid=True)
    gdal = InvariantField[str]("GDAL metadata", revalue=_keep_if_unscaled)
    # The suffix of the world file that placed it.
    world_file = InvariantField[str](of_grid=True, of_file=True)
    camera_model = InvariantField[bool]("the RPC camera model")
    control_points = MetadataField(
        "ground control points", regrid=_regrid_control_points, of_grid=True
    )

    # Medical volumes.
    nifti = InvariantField[dict[str, Any]](of_file=True)
    nrrd = InvariantField[dict[str, Any]](of_file=True)
    forms = MetadataField(regrid=_regrid_forms, of_grid=True, of_file=True)
    # NIfTI's own voxel size, where it is not the sform's. ITK and FSL go by it.
    pixdim = MetadataField(regrid=_regrid_pixdim, of_grid=True, of_file=True)
    extensions = MetadataField("NIfTI extensions", regrid=_regrid_extensions)
    intent = InvariantField[dict[str, Any]]("the NIfTI intent", revalue=_keep_if_unscaled)
    encoding_axes = MetadataField(
        "the frequency, phase and slice axes", regrid=_regrid_encoding_axes
    )
    slice_timing = MetadataField("slice timing", regrid=_regrid_slice_timing)
    b_values = MetadataField[list[float]]("the b-values", depends_on="T", per="T", of_file=True)
    # For each volume, the parts of its diffusion gradient along the image's x, y and z.
    gradients = MetadataField(
        "the diffusion gradients", depends_on="T", per="T", regrid=_regrid_gradients, of_file=True
    )
    bids = MetadataField(
        "the BIDS fields", regrid=_regrid_bids, revalue=_revalue_bids, of_file=True
    )
    pairs = MetadataField("NRRD key/value fields", regrid=_regrid_nrrd_pairs)
    thicknesses = MetadataField("the slice thickness", regrid=_regrid_thicknesses)
    measurement_frame = InvariantField[Array]("the measurement frame")


_DECLARATION_ORDER = {key: place for place, key in enumerate(FIELDS)}


def known(metadata: Mapping[str, Any]) -> list[tuple[MetadataField[Any], Any]]:
    """The fields that have a rule, in the order of their declaration."""
    keys = sorted(metadata.keys() & _DECLARATION_ORDER.keys(), key=_DECLARATION_ORDER.__getitem__)
    return [(FIELDS[key], metadata[key]) for key in keys]


def regridded(metadata: Metadata, grid: Regrid, reference: Metadata | None = None) -> Metadata:
    if not grid.moves(_ALL_AXES):
        return metadata
    result, grid = Metadata(metadata, regridded=True), grid._replace(old_metadata=metadata)
    for field, value in known(metadata):
        default_axes = "" if field.regrid else _ALL_AXES
        if field.of_grid and reference is not None:
            del result[field.key]
        elif (
            grid.starts
            and field.per
            and (entries := _entries_in_window(value, field.per, grid)) is not None
        ):
            result[field.key] = entries
            if not entries:
                del result[field.key]
        elif grid.moves(default_axes if field.depends_on is None else field.depends_on):
            _drop_field(result, field)
        elif field.regrid:
            result[field.key] = new = field.regrid(value, grid)
            if new is None:
                _drop_field(result, field)
            elif isinstance(new, PartlyKept):
                result[field.key] = new.value
                _record_dropped(result, new.dropped)
                if not new.value:
                    del result[field.key]
    result.update((field.key, value) for field, value in known(reference or {}) if field.of_grid)
    if "time_step" in metadata and grid.window_slice("T").start:
        result.setdefault("time_origin", _regrid_time_origin(0.0, grid))
    if "exif" in metadata or "xmp" in metadata:
        size = grid.before.get("X", 1), grid.before.get("Y", 1)
        source = metadata.source_grid or SourceGrid(size, np.eye(4))
        result["source_grid"] = source.compose(grid.index_map)
    return result


def _entries_in_window(entries: list[Any] | None, axes: str, grid: Regrid) -> list[Any] | None:
    """The entries of a list that a window takes; None if it reaches beyond them."""
    entries = [] if entries is None else entries
    if axes == "C" and len(entries) > grid.before.get("C", 1):  # Its samples count as channels.
        axes = "CS"
    if any(grid.after.get(axis, 1) > grid.before.get(axis, 1) for axis in axes):
        return None
    lengths = [grid.before.get(axis, 1) for axis in axes]
    indices = np.arange(math.prod(lengths)).reshape(lengths)[tuple(map(grid.window_slice, axes))]
    return [entries[k] for k in indices.flat if k < len(entries)]


def without(metadata: Metadata, keys: Iterable[str]) -> Metadata:
    """A copy without these fields. The writer's warning names those that were there."""
    result = Metadata(metadata)
    for key in keys:
        if key in result:
            _drop_field(result, FIELDS[key])
    return result


def revalued(metadata: Metadata, change: ValueChange) -> Metadata:
    result = Metadata(metadata)
    for field, value in known(metadata):
        if field.revalue:
            result[field.key] = field.revalue(value, change)
            if result[field.key] is None:
                del result[field.key]
    return result


def counted(metadata: Metadata, lengths: Lengths) -> Metadata:
    """Without the lists that do not match their axes, as after a caller has picked a channel."""
    result = Metadata(metadata)
    for field, value in known(metadata):
        if field.per and value is not None and len(value):
            count = math.prod(lengths.get(axis, 1) for axis in field.per)
            # Some formats count a pixel's samples as channels.
            with_samples = count * lengths.get("S", 1) if field.per == "C" else count
            is_allowed_prefix = field.partial and len(value) < count
            if len(value) not in (count, with_samples) and not is_allowed_prefix:
                _drop_field(result, field)
    return result


def _drop_field(metadata: Metadata, field: MetadataField[Any]) -> None:
    del metadata[field.key]
    _record_dropped(metadata, field.title)


def _record_dropped(metadata: Metadata, dropped: str) -> None:
    if dropped:
        metadata["dropped"] = [*(metadata.dropped or ()), dropped]
