"""Guessing the framing: any crop, flip or padding that came with the resize.

A crop comes before the resize. An extent comes after it, and crops or pads to a given size. Each
guess is a ``Pair`` with that framing. It is only what lines up best, for the search to try.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.regions import Region, region_shape, region_size, whole
from resamp.identification.overlay import Overlay, Placement
from resamp.identification.pair import Pair
from resamp.steps.extent import ANCHORED_AXES

# The cells along an axis, by spatial rank. Coarse ones find the scale, fine ones the exact lengths.
COARSE_CELLS, FINE_CELLS = {1: 64, 2: 12, 3: 6}, {1: 512, 2: 64, 3: 20}
# Neighbouring scales differ by this factor. The first sweep tries only every fifth of them.
SCALE_RATIO, SWEEP_STRIDE = 1.01, 5
# The sweep goes beyond the scales at which the input just fills the result, by these factors.
MAX_PADDING_FACTOR, MAX_CROP_FACTOR = 4, 8
# Framing is not looked for if a side has fewer pixels than this.
MIN_SIDE = 8
# How many of the best guesses go on from each step of the search.
MAX_GUESSES = 3
# How far a convention shifts the picture, in output pixels: not at all, or as "asymmetric" does.
SHIFTS = (0, 0.5)
# A placement lines up if it leaves at most this fraction of the result's variance unexplained.
MAX_ALIGNED_RESIDUAL = 1e-4
# The result is flat if its cell means vary by less than this fraction of its largest value.
MIN_CONTRAST = 1e-9
# A length that was rounded, up or down, is less than this many pixels from the exact one.
MAX_ROUNDING = 0.999
# The widest margin that is tried around the foreground, in pixels.
MAX_MARGIN = 64


def _can_be_framed(pair: Pair) -> bool:
    """Whether the images have a rank that is supported, and sides long enough to line up."""
    return len(pair.lengths) in FINE_CELLS and min(*pair.lengths, *pair.out_lengths) >= MIN_SIDE


def guess_framings(pair: Pair, anchor: str = "center") -> Iterator[Pair]:
    """Yield the likeliest extents at this anchor, and then for the centre the likeliest crops."""
    if not _can_be_framed(pair):
        return
    fractions = _anchor_fractions(pair, anchor)
    sides = list(zip(pair.lengths, pair.out_lengths, fractions, strict=True))
    overlay = Overlay(pair.source, pair.result)
    overlay.divide_into_cells(COARSE_CELLS[len(sides)])
    if np.abs(overlay.means).max() < MIN_CONTRAST:
        return
    rough_placements = [_find_rough_placement(overlay, pair, fractions, shift) for shift in SHIFTS]
    overlay.divide_into_cells(FINE_CELLS[len(sides)])
    framings = [(_extent_placements, pair.lengths, pair.out_lengths, pair.with_extent)]
    if anchor == "center":
        framings.append((_crop_placements, pair.out_lengths, pair.lengths, pair.with_crop))
    for list_placements, proportions, unframed_lengths, apply_framing in framings:
        seen = set()
        for rough in rough_placements:
            guesses = _guess_lengths_and_starts(overlay, rough, sides, list_placements, proportions)
            for lengths, starts in guesses:
                if lengths != unframed_lengths and (lengths, starts) not in seen:
                    seen.add((lengths, starts))
                    yield apply_framing(lengths, starts)


def guess_rare_framings(pair: Pair) -> Iterator[Pair]:
    """Yield the likeliest framings with a flip, another anchor, or a crop to the foreground."""
    if not _can_be_framed(pair):
        return
    overlay, rank = Overlay(pair.source, pair.result), len(pair.lengths)
    flips = {
        ",".join(sorted(pair.letters[axis].lower() for axis in axes)): axes
        for count in range(rank + 1)
        for axes in itertools.combinations(range(rank), count)
    }
    flips = _plausible_flips(overlay, pair, flips)
    yield from _guess_stretched_framings(overlay, pair, flips)
    placed = []
    for flip, axes in flips.items():
        flipped = overlay.with_result(np.flip(pair.result, axes))
        flipped.divide_into_cells(COARSE_CELLS[rank])
        for anchor in _distinct_anchors(pair):
            fractions = [
                1 - s if k in axes else s for k, s in enumerate(_anchor_fractions(pair, anchor))
            ]
            rough = _find_rough_placement(flipped, pair, fractions, 0)
            placed.append((flipped.residual(rough), flip, anchor))
    for _, flip, anchor in sorted(placed)[:MAX_GUESSES]:
        if flip or anchor != "center":
            yield from guess_framings(pair.with_flip(flip), anchor)


def _plausible_flips(
    overlay: Overlay, pair: Pair, flips: dict[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """Narrow down the flips to try.

    If the input lines up with the result as it is, keep only the flips that line up too.
    """
    filling = [Placement(0, n / m) for n, m in zip(pair.lengths, pair.out_lengths, strict=True)]

    def lines_up(axes: tuple[int, ...]) -> bool:
        flipped = overlay.with_result(np.flip(pair.result, axes))
        flipped.divide_into_cells(FINE_CELLS[len(filling)])
        variation = np.square(flipped.means).sum()
        return bool(flipped.residual(filling) <= MAX_ALIGNED_RESIDUAL * variation)

    if not lines_up(()):
        return flips
    return {flip: axes for flip, axes in flips.items() if lines_up(axes)}


def _guess_stretched_framings(
    overlay: Overlay, pair: Pair, flips: Mapping[str, tuple[int, ...]]
) -> Iterator[Pair]:
    """Yield framings in which the input, or its foreground, fills all but the result's padding."""
    everything, boxes = whole(pair.out_lengths), _foreground_boxes(pair)
    inner = _find_unpadded_region(pair.result)
    for window in [inner] if inner == everything else [inner, everything]:
        lengths, tried = region_shape(window), []
        for flip, axes in flips.items():
            flipped = overlay.with_result(np.flip(pair.result[window], axes))
            flipped.divide_into_cells(FINE_CELLS[len(window)])
            for margin, box in boxes.items():
                sides = zip(box, lengths, strict=True)
                placements = [
                    Placement(part.start, (part.stop - part.start) / m) for part, m in sides
                ]
                tried.append((flipped.residual(placements), flip, margin))
        for _, flip, margin in sorted(tried, key=lambda each: each[0])[:MAX_GUESSES]:
            found = (pair if margin is None else pair.with_foreground_crop(margin)).with_flip(flip)
            if window != everything:
                yield found.with_extent(lengths, tuple(-part.start for part in window))
            elif found is not pair:
                yield found


def _bounding_box(is_set: Array) -> Region | None:
    """The bounding box of the true elements, or None if there are none."""
    if not is_set.any():
        return None
    axes = range(is_set.ndim)
    lines = (np.flatnonzero(is_set.any(tuple(k for k in axes if k != axis))) for axis in axes)
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in lines)


def _find_unpadded_region(result: Array) -> Region:
    """Find the part of the result that is inside a border of one flat colour.

    That colour is taken from the first corner or the last, whichever leaves less.
    """
    rank, window = result.ndim - 1, whole(result.shape[:-1])
    for corner in (0, -1):
        box = _bounding_box(np.any(result != result[(corner,) * rank], axis=-1))
        if box and min(region_shape(box)) >= MIN_SIDE:
            window = min(window, box, key=region_size)
    return window


def _foreground_boxes(pair: Pair) -> dict[int | None, Region]:
    """The bounding box of the input's nonzero pixels, by margin. None gives the whole input."""
    boxes: dict[int | None, Region] = {None: whole(pair.lengths)}
    tight = _bounding_box(np.any(pair.source, axis=-1)) or whole(pair.lengths)
    for margin in range(MAX_MARGIN + 1):
        sides = zip(tight, pair.lengths, strict=True)
        box = tuple(slice(max(p.start - margin, 0), min(p.stop + margin, n)) for p, n in sides)
        if box != boxes[None]:
            boxes[margin] = box
    return boxes


def _anchor_fractions(pair: Pair, anchor: str) -> tuple[float, ...]:
    """For each axis, the fraction of the cropping or padding that lies before the picture."""
    at_start, at_end = ANCHORED_AXES[anchor]
    return tuple(0 if a in at_start else 1 if a in at_end else 0.5 for a in pair.letters)


def _distinct_anchors(pair: Pair) -> list[str]:
    """The anchors, without those that mean the same as an earlier one on these axes."""
    by_fractions: dict[tuple[float, ...], str] = {}
    for anchor in ANCHORED_AXES:
        by_fractions.setdefault(_anchor_fractions(pair, anchor), anchor)
    return list(by_fractions.values())


def _find_rough_placement(
    overlay: Overlay, pair: Pair, fractions: Sequence[float], shift: float
) -> list[Placement]:
    """Sweep over scales to find the anchored placement that lines up best, one for each axis.

    The scales either keep the input's proportions or stretch them to the result's.
    """
    lengths, out_lengths = np.array(pair.lengths), np.array(pair.out_lengths)

    def anchor_at(steps: Array) -> list[Placement]:
        origins = (lengths - steps * out_lengths) * fractions
        return [
            Placement(origin, step, shift=shift)
            for origin, step in zip(origins, steps, strict=True)
        ]

    choices = [np.ones(len(lengths))]
    for shape in (np.ones(len(lengths)), lengths / out_lengths):
        filling = lengths / out_lengths / shape
        low, high = filling.min() / MAX_CROP_FACTOR, filling.max() * MAX_PADDING_FACTOR
        choices += [
            shape * low * SCALE_RATIO**k
            for k in range(0, int(math.log(high / low, SCALE_RATIO)), SWEEP_STRIDE)
        ]
    choices.sort(key=lambda steps: overlay.residual(anchor_at(steps)))
    nearby = (steps * SCALE_RATIO**k for steps in choices[:MAX_GUESSES] for k in range(-2, 3))
    return min(map(anchor_at, nearby), key=overlay.residual)


def _nearby_lengths(length: float) -> range:
    """The whole lengths within three steps of scale, plus two pixels, of a rough length."""
    slack = 3 * (SCALE_RATIO - 1) * length + 2
    return range(max(round(length - slack), 1), round(length + slack) + 1)


def _possible_starts(difference: int, fraction: float) -> set[int]:
    """The starts that put this fraction of a difference first, rounded down or up."""
    return {math.floor(difference * fraction), math.ceil(difference * fraction)}


def _extent_placements(
    in_length: int, out_length: int, fraction: float, step: float
) -> list[Placement]:
    """List one axis's placements near ``step`` for a resize that is followed by an extent."""
    return [
        Placement(start * in_length / length, in_length / length, length, start)
        for length in _nearby_lengths(in_length / step)
        for start in _possible_starts(length - out_length, fraction)
    ]


def _crop_placements(
    in_length: int, out_length: int, fraction: float, step: float
) -> list[Placement]:
    """List one axis's placements near ``step`` for a crop that is followed by a resize."""
    return [
        Placement(start, length / out_length, length, start)
        for length in _nearby_lengths(out_length * step)
        for start in _possible_starts(in_length - length, fraction)
        if length <= in_length
    ]


def _guess_lengths_and_starts(
    overlay: Overlay,
    rough: list[Placement],
    sides: Sequence[tuple[int, int, float]],
    list_placements: Callable[[int, int, float, float], list[Placement]],
    proportions: Sequence[int],
) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Refine a rough placement into a few guesses at the lengths and starts, in whole pixels.

    The best guesses that have these proportions come first, and then the best of any proportions.
    """
    tried = [
        [each._replace(shift=placement.shift) for each in list_placements(*side, placement.step)]
        for side, placement in zip(sides, rough, strict=True)
    ]
    if not all(tried):
        return []
    ranked = _rank_by_axis(overlay, list(rough), tried)
    free = itertools.product(*(choices[:2] for choices in ranked))
    return [
        (
            tuple(placement.length for placement in each),
            tuple(placement.start for placement in each),
        )
        for group in (_proportional_placements(tried, proportions), free)
        for each in sorted(group, key=overlay.residual)[:MAX_GUESSES]
    ]


def _proportional_placements(
    tried: list[list[Placement]], proportions: Sequence[int]
) -> Iterator[tuple[Placement, ...]]:
    """Yield the combinations whose lengths have these proportions, however they were rounded."""
    shortest = int(np.argmin(proportions))
    for length in dict.fromkeys(placement.length for placement in tried[shortest]):
        scale = length / proportions[shortest]
        sides = zip(tried, proportions, strict=True)
        yield from itertools.product(
            *(
                [p for p in choices if abs(p.length - n * scale) < MAX_ROUNDING]
                for choices, n in sides
            )
        )


def _rank_by_axis(
    overlay: Overlay, placements: list[Placement], tried: list[list[Placement]]
) -> list[list[Placement]]:
    """Sort each axis's ``tried`` placements, the best first, by coordinate descent.

    The descent starts from ``placements``, and updates that list.
    """
    ranked = list(tried)
    for axis in [*range(len(placements)), *range(len(placements) - 1)]:
        order = np.argsort(overlay.residuals(placements, axis, tried[axis]))
        ranked[axis] = [tried[axis][k] for k in order]
        placements[axis] = ranked[axis][0]
    return ranked
