"""Linear and cubic resizing: the precision, and the order of the passes."""

import math
from collections.abc import Sequence

import numpy as np

from resamp.core import taps as tapping
from resamp.core.dtypes import DType, real_for
from resamp.core.regions import extent
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.kernels import cpu
from resamp.plans import columns, separable_launch
from resamp.plans.tables import Roles, Tile, assign_roles, folded_roles
from resamp.runtime.launch import Launch

# Past these, float32's rounding errors could add up to more than the accuracy promised.
_MOST_SINGLE_TAPS = 600
_LARGEST_SINGLE_CUBIC_A = 4


class Separable:
    """The choices that decide a result's bits. They are made once, for the whole array."""

    def __init__(
        self, maps: Sequence[AxisMap], spec: ResizeSpec, dtype: DType, out_dtype: DType
    ) -> None:
        self.roles = roles = assign_roles(maps)
        self.dtype = dtype
        counts = [tapping.tap_count(axis, spec) for axis in maps]
        plane_taps = math.prod(counts[axis] for axis in roles.planes)
        needs_double = (
            max(*counts, plane_taps) > _MOST_SINGLE_TAPS
            or (spec.mode == "cubic" and abs(spec.cubic_coeff_a) > _LARGEST_SINGLE_CUBIC_A)
            or spec.convention.adjust_weights
        )
        self.real = "float64" if needs_double else real_for(dtype, out_dtype)
        # Any other type is converted from the unrounded sums.
        self.out_dtype = dtype if out_dtype == dtype else np.dtype(self.real)
        self.blends_planes = any(not maps[axis].untouched for axis in roles.planes)
        self.rows_first, cost = self._order_of_passes(maps, counts)
        if (folded := folded_roles(maps, roles)) and self._folded_cost(maps, folded, counts) < cost:
            self.roles, self.rows_first = folded, False
        is_whole = self._has_whole_row_weights(maps, spec, counts)
        self.choices = separable_launch.Choices(
            dtype, self.out_dtype, self.real, self.blends_planes, self.rows_first, is_whole
        )

    def _line(
        self, maps: Sequence[AxisMap], counts: list[int], first: int, last: int
    ) -> columns.Row:
        """The row that the axes from first to last make."""
        axes = maps[first : last + 1]
        return columns.Row(
            length=math.prod(axis.length for axis in axes),
            out_length=math.prod(axis.out_length for axis in axes),
            channels=math.prod(axis.length for axis in maps[last + 1 :]),
            taps=math.prod(counts[first : last + 1]),
            real=self.real,
        )

    def _order_of_passes(self, maps: Sequence[AxisMap], counts: list[int]) -> tuple[bool, float]:
        """Whether it is cheaper to blend the rows first, and the rough cycles for a plane."""
        row, column = self.roles.row, self.roles.column
        if row is None or maps[row].untouched:
            return False, 0
        if column is None:
            return not self.blends_planes and maps[row].out_length <= maps[row].length, 0
        line, converts = self._line(maps, counts, column, column), self.dtype.name != self.real
        fetch = _vectors(line.length * line.channels, line.lanes) * (1.0 if converts else 0.7)
        finish = _vectors(line.out_length * line.channels, line.lanes) * 0.7
        across = min(line.costs(line.likely_advance()).values())
        alone = fetch * columns.FETCH_COST + separable_launch.ROW_COST + across
        if not self.blends_planes:
            direct = line.costs(0, converts)
            alone = min(alone, *(direct.get(way, alone) for way in columns.DIRECT_WAYS))
        rows, taps = maps[row].out_length, counts[row]
        used = min(maps[row].length, rows * taps)
        rows_first = rows * (
            (taps + 0.5) * fetch + across + 1.5 * finish + 2 * separable_launch.ROW_COST
        )
        if self.blends_planes:
            rows_first += used * fetch * columns.FETCH_COST
        rows_last = used * alone + rows * ((taps + 0.5) * finish + separable_launch.ROW_COST)
        return rows_first <= rows_last, min(rows_first, rows_last)

    def _folded_cost(self, maps: Sequence[AxisMap], roles: Roles, counts: list[int]) -> float:
        line = self._line(maps, counts, roles.packed, roles.packed + 1)
        if line.taps > _MOST_SINGLE_TAPS:
            return math.inf
        copying = (line.length + line.out_length) * line.channels / line.lanes * columns.FETCH_COST
        return line.costs(0)["transposed"] + copying if "transposed" in line.costs(0) else math.inf

    def _has_whole_row_weights(
        self, maps: Sequence[AxisMap], spec: ResizeSpec, counts: list[int]
    ) -> bool:
        row = self.roles.row
        if row is None or not self.rows_first or self.blends_planes:
            return False
        if (self.dtype.name, self.real) != ("uint8", "float32") or not cpu.target().has("avx2"):
            return False
        axis = maps[row]
        if axis.out_length * counts[row] > 1 << 18 or not tapping.whole_multiplier(axis, spec):
            return False
        numbers = np.abs(tapping.whole_taps(axis, spec, 0, axis.out_length).weights)
        return bool(numbers.max() < 2**15 and numbers.sum(axis=1).max() * 255 < 2**31)

    def across(self, tile: Tile) -> columns.Across:
        if self.roles.column is None:
            return columns.unchanged(tile.channels)
        row = columns.Row(tile.source_columns, tile.out_columns, tile.channels, 0, self.real)
        rows = math.prod(extent(tile.region[: self.roles.packed]))
        row = row._replace(wanted_strips=-(-tile.threads // -(-rows // row.lanes)))
        all_finite = self.dtype.kind in "iu"
        if self.roles.folded:
            taps = tile.column_taps()
            cost = row._replace(taps=taps.indices.shape[1]).costs(0)["transposed"]
            return columns.listed(taps, row, "transposed", None, all_finite, cost)
        direct_type = None if self.rows_first or self.blends_planes else self.dtype.name
        return columns.choose(tile.taps(self.roles.column), row, direct_type, all_finite)

    def launch(self, tile: Tile) -> Launch:
        return separable_launch.launch(tile, self.across(tile), self.choices)


def _vectors(length: int, lanes: int) -> float:
    """The steps that blending a row takes. One shorter than a vector goes element by element."""
    return length / lanes if length >= lanes else length
