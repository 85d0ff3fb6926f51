"""Measuring how well the input lines up with the result, at a given scale and offset.

Both are averaged over coarse cells, which hides the filter. They are compared by regression, which
hides a normalisation and the padding's value.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array


class Placement(NamedTuple):
    """Where the result lies on the input, along one axis.

    The result's pixel edge e lies at ``origin`` + ``step`` × e in the input.
    """

    origin: float
    step: float  # input pixels for each pixel of the result
    # For an extent: the resized length, and the extent's start in it. For a crop: its own.
    length: int = 0
    start: int = 0
    shift: float = 0  # how far the convention shifts the picture, in the result's pixels


class Overlay:
    """An input and a result as integral images, which give the mean of any box cheaply.

    Call ``divide_into_cells`` before measuring a residual.
    """

    def __init__(self, source: Array, result: Array) -> None:
        self.source, self.result = _integral_image(source), _integral_image(result)

    def with_result(self, result: Array) -> "Overlay":
        """A copy with the same input and another result, whose cells are still to be divided."""
        other = copy.copy(self)
        other.result = _integral_image(result)
        return other

    def divide_into_cells(self, cells: int) -> None:
        """Divide the result into at most ``cells`` cells along each axis, and take their means.

        A cell is at least two pixels long. ``means`` is flattened, and centred on 0.
        """
        lengths = [n - 1 for n in self.result.shape]
        self.edges = [np.linspace(0, m, min(cells, m // 2) + 1).round() for m in lengths]
        self.means = self.result
        for axis, edges in enumerate(self.edges):
            self.means = _cell_means(self.means, axis, edges)
        self.means = (self.means - self.means.mean()).ravel()

    def residuals(
        self, placements: Sequence[Placement], axis: int, tried: Sequence[Placement]
    ) -> list[float]:
        """Measure the residual of each placement ``tried`` on one axis, with the others fixed."""
        sums, covered = self.source, np.ones([1] * len(placements))
        for k, placement in enumerate(placements):
            if k != axis:
                sums, covered = self._average_along(sums, covered, k, placement)
        return [
            self._regress(*self._average_along(sums, covered, axis, placement))
            for placement in tried
        ]

    def residual(self, placements: Sequence[Placement]) -> float:
        """Measure how badly these placements, one for each axis, fit the result. 0 is perfect."""
        return self.residuals(placements, len(placements) - 1, placements[-1:])[0]

    def _average_along(
        self, sums: Array, covered: Array, axis: int, placement: Placement
    ) -> tuple[Array, Array]:
        """Average the input over the cells along one axis.

        Also update ``covered``, the fraction of each cell that lies inside the input.
        """
        edges = placement.origin + placement.step * self.edges[axis]
        fraction_inside = np.diff(edges.clip(0, sums.shape[axis] - 1)) / np.diff(edges)
        means = _cell_means(sums, axis, edges, placement.shift * placement.step)
        return means, covered * _broadcast_along(fraction_inside, axis, sums.ndim)

    def _regress(self, means: Array, covered: Array) -> float:
        """Regress the result's cells on the input's and on their coverage.

        Return the sum of the squared residuals.
        """
        terms = np.stack([(each - each.mean()).ravel() for each in (means, covered)])
        factors = np.linalg.lstsq(terms @ terms.T, terms @ self.means)[0]
        return float(np.square(self.means - factors @ terms).sum())


def _integral_image(values: Array) -> Array:
    """The summed-area table of one channel, scaled so that its largest magnitude is 1.

    For colour that is green, which a swap of red and blue leaves in its place.
    """
    green = 1 if values.shape[-1] > 2 else 0
    channel = values[..., green].astype(np.float64)
    sums = np.pad(np.nan_to_num(channel, copy=False, posinf=0, neginf=0), (1, 0))
    sums /= np.abs(sums).max() or 1
    for axis in range(sums.ndim):
        np.cumsum(sums, axis, out=sums)
    return sums


def _broadcast_along(values: Array, axis: int, rank: int) -> Array:
    """Reshape a vector so that it broadcasts along this axis."""
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def _cell_means(sums: Array, axis: int, edges: Array, shift: float = 0) -> Array:
    """Turn cumulative sums along an axis into the means between edges, which may be fractional.

    What lies beyond the array counts as 0.
    """
    inside = edges.clip(0, sums.shape[axis] - 1) - shift
    whole = inside.astype(int).clip(0, sums.shape[axis] - 2)
    below, above = sums.take(whole, axis), sums.take(whole + 1, axis)
    at_edges = below + (above - below) * _broadcast_along(inside - whole, axis, sums.ndim)
    return np.diff(at_edges, axis=axis) / _broadcast_along(np.diff(edges), axis, sums.ndim)
