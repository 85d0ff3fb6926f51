"""Checking and inverting a warp's matrix, in plain Python where NumPy would take longer."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.plans.points import MAX_MATRIX_TERM

# The number of spatial axes, by the matrix's shape.
_RANKS = {(2, 3): 2, (3, 3): 2, (3, 4): 3, (4, 4): 3}
# A determinant above this fraction of the sum of its terms' magnitudes is no rounding error.
_MIN_RELATIVE_DETERMINANT = 1e-9
_MIN_COLUMN_SCALE = 1e-300  # so that normalising a column of zeros does not divide by 0


def to_square_matrix(given: Array, forward: bool = False) -> Array:
    """Check a given matrix, and return the square one from an output pixel to an input pixel.

    With ``forward``, the given matrix maps the input to the output, so it is inverted.
    """
    rank = _RANKS.get(given.shape)
    if rank is None or not (given.dtype.kind in "iuf" or dtypes.is_number(given.dtype)):
        raise ResampError(
            f"`matrix` is {given.dtype} {given.shape}: give numbers, 2×3 or 3×3 for a picture, "
            "3×4 or 4×4 for a volume"
        )
    rows = (given if given.dtype.kind == "f" else given.astype(np.float64)).tolist()
    if len(rows) == rank:
        rows.append([0.0] * rank + [1.0])
    if not _has_safe_terms(rows):
        raise ResampError("`matrix` holds NaN, Inf or a number near it: give finite numbers")
    if not any(rows[-1]):
        raise ResampError("the last row of `matrix` is all zeros: end it with 1, or leave it out")
    if forward and not _has_safe_terms(rows := _invert(rows)):
        raise ResampError(
            "`matrix` has no inverse, which `forward` needs: give the matrix that takes an "
            "output pixel to an input pixel"
        )
    return np.array(rows)


def _invert(rows: list[list[float]]) -> list[list[float]]:
    """Invert a square matrix. If it is singular, the result holds NaN."""
    if rows[2:] == [[0, 0, 1]]:
        (a, b, x), (c, d, y), last = rows
        determinant = a * d - b * c or math.nan
        a, b, c, d = d / determinant, -b / determinant, -c / determinant, a / determinant
        return [[a, b, -a * x - b * y], [c, d, -c * x - d * y], last]
    *slopes, corner = rows[-1]
    try:
        inverse = np.linalg.inv(rows).tolist()
    except np.linalg.LinAlgError:
        return [[math.nan]]
    if not any(slopes):  # Rounding must not make it a perspective.
        inverse[-1] = [*slopes, 1 / corner]
    return inverse


def check_invertible(square: Array, lengths: Sequence[int]) -> None:
    """Refuse a matrix that maps a whole line of output pixels to one input point.

    ``lengths`` are the output's, x first. What the matrix does along an axis of length 1 does not
    matter.
    """
    rows = square.tolist()
    if not any(rows[-1][:-1]) and _is_clearly_invertible(rows):
        return
    columns = square[:, [*(n > 1 for n in lengths), True]]
    if not square[-1, :-1].any():  # It is affine, so the translation plays no part.
        columns = columns[:-1, :-1]
    columns = columns / np.maximum(np.abs(columns).max(axis=0, initial=0), _MIN_COLUMN_SCALE)
    if columns.size and np.linalg.matrix_rank(columns) < columns.shape[1]:
        raise ResampError(
            "`matrix` is singular, so the output would repeat one line or plane of the input: "
            "check its numbers, or give the output the length 1 along the axis that it flattens"
        )


def _is_clearly_invertible(rows: list[list[float]]) -> bool:
    """Whether an affine matrix's determinant is clearly not 0.

    This is plain Python, since NumPy's test takes as long as a small warp.
    """
    if len(rows) == 3:
        (a, b, _), (c, d, _), _ = rows
        return abs(a * d - b * c) > _MIN_RELATIVE_DETERMINANT * (abs(a * d) + abs(b * c))
    (a, b, c, _), (d, e, f, _), (g, h, i, _), _ = rows
    terms = a * e * i, b * f * g, c * d * h, -c * e * g, -b * d * i, -a * f * h
    return abs(sum(terms)) > _MIN_RELATIVE_DETERMINANT * sum(map(abs, terms))


def _has_safe_terms(rows: list[list[float]]) -> bool:
    """Whether the terms are finite, and so small that kernels' sums of them cannot overflow."""
    return sum(map(abs, itertools.chain(*rows))) < MAX_MATRIX_TERM
