"""Plans how a Zarr output is divided into levels, shards and chunks.

The layout depends on the result alone, never on the budget or the cluster, so that any machine can
resume a job and all write the same files.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import join
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.regions import Region, block_region, grid_shape, slab_shape
from resamp.formats.io.chunks import chunk_shape
from resamp.options.sides import AxisValues
from resamp.pipeline.budget import MIB
from resamp.pipeline.pyramid import plan_halvings

# The most bytes in a chunk. Blosc takes less than 2 GB at a time.
MAX_CHUNK_BYTES = 1024 * MIB

# A shard is one task and one file. Normally it has at most this many bytes and this many chunks.
SHARD_BYTES = 16 * MIB
SHARD_CHUNKS = 64
# In a volume, the pixels along x and y at which a shard goes on along z instead.
SHARD_SIDE = 1024
# In a large image, shards grow to keep their number near this, but not beyond so many bytes.
TARGET_SHARD_COUNT = 20_000
MAX_SHARD_BYTES = 256 * MIB


@dataclass(frozen=True)
class LevelLayout:
    """One level of an output's pyramid: its shape, and the shapes of its chunks and shards."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    shard: tuple[int, ...]
    # A pixel's size along each axis, in pixels of the full size.
    factors: tuple[float, ...]

    @property
    def shard_count(self) -> int:
        return math.prod(grid_shape(self.shape, self.shard))

    def region(self, number: int) -> Region:
        """Return the region of the shard with this number, in C order."""
        return block_region(self.shape, self.shard, number)

    def keys(self, number: int, sharded: bool) -> Iterator[str]:
        """Yield the keys of a shard's files. Zarr 2 has no shards, so there it is many chunks."""
        unit, prefix = (self.shard, ("c",)) if sharded else (self.chunks, ())
        spans = zip(self.region(number), unit, strict=True)
        indices = itertools.product(*(range(p.start // n, -(-p.stop // n)) for p, n in spans))
        return ("/".join((*prefix, *map(str, index))) for index in indices)


class StoreImage(NamedTuple):
    """One image of an output store, with the layout of its levels."""

    image: Raster
    levels: list[LevelLayout]
    # The resize mode that makes each level from the one before it.
    mode: str
    # For labels that are added to a stored image: that image's axes and transforms, verbatim.
    inherited_multiscale: Mapping[str, Any] = {}


class StoreContents(NamedTuple):
    """Everything that an output store holds, by paths from its root, whose own path is ""."""

    version: str
    compression: str
    parts: dict[str, StoreImage]
    # The attributes of the groups that are not images.
    groups: dict[str, dict[str, Any]]
    # Any other files, such as the OME-XML.
    files: Mapping[str, bytes] = {}
    # Whether its images are fields of one experiment, which should be shown alike.
    is_plate: bool = False
    # If the output is a label image that is added to a stored image, that image's path.
    parent_image: str | None = None

    @property
    def task_count(self) -> int:
        """The number of shards in all levels of all images."""
        return sum(level.shard_count for part in self.parts.values() for level in part.levels)

    @property
    def paths(self) -> set[str]:
        """The paths of all its groups, and of the folders on the way to them."""
        named = {"", *self.parts, *self.groups}
        return {folder for path in named for folder in itertools.accumulate(path.split("/"), join)}

    def add_nested(self, path: str, inner: "StoreContents") -> None:
        """Add another store's images and groups to this one, below ``path``."""
        self.parts.update({f"{path}/{key}".rstrip("/"): each for key, each in inner.parts.items()})
        self.groups.update({f"{path}/{key}": attrs for key, attrs in inner.groups.items()})


def plan_levels(
    image: Raster,
    levels: int | str | None,
    chunks: AxisValues[int] | None,
    pyramid: str | None = None,
) -> list[LevelLayout]:
    """Plan an image's pyramid, in which each level halves some axes of the one before it."""
    shape, factors, grids = image.shape, (1,) * len(image.shape), []
    for halved in [(), *plan_halvings(image, levels, pyramid)]:
        steps = [min(n, 2) if k in halved else 1 for k, n in enumerate(shape)]
        shape = tuple(n // step for n, step in zip(shape, steps, strict=True))
        factors = tuple(factor * step for factor, step in zip(factors, steps, strict=True))
        grids.append((shape, factors))
    return plan_levels_on_grids(image, grids, chunks)


def plan_levels_on_grids(
    image: Raster,
    grids: Iterable[tuple[tuple[int, ...], tuple[float, ...]]],
    chunks: AxisValues[int] | None,
) -> list[LevelLayout]:
    """Choose the chunks and shards for levels with these shapes and reduction factors."""
    wanted, levels = chunk_shape(chunks, image.axes, image.shape), []
    for shape, factors in grids:
        chunk = tuple(map(min, wanted, shape))
        shard = _shard_shape(image.axes, shape, chunk, image.dtype.itemsize)
        levels.append(LevelLayout(shape, chunk, shard, factors))
    return levels


def _shard_shape(
    axes: str, shape: Sequence[int], chunk: Sequence[int], itemsize: int
) -> tuple[int, ...]:
    """Choose a shard's shape, which is a whole number of chunks along each axis.

    A shard grows along x first, then y, so that it needs few of a stack's planes. In a volume it
    stops at SHARD_SIDE and goes on along z, since a thin strip is mostly halo.
    """
    chunk_bytes = math.prod(chunk) * itemsize
    if chunk_bytes > MAX_CHUNK_BYTES:
        raise ResampError("`chunks` makes chunks of over 1 GB, which cannot be stored: use less")
    grid = grid_shape(shape, chunk)
    chunks_per_shard = max(
        min(SHARD_BYTES // chunk_bytes, SHARD_CHUNKS), -(-math.prod(grid) // TARGET_SHARD_COUNT)
    )
    chunks_per_shard, max_counts = min(chunks_per_shard, MAX_SHARD_BYTES // chunk_bytes), list(grid)
    if "Z" in axes:
        square = math.ceil(math.sqrt(chunks_per_shard / grid[-3]))
        max_counts[-2:] = (min(grid[k], max(SHARD_SIDE // chunk[k], square, 1)) for k in (-2, -1))
    counts = slab_shape(max_counts, chunks_per_shard)
    # Keep the number of shards along each axis, but even out their lengths.
    even = (-(-n // -(-n // k)) for n, k in zip(grid, counts, strict=True))
    return tuple(k * length for k, length in zip(even, chunk, strict=True))
