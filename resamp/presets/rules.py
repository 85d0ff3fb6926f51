"""The building blocks of a preset: formulas for lengths and indices, and a library's calls.

A library's lengths and nearest indices are formulas in NumPy ufuncs and ``astype``, which never
branch on a length. The same formula then runs on arrays here and on a graph's values in
``resamp.graph.export``, so an exported model cannot drift from its preset.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resamp.core.coordinates import limiting_side, untouched_map
from resamp.core.filters import ONNX_MODES
from resamp.core.spec import AxisMap, Convention, LengthAndScale, ResizeSpec

# A NumPy array or scalar, or a value in a graph under construction.
Numbers = Any
# A numerator and a denominator, both int64.
Ratio = tuple[Numbers, Numbers]

_INT64_LIMIT = 2**63  # the first length that int64 cannot hold
# A length times a size of this much or more could overflow the int64 of a preset's formula.
MAX_FORMULA_PRODUCT = 2**61


@dataclass(frozen=True)
class FormulaAxis:
    """One axis as a formula sees it. The index and lengths are int64; scale and step float64."""

    index: Numbers  # of every output
    length: Numbers
    out_length: Numbers
    scale: Numbers
    step: Numbers  # the scale's reciprocal
    span: tuple[Fraction, Fraction]  # the axis's part of the roi

    @staticmethod
    def from_map(axis: AxisMap) -> FormulaAxis:
        return FormulaAxis(
            np.arange(axis.out_length, dtype=np.int64),
            np.int64(axis.length),
            np.int64(axis.out_length),
            np.float64(axis.scale),
            np.reciprocal(np.float64(axis.scale)),
            axis.span,
        )


@dataclass(frozen=True)
class LengthRule:
    """A library's output length for a given scale: ``formula(int64 length, float64 scale)``.

    ``keeps_scale`` is False for a library that takes only sizes. Its coordinates then use out/in in
    place of the given scale.
    """

    formula: Callable[[Numbers, np.float64], Numbers]
    keeps_scale: bool = True

    def __call__(self, length: int, scale: Fraction) -> LengthAndScale:
        if max(length, 1) * scale >= _INT64_LIMIT:
            return int(length * scale), scale  # the caller refuses it
        out_length = int(self.formula(np.int64(length), np.float64(scale)))
        if self.keeps_scale or not out_length:
            return out_length, scale
        return out_length, Fraction(out_length, length)


# An output length, from an input length and a ratio.
LengthFormula = Callable[[Numbers, Ratio], Numbers]
# The output lengths of a fit, and the ratio that they were made with.
FitResult = tuple[list[Numbers], Ratio]


def cap_ratio(
    formula: LengthFormula, lengths: Sequence[Numbers], ratio: Ratio, max_side: Numbers
) -> FitResult:
    """Scale the lengths by the ratio, or by a lower one so that none exceeds ``max_side``."""
    longest = functools.reduce(np.maximum, lengths)
    is_capped = ratio[0] * longest > max_side * ratio[1]
    ratio = np.where(is_capped, max_side, ratio[0]), np.where(is_capped, longest, ratio[1])
    return [formula(n, ratio) for n in lengths], ratio


@dataclass(frozen=True)
class FitRule:
    """A library's output lengths when it fits a box and keeps the aspect ratio.

    Each is ``formula(length, (size, binding_length))``. That ratio is the box's size over the
    input's length along the binding axis, which is the one that decides the scale.
    """

    formula: LengthFormula
    keeps_scale: bool = True
    # How the library limits the longest side to ``max_side``.
    cap: Callable[[LengthFormula, Sequence[Numbers], Ratio, Numbers], FitResult] = cap_ratio
    max_side: int | None = None
    shrinks_only: bool = False

    def __call__(
        self, lengths: Sequence[int], sizes: Sequence[int], policy: str
    ) -> list[LengthAndScale]:
        """Compute each output length, with the scale that enters its coordinates."""
        fitted, ratio = self.sizes(lengths, sizes, policy)
        return [
            (m, Fraction(*ratio) if self.keeps_scale or not m else Fraction(m, n))
            for m, n in zip(fitted, lengths, strict=True)
        ]

    def sizes(
        self, lengths: Sequence[int], box: Sequence[int], policy: str
    ) -> tuple[list[int], tuple[int, int]]:
        """Compute the output lengths, and the ratio that they were made with."""
        size, binding_length = limiting_side(lengths, box, policy)
        if self.shrinks_only:
            size = min(size, binding_length)
        if max(lengths) * max(size, self.max_side or 0) >= MAX_FORMULA_PRODUCT:
            return [onnx_fitted_length(n, (size, binding_length)) for n in lengths], (
                size,
                binding_length,
            )
        fitted, ratio = self._within_max_side(
            [np.int64(n) for n in lengths], (np.int64(size), np.int64(binding_length))
        )
        return [int(m) for m in fitted], (int(ratio[0]), int(ratio[1]))

    def fit(self, lengths: Sequence[Numbers], ratio: Ratio) -> FitResult:
        """Compute the output lengths as values in a graph, given the binding axis's ratio."""
        size, binding_length = ratio
        size = np.minimum(size, binding_length) if self.shrinks_only else size
        return self._within_max_side(lengths, (size, binding_length))

    def _within_max_side(self, lengths: Sequence[Numbers], ratio: Ratio) -> FitResult:
        if self.max_side is None:
            return [self.formula(n, ratio) for n in lengths], ratio
        return self.cap(self.formula, lengths, ratio, np.int64(self.max_side))


@dataclass(frozen=True)
class NearestRule:
    """A library's nearest input index of each output, before clamping: ``formula(axis, spec)``."""

    formula: Callable[[FormulaAxis, ResizeSpec], Numbers]

    def __call__(self, axis: AxisMap, spec: ResizeSpec) -> NDArray[np.int64]:
        return np.asarray(self.formula(FormulaAxis.from_map(axis), spec)).astype(np.int64)


@dataclass(frozen=True)
class LibraryCall:
    """One way to call a library's resize, and the ONNX attributes that say the same.

    ``convention`` replaces the library's for just this call. For example, a nearest mode has its
    own arithmetic, which decides its floating-point ties.
    """

    text: str
    attributes: Mapping[str, Any]
    convention: Convention | None = None

    def value(self, attribute: str) -> Any:
        """The call's value of an attribute, or ONNX's default if it sets none."""
        return self.attributes.get(attribute, ResizeSpec._field_defaults[attribute])


def onnx_fitted_length(length: Numbers, ratio: Ratio) -> Numbers:
    """Scale a length by ONNX's rule: exactly length × ratio, with halves rounded up."""
    return (2 * length * ratio[0] + ratio[1]) // (2 * ratio[1])


def half_rounded_down(difference: Numbers) -> Numbers:
    return difference // 2


@dataclass(frozen=True)
class Preset:
    """A library's conventions for its resize, and for the steps around it.

    The first call of each mode is that mode's default. A flag that selects a later call brings that
    call's other attributes with it: torch's antialias changes the cubic coefficient too.
    """

    convention: Convention
    calls: Sequence[LibraryCall]
    # How a call is written for a volume; None if the library cannot make it in three dimensions.
    volume_call: Callable[[LibraryCall], str | None] = lambda call: None
    # The mode when none is given, for a library that has one of its own.
    mode: str | None = None
    # Computes the side that a size such as ``640x`` leaves open, from its length and the ratio.
    open_side: Callable[[Numbers, Ratio], Numbers] = onnx_fitted_length
    # The output length from (length, old spacing, new spacing), if it keeps the field of view.
    spaced_length: Callable[[int, float, float], int] | None = None
    # How much of the difference between a length and an extent is cropped, or padded, at the start.
    crop_before: Callable[[Numbers], Numbers] = half_rounded_down
    pad_before: Callable[[Numbers], Numbers] = half_rounded_down
    # The value that it pads with, on a scale of 0 to 255.
    fill: float | None = None
    # For a library of pictures: what its loader does with alpha, "drop" or "over white". It takes
    # CMYK by the plain formula, and all unsigned values as 0..1.
    alpha_on_load: str | None = None
    # Whether the resize is rounded to the input's type before it is normalised.
    rounds_before_normalising: bool = False
    # Whether 8-bit colour is multiplied by alpha, in 8 bits. Otherwise alpha is plain data.
    premultiplies: bool = False

    def centred_start(self, length: Numbers, extent: Numbers) -> Numbers:
        """The input index at which a centred extent begins. A negative one means padding."""
        excess = length - extent
        cropped, padded = (abs(excess) + excess) // 2, (abs(excess) - excess) // 2
        return self.crop_before(cropped) - self.pad_before(padded)


def same_for_volumes(call: LibraryCall) -> str:
    """The ``volume_call`` of a library whose calls are written alike for pictures and volumes."""
    return call.text


ONNX = Preset(
    Convention(),
    [LibraryCall(f'Resize(mode="{mode}")', {"mode": mode}) for mode in ONNX_MODES],
    same_for_volumes,
)

# The attributes of calls that several libraries share.
CORNER_NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}
CENTRE_NEAREST = {"mode": "nearest", "nearest_mode": "round_prefer_ceil"}
ANTIALIASED_LINEAR = {"mode": "linear", "antialias": True, "exclude_outside": True}
ANTIALIASED_CUBIC = {**ANTIALIASED_LINEAR, "mode": "cubic", "cubic_coeff_a": -0.5}


def rounded_length(length: Numbers, scale: np.float64) -> Numbers:
    """Scale a length in float64, and round it to the nearest, with halves to even."""
    return np.rint(length.astype(np.float64) * scale)


# For a library with no aspect policy: its caller works out the sizes, and passes those.
FITTED_AS_SIZES = FitRule(onnx_fitted_length, keeps_scale=False)


# The coordinate modes in which a library's ``adjust_maps`` changes nothing when sizes are given.
PLAIN_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric")


def copy_when_shape_is_kept(maps: Sequence[AxisMap], spec: ResizeSpec) -> Sequence[AxisMap]:
    """Leave every axis untouched if no length changes, whatever the scales are.

    A length of 4 at a scale of 1.1 stays 4, and some libraries then only copy.
    """
    if all(axis.out_length == axis.length for axis in maps):
        return [untouched_map(axis.length) for axis in maps]
    return maps


def running_sum_indices(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """Nearest indices from pixel centres that are summed step by step, with the rounding errors."""
    step = axis.length.astype(np.float64) / axis.out_length.astype(np.float64)
    return np.floor(np.cumsum(np.where(axis.index > 0, step, step / 2)))
