"""A plan that runs a separate plan for each item along one axis, such as each time point."""

from collections.abc import Callable, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape, relative_to, whole

# A region of more items than this is taken to need their whole input, since querying each item's
# plan for its source region would be slow.
_MAX_QUERIED_PLANS = 16


def single_item_shape(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """The shape of one item of a batch: the same shape, with length 1 along the axis."""
    return (*shape[:axis], 1, *shape[axis + 1 :])


class BatchPlan(Plan):
    """Stacks the results of several plans along an axis, along which each has length 1."""

    def __init__(self, plans: Sequence[Plan], axis: int) -> None:
        self.plans, self.axis = plans, axis
        self.in_shape, self.out_shape = (
            (*shape[:axis], len(plans), *shape[axis + 1 :])
            for shape in (plans[0].in_shape, plans[0].out_shape)
        )
        self.out_dtype, self.has_data_dependent_bounds = (
            plans[0].out_dtype,
            plans[0].has_data_dependent_bounds,
        )

    def for_tiles(self, source_in_memory: bool) -> "BatchPlan":
        return BatchPlan([plan.for_tiles(source_in_memory) for plan in self.plans], self.axis)

    def source_region(self, region: Region) -> Region:
        return self._bounding_box(
            region, [plan.source_region for plan in self.plans[region[self.axis]]]
        )

    def estimated_region(self, region: Region) -> Region:
        plans = self.plans[region[self.axis]]
        return self._bounding_box(region, [plan.estimated_region for plan in plans])

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        """One item's scratch for each plan that is queried, since each may cache its points."""
        per_item = self.plans[0].scratch_bytes(
            self._item_region(needed, 0), self._item_region(region, 0), threads
        )
        return per_item * min(region_shape(region)[self.axis], _MAX_QUERIED_PLANS)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        out = np.empty(region_shape(region), self.out_dtype) if out is None else out
        part, loaded = self._item_region(region, 0), self.source_region(region)
        for k, plan in enumerate(self.plans[region[self.axis]]):
            needed = self._item_region(relative_to(plan.source_region(part), loaded), k)
            plan.run(source[needed], part, out[self._item_region(whole(out.shape), k)], threads)
        return out

    def _item_region(self, region: Region, item: int) -> Region:
        """The same region, with just this item along the batch axis."""
        return (*region[: self.axis], slice(item, item + 1), *region[self.axis + 1 :])

    def _bounding_box(
        self, region: Region, finders: Sequence[Callable[[Region], Region]]
    ) -> Region:
        """Find the input box that covers each item's source region, as its finder reports it."""
        box = list(whole(self.in_shape))
        if 0 < len(finders) <= _MAX_QUERIED_PLANS:
            sides = zip(*(find(self._item_region(region, 0)) for find in finders), strict=True)
            box = [slice(min(p.start for p in side), max(p.stop for p in side)) for side in sides]
        box[self.axis] = region[self.axis]
        return tuple(box)
