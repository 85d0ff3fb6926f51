"""Cutting a resize into pieces, so that its tables and copies stay small at any size."""

import math
from collections.abc import Sequence

from resamp.core.regions import Region, region_shape
from resamp.core.spec import AxisMap
from resamp.kernels.compiler.requests import MAX_TABLE_ENTRIES
from resamp.plans.roles import AxisRoles
from resamp.plans.strides import MAX_COPY_BYTES

# Tables are sized for a horizontal pass by permutes if pixels have up to so many channels, and the
# step is below so many input pixels per output pixel.
_MAX_PERMUTED_CHANNELS = 16
_MAX_PERMUTED_STEP = 8
# An axis is cheap to halve if it is over so many times as long as the overlap of its halves.
_MIN_SPAN_PER_OVERLAP = 8


def axis_with_too_many_taps(
    region: Region, maps: Sequence[AxisMap], tap_counts: Sequence[int], roles: AxisRoles
) -> int | None:
    """Find an axis to halve because a table of taps would be too large. None if all fit."""
    lengths = region_shape(region)
    entries = [length * count for length, count in zip(lengths, tap_counts, strict=True)]
    if roles.columns and abs(maps[column := roles.columns[-1]].step) < _MAX_PERMUTED_STEP:
        channels = math.prod(lengths[column + 1 :])
        if channels <= _MAX_PERMUTED_CHANNELS:  # a permute's table lists every channel
            entries[column] *= channels
    for table in (roles.planes, (roles.row,), roles.columns):
        axes = [axis for axis in table if axis is not None]
        divisible = [axis for axis in axes if lengths[axis] > 1]
        if divisible and math.prod(entries[axis] for axis in axes) > MAX_TABLE_ENTRIES:
            return divisible[0]
    return None


def axis_with_too_much_to_copy(
    region: Region, source_region: Region, tap_counts: Sequence[int], copied_bytes: int
) -> int | None:
    """Find an axis to halve because too many bytes would be copied for the kernel, or None."""
    if copied_bytes <= MAX_COPY_BYTES:
        return None
    spans = [
        max(pair) for pair in zip(region_shape(region), region_shape(source_region), strict=True)
    ]
    divisible = [axis for axis, length in enumerate(region_shape(region)) if length > 1]
    # Prefer outer axes, but not where the halves' overlap would be most of their work.
    long_enough = [
        axis for axis in divisible if spans[axis] > _MIN_SPAN_PER_OVERLAP * (tap_counts[axis] - 1)
    ]
    return long_enough[0] if long_enough else max(divisible, key=spans.__getitem__, default=None)


def split_in_half(region: Region, axis: int) -> list[Region]:
    low, high = region[axis].start, region[axis].stop
    middle = (low + high) // 2
    return [
        (*region[:axis], slice(*ends), *region[axis + 1 :])
        for ends in ((low, middle), (middle, high))
    ]
