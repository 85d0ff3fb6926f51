"""Plans that change each pixel's values on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.plan import Plan, Planned
from resamp.core.regions import Region, slab_shape, split, whole, within
from resamp.runtime.threads import default_threads, for_each

PIECE = 1 << 16

_Item = TypeVar("_Item")


class PixelChange(ABC):
    """A function of pixels. It must pickle, and must not change its argument.

    With an ``axis`` it gets whole pixels, and gives ``samples`` for each. Without one it is
    elementwise.
    """

    dtype: np.dtype[Any]
    axis: int | None
    samples: int

    @abstractmethod
    def __call__(self, values: Array, out: Array | None = None, threads: int | None = 1) -> Array:
        """The changed values."""

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.axis is None else _with(shape, self.axis, self.samples)

    def of(self, data: Array | LazyArray, threads: int | None = None) -> Planned:
        return Planned(data, PixelwisePlan(data.shape, self), threads)


@dataclass(frozen=True)
class Pixelwise(PixelChange):
    """A NumPy function, which gets a piece of the pixels at a time, with their samples last."""

    function: Callable[[Array], Array]
    dtype: np.dtype[Any]
    axis: int | None = None
    samples: int = 0

    def __call__(self, values: Array, out: Array | None = None, threads: int | None = 1) -> Array:
        result = np.empty(self.shape(values.shape), self.dtype) if out is None else out
        if self.axis is None:
            source, target = values[..., None], result[..., None]
        else:
            source, target = np.moveaxis(values, self.axis, -1), np.moveaxis(result, self.axis, -1)

        def run(piece: Region) -> None:
            with np.errstate(all="ignore"):
                target[piece] = self.function(source[piece])

        pixels = source.shape[:-1]
        _each(run, split(whole(pixels), slab_shape(pixels, PIECE // source.shape[-1])), threads)
        return result


class PixelwisePlan(Plan):
    def __init__(self, shape: tuple[int, ...], change: PixelChange) -> None:
        self.in_shape, self.change = shape, change
        self.out_shape, self.out_dtype = change.shape(shape), change.dtype

    def source_region(self, region: Region) -> Region:
        return with_all_samples(region, self.change.axis, self.in_shape)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        full = with_all_samples(region, self.change.axis, self.out_shape)
        if full == region:
            return self.change(source, out, threads)
        return copy_into(out, self.change(source, threads=threads)[within(region, full)])


def _each(run: Callable[[Region], None], regions: Iterable[Region], threads: int | None) -> None:
    listed = list(regions)
    for_each(run, listed, min(threads or default_threads(), len(listed)))


def _with(items: tuple[_Item, ...], position: int, item: _Item) -> tuple[_Item, ...]:
    changed = list(items)
    changed[position] = item
    return tuple(changed)


def with_all_samples(region: Region, axis: int | None, shape: tuple[int, ...]) -> Region:
    return region if axis is None else _with(region, axis, slice(0, shape[axis]))


def copy_into(out: Array | None, values: Array) -> Array:
    if out is None:
        return np.ascontiguousarray(values)
    out[...] = values
    return out
