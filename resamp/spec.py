"""The operators' attributes, their validation, and the exact rules for lengths and coordinates.

Execution and shape inference share this module. All geometry is in fractions, so no rounding
error can move a length or a nearest index.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resamp.errors import ResampError, warn

MODES = ("nearest", "linear", "cubic", "label")
COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
POLICIES = ("stretch", "not_larger", "not_smaller")
PADDING_MODES = ("zeros", "border", "reflection")

HALF = Fraction(1, 2)
LONGEST_AXIS = 2**63 - 1


@dataclass(frozen=True)
class AxisMap:
    """Where the outputs of one axis fall: output i sits at input position first + i × step."""

    length: int
    out_length: int
    scale: Fraction = Fraction(1)
    first: Fraction = Fraction(0)
    step: Fraction = Fraction(1)
    untouched: bool = False
    span: tuple[Fraction, Fraction] = (Fraction(0), Fraction(1))  # the axis's part of the roi


# An axis's output length, and the scale that enters its coordinates.
Scaled = tuple[int, Fraction]


@dataclass(frozen=True)
class Convention:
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
    # The input index of every output of an axis; the caller clamps it to the axis.
    nearest_indices: Callable[[AxisMap, ResizeSpec], NDArray[np.int64]] | None = None
    # Under tf_crop_and_resize, which outputs of an axis take extrapolation_value.
    outside: Callable[[AxisMap, ResizeSpec], NDArray[np.bool_]] | None = None
    # Integer results are rounded and saturated after each axis, in the order of `pass_order`.
    rounds_between_passes: bool = False
    # With that: between the passes values are only saturated, and are rounded once, at the end.
    passes_keep_fractions: bool = False
    # (height, width, new height, new width) -> whether the height is resized before the width.
    height_first: Callable[[Any, Any, Any, Any], Any] | None = None
    # Applied to the finished weights of linear and cubic. Sums are then taken in float64.
    adjust_weights: Callable[[NDArray[np.float64]], NDArray[np.float64]] | None = None
    # The conventions that replace this one for inputs of some types, by the type's name.
    by_type: tuple[tuple[str, Convention], ...] = ()


@dataclass(frozen=True)
class ResizeSpec:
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
    convention: Convention = Convention()

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def for_type(self, dtype: np.dtype[Any]) -> ResizeSpec:
        """This spec as it applies to an input of the type. No length depends on the type."""
        for name, convention in self.convention.by_type:
            if name == dtype.name:
                return replace(self, convention=convention)
        return self


@dataclass(frozen=True)
class SampleSpec:
    """How points are sampled: GridSample's attributes, and what physical-space warps add.

    With ``in_voxels`` a point is an array index, not a fraction in −1..1. The padding mode
    ``"itk"`` needs that: it is border inside [−0.5, n − 0.5), ``fill`` outside, and its nearest
    rounds halves up.
    """

    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False
    in_voxels: bool = False
    fill: float = 0.0


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    """An attribute's value among those allowed. Letter case is forgiven, with a note."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ResampError(f"unknown {name} {value!r}: use one of {', '.join(allowed)}")
    if value not in allowed:
        warn(f"{name} {value!r} is read as {value.lower()!r}; other runtimes may refuse it")
    return value.lower()


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ResampError(f"{name} is {value!r}: use 0 or 1")
    return bool(value)


def real_number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ResampError(f"{name} must be a number, not {value!r}")


def meant(name: str, value: Any) -> Fraction:
    """A float32 is its exact binary value; any wider float is the simple fraction behind it."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, int | np.integer):
        return Fraction(int(value))
    number = real_number(name, value)
    if not math.isfinite(number):
        raise ResampError(f"{name} must be finite, not {number}")
    exact = Fraction(number)
    if isinstance(value, np.generic) and value.itemsize < 8:
        return exact
    simple = exact.limit_denominator(10**6)
    return simple if float(simple) == number else exact


def whole_number(name: str, value: Any) -> int:
    number = meant(name, value)
    if number.denominator != 1:
        raise ResampError(f"{name} must be whole numbers, not {value}")
    return int(number)


def listed(name: str, values: Any, read: Callable[[str, Any], Any]) -> tuple[Any, ...] | None:
    """A 1-D input as a tuple, or None when it is absent or empty."""
    if values is None:
        return None
    if not isinstance(values, list | tuple | range):
        values = np.asarray(values)
        if values.size == 0:
            return None
        if values.ndim != 1:
            raise ResampError(
                f"{name} must be 1-D, one number for each axis, but has shape {values.shape}"
            )
    if any(np.ndim(value) for value in values):
        raise ResampError(f"{name} must be 1-D, one number for each axis, but is nested")
    return tuple(read(name, value) for value in values) or None


def resize_attributes(
    *,
    mode: Any = "nearest",
    coordinate_transformation_mode: Any = "half_pixel",
    nearest_mode: Any = "round_prefer_floor",
    cubic_coeff_a: Any = -0.75,
    exclude_outside: Any = 0,
    extrapolation_value: Any = 0.0,
    antialias: Any = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: Any = "stretch",
) -> dict[str, Any]:
    """Check what can be checked without roi, scales and sizes; gives ResizeSpec's fields."""
    fields = {
        "mode": choice("mode", mode, MODES),
        "coordinate_transformation_mode": choice(
            "coordinate_transformation_mode", coordinate_transformation_mode, COORDINATE_MODES
        ),
        "nearest_mode": choice("nearest_mode", nearest_mode, NEAREST_MODES),
        "cubic_coeff_a": real_number("cubic_coeff_a", cubic_coeff_a),
        "exclude_outside": flag("exclude_outside", exclude_outside),
        "extrapolation_value": real_number("extrapolation_value", extrapolation_value),
        "antialias": flag("antialias", antialias),
        "axes": listed("axes", axes, whole_number),
        "keep_aspect_ratio_policy": choice(
            "keep_aspect_ratio_policy", keep_aspect_ratio_policy, POLICIES
        ),
    }
    if not math.isfinite(float(cubic_coeff_a)):
        raise ResampError(f"cubic_coeff_a must be finite, not {cubic_coeff_a}")
    if fields["antialias"] and fields["mode"] == "nearest":
        raise ResampError("antialias does not apply to nearest: use mode linear or cubic")
    return fields


def resize_spec(
    *,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    convention: Convention = ResizeSpec.convention,
    **attributes: Any,
) -> ResizeSpec:
    """Check Resize's inputs and attributes, given by their ONNX names."""
    fields = resize_attributes(**attributes)
    if fields["coordinate_transformation_mode"] == "tf_crop_and_resize":
        fields["roi"] = listed("roi", roi, meant)
    spec = ResizeSpec(
        scales=listed("scales", scales, meant),
        sizes=listed("sizes", sizes, whole_number),
        convention=convention,
        **fields,
    )
    if spec.scales and spec.sizes:
        raise ResampError("both scales and sizes are given: give only one of them")
    if not spec.scales and not spec.sizes:
        raise ResampError("neither scales nor sizes is given: give one of them")
    if spec.scales and min(spec.scales) <= 0:
        raise ResampError(f"scales must be above 0, but one is {float(min(spec.scales)):g}")
    if spec.sizes and min(spec.sizes) <= 0:
        raise ResampError(f"sizes must be above 0, but one is {min(spec.sizes)}")
    if spec.scales and spec.keep_aspect_ratio_policy != "stretch":
        raise ResampError(
            f"keep_aspect_ratio_policy {spec.keep_aspect_ratio_policy} needs sizes, not scales"
        )
    return spec


def sample_spec(
    mode: Any = "linear", padding_mode: Any = "zeros", align_corners: Any = False
) -> SampleSpec:
    """Check GridSample's attributes."""
    return SampleSpec(
        mode=choice("mode", mode, MODES),
        padding_mode=choice("padding_mode", padding_mode, PADDING_MODES),
        align_corners=flag("align_corners", align_corners),
    )


def named_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """The listed axes counted from 0, in the order given; all of them when none is listed."""
    if not axes:
        return tuple(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise ResampError(f"axis {axis} is out of range for an input with {rank} axes")
    resolved = tuple(axis % rank for axis in axes)
    if len(set(resolved)) != len(resolved):
        raise ResampError(f"axes {list(axes)} name an axis twice: list each once")
    return resolved


def resized_axes(spec: ResizeSpec, rank: int) -> tuple[int, ...]:
    """The axes that the spec's numbers belong to, after checking that the counts match."""
    axes = named_axes(spec.axes, rank)
    name, numbers = ("scales", spec.scales) if spec.scales else ("sizes", spec.sizes or ())
    if len(numbers) != len(axes):
        raise ResampError(
            f"{name} has {len(numbers)} numbers for {len(axes)} axes: "
            "give one for each axis, or name the axes meant with axes"
        )
    if spec.roi and len(spec.roi) != 2 * len(axes):
        raise ResampError(
            f"roi has {len(spec.roi)} numbers for {len(axes)} axes: give all starts, then all ends"
        )
    return axes


def lengths_and_scales(spec: ResizeSpec, lengths: Sequence[int]) -> list[Scaled]:
    """The one rule for output lengths: (length, coordinate scale) of each resized axis."""
    if spec.scales:
        rule = spec.convention.scaled_length or scaled_length
        result = [rule(n, scale) for n, scale in zip(lengths, spec.scales, strict=True)]
    else:
        if not all(lengths):
            raise ResampError("an axis of length 0 cannot be given a size: there is nothing in it")
        sizes, policy = spec.sizes or (), spec.keep_aspect_ratio_policy
        if policy == "stretch":
            result = [(m, Fraction(m, n)) for m, n in zip(sizes, lengths, strict=True)]
        else:
            result = (spec.convention.fitted_lengths or fitted_lengths)(lengths, sizes, policy)
    if any(length > LONGEST_AXIS for length, _ in result):
        raise ResampError("an output length overflows int64: use a smaller scale or size")
    return result


def scaled_length(length: int, scale: Fraction) -> Scaled:
    return math.floor(length * scale), scale


def fitted_lengths(lengths: Sequence[int], sizes: Sequence[int], policy: str) -> list[Scaled]:
    pick = min if policy == "not_larger" else max
    ratio = pick(Fraction(m, n) for m, n in zip(sizes, lengths, strict=True))
    return [(math.floor(n * ratio + HALF), ratio) for n in lengths]


def axis_maps(spec: ResizeSpec, shape: Sequence[int]) -> tuple[AxisMap, ...]:
    """The coordinate map of every axis of an input of this shape."""
    axes = resized_axes(spec, len(shape))
    roi = spec.roi or (Fraction(0),) * len(axes) + (Fraction(1),) * len(axes)
    maps = [AxisMap(n, n, untouched=True) for n in shape]
    geometry = lengths_and_scales(spec, [shape[axis] for axis in axes])
    for k, (axis, (out_length, scale)) in enumerate(zip(axes, geometry, strict=True)):
        span = (roi[k], roi[k + len(axes)])
        if scale != 1 or span != (0, 1):
            line = _line(spec.coordinate_transformation_mode, shape[axis], out_length, scale, span)
            maps[axis] = AxisMap(shape[axis], out_length, scale, *line, span=span)
    adjust = spec.convention.adjust_maps
    return tuple(adjust(maps, spec) if adjust else maps)


def pass_order(spec: ResizeSpec, maps: Sequence[AxisMap]) -> tuple[int, ...]:
    """The axes that change, in the order of a convention that rounds between passes."""
    order = [axis for axis in reversed(range(len(maps))) if not maps[axis].untouched]
    if len(order) >= 2 and spec.convention.height_first:
        x, y = maps[order[0]], maps[order[1]]
        if spec.convention.height_first(y.length, x.length, y.out_length, x.out_length):
            order[:2] = order[1], order[0]
    return tuple(order)


def output_shape(spec: ResizeSpec, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis.out_length for axis in axis_maps(spec, shape))


def _line(
    coordinate_mode: str, n: int, m: int, scale: Fraction, span: tuple[Fraction, Fraction]
) -> tuple[Fraction, Fraction]:
    """Every coordinate mode is a line: the first of m positions among n inputs, and the step."""
    step = 1 / scale
    start, end = span
    match coordinate_mode:
        case "align_corners" | "pytorch_half_pixel" if m <= 1:
            return Fraction(0), step
        case "half_pixel" | "pytorch_half_pixel":
            return (step - 1) / 2, step
        case "half_pixel_symmetric":
            return (n - 1 - (m - 1) * step) / 2, step
        case "asymmetric":
            return Fraction(0), step
        case "tf_half_pixel_for_nn":
            return step / 2, step
        case "align_corners":
            return Fraction(0), Fraction(n - 1, m - 1)
        case _ if m <= 1:
            return (start + end) * (n - 1) / 2, step
        case _:
            return start * (n - 1), (end - start) * (n - 1) / (m - 1)
