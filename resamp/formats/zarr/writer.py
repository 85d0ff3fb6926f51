"""Writes an OME-Zarr store, level by level and shard by shard, here or on a cluster."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resamp.arrays import Array, LazyArray
from resamp.formats.zarr import ome
from resamp.formats.zarr.array import COMPLETE, ZarrArray, import_zarr
from resamp.formats.zarr.layout import Level, spatial_axes
from resamp.formats.zarr.staging import Staging, staged
from resamp.image import Image
from resamp.regions import Region, split, whole, within
from resamp.tiles import budget, cluster
from resamp.tiles.chain import size
from resamp.tiles.fingerprint import fingerprint
from resamp.tiles.pyramid import halved
from resamp.tiles.stream import Stream, least_memory

# Beside a shard, zarr holds its encoded chunks, and their concatenation.
ENCODING_COPIES = 2
# It also copies each of the chunks that it is encoding, to pad it and to make it contiguous.
CHUNKS_AT_ONCE = 10

BLOSC_LEVELS = {"lz4": 5, "zstd": 1}
ZSTD = {"id": "zstd", "level": 1}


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


@dataclass(frozen=True)
class ShardWriter:
    """Stores whole shards. Two writers that shared one would lose each other's pixels."""

    folder: str
    zarr_format: int

    def __call__(self, region: Region, values: Array) -> None:
        if not os.path.isdir(self.folder):
            raise cluster.Interrupted(
                f"a worker cannot see {self.folder}: "
                "write to a file system that every machine has under the same path"
            )
        self._array[region] = values

    @functools.cached_property
    def _array(self) -> Any:
        zarr = import_zarr()
        array = zarr.open_array(self.folder, mode="r+", zarr_format=self.zarr_format)
        if self.zarr_format == 2:
            # Zarr 2 has no checksums, but a zstd frame can carry one, which every decoder checks.
            # The stored metadata must not say so: several readers refuse the key.
            checked = array.metadata.to_dict() | {"compressor": ZSTD | {"checksum": True}}
            array = zarr.Array.from_dict(array.store_path, checked)
        return array.with_config({"write_empty_chunks": True})


def write_store(
    out: str, image: Image, settings: Settings, overwrite: bool, resume: bool, threads: int | None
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
        results = [image.data]
        for index in range(len(settings.levels)):
            array = _create_array(staging.path / str(index), image, settings, index)
            if index + 1 < len(settings.levels):
                stored = ZarrArray(str(staging.path), str(index), array)
                results.append(halved(stored, spatial_axes(image.axes), settings.mode, threads))
        tasks = [LevelTask(staging, settings, k, data) for k, data in enumerate(results)]
        if client is None and budget.explicit() is not None:
            # Refuse once, now, with a budget that will do for every level.
            budget.allowance(max(task.least_memory() for task in tasks))
        done, total = 0, sum(task.data.nbytes for task in tasks)
        for task in tasks:
            for number in task.run(client):
                done += size(task.level.region(number)) * image.data.dtype.itemsize
                budget.report(done, total)
        # Last of all: without it no reader takes the folder for an image.
        root = zarr.open_group(str(staging.path), mode="a", zarr_format=settings.zarr_format)
        root.update_attributes(attributes)


class LevelTask:
    def __init__(
        self, staging: Staging, settings: Settings, index: int, data: Array | LazyArray
    ) -> None:
        self.staging, self.settings, self.index, self.data = staging, settings, index, data
        self.level = settings.levels[index]
        self.write = ShardWriter(str(staging.path / str(index)), settings.zarr_format)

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
                self._discard(number)
        if not pending:
            return
        for number in self._here(pending) if client is None else self._there(client, pending):
            self.staging.record(self.index, number, self._keys(number))
            yield number

    def _keys(self, number: int) -> Iterator[str]:
        return self.level.keys(number, self.settings.sharded)

    def _discard(self, number: int) -> None:
        """zarr merges a shard at the array's edge with the file that it finds, torn or not."""
        for key in self._keys(number) if self.staging.resumed else ():
            Path(self.write.folder, key).unlink(missing_ok=True)

    def _reserve(self) -> int:
        shard, chunk = math.prod(self.level.shard), math.prod(self.level.chunks)
        elements = ENCODING_COPIES * shard + min(CHUNKS_AT_ONCE * chunk, 2 * shard)
        return elements * self.data.dtype.itemsize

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


def _create_array(folder: Path, image: Image, settings: Settings, index: int) -> Any:
    zarr, level = import_zarr(), settings.levels[index]
    if (folder / "zarr.json").exists() or (folder / ".zattrs").exists():
        return zarr.open_array(str(folder), mode="r", zarr_format=settings.zarr_format)
    if settings.sharded:
        blosc = zarr.codecs.BloscCodec(
            cname=settings.compression,
            clevel=BLOSC_LEVELS[settings.compression],
            shuffle="bitshuffle",
        )
        stored: dict[str, Any] = {
            "shards": level.shard,
            "compressors": [blosc, zarr.codecs.Crc32cCodec()],
            "dimension_names": ome.axis_names(image.axes),
        }
    else:
        stored = {
            "compressors": ZSTD,
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        }
    return zarr.create_array(
        str(folder),
        shape=level.shape,
        dtype=image.data.dtype.newbyteorder("<"),
        chunks=level.chunks,
        zarr_format=settings.zarr_format,
        attributes=COMPLETE,
        overwrite=True,
        **stored,
    )
