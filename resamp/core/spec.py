"""The checked attributes of Resize and GridSample, and other libraries' departures from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resamp.core.arguments import check_choice, check_flag, check_list, check_whole_number
from resamp.core.choices import ASPECT_POLICIES, COORDINATE_MODES, NEAREST_MODES, PADDING_MODES
from resamp.core.dtypes import DType, accumulator_type
from resamp.core.errors import ResampError
from resamp.core.filters import FILTERS, MODES, SAMPLING_MODES, Filter
from resamp.core.fractions import check_real_number, to_fraction

# The roi of an axis that is not cropped, as fractions of its length.
FULL_ROI = (Fraction(0), Fraction(1))


class AxisMap(NamedTuple):
    """The coordinate map of one axis of a resize: output i lies at input first + i × step.

    It holds whole numbers in lowest terms, since making fractions takes longer than a small job.
    """

    length: int
    out_length: int
    ratio: tuple[int, int] = (1, 1)  # the scale's numerator and denominator
    line: tuple[int, int, int] = (0, 1, 1)  # first, step, and their denominator
    untouched: bool = False  # whether the axis is copied as it is
    span: tuple[Fraction, Fraction] = FULL_ROI  # the axis's part of the roi
    mode: str | None = None  # the axis's own filter, if it is not the spec's

    @property
    def scale(self) -> Fraction:
        return Fraction(*self.ratio)

    @property
    def first(self) -> Fraction:
        return Fraction(self.line[0], self.line[2])

    @property
    def step(self) -> Fraction:
        return Fraction(self.line[1], self.line[2])


def to_integer_line(first: Fraction, step: Fraction) -> tuple[int, int, int]:
    """Put two fractions over one denominator, and return (first, step, denominator)."""
    denominator = math.lcm(first.denominator, step.denominator)
    return int(first * denominator), int(step * denominator), denominator


class WeightRounding(NamedTuple):
    """An adjustment of filter weights that imitates a library's fixed-point arithmetic.

    Weights are rounded to multiples of ``unit``, unless that is 0, with halves away from zero. They
    are then multiplied by ``gain``.
    """

    unit: float
    gain: float

    def __call__(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.unit:
            weights = np.sign(weights) * np.floor(np.abs(weights) / self.unit + 0.5) * self.unit
        return weights * self.gain


# An axis's output length, and the scale that its coordinates are computed with.
LengthAndScale = tuple[int, Fraction]


class Convention(NamedTuple):
    """The ways in which another library's resize departs from ONNX that no attribute expresses.

    A function that is None leaves ONNX's rule in force. The functions must be importable by name,
    because plans are hashed, and pickled for a cluster.
    """

    name: str = "onnx"
    # Computes the output length and scale from an input length and a requested scale.
    scaled_length: Callable[[int, Fraction], LengthAndScale] | None = None
    # Computes them from the input lengths, the sizes, and a keep_aspect_ratio_policy other than
    # stretch.
    fitted_lengths: Callable[[Sequence[int], Sequence[int], str], list[LengthAndScale]] | None = (
        None
    )
    # Makes final changes to the coordinate maps, such as leaving an axis alone.
    adjust_maps: Callable[[Sequence[AxisMap], ResizeSpec], Sequence[AxisMap]] | None = None
    # The coordinate modes in which ``adjust_maps`` changes nothing when sizes are given.
    unadjusted_modes: tuple[str, ...] = ()
    # Computes nearest's input index for every output of an axis. The caller clamps them.
    nearest_indices: Callable[[AxisMap, ResizeSpec], NDArray[np.int64]] | None = None
    # 32 or 64 if those indices are floor(i × (1 / scale)) in floats of so many bits; otherwise 0.
    nearest_product_bits: int = 0
    # Under tf_crop_and_resize, marks the outputs of an axis that take extrapolation_value.
    outside: Callable[[AxisMap, ResizeSpec], NDArray[np.bool_]] | None = None
    # Whether integer results are rounded and saturated after each axis, in ``pass_order``.
    rounds_between_passes: bool = False
    # With that: whether values are only saturated between the passes, and rounded once, at the end.
    passes_keep_fractions: bool = False
    # From (height, width, new height, new width), whether the height is resized before the width.
    height_first: Callable[[Any, Any, Any, Any], Any] | None = None
    # Applied to the finished weights of linear and cubic. Sums are then taken in float64.
    adjust_weights: WeightRounding | None = None
    # Whether results are clamped to the input's range, which is found separately for each index of
    # the axes that are not filtered.
    clamps_to_input_range: bool = False
    # The conventions that replace this one for inputs of some types, by the type's name.
    by_type: tuple[tuple[str, Convention], ...] = ()


ONNX = Convention()


class ResizeSpec(NamedTuple):
    """Resize's attributes and small inputs, checked, and not yet tied to a shape."""

    scales: tuple[Fraction, ...] | None = None
    sizes: tuple[int, ...] | None = None
    roi: tuple[Fraction, ...] | None = None
    axes: tuple[int, ...] | None = None
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    keep_aspect_ratio_policy: str = "stretch"
    convention: Convention = ONNX
    # The axes whose filter is not ``mode``, each with its own. If any of them blends or overshoots,
    # so does ``mode``.
    axis_modes: tuple[tuple[int, str], ...] = ()
    # Whether the sums are float32 and a filter may therefore use its shorter ``float32_support``.
    sums_in_float32: bool = False
    # Whether labels vote with their overlap with the output pixel, and not with linear weights.
    votes_by_area: bool = False
    # Whether a side that an aspect ratio policy would round to 0 gets the length 1. In ONNX it does
    # not.
    avoids_empty_axes: bool = False
    # In label mode, the no-data value, which wins only with over half of the weight.
    missing_label: float | None = None

    @property
    def filter(self) -> Filter:
        chosen = FILTERS[self.mode]
        return chosen._replace(overlaps=True) if self.votes_by_area else chosen

    @property
    def crops(self) -> bool:
        """Whether the roi applies, so that some outputs may lie outside the input."""
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def for_type(self, dtype: DType, *others: DType) -> ResizeSpec:
        """Specialise this spec to the input's dtype, and to the output's if that is another.

        This chooses the convention for the dtype and the precision of the sums. No length changes.
        """
        convention = dict(self.convention.by_type).get(dtype.name, self.convention)
        modes = self.mode, *(mode for _, mode in self.axis_modes)
        can_truncate = any(FILTERS[mode].float32_support for mode in modes)
        in_float32 = can_truncate and accumulator_type(dtype, *others) == "float32"
        if convention is self.convention and in_float32 == self.sums_in_float32:
            return self
        return self._replace(convention=convention, sums_in_float32=in_float32)


class SampleSpec(NamedTuple):
    """How points are sampled: GridSample's attributes, and what warps in physical space add.

    With ``in_voxels``, a point is an array index, not a fraction in −1..1. The padding mode
    ``"itk"`` needs that: it repeats the border inside [−0.5, n − 0.5), gives ``fill`` outside, and
    rounds halves up in nearest mode. The padding modes ``"zeros"`` and ``"fill"`` both give
    ``fill`` outside the input, but only the second also gives it to a point that has no location.

    A fill of several numbers has one for each index along the array's last axis. ``missing_label``
    is as in ``ResizeSpec``.
    """

    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False
    in_voxels: bool = False
    fill: float | tuple[float, ...] = 0.0
    missing_label: float | None = None

    @property
    def filter(self) -> Filter:
        return FILTERS[self.mode]


# For each attribute of Resize, the function that checks and converts its value.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": partial(check_choice, allowed=MODES),
    "coordinate_transformation_mode": partial(check_choice, allowed=COORDINATE_MODES),
    "nearest_mode": partial(check_choice, allowed=NEAREST_MODES),
    "cubic_coeff_a": check_real_number,
    "exclude_outside": check_flag,
    "extrapolation_value": check_real_number,
    "antialias": check_flag,
    "axes": partial(check_list, check_item=check_whole_number),
    "keep_aspect_ratio_policy": partial(check_choice, allowed=ASPECT_POLICIES),
}


def check_resize_attributes(**given: Any) -> dict[str, Any]:
    """Check Resize's attributes apart from its inputs. Return them as fields of ``ResizeSpec``."""
    fields = {name: ResizeSpec._field_defaults[name] for name in _CHECKS}
    fields |= {name: _CHECKS[name](name, value) for name, value in given.items()}
    if not math.isfinite(fields["cubic_coeff_a"]):
        raise ResampError(f"cubic_coeff_a must be finite, not {fields['cubic_coeff_a']}")
    if fields["antialias"] and fields["mode"] == "nearest":
        raise ResampError("antialias does not apply to nearest: use mode linear or cubic")
    return fields


def _split_axis_modes(axis_modes: Mapping[int, str]) -> tuple[str, tuple[tuple[int, str], ...]]:
    """Split a mode for each axis into the spec's main mode and the axes that have another.

    The main mode is the most demanding: one that overshoots, or else blends, or else has most taps.
    """
    filters = {
        axis: FILTERS[check_choice("mode", mode, MODES)] for axis, mode in axis_modes.items()
    }
    main = max(
        filters.values(), key=lambda each: (each.overshoots, each.is_blending, each.sampling_taps)
    )
    if main.is_blending and FILTERS["label"] in filters.values():
        raise ResampError(f"label mode cannot be mixed with {main.name}: only with nearest")
    return main.name, tuple((axis, each.name) for axis, each in filters.items() if each != main)


def resize_spec(
    *,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    convention: Convention = ONNX,
    axis_modes: Mapping[int, str] | None = None,
    **attributes: Any,
) -> ResizeSpec:
    """Check Resize's inputs and attributes, given by their ONNX names, and build the spec.

    ``axis_modes`` takes the place of ``mode``, with a mode for each axis that may change.
    """
    if axis_modes:
        attributes["mode"], other_modes = _split_axis_modes(axis_modes)
    fields = check_resize_attributes(**attributes)
    if fields["coordinate_transformation_mode"] == "tf_crop_and_resize":
        fields["roi"] = check_list("roi", roi, to_fraction)
    spec = ResizeSpec(
        scales=check_list("scales", scales, to_fraction),
        sizes=check_list("sizes", sizes, check_whole_number),
        convention=convention,
        axis_modes=other_modes if axis_modes else (),
        **fields,
    )
    if spec.scales and spec.sizes:
        raise ResampError("both scales and sizes are given: give only one of them")
    if not spec.scales and not spec.sizes:
        raise ResampError("neither scales nor sizes is given: give one of them")
    if spec.scales and min(spec.scales) <= 0:
        raise ResampError(f"scales must be above 0, but one is {float(min(spec.scales)):g}")
    if spec.sizes and min(spec.sizes) < 0:
        raise ResampError(f"sizes must be above 0, but one is {min(spec.sizes)}")
    if spec.scales and spec.keep_aspect_ratio_policy != "stretch":
        raise ResampError(
            f"keep_aspect_ratio_policy {spec.keep_aspect_ratio_policy} needs sizes, not scales"
        )
    return spec


def sample_spec(
    mode: object = "linear", padding_mode: object = "zeros", align_corners: object = False
) -> SampleSpec:
    """Check GridSample's attributes, and build the spec."""
    return SampleSpec(
        mode=check_choice("mode", mode, SAMPLING_MODES),
        padding_mode=check_choice("padding_mode", padding_mode, PADDING_MODES),
        align_corners=check_flag("align_corners", align_corners),
    )
