"""Parsers for geometric options: crops, flips, regions, orientations, layouts and angles."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from resamp.core.errors import ResampError
from resamp.options import numbers

# A start and a stop, as in a slice: either may be None, or count from the end.
Span = tuple[int | None, int | None]
# Pairs of an axis letter and its span.
Spans = tuple[tuple[str, Span], ...]
# An axis letter and an angle in degrees.
Angle = tuple[str, float]

NONZERO = "nonzero"
# For each anatomical direction: the number of its axis in RAS space, and its sign along that axis.
DIRECTIONS = {"R": (0, 1), "L": (0, -1), "A": (1, 1), "P": (1, -1), "S": (2, 1), "I": (2, -1)}
_AXIS_SYNONYMS = str.maketrans("NDHW", "QZYX")
_SINGLE_AXES = {letter: letter.upper() for letter in "xyz"}
_BOX_PATTERN = r"(?a)(\d{1,30})x(\d{1,30})(?:x(\d{1,30}))?\+(\d{1,30})\+(\d{1,30})(?:\+(\d{1,30}))?"
_SPAN_PATTERN = r"(?a)(-?\d{1,30})?:(-?\d{1,30})?|(-?\d{1,30})"


def parse_crop(name: str, given: Any) -> Spans:
    """Parse a crop: "WxH+X+Y", "WxHxD+X+Y+Z", or an index or a span for each named axis.

    Named axes may be text, as in "x=10:110,c=0", or a mapping.
    """
    pairs: list[tuple[Any, Any]]
    if isinstance(given, str):
        text = "".join(given.lower().replace("×", "x").split())
        if (box := re.fullmatch(_BOX_PATTERN, text)) and bool(box[3]) == bool(box[6]):
            width, height, depth, x, y, z = map(int, box.groups(0))
            sides = ("X", (x, x + width)), ("Y", (y, y + height)), ("Z", (z, z + depth))
            return sides if box[3] else sides[:2]
        pairs = [item.partition("=")[::2] for item in text.split(",")]
    elif isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        raise ResampError(
            f"`{name}` is {given!r}, and libraries differ on the order of such numbers: write "
            "'WxH+X+Y', or name the axes, as in {'x': (10, 110), 'y': (20, 100)}"
        )
    spans: dict[str, Span] = {}
    for letter, value in pairs or [("", "")]:
        axis = str(letter).upper()
        if not re.fullmatch("[A-Z]", axis) or (span := _parse_span(name, value)) is None:
            raise ResampError(
                f"`{name}={given!r}`: write WxH+X+Y, such as 100x80+10+20, or whole pixels by "
                "name, such as x=10:110,c=0; `extent` crops about the centre"
            )
        if axis in spans:
            raise ResampError(f"`{name}={given!r}` names {axis.lower()} twice: name each axis once")
        spans[axis] = span
    return tuple(spans.items())


def _parse_span(name: str, given: Any) -> Span | None:
    """Parse an index, or a start and a stop, into a span. Return None for anything else."""
    if isinstance(given, slice | range):
        if given.step not in (None, 1):
            return None
        given = given.start, given.stop
    elif isinstance(given, str):
        if not (match := re.fullmatch(_SPAN_PATTERN, given.replace(" ", ""))):
            return None
        given = match[3] or match.groups()[:2]
    if not numbers.is_sequence(given):
        index = numbers.parse_whole_number(name, given)
        return index, index + 1 or None
    if len(given) != 2:
        return None
    start, stop = (None if end is None else numbers.parse_whole_number(name, end) for end in given)
    return start, stop


def parse_flip(name: str, given: Any) -> str:
    """Parse "x", "x,y" or ("x", "y") into the letters of the axes to mirror. There may be none."""
    if type(given) is str and given in _SINGLE_AXES:
        return _SINGLE_AXES[given]
    text = "".join(map(str, given)) if numbers.is_sequence(given) else str(given)
    letters = "".join(text.replace(",", " ").split()).upper()
    if len(set(letters) & set("XYZ")) < len(letters):
        raise ResampError(
            f"`{name}={given!r}`: name each axis to mirror once, such as x for left and right, "
            "or x,y"
        )
    return letters


def parse_foreground(name: str, given: Any) -> Any:
    """Recognise the word "nonzero". Anything else is a mask, which the library reads later."""
    return NONZERO if isinstance(given, str) and given.strip().lower() == NONZERO else given


def parse_margin(name: str, given: Any) -> numbers.Distance:
    """Parse a margin of 0 or more: whole pixels, or a length with its unit."""
    with suppress(ResampError):
        if (pixels := numbers.parse_whole_number(name, given)) >= 0:
            return numbers.Distance(Fraction(pixels), None)
    with suppress(ResampError):
        if re.fullmatch(r"\s*[0.]+\s*[^\d\s.]+\s*", str(given)):  # such as 0mm
            return numbers.Distance(Fraction(0), None)
        if (distance := numbers.parse_distance(name, given)).unit:
            return distance
    raise ResampError(
        f"`{name}={given!r}`: give whole pixels from 0, such as 4, or a length, such as 10mm"
    )


def parse_roi(name: str, given: Any) -> tuple[Fraction, ...]:
    """Parse a roi: all the starts and then all the ends, as fractions of the axes."""
    parts = numbers.split_list(name, given)
    if not parts or (isinstance(given, str) and not given.strip()):
        raise ResampError(f"`{name}` is empty: give starts, then ends, such as 0.1,0.2,0.9,0.8")
    return tuple(numbers.parse_fraction(name, part) for part in parts)


def parse_orientation(name: str, given: Any) -> str:
    """Parse an anatomical orientation code, such as "RAS" or "LPS"."""
    code = str(given).strip().upper().removesuffix("+")  # as nibabel's manual writes it
    if sorted(DIRECTIONS.get(letter, (-1,))[0] for letter in code) != [0, 1, 2]:
        raise ResampError(
            f"`{name}={given!r}` must say where x, y and z point to, with one each of "
            "R or L, A or P, and S or I: such as RAS, LPS or LIA"
        )
    return code


def parse_layout(name: str, given: Any) -> str:
    """Parse axis letters. N, D, H and W are accepted for Q, Z, Y and X."""
    axes = str(given).strip().upper().translate(_AXIS_SYNONYMS)
    # Only an input may have no axes. For an output, a space stands in as a letter to refuse.
    letters = " " if not axes and name == "to_layout" else axes
    check_axis_letters(letters, f"`{name}={given!r}`")
    return axes


def check_axis_letters(axes: str, source: str) -> None:
    """Refuse unknown or repeated axis letters. ``source`` names their origin in the message."""
    for letter in axes:
        if letter not in "XYZTCSQ":
            raise ResampError(f"{source} has the letter {letter!r}; use X, Y, Z, T, C, S and Q")
        if letter != "Q" and axes.count(letter) > 1:
            raise ResampError(f"{source} names {letter} twice; only Q may repeat")


def parse_rotation(name: str, given: Any, default_axis: str = "z") -> tuple[Angle, ...]:
    """Parse rotations into (axis, degrees) pairs, in the order given.

    The forms are "x=10,z=30", {"x": 10, "z": 30}, (10, 0, 30) for x, y and z, or one angle about
    ``default_axis``.
    """
    pairs: list[tuple[Any, Any]]
    if isinstance(given, float) and math.isfinite(given):
        return ((default_axis.upper(), float(given)),)
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str) and "=" in given:
        pairs = [item.partition("=")[::2] for item in given.split(",")]
    elif numbers.is_sequence(given) and len(given) == 3:
        pairs = list(zip("xyz", given, strict=True))
    else:
        pairs = [(default_axis, given)]
    angles = {}
    for axis, angle in pairs:
        letter, degrees = str(axis).strip().upper(), _parse_degrees(name, angle)
        if letter in ("X", "Y", "Z") and degrees is not None:
            angles[letter] = degrees
    if not angles or len(angles) < len(pairs):
        raise ResampError(
            f"`{name}={given!r}`: write degrees, such as 30, or name each axis once, as in x=-12.5"
        )
    return tuple(angles.items())


def _parse_degrees(name: str, given: Any) -> float | None:
    """Parse an angle, which may end in "°" or "deg". Return None if it is not a number."""
    if isinstance(given, str):
        pattern = rf"(?ai)\s*({numbers.DECIMAL_PATTERN})\s*(?:°|deg)?\s*"
        match = re.fullmatch(pattern, given.replace("\u2212", "-"))
        return float(match[1]) if match else None
    try:
        return float(numbers.parse_fraction(name, given))
    except (ResampError, OverflowError):
        return None


def parse_deskew(name: str, given: Any) -> Angle:
    """Parse a light sheet's angle, along y unless x is named, into degrees between 0 and 180."""
    (axis, angle), *others = parse_rotation(name, given, "y")
    if others or axis == "Z":
        raise ResampError(f"`{name}={given!r}`: give one angle, along x or y")
    if not 0 < abs(angle) < 180:
        raise ResampError(f"`{name}={given!r}`: give the sheet's angle to the scan, such as 31.8")
    return axis, angle % 180  # A sheet at −30° is the one at 150°.
