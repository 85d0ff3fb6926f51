"""The interpolation filters: their weight functions and their properties.

A record in ``FILTERS`` is all that resizing, the commands and their help need. NumPy is imported
only on use, since ``--help`` lists the filters' names.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Filter(NamedTuple):
    """An interpolation filter, which users choose by its name with ``mode``."""

    name: str
    # Takes distances in input pixels, from 0 to the support, and cubic_coeff_a. Returns weights,
    # which need not sum to 1. None for nearest.
    weights: Callable[[Any, float], Any] | None
    # The filter's radius in input pixels: from this distance on, the weight is zero.
    support: int = 1
    # Whether a result is a weighted sum of the inputs, rather than one of them.
    is_blending: bool = True
    # Whether a result can leave the range of its inputs.
    overshoots: bool = False
    # The mode that stands for it in an ONNX model and in other libraries, if any does.
    onnx: str | None = None
    # The number of taps along an axis in GridSample and warps. It is 0 if ``kernels.sample.locate``
    # lacks these weights, so that the filter only resizes.
    sampling_taps: int = 0
    # Whether the weights are plain arithmetic on one number, which Numba can compile, or are
    # written out in ``kernels.resize.tables``. Others are tabulated in NumPy, more slowly.
    is_compiled: bool = False
    # For a filter whose weights never reach zero: the smaller support that is accurate enough when
    # the sums are float32. Otherwise 0.
    float32_support: int = 0
    # Whether the weight is the overlap of an input pixel with the output pixel. That is a tent as
    # wide as both together, with its top cut off at the width of the narrower.
    overlaps: bool = False


def _tent(distance: Any, a: float) -> Any:
    import numpy as np

    return np.maximum(1 - distance, 0.0)


def _keys_cubic(distance: Any, a: float) -> Any:
    """Keys's cubic convolution kernel, factored so that distances 1 and 2 give exactly zero."""
    import numpy as np

    d = np.minimum(distance, 2.0)
    return (d - 1) * np.where(d <= 1, ((a + 2) * d - 1) * d - 1, a * (d - 2) ** 2)


def _lanczos(distance: Any, a: float) -> Any:
    """The Lanczos kernel with three lobes: sinc(d) × sinc(d / 3).

    Compiled kernels have no sine, so sin(πd / 3) comes from its Taylor series, which is good to the
    last bits up to a right angle. The triple-angle formula then gives sin(πd).
    """
    from_middle = distance - 1.5
    sign = 1 - 2 * (from_middle < 0)  # The quick compiler has no ``abs`` for floats.
    angle = (1.5 - sign * from_middle) * (math.pi / 3)
    sinc_third, n = 1.0 + 0 * angle, 21
    while n > 1:
        sinc_third, n = 1 - sinc_third * (angle * angle * (1 / (n * n - n))), n - 2
    square = (sinc_third * angle) * (sinc_third * angle)
    # A tap of weight zero is never read, so the zeros must be exact.
    is_not_zero = (distance != 1) & (distance != 2)
    product = square * (3 - 4 * square) * is_not_zero * (3 / (math.pi * math.pi))
    is_centre = distance < 1e-100
    return product / (distance * distance + is_centre) + is_centre


# The pole of the cubic B-spline's prefilter, whose weights are √3 × pole ** |k|.
BSPLINE_POLE = math.sqrt(3) - 2


def _cardinal_spline(distance: Any, a: float) -> Any:
    """The cubic B-spline and its prefilter as one kernel.

    Past the distance 1, each lobe is the one before it times the prefilter's pole. The loop splits
    the distance into its fraction ``t`` and its whole part, bit by bit, and raises the pole to that
    whole part.
    """
    t, power, bit = distance, 1.0 + 0 * distance, 16.0
    while bit >= 1:
        is_set = t >= bit
        t, power, bit = t - is_set * bit, power * power * (1 + is_set * (BSPLINE_POLE - 1)), bit / 2
    main_lobe, side_lobe = (
        1 + t - (2 + 3 * BSPLINE_POLE) * t * t,
        3 * power * t * (1 - (1 + BSPLINE_POLE) * t),
    )
    return (1 - t) * ((distance < 1) * main_lobe + (distance >= 1) * side_lobe)


FILTERS = {
    each.name: each
    for each in (
        Filter("nearest", None, is_blending=False, onnx="nearest", sampling_taps=1),
        Filter("linear", _tent, onnx="linear", sampling_taps=2, is_compiled=True),
        Filter(
            "cubic",
            _keys_cubic,
            2,
            overshoots=True,
            onnx="cubic",
            sampling_taps=4,
            is_compiled=True,
        ),
        Filter(
            "label", _tent, is_blending=False, onnx="nearest", sampling_taps=2, is_compiled=True
        ),
        Filter("area", _tent, is_compiled=True, overlaps=True),
        Filter("lanczos", _lanczos, 3, overshoots=True, sampling_taps=6, is_compiled=True),
        # Truncated at these supports, it keeps the documented accuracy on three axes for any input.
        Filter(
            "bspline",
            _cardinal_spline,
            24,
            overshoots=True,
            sampling_taps=4,
            is_compiled=True,
            float32_support=12,
        ),
    )
}
MODES = tuple(FILTERS)
# The modes that GridSample and warps take.
SAMPLING_MODES = tuple(name for name in MODES if FILTERS[name].sampling_taps)
# The modes that ONNX itself defines.
ONNX_MODES = tuple(name for name in MODES if FILTERS[name].onnx == name)
