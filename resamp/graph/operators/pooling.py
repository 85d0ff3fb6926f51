"""MaxPool, AveragePool and LpPool, a block and an axis at a time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import along
from resamp.graph.operators.windows import BLOCK, Axis, blocks, padded_source, taps_of, window_axes

# NumPy reduces a short axis slowly, so up to here the taps are combined one by one.
_FEW_TAPS = 16


def max_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _layout(node, x)
    _counts(axes, x.shape[2:], with_pads=False)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    for region in _blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], lowest)
        y[region] = _combined(np.maximum, source, axes, x.dtype)
    return [y] if len(node.outputs) == 1 else [y, _places(node, x, y, axes)]


def average_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _layout(node, x)
    counts = _counts(axes, x.shape[2:], with_pads=bool(node.attributes.get("count_include_pad")))
    for region in _blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], 0)
        sizes = math.prod(np.ix_(*(n[part] for n, part in zip(counts, region[2:], strict=True))))
        y[region] = _combined(np.add, source, axes, np.float64) / sizes
    return [y]


def global_average_pool(node: Node, x: Array) -> Sequence[Array]:
    return [x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True).astype(x.dtype)]


def lp_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _layout(node, x)
    p = node.attributes.get("p", 2)
    for region in _blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], 0).astype(np.float64)
        y[region] = _combined(np.add, np.abs(source) ** p, axes, np.float64) ** (1 / p)
    return [y]


def _layout(node: Node, x: Array) -> tuple[list[Axis], Array]:
    """The windows, and an output to fill. A global pooling has no kernel_shape."""
    axes = window_axes(node, x.shape[2:], node.attributes.get("kernel_shape", x.shape[2:]))
    return axes, np.empty((*x.shape[:2], *(axis.length for axis in axes)), x.dtype)


def _blocks(axes: Sequence[Axis], y: Array) -> list[Region]:
    return blocks(y.shape, BLOCK // math.prod(axis.stride for axis in axes))


def _counts(axes: Sequence[Axis], lengths: Sequence[int], *, with_pads: bool) -> list[Array]:
    """How many of each window's taps count, by axis. What ceil_mode adds to the pads never does."""
    counts = []
    for axis, length in zip(axes, lengths, strict=True):
        low, high = (-axis.before, length + axis.after) if with_pads else (0, length)
        starts = np.arange(axis.length) * axis.stride - axis.before
        first = np.maximum(-((starts - low) // axis.dilation), 0)
        counts.append(np.minimum(-((starts - high) // axis.dilation), axis.kernel) - first)
        if counts[-1].min() < 1:
            raise ResampError("one of its windows holds only padding: use smaller pads")
    return counts


def _combined(combine: np.ufunc, source: Array, axes: Sequence[Axis], dtype: Any) -> Array:
    for index, axis in enumerate(axes, start=2):
        windows = sliding_window_view(source, (axis.kernel - 1) * axis.dilation + 1, index)
        starts = (slice(None),) * index + (slice(None, None, axis.stride),)
        taps = windows[starts][..., :: axis.dilation]
        if axis.kernel > _FEW_TAPS:
            source = combine.reduce(taps, -1, dtype)
        else:
            each = (taps[..., tap] for tap in range(axis.kernel))
            source = functools.reduce(functools.partial(combine, dtype=dtype), each)
    return source.astype(dtype, copy=False)


def _places(node: Node, x: Array, y: Array, axes: Sequence[Axis]) -> Array:
    """Where in the flattened input each window's maximum first appears."""
    kernel, lengths = [axis.kernel for axis in axes], x.shape[2:]
    by_columns = node.attributes.get("storage_order")
    planes = np.arange(math.prod(x.shape[:2]), dtype=np.int64) * math.prod(lengths)
    places = np.empty(y.shape, np.int64)
    places[...] = planes.reshape(x.shape[:2] + (1,) * len(axes))
    for region in blocks(y.shape, BLOCK // math.prod(kernel)):
        part, best = x[region[:2]], y[region]
        taps = taps_of(part, axes, region[2:], 0)
        hits = (taps == np.expand_dims(best, tuple(range(2, x.ndim)))) | (taps != taps)
        hits &= taps_of(np.broadcast_to(True, part.shape), axes, region[2:], False)
        first = hits.reshape(*best.shape[:2], -1, *best.shape[2:]).argmax(2)
        for index, (axis, tap) in enumerate(
            zip(axes, np.unravel_index(first, kernel), strict=True)
        ):
            starts = along(np.r_[region[2 + index]], 2 + index, x.ndim) * axis.stride - axis.before
            step = math.prod(lengths[:index] if by_columns else lengths[index + 1 :])
            places[region] += (starts + tap * axis.dilation) * step
    return places
