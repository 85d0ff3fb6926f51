"""The exact rules for a resize's output lengths, and for each output's position in the input.

Execution and shape inference share them. All geometry is in whole numbers, so no rounding error can
move a length or a nearest index. In the formulas, n is an input length, m is an output length and
p/q is the scale.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from resamp.core.errors import ResampError
from resamp.core.spec import FULL_ROI, AxisMap, LengthAndScale, ResizeSpec, to_integer_line

# ONNX holds lengths as int64.
LONGEST_AXIS = 2**63 - 1


def normalise_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Check a list of axes and make negative ones count from 0. An empty list means all axes."""
    if not axes:
        return tuple(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise ResampError(f"axis {axis} is out of range for an input with {rank} axes")
    resolved = tuple(axis % rank for axis in axes)
    if len(set(resolved)) != len(resolved):
        raise ResampError(f"axes {list(axes)} name an axis twice: list each once")
    return resolved


_cached_axes = functools.lru_cache(64)(normalise_axes)


def resized_axes(spec: ResizeSpec, rank: int) -> tuple[int, ...]:
    """Return the axes that the spec resizes. Refuse scales, sizes or a roi of the wrong count."""
    axes = _cached_axes(spec.axes, rank)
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


def lengths_and_scales(
    spec: ResizeSpec, lengths: Sequence[int], sizes: Sequence[int] | None = None
) -> list[LengthAndScale]:
    """Compute the output length and the coordinate scale of each resized axis.

    This is the project's one rule for output lengths. ``sizes``, if given, replace the spec's.
    """
    if spec.scales:
        rule = spec.convention.scaled_length or scaled_length
        result = [rule(n, scale) for n, scale in zip(lengths, spec.scales, strict=True)]
    else:
        result = _lengths_for_sizes(spec, lengths, sizes or spec.sizes or ())
    if any(length > LONGEST_AXIS for length, _ in result):
        raise ResampError("an output length overflows int64: use a smaller scale or size")
    return result


def _lengths_for_sizes(
    spec: ResizeSpec, lengths: Sequence[int], sizes: Sequence[int]
) -> list[LengthAndScale]:
    """Compute lengths and scales from requested sizes, under the spec's aspect ratio policy.

    Only an axis that is empty already, as a batch of no items is, may have the size 0.
    """
    policy = spec.keep_aspect_ratio_policy
    pairs = list(zip(sizes, lengths, strict=True))
    if any(n and not m for m, n in pairs):
        raise ResampError("sizes must be above 0, but one is 0")
    if any(not n and (m or policy != "stretch") for m, n in pairs):
        raise ResampError("an axis of length 0 cannot be given a size: there is nothing in it")
    if policy == "stretch":
        return [(m, Fraction(m, n) if n else Fraction(1)) for m, n in pairs]
    fitted = (spec.convention.fitted_lengths or fitted_lengths)(lengths, sizes, policy)
    return [
        (1, Fraction(1, n)) if spec.avoids_empty_axes and not m else (m, scale)
        for (m, scale), n in zip(fitted, lengths, strict=True)
    ]


def scaled_length(length: int, scale: Fraction) -> LengthAndScale:
    """Apply ONNX's rule for a scale: the length is rounded down, and the scale stays as given."""
    return math.floor(length * scale), scale


def fitted_lengths(
    lengths: Sequence[int], sizes: Sequence[int], policy: str
) -> list[LengthAndScale]:
    """Apply ONNX's rule for keeping the aspect ratio: one scale for all, and halves round up."""
    size, side_length = limiting_side(lengths, sizes, policy)
    ratio = Fraction(size, side_length)
    return [((2 * n * size + side_length) // (2 * side_length), ratio) for n in lengths]


def limiting_side(lengths: Sequence[int], box: Sequence[int], policy: str) -> tuple[int, int]:
    """Find the side of the box that sets the scale when the aspect ratio is kept.

    Return that side's size and the input's length along it. It has the least ratio under
    "not_larger", and otherwise the greatest.
    """
    size, side_length = box[0], lengths[0]
    sign = 1 if policy == "not_larger" else -1
    for m, n in zip(box, lengths, strict=True):
        if sign * m * side_length < sign * size * n:
            size, side_length = m, n
    return size, side_length


def axis_maps(
    spec: ResizeSpec, shape: Sequence[int], sizes: Sequence[int] | None = None
) -> tuple[AxisMap, ...]:
    """Compute the coordinate map of every axis of an input. ``sizes`` replace the spec's."""
    axes, mode = resized_axes(spec, len(shape)), spec.coordinate_transformation_mode
    sizes, ratios = sizes or spec.sizes, None
    is_stretch = spec.keep_aspect_ratio_policy == "stretch" and 0 not in shape
    # Plain, valid sizes skip this general rule, since making fractions is slow.
    if not (sizes and is_stretch and max(sizes) <= LONGEST_AXIS and 0 not in sizes):
        scaled = lengths_and_scales(spec, [shape[k] for k in axes], sizes)
        sizes, ratios = zip(*scaled, strict=True)
    maps: list[Any] = [None] * len(shape)
    for k, axis in enumerate(axes):
        n, m = shape[axis], sizes[k]
        if ratios:
            p, q = ratios[k].as_integer_ratio()
        else:
            divisor = math.gcd(m, n)
            p, q = m // divisor, n // divisor
        span = (spec.roi[k], spec.roi[k + len(axes)]) if spec.roi else FULL_ROI
        if p != q or (spec.roi and span != FULL_ROI):
            first, step, denominator = _coordinate_line(mode, n, m, p, q, span)
            divisor = math.gcd(first, step, denominator)
            maps[axis] = AxisMap(
                n,
                m,
                (p, q),
                (first // divisor, step // divisor, denominator // divisor),
                False,
                span,
            )
    if len(axes) < len(shape) or None in maps:
        maps = [found or untouched_map(n) for found, n in zip(maps, shape, strict=True)]
    for axis, axis_mode in spec.axis_modes:
        maps[axis] = maps[axis] if maps[axis].untouched else maps[axis]._replace(mode=axis_mode)
    adjust = spec.convention.adjust_maps
    return tuple(adjust(maps, spec) if adjust else maps)


@functools.lru_cache(256)
def untouched_map(length: int) -> AxisMap:
    """Return the identity map, for an axis that is not resized."""
    return AxisMap(length, length, untouched=True)


def pass_order(spec: ResizeSpec, maps: Sequence[AxisMap]) -> tuple[int, ...]:
    """Return the resized axes in the order of their passes, for conventions that round between.

    The last axis comes first, unless the convention's ``height_first`` swaps the first two passes.
    """
    order = [axis for axis in reversed(range(len(maps))) if not maps[axis].untouched]
    if len(order) >= 2 and spec.convention.height_first:
        x, y = maps[order[0]], maps[order[1]]
        if spec.convention.height_first(y.length, x.length, y.out_length, x.out_length):
            order[:2] = order[1], order[0]
    return tuple(order)


def output_shape(spec: ResizeSpec, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis.out_length for axis in axis_maps(spec, shape))


def _coordinate_line(
    coordinate_mode: str, n: int, m: int, p: int, q: int, span: tuple[Fraction, Fraction]
) -> tuple[int, int, int]:
    """Express a coordinate mode as a linear map, and return (first, step, denominator).

    Output i of m lies at (first + i × step) / denominator among n inputs, at the scale p/q.
    ``span`` is the axis's roi, which only tf_crop_and_resize uses.
    """
    match coordinate_mode:
        case "align_corners" | "pytorch_half_pixel" if m <= 1:
            return 0, q, p
        case "half_pixel" | "pytorch_half_pixel":
            return q - p, 2 * q, 2 * p
        case "asymmetric":
            return 0, q, p
        case "half_pixel_symmetric":
            return (n - 1) * p - (m - 1) * q, 2 * q, 2 * p
        case "tf_half_pixel_for_nn":
            return q, 2 * q, 2 * p
        case "align_corners":
            return 0, n - 1, m - 1
        case _ if m <= 1:
            return to_integer_line((span[0] + span[1]) * (n - 1) / 2, Fraction(q, p))
        case _:
            (a, b), (c, d) = span[0].as_integer_ratio(), span[1].as_integer_ratio()
            return a * d * (n - 1) * (m - 1), (c * b - a * d) * (n - 1), b * d * (m - 1)


def line_for_size(coordinate_mode: str, n: int, m: int) -> tuple[int, int, int]:
    """Return (first, step, denominator) for resizing n to a size m above 1, with no crop.

    Each of the three numbers is linear in n and m.
    """
    return _coordinate_line(coordinate_mode, n, m, m, n, FULL_ROI)
