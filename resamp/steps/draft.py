"""``draft``: a resize that reads the smallest reduced version that is large enough.

Its outputs fall where those of the full-size job do, so lengths and geometry are that job's.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from resamp.core import taps
from resamp.core.arrays import Data
from resamp.core.coordinates import untouched
from resamp.core.description import shape_text
from resamp.core.levels import Level
from resamp.core.spec import AxisMap, ResizeSpec, line_of
from resamp.formats.common.reductions import reductions
from resamp.plans.resize_grid import ResizeGrid

# A level's place is kept to this many parts of a pixel, so that the taps fit in 64 bits.
_FINEST = 1 << 20
# In pixels. A level's length that falls this far short of a whole number still counts as that.
_LENGTH_TOLERANCE = 1e-6


class Draft(NamedTuple):
    """What stands in for the resize's own input, attributes and grid."""

    data: Data
    spec: ResizeSpec
    grid: ResizeGrid

    @property
    def name(self) -> str:
        return f"reading a draft of {shape_text(self.data.shape)}"


def find_draft(data: Data, spec: ResizeSpec, maps: tuple[AxisMap, ...]) -> Draft | None:
    """None where the full size has to be read."""
    if spec.crops:
        # What lies outside the input is decided by its pixels' centres, which a level moves.
        if any(len(taps.inside(axis, spec)) < axis.out_length for axis in maps):
            return None
        spec = spec._replace(coordinate_transformation_mode="half_pixel", roi=None)
    for level in reversed(reductions(data)):
        if all(map(_suffices, maps, level.steps)):
            return Draft(level.open(), spec, ResizeGrid.of_maps(_on_level(maps, level)))
    return None


def _suffices(axis: AxisMap, step: float) -> bool:
    """Whether a level with pixels of this size has as many along the axis as the output would."""
    if step == 1 or axis.untouched or not axis.step:
        return step == 1
    return math.floor(axis.length / step + _LENGTH_TOLERANCE) >= max(
        axis.length // abs(axis.step), 1
    )


def _on_level(maps: tuple[AxisMap, ...], level: Level) -> tuple[AxisMap, ...]:
    moved = []
    for axis, length, *place in zip(maps, level.shape, level.steps, level.firsts, strict=True):
        step, first = (Fraction(number).limit_denominator(_FINEST) for number in place)
        if (step, first) == (1, 0) and (axis.untouched or length == axis.length):
            moved.append(axis)
            continue
        line = line_of((axis.first - first) / step, axis.step / step)
        if line == (0, 1, 1) and length == axis.out_length:
            moved.append(untouched(length))
            continue
        ratio = (axis.scale * step).as_integer_ratio()
        moved.append(axis._replace(length=length, ratio=ratio, line=line, untouched=False))
    return tuple(moved)
