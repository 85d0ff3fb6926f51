"""The step of `to_layout`, which puts the axes of the result in a given order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from resamp.core.arrays import Data
from resamp.core.bindings import cached_by_shape
from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.metadata import drop_fields
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage
from resamp.plans import views
from resamp.plans.store import LayoutPlan, StoreKernel


class BoundLayout(NamedTuple):
    """A ``ToLayout`` step bound to one pixel format and shape."""

    pixels: PixelFormat
    # The input's axis for each letter of the layout, or None where it has none.
    order: tuple[int | None, ...]
    out_shape: tuple[int, ...]
    # None if a reshape is enough.
    plan: LayoutPlan | None


@dataclass(frozen=True, eq=False)
class ToLayout(PixelStep):
    """Transposes the image to the order of the letters in ``axes``.

    A letter that the input lacks gets length 1, and an axis of length 1 may be left out.
    """

    axes: str

    def for_geometry(self) -> None:
        return None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        bound = _bind(self, pixels, data.shape)
        if bound.plan:
            return Stage(self, bound.pixels, PlannedArray(data, bound.plan, threads), bound)
        return Stage(self, bound.pixels, views.reshape(data, bound.out_shape), bound)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        metadata = image.metadata
        if image.length("S") > 1 and "S" not in self.axes:  # As channels, samples are plain data.
            metadata = drop_fields(metadata, ["alpha", "alpha_index", "icc"])
            if metadata.color in ("rgb", "gray"):
                del metadata["color"]
        elif image.length("C") > 1 and "C" not in self.axes:
            metadata = drop_fields(metadata, ["color", "planes"])
        return Raster(stage.data, self.axes, image.geometry, metadata)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"to_layout": self.axes}


@cached_by_shape
def _bind(step: ToLayout, pixels: PixelFormat, shape: tuple[int, ...]) -> BoundLayout:
    """Work out the transposition.

    It depends on the shape, since an axis of length 1 can be moved or dropped without a copy.
    """
    order = _order_for(pixels.axes, shape, step.axes)
    kept = [axis for axis in order if axis is not None]
    out_shape = tuple(1 if axis is None else shape[axis] for axis in order)
    plan = None
    if kept != sorted(kept):
        channel_axis = next((k for k in reversed(kept) if pixels.axes[k] in "CS"), None)
        plan = LayoutPlan(shape, StoreKernel(pixels.dtype, pixels.dtype), channel_axis, order)
    result = pixels._replace(axes=step.axes, codes=None).with_shape(out_shape)
    return BoundLayout(result, order, out_shape, plan)


def _order_for(axes: str, shape: Sequence[int], layout: str) -> tuple[int | None, ...]:
    """Return the input axis for each letter of the layout, or None for an axis of length 1.

    C and S stand in for each other, unless the layout has both.
    """
    unplaced = [k for k, length in enumerate(shape) if length != 1]
    order: list[int | None] = []
    for letter in layout:
        accepted = "CS" if letter in "CS" and not ("C" in layout and "S" in layout) else letter
        order.append(found := next((k for k in unplaced if axes[k] in accepted), None))
        unplaced = [k for k in unplaced if k != found]
    if unplaced:
        axis = axes[unplaced[0]]
        raise ResampError(
            f"`to_layout={layout!r}` has no place for {axis} ({shape_text(shape)} {axes}): "
            f"add the letter, or pick one with `crop='{axis.lower()}=0'`"
        )
    return tuple(order)
