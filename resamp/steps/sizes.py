"""The ways to say how large an output should be, and the ONNX inputs that each comes to.

A target is parsed on its own, so a bad one is refused once for many files, and is then resolved
against each image.
"""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from resamp.core.errors import ResampError, warn
from resamp.core.framing import Span
from resamp.core.raster import Raster
from resamp.core.units import METRES
from resamp.presets.resolve import preset
from resamp.steps import numbers
from resamp.steps.job import spatial_axes
from resamp.steps.sides import (
    BY,
    as_text,
    by_axis,
    by_letter,
    by_side,
    compact,
    distance,
    every_axis,
    items,
    read_sides,
    spatial,
)

# Headers hold float32, so a length that should be whole comes out a little beside it.
WHOLE_LENGTH_TOLERANCE = {"abs_tol": 1e-4, "rel_tol": 1e-6}
FLOAT32_EPSILON = 2.0**-23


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
    text = as_text(name, value, "," if is_listed else "x")
    if name in ("size", "spacing"):
        return (_size if name == "size" else _spacing)(text, like)
    return {"shape": _shape, "scale": _scale}[name](text)


def parse_bin(value: Any) -> Callable[[Raster], dict[str, int]]:
    """The length of a block, by axis letter."""
    text = as_text("bin", value)
    if "," in text and "=" not in text:
        raise ResampError(f"`bin={text!r}`: write x first, such as 2x2x1, or y=2,x=2")
    if not re.fullmatch(r"([a-z]=)?[1-9]\d{0,17}([x×,]([a-z]=)?[1-9]\d{0,17})*", compact(text)):
        raise ResampError(f"`bin={text!r}` takes whole numbers above 0, such as 2 or 2x2x1")
    sides = by_side("bin", text, lambda side: numbers.length("bin", side, ""))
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
    sizes = by_axis("bin", counts, image) or {0: image.shape[0]}
    return spans, Resolved("sizes", sizes, adapts=False)


def _size(text: str, like: str | None) -> Target:
    if "," in text and "=" not in text:
        raise ResampError(
            f"`size={text!r}`: write WIDTHxHEIGHT, such as 640x480, or use `shape` for array order"
        )
    sides = read_sides("size", text, lambda side: numbers.length("size", side), may_be_empty="XY")
    is_bare = "=" not in text and not BY.search(text)

    def resolve(image: Raster) -> Resolved:
        if is_bare and "Y" in image.axes:
            raise ResampError(
                f"`size={text!r}` names no side: write {text}x{text}, or {text}x or x{text} "
                "to keep the aspect ratio"
            )
        given = by_axis("size", sides, image)
        lengths = {axis: side for axis, side in given.items() if side is not None}
        for axis in given.keys() - lengths.keys():
            other = image.axes.index("X" if image.axes[axis] == "Y" else "Y")
            lengths[axis] = open_side(image.shape[axis], lengths[other], image.shape[other], like)
        empty = next((axis for axis, side in given.items() if side is None), None)
        return Resolved("sizes", lengths, adapts=empty is None, aspect_axis=empty)

    return resolve


def open_side(length: int, size: int, its_length: int, like: str | None) -> int:
    """The side that ``640x`` leaves open, from the other one's size and length."""
    its_length = max(its_length, 1)
    if max(length, its_length) * size >= 2**61:  # beyond the formula's int64
        return length * size // its_length
    side = preset(like).open_side(np.int64(length), (np.int64(size), np.int64(its_length)))
    return max(int(side), 1)


def _shape(text: str) -> Target:
    lengths = [numbers.length("shape", part) for part in items("shape", text)]
    return lambda image: Resolved("sizes", every_axis("shape", lengths, image))


def _scale(text: str) -> Target:
    def read(side: str) -> Fraction:
        return numbers.positive("scale", side)

    if "," in text and "=" not in text:
        scales = [read(part) for part in items("scale", text)]
        return lambda image: Resolved("scales", every_axis("scale", scales, image))
    per_axis = spatial("scale", text, read)
    return lambda image: Resolved("scales", per_axis(image))


def _spacing(text: str, like: str | None) -> Target:
    if "," in text and "=" not in text:
        raise ResampError(f"`spacing={text!r}`: write x first, such as 0.5x0.5x2, or z=2,y=0.5")
    is_isotropic = text.strip().lower() == "iso"
    per_axis = spatial("spacing", "1" if is_isotropic else text, distance)
    # A unit at the end serves every number that has none.
    last_unit = None if is_isotropic else distance(re.split("[=x×]", text.lower())[-1])[1]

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
        is_for_all = "=" not in text and not BY.search(text)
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


def _in_unit(number: Fraction, unit: str | None, file_unit: str | None) -> float:
    if unit is None:
        return float(number)
    if file_unit not in METRES:
        raise ResampError(
            f"`spacing` is in {unit}, but the file's unit is {file_unit or 'not given'}: "
            "give the number alone, in the file's own unit"
        )
    return float(number * Fraction(str(METRES[unit])) / Fraction(str(METRES[file_unit])))
