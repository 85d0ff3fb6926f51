"""Lazy arrays for codecs that can only decode a whole image at once."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.forks import ProcessLock
from resamp.core.regions import Region
from resamp.formats.io.memory_files import MemoryFile, file_size
from resamp.formats.io.refusals import DamagedFile, translate_read_errors
from resamp.pipeline.budget import require_memory

# Pillow's peak memory in decoding, as a multiple of the result's size. It holds a pixel in four
# bytes, and an expanded palette picture twice.
PILLOW_COPIES = 3.0


class DecodedArray(LazyArray):
    """A lazy array that is decoded in full by one call when it is first read, and then cached."""

    is_decoded_whole = True

    def __init__(
        self,
        file: str,
        decode: Callable[[str], Array],
        shape: tuple[int, ...],
        dtype: DTypeLike,
        copies: float = PILLOW_COPIES,
    ) -> None:
        """Prepare to call ``decode(file)``.

        ``copies`` is that call's peak memory as a multiple of the array's size, the result
        included.
        """
        self.path = "" if isinstance(file, MemoryFile) else os.path.abspath(file)
        self.file, self.decode, self.copies = self.path or file, decode, copies
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.overhead = int(self.nbytes * copies) + 2 * file_size(file)
        self._pixels: Array | None = None
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.decode, self.shape, self.dtype, self.copies)

    def read(self, region: Region) -> Array:
        with self._lock:
            if self._pixels is None:
                with translate_read_errors(self.file):
                    require_memory(self.overhead, f"decoding {self.file}")
                    pixels = self.decode(self.file)
                if pixels.size != math.prod(self.shape):
                    raise DamagedFile(self.file, "its pixels do not match its header")
                self._pixels, self.overhead = pixels.reshape(self.shape), 0
                self._pixels.flags.writeable = False  # Every read is a view of these.
        return self._pixels[region]
