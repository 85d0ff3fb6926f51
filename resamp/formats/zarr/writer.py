"""Writes an OME-Zarr store, level by level and shard by shard, here or on a cluster."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.raster import Raster
from resamp.core.regions import Region, size, split, whole, within
from resamp.formats.zarr import ome
from resamp.formats.zarr.array import COMPLETE, ZarrArray, import_zarr
from resamp.formats.zarr.layout import Level, spatial_axes
from resamp.formats.zarr.shards import ShardWriter
from resamp.formats.zarr.staging import Staging, staged
from resamp.runtime.threads import default_threads
from resamp.streaming import budget, cluster
from resamp.streaming.fingerprint import fingerprint
from resamp.streaming.pyramid import halved
from resamp.streaming.stream import Stream, least_memory


@dataclass(frozen=True)
class Settings:
    levels: Sequence[Level]
    version: str
    mode: str
    compression: str

    @property
    def sharded(self) -> bool:
        return self.version != "0.4"

    @property
    def zarr_format(self) -> int:
        return 3 if self.sharded else 2


def write_store(
    out: str, image: Raster, settings: Settings, overwrite: bool, resume: bool, threads: int | None
) -> None:
    zarr = import_zarr()
    attributes = ome.attributes(image, settings.levels, settings.version, settings.mode)
    address = budget.current().scheduler
    with contextlib.ExitStack() as stack:
        client = None
        if address is not None:
            cluster.check_source(image.data)
            client = stack.enter_context(cluster.connected(address))
        job = fingerprint(image.data, attributes, settings)
        staging = stack.enter_context(staged(out, job, overwrite, resume))
        tasks, data = [], image.data
        for index, level in enumerate(settings.levels):
            write = ShardWriter(
                str(staging.path / str(index)),
                level.chunks,
                level.shard,
                settings.sharded,
                settings.compression,
                1 if client else threads or default_threads(),
            )
            stored = ZarrArray(str(staging.path), str(index), _create_array(write, image, level))
            tasks.append(LevelTask(staging, index, level, data, write))
            data = halved(stored, spatial_axes(image.axes), settings.mode, threads)
        if client is None and budget.explicit() is not None:
            # Refuse once, now, with a budget that will do for every level.
            budget.allowance(max(task.least_memory() for task in tasks))
        done, total = 0, sum(task.data.nbytes for task in tasks)
        for task in tasks:
            for number in task.run(client):
                done += size(task.level.region(number)) * image.data.dtype.itemsize
                budget.report(done, total)
        # Last of all: without it no reader takes the folder for an image.
        store = zarr.storage.LocalStore(staging.path)
        root = zarr.open_group(store, mode="a", zarr_format=settings.zarr_format)
        root.update_attributes(attributes)


@dataclass(frozen=True)
class LevelTask:
    staging: Staging
    index: int
    level: Level
    data: Array | LazyArray
    write: ShardWriter

    def least_memory(self) -> int:
        if not isinstance(self.data, LazyArray):
            return self._reserve()
        return self._reserve() + least_memory(self.data, self.level.shard, 1)

    def run(self, client: Any) -> Iterator[int]:
        """Gives each shard's number once it is stored and recorded."""
        pending = []
        for number in range(self.level.shard_count):
            if self.staging.is_finished(self.index, number, self._keys(number)):
                yield number
            else:
                pending.append(number)
        if not pending:
            return
        for number in self._here(pending) if client is None else self._there(client, pending):
            self.staging.record(self.index, number, self._keys(number))
            yield number

    def _keys(self, number: int) -> Iterator[str]:
        return self.level.keys(number, self.write.sharded)

    def _reserve(self) -> int:
        return self.write.memory(self.data.dtype.itemsize)

    def _there(self, client: Any, pending: list[int]) -> Iterator[int]:
        assert isinstance(self.data, LazyArray)
        copies = 1 + -(-self._reserve() // (math.prod(self.level.shard) * self.data.dtype.itemsize))
        recipe = cluster.Recipe(self.data, self.level.shard, self.write, copies, budget.explicit())
        return (number for number, _ in cluster.results(client, recipe, pending))

    def _here(self, pending: list[int]) -> Iterator[int]:
        if not isinstance(self.data, LazyArray):
            for number in pending:
                region = self.level.region(number)
                self.write(region, self.data[region])
                yield number
            return
        stream = Stream(self.data, self.level.shard, 1, self._reserve(), reports=False)
        for region, values in stream.blocks(self._regions(stream.block, set(pending))):
            for shard in split(region, self.level.shard):
                self.write(shard, values[within(shard, region)])
                yield self._number(shard)
            del values

    def _regions(self, block: Sequence[int], pending: set[int]) -> Iterator[Region]:
        """Neighbouring shards are computed together, as they share much of their source."""
        for region in split(whole(self.level.shape), block):
            shards = list(split(region, self.level.shard))
            wanted = [shard for shard in shards if self._number(shard) in pending]
            yield from [region] if wanted == shards else wanted

    def _number(self, shard: Region) -> int:
        index = [part.start // n for part, n in zip(shard, self.level.shard, strict=True)]
        grid = cluster.grid_shape(self.level.shape, self.level.shard)
        return int(np.ravel_multi_index(index, grid))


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
        dtype=image.data.dtype.newbyteorder("<"),
        chunks=level.chunks,
        dimension_names=ome.axis_names(image.axes) if write.sharded else None,
        attributes=COMPLETE,
        **storage,
    )
