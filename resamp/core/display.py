"""How values are shown: display windows, and colours for channels that have none."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import full_range
from resamp.core.raster import Raster

# The values that are shown black and white.
Window = tuple[float, float]

# A few hot pixels must not darken the rest.
PERCENTILES = (0.1, 99.9)
WHITE = (255, 255, 255)
RGB = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
# For channels of which nothing is known. Were all white, they would merge into one.
DISTINCT_COLOURS = (
    *((0, 255, 0), (255, 0, 255), (0, 255, 255)),
    *((255, 255, 0), (255, 0, 0), (0, 0, 255)),
)


def stated_windows(image: Raster) -> list[Window | None]:
    """Each channel's window, or None. Programs write the type's whole range for want of one."""
    count = image.length("C") * image.length("S")
    ranges = [*(image.metadata.display_ranges or ()), *[None] * count]
    return [
        (window[0], window[1])
        if window and np.isfinite(window).all() and tuple(window) != full_range(image.dtype)
        else None
        for window in ranges[:count]
    ]


def window_from_sample(sample: Array, extremes: Sequence[float]) -> Window | None:
    """The percentiles of some finite values; None if all of them are 0.

    A signal too sparse for percentiles gets the range of the ``extremes``, and a constant image
    gets the range from 0.
    """
    low, high = np.percentile(sample, PERCENTILES, method="nearest").tolist()
    candidates = (low, high), (min(extremes), max(extremes)), (min(0, low), max(0, low))
    return next(((float(start), float(end)) for start, end in candidates if start < end), None)
