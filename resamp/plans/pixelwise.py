"""Functions that change each pixel independently of the others, and the plan that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import Region, relative_to, slab_shape, split, whole
from resamp.runtime.threads import default_threads, for_each

PIECE_VALUES = 1 << 16  # values that a NumPy function gets at a time

_Item = TypeVar("_Item")


class PixelFunction(ABC):
    """A function of each pixel's values. It must pickle, and must not change its argument.

    With an ``axis``, it takes whole pixels, whose samples lie along that axis, and gives
    ``samples`` values for each. Without one it is elementwise.
    """

    dtype: np.dtype[Any]
    axis: int | None
    samples: int

    @abstractmethod
    def __call__(self, values: Array, out: Array | None = None, threads: int | None = 1) -> Array:
        """Compute the changed values, into ``out`` if it is given."""

    def result_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the result for an input of this shape."""
        return shape if self.axis is None else _replace_item(shape, self.axis, self.samples)

    def apply_lazily(self, data: Array | LazyArray, threads: int | None = None) -> PlannedArray:
        """Return the lazy result of this function on the data."""
        return PlannedArray(data, PixelwisePlan(data.shape, self), threads)


@dataclass(frozen=True)
class NumpyPixelFunction(PixelFunction):
    """A pixel function written in NumPy. It gets a piece at a time, with the samples last."""

    function: Callable[[Array], Array]
    dtype: np.dtype[Any]
    axis: int | None = None
    samples: int = 0

    def __call__(self, values: Array, out: Array | None = None, threads: int | None = 1) -> Array:
        result = np.empty(self.result_shape(values.shape), self.dtype) if out is None else out
        if self.axis is None:
            source, target = values[..., None], result[..., None]
        else:
            source, target = np.moveaxis(values, self.axis, -1), np.moveaxis(result, self.axis, -1)

        def run(piece: Region) -> None:
            with np.errstate(all="ignore"):
                target[piece] = self.function(source[piece])

        pixels = source.shape[:-1]
        _run_on_threads(
            run, split(whole(pixels), slab_shape(pixels, PIECE_VALUES // source.shape[-1])), threads
        )
        return result


class PixelwisePlan(Plan):
    """Applies a pixel function. A region with only some samples still computes whole pixels."""

    def __init__(self, shape: tuple[int, ...], change: PixelFunction) -> None:
        self.in_shape, self.change = shape, change
        self.out_shape, self.out_dtype = change.result_shape(shape), change.dtype

    def source_region(self, region: Region) -> Region:
        return with_all_samples(region, self.change.axis, self.in_shape)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        full = with_all_samples(region, self.change.axis, self.out_shape)
        if full == region:
            return self.change(source, out, threads)
        return copy_into(out, self.change(source, threads=threads)[relative_to(region, full)])


def _run_on_threads(
    run: Callable[[Region], None], regions: Iterable[Region], threads: int | None
) -> None:
    listed = list(regions)
    for_each(run, listed, min(threads or default_threads(), len(listed)))


def _replace_item(items: tuple[_Item, ...], position: int, item: _Item) -> tuple[_Item, ...]:
    changed = list(items)
    changed[position] = item
    return tuple(changed)


def with_all_samples(region: Region, axis: int | None, shape: tuple[int, ...]) -> Region:
    """The region, widened to the whole of the samples' axis, if there is one."""
    return region if axis is None else _replace_item(region, axis, slice(0, shape[axis]))


def copy_into(out: Array | None, values: Array) -> Array:
    """Copy the values into ``out`` and return it. With no ``out``, return them contiguous."""
    if out is None:
        return np.ascontiguousarray(values)
    out[...] = values
    return out
