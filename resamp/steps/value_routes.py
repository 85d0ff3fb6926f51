"""The way that values take from an image, through a filter's kernel, to the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from resamp.core.arrays import Data
from resamp.core.dtypes import DType
from resamp.core.plan import Plan, Planned
from resamp.plans import views
from resamp.plans.batch import BatchPlan, one_along
from resamp.plans.saturation import Saturation
from resamp.plans.stages import Converter, Stages


class KernelRequest(NamedTuple):
    """What a filter's plan is made for. With stages, the types are those between them."""

    dtype: DType
    out_dtype: DType
    # Several numbers are for the steps along the last axis.
    fill: float | tuple[float, ...] = 0.0
    missing_label: float | None = None
    stages: Stages | None = None


# From a shape, a request, what counts saturated results, and the index that is taken along each
# axis that the shape has just one item of.
PlanMaker = Callable[[tuple[int, ...], KernelRequest, Saturation | None, Mapping[int, int]], Plan]


class ValueRoute(NamedTuple):
    """The way from stored values to results.

    A filter that mixes has the stages in its own kernel. Converters before and after a kernel are
    for one that copies or votes, and for pixels that a kernel cannot take whole.
    """

    request: KernelRequest
    before: tuple[Converter, ...] = ()
    after: tuple[Converter, ...] = ()
    # Whether the converters need a new last axis, for the plane that weighs what is missing.
    adds_axis: bool = False
    # Where the planes between the converters differ in their fill: each one's.
    plane_fills: tuple[float, ...] = ()
    # Where the channels differ in their fill: their axis, and each one's route.
    channel_axis: int | None = None
    channel_routes: tuple[ValueRoute, ...] = ()
    watches_range: bool = False

    @property
    def dtype(self) -> DType:
        if self.after:
            return self.after[-1].dtype
        return (self.request.stages or self.request).out_dtype

    def follow(
        self, data: Data, make_plan: PlanMaker | None, results: int, threads: int | None
    ) -> Data:
        """The data converted and filtered; there are so many ``results``. None is no filter."""
        saturation = Saturation(self.dtype, results) if self.watches_range else None
        if self.adds_axis:
            data = views.reshaped(data, (*data.shape, 1))
        for converter in self.before:
            data = converter.of(data, threads)
        if make_plan:
            data = Planned(data, self._plan(data.shape, make_plan, saturation, {}), threads)
        for converter in self.after:
            is_last = converter is self.after[-1]
            data = converter.counting(saturation if is_last else None).of(data, threads)
        return views.reshaped(data, data.shape[:-1]) if self.adds_axis else data

    def _plan(
        self,
        shape: tuple[int, ...],
        make_plan: PlanMaker,
        saturation: Saturation | None,
        items: Mapping[int, int],
    ) -> Plan:
        axis, routes = self.channel_axis, self.channel_routes
        if self.plane_fills and not routes:
            requests = (self.request._replace(fill=fill) for fill in self.plane_fills)
            axis, routes, saturation = self.before[-1].axis, tuple(map(ValueRoute, requests)), None
        if axis is None:
            return make_plan(shape, self.request, saturation, items)
        plans = [
            route._plan(one_along(shape, axis), make_plan, saturation, {**items, axis: k})
            for k, route in enumerate(routes)
        ]
        return BatchPlan(plans, axis)
