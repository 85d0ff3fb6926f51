"""The plan of a warp: sampling an array at points that are made block by block."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.errors import ResampError
from resamp.core.framing import check_fill_count
from resamp.core.plan import Plan
from resamp.core.regions import (
    Bounds,
    Region,
    region_bounds,
    region_shape,
    region_size,
    relative_to,
    slab_shape,
    split,
    whole,
)
from resamp.core.spec import SampleSpec
from resamp.plans import spline
from resamp.plans.batch import BatchPlan, single_item_shape
from resamp.plans.pixelwise import copy_into, with_all_samples
from resamp.plans.points import CachedPoints, Points, as_coordinates
from resamp.plans.sampling import ArraySampler, kernel_out_dtype, make_sample_axis, point_stride
from resamp.plans.saturation import SaturationCounter
from resamp.plans.stages import MAX_FILTER_SAMPLES, FilterStages
from resamp.plans.strides import MAX_COPY_BYTES, inverse_permutation, is_packed
from resamp.runtime.threads import default_threads, for_each

SLAB_POINTS = 1 << 16  # the most points that a thread makes at a time
_MIN_SLAB_POINTS = 256  # however many channels a point has
_MAX_WORKERS = 8  # each holds a slab's points, and they share the GIL
POINT_BYTES = 160  # of scratch memory per point, which is held in float64 and in several frames
_SEARCH_CACHE_SIZE = 4096  # tile corners whose source regions are remembered
_SEARCH_COST_PER_POINT = 8  # in units of the cost of prefiltering one input sample
# A source region's margin for the rounding of float32 coordinates: so many samples, and one more
# for each so many samples of the axis.
_ROUNDING_MARGIN = 2
_SAMPLES_PER_EXTRA_MARGIN = 100_000

_Item = TypeVar("_Item")


def _reflect(values: Array, low: float, high: float) -> Array:
    """Fold coordinates into the range between the two mirrors of reflection padding."""
    period = 2 * (high - low) or 1
    return high - np.abs(np.mod(np.fmod(values, period) - low, period) - (high - low))


class _WarpBinding(NamedTuple):
    """The part of a warp that its shapes and types decide, whatever its points are."""

    dtype: dtypes.DType
    out_dtype: dtypes.DType
    out_shape: tuple[int, ...]
    # For a source that is all in memory.
    sampler: ArraySampler
    splines: list[spline.SplineAxis]
    whole_output: Region
    # Whether the kernel can read such a source and write the result with no step before or after.
    is_direct: bool


@cached_by_shape
def _bind(
    in_shape: tuple[int, ...],
    dtype: DTypeLike,
    axes: tuple[int, ...],
    out_lengths: tuple[int, ...],
    widths: tuple[float, ...],
    spec: SampleSpec,
    out_dtype: DTypeLike | None,
    stages: FilterStages | None,
) -> _WarpBinding:
    """Check a warp's input, and work out all that does not depend on its points."""
    dtype = dtypes.native_dtype(dtype)
    out_dtype = dtype if out_dtype is None else dtypes.native_dtype(out_dtype)
    lengths = tuple(in_shape[axis] for axis in axes)
    sizes = dict(zip(axes, out_lengths, strict=True))
    if spec.mode != "nearest":
        dtypes.require_number(dtype, spec.mode)
    if not all(lengths):
        raise ResampError(
            f"an input of shape {in_shape} has an empty axis: there is nothing to sample"
        )
    splines, widths = [], widths or (1.0,) * len(axes)
    if spec.mode == "bspline":
        make_axis = functools.partial(
            spline.make_spline_axis, spec, dtypes.accumulator_type(dtype, out_dtype)
        )
        splines = list(map(make_axis, lengths, widths))
        widths = (1.0,) * len(axes)  # The prefilter does the widening.
    out_shape = tuple(sizes.get(axis, length) for axis, length in enumerate(in_shape))
    sampler = ArraySampler(spec, axes, lengths, region_bounds(whole(lengths)), widths=widths)
    is_direct = not (splines or dtype.hasobject or 0 in out_shape)
    is_direct &= out_dtype == kernel_out_dtype(spec, dtype, out_dtype)
    is_direct &= not isinstance(spec.fill, tuple)
    if stages:
        assert not splines  # their prefilter would have to come after the load stage
        sampler = sampler._replace(
            stages=stages, staged_sum_type=dtypes.accumulator_type(dtype, out_dtype)
        )
        dtype, out_dtype, is_direct = stages.dtype, stages.out_dtype, False
    return _WarpBinding(
        dtype, out_dtype, out_shape, sampler, splines, whole(out_lengths), is_direct
    )


def takes_pixel_fill(mode: str, samples: int) -> bool:
    """Whether the kernel takes a separate fill for each of so many interleaved samples."""
    return mode not in ("bspline", "label") and samples <= MAX_FILTER_SAMPLES


def plan_warp(
    shape: tuple[int, ...],
    dtype: dtypes.DType,
    axes: Sequence[int],
    points: Points,
    spec: SampleSpec,
    out_dtype: dtypes.DType | None = None,
) -> WarpPlan | BatchPlan:
    """Make the plan of a warp, with one for each channel if the kernel cannot take their fills.

    A fill of several numbers has one for each index of the last axis that is not spatial.
    """
    if isinstance(spec.fill, tuple):
        axis = channel_axis_for(spec.fill, shape, axes)
        if axis < len(shape) - 1 or not takes_pixel_fill(spec.mode, shape[axis]):
            channel_shape = single_item_shape(shape, axis)
            specs = [spec._replace(fill=each) for each in spec.fill]
            plans = [WarpPlan(channel_shape, dtype, axes, points, one, out_dtype) for one in specs]
            return BatchPlan(plans, axis)
    return WarpPlan(shape, dtype, axes, points, spec, out_dtype)


def channel_axis_for(fill: Sequence[float], shape: Sequence[int], axes: Sequence[int]) -> int:
    """Find the last axis that is not spatial, and check that the fill has a number per index."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    check_fill_count(len(fill), shape[others[-1]] if others else 1)
    return others[-1]


class WarpPlan(Plan):
    """Samples an array at ``points`` along its spatial ``axes``, which are in ascending order.

    All other axes are warped alike. With ``stages``, ``dtype`` and ``out_dtype`` are the types
    between the load and the store stage.
    """

    has_data_dependent_bounds = takes_whole_source = True

    def __init__(
        self,
        in_shape: Sequence[int],
        dtype: DTypeLike,
        axes: Sequence[int],
        points: Points,
        spec: SampleSpec,
        out_dtype: DTypeLike | None = None,
        stages: FilterStages | None = None,
        saturation: SaturationCounter | None = None,
    ) -> None:
        self.in_shape, self.axes = tuple(in_shape), tuple(axes)
        self.points, self.spec = points, spec
        widths: tuple[float, ...] = ()
        if points.antialias or points.widths:
            widths = points.widening(self._spatial(self.in_shape))
            if spec.mode == "bspline" and points.is_perspective:
                raise ResampError(
                    "`mode='bspline'` cannot `antialias` a perspective: use `mode='lanczos'`"
                )
        binding = _bind(
            self.in_shape, dtype, self.axes, points.shape, widths, spec, out_dtype, stages
        )
        self._given_types, self._stages, self._saturation = (dtype, out_dtype), stages, saturation
        # The axis that tiles may not cut, since the stages or the fill need whole pixels.
        needs_pixels = isinstance(spec.fill, tuple) or (stages and stages.samples > 1)
        self._pixel_axis = -1 if needs_pixels else None
        self.dtype, self.out_dtype = binding.dtype, binding.out_dtype
        self.out_shape, self._lengths = binding.out_shape, binding.sampler.lengths
        self._binding, self._splines = binding, binding.splines
        self._last_search: tuple[Region, Region] | None = None
        self._uses_whole_source = False
        self._cached_search: Callable[[Bounds], Region] | None = None

    @property
    def _halos(self) -> tuple[int, ...]:
        """How far a spline's coefficients go beyond each spatial axis. Zeros for other modes."""
        return tuple(axis.halo for axis in self._splines) or (0,) * len(self.axes)

    def __reduce__(self) -> tuple[Any, ...]:
        dtype, out_dtype = self._given_types
        fields = self.in_shape, dtype, self.axes, self.points, self.spec, out_dtype
        return WarpPlan, (*fields, self._stages, self._saturation)

    def for_tiles(self, source_in_memory: bool) -> WarpPlan:
        plan = copy.copy(self)
        # A source in memory needs no search, unless each tile would prefilter all of it.
        plan._uses_whole_source = source_in_memory and not self._splines
        plan._cached_search = functools.lru_cache(maxsize=_SEARCH_CACHE_SIZE)(self._search_bounds)
        if not (
            plan._uses_whole_source
            or self.points.is_affine
            or self.points.kernel_matrix() is not None
        ):
            plan.points = CachedPoints(self.points)
        return plan

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        points = region_size(self._spatial(region))
        extra_bytes = 0
        if isinstance(self.points, CachedPoints) and self._needs_search(self._spatial(region)):
            extra_bytes = 8 * len(self.axes) * points  # the cached points, in float64
        if self._splines:
            sides = zip(
                region_shape(self._spatial(needed)), self._lengths, self._halos, strict=True
            )
            # A part has a halo at one end at most, unless it is nearly all of the axis.
            box = [n + (2 * halo if 2 * n > length else halo) for n, length, halo in sides]
            values = math.prod(self._with_spatial(region_shape(needed), box))
            if self._may_hold_nan():  # two arrays of sums, and the masks
                values += 3 * region_size(region)
            extra_bytes += values * self._splines[0].weights.itemsize
        return extra_bytes + POINT_BYTES * min(points, min(threads, _MAX_WORKERS) * SLAB_POINTS)

    def _needs_search(self, spatial: Region) -> bool:
        """Whether computing this region starts with a search of its points for their source."""
        if spatial != whole(self.points.shape):
            return True
        # A spline's prefilter may skip what no point needs, unless the search costs more than that.
        is_cheap = _SEARCH_COST_PER_POINT * region_size(spatial) <= math.prod(self._lengths)
        is_worthwhile = self.points.is_affine or is_cheap
        return bool(self._splines) and is_worthwhile

    def _spatial(self, by_axis: Sequence[_Item]) -> tuple[_Item, ...]:
        """The entries of the spatial axes, from a shape or a region of all axes."""
        return tuple(by_axis[axis] for axis in self.axes)

    def _with_spatial(
        self, by_axis: Sequence[_Item], spatial: Sequence[_Item]
    ) -> tuple[_Item, ...]:
        """A shape or a region of all axes, with the entries of the spatial axes replaced."""
        replaced = dict(zip(self.axes, spatial, strict=True))
        return tuple(replaced.get(axis, entry) for axis, entry in enumerate(by_axis))

    def _slabs(self, region: Region, points: int = SLAB_POINTS) -> Iterator[Region]:
        return split(region, slab_shape(region_shape(region), points))

    def source_region(self, region: Region) -> Region:
        """Find the input that a region needs. Unless it is the whole output, search its points."""
        spatial = self._spatial(region)
        region = with_all_samples(region, self._pixel_axis, self.in_shape)
        if self._uses_whole_source or spatial == whole(self.points.shape):
            return self._with_spatial(region, whole(self._lengths))
        return self._with_spatial(region, self._source_for_windows(self._window_box(spatial)))

    def _window_box(self, spatial: Region) -> Region:
        """The box around a region's filter windows. That of the last region is cached."""
        last = self._last_search
        if last is None or last[0] != spatial:
            last = self._last_search = (spatial, self._search_windows(spatial))
        return last[1]

    def _source_for_windows(self, windows: Region) -> Region:
        """The input that a box of windows needs: the box itself, or a spline prefilter's input."""
        return tuple(map(spline.SplineAxis.source_span, self._splines, windows)) or windows

    def estimated_region(self, region: Region) -> Region:
        """The input that the region's corners need, which is nearly right for a smooth map."""
        if self._uses_whole_source:
            return self.source_region(region)
        ends = [
            [(i, i + 1) for i in {low, high - 1}]
            for low, high in self._spatial(region_bounds(region))
        ]
        search = self._cached_search or self._search_bounds
        sides = zip(*map(search, itertools.product(*ends)), strict=True)
        box = [slice(min(p.start for p in side), max(p.stop for p in side)) for side in sides]
        region = with_all_samples(region, self._pixel_axis, self.in_shape)
        return self._with_spatial(region, self._source_for_windows(tuple(box)))

    def _search_bounds(self, spatial: Bounds) -> Region:
        """Call ``_search_windows`` for bounds, which unlike slices can be a cache's key."""
        return self._search_windows(tuple(itertools.starmap(slice, spatial)))

    def _search_windows(self, region: Region) -> Region:
        """Search a region's points for the box around their filter windows.

        For a spline, the box may reach into the halo.
        """
        spans, make_points = [], self.points.block
        if isinstance(self.points, CachedPoints):
            self.points.cached.clear()
            make_points = self.points.compute_and_cache

        def visit(slab: Region) -> None:
            components = np.split(make_points(slab), len(self.axes), axis=-1)
            spans.append(list(map(self._position_range, reversed(components), self._lengths)))

        if self.points.is_affine and self.spec.padding_mode != "reflection":
            ends = [
                (slice(part.start, part.start + 1), slice(part.stop - 1, part.stop))
                for part in region
            ]
            for_each(visit, itertools.product(*ends), 1)
        else:
            slabs = math.prod(region_shape(region)) // SLAB_POINTS
            for_each(visit, self._slabs(region), min(default_threads(), _MAX_WORKERS, slabs))
        found = np.reshape(spans, (-1, len(self.axes), 2))
        lows = found[..., 0].min(0, initial=math.inf)
        highs = found[..., 1].max(0, initial=-math.inf)
        parts = []
        for low, high, length, width, halo in zip(
            lows, highs, self._lengths, self._binding.sampler.widths, self._halos, strict=True
        ):
            half_window = math.ceil(self.spec.filter.sampling_taps // 2 * width)
            margin = half_window + _ROUNDING_MARGIN + length // _SAMPLES_PER_EXTRA_MARGIN
            clipped = (min(max(end, -halo), length + halo - 1) for end in (min(low, high), high))
            low, high = map(math.floor, clipped)
            parts.append(slice(max(low - margin, -halo), min(high + margin + 1, length + halo)))
        return tuple(parts)

    def _position_range(self, coordinates: Array, length: int) -> tuple[float, float]:
        """The lowest and highest input position of these coordinates along one axis, NaN aside."""
        axis = make_sample_axis(self.spec, length, (0, length), 0)
        if not axis.scale:
            return 0.0, 0.0
        values = as_coordinates(coordinates).ravel()
        if self.spec.padding_mode == "reflection":
            with np.errstate(invalid="ignore"):
                values = _reflect(values.astype(np.float64), axis.low_mirror, axis.high_mirror)
        low = float(np.fmin.reduce(values, initial=math.inf))
        high = float(np.fmax.reduce(values, initial=-math.inf))
        return low * axis.scale + axis.centre, high * axis.scale + axis.centre

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """Compute a region. ``source`` holds its source region, or else the whole spatial axes."""
        if source.shape == self.in_shape and region_shape(region) == self.out_shape:
            return self.run_whole(source, out, threads)
        return self._run_region(source, region, out, threads)

    def run_whole(self, source: Array, out: Array | None, threads: int | None) -> Array:
        """Compute the whole output from the whole input."""
        binding = self._binding
        out = dtypes.allocate(self.out_shape, self.out_dtype) if out is None else out
        assert (source.shape, out.shape) == (self.in_shape, self.out_shape)
        if binding.is_direct and source.dtype is self.dtype and out.dtype is self.out_dtype:
            points = self.points.direct_kernel_points(binding.whole_output)
            if points and (points.ticks or point_stride(out, self.axes) is not None):
                binding.sampler.run(source, points, out, threads)
                return out
        return self._run_region(source, whole(self.out_shape), out, threads)

    def _run_region(
        self, source: Array, region: Region, out: Array | None, threads: int | None
    ) -> Array:
        if self._pixel_axis is not None:
            whole_pixels = with_all_samples(region, self._pixel_axis, self.out_shape)
            if whole_pixels != region or (out is not None and not is_packed(out, out.ndim - 1)):
                pixels = self._run_region(source, whole_pixels, None, threads)
                return copy_into(out, pixels[relative_to(region, whole_pixels)])
            if not is_packed(source, source.ndim - 1):
                source = np.ascontiguousarray(source, self.dtype)
        spatial = self._spatial(region)
        is_whole = self._spatial(source.shape) == self._lengths
        loaded = whole(self._lengths) if is_whole else self._spatial(self.source_region(region))
        result = dtypes.allocate(region_shape(region), self.out_dtype) if out is None else out
        # The kernels trust these, and would read or write outside the arrays.
        assert source.shape == self._with_spatial(region_shape(region), region_shape(loaded))
        assert (
            result.shape == region_shape(region) and dtypes.native_dtype(source.dtype) == self.dtype
        )
        if not result.size:
            return result
        if self.dtype.hasobject:
            result[...] = self._warp_objects(source, region)
            return result
        if self._splines:
            self._run_spline(source, loaded, spatial, result, threads)
        else:
            source = source.astype(self.dtype, copy=False)
            self._sample(source, loaded, [], spatial, result, threads)
        return result

    def _may_hold_nan(self) -> bool:
        return self.dtype.kind not in "iu" or not np.isfinite(self.spec.fill).all()

    def _run_spline(
        self, source: Array, loaded: Region, spatial: Region, out: Array, threads: int | None
    ) -> None:
        """Prefilter the part of the source that the region needs, and sample its coefficients."""
        last_axes = range(-len(self.axes), 0)
        if self._needs_search(spatial):
            windows = self._window_box(spatial)
        else:
            windows = tuple(slice(-axis.halo, axis.length + axis.halo) for axis in self._splines)
        needed = self._source_for_windows(windows)
        box = spline.bounding_box(windows, needed)
        part = self._with_spatial(whole(source.shape), relative_to(needed, loaded))
        source = np.moveaxis(source[part], self.axes, last_axes)

        def prefilter(axes: list[spline.SplineAxis]) -> Array:
            filtered = spline.compute_coefficients(source, needed, box, axes, self.spec, threads)
            return np.moveaxis(filtered, last_axes, self.axes)

        values = prefilter(self._splines)
        with np.errstate(all="ignore"):
            is_finite = not self._may_hold_nan() or np.isfinite([values.min(), values.max()]).all()
        if is_finite:
            return self._sample(values, box, self._splines, spatial, out, threads)
        # The prefilter spreads NaN, but along an axis where a point lies on a sample, the others
        # have no weight. So such points are sampled again, without those axes' prefilter.
        sums, resampled = (np.empty(out.shape, values.dtype) for _ in range(2))
        self._sample(values, box, self._splines, spatial, sums, threads)
        del values
        on_samples = self._on_sample_masks(spatial).reshape(
            self._with_spatial([1] * out.ndim, region_shape(spatial))
        )
        for bits in range(1, 1 << len(self.axes)):
            if (is_wrong := (on_samples == bits) & ~np.isfinite(sums)).any():
                axes = [
                    axis._replace(is_filtered=False) if bits >> k & 1 else axis
                    for k, axis in enumerate(self._splines)
                ]
                self._sample(prefilter(axes), box, axes, spatial, resampled, threads)
                np.copyto(sums, resampled, where=is_wrong)
        out[...] = dtypes.convert(sums, self.out_dtype)

    def _on_sample_masks(self, spatial: Region) -> Array:
        """For each point, a mask of the axes along which it lies exactly on a sample.

        Bit k is for the k-th spatial axis. It is never set if the filter is widened along that
        axis.
        """
        bits = np.zeros(region_shape(spatial), np.min_scalar_type(1 << len(self.axes)))
        rounding = np.finfo(self._splines[0].weights.dtype).eps / 2
        widths = self.points.widening(self._lengths)
        for slab in self._slabs(spatial):
            points = self.points.block(slab)
            for k, length in enumerate(self._lengths):
                axis = make_sample_axis(self.spec, length, (0, length), 0)
                with np.errstate(all="ignore"):
                    position = points[..., -1 - k].astype(np.float64) * axis.scale + axis.centre
                    is_on = (np.abs(position - np.rint(position)) < rounding) & (widths[k] == 1)
                bits[relative_to(slab, spatial)] |= is_on.astype(bits.dtype) << k
        return bits

    def _sample(
        self,
        source: Array,
        loaded: Region,
        splines: list[spline.SplineAxis],
        spatial: Region,
        result: Array,
        threads: int | None,
    ) -> None:
        """Launch the kernel for a region: at once if it computes the points, else slab by slab."""
        spline_layout = tuple((axis.is_filtered, axis.halo) for axis in splines)
        sampler = self._binding.sampler._replace(
            loaded=region_bounds(loaded), splines=spline_layout
        )
        kernel_dtype = self.out_dtype
        if not self._stages:
            kernel_dtype = kernel_out_dtype(
                self.spec, self.dtype, dtypes.native_dtype(result.dtype)
            )
        sample = functools.partial(sampler.run, source, saturation=self._saturation)
        points = self.points.direct_kernel_points(spatial)
        if points and points.ticks and result.dtype == kernel_dtype:
            return sample(points, result, threads)
        channels = result.size // math.prod(region_shape(spatial))
        slab_points = max(
            _MIN_SLAB_POINTS, min(SLAB_POINTS, MAX_COPY_BYTES // (channels * kernel_dtype.itemsize))
        )
        slabs = -(-math.prod(region_shape(spatial)) // slab_points)
        # Making the points is most of the work, so threads take whole slabs if there are enough.
        workers = min(threads or default_threads(), slabs, _MAX_WORKERS)
        kernel_threads = 1 if workers > 1 else threads

        def sample_slab(slab: Region) -> None:
            part = result[self._with_spatial(whole(result.shape), relative_to(slab, spatial))]
            can_write = part.dtype == kernel_dtype and point_stride(part, self.axes) is not None
            target = part if can_write else self._allocate_evenly_spaced(part.shape, kernel_dtype)
            sample(self.points.for_kernel(slab), target, kernel_threads)
            if not can_write:
                part[...] = dtypes.convert(target, dtypes.native_dtype(result.dtype))

        for_each(sample_slab, self._slabs(spatial, slab_points), workers)

    def _allocate_evenly_spaced(self, shape: tuple[int, ...], dtype: dtypes.DType) -> Array:
        """Allocate an array whose points are evenly spaced, even if other axes lie in between."""
        others = [axis for axis in range(len(shape)) if axis not in self.axes]
        samples = [others.pop()] if self._pixel_axis is not None else []
        order = (*others, *self.axes, *samples)
        return np.empty([shape[axis] for axis in order], dtype).transpose(
            inverse_permutation(order)
        )

    def _warp_objects(self, source: Array, region: Region) -> Array:
        """Warp an array of Python objects, which only NumPy may copy.

        The kernel samples their indices, counted from 1, so that 0 stands for the padding.
        """
        indices = np.arange(1, source.size + 1).reshape(source.shape)
        plan = WarpPlan(self.in_shape, indices.dtype, self.axes, self.points, self.spec)
        return np.append(np.zeros(1, source.dtype), source)[plan.run(indices, region)]
