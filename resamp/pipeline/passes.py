"""Running consecutive plans on one tile, in bands that fit the cache where the tile does not."""

import itertools
import math
from collections.abc import Sequence

from resamp.core.arrays import Array
from resamp.core.dtypes import allocate
from resamp.core.plan import Plan, trace_regions
from resamp.core.regions import Region, extent, size, split, within
from resamp.runtime.threads import default_threads, for_each

# The regions of the source and of each plan's output that one region of the result needs.
RegionTrace = list[Region]

# Where a result between two plans would have more bytes than this, they run band by band.
_BANDED_FROM = 4 << 20
# In elements: small enough to stay in the cache, and large enough that Python's part is small.
BAND = 1 << 20
# Neighbouring bands both compute what a filter reaches across. They stay large enough for this.
_MAX_WORK_RATIO = 1.25
# The input of a plan that reduces is held in at most so many bands, which are never larger.
_MAX_REDUCTION_BANDS = 6
# An axis no longer than this holds a pixel's samples, and is not cut into bands.
_MAX_SAMPLES = 4


def split_passes(plans: Sequence[Plan]) -> list[tuple[int, int]]:
    """The runs of plans that go band by band together.

    One that searches runs on its own, unless its result is to be reduced.
    """
    cuts = [
        k
        for k in range(1, len(plans))
        if plans[k].searches or (plans[k - 1].searches and not _has_reduction(plans[k:]))
    ]
    return list(itertools.pairwise([0, *cuts, len(plans)])) if plans else []


def _has_reduction(plans: Sequence[Plan]) -> bool:
    return any(plan.reduces for plan in plans)


def run_pass(
    plans: Sequence[Plan], source: Array, trace: RegionTrace, out: Array | None, threads: int | None
) -> Array:
    """The last region of the trace, from a source that holds the first."""
    if len(plans) == 1:
        return plans[0].run(source, trace[1], out, threads)
    if not _needs_bands(plans, trace):
        return _run_plans(plans, source, trace, out, threads)
    source_region, region = trace[0], trace[-1]
    result = allocate(extent(region), plans[-1].out_dtype) if out is None else out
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
        band_out = result[within(band, region)]
        _run_plans(
            plans,
            source[within(band_trace[0], source_region)],
            band_trace,
            band_out,
            threads // workers,
        )

    for_each(run, bands, workers)
    return result


def working_bytes(plans: Sequence[Plan], trace: RegionTrace, threads: int) -> int:
    """The most that ``run_pass`` holds beside its source and its result."""
    workers = 1
    if len(plans) > 1 and _needs_bands(plans, trace):
        band = _middle_band(trace[-1], _band_shape(plans, trace[-1]))
        workers = _worker_count(plans, -(-size(trace[-1]) // size(band)), threads)
        trace, threads = _estimated_trace(plans, band), threads // workers
    pairs = zip(plans, itertools.pairwise(trace), strict=True)
    scratch = max(plan.scratch_bytes(*regions, threads) for plan, regions in pairs)
    intermediates = [
        size(region) * plan.out_dtype.itemsize
        for plan, after, region in zip(plans, [*plans[1:], None], trace[1:], strict=True)
        if after and not (plan.is_view or after.lends_output_to(plan))
    ]
    # Each is freed once the next has been made.
    return workers * (scratch + max(map(sum, itertools.pairwise([0, *intermediates, 0]))))


def _worker_count(plans: Sequence[Plan], bands: int, threads: int) -> int:
    """How many bands are in hand at once. Each of them gets its share of the threads."""
    return max(min(threads, bands, _MAX_REDUCTION_BANDS if _has_reduction(plans) else bands), 1)


def _estimated_trace(plans: Sequence[Plan], region: Region) -> RegionTrace:
    trace = [region]
    for plan in reversed(plans):
        trace.insert(0, plan.estimated_region(trace[0]))
    return trace


def _run_plans(
    plans: Sequence[Plan], values: Array, trace: RegionTrace, out: Array | None, threads: int | None
) -> Array:
    """Run each plan once. One that only pads or reorders has the plan before it write in place."""
    outs: list[Array | None] = [None] * len(plans)
    outs[-1], finished = out, {}
    for k in range(len(plans) - 1, 0, -1):
        plan, target = plans[k], outs[k]
        if plan.lends_output_to(plans[k - 1]):
            if target is None:
                target = outs[k] = allocate(extent(trace[k + 1]), plan.out_dtype)
            outs[k - 1], finished[k] = plan.prepare_output(target, trace[k + 1]), target
    for k, plan in enumerate(plans):
        values = finished[k] if k in finished else plan.run(values, trace[k + 1], outs[k], threads)
    return values


def _needs_bands(plans: Sequence[Plan], trace: RegionTrace) -> bool:
    """Whether a plan makes a large array that only a later one reads."""
    is_read_later = False
    for k in range(len(plans) - 1, -1, -1):
        if not plans[k].is_view:
            if is_read_later and size(trace[k + 1]) * plans[k].out_dtype.itemsize > _BANDED_FROM:
                return True
            is_read_later = is_read_later or not (k and plans[k].lends_output_to(plans[k - 1]))
    return False


def _band_shape(plans: Sequence[Plan], region: Region) -> tuple[int, ...]:
    """The region's shape, halved along whichever axis adds the least work, until it is small."""

    def sizes(band: tuple[int, ...]) -> list[int]:
        return list(map(size, _estimated_trace(plans, _middle_band(region, band))))

    def work(band: tuple[int, ...]) -> float:
        return sum(sizes(band)) / math.prod(band)

    band = extent(region)
    max_work = math.inf if _has_reduction(plans) else _MAX_WORK_RATIO * work(band)
    long_axes = [k for k, length in enumerate(band) if length > _MAX_SAMPLES]
    while max(sizes(band)[1:]) > BAND:
        # Rows are cut only as a last resort.
        axes = [k for k in long_axes[:-1] if band[k] > 1] or long_axes[-1:]
        halves = [(*band[:k], -(-band[k] // 2), *band[k + 1 :]) for k in axes]
        best = min(halves, key=work, default=band)
        if best == band or work(best) > max_work:
            break
        band = best
    return band


def _middle_band(region: Region, shape: tuple[int, ...]) -> Region:
    starts = ((part.start + part.stop - n) // 2 for part, n in zip(region, shape, strict=True))
    return tuple(slice(low, low + n) for low, n in zip(starts, shape, strict=True))
