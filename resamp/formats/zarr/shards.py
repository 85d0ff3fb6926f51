"""Writes whole shards, since two writers that shared one would lose each other's pixels.

zarr writes the metadata, but the chunks are encoded here, on threads, with its codecs: it would
spend three times as long in copying them. A shard's file is

    chunk, chunk, ..., (offset, length) for each place in the shard as uint64, CRC32C of those
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array, copy_overlap
from resamp.core.errors import Interrupted
from resamp.core.regions import Region, grid_shape, overlap, split
from resamp.formats.zarr.array import import_zarr
from resamp.formats.zarr.direct import ABSENT_CHUNK
from resamp.runtime.threads import ordered_map

if TYPE_CHECKING:
    from numcodecs.abc import Codec

# The compression level for each codec inside Blosc, which Zarr 3 outputs use.
BLOSC_LEVELS = {"lz4": 5, "zstd": 1}
# The compressor of Zarr 2 outputs.
ZSTD = {"id": "zstd", "level": 1}
# How many chunks each thread holds: one padded, compressed and checksummed, and two that wait.
_CHUNK_COPIES = 5


@dataclass(frozen=True)
class ShardWriter:
    """A function, which can be pickled, that encodes and writes one shard of an array.

    Without ``sharded`` (Zarr 2), a shard is only a group of chunks, each in its own file.
    """

    folder: str
    chunks: tuple[int, ...]
    shard: tuple[int, ...]
    sharded: bool = True
    compression: str = "lz4"

    def array_arguments(self) -> dict[str, Any]:
        """Return the arguments with which ``zarr.create_array`` declares what is written here."""
        if not self.sharded:
            keys = {"name": "v2", "separator": "/"}
            return {"zarr_format": 2, "compressors": ZSTD, "chunk_key_encoding": keys}
        codecs, level = import_zarr().codecs, BLOSC_LEVELS[self.compression]
        blosc = codecs.BloscCodec(cname=self.compression, clevel=level, shuffle="bitshuffle")
        return {
            "zarr_format": 3,
            "shards": self.shard,
            "compressors": [blosc, codecs.Crc32cCodec()],
        }

    def bytes_per_thread(self, itemsize: int) -> int:
        """Return the bytes that each encoding thread holds."""
        return _CHUNK_COPIES * math.prod(self.chunks) * itemsize

    def __call__(self, region: Region, values: Array, threads: int = 1) -> None:
        """Write the shard that covers this region. Chunks at the edge are padded with zeros."""
        if not os.path.isdir(self.folder):
            raise Interrupted(
                f"a worker cannot see {self.folder}: "
                "write to a file system that every machine has under the same path"
            )
        codecs = self._codecs()
        chunk_indices = [_grid_index(part, self.chunks) for part in split(region, self.chunks)]

        def encode(chunk_index: tuple[int, ...]) -> Any:
            box = tuple(
                slice(k * n, k * n + n) for k, n in zip(chunk_index, self.chunks, strict=True)
            )
            allocate = np.empty if overlap(box, region) == box else np.zeros
            content = allocate(self.chunks, values.dtype.newbyteorder("<"))
            copy_overlap(values, region, content, box)
            for codec in codecs:
                content = codec.encode(content)
            return content

        # Each chunk is written while the next are encoded.
        encoded = zip(
            chunk_indices,
            ordered_map(encode, chunk_indices, min(threads, len(chunk_indices))),
            strict=True,
        )
        if self.sharded:
            self._write_file(
                ("c", *_grid_index(region, self.shard)), self._chunks_then_index(encoded)
            )
        else:
            for chunk_index, content in encoded:
                self._write_file(chunk_index, [content])

    def _chunks_then_index(self, encoded: Iterable[tuple[tuple[int, ...], Any]]) -> Iterator[Any]:
        """Yield the pieces of a shard's file: each encoded chunk, and then the index."""
        counts = grid_shape(self.shard, self.chunks)
        index, offset = np.full((*counts, 2), ABSENT_CHUNK, "<u8"), 0
        for chunk_index, content in encoded:
            index[tuple(np.mod(chunk_index, counts))] = offset, len(content)
            offset += len(content)
            yield content
        yield self._codecs()[-1].encode(index)

    def _codecs(self) -> list[Codec]:
        """Return the codecs to apply in order. In Zarr 3, the last is the checksum."""
        import_zarr()  # Importing zarr also keeps Blosc on the caller's thread.
        import numcodecs

        if not self.sharded:
            # Zarr 2 has no checksums, but a zstd frame can carry one, which every decoder checks.
            # The stored metadata must not say so: several readers refuse the key.
            return [numcodecs.get_codec(ZSTD | {"checksum": True})]
        level, shuffle = BLOSC_LEVELS[self.compression], numcodecs.Blosc.BITSHUFFLE
        return [
            numcodecs.Blosc(self.compression, level, shuffle),
            numcodecs.get_codec({"id": "crc32c"}),
        ]

    def _write_file(self, key: Iterable[str | int], pieces: Iterable[Any]) -> None:
        """Write one file atomically, since a task may be killed, or run twice at once."""
        path = os.path.join(self.folder, *map(str, key))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(temporary := f"{path}.{os.urandom(16).hex()}.partial", "xb") as file:
            file.writelines(pieces)
        os.replace(temporary, path)


def _grid_index(region: Region, unit: tuple[int, ...]) -> tuple[int, ...]:
    """Return the index of the chunk or shard, of shape ``unit``, in which a region starts."""
    return tuple(part.start // n for part, n in zip(region, unit, strict=True))
