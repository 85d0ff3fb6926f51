"""Other views of an array: immediate for one in memory, and a plan for a lazy one."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.plan import Plan, Planned
from resamp.core.regions import Region, extent
from resamp.plans.pixelwise import Pixelwise

Data = Array | LazyArray


class _ViewPlan(Plan):
    @abstractmethod
    def view(self, source: Array, region: Region) -> Array:
        """The region, without a copy."""

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        if out is None:
            return self.view(source, region)
        out[...] = self.view(source, region)
        return out


class TransposePlan(_ViewPlan):
    """Puts the axes in another order, then reverses the output axes in ``flips``."""

    def __init__(self, data: Data, order: tuple[int, ...], flips: tuple[int, ...]) -> None:
        self.order, self.flips = order, flips
        self.in_shape, self.out_dtype = data.shape, data.dtype
        self.out_shape = tuple(data.shape[axis] for axis in order)

    def source_region(self, region: Region) -> Region:
        parts = [
            slice(length - part.stop, length - part.start) if axis in self.flips else part
            for axis, (part, length) in enumerate(zip(region, self.out_shape, strict=True))
        ]
        return tuple(parts[self.order.index(axis)] for axis in range(len(parts)))

    def view(self, source: Array, region: Region) -> Array:
        return np.flip(source.transpose(self.order), self.flips)


class ReshapePlan(_ViewPlan):
    """Adds and removes axes of length 1."""

    def __init__(self, data: Data, shape: tuple[int, ...]) -> None:
        self.in_shape, self.out_shape, self.out_dtype = data.shape, shape, data.dtype

    def source_region(self, region: Region) -> Region:
        parts = (part for part, n in zip(region, self.out_shape, strict=True) if n != 1)
        return tuple(slice(0, 1) if length == 1 else next(parts) for length in self.in_shape)

    def view(self, source: Array, region: Region) -> Array:
        return source.reshape(extent(region))


def transposed(data: Data, order: Sequence[int], flips: Sequence[int] = ()) -> Data:
    if list(order) == sorted(order) and not flips:
        return data
    if isinstance(data, LazyArray):
        return Planned(data, TransposePlan(data, tuple(order), tuple(flips)))
    return np.flip(data.transpose(order), tuple(flips))


def reshaped(data: Data, shape: Sequence[int]) -> Data:
    """The same elements, with axes of length 1 added or removed."""
    if tuple(shape) == data.shape:
        return data
    if isinstance(data, LazyArray):
        return Planned(data, ReshapePlan(data, tuple(shape)))
    return data.reshape(shape)


def mapped(
    data: Data, function: Callable[[Array], Array], dtype: DTypeLike, samples: int | None = None
) -> Data:
    """Always lazy. With ``samples``, the function turns the last axis into one of that length."""
    axis = None if samples is None else data.ndim - 1
    return Pixelwise(function, np.dtype(dtype), axis, samples or 0).of(data)
