"""The step that samples an image at a warp's points. Every kind of warp resolves to it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.errors import ResampError, warn
from resamp.core.grid_changes import GridChange, Lengths, embed_submatrix
from resamp.core.metadata import FIELDS, drop_fields
from resamp.core.plan import Plan
from resamp.core.raster import Raster
from resamp.core.settings import report_note
from resamp.core.spec import SampleSpec
from resamp.options.values import MEAN
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage
from resamp.plans.batch import BatchPlan, single_item_shape
from resamp.plans.points import Points
from resamp.plans.saturation import SaturationCounter
from resamp.plans.warp import WarpPlan, takes_pixel_fill
from resamp.steps import directions
from resamp.steps.channels import MeanFill
from resamp.steps.filtering import ValueConversion, bind_values
from resamp.steps.value_routes import KernelRequest
from resamp.steps.value_stages import KernelTraits
from resamp.transforms.kinds import Transform
from resamp.transforms.surveys import any_point_inside, check_inverses, set_antialias_widths


class Placement(NamedTuple):
    """Where a warp's result lies in the world.

    It has either the grid of ``reference``, or the grid that ``index_map`` maps to the input's
    indices.
    """

    reference: Raster | None = None
    index_map: Array | None = None
    # Whether the content moves in the world, so that the index map does not say where it went.
    moves_content: bool = True
    # False if the output's voxels differ in size, as under a perspective.
    has_voxel_size: bool = True

    def place(self, image: Raster, data: Data) -> Raster:
        """Return the image with the result's data and geometry."""
        if self.reference is not None:
            return image.with_grid_of(data, self.reference)
        assert self.index_map is not None
        result = image.resampled(data, self.index_map)
        return result.with_grid_of(data, result) if self.moves_content else result

    def outline(self, image: Raster, lengths: Lengths) -> Raster:
        """Return the result with placeholder values, given the lengths of the axes that change."""
        shape = [lengths.get(letter, n) for letter, n in zip(image.axes, image.shape, strict=True)]
        result = self.place(image, np.broadcast_to(np.zeros((), image.dtype), shape))
        return result if self.has_voxel_size else _without_voxel_size(result)


class Registration(NamedTuple):
    """The transforms of a warp onto a reference, and what the report says of them."""

    transforms: Sequence[Transform]
    # For each transform: its name, the kind that it was read as, and how well it was inverted.
    names: tuple[str, ...]
    # Whether ``SampleAtPoints.check_registration`` has run.
    is_checked: bool = False


@dataclass(frozen=True, eq=False)
class SampleAtPoints(PixelStep):
    """Interpolates the image at a point for each output pixel, like ONNX's GridSample."""

    spec: SampleSpec
    # The spatial axes, in array order.
    axes: tuple[int, ...]
    # One set for the whole image, or one for each item of the batch, in C order.
    points: Sequence[Points]
    placement: Placement
    conversion: ValueConversion
    # The length of each axis along which the items have points of their own.
    batch: Mapping[int, int]
    # The square matrices that give the same points, if the warp is by matrices.
    matrices: Array | None
    antialias: bool = False
    prefers_colours: bool = True
    # The rotation of each item's content, for an image with vectors or gradients. None if the warp
    # is by a field.
    rotations: Array | None = None
    # The map as it was given, for the report and the ONNX export. Each of the three has a batch
    # axis only if there is a batch.
    grid: Data | None = None
    theta: Array | None = None
    matrix: Array | None = None
    registration: Registration | None = None
    size_is_given: bool = False

    operator = "GridSample"

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        mode, batch = self.spec.mode, self.batch
        kernel = KernelTraits(
            mode,
            may_take_codes=pixels.axes.find("S") not in batch,
            has_outside=self.spec.padding_mode in ("zeros", "fill", "itk"),
            takes_stages=mode != "bspline",
            takes_pixel_fill=takes_pixel_fill(mode, data.shape[-1]) and data.ndim - 1 not in batch,
        )
        values = bind_values(pixels, self.conversion, kernel)
        if values.pixel_axis in batch:
            raise ResampError(
                "the samples of a pixel with alpha, or of a colour label, move together: "
                "give one `matrix`"
            )
        others = [length for axis, length in enumerate(data.shape) if axis not in self.axes]
        out_size = math.prod((*others, *self.points[0].shape))
        result = values.apply(values.kernel_source(data), self._plan_kernel, out_size, threads)
        is_pending = self.registration is not None and not self.registration.is_checked
        return Stage(self, values.result, result, values, values.notes, is_pending)

    def _plan_kernel(
        self,
        shape: tuple[int, ...],
        request: KernelRequest,
        saturation: SaturationCounter | None,
        items: Mapping[int, int],
    ) -> Plan:
        """Plan the warp for one item, or a batch of such plans. This is a ``PlanMaker``.

        ``items`` has the index along each batch axis that has been split already.
        """
        flat_index = 0
        for axis, count in self.batch.items():
            if axis not in items:
                item_shape = single_item_shape(shape, axis)
                selections = ({**items, axis: k} for k in range(count))
                return BatchPlan(
                    [self._plan_kernel(item_shape, request, saturation, i) for i in selections],
                    axis,
                )
            flat_index = flat_index * count + items[axis]
        spec = self.spec._replace(fill=request.fill, missing_label=request.missing_label)
        rest = spec, request.out_dtype, request.stages, saturation
        return WarpPlan(shape, request.dtype, self.axes, self.points[flat_index], *rest)

    def measure(
        self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None
    ) -> SampleAtPoints:
        [(_, data)] = inputs
        return self.check_registration(data.shape)

    def check_registration(self, shape: tuple[int, ...]) -> SampleAtPoints:
        """Check where a registration's points land, and return the step marked as checked.

        This reads the fields. It warns if no point is inside the input, reports how well each
        inverse converges, and measures the antialiasing.
        """
        assert self.registration
        transforms, names = self.registration.transforms, list(self.registration.names)
        if not any(
            any_point_inside(each, [shape[axis] for axis in self.axes]) for each in self.points
        ):
            warn(
                "the result is all fill: no voxel of the reference falls inside the input. "
                "Check the headers, and the order and direction of the transforms"
            )
        has_fill = self.conversion.fill is not None
        for index, outcome in check_inverses(self.points[0], transforms, has_fill):
            names[index] += f", {outcome}"
            report_note(names[index])
        if self.antialias:
            set_antialias_widths(self.points)
        return replace(self, registration=Registration(transforms, tuple(names), True))

    def describe(self, stage: Stage, image: Raster) -> Raster:
        result = stage.details.describe(
            image, lambda source: self.placement.place(source, stage.data), self.prefers_colours
        )
        if directions.has_directions(image):
            axis = min(self.batch, default=0)
            result = directions.rotate_gradients(image, result, self.rotations, axis)
        return result if self.placement.has_voxel_size else _without_voxel_size(result)

    def grid_change(self, stage: Stage) -> GridChange:
        if self.matrices is None or self.batch:
            cause = (
                "a matrix for each of its items"
                if self.matrices is not None
                else "a grid or a field"
            )
            raise ResampError(
                f"the image went through {cause}, so it has no one `mapping`: to move a mask with "
                "it, warp the mask in the same way"
            )
        letters = "".join(stage.pixels.axes[axis] for axis in self.axes)
        return GridChange(
            matrix=embed_submatrix(self.matrices[0], letters), antialias=self.antialias
        )

    def mode_of(self, stage: Stage) -> str:
        return self.spec.mode

    def attributes(self, stage: Stage) -> dict[str, Any]:
        spec, is_onnx = self.spec, self.registration is None and self.matrix is None
        return {
            "axes": list(self.axes),
            "mode": spec.mode,
            "padding_mode": spec.padding_mode,
            "align_corners": int(spec.align_corners) if is_onnx else None,
            "antialias": int(self.antialias) or None,
            "fill": self._reported_fill() if spec.padding_mode in ("itk", "fill") else None,
            "matrix": None if self.matrix is None else self.matrix.tolist(),
            "theta": None if self.theta is None else self.theta.tolist(),
            "transforms": self.registration and list(self.registration.names),
        }

    def _reported_fill(self) -> object:
        fill = self.conversion.fill
        if isinstance(fill, MeanFill):
            return MEAN
        return list(fill) if isinstance(fill, tuple) else fill or 0.0


def _without_voxel_size(image: Raster) -> Raster:
    """Drop the geometry and the metadata of the grid, and record that they were dropped."""
    metadata = drop_fields(
        image.metadata, [rule.key for rule in FIELDS.values() if rule.describes_grid]
    )
    if image.geometry:
        metadata["dropped"] = [*(metadata.dropped or ()), "the voxel size and the origin"]
    return Raster(image.data, image.axes, None, metadata)
