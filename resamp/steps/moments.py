"""The mean and the standard deviation of each channel, in one pass over an array of any size."""

from functools import partial

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.pipeline.summaries import summaries
from resamp.plans.pixelwise import PIECE


def measure_moments(data: Data, axis: int | None) -> Array:
    """For each channel: how many finite values, their mean, and their squared distances from it."""
    count = 1 if axis is None else data.shape[axis]
    totals = np.zeros((3, count))
    for part in summaries(data, partial(_block_moments, axis, count)):
        totals = merge_moments(totals, part)
    return totals


def _block_moments(axis: int | None, count: int, region: Region, block: Array) -> Array:
    totals = np.zeros((3, count))
    channels = block[None] if axis is None else np.moveaxis(block, axis, 0)
    for k, channel in enumerate(channels, 0 if axis is None else region[axis].start):
        for piece in split(whole(channel.shape), slab_shape(channel.shape, PIECE)):
            values = np.array(channel[piece], np.float64).reshape(-1)
            if block.dtype.kind not in "biu" and not (finite := np.isfinite(values)).all():
                values = values[finite]
            if values.size:
                first = values[0]  # about which a constant has no rounding error
                values -= first
                values -= (offset := values.mean())
                part = np.array([values.size, first + offset, np.square(values, out=values).sum()])
                totals[:, k] = merge_moments(totals[:, k], part)
    return totals


def merge_moments(first: Array, second: Array) -> Array:
    """Chan's rule for the moments of two sets."""
    seen, step = first[0] + second[0], second[1] - first[1]
    share = second[0] / np.maximum(seen, 1)
    return np.array(
        [seen, first[1] + step * share, first[2] + second[2] + step**2 * first[0] * share]
    )
