"""Filters that resamp lacks. They are only recognised, to say why nothing fits."""

from collections.abc import Callable, Iterator

import numpy as np

from resamp.core.arrays import Array
from resamp.identification.sample import Sample

# (input indices as a row, output indices as a column, input pixels per output) -> weights
Filter = Callable[[Array, Array, float], Array]


def _distance(j: Array, i: Array, step: float) -> Array:
    return j + 0.5 - (i + 0.5) * step


def _area(j: Array, i: Array, step: float) -> Array:
    return np.maximum(np.minimum(j + 1, (i + 1) * step) - np.maximum(j, i * step), 0)


def _pooled(j: Array, i: Array, step: float) -> Array:
    return (_area(j, i, step) > 1e-9).astype(float)


def _box(j: Array, i: Array, step: float) -> Array:
    distance = _distance(j, i, step) / max(step, 1)
    return ((distance > -0.5) & (distance <= 0.5)).astype(float)


def _lanczos(distance: Array, lobes: int) -> Array:
    return np.sinc(distance) * np.sinc(distance / lobes) * (np.abs(distance) < lobes)


FILTERS: dict[str, Filter] = {
    'average pooling (torch\'s mode="area")': _pooled,
    "a box filter (Pillow's BOX)": _box,
    "Lanczos (cv2.INTER_LANCZOS4)": lambda j, i, step: _lanczos(_distance(j, i, step), 4),
}


def predictions(sample: Sample) -> Iterator[tuple[str, Array]]:
    pair = sample.pair
    for name, weigh in FILTERS.items():
        values = sample.source
        for axis, (near, lines) in enumerate(zip(sample.near, sample.lines, strict=True)):
            weights = weigh(near, lines[:, None], pair.lengths[axis] / pair.out_lengths[axis])
            totals = weights.sum(axis=1, keepdims=True)
            weights = weights / np.where(totals == 0, 1, totals)
            values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
        if pair.source.dtype.kind in "iu":
            values = values.clip(np.iinfo(pair.source.dtype).min, np.iinfo(pair.source.dtype).max)
        yield name, values
