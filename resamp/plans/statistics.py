"""Launching the kernels that summarise values: histograms for percentiles, and moments."""

from collections.abc import Sequence

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.kernels.compiler.records import address
from resamp.kernels.values.statistics_records import (
    DIGIT_BITS,
    MAX_PREFIXES,
    MOMENT_LANES,
    HistogramJob,
    MomentsJob,
)
from resamp.plans.stages import element_name, kernel_input_dtype
from resamp.runtime import cache
from resamp.runtime.launch import Launch
from resamp.runtime.threads import default_threads

# With fewer values than this, a thread would spend longer on its own counts than it saves.
_MIN_VALUES_PER_THREAD = 1 << 20
_HISTOGRAM_CYCLES_PER_VALUE = 2  # for the cost estimate
_HISTOGRAM_SCRATCH_BYTES = 256  # per thread, for the bins of one vector of values
# Moments are measured in blocks of about so many bytes, but of at least so many rows.
_BLOCK_BYTES = 1 << 17
_MIN_BLOCK_ROWS = 64


def count_digits(
    values: Array,
    shift: int,
    prefixes: Sequence[int],
    missing: tuple[float, float],
    threads: int | None,
) -> Array:
    """Count one pass of a radix selection: for each prefix, a histogram of the digit after it.

    Each value has an unsigned sort key, and counts under the prefix that its key starts with.
    ``shift`` is the digit's lowest bit. NaN, and the values from ``missing[0]`` to ``missing[1]``,
    do not count.
    """
    flat = np.asarray(values, dtypes.native_dtype(values.dtype)).ravel("K")
    digit_bits = min(8 * flat.itemsize, DIGIT_BITS)
    is_first_digit = shift + digit_bits == 8 * flat.itemsize
    assert len(prefixes) <= MAX_PREFIXES  # the kernel trusts this
    parts = max(min(threads or default_threads(), flat.size // _MIN_VALUES_PER_THREAD), 1)
    counts = np.zeros((parts, len(prefixes), 1 << digit_bits), np.int64)
    table = np.zeros((2 + MAX_PREFIXES, 8 // flat.itemsize), flat.dtype)
    table[:2, 0] = [dtypes.convert_number(end, flat.dtype) for end in missing]
    table.view(f"u{flat.itemsize}")[2:, 0] = [*prefixes, *[prefixes[0]] * MAX_PREFIXES][
        :MAX_PREFIXES
    ]
    job = HistogramJob(flat.size, parts, counts[0].size, shift)
    kernel = cache.kernel("statistics.histogram", element_name(flat.dtype), is_first_digit)
    cost = _HISTOGRAM_CYCLES_PER_VALUE * flat.size
    launch = Launch(kernel, job, parts, cost, scratch=_HISTOGRAM_SCRATCH_BYTES)
    launch(flat, counts, threads, address(table))
    return counts.sum(axis=0) if parts > 1 else counts[0]


def measure_partial_moments(values: Array, channels: int, threads: int | None) -> Array:
    """Measure the moments of many parts of these values, whose channels are the fastest axis.

    The result has the shape (3, parts, channels). It holds each part's count of finite values,
    their mean, and the sum of their squared distances from it. The caller pools the parts.
    """
    flat = np.ascontiguousarray(values, kernel_input_dtype(values.dtype)).ravel()
    width = MOMENT_LANES * channels
    if values.dtype.kind == "b":  # Pillow stores True as 255
        flat = flat.astype(np.uint8)
    rows = flat.size // width
    block_rows = max(_BLOCK_BYTES // (width * flat.itemsize), _MIN_BLOCK_ROWS)
    blocks = np.empty((-(-rows // block_rows), 3, width))
    kernel = cache.kernel("statistics.moments", element_name(flat.dtype))
    launch = Launch(kernel, MomentsJob(width, rows, block_rows), len(blocks), flat.size)
    launch(flat, blocks, threads)
    rest = flat[rows * width :].astype(np.float64)  # each of these is a part of its own
    is_finite = np.isfinite(rest)
    rest_moments = [is_finite, np.where(is_finite, rest, 0), np.zeros_like(rest)]
    return np.hstack([blocks.swapaxes(0, 1).reshape(3, -1), rest_moments]).reshape(3, -1, channels)
