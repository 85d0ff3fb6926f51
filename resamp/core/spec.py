"""The attributes of Resize and GridSample, checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resamp.core.arguments import choice, flag, listed, whole_number
from resamp.core.choices import COORDINATE_MODES, NEAREST_MODES, PADDING_MODES, POLICIES
from resamp.core.dtypes import DType, real_for
from resamp.core.errors import ResampError
from resamp.core.filters import FILTERS, MODES, SAMPLING_MODES, Filter
from resamp.core.fractions import real_number, to_fraction

WHOLE_SPAN = (Fraction(0), Fraction(1))


class AxisMap(NamedTuple):
    """Where the outputs of one axis fall: output i sits at input position first + i × step.

    It holds whole numbers in lowest terms, since making fractions takes longer than a small job.
    """

    length: int
    out_length: int
    ratio: tuple[int, int] = (1, 1)  # the scale
    line: tuple[int, int, int] = (0, 1, 1)  # first, step, and their denominator
    untouched: bool = False
    span: tuple[Fraction, Fraction] = WHOLE_SPAN  # the axis's part of the roi
    mode: str | None = None  # where it is not the spec's

    @property
    def scale(self) -> Fraction:
        return Fraction(*self.ratio)

    @property
    def first(self) -> Fraction:
        return Fraction(self.line[0], self.line[2])

    @property
    def step(self) -> Fraction:
        return Fraction(self.line[1], self.line[2])


def line_of(first: Fraction, step: Fraction) -> tuple[int, int, int]:
    denominator = math.lcm(first.denominator, step.denominator)
    return int(first * denominator), int(step * denominator), denominator


class WeightRounding(NamedTuple):
    """Weights become multiples of a unit (unless 0), halves away from zero; then are lifted."""

    unit: float
    gain: float

    def __call__(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.unit:
            weights = np.sign(weights) * np.floor(np.abs(weights) / self.unit + 0.5) * self.unit
        return weights * self.gain


# An axis's output length, and the scale that enters its coordinates.
Scaled = tuple[int, Fraction]


class Convention(NamedTuple):
    """Where another library departs from ONNX in ways that no attribute expresses.

    The functions must be importable by name: plans are hashed, and pickled for a cluster.
    """

    name: str = "onnx"
    # From an input length and a given scale.
    scaled_length: Callable[[int, Fraction], Scaled] | None = None
    # From the input lengths, the sizes and a keep_aspect_ratio_policy other than stretch.
    fitted_lengths: Callable[[Sequence[int], Sequence[int], str], list[Scaled]] | None = None
    # The last word on the coordinate maps, such as leaving an axis alone.
    adjust_maps: Callable[[Sequence[AxisMap], ResizeSpec], Sequence[AxisMap]] | None = None
    # The coordinate modes in which that changes nothing when sizes are given.
    plain_modes: tuple[str, ...] = ()
    # The input index of every output of an axis; the caller clamps it to the axis.
    nearest_indices: Callable[[AxisMap, ResizeSpec], NDArray[np.int64]] | None = None
    # 32 or 64 where those are floor(i × (1 / scale)) in floats of so many bits.
    nearest_product_bits: int = 0
    # Under tf_crop_and_resize, which outputs of an axis take extrapolation_value.
    outside: Callable[[AxisMap, ResizeSpec], NDArray[np.bool_]] | None = None
    # Integer results are rounded and saturated after each axis, in the order of `pass_order`.
    rounds_between_passes: bool = False
    # With that: between the passes values are only saturated, and are rounded once, at the end.
    passes_keep_fractions: bool = False
    # (height, width, new height, new width) -> whether the height is resized before the width.
    height_first: Callable[[Any, Any, Any, Any], Any] | None = None
    # Applied to the finished weights of linear and cubic. Sums are then taken in float64.
    adjust_weights: WeightRounding | None = None
    # Results stay within the range of the input, for each index of the axes that are not filtered.
    clamps: bool = False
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
    # The axes that have another mode. If any mixes or overshoots, ``mode`` does too.
    axis_modes: tuple[tuple[int, str], ...] = ()
    sums_in_float32: bool = False
    # Whether labels vote with their overlap with the output pixel, and not with linear weights.
    votes_by_area: bool = False
    # Whether a side that an aspect policy would make 0 long is 1 long. In ONNX it is not.
    keeps_a_pixel: bool = False
    # In label mode, the no-data value, which wins only with over half of the weight.
    missing_label: float | None = None

    @property
    def filter(self) -> Filter:
        chosen = FILTERS[self.mode]
        return chosen._replace(overlaps=True) if self.votes_by_area else chosen

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def for_type(self, dtype: DType, *others: DType) -> ResizeSpec:
        """This spec as it applies to an input of the type, and its output. No length changes."""
        convention = dict(self.convention.by_type).get(dtype.name, self.convention)
        modes = self.mode, *(mode for _, mode in self.axis_modes)
        can_truncate = any(FILTERS[mode].single_support for mode in modes)
        in_float32 = can_truncate and real_for(dtype, *others) == "float32"
        if convention is self.convention and in_float32 == self.sums_in_float32:
            return self
        return self._replace(convention=convention, sums_in_float32=in_float32)


class SampleSpec(NamedTuple):
    """How points are sampled: GridSample's attributes, and what physical-space warps add.

    With ``in_voxels`` a point is an array index, not a fraction in −1..1. The padding mode
    ``"itk"`` needs that: it is border inside [−0.5, n − 0.5), ``fill`` outside, and its nearest
    rounds halves up. The modes ``"zeros"`` and ``"fill"`` both hold ``fill``, but only the second
    gives it to a point that has no location. ``missing_label`` is as in ``ResizeSpec``.

    A fill of several numbers has one for each step along the array's last axis.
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


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": partial(choice, allowed=MODES),
    "coordinate_transformation_mode": partial(choice, allowed=COORDINATE_MODES),
    "nearest_mode": partial(choice, allowed=NEAREST_MODES),
    "cubic_coeff_a": real_number,
    "exclude_outside": flag,
    "extrapolation_value": real_number,
    "antialias": flag,
    "axes": partial(listed, check_item=whole_number),
    "keep_aspect_ratio_policy": partial(choice, allowed=POLICIES),
}


def resize_attributes(**given: Any) -> dict[str, Any]:
    """Check what can be checked without roi, scales and sizes; gives ResizeSpec's fields."""
    fields = {name: ResizeSpec._field_defaults[name] for name in _CHECKS}
    fields |= {name: _CHECKS[name](name, value) for name, value in given.items()}
    if not math.isfinite(fields["cubic_coeff_a"]):
        raise ResampError(f"cubic_coeff_a must be finite, not {fields['cubic_coeff_a']}")
    if fields["antialias"] and fields["mode"] == "nearest":
        raise ResampError("antialias does not apply to nearest: use mode linear or cubic")
    return fields


def _split_axis_modes(axis_modes: Mapping[int, str]) -> tuple[str, tuple[tuple[int, str], ...]]:
    filters = {axis: FILTERS[choice("mode", mode, MODES)] for axis, mode in axis_modes.items()}
    main = max(filters.values(), key=lambda each: (each.overshoots, each.mixes, each.window))
    if main.mixes and FILTERS["label"] in filters.values():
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
    """Check Resize's inputs and attributes, given by their ONNX names.

    ``axis_modes`` takes the place of ``mode``, with one for each axis that may change.
    """
    if axis_modes:
        attributes["mode"], other_modes = _split_axis_modes(axis_modes)
    fields = resize_attributes(**attributes)
    if fields["coordinate_transformation_mode"] == "tf_crop_and_resize":
        fields["roi"] = listed("roi", roi, to_fraction)
    spec = ResizeSpec(
        scales=listed("scales", scales, to_fraction),
        sizes=listed("sizes", sizes, whole_number),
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
    """Check GridSample's attributes."""
    return SampleSpec(
        mode=choice("mode", mode, SAMPLING_MODES),
        padding_mode=choice("padding_mode", padding_mode, PADDING_MODES),
        align_corners=flag("align_corners", align_corners),
    )
