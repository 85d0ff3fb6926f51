"""Filters that other libraries have and resamp lacks. They serve only to say why nothing fits."""

from collections.abc import Callable, Iterator

import numpy as np

from resamp.core.arrays import Array
from resamp.identification.sample import Lattice

# An overlap below this, in input pixels, is rounding error.
_MIN_OVERLAP = 1e-9

# (input indices as a row, output indices as a column, input pixels per output) -> weights
WeightFunction = Callable[[Array, Array, float], Array]


def _distance(j: Array, i: Array, step: float) -> Array:
    """The distance from the centre of output i to that of input j, in input pixels."""
    return j + 0.5 - (i + 0.5) * step


def _overlap(j: Array, i: Array, step: float) -> Array:
    """The length of input pixel j that output pixel i covers."""
    return np.maximum(np.minimum(j + 1, (i + 1) * step) - np.maximum(j, i * step), 0)


def _average_pooling(j: Array, i: Array, step: float) -> Array:
    """Give equal weight to every input pixel that the output pixel touches."""
    return (_overlap(j, i, step) > _MIN_OVERLAP).astype(float)


def _box(j: Array, i: Array, step: float) -> Array:
    """Give equal weight to every input pixel whose centre is inside the box."""
    distance = _distance(j, i, step) / max(step, 1)
    return ((distance > -0.5) & (distance <= 0.5)).astype(float)


def _lanczos(distance: Array, lobes: int) -> Array:
    return np.sinc(distance) * np.sinc(distance / lobes) * (np.abs(distance) < lobes)


UNSUPPORTED_FILTERS: dict[str, WeightFunction] = {
    'average pooling (torch\'s mode="area")': _average_pooling,
    "a box filter (Pillow's BOX)": _box,
    "Lanczos (cv2.INTER_LANCZOS4)": lambda j, i, step: _lanczos(_distance(j, i, step), 4),
}


def predict_all(lattice: Lattice) -> Iterator[tuple[str, Array]]:
    """Yield each unsupported filter's description, and its output on the lattice."""
    pair = lattice.pair
    for name, weigh in UNSUPPORTED_FILTERS.items():
        values = lattice.source
        for axis, (inputs, outputs) in enumerate(
            zip(lattice.input_indices, lattice.output_indices, strict=True)
        ):
            weights = weigh(inputs, outputs[:, None], pair.lengths[axis] / pair.out_lengths[axis])
            totals = weights.sum(axis=1, keepdims=True)
            weights = weights / np.where(totals == 0, 1, totals)
            values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
        if pair.source.dtype.kind in "iu":
            values = values.clip(np.iinfo(pair.source.dtype).min, np.iinfo(pair.source.dtype).max)
        yield name, values
