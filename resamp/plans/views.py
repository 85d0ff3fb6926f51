"""Cropping, padding, transposing, reshaping and mapping an array that may be lazy.

An array in memory gives a view at once where it can, and a lazy one gets a plan.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.dtypes import allocate
from resamp.core.framing import extent_overlap
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import Region, region_shape, whole
from resamp.plans.pixelwise import NumpyPixelFunction


class ViewPlan(Plan):
    """A plan that only rearranges elements, so that its result is a view of its source."""

    is_view = True

    @abstractmethod
    def view(self, source: Array, region: Region) -> Array:
        """Return the region as a view of ``source``, which holds its source region."""

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        if out is None:
            return self.view(source, region)
        out[...] = self.view(source, region)
        return out


class TransposePlan(ViewPlan):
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


class ReshapePlan(ViewPlan):
    """Adds and removes axes of length 1."""

    def __init__(self, data: Data, shape: tuple[int, ...]) -> None:
        self.in_shape, self.out_shape, self.out_dtype = data.shape, shape, data.dtype

    def source_region(self, region: Region) -> Region:
        parts = (part for part, n in zip(region, self.out_shape, strict=True) if n != 1)
        return tuple(slice(0, 1) if length == 1 else next(parts) for length in self.in_shape)

    def view(self, source: Array, region: Region) -> Array:
        return source.reshape(region_shape(region))


class CropPlan(ViewPlan):
    """Takes a region that lies within the data."""

    def __init__(self, data: Data, region: Region) -> None:
        self.in_shape, self.out_shape, self.out_dtype = data.shape, region_shape(region), data.dtype
        self.region = region

    def source_region(self, region: Region) -> Region:
        pairs = zip(region, self.region, strict=True)
        return tuple(
            [slice(part.start + crop.start, part.stop + crop.start) for part, crop in pairs]
        )

    def view(self, source: Array, region: Region) -> Array:
        return source


class PadPlan(Plan):
    """Takes a region that reaches beyond the data, and pads it with ``fill``.

    The fill broadcasts against the data.
    """

    def __init__(self, data: Data, region: Region, fill: Array) -> None:
        self.in_shape, self.out_shape, self.out_dtype = data.shape, region_shape(region), data.dtype
        self.starts, self.fill = [part.start for part in region], fill
        self.writes_any_strides = isinstance(data, PlannedArray) and data.plan.writes_any_strides

    def source_region(self, region: Region) -> Region:
        """The part of the data within the region, or the nearest edge if it is all padding.

        It is never empty, since not every reader can read an empty region.
        """
        parts = []
        for part, start, length in zip(region, self.starts, self.in_shape, strict=True):
            low, high = part.start + start, part.stop + start
            parts.append(slice(min(max(low, 0), length - 1), max(min(high, length), 1)))
        return tuple(parts)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        out = allocate(region_shape(region), self.out_dtype) if out is None else out
        if (place := self.prepare_output(out, region)) is not None:
            place[...] = source
        return out

    def lends_output_to(self, previous: Plan) -> bool:
        return not previous.is_view

    def prepare_output(self, out: Array, region: Region) -> Array | None:
        fill = self._fill_for(region)
        for axis, (part, start) in enumerate(zip(region, self.starts, strict=True)):
            _, inside = extent_overlap(part.start + start, out.shape[axis], self.in_shape[axis])
            if inside.start >= inside.stop:
                _set_all(out, fill)
                return None
            if inside.stop - inside.start < out.shape[axis]:
                before = (slice(None),) * axis
                _set_all(out[(*before, slice(inside.start))], fill)
                _set_all(out[(*before, slice(inside.stop, None))], fill)
                out = out[(*before, inside)]
        return out

    def _fill_for(self, region: Region) -> Array:
        """The region's part of the fill, which may vary along an unpadded axis such as samples."""
        if self.fill.size == 1:
            return self.fill.reshape(())
        pairs = zip(region, self.fill.shape, strict=True)
        return self.fill[tuple(part if length > 1 else slice(None) for part, length in pairs)]


def _set_all(out: Array, fill: Array) -> None:
    """Fill ``out``. NumPy is slow to repeat a few samples, so it gets a whole row of them."""
    if fill.ndim > 2 and fill.size == fill.shape[-1]:
        fill = np.tile(fill.ravel(), (out.shape[-2], 1))
    out[...] = fill


def crop_or_pad(data: Data, region: Region, fill: Array | None = None) -> Data:
    """Take a region of the data. With a ``fill``, it may reach beyond them and is padded."""
    pairs = zip(region, data.shape, strict=True)
    if fill is not None and any(part.start < 0 or part.stop > n for part, n in pairs):
        return PlannedArray(data, PadPlan(data, region, fill))
    if region == whole(data.shape):
        return data
    return (
        PlannedArray(data, CropPlan(data, region)) if isinstance(data, LazyArray) else data[region]
    )


def transpose(data: Data, order: Sequence[int], flips: Sequence[int] = ()) -> Data:
    """Put the axes in this order, then reverse the output axes in ``flips``."""
    if list(order) == sorted(order) and not flips:
        return data
    if isinstance(data, LazyArray):
        return PlannedArray(data, TransposePlan(data, tuple(order), tuple(flips)))
    return np.flip(data.transpose(order), tuple(flips))


def reshape(data: Data, shape: Sequence[int]) -> Data:
    """Add or remove axes of length 1, to give the data this shape."""
    if tuple(shape) == data.shape:
        return data
    if isinstance(data, LazyArray):
        return PlannedArray(data, ReshapePlan(data, tuple(shape)))
    return data.reshape(shape)


def map_values(
    data: Data, function: Callable[[Array], Array], dtype: DTypeLike, samples: int | None = None
) -> Data:
    """Apply a NumPy function to the values. The result is always lazy.

    With ``samples``, the function turns the last axis into one of that length.
    """
    axis = None if samples is None else data.ndim - 1
    return NumpyPixelFunction(function, np.dtype(dtype), axis, samples or 0).apply_lazily(data)
