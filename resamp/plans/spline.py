"""The prefilter that turns samples into the coefficients of the interpolating cubic spline.

A warp reads four coefficients along each axis. They continue for a halo beyond the array, where the
padding has been filtered along with it. The prefilter has a finite length, so a coefficient is the
same in every region that holds it.
"""

import math
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.filters import BSPLINE_POLE
from resamp.core.regions import Region, region_shape, relative_to
from resamp.core.spec import SampleSpec
from resamp.kernels.sample.sample_records import STRIP_BYTES, PrefilterJob
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch

# The source index that stands for the fill. It stays negative when a box's start is subtracted.
_FILL_INDEX = -(1 << 62)
_TAPS_PER_CYCLE = 8  # the prefilter's rough speed, for the cost estimate


class SplineAxis(NamedTuple):
    """The prefilter along one axis of the input."""

    length: int
    halo: int  # how many coefficients lie beyond each end
    weights: Array  # the prefilter's, from its centre on
    is_filtered: bool = True

    def source_span(self, compute_coefficients: slice) -> slice:
        """The samples that these coefficients are made from."""
        low = min(max(compute_coefficients.start - len(self.weights), 0), self.length - 1)
        return slice(
            low, min(max(compute_coefficients.stop + len(self.weights), low + 1), self.length)
        )


def make_spline_axis(spec: SampleSpec, sum_type: str, length: int, widening: float) -> SplineAxis:
    """Work out the prefilter's weights and the halo for one axis.

    To antialias, the samples are first filtered by the spline's own weights, stretched ``widening``
    times. That filter is folded into the prefilter.
    """
    support = spec.filter.float32_support if sum_type == "float32" else spec.filter.support
    weights = BSPLINE_POLE ** np.abs(np.arange(1 - support, support))
    if widening > 1:
        assert spec.filter.weights
        reach = math.ceil(support * widening)
        distances = np.abs(np.arange(1 - reach, reach)) / widening
        weights = np.convolve(weights, spec.filter.weights(distances, 0))
    weights = (weights / weights.sum())[len(weights) // 2 :].astype(sum_type)
    # Mirrored samples have mirrored coefficients, so they need no halo.
    halo = 0 if spec.padding_mode in ("reflection", "itk") else len(weights) + 2
    return SplineAxis(length, halo, weights)


def _source_indices(spec: SampleSpec, length: int, loaded: slice, indices: Array) -> Array:
    """Map indices, also those in the padding, to the samples in memory that stand for them.

    An index that takes the fill becomes ``_FILL_INDEX``.
    """
    if spec.padding_mode in ("reflection", "itk"):
        gap = spec.padding_mode == "reflection" and not spec.align_corners
        period = max(2 * (length - 1 + gap), 1)
        indices = np.minimum(indices % period, period - gap - indices % period)
    nearest = indices.clip(loaded.start, loaded.stop - 1)
    if spec.padding_mode in ("zeros", "fill"):
        nearest[(indices < 0) | (indices >= length)] = _FILL_INDEX
    return nearest


def bounding_box(first: Region, second: Region) -> Region:
    """The smallest region that contains both regions."""
    pairs = zip(first, second, strict=True)
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def compute_coefficients(
    source: Array,
    loaded: Region,
    box: Region,
    axes: list[SplineAxis],
    spec: SampleSpec,
    threads: int | None,
) -> Array:
    """Compute the spline's coefficients in ``box``, which may reach into the halo.

    ``source`` holds the part ``loaded`` of the input, with its spatial axes last. A coefficient is
    right if all the samples that it needs are in that part.
    """
    dtype, first = axes[0].weights.dtype, source.ndim - len(axes)
    result = dtypes.allocate((*source.shape[:first], *region_shape(box)), dtype)
    inside: Region = (slice(None),) * first + relative_to(loaded, box)
    # Clear the halo: uninitialised memory might hold denormals, which are slow.
    for k, part in enumerate(inside[first:], first):
        for halo in (slice(part.start), slice(part.stop, None)):
            result[(*inside[:k], halo)] = 0
    result[inside] = source
    strip_length = STRIP_BYTES // dtype.itemsize
    fills = np.full(strip_length, spec.fill, dtype)
    for k, (axis, part, box_part) in enumerate(zip(axes, loaded, box, strict=True)):
        weights = axis.weights if axis.is_filtered else np.ones(1, dtype)
        radius, length = len(weights) - 1, box_part.stop - box_part.start
        indices = np.arange(box_part.start - radius, box_part.stop + radius)
        sources = _source_indices(spec, axis.length, part, indices) - box_part.start
        runs = np.ones(len(sources), np.int64)
        runs[radius + inside[first + k].start] = part.stop - part.start
        inner = math.prod(result.shape[first + k + 1 :])
        strips = -(-inner // strip_length)
        job = PrefilterJob(length, inner, strips, radius, weights, sources, runs, fills)
        scratch = 2 * (len(sources) * min(inner, strip_length) * dtype.itemsize + STRIP_BYTES)
        units = result.size // (length * inner) * strips
        cost = result.size * radius / _TAPS_PER_CYCLE
        launch = Launch(
            kernel("prefilter.strips", dtype.name), job, units, cost, scratch, result.nbytes
        )
        launch(result, result, threads)
    return result
