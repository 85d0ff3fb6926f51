"""How values are shown: display windows, and colours for channels that have none."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import full_range
from resamp.core.raster import Raster

# The value that is shown as black, and the one that is shown as white.
DisplayWindow = tuple[float, float]

# The ends of an automatic window. They are not 0 and 100, so that a few hot pixels do not darken
# the rest.
PERCENTILES = (0.1, 99.9)
WHITE = (255, 255, 255)
RGB = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
# Colours for channels that declare none. If all were white, they would merge into one.
DISTINCT_COLOURS = (
    *((0, 255, 0), (255, 0, 255), (0, 255, 255)),
    *((255, 255, 0), (255, 0, 0), (0, 0, 255)),
)


def stated_windows(image: Raster) -> list[DisplayWindow | None]:
    """Return the display window that the file states for each channel, or None for that channel.

    A window of the dtype's whole range counts as none, since programs write that as a placeholder.
    """
    count = image.length("C") * image.length("S")
    ranges = [*(image.metadata.display_ranges or ()), *[None] * count]
    return [
        (window[0], window[1])
        if window and np.isfinite(window).all() and tuple(window) != full_range(image.dtype)
        else None
        for window in ranges[:count]
    ]


def window_from_sample(sample: Array, extremes: Sequence[float]) -> DisplayWindow | None:
    """Choose a display window from the percentiles of a sample of finite values.

    A signal too sparse for percentiles gets the range of the ``extremes``, and a constant image
    gets the range from 0. Return None if all values are 0.
    """
    low, high = np.percentile(sample, PERCENTILES, method="nearest").tolist()
    candidates = (low, high), (min(extremes), max(extremes)), (min(0, low), max(0, low))
    return next(((float(start), float(end)) for start, end in candidates if start < end), None)
