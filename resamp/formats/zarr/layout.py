"""How a Zarr output is cut into levels, shards and chunks.

The cut depends on the result alone, never on the budget or the cluster, so that any machine can
resume a job and all write the same files.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.regions import Region, slab_shape
from resamp.streaming.budget import MIB
from resamp.streaming.cluster import block_region, grid_shape
from resamp.streaming.pyramid import level_count

VOLUME_CHUNK = {"Z": 32, "Y": 128, "X": 128}
PICTURE_CHUNK = {"Y": 512, "X": 512}
# Blosc takes less than 2 GB at a time.
LARGEST_CHUNK = 1024 * MIB

# A shard is a task and a file. It grows with the volume, to keep their number near MANY_SHARDS.
SHARD_BYTES = 16 * MIB
SHARD_CHUNKS = 64
SHARD_SIDE = 1024
MANY_SHARDS = 20_000
LARGEST_SHARD = 256 * MIB


@dataclass(frozen=True)
class Level:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    shard: tuple[int, ...]
    # A pixel's size along each axis, in pixels of the full size.
    factors: tuple[int, ...]

    @property
    def shard_count(self) -> int:
        return math.prod(grid_shape(self.shape, self.shard))

    def region(self, number: int) -> Region:
        return block_region(self.shape, self.shard, number)

    def keys(self, number: int, sharded: bool) -> Iterator[str]:
        """The files of a shard. Zarr 2 has no shards: there it is a group of chunk files."""
        unit, prefix = (self.shard, ("c",)) if sharded else (self.chunks, ())
        spans = zip(self.region(number), unit, strict=True)
        indices = itertools.product(*(range(p.start // n, -(-p.stop // n)) for p, n in spans))
        return ("/".join((*prefix, *map(str, index))) for index in indices)


def spatial_axes(axes: str) -> list[int]:
    return [k for k, letter in enumerate(axes) if letter in "ZYX"]


def lay_out(
    image: Raster, levels: int | str | None, chunks: str | int | Sequence[int] | None
) -> list[Level]:
    shape, itemsize, spatial = image.data.shape, image.data.dtype.itemsize, spatial_axes(image.axes)
    wanted = chunk_shape(chunks, image.axes, shape)
    factors = (1,) * len(shape)
    result = []
    for _ in range(level_count(levels, [shape[axis] for axis in spatial])):
        chunk = tuple(map(min, wanted, shape))
        result.append(
            Level(shape, chunk, _shard_shape(image.axes, shape, chunk, itemsize), factors)
        )
        steps = [min(n, 2) if k in spatial else 1 for k, n in enumerate(shape)]
        shape = tuple(n // step for n, step in zip(shape, steps, strict=True))
        factors = tuple(factor * step for factor, step in zip(factors, steps, strict=True))
    return result


def describe(
    image: Raster, levels: int | str | None, chunks: str | int | Sequence[int] | None
) -> dict[str, Any]:
    laid_out = lay_out(image, levels, chunks)
    return {
        "levels": [list(level.shape) for level in laid_out],
        "chunks": list(laid_out[0].chunks),
        "shard": list(laid_out[0].shard),
        "tasks": sum(level.shard_count for level in laid_out),
    }


def chunk_shape(
    chunks: str | int | Sequence[int] | None, axes: str, shape: Sequence[int]
) -> tuple[int, ...]:
    """Reads --chunks; the axes that it leaves out keep their default."""
    is_volume = "Z" in axes and shape[axes.index("Z")] > 1
    lengths = dict(VOLUME_CHUNK if is_volume else PICTURE_CHUNK)
    if chunks is not None:
        text = str(chunks) if isinstance(chunks, str | int) else ",".join(map(str, chunks))
        lengths |= _given_lengths(text, axes)
    return tuple(lengths.get(letter, 1) for letter in axes)


def _given_lengths(text: str, axes: str) -> dict[str, int]:
    words = "".join(text.upper().replace("×", "X").split())
    spatial = [letter for letter in "XYZ" if letter in axes]
    number = "0*[1-9][0-9]{0,11}"
    if re.fullmatch(number, words):
        return dict.fromkeys(spatial, int(words))
    if re.fullmatch(f"{number}(X{number}){{1,{len(spatial) - 1}}}", words):
        return dict(zip(spatial, map(int, words.split("X")), strict=False))
    if re.fullmatch(f"{number}(,{number}){{{len(axes) - 1}}}", words):
        return dict(zip(axes, map(int, words.split(",")), strict=True))
    # The store calls a pixel's samples its channels.
    names = {letter: letter for letter in axes} | ({"C": "S"} if "S" in axes else {})
    pairs = [re.fullmatch(f"([{''.join(names)}])=({number})", part) for part in words.split(",")]
    named = {names[pair[1]]: int(pair[2]) for pair in pairs if pair}
    if len(named) == len(pairs):
        return named
    raise ResampError(
        f"--chunks {text} does not suit the axes {axes}: give one length, or WxH or WxHxD, "
        f"or lengths by name (y=256,x=256), or all {len(axes)} with commas"
    )


def _shard_shape(
    axes: str, shape: Sequence[int], chunk: Sequence[int], itemsize: int
) -> tuple[int, ...]:
    """A shard grows along x first, then y, so that it needs few of a stack's planes.

    In a volume it stops at SHARD_SIDE and goes on along z: a thin strip is mostly margin.
    """
    chunk_bytes = math.prod(chunk) * itemsize
    if chunk_bytes > LARGEST_CHUNK:
        raise ResampError("--chunks makes chunks of over 1 GB, which cannot be stored: use less")
    grid = grid_shape(shape, chunk)
    count = max(min(SHARD_BYTES // chunk_bytes, SHARD_CHUNKS), -(-math.prod(grid) // MANY_SHARDS))
    count, room = min(count, LARGEST_SHARD // chunk_bytes), list(grid)
    if "Z" in axes:
        square = math.ceil(math.sqrt(count / grid[-3]))
        room[-2:] = (min(grid[k], max(SHARD_SIDE // chunk[k], square, 1)) for k in (-2, -1))
    counts = slab_shape(room, count)
    # As many shards along each axis, but of even lengths.
    even = (-(-n // -(-n // k)) for n, k in zip(grid, counts, strict=True))
    return tuple(k * length for k, length in zip(even, chunk, strict=True))
