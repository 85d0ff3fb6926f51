"""Reads a local array with common codecs, decoding its chunks on threads into the result.

zarr copies each chunk several times, all on one thread, and reading is most of a job's time. Any
other array is read by zarr.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array, copy_overlap
from resamp.core.regions import Region
from resamp.runtime.threads import for_each

if TYPE_CHECKING:
    from numcodecs.abc import Codec

# The codecs that need no settings to decode, and that numcodecs knows by the same names.
SELF_DESCRIBING_CODECS = ("blosc", "zstd", "gzip", "crc32c")
# In a shard's index, both the offset and the length of a chunk that is not stored.
ABSENT_CHUNK = 2**64 - 1
# The bytes of a number in a shard's index, and of each checksum after it.
_INDEX_NUMBER_BYTES, _CHECKSUM_BYTES = 8, 4
# How many shards' indices one read remembers.
_CACHED_INDICES = 64


class ChunkDecoder:
    """Decodes a chunk or a shard's index: bytes in C order, to which codecs were then applied."""

    def __init__(self, dtype: np.dtype[Any], shape: Sequence[int], codecs: Sequence[Codec]) -> None:
        self.dtype, self.shape, self.codecs = dtype, tuple(shape), codecs

    def decode(self, content: bytes) -> Array:
        for codec in reversed(self.codecs):
            content = codec.decode(content)
        return np.frombuffer(content, self.dtype).reshape(self.shape)


def _make_decoder(
    codecs: Sequence[Mapping[str, Any]], dtype: np.dtype[Any], shape: Sequence[int]
) -> ChunkDecoder | None:
    """Make the decoder for a Zarr 3 list of codecs, or return None if any is uncommon."""
    import numcodecs

    first, *names = (codec["name"] for codec in codecs)
    if first != "bytes" or not set(names) <= set(SELF_DESCRIBING_CODECS):
        return None
    is_big_endian = codecs[0].get("configuration", {}).get("endian") == "big"
    decoders = [numcodecs.get_codec({"id": name}) for name in names]
    return ChunkDecoder(dtype.newbyteorder(">" if is_big_endian else "<"), shape, decoders)


class DirectReader:
    """Reads the chunk files or shard files of one local array."""

    def __init__(self, folder: str, array: Any, chunk_decoder: ChunkDecoder) -> None:
        self.folder, self.chunk_decoder = folder, chunk_decoder
        # The key of the first file that was found to be missing.
        self.absent: str | None = None
        self.chunk_key, self.fill_value = array.metadata.encode_chunk_key, array.fill_value
        # For the index that says where each chunk lies in its shard. None when a file is one chunk.
        self.index_decoder: ChunkDecoder | None = None
        self.index_is_last = True

    @classmethod
    def for_array(cls, folder: str, array: Any) -> DirectReader | None:
        """Make a reader for this array, or return None if its layout is not a common one."""
        metadata = array.metadata
        if metadata.zarr_format == 2:
            codecs = [metadata.compressor] if metadata.compressor else []
            is_common = all(codec.codec_id in (*SELF_DESCRIBING_CODECS, "zlib") for codec in codecs)
            if metadata.filters or metadata.order != "C" or not is_common:
                return None
            return cls(folder, array, ChunkDecoder(array.dtype, array.chunks, codecs))
        codecs = [codec.to_dict() for codec in metadata.codecs]
        if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
            chunk_decoder = _make_decoder(codecs, array.dtype, array.chunks)
            return cls(folder, array, chunk_decoder) if chunk_decoder else None
        sharding = codecs[0]["configuration"]
        counts = [length // n for length, n in zip(array.shards, array.chunks, strict=True)]
        chunk_decoder = _make_decoder(sharding["codecs"], array.dtype, array.chunks)
        index_decoder = _make_decoder(sharding["index_codecs"], np.dtype(np.uint64), (*counts, 2))
        if not (chunk_decoder and index_decoder) or any(
            codec.codec_id != "crc32c" for codec in index_decoder.codecs
        ):
            return None
        reader = cls(folder, array, chunk_decoder)
        reader.index_decoder = index_decoder
        reader.index_is_last = sharding["index_location"] == "end"
        return reader

    def read(self, region: Region, out: Array, threads: int) -> None:
        """Fill ``out`` with the region. A missing chunk gives the fill value."""
        lengths = self.chunk_decoder.shape
        blank = np.broadcast_to(
            np.array(0 if self.fill_value is None else self.fill_value, out.dtype), lengths
        )
        read_index = functools.lru_cache(maxsize=_CACHED_INDICES)(self._read_index)

        def read_chunk(chunk_index: tuple[int, ...]) -> None:
            box = tuple(slice(k * n, k * n + n) for k, n in zip(chunk_index, lengths, strict=True))
            content = self._read_chunk_bytes(chunk_index, read_index)
            copy_overlap(
                blank if content is None else self.chunk_decoder.decode(content), box, out, region
            )

        spans = [range(p.start // n, -(-p.stop // n)) for p, n in zip(region, lengths, strict=True)]
        for_each(read_chunk, itertools.product(*spans), min(threads, math.prod(map(len, spans))))

    def _read_chunk_bytes(
        self, chunk_index: tuple[int, ...], read_index: Callable[[str], Array]
    ) -> bytes | None:
        """Read a chunk's encoded bytes, or return None if it is not stored."""
        counts = self.index_decoder.shape[:-1] if self.index_decoder else (1,) * len(chunk_index)
        shard, inner = zip(*map(divmod, chunk_index, counts), strict=True)
        key = self.chunk_key(shard)
        try:
            with open(f"{self.folder}/{key}", "rb") as file:
                if self.index_decoder is None:
                    return file.read()
                start, length = read_index(key)[inner].tolist()
                if start == length == ABSENT_CHUNK:
                    return None
                if start + length > os.fstat(file.fileno()).st_size:
                    raise ValueError(f"the shard {key} is cut short")
                file.seek(start)
                return file.read(length)
        except FileNotFoundError:
            os.stat(self.folder)  # a store that has vanished is not a blank one
            if os.path.islink(f"{self.folder}/{key}"):  # as in git-annex, before it is fetched
                raise
            self.absent = self.absent or key
            return None

    def _read_index(self, key: str) -> Array:
        """Read a shard's index, which has an offset and a length for each chunk."""
        assert self.index_decoder
        size = _INDEX_NUMBER_BYTES * math.prod(self.index_decoder.shape) + _CHECKSUM_BYTES * len(
            self.index_decoder.codecs
        )
        with open(f"{self.folder}/{key}", "rb") as file:
            length = os.fstat(file.fileno()).st_size
            if length < size:
                raise ValueError(f"the shard {key} is cut short")
            file.seek(length - size if self.index_is_last else 0)
            return self.index_decoder.decode(file.read(size))
