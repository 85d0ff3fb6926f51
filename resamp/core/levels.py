"""Overviews: smaller versions of an image, from its file's pyramid or from a JPEG's decoder.

They are attached to the full-size lazy array, not to the metadata, so that an image with other
pixels can never inherit them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.raster import Raster


class Level(NamedTuple):
    """One overview of an image, and how its grid lies on the full-size one.

    Each tuple has a number for each axis of the full-size array, and the data have that array's
    dtype.
    """

    shape: tuple[int, ...]
    # Opens the level's data. It is called only for the level that is used, and must be small when
    # pickled, as a ``partial`` is.
    open: Callable[[], Array | LazyArray]
    # The size of its pixels, in full-size pixels. By default both grids cover the same extent.
    steps: tuple[float, ...] = ()
    # The full-size index of its first pixel's centre. By default both grids start at the same edge.
    first_centres: tuple[float, ...] = ()
    # False for a level that a decoder makes on request, which only the option `draft` uses.
    is_stored: bool = True


def attach_overviews(image: Raster, levels: Iterable[Level]) -> Raster:
    """Attach overviews, the largest first, to the image's lazy data in place. Return the image.

    Their default steps and first centres are filled in. Data in memory cannot carry overviews.
    """
    complete = []
    for level in levels:
        steps = level.steps or tuple(n / m for n, m in zip(image.shape, level.shape, strict=True))
        first_centres = level.first_centres or tuple((step - 1) / 2 for step in steps)
        complete.append(level._replace(steps=steps, first_centres=first_centres))
    if isinstance(image.data, LazyArray):
        image.data.levels = complete
    return image


def overviews_of(data: Array | LazyArray) -> list[Level]:
    return list(data.levels) if isinstance(data, LazyArray) else []


def stored_levels(image: Raster) -> list[Level]:
    """Return the overviews that the file stores: its pyramid from level 1 on."""
    return [level for level in overviews_of(image.data) if level.is_stored]


def level_index_map(level: Level, axes: str) -> Array:
    """Return the 4×4 map from the level's index (x, y, z, 1) to the full-size one."""
    matrix = np.eye(4)
    for axis, step, first in zip(axes, level.steps, level.first_centres, strict=True):
        if axis in "XYZ":
            row = "XYZ".index(axis)
            matrix[row, row], matrix[row, 3] = step, first
    return matrix


def open_overview(image: Raster, level: Level) -> Raster:
    """Open an overview as an image on its own grid, with the smaller overviews attached to it."""
    levels = overviews_of(image.data)
    smaller = (
        each._replace(
            steps=tuple(np.divide(each.steps, level.steps).tolist()),
            first_centres=tuple(
                (np.subtract(each.first_centres, level.first_centres) / level.steps).tolist()
            ),
        )
        for each in levels[levels.index(level) + 1 :]
    )
    return attach_overviews(
        image.resampled(level.open(), level_index_map(level, image.axes)), smaller
    )
