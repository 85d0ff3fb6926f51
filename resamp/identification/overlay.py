"""How well the input, laid over the result at some place, explains it.

Both are averaged over coarse cells, which hides the filter, and compared by regression, which hides
a normalisation and the padding's value.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array


class Place(NamedTuple):
    """Along one axis: the result's edge e lies at the input's ``low`` + ``step`` × e."""

    low: float
    step: float
    # The resized length and the extent's start in it, or else the crop's length and start.
    length: int = 0
    start: int = 0
    lag: float = 0


class Overlay:
    def __init__(self, source: Array, result: Array) -> None:
        self.source, self.result = _running_sums(source), _running_sums(result)

    def against(self, result: Array) -> "Overlay":
        """The same input over another result."""
        other = copy.copy(self)
        other.result = _running_sums(result)
        return other

    def cut(self, cells: int) -> None:
        lengths = [n - 1 for n in self.result.shape]
        self.edges = [np.linspace(0, m, min(cells, m // 2) + 1).round() for m in lengths]
        self.means = self.result
        for axis, edges in enumerate(self.edges):
            self.means = _cell_means(self.means, axis, edges)
        self.means = (self.means - self.means.mean()).ravel()

    def misfits(self, places: Sequence[Place], axis: int, tried: Sequence[Place]) -> list[float]:
        """What the regression leaves, for each place that is tried on this axis."""
        held, covered = self.source, np.ones([1] * len(places))
        for k, place in enumerate(places):
            if k != axis:
                held, covered = self._along(held, covered, k, place)
        return [self._residual(*self._along(held, covered, axis, place)) for place in tried]

    def misfit(self, places: Sequence[Place]) -> float:
        return self.misfits(places, len(places) - 1, places[-1:])[0]

    def _along(self, sums: Array, covered: Array, axis: int, place: Place) -> tuple[Array, Array]:
        edges = place.low + place.step * self.edges[axis]
        share = np.diff(edges.clip(0, sums.shape[axis] - 1)) / np.diff(edges)
        means = _cell_means(sums, axis, edges, place.lag * place.step)
        return means, covered * _on_axis(share, axis, sums.ndim)

    def _residual(self, means: Array, covered: Array) -> float:
        terms = np.stack([(each - each.mean()).ravel() for each in (means, covered)])
        factors = np.linalg.lstsq(terms @ terms.T, terms @ self.means)[0]
        return float(np.square(self.means - factors @ terms).sum())


def _running_sums(values: Array) -> Array:
    """Of green, which a swap of red and blue leaves in its place."""
    channel = values[..., int(values.shape[-1] > 2)].astype(np.float64)
    sums = np.pad(np.nan_to_num(channel, copy=False, posinf=0, neginf=0), (1, 0))
    sums /= np.abs(sums).max() or 1
    for axis in range(sums.ndim):
        np.cumsum(sums, axis, out=sums)
    return sums


def _on_axis(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def _cell_means(sums: Array, axis: int, edges: Array, shift: float = 0) -> Array:
    """What lies beyond the array counts as 0."""
    inside = edges.clip(0, sums.shape[axis] - 1) - shift
    whole = inside.astype(int).clip(0, sums.shape[axis] - 2)
    below, above = sums.take(whole, axis), sums.take(whole + 1, axis)
    at_edges = below + (above - below) * _on_axis(inside - whole, axis, sums.ndim)
    return np.diff(at_edges, axis=axis) / _on_axis(np.diff(edges), axis, sums.ndim)
