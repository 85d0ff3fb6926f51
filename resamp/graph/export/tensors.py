"""What all exported steps share: symbolic lengths, dtype conversions and the order of axes."""

import functools
import operator
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core.dtypes import accumulator_type
from resamp.graph.export.values import GraphBuilder, GraphValue
from resamp.presets.rules import Numbers

# The name under which a model declares the length of each axis that may vary.
AXIS_SYMBOLS = {"X": "width", "Y": "height", "Z": "depth", "T": "frames", "Q": "batch"}


class StepTrace(NamedTuple):
    """A traced step's result, and the shapes to declare, in which a string is a symbol."""

    output: GraphValue
    input_shape: Sequence[int | str]
    output_shape: Sequence[int | str]


def symbolic_lengths(
    graph: GraphBuilder, shape: Sequence[int], layout: str, fixed: Container[int] = ()
) -> tuple[list[Numbers], list[int | str]]:
    """Return the input's lengths twice: as values to compute with, and as a shape to declare.

    The channels, and the axes in ``fixed``, keep their lengths in ``shape``. Others are read at run
    time.
    """
    lengths: list[Numbers] = [np.int64(n) for n in shape]
    names: list[int | str] = list(shape)
    for axis, letter in enumerate(layout):
        # A single slice is treated as a picture, which a deeper input would not be.
        if letter in AXIS_SYMBOLS and axis not in fixed and (letter, shape[axis]) != ("Z", 1):
            lengths[axis] = graph.length(axis)
            names[axis] = AXIS_SYMBOLS[letter] + (f"_{axis}" if layout.count(letter) > 1 else "")
    return lengths, names


def saturate(x: GraphValue, dtype: np.dtype[Any]) -> GraphValue:
    """Clip floats to the range of an integer dtype, without casting them."""
    limits, scalar_type = np.iinfo(dtype), x.dtype.type
    high = scalar_type(limits.max)
    if int(high) > limits.max:
        high = np.nextafter(high, scalar_type(0))
    return x.apply("Clip", scalar_type(limits.min), high)


def convert_value(x: Numbers, dtype: np.dtype[Any]) -> GraphValue:
    """Convert to a dtype as resamp does: to integers, by rounding half to even and saturating.

    Cast alone would truncate and wrap.
    """
    input_dtype = x.graph.input.dtype
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return x.astype(dtype)
    if x.dtype.kind != "f":
        return saturate(x.astype(accumulator_type(x.dtype)), dtype).astype(dtype)
    x = x.astype(accumulator_type(x.dtype, dtype))
    if input_dtype.kind == "f":
        x = np.where(np.isnan(x), 0, x)
    return saturate(x.apply("Round"), dtype).astype(dtype)


def transpose(x: GraphValue, order: Sequence[int]) -> GraphValue:
    """Add a Transpose, unless the order leaves the axes as they are."""
    return x if list(order) == sorted(order) else x.apply("Transpose", perm=list(order))


def unsqueeze_along(x: Numbers, axis: int, rank: int, own_rank: int = 1) -> Numbers:
    """Append axes of length 1, so that x's last axis broadcasts along ``axis`` of ``rank`` axes.

    ``own_rank`` is the number of axes that x has.
    """
    added = range(own_rank, own_rank + rank - 1 - axis)
    return x.apply("Unsqueeze", x.graph.vector(added)) if added else x


class ChannelsFirst:
    """Moves an array to [N, C, *spatial], the only layout that every runtime filters, and back."""

    def __init__(
        self,
        lengths: Sequence[Numbers],
        axes: Sequence[int],
        batch: int | None,
        blocks_optimiser: bool = False,
    ) -> None:
        """``axes`` are those that become spatial, in an array of these ``lengths``.

        A ``batch`` above 1 is the length of the first axis, which stays N. With None, N may have
        any length. ``blocks_optimiser`` puts a Reshape in the way of onnxruntime's optimiser, which
        would cancel the transposes and then refuse the layout.
        """
        others = [axis for axis in range(len(lengths)) if axis not in axes]
        self.order, self.batch = [*others, *axes], batch or 1
        self.leading = [lengths[axis] for axis in others]
        self.spatial = [lengths[axis] for axis in axes]
        needs_barrier = blocks_optimiser and self.order != sorted(self.order)
        self.reshapes = len(others) > (1 if batch else 2) or self.batch > 1 or needs_barrier

    @property
    def batch_and_channels(self) -> list[Numbers]:
        """The lengths N and C of the array that ``enter`` returns."""
        if self.reshapes:
            channels = self.leading[1:] if self.batch > 1 else self.leading
            return [self.batch, functools.reduce(operator.mul, channels) if channels else 1]
        return [1, 1, *self.leading][-2:]

    def enter(self, x: GraphValue) -> GraphValue:
        """Bring x to [N, C, *spatial]."""
        x = transpose(x, self.order)
        if self.reshapes:
            return x.apply("Reshape", x.graph.vector([self.batch, -1, *self.spatial]))
        return self._apply_to_missing_axes("Unsqueeze", x)

    def leave(self, x: GraphValue, spatial: Sequence[Numbers]) -> GraphValue:
        """Restore the original layout, with these new spatial lengths."""
        if self.reshapes:
            x = x.apply("Reshape", x.graph.vector([*self.leading, *spatial]))
        else:
            x = self._apply_to_missing_axes("Squeeze", x)
        return transpose(x, np.argsort(self.order).tolist())

    def _apply_to_missing_axes(self, operator: str, x: GraphValue) -> GraphValue:
        """Unsqueeze or Squeeze those of the axes N and C that the array itself lacks."""
        axes = range(2 - len(self.leading))
        return x.apply(operator, x.graph.vector(axes)) if axes else x
