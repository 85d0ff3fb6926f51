"""Converts between a raster's metadata and OME-Zarr's JSON attributes, versions 0.4 and 0.5."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.display import DISTINCT_COLOURS, RGB, WHITE, DisplayWindow, stated_windows
from resamp.core.dtypes import full_range
from resamp.core.raster import Geometry, Raster
from resamp.core.units import unify_units
from resamp.formats.zarr.layout import LevelLayout, StoreImage

# OME-Zarr's name for each of our units.
LENGTH_UNITS = {
    "pm": "picometer",
    "nm": "nanometer",
    "um": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
    "inch": "inch",
    "angstrom": "angstrom",
}
TIME_UNITS = {
    "fs": "femtosecond",
    "ps": "picosecond",
    "ns": "nanosecond",
    "us": "microsecond",
    "ms": "millisecond",
    "s": "second",
    "min": "minute",
    "h": "hour",
    "d": "day",
}
SHORT_TIME_UNITS = {name: short for short, name in TIME_UNITS.items()}

AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
# The metadata that OME-Zarr has no field for. They are stored under the key "resamp", which other
# readers ignore.
RESAMP_KEYS = ("alpha", "alpha_index", "color", "bits", "description")
CHANNEL_KEYS = ("channel_names", "channel_colors", "display_ranges")
# The metadata that a store always carries.
KEPT_METADATA = {
    *("name", "time_step", "time_origin", "time_unit", "labels", "label_table", "store_attributes"),
    *RESAMP_KEYS,
    *CHANNEL_KEYS,
}
# The attributes that are read here, or that only say how a store was made.
_KNOWN_ATTRIBUTES = (
    "ome",
    "multiscales",
    "omero",
    "image-label",
    "resamp",
    "bioformats2raw.layout",
)
# OME's keys in a group that is not an image.
_GROUP_KEYS = ("plate", "well", "labels", "series", "bioformats2raw.layout")
_CHANNEL_SETTINGS = ("active", "inverted", "family", "coefficient")


def axis_names(axes: str) -> list[str]:
    """Return OME's name for each axis. A pixel's samples are its channels."""
    return list(axes.replace("S", "C").lower())


def image_attributes(
    part: StoreImage, version: str, windows: Sequence[DisplayWindow | None] = (), depth: int = 0
) -> dict[str, Any]:
    """Build the attributes of an image's group.

    ``windows`` are the display windows for channels that state none. A label image lies ``depth``
    groups below its own image.
    """
    image, levels, mode, inherited = part
    multiscale: dict[str, Any] = {
        "name": str(image.metadata.get("name", "image")),
        "axes": [_axis_entry(name, image) for name in axis_names(image.axes)],
        "datasets": [_dataset_entry(index, level, image) for index, level in enumerate(levels)],
        **inherited,
    }
    if len(levels) > 1:
        multiscale["type"] = mode
        multiscale["metadata"] = {"description": "Each level is the one before it, reduced."}
    ome: dict[str, Any] = {"multiscales": [multiscale]}
    channels, chosen = _omero_channels(image, windows)
    if channels:
        ome["omero"] = {"channels": channels}
        if defaults := image.metadata.get("viewer_settings", {}).get("rdefs"):
            ome["omero"]["rdefs"] = defaults
    if image.metadata.label_table or (image.metadata.labels and image.dtype.kind in "iu"):
        ome["image-label"] = {"version": version, **image.metadata.get("label_table", {})}
        if depth:
            ome["image-label"]["source"] = {"image": "../" * depth}
    resamp_attrs = {key: image.metadata[key] for key in RESAMP_KEYS if key in image.metadata}
    if "S" in image.axes:
        resamp_attrs["samples"] = True
    if image.metadata.labels:
        resamp_attrs["labels"] = True
    if not image.geometry:
        resamp_attrs["calibrated"] = False
    if any(chosen):
        resamp_attrs["display_chosen"] = chosen
    if version == "0.4":
        multiscale["version"] = version
    else:
        ome = {"ome": {"version": version, **ome}}
    return (
        image.metadata.get("store_attributes", {})
        | ome
        | ({"resamp": resamp_attrs} if resamp_attrs else {})
    )


def convert_group_attributes(
    attrs: Mapping[str, Any], version: str, **changes: Any
) -> dict[str, Any]:
    """Convert the attributes of a group that is not an image, such as a plate, to this version.

    ``changes`` replace OME's own keys.
    """
    ome_attrs = (
        dict(attrs["ome"]) if "ome" in attrs else {k: attrs[k] for k in _GROUP_KEYS if k in attrs}
    )
    other = {key: value for key, value in attrs.items() if key not in (*ome_attrs, "ome")}
    ome_attrs = {key: value for key, value in ome_attrs.items() if key != "version"} | changes
    ome_attrs |= {
        key: ome_attrs[key] | {"version": version} for key in ("plate", "well") if key in ome_attrs
    }
    if plate := ome_attrs.get("plate"):  # Before 0.4 a well had only its path.
        rows, columns = ([each["name"] for each in plate[key]] for key in ("rows", "columns"))
        plate["wells"] = wells = list(map(dict, plate["wells"]))
        for well in (well for well in wells if "rowIndex" not in well):
            row, column = well["path"].split("/")
            well.update(rowIndex=rows.index(row), columnIndex=columns.index(column))
    return other | (
        {"ome": {"version": version, **ome_attrs}} if ome_attrs and version != "0.4" else ome_attrs
    )


def _axis_entry(name: str, image: Raster) -> dict[str, str]:
    """Build an axis's entry in "axes", with its unit if that is known."""
    unit = None
    if name == "t":
        unit = TIME_UNITS.get(image.metadata.get("time_unit", ""))
    elif image.geometry and name.upper() in image.calibrated_axes:
        unit = LENGTH_UNITS.get(image.geometry.unit or "")
    return {"name": name, "type": AXIS_TYPES.get(name, "other")} | ({"unit": unit} if unit else {})


def _dataset_entry(index: int, level: LevelLayout, image: Raster) -> dict[str, Any]:
    """Build a level's entry in "datasets": its path, scale and translation."""
    geometry = image.geometry or Geometry(np.eye(4))
    steps = dict(zip("XYZ", geometry.spacing, strict=True))
    steps["T"] = float(image.metadata.time_step or 1)
    origins = dict(zip("XYZ", geometry.origin, strict=True))
    origins["T"] = image.metadata.time_origin or 0.0
    scale, translation = [], []
    for letter, factor in zip(image.axes, level.factors, strict=True):
        step = steps.get(letter, 1.0)
        scale.append(step * factor)
        # A coarse pixel's centre is in the middle of the fine ones that it covers.
        translation.append(origins.get(letter, 0.0) + step * (factor - 1) / 2)
    transforms = [
        {"type": "scale", "scale": scale},
        {"type": "translation", "translation": translation},
    ]
    return {"path": str(index), "coordinateTransformations": transforms}


def lacks_windows(image: Raster) -> bool:
    """Whether the image holds intensities, and a channel of it has no display window yet."""
    metadata = image.metadata
    is_shown = not (metadata.labels or metadata.label_table or metadata.display_limits)
    return is_shown and image.dtype.kind in "iuf" and None in stated_windows(image)


def _omero_channels(
    image: Raster, windows: Sequence[DisplayWindow | None]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Build the "omero" entry of each channel, and a record of what we chose for each.

    ``windows`` are for the channels that state none. The record lets a reader tell our choice of
    window and colour from the image's own.
    """
    names, colors, ranges = (list(image.metadata.get(key) or ()) for key in CHANNEL_KEYS)
    count = image.length("C") * image.length("S")
    if "S" in image.axes and count in (3, 4) and image.metadata.get("color", "rgb") == "rgb":
        colors = colors if len(colors) == count else [*RGB, WHITE][:count]
    viewer, limits = image.metadata.viewer_settings or {}, image.metadata.display_limits or []
    has_no_settings = not (names or colors or ranges or viewer or limits)
    if has_no_settings and not any(windows):
        return [], []
    settings, channels, chosen = viewer.get("channels", []), [], []
    for k, given in enumerate(stated_windows(image)):
        low, high = map(float, full_range(image.dtype))
        found = windows[k] if windows and not given else None
        start, end = map(float, given or found or (low, high))
        color = colors[k] if k < len(colors) and colors[k] else WHITE
        low, high = sorted(limits[k]) if k < len(limits) else (low, high)
        window = {"min": min(low, start), "max": max(high, end), "start": start, "end": end}
        our_choice: dict[str, Any] = {"window": window} if found else {}
        if has_no_settings and "C" in image.axes and count > 1:
            our_choice["color"] = _hex_colour(DISTINCT_COLOURS[k % len(DISTINCT_COLOURS)])
        channel = {
            "color": _hex_colour(color),
            "window": window,
            "active": True,
            **(settings[k] if len(settings) == count else {}),
            **our_choice,
        }
        channels.append(channel | ({"label": str(names[k])} if k < len(names) and names[k] else {}))
        chosen.append(our_choice)
    return channels, chosen


def _hex_colour(color: Sequence[int]) -> str:
    return "".join(f"{int(part):02X}" for part in color[:3])


def ome_attributes(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the mapping that holds OME's keys. Version 0.5 has them under "ome"."""
    return attrs["ome"] if isinstance(attrs.get("ome"), Mapping) else attrs


def axis_letters(names: Sequence[Any], types: Sequence[Any]) -> str:
    """Return our letter for each axis, by its name if that is a usual one, and else by its type."""
    known = {"time": "T", "channel": "C", "channels": "C", "ch": "C"} | {
        k: k.upper() for k in "tczyx"
    }
    found = [
        known.get(str(name).lower()) or known.get(str(kind), "")
        for name, kind in zip(names, types, strict=True)
    ]
    spare = [letter for letter in "ZYX" if letter not in found]
    for k in reversed(range(len(found))):
        if not found[k] or found[k] in found[:k]:
            found[k] = spare.pop() if types[k] == "space" and spare else "Q"
    return "".join(found)


def build_raster(data: LazyArray, attrs: Mapping[str, Any], series: int, level: int) -> Raster:
    """Make a raster of one level of one of a group's multiscales.

    Faulty JSON raises whatever Python raises, which the caller turns into a message.
    """
    ome, resamp_attrs = ome_attributes(attrs), attrs.get("resamp", {})
    multiscale = ome["multiscales"][series]
    # Before 0.4 an axis was just a name, and before 0.3 there were always these five.
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    if len(axes) != data.ndim:
        raise ValueError(f"it names {len(axes)} axes for an array that has {data.ndim}")
    names = axis_letters([axis["name"] for axis in axes], [axis.get("type") for axis in axes])
    units = {
        letter: SHORT_TIME_UNITS.get(axis["unit"], str(axis["unit"]))
        for letter, axis in zip(names, axes, strict=True)
        if axis.get("unit")
    }
    scale, shift = compose_transforms(data.ndim, multiscale["datasets"][level], multiscale)
    metadata = {key: resamp_attrs[key] for key in RESAMP_KEYS if key in resamp_attrs}
    if resamp_attrs.get("samples"):
        names = names.replace("C", "S")
    else:
        count = data.shape[names.index("C")] if "C" in names else 1
        metadata |= _channel_metadata(ome.get("omero") or {}, resamp_attrs, count, data.dtype)
    if multiscale.get("name") not in (None, "", "image"):
        metadata["name"] = str(multiscale["name"])
    if "image-label" in ome or resamp_attrs.get("labels"):
        metadata["labels"] = True
    table = ome.get("image-label") or {}
    if table := {key: table[key] for key in ("colors", "properties") if table.get(key)}:
        metadata["label_table"] = table
    if other := {k: v for k, v in attrs.items() if k not in _KNOWN_ATTRIBUTES and k[:1] != "_"}:
        metadata["store_attributes"] = other
    if "T" in names and shift[names.index("T")]:
        metadata["time_origin"] = float(shift[names.index("T")])
    if "T" in names and ("T" in units or scale[names.index("T")] != 1):
        metadata["time_step"] = float(scale[names.index("T")])
        metadata |= {"time_unit": units["T"]} if "T" in units else {}
    calibrated = resamp_attrs.get("calibrated", True) or level > 0
    geometry = _read_geometry(names, units, scale, shift, metadata) if calibrated else None
    return Raster(data, names, geometry, metadata)


def compose_transforms(rank: int, *owners: Mapping[str, Any]) -> tuple[Array, Array]:
    """Compose the transforms of a dataset, and then of its multiscale, into a scale and a shift."""
    scale, shift = np.ones(rank), np.zeros(rank)
    for owner in owners:
        for transform in owner.get("coordinateTransformations") or ():
            kind = transform["type"]
            if kind == "identity":
                continue
            if kind not in ("scale", "translation") or kind not in transform:
                raise ValueError(f"its {kind} transform is not a list of scales or translations")
            numbers = np.array(transform[kind], float)
            if numbers.shape != (rank,) or not np.isfinite(numbers).all():
                raise ValueError(f"its {kind} is not {rank} numbers")
            if kind == "scale":
                scale, shift = scale * numbers, shift * numbers
            else:
                shift = shift + numbers
    return scale, shift


def _read_geometry(
    names: str, units: Mapping[str, str], scale: Array, shift: Array, metadata: dict[str, Any]
) -> Geometry:
    """Build the geometry, and note in ``metadata`` the axes whose spacing or unit is unknown."""
    affine, (unit, factors, unitless) = np.eye(4), unify_units(list(map(units.get, "XYZ")))
    for row, letter in enumerate("XYZ"):
        if letter in names:
            affine[row, row] = scale[names.index(letter)] * factors[row] or 1.0
            affine[row, 3] = shift[names.index(letter)] * factors[row]
    if unitless:
        metadata["unknown_spacing"] = unitless
    if unread_units := [f"the unit of {a.lower()} ({units[a]})" for a in unitless if a in units]:
        metadata["unread"] = unread_units
    return Geometry(affine, unit)


def _channel_metadata(
    omero: Mapping[str, Any], resamp_attrs: Mapping[str, Any], count: int, dtype: np.dtype[Any]
) -> dict[str, Any]:
    """Read the channels' names, colours and windows, leaving out what is only a default."""
    channels = omero.get("channels") or []
    if len(channels) != count:
        return {}
    # A window or a colour that we chose is no fact of the image. It is ignored here, so that it is
    # chosen anew, and no writer warns of losing it.
    if len(chosen := resamp_attrs.get("display_chosen", ())) == count:
        channels = [
            {key: value for key, value in channel.items() if ours.get(key) != value}
            for channel, ours in zip(channels, chosen, strict=True)
        ]
    metadata: dict[str, Any] = {}
    if any(channel.get("label") for channel in channels):
        metadata["channel_names"] = [str(channel.get("label") or "") for channel in channels]
    colors = [re.fullmatch("#?([0-9a-fA-F]{6})", str(c.get("color"))) for c in channels]
    rgb = [tuple(bytes.fromhex(color[1])) if color else WHITE for color in colors]
    if set(rgb) != {WHITE}:
        metadata["channel_colors"] = rgb
    low, high = map(float, full_range(dtype))
    windows = [channel.get("window") or {} for channel in channels]
    ranges = [(float(w.get("start", low)), float(w.get("end", high))) for w in windows]
    if set(ranges) != {(low, high)}:
        metadata["display_ranges"] = ranges
    limits = [(float(w.get("min", low)), float(w.get("max", high))) for w in windows]
    if limits != [(min(low, start), max(high, end)) for start, end in ranges]:
        metadata["display_limits"] = limits
    settings = [{key: c[key] for key in _CHANNEL_SETTINGS if key in c} for c in channels]
    if omero.get("rdefs") or any(each != {"active": True} and each for each in settings):
        metadata["viewer_settings"] = {
            "channels": settings,
            "rdefs": dict(omero.get("rdefs") or {}),
        }
    return metadata
