"""Translates `size`, `shape`, `scale`, `bin` and `spacing` into Resize's sizes or scales."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster, world_unit
from resamp.core.units import METRES_PER_UNIT
from resamp.options.numbers import Distance
from resamp.options.sides import ISOTROPIC, AxisValues
from resamp.presets.resolve import preset
from resamp.presets.rules import MAX_FORMULA_PRODUCT
from resamp.steps.axes import is_single_slice, spatial_axes, values_by_axis, values_by_letter

# Headers hold float32, so a length that should be a whole number can be slightly off.
WHOLE_LENGTH_TOLERANCE = {"abs_tol": 1e-4, "rel_tol": 1e-6}
FLOAT32_EPSILON = 2.0**-23
# The largest denominator of the simple fraction that a ratio of spacings is taken to mean.
_MAX_SCALE_DENOMINATOR = 10**6
# A slice's thickness within this relative error of the requested spacing needs no warning.
_THICKNESS_TOLERANCE = 1e-4


class SizeTarget(NamedTuple):
    """The requested size of a resize's output, as the user gave it."""

    # The option that says so: size, shape, scale, bin or spacing.
    option: str
    sides: AxisValues[Any] | str


class AxisTargets(NamedTuple):
    """A ``SizeTarget`` matched to an image's axes, as Resize's sizes or scales."""

    # "sizes" or "scales".
    keyword: str
    # Pairs of an axis's position and its size or scale.
    numbers: tuple[tuple[int, int | Fraction], ...]
    # False when the numbers were worked out from one image's shape or spacing.
    suits_any_shape: bool = True
    # The axis whose size follows from the aspect ratio, as the height does in 640x, and the axis
    # that it follows. Its entry in ``numbers`` is a placeholder.
    open_side: tuple[int, int] | None = None
    # Whether the numbers are `bin`'s block lengths. Each size is then the number of whole blocks.
    are_blocks: bool = False
    # Whether an axis that is shorter than its size stays as it is.
    are_limits: bool = False
    # For `spacing`: the exact distance between outputs along each axis, in input voxels.
    steps: tuple[tuple[int, float], ...] = ()


def match_target(target: SizeTarget, axes: str, is_slice: bool) -> AxisTargets:
    """Match any target but a spacing to the axes of an image."""
    option, sides = target
    assert isinstance(sides, AxisValues)
    if option == "bin":
        blocks = values_by_axis(option, sides, axes, is_slice, no_op_values=[1]) or {0: 1}
        return AxisTargets("sizes", tuple(blocks.items()), False, are_blocks=True)
    if option == "size":
        refuse_lone_size(sides, axes)
    numbers = values_by_axis(option, sides, axes, is_slice)
    if not sides.empty:
        return AxisTargets("scales" if option == "scale" else "sizes", tuple(numbers.items()))
    values_by_letter(option, [(sides.empty, 1)], axes)
    axis, other = axes.index(sides.empty), axes.index("X" if sides.empty == "Y" else "Y")
    return AxisTargets("sizes", (*numbers.items(), (axis, 1)), open_side=(axis, other))


def refuse_lone_size(sides: AxisValues[int], axes: str) -> None:
    """Refuse a `size` of one number for a picture, since it does not say which side is meant."""
    if (n := sides.every) is not None and "Y" in axes:
        raise ResampError(
            f"`size='{n}'` names no side: write {n}x{n}, or {n}x or x{n} to keep the aspect ratio"
        )


def output_sizes(targets: AxisTargets, shape: tuple[int, ...], like: str | None) -> dict[int, int]:
    """Work out the output sizes for an image of this shape, by the position of each axis."""
    sizes = {axis: int(number) for axis, number in targets.numbers}
    if targets.are_limits:
        sizes = {axis: min(size, shape[axis]) for axis, size in sizes.items()}
    if targets.are_blocks:
        return {axis: shape[axis] // block for axis, block in sizes.items()}
    if targets.open_side:
        axis, other = targets.open_side
        sizes[axis] = _open_side(shape[axis], sizes[other], shape[other], like)
    return sizes


def _open_side(length: int, other_size: int, other_length: int, like: str | None) -> int:
    """Compute the side that ``640x`` leaves open, so that the aspect ratio is kept."""
    other_length = max(other_length, 1)
    if max(length, other_length) * other_size >= MAX_FORMULA_PRODUCT:
        return length * other_size // other_length
    side = preset(like).open_side(np.int64(length), (np.int64(other_size), np.int64(other_length)))
    return max(int(side), 1)


def block_lengths(blocks: AxisValues[int], axes: str, shape: tuple[int, ...]) -> dict[int, int]:
    """Return `bin`'s block length along each axis, refusing one that is longer than its axis."""
    lengths = values_by_axis("bin", blocks, axes, is_single_slice(axes, shape), no_op_values=[1])
    for axis, block in lengths.items():
        if block > shape[axis]:
            raise ResampError(
                f"`bin` has blocks of {block} along {axes[axis].lower()}, which has length "
                f"{shape[axis]}: use smaller ones, or name only the axes to bin, such as 2x2"
            )
    return lengths


def match_spacing(
    sides: AxisValues[Distance] | str, image: Raster, like: str | None
) -> AxisTargets:
    """Find the scales, or a library's sizes, that give the image the requested voxel spacing."""
    return _spacing_targets(image, *find_spacings(sides, image), like)


def find_spacings(
    sides: AxisValues[Distance] | str, image: Raster
) -> tuple[dict[int, float], dict[int, float]]:
    """Return the old and the new spacing of each axis that is named, in the image's unit."""
    geometry, axes = image.measured_geometry(), image.axes
    if geometry is None:
        raise ResampError(
            "`spacing` needs a voxel size, and the file has none: use `scale`, "
            "or state it with `set_spacing`"
        )
    is_isotropic = sides == ISOTROPIC
    if isinstance(sides, str):
        sides = AxisValues(every=Distance(Fraction(1), None))
    asked = values_by_axis("spacing", sides, axes, is_single_slice(axes, image.shape))
    unknown = image.metadata.unknown_spacing or ("" if image.geometry else "Z")
    if lacking := [axes[axis].lower() for axis in asked if axes[axis] in unknown]:
        others = " and ".join(name.lower() for name in "XYZ" if name not in unknown)
        raise ResampError(
            f"the file gives no spacing in {lacking[0]}: name only {others}, or use `scale`"
        )
    old = {axis: geometry.spacing["XYZ".index(axes[axis])] for axis in asked}
    if not all(0 < side < math.inf for side in old.values()):
        raise ResampError(f"the file's spacing {list(old.values())} is unusable: use `scale`")
    unit = world_unit(geometry)
    new = {
        k: min(old.values()) if is_isotropic else to_file_unit("spacing", asked[k], unit)
        for k in asked
    }
    if sides.every and "Z" not in unknown and len(asked) < len(spatial_axes(axes)):
        thickness = geometry.spacing[2]
        if not math.isclose(next(iter(new.values())), thickness, rel_tol=_THICKNESS_TOLERANCE):
            warn(
                f"`spacing` leaves the single slice alone, {thickness:g} thick: "
                "name x and y to ask for just that, or z as well to change it"
            )
    return old, new


def _spacing_targets(
    image: Raster, old: Mapping[int, float], new: Mapping[int, float], like: str | None
) -> AxisTargets:
    """Turn old and new spacings into scales, or into sizes by the rule of the library."""
    shape, steps = image.shape, {axis: new[axis] / old[axis] for axis in new}
    scales = {axis: _scale_for(shape[axis], step) for axis, step in steps.items()}
    if (rule := preset(like).spaced_length) is None:
        return AxisTargets("scales", tuple(scales.items()), False, steps=tuple(steps.items()))
    sizes = {axis: int(rule(shape[axis], old[axis], new[axis])) for axis in new}
    for axis, size in sizes.items():
        refuse_empty_axis(image.axes[axis], shape[axis], size)
    return AxisTargets("sizes", tuple(sizes.items()), False)


def refuse_empty_axis(letter: str, length: int, out_length: int) -> None:
    if out_length == 0:
        raise ResampError(
            f"axis {letter} of length {length} would get length 0: "
            "ask for a larger output, or name only the axes to change, such as y=…,x=…"
        )


def _scale_for(length: int, step: float) -> Fraction:
    """Return the scale 1 ÷ ``step`` as a fraction, without the rounding error of a float32 header.

    It prefers the scale that gives a whole output length, and then a simple fraction.
    """
    out_length = length / step
    if not math.isfinite(out_length):
        raise ResampError("`spacing` is too small: the output's length overflows")
    if round(out_length) and math.isclose(out_length, round(out_length), **WHOLE_LENGTH_TOLERANCE):
        return Fraction(round(out_length), length)
    exact = 1 / Fraction(step)
    simple = exact.limit_denominator(_MAX_SCALE_DENOMINATOR)
    is_close = abs(simple - exact) <= exact * FLOAT32_EPSILON
    return simple if is_close and math.floor(length * simple) == math.floor(out_length) else exact


def to_file_unit(option: str, distance: Distance, file_unit: str | None) -> float:
    """Convert a distance to the file's unit. One without a unit is taken to be in it already."""
    number, unit = distance
    if unit is None:
        return float(number)
    if file_unit not in METRES_PER_UNIT:
        default_unit = "the file's own unit" if option == "spacing" else "pixels"
        raise ResampError(
            f"`{option}` is in {unit}, but the file's unit is {file_unit or 'not given'}: "
            f"give the number alone, in {default_unit}"
        )
    return float(
        number * Fraction(str(METRES_PER_UNIT[unit])) / Fraction(str(METRES_PER_UNIT[file_unit]))
    )
