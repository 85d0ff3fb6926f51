"""The arithmetic around a resize: where a crop and an extent lie, and how a length is rounded."""

import math
from dataclasses import dataclass
from fractions import Fraction

from resamp.core.errors import ResampError
from resamp.core.spec import Scaled


def cut(axis: str, span: tuple[int | None, int | None], length: int) -> slice:
    """The part of an axis that a crop takes."""
    start, stop = (span[0] or 0), (length if span[1] is None else span[1])
    if start < 0:
        start += length
    if stop < 0:
        stop += length
    if not 0 <= start < stop <= length:
        asked = ":".join("" if end is None else str(end) for end in span)
        fault = "is empty" if 0 <= stop <= start < length else "leaves the input"
        raise ResampError(
            f"`crop` {fault}: {axis.lower()} runs over 0:{length}, and it asks for {asked}; "
            + ("ends are excluded" if fault == "is empty" else "crop less, or pad with `extent`")
        )
    return slice(start, stop)


def overlap(start: int, size: int, length: int) -> tuple[slice, slice]:
    """Where an extent and its input meet: in the input, and in the extent."""
    low, high = max(start, 0), min(start + size, length)
    return slice(low, high), slice(low - start, high - start)


def check_fill_count(count: int, channels: int) -> None:
    if count != channels:
        noun = "channel" if channels == 1 else "channels"
        raise ResampError(
            f"`fill` has {count} numbers, but the image has {channels} "
            f"{noun}: give one for each, or one for all"
        )


@dataclass(frozen=True)
class RoundedLength:
    """The length for a scale: the floor, the ceiling, or the nearest, with halves rounded up."""

    how: str
    # False for a library that takes only sizes, so that out/in enters its coordinates.
    keeps_scale: bool = True

    def __call__(self, length: int, scale: Fraction) -> Scaled:
        exact = length * scale
        if self.how == "nearest":
            exact += Fraction(1, 2)
        rounded = math.ceil(exact) if self.how == "ceil" else math.floor(exact)
        return rounded, scale if self.keeps_scale or not rounded else Fraction(rounded, length)
