"""Convolutions as matrix products, a block at a time, in any number of dimensions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region, region_size, slab_shape, split, whole
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along, working_dtype
from resamp.graph.operators.windows import (
    BLOCK_ELEMENTS,
    WindowAxis,
    run_on_threads,
    split_into_blocks,
    window_axes,
    window_view,
)

# The fewest output points that a block should have. With fewer columns than this, a matrix product
# spends its time on reading the weights.
MIN_COLUMNS = 256
# Up to this many multiplications, OpenBLAS multiplies matrices where they lie, without packing.
_SMALL_PRODUCT = 10**6
# The float32 elements in one cache line, and in the widest SIMD vector.
_VECTOR_LENGTH = 16
_CACHE_LINE_BYTES = 64
# The fewest output points in a line for which a product for each line is worth making.
_MIN_LINE_POINTS = 2 * _VECTOR_LENGTH
# The elements of a block's unfolded input, in units of ``BLOCK_ELEMENTS``.
UNFOLDED_BLOCKS = 2
# The elements of a block's products in ConvTranspose, in the same units.
_TRANSPOSED_BLOCKS = 3
# A block has at least this many lines for each line of its halo, which its neighbour unfolds too.
_LINES_PER_HALO_LINE = 4


def conv(node: Node, x: Array, w: Array, bias: Array | None = None) -> Sequence[Array]:
    y = convolve(node, x.astype(working_dtype(x.dtype), copy=False), w, bias)
    return [y.astype(x.dtype, copy=False)]


def check_groups(node: Node, x: Array, w: Array, bias: Array | None) -> tuple[int, int]:
    """Check the weights and the bias, and return the number of groups and of output channels."""
    groups = node.attributes.get("group", 1)
    in_channels, out_channels = w.shape[1] * groups, len(w)
    if node.op == "ConvTranspose":
        in_channels, out_channels = out_channels, in_channels
    if groups < 1 or x.shape[1] != in_channels or len(w) % groups:
        raise ResampError(
            f"its weights of shape {list(w.shape)}, with group {groups}, do not fit an input of "
            f"{x.shape[1]} channels"
        )
    if bias is not None and bias.shape != (out_channels,):
        raise ResampError(
            f"its bias has shape {list(bias.shape)}, but it makes {out_channels} channels"
        )
    return groups, out_channels


def convolve(node: Node, x: Array, w: Array, bias: Array | None = None) -> Array:
    """Convolve x with the weights in x's dtype, by the node's strides, pads and groups."""
    axes = window_axes(node, x.shape[2:], w.shape[2:])
    groups, channels = check_groups(node, x, w, bias)
    y = np.empty((len(x), channels, *(axis.out_length for axis in axes)), x.dtype)
    if not (y.size and w.size):
        y[...] = 0 if bias is None else broadcast_along(bias, 1, y.ndim)
        return y
    w = w.astype(x.dtype, copy=False)
    block_points = BLOCK_ELEMENTS // (groups * w[0].size)
    small_points = _SMALL_PRODUCT // (w.size // groups) // _VECTOR_LENGTH * _VECTOR_LENGTH
    # Where windows overlap along the first axis, each of its lines is unfolded only once.
    first, line_points = axes[0], math.prod(y.shape[3:])
    if (
        first.dilation == 1
        and first.kernel > first.stride
        and min(small_points, line_points) >= _MIN_LINE_POINTS
    ):
        _convolve_by_lines(x, w, bias, axes, y, min(small_points, max(block_points, MIN_COLUMNS)))
    else:  # the whole image is one line
        unit_axis = WindowAxis(
            kernel=1, stride=1, dilation=1, pad_before=0, pad_after=0, out_length=1
        )
        axes = [unit_axis, *axes]
        x, w, y_as_line = (array[:, :, None] for array in (x, w, y))
        _convolve_by_lines(
            x, w, bias, axes, y_as_line, max(UNFOLDED_BLOCKS * block_points, MIN_COLUMNS)
        )
    return y


def _convolve_by_lines(
    x: Array, w: Array, bias: Array | None, axes: list[WindowAxis], y: Array, max_points: int
) -> None:
    """Fill y with one matrix product for each line, which is an index of the first spatial axis.

    Each line of the input is unfolded (im2col) along the other axes, into channels × taps rows. The
    lines under a window then lie one after another, so they form its matrix without a further copy.
    A product has at most ``max_points`` columns.
    """
    first, groups = axes[0], x.shape[1] // w.shape[1]
    weights = w.swapaxes(1, 2).reshape(groups, 1, len(w) // groups, -1)
    rows = weights.shape[-1] // first.kernel

    def convolve_block(region: Region) -> None:
        batch, lines, *inner = region
        start = lines.start * first.stride
        read = slice(start, (lines.stop - 1) * first.stride + first.kernel)
        each_line = first._replace(kernel=1, stride=1)
        taps = window_view(x[batch], [each_line, *axes[1:]], (read, *inner), 0)[:, :, 0]
        taps = np.moveaxis(taps.reshape(len(taps), groups, -1, *taps.shape[2:]), len(axes) + 2, 2)
        count, points = lines.stop - lines.start, region_size(tuple(inner))
        unfolded = _allocate_aligned((*taps.shape[:3], rows), points, x.dtype)
        unfolded.reshape(taps.shape)[...] = taps
        strides = unfolded.strides
        matrices = as_strided(
            unfolded,
            (len(taps), groups, count, rows * first.kernel, points),
            (*strides[:2], strides[2] * first.stride, *strides[3:]),
        )
        # Within a line a block is contiguous, so this is a view.
        out = y[batch, :, lines, *inner].reshape(len(taps), groups, -1, count, points)
        np.matmul(weights, matrices, out=out.swapaxes(2, 3))
        if bias is not None:
            out += bias.reshape(groups, -1, 1, 1)

    inner_shape = slab_shape(y.shape[3:], max_points)
    min_lines = _LINES_PER_HALO_LINE * (first.kernel - 1) + 1
    lines = max(
        UNFOLDED_BLOCKS * BLOCK_ELEMENTS // (groups * rows * math.prod(inner_shape)), min_lines
    )
    shape = (len(x), *y.shape[2:])
    run_on_threads(
        convolve_block, list(split(whole(shape), slab_shape(shape[:2], lines) + inner_shape))
    )


def _allocate_aligned(rows: tuple[int, ...], length: int, dtype: np.dtype[Any]) -> Array:
    """Allocate an array of shape [*rows, length] in which each row starts on a cache line."""
    pitch = length + -length % _VECTOR_LENGTH
    memory = np.empty(math.prod(rows) * pitch + _VECTOR_LENGTH, dtype)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // dtype.itemsize
    return memory[start : start - _VECTOR_LENGTH].reshape(*rows, pitch)[..., :length]


def conv_transpose(node: Node, x: Array, w: Array, bias: Array | None = None) -> Sequence[Array]:
    """ConvTranspose: multiply each input point by the whole kernel, and add it to its window."""
    axes = window_axes(node, x.shape[2:], w.shape[2:])
    groups, channels = check_groups(node, x, w, bias)
    dtype, group_channels, rows = working_dtype(x.dtype), len(w) // groups, math.prod(w.shape[1:])
    weights = w.astype(dtype, copy=False).reshape(groups, group_channels, rows).swapaxes(1, 2)
    y = np.empty((len(x), channels, *(axis.out_length for axis in axes)), dtype)
    y[...] = 0 if bias is None else broadcast_along(bias, 1, y.ndim)
    points = max(_TRANSPOSED_BLOCKS * BLOCK_ELEMENTS // max(groups * rows, 1), MIN_COLUMNS)
    for batch, *region in split_into_blocks((len(x), *x.shape[2:]), points):
        part = x[batch, :, *region].astype(dtype, copy=False)
        products = weights @ part.reshape(
            len(part), groups, group_channels, math.prod(part.shape[2:])
        )
        products = products.reshape(len(part), channels, *w.shape[2:], *part.shape[2:])
        _add_windows(y[batch], products, axes, region)
    return [y.astype(x.dtype, copy=False)]


def columns_to_image(node: Node, x: Array, image: Array, block: Array) -> Sequence[Array]:
    """Col2Im, which is the last step of a transposed convolution."""
    lengths, kernel = image.tolist(), block.tolist()
    axes = window_axes(node, lengths, kernel)
    counts, taps = [axis.out_length for axis in axes], math.prod(kernel)
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != math.prod(counts):
        raise ResampError(
            f"its input has shape {list(x.shape)}, but these blocks need "
            f"[N, C × {taps}, {math.prod(counts)}]"
        )
    y = np.zeros((len(x), x.shape[1] // taps, *lengths), working_dtype(x.dtype))
    onto_image = [axis._replace(out_length=n) for axis, n in zip(axes, lengths, strict=True)]
    _add_windows(y, x.reshape(*y.shape[:2], *kernel, *counts), onto_image, whole(counts))
    return [y.astype(x.dtype, copy=False)]


def _add_windows(
    y: Array, windows: Array, axes: Sequence[WindowAxis], region: Sequence[slice]
) -> None:
    """Add the windows of the points in ``region``, as [N, C, *kernel, *points], into y."""
    by_axis = (_tap_targets(axis, span) for axis, span in zip(axes, region, strict=True))
    for combination in itertools.product(*by_axis):
        tap, kept, targets = zip(*combination, strict=True)
        target = y[:, :, *targets]
        target += windows[:, :, *tap, *kept]


def _tap_targets(axis: WindowAxis, span: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tap that lands in the output, for the input points in ``span``.

    With the tap come the slice of those points whose products land there, and the slice of the
    output that they land on.
    """
    step = axis.stride
    for tap in range(axis.kernel):
        start = span.start * step + tap * axis.dilation - axis.pad_before
        first = max(-(start // step), 0)
        stop = min(-((start - axis.out_length) // step), span.stop - span.start)
        if first < stop:
            yield tap, slice(first, stop), slice(start + first * step, start + stop * step, step)
