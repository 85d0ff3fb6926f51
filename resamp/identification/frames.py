"""Where the input lies in the result, if a crop, a flip or padding came with the resize.

What lines up best is only a guess, for the search to try.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.regions import Region, extent, size, whole
from resamp.identification.overlay import Overlay, Place
from resamp.identification.pair import Pair
from resamp.steps.extent import ANCHORED_AXES

# By spatial rank: the cells along an axis, to find the scale and then the exact lengths.
COARSE, FINE = {1: 64, 2: 12, 3: 6}, {1: 512, 2: 64, 3: 20}
# The scales that are tried lie this far apart, and this far beyond those that just fill the result.
STRIDE, MOST_PADDED, MOST_CROPPED = 1.01, 4, 8
SHORTEST_SIDE = 8
GUESSES = 3
# How far a convention shifts the picture, in its output's pixels: not at all, or as "asymmetric".
LAGS = (0, 0.5)
LINED_UP = 1e-4  # the share of the result's variance that such a place leaves unexplained
WIDEST_MARGIN = 64  # around a foreground


def _can_be_framed(pair: Pair) -> bool:
    return len(pair.lengths) in FINE and min(*pair.lengths, *pair.out_lengths) >= SHORTEST_SIDE


def framed(pair: Pair, anchor: str = "center") -> Iterator[Pair]:
    """The likeliest extents after the resize, and then the likeliest centre crops before it."""
    if not _can_be_framed(pair):
        return
    shares = _shares(pair, anchor)
    sides = list(zip(pair.lengths, pair.out_lengths, shares, strict=True))
    overlay = Overlay(pair.source, pair.result)
    overlay.cut(COARSE[len(sides)])
    if np.abs(overlay.means).max() < 1e-9:
        return
    roughs = [_rough(overlay, pair, shares, lag) for lag in LAGS]
    overlay.cut(FINE[len(sides)])
    ways = [
        (_extents, pair.lengths, pair.out_lengths, pair.extended),
        (_crops, pair.out_lengths, pair.lengths, pair.cropped),
    ]
    for options, proportions, uncut, frame in ways if anchor == "center" else ways[:1]:
        seen = set()
        for rough in roughs:
            for guess in _guesses(overlay, rough, sides, options, proportions):
                if guess[0] != uncut and guess not in seen:
                    seen.add(guess)
                    yield frame(*guess)


def reframed(pair: Pair) -> Iterator[Pair]:
    """The rarer frames: with a flip, an anchor, or a crop to the foreground."""
    if not _can_be_framed(pair):
        return
    overlay, rank = Overlay(pair.source, pair.result), len(pair.lengths)
    flips = {
        ",".join(sorted(pair.letters[axis].lower() for axis in axes)): axes
        for count in range(rank + 1)
        for axes in itertools.combinations(range(rank), count)
    }
    flips = _plausible_flips(overlay, pair, flips)
    yield from _stretched(overlay, pair, flips)
    placed = []
    for flip, axes in flips.items():
        own = overlay.against(np.flip(pair.result, axes))
        own.cut(COARSE[rank])
        for anchor in _distinct_anchors(pair):
            shares = [1 - s if k in axes else s for k, s in enumerate(_shares(pair, anchor))]
            placed.append((own.misfit(_rough(own, pair, shares, 0)), flip, anchor))
    for _, flip, anchor in sorted(placed)[:GUESSES]:
        if flip or anchor != "center":
            yield from framed(pair.flipped(flip), anchor)


def _plausible_flips(
    overlay: Overlay, pair: Pair, flips: dict[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """If the input lines up with the result as it is, only the flips that line up too."""
    filling = [Place(0, n / m) for n, m in zip(pair.lengths, pair.out_lengths, strict=True)]

    def lines_up(axes: tuple[int, ...]) -> bool:
        own = overlay.against(np.flip(pair.result, axes))
        own.cut(FINE[len(filling)])
        return bool(own.misfit(filling) <= LINED_UP * np.square(own.means).sum())

    return {flip: axes for flip, axes in flips.items() if lines_up(axes)} if lines_up(()) else flips


def _stretched(
    overlay: Overlay, pair: Pair, flips: Mapping[str, tuple[int, ...]]
) -> Iterator[Pair]:
    """Where all of the input, or of its foreground, fills the result, but for any padding."""
    everything, boxes = whole(pair.out_lengths), _foreground_boxes(pair)
    inner = _without_padding(pair.result)
    for window in [inner] if inner == everything else [inner, everything]:
        lengths, tried = extent(window), []
        for flip, axes in flips.items():
            own = overlay.against(np.flip(pair.result[window], axes))
            own.cut(FINE[len(window)])
            for margin, box in boxes.items():
                sides = zip(box, lengths, strict=True)
                places = [Place(part.start, (part.stop - part.start) / m) for part, m in sides]
                tried.append((own.misfit(places), flip, margin))
        for _, flip, margin in sorted(tried, key=lambda each: each[0])[:GUESSES]:
            found = (pair if margin is None else pair.cropped_to_foreground(margin)).flipped(flip)
            if window != everything:
                yield found.extended(lengths, tuple(-part.start for part in window))
            elif found is not pair:
                yield found


def _bounding_box(is_set: Array) -> Region | None:
    if not is_set.any():
        return None
    axes = range(is_set.ndim)
    lines = (np.flatnonzero(is_set.any(tuple(k for k in axes if k != axis))) for axis in axes)
    return tuple(slice(int(own[0]), int(own[-1]) + 1) for own in lines)


def _without_padding(result: Array) -> Region:
    """The part that is left once every side has lost its lines of one flat colour."""
    rank, window = result.ndim - 1, whole(result.shape[:-1])
    for corner in (0, -1):
        box = _bounding_box(np.any(result != result[(corner,) * rank], axis=-1))
        if box and min(extent(box)) >= SHORTEST_SIDE:
            window = min(window, box, key=size)
    return window


def _foreground_boxes(pair: Pair) -> dict[int | None, Region]:
    """The part of the input that each margin leaves; with None, all of it."""
    boxes: dict[int | None, Region] = {None: whole(pair.lengths)}
    tight = _bounding_box(np.any(pair.source, axis=-1)) or whole(pair.lengths)
    for margin in range(WIDEST_MARGIN + 1):
        sides = zip(tight, pair.lengths, strict=True)
        box = tuple(slice(max(p.start - margin, 0), min(p.stop + margin, n)) for p, n in sides)
        if box != boxes[None]:
            boxes[margin] = box
    return boxes


def _shares(pair: Pair, anchor: str) -> tuple[float, ...]:
    """For each axis, how much of what is cropped or padded lies before the picture."""
    at_start, at_end = ANCHORED_AXES[anchor]
    return tuple(0 if a in at_start else 1 if a in at_end else 0.5 for a in pair.letters)


def _distinct_anchors(pair: Pair) -> list[str]:
    by_shares: dict[tuple[float, ...], str] = {}
    for anchor in ANCHORED_AXES:
        by_shares.setdefault(_shares(pair, anchor), anchor)
    return list(by_shares.values())


def _rough(overlay: Overlay, pair: Pair, shares: Sequence[float], lag: float) -> list[Place]:
    """The best anchored place at any scale, with the input's proportions or the result's."""
    lengths, out_lengths = np.array(pair.lengths), np.array(pair.out_lengths)

    def anchored(steps: Array) -> list[Place]:
        lows = (lengths - steps * out_lengths) * shares
        return [Place(low, step, lag=lag) for low, step in zip(lows, steps, strict=True)]

    choices = [np.ones(len(lengths))]
    for shape in (np.ones(len(lengths)), lengths / out_lengths):
        filling = lengths / out_lengths / shape
        low, high = filling.min() / MOST_CROPPED, filling.max() * MOST_PADDED
        choices += [shape * low * STRIDE**k for k in range(0, int(math.log(high / low, STRIDE)), 5)]
    choices.sort(key=lambda steps: overlay.misfit(anchored(steps)))
    nearby = (steps * STRIDE**k for steps in choices[:GUESSES] for k in range(-2, 3))
    return min(map(anchored, nearby), key=overlay.misfit)


def _near(length: float) -> range:
    slack = 3 * (STRIDE - 1) * length + 2
    return range(max(round(length - slack), 1), round(length + slack) + 1)


def _starts(difference: int, share: float) -> set[int]:
    return {math.floor(difference * share), math.ceil(difference * share)}


def _extents(n: int, m: int, share: float, step: float) -> list[Place]:
    return [
        Place(start * n / length, n / length, length, start)
        for length in _near(n / step)
        for start in _starts(length - m, share)
    ]


def _crops(n: int, m: int, share: float, step: float) -> list[Place]:
    return [
        Place(start, length / m, length, start)
        for length in _near(m * step)
        for start in _starts(n - length, share)
        if length <= n
    ]


def _guesses(
    overlay: Overlay,
    rough: list[Place],
    sides: Sequence[tuple[int, int, float]],
    options: Callable[[int, int, float, float], list[Place]],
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


def _alike(tried: list[list[Place]], proportions: Sequence[int]) -> Iterator[tuple[Place, ...]]:
    """Lengths that have these proportions, however they were rounded."""
    shortest = int(np.argmin(proportions))
    for length in dict.fromkeys(place.length for place in tried[shortest]):
        scale = length / proportions[shortest]
        sides = zip(tried, proportions, strict=True)
        yield from itertools.product(
            *([p for p in own if abs(p.length - n * scale) < 0.999] for own, n in sides)
        )


def _settled(overlay: Overlay, places: list[Place], tried: list[list[Place]]) -> list[list[Place]]:
    """Each axis's places, the best first, found an axis at a time."""
    leaders = list(tried)
    for axis in [*range(len(places)), *range(len(places) - 1)]:
        order = np.argsort(overlay.misfits(places, axis, tried[axis]))
        leaders[axis] = [tried[axis][k] for k in order]
        places[axis] = leaders[axis][0]
    return leaders
