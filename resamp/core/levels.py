"""Reduced versions of an image that its file offers: a pyramid's levels, or a JPEG's drafts.

They hang on the full-size array, not on the metadata, so no other pixels can inherit them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.raster import Raster


class Level(NamedTuple):
    """Its tuples have a number for each axis of the full array, and its data have that type."""

    shape: tuple[int, ...]
    # Called only for the level that is used. It pickles small, as a ``partial`` does.
    open: Callable[[], Array | LazyArray]
    # The size of its pixels, in full-size ones. By default both cover the same extent.
    steps: tuple[float, ...] = ()
    # The full-size index of its first pixel's centre. By default both start at the same edge.
    firsts: tuple[float, ...] = ()
    # False for one that a decoder makes, which serves only `draft`.
    is_stored: bool = True


def offering(image: Raster, levels: Iterable[Level]) -> Raster:
    """The image, whose lazy data now know of these levels. The largest comes first."""
    complete = []
    for level in levels:
        steps = level.steps or tuple(n / m for n, m in zip(image.shape, level.shape, strict=True))
        firsts = level.firsts or tuple((step - 1) / 2 for step in steps)
        complete.append(level._replace(steps=steps, firsts=firsts))
    if isinstance(image.data, LazyArray):
        image.data.levels = complete
    return image


def levels_of(data: Array | LazyArray) -> list[Level]:
    return list(data.levels) if isinstance(data, LazyArray) else []


def stored_levels(image: Raster) -> list[Level]:
    """Level 1 and those after it."""
    return [level for level in levels_of(image.data) if level.is_stored]


def index_map(level: Level, axes: str) -> Array:
    """The 4×4 map from the level's index (x, y, z, 1) to the full-size one."""
    matrix = np.eye(4)
    for axis, step, first in zip(axes, level.steps, level.firsts, strict=True):
        if axis in "XYZ":
            row = "XYZ".index(axis)
            matrix[row, row], matrix[row, 3] = step, first
    return matrix


def at_level(image: Raster, level: Level) -> Raster:
    """The image on the level's grid. It offers the smaller levels in its turn."""
    levels = levels_of(image.data)
    smaller = (
        each._replace(
            steps=tuple(np.divide(each.steps, level.steps).tolist()),
            firsts=tuple((np.subtract(each.firsts, level.firsts) / level.steps).tolist()),
        )
        for each in levels[levels.index(level) + 1 :]
    )
    return offering(image.resampled(level.open(), index_map(level, image.axes)), smaller)
