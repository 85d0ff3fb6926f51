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
from resamp.core.filters import POLE
from resamp.core.regions import Region, extent, within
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
    rim: int  # how many coefficients lie beyond each end
    weights: Array  # the prefilter's, from its centre on
    is_filtered: bool = True

    def needed(self, coefficients: slice) -> slice:
        """The samples that these coefficients are made from."""
        low = min(max(coefficients.start - len(self.weights), 0), self.length - 1)
        return slice(low, min(max(coefficients.stop + len(self.weights), low + 1), self.length))


def spline_axis(spec: SampleSpec, real: str, length: int, widening: float) -> SplineAxis:
    """Work out the prefilter's weights and the halo for one axis.

    To antialias, the samples are first filtered by the spline's own weights, stretched ``widening``
    times. That filter is folded into the prefilter.
    """
    support = spec.filter.single_support if real == "float32" else spec.filter.support
    weights = POLE ** np.abs(np.arange(1 - support, support))
    if widening > 1:
        assert spec.filter.weights
        reach = math.ceil(support * widening)
        distances = np.abs(np.arange(1 - reach, reach)) / widening
        weights = np.convolve(weights, spec.filter.weights(distances, 0))
    weights = (weights / weights.sum())[len(weights) // 2 :].astype(real)
    # Mirrored samples have mirrored coefficients, so they need no halo.
    rim = 0 if spec.padding_mode in ("reflection", "itk") else len(weights) + 2
    return SplineAxis(length, rim, weights)


def _sources(spec: SampleSpec, length: int, held: slice, indices: Array) -> Array:
    """Map indices, also those in the padding, to the samples in memory that stand for them.

    An index that takes the fill becomes ``_FILL_INDEX``.
    """
    if spec.padding_mode in ("reflection", "itk"):
        gap = spec.padding_mode == "reflection" and not spec.align_corners
        period = max(2 * (length - 1 + gap), 1)
        indices = np.minimum(indices % period, period - gap - indices % period)
    nearest = indices.clip(held.start, held.stop - 1)
    if spec.padding_mode in ("zeros", "fill"):
        nearest[(indices < 0) | (indices >= length)] = _FILL_INDEX
    return nearest


def box_around(windows: Region, held: Region) -> Region:
    """The smallest region that contains both regions."""
    pairs = zip(windows, held, strict=True)
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def coefficients(
    source: Array,
    held: Region,
    box: Region,
    axes: list[SplineAxis],
    spec: SampleSpec,
    threads: int | None,
) -> Array:
    """Compute the spline's coefficients in ``box``, which may reach into the halo.

    ``source`` holds the part ``loaded`` of the input, with its spatial axes last. A coefficient is
    right if all the samples that it needs are in that part.
    """
    real, first = axes[0].weights.dtype, source.ndim - len(axes)
    made = dtypes.allocate((*source.shape[:first], *extent(box)), real)
    inside: Region = (slice(None),) * first + within(held, box)
    # Clear the halo: uninitialised memory might hold denormals, which are slow.
    for k, part in enumerate(inside[first:], first):
        for rim in (slice(part.start), slice(part.stop, None)):
            made[(*inside[:k], rim)] = 0
    made[inside] = source
    widest = STRIP_BYTES // real.itemsize
    fills = np.full(widest, spec.fill, real)
    for k, (axis, part, whole) in enumerate(zip(axes, held, box, strict=True)):
        weights = axis.weights if axis.is_filtered else np.ones(1, real)
        radius, length = len(weights) - 1, whole.stop - whole.start
        indices = np.arange(whole.start - radius, whole.stop + radius)
        sources = _sources(spec, axis.length, part, indices) - whole.start
        runs = np.ones(len(sources), np.int64)
        runs[radius + inside[first + k].start] = part.stop - part.start
        inner = math.prod(made.shape[first + k + 1 :])
        strips = -(-inner // widest)
        job = PrefilterJob(length, inner, strips, radius, weights, sources, runs, fills)
        scratch = 2 * (len(sources) * min(inner, widest) * real.itemsize + STRIP_BYTES)
        units, cost = made.size // (length * inner) * strips, made.size * radius / _TAPS_PER_CYCLE
        launch = Launch(
            kernel("prefilter.strips", real.name), job, units, cost, scratch, made.nbytes
        )
        launch(made, made, threads)
    return made
