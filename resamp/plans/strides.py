"""How an array lies in memory, and whether a kernel can use it as it is."""

import math
from typing import NamedTuple

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

# The most bytes that are copied at a time from an array that a kernel cannot use as it is.
MAX_COPY_BYTES = 4 << 20


class MemoryLayout(NamedTuple):
    """An array's shape, strides and dtype, which are all that a kernel's tables depend on."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


def memory_order(array: Array) -> tuple[int, ...] | None:
    """The axes from the slowest in memory to the fastest, or None if that is their own order."""
    strides = array.strides
    if array.flags.c_contiguous or (
        strides[-1] > 0 and [*strides] == sorted(strides, reverse=True)
    ):
        return None
    # Axes of length 1 and broadcast axes have no place in memory, so they keep theirs.
    placed = [k for k in range(array.ndim) if array.shape[k] > 1 and array.strides[k]]
    ranked = iter(sorted(placed, key=lambda k: -abs(array.strides[k])))
    order = tuple(next(ranked) if k in placed else k for k in range(array.ndim))
    return None if order == tuple(range(array.ndim)) else order


def inverse_permutation(order: tuple[int, ...]) -> tuple[int, ...]:
    """The order of axes that undoes a transpose by this order."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def is_packed(array: Array, first_axis: int) -> bool:
    """Whether the array is in native byte order, and contiguous from this axis on."""
    layout = array.shape, array.strides, array.itemsize
    is_contiguous = array.flags.c_contiguous or strides_are_packed(*layout, first_axis)
    return is_contiguous and array.dtype.isnative


def strides_are_packed(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, first_axis: int
) -> bool:
    """Whether these strides are contiguous from this axis on."""
    expected = itemsize
    for axis in range(len(shape) - 1, first_axis - 1, -1):
        if shape[axis] > 1 and strides[axis] != expected:
            return False
        expected *= shape[axis]
    return True
