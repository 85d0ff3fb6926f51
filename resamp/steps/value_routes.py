"""The route of an image's values through a kernel: the conversions before, in and after it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from resamp.core.arrays import Data
from resamp.core.dtypes import DType
from resamp.core.plan import Plan, PlannedArray
from resamp.plans import views
from resamp.plans.batch import BatchPlan, single_item_shape
from resamp.plans.saturation import SaturationCounter
from resamp.plans.stages import Converter, FilterStages


class KernelRequest(NamedTuple):
    """The dtypes, the fill and the stages that a kernel is to be planned for.

    With stages, ``dtype`` and ``out_dtype`` are those between the load and the store stage.
    """

    dtype: DType
    out_dtype: DType
    # The value outside the input. A tuple has one for each index along the last axis.
    fill: float | tuple[float, ...] = 0.0
    # In label mode, the label that stands for no-data.
    missing_label: float | None = None
    stages: FilterStages | None = None


# Plans a kernel. Its arguments are the input's shape, the request, the counter of saturated
# results, and the index along each axis that has been split into single items.
PlanMaker = Callable[
    [tuple[int, ...], KernelRequest, SaturationCounter | None, Mapping[int, int]], Plan
]


class ValueRoute(NamedTuple):
    """The conversions that take stored values through a kernel to the result.

    A blending filter runs the load and store stages inside its own kernel. The converters
    ``before`` and ``after`` are for a kernel that copies or votes, and for pixels that a kernel
    cannot take whole.
    """

    request: KernelRequest
    before: tuple[Converter, ...] = ()
    after: tuple[Converter, ...] = ()
    # Whether the converters need a new last axis, for the plane that holds the no-data weights.
    adds_axis: bool = False
    # The fill of each plane between the converters, if these differ.
    plane_fills: tuple[float, ...] = ()
    # If the channels have different fills: their axis, and a route for each.
    channel_axis: int | None = None
    channel_routes: tuple[ValueRoute, ...] = ()
    # Whether to count the results that the output's dtype cannot hold.
    counts_saturation: bool = False

    @property
    def dtype(self) -> DType:
        """The dtype of the result."""
        if self.after:
            return self.after[-1].dtype
        return (self.request.stages or self.request).out_dtype

    def apply(
        self, data: Data, make_plan: PlanMaker | None, out_size: int, threads: int | None
    ) -> Data:
        """Return the lazy result of converting and filtering the data.

        ``out_size`` is the number of samples in the result. Without ``make_plan`` there is no
        filter.
        """
        saturation = SaturationCounter(self.dtype, out_size) if self.counts_saturation else None
        if self.adds_axis:
            data = views.reshape(data, (*data.shape, 1))
        for converter in self.before:
            data = converter.apply_lazily(data, threads)
        if make_plan:
            data = PlannedArray(data, self._plan(data.shape, make_plan, saturation, {}), threads)
        for converter in self.after:
            is_last = converter is self.after[-1]
            data = converter.with_saturation(saturation if is_last else None).apply_lazily(
                data, threads
            )
        return views.reshape(data, data.shape[:-1]) if self.adds_axis else data

    def _plan(
        self,
        shape: tuple[int, ...],
        make_plan: PlanMaker,
        saturation: SaturationCounter | None,
        items: Mapping[int, int],
    ) -> Plan:
        """Plan the kernel: once, or once for each channel or plane if their fills differ."""
        axis, routes = self.channel_axis, self.channel_routes
        if self.plane_fills and not routes:
            requests = (self.request._replace(fill=fill) for fill in self.plane_fills)
            axis, routes, saturation = self.before[-1].axis, tuple(map(ValueRoute, requests)), None
        if axis is None:
            return make_plan(shape, self.request, saturation, items)
        plans = [
            route._plan(single_item_shape(shape, axis), make_plan, saturation, {**items, axis: k})
            for k, route in enumerate(routes)
        ]
        return BatchPlan(plans, axis)
