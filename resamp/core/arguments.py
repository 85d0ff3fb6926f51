"""Checks of single arguments. Each takes the parameter's name, for its error message."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from resamp.core.errors import ResampError, warn
from resamp.core.fractions import to_fraction
from resamp.core.text import join_words

T = TypeVar("T")


def check_choice(name: str, value: object, allowed: Collection[str]) -> str:
    """Return the value in lower case, or refuse it if it is not one of those allowed.

    Bytes are decoded. A value in the wrong letter case is accepted, with a warning.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ResampError(f"unknown {name} {value!r}: use one of {', '.join(allowed)}")
    if value not in allowed:
        warn(f"{name} {value!r} is read as {value.lower()!r}; other runtimes may refuse it")
    return value.lower()


def check_flag(name: str, value: object) -> bool:
    """Return 0 or 1 as a bool, and refuse anything else."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ResampError(f"{name} is {value!r}: use 0 or 1")
    return bool(value)


def check_whole_number(name: str, value: Any) -> int:
    """Return the value as an int. A float is accepted if it has no fractional part."""
    number = to_fraction(name, value)
    if number.denominator != 1:
        raise ResampError(f"{name} must be whole numbers, not {value}")
    return int(number)


def check_list(name: str, values: Any, check_item: Callable[[str, Any], T]) -> tuple[T, ...] | None:
    """Return a 1-D input as a tuple of checked items, or None if it is absent or empty."""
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
    return tuple(check_item(name, value) for value in values) or None


def require_one_of(alternatives: Mapping[str, object], question: str) -> str:
    """Return the name of the only alternative that is not None. Refuse none, or several.

    ``question`` completes the message "say …" when none is given, as "where to clip" does.
    """
    given = [name for name, value in alternatives.items() if value is not None]
    if len(given) > 1:
        raise ResampError(f"{' and '.join(f'`{n}`' for n in given)} conflict: give one of them")
    if not given:
        names = join_words([f"`{name}`" for name in alternatives], "or")
        raise ResampError(f"say {question}: give {names}")
    return given[0]
