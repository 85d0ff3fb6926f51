"""The ways to say how large an output should be, and the ONNX inputs that each comes to.

A target is parsed on its own, so a bad one is refused once for many files, and is then resolved
against each image.
"""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resamp.core.arguments import flag_text
from resamp.core.description import shape_text
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.core.units import METRES, length_unit
from resamp.operations import numbers
from resamp.operations.job import spatial_axes, without_single_slice

T = TypeVar("T")

# Headers hold float32, so a length that should be whole comes out a little beside it.
WHOLE_LENGTH_TOLERANCE = {"abs_tol": 1e-4, "rel_tol": 1e-6}
FLOAT32_EPSILON = 2.0**-23

_BY = re.compile("[x×]", re.IGNORECASE)


class Resolved(NamedTuple):
    """Resize's sizes or scales, by axis."""

    keyword: str
    numbers: Mapping[int, int | Fraction]
    adapts: bool = True
    # The exact step of each axis in input voxels, where a voxel size was asked for.
    steps: Mapping[int, float] | None = None
    aspect_axis: int | None = None


Target = Callable[[Raster], Resolved]


def parse_target(name: str, value: Any) -> Target:
    # Space has three sides, so more scales than that can only be one for each axis.
    is_listed = name == "shape" or (name == "scale" and np.size(value) > 3)
    text = " ".join(flag_text(f"`{name}`", value, "," if is_listed else "x").split())
    parsers = {"size": _size, "shape": _shape, "scale": _scale, "spacing": _spacing}
    return parsers[name](text)


def _size(text: str) -> Target:
    if "," in text and "=" not in text:
        raise ResampError(
            f"`size={text!r}`: write WIDTHxHEIGHT, such as 640x480, or use `shape` for array order"
        )
    sides = _sides("size", text, lambda side: numbers.length("size", side), may_be_empty="XY")
    is_bare = "=" not in text and not _BY.search(text)

    def resolve(image: Raster) -> Resolved:
        if is_bare and "Y" in image.axes:
            raise ResampError(
                f"`size={text!r}` names no side: write {text}x{text}, or {text}x or x{text} "
                "to keep the aspect ratio"
            )
        by_axis = _by_axis("size", sides, image)
        lengths = {axis: side for axis, side in by_axis.items() if side is not None}
        for axis in by_axis.keys() - lengths.keys():
            other = image.axes.index("X" if image.axes[axis] == "Y" else "Y")
            ratio = Fraction(lengths[other], max(image.shape[other], 1))
            lengths[axis] = math.floor(image.shape[axis] * ratio + Fraction(1, 2))
            refuse_empty_axis(image, axis, lengths[axis])
        empty = next((axis for axis, side in by_axis.items() if side is None), None)
        return Resolved("sizes", lengths, adapts=empty is None, aspect_axis=empty)

    return resolve


def _shape(text: str) -> Target:
    lengths = [numbers.length("shape", part) for part in _items("shape", text)]
    return lambda image: Resolved("sizes", _every_axis("shape", lengths, image))


def _scale(text: str) -> Target:
    def read(side: str) -> Fraction:
        return numbers.positive("scale", side)

    if "," in text and "=" not in text:
        scales = [read(part) for part in _items("scale", text)]
        return lambda image: Resolved("scales", _every_axis("scale", scales, image))
    per_axis = _spatial("scale", text, read)
    return lambda image: Resolved("scales", per_axis(image))


def _spacing(text: str) -> Target:
    if "," in text and "=" not in text:
        raise ResampError(f"`spacing={text!r}`: write x first, such as 0.5x0.5x2, or z=2,y=0.5")
    is_isotropic = text.strip().lower() == "iso"
    per_axis = _spatial("spacing", "1" if is_isotropic else text, _distance)
    # A unit at the end serves every number that has none.
    last_unit = None if is_isotropic else _distance(re.split("[=x×]", text.lower())[-1])[1]

    def resolve(image: Raster) -> Resolved:
        geometry = image._measured()
        if geometry is None:
            raise ResampError("`spacing` needs a voxel size, and the file has none: use `scale`")
        unit = geometry.unit or ("mm" if geometry.space else None)
        asked = per_axis(image)
        if any(image.axes[axis] not in "XYZ" for axis in asked):
            raise ResampError(f"`spacing={text!r}`: only x, y and z have a spacing")
        unknown = image.metadata.unknown_spacing or ("" if image.geometry else "Z")
        if lacking := [image.axes[axis].lower() for axis in asked if image.axes[axis] in unknown]:
            others = " and ".join(name.lower() for name in "XYZ" if name not in unknown)
            raise ResampError(
                f"the file gives no spacing in {lacking[0]}: name only {others}, or use `scale`"
            )
        old = {axis: geometry.spacing["XYZ".index(image.axes[axis])] for axis in asked}
        if not all(0 < side < math.inf for side in old.values()):
            raise ResampError(f"the file's spacing {list(old.values())} is unusable: use `scale`")
        steps = {}
        for axis, (number, own_unit) in asked.items():
            new = (
                min(old.values()) if is_isotropic else _in_unit(number, own_unit or last_unit, unit)
            )
            steps[axis] = new / old[axis]
        is_for_all = "=" not in text and not _BY.search(text)
        if is_for_all and "Z" not in unknown and len(asked) < len(spatial_axes(image)):
            axis, thickness = next(iter(steps)), geometry.spacing[2]
            if not math.isclose(steps[axis] * old[axis], thickness, rel_tol=1e-4):
                warn(
                    f"`spacing` leaves the single slice alone, {thickness:g} thick: "
                    "name x and y to ask for just that, or z as well to change it"
                )
        scales = {axis: _scale_for(image.shape[axis], step) for axis, step in steps.items()}
        return Resolved("scales", scales, adapts=False, steps=steps)

    return resolve


def refuse_empty_axis(image: Raster, axis: int, out_length: int) -> None:
    if out_length == 0:
        raise ResampError(
            f"axis {image.axes[axis]} of length {image.shape[axis]} would get length 0: "
            "ask for a larger output, or name only the axes to change, such as y=…,x=…"
        )


def _scale_for(length: int, step: float) -> Fraction:
    out_length = length / step
    if not math.isfinite(out_length):
        raise ResampError("`spacing` is too small: the output's length overflows")
    if round(out_length) and math.isclose(out_length, round(out_length), **WHOLE_LENGTH_TOLERANCE):
        return Fraction(round(out_length), length)
    exact = 1 / Fraction(step)
    simple = exact.limit_denominator(10**6)
    is_meant = abs(simple - exact) <= exact * FLOAT32_EPSILON
    return simple if is_meant and math.floor(length * simple) == math.floor(out_length) else exact


def _distance(text: str) -> tuple[Fraction, str | None]:
    number, unit = re.split(r"(?=[^\d.]*\Z)", text.strip().lower(), maxsplit=1)
    unit = length_unit(unit) or unit.strip()
    if not number or (unit and unit not in METRES):
        raise ResampError(
            f"`spacing`: {text!r} is not iso, nor a number, bare or in {', '.join(METRES)}"
        )
    return numbers.positive("spacing", number), unit or None


def _in_unit(number: Fraction, unit: str | None, file_unit: str | None) -> float:
    if unit is None:
        return float(number)
    if file_unit not in METRES:
        raise ResampError(
            f"`spacing` is in {unit}, but the file's unit is {file_unit or 'not given'}: "
            "give the number alone, in the file's own unit"
        )
    return float(number * Fraction(str(METRES[unit])) / Fraction(str(METRES[file_unit])))


def _spatial(keyword: str, text: str, read: Callable[[str], T]) -> Callable[[Raster], dict[int, T]]:
    """One value for all of space, or a value for each side."""
    if "=" in text or _BY.search(text):
        sides = {
            name: side for name, side in _sides(keyword, text, read).items() if side is not None
        }
        return lambda image: _by_axis(keyword, sides, image)
    only = read(text)
    return lambda image: dict.fromkeys(without_single_slice(image, spatial_axes(image)), only)


def _sides(
    keyword: str, text: str, read: Callable[[str], T], may_be_empty: str = ""
) -> dict[str, T | None]:
    """``WxHxD`` or ``z=…,y=…``, by axis letter."""
    sides: dict[str, T | None] = {}
    if "=" in text:
        for item in _items(keyword, text):
            name, equals, side = (part.strip() for part in item.partition("="))
            if not equals or len(name) != 1 or name.upper() in sides:
                raise ResampError(
                    f"`{keyword}={text!r}`: name each axis once, by its letter: z=…,y=…"
                )
            sides[name.upper()] = read(side)
        return sides
    parts = [part.strip() for part in _BY.split(text)]
    if len(parts) > 3:
        raise ResampError(f"`{keyword}={text!r}` has {len(parts)} sides: give x, y and at most z")
    for name, side in zip("XYZ", parts, strict=False):
        if not side and (name not in may_be_empty or not any(parts[:2])):
            raise ResampError(f"`{keyword}={text!r}` lacks a number for {name.lower()}: add it")
        sides[name] = read(side) if side else None
    return sides


def _items(keyword: str, text: str) -> list[str]:
    items = text.strip().strip("()[]").split(",")
    if len(items) == 1 and "=" not in text and _BY.search(text):
        raise ResampError(
            f"`{keyword}={text!r}`: write commas in array order, or use `size`, x first"
        )
    return items


def _by_axis(keyword: str, sides: Mapping[str, T], image: Raster) -> dict[int, T]:
    for name in sides:
        if image.axes.count(name) != 1:
            raise ResampError(
                f"`{keyword}` names {name.lower()}, but the input's axes are {image.axes} "
                f"({shape_text(image.shape)}); if that is wrong, name them with `layout`"
            )
    return {image.axes.index(name): side for name, side in sides.items()}


def _every_axis(keyword: str, values: list[T], image: Raster) -> dict[int, T]:
    if len(values) != len(image.axes):
        raise ResampError(
            f"`{keyword}` has {len(values)} numbers, but the input has {len(image.axes)} axes "
            f"({shape_text(image.shape)} {image.axes}): give one for each, in that order"
        )
    return dict(enumerate(values))
