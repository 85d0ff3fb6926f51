"""The window geometry of convolutions and poolings, for both execution and shape inference."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from resamp.core import regions
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node
from resamp.runtime.threads import default_threads, for_each

POOLING_OPS = ("AveragePool", "LpPool", "MaxPool")
# Each convolution, and which of its inputs holds the weights.
WEIGHTS_INPUT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
# The number of elements that one block works on, so that they stay in the cache.
BLOCK_ELEMENTS = 2**17
_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_MIN_BLOCKS_PER_THREAD = 2
# More threads do not help, since each needs the GIL between NumPy's calls.
_MAX_THREADS = 8


class WindowAxis(NamedTuple):
    """The windows along one spatial axis.

    Tap k of window i is at the input index i × stride + k × dilation − pad_before.
    """

    kernel: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int
    out_length: int


def window_axes(node: Node, lengths: Sequence[int], kernel: Sequence[int]) -> list[WindowAxis]:
    """Work out a node's windows, pads and output lengths, for these spatial input lengths."""
    attributes, rank = node.attributes, len(lengths)
    auto_pad = attributes.get("auto_pad", b"").decode(errors="replace") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise ResampError(f"unknown auto_pad {auto_pad!r}: use one of {', '.join(_AUTO_PADS)}")
    if len(kernel) != rank or list(attributes.get("kernel_shape") or kernel) != list(kernel):
        raise ResampError(
            f"its kernel {list(kernel)} does not fit its kernel_shape or {rank} spatial axes"
        )

    def read_list(name: str, minimum: int, count: int = rank) -> Sequence[int]:
        values = attributes.get(name) or [minimum] * count
        if len(values) != count or min(values, default=minimum) < minimum:
            raise ResampError(f"its {name} {values} must be {count} numbers of {minimum} or more")
        return values

    strides, dilations = read_list("strides", 1), read_list("dilations", 1)
    pads, output_padding = read_list("pads", 0, 2 * rank), read_list("output_padding", 0)
    is_same, axes = auto_pad.startswith("SAME"), []
    for index, (n, taps) in enumerate(zip(lengths, kernel, strict=True)):
        stride, span = strides[index], (taps - 1) * dilations[index] + 1
        total_pad = pads[index] + pads[rank + index] if auto_pad == "NOTSET" else 0
        is_automatic = auto_pad != "NOTSET" or bool(attributes.get("output_shape"))
        if node.op == "ConvTranspose":
            unpadded = (n - 1) * stride + span + output_padding[index]
            out_length = n * stride if is_same else unpadded - total_pad
            if attributes.get("output_shape"):
                out_length = attributes["output_shape"][index - rank]
            total_pad = max(unpadded - out_length, 0)
        elif is_same:
            out_length = -(-n // stride)
            total_pad = max((out_length - 1) * stride + span - n, 0)
        elif attributes.get("ceil_mode") and auto_pad == "NOTSET":
            out_length = -((span - n - total_pad) // stride) + 1
            if (out_length - 1) * stride >= n + pads[index]:
                out_length -= 1  # the last window would start in the end padding
        else:
            out_length = (n + total_pad - span) // stride + 1
        if out_length < 1 or taps < 1:
            raise ResampError(
                f"a window of {span} and pads of {total_pad} leave nothing of axis {index + 2}, of "
                f"length {n}: give a larger input"
            )
        if not is_automatic:
            pad_before = pads[index]
        elif auto_pad == "SAME_UPPER":  # an odd total puts the extra pad at the end
            pad_before = total_pad // 2
        else:
            pad_before = (total_pad + 1) // 2
        pad_after = total_pad - pad_before
        axes.append(WindowAxis(taps, stride, dilations[index], pad_before, pad_after, out_length))
    return axes


def padded_source(
    x: Array, axes: Sequence[WindowAxis], region: regions.Region, fill: float
) -> Array:
    """Return the part of x that a region's windows cover: a view, unless it needs padding.

    ``region`` is in the output's spatial axes.
    """
    covered = tuple(
        slice(
            part.start * axis.stride - axis.pad_before,
            (part.stop - 1) * axis.stride - axis.pad_before + (axis.kernel - 1) * axis.dilation + 1,
        )
        for axis, part in zip(axes, region, strict=True)
    )
    inside = regions.overlap(covered, regions.whole(x.shape[2:]))
    if inside == covered:
        return x[:, :, *inside]
    source = np.full(x.shape[:2] + regions.region_shape(covered), fill, x.dtype)
    if min(regions.region_shape(inside)) > 0:
        source[:, :, *regions.relative_to(inside, covered)] = x[:, :, *inside]
    return source


def window_view(x: Array, axes: Sequence[WindowAxis], region: regions.Region, fill: float) -> Array:
    """Return the windows of a region of the output, as a view of [N, C, *kernel, *region]."""
    source = padded_source(x, axes, region, fill)
    axis_strides = list(zip(axes, source.strides[2:], strict=True))
    return as_strided(
        source,
        (*x.shape[:2], *(axis.kernel for axis in axes), *regions.region_shape(region)),
        (
            *source.strides[:2],
            *(axis.dilation * byte_stride for axis, byte_stride in axis_strides),
            *(axis.stride * byte_stride for axis, byte_stride in axis_strides),
        ),
        writeable=False,
    )


def split_into_blocks(shape: Sequence[int], elements: int) -> list[regions.Region]:
    """Split a shape into regions of about this many elements, each contiguous in C order."""
    if 0 in shape:
        return []
    return list(regions.split(regions.whole(shape), regions.slab_shape(shape, max(elements, 1))))


def run_on_threads(work: Callable[[regions.Region], None], parts: list[regions.Region]) -> None:
    """Run ``work`` on each part, on as many threads as are worth starting.

    The parts do not depend on the number of threads, so neither do the result's bits.
    """
    for_each(
        work, parts, min(default_threads(), len(parts) // _MIN_BLOCKS_PER_THREAD, _MAX_THREADS)
    )
