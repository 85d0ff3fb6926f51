"""The ways to say how large an output should be, and the ONNX inputs that each comes to.

A target is parsed on its own, so a bad one is refused once for many files, and is then resolved
against each image.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resamp.core.arguments import flag_text
from resamp.core.description import shape_text
from resamp.core.errors import ResampError, warn
from resamp.core.framing import Span
from resamp.core.raster import Raster
from resamp.core.units import METRES, length_unit
from resamp.operations import numbers
from resamp.operations.job import spatial_axes, without_single_slice
from resamp.presets.resolve import preset

T = TypeVar("T")
Distance = tuple[Fraction, str | None]

# Headers hold float32, so a length that should be whole comes out a little beside it.
WHOLE_LENGTH_TOLERANCE = {"abs_tol": 1e-4, "rel_tol": 1e-6}
FLOAT32_EPSILON = 2.0**-23

_BY = re.compile("[x×]", re.IGNORECASE)
_BOX = re.compile(r"(\d+)x(\d+)(?:x(\d+))?\+(\d+)\+(\d+)(?:\+(\d+))?", re.ASCII)
_SPAN = re.compile(r"([a-z])=(-?\d+)?(:)?(-?\d+)?", re.ASCII)


class Resolved(NamedTuple):
    """Resize's sizes or scales, by axis."""

    keyword: str
    numbers: Mapping[int, int | Fraction]
    adapts: bool = True
    # The exact step of each axis in input voxels, where a voxel size was asked for.
    steps: Mapping[int, float] | None = None
    aspect_axis: int | None = None


Target = Callable[[Raster], Resolved]


def parse_target(name: str, value: Any, like: str | None = None) -> Target:
    # Space has three sides, so more scales than that can only be one for each axis.
    is_listed = name == "shape" or (name == "scale" and np.size(value) > 3)
    text = _text(name, value, "," if is_listed else "x")
    if name in ("size", "spacing"):
        return (_size if name == "size" else _spacing)(text, like)
    return {"shape": _shape, "scale": _scale}[name](text)


def parse_bin(value: Any) -> Callable[[Raster], dict[str, int]]:
    """The length of a block, by axis letter."""
    text = _text("bin", value)
    if "," in text and "=" not in text:
        raise ResampError(f"`bin={text!r}`: write x first, such as 2x2x1, or y=2,x=2")
    if not re.fullmatch(r"([a-z]=)?[1-9]\d{0,17}([x×,]([a-z]=)?[1-9]\d{0,17})*", _compact(text)):
        raise ResampError(f"`bin={text!r}` takes whole numbers above 0, such as 2 or 2x2x1")
    sides = _by_side("bin", text, lambda side: numbers.length("bin", side, ""))
    return lambda image: by_letter("bin", sides(image), image, idle=[1])


def whole_blocks(image: Raster, blocks: Mapping[str, int]) -> tuple[dict[str, Span], Resolved]:
    """The part of each axis that whole blocks fill, and how many they are."""
    for axis, block in blocks.items():
        if block > image.length(axis):
            raise ResampError(
                f"`bin` has blocks of {block} along {axis.lower()}, which has length "
                f"{image.length(axis)}: use smaller ones, or name only the axes to bin, such as 2x2"
            )
    counts = {axis: image.length(axis) // block for axis, block in blocks.items()}
    spans: dict[str, Span] = {axis: (0, counts[axis] * block) for axis, block in blocks.items()}
    sizes = _by_axis("bin", counts, image) or {0: image.shape[0]}
    return spans, Resolved("sizes", sizes, adapts=False)


def parse_extent(value: Any) -> dict[str, int]:
    text = _text("extent", value)
    if "=" not in text and not _BY.search(text):
        raise ResampError(f"`extent={text!r}` names no side: write x first, such as 224x224")
    sides = _sides("extent", text, lambda side: numbers.length("extent", side, ""), "XY")
    if sides.keys() - set("XYZ"):
        raise ResampError(f"`extent={text!r}`: only x, y and z have an extent; others take `crop`")
    return {axis: side for axis, side in sides.items() if side is not None}


def parse_crop(value: Any) -> dict[str, Span]:
    """``WxH+X+Y`` or its numbers; or by name, an index or a start and a stop."""
    if isinstance(value, Mapping):
        value = ",".join(f"{axis}={_span_text(span)}" for axis, span in value.items())
    elif not isinstance(value, str) and len(box := _text("crop", value).split("x")) in (4, 6):
        value = "+".join(["x".join(box[: len(box) // 2]), *box[len(box) // 2 :]])
    text = _compact(_text("crop", value))
    found = _BOX.fullmatch(text.replace("×", "x")) if len(text) < 200 else None
    if found and bool(found[3]) == bool(found[6]):
        sides = zip("XYZ", found.groups()[3:], found.groups()[:3], strict=True)
        return {axis: (int(low), int(low) + int(n)) for axis, low, n in sides if n}
    spans: dict[str, Span] = {}
    for item in text.split(","):
        found = _SPAN.fullmatch(item) if len(item) < 70 else None
        if not found or not (found[3] or found[2]) or (found[4] and not found[3]):
            raise ResampError(
                f"`crop={text!r}`: write WxH+X+Y, such as 100x80+10+20, or whole pixels by name, "
                "such as x=10:110,c=0; `extent` crops about the centre"
            )
        start, stop = (None if end is None else int(end) for end in (found[2], found[4]))
        if (axis := found[1].upper()) in spans:
            raise ResampError(f"`crop={text!r}` names {found[1]} twice: name each axis once")
        spans[axis] = (start, stop) if found[3] else (start, int(found[2]) + 1 or None)
    return spans


def parse_spacing(value: Any) -> Callable[[Raster], dict[str, Distance]]:
    """A stated voxel size, by axis letter. A unit at the end serves every number that has none."""
    text = _text("set_spacing", value)
    if ("," in text and "=" not in text) or set(re.findall(r"(\w) ?=", text.upper())) - set("XYZ"):
        raise ResampError(f"`set_spacing={text!r}`: write x first, such as 0.1x0.1x0.5um, or z=2")
    last = _distance(re.split("[=x×]", text.lower())[-1], "set_spacing")[1]

    def read(side: str) -> Distance:
        number, unit = _distance(side, "set_spacing")
        return number, unit or last

    return _by_side("set_spacing", text, read)


def by_letter(
    keyword: str, sides: Mapping[str, T], image: Raster, idle: Collection[T] = ()
) -> dict[str, T]:
    """An axis that the image lacks has length 1, so it may be given what would leave that be."""
    sides = {a: side for a, side in sides.items() if a in image.axes or side not in idle}
    _by_axis(keyword, sides, image)
    return sides


def _text(name: str, value: Any, between: str = "x") -> str:
    return " ".join(flag_text(f"`{name}`", value, between).split())


def _compact(text: str) -> str:
    return text.lower().replace(" ", "")


def _span_text(span: Any) -> str:
    if isinstance(span, slice | range) and span.step in (None, 1):
        span = span.start, span.stop
    return str(span) if isinstance(span, slice | range) else _text("crop", span, ":")


def _size(text: str, like: str | None) -> Target:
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
            lengths[axis] = open_side(image.shape[axis], lengths[other], image.shape[other], like)
            refuse_empty_axis(image, axis, lengths[axis])
        empty = next((axis for axis, side in by_axis.items() if side is None), None)
        return Resolved("sizes", lengths, adapts=empty is None, aspect_axis=empty)

    return resolve


def open_side(length: int, size: int, its_length: int, like: str | None) -> int:
    """The side that ``640x`` leaves open, from the other one's size and length."""
    its_length = max(its_length, 1)
    if max(length, its_length) * size >= 2**61:  # beyond the formula's int64
        return length * size // its_length
    return int(preset(like).open_side(np.int64(length), (np.int64(size), np.int64(its_length))))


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


def _spacing(text: str, like: str | None) -> Target:
    if "," in text and "=" not in text:
        raise ResampError(f"`spacing={text!r}`: write x first, such as 0.5x0.5x2, or z=2,y=0.5")
    is_isotropic = text.strip().lower() == "iso"
    per_axis = _spatial("spacing", "1" if is_isotropic else text, _distance)
    # A unit at the end serves every number that has none.
    last_unit = None if is_isotropic else _distance(re.split("[=x×]", text.lower())[-1])[1]

    def resolve(image: Raster) -> Resolved:
        geometry = image._measured()
        if geometry is None:
            raise ResampError(
                "`spacing` needs a voxel size, and the file has none: use `scale`, "
                "or state it with `set_spacing`"
            )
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
        steps, lengths = {}, {}
        for axis, (number, own_unit) in asked.items():
            new = (
                min(old.values()) if is_isotropic else _in_unit(number, own_unit or last_unit, unit)
            )
            steps[axis] = new / old[axis]
            if like and (rule := preset(like).spaced_length):
                _scale_for(image.shape[axis], steps[axis])  # which refuses an overflow
                lengths[axis] = int(rule(image.shape[axis], old[axis], new))
                refuse_empty_axis(image, axis, lengths[axis])
        is_for_all = "=" not in text and not _BY.search(text)
        if is_for_all and "Z" not in unknown and len(asked) < len(spatial_axes(image)):
            axis, thickness = next(iter(steps)), geometry.spacing[2]
            if not math.isclose(steps[axis] * old[axis], thickness, rel_tol=1e-4):
                warn(
                    f"`spacing` leaves the single slice alone, {thickness:g} thick: "
                    "name x and y to ask for just that, or z as well to change it"
                )
        if lengths:
            return Resolved("sizes", lengths, adapts=False)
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


def _distance(text: str, keyword: str = "spacing") -> Distance:
    number, unit = re.split(r"(?=[^\d.]*\Z)", text.strip().lower(), maxsplit=1)
    unit = length_unit(unit) or unit.strip()
    if not number or (unit and unit not in METRES):
        wanted = "iso, nor a number" if keyword == "spacing" else "a number"
        raise ResampError(f"`{keyword}`: {text!r} is not {wanted}, bare or in {', '.join(METRES)}")
    return numbers.positive(keyword, number), unit or None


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
    sides = _by_side(keyword, text, read)
    return lambda image: _by_axis(keyword, sides(image), image)


def _by_side(keyword: str, text: str, read: Callable[[str], T]) -> Callable[[Raster], dict[str, T]]:
    """One value for all of space, or a value for each side."""
    if "=" in text or _BY.search(text):
        sides = {
            name: side for name, side in _sides(keyword, text, read).items() if side is not None
        }
        return lambda image: sides
    only = read(text)
    return lambda image: {
        image.axes[axis]: only for axis in without_single_slice(image, spatial_axes(image))
    }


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
