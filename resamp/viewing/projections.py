"""A volume's maximum or mean along each of its axes, in one pass within the memory budget."""

import math
from abc import abstractmethod
from functools import partial

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import is_float
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.pipeline.budget import require_memory
from resamp.pipeline.stream import iter_blocks
from resamp.pipeline.tiler import Tiler
from resamp.runtime.threads import default_threads, for_each

# For each value of a projection: a sum and a count of 8 bytes, and the result.
_BYTES_PER_VALUE = 20


def project(image: Raster, kind: str) -> dict[str, Raster]:
    """Compute the "max" or "mean" projection along each of X, Y and Z, skipping NaN."""
    axes = {letter: image.axes.index(letter) for letter in "XYZ"}
    count = sum(math.prod(image.shape) // image.shape[axis] for axis in axes.values())
    require_memory(count * _BYTES_PER_VALUE, "the projections")
    reducer = _Mean if kind == "mean" else _Extreme
    reducers = {letter: reducer(image, axis) for letter, axis in axes.items()}
    unit = _chunks_of(image)
    for region, block in iter_blocks(image.data, unit, copies=3 if kind == "mean" else 1):
        for_each(partial(_add_block, region, block), reducers.values(), default_threads())
    return {letter: image.with_data(each.result()) for letter, each in reducers.items()}


def _chunks_of(image: Raster) -> tuple[int, ...] | None:
    """The source's chunks, if the volume's spatial axes are its last three, as they are stored."""
    tiler = Tiler(image.data)
    if image.axes != "CZYX" or not tiler.chunks or tiler.source.shape[-3:] != image.shape[1:]:
        return None
    return (1, *tiler.chunks[-3:])


class _Reducer:
    """Collects one projection from the blocks of a volume."""

    def __init__(self, image: Raster, axis: int) -> None:
        self.axis = axis
        self.shape = (*image.shape[:axis], 1, *image.shape[axis + 1 :])

    @abstractmethod
    def add(self, place: Region, block: Array) -> None:
        """Take in a block, whose rays end at this place in the projection."""

    @abstractmethod
    def result(self) -> Array: ...


def _add_block(region: Region, block: Array, reducer: _Reducer) -> None:
    axis = reducer.axis
    reducer.add((*region[:axis], slice(0, 1), *region[axis + 1 :]), block)


class _Extreme(_Reducer):
    """A maximum projection. Under a negative slope, the largest real value is the smallest stored
    one.
    """

    def __init__(self, image: Raster, axis: int) -> None:
        super().__init__(image, axis)
        is_reversed = image.scaling[0] < 0
        self.pick = np.fmin if is_reversed else np.fmax
        start: float = math.nan
        if not is_float(image.dtype):
            start = np.iinfo(image.dtype).max if is_reversed else np.iinfo(image.dtype).min
        self.values = np.full(self.shape, start, image.dtype)

    def add(self, place: Region, block: Array) -> None:
        target = self.values[place]
        self.pick(target, self.pick.reduce(block, self.axis, keepdims=True), out=target)

    def result(self) -> Array:
        return self.values


class _Mean(_Reducer):
    """A mean projection, from the sum and the count of the finite values along each ray."""

    def __init__(self, image: Raster, axis: int) -> None:
        super().__init__(image, axis)
        self.sums, self.counts = np.zeros(self.shape), np.zeros(self.shape, np.int64)

    def add(self, place: Region, block: Array) -> None:
        if is_float(block.dtype) and not (is_finite := np.isfinite(block)).all():
            self.counts[place] += is_finite.sum(self.axis, keepdims=True)
            block = np.where(is_finite, block, 0)
        else:
            self.counts[place] += block.shape[self.axis]
        self.sums[place] += block.sum(self.axis, np.float64, keepdims=True)

    def result(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return (self.sums / self.counts).astype(np.float32)
