"""Where the input lies in the result, if a centre crop or padding came with the resize.

Both are averaged over coarse cells, which hides the filter, and compared by regression, which hides
a normalisation and the padding's value. What lines up best is only a guess, for the search to try.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.identification.pair import Pair

# By spatial rank: the cells along an axis, to find the scale and then the exact lengths.
COARSE, FINE = {1: 64, 2: 12, 3: 6}, {1: 512, 2: 64, 3: 20}
# The scales that are tried lie this far apart, and this far beyond those that just fill the result.
STRIDE, MOST_PADDED, MOST_CROPPED = 1.01, 4, 8
SHORTEST_SIDE = 8
GUESSES = 3
# How far a convention shifts the picture, in its output's pixels: not at all, or as "asymmetric".
LAGS = (0, 0.5)


class _Place(NamedTuple):
    """Along one axis: the result's edge e lies at the input's ``low`` + ``step`` × e."""

    low: float
    step: float
    # The resized length and the extent's start in it, or else the crop's length and start.
    length: int = 0
    start: int = 0
    lag: float = 0


class _Overlay:
    def __init__(self, pair: Pair) -> None:
        self.source, self.result = _running_sums(pair.source), _running_sums(pair.result)

    def cut(self, cells: int) -> None:
        lengths = [n - 1 for n in self.result.shape]
        self.edges = [np.linspace(0, m, min(cells, m // 2) + 1).round() for m in lengths]
        self.means = self.result
        for axis, edges in enumerate(self.edges):
            self.means = _cell_means(self.means, axis, edges)
        self.means = (self.means - self.means.mean()).ravel()

    def misfits(self, places: Sequence[_Place], axis: int, tried: Sequence[_Place]) -> list[float]:
        """What the regression leaves, for each place that is tried on this axis."""
        held, covered = self.source, np.ones([1] * len(places))
        for k, place in enumerate(places):
            if k != axis:
                held, covered = self._along(held, covered, k, place)
        return [self._residual(*self._along(held, covered, axis, place)) for place in tried]

    def misfit(self, places: Sequence[_Place]) -> float:
        return self.misfits(places, len(places) - 1, places[-1:])[0]

    def _along(self, sums: Array, covered: Array, axis: int, place: _Place) -> tuple[Array, Array]:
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


def framed(pair: Pair) -> Iterator[Pair]:
    """The likeliest extents after the resize, and then the likeliest crops before it."""
    sides = list(zip(pair.lengths, pair.out_lengths, strict=True))
    if len(sides) not in FINE or min(map(min, sides)) < SHORTEST_SIDE:
        return
    overlay = _Overlay(pair)
    overlay.cut(COARSE[len(sides)])
    if np.abs(overlay.means).max() < 1e-9:
        return
    roughs = [_rough(overlay, pair, lag) for lag in LAGS]
    overlay.cut(FINE[len(sides)])
    for options, proportions, whole, frame in (
        (_extents, pair.lengths, pair.out_lengths, pair.extended),
        (_crops, pair.out_lengths, pair.lengths, pair.cropped),
    ):
        seen = set()
        for rough in roughs:
            for guess in _guesses(overlay, rough, sides, options, proportions):
                if guess[0] != whole and guess not in seen:
                    seen.add(guess)
                    yield frame(*guess)


def _rough(overlay: _Overlay, pair: Pair, lag: float) -> list[_Place]:
    """The best centred place at any scale, with the input's proportions or the result's."""
    lengths, out_lengths = np.array(pair.lengths), np.array(pair.out_lengths)

    def centred(steps: Array) -> list[_Place]:
        lows = (lengths - steps * out_lengths) / 2
        return [_Place(low, step, lag=lag) for low, step in zip(lows, steps, strict=True)]

    choices = [np.ones(len(lengths))]
    for shape in (np.ones(len(lengths)), lengths / out_lengths):
        filling = lengths / out_lengths / shape
        low, high = filling.min() / MOST_CROPPED, filling.max() * MOST_PADDED
        choices += [shape * low * STRIDE**k for k in range(0, int(math.log(high / low, STRIDE)), 5)]
    choices.sort(key=lambda steps: overlay.misfit(centred(steps)))
    nearby = (steps * STRIDE**k for steps in choices[:GUESSES] for k in range(-2, 3))
    return min(map(centred, nearby), key=overlay.misfit)


def _near(length: float) -> range:
    slack = 3 * (STRIDE - 1) * length + 2
    return range(max(round(length - slack), 1), round(length + slack) + 1)


def _halves(difference: int) -> set[int]:
    return {difference // 2, -(-difference // 2)}


def _extents(n: int, m: int, step: float) -> list[_Place]:
    return [
        _Place(start * n / length, n / length, length, start)
        for length in _near(n / step)
        for start in _halves(length - m)
    ]


def _crops(n: int, m: int, step: float) -> list[_Place]:
    return [
        _Place(start, length / m, length, start)
        for length in _near(m * step)
        for start in _halves(n - length)
        if length <= n
    ]


def _guesses(
    overlay: _Overlay,
    rough: list[_Place],
    sides: Sequence[tuple[int, int]],
    options: Callable[[int, int, float], list[_Place]],
    proportions: Sequence[int],
) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Lengths and starts in whole pixels: the best in these proportions, and the best of any."""
    tried = [
        [each._replace(lag=place.lag) for each in options(*side, place.step)]
        for side, place in zip(sides, rough, strict=True)
    ]
    if not all(tried):
        return []
    free = itertools.product(*(own[:2] for own in _settled(overlay, list(rough), tried)))
    return [
        (tuple(place.length for place in each), tuple(place.start for place in each))
        for group in (_alike(tried, proportions), free)
        for each in sorted(group, key=overlay.misfit)[:GUESSES]
    ]


def _alike(tried: list[list[_Place]], proportions: Sequence[int]) -> Iterator[tuple[_Place, ...]]:
    """Lengths that have these proportions, however they were rounded."""
    shortest = int(np.argmin(proportions))
    for length in dict.fromkeys(place.length for place in tried[shortest]):
        scale = length / proportions[shortest]
        sides = zip(tried, proportions, strict=True)
        yield from itertools.product(
            *([p for p in own if abs(p.length - n * scale) < 0.999] for own, n in sides)
        )


def _settled(
    overlay: _Overlay, places: list[_Place], tried: list[list[_Place]]
) -> list[list[_Place]]:
    """Each axis's places, the best first, found an axis at a time."""
    leaders = list(tried)
    for axis in [*range(len(places)), *range(len(places) - 1)]:
        order = np.argsort(overlay.misfits(places, axis, tried[axis]))
        leaders[axis] = [tried[axis][k] for k in order]
        places[axis] = leaders[axis][0]
    return leaders
