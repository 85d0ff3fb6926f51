"""Several plans as one, run band by band, so that nothing between them is ever whole."""

import itertools
from collections.abc import Sequence

from resamp.core import dtypes
from resamp.core.arrays import Array, read_region
from resamp.core.forks import cached_property
from resamp.core.plan import Plan
from resamp.core.regions import Region, extent, size, split, within
from resamp.runtime.threads import default_threads, for_each

# In elements: small enough to stay in the cache, and large enough that Python's part is small.
BAND = 1 << 20
# Neighbouring bands both compute what a filter reaches across. They stay large enough for this.
MOST_WORK = 1.25


class BandedPlan(Plan):
    """The plans' source regions must be cheap to find. ``axes`` may be cut, the first by choice."""

    def __init__(self, plans: Sequence[Plan], axes: Sequence[int]) -> None:
        self.plans, self.axes = tuple(plans), tuple(axes)
        self.in_shape = plans[0].in_shape
        self.out_shape, self.out_dtype = plans[-1].out_shape, plans[-1].out_dtype

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return BandedPlan, (self.plans, self.axes)

    def source_region(self, region: Region) -> Region:
        return self._trace(region)[0]

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        band = tuple(map(min, self.band, extent(region)))
        workers = min(threads, -(-size(region) // max(size(self._in_middle(band)), 1)))
        steps = zip(self.plans, itertools.pairwise(self._trace(self._in_middle(band))), strict=True)
        return workers * sum(
            plan.scratch_bytes(before, after, threads // max(workers, 1))
            + size(after) * plan.out_dtype.itemsize * (plan is not self.plans[-1])
            for plan, (before, after) in steps
        )

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        result = dtypes.allocate(extent(region), self.out_dtype) if out is None else out
        held, bands = self.source_region(region), list(split(region, self.band))
        threads = threads or default_threads()
        workers = max(min(threads, len(bands)), 1)

        def run(band: Region) -> None:
            needed, *made = self._trace(band)
            values = read_region(source, within(needed, held))
            for plan, part in zip(self.plans[:-1], made, strict=False):
                values = plan.run(values, part, None, threads // workers)
            place = read_region(result, within(band, region))
            self.plans[-1].run(values, band, place, threads // workers)

        for_each(run, bands, workers)
        return result

    @cached_property
    def band(self) -> tuple[int, ...]:
        """The output's shape, halved along whichever axis adds the least work."""

        def work(band: tuple[int, ...]) -> float:
            trace = self._trace(self._in_middle(band))
            return sum(map(size, trace)) / size(trace[-1])

        band = tuple(max(length, 1) for length in self.out_shape)
        while max(map(size, self._trace(self._in_middle(band))[1:])) > BAND:
            cuts = [k for k in self.axes[:-1] if band[k] > 1] or self.axes[-1:]
            halves = [(*band[:k], -(-band[k] // 2), *band[k + 1 :]) for k in cuts]
            best = min(halves, key=work, default=band)
            if best == band or work(best) > MOST_WORK * work(self.out_shape):
                break
            band = best
        return band

    def _in_middle(self, band: Sequence[int]) -> Region:
        pairs = zip(self.out_shape, band, strict=True)
        return tuple(slice((full - n) // 2, (full - n) // 2 + n) for full, n in pairs)

    def _trace(self, region: Region) -> list[Region]:
        regions = [region]
        for plan in reversed(self.plans):
            regions.insert(0, plan.source_region(regions[0]))
        return regions
