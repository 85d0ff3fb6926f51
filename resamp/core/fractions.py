"""Numbers as exact fractions. This module imports no NumPy, since the options' parsers use it."""

import math
from fractions import Fraction
from numbers import Integral
from typing import Any

from resamp.core.errors import ResampError

# The largest denominator of a fraction that a float may be taken to stand for.
_MAX_DENOMINATOR = 10**6


def check_real_number(name: str, value: Any) -> float:
    """Return the value as a float, and refuse text or anything else that is not a number."""
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ResampError(f"{name} must be a number, not {value!r}")


def to_fraction(name: str, value: Any) -> Fraction:
    """Convert a finite number to the fraction that it stands for.

    A float64 becomes the simple fraction that rounds to it, if there is one: 0.1 is 1/10. A
    float32, or a narrower float, becomes its exact binary value.
    """
    if isinstance(value, Fraction):
        return value
    if isinstance(value, Integral):
        return Fraction(int(value))
    number = check_real_number(name, value)
    if not math.isfinite(number):
        raise ResampError(f"{name} must be finite, not {number}")
    exact = Fraction(number)
    if getattr(value, "itemsize", 8) < 8:
        return exact
    simple = exact.limit_denominator(_MAX_DENOMINATOR)
    return simple if float(simple) == number else exact
