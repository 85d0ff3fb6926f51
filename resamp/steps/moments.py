"""The mean and the standard deviation of each channel, in one pass over an array of any size."""

from functools import partial

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.regions import Region
from resamp.pipeline.summaries import summarise_blocks
from resamp.plans.statistics import measure_partial_moments


def measure_moments(data: Data, axis: int | None, threads: int | None) -> Array:
    """Measure each channel along ``axis``, and return an array of shape (3, channels).

    Its rows are the count of finite values, their mean, and their sum of squared deviations.
    """
    count = 1 if axis is None else data.shape[axis]
    totals = np.zeros((3, count))
    for part in summarise_blocks(data, partial(_block_moments, axis, count, threads)):
        totals = merge_moments(totals, part)
    return totals


def _block_moments(
    axis: int | None, count: int, threads: int | None, region: Region, block: Array
) -> Array:
    """Measure one block. The channels that lie outside it get zeros."""
    totals = np.zeros((3, count))
    if axis is None:
        return _pool_moments(measure_partial_moments(block.ravel("K"), 1, threads))
    if axis == block.ndim - 1:
        totals[:, region[axis]] = _pool_moments(
            measure_partial_moments(block, block.shape[axis], threads)
        )
        return totals
    for k, channel in enumerate(np.moveaxis(block, axis, 0), region[axis].start):
        totals[:, k : k + 1] = _pool_moments(measure_partial_moments(channel, 1, threads))
    return totals


def _pool_moments(parts: Array) -> Array:
    """Combine the moments of many parts, from shape (3, parts, channels) to (3, channels)."""
    counts, means, squares = parts
    total = counts.sum(axis=0)
    # The sums are taken about one of the means, so that a constant has no rounding error.
    origin = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
    mean = origin + (counts * (means - origin)).sum(axis=0) / np.maximum(total, 1)
    return np.array([total, mean, (squares + counts * (means - mean) ** 2).sum(axis=0)])


def merge_moments(first: Array, second: Array) -> Array:
    """Combine the moments of two sets of values, by Chan's parallel algorithm."""
    count, delta = first[0] + second[0], second[1] - first[1]
    share = second[0] / np.maximum(count, 1)
    return np.array(
        [count, first[1] + delta * share, first[2] + second[2] + delta**2 * first[0] * share]
    )
