"""Boxes within arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

# One slice for each axis, each with an explicit start and stop and no step.
Region = tuple[slice, ...]
# The same, fit to be a key.
Bounds = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Region:
    return tuple([slice(0, length) for length in shape])


def extent(region: Region) -> tuple[int, ...]:
    return tuple([part.stop - part.start for part in region])


def size(region: Region) -> int:
    return math.prod(extent(region))


def bounds(region: Region) -> Bounds:
    return tuple([(part.start, part.stop) for part in region])


def within(region: Region, outer: Region) -> Region:
    """The region as an index into an array that holds just ``outer``."""
    return tuple(
        slice(part.start - base.start, part.stop - base.start)
        for part, base in zip(region, outer, strict=True)
    )


def overlap(first: Region, second: Region) -> Region:
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def split(region: Region, tile: Sequence[int]) -> Iterator[Region]:
    """The region in tiles of at most this shape, in C order."""
    slices = [
        [slice(low, min(low + length, part.stop)) for low in range(part.start, part.stop, length)]
        for part, length in zip(region, tile, strict=True)
    ]
    return itertools.product(*slices)


def slab_shape(shape: Sequence[int], elements: int) -> tuple[int, ...]:
    """The largest tile of at most this many elements that is one run in C order."""
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, elements)))
        elements //= max(length, 1)
    return tuple(reversed(tile))


def grid_shape(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-n // b) for n, b in zip(shape, block, strict=True))


def block_region(shape: Sequence[int], block: Sequence[int], number: int) -> Region:
    """The block with this number, counting in C order."""
    index = map(int, np.unravel_index(number, grid_shape(shape, block)))
    return tuple(
        slice(i * b, min(i * b + b, n)) for i, b, n in zip(index, block, shape, strict=True)
    )
