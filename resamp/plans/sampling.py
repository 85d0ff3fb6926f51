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
from resamp.kernels.sample.sample_records import FIXED_REACH, SampleAxis, SampleCall
from resamp.kernels.values.stage_records import POINTS
from resamp.plans.points import KernelPoints, Ticks
from resamp.plans.sampling_kernels import bind_sample_planner
from resamp.plans.saturation import Saturation
from resamp.plans.stages import MOST_SAMPLES_IN_A_FILTER, Stages, StageTable
from resamp.plans.strides import Layout
from resamp.runtime.planning import BoundPlanner, most_cost, plan_and_run
from resamp.runtime.threads import default_threads

Shape = tuple[int, ...]

# A longer axis needs float64: float32 must hold every index, and multiples of it under reflection.
_LONGEST_SINGLE_AXIS = 1 << 20
_MAX_INT32_OFFSET = 2**31  # bytes; a source that spans this many needs 64-bit offsets
_FIXED_POINT_MARGIN = 4  # samples between the end of an axis and the limit of fixed point
_WORD_BYTES = 8  # that some kernels read at a time from a row of a window
_DOUBLE = np.dtype(np.float64)


def sample_axis(
    spec: SampleSpec,
    length: int,
    held: tuple[int, int],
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
        *held,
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
    if not spec.filter.mixes or out_dtype == dtype:
        return dtype
    return np.dtype(dtypes.real_for(dtype, out_dtype))


def point_step(out: Array | Layout, axes: Sequence[int]) -> int | None:
    """The bytes from one output point to the next. None unless evenly spaced and native."""
    long = [axis for axis in axes if out.shape[axis] > 1]
    for outer, inner in itertools.pairwise(long):
        if out.strides[outer] != out.strides[inner] * out.shape[inner]:
            return None
    if not out.dtype.isnative:
        return None
    return out.strides[long[-1]] if long else out.itemsize


class Sampling(NamedTuple):
    """Samples an array along its spatial ``axes``, of which the part ``loaded`` is in memory.

    With ``batched``, axis 0 is a batch whose items each have their own points; all other axes are
    sampled alike. Antialiasing may widen the filter along each axis, up to ``widths`` times.
    ``splines`` says for each axis whether it holds a spline's coefficients, and how long their halo
    is.
    """

    spec: SampleSpec
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    held: Bounds
    batched: bool = False
    widths: tuple[float, ...] = ()
    splines: tuple[tuple[bool, int], ...] = ()
    stages: Stages | None = None
    # The type of the sums between the load and the store stage; empty if there are no stages.
    real: str = ""

    def run(
        self,
        source: Array,
        points: KernelPoints,
        out: Array,
        threads: int | None,
        rounded_to: dtypes.DType | None = None,
        saturation: Saturation | None = None,
    ) -> None:
        """Launch the sampling kernel. Points that it computes are rounded to ``rounded_to``."""
        array = points.array
        if self.widths and points.form == "listed" and self.is_widened:
            array = array.astype(np.float64, copy=False)
        threads = threads or default_threads()
        dtype = _DOUBLE if points.form == "fields" else array.dtype
        planner, call, axes = _describe(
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
        table.words[POINTS] = address(array)
        plan_and_run(planner, call, axes, source, out, threads, table.address)
        table.report(out.size)

    @property
    def widest(self) -> float:
        """The largest factor by which the filter is widened along any axis."""
        return max(self.widths, default=1)

    @property
    def taps(self) -> int:
        """The taps along each axis of a window, which may hold a slightly widened linear filter."""
        window, is_picture = self.spec.filter.window, len(self.axes) == 2
        most_taps = 6 if is_picture else 4 if self.spec.filter.mixes else 2
        needed = 2 * math.ceil(self.widest)
        return needed if window == 2 and needed <= most_taps and len(self.axes) <= 3 else window

    @property
    def is_widened(self) -> bool:
        """Whether the filter is too wide for a window, so that each point has a table of taps."""
        return self.taps < self.spec.filter.window * self.widest


def _has_room(sampling: Sampling, source: Layout) -> bool:
    """Whether a window's rows can be read eight bytes at a time without leaving the array."""
    if len(sampling.axes) not in (2, 3):
        return False
    y, x = sampling.axes[-2:]
    fits = min(source.shape[x], source.shape[y]) >= sampling.taps
    return fits and source.strides[y] >= _WORD_BYTES


def _find_channel_axis(sampling: Sampling, source: Layout, out: Layout) -> int | None:
    """Find the axis of interleaved channels, which kernels can then sample together.

    Its elements must lie side by side in both arrays. Return None if there is no such axis.
    """
    spec, axes, size = sampling.spec, sampling.axes, source.itemsize
    if isinstance(spec.fill, tuple) or (sampling.stages and sampling.stages.samples > 1):
        assert (source.strides[-1], out.strides[-1]) == (size, out.itemsize)
        return source.ndim - 1
    for axis in range(1 if sampling.batched else 0, source.ndim):
        channels = source.shape[axis]
        if source.strides[axis] != size or axis in axes or channels < 2:
            continue
        if out.strides[axis] != out.itemsize:
            continue
        is_picture = len(axes) == 2 and channels <= MOST_SAMPLES_IN_A_FILTER
        is_packed = source.strides[axes[-1]] == channels * size
        can_mix = is_picture and is_packed and _has_room(sampling, source)
        if spec.mode == "nearest" or (spec.filter.mixes and can_mix):
            return axis
    return None


@cached_by_shape
def _describe(
    sampling: Sampling,
    source_layout: tuple[Shape, Shape, dtypes.DType],
    out_layout: tuple[Shape, Shape, dtypes.DType],
    form: str,
    points_dtype: dtypes.DType,
    ticks: Ticks | None,
    fields: int,
    threads: int,
) -> tuple[BoundPlanner, bytes, bytes]:
    """Choose the compiled planner for a job, and pack the call and the axes that it is given."""
    source, out = Layout(*source_layout), Layout(*out_layout)
    spec, axes, rank, widest = sampling.spec, sampling.axes, len(sampling.axes), sampling.widest
    (shape, strides, _), taps, x = source, sampling.taps, axes[-1]
    inner = _find_channel_axis(sampling, source, out)
    channels = 1 if inner is None else shape[inner]
    sample_axes, reach, longest = [], 0, 0
    for k in reversed(range(rank)):
        length, stride = sampling.lengths[k], strides[axes[k]]
        spline = sampling.splines[k] if sampling.splines else (False, 0)
        widening = sampling.widths[k] if sampling.widths else 1
        sample_axes.append(sample_axis(spec, length, sampling.held[k], stride, spline, widening))
        reach, longest = reach + abs(stride) * shape[axes[k]], max(longest, length + spline[1])
    is_far, is_long = reach >= _MAX_INT32_OFFSET, longest > _LONGEST_SINGLE_AXIS
    fits_fixed = longest < FIXED_REACH - _FIXED_POINT_MARGIN
    in_runs = strides[x] == channels * source.itemsize and shape[x] >= taps
    planner = bind_sample_planner(
        *(spec, sampling.stages, sampling.real, source.dtype, out.dtype, form, points_dtype),
        *(rank, channels, taps, sampling.is_widened, is_far, is_long, fits_fixed, in_runs),
        _has_room(sampling, source),
    )

    # The words that follow the call: a length and two strides for each other axis, then the ticks.
    more: list[int] = []
    for axis in range(1 if sampling.batched else 0, len(shape)):
        if axis != inner and axis not in axes:
            more += shape[axis], strides[axis], out.strides[axis]
    other_axes = len(more) // 3
    lengths = [out.shape[axis] for axis in reversed(axes)]
    if ticks:
        steps = [out.strides[axis] for axis in reversed(axes)]
        more += itertools.chain(*reversed(ticks.lines()))
    else:  # Listed points are one long row.
        step = point_step(out, axes)
        assert step is not None
        lengths, steps = [math.prod(lengths)], [step]
    (width, height, depth), steps = [*lengths, 1, 1][:3], [*steps, 0, 0]
    most_taps = math.ceil(taps * widest) if sampling.is_widened else taps
    call = SampleCall(
        width=width,
        height=height,
        depth=depth,
        out_step=steps[0],
        out_row_step=steps[1],
        out_layer_step=steps[2],
        batch=shape[0] if sampling.batched else 1,
        batch_stride=strides[0],
        out_batch_stride=out.strides[0],
        other_axes=other_axes,
        source_bytes=source.nbytes,
        most_taps=most_taps,
        window=most_taps**rank,
        fields=fields,
        most_cost=most_cost(threads),
    )
    return planner, pack_words(*call, *more), pack_records(sample_axes)
