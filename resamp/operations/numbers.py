"""Numbers as they are typed in flags, read exactly."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from resamp.core.errors import ResampError

# The digits are limited so that no flag can ask for a number of a billion places.
DECIMAL = r"[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?"
_FRACTION = re.compile(rf"({DECIMAL})\s*(?:/\s*({DECIMAL})|(%))?", re.ASCII | re.IGNORECASE)


def fraction(flag: str, text: str) -> Fraction:
    """0.5, 1/3 or 50%."""
    match = _FRACTION.fullmatch(text.strip())
    if not match:
        raise ResampError(f"{flag}: {text!r} is not a number such as 2, 0.5, 1/3 or 50%")
    divisor = Fraction(match[2] or (100 if match[3] else 1))
    if divisor == 0:
        raise ResampError(f"{flag}: {text!r} divides by zero")
    return Fraction(match[1]) / divisor


def positive(flag: str, text: str) -> Fraction:
    number = fraction(flag, text)
    if number <= 0:
        raise ResampError(f"{flag}: each number must be above 0, but one is {text.strip()}")
    return number


def length(flag: str, text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,30}", text.strip(), re.ASCII):
        raise ResampError(
            f"{flag}: {text!r} is not a whole number of pixels; for a factor use --scale"
        )
    return int(positive(flag, text))


def value(flag: str, text: str) -> float:
    """A pixel value. A whole number stays an int, which is exact beyond 2^53."""
    try:
        return int(text) if re.fullmatch(r"\s*[+-]?\d{1,30}\s*", text) else float(text)
    except ValueError:
        raise ResampError(f"{flag}: {text!r} is not a number") from None


def pair(flag: str, text: str, example: str) -> tuple[float, float]:
    parts = text.split(",")
    if len(parts) != 2:
        raise ResampError(f"{flag} takes two numbers with a comma, such as {example}, not {text!r}")
    first, second = (value(flag, part) for part in parts)
    if not (math.isfinite(first) and math.isfinite(second)):
        raise ResampError(f"{flag}: both numbers must be finite, not {text!r}")
    return first, second
