"""Chooses a display window from an image's values, so that viewers do not show it black."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.display import DisplayWindow, window_from_sample
from resamp.core.raster import Raster
from resamp.core.regions import block_region, grid_shape
from resamp.pipeline.budget import MIB
from resamp.pipeline.stream import block_shape

# The limits on one channel's sample: the images that it is taken from, the bytes that are read
# in all and in one block, and roughly how many values are sorted.
MAX_IMAGES = 16
SAMPLE_BYTES = 24 * MIB
BLOCK_BYTES = MIB
SAMPLE_VALUES = 2**19
# Multiples of this, modulo 1, are spread evenly.
_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2
# An 8-bit image with a window that ends above this needs no stretching.
_BRIGHT_UINT8 = 127


def choose_windows(
    image: Raster, pyramids: Sequence[Sequence[LazyArray]]
) -> list[DisplayWindow | None]:
    """Choose a window for each channel, from the stored levels of all these images together.

    None means the type's whole range. The samples of a colour picture share one window.
    """
    pyramids = pyramids[:: -(-len(pyramids) // MAX_IMAGES)]
    # A sample of the full size may miss a sparse signal, which the smallest level still shows.
    windows = [
        _channel_window(image, channel, [each[0] for each in pyramids])
        or _channel_window(image, channel, [each[-1] for each in pyramids])
        for channel in range(image.length("C"))
    ]
    if image.dtype == np.uint8 and any(window and window[1] > _BRIGHT_UINT8 for window in windows):
        windows = [None] * len(windows)  # It is bright enough, and stretching would shift colours.
    return windows * image.length("S")


def _channel_window(
    image: Raster, channel: int, arrays: Sequence[LazyArray]
) -> DisplayWindow | None:
    """Choose one channel's window from a sample of these arrays' finite values, without no-data."""
    extremes, sample = [], []
    for array in arrays:
        for values, count in _sample_blocks(
            array, image.axes, channel, SAMPLE_BYTES // len(arrays)
        ):
            if values.dtype.kind == "f":
                values = values[np.isfinite(values)]
            if image.metadata.nodata is not None:
                values = values[values != image.metadata.nodata]
            if values.size:
                extremes += [float(values.min()), float(values.max())]
                # An odd stride does not keep to a few columns.
                sample.append(
                    values[:: values.size * count * len(arrays) // SAMPLE_VALUES | 1].copy()
                )
    return window_from_sample(np.concatenate(sample), extremes) if sample else None


def _sample_blocks(
    array: LazyArray, axes: str, channel: int, nbytes: int
) -> Iterator[tuple[Array, int]]:
    """Yield flattened blocks from all over a channel, each with the number of blocks in all."""
    shape = [1 if axis == "C" else n for axis, n in zip(axes, array.shape, strict=True)]
    unit = [n if a == "S" else c for a, n, c in zip(axes, shape, array.chunks or (), strict=True)]
    block = block_shape(shape, unit, BLOCK_BYTES // array.dtype.itemsize)
    total = math.prod(grid_shape(shape, block))
    count = min(total, max(nbytes // (math.prod(block) * array.dtype.itemsize), 1))
    for k in range(count):
        # Take one block from each run of blocks, but not from the same place in each, which might
        # always be the margin.
        first, stop = total * k // count, total * (k + 1) // count
        region = list(
            block_region(
                shape, block, first + int((0.5 + k * _GOLDEN_FRACTION) % 1 * (stop - first))
            )
        )
        if "C" in axes:
            region[axes.index("C")] = slice(channel, channel + 1)
        yield array.read(tuple(region)).ravel(), count
