"""The metadata fields, each with the rule that keeps it true when the grid or the values change.

A field is taken to be untrue of a new grid, and is dropped with a warning, unless it has a rule or
is ``Lasting``. What follows from the final shape or geometry alone (EXIF sizes, GeoTIFF tags,
Slicer's extents) is lasting here: the writers work it out afresh.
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
_PAIRS_OF_SPACE = (
    r"0028\|00(10|11|30|34)|0020\|(0032|0037|1041)|0018\|(0050|0088)|ITK_original_.*"
    r"|(pix)?dim\[[123]\]|dim_info|slice_.*|srow_[xyz]|qoffset_[xyz]|quatern_[bcd]|[qs]to_xyz|qfac"
)
_PAIRS_OF_LISTS = r"DWMRI_.*|MultiVolume\..*|axis \d+ index .*|(pix)?dim\[[4-7]\]"
_MEASURE = r"(?i)area|volume|size|count|centroid|b(ounding.?)?box|perimeter|length|pixel|voxel"


class Rest(NamedTuple):
    """What a rule keeps of a field, and a name for what it drops."""

    value: Any
    dropped: str


class SourceGrid(NamedTuple):
    """A picture's stored width and height, and the 4×4 map from today's index to the stored one."""

    size: tuple[int, int]
    index_map: Array | None

    def then(self, index_map: Array | None) -> SourceGrid:
        if self.index_map is None or index_map is None:
            return SourceGrid(self.size, None)
        return SourceGrid(self.size, self.index_map @ index_map)


class Revalue(NamedTuple):
    """New values = gain × real values + offset, where real values = slope × stored + intercept.

    There is a gain and an offset for each channel, or one for all.
    """

    scaling: tuple[float, float]
    gain: Array
    offset: Array
    dtype: np.dtype[Any]


def densities(dots: tuple[float, ...], index_map: Array | None) -> tuple[float, ...]:
    """Pixels per length along the new x and y."""
    steps = np.linalg.norm(np.asarray(index_map)[:2, :2] / np.reshape(dots, (2, 1)), axis=0)
    # Zero steps arise where an axis shrinks to one sample under align_corners.
    new = (1 / step if step else n for n, step in zip(dots, steps.tolist(), strict=True))
    return tuple(float(f"{n:.15g}") for n in new)


def _resolution(dots: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return densities(dots, grid.index_map)


def _pixdim(sides: tuple[float, ...], grid: Regrid) -> tuple[float, ...]:
    return tuple(np.linalg.norm(np.diag(sides) @ np.asarray(grid.index_map)[:3, :3], axis=0))


def _unknown_spacing(axes: str, grid: Regrid) -> str:
    return grid.successors(axes) or axes


def _encoding_axes(axes: tuple[str, ...], grid: Regrid) -> tuple[str, ...] | None:
    new = tuple(axis and grid.successors(axis) for axis in axes)
    return None if any(len(axis) > 1 for axis in new) else new


def _slice_timing(timing: dict[str, Any], grid: Regrid) -> dict[str, Any] | None:
    """It holds while each new slice is one of the old, in order, along any axis, either way."""
    old = grid.source.get("encoding_axes", [""])[-1] or "Z"
    new = grid.successors(old)
    if grid.index_map is None or len(new) != 1 or grid.before.get(old) != grid.after.get(new):
        return None
    if grid.moves("T") and grid.starts is None:
        return None
    row, along = grid.index_map["XYZ".index(old)], np.eye(4)["XYZ".index(new)]
    if np.array_equal(row, along):
        return timing
    last = grid.after.get(new, 1) - 1
    if not np.array_equal(row, [*-along[:3], last]):
        return None
    # NIfTI's orders come in pairs, one rising and one falling. An end of 0 is the last slice.
    code, end = timing["slice_code"], timing["slice_end"] or last
    return timing | {
        "slice_code": code and code + (1 if code % 2 else -1),
        "slice_start": max(last - end, 0),
        "slice_end": max(last - timing["slice_start"], 0),
    }


def _gradients(gradients: list[tuple[float, ...]], grid: Regrid) -> list[tuple[float, ...]] | None:
    """They follow a permutation of the axes. A warp turns them itself, since it knows the world."""
    if (permutation := grid.permutation) is None:
        return None
    return list(map(tuple, (np.array(gradients) @ permutation + 0.0).tolist()))


def _bids(fields: dict[str, Any], grid: Regrid) -> Rest:
    kept = bids.on_new_grid(fields, grid)
    return Rest(kept, _some("the BIDS fields", [key for key in fields if key not in kept]))


def _bids_units(fields: dict[str, Any], to: Revalue) -> dict[str, Any]:
    if _of_real_values(fields, to) is None:
        return {key: value for key, value in fields.items() if key != "Units"}
    return fields


def _thicknesses(by_axis: dict[str, float], grid: Regrid) -> Rest:
    """A slice is as thick as before if it is only moved, or its axis renamed."""
    kept = {}
    for axis, value in by_axis.items():
        if grid.starts is not None or not grid.moves(axis):
            kept[axis] = value
        elif axis in "XYZ" and grid.index_map is not None:
            row = grid.index_map["XYZ".index(axis)]
            if sorted(abs(row[:3])) == [0, 0, 1] and row[3] % 1 == 0:
                kept[grid.successors(axis)] = value
    return Rest(kept, "the slice thickness" * (len(kept) < len(by_axis)))


def _extensions(extensions: list[tuple[int, bytes]], grid: Regrid) -> Rest:
    stale = {code for code, _ in extensions if grid.moves(_EXTENSION_AXES.get(code, _ALL_AXES))}
    kept = [each for each in extensions if each[0] not in stale]
    return Rest(kept, _some("NIfTI extensions with code", list(map(str, sorted(stale)))))


def _pairs(pairs: dict[str, str], grid: Regrid) -> Rest:
    patterns = [_PAIRS_OF_SPACE] * grid.moves("XYZ") + [_PAIRS_OF_LISTS] * grid.moves("TCQ")
    stale = [key for key in pairs if any(re.fullmatch(each, key) for each in patterns)]
    kept = {key: value for key, value in pairs.items() if key not in stale}
    return Rest(kept, _some("the NRRD fields", stale))


def _label_table(table: dict[str, Any], grid: Regrid) -> Rest:
    """Colours and classes stay. Measurements, such as an area in pixels, go."""
    rows = table.get("properties", ())
    numbers = {key for row in rows for key, value in row.items() if not isinstance(value, str)}
    stale = sorted(key for key in numbers if re.search(_MEASURE, key))
    kept = [{key: value for key, value in row.items() if key not in stale} for row in rows]
    return Rest(table | ({"properties": kept} if rows else {}), _some("the labels'", stale))


def _some(title: str, names: list[str]) -> str:
    listed = ", ".join(names[:3]) + ", …" * (len(names) > 3)
    return listed and f"{title} {listed}"


def _viewer_settings(settings: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """The plane that is shown first stays as far along its axis."""
    defaults = dict(settings.get("rdefs", {}))
    for axis in "ZT":
        if isinstance(plane := defaults.get(f"default{axis}"), int):
            old, new = grid.before.get(axis, 1), grid.after.get(axis, 1)
            place = plane - grid.taken(axis).start if grid.starts else (plane + 0.5) * new / old
            defaults[f"default{axis}"] = min(max(int(place), 0), new - 1)
    if grid.starts and "channels" in settings:
        return settings | {"channels": settings["channels"][grid.taken("C")], "rdefs": defaults}
    return {**({} if grid.moves("C") else settings), "rdefs": defaults}


def _forms(forms: dict[str, tuple[int, Array]], grid: Regrid) -> dict[str, tuple[int, Array]]:
    return {name: (code, affine @ grid.index_map) for name, (code, affine) in forms.items()}


def _control_points(points: Array, grid: Regrid) -> Array:
    points, inverse = np.array(points), np.linalg.pinv(np.asarray(grid.index_map))
    points[:, :2] = points[:, :2] @ inverse[:2, :2].T + inverse[:2, 3]
    return points


def _time_step(step: float, grid: Regrid) -> float:
    if grid.starts:
        return step
    return step * (grid.before.get("T", 1) / grid.after.get("T", 1))


def _time_origin(first: float, grid: Regrid) -> float:
    step = grid.source.get("time_step", 1.0)
    return float(first + grid.taken("T").start * step + (_time_step(step, grid) - step) / 2)


def _durations(durations: list[float], grid: Regrid) -> list[float]:
    if not grid.moves("T") or len(durations) != (old := grid.before["T"]):
        return durations
    moments = np.linspace(0, old, grid.after["T"] + 1)
    return np.diff(np.interp(moments, np.arange(old + 1), np.cumsum([0, *durations]))).tolist()


def _planes(planes: dict[str, Array], grid: Regrid) -> dict[str, Array] | None:
    """Each new plane's time and stage offset, interpolated between the old planes' (T, C, Z)."""
    if grid.index_map is None or grid.index_map[2, :2].any():
        return None
    lengths = [(grid.before.get(axis, 1), grid.after.get(axis, 1)) for axis in "TC"]
    positions = [(np.arange(new) + 0.5) * old / new - 0.5 for old, new in lengths]
    if grid.starts:
        positions = [np.r_[grid.taken(axis)] for axis in "TC"]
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
    gains, offsets = (np.resize(numbers, len(ranges)).tolist() for numbers in (to.gain, to.offset))
    each = zip(ranges, gains, offsets, strict=True)
    return [tuple(end * gain + offset for end in ends) for ends, gain, offset in each]


def _nodata(stored: float, to: Revalue) -> float:
    value = (stored * to.scaling[0] + to.scaling[1]) * to.gain[0] + to.offset[0]
    if to.dtype.kind in "iu":
        return float(convert(value, to.dtype))
    return float(value)


def _of_real_values(value: T, to: Revalue) -> T | None:
    return value if (to.gain == 1).all() and not to.offset.any() else None


def _of_stored_values(value: T, to: Revalue) -> T | None:
    return None


FIELDS: dict[str, Field[Any]] = {}


@dataclass
class Field(Generic[T]):
    """A key of the metadata, its type, and its rule. With no rule it holds on one grid."""

    # What a warning calls it. One with no title is only a hint for the writers.
    title: str = ""
    # Whether ``info`` prints its value, and not just its title.
    shown: bool = False
    # It is dropped, with a warning, when one of these axes changes. By default that is any
    # axis, unless it has ``regrid``.
    along: str | None = None
    # It has an entry for each step along these axes, the last of which runs fastest; with
    # ``partial``, for the first few.
    per: str = ""
    partial: bool = False
    # Its value on a new grid, or None to drop it with a warning.
    regrid: Callable[[T, Regrid], T | Rest | None] | None = None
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


@dataclass
class Lasting(Field[T]):
    """A field that is true of any grid."""

    along: str | None = ""


class Metadata(dict[str, Any]):
    """A dictionary. Its fields are also attributes, which are None where it lacks the key.

    Any other key is kept as it is: there a format puts, under its name, how its file was stored.
    """

    format = Lasting[str](shown=True)
    name = Lasting[str](shown=True, of_file=True)
    series = Lasting[int](shown=True)
    # What a DICOM series or an HDF5 dataset is called. It names outputs only on request.
    series_description = Lasting[str](of_file=True)
    # All of its file's series were asked for, and it is the only one: a store is a collection.
    is_only_series = Lasting[bool](of_file=True)
    axes_guessed = Lasting[bool](of_file=True)
    # Where the file does not establish its axes: the refusal that only `layout` averts.
    needs_layout = Lasting[str]()
    regridded = Lasting[bool]()
    # For the writer's warning: the titles of the fields that were dropped, and of what the file
    # holds but no reader takes.
    dropped = Lasting[list[str]]()
    unread = Lasting[list[str]]()
    # The keys from which private fields were removed.
    withheld = Lasting[list[str]]()

    # What the values mean.
    color = Field[str](shown=True, along="S")
    alpha = Field[str]("the mark on the alpha channel", shown=True, along="S")
    alpha_index = Field[int](along="S")
    bits = Lasting[int]("the bit depth", shown=True, revalue=_of_stored_values)
    scaling = Lasting[tuple[float, float]](shown=True, revalue=_of_stored_values)
    value_unit = Lasting[str](revalue=_of_real_values)
    labels = Lasting[bool](shown=True, revalue=_of_real_values)
    # It declares no labels, but is named like a label map and looks like one.
    looks_like_labels = Lasting[bool](revalue=_of_real_values)
    # For a palette's codes: a picture format without a palette is to get their colours.
    prefers_colours = Lasting[bool]()
    label_table = Field[dict[str, Any]](
        "label colours and properties", regrid=_label_table, revalue=_of_real_values
    )
    lossy = Lasting[bool]()
    # The top of its unsigned type, or of its declared bits, is white: it is a picture.
    has_white = Lasting[bool](revalue=_of_stored_values)
    # DICOM's stored values outside the scanned region: the one that stands for all, and the
    # other end of their range. A filter gives them no weight; to any other step they are values.
    padding = Lasting[tuple[float, float]](revalue=_of_stored_values)
    palette = Field[Array]("the palette", along="S", revalue=_of_real_values)

    # Pictures.
    icc = Field[bytes]("the ICC profile", along="S")
    exif = Lasting[bytes]("EXIF", of_file=True)
    orientation = Lasting[int]("the orientation tag", shown=True)
    oriented = Lasting[int](shown=True, of_file=True)
    xmp = Lasting[bytes]("XMP")
    # The grid that EXIF and XMP speak of, once it is no longer the image's.
    source_grid = Lasting[SourceGrid]()
    iptc = Lasting[bytes]("IPTC")
    further_pictures = Lasting[bool](
        "the JPEG's further pictures (a second view, depth or gain map)"
    )
    pfm_scale = Lasting[float]("PFM's scale factor", shown=True, revalue=_of_real_values)
    subsampling = Lasting[str]()
    jpeg_quality = Lasting[int]()
    text = Lasting[dict[str, str]]("text fields")
    gamma = Lasting[float]("gamma", shown=True)
    color_chunks = Lasting[dict[bytes, bytes]]("the colour primaries")
    resolution = Field("the resolution", shown=True, regrid=_resolution, of_grid=True)
    # A resolution with no unit, where the pixels are not square.
    aspect = Field("the pixels' aspect ratio", regrid=_resolution, of_grid=True)
    durations = Field("frame timing", per="T", regrid=_durations)
    loop = Lasting[int](shown=True)
    description = Lasting[str]("the description", shown=True)

    # Microscopy.
    channel_names = Field[list[str]]("channel names", shown=True, along="C", per="C")
    channel_colors = Field[list[tuple[int, ...]]]("channel colours", along="C", per="C")
    display_ranges = Field(
        "display ranges", shown=True, along="C", per="C", partial=True, revalue=_display_ranges
    )
    # DICOM's window, as one display range. It serves ``view``, and no writer carries it.
    preferred_window = Field(along="CS", revalue=_display_ranges)
    display_limits = Field(along="C", per="C", revalue=_display_ranges)
    viewer_settings = Field(regrid=_viewer_settings)
    luts = Field[list[Array]]("LUTs", along="C", per="C")
    white_is_zero = Lasting[bool]("the inverting LUT")
    # With that, the value that is black, where it is not the top of the type.
    black = Lasting[float](revalue=_of_stored_values)
    plane_labels = Field[list[str]]("slice labels", along="TCZ", per="TZC", partial=True)
    overlays = Field[dict[str, Any]]("ImageJ overlays")
    time_step = Field("the time step", shown=True, regrid=_time_step)
    time_origin = Field("the time of the first frame", regrid=_time_origin)
    time_unit = Lasting[str](shown=True)
    # The axes whose spacing only stands in for one that the file does not give.
    unknown_spacing = Field(regrid=_unknown_spacing, of_grid=True)
    calibration = Lasting[dict[str, Any]]("ImageJ's calibration curve", revalue=_of_real_values)
    planes = Field("plane times and stage positions", regrid=_planes, of_file=True)
    annotations = Lasting[dict[str, Any]]("OME instrument data and annotations")
    store_attributes = Field[dict[str, Any]]("the store's own attributes")
    label_images = Lasting[list[str]]("the label images", shown=True, of_file=True)
    # The kind of a TIFF that has an instrument maker's own fields.
    vendor = Lasting[str]()
    regions = Lasting[bool]("OME regions of interest")

    # Maps.
    nodata = Lasting("the no-data value", shown=True, revalue=_nodata)
    geotiff = Lasting[dict[str, Any]]("the map projection", of_grid=True)
    gdal = Lasting[str]("GDAL metadata", revalue=_of_real_values)
    # The suffix of the world file that placed it.
    world_file = Lasting[str](of_grid=True, of_file=True)
    camera_model = Lasting[bool]("the RPC camera model")
    control_points = Field("ground control points", regrid=_control_points, of_grid=True)

    # Medical volumes.
    nifti = Lasting[dict[str, Any]](of_file=True)
    nrrd = Lasting[dict[str, Any]](of_file=True)
    forms = Field(regrid=_forms, of_grid=True, of_file=True)
    # NIfTI's own voxel size, where it is not the sform's. ITK and FSL go by it.
    pixdim = Field(regrid=_pixdim, of_grid=True, of_file=True)
    extensions = Field("NIfTI extensions", regrid=_extensions)
    intent = Lasting[dict[str, Any]]("the NIfTI intent", revalue=_of_real_values)
    encoding_axes = Field("the frequency, phase and slice axes", regrid=_encoding_axes)
    slice_timing = Field("slice timing", regrid=_slice_timing)
    b_values = Field[list[float]]("the b-values", along="T", per="T", of_file=True)
    # For each volume, the parts of its diffusion gradient along the image's x, y and z.
    gradients = Field(
        "the diffusion gradients", along="T", per="T", regrid=_gradients, of_file=True
    )
    bids = Field("the BIDS fields", regrid=_bids, revalue=_bids_units, of_file=True)
    pairs = Field("NRRD key/value fields", regrid=_pairs)
    thicknesses = Field("the slice thickness", regrid=_thicknesses)
    measurement_frame = Lasting[Array]("the measurement frame")


_PLACES = {key: place for place, key in enumerate(FIELDS)}


def known(metadata: Mapping[str, Any]) -> list[tuple[Field[Any], Any]]:
    """The fields that have a rule, in the order of their declaration."""
    keys = sorted(metadata.keys() & _PLACES.keys(), key=_PLACES.__getitem__)
    return [(FIELDS[key], metadata[key]) for key in keys]


def regridded(metadata: Metadata, grid: Regrid, reference: Metadata | None = None) -> Metadata:
    if not grid.moves(_ALL_AXES):
        return metadata
    result, grid = Metadata(metadata, regridded=True), grid._replace(source=metadata)
    for rule, value in known(metadata):
        default = "" if rule.regrid else _ALL_AXES
        if rule.of_grid and reference is not None:
            del result[rule.key]
        elif grid.starts and rule.per and (picked := _picked(value, rule.per, grid)) is not None:
            result[rule.key] = picked
            if not picked:
                del result[rule.key]
        elif grid.moves(default if rule.along is None else rule.along):
            _drop(result, rule)
        elif rule.regrid:
            result[rule.key] = new = rule.regrid(value, grid)
            if new is None:
                _drop(result, rule)
            elif isinstance(new, Rest):
                result[rule.key] = new.value
                _name(result, new.dropped)
                if not new.value:
                    del result[rule.key]
    result.update((rule.key, value) for rule, value in known(reference or {}) if rule.of_grid)
    if "time_step" in metadata and grid.taken("T").start:
        result.setdefault("time_origin", _time_origin(0.0, grid))
    if "exif" in metadata or "xmp" in metadata:
        size = grid.before.get("X", 1), grid.before.get("Y", 1)
        source = metadata.source_grid or SourceGrid(size, np.eye(4))
        result["source_grid"] = source.then(grid.index_map)
    return result


def _picked(entries: list[Any] | None, axes: str, grid: Regrid) -> list[Any] | None:
    """The entries of a list that a window takes; None if it reaches beyond them."""
    entries = [] if entries is None else entries
    if axes == "C" and len(entries) > grid.before.get("C", 1):  # Its samples count as channels.
        axes = "CS"
    if any(grid.after.get(axis, 1) > grid.before.get(axis, 1) for axis in axes):
        return None
    lengths = [grid.before.get(axis, 1) for axis in axes]
    numbers = np.arange(math.prod(lengths)).reshape(lengths)[tuple(map(grid.taken, axes))]
    return [entries[k] for k in numbers.flat if k < len(entries)]


def without(metadata: Metadata, keys: Iterable[str]) -> Metadata:
    """A copy without these fields. The writer's warning names those that were there."""
    result = Metadata(metadata)
    for key in keys:
        if key in result:
            _drop(result, FIELDS[key])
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
    _name(metadata, rule.title)


def _name(metadata: Metadata, dropped: str) -> None:
    if dropped:
        metadata["dropped"] = [*(metadata.dropped or ()), dropped]
