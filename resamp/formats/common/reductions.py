"""Finds a file's pyramid levels through the transposes, crops and conversions applied to it."""

import math
from collections.abc import Callable
from functools import partial

from resamp.core.levels import Level, overviews_of
from resamp.core.plan import Plan, PlannedArray
from resamp.core.regions import region_shape
from resamp.plans import views
from resamp.plans.pixelwise import PixelwisePlan


def find_reduced_levels(data: views.Data) -> list[Level]:
    """List the reduced versions of these data, the largest first.

    If the data are a lazy view of a file, apply the same view to each of the file's levels.
    """
    if overviews_of(data) or not isinstance(data, PlannedArray):
        return overviews_of(data)
    viewed = (_apply_plan(data.plan, level) for level in find_reduced_levels(data.source))
    return [level for level in viewed if level and all(level.shape)]


def _apply_plan(plan: Plan, level: Level) -> Level | None:
    """Apply a view's plan to one level of its source. Return None if the level cannot follow it."""
    # For each axis: the level's length, and its pixel size and first centre in full-size pixels.
    axes = list(zip(level.shape, level.steps, level.first_centres, strict=True))
    view: Callable[[views.Data], views.Data]
    if isinstance(plan, views.TransposePlan):
        axes = [axes[k] for k in plan.order]
        for k in plan.flips:
            length, step, first = axes[k]
            axes[k] = length, step, plan.out_shape[k] - 1 - (first + (length - 1) * step)
        view = partial(views.transpose, order=plan.order, flips=plan.flips)
    elif isinstance(plan, views.ReshapePlan):
        if any(axis[:2] != (1, 1) for axis, n in zip(axes, plan.in_shape, strict=True) if n == 1):
            return None
        long_axes = (axis for axis, n in zip(axes, plan.in_shape, strict=True) if n != 1)
        axes = [(1, 1, 0) if n == 1 else next(long_axes) for n in plan.out_shape]
        view = partial(views.reshape, shape=[length for length, _, _ in axes])
    elif isinstance(plan, PixelwisePlan):
        shape = plan.change.result_shape(level.shape)
        axes = [(length, *axis[1:]) for length, axis in zip(shape, axes, strict=True)]
        view = plan.change.apply_lazily
    elif isinstance(plan, views.CropPlan):
        parts = plan.region
        region = tuple(_covering_slice(part, *axis) for part, axis in zip(parts, axes, strict=True))
        axes = [
            (length, step, first + level_part.start * step - part.start)
            for length, (_, step, first), level_part, part in zip(
                region_shape(region), axes, region, parts, strict=True
            )
        ]
        view = partial(views.crop_or_pad, region=region)
    else:
        return None
    shape, steps, first_centres = zip(*axes, strict=True)
    return Level(
        shape, partial(_open_view, view, level.open), steps, first_centres, level.is_stored
    )


def _covering_slice(part: slice, length: int, step: float, first: float) -> slice:
    """Return the slice of a level's pixels that overlap ``part``, a slice of full-size pixels."""
    low, high = (round((end - 0.5 - first) / step + 0.5, 6) for end in (part.start, part.stop))
    return slice(min(max(math.floor(low), 0), length), min(max(math.ceil(high), 0), length))


def _open_view(
    view: Callable[[views.Data], views.Data], open_source: Callable[[], views.Data]
) -> views.Data:
    return view(open_source())
