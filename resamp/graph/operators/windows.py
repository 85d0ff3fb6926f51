"""Where the windows of a convolution or a pooling lie. A run and shape inference both ask here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from resamp.core import regions
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node
from resamp.runtime.threads import default_threads, for_each

POOLS = ("AveragePool", "LpPool", "MaxPool")
# Each convolution, and which of its inputs holds the weights.
WEIGHTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
# The elements that one block works on, so that they stay in the cache.
BLOCK = 2**17
_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_BLOCKS_PER_THREAD = 2
_MOST_THREADS = 8  # each needs the GIL between NumPy's calls


class Axis(NamedTuple):
    """Tap k of window i is at i × stride + k × dilation − before. ``length`` is the output's."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    length: int


def window_axes(node: Node, lengths: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    """The windows on a tensor with these spatial lengths."""
    given, rank = node.attributes, len(lengths)
    auto_pad = given.get("auto_pad", b"").decode(errors="replace") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise ResampError(f"unknown auto_pad {auto_pad!r}: use one of {', '.join(_AUTO_PADS)}")
    if len(kernel) != rank or list(given.get("kernel_shape") or kernel) != list(kernel):
        raise ResampError(
            f"its kernel {list(kernel)} does not fit its kernel_shape or {rank} spatial axes"
        )

    def listed(name: str, least: int, count: int = rank) -> Sequence[int]:
        values = given.get(name) or [least] * count
        if len(values) != count or min(values, default=least) < least:
            raise ResampError(f"its {name} {values} must be {count} numbers of {least} or more")
        return values

    strides, dilations = listed("strides", 1), listed("dilations", 1)
    pads, extras = listed("pads", 0, 2 * rank), listed("output_padding", 0)
    same, axes = auto_pad.startswith("SAME"), []
    for index, (n, taps) in enumerate(zip(lengths, kernel, strict=True)):
        stride, span = strides[index], (taps - 1) * dilations[index] + 1
        total = pads[index] + pads[rank + index] if auto_pad == "NOTSET" else 0
        automatic = auto_pad != "NOTSET" or bool(given.get("output_shape"))
        if node.op == "ConvTranspose":
            whole = (n - 1) * stride + span + extras[index]
            length = n * stride if same else whole - total
            if given.get("output_shape"):
                length = given["output_shape"][index - rank]
            total = max(whole - length, 0)
        elif same:
            length = -(-n // stride)
            total = max((length - 1) * stride + span - n, 0)
        elif given.get("ceil_mode") and auto_pad == "NOTSET":
            length = -((span - n - total) // stride) + 1
            length -= (length - 1) * stride >= n + pads[index]  # it would start in the padding
        else:
            length = (n + total - span) // stride + 1
        if length < 1 or taps < 1:
            raise ResampError(
                f"a window of {span} and pads of {total} leave nothing of axis {index + 2}, of "
                f"length {n}: give a larger input"
            )
        before = (total + (auto_pad != "SAME_UPPER")) // 2 if automatic else pads[index]
        axes.append(Axis(taps, stride, dilations[index], before, total - before, length))
    return axes


def padded_source(x: Array, axes: Sequence[Axis], region: regions.Region, fill: Any) -> Array:
    """What the windows in a region of the output cover. It is a view unless it needs padding."""
    covered = tuple(
        slice(
            part.start * axis.stride - axis.before,
            (part.stop - 1) * axis.stride - axis.before + (axis.kernel - 1) * axis.dilation + 1,
        )
        for axis, part in zip(axes, region, strict=True)
    )
    inside = regions.overlap(covered, regions.whole(x.shape[2:]))
    if inside == covered:
        return x[:, :, *inside]
    source = np.full(x.shape[:2] + regions.extent(covered), fill, x.dtype)
    if min(regions.extent(inside)) > 0:
        source[:, :, *regions.within(inside, covered)] = x[:, :, *inside]
    return source


def taps_of(x: Array, axes: Sequence[Axis], region: regions.Region, fill: Any) -> Array:
    """The windows in a region of the output, as batch × channels × kernel... × region..."""
    source = padded_source(x, axes, region, fill)
    steps = list(zip(axes, source.strides[2:], strict=True))
    return as_strided(
        source,
        (*x.shape[:2], *(axis.kernel for axis in axes), *regions.extent(region)),
        (
            *source.strides[:2],
            *(axis.dilation * step for axis, step in steps),
            *(axis.stride * step for axis, step in steps),
        ),
        writeable=False,
    )


def blocks(shape: Sequence[int], elements: int) -> list[regions.Region]:
    """Regions of about so many elements, each of them one run in C order."""
    if 0 in shape:
        return []
    return list(regions.split(regions.whole(shape), regions.slab_shape(shape, max(elements, 1))))


def on_threads(work: Callable[[regions.Region], None], parts: list[regions.Region]) -> None:
    """The parts do not depend on the number of threads, so neither do the bits."""
    for_each(work, parts, min(default_threads(), len(parts) // _BLOCKS_PER_THREAD, _MOST_THREADS))
