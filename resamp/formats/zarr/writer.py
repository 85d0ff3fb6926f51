"""Adapts an image to OME-Zarr, and writes a store: the shards of each level, then the groups."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from posixpath import join
from typing import Any

import numpy as np

from resamp.core.arguments import check_choice
from resamp.core.display import DisplayWindow
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.conversions import convert_to_real_values, widen_dtype, with_lps_geometry
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.zarr import ome, parent_image_of, windows
from resamp.formats.zarr.array import ALL_CHUNKS_STORED, ZarrArray, import_zarr
from resamp.formats.zarr.layout import LevelLayout, StoreContents, StoreImage, plan_levels
from resamp.formats.zarr.shards import ShardWriter
from resamp.formats.zarr.staging import StagingFolder, stage_store
from resamp.pipeline import disk
from resamp.pipeline.block_stores import BlockStore, Pyramid, store_pyramids
from resamp.pipeline.fingerprint import fingerprint

# The compressions of each version, the default first. In 0.4 only zstd brings a checksum.
COMPRESSIONS = {"0.5": ("lz4", "zstd"), "0.4": ("zstd",)}


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Adapt an image to OME-Zarr, and plan its levels, chunks and shards.

    An output named IMAGE/labels/NAME takes the levels and the version of IMAGE.
    """
    import_zarr()
    version = check_choice("zarr_version", str(options.zarr_version or "0.5"), COMPRESSIONS)
    notes: list[str] = []
    if parent_image := parent_image_of(options.path):
        from resamp.formats.zarr import labels

        part, version = labels.lay_out_for_stored_image(image, parent_image, options)
    else:
        image, notes = _make_storable(image)
        pyramid = options.pyramid or ("iso" if image.calibrated_axes == "XYZ" else "all")
        levels = plan_levels(image, options.levels, options.chunks, pyramid)
        part = StoreImage(image, levels, options.mode)
    offered = COMPRESSIONS[version]
    if options.compression not in (None, *offered):
        raise ResampError(
            f"OME-Zarr {version} has no `compression={options.compression!r}`: "
            f"use {' or '.join(offered)}"
        )
    contents = StoreContents(
        version, options.compression or offered[0], {"": part}, {}, parent_image=parent_image
    )
    storage = {
        "levels": [list(level.shape) for level in part.levels],
        "chunks": list(part.levels[0].chunks),
        "shard": list(part.levels[0].shard),
        "tasks": contents.task_count,
    }
    return FittedImage(
        part.image, ome.KEPT_METADATA | {"geometry", "origin"}, notes, storage, contents
    )


def _make_storable(image: Raster) -> tuple[Raster, list[str]]:
    """Convert to real values in OME's order of axes, with notes on what changes or is lost."""
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, {"bfloat16": np.float32})
    if image.dtype.kind not in "biufc":
        raise cannot_hold("OME-Zarr", f"values of type {image.dtype}", "write .npy")
    image, notes = _to_ome_order(with_lps_geometry(image)), [*scaling_notes, *dtype_notes]
    if (unit := image.geometry and image.geometry.unit) and unit not in ome.LENGTH_UNITS:
        notes.append(f"it has no unit {unit!r}")
    if "T" in image.axes and (unit := image.metadata.time_unit) and unit not in ome.TIME_UNITS:
        notes.append(f"it has no unit {unit!r}")
    return image, notes


def _to_ome_order(image: Raster) -> Raster:
    """Arrange the axes as time, one axis of channels or of any other kind, and then z, y and x."""
    if len(set("XYZ") & set(image.axes)) < 2:
        raise cannot_hold("OME-Zarr", f"the axes {image.axes}", "name Y and X with `layout`")
    has_others = "S" in image.axes or "Q" in squeeze_axes(image).axes
    image = squeeze_axes(image, keep="TZYX" if has_others else "TCZYX")
    if sum(axis in "CSQ" for axis in image.axes) > 1:
        raise cannot_hold(
            "OME-Zarr",
            f"the axes {image.axes}, as it has one beside time and space",
            "name one of them T with `layout`, pick one with `crop`, or write .npy",
        )
    return arrange_axes(image, "".join(a for a in "TCSQZYX" if a in image.axes or a in "YX"))


def save_folder(fitted: FittedImage, options: WriteOptions) -> None:
    """Build the whole store in a staging folder, which then takes the output's name."""
    contents: StoreContents = fitted.layout
    parts, version = contents.parts, contents.version
    if len(parts) > 1 and not options.resume:
        total = sum(part.image.data.nbytes for part in parts.values() if part.mode != "label")
        disk.require_disk_compressed(options.path, total, options.overwrite)
    jobs = {
        path: (part.image.data, part.levels, ome.image_attributes(part, version))
        for path, part in parts.items()
    }
    job = fingerprint(contents._replace(parts=jobs))  # type: ignore[arg-type]
    paths = contents.paths

    def register() -> None:
        if contents.parent_image:
            from resamp.formats.zarr import labels

            labels.register(
                contents.parent_image, Path(os.path.abspath(options.path)).name, version
            )

    with stage_store(options, job, paths, register) as staging:
        array_numbers, stored = itertools.count(), {}
        for path, part in parts.items():
            stored[path] = [
                _create_level(staging, contents, path, k, next(array_numbers))
                for k in range(len(part.levels))
            ]
        store_pyramids([Pyramid(p.image.data, stored[path], p.mode) for path, p in parts.items()])
        windows_by_path = _choose_display_windows(contents, stored)
        # The root is last of all: without it no reader takes the folder for an image.
        for path in sorted(paths, reverse=True):
            attrs = contents.groups.get(path, {})
            if path in parts:
                depth = 2 if contents.parent_image else _depth_below_image(path, parts)
                attrs = ome.image_attributes(
                    parts[path], version, windows_by_path.get(path, ()), depth
                )
            _write_group(staging.path / path, attrs, version)
        for path, content in contents.files.items():
            (staging.path / path).parent.mkdir(exist_ok=True)
            (staging.path / path).write_bytes(content)


def _depth_below_image(path: str, parts: Collection[str]) -> int:
    """Count how many groups a label image lies below its image, or return 0 if it has none."""
    names = path.split("/")
    return next(
        (len(names) - k for k in range(len(names)) if path and "/".join(names[:k]) in parts), 0
    )


def _create_level(
    staging: StagingFolder, contents: StoreContents, path: str, level_index: int, array_number: int
) -> BlockStore:
    """Create the array for one level of the image at this path, and return the way to fill it.

    The journal knows the array by ``array_number``.
    """
    part = contents.parts[path]
    key = join(path, str(level_index))
    sharded = contents.version != "0.4"
    level, folder = part.levels[level_index], str(staging.path / key)
    write = ShardWriter(folder, level.chunks, level.shard, sharded, contents.compression)

    def files(number: int) -> Iterator[str]:
        return (f"{key}/{name}" for name in level.keys(number, sharded))

    return BlockStore(
        ZarrArray(str(staging.path), key, _create_array(write, part, level)),
        level.factors,
        level.shard,
        write,
        write.bytes_per_thread(part.image.dtype.itemsize),
        lambda number: staging.is_finished(array_number, number, files(number)),
        lambda number: staging.record(array_number, number, files(number)),
    )


def _choose_display_windows(
    contents: StoreContents, stored: dict[str, list[BlockStore]]
) -> dict[str, list[DisplayWindow | None]]:
    """Choose display windows for the images that have none, by their paths.

    The fields of a plate share theirs, so that wells can be compared.
    """
    paths_by_group = defaultdict(list)
    for path, (image, *_) in contents.parts.items():
        if ome.lacks_windows(image):
            channels = image.axes, image.length("C"), image.length("S"), image.dtype
            key = (channels, str(image.metadata.channel_names)) if contents.is_plate else path
            paths_by_group[key].append(path)
    windows_by_path: dict[str, list[DisplayWindow | None]] = {}
    for paths in paths_by_group.values():
        pyramids = [[store.stored for store in stored[path]] for path in paths]
        windows_by_path |= dict.fromkeys(
            paths, windows.choose_windows(contents.parts[paths[0]].image, pyramids)
        )
    return windows_by_path


def _write_group(folder: Path, attrs: dict[str, Any], version: str) -> None:
    zarr, zarr_format, files = import_zarr(), 2 if version == "0.4" else 3, dict[str, Any]()
    zarr.create_group(zarr.storage.MemoryStore(files), zarr_format=zarr_format, attributes=attrs)
    _write_metadata(folder, files)


def _create_array(write: ShardWriter, part: StoreImage, level: LevelLayout) -> Any:
    """Write the metadata of one level's array, and return zarr's object for it."""
    zarr, files = import_zarr(), dict[str, Any]()
    names = [axis["name"] for axis in part.inherited_multiscale.get("axes", ())]
    array = zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=level.shape,
        # By name, since zarr knows only one of two C types of the same size, such as int and long.
        dtype=np.dtype(part.image.dtype.name).newbyteorder("<"),
        chunks=level.chunks,
        dimension_names=(names or ome.axis_names(part.image.axes)) if write.sharded else None,
        attributes=ALL_CHUNKS_STORED,
        **write.array_arguments(),
    )
    _write_metadata(Path(write.folder), files)
    return array


def _write_metadata(folder: Path, files: dict[str, Any]) -> None:
    """Write the metadata files that zarr has made in memory.

    zarr itself would write them on a thread of its own, which Ctrl-C does not stop.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.to_bytes())
