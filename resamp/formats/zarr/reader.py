"""Finds the image in a Zarr store."""

import json
import os
import traceback
from typing import Any

from resamp.core.errors import ResampError, brief, warn
from resamp.core.raster import Raster
from resamp.formats.common.contract import ReadOptions
from resamp.formats.common.folders import is_url, local_path, refuse_unfinished
from resamp.formats.common.layout import guess_axes
from resamp.formats.zarr import ome
from resamp.formats.zarr.array import ZarrArray, failure, import_zarr

# More children than this are not listed in a message.
LISTED = 8


def open_image(path: str, options: ReadOptions) -> Raster:
    zarr = import_zarr()
    location = local_path(path) or path.rstrip("/")
    if not is_url(location):
        refuse_unfinished(location)
    try:
        store = _stores().read_only(location)
        if (node := _open(store)) is None:
            hint = "check the name" + ", and download any other format first" * is_url(location)
            if getattr(store, "has_refused", False):
                hint = "the server answers 403, so check the name and your access"
            raise ResampError(f"there is no Zarr array or group at {path}: {hint}")
        if not isinstance(node, zarr.Array):
            return _group_image(location, node, options.series)
        if options.series not in (None, 0, "0"):
            raise ResampError(f"`series` does not apply: {path} is a single array")
        return _level_image(location, node) or _plain_image(location, node)
    except (ResampError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            if is_url(location):  # such as a page to log in, sent for every name
                raise ResampError(f"what {path} sends is not Zarr's JSON: check it") from error
            raise failure(path, error) from error
        if isinstance(error, OSError) or _is_from_zarr(error):
            raise failure(path, error, is_damage=False) from error
        raise ResampError(
            f"the OME metadata of {path} are not understood ({brief(error)}): "
            "convert it to OME-Zarr 0.4 or 0.5"
        ) from error


def _is_from_zarr(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"].startswith("zarr.") for frame, _ in frames)


def _stores() -> Any:
    from resamp.formats.zarr import stores

    return stores


def _open(store: Any) -> Any:
    """Read-only: in any other mode, zarr makes a group out of a mistyped name."""
    zarr = import_zarr()
    try:
        return zarr.open(store=store, mode="r")
    except (FileNotFoundError, zarr.errors.NodeNotFoundError):
        return None


def _array(location: str, key: str, node: Any) -> ZarrArray:
    if node.dtype.kind not in "biufc":
        raise ResampError(f"{location} holds values of type {node.dtype}, not numbers")
    return ZarrArray(location, key, node)


def _plain_image(location: str, node: Any) -> Raster:
    data = _array(location, "", node)
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    if names and len(names) == data.ndim:
        axes = ome.letters(names, [None] * data.ndim)
        if "X" in axes and "Y" in axes:
            return Raster(data, axes)
    return Raster(data, guess_axes(data.shape), metadata={"axes_guessed": True})


def _level_image(location: str, node: Any) -> Raster | None:
    """An array that is a level of a pyramid takes its axes and geometry from the group above."""
    above, name = _stores().around(location.replace(os.sep, "/"))
    try:
        parent = _open(_stores().read_only(above))
    except Exception as error:  # What lies above the array is not ours to judge.
        if getattr(error.__cause__, "status", None) in _stores().PASSING_STATUSES:
            warn(f"{error}, so any axes and spacing that it has for {name} are missing")
        return None
    attrs = dict(parent.attrs) if parent is not None else {}
    for series, multiscale in enumerate(ome.ome_part(attrs).get("multiscales", ())):
        for level, dataset in enumerate(multiscale["datasets"]):
            if dataset["path"] == name:
                return ome.image_from(_array(location, "", node), attrs, series, level)
    return None


def _group_image(location: str, group: Any, series: int | str | None) -> Raster:
    attrs = dict(group.attrs)
    multiscales = ome.ome_part(attrs).get("multiscales")
    if not multiscales:
        names = _children(group, ome.ome_part(attrs))
        name = names[_chosen(location, names, series)]
        return open_image(_stores().inside(location, name), ReadOptions())
    names = [str(entry.get("name") or number) for number, entry in enumerate(multiscales)]
    number = _chosen(location, names, series)
    key = str(multiscales[number]["datasets"][0]["path"])
    if (node := group.get(key)) is None:
        raise failure(location, ValueError(f"its array {key} is missing"))
    image = ome.image_from(_array(location, key, node), attrs, number, 0)
    if os.path.isdir(labels := f"{location}/labels"):
        warn(
            f"the label images in {labels} are left out: give each as an input, with `mode='label'`"
        )
    return image


def _children(group: Any, attrs: Any) -> list[str]:
    """What a group that is no image holds. A web server lists nothing, so metadata come first."""
    if "plate" in attrs:
        return [well["path"] for well in attrs["plate"]["wells"]]
    if "well" in attrs:
        return [field["path"] for field in attrs["well"]["images"]]
    if "labels" in attrs:
        return list(attrs["labels"])
    names: list[str] = []
    if "bioformats2raw.layout" in attrs:
        while str(len(names)) in group:
            names.append(str(len(names)))
    return names or sorted(group.keys(), key=lambda name: (len(name), name))


def _chosen(location: str, names: list[str], series: int | str | None) -> int:
    if not names:
        raise ResampError(f"{location} is a Zarr group with no array in it")
    if series is None and len(names) == 1:
        return 0
    if str(series).isdecimal() and int(str(series)) < len(names):
        return int(str(series))
    if series in names:
        return names.index(str(series))
    listed = ", ".join(f"{number}: {name}" for number, name in enumerate(names[:LISTED]))
    more = ", ..." if len(names) > LISTED else ""
    raise ResampError(f"{location} holds {len(names)} images ({listed}{more}): pick with `series`")
