"""The rules of ``resamp.core.spec`` for lengths and coordinates, on lengths known only at run time.

Everything is in int64, so a runtime's floats cannot move a length or a nearest index.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from resamp.core.coordinates import axis_maps, resized_axes
from resamp.core.framing import RoundedLength
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.presets.rules import FitRule, LengthRule, Numbers, Ratio, onnx_fitted_length

# With numerators and denominators up to this, positions on axes of millions fit in int64.
MAX_FRACTION_TERM = 2**20


@dataclass(frozen=True)
class AxisGeometry:
    """The lengths and the scale of one resized axis, as int64 in NumPy or in the graph."""

    axis: int
    length: Numbers
    out_length: Numbers
    # The scale that enters the coordinates, as a numerator and a denominator.
    ratio: Ratio
    # The axis's part of the roi.
    span: tuple[Fraction, Fraction]
    # Whether that scale is out_length / length.
    is_sized: bool

    @property
    def scale(self) -> Numbers:
        return self.ratio[0].astype(np.float64) / self.ratio[1].astype(np.float64)

    def positions(self, i: Numbers, coordinate_mode: str) -> Ratio:
        """Return where outputs i fall in the input, as numerators over one denominator."""
        # n samples become m, at the scale p / q.
        n, m, (p, q) = self.length, self.out_length, self.ratio
        gaps = np.maximum(m - 1, 1)
        match coordinate_mode:
            case "half_pixel":
                return (2 * i + 1) * q - p, 2 * p
            case "pytorch_half_pixel":
                return ((2 * i + 1) * q - p) * np.minimum(m - 1, 1), 2 * p
            case "half_pixel_symmetric":
                return (n - 1) * p + (2 * i + 1 - m) * q, 2 * p
            case "asymmetric":
                return i * q, p
            case "tf_half_pixel_for_nn":  # an axis of scale 1 is not shifted
                return (2 * i + np.minimum(np.abs(p - q), 1)) * q, 2 * p
            case "align_corners":
                return i * (n - 1), gaps
            case _:  # tf_crop_and_resize
                unit = math.lcm(*(edge.denominator for edge in self.span))
                start, end = (int(edge * unit) for edge in self.span)
                # The one output of an axis of length 1 lies half a gap in.
                half_gaps = 2 * i + 1 - np.minimum(m - 1, 1)
                return (n - 1) * (2 * start * gaps + half_gaps * (end - start)), 2 * unit * gaps


def axis_geometries(
    spec: ResizeSpec, lengths: Sequence[Numbers], axes: Sequence[int], sizes: Sequence[Numbers] = ()
) -> list[AxisGeometry]:
    """Work out the geometry of each resized axis that is in ``axes``, in ascending order.

    ``lengths`` is the whole input shape. ``sizes``, if given, replace the spec's.
    """
    sizes = sizes or [np.int64(size) for size in spec.sizes or ()]
    listed = resized_axes(spec, len(lengths))
    roi = spec.roi or (Fraction(0),) * len(listed) + (Fraction(1),) * len(listed)
    fit = _fit_ratio(spec, sizes, [lengths[axis] for axis in listed])
    policy = spec.convention.fitted_lengths or FitRule(onnx_fitted_length)
    assert isinstance(policy, FitRule)
    fitted, fit = policy.fit([lengths[axis] for axis in listed], fit) if fit else ([], None)
    geometries = []
    for k, axis in enumerate(listed):
        n = lengths[axis]
        ratio: Ratio
        if spec.scales:
            scale = spec.scales[k]
            ratio = (np.int64(scale.numerator), np.int64(scale.denominator))
            m, keeps_scale = n * ratio[0] // ratio[1], True
            if isinstance(rule := spec.convention.scaled_length, LengthRule):
                m, keeps_scale = rule.formula(n, np.float64(scale)), rule.keeps_scale
            elif isinstance(rule, RoundedLength):
                p, q = ratio
                rounding_offset = {"floor": 0, "nearest": q // 2, "ceil": q - 1}[rule.rounding]
                m, keeps_scale = (n * p + rounding_offset) // q, rule.keeps_scale
        elif fit:
            m, ratio, keeps_scale = fitted[k].astype(np.int64), fit, policy.keeps_scale
            if spec.avoids_empty_axes:
                ratio = np.where(m < 1, np.int64(1), fit[0]), np.where(m < 1, n, fit[1])
                m = np.maximum(m, 1)
        else:
            m, keeps_scale = sizes[k], False
        m = m.astype(np.int64)
        span = (roi[k], roi[k + len(listed)])
        geometries.append(
            AxisGeometry(axis, n, m, ratio if keeps_scale else (m, n), span, not keeps_scale)
        )
    return sorted(
        (each for each in geometries if each.axis in axes), key=lambda geometry: geometry.axis
    )


def _fit_ratio(
    spec: ResizeSpec, sizes: Sequence[Numbers], lengths: Sequence[Numbers]
) -> Ratio | None:
    """Return the size and the length of the axis that decides the scale of an aspect policy.

    Return None if the spec has no such policy, or no sizes.
    """
    if spec.keep_aspect_ratio_policy == "stretch" or not sizes:
        return None
    pairs: list[Ratio] = list(zip(sizes, lengths, strict=True))
    (p, q), *others = pairs
    for m, n in others:
        binds = m * q < p * n if spec.keep_aspect_ratio_policy == "not_larger" else m * q > p * n
        p, q = np.where(binds, m, p), np.where(binds, n, q)
    return p, q


def formulas_match(spec: ResizeSpec, shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether ``axis_geometries`` gives the same coordinates as the kernels use on this shape.

    It does not where a preset makes its own adjustments, or a scale or roi is no simple fraction.
    """
    numbers = (*(spec.scales or ()), *(spec.roi or ()))
    if any(
        max(abs(number.numerator), number.denominator) > MAX_FRACTION_TERM for number in numbers
    ):
        return False
    maps = axis_maps(spec, shape)
    return all(
        _matches_axis_map(geometry, maps[geometry.axis], spec)
        for geometry in axis_geometries(spec, [np.int64(n) for n in shape], axes)
    )


def _matches_axis_map(geometry: AxisGeometry, axis: AxisMap, spec: ResizeSpec) -> bool:
    """Whether the two have the same scale, and the same first and last positions."""
    ends = np.array([0, axis.out_length - 1])
    numerators, denominator = geometry.positions(ends, spec.coordinate_transformation_mode)
    return Fraction(*map(int, geometry.ratio)) == axis.scale and all(
        Fraction(int(numerator), int(denominator)) == axis.first + int(i) * axis.step
        for i, numerator in zip(ends, numerators, strict=True)
    )
