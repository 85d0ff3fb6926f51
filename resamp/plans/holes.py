"""Filters that give missing samples no weight."""

import math

import numpy as np

from resamp.core.arrays import Array
from resamp.core.plan import Plan
from resamp.core.regions import Region, size, within

# Sums of weights that are this near are equal. Exactly half of the weight is enough.
ROUNDING = 2e-6
LEAST_WEIGHT = 0.5 - ROUNDING


class HolesPlan(Plan):
    """Runs a plan on floats in which NaN is missing, and once more to weigh what is there.

    The inner plan gives NaN outside its input, where this one gives ``fill``. Or else it
    ``pads_with_zero``, and its padding is missing too.
    """

    def __init__(self, inner: Plan, pads_with_zero: bool, fill: float = math.nan) -> None:
        self.inner, self.pads_with_zero, self.fill = inner, pads_with_zero, fill
        self.in_shape, self.out_shape = inner.in_shape, inner.out_shape
        self.out_dtype, self.searches = inner.out_dtype, inner.searches

    def source_region(self, region: Region) -> Region:
        return self.inner.source_region(region)

    def estimated_region(self, region: Region) -> Region:
        return self.inner.estimated_region(region)

    def for_tiles(self, source_is_held: bool) -> "HolesPlan":
        return HolesPlan(self.inner.for_tiles(source_is_held), self.pads_with_zero, self.fill)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        own = (size(needed) + size(region)) * (self.out_dtype.itemsize + 2)
        return own + self.inner.scratch_bytes(needed, region, threads)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        missing = np.isnan(source)
        if not self.pads_with_zero and math.isnan(self.fill) and not missing.any():
            return self.inner.run(source, region, out, threads)
        result = self.inner.run(np.where(missing, 0, source), region, out, threads)
        if self.pads_with_zero:
            weight = self.inner.run((~missing).astype(source.dtype), region, None, threads)
        else:
            # Far from a hole this is exactly 1, so a tile without holes has the same bits.
            weight = self.inner.run(missing.astype(source.dtype), region, None, threads)
            np.subtract(1, weight, out=weight)
        with np.errstate(all="ignore"):
            result /= weight
        result[weight < LEAST_WEIGHT] = np.nan
        result[np.isnan(weight)] = self.fill
        return result


class LabelHolesPlan(Plan):
    """Label mode in which the label 0 is missing, and wins only with over half of the weight.

    ``linear`` is the same map for bytes, with nothing outside.
    """

    def __init__(self, labels: Plan, linear: Plan) -> None:
        self.labels, self.linear = labels, linear
        self.in_shape, self.out_shape = labels.in_shape, labels.out_shape
        self.out_dtype, self.searches = labels.out_dtype, labels.searches

    def source_region(self, region: Region) -> Region:
        return self.linear.source_region(region)

    def estimated_region(self, region: Region) -> Region:
        return self.linear.estimated_region(region)

    def for_tiles(self, source_is_held: bool) -> "LabelHolesPlan":
        return LabelHolesPlan(*(p.for_tiles(source_is_held) for p in (self.labels, self.linear)))

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        own = size(needed) * (2 * self.out_dtype.itemsize + 1) + size(region) * 32
        return own + 2 * self.linear.scratch_bytes(needed, region, threads)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        def weight(chosen: Array) -> Array:
            return self.linear.run(chosen.view(np.uint8), region, None, threads)

        needed = within(self.labels.source_region(region), self.source_region(region))
        result = self.labels.run(source[needed], region, out, threads)
        if result.all():
            return result
        undecided = np.nonzero((result == 0) & (weight(source != 0) >= LEAST_WEIGHT))
        if undecided[0].size:
            most, winners = np.zeros(undecided[0].size, np.float32), result[undecided]
            for label in np.unique(source[source != 0]):  # rising, so the smallest wins a tie
                own = weight(source == label)[undecided]
                wins = own > most + ROUNDING
                most[wins], winners[wins] = own[wins], label
            result[undecided] = winners
        return result
