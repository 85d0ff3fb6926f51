"""Trying hundreds of conventions cheaply, on a lattice of the result's most telling pixels.

A convention that misses there cannot fit the whole result, so only the rest are worth a real
resize.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from resamp.core import taps
from resamp.core.arrays import Array
from resamp.core.coordinates import pass_order
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.identification.candidates import Candidate
from resamp.identification.pair import Pair

# By spatial rank: an axis is cut into this many bands, and each gives its roughest line.
BANDS = {1: 200, 2: 12, 3: 4}
# A line's roughness is measured on at most this many points along each other axis.
ROUGHNESS_POINTS = 64
# No filter reaches further than this, with its shift, in pixels of the coarser of the two grids.
MAX_REACH = 8


@dataclass(frozen=True, eq=False)
class AxisTaps:
    """The inputs and weights of the lattice's outputs along one axis, as [outputs, taps]."""

    axis: int
    positions: Array  # among the inputs that the lattice holds
    weights: Array

    def apply(self, values: Array) -> Array:
        """Resize the values along this axis."""
        before, after = values.shape[: self.axis], values.shape[self.axis + 1 :]
        stacked = values.reshape(math.prod(before), values.shape[self.axis], -1)
        sums = np.einsum("ok,boka->boa", self.weights, stacked.take(self.positions, axis=1))
        return sums.reshape(*before, len(self.weights), *after)


class Lattice:
    """The result's pixels where a few lines of each axis cross, and the inputs near them.

    It predicts what a candidate gives there, in NumPy. Tables and passes that candidates have in
    common are computed once.
    """

    def __init__(self, pair: Pair, lines: Sequence[Array] | None = None) -> None:
        """Sample the pair at ``lines``, which are each axis's indices in its ``content_region``.

        By default they are the edges and the roughest lines.
        """
        self.pair = pair
        content = pair.result[pair.content_region]
        lines = lines or _choose_lines(content)
        self.result = content[np.ix_(*lines)]
        starts = pair.extent_starts or [0] * len(lines)
        self.output_indices = [
            line + max(start, 0) for line, start in zip(lines, starts, strict=True)
        ]
        self.input_indices = [
            _inputs_near(*each)
            for each in zip(self.output_indices, pair.lengths, pair.out_lengths, strict=True)
        ]
        real = np.float32 if pair.source.dtype.itemsize <= 2 else np.float64
        source = pair.source
        for axis, inputs in enumerate(self.input_indices):
            source = source.take(inputs, axis)
        self.source = np.nan_to_num(source.astype(real), copy=False, posinf=0, neginf=0)
        self._tables: dict[Hashable, AxisTaps] = {}
        self._tables_by_candidate: dict[Candidate, list[AxisTaps]] = {}
        self._pass_results: dict[Hashable, Array] = {}

    def around(self, pixel: int) -> Lattice:
        """Make a lattice of just one pixel of the result, given by its index in C order.

        If that pixel is padding, the nearest one that is not is taken.
        """
        position = zip(
            np.unravel_index(pixel, self.pair.result.shape[:-1]),
            self.pair.content_region,
            strict=True,
        )
        return Lattice(
            self.pair, [np.clip([k], s.start, s.stop - 1) - s.start for k, s in position]
        )

    def predict(self, candidate: Candidate, dtype: str | None) -> Array:
        """Compute the candidate's output on the lattice, as if it were made with this --dtype."""
        spec, source_dtype = candidate.spec, self.pair.source.dtype
        out_dtype = np.dtype(dtype or source_dtype)
        is_rounded = out_dtype.kind in "iu"
        rounds_each_pass = (
            spec.convention.rounds_between_passes and is_rounded and source_dtype.kind in "iu"
        )
        order = pass_order(spec, candidate.maps) if rounds_each_pass else ()
        values, tables = self.source, self._tables_for(candidate)
        key: tuple[Hashable, ...] = (rounds_each_pass, spec.convention.passes_keep_fractions)
        for axis in (*order, *(k for k in range(len(tables)) if k not in order)):
            key = (*key, tables[axis])
            if key not in self._pass_results:
                values = tables[axis].apply(values)
                if rounds_each_pass:
                    values = _saturate(values, source_dtype, spec.convention.passes_keep_fractions)
                self._pass_results[key] = values
            values = self._pass_results[key]
        if spec.convention.clamps_to_input_range:
            values = values.clip(*self.pair.ranges)
        if dtype:  # --dtype gives real units
            slope, intercept = self.pair.image.scaling
            values = values * slope + intercept
        return _saturate(values, out_dtype) if is_rounded else values

    def _tables_for(self, candidate: Candidate) -> list[AxisTaps]:
        if candidate not in self._tables_by_candidate:
            spec = _filter_only_spec(candidate.spec)
            self._tables_by_candidate[candidate] = [
                self._table(axis, axis_map, spec) for axis, axis_map in enumerate(candidate.maps)
            ]
        return self._tables_by_candidate[candidate]

    def _table(self, axis: int, axis_map: AxisMap, spec: ResizeSpec) -> AxisTaps:
        if known := self._tables.get((axis, axis_map, spec)):
            return known
        lines, inputs = self.output_indices[axis], self.input_indices[axis]
        start, weights = taps.axis_taps(axis_map, spec, lines[0], lines[-1] + 1)
        start, weights = start[lines - lines[0]], weights[lines - lines[0]]
        positions = np.searchsorted(inputs, start[:, None] + np.arange(weights.shape[1]))
        table = AxisTaps(
            axis, positions.clip(0, len(inputs) - 1), weights.astype(self.source.dtype)
        )
        return self._tables.setdefault((axis, axis_map, spec), table)


def _filter_only_spec(spec: ResizeSpec) -> ResizeSpec:
    """Strip a spec of what its axis maps already say, so that equal tables are made only once."""
    if spec.mode == "nearest" and spec.convention.nearest_indices:
        return spec
    return ResizeSpec(
        mode=spec.mode,
        nearest_mode=spec.nearest_mode,
        cubic_coeff_a=spec.cubic_coeff_a,
        exclude_outside=spec.exclude_outside,
        antialias=spec.antialias,
    )


def _saturate(values: Array, dtype: np.dtype, keeps_fractions: bool = False) -> Array:
    """Clip values to an integer type's range, rounding them first unless ``keeps_fractions``."""
    values = values if keeps_fractions else np.rint(values)
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _choose_lines(result: Array) -> list[Array]:
    """Choose each axis's lines: both edges, where conventions differ most, and the roughest."""
    rank, lines = result.ndim - 1, []
    for axis, length in enumerate(result.shape[:-1]):
        thinned = tuple(
            slice(None, None, 1 if k == axis else n // ROUGHNESS_POINTS + 1)
            for k, n in enumerate(result.shape)
        )
        rows = np.moveaxis(result[thinned], axis, 0).reshape(length, -1).astype(np.float64)
        rows = np.nan_to_num(rows, posinf=0, neginf=0)
        roughness = np.abs(np.diff(rows, axis=0, prepend=rows[:1])).sum(axis=1)
        bands = np.array_split(np.arange(length), min(BANDS[rank], length))
        roughest = [band[roughness[band].argmax()] for band in bands]
        lines.append(np.unique(np.clip([0, 1, length - 2, length - 1, *roughest], 0, length - 1)))
    return lines


def _inputs_near(lines: Array, length: int, out_length: int) -> Array:
    """List every input that any convention may read for the outputs ``lines`` of one axis."""
    step = length / out_length
    reach = int(MAX_REACH * max(step, 1)) + 2
    is_near = np.zeros(length, bool)
    for centre in ((lines + 0.5) * step).astype(int):
        is_near[max(centre - reach, 0) : centre + reach + 1] = True
    return np.flatnonzero(is_near)
