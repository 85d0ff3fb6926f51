"""Reads HDF5. Each dataset of two or more axes is a series, named by its path."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.dtypes import native_dtype
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.core.units import SECONDS_PER_UNIT, unify_units
from resamp.formats.common.layout import guess_axes
from resamp.formats.common.series import SeriesInfo, choose_series_index
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.microscopy import hdf5_files, imaris, instruments

if TYPE_CHECKING:
    import h5py

# The attributes that are read, and those that only say how ilastik shows the values. Any other is
# reported as unread.
_KNOWN_ATTRIBUTES = {
    "axistags",
    "axis_units",
    "element_size_um",
    "DIMENSION_LABELS",
    "display_mode",
    "drange",
}
# How many unread attributes a warning names.
_MAX_LISTED = 5


class _DatasetArray(instruments.PlaneArray):
    """One dataset as a lazy array."""

    def __init__(self, path: str, dataset: h5py.Dataset) -> None:
        self.stored_dtype = native_dtype(dataset.dtype)
        super().__init__(path, dataset.shape, _value_type(dataset), 0)
        self.name, self.chunks = dataset.name, hdf5_files.require_readable(dataset).chunks

    def read_planes(self, targets: instruments.PlaneTargets, part: Region) -> None:
        with hdf5_files.open_file(self.path) as file:
            for _, out in targets:
                hdf5_files.require_readable(file[self.name]).read_direct(
                    out.view(self.stored_dtype), part
                )


def _bigdataviewer_setup(dataset: h5py.Dataset) -> h5py.Group | None:
    """Return the group that describes a BigDataViewer view, or None for any other dataset."""
    found = re.fullmatch(r"/t\d+(/s\d+)/\d+/cells", dataset.name)
    return dataset.file[found[1]] if found and f"{found[1]}/resolutions" in dataset.file else None


def _value_type(dataset: h5py.Dataset) -> np.dtype[Any]:
    """Return the values' dtype. BigDataViewer stores uint16 as int16, unless it says int16."""
    dtype, setup = native_dtype(dataset.dtype), _bigdataviewer_setup(dataset)
    if dtype != np.int16 or setup is None:
        return dtype
    return dtype if hdf5_files.attribute_text(setup, "dataType") == "int16" else np.dtype(np.uint16)


def open_image(path: str, options: ReadOptions) -> Raster:
    with hdf5_files.open_file(path) as file:
        hdf5_files.check_external_files(path, file, options.trust_paths)
        if imaris.FIRST_VOLUME_PATH in file:
            return imaris.open_image(path, options)
        if "minc-2.0" in file:  # Its values need a scale for each slice.
            raise ResampError(f"{path} is MINC, which is not read: convert it with mnc2nii")
        found: list[h5py.Dataset] = []
        file.visititems(lambda _, node: found.append(node) if _is_image(node) else None)
        if not found:
            raise ResampError(f"{path} is HDF5 without an image: no dataset has two or more axes")
        number = choose_series_index(path, list(map(_summarise, found)), options.series)
        image = _build_raster(_DatasetArray(path, found[number]), found[number])
        image = image.with_metadata(series_description=found[number].name[1:])
    return image.with_metadata(series=number) if len(found) > 1 else image


def _is_image(node: h5py.HLObject) -> bool:
    """Whether a node is a dataset of numbers that has two or more axes and is not empty."""
    if re.fullmatch(r"/s\d+/(resolutions|subdivisions)", node.name):  # BigDataViewer's tables
        return False
    return getattr(node, "ndim", 0) > 1 and node.size > 0 and node.dtype.kind in "biufc"


def _summarise(dataset: h5py.Dataset) -> SeriesInfo:
    axes = _named_axes(dataset) or guess_axes(dataset.shape)
    name = dataset.name
    return SeriesInfo(name[1:], dataset.shape, axes, _value_type(dataset).name, aliases=(name,))


def _axis_tags(dataset: h5py.Dataset) -> list[dict[str, Any]]:
    """Return ilastik's description of each axis, or else HDF5's own dimension labels."""
    if described := hdf5_files.attribute_text(dataset, "axistags"):
        return list(json.loads(described)["axes"])
    return [{"key": label} for label in dataset.attrs.get("DIMENSION_LABELS", ())]


def _named_axes(dataset: h5py.Dataset) -> str:
    """Return the axis letters that the dataset's attributes establish, or "" if they do not."""
    keys = [np.str_(tag["key"]).upper() for tag in _axis_tags(dataset)]
    axes = "".join(key if key in [*"XYZTC"] and keys.count(key) == 1 else "Q" for key in keys)
    if len(axes) == dataset.ndim and "X" in axes and "Y" in axes:
        return axes
    is_volume = "element_size_um" in dataset.attrs or _bigdataviewer_setup(dataset) is not None
    return "ZYX" if is_volume and dataset.ndim == 3 else ""


def _build_raster(data: _DatasetArray, dataset: h5py.Dataset) -> Raster:
    """Make a raster with the axes, the spacing and the time step from the dataset's attributes."""
    named = _named_axes(dataset)
    steps = {
        a: float(t.get("resolution", 0)) for a, t in zip(named, _axis_tags(dataset), strict=False)
    }
    units = (
        json.loads(hdf5_files.attribute_text(dataset, "axis_units") or "{}")
        if any(steps.values())
        else {}
    )
    unit, factors, unitless = unify_units([units.get(axis) for axis in "xyz"])
    spacing = {
        a: steps.get(a, 0) * k for a, k in zip("XYZ", factors, strict=True) if a not in unitless
    }
    if "element_size_um" in dataset.attrs:
        sizes = np.ravel(dataset.attrs["element_size_um"]).astype(str).astype(float)
        spacing, unit = dict(zip("XYZ", sizes[::-1].tolist(), strict=False)), "um"
    fields: dict[str, Any] = {} if named else {"axes_guessed": True}
    if (
        steps.get("T", 0) > 0
        and (time_unit := units.get("t", "").replace("sec", "s")) in SECONDS_PER_UNIT
    ):
        fields |= {"time_step": steps["T"], "time_unit": time_unit}
    if others := sorted(set(dataset.attrs) - _KNOWN_ATTRIBUTES):
        fields["unread"] = [f"the dataset's attributes ({', '.join(others[:_MAX_LISTED])})"]
    return instruments.build_raster(
        data, named or guess_axes(data.shape), spacing, unit=unit, **fields
    )


FORMAT = Format(
    "HDF5",
    lambda path, head: head.startswith(hdf5_files.MAGIC),
    open_image,
    has_series=True,
)
