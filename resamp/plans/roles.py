"""Viewing an array of any rank as the resize kernels do: as planes of rows of pixels."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

_MAX_CHANNELS = 128  # a larger pixel is better treated as a row of its own
_SHORT_ROW = 32  # a plane with both sides shorter than this may be folded into a row
_MIN_ROWS = 8  # the length from which an unchanged axis serves well as the row axis


class AxisRoles(NamedTuple):
    """The role of each axis in a resize kernel: a plane's, the row's, a column's or a channel's.

    The axes after ``columns`` are a pixel's channels. With no column axis, a row is one long pixel;
    with two, a plane is folded into a row.
    """

    planes: tuple[int, ...]
    row: int | None
    columns: tuple[int, ...]
    first_packed: int  # from this axis on, the arrays must be contiguous in memory
    order: tuple[int, ...]  # planes, row, columns; with −1 for a row or column that is missing
    words: bytes  # the rank, the first packed axis and the order, for ``plan_stretch``


@functools.cache
def _make_roles(rank: int, row: int | None, first_packed: int, column_count: int) -> AxisRoles:
    """Make the roles in which ``column_count`` column axes begin at ``first_packed``."""
    planes = tuple(axis for axis in range(first_packed) if axis != row)
    columns = tuple(range(first_packed, first_packed + column_count))
    order = (*planes, -1 if row is None else row, *(columns or [-1]))
    words = struct.pack(f"{2 + len(order)}q", rank, first_packed, *order)
    return AxisRoles(planes, row, columns, first_packed, order, words)


@functools.lru_cache(256)
def _last_two_changed_axes(changed: tuple[bool, ...]) -> tuple[int | None, int, bool]:
    """Find the last two axes that change, and whether they are neighbours and the only ones.

    The first is None if just one axis changes.
    """
    *others, last = (axis for axis, changes in enumerate(changed) if changes)
    return others[-1] if others else None, last, others == [last - 1]


def assign_roles(
    shape: Sequence[int], changed: tuple[bool, ...], copied_itemsize: int = 0
) -> tuple[AxisRoles, int]:
    """Assign a role to each axis, and count the channels of a pixel. Some axis must change.

    ``copied_itemsize`` is the size of an element if elements are only copied, as in nearest, and 0
    if they are blended. Copied planes that are many and small, such as feature maps, are each
    folded into a row, since their own rows are too short for vectors.
    """
    row, last, is_plane = _last_two_changed_axes(changed)
    rank, channels = len(shape), math.prod(shape[last + 1 :])
    if channels * (copied_itemsize // 4 or 1) > _MAX_CHANNELS:
        return _make_roles(rank, last, last + 1, 0), channels
    if row is None:
        row = _choose_row_axis(shape, last)
    elif copied_itemsize and is_plane and shape[last] < _SHORT_ROW and shape[row] < _SHORT_ROW:
        above = _choose_row_axis(shape, row)
        if above is not None and shape[above] >= _MIN_ROWS:
            return _make_roles(rank, above, row, 2), channels
    return _make_roles(rank, row, last, 1), channels


def _choose_row_axis(shape: Sequence[int], before: int) -> int | None:
    """Choose an unchanged axis as the row axis: the last one that is not short, else the last.

    Only the axes below ``before`` count. Return None if there are none.
    """
    return max(range(before), key=lambda axis: (shape[axis] >= _MIN_ROWS, axis), default=None)
