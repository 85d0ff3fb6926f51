"""The `draft` option: a resize reads the smallest reduced level that is large enough.

The output pixels lie where those of the full-size resize do, so the shape and the geometry of the
result are the same.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from resamp.core import taps
from resamp.core.arrays import Data
from resamp.core.coordinates import untouched_map
from resamp.core.description import shape_text
from resamp.core.levels import Level
from resamp.core.spec import AxisMap, ResizeSpec, to_integer_line
from resamp.formats.common.reductions import find_reduced_levels
from resamp.plans.resize_grid import ResizeGrid

# The largest denominator of a level's step and offset, so that the taps fit in 64 bits.
_MAX_DENOMINATOR = 1 << 20
# In pixels. A level's length that falls this far short of a whole number still counts as that.
_LENGTH_TOLERANCE = 1e-6


class Draft(NamedTuple):
    """A reduced level, with the spec and the grid that resize it in place of the full image."""

    data: Data
    spec: ResizeSpec
    grid: ResizeGrid

    @property
    def note(self) -> str:
        return f"reading a draft of {shape_text(self.data.shape)}"


def find_draft(data: Data, spec: ResizeSpec, maps: tuple[AxisMap, ...]) -> Draft | None:
    """Find the smallest reduced level that is large enough for the resize.

    Return None if only the full size is.
    """
    if spec.crops:
        # The input's pixel centres decide which outputs are filled, and a level has other centres.
        if any(len(taps.interpolated_outputs(axis, spec)) < axis.out_length for axis in maps):
            return None
        spec = spec._replace(coordinate_transformation_mode="half_pixel", roi=None)
    for level in reversed(find_reduced_levels(data)):
        if all(map(_is_fine_enough, maps, level.steps)):
            return Draft(level.open(), spec, ResizeGrid.from_maps(_maps_on_level(maps, level)))
    return None


def _is_fine_enough(axis: AxisMap, step: float) -> bool:
    """Whether a level with pixels ``step`` wide has at least the output's resolution."""
    if step == 1 or axis.untouched or not axis.step:
        return step == 1
    return math.floor(axis.length / step + _LENGTH_TOLERANCE) >= max(
        axis.length // abs(axis.step), 1
    )


def _maps_on_level(maps: tuple[AxisMap, ...], level: Level) -> tuple[AxisMap, ...]:
    """Rewrite the coordinate maps so that they index the level instead of the full image."""
    level_maps = []
    for axis, length, *step_and_first in zip(
        maps, level.shape, level.steps, level.first_centres, strict=True
    ):
        step, first = (
            Fraction(number).limit_denominator(_MAX_DENOMINATOR) for number in step_and_first
        )
        if (step, first) == (1, 0) and (axis.untouched or length == axis.length):
            level_maps.append(axis)
            continue
        line = to_integer_line((axis.first - first) / step, axis.step / step)
        if line == (0, 1, 1) and length == axis.out_length:
            level_maps.append(untouched_map(length))
            continue
        ratio = (axis.scale * step).as_integer_ratio()
        level_maps.append(axis._replace(length=length, ratio=ratio, line=line, untouched=False))
    return tuple(level_maps)
