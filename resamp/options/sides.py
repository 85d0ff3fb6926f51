"""Parsers for options with a value for each axis: 640x480, z=40,y=256, or a list in array order."""

import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar

from resamp.core.errors import ResampError
from resamp.options import numbers
from resamp.options.numbers import Distance, is_sequence

T = TypeVar("T")
ISOTROPIC = "iso"


class AxisValues(NamedTuple, Generic[T]):
    """Values for some of an image's axes. Only one of the first three fields is set."""

    # Pairs of an axis letter and its value.
    named: tuple[tuple[str, T], ...] = ()
    # One value for every spatial axis.
    every: T | None = None
    # One value for each axis, in array order.
    listed: tuple[T, ...] = ()
    # "X" or "Y", for a side that was left empty, as the height is in 640x.
    empty: str = ""


def _parse_sides(
    name: str, given: Any, parse_item: Callable[[str, Any], T], may_leave_one_out: bool = False
) -> AxisValues[T]:
    """Parse "WxHxD", "z=…,y=…", a mapping by axis letter, a sequence with x first, or one value.

    With ``may_leave_one_out``, either x or y may be empty, as in "640x".
    """
    items: Sequence[Any]
    if isinstance(given, Mapping):
        return _parse_named(name, given, list(given.items()), parse_item)
    if isinstance(given, str):
        if "=" in given:
            pairs = [item.partition("=")[::2] for item in numbers.split_list(name, given)]
            return _parse_named(name, given, pairs, parse_item)
        if "," in given:
            remedy = ", or use `shape` for array order" if name == "size" else ""
            raise ResampError(
                f"`{name}={given!r}`: write x first, as in WxH, or name the axes, as in "
                f"z=…,y=…{remedy}"
            )
        items = [part.strip() or None for part in given.lower().replace("×", "x").split("x")]
    else:
        items = given if is_sequence(given) else [given]
    if len(items) == 1:
        return AxisValues(every=parse_item(name, "" if items[0] is None else items[0]))
    if not 2 <= len(items) <= 3:
        raise ResampError(f"`{name}={given!r}` has {len(items)} sides: give x, y and at most z")
    named, empty = [], ""
    for letter, item in zip("XYZ", items, strict=False):
        if item is not None:
            named.append((letter, parse_item(name, item)))
        elif may_leave_one_out and letter != "Z" and not empty:
            empty = letter
        else:
            raise ResampError(f"`{name}={given!r}` lacks a number for {letter.lower()}: add it")
    return AxisValues(tuple(named), empty=empty)


def _parse_named(
    name: str, given: Any, pairs: Sequence[tuple[Any, Any]], parse_item: Callable[[str, Any], T]
) -> AxisValues[T]:
    """Parse (letter, value) pairs, and refuse an axis that is named twice."""
    letters = [str(letter).strip().upper() for letter, _ in pairs]
    if not pairs or len(set(letters)) < len(letters) or any(len(each) != 1 for each in letters):
        raise ResampError(f"`{name}={given!r}`: name each axis once, by its letter: z=…,y=…")
    values = (parse_item(name, value) for _, value in pairs)
    return AxisValues(tuple(zip(letters, values, strict=True)))


def _parse_listed(name: str, given: Any, parse_item: Callable[[str, Any], T]) -> AxisValues[T]:
    """Parse a value for every axis, in array order."""
    if isinstance(given, str) and "," not in given and re.search("[xX×]", given):
        raise ResampError(
            f"`{name}={given!r}`: write commas in array order, or use `size`, x first"
        )
    return AxisValues(
        listed=tuple(parse_item(name, item) for item in numbers.split_list(name, given))
    )


def _is_list_text(given: Any) -> bool:
    """Whether it is text such as "1,1,2,2", with commas but no axis names."""
    return isinstance(given, str) and "," in given and "=" not in given


def parse_size(name: str, given: Any) -> AxisValues[int]:
    """Parse a size in pixels. A lone number is the length of a 1-D array, and suits no picture."""
    return _parse_sides(name, given, numbers.parse_length, may_leave_one_out=True)


def parse_shape(name: str, given: Any) -> AxisValues[int]:
    return _parse_listed(name, given, numbers.parse_length)


def parse_scale(name: str, given: Any) -> AxisValues[Fraction]:
    """Parse scale factors: one for all, some by side or by name, or a list for every axis."""
    # Space has three sides, so more scales than that can only be one for each axis.
    if _is_list_text(given) or (is_sequence(given) and len(given) > 3):
        return _parse_listed(name, given, numbers.parse_positive)
    return _parse_sides(name, given, numbers.parse_positive)


def parse_bin(name: str, given: Any) -> AxisValues[int]:
    return _parse_sides(name, given, _parse_bin_factor)


def _parse_bin_factor(name: str, given: Any) -> int:
    try:
        return numbers.parse_length(name, given)
    except ResampError:
        raise ResampError(
            f"`{name}` takes whole numbers above 0, such as 2 or 2x2x1, not {given!r}"
        ) from None


def parse_extent(name: str, given: Any) -> AxisValues[int]:
    """Parse the size to crop or pad to, which must name its sides among x, y and z."""
    sides = parse_size(name, given)
    if sides.every is not None:
        raise ResampError(f"`{name}={given!r}` names no side: write x first, such as 224x224")
    if any(letter not in "XYZ" for letter, _ in sides.named):
        raise ResampError(f"`{name}={given!r}`: only x, y and z have an extent; others take `crop`")
    return sides


def parse_multiple(name: str, given: Any) -> AxisValues[int]:
    sides = _parse_sides(name, given, numbers.parse_length)
    if any(letter not in "XYZ" for letter, _ in sides.named):
        raise ResampError(f"`{name}={given!r}`: only x, y and z are padded")
    return sides


def parse_voxel_size(name: str, given: Any) -> AxisValues[Distance]:
    """Parse a voxel size. A unit on the last number applies to every number that has none."""
    sides = _parse_sides(name, given, numbers.parse_distance)
    if any(letter not in "XYZ" for letter, _ in sides.named):
        raise ResampError(f"`{name}={given!r}`: only x, y and z have a spacing")
    unit = sides.named[-1][1].unit if sides.named else None
    named = ((letter, side._replace(unit=side.unit or unit)) for letter, side in sides.named)
    return sides._replace(named=tuple(named))


def parse_spacing(name: str, given: Any) -> AxisValues[Distance] | str:
    """Parse a voxel size, or the word "iso"."""
    if isinstance(given, str) and given.strip().lower() == ISOTROPIC:
        return ISOTROPIC
    return parse_voxel_size(name, given)


def parse_chunks(name: str, given: Any) -> AxisValues[int]:
    """Parse a chunk size. Here, unlike in a size, a sequence has every axis, in array order."""
    if _is_list_text(given) or (is_sequence(given) and len(given) > 1):
        return _parse_listed(name, given, numbers.parse_length)
    return _parse_sides(name, given, numbers.parse_length)
