"""Steps that every exported operation shares: types, and the order of axes."""

import functools
import operator
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core.dtypes import real_for
from resamp.graph.export.values import Graph, Value
from resamp.presets.rules import Numbers

SYMBOLS = {"X": "width", "Y": "height", "Z": "depth", "T": "frames", "Q": "batch"}


class Traced(NamedTuple):
    """An operation's result, and the shapes to declare: a string is a symbolic length."""

    output: Value
    input_shape: Sequence[int | str]
    output_shape: Sequence[int | str]


def symbolic_lengths(
    graph: Graph, shape: Sequence[int], layout: str, fixed: Container[int] = ()
) -> tuple[list[Numbers], list[int | str]]:
    """The input's lengths, to compute with and to declare. Channels are always fixed."""
    lengths: list[Numbers] = [np.int64(n) for n in shape]
    names: list[int | str] = list(shape)
    for axis, letter in enumerate(layout):
        # A single slice is treated as a picture, which a deeper input would not be.
        if letter in SYMBOLS and axis not in fixed and (letter, shape[axis]) != ("Z", 1):
            lengths[axis] = graph.length(axis)
            names[axis] = SYMBOLS[letter] + (f"_{axis}" if layout.count(letter) > 1 else "")
    return lengths, names


def saturated(x: Value, dtype: np.dtype[Any]) -> Value:
    """Floats, clipped to an integer type's range."""
    limits, number = np.iinfo(dtype), x.dtype.type
    high = number(limits.max)
    if int(high) > limits.max:
        high = np.nextafter(high, number(0))
    return x.then("Clip", number(limits.min), high)


def converted(x: Numbers, dtype: np.dtype[Any]) -> Value:
    """Round half to even and saturate, which Cast alone does not: it truncates and wraps."""
    source = x.graph.input.dtype
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return x.astype(dtype)
    if x.dtype.kind != "f":
        return saturated(x.astype(real_for(x.dtype)), dtype).astype(dtype)
    x = x.astype(real_for(x.dtype, dtype))
    if source.kind == "f":
        x = np.where(np.isnan(x), 0, x)
    return saturated(x.then("Round"), dtype).astype(dtype)


def transposed(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.then("Transpose", perm=list(order))


def along(x: Numbers, axis: int, rank: int, own_rank: int = 1) -> Numbers:
    """A value whose last axis stands for ``axis``, shaped to broadcast against ``rank`` axes."""
    added = range(own_rank, own_rank + rank - 1 - axis)
    return x.then("Unsqueeze", x.graph.vector(added)) if added else x


class ChannelsFirst:
    """Takes an array to [N, C, *spatial], the only layout that every runtime filters, and back."""

    def __init__(
        self,
        lengths: Sequence[Numbers],
        axes: Sequence[int],
        batch: int | None,
        hides: bool = False,
    ) -> None:
        """``batch`` above 1 is the first axis, which stays N; with None, N may be any length.
        ``hides`` puts a Reshape in the way of onnxruntime's optimiser, which would cancel the
        transposes and then refuse the layout.
        """
        others = [axis for axis in range(len(lengths)) if axis not in axes]
        self.order, self.batch = [*others, *axes], batch or 1
        self.leading = [lengths[axis] for axis in others]
        self.spatial = [lengths[axis] for axis in axes]
        is_hidden = hides and self.order != sorted(self.order)
        self.reshapes = len(others) > (1 if batch else 2) or self.batch > 1 or is_hidden

    @property
    def front(self) -> list[Numbers]:
        """N and C."""
        if self.reshapes:
            channels = self.leading[1:] if self.batch > 1 else self.leading
            return [self.batch, functools.reduce(operator.mul, channels) if channels else 1]
        return [1, 1, *self.leading][-2:]

    def enter(self, x: Value) -> Value:
        x = transposed(x, self.order)
        if self.reshapes:
            return x.then("Reshape", x.graph.vector([self.batch, -1, *self.spatial]))
        return self._missing("Unsqueeze", x)

    def leave(self, x: Value, spatial: Sequence[Numbers]) -> Value:
        if self.reshapes:
            x = x.then("Reshape", x.graph.vector([*self.leading, *spatial]))
        else:
            x = self._missing("Squeeze", x)
        return transposed(x, np.argsort(self.order).tolist())

    def _missing(self, operator: str, x: Value) -> Value:
        axes = range(2 - len(self.leading))
        return x.then(operator, x.graph.vector(axes)) if axes else x
