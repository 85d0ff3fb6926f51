"""Describing and launching the sampling of an array at points, in ``kernels.sample.sample``."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.regions import Bounds
from resamp.core.spec import SampleSpec
from resamp.kernels.compiler.records import address, pack_records, pack_words
from resamp.kernels.sample.sample_records import FIXED_POINT_RANGE, SampleAxis, SampleCall
from resamp.kernels.values.stage_records import POINTS_ADDRESS
from resamp.plans.points import KernelPoints, Ticks
from resamp.plans.sampling_kernels import bind_sample_planner
from resamp.plans.saturation import SaturationCounter
from resamp.plans.stages import MAX_FILTER_SAMPLES, FilterStages, StageTable
from resamp.plans.strides import MemoryLayout
from resamp.runtime.planning import BoundPlanner, max_inline_cost, plan_and_run
from resamp.runtime.threads import default_threads

Shape = tuple[int, ...]

# A longer axis needs float64: float32 must hold every index, and multiples of it under reflection.
_MAX_FLOAT32_AXIS = 1 << 20
_MAX_INT32_OFFSET = 2**31  # bytes; a source that spans this many needs 64-bit offsets
_FIXED_POINT_MARGIN = 4  # samples between the end of an axis and the limit of fixed point
_WORD_BYTES = 8  # that some kernels read at a time from a row of a window
# The most taps along each axis of a window that holds a widened filter of two taps.
_MAX_TAPS_2D, _MAX_BLENDED_TAPS_3D, _MAX_LABEL_TAPS_3D = 6, 4, 2
_FLOAT64 = np.dtype(np.float64)


def make_sample_axis(
    spec: SampleSpec,
    length: int,
    loaded: tuple[int, int],
    stride: int,
    spline: tuple[bool, int] = (False, 0),
    widest: float = 1,
) -> SampleAxis:
    """Make the kernel's record of one spatial axis, with its map from coordinates to indices.

    ``loaded`` is the range of indices that is in memory. ``spline`` says whether the axis holds a
    spline's coefficients, and how long their halo is.
    """
    if spec.in_voxels:
        shift, span, drop, half = 0, 1, 0, 1.0
        gap = 0 if spec.align_corners else 0.5
        mirrors = (-gap, length - 1 + gap)
    else:
        shift, half, mirrors = 1, 0.5, (-1, 1)
        span, drop = (length - 1, 0) if spec.align_corners else (length, 1)
    scale, centre = span * half, (shift * span - drop) * half
    return SampleAxis(
        length,
        *loaded,
        stride,
        shift,
        span,
        drop,
        half,
        scale,
        centre,
        *mirrors,
        *spline,
        widest,
    )


def kernel_out_dtype(
    spec: SampleSpec, dtype: dtypes.DType, out_dtype: dtypes.DType
) -> dtypes.DType:
    """The dtype that the kernel writes: the input's, or that of the unrounded sums.

    The caller converts it to any other output type.
    """
    if not spec.filter.is_blending or out_dtype == dtype:
        return dtype
    return np.dtype(dtypes.accumulator_type(dtype, out_dtype))


def point_stride(out: Array | MemoryLayout, axes: Sequence[int]) -> int | None:
    """The bytes from one output point to the next. None unless evenly spaced and native."""
    long_axes = [axis for axis in axes if out.shape[axis] > 1]
    for outer, inner in itertools.pairwise(long_axes):
        if out.strides[outer] != out.strides[inner] * out.shape[inner]:
            return None
    if not out.dtype.isnative:
        return None
    return out.strides[long_axes[-1]] if long_axes else out.itemsize


class ArraySampler(NamedTuple):
    """Samples an array along its spatial ``axes``, of which the part ``loaded`` is in memory.

    With ``batched``, axis 0 is a batch whose items each have their own points; all other axes are
    sampled alike. Antialiasing may widen the filter along each axis, up to ``widths`` times.
    ``splines`` says for each axis whether it holds a spline's coefficients, and how long their halo
    is.
    """

    spec: SampleSpec
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    loaded: Bounds
    batched: bool = False
    widths: tuple[float, ...] = ()
    splines: tuple[tuple[bool, int], ...] = ()
    stages: FilterStages | None = None
    # The type of the sums between the load and the store stage; empty if there are no stages.
    staged_sum_type: str = ""

    def run(
        self,
        source: Array,
        points: KernelPoints,
        out: Array,
        threads: int | None,
        rounded_to: dtypes.DType | None = None,
        saturation: SaturationCounter | None = None,
    ) -> None:
        """Launch the sampling kernel. Points that it computes are rounded to ``rounded_to``."""
        array = points.array
        if self.widths and points.form == "listed" and self.is_widened:
            array = array.astype(np.float64, copy=False)
        threads = threads or default_threads()
        dtype = _FLOAT64 if points.form == "fields" else array.dtype
        planner, call, axes = _describe_job(
            self,
            (source.shape, source.strides, source.dtype),
            (out.shape, out.strides, out.dtype),
            points.form,
            rounded_to or dtype,
            points.ticks,
            points.field_count,
            threads,
        )
        if self.stages is None:
            plan_and_run(planner, call, axes, source, out, threads, address(array))
            return
        table = StageTable((*self.stages.load, *self.stages.store), saturation)
        table.words[POINTS_ADDRESS] = address(array)
        plan_and_run(planner, call, axes, source, out, threads, table.address)
        table.report_saturation(out.size)

    @property
    def widest(self) -> float:
        """The largest factor by which the filter is widened along any axis."""
        return max(self.widths, default=1)

    @property
    def taps(self) -> int:
        """The taps along each axis of a window, which may hold a slightly widened linear filter."""
        window, is_picture = self.spec.filter.sampling_taps, len(self.axes) == 2
        if is_picture:
            max_taps = _MAX_TAPS_2D
        else:
            max_taps = _MAX_BLENDED_TAPS_3D if self.spec.filter.is_blending else _MAX_LABEL_TAPS_3D
        needed = 2 * math.ceil(self.widest)
        return needed if window == 2 and needed <= max_taps and len(self.axes) <= 3 else window

    @property
    def is_widened(self) -> bool:
        """Whether the filter is too wide for a window, so that each point has a table of taps."""
        return self.taps < self.spec.filter.sampling_taps * self.widest


def _can_read_words(sampler: ArraySampler, source: MemoryLayout) -> bool:
    """Whether a window's rows can be read eight bytes at a time without leaving the array."""
    if len(sampler.axes) not in (2, 3):
        return False
    y, x = sampler.axes[-2:]
    fits = min(source.shape[x], source.shape[y]) >= sampler.taps
    return fits and source.strides[y] >= _WORD_BYTES


def _find_channel_axis(
    sampler: ArraySampler, source: MemoryLayout, out: MemoryLayout
) -> int | None:
    """Find the axis of interleaved channels, which kernels can then sample together.

    Its elements must lie side by side in both arrays. Return None if there is no such axis.
    """
    spec, axes, size = sampler.spec, sampler.axes, source.itemsize
    if isinstance(spec.fill, tuple) or (sampler.stages and sampler.stages.samples > 1):
        assert (source.strides[-1], out.strides[-1]) == (size, out.itemsize)
        return source.ndim - 1
    for axis in range(1 if sampler.batched else 0, source.ndim):
        channels = source.shape[axis]
        if source.strides[axis] != size or axis in axes or channels < 2:
            continue
        if out.strides[axis] != out.itemsize:
            continue
        is_picture = len(axes) == 2 and channels <= MAX_FILTER_SAMPLES
        is_packed = source.strides[axes[-1]] == channels * size
        can_mix = is_picture and is_packed and _can_read_words(sampler, source)
        if spec.mode == "nearest" or (spec.filter.is_blending and can_mix):
            return axis
    return None


@cached_by_shape
def _describe_job(
    sampler: ArraySampler,
    source_layout: tuple[Shape, Shape, dtypes.DType],
    out_layout: tuple[Shape, Shape, dtypes.DType],
    form: str,
    points_dtype: dtypes.DType,
    ticks: Ticks | None,
    fields: int,
    threads: int,
) -> tuple[BoundPlanner, bytes, bytes]:
    """Choose the compiled planner for a job, and pack the call and the axes that it is given."""
    source, out = MemoryLayout(*source_layout), MemoryLayout(*out_layout)
    spec, axes, rank, widest = sampler.spec, sampler.axes, len(sampler.axes), sampler.widest
    (shape, strides, _), taps, x = source, sampler.taps, axes[-1]
    channel_axis = _find_channel_axis(sampler, source, out)
    channels = 1 if channel_axis is None else shape[channel_axis]
    sample_axes, span_bytes, longest = [], 0, 0
    for k in reversed(range(rank)):
        length, stride = sampler.lengths[k], strides[axes[k]]
        spline = sampler.splines[k] if sampler.splines else (False, 0)
        widening = sampler.widths[k] if sampler.widths else 1
        sample_axes.append(
            make_sample_axis(spec, length, sampler.loaded[k], stride, spline, widening)
        )
        span_bytes += abs(stride) * shape[axes[k]]
        longest = max(longest, length + spline[1])
    needs_int64, needs_float64 = span_bytes >= _MAX_INT32_OFFSET, longest > _MAX_FLOAT32_AXIS
    fits_fixed_point = longest < FIXED_POINT_RANGE - _FIXED_POINT_MARGIN
    is_x_contiguous = strides[x] == channels * source.itemsize and shape[x] >= taps
    # These are the fields of a ``SampleKind``, in their order.
    planner = bind_sample_planner(
        spec,
        sampler.stages,
        sampler.staged_sum_type,
        source.dtype,
        out.dtype,
        form,
        points_dtype,
        rank,
        channels,
        taps,
        sampler.is_widened,
        needs_int64,
        needs_float64,
        fits_fixed_point,
        is_x_contiguous,
        _can_read_words(sampler, source),
    )

    # The words that follow the call: a length and two strides for each other axis, then the ticks.
    extra_words: list[int] = []
    for axis in range(1 if sampler.batched else 0, len(shape)):
        if axis != channel_axis and axis not in axes:
            extra_words += shape[axis], strides[axis], out.strides[axis]
    other_axes = len(extra_words) // 3
    lengths = [out.shape[axis] for axis in reversed(axes)]
    if ticks:
        steps = [out.strides[axis] for axis in reversed(axes)]
        extra_words += itertools.chain(*reversed(ticks.lines()))
    else:  # Listed points are one long row.
        step = point_stride(out, axes)
        assert step is not None
        lengths, steps = [math.prod(lengths)], [step]
    (width, height, depth), steps = [*lengths, 1, 1][:3], [*steps, 0, 0]
    max_taps = math.ceil(taps * widest) if sampler.is_widened else taps
    call = SampleCall(
        width=width,
        height=height,
        depth=depth,
        out_x_stride=steps[0],
        out_y_stride=steps[1],
        out_z_stride=steps[2],
        batch=shape[0] if sampler.batched else 1,
        batch_stride=strides[0],
        out_batch_stride=out.strides[0],
        other_axes=other_axes,
        source_bytes=source.nbytes,
        max_taps=max_taps,
        window_taps=max_taps**rank,
        field_count=fields,
        max_inline_cost=max_inline_cost(threads),
    )
    return planner, pack_words(*call, *extra_words), pack_records(sample_axes)
