"""The filters. A record in FILTERS is all that resizing, the commands and their help need.

NumPy is imported on use, since ``--help`` lists these names.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Filter(NamedTuple):
    name: str
    # (distances in inputs, cubic_coeff_a) -> weights, which need not sum to 1. None for nearest.
    weights: Callable[[Any, float], Any] | None
    # The distance from which the weight is zero.
    support: int = 1
    # Whether a result is a weighted sum of the inputs, and not one of them.
    mixes: bool = True
    # Whether a result can leave the range of its inputs.
    overshoots: bool = False
    # The mode that stands for it in an ONNX model, and in other libraries.
    onnx: str | None = None
    # GridSample's taps along an axis, or 0 where ``kernels.locate`` lacks these weights.
    window: int = 0
    # Whether ``kernels.tables`` has these weights. Others are tabulated in NumPy, more slowly.
    is_compiled: bool = False


def _tent(distance: Any, a: float) -> Any:
    import numpy as np

    return np.maximum(1 - distance, 0.0)


def _keys_cubic(distance: Any, a: float) -> Any:
    """Factored, so that the distances 1 and 2 give exactly zero."""
    import numpy as np

    d = np.minimum(distance, 2.0)
    return (d - 1) * np.where(d <= 1, ((a + 2) * d - 1) * d - 1, a * (d - 2) ** 2)


FILTERS = {
    each.name: each
    for each in (
        Filter("nearest", None, mixes=False, onnx="nearest", window=1),
        Filter(
            "linear",
            _tent,
            onnx="linear",
            window=2,
            is_compiled=True,
        ),
        Filter(
            "cubic",
            _keys_cubic,
            support=2,
            overshoots=True,
            onnx="cubic",
            window=4,
            is_compiled=True,
        ),
        Filter("label", _tent, mixes=False, onnx="nearest", window=2, is_compiled=True),
    )
}
MODES = tuple(FILTERS)
SAMPLING_MODES = tuple(name for name in MODES if FILTERS[name].window)
ONNX_MODES = tuple(name for name in MODES if FILTERS[name].onnx == name)
