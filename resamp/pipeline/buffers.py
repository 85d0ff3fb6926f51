"""Buffers that are reused from tile to tile.

The system must zero fresh pages, which takes longer than reading a tile into them.
"""

import math
import weakref

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

# A new buffer is larger than was asked for by one part in this many. Tiles differ a little in size,
# and a page costs nothing until it is touched.
_SLACK_DIVISOR = 16


class BufferPool:
    """A pool of buffers for one purpose, such as one step's result.

    A buffer is lent again once no array refers to it, so nothing has to be handed back.
    """

    def __init__(self) -> None:
        self.release()

    def release(self) -> None:
        """Forget all buffers. Each is freed once no array refers to it."""
        # Each buffer, with a weak reference to the array that was last lent from it.
        self._loans: list[tuple[Array, weakref.ref[Array]]] = []
        self._largest = 0

    def peak_bytes(self, nbytes: int) -> int:
        """Return the most that the pool holds until an array of this size is lent and used."""
        in_use = sum(loan() is not None for _, loan in self._loans)
        return max(in_use + 1, len(self._loans)) * max(self._largest, nbytes)

    def lend(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Return an uninitialised array, in a free buffer if one is large enough."""
        nbytes = math.prod(shape) * dtype.itemsize
        if not nbytes or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = next((m for m, loan in self._loans if loan() is None and m.size >= nbytes), None)
        self._loans = [each for each in self._loans if each[1]() is not None]
        self._largest = max(self._largest, nbytes)
        if memory is None:
            memory = np.empty(nbytes + nbytes // _SLACK_DIVISOR, np.uint8)
        # Going through a memoryview makes every view refer to the loan, not to the buffer, so the
        # weak reference stays alive for as long as any view does.
        loan = np.frombuffer(memory.data, np.uint8, nbytes)
        self._loans.append((memory, weakref.ref(loan)))
        return loan.view(dtype).reshape(shape)
