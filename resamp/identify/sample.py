"""Hundreds of conventions, tried cheaply on a lattice of the result's most telling pixels.

A convention that misses there cannot fit the whole, so only the rest are worth a real resize.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from resamp import taps
from resamp.arrays import Array
from resamp.identify.candidates import Candidate
from resamp.identify.pair import Pair
from resamp.spec import AxisMap, ResizeSpec, pass_order

# By spatial rank: an axis is cut into this many bands, and each gives its roughest line.
BANDS = {1: 200, 2: 12, 3: 4}


class Sample:
    def __init__(self, pair: Pair, lines: Sequence[Array] | None = None) -> None:
        """``lines`` are the sampled output indices of each axis."""
        self.pair = pair
        self.lines = lines or _telling_lines(pair.result)
        self.result = pair.result[np.ix_(*self.lines)]
        self.near = [
            _inputs_near(*each)
            for each in zip(self.lines, pair.lengths, pair.out_lengths, strict=True)
        ]
        real = np.float32 if pair.source.dtype.itemsize <= 2 else np.float64
        source = pair.source
        for axis, near in enumerate(self.near):
            source = source.take(near, axis)
        self.source = np.nan_to_num(source.astype(real), copy=False, posinf=0, neginf=0)
        self._matrices: dict[Hashable, Array] = {}
        self._passes: dict[Hashable, Array] = {}

    def around(self, pixel: int) -> Sample:
        """The sample of just this pixel of the result."""
        place = np.unravel_index(pixel, self.pair.out_lengths)
        return Sample(self.pair, [np.array([index]) for index in place])

    def predict(self, candidate: Candidate, dtype: str | None) -> Array:
        """The candidate's output on the lattice, as if made with this --dtype."""
        spec, stored = candidate.spec, self.pair.source.dtype
        out_dtype = np.dtype(dtype or stored)
        is_rounded = out_dtype.kind in "iu"
        in_passes = spec.convention.rounds_between_passes and is_rounded and stored.kind in "iu"
        order = pass_order(spec, candidate.maps) if in_passes else ()
        values, done = self.source, ()
        for axis in (*order, *(k for k in range(len(self.lines)) if k not in order)):
            key = (axis, candidate.maps[axis], _filter_of(spec))
            done = (*done, key, in_passes)  # type: ignore[assignment]
            if done not in self._passes:
                if key not in self._matrices:
                    self._matrices[key] = self._matrix(*key)
                values = applied(self._matrices[key], values, axis)
                self._passes[done] = _rounded(values, stored) if in_passes else values
            values = self._passes[done]
        if dtype:  # --dtype gives real units
            values = values * self.pair.image.scaling[0] + self.pair.image.scaling[1]
        return _rounded(values, out_dtype) if is_rounded else values

    def _matrix(self, axis: int, axis_map: AxisMap, spec: ResizeSpec) -> Array:
        """[sampled outputs, nearby inputs]"""
        lines, near = self.lines[axis], self.near[axis]
        start, weights = taps.axis_taps(axis_map, spec, lines[0], lines[-1] + 1)
        start, weights = start[lines - lines[0]], weights[lines - lines[0]]
        columns = np.searchsorted(near, start[:, None] + np.arange(weights.shape[1]))
        matrix = np.zeros((len(lines), len(near) + 1), self.source.dtype)
        np.add.at(matrix, (np.arange(len(lines))[:, None], columns), weights)
        return matrix[:, :-1]


def applied(matrix: Array, values: Array, axis: int) -> Array:
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    stacked = values.reshape(int(np.prod(before)), values.shape[axis], -1)
    return np.matmul(matrix, stacked).reshape(*before, len(matrix), *after)


def _filter_of(spec: ResizeSpec) -> ResizeSpec:
    """The spec without what its axis maps already say, so that equal tables are made once."""
    if spec.mode == "nearest" and spec.convention.nearest_indices:
        return spec
    return replace(
        ResizeSpec(),
        mode=spec.mode,
        nearest_mode=spec.nearest_mode,
        cubic_coeff_a=spec.cubic_coeff_a,
        exclude_outside=spec.exclude_outside,
        antialias=spec.antialias,
    )


def _rounded(values: Array, dtype: np.dtype) -> Array:
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _telling_lines(result: Array) -> list[Array]:
    """Both edges of each axis, where conventions differ most, and the roughest lines."""
    rank, lines = result.ndim - 1, []
    for axis, length in enumerate(result.shape[:-1]):
        thinned = tuple(
            slice(None, None, 1 if k == axis else n // 64 + 1) for k, n in enumerate(result.shape)
        )
        rows = np.moveaxis(result[thinned], axis, 0).reshape(length, -1).astype(np.float64)
        rows = np.nan_to_num(rows, posinf=0, neginf=0)
        roughness = np.abs(np.diff(rows, axis=0, prepend=rows[:1])).sum(axis=1)
        bands = np.array_split(np.arange(length), min(BANDS[rank], length))
        roughest = [band[roughness[band].argmax()] for band in bands]
        lines.append(np.unique(np.clip([0, 1, length - 2, length - 1, *roughest], 0, length - 1)))
    return lines


def _inputs_near(lines: Array, length: int, out_length: int) -> Array:
    """Every input that any convention reads for these outputs: a filter's reach and its shift."""
    step = length / out_length
    reach = int(6 * max(step, 1)) + 2
    is_near = np.zeros(length, bool)
    for centre in ((lines + 0.5) * step).astype(int):
        is_near[max(centre - reach, 0) : centre + reach + 1] = True
    return np.flatnonzero(is_near)
