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
from resamp.pipeline.summaries import summarise_blocks
from resamp.plans import views
from resamp.plans.stages import kernel_input_dtype
from resamp.plans.statistics import count_digits
from resamp.steps.nodata import NoData


def compute_percentiles(
    data: Sequence[Array | LazyArray],
    percents: tuple[float, float],
    missing: NoData | None,
    threads: int | None,
) -> list[float]:
    """Compute two percentiles of all the arrays' values together, like ``numpy.nanpercentile``.

    NaN and no-data are ignored, and neighbouring ranks are interpolated linearly.
    """
    dtype = kernel_input_dtype(np.result_type(*(each.dtype for each in data)))
    missing_range = missing.value_range if missing else (math.inf, -math.inf)
    data = [
        each if each.dtype == dtype else views.map_values(each, np.asarray, dtype) for each in data
    ]
    bits = 8 * dtype.itemsize
    digit_bits = min(bits, DIGIT_BITS)
    counts = _count_pass(data, _DigitCounter(bits - digit_bits, (0,), missing_range, threads))
    total = int(counts[0].sum())
    if not total:
        raise ResampError("the input has no values but NaN or no-data, so it has no percentiles")
    positions = [Fraction(str(percent)) * (total - 1) / 100 for percent in percents]
    # For each rank wanted: the leading bits of its key, and its rank among the keys with those.
    found = {
        rank: (0, rank)
        for position in positions
        for rank in (math.floor(position), math.ceil(position))
    }
    for shift in range(bits - digit_bits, -1, -digit_bits):
        if shift < bits - digit_bits:
            prefixes = tuple({prefix for prefix, _ in found.values()})
            counts = _count_pass(data, _DigitCounter(shift, prefixes, missing_range, threads))
        cumulative = {prefix: np.cumsum(row) for prefix, row in counts.items()}
        for rank, (prefix, inner_rank) in found.items():
            below = cumulative[prefix]
            digit = int(np.searchsorted(below, inner_rank, side="right"))
            found[rank] = (
                prefix << digit_bits | digit,
                inner_rank - int(below[digit] - counts[prefix][digit]),
            )
    values = {rank: _key_to_value(key, dtype) for rank, (key, _) in found.items()}
    return [
        _interpolate(values[math.floor(position)], values[math.ceil(position)], float(position % 1))
        for position in positions
    ]


@dataclass(frozen=True)
class _DigitCounter:
    """Counts, in one block, the digit at ``shift`` of the keys that start with each prefix.

    The values within the range ``missing`` are left out.
    """

    shift: int
    prefixes: tuple[int, ...]
    missing: tuple[float, float]
    threads: int | None

    def __call__(self, region: Region, block: Array) -> Array:
        return count_digits(block, self.shift, self.prefixes, self.missing, self.threads)


def _count_pass(data: Sequence[Array | LazyArray], histogram: _DigitCounter) -> dict[int, Array]:
    """Make one pass over all the arrays, and return the histogram of each prefix."""
    parts = (part for each in data for part in summarise_blocks(each, histogram))
    counts = sum(parts, next(parts, np.zeros((1, 1), np.int64)))
    return dict(zip(histogram.prefixes, counts, strict=True))


def _key_to_value(key: int, dtype: DType) -> float:
    """Convert a sort key back to the value that it stands for."""
    sign_bit = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        raw = key ^ (sign_bit if key >= sign_bit else 2 * sign_bit - 1)
        return float(np.array(raw, f"u{dtype.itemsize}").view(dtype))
    return key - sign_bit if dtype.kind == "i" else key


def _interpolate(low: float, high: float, fraction: float) -> float:
    """Interpolate linearly. An infinite ``low`` is returned as it is."""
    if low == high or math.isinf(low):
        return low
    return low + (high - low) * fraction
