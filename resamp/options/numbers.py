"""Parsers for single numbers, which read a flag's text or a Python value exactly."""

import math
import re
from fractions import Fraction
from numbers import Integral
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.core.fractions import to_fraction
from resamp.core.units import METRES_PER_UNIT, normalise_length_unit

# The digits are limited so that no flag can ask for a number of a billion places.
DECIMAL_PATTERN = r"[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?"
_FRACTION_PATTERN = rf"(?ai)({DECIMAL_PATTERN})\s*(?:/\s*({DECIMAL_PATTERN})|(%))?"
_WHOLE_PATTERN = r"(?a)\s*[+-]?\d{1,30}\s*"


class Distance(NamedTuple):
    """A length with its unit."""

    number: Fraction
    # None stands for the file's own unit.
    unit: str | None


def is_sequence(given: Any) -> bool:
    """Whether it is a list, a tuple, or an array with at least one axis."""
    return isinstance(given, list | tuple | range) or bool(getattr(given, "ndim", 0))


def split_list(name: str, given: Any) -> list[Any]:
    """Split a sequence, or text with commas, into a flat list. One number is a list of one."""
    if isinstance(given, str):
        return given.strip().strip("()[]").split(",")
    if not is_sequence(given):
        return [given]
    return [item for each in given for item in split_list(name, each)]


def parse_fraction(name: str, given: Any) -> Fraction:
    """Parse a number such as 0.5, 1/3 or 50% into an exact fraction."""
    if not isinstance(given, str):
        number = to_fraction(f"`{name}`", given)
        # A float that is no simple fraction means the decimal that was typed, as a flag does.
        return Fraction(str(given)) if isinstance(given, float) and number == given else number
    match = re.fullmatch(_FRACTION_PATTERN, given.strip())
    if not match:
        raise ResampError(f"`{name}`: {given!r} is not a number such as 2, 0.5, 1/3 or 50%")
    divisor = Fraction(match[2] or (100 if match[3] else 1))
    if divisor == 0:
        raise ResampError(f"`{name}`: {given!r} divides by zero")
    return Fraction(match[1]) / divisor


def parse_positive(name: str, given: Any) -> Fraction:
    number = parse_fraction(name, given)
    if number <= 0:
        raise _not_positive_error(name, given)
    return number


def _not_positive_error(name: str, given: Any) -> ResampError:
    return ResampError(f"`{name}`: each number must be above 0, but one is {str(given).strip()}")


def parse_whole_number(name: str, given: Any) -> int:
    """Parse a whole number of pixels, which may be negative."""
    if type(given) is int:
        return given
    if isinstance(given, str):
        if re.fullmatch(_WHOLE_PATTERN, given):
            return int(given)
    elif (number := to_fraction(f"`{name}`", given)).denominator == 1:
        return int(number)
    hint = "; for a factor use `scale`" if name in ("size", "shape") else ""
    raise ResampError(f"`{name}`: {given!r} is not a whole number of pixels{hint}")


def parse_length(name: str, given: Any) -> int:
    """Parse a whole number above 0."""
    if (length := parse_whole_number(name, given)) <= 0:
        raise _not_positive_error(name, given)
    return length


def parse_distance(name: str, given: Any) -> Distance:
    """Parse a positive length with an optional unit, such as 2, 0.5mm or 2.2A."""
    if not isinstance(given, str):
        return Distance(parse_positive(name, given), None)
    number, unit = re.split(r"(?=[^\d.]*\Z)", given.strip().lower(), maxsplit=1)
    unit = normalise_length_unit(unit) or unit.strip()
    if not number or (unit and unit not in METRES_PER_UNIT):
        wanted = "iso, nor a number" if name == "spacing" else "a number"
        raise ResampError(
            f"`{name}`: {given!r} is not {wanted}, bare or in {', '.join(METRES_PER_UNIT)}"
        )
    return Distance(parse_positive(name, number), unit or None)


def parse_number(name: str, given: Any) -> float:
    """Parse any number, such as a pixel's value. An int stays one, so it is exact beyond 2^53."""
    is_whole = (
        re.fullmatch(_WHOLE_PATTERN, given)
        if isinstance(given, str)
        else isinstance(given, Integral)
    )
    try:
        number = int(given) if is_whole else float(given)
    except (TypeError, ValueError):
        raise ResampError(f"`{name}`: {given!r} is not a number") from None
    # Always the same NaN object: a cache key that holds a NaN matches only that very object.
    return math.nan if number != number else number


def parse_pair(name: str, given: Any, example: str) -> tuple[float, float]:
    """Parse two finite numbers. ``example`` is shown in the error message."""
    parts = split_list(name, given)
    if len(parts) != 2:
        raise ResampError(
            f"`{name}` takes two numbers with a comma, such as {example}, not {given!r}"
        )
    first, second = (parse_number(name, part) for part in parts)
    if not (math.isfinite(first) and math.isfinite(second)):
        raise ResampError(f"`{name}`: both numbers must be finite, not {given!r}")
    return first, second
