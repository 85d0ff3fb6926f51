"""Exact percentiles of an array of any size, in a pass over it for each 16 bits of its type.

Values are mapped to unsigned keys that sort as they do. Each pass counts the next 16 bits of the
keys that share the wanted value's leading bits, and so settles those bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.pipeline.summaries import summaries
from resamp.plans import views

PIECE = 1 << 18


def percentiles(
    data: Sequence[Array | LazyArray], shares: Sequence[float], missing: float | None = None
) -> list[float]:
    """Those of all the arrays' values together, as ``numpy.nanpercentile`` gives them.

    NaN is ignored, and neighbours are interpolated.
    """
    dtype = np.result_type(*(each.dtype for each in data))
    data = [each if each.dtype == dtype else views.mapped(each, np.asarray, dtype) for each in data]
    bits = 8 * dtype.itemsize
    digit = min(bits, 16)
    counts = _count(data, _Histogram(bits - digit, digit, (0,), missing))
    total = int(counts[0].sum())
    if not total:
        raise ResampError("the input has no values but NaN or no-data, so it has no percentiles")
    places = [Fraction(str(share)) * (total - 1) / 100 for share in shares]
    # For each rank wanted: the leading bits of its key, and its rank among the keys with those.
    found = {rank: (0, rank) for place in places for rank in (math.floor(place), math.ceil(place))}
    for shift in range(bits - digit, -1, -digit):
        if shift < bits - digit:
            prefixes = tuple({prefix for prefix, _ in found.values()})
            counts = _count(data, _Histogram(shift, digit, prefixes, missing))
        for rank, (prefix, rest) in found.items():
            below = np.cumsum(counts[prefix])
            value = int(np.searchsorted(below, rest, side="right"))
            found[rank] = (
                prefix << digit | value,
                rest - int(below[value] - counts[prefix][value]),
            )
    values = {rank: _value(key, dtype) for rank, (key, _) in found.items()}
    return [
        _between(values[math.floor(place)], values[math.ceil(place)], float(place % 1))
        for place in places
    ]


@dataclass(frozen=True)
class _Histogram:
    """Counts one digit of the keys that have each prefix."""

    shift: int
    digit: int
    prefixes: tuple[int, ...]
    missing: float | None

    def __call__(self, region: Region, block: Array) -> Array:
        counts = np.zeros((len(self.prefixes), 1 << self.digit), np.int64)
        flat = block.reshape(-1)
        is_first = self.shift + self.digit == 8 * flat.itemsize
        for start in range(0, flat.size, PIECE):
            piece = flat[start : start + PIECE]
            if self.missing is not None:
                piece = piece[piece != piece.dtype.type(self.missing)]
            keys = _keys(piece) >> self.shift
            leading = None if is_first else keys >> self.digit
            for row, prefix in zip(counts, self.prefixes, strict=True):
                digits = keys if is_first else keys[leading == prefix] & (len(row) - 1)
                row += np.bincount(digits.astype(np.intp), minlength=len(row))
        return counts


def _count(data: Sequence[Array | LazyArray], histogram: _Histogram) -> dict[int, Array]:
    counts = histogram((), np.empty(0, data[0].dtype))
    for each in data:
        counts = sum(summaries(each, histogram), counts)
    return dict(zip(histogram.prefixes, counts, strict=True))


def _keys(values: Array) -> Array:
    unsigned = np.dtype(f"u{values.itemsize}")
    top = unsigned.type(1 << (8 * values.itemsize - 1))
    if values.dtype.kind == "f":
        is_nan = np.isnan(values)
        raw = (values[~is_nan] if is_nan.any() else values).view(f"i{values.itemsize}")
        # The sign bit is flipped; for a negative number, all the others too.
        keys = (raw >> (8 * values.itemsize - 1)).view(unsigned)
        keys |= top
        keys ^= raw.view(unsigned)
        return keys
    return values.view(unsigned) ^ top if values.dtype.kind == "i" else values.view(unsigned)


def _value(key: int, dtype: np.dtype[Any]) -> float:
    top = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        raw = key ^ (top if key >= top else 2 * top - 1)
        return float(np.array(raw, f"u{dtype.itemsize}").view(dtype))
    return key - top if dtype.kind == "i" else key


def _between(low: float, high: float, share: float) -> float:
    if low == high or math.isinf(low):
        return low
    return low + (high - low) * share
