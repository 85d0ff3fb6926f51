"""The filters. A record in FILTERS is all that resizing, the commands and their help need.

NumPy is imported on use, since ``--help`` lists these names.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Filter(NamedTuple):
    name: str
    # (distances in inputs, from 0 to the support; cubic_coeff_a) -> weights, which need not sum
    # to 1. None for nearest.
    weights: Callable[[Any, float], Any] | None
    # The distance from which the weight is zero.
    support: int = 1
    # Whether a result is a weighted sum of the inputs, and not one of them.
    mixes: bool = True
    # Whether a result can leave the range of its inputs.
    overshoots: bool = False
    # The mode that stands for it in an ONNX model, and in other libraries.
    onnx: str | None = None
    # GridSample's taps along an axis, or 0 where ``kernels.sample.locate`` lacks these weights.
    window: int = 0
    # Whether the weights are plain arithmetic on one number, which Numba can compile, or are
    # written out in ``kernels.resize.tables``. Others are tabulated in NumPy, more slowly.
    is_compiled: bool = False
    # For weights that never end: where they can be cut if the sums are float32.
    single_support: int = 0
    # Whether it is the overlap of two pixels: a tent as wide as both, cut off at the narrower.
    overlaps: bool = False


def _tent(distance: Any, a: float) -> Any:
    import numpy as np

    return np.maximum(1 - distance, 0.0)


def _keys_cubic(distance: Any, a: float) -> Any:
    """Factored, so that the distances 1 and 2 give exactly zero."""
    import numpy as np

    d = np.minimum(distance, 2.0)
    return (d - 1) * np.where(d <= 1, ((a + 2) * d - 1) * d - 1, a * (d - 2) ** 2)


def _lanczos(distance: Any, a: float) -> Any:
    """Kernels have no sine, so this is its series, good to the last bits up to a right angle."""
    angle = (1.5 - abs(distance - 1.5)) * (math.pi / 3)
    sinc_third, n = 1.0 + 0 * angle, 21
    while n > 1:
        sinc_third, n = 1 - sinc_third * (angle * angle * (1 / (n * n - n))), n - 2
    square = (sinc_third * angle) * (sinc_third * angle)
    # A tap of weight zero is never read, so the zeros must be exact.
    product = square * (3 - 4 * square) * ((distance != 1) & (distance != 2)) * (3 / math.pi**2)
    is_centre = distance < 1e-100
    return product / (distance * distance + is_centre) + is_centre


# The cubic B-spline's prefilter has the weights √3 × POLE ** |k|.
POLE = math.sqrt(3) - 2


def _cardinal_spline(distance: Any, a: float) -> Any:
    """The B-spline and its prefilter together: past 1, each lobe is POLE times the one before."""
    t, power, bit = distance, 1.0 + 0 * distance, 16.0
    while bit >= 1:
        is_set = t >= bit
        t, power, bit = t - is_set * bit, power * power * (1 + is_set * (POLE - 1)), bit / 2
    main_lobe, side_lobe = 1 + t - (2 + 3 * POLE) * t * t, 3 * power * t * (1 - (1 + POLE) * t)
    return (1 - t) * ((distance < 1) * main_lobe + (distance >= 1) * side_lobe)


FILTERS = {
    each.name: each
    for each in (
        Filter("nearest", None, mixes=False, onnx="nearest", window=1),
        Filter("linear", _tent, onnx="linear", window=2, is_compiled=True),
        Filter("cubic", _keys_cubic, 2, overshoots=True, onnx="cubic", window=4, is_compiled=True),
        Filter("label", _tent, mixes=False, onnx="nearest", window=2, is_compiled=True),
        Filter("area", _tent, is_compiled=True, overlaps=True),
        Filter("lanczos", _lanczos, 3, overshoots=True, window=6, is_compiled=True),
        # What is cut stays within the accuracy table on three axes, whatever the input.
        Filter(
            "bspline",
            _cardinal_spline,
            24,
            overshoots=True,
            window=4,
            is_compiled=True,
            single_support=12,
        ),
    )
}
MODES = tuple(FILTERS)
SAMPLING_MODES = tuple(name for name in MODES if FILTERS[name].window)
ONNX_MODES = tuple(name for name in MODES if FILTERS[name].onnx == name)
