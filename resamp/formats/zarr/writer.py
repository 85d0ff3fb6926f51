"""Fits an image to OME-Zarr, and makes a store for the shards of its levels."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core.arguments import choice
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.contract import Fitted, WriteOptions
from resamp.formats.common.conversions import frameless, real_values, widened
from resamp.formats.common.layout import arranged, squeezed
from resamp.formats.common.refusals import cannot_hold
from resamp.formats.zarr import ome
from resamp.formats.zarr.array import COMPLETE, ZarrArray, import_zarr
from resamp.formats.zarr.layout import Level, lay_out
from resamp.formats.zarr.shards import ShardWriter
from resamp.formats.zarr.staging import staged
from resamp.runtime.threads import default_threads
from resamp.streaming.block_stores import BlockStore, store_pyramid
from resamp.streaming.fingerprint import fingerprint

# The compressions of each version, the default first. In 0.4 only zstd brings a checksum.
COMPRESSIONS = {"0.5": ("lz4", "zstd"), "0.4": ("zstd",)}


def fit(image: Raster, options: WriteOptions) -> Fitted:
    import_zarr()
    version = choice("zarr_version", str(options.zarr_version or "0.5"), COMPRESSIONS)
    offered = COMPRESSIONS[version]
    if options.compression not in (None, *offered):
        raise ResampError(
            f"OME-Zarr {version} has no `compression={options.compression!r}`: "
            f"use {' or '.join(offered)}"
        )
    image, scaled = real_values(image)
    image, retyped = widened(image, {"bfloat16": np.float32})
    if image.dtype.kind not in "biufc":
        raise cannot_hold("OME-Zarr", f"values of type {image.dtype}", "write .npy")
    image, renamed = _in_ome_order(frameless(image))
    notes = [*scaled, *retyped, *renamed]
    if (unit := image.geometry and image.geometry.unit) and unit not in ome.LENGTH_UNITS:
        notes.append(f"it has no unit {unit!r}")
    if "T" in image.axes and (unit := image.metadata.time_unit) and unit not in ome.TIME_UNITS:
        notes.append(f"it has no unit {unit!r}")
    levels = lay_out(image, options.levels, options.chunks, options.pyramid)
    storage = {
        "levels": [list(level.shape) for level in levels],
        "chunks": list(levels[0].chunks),
        "shard": list(levels[0].shard),
        "tasks": sum(level.shard_count for level in levels),
    }
    layout = levels, version, options.compression or offered[0]
    return Fitted(image, ome.KEPT | {"geometry", "origin"}, notes, storage, layout)


def _in_ome_order(image: Raster) -> tuple[Raster, list[str]]:
    """Time, one axis of channels, then z, y and x."""
    if "X" not in image.axes or "Y" not in image.axes:
        raise cannot_hold("OME-Zarr", f"the axes {image.axes}", "name Y and X with `layout`")
    image = squeezed(image, keep="TZYX" if "S" in image.axes else "TCZYX")
    axes, notes = image.axes, []
    for spare, meaning in (("T", "time"), ("C", "channels")):
        if "Q" in axes and spare not in axes.replace("S", "C"):
            axes = axes.replace("Q", spare, 1)
            notes.append(f"an unnamed axis is stored as {meaning}")
    if "Q" in axes or ("C" in axes and "S" in axes):
        raise cannot_hold(
            "OME-Zarr", f"the axes {image.axes}", "rename them with `layout`, or write .ome.tif"
        )
    return arranged(replace(image, axes=axes), "TCSZYX", squeeze=True), notes


def save_folder(fitted: Fitted, options: WriteOptions) -> None:
    zarr, image, (levels, version, compression) = import_zarr(), fitted.image, fitted.layout
    attributes, sharded = ome.attributes(image, levels, version, options.mode), version != "0.4"
    threads = 1 if options.scheduler else default_threads()
    with staged(options, fingerprint(image.data, attributes, fitted.layout)) as staging:

        def store(index: int, level: Level) -> BlockStore:
            folder = str(staging.path / str(index))
            write = ShardWriter(folder, level.chunks, level.shard, sharded, compression, threads)
            return BlockStore(
                ZarrArray(str(staging.path), str(index), _create_array(write, image, level)),
                level.shard,
                write,
                write.memory(image.dtype.itemsize),
                lambda number: staging.is_finished(index, number, level.keys(number, sharded)),
                lambda number: staging.record(index, number, level.keys(number, sharded)),
            )

        stores = list(itertools.starmap(store, enumerate(levels)))
        store_pyramid(image.data, stores, options.mode)
        # Last of all: without it no reader takes the folder for an image.
        root = zarr.storage.LocalStore(staging.path)
        zarr.open_group(root, mode="a", zarr_format=3 if sharded else 2).update_attributes(
            attributes
        )


def _create_array(write: ShardWriter, image: Raster, level: Level) -> Any:
    """The level's array; a resumed job finds it there."""
    zarr, storage = import_zarr(), write.storage()
    # Never the path as text: zarr would read "run::1" as a chain of URLs.
    store = zarr.storage.LocalStore(write.folder)
    if any(Path(write.folder, name).exists() for name in ("zarr.json", ".zattrs")):
        return zarr.open_array(store, mode="r", zarr_format=storage["zarr_format"])
    Path(write.folder, ".zarray").unlink(missing_ok=True)  # from a run killed before .zattrs
    return zarr.create_array(
        store,
        shape=level.shape,
        dtype=image.dtype.newbyteorder("<"),
        chunks=level.chunks,
        dimension_names=ome.axis_names(image.axes) if write.sharded else None,
        attributes=COMPLETE,
        **storage,
    )
