"""Label images: puts them on their image's grid and levels, and adds them to its list."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import array_text
from resamp.core.errors import ResampError
from resamp.core.levels import open_overview, stored_levels
from resamp.core.raster import Geometry, Raster
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.common.conversions import geometry_in_unit
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import ReadOptions, WriteOptions
from resamp.formats.io.locks import lock_folder
from resamp.formats.zarr import groups, ome, reader, stores
from resamp.formats.zarr.array import import_zarr
from resamp.formats.zarr.layout import StoreImage, plan_levels_on_grids
from resamp.options.sides import AxisValues
from resamp.pipeline import palettes
from resamp.plans import views
from resamp.plans.picking import gather_by_indices

# The metadata that a label image takes from its image, along with the geometry.
_GRID_KEYS = ("time_step", "time_origin", "time_unit", "unknown_spacing")
# Subtracted from an index before it is rounded up: a little over a half, so that a tie goes down.
_ROUNDING_OFFSET = 0.500001


def open_on_image_grid(image: Raster, name: str) -> tuple[Raster, dict[str, int]]:
    """Open a label image of a freshly opened image, in exactly that image's shape and geometry.

    Labels that have no time or channel axis, or one of length 1, are repeated along it. The second
    result has, for each such axis, 0 if the labels lacked it and 1 if they had it.
    """
    source = image.metadata["zarr"]
    full = reader.open_image(source["group"], ReadOptions(source["series"]))
    label = reader.open_image(
        stores.join_location(source["group"], f"labels/{name}"), ReadOptions(0)
    )
    image_level = next((each for each in _all_levels(full) if each.shape == image.shape), None)
    axes, label_axes = full.axes.replace("S", "C"), label.axes
    if image_level is None or len(set(axes)) < len(axes) or not set("YX") <= set(label_axes):
        raise ResampError(f"{array_text(label)} does not suit the image")
    if all(label.length(axis) == full.length(axis) for axis in "YX"):
        label = replace(label, geometry=full.geometry)  # Many programs write no scale for labels.
    label_levels = _all_levels(label)
    large_enough = [each for each in label_levels if each.length("X") >= image_level.length("X")]
    label = arrange_axes(large_enough[-1] if large_enough else label, axes)
    index_tables, repeated, letters = [], {}, image.axes.replace("S", "C")
    for axis, letter, label_length, length in zip(
        axes, letters, label.shape, image.shape, strict=True
    ):
        if label_length == 1 and letter not in "XYZ":
            repeated[letter] = int(axis in label_axes)
        if label_length == length:
            index_tables.append(np.arange(label_length))
        elif label_length == 1:
            index_tables.append(np.zeros(length, int))
        elif axis in "XYZ":
            index_tables.append(_nearest_indices(label, image_level, axis))
        else:
            raise ResampError(f"{array_text(label)} does not suit the image")
    label = replace(label, data=gather_by_indices(label.data, index_tables), axes=letters)
    return _with_geometry_of(image, label), repeated


def drop_repeats(label: Raster, repeated: Mapping[str, int]) -> Raster:
    """Undo the repetition of ``open_on_image_grid``, given its record of the repeated axes."""
    index_tables = [np.arange(1 if axis in repeated else n) for axis, n in label.lengths.items()]
    kept = "".join(axis for axis in label.axes if repeated.get(axis, 1))
    return squeeze_axes(replace(label, data=gather_by_indices(label.data, index_tables)), keep=kept)


def _all_levels(image: Raster) -> list[Raster]:
    """List the image at each level of its pyramid, the full size first, each with a geometry."""
    plain = replace(image, geometry=image.geometry or Geometry(np.eye(4)))
    return [plain, *(open_overview(plain, level) for level in stored_levels(image))]


def _nearest_indices(label: Raster, image: Raster, axis: str) -> Array:
    """Return the label's nearest index for each of the image's along an axis, or -1 outside it.

    They are matched by their positions in the world.
    """
    label_geometry, image_geometry = (
        each.geometry or Geometry(np.eye(4)) for each in (label, image)
    )
    if label_geometry.unit in METRES_PER_UNIT and image_geometry.unit in METRES_PER_UNIT:
        label_geometry = geometry_in_unit(label_geometry, image_geometry.unit or "")
    row = "XYZ".index(axis)
    step, first = (np.linalg.inv(label_geometry.affine) @ image_geometry.affine)[row, [row, 3]]
    # A tie goes down: labels of half the size often have no offset, and mean pairs of pixels.
    indices = np.ceil(first + step * np.arange(image.length(axis)) - _ROUNDING_OFFSET).astype(int)
    # A coarse level's first and last pixels may end a little short of the image's.
    length = label.length(axis)
    return np.where((indices >= -1) & (indices <= length), indices.clip(0, length - 1), -1)


def _with_geometry_of(image: Raster, label: Raster) -> Raster:
    """Give the label image this image's geometry and timing, and mark it as labels."""
    metadata = {key: value for key, value in label.metadata.items() if key not in _GRID_KEYS}
    metadata |= {key: image.metadata[key] for key in _GRID_KEYS if key in image.metadata}
    return Raster(label.data, label.axes, image.geometry, metadata | {"labels": True})


def lay_out_like_image(label: Raster, image: StoreImage) -> StoreImage:
    """Lay out a label image that went through its image's steps, with that image's levels."""
    axes = image.image.axes.replace("S", "C")
    label = arrange_axes(label, axes, squeeze=True)
    label_axes = list(map(axes.index, label.axes))
    _check_lengths(label, image.image)

    def on_label_axes(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[k] for k in label_axes)

    grids = [
        (tuple(map(min, on_label_axes(level.shape), label.shape)), on_label_axes(level.factors))
        for level in image.levels
    ]
    levels = plan_levels_on_grids(
        label, grids, AxisValues(listed=on_label_axes(image.levels[0].chunks))
    )
    return StoreImage(_with_geometry_of(image.image, label), levels, "label")


def _check_lengths(label: Raster, image: Raster) -> None:
    """Refuse labels whose shape does not match the image's.

    A length may also be 1, except along x and y: the labels then hold for all of that axis.
    """
    lengths = {axis.replace("S", "C"): length for axis, length in image.lengths.items()}
    for axis, label_length in zip(label.axes, label.shape, strict=True):
        if label_length != lengths.get(axis, 1) and (label_length != 1 or axis in "YX"):
            raise ResampError(
                f"{array_text(label)} does not lie on the image's {array_text(image)}"
            )


def lay_out_for_stored_image(
    label: Raster, parent_image: str, options: WriteOptions
) -> tuple[StoreImage, str]:
    """Lay out labels that are to be added to a stored image, with that image's levels.

    Also return that image's OME-Zarr version, which the labels must share.
    """
    with groups.translate_errors(parent_image):
        attrs = ome.ome_attributes(groups.attributes_at(parent_image) or {})
        if not attrs.get("multiscales"):
            raise ResampError(
                f"there is no OME-Zarr image at {parent_image} to add labels to: check the name; "
                "in a plate or a collection, add them to one of its images"
            )
        image, multiscale = reader.open_image(parent_image, ReadOptions(0)), attrs["multiscales"][0]
        version = str(attrs.get("version") or multiscale.get("version") or "0.4")
        groups.label_names(parent_image)  # A list that cannot be read is not written over.
        datasets, smaller = multiscale["datasets"], stored_levels(image)
        if version not in ("0.4", "0.5") or len(datasets) != len(smaller) + 1:
            raise ResampError(
                f"{parent_image} is not OME-Zarr 0.4 or 0.5 with all its levels: convert it first"
            )
        placement = {
            key: multiscale[key]
            for key in ("axes", "coordinateTransformations")
            if key in multiscale
        }
        placement["datasets"] = [
            {"path": str(k), "coordinateTransformations": dataset["coordinateTransformations"]}
            for k, dataset in enumerate(datasets)
        ]
    for name, required in {
        "levels": len(datasets),
        "pyramid": None,
        "zarr_version": version,
    }.items():
        if str(getattr(options, name)) not in ("None", str(required)):
            raise ResampError(
                f"`{name}` does not apply: labels take the levels and form of {parent_image}"
            )
    label = _with_geometry_of(image, _with_axes_of(image, _as_labels(label), parent_image))
    label = label.with_metadata(name=os.path.basename(os.path.abspath(options.path)))
    grids = [(tuple(map(min, level.shape, label.shape)), level.steps) for level in smaller]
    grids.insert(0, (label.shape, (1,) * len(label.shape)))
    mode = "nearest" if options.mode == "nearest" else "label"
    return StoreImage(
        label, plan_levels_on_grids(label, grids, options.chunks), mode, placement
    ), version


def _as_labels(image: Raster) -> Raster:
    """Convert to integer labels, with any palette as their colours, and no display settings."""
    image = palettes.as_codes(image)
    if image.dtype.kind == "b":
        image = image.with_data(views.map_values(image.data, np.asarray, np.uint8))
    if image.dtype.kind not in "iu" or image.scaling != (1, 0):
        kind = image.dtype if image.scaling == (1, 0) else "scaled values"
        raise ResampError(f"labels must be whole numbers, not {kind}: add `dtype='uint32'`")
    unused = (*ome.CHANNEL_KEYS, "display_limits", "viewer_settings", "palette", "resolution")
    metadata = {key: value for key, value in image.metadata.items() if key not in unused}
    if palettes.has_codes(image) and "label_table" not in metadata:
        colors = [[*rgba, 255][:4] for rgba in image.metadata["palette"].tolist()]
        rows = [{"label-value": k, "rgba": rgba} for k, rgba in enumerate(colors) if k]
        metadata["label_table"] = {"colors": rows}
    return Raster(image.data, image.axes, image.geometry, metadata)


def _with_axes_of(image: Raster, label: Raster, parent_image: str) -> Raster:
    """Give the labels the image's axes, or raise an error if their lengths do not match."""
    axes, label = image.axes.replace("S", "C"), squeeze_axes(label)
    # Axes without a meaning are matched with the image's last ones that are longer than 1.
    if label.metadata.axes_guessed or "Q" in label.axes:
        candidates = [
            axis for axis in axes if axis in "YX" or (image.length(axis) > 1 and axis != "C")
        ]
        if len(candidates) >= len(label.axes):
            label = replace(label, axes="".join(candidates[-len(label.axes) :]))
    try:
        _check_lengths(label, image)
    except ResampError as error:
        size = "x".join(str(image.length(axis)) for axis in "XYZ" if axis in axes)
        raise ResampError(
            f"{error} in {parent_image}: name its axes with `layout`, "
            f"or resize it to `size={size!r}`"
        ) from None
    label = arrange_axes(label, axes, squeeze=True)
    return replace(label, data=views.reshape(label.data, list(map(label.length, axes))), axes=axes)


def register(parent_image: str, name: str, version: str) -> None:
    """Add a finished label image to its image's list. zarr replaces each file atomically."""
    zarr, folder = import_zarr(), os.path.join(parent_image, "labels")
    store, zarr_format = zarr.storage.LocalStore(folder), 2 if version == "0.4" else 3
    with lock_folder(folder):  # Other jobs may be adding labels to the same image.
        old = groups.attributes_at(folder)
        names = list(dict.fromkeys([*ome.ome_attributes(old or {}).get("labels", ()), name]))
        attrs = ome.convert_group_attributes(old or {}, version, labels=names)
        if old is None:
            zarr.create_group(store, zarr_format=zarr_format, attributes=attrs)
        else:
            zarr.open_group(store, mode="r+", zarr_format=zarr_format).update_attributes(attrs)
        _reconsolidate(folder)


def _reconsolidate(folder: str) -> None:
    """Refresh the consolidated metadata of this group and of each group above it.

    A group that keeps a copy of all the metadata below it would otherwise hide the new labels.
    """
    zarr = import_zarr()
    while (group := groups.open_node(stores.open_read_only(folder))) is not None:
        if getattr(group.metadata, "consolidated_metadata", None) is not None:
            with warnings.catch_warnings(action="ignore"):  # Zarr 3 does not specify this yet.
                zarr.consolidate_metadata(
                    zarr.storage.LocalStore(folder), zarr_format=group.metadata.zarr_format
                )
        if folder == (folder := os.path.dirname(folder)):
            return
