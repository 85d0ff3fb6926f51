"""From an axis's coordinate map to the inputs and weights of each output.

Positions are whole numbers over one denominator, so an output's taps do not depend on which other
outputs are worked out with it.
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.spec import AxisMap, ResizeSpec

_ONE = Fraction(1)
_LARGEST_REMEMBERED_TABLE = 1 << 13


class AxisTaps(NamedTuple):
    """Output i is the sum over k of weights[i, k] × input[start[i] + k]. Edges are folded in."""

    start: Array
    weights: Array


def _squeeze(axis: AxisMap, spec: ResizeSpec) -> Fraction:
    shrinks = axis.scale.numerator < axis.scale.denominator
    return axis.scale if spec.antialias and shrinks else _ONE


def _clamped(values: Array, low: int, high: int) -> Array:
    return np.minimum(np.maximum(values, low), high)  # np.clip is slow to start


def reach(axis: AxisMap, spec: ResizeSpec) -> int:
    """How many inputs the filter covers on each side of a position."""
    if spec.mode == "nearest":
        return 1
    squeeze = _squeeze(axis, spec)
    return -(-spec.filter.support * squeeze.denominator // squeeze.numerator)


def _line(axis: AxisMap) -> tuple[int, int, int]:
    """The first position and the step as numerators, and their denominator."""
    first, step = axis.first, axis.step
    denominator = math.lcm(first.denominator, step.denominator)
    return (
        first.numerator * (denominator // first.denominator),
        step.numerator * (denominator // step.denominator),
        denominator,
    )


def _round_up_from(spec: ResizeSpec, denominator: int) -> int:
    """The least remainder at which nearest takes the next input."""
    return {
        "floor": denominator,
        "ceil": 1,
        "round_prefer_floor": denominator // 2 + 1,
        "round_prefer_ceil": (denominator + 1) // 2,
    }[spec.nearest_mode]


def tap_count(axis: AxisMap, spec: ResizeSpec) -> int:
    if axis.untouched or spec.mode == "nearest":
        return 1
    return min(2 * reach(axis, spec), axis.length)


def inside(axis: AxisMap, spec: ResizeSpec) -> range:
    """The outputs that are interpolated. A crop fills the others, which lie beyond the input."""
    everything = range(axis.out_length)
    if not spec.crops or axis.untouched:
        return everything
    if spec.convention.outside:
        kept = np.flatnonzero(~spec.convention.outside(axis, spec))
        return range(kept[0], kept[-1] + 1) if len(kept) else range(0)
    if axis.step == 0:
        return everything if 0 <= axis.first <= axis.length - 1 else range(0)
    low, high = sorted((edge - axis.first) / axis.step for edge in (0, axis.length - 1))
    return everything[max(math.ceil(low), 0) : max(math.floor(high) + 1, 0)]


def source_span(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> slice:
    """The inputs that the outputs from low to high may read."""
    if axis.untouched:
        return slice(low, high)
    if high <= low:
        return slice(0, 0)
    count, (first, step, denominator) = tap_count(axis, spec), _line(axis)
    if spec.mode != "nearest":
        starts = [
            (first + i * step) // denominator - reach(axis, spec) + 1 for i in (low, high - 1)
        ]
    elif spec.convention.nearest_indices:
        starts = _foreign_indices(axis, spec)[[low, high - 1]].tolist()
    else:
        nudge = denominator - _round_up_from(spec, denominator)
        starts = [(first + i * step + nudge) // denominator for i in (low, high - 1)]
    first, last = sorted(min(max(start, 0), axis.length - count) for start in starts)
    return slice(first, last + count)


def _positions(axis: AxisMap, low: int, high: int, headroom: int) -> tuple[Array, Array, int]:
    """Each position's whole part, its remainder, and their denominator.

    Remainders are Python integers if, times ``headroom``, float64 could not hold them exactly.
    """
    first, step, denominator = _line(axis)
    largest = max(abs(first) + abs(step) * max(high, 1), denominator * headroom)
    numerators = first + step * np.arange(low, high, dtype=np.int64 if largest < 2**53 else object)
    whole = _clamped(numerators // denominator, -(2**62), 2**62).astype(np.int64, copy=False)
    return whole, numerators % denominator, denominator


@functools.lru_cache(16)
def _foreign_indices(axis: AxisMap, spec: ResizeSpec) -> Array:
    assert spec.convention.nearest_indices
    return np.clip(spec.convention.nearest_indices(axis, spec), 0, axis.length - 1)


def nearest_indices(
    axis: AxisMap, spec: ResizeSpec, low: int = 0, high: int | None = None
) -> Array:
    high = axis.out_length if high is None else high
    if axis.untouched:
        return np.arange(low, high)
    if spec.convention.nearest_indices:
        return _foreign_indices(axis, spec)[low:high]
    whole, remainder, denominator = _positions(axis, low, high, 2)
    return _clamped(whole + (remainder >= _round_up_from(spec, denominator)), 0, axis.length - 1)


def _filter_values(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> AxisTaps:
    """Taps whose weights are the filter's own values, not yet scaled to sum to 1.

    A plan asks more than once, and so do pictures that share a side, so small ones are remembered.
    """
    is_small = (high - low) * reach(axis, spec) * 2 <= _LARGEST_REMEMBERED_TABLE
    return (_evaluate if is_small else _evaluate.__wrapped__)(axis, spec, low, high)


@functools.lru_cache(64)
def _evaluate(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> AxisTaps:
    squeeze, side, count = _squeeze(axis, spec), reach(axis, spec), tap_count(axis, spec)
    headroom = max((side + 1) * squeeze.numerator, squeeze.denominator)
    whole, remainder, denominator = _positions(axis, low, high, headroom)
    offsets = np.arange(1 - side, side + 1)
    gaps = np.abs(offsets.astype(remainder.dtype) * denominator - remainder[:, None])
    distances = gaps * squeeze.numerator / (denominator * squeeze.denominator)
    assert spec.filter.weights
    values = spec.filter.weights(distances.astype(np.float64, copy=False), spec.cubic_coeff_a)

    start = _clamped(whole + (1 - side), 0, axis.length - count)
    at_edge = np.flatnonzero((whole < side - 1) | (whole + side >= axis.length))
    wanted = whole[at_edge, None] + offsets
    clamped, edge_values = _clamped(wanted, 0, axis.length - 1), values[at_edge]
    if spec.exclude_outside:
        kept = np.where(wanted == clamped, edge_values, 0.0)
        edge_values = np.where(kept.sum(axis=1, keepdims=True) == 0, edge_values, kept)
    places = clamped - start[at_edge, None] + count * np.arange(len(at_edge))[:, None]
    folded = np.bincount(places.ravel(), edge_values.ravel(), len(at_edge) * count)
    values = values[:, :count]
    values[at_edge] = folded.reshape(-1, count)
    start.flags.writeable = values.flags.writeable = False
    return AxisTaps(start, values)


def axis_taps(axis: AxisMap, spec: ResizeSpec, low: int = 0, high: int | None = None) -> AxisTaps:
    high = axis.out_length if high is None else high
    if axis.untouched or spec.mode == "nearest":
        return AxisTaps(nearest_indices(axis, spec, low, high), np.ones((high - low, 1)))
    start, values = _filter_values(axis, spec, low, high)
    weights = values / values.sum(axis=1, keepdims=True)
    adjust = spec.convention.adjust_weights
    return AxisTaps(start, adjust(weights) if adjust else weights)


def whole_multiplier(axis: AxisMap, spec: ResizeSpec) -> int | None:
    """A number that makes all the filter's values on this axis whole, if there is a small one."""
    if spec.filter.whole_multiplier is None:
        return None
    squeeze = _squeeze(axis, spec)
    distances = (axis.first * squeeze, axis.step * squeeze, squeeze)
    unit = math.lcm(*(distance.denominator for distance in distances))
    multiplier = spec.filter.whole_multiplier(unit, spec.cubic_coeff_a)
    return multiplier if multiplier < 2**24 else None


def whole_taps(axis: AxisMap, spec: ResizeSpec, low: int, high: int) -> AxisTaps:
    """Taps with the smallest whole numbers in the weights' exact proportions."""
    start, values = _filter_values(axis, spec, low, high)
    numbers = np.rint(values * whole_multiplier(axis, spec)).astype(np.int64)
    return AxisTaps(start, numbers // np.gcd.reduce(numbers, axis=1, keepdims=True))
