"""Reusing the memory of a large result that its caller has dropped.

The C library returns large blocks to the system, which then zeroes fresh pages for the next one,
and that takes longer than a resize. So when results of one size follow each other, as in a
training loop, one dropped block is kept. The system is told that it may take the pages back.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.runtime.records import address

# Below these sizes the C library reuses memory itself; above them, holding on would be rude.
SIZES = (
    range(32 << 20, 256 << 20)
    if sys.platform == "linux" and hasattr(mmap, "MADV_FREE")
    else range(0)
)

_spare: list[Array] = []
_last_size = 0


class _Lease:
    """What a result and all its views refer to, so it ends when the last of them does."""

    def __init__(self, block: Array) -> None:
        self._block = block
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        if sys.is_finalizing() or len(self._block) != _last_size:
            return
        start = -(-address(self._block) // mmap.PAGESIZE) * mmap.PAGESIZE
        length = (address(self._block) + len(self._block) - start) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_FREE)
        _spare[:] = [self._block]


def allocate(shape: tuple[int, ...], dtype: dtypes.DType) -> Array:
    """An array that the caller will fill completely."""
    global _last_size
    size = math.prod(shape) * dtype.itemsize
    is_repeat, _last_size = size == _last_size, size
    try:
        block = _spare.pop()
    except IndexError:
        block = None
    if not is_repeat or size not in SIZES or dtype.hasobject:
        del block  # before the new array, so that the two never add up
        return dtypes.allocate(shape, dtype)
    if block is None or len(block) != size:
        block = dtypes.allocate((size,), np.dtype(np.uint8))
    return np.asarray(_Lease(block)).view(dtype).reshape(shape)


def allocator(shape: tuple[int, ...], dtype: dtypes.DType) -> Callable[..., Array]:
    """Small results neither need recycling nor interrupt it."""
    return allocate if math.prod(shape) * dtype.itemsize >= SIZES.start else dtypes.allocate
