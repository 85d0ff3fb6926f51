"""Checks of single arguments. Each names the parameter that it refuses."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.errors import ResampError, warn
from resamp.core.text import in_words


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    """An attribute's value among those allowed. Letter case is forgiven, with a note."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ResampError(f"unknown {name} {value!r}: use one of {', '.join(allowed)}")
    if value not in allowed:
        warn(f"{name} {value!r} is read as {value.lower()!r}; other runtimes may refuse it")
    return value.lower()


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ResampError(f"{name} is {value!r}: use 0 or 1")
    return bool(value)


def real_number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ResampError(f"{name} must be a number, not {value!r}")


def meant(name: str, value: Any) -> Fraction:
    """A float32 is its exact binary value; any wider float is the simple fraction behind it."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, int | np.integer):
        return Fraction(int(value))
    number = real_number(name, value)
    if not math.isfinite(number):
        raise ResampError(f"{name} must be finite, not {number}")
    exact = Fraction(number)
    if isinstance(value, np.generic) and value.itemsize < 8:
        return exact
    simple = exact.limit_denominator(10**6)
    return simple if float(simple) == number else exact


def whole_number(name: str, value: Any) -> int:
    number = meant(name, value)
    if number.denominator != 1:
        raise ResampError(f"{name} must be whole numbers, not {value}")
    return int(number)


def listed(name: str, values: Any, read: Callable[[str, Any], Any]) -> tuple[Any, ...] | None:
    """A 1-D input as a tuple, or None when it is absent or empty."""
    if values is None:
        return None
    if not isinstance(values, list | tuple | range):
        values = np.asarray(values)
        if values.size == 0:
            return None
        if values.ndim != 1:
            raise ResampError(
                f"{name} must be 1-D, one number for each axis, but has shape {values.shape}"
            )
    if any(np.ndim(value) for value in values):
        raise ResampError(f"{name} must be 1-D, one number for each axis, but is nested")
    return tuple(read(name, value) for value in values) or None


def flag_text(name: str, value: Any, between: str = "x") -> str:
    """A keyword's value as its flag would have it: 2, (640, None) and {"z": 1} are 2, 640x, z=1."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return ",".join(f"{axis}={flag_text(name, side)}" for axis, side in value.items())
    if isinstance(value, Sequence) or np.ndim(value):
        return between.join("" if side is None else flag_text(name, side) for side in value)
    number = meant(name, value := value[()] if isinstance(value, np.ndarray) else value)
    # A decimal is the number that the flag would be given, unless it only stands for one like 1/3.
    if isinstance(value, float) and (number.denominator > 10**6 or number == Fraction(str(value))):
        return str(value).removesuffix(".0")
    return str(number)


def one_of(ways: Mapping[str, Any], question: str) -> str:
    """The name of the only one that is given."""
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise ResampError(f"{' and '.join(f'`{n}`' for n in given)} conflict: give one of them")
    if not given:
        raise ResampError(f"say {question}: give {in_words([f'`{n}`' for n in ways], 'or')}")
    return given[0]
