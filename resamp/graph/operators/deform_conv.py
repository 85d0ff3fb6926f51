"""DeformConv: a convolution whose taps are sampled at offsets, in any number of dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along, working_dtype
from resamp.graph.operators.bilinear import sample_bilinear
from resamp.graph.operators.convolution import MIN_COLUMNS, UNFOLDED_BLOCKS, check_groups
from resamp.graph.operators.windows import (
    BLOCK_ELEMENTS,
    WindowAxis,
    run_on_threads,
    split_into_blocks,
    window_axes,
)


def deform_conv(
    node: Node,
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
) -> Sequence[Array]:
    axes = window_axes(node, x.shape[2:], w.shape[2:])
    groups, channels = check_groups(node, x, w, bias)
    offset_groups, taps = node.attributes["offset_group"], math.prod(w.shape[2:])
    lengths, dtype = tuple(axis.out_length for axis in axes), working_dtype(x.dtype)
    if x.shape[1] % offset_groups:
        raise ResampError(f"offset_group {offset_groups} does not divide {x.shape[1]} channels")
    _check_shape("offset", offsets, (len(x), offset_groups * taps * len(axes), *lengths))
    _check_shape("mask", mask, (len(x), offset_groups * taps, *lengths))
    y = np.zeros((len(x), channels, math.prod(lengths)), dtype)

    if y.size and x.size:
        pictures = np.ascontiguousarray(x, dtype).reshape(len(x), offset_groups, -1, *x.shape[2:])
        shifts = offsets.reshape(len(x), offset_groups, taps, len(axes), -1)
        modulation = None if mask is None else mask.reshape(len(x), offset_groups, taps, -1)
        weights = w.astype(dtype, copy=False).reshape(groups, channels // groups, -1)
        positions = _tap_positions(axes, dtype)

        def convolve_block(block: Region) -> None:
            batch, outputs = block
            for item in range(batch.start, batch.stop):
                columns = []
                for group, picture in enumerate(pictures[item]):
                    moved = positions[..., outputs] + shifts[item, group, ..., outputs]
                    samples = sample_bilinear(picture, moved[:, ::-1].swapaxes(1, 2))
                    if modulation is not None:
                        samples *= modulation[item, group, :, outputs]
                    columns.append(samples)
                unfolded = np.concatenate(columns) if len(columns) > 1 else columns[0]
                products = weights @ unfolded.reshape(groups, weights.shape[-1], -1)
                y[item, :, outputs] = products.reshape(channels, -1)

        points = max(UNFOLDED_BLOCKS * BLOCK_ELEMENTS // (x.shape[1] * taps), MIN_COLUMNS)
        run_on_threads(convolve_block, split_into_blocks((len(x), y.shape[-1]), points))
    if bias is not None:
        y += broadcast_along(bias, 1, y.ndim)
    return [y.reshape(len(x), channels, *lengths).astype(x.dtype, copy=False)]


def _check_shape(name: str, given: Array | None, wanted: tuple[int, ...]) -> None:
    if given is not None and given.shape != wanted:
        raise ResampError(
            f"its {name} has shape {list(given.shape)}, but this input, kernel and offset_group "
            f"need {list(wanted)}"
        )


def _tap_positions(axes: Sequence[WindowAxis], dtype: np.dtype[np.generic]) -> Array:
    """Return where the taps lie before their offsets are added, as [taps, axes, outputs]."""
    rank = len(axes)
    taps = np.indices([axis.kernel for axis in axes]).reshape(rank, -1).T
    outputs = np.indices([axis.out_length for axis in axes]).reshape(rank, -1).T
    tap_offsets = taps * [axis.dilation for axis in axes]
    starts = outputs * [axis.stride for axis in axes] - [axis.pad_before for axis in axes]
    return np.add(tap_offsets[:, :, None].astype(dtype), starts.T.astype(dtype, order="C"))
