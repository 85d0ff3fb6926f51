"""Computes a resize's taps along one axis: which inputs each output reads, with what weights.

Positions are whole numbers over one denominator, so an output's taps do not depend on which other
outputs are computed with it. ``kernels.resize.tables`` does the same in compiled code. It is handed
the results from here for filters that are not compiled, and for ratios too fine for 64 bits.

Where a function takes ``low`` and ``high``, it covers the outputs from ``low`` up to, but not
including, ``high``.
"""

import functools
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.filters import FILTERS, Filter
from resamp.core.spec import AxisMap, ResizeSpec

# For each nearest_mode, (a, b) such that a position rounds up when its remainder is at least (a ×
# denominator + b) // 2.
ROUND_UP_THRESHOLDS = {
    "floor": (2, 0),
    "ceil": (0, 2),
    "round_prefer_floor": (1, 2),
    "round_prefer_ceil": (1, 1),
}
# float64 holds every whole number below this exactly.
_FLOAT64_EXACT_LIMIT = 2**53
# Positions are clamped to ± this many pixels, so that adding an offset cannot overflow int64.
_MAX_POSITION = 2**62


class AxisTaps(NamedTuple):
    """The taps of one axis: output i is the sum over k of weights[i, k] × input[start[i] + k].

    The weights of taps beyond an edge are already folded into those of the inputs.
    """

    start: Array
    weights: Array


def filter_of(axis: AxisMap, spec: ResizeSpec) -> Filter:
    return FILTERS[axis.mode] if axis.mode else spec.filter


def filter_support(chosen: Filter, spec: ResizeSpec) -> int:
    """Return the filter's radius before any widening, at the precision of this spec's sums."""
    if spec.sums_in_float32 and chosen.float32_support:
        return chosen.float32_support
    return chosen.support


def picks_one_input(axis: AxisMap, spec: ResizeSpec) -> bool:
    """Whether each output is a copy of one input along this axis."""
    return axis.untouched or (axis.mode or spec.mode) == "nearest"


def distance_scale(axis: AxisMap, spec: ResizeSpec) -> tuple[int, int]:
    """Return the ratio (p, q) by which distances are multiplied before the filter weighs them.

    A ratio below 1 widens the filter, as antialiasing does when it shrinks an axis.
    """
    if filter_of(axis, spec).overlaps:  # an output pixel is as wide as the step, if there is one
        _, step, denominator = axis.line
        return 2 * denominator, denominator + (abs(step) or denominator)
    return axis.ratio if spec.antialias and axis.ratio[0] < axis.ratio[1] else (1, 1)


def _clamp(values: Array, low: int, high: int) -> Array:
    return np.minimum(np.maximum(values, low), high)  # np.clip is slow to start


def filter_radius(axis: AxisMap, spec: ResizeSpec) -> int:
    """Return how many inputs the widened filter covers on each side of a position."""
    if (axis.mode or spec.mode) == "nearest":
        return 1
    p, q = distance_scale(axis, spec)
    return -(-filter_support(filter_of(axis, spec), spec) * q // p)


def filter_width(axis: AxisMap, spec: ResizeSpec) -> int:
    """Return the most inputs that one output gives weight to, ignoring the ends of the axis."""
    if picks_one_input(axis, spec):
        return 1
    p, q = distance_scale(axis, spec)
    return -(-2 * filter_support(filter_of(axis, spec), spec) * q // p)


def round_up_threshold(spec: ResizeSpec, denominator: int) -> int:
    """Return the least remainder, over this denominator, at which nearest takes the next input."""
    a, b = ROUND_UP_THRESHOLDS[spec.nearest_mode]
    return (a * denominator + b) // 2


def tap_count(axis: AxisMap, spec: ResizeSpec) -> int:
    """Return the number of taps in each row of this axis's table."""
    if picks_one_input(axis, spec):
        return 1
    return min(2 * filter_radius(axis, spec), axis.length)


def interpolated_outputs(axis: AxisMap, spec: ResizeSpec) -> range:
    """Return the outputs that are interpolated. Under a roi, the others lie outside the input."""
    everything = range(axis.out_length)
    if not spec.crops or axis.untouched:
        return everything
    if spec.convention.outside:
        kept = np.flatnonzero(~spec.convention.outside(axis, spec))
        return range(kept[0], kept[-1] + 1) if len(kept) else range(0)
    first, step, denominator = axis.line
    last = (axis.length - 1) * denominator
    if step == 0:
        return everything if 0 <= first <= last else range(0)
    # The outputs i with low ≤ i × |step| ≤ high.
    low, high = (-first, last - first) if step > 0 else (first - last, first)
    return everything[max(-(-low // abs(step)), 0) : max(high // abs(step) + 1, 0)]


def source_span(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> slice:
    """Return the range of inputs that these outputs may read."""
    if axis.untouched:
        return slice(low, high)
    if high <= low:
        return slice(0, 0)
    count, (first, step, denominator) = tap_count(axis, spec), axis.line
    if not picks_one_input(axis, spec):
        starts = [
            (first + i * step) // denominator - filter_radius(axis, spec) + 1
            for i in (low, high - 1)
        ]
    elif spec.convention.nearest_indices:
        starts = _convention_indices(axis, spec)[[low, high - 1]].tolist()
    else:
        rounding_offset = denominator - round_up_threshold(spec, denominator)
        starts = [(first + i * step + rounding_offset) // denominator for i in (low, high - 1)]
    first, last = sorted(min(max(start, 0), axis.length - count) for start in starts)
    return slice(first, last + count)


def _positions(axis: AxisMap, low: int, high: int, headroom: int) -> tuple[Array, Array, int]:
    """Return each output position's whole part and remainder, and their denominator.

    Remainders are Python integers if float64 could not hold them exactly once they are multiplied
    by ``headroom``.
    """
    first, step, denominator = axis.line
    largest = max(abs(first) + abs(step) * max(high, 1), denominator * headroom)
    dtype = np.int64 if largest < _FLOAT64_EXACT_LIMIT else object
    numerators = first + step * np.arange(low, high, dtype=dtype)
    whole = _clamp(numerators // denominator, -_MAX_POSITION, _MAX_POSITION)
    return whole.astype(np.int64, copy=False), numerators % denominator, denominator


@functools.lru_cache(16)
def _convention_indices(axis: AxisMap, spec: ResizeSpec) -> Array:
    """Return nearest's indices for the whole axis by another library's rule, clamped."""
    assert spec.convention.nearest_indices
    return np.clip(spec.convention.nearest_indices(axis, spec), 0, axis.length - 1)


def nearest_indices(
    axis: AxisMap, spec: ResizeSpec, low: int = 0, high: int | None = None
) -> Array:
    """Return the input index that nearest mode picks for each of these outputs."""
    high = axis.out_length if high is None else high
    if axis.untouched:
        return np.arange(low, high)
    if spec.convention.nearest_indices:
        return _convention_indices(axis, spec)[low:high]
    whole, remainder, denominator = _positions(axis, low, high, 2)
    return _clamp(whole + (remainder >= round_up_threshold(spec, denominator)), 0, axis.length - 1)


def unnormalised_taps(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> AxisTaps:
    """Compute taps whose weights are the filter's own values, not yet scaled to sum to 1."""
    (p, q), radius, count = (
        distance_scale(axis, spec),
        filter_radius(axis, spec),
        tap_count(axis, spec),
    )
    headroom = max((radius + 1) * p, q)
    whole, remainder, denominator = _positions(axis, low, high, headroom)
    offsets = np.arange(1 - radius, radius + 1)
    gaps = np.abs(offsets.astype(remainder.dtype) * denominator - remainder[:, None])
    distances = gaps * p / (denominator * q)
    chosen = filter_of(axis, spec)
    assert chosen.weights
    distances = np.minimum(distances.astype(np.float64, copy=False), filter_support(chosen, spec))
    values = chosen.weights(distances, spec.cubic_coeff_a)
    if chosen.overlaps:
        values = np.minimum(values, min(p, 2 * q - p) / q)

    # Near an edge, a tap beyond the input adds its weight to the border pixel. With exclude_outside
    # it is dropped instead, unless that would leave no weight at all.
    start = _clamp(whole + (1 - radius), 0, axis.length - count)
    at_edge = np.flatnonzero((whole < radius - 1) | (whole + radius >= axis.length))
    indices = whole[at_edge, None] + offsets
    clamped, edge_values = _clamp(indices, 0, axis.length - 1), values[at_edge]
    if spec.exclude_outside:
        kept = np.where(indices == clamped, edge_values, 0.0)
        edge_values = np.where(kept.sum(axis=1, keepdims=True) == 0, edge_values, kept)
    bins = clamped - start[at_edge, None] + count * np.arange(len(at_edge))[:, None]
    folded = np.bincount(bins.ravel(), edge_values.ravel(), len(at_edge) * count)
    values = values[:, :count]
    values[at_edge] = folded.reshape(-1, count)
    return AxisTaps(start, values)


def axis_taps(axis: AxisMap, spec: ResizeSpec, low: int = 0, high: int | None = None) -> AxisTaps:
    """Compute the final taps: normalised, and then adjusted as the convention asks."""
    high = axis.out_length if high is None else high
    if picks_one_input(axis, spec):
        return AxisTaps(nearest_indices(axis, spec, low, high), np.ones((high - low, 1)))
    start, values = unnormalised_taps(axis, spec, low, high)
    weights = values / values.sum(axis=1, keepdims=True)
    adjust = spec.convention.adjust_weights
    return AxisTaps(start, adjust(weights) if adjust else weights)
