"""Runs consecutive plans on one tile, in cache-sized bands if their intermediates are large.

A pass is a group of consecutive plans that run band by band together.
"""

import itertools
import math
from collections.abc import Sequence

from resamp.core.arrays import Array
from resamp.core.dtypes import allocate
from resamp.core.plan import Plan, trace_regions
from resamp.core.regions import Region, region_shape, region_size, relative_to, split
from resamp.runtime.threads import default_threads, for_each

# For one region of a result: the region needed of the source, then that of each plan's output.
RegionTrace = list[Region]

# Plans run band by band if a result between two of them would be larger than this.
_BANDING_THRESHOLD_BYTES = 4 << 20
# The size of a band: small enough to stay in the cache, and large enough that Python's share of the
# time is small.
BAND_ELEMENTS = 1 << 20
# Neighbouring bands both compute the halo that a filter reaches across. Bands stay large enough
# that the work grows by no more than this factor.
_MAX_WORK_RATIO = 1.25
# At most this many bands of a reduction's input are held at once. The limit on extra work does not
# apply to them, so they are always cut down to the size of a band.
_MAX_REDUCTION_BANDS = 6
# An axis no longer than this is taken to hold a pixel's samples, and is not cut into bands.
_MAX_SAMPLES = 4


def split_passes(plans: Sequence[Plan]) -> list[tuple[int, int]]:
    """Group the plans into passes, and return the start and stop index of each.

    A plan with data-dependent bounds runs on its own, unless a later plan reduces its result.
    """
    cuts = [
        k
        for k in range(1, len(plans))
        if plans[k].has_data_dependent_bounds
        or (plans[k - 1].has_data_dependent_bounds and not _has_reduction(plans[k:]))
    ]
    return list(itertools.pairwise([0, *cuts, len(plans)])) if plans else []


def _has_reduction(plans: Sequence[Plan]) -> bool:
    return any(plan.is_reduction for plan in plans)


def run_pass(
    plans: Sequence[Plan], source: Array, trace: RegionTrace, out: Array | None, threads: int | None
) -> Array:
    """Compute the last region of the trace, from a source that holds the first."""
    if len(plans) == 1:
        return plans[0].run(source, trace[1], out, threads)
    if not _needs_bands(plans, trace):
        return _run_plans(plans, source, trace, out, threads)
    source_region, region = trace[0], trace[-1]
    result = allocate(region_shape(region), plans[-1].out_dtype) if out is None else out
    bands = list(split(region, _band_shape(plans, region)))
    threads = threads or default_threads()
    workers = _worker_count(plans, len(bands), threads)

    has_whole_source = plans[0].takes_whole_source and source.shape == plans[0].in_shape

    def run(band: Region) -> None:
        band_trace = (
            [source_region, *trace_regions(plans[1:], band)]
            if has_whole_source
            else trace_regions(plans, band)
        )
        band_out = result[relative_to(band, region)]
        _run_plans(
            plans,
            source[relative_to(band_trace[0], source_region)],
            band_trace,
            band_out,
            threads // workers,
        )

    for_each(run, bands, workers)
    return result


def working_bytes(plans: Sequence[Plan], trace: RegionTrace, threads: int) -> int:
    """Return the peak bytes that ``run_pass`` holds beside its source and its result."""
    workers = 1
    if len(plans) > 1 and _needs_bands(plans, trace):
        band = _middle_band(trace[-1], _band_shape(plans, trace[-1]))
        workers = _worker_count(plans, -(-region_size(trace[-1]) // region_size(band)), threads)
        trace, threads = _estimated_trace(plans, band), threads // workers
    pairs = zip(plans, itertools.pairwise(trace), strict=True)
    scratch = max(plan.scratch_bytes(*regions, threads) for plan, regions in pairs)
    intermediates = [
        region_size(region) * plan.out_dtype.itemsize
        for plan, after, region in zip(plans, [*plans[1:], None], trace[1:], strict=True)
        if after and not (plan.is_view or after.lends_output_to(plan))
    ]
    # Each intermediate is freed once the next has been made, so only two are alive at a time.
    return workers * (scratch + max(map(sum, itertools.pairwise([0, *intermediates, 0]))))


def _worker_count(plans: Sequence[Plan], bands: int, threads: int) -> int:
    """Return how many bands are computed at once. Each gets its share of the threads."""
    return max(min(threads, bands, _MAX_REDUCTION_BANDS if _has_reduction(plans) else bands), 1)


def _estimated_trace(plans: Sequence[Plan], region: Region) -> RegionTrace:
    trace = [region]
    for plan in reversed(plans):
        trace.insert(0, plan.estimated_region(trace[0]))
    return trace


def _run_plans(
    plans: Sequence[Plan], values: Array, trace: RegionTrace, out: Array | None, threads: int | None
) -> Array:
    """Run each plan once, without bands.

    A plan that only pads or reorders is not run: the plan before it writes into its output.
    """
    outs: list[Array | None] = [None] * len(plans)
    outs[-1], finished = out, {}
    for k in range(len(plans) - 1, 0, -1):
        plan, target = plans[k], outs[k]
        if plan.lends_output_to(plans[k - 1]):
            if target is None:
                target = outs[k] = allocate(region_shape(trace[k + 1]), plan.out_dtype)
            outs[k - 1], finished[k] = plan.prepare_output(target, trace[k + 1]), target
    for k, plan in enumerate(plans):
        values = finished[k] if k in finished else plan.run(values, trace[k + 1], outs[k], threads)
    return values


def _needs_bands(plans: Sequence[Plan], trace: RegionTrace) -> bool:
    """Whether a plan makes a large array that only a later one reads."""
    is_read_later = False
    for k in range(len(plans) - 1, -1, -1):
        if not plans[k].is_view:
            if (
                is_read_later
                and region_size(trace[k + 1]) * plans[k].out_dtype.itemsize
                > _BANDING_THRESHOLD_BYTES
            ):
                return True
            is_read_later = is_read_later or not (k and plans[k].lends_output_to(plans[k - 1]))
    return False


def _band_shape(plans: Sequence[Plan], region: Region) -> tuple[int, ...]:
    """Choose the shape of a band: halve the region, where that adds least work, until it fits."""

    def sizes(band: tuple[int, ...]) -> list[int]:
        return list(map(region_size, _estimated_trace(plans, _middle_band(region, band))))

    def work(band: tuple[int, ...]) -> float:
        return sum(sizes(band)) / math.prod(band)

    band = region_shape(region)
    max_work = math.inf if _has_reduction(plans) else _MAX_WORK_RATIO * work(band)
    long_axes = [k for k, length in enumerate(band) if length > _MAX_SAMPLES]
    while max(sizes(band)[1:]) > BAND_ELEMENTS:
        # Rows are cut only as a last resort.
        axes = [k for k in long_axes[:-1] if band[k] > 1] or long_axes[-1:]
        halves = [(*band[:k], -(-band[k] // 2), *band[k + 1 :]) for k in axes]
        best = min(halves, key=work, default=band)
        if best == band or work(best) > max_work:
            break
        band = best
    return band


def _middle_band(region: Region, shape: tuple[int, ...]) -> Region:
    """Return a band of this shape at the centre of the region, as a typical one for estimates."""
    starts = ((part.start + part.stop - n) // 2 for part, n in zip(region, shape, strict=True))
    return tuple(slice(low, low + n) for low, n in zip(starts, shape, strict=True))
