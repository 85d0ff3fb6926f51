"""Numbers as they are typed in flags, read exactly."""

import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.errors import ResampError

# The digits are limited so that no flag can ask for a number of a billion places.
DECIMAL = r"[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?"
_FRACTION = re.compile(rf"({DECIMAL})\s*(?:/\s*({DECIMAL})|(%))?", re.ASCII | re.IGNORECASE)


def fraction(name: str, text: str) -> Fraction:
    """0.5, 1/3 or 50%."""
    match = _FRACTION.fullmatch(text.strip())
    if not match:
        raise ResampError(f"`{name}`: {text!r} is not a number such as 2, 0.5, 1/3 or 50%")
    divisor = Fraction(match[2] or (100 if match[3] else 1))
    if divisor == 0:
        raise ResampError(f"`{name}`: {text!r} divides by zero")
    return Fraction(match[1]) / divisor


def positive(name: str, text: str) -> Fraction:
    number = fraction(name, text)
    if number <= 0:
        raise ResampError(f"`{name}`: each number must be above 0, but one is {text.strip()}")
    return number


def length(name: str, text: str, hint: str = "; for a factor use `scale`") -> int:
    if not re.fullmatch(r"[+-]?\d{1,30}", text.strip(), re.ASCII):
        raise ResampError(f"`{name}`: {text!r} is not a whole number of pixels{hint}")
    return int(positive(name, text))


def pixel_value(name: str, given: Any) -> float:
    """A whole number stays an int, which is exact beyond 2^53."""
    try:
        return int(given) if re.fullmatch(r"\s*[+-]?\d{1,30}\s*", str(given)) else float(given)
    except (TypeError, ValueError):
        raise ResampError(f"`{name}`: {given!r} is not a number") from None


def pair(name: str, given: Any, example: str) -> tuple[float, float]:
    parts = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
    if len(parts) != 2:
        raise ResampError(
            f"`{name}` takes two numbers with a comma, such as {example}, not {given!r}"
        )
    first, second = (pixel_value(name, part) for part in parts)
    if not (math.isfinite(first) and math.isfinite(second)):
        raise ResampError(f"`{name}`: both numbers must be finite, not {given!r}")
    return first, second
