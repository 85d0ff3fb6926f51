"""MaxPool, AveragePool and LpPool, a block and an axis at a time."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along
from resamp.graph.operators.windows import (
    BLOCK_ELEMENTS,
    WindowAxis,
    padded_source,
    split_into_blocks,
    window_axes,
    window_view,
)

# NumPy reduces a short axis slowly, so up to this many taps are combined one by one.
_MAX_UNROLLED_TAPS = 16


def max_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _prepare(node, x)
    # Only to refuse a window that holds nothing but padding.
    _count_taps(axes, x.shape[2:], with_pads=False)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    for region in _output_blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], lowest)
        y[region] = _reduce_windows(np.maximum, source, axes, x.dtype)
    return [y] if len(node.outputs) == 1 else [y, _argmax_indices(node, x, y, axes)]


def average_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _prepare(node, x)
    counts = _count_taps(
        axes, x.shape[2:], with_pads=bool(node.attributes.get("count_include_pad"))
    )
    for region in _output_blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], 0)
        sizes = math.prod(np.ix_(*(n[part] for n, part in zip(counts, region[2:], strict=True))))
        y[region] = _reduce_windows(np.add, source, axes, np.float64) / sizes
    return [y]


def global_average_pool(node: Node, x: Array) -> Sequence[Array]:
    return [x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True).astype(x.dtype)]


def lp_pool(node: Node, x: Array) -> Sequence[Array]:
    axes, y = _prepare(node, x)
    p = node.attributes.get("p", 2)
    for region in _output_blocks(axes, y):
        source = padded_source(x[region[:2]], axes, region[2:], 0).astype(np.float64)
        y[region] = _reduce_windows(np.add, np.abs(source) ** p, axes, np.float64) ** (1 / p)
    return [y]


def _prepare(node: Node, x: Array) -> tuple[list[WindowAxis], Array]:
    """Return the windows of each axis, and an empty output to fill.

    A global pooling has no kernel_shape, and its window is the whole input.
    """
    axes = window_axes(node, x.shape[2:], node.attributes.get("kernel_shape", x.shape[2:]))
    return axes, np.empty((*x.shape[:2], *(axis.out_length for axis in axes)), x.dtype)


def _output_blocks(axes: Sequence[WindowAxis], y: Array) -> list[Region]:
    """Split the output into blocks whose inputs fit in the cache."""
    return split_into_blocks(y.shape, BLOCK_ELEMENTS // math.prod(axis.stride for axis in axes))


def _count_taps(
    axes: Sequence[WindowAxis], lengths: Sequence[int], *, with_pads: bool
) -> list[Array]:
    """Count the taps that each window averages over, as one array for each axis.

    Taps in the padding count only ``with_pads``, and what ceil_mode adds beyond the pads never
    does. A window with no tap that counts is refused.
    """
    counts = []
    for axis, length in zip(axes, lengths, strict=True):
        low, high = (-axis.pad_before, length + axis.pad_after) if with_pads else (0, length)
        starts = np.arange(axis.out_length) * axis.stride - axis.pad_before
        first = np.maximum(-((starts - low) // axis.dilation), 0)
        counts.append(np.minimum(-((starts - high) // axis.dilation), axis.kernel) - first)
        if counts[-1].min() < 1:
            raise ResampError("one of its windows holds only padding: use smaller pads")
    return counts


def _reduce_windows(
    combine: np.ufunc, source: Array, axes: Sequence[WindowAxis], dtype: DTypeLike
) -> Array:
    """Reduce each window of a padded source with ``combine``, one axis at a time."""
    for index, axis in enumerate(axes, start=2):
        windows = sliding_window_view(source, (axis.kernel - 1) * axis.dilation + 1, index)
        starts = (slice(None),) * index + (slice(None, None, axis.stride),)
        taps = windows[starts][..., :: axis.dilation]
        if axis.kernel > _MAX_UNROLLED_TAPS:
            source = combine.reduce(taps, -1, dtype)
        else:
            each = (taps[..., tap] for tap in range(axis.kernel))
            source = functools.reduce(functools.partial(combine, dtype=dtype), each)
    return source.astype(dtype, copy=False)


def _argmax_indices(node: Node, x: Array, y: Array, axes: Sequence[WindowAxis]) -> Array:
    """Return MaxPool's Indices: where in the flattened input each maximum first appears."""
    kernel, lengths = [axis.kernel for axis in axes], x.shape[2:]
    is_column_major = node.attributes.get("storage_order")
    plane_starts = np.arange(math.prod(x.shape[:2]), dtype=np.int64) * math.prod(lengths)
    indices = np.empty(y.shape, np.int64)
    indices[...] = plane_starts.reshape(x.shape[:2] + (1,) * len(axes))
    for region in split_into_blocks(y.shape, BLOCK_ELEMENTS // math.prod(kernel)):
        part, maxima = x[region[:2]], y[region]
        taps = window_view(part, axes, region[2:], 0)
        hits = (taps == np.expand_dims(maxima, tuple(range(2, x.ndim)))) | (taps != taps)
        hits &= window_view(np.broadcast_to(True, part.shape), axes, region[2:], False)
        first = hits.reshape(*maxima.shape[:2], -1, *maxima.shape[2:]).argmax(2)
        for index, (axis, tap) in enumerate(
            zip(axes, np.unravel_index(first, kernel), strict=True)
        ):
            starts = (
                broadcast_along(np.r_[region[2 + index]], 2 + index, x.ndim) * axis.stride
                - axis.pad_before
            )
            step = math.prod(lengths[:index] if is_column_major else lengths[index + 1 :])
            indices[region] += (starts + tap * axis.dilation) * step
    return indices
