"""Matches the per-axis values of an option, such as x=640,y=480, to the axes of an image."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from resamp.core.errors import ResampError
from resamp.options.sides import AxisValues

T = TypeVar("T")


def spatial_axes(axes: str) -> tuple[int, ...]:
    """Return the positions of X, Y and Z in array order. Refuse an image that has none of them."""
    if not axes:
        raise ResampError("the input is a single number: give an array with at least one axis")
    if not (found := tuple(k for k, letter in enumerate(axes) if letter in "XYZ")):
        raise ResampError(f"the axes {axes} have no X, Y or Z: name them with `layout`")
    return found


def is_single_slice(axes: str, shape: tuple[int, ...]) -> bool:
    """Whether there is a Z axis of length 1. Such an image counts as 2-D, whatever its format."""
    return "Z" in axes and shape[axes.index("Z")] == 1


def picture_axes(axes: str, is_slice: bool) -> tuple[int, ...]:
    """Return the spatial axes, leaving out the Z of a single slice unless it is the only one."""
    found = spatial_axes(axes)
    return tuple(k for k in found if not (is_slice and axes[k] == "Z")) or found


def values_by_letter(
    option: str, named: Iterable[tuple[str, T]], axes: str, no_op_values: Collection[T] = ()
) -> dict[str, T]:
    """Return an option's values by axis letter, refusing a letter that names no single axis.

    An axis that the image lacks counts as having length 1, so it may be given one of the
    ``no_op_values``, such as a bin of 1. That value is dropped.
    """
    kept = {}
    for letter, value in named:
        if axes.count(letter) == 1:
            kept[letter] = value
        elif letter in axes or value not in no_op_values:
            raise ResampError(
                f"`{option}` names {letter.lower()}, but the input's axes are {axes}; "
                "if that is wrong, name them with `layout`"
            )
    return kept


def values_by_axis(
    option: str, sides: AxisValues[T], axes: str, is_slice: bool, no_op_values: Collection[T] = ()
) -> dict[int, T]:
    """Return the value that ``sides`` gives for each axis, keyed by the axis's position."""
    if sides.every is not None:
        return dict.fromkeys(picture_axes(axes, is_slice), sides.every)
    if not sides.listed:
        named = values_by_letter(option, sides.named, axes, no_op_values)
        return {axes.index(letter): value for letter, value in named.items()}
    if len(sides.listed) != len(axes):
        raise ResampError(
            f"`{option}` has {len(sides.listed)} numbers, but the input has {len(axes)} axes "
            f"({axes}): give one for each, in that order"
        )
    return dict(enumerate(sides.listed))
