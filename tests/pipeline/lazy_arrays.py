"""Lazy arrays for the tests of the tiler, the budget and the cluster."""

from resamp.core.arrays import LazyArray
from resamp.core.plan import PlannedArray
from resamp.core.spec import resize_spec
from resamp.plans.resize import plan_resize


class Watched(LazyArray):
    """A lazy array that records the regions asked of it."""

    def __init__(self, values, chunks=None, sequential=False):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.sequential, self.regions = chunks, sequential, []

    def read(self, region):
        self.regions.append(region)
        return self.values[region].copy()

    @property
    def sizes(self):
        return [self.values[region].size for region in self.regions]


def resized(data, **attributes):
    return PlannedArray(data, plan_resize(data.shape, data.dtype, resize_spec(**attributes)))
