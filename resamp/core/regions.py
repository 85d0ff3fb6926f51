"""Boxes within arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

# One slice for each axis, each with an explicit start and stop and no step.
Region = tuple[slice, ...]
# The same, fit to be a key.
Bounds = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def extent(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


def size(region: Region) -> int:
    return math.prod(extent(region))


def bounds(region: Region) -> Bounds:
    return tuple((part.start, part.stop) for part in region)


def within(region: Region, outer: Region) -> Region:
    """The region as an index into an array that holds just ``outer``."""
    return tuple(
        slice(part.start - base.start, part.stop - base.start)
        for part, base in zip(region, outer, strict=True)
    )


def split(region: Region, tile: Sequence[int]) -> Iterator[Region]:
    """The region in tiles of at most this shape, in C order."""
    cuts = [
        [slice(low, min(low + size, part.stop)) for low in range(part.start, part.stop, size)]
        for part, size in zip(region, tile, strict=True)
    ]
    return itertools.product(*cuts)


def slab_shape(shape: Sequence[int], elements: int) -> tuple[int, ...]:
    """The largest tile of at most this many elements that is one run in C order."""
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, elements)))
        elements //= max(length, 1)
    return tuple(reversed(tile))
