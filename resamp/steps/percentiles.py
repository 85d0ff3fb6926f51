"""Exact percentiles of an array of any size, by radix selection: one pass for each 16 bits.

Values are mapped to unsigned keys that sort as they do. Each pass counts the next 16 bits of the
keys that share the wanted value's leading bits, and so settles those bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.kernels.values.statistics_records import DIGIT_BITS
from resamp.pipeline.summaries import summaries
from resamp.plans import views
from resamp.plans.stages import readable
from resamp.plans.statistics import count_digits
from resamp.steps.nodata import NoData


def percentiles(
    data: Sequence[Array | LazyArray],
    shares: tuple[float, float],
    missing: NoData | None,
    threads: int | None,
) -> list[float]:
    """Compute two percentiles of all the arrays' values together, like ``numpy.nanpercentile``.

    NaN and no-data are ignored, and neighbouring ranks are interpolated linearly.
    """
    dtype = readable(np.result_type(*(each.dtype for each in data)))
    ends = missing.ends if missing else (math.inf, -math.inf)
    data = [each if each.dtype == dtype else views.mapped(each, np.asarray, dtype) for each in data]
    bits = 8 * dtype.itemsize
    digit = min(bits, DIGIT_BITS)
    counts = _count(data, _Histogram(bits - digit, (0,), ends, threads))
    total = int(counts[0].sum())
    if not total:
        raise ResampError("the input has no values but NaN or no-data, so it has no percentiles")
    places = [Fraction(str(share)) * (total - 1) / 100 for share in shares]
    # For each rank wanted: the leading bits of its key, and its rank among the keys with those.
    found = {rank: (0, rank) for place in places for rank in (math.floor(place), math.ceil(place))}
    for shift in range(bits - digit, -1, -digit):
        if shift < bits - digit:
            prefixes = tuple({prefix for prefix, _ in found.values()})
            counts = _count(data, _Histogram(shift, prefixes, ends, threads))
        sums = {prefix: np.cumsum(row) for prefix, row in counts.items()}
        for rank, (prefix, rest) in found.items():
            below = sums[prefix]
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
    """Counts, in one block, the digit at ``shift`` of the keys that start with each prefix.

    The values within the range ``missing`` are left out.
    """

    shift: int
    prefixes: tuple[int, ...]
    missing: tuple[float, float]
    threads: int | None

    def __call__(self, region: Region, block: Array) -> Array:
        return count_digits(block, self.shift, self.prefixes, self.missing, self.threads)


def _count(data: Sequence[Array | LazyArray], histogram: _Histogram) -> dict[int, Array]:
    """Make one pass over all the arrays, and return the histogram of each prefix."""
    parts = (part for each in data for part in summaries(each, histogram))
    counts = sum(parts, next(parts, np.zeros((1, 1), np.int64)))
    return dict(zip(histogram.prefixes, counts, strict=True))


def _value(key: int, dtype: DType) -> float:
    """Convert a sort key back to the value that it stands for."""
    top = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        raw = key ^ (top if key >= top else 2 * top - 1)
        return float(np.array(raw, f"u{dtype.itemsize}").view(dtype))
    return key - top if dtype.kind == "i" else key


def _between(low: float, high: float, share: float) -> float:
    """Interpolate linearly. An infinite ``low`` is returned as it is."""
    if low == high or math.isinf(low):
        return low
    return low + (high - low) * share
