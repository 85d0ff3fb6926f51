"""Seeing an array of any rank as planes of rows of pixels."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

_MOST_CHANNELS = 128  # a larger pixel is better treated as a row of its own
_SHORT_ROW = 32
_LONG_ENOUGH = 8  # for an axis that does not change to serve as the rows


class Roles(NamedTuple):
    """The part that each axis plays. Axes from ``packed`` on must be contiguous in memory.

    The axes after ``columns`` are a pixel's channels. With no column axis, a row is one long pixel;
    with two, a plane is folded into a row.
    """

    planes: tuple[int, ...]
    row: int | None
    columns: tuple[int, ...]
    packed: int
    order: tuple[int, ...]  # as a planner wants them, with −1 for a row or column that is missing
    words: bytes  # for ``kernels.resize.plan_stretch``


@functools.cache
def _roles(rank: int, row: int | None, packed: int, count: int) -> Roles:
    planes = tuple(axis for axis in range(packed) if axis != row)
    columns = tuple(range(packed, packed + count))
    order = (*planes, -1 if row is None else row, *(columns or [-1]))
    words = struct.pack(f"{2 + len(order)}q", rank, packed, *order)
    return Roles(planes, row, columns, packed, order, words)


@functools.lru_cache(256)
def _last_two(touched: tuple[bool, ...]) -> tuple[int | None, int, bool]:
    """The last two axes that change, and whether they are neighbours and the only ones."""
    *others, last = (axis for axis, changes in enumerate(touched) if changes)
    return others[-1] if others else None, last, others == [last - 1]


def assign_roles(
    shape: Sequence[int], touched: tuple[bool, ...], copied_size: int = 0
) -> tuple[Roles, int]:
    """The roles, and the channels of a pixel. Some axis must change.

    Elements that are copied and not blended have ``copied_size``. Their planes are folded if they
    are many and small, such as feature maps, whose rows are too short for vectors.
    """
    row, last, is_plane = _last_two(touched)
    rank, channels = len(shape), math.prod(shape[last + 1 :])
    if channels * (copied_size // 4 or 1) > _MOST_CHANNELS:
        return _roles(rank, last, last + 1, 0), channels
    if row is None:
        row = _best_row(shape, last)
    elif copied_size and is_plane and shape[last] < _SHORT_ROW and shape[row] < _SHORT_ROW:
        above = _best_row(shape, row)
        if above is not None and shape[above] >= _LONG_ENOUGH:
            return _roles(rank, above, row, 2), channels
    return _roles(rank, row, last, 1), channels


def _best_row(shape: Sequence[int], before: int) -> int | None:
    """Of axes that do not change: the last one that is not short."""
    return max(range(before), key=lambda axis: (shape[axis] >= _LONG_ENOUGH, axis), default=None)
