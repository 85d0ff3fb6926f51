"""The plan of ONNX Clip, which limits every value to a range."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes
from resamp.core.arrays import Array, read_region
from resamp.core.bindings import cached_by_shape
from resamp.core.errors import ResampError
from resamp.core.fractions import check_real_number
from resamp.core.plan import Plan
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import ClipJob, address
from resamp.plans.strides import MAX_COPY_BYTES, is_packed, memory_order
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch

_CACHEABLE_BOUND_TYPES = {type(None), int, float}
_UNIT_BYTES = 1 << 16  # in one unit of work
_BYTES_PER_CYCLE = 8  # the kernel's rough speed, for the cost estimate
# An output this large will not stay in the cache, so reading its old lines in would be a waste.
_STREAM_FROM_BYTES = 16 << 20


def convert_bound(name: str, value: Any, dtype: dtypes.DType) -> Array | int:
    """Convert the bound called ``name``, "min" or "max", to the dtype.

    One that is absent or NaN sets no limit. An integer type rounds inwards, and stops at the ends
    of its range: for uint8, a min of 1.5 becomes 2 and a max of 300 becomes 255.
    """
    number = math.nan
    if value is not None:
        given = np.asarray(value)
        if given.size > 1:
            raise ResampError(f"{name} must be one number, but has shape {given.shape}")
        number = given.item() if given.size else number
        number = number if isinstance(number, int) else check_real_number(name, number)
    if number != number:
        number = -math.inf if name == "min" else math.inf
    if dtype.kind not in "iu":
        return dtypes.convert(np.float64(check_real_number(name, number)), dtype)
    round_inwards = math.ceil if name == "min" else math.floor
    return round_inwards(max(np.iinfo(dtype).min, min(np.iinfo(dtype).max, number)))


@cached_by_shape
def _bind_launch(target: cpu.Target, dtype: dtypes.DType, length: int, streams: bool) -> Launch:
    """Prepare the clip kernel's launch for ``length`` contiguous elements.

    With ``streams``, the kernel's stores bypass the CPU cache.
    """
    job = ClipJob(length, _UNIT_BYTES // dtype.itemsize, streams)
    units, cost = -(-length // job.unit_length), length * dtype.itemsize / _BYTES_PER_CYCLE
    return Launch(kernel("clip.run", dtype.name), job, units, cost)


class ClipPlan(Plan):
    """Limits every value to the range from ``min`` to ``max``, and keeps the dtype."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, min: Any, max: Any) -> None:
        self.in_shape = self.out_shape = tuple(shape)
        self.out_dtype = dtype = dtypes.native_dtype(dtype)
        if not dtypes.is_number(dtype):
            raise ResampError(f"clip cannot compare {dtype}: convert it to a number type")
        self.bounds = np.array(
            [convert_bound("min", min, dtype), convert_bound("max", max, dtype)], dtype
        )

    def source_region(self, region: Region) -> Region:
        return region

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        source = np.asarray(source)  # indexing an array of no axes gives a scalar
        # Only a given output gains by streaming: a fresh one's pages pass through the cache anyway,
        # as the system zeroes them.
        streams = out is not None and out.nbytes >= _STREAM_FROM_BYTES
        result = np.empty_like(source, self.out_dtype, subok=False) if out is None else out
        assert source.shape == result.shape
        assert (
            dtypes.native_dtype(source.dtype) == dtypes.native_dtype(result.dtype) == self.out_dtype
        )
        order = memory_order(result)
        target = result
        if order:
            source, target = source.transpose(order), result.transpose(order)
        if is_packed(source, 0) and is_packed(target, 0):
            self._clip(source, target, threads, streams)
            return result
        # The kernel needs contiguous native arrays, so others are copied a slab at a time.
        for slab in split(
            whole(target.shape), slab_shape(target.shape, MAX_COPY_BYTES // target.itemsize)
        ):
            values = np.array(read_region(source, slab), self.out_dtype, order="C")
            self._clip(values, values, threads, False)
            target[slab] = values
        return result

    def _clip(self, source: Array, out: Array, threads: int | None, streams: bool) -> None:
        launch = _bind_launch(cpu.target(), self.out_dtype, source.size, streams)
        launch(source, out, threads, extra=address(self.bounds))


def plan_clip(shape: tuple[int, ...], dtype: dtypes.DType, min: Any, max: Any) -> ClipPlan:
    """Make the plan of a Clip. It is cached if each bound is a Python number or None."""
    if not {type(min), type(max)} <= _CACHEABLE_BOUND_TYPES:
        return ClipPlan(shape, dtype, min, max)
    return _cached_plan(shape, dtype, min, max, repr((min, max)))


@cached_by_shape
def _cached_plan(
    shape: tuple[int, ...], dtype: dtypes.DType, min: float | None, max: float | None, text: str
) -> ClipPlan:
    """Make a plan, cached. The bounds' text is in the key, since −0.0 and 0.0 compare equal."""
    return ClipPlan(shape, dtype, min, max)
