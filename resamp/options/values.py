"""Parsers and types for options that are words, switches, files or pixel values."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from resamp.core.choices import DTYPE_NAMES
from resamp.core.errors import ResampError
from resamp.core.filters import MODES
from resamp.options import numbers
from resamp.options.declaration import ValueType

# Words that some options take in place of a number or a name.
ALL, AUTO, MEAN, NONE = "all", "auto", "mean", "none"
# A number for each channel, or one for all; or AUTO.
PerChannel = tuple[float, ...] | str
_SMALLEST_FLOAT32 = 2.0**-149
# A count of pyramid levels from this on is refused at once, before the image's size is known.
_LEVELS_LIMIT = 10_000


class FilterModes(NamedTuple):
    """The parsed `mode`: a filter for all axes, if one was named, and any for single axes."""

    default: str | None = None
    by_axis: tuple[tuple[str, str], ...] = ()


def parse_word(name: str, given: Any, allowed: Sequence[str]) -> str:
    """Parse one of the allowed words, in any letter case."""
    word = given.strip().lower() if isinstance(given, str) else None
    if word is None or word not in allowed:
        raise ResampError(f"unknown `{name}` {given!r}: use one of {', '.join(allowed)}")
    return word


def word_type(allowed: Sequence[str], metavar: str = "") -> ValueType[str]:
    """Build the type of an option that takes one of these words."""
    metavar = metavar or f"[{'|'.join(allowed)}]"
    return ValueType(partial(parse_word, allowed=allowed), metavar, allowed)


def parse_switch(name: str, given: Any) -> bool:
    if numbers.is_sequence(given) or given not in (0, 1):
        raise ResampError(f"`{name}` is {given!r}: use True or False")
    return bool(given)


def take_as_given(name: str, given: Any) -> Any:
    """Return the value unchecked. The library reads it later, as it does a file or an array."""
    return given


# A switch has one flag. An on/off option also has a --no-… flag.
SWITCH = ValueType(parse_switch, form="switch")
ON_OR_OFF = ValueType(parse_switch, form="on/off")
FILE = ValueType(take_as_given, "FILE", form="path")
FILES = ValueType(take_as_given, "FILE", form="paths")


def parse_modes(name: str, given: Any) -> FilterModes:
    """Parse a filter for all axes and any for single ones, as in "bspline,z=nearest"."""
    if isinstance(given, Mapping):
        pairs = [(str(axis), mode) for axis, mode in given.items()]
    else:
        pairs = [item.rpartition("=")[::2] for item in str(given).split(",")]
    modes: dict[str, str] = {}
    for axis, mode in pairs:
        if len(letter := axis.strip().upper()) > 1 or letter in modes:
            raise ResampError(
                f"`{name}={given!r}`: give one for all axes, then any for one: bspline,z=nearest"
            )
        modes[letter] = parse_word(name, mode, MODES)
    return FilterModes(modes.pop("", None), tuple(modes.items()))


def parse_dtype(name: str, given: Any) -> str:
    """Parse anything that NumPy takes for a dtype into the name of a supported one."""
    given = given.strip().lower() if isinstance(given, str) else given
    if not isinstance(given, str) or given not in DTYPE_NAMES:
        import numpy as np

        with suppress(TypeError, ValueError, SyntaxError):
            given = np.dtype(given).name
    return parse_word(name, given, DTYPE_NAMES)


def parse_nodata(name: str, given: Any) -> float | str:
    """Parse a number, or the word "none"."""
    if isinstance(given, str) and given.strip().lower() == NONE:
        return NONE
    return numbers.parse_number(name, given)


def parse_per_channel(name: str, given: Any) -> PerChannel:
    """Parse finite numbers, one for each channel or one for all, or the word "auto"."""
    if isinstance(given, str) and given.strip().lower() == AUTO:
        return AUTO
    items = numbers.split_list(name, given)
    values = tuple(float(numbers.parse_number(name, item)) for item in items)
    if not values or not all(map(math.isfinite, values)):
        raise ResampError(f"`{name}` takes finite numbers, one for each channel, not {given!r}")
    return values


def parse_fill(name: str, given: Any) -> float | tuple[float, ...] | str:
    """Parse one value, one for each channel, or the word "mean"."""
    if isinstance(given, str) and given.strip().lower() == MEAN:
        return MEAN
    values = tuple(numbers.parse_number(name, item) for item in numbers.split_list(name, given))
    if not values:
        raise ResampError(f"`{name}` is empty: give one value, or one for each channel")
    return values if len(values) > 1 else values[0]


def parse_divisors(name: str, given: Any) -> PerChannel:
    """Parse as ``parse_per_channel`` does, but refuse a number that is not positive in float32."""
    values = parse_per_channel(name, given)
    if isinstance(values, tuple) and min(values) < _SMALLEST_FLOAT32:
        raise ResampError(f"`{name}` divides, so each number must be above 0, not {min(values):g}")
    return values


def parse_percentiles(name: str, given: Any) -> tuple[float, float]:
    bare = given.replace("%", "") if isinstance(given, str) else given
    low, high = numbers.parse_pair(name, bare, "1,99")
    if not 0 <= low <= high <= 100:
        raise ResampError(f"`{name}={given!r}` must rise, within 0 to 100")
    return low, high


def parse_window(name: str, given: Any) -> tuple[float, float]:
    """Parse a window's level and width, and return its lower and upper bound."""
    level, width = numbers.parse_pair(name, given, "40,400")
    if width <= 0:
        raise ResampError(f"`{name}={given!r}` is LEVEL,WIDTH: the width must be above 0")
    return level - width / 2, level + width / 2


def parse_quality(name: str, given: Any) -> int:
    with suppress(ResampError):
        if (number := numbers.parse_number(name, given)) in range(1, 101):
            return int(number)
    raise ResampError(f"`{name}` must be from 1 to 100, not {given}")


def parse_levels(name: str, given: Any) -> int | str:
    """Parse a number of pyramid levels, or the word "auto"."""
    if isinstance(given, str) and given.strip().lower() == AUTO:
        return AUTO
    with suppress(ResampError):
        if (count := numbers.parse_length(name, given)) < _LEVELS_LIMIT:
            return count
    raise ResampError(f"`{name}={given!r}` is not a number from 1, nor auto")


def parse_series(name: str, given: Any) -> int | str:
    """Recognise the word "all". Any other number or name is left for the file's reader to check."""
    return ALL if isinstance(given, str) and given.strip().lower() == ALL else given


def parse_any_word(name: str, given: Any) -> str:
    """Return the value as lower-case text, such as a compression that only a format can check."""
    return str(given).strip().lower()


def parse_threads(name: str, given: Any) -> int | None:
    """Check a number of threads. None stands for all that are available."""
    if given is None or (type(given) is int and given > 0):
        return given
    if not isinstance(given, Integral) or given < 1:
        raise ResampError(f"`{name}` is {given!r}: use a whole number from 1, or None for all")
    return int(given)
