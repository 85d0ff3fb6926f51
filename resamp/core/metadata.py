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

# From the code of a NIfTI extension to the axes that it depends on. Comments, provenance and label
# tables depend on none; diffusion tables, frame times and spectra depend on the list of volumes.
# Any other extension, such as a DICOM or an AFNI header, restates the grid or is unknown, so it
# depends on all axes.
_EXTENSION_AXES = dict.fromkeys((6, 8, 12, 30), "") | dict.fromkeys(
    (18, 20, 22, 24, 26, 34, 44), "TCQ"
)
# NRRD's key/value pairs are free text. These patterns match the keys that describe the spatial axes
# or the list of volumes: those that ITK copies from DICOM and NIfTI, and Slicer's lists.
_SPATIAL_NRRD_KEYS = (
    r"0028\|00(10|11|30|34)|0020\|(0032|0037|1041)|0018\|(0050|0088)|ITK_original_.*"
    r"|(pix)?dim\[[123]\]|dim_info|slice_.*|srow_[xyz]|qoffset_[xyz]|quatern_[bcd]|[qs]to_xyz|qfac"
)
_PER_VOLUME_NRRD_KEYS = r"DWMRI_.*|MultiVolume\..*|axis \d+ index .*|(pix)?dim\[[4-7]\]"
# Matches the names of label properties that are measured on the grid.
_MEASUREMENT_KEYS = (
    r"(?i)area|volume|size|count|centroid|b(ounding.?)?box|perimeter|length|pixel|voxel"
)
# A warning lists at most this many of the keys that were dropped from one field.
_MAX_NAMES_LISTED = 3


class PartlyKept(NamedTuple):
    """A rule's result that keeps part of a field: the new value, and a title for the rest."""

    value: Any
    dropped: str


class SourceGrid(NamedTuple):
    """A picture's grid as it was stored in its file, which its EXIF and XMP data refer to."""

    # The stored width and height.
    size: tuple[int, int]
    # The 4×4 map from the current index to the stored one, or None if it is not known.
    index_map: Array | None

    def compose(self, index_map: Array | None) -> SourceGrid:
        """Extend the map by a further change of grid."""
        if self.index_map is None or index_map is None:
            return SourceGrid(self.size, None)
        return SourceGrid(self.size, self.index_map @ index_map)


class ValueChange(NamedTuple):
    """A linear conversion of an image's values, for the rules that update its metadata.

    New values = gain × real values + offset, where real values = slope × stored values + intercept,
    and ``scaling`` is that slope and intercept. There is a gain and an offset for each channel, or
    one for all. ``dtype`` is the new values' type.
    """

    scaling: tuple[float, float]
    gain: Array
    offset: Array
    dtype: np.dtype[Any]


def rescale_resolution(resolution: tuple[float, ...], index_map: Array | None) -> tuple[float, ...]:
    """Convert a resolution, in pixels per unit of length along x and y, to the new grid."""
    steps = np.linalg.norm(np.asarray(index_map)[:2, :2] / np.reshape(resolution, (2, 1)), axis=0)
    # Zero steps arise where an axis shrinks to one sample under align_corners.
    new = (1 / step if step else n for n, step in zip(resolution, steps.tolist(), strict=True))
    return tuple(float(f"{n:.15g}") for n in new)


def _regrid_resolution(resolution: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return rescale_resolution(resolution, grid.index_map)


def _regrid_pixdim(spacing: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return tuple(np.linalg.norm(np.diag(spacing) @ np.asarray(grid.index_map)[:3, :3], axis=0))


def _regrid_unknown_spacing(axes: str, grid: Regrid) -> str:
    """Name the new axes that run along the old axes whose spacing is unknown."""
    return grid.new_axes_along(axes) or axes


def _regrid_encoding_axes(axes: tuple[str, ...], grid: Regrid) -> tuple[str, ...] | None:
    """Rename the frequency, phase and slice axes. None if one is now spread over several axes."""
    new = tuple(axis and grid.new_axes_along(axis) for axis in axes)
    return None if any(len(axis) > 1 for axis in new) else new


def _regrid_slice_timing(timing: dict[str, Any], grid: Regrid) -> dict[str, Any] | None:
    """Update NIfTI's slice timing, or return None if it no longer holds.

    It holds while the new slices are exactly the old ones, in order or reversed, along any axis.
    """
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
    """Permute and flip the diffusion gradients with the axes. Return None for any other change.

    A warp rotates the gradients itself, since it knows the transform in world space.
    """
    if (permutation := grid.permutation) is None:
        return None
    return list(map(tuple, (np.array(gradients) @ permutation + 0.0).tolist()))


def _regrid_bids(fields: dict[str, Any], grid: Regrid) -> PartlyKept:
    kept = bids.regrid_fields(fields, grid)
    return PartlyKept(
        kept, _abbreviate_list("the BIDS fields", [key for key in fields if key not in kept])
    )


def _revalue_bids(fields: dict[str, Any], change: ValueChange) -> dict[str, Any]:
    """Remove the BIDS field Units if the real values change."""
    if _keep_if_unscaled(fields, change) is None:
        return {key: value for key, value in fields.items() if key != "Units"}
    return fields


def _regrid_thicknesses(by_axis: dict[str, float], grid: Regrid) -> PartlyKept:
    """Keep each slice thickness whose slices are only shifted, flipped or put on another axis."""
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
    """Drop the NIfTI extensions that depend on an axis that changes."""
    stale = {code for code, _ in extensions if grid.moves(_EXTENSION_AXES.get(code, _ALL_AXES))}
    kept = [each for each in extensions if each[0] not in stale]
    return PartlyKept(
        kept, _abbreviate_list("NIfTI extensions with code", list(map(str, sorted(stale))))
    )


def _regrid_nrrd_pairs(pairs: dict[str, str], grid: Regrid) -> PartlyKept:
    """Drop the NRRD key/value pairs that describe an axis that changes."""
    patterns = []
    if grid.moves("XYZ"):
        patterns.append(_SPATIAL_NRRD_KEYS)
    if grid.moves("TCQ"):
        patterns.append(_PER_VOLUME_NRRD_KEYS)
    stale = [key for key in pairs if any(re.fullmatch(each, key) for each in patterns)]
    kept = {key: value for key, value in pairs.items() if key not in stale}
    return PartlyKept(kept, _abbreviate_list("the NRRD fields", stale))


def _regrid_label_table(table: dict[str, Any], grid: Regrid) -> PartlyKept:
    """Keep the labels' colours and classes, but drop measurements, such as an area in pixels."""
    rows = table.get("properties", ())
    numeric_keys = {key for row in rows for key, value in row.items() if not isinstance(value, str)}
    stale = sorted(key for key in numeric_keys if re.search(_MEASUREMENT_KEYS, key))
    kept = [{key: value for key, value in row.items() if key not in stale} for row in rows]
    return PartlyKept(
        table | ({"properties": kept} if rows else {}), _abbreviate_list("the labels'", stale)
    )


def _abbreviate_list(title: str, names: list[str]) -> str:
    """Return the title followed by the first few names, or nothing if there are no names."""
    text = ", ".join(names[:_MAX_NAMES_LISTED]) + (", …" if len(names) > _MAX_NAMES_LISTED else "")
    return f"{title} {text}" if text else ""


def _regrid_viewer_settings(settings: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """Update OME-Zarr's rendering settings.

    The plane that is shown first stays as far along its axis. The channels' settings follow a crop
    of the channels, and are dropped if the channels change in any other way.
    """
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
    """Compose NIfTI's sform and qform with the change of grid."""
    return {name: (code, affine @ grid.index_map) for name, (code, affine) in forms.items()}


def _regrid_control_points(points: Array, grid: Regrid) -> Array:
    """Convert the pixel coordinates of ground control points, in their first two columns."""
    points, inverse = np.array(points), np.linalg.pinv(np.asarray(grid.index_map))
    points[:, :2] = points[:, :2] @ inverse[:2, :2].T + inverse[:2, 3]
    return points


def _regrid_time_step(step: float, grid: Regrid) -> float:
    """Scale the time step if the time axis was resized. A crop leaves it as it is."""
    if grid.starts:
        return step
    return step * (grid.before.get("T", 1) / grid.after.get("T", 1))


def _regrid_time_origin(first: float, grid: Regrid) -> float:
    """Return the time of the first frame after the time axis was cropped or resized."""
    step = grid.old_metadata.get("time_step", 1.0)
    return float(
        first + grid.window_slice("T").start * step + (_regrid_time_step(step, grid) - step) / 2
    )


def _regrid_durations(durations: list[float], grid: Regrid) -> list[float]:
    """Resample the frames' durations to the new number of frames, keeping their sum."""
    if not grid.moves("T") or len(durations) != (old := grid.before["T"]):
        return durations
    boundaries = np.linspace(0, old, grid.after["T"] + 1)
    return np.diff(np.interp(boundaries, np.arange(old + 1), np.cumsum([0, *durations]))).tolist()


def _regrid_planes(planes: dict[str, Array], grid: Regrid) -> dict[str, Array] | None:
    """Interpolate each plane's time and stage offset, in (T, C, Z) arrays, onto the new planes.

    Return None if the new planes are tilted against the old ones, or lie on another image's grid.
    """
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
    """Convert the no-data value as the pixels are converted, including their rounding."""
    value = (stored * change.scaling[0] + change.scaling[1]) * change.gain[0] + change.offset[0]
    if change.dtype.kind in "iu":
        return float(convert(value, change.dtype))
    return float(value)


def _keep_if_unscaled(value: T, change: ValueChange) -> T | None:
    """The rule for a field about real values: it holds only with a gain of 1 and no offset."""
    return value if (change.gain == 1).all() and not change.offset.any() else None


def _always_drop(value: T, change: ValueChange) -> T | None:
    """The rule for a field about stored values: no conversion keeps it true."""
    return None


# Every field of ``Metadata`` by its key. A field enters itself when it is declared.
FIELDS: dict[str, MetadataField[Any]] = {}


@dataclass
class MetadataField(Generic[T]):
    """The declaration of a metadata key: its type, its title and the rules that keep it true.

    With no rule, the field holds only on its present grid. As an attribute of a ``Metadata``, it
    gives the key's value.
    """

    # What a warning calls the field. One with no title is only a hint for the writers, and is
    # dropped silently.
    title: str = ""
    # Whether ``info`` prints its value, and not just its title.
    shown: bool = False
    # The field is dropped, with a warning, when one of these axes changes. None means any axis, or
    # no axis if the field has a ``regrid`` rule.
    depends_on: str | None = None
    # The field is a list with an entry for each index along these axes, of which the last runs
    # fastest. With ``partial``, the list may cover only the first few.
    per: str = ""
    partial: bool = False
    # Returns the field's value on a new grid, or None to drop it with a warning.
    regrid: Callable[[T, Regrid], T | PartlyKept | None] | None = None
    # Whether it describes the grid, so that an image resampled onto a reference takes the
    # reference's value.
    describes_grid: bool = False
    # Returns the field's value after the pixels' values are converted, or None to drop it.
    revalue: Callable[[T, ValueChange], T | None] | None = None
    # Whether it describes one file, and would be wrong for a stack of files.
    describes_file: bool = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.key, FIELDS[name] = name, self

    def __get__(self, metadata: Metadata, owner: type) -> T | None:
        return None if metadata is None else metadata.get(self.key)


@dataclass
class InvariantField(MetadataField[T]):
    """A field that stays true on any grid."""

    depends_on: str | None = ""


class Metadata(dict[str, Any]):
    """An image's metadata: a dictionary whose declared keys can also be read as attributes.

    An attribute is None where the key is absent. Any undeclared key is carried along unchanged. A
    format uses such a key, under its own name, to record how its file was stored.
    """

    format = InvariantField[str](shown=True)
    name = InvariantField[str](shown=True, describes_file=True)
    series = InvariantField[int](shown=True)
    # The name of a DICOM series or an HDF5 dataset. It is used to name outputs only on request.
    series_description = InvariantField[str](describes_file=True)
    # All of the file's series were asked for, and this is the only one. A Zarr output is then still
    # written as a collection.
    is_only_series = InvariantField[bool](describes_file=True)
    axes_guessed = InvariantField[bool](describes_file=True)
    # If the file does not establish its axes: the error message to raise unless `layout` is given.
    needs_layout = InvariantField[str]()
    # Whether the grid has changed since the image was read.
    regridded = InvariantField[bool]()
    # For the writer's warning: the titles of the fields that were dropped, and of what the file
    # holds but the reader does not take.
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
    # The file declares no labels, but it is named like a label map and its values look like one.
    looks_like_labels = InvariantField[bool](revalue=_keep_if_unscaled)
    # For a palette's codes: a picture format that has no palette should get their colours.
    prefers_colours = InvariantField[bool]()
    label_table = MetadataField[dict[str, Any]](
        "label colours and properties", regrid=_regrid_label_table, revalue=_keep_if_unscaled
    )
    lossy = InvariantField[bool]()
    # The largest value of the unsigned dtype, or of the declared bits, is white: this is a picture.
    has_white = InvariantField[bool](revalue=_always_drop)
    # DICOM's padding: the stored value that marks samples outside the scanned region, and the other
    # end of the range of such values. A filter gives them no weight; to any other step they are
    # ordinary values.
    padding = InvariantField[tuple[float, float]](revalue=_always_drop)
    palette = MetadataField[Array]("the palette", depends_on="S", revalue=_keep_if_unscaled)

    # Pictures.
    icc = MetadataField[bytes]("the ICC profile", depends_on="S")
    exif = InvariantField[bytes]("EXIF", describes_file=True)
    orientation = InvariantField[int]("the orientation tag", shown=True)
    # The EXIF orientation that has already been applied to the pixels.
    oriented = InvariantField[int](shown=True, describes_file=True)
    xmp = InvariantField[bytes]("XMP")
    # The grid that EXIF and XMP refer to, once it is no longer the image's.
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
        "the resolution", shown=True, regrid=_regrid_resolution, describes_grid=True
    )
    # A resolution with no unit, where the pixels are not square.
    aspect = MetadataField(
        "the pixels' aspect ratio", regrid=_regrid_resolution, describes_grid=True
    )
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
    # DICOM's window, as one display range. Only ``view`` uses it, and no writer stores it.
    preferred_window = MetadataField(depends_on="CS", revalue=_revalue_display_ranges)
    display_limits = MetadataField(depends_on="C", per="C", revalue=_revalue_display_ranges)
    viewer_settings = MetadataField(regrid=_regrid_viewer_settings)
    luts = MetadataField[list[Array]]("LUTs", depends_on="C", per="C")
    white_is_zero = InvariantField[bool]("the inverting LUT")
    # With ``white_is_zero``: the value that is black, if it is not the dtype's largest.
    black = InvariantField[float](revalue=_always_drop)
    plane_labels = MetadataField[list[str]](
        "slice labels", depends_on="TCZ", per="TZC", partial=True
    )
    overlays = MetadataField[dict[str, Any]]("ImageJ overlays")
    time_step = MetadataField("the time step", shown=True, regrid=_regrid_time_step)
    time_origin = MetadataField("the time of the first frame", regrid=_regrid_time_origin)
    time_unit = InvariantField[str](shown=True)
    # The axes whose spacing is a placeholder, because the file gives none.
    unknown_spacing = MetadataField(regrid=_regrid_unknown_spacing, describes_grid=True)
    calibration = InvariantField[dict[str, Any]](
        "ImageJ's calibration curve", revalue=_keep_if_unscaled
    )
    planes = MetadataField(
        "plane times and stage positions", regrid=_regrid_planes, describes_file=True
    )
    annotations = InvariantField[dict[str, Any]]("OME instrument data and annotations")
    store_attributes = MetadataField[dict[str, Any]]("the store's own attributes")
    label_images = InvariantField[list[str]]("the label images", shown=True, describes_file=True)
    # For a TIFF with an instrument maker's own fields: which kind it is.
    vendor = InvariantField[str]()
    regions = InvariantField[bool]("OME regions of interest")

    # Maps.
    nodata = InvariantField("the no-data value", shown=True, revalue=_revalue_nodata)
    geotiff = InvariantField[dict[str, Any]]("the map projection", describes_grid=True)
    gdal = InvariantField[str]("GDAL metadata", revalue=_keep_if_unscaled)
    # The suffix of the world file that gave the image its geometry.
    world_file = InvariantField[str](describes_grid=True, describes_file=True)
    camera_model = InvariantField[bool]("the RPC camera model")
    control_points = MetadataField(
        "ground control points", regrid=_regrid_control_points, describes_grid=True
    )

    # Medical volumes.
    nifti = InvariantField[dict[str, Any]](describes_file=True)
    nrrd = InvariantField[dict[str, Any]](describes_file=True)
    # NIfTI's sform and qform by name, each as its code and its affine.
    forms = MetadataField(regrid=_regrid_forms, describes_grid=True, describes_file=True)
    # NIfTI's own voxel size, where it differs from the sform's. ITK and FSL use this one.
    pixdim = MetadataField(regrid=_regrid_pixdim, describes_grid=True, describes_file=True)
    extensions = MetadataField("NIfTI extensions", regrid=_regrid_extensions)
    intent = InvariantField[dict[str, Any]]("the NIfTI intent", revalue=_keep_if_unscaled)
    encoding_axes = MetadataField(
        "the frequency, phase and slice axes", regrid=_regrid_encoding_axes
    )
    slice_timing = MetadataField("slice timing", regrid=_regrid_slice_timing)
    b_values = MetadataField[list[float]](
        "the b-values", depends_on="T", per="T", describes_file=True
    )
    # For each volume, the components of its diffusion gradient along the image's x, y and z.
    gradients = MetadataField(
        "the diffusion gradients",
        depends_on="T",
        per="T",
        regrid=_regrid_gradients,
        describes_file=True,
    )
    bids = MetadataField(
        "the BIDS fields", regrid=_regrid_bids, revalue=_revalue_bids, describes_file=True
    )
    pairs = MetadataField("NRRD key/value fields", regrid=_regrid_nrrd_pairs)
    thicknesses = MetadataField("the slice thickness", regrid=_regrid_thicknesses)
    measurement_frame = InvariantField[Array]("the measurement frame")


_DECLARATION_ORDER = {key: place for place, key in enumerate(FIELDS)}


def declared_fields(metadata: Mapping[str, Any]) -> list[tuple[MetadataField[Any], Any]]:
    """Return each declared field that is present, with its value, in the order of declaration."""
    keys = sorted(metadata.keys() & _DECLARATION_ORDER.keys(), key=_DECLARATION_ORDER.__getitem__)
    return [(FIELDS[key], metadata[key]) for key in keys]


def regrid_metadata(
    metadata: Metadata, grid: Regrid, reference: Metadata | None = None
) -> Metadata:
    """Return the metadata for a new grid: each field is updated by its rule, kept, or dropped.

    ``reference`` is the metadata of the image whose grid the new one is, if any. The fields that
    describe a grid are then taken from it.
    """
    if not grid.moves(_ALL_AXES):
        return metadata
    result, grid = Metadata(metadata, regridded=True), grid._replace(old_metadata=metadata)
    for field, value in declared_fields(metadata):
        default_axes = "" if field.regrid else _ALL_AXES
        if field.describes_grid and reference is not None:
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
    result.update(
        (field.key, value)
        for field, value in declared_fields(reference or {})
        if field.describes_grid
    )
    if "time_step" in metadata and grid.window_slice("T").start:
        result.setdefault("time_origin", _regrid_time_origin(0.0, grid))
    if "exif" in metadata or "xmp" in metadata:
        size = grid.before.get("X", 1), grid.before.get("Y", 1)
        source = metadata.source_grid or SourceGrid(size, np.eye(4))
        result["source_grid"] = source.compose(grid.index_map)
    return result


def _entries_in_window(entries: list[Any] | None, axes: str, grid: Regrid) -> list[Any] | None:
    """Select the entries of a per-index list that a crop keeps. None if an axis has grown."""
    entries = [] if entries is None else entries
    if axes == "C" and len(entries) > grid.before.get("C", 1):  # Its samples count as channels.
        axes = "CS"
    if any(grid.after.get(axis, 1) > grid.before.get(axis, 1) for axis in axes):
        return None
    lengths = [grid.before.get(axis, 1) for axis in axes]
    indices = np.arange(math.prod(lengths)).reshape(lengths)[tuple(map(grid.window_slice, axes))]
    return [entries[k] for k in indices.flat if k < len(entries)]


def drop_fields(metadata: Metadata, keys: Iterable[str]) -> Metadata:
    """Return a copy without these fields. The writer's warning will name those that were there."""
    result = Metadata(metadata)
    for key in keys:
        if key in result:
            _drop_field(result, FIELDS[key])
    return result


def revalue_metadata(metadata: Metadata, change: ValueChange) -> Metadata:
    """Return the metadata for converted values: fields that have a rule are updated or dropped."""
    result = Metadata(metadata)
    for field, value in declared_fields(metadata):
        if field.revalue:
            result[field.key] = field.revalue(value, change)
            if result[field.key] is None:
                del result[field.key]
    return result


def drop_mismatched_lists(metadata: Metadata, lengths: Lengths) -> Metadata:
    """Return a copy without the lists whose lengths do not match their axes.

    That happens when a caller picks one channel of the data, but keeps all of the metadata.
    """
    result = Metadata(metadata)
    for field, value in declared_fields(metadata):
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
    """Add a title, unless it is empty, to the list that the writer's warning is made from."""
    if dropped:
        metadata["dropped"] = [*(metadata.dropped or ()), dropped]
