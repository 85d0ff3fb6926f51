"""A flag's text as a value for each side or axis: 640x480, z=40,y=256, or a list in array order."""

import re
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any, TypeVar

from resamp.core.arguments import flag_text
from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.units import METRES, length_unit
from resamp.steps import numbers
from resamp.steps.job import spatial_axes, without_single_slice

T = TypeVar("T")
Distance = tuple[Fraction, str | None]
BY = re.compile("[x×]", re.IGNORECASE)


def by_letter(
    keyword: str, sides: Mapping[str, T], image: Raster, idle: Collection[T] = ()
) -> dict[str, T]:
    """An axis that the image lacks has length 1, so it may be given what would leave that be."""
    sides = {a: side for a, side in sides.items() if a in image.axes or side not in idle}
    by_axis(keyword, sides, image)
    return sides


def as_text(name: str, value: Any, between: str = "x") -> str:
    return " ".join(flag_text(f"`{name}`", value, between).split())


def compact(text: str) -> str:
    return text.lower().replace(" ", "")


def distance(text: str, keyword: str = "spacing") -> Distance:
    number, unit = re.split(r"(?=[^\d.]*\Z)", text.strip().lower(), maxsplit=1)
    unit = length_unit(unit) or unit.strip()
    if not number or (unit and unit not in METRES):
        wanted = "iso, nor a number" if keyword == "spacing" else "a number"
        raise ResampError(f"`{keyword}`: {text!r} is not {wanted}, bare or in {', '.join(METRES)}")
    return numbers.positive(keyword, number), unit or None


def spatial(keyword: str, text: str, read: Callable[[str], T]) -> Callable[[Raster], dict[int, T]]:
    sides = by_side(keyword, text, read)
    return lambda image: by_axis(keyword, sides(image), image)


def by_side(keyword: str, text: str, read: Callable[[str], T]) -> Callable[[Raster], dict[str, T]]:
    """One value for all of space, or a value for each side."""
    if "=" in text or BY.search(text):
        sides = {
            name: side for name, side in read_sides(keyword, text, read).items() if side is not None
        }
        return lambda image: sides
    only = read(text)
    return lambda image: {
        image.axes[axis]: only for axis in without_single_slice(image, spatial_axes(image))
    }


def read_sides(
    keyword: str, text: str, read: Callable[[str], T], may_be_empty: str = ""
) -> dict[str, T | None]:
    """``WxHxD`` or ``z=…,y=…``, by axis letter."""
    sides: dict[str, T | None] = {}
    if "=" in text:
        for item in items(keyword, text):
            name, equals, side = (part.strip() for part in item.partition("="))
            if not equals or len(name) != 1 or name.upper() in sides:
                raise ResampError(
                    f"`{keyword}={text!r}`: name each axis once, by its letter: z=…,y=…"
                )
            sides[name.upper()] = read(side)
        return sides
    parts = [part.strip() for part in BY.split(text)]
    if len(parts) > 3:
        raise ResampError(f"`{keyword}={text!r}` has {len(parts)} sides: give x, y and at most z")
    for name, side in zip("XYZ", parts, strict=False):
        if not side and (name not in may_be_empty or not any(parts[:2])):
            raise ResampError(f"`{keyword}={text!r}` lacks a number for {name.lower()}: add it")
        sides[name] = read(side) if side else None
    return sides


def items(keyword: str, text: str) -> list[str]:
    items = text.strip().strip("()[]").split(",")
    if len(items) == 1 and "=" not in text and BY.search(text):
        raise ResampError(
            f"`{keyword}={text!r}`: write commas in array order, or use `size`, x first"
        )
    return items


def by_axis(keyword: str, sides: Mapping[str, T], image: Raster) -> dict[int, T]:
    for name in sides:
        if image.axes.count(name) != 1:
            raise ResampError(
                f"`{keyword}` names {name.lower()}, but the input's axes are {image.axes} "
                f"({shape_text(image.shape)}); if that is wrong, name them with `layout`"
            )
    return {image.axes.index(name): side for name, side in sides.items()}


def every_axis(keyword: str, values: list[T], image: Raster) -> dict[int, T]:
    if len(values) != len(image.axes):
        raise ResampError(
            f"`{keyword}` has {len(values)} numbers, but the input has {len(image.axes)} axes "
            f"({shape_text(image.shape)} {image.axes}): give one for each, in that order"
        )
    return dict(enumerate(values))
