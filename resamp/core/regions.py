"""Regions, which are boxes within arrays, and ways to cut them into tiles and blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

# One slice for each axis, each with an explicit start and stop and no step.
Region = tuple[slice, ...]
# A region as (start, stop) pairs, which unlike slices can be a dictionary's key.
Bounds = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Region:
    """Return the region that covers an array of this shape."""
    return tuple([slice(0, length) for length in shape])


def region_shape(region: Region) -> tuple[int, ...]:
    return tuple([part.stop - part.start for part in region])


def region_size(region: Region) -> int:
    """Return the number of elements in the region."""
    return math.prod(region_shape(region))


def region_bounds(region: Region) -> Bounds:
    return tuple([(part.start, part.stop) for part in region])


def relative_to(region: Region, outer: Region) -> Region:
    """Express the region as an index into an array that holds just ``outer``."""
    return tuple(
        slice(part.start - base.start, part.stop - base.start)
        for part, base in zip(region, outer, strict=True)
    )


def overlap(first: Region, second: Region) -> Region:
    """Intersect two regions. Where they do not meet, a slice's stop is not above its start."""
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def split(region: Region, tile: Sequence[int]) -> Iterator[Region]:
    """Cut the region into tiles of at most this shape, in C order."""
    slices = [
        [slice(low, min(low + length, part.stop)) for low in range(part.start, part.stop, length)]
        for part, length in zip(region, tile, strict=True)
    ]
    return itertools.product(*slices)


def slab_shape(shape: Sequence[int], elements: int) -> tuple[int, ...]:
    """Return the largest tile shape that is contiguous in C order and within this many elements."""
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, elements)))
        elements //= max(length, 1)
    return tuple(reversed(tile))


def grid_shape(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    """Return the number of blocks along each axis. The last ones may be partial."""
    return tuple(-(-n // b) for n, b in zip(shape, block, strict=True))


def block_region(shape: Sequence[int], block: Sequence[int], number: int) -> Region:
    """Return the region of the block with this number, counting in C order."""
    index = map(int, np.unravel_index(number, grid_shape(shape, block)))
    return tuple(
        slice(i * b, min(i * b + b, n)) for i, b, n in zip(index, block, shape, strict=True)
    )
