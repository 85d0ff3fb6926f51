"""The resize step, which resamples an image's axes and updates its geometry to match."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.bindings import cached
from resamp.core.coordinates import normalise_axes, untouched_map
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError, suppress_warnings, warn
from resamp.core.grid_changes import AxisLine, GridChange
from resamp.core.plan import Plan
from resamp.core.raster import Raster
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.options.values import FilterModes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans.resize import ResizePlan, Resizer, bind_resizer
from resamp.plans.resize_grid import ResizeGrid, SizeRule
from resamp.plans.saturation import SaturationCounter
from resamp.steps import clamping, sizes
from resamp.steps.axes import is_single_slice, picture_axes, spatial_axes, values_by_letter
from resamp.steps.filtering import BoundValues, ValueConversion, bind_values
from resamp.steps.interpolation import Interpolation
from resamp.steps.sizes import AxisTargets, SizeTarget
from resamp.steps.value_routes import KernelRequest
from resamp.steps.value_stages import KernelTraits

# Warn if the antialiasing of a roi is more than this many times as wide as the region needs.
_EXCESS_BLUR_RATIO = 1.1


class BoundSizes(NamedTuple):
    """A resize's ONNX attributes and its rule for output lengths, bound to one pixel format."""

    targets: AxisTargets
    rule: SizeRule
    # Whether the sizes depend on each image's shape. The rule's spec then holds placeholders.
    sizes_vary: bool


class BoundFilter:
    """A resize's kernels and conversions, bound to one pixel format and set of changed axes."""

    def __init__(self, spec: ResizeSpec, values: BoundValues) -> None:
        self.spec, self.values = spec, values
        self._resizer = self._bind_resizer(values.route.request)

    def plan(self, grid: ResizeGrid, source: Data, threads: int | None) -> Data:
        """Return the lazy result of resizing ``source`` on this grid."""

        def make_plan(
            shape: tuple[int, ...],
            request: KernelRequest,
            saturation: SaturationCounter | None,
            items: Mapping[int, int],
        ) -> Plan:
            is_bound = request is self.values.route.request
            resizer = self._resizer if is_bound else self._bind_resizer(request)
            kernel_grid = grid if shape == grid.in_shape else _with_other_samples(grid, shape)
            return ResizePlan(resizer, kernel_grid, saturation)

        return self.values.apply(source, make_plan, math.prod(grid.out_shape), threads)

    def _bind_resizer(self, request: KernelRequest) -> Resizer:
        fill, missing = request.fill, request.missing_label
        assert not isinstance(fill, tuple)
        spec = self.spec._replace(extrapolation_value=fill, missing_label=missing)
        return bind_resizer(spec, request.dtype, request.out_dtype, request.stages)


class ResizeDetails(NamedTuple):
    """The details of a ``Resize``'s stage, for its metadata, its report and the ONNX export."""

    targets: AxisTargets
    filter: BoundFilter
    grid: ResizeGrid
    # The sizes for this image, if the bound spec holds only placeholders.
    sizes: Sequence[int] | None

    @property
    def spec(self) -> ResizeSpec:
        spec = self.filter.spec
        return spec._replace(sizes=tuple(self.sizes)) if self.sizes else spec


@dataclass(frozen=True, eq=False)
class Resize(PixelStep):
    """Resizes an image to a size, a scale, a voxel spacing or a bin factor."""

    # The option as it was given; or a spacing once it is resolved for an image; or, from the array
    # functions, the ONNX attributes themselves.
    target: SizeTarget | AxisTargets | ResizeSpec
    interpolation: Interpolation
    conversion: ValueConversion
    draft: bool = False
    # Whether a palette's indices may be resampled in place of its colours. False after a colour
    # conversion, which that would undo.
    may_take_codes: bool = True
    # For a library that clamps: the input's minimum and maximum, once they have been measured.
    input_range: Array | None = None

    operator = "Resize"

    def for_labels(self) -> Resize:
        interpolation = self.interpolation._replace(
            modes=FilterModes("label"), cubic_a=None, nearest_mode=None
        )
        return Resize(self.target, interpolation, self.conversion.for_labels())

    def for_geometry(self) -> Resize:
        return Resize(self.target, self.interpolation, ValueConversion(like="onnx"))

    def with_dtype(self, dtype: DType) -> Resize:
        return replace(self, conversion=self.conversion._replace(dtype=dtype.name))

    def needs_image(self, pixels: PixelFormat) -> bool:
        return isinstance(self.target, SizeTarget) and self.target.option == "spacing"

    def resolve(self, image: Raster) -> Sequence[Step]:
        assert isinstance(self.target, SizeTarget)
        targets = sizes.match_spacing(self.target.sides, image, self.interpolation.like)
        return [replace(self, target=targets)]

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        axes, shape, interpolation = pixels.axes, data.shape, self.interpolation
        bound = _bind_sizes(self, pixels, is_single_slice(axes, shape))
        image_sizes = None
        if bound.sizes_vary:
            by_axis = sizes.output_sizes(bound.targets, shape, interpolation.like)
            image_sizes = [by_axis.get(axis, shape[axis]) for axis in bound.rule.axes]
        grid = bound.rule.grid(shape, image_sizes)
        if 0 in grid.out_shape and not isinstance(self.target, ResizeSpec):
            axis = grid.out_shape.index(0)
            sizes.refuse_empty_axis(axes[axis], shape[axis], 0)
        # By default, a region that does not shrink is not antialiased.
        skips_antialias = bool(interpolation.roi) and _roi_skips_antialias(
            interpolation, bound.rule.spec, grid.maps
        )
        bound_filter = _bind_filter(self, pixels, bound.rule, grid.changed, skips_antialias)
        details = ResizeDetails(bound.targets, bound_filter, grid, image_sizes)
        return self._build_stage(details, data, threads)

    def _build_stage(self, details: ResizeDetails, data: Data, threads: int | None) -> Stage:
        """Build the stage, with the draft and the clamping if they apply."""
        bound, grid = details.filter, details.grid
        spec, values = bound.spec, bound.values
        source, notes = values.kernel_source(data), values.notes
        if self.draft and spec.filter.is_blending:  # A stored level may have blended the labels.
            from resamp.steps.draft import find_draft

            if draft := find_draft(source, spec.for_type(values.route.request.dtype), grid.maps):
                source, grid, notes = draft.data, draft.grid, (draft.note, *notes)
                bound = BoundFilter(draft.spec, values)
        result, pixels = bound.plan(grid, source, threads), values.result
        if "C" in pixels.axes or not values.kernel.keeps_pixels:
            pixels = pixels.with_shape(result.shape)
        if not clamping.is_clamped(spec):
            return Stage(self, pixels, result, details, notes)
        result = clamping.clamp(result, self.input_range, values, threads)
        notes += ("clamping to the input's range",)
        return Stage(self, pixels, result, details, notes, is_pending=self.input_range is None)

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> Resize:
        [(pixels, data)] = inputs
        with suppress_warnings():
            details = self.plan(pixels, data, threads).details
        values = details.filter.values
        input_range = clamping.measure_range(
            values.kernel_source(data), details.spec, details.grid, values
        )
        return replace(self, input_range=input_range)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        details: ResizeDetails = stage.details
        matrix = index_map(image.axes, details.grid.maps, dict(details.targets.steps))
        prefers_colours = self.interpolation.modes.default != "label"
        return details.filter.values.describe(
            image, lambda source: source.resampled(stage.data, matrix), prefers_colours
        )

    def grid_change(self, stage: Stage) -> GridChange:
        details: ResizeDetails = stage.details
        spec, lines = details.filter.spec, details.grid.lines()
        return GridChange(
            {
                a: AxisLine(a, *lines[k])
                for k, a in enumerate(stage.pixels.axes)
                if k in lines and a in "XYZ"
            },
            repeats_border=not spec.crops,
            may_pad=spec.crops,
            antialias=spec.antialias or spec.filter.overlaps,
        )

    def mode_of(self, stage: Stage) -> str:
        return stage.details.filter.spec.mode

    def attributes(self, stage: Stage) -> dict[str, Any]:
        spec: ResizeSpec = stage.details.spec
        return {
            "axes": list(normalise_axes(spec.axes, len(stage.details.grid.in_shape))),
            "sizes": spec.sizes and list(spec.sizes),
            "scales": spec.scales and [float(scale) for scale in spec.scales],
            "roi": spec.roi and [float(end) for end in spec.roi],
            "mode": spec.mode,
            "coordinate_transformation_mode": spec.coordinate_transformation_mode,
            "nearest_mode": spec.nearest_mode if spec.mode == "nearest" else None,
            "cubic_coeff_a": spec.cubic_coeff_a if spec.mode == "cubic" else None,
            "antialias": int(spec.antialias),
            "exclude_outside": int(spec.exclude_outside),
            "extrapolation_value": spec.extrapolation_value if spec.crops else None,
            "keep_aspect_ratio_policy": spec.keep_aspect_ratio_policy,
            "like": self.interpolation.like,
        }


@cached
def _bind_sizes(step: Resize, pixels: PixelFormat, is_slice: bool) -> BoundSizes:
    """Translate the options into ONNX attributes for the axes of this pixel format."""
    axes, interpolation, targets = pixels.axes, step.interpolation, step.target
    if isinstance(targets, ResizeSpec):
        return BoundSizes(AxisTargets("sizes", ()), SizeRule(targets, len(axes)), False)
    if isinstance(targets, SizeTarget):
        targets = sizes.match_target(targets, axes, is_slice)
    if interpolation.shrinks_only and interpolation.policy == "stretch":
        targets = targets._replace(are_limits=True, suits_any_shape=bool(targets.open_side))
    numbers, spans = dict(targets.numbers), _roi_spans(interpolation.roi, axes, is_slice)
    only_cropped = spans.keys() - numbers.keys()
    if only_cropped and interpolation.policy != "stretch":
        raise ResampError(
            f"`roi` crops {axes[min(only_cropped)].lower()}, which `fit` would then scale too: "
            "give it a side in `size`, or the range 0 to 1"
        )
    numbers |= dict.fromkeys(only_cropped, 1)
    resized = sorted(numbers)
    mode = interpolation.mode_for(
        bool(pixels.labels or pixels.has_codes), step.conversion.linear_light
    )
    letter_modes = values_by_letter("mode", interpolation.modes.by_axis, axes)
    inputs = {
        targets.keyword: [numbers[axis] for axis in resized],
        "axes": None if len(resized) == len(axes) else resized,
        "roi": [spans.get(k, (0, 1))[end] for end in (0, 1) for k in resized]
        if interpolation.roi
        else None,
    }
    axis_modes = (
        {axis: letter_modes.get(axes[axis], mode) for axis in resized} if letter_modes else {}
    )
    fill = step.conversion.fill
    spec = interpolation.spec(
        mode, axis_modes, fill if isinstance(fill, int | float) else None, **inputs
    )
    depends_on_shape = targets.are_blocks or targets.are_limits or targets.open_side
    varies = bool(depends_on_shape or (only_cropped and spec.sizes))
    return BoundSizes(targets, SizeRule(spec, len(axes)), varies)


@cached
def _bind_filter(
    step: Resize,
    pixels: PixelFormat,
    rule: SizeRule,
    changed: tuple[bool, ...],
    skips_antialias: bool,
) -> BoundFilter:
    """Choose the kernels and conversions. ``changed`` says which axes are resampled."""
    moved = [letter for letter, is_changed in zip(pixels.axes, changed, strict=True) if is_changed]
    if "Z" in moved and pixels.stacks_photos:
        raise ResampError(
            "the folder's colour pictures need not be slices: to resample along z, say so "
            "with `layout='ZYX'`, or keep them apart with `recursive` and `out_dir`"
        )
    spec = rule.spec._replace(antialias=False) if skips_antialias else rule.spec
    rounds = spec.for_type(pixels.dtype).convention.rounds_between_passes
    kernel = KernelTraits(
        spec.mode,
        moves=bool(moved),
        keeps_pixels="S" not in moved,
        may_take_codes=step.may_take_codes,
        has_outside=spec.crops,
        rounds_in_passes=rounds and len(moved) > 1,
    )
    return BoundFilter(spec, bind_values(pixels, step.conversion, kernel))


def _roi_spans(
    roi: Sequence[Fraction], axes: str, is_slice: bool
) -> dict[int, tuple[Fraction, Fraction]]:
    """Return the start and the end, from 0 to 1, of each axis that the roi crops."""
    if not roi:
        return {}
    cropped = spatial_axes(axes)
    if len(roi) == 2 * len(planar := picture_axes(axes, is_slice)):
        cropped = planar
    if len(roi) != 2 * len(cropped):
        names = ",".join(axes[axis].lower() + end for end in "01" for axis in cropped)
        raise ResampError(
            f"`roi` has {len(roi)} numbers, but this input needs {2 * len(cropped)}: {names}"
        )
    spans = zip(roi, roi[len(cropped) :], strict=False)
    return {axis: span for axis, span in zip(cropped, spans, strict=True) if span != (0, 1)}


def _roi_skips_antialias(
    interpolation: Interpolation, spec: ResizeSpec, maps: Sequence[AxisMap]
) -> bool:
    """Whether to turn the default antialiasing off, because the roi is not being shrunk.

    ONNX sizes the antialiasing by the whole input. Warn if that blurs a shrunk region too much.
    """
    if not spec.antialias or interpolation.antialias is not None or interpolation.like is not None:
        return False
    # Rounded decimals miss a region's ends a little, so one pixel too many is not yet a shrink.
    if all((abs(line.step) - 1) * max(line.out_length - 1, 1) <= 1 for line in maps):
        return True
    if any(1 / line.scale > _EXCESS_BLUR_RATIO * max(abs(float(line.step)), 1) for line in maps):
        warn(
            "ONNX sizes the antialiasing of `roi` by the whole input, which blurs the region "
            "more than it needs: use `antialias=False`, or cut the region out with `crop`"
        )
    return False


def _with_other_samples(grid: ResizeGrid, shape: tuple[int, ...]) -> ResizeGrid:
    """Adapt the grid to an array whose pixels were converted to another number of samples."""
    pairs = zip(grid.maps, shape, strict=True)
    return ResizeGrid.from_maps(
        [axis if axis.length == n else untouched_map(n) for axis, n in pairs]
    )


def index_map(
    axes: str, maps: Sequence[AxisMap], steps: Mapping[int, float] | None = None
) -> Array:
    """Return the 4×4 map from an output index (x, y, z, 1) to an input index.

    ``steps`` replace the steps of the maps, keeping the output's centre in place. They differ by a
    header's rounding error at most, and make a requested spacing come out exactly.
    """
    matrix = np.identity(4)
    for axis, (name, line) in enumerate(zip(axes, maps, strict=True)):
        if name in "XYZ":
            first, step_numerator, denominator = line.line
            row, step = "XYZ".index(name), (steps or {}).get(axis, step_numerator / denominator)
            drift = (step_numerator / denominator - step) * (line.out_length - 1) / 2
            # A roi of no width has no step, but a header needs one.
            matrix[row, row], matrix[row, 3] = step or 1.0, first / denominator + drift
    return matrix
