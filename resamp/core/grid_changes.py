"""The map from each step's output grid to its input grid, and the composition of those maps.

A step that moves each axis on its own is described in whole numbers, so that no rounding error can
move a nearest index. Any other step has a matrix. Matrices here are 4×4 and x first.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError

# The length of each spatial axis by its letter, in array order. An absent axis has the length 1.
Lengths = Mapping[str, int]
# Each spatial axis's row and column in a 4×4 matrix.
_MATRIX_INDEX = {"X": 0, "Y": 1, "Z": 2}
_IDENTITY = np.eye(4)


class AxisLine(NamedTuple):
    """An exact linear map from the indices of one output axis to those of one input axis.

    Output i lies at (first + i × step) / denominator along the input's axis with the letter
    ``source``.
    """

    source: str
    first: int = 0
    step: int = 1
    denominator: int = 1


class GridChange(NamedTuple):
    """One step's map from an output index to an input index.

    It has either a line for each output axis that moves, by its letter, or else a matrix.
    """

    lines: Mapping[str, AxisLine] = {}
    matrix: Array | None = None
    # Whether outputs beyond the input repeat its border, as in a resize, instead of being filled.
    repeats_border: bool = False
    antialias: bool = False
    # Whether some outputs may lie beyond the input.
    may_pad: bool = False

    def inverse(self) -> GridChange:
        """Return the map in the other direction. Refuse if this one flattens an axis."""
        if self.matrix is not None:
            if np.linalg.matrix_rank(self.matrix) < 4:
                raise _no_inverse_error()
            inverse = np.linalg.inv(self.matrix)
            if not self.matrix[3, :3].any():  # Rounding must not make it a perspective.
                inverse[3, :3] = 0
            return self._replace(matrix=inverse)
        lines = {}
        for letter, (source, first, step, denominator) in self.lines.items():
            if not step:
                raise _no_inverse_error()
            sign = 1 if step > 0 else -1
            lines[source] = AxisLine(letter, -first * sign, denominator * sign, step * sign)
        return self._replace(lines=lines, may_pad=not self.repeats_border)


def _no_inverse_error() -> ResampError:
    return ResampError("this mapping flattens an axis, so it has no inverse")


class GridChain(NamedTuple):
    """A sequence of grid changes, with the grids between them.

    ``changes[k]`` maps an index of ``grids[k + 1]`` to one of ``grids[k]``.
    """

    grids: tuple[Lengths, ...]
    changes: tuple[GridChange, ...] = ()

    def followed_by(self, later: GridChain) -> GridChain:
        """Return this chain followed by one that starts from its last grid."""
        if not (self.changes and later.changes):
            return later if later.changes else self
        return GridChain((*self.grids, *later.grids[1:]), (*self.changes, *later.changes))

    def inverse(self) -> GridChain:
        return GridChain(self.grids[::-1], tuple(each.inverse() for each in self.changes[::-1]))

    @property
    def antialias(self) -> bool:
        return any(change.antialias for change in self.changes)

    def lines(self) -> Mapping[str, AxisLine] | None:
        """Compose the whole chain into one line for each axis. Return None if it has a matrix."""
        lines: Mapping[str, AxisLine] = {}
        for change in self.changes:
            if change.matrix is not None:
                return None
            lines = _compose_lines(lines, change.lines)
        return lines

    def matrix(self) -> Array:
        """Compose the whole chain into one matrix, from the last grid's index to the first's."""
        factors: list[Array] = []
        lines: Mapping[str, AxisLine] = {}
        for change in self.changes:
            if change.matrix is None:
                lines = _compose_lines(lines, change.lines)
            else:
                factors += [matrix_from_lines(lines), change.matrix] if lines else [change.matrix]
                lines = {}
        if lines or not factors:
            factors.append(matrix_from_lines(lines))
        return functools.reduce(np.dot, factors)

    def window(self) -> dict[str, range]:
        """Return the range along each axis of the last grid that is not padding.

        Only the changes after the last matrix are followed: all of a warp's output counts as
        content.
        """
        after_warps = [k + 1 for k, change in enumerate(self.changes) if change.matrix is not None]
        first = max(after_warps, default=0)
        grids, changes = self.grids[first:], self.changes[first:]
        if not any(change.may_pad for change in changes):
            grids, changes = grids[-1:], ()
        window = {letter: range(length) for letter, length in grids[0].items()}
        for change, (before, after) in zip(changes, itertools.pairwise(grids), strict=True):
            previous, window = window, {letter: range(length) for letter, length in after.items()}
            for letter in after:
                line = change.lines.get(letter) or AxisLine(letter)
                part = previous.get(line.source, range(1))
                open_ends = (False, False)
                if change.repeats_border:
                    open_ends = part.start == 0, part.stop == before.get(line.source, 1)
                window[letter] = _outputs_within(line, window[letter], part, open_ends)
        return window


def spatial_lengths(axes: str, shape: tuple[int, ...]) -> dict[str, int]:
    return {letter: shape[axis] for axis, letter in enumerate(axes) if letter in _MATRIX_INDEX}


def matrix_from_lines(lines: Mapping[str, AxisLine]) -> Array:
    """Build the 4×4 matrix that does what these lines do."""
    matrix = _IDENTITY.copy()
    for letter, (source, first, step, denominator) in lines.items():
        row = _MATRIX_INDEX[source]
        matrix[row, row], matrix[row, 3] = 0.0, first / denominator
        matrix[row, _MATRIX_INDEX[letter]] = step / denominator
    return matrix


@functools.cache
def _matrix_indices(letters: str) -> Array:
    """Return the rows of a 4×4 matrix for these axes, the last axis first, and then row 3."""
    return np.array([*(_MATRIX_INDEX[letter] for letter in reversed(letters)), 3])


def extract_submatrix(matrix: Array, letters: str) -> Array:
    """Extract the homogeneous matrix of just these axes from a 4×4 one, or from each of a stack.

    The letters are in array order, and the result has the last one first: "YX" gives a 3×3 matrix
    for (x, y, 1).
    """
    kept = _matrix_indices(letters)
    return matrix.take(kept, -2).take(kept, -1)


def embed_submatrix(square: Array, letters: str) -> Array:
    """Embed the matrix of these axes in the 4×4 identity. This undoes ``extract_submatrix``."""
    kept, matrix = _matrix_indices(letters), np.eye(4)
    matrix[np.ix_(kept, kept)] = square
    return matrix


def moved_axes(matrix: Array) -> str:
    """Return the letters of the axes whose row or column differs from the identity's."""
    differs = matrix != np.eye(4)
    return "".join(a for a, k in _MATRIX_INDEX.items() if differs[k].any() or differs[:, k].any())


def _compose_lines(
    earlier: Mapping[str, AxisLine], later: Mapping[str, AxisLine]
) -> Mapping[str, AxisLine]:
    """Compose two steps' lines into a map from the later one's output to the earlier's input."""
    if not earlier:
        return later
    lines = dict(earlier)
    for letter, line in later.items():
        if before := earlier.get(line.source):
            first = before.first * line.denominator + before.step * line.first
            denominator = before.denominator * line.denominator
            line = AxisLine(before.source, first, before.step * line.step, denominator)
        lines[letter] = line
    return lines


def _outputs_within(
    line: AxisLine, outputs: range, part: range, open_ends: tuple[bool, bool]
) -> range:
    """Return the outputs whose positions lie within the outer pixel edges of a part of the input.

    ``open_ends`` says whether the part extends without limit at its low end and at its high end.
    """
    if not part:
        return part
    # The part's edges, relative to the first output, in units of 1 / (2 × denominator) pixels.
    low, high = (
        (2 * end - 1) * line.denominator - 2 * line.first for end in (part.start, part.stop)
    )
    step = 2 * line.step
    if step < 0:
        low, high, step, open_ends = -high, -low, -step, open_ends[::-1]
    if not step:
        return outputs if low <= 0 <= high else range(0)
    start = 0 if open_ends[0] else max(-(-low // step), 0)
    return outputs[start : None if open_ends[1] else max(high // step + 1, 0)]


def in_lowest_terms(line: AxisLine) -> AxisLine:
    common = math.gcd(line.first, line.step, line.denominator)
    return AxisLine(
        line.source, line.first // common, line.step // common, line.denominator // common
    )
