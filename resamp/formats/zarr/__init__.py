"""OME-Zarr 0.4 and 0.5, and for reading also plain Zarr arrays, local or at a URL."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from resamp.core.arguments import choice
from resamp.core.errors import ResampError
from resamp.core.filters import MODES
from resamp.core.raster import Raster
from resamp.formats.common import folders
from resamp.formats.common.base import Fitted, WriteOptions, cannot_hold
from resamp.formats.common.conversions import frameless, real_values, widened
from resamp.formats.common.layout import arranged, squeezed
from resamp.formats.zarr import ome
from resamp.formats.zarr.array import import_zarr
from resamp.formats.zarr.layout import lay_out
from resamp.formats.zarr.reader import open_image
from resamp.formats.zarr.staging import check_target
from resamp.formats.zarr.writer import Settings, write_store

__all__ = ["fit", "open_image", "save_folder"]

# The compressions of each version, the default first. In 0.4 only zstd brings a checksum.
COMPRESSIONS = {"0.5": ("lz4", "zstd"), "0.4": ("zstd",)}


def fit(image: Raster, options: WriteOptions) -> Fitted:
    import_zarr()
    if options.quality is not None:
        raise ResampError("--quality does not apply to Zarr, which is lossless: drop it")
    folders.refuse_overlap(options.path, folders.read_from(image.data))
    check_target(options.path, options.overwrite, bool(options.extra.get("resume")))
    image, scaled = real_values(image)
    image, retyped = widened(image, {"bfloat16": np.float32})
    if image.data.dtype.kind not in "biufc":
        raise cannot_hold("OME-Zarr", f"values of type {image.data.dtype}", "write .npy")
    image, renamed = _in_ome_order(frameless(image))
    _settings(image, options)
    kept = ome.KEPT | {"geometry", "origin"}
    notes = [*scaled, *retyped, *renamed]
    if (unit := image.geometry and image.geometry.unit) and unit not in ome.LENGTH_UNITS:
        notes.append(f"it has no unit {unit!r}")
    return Fitted(image, kept, notes)


def save_folder(path: str, image: Raster, options: WriteOptions) -> None:
    resume = bool(options.extra.get("resume"))
    write_store(path, image, _settings(image, options), options.overwrite, resume, options.threads)


def _settings(image: Raster, options: WriteOptions) -> Settings:
    version = choice("zarr_version", str(options.extra.get("zarr_version", "0.5")), [*COMPRESSIONS])
    offered = COMPRESSIONS[version]
    if options.compression not in (None, *offered):
        raise ResampError(
            f"OME-Zarr {version} has no --compression {options.compression}: "
            f"use {' or '.join(offered)}"
        )
    return Settings(
        lay_out(image, options.levels, options.extra.get("chunks")),
        version,
        choice("mode", options.extra.get("mode", ome.default_mode(image)), MODES),
        options.compression or offered[0],
    )


def _in_ome_order(image: Raster) -> tuple[Raster, list[str]]:
    """Time, one axis of channels, then z, y and x."""
    if "X" not in image.axes or "Y" not in image.axes:
        raise cannot_hold("OME-Zarr", f"the axes {image.axes}", "name Y and X with --layout")
    image = squeezed(image, keep="TZYX" if "S" in image.axes else "TCZYX")
    axes, notes = image.axes, []
    for spare, meaning in (("T", "time"), ("C", "channels")):
        if "Q" in axes and spare not in axes.replace("S", "C"):
            axes = axes.replace("Q", spare, 1)
            notes.append(f"an unnamed axis is stored as {meaning}")
    if "Q" in axes or ("C" in axes and "S" in axes):
        raise cannot_hold(
            "OME-Zarr", f"the axes {image.axes}", "rename them with --layout, or write .ome.tif"
        )
    return arranged(replace(image, axes=axes), "TCSZYX", squeeze=True), notes
