"""How well the input, laid over the result at some place, explains it.

Both are averaged over coarse cells, which hides the filter, and compared by regression, which hides
a normalisation and the padding's value.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array


class Placement(NamedTuple):
    """Along one axis: the result's edge e lies at the input's ``low`` + ``step`` × e."""

    origin: float
    step: float
    # The resized length and the extent's start in it, or else the crop's length and start.
    length: int = 0
    start: int = 0
    shift: float = 0


class Overlay:
    def __init__(self, source: Array, result: Array) -> None:
        self.source, self.result = _integral_image(source), _integral_image(result)

    def with_result(self, result: Array) -> "Overlay":
        """The same input over another result."""
        other = copy.copy(self)
        other.result = _integral_image(result)
        return other

    def divide_into_cells(self, cells: int) -> None:
        lengths = [n - 1 for n in self.result.shape]
        self.edges = [np.linspace(0, m, min(cells, m // 2) + 1).round() for m in lengths]
        self.means = self.result
        for axis, edges in enumerate(self.edges):
            self.means = _cell_means(self.means, axis, edges)
        self.means = (self.means - self.means.mean()).ravel()

    def residuals(
        self, placements: Sequence[Placement], axis: int, tried: Sequence[Placement]
    ) -> list[float]:
        """What the regression leaves, for each place that is tried on this axis."""
        sums, covered = self.source, np.ones([1] * len(placements))
        for k, placement in enumerate(placements):
            if k != axis:
                sums, covered = self._average_along(sums, covered, k, placement)
        return [
            self._regress(*self._average_along(sums, covered, axis, placement))
            for placement in tried
        ]

    def residual(self, placements: Sequence[Placement]) -> float:
        return self.residuals(placements, len(placements) - 1, placements[-1:])[0]

    def _average_along(
        self, sums: Array, covered: Array, axis: int, placement: Placement
    ) -> tuple[Array, Array]:
        edges = placement.origin + placement.step * self.edges[axis]
        fraction_inside = np.diff(edges.clip(0, sums.shape[axis] - 1)) / np.diff(edges)
        means = _cell_means(sums, axis, edges, placement.shift * placement.step)
        return means, covered * _broadcast_along(fraction_inside, axis, sums.ndim)

    def _regress(self, means: Array, covered: Array) -> float:
        terms = np.stack([(each - each.mean()).ravel() for each in (means, covered)])
        factors = np.linalg.lstsq(terms @ terms.T, terms @ self.means)[0]
        return float(np.square(self.means - factors @ terms).sum())


def _integral_image(values: Array) -> Array:
    """Of green, which a swap of red and blue leaves in its place."""
    green = 1 if values.shape[-1] > 2 else 0
    channel = values[..., green].astype(np.float64)
    sums = np.pad(np.nan_to_num(channel, copy=False, posinf=0, neginf=0), (1, 0))
    sums /= np.abs(sums).max() or 1
    for axis in range(sums.ndim):
        np.cumsum(sums, axis, out=sums)
    return sums


def _broadcast_along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def _cell_means(sums: Array, axis: int, edges: Array, shift: float = 0) -> Array:
    """What lies beyond the array counts as 0."""
    inside = edges.clip(0, sums.shape[axis] - 1) - shift
    whole = inside.astype(int).clip(0, sums.shape[axis] - 2)
    below, above = sums.take(whole, axis), sums.take(whole + 1, axis)
    at_edges = below + (above - below) * _broadcast_along(inside - whole, axis, sums.ndim)
    return np.diff(at_edges, axis=axis) / _broadcast_along(np.diff(edges), axis, sums.ndim)
