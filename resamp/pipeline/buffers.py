"""Memory that goes from tile to tile. The system zeroes fresh pages, more slowly than it reads."""

import math
import weakref

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

# A new buffer is larger than was asked for by one part in this many. Tiles differ a little in size,
# and a page costs nothing until it is touched.
_SLACK_DIVISOR = 16


class Buffers:
    """For one use, such as a step's result. Memory is lent again once no array refers to it."""

    def __init__(self) -> None:
        self.release()

    def release(self) -> None:
        self._loans: list[tuple[Array, weakref.ref[Array]]] = []
        self._largest = 0

    def peak_bytes(self, nbytes: int) -> int:
        """The most that is resident from now until an array of that size has been lent and used."""
        in_use = sum(loan() is not None for _, loan in self._loans)
        return max(in_use + 1, len(self._loans)) * max(self._largest, nbytes)

    def lend(self, shape: tuple[int, ...], dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if not nbytes or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = next((m for m, loan in self._loans if loan() is None and m.size >= nbytes), None)
        self._loans = [each for each in self._loans if each[1]() is not None]
        self._largest = max(self._largest, nbytes)
        if memory is None:
            memory = np.empty(nbytes + nbytes // _SLACK_DIVISOR, np.uint8)
        # By way of a memoryview, so that every view refers to the loan and not to the memory.
        loan = np.frombuffer(memory.data, np.uint8, nbytes)
        self._loans.append((memory, weakref.ref(loan)))
        return loan.view(dtype).reshape(shape)
