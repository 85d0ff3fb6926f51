"""Index arithmetic for the steps around a resize: crops, extents and rounded lengths."""

import math
from dataclasses import dataclass
from fractions import Fraction

from resamp.core.errors import ResampError
from resamp.core.spec import LengthAndScale


def crop_slice(axis: str, span: tuple[int | None, int | None], length: int) -> slice:
    """Resolve a crop's start and stop to a slice. Refuse one that is empty or leaves the axis.

    As in a Python slice, either end may be None or count from the end.
    """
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


def extent_overlap(start: int, size: int, length: int) -> tuple[slice, slice]:
    """Return where an extent overlaps its input, as a slice of the input and one of the extent.

    The extent has ``size`` pixels from the input's index ``start``, which is negative for padding.
    """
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
    """A rule for the output length at a scale, to serve as a ``Convention.scaled_length``."""

    # "floor", "ceil", or "nearest", which rounds halves up.
    rounding: str
    # Whether coordinates use the scale as given. It is False for a library that takes only sizes,
    # whose coordinates use the ratio of the rounded length to the input's.
    keeps_scale: bool = True

    def __call__(self, length: int, scale: Fraction) -> LengthAndScale:
        exact = length * scale
        if self.rounding == "nearest":
            exact += Fraction(1, 2)
        rounded = math.ceil(exact) if self.rounding == "ceil" else math.floor(exact)
        return rounded, scale if self.keeps_scale or not rounded else Fraction(rounded, length)
