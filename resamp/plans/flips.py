"""Reversing an array along some of its axes."""

import math
from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.dtypes import allocate
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import Region
from resamp.kernels.values.store_records import MirrorJob
from resamp.plans import views
from resamp.plans.strides import is_packed
from resamp.runtime import cache
from resamp.runtime.launch import Launch

# NumPy is slow to read an axis backwards if one step along it covers at most so many bytes.
_MAX_PIXEL_BYTES = 32
_BYTES_PER_CYCLE = 8  # the kernel's rough speed, for the cost estimate


def reverse_axes(data: Data, axes: Sequence[int], threads: int | None) -> Data:
    """Reverse the data along these axes: as a view where whole rows move, else with a kernel."""
    *outer_axes, last = sorted(axes)
    pixel_bytes = math.prod(data.shape[last + 1 :]) * data.dtype.itemsize
    if pixel_bytes > _MAX_PIXEL_BYTES or data.dtype.hasobject:
        return views.transpose(data, range(data.ndim), axes)
    if outer_axes:
        data = views.transpose(data, range(data.ndim), outer_axes)
    return PlannedArray(data, MirrorPlan(data, last), threads)


class MirrorPlan(Plan):
    """Reverses one axis with a kernel, which is faster than NumPy where the pixels are small."""

    def __init__(self, data: Data, axis: int) -> None:
        self.in_shape = self.out_shape = data.shape
        self.out_dtype, self.axis = data.dtype, axis

    def source_region(self, region: Region) -> Region:
        axis, length = self.axis, self.in_shape[self.axis]
        mirrored = slice(length - region[axis].stop, length - region[axis].start)
        return (*region[:axis], mirrored, *region[axis + 1 :])

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        axis = self.axis
        out = allocate(source.shape, self.out_dtype) if out is None else out
        assert source.shape == out.shape  # The kernel trusts this.
        are_packed = is_packed(source, axis) and is_packed(out, axis)
        if not (are_packed and source.dtype == out.dtype and source.nbytes):
            out[...] = np.flip(source, axis)
            return out
        pixel_bytes = math.prod(source.shape[axis + 1 :]) * source.itemsize
        word_bytes = math.gcd(pixel_bytes, 8)
        # The kernel loops over the two axes before the mirrored one, and Python over any others.
        planes, rows = (1, 1, *source.shape[:axis])[-2:]
        strides = (*(0, 0, *source.strides[:axis])[-2:], *(0, 0, *out.strides[:axis])[-2:])
        job, cost = MirrorJob(source.shape[axis], rows, *strides), source.nbytes / _BYTES_PER_CYCLE
        kernel = cache.kernel("mirror.rows", f"uint{8 * word_bytes}", pixel_bytes // word_bytes)
        launch = Launch(kernel, job, planes * rows, cost)
        for index in np.ndindex(source.shape[: axis - 2]) if axis > 2 else [...]:
            launch(source[index], out[index], threads)
        return out
