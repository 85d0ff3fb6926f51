"""Finds the image that the user means in a Zarr store, and opens it."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.levels import Level, attach_overviews
from resamp.core.raster import Raster
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.common.layout import guess_axes
from resamp.formats.common.series import SeveralSeries
from resamp.formats.contract import ReadOptions
from resamp.formats.io.folders import is_url, local_path, refuse_unfinished
from resamp.formats.zarr import groups, ome, stores
from resamp.formats.zarr.array import ZarrArray, import_zarr, read_error
from resamp.formats.zarr.collection import SeveralImages, StoreImageSet, format_names

if TYPE_CHECKING:
    import zarr


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open an array, an OME-Zarr image, or the chosen member of any other group."""
    location = local_path(path) or path.rstrip("/")
    if not is_url(location):
        refuse_unfinished(location)
    with groups.translate_errors(path):
        store = stores.open_read_only(location)
        if (node := groups.open_node(store)) is None:
            hint = "check the name"
            if is_url(location):
                hint += ", and download any other format first"
            if getattr(store, "was_forbidden", False):
                hint = "the server answers 403, so check the name and your access"
            raise ResampError(f"there is no Zarr array or group at {path}: {hint}")
        if isinstance(node, import_zarr().Array):
            if options.series not in (None, 0, "0"):
                raise ResampError(f"`series` does not apply: {path} is a single array")
            return _open_level_array(location, node) or _open_plain_array(location, node)
        if ome.ome_attributes(node.attrs).get("multiscales"):
            return _open_multiscale(location, node, options.series)
        name = _choose_member(location, node, options.series)
        is_container = options.series is None and bool(
            groups.member_paths(location, dict(node.attrs))
        )
    image = open_image(stores.join_location(location, name), ReadOptions())
    # A container with one image opens as that image. A new store then gets the same structure.
    image.metadata.pop("collection", None)
    return image.with_metadata(collection=location) if is_container else image


def _wrap_array(location: str, key: str, node: Any) -> ZarrArray:
    """Wrap zarr's array as a lazy array, unless it holds something other than numbers."""
    if node.dtype.kind not in "biufc":
        raise ResampError(f"{location} holds values of type {node.dtype}, not numbers")
    return ZarrArray(location, key, node)


def _open_plain_array(location: str, node: Any) -> Raster:
    """Open an array without OME metadata. Its dimension names give the axes, or else a guess."""
    data = _wrap_array(location, "", node)
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    if names and len(names) == data.ndim:
        axes = ome.axis_letters(names, [None] * data.ndim)
        if "X" in axes and "Y" in axes:
            return Raster(data, axes)
    return Raster(data, guess_axes(data.shape), metadata={"axes_guessed": True})


def _open_level_array(location: str, node: zarr.Array[Any]) -> Raster | None:
    """Open an array that is a level of a pyramid, with the axes and geometry from its group.

    Return None if the group above it does not list it as a level.
    """
    parent, name = stores.split_location(location.replace(os.sep, "/"))
    try:
        attrs = groups.attributes_at(parent) or {}
    # A parent that cannot be read is no fault of the array's, unless the fault may pass.
    except Exception as error:
        if getattr(error.__cause__, "status", None) in stores.TRANSIENT_STATUSES:
            raise
        return None
    for series, multiscale in enumerate(ome.ome_attributes(attrs).get("multiscales", ())):
        for level, dataset in enumerate(multiscale["datasets"]):
            if dataset["path"] == name:
                return ome.build_raster(_wrap_array(location, "", node), attrs, series, level)
    return None


def _open_multiscale(location: str, group: zarr.Group, series: int | str | None) -> Raster:
    """Open the full size of one of a group's multiscale images, with its levels attached."""
    attrs = dict(group.attrs)
    if not re.match(r"0\.[0-5]\b", version := str(ome.ome_attributes(attrs).get("version", "0.4"))):
        raise ResampError(
            f"{location} is OME-Zarr {version}, and resamp reads up to 0.5: export it as 0.5"
        )
    multiscales = ome.ome_attributes(attrs)["multiscales"]
    names = [str(entry.get("name") or number) for number, entry in enumerate(multiscales)]
    number = _choose_index(location, names, series)
    key = str(multiscales[number]["datasets"][0]["path"])
    if (node := group.get(key)) is None:
        raise read_error(location, ValueError(f"its array {key} is missing"))
    image = ome.build_raster(_wrap_array(location, key, node), attrs, number, 0)
    try:
        if labels := groups.label_names(location):
            image = image.with_metadata(
                label_images=labels, zarr={"group": location, "series": number}
            )
    except Exception:  # The image is of use without them.
        image = with_unread_note(image, "any label images, whose list cannot be read")
    levels = [str(dataset.get("path")) for each in multiscales for dataset in each["datasets"]]
    for name in groups.unlisted_nodes(location, [*levels, "labels"]):
        image = with_unread_note(image, f"the store's {name}/")
    return attach_overviews(image, _reduced_levels(location, group, multiscales[number], image))


def _reduced_levels(
    location: str, group: zarr.Group, multiscale: Mapping[str, Any], image: Raster
) -> Iterator[Level]:
    """Yield the reduced levels, up to the first that is missing or is not a spatial reduction."""
    (first, *others), rank = multiscale["datasets"], len(image.axes)
    scale, shift = ome.compose_transforms(rank, first)
    scale[scale == 0] = 1
    non_spatial = [k for k, axis in enumerate(image.axes) if axis not in "XYZ"]
    with suppress(Exception):  # The full size is of use without them.
        for dataset in others:
            data = _wrap_array(location, key := str(dataset["path"]), group[key])
            is_same = all(data.shape[k] == image.shape[k] for k in non_spatial)
            if (data.ndim, data.dtype) != (rank, image.dtype) or not (is_same and data.nbytes):
                return
            level_scale, level_shift = ome.compose_transforms(rank, dataset)
            steps = np.where(level_scale == 0, 1, level_scale / scale)
            first_centres = (level_shift - shift) / scale
            level = Level(data.shape, partial(copy.copy, data))
            if (steps != 1).any():  # Before 0.4 a level had no scale.
                level = level._replace(
                    steps=tuple(steps.tolist()), first_centres=tuple(first_centres.tolist())
                )
            yield level


def _choose_member(location: str, group: zarr.Group, series: int | str | None) -> str:
    """Choose the path to follow from a group that is not an image.

    Listing the group's folder is the last resort, since web servers cannot do that.
    """
    attrs, wanted = dict(group.attrs), str(series).strip("/")
    if not (names := groups.member_paths(location, attrs)):
        names = groups.check_inner_paths(ome.ome_attributes(attrs).get("labels", ()))
        names = names or sorted(group.keys(), key=lambda name: (len(name), name))
        return names[_choose_index(location, names, series)]
    if series is not None and wanted.isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    if wanted in names or (
        wanted.rpartition("/")[0] in names and groups.attributes_at(location, wanted)
    ):
        return wanted
    collection = StoreImageSet(location, attrs)
    if not collection.images:
        raise read_error(location, ValueError("none of the images that it lists is there"))
    if series is None and len(collection.images) + len(collection.missing) > 1:
        raise SeveralImages(collection)
    found = list(collection.images) if series is None else collection.find_by_name(str(series))
    if len(found) != 1:
        raise ResampError(
            f"{location} has {len(found) or 'no'} images named {series!r}: "
            f"give `series` one of the paths {format_names(found or list(collection.images))}"
        )
    return found[0]


def _choose_index(location: str, names: list[str], series: int | str | None) -> int:
    """Return the index of the name that ``series`` picks, by number or name, or of the only one."""
    if not names:
        raise ResampError(f"{location} is a Zarr group with no array in it")
    if series is None and len(names) == 1:
        return 0
    if str(series).isdecimal() and int(str(series)) < len(names):
        return int(str(series))
    if series in names:
        return names.index(str(series))
    numbered = format_names([f"{number}: {name}" for number, name in enumerate(names)])
    message = f"{location} holds {len(names)} images ({numbered}): pick with `series`"
    if series is not None:
        raise ResampError(message)
    error = SeveralSeries(message)
    error.keys = range(len(names))
    error.series = [{"series": number, "name": name} for number, name in enumerate(names)]
    raise error
