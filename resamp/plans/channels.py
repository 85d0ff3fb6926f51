"""A plan that computes each channel with a separate plan."""

from collections.abc import Sequence

from resamp.core.arrays import Array
from resamp.core.dtypes import allocate
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape, relative_to


def single_channel_region(region: Region, axis: int, index: int) -> Region:
    """The same region, with just one channel along the axis."""
    return (*region[:axis], slice(index, index + 1), *region[axis + 1 :])


class ChannelsPlan(Plan):
    """Takes channel k of the result from the k-th plan.

    Every plan is for the whole array, and they differ only in the values that they give.
    """

    def __init__(self, plans: Sequence[Plan], axis: int) -> None:
        self.plans, self.axis = tuple(plans), axis
        self.in_shape = plans[0].in_shape
        self.out_shape, self.out_dtype = plans[0].out_shape, plans[0].out_dtype

    def source_region(self, region: Region) -> Region:
        return self.plans[0].source_region(region)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        result = allocate(region_shape(region), self.out_dtype) if out is None else out
        loaded = self.source_region(region)
        for index in range(region[self.axis].start, region[self.axis].stop):
            part = single_channel_region(region, self.axis, index)
            values = source[relative_to(self.source_region(part), loaded)]
            self.plans[index].run(values, part, result[relative_to(part, region)], threads)
        return result
