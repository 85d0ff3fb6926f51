"""erf on arrays, which NumPy lacks: a Taylor series about the nearest of evenly spaced nodes."""

import functools
import math

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

_KNOTS_PER_UNIT = 2048
_LAST_KNOT = 6 * _KNOTS_PER_UNIT  # from 6 on, erf is 1 even in float64
# By the bytes of a float: the terms after which the rest is below its rounding error.
_TERMS = {4: 2, 8: 6}


def error_function(x: Array) -> Array:
    """Of float32 or float64, in the same type."""
    offsets = x * _KNOTS_PER_UNIT
    offsets.clip(-_LAST_KNOT, _LAST_KNOT, out=offsets)
    knots = np.rint(offsets)
    offsets -= knots
    knots += _LAST_KNOT
    indices = knots.astype(np.intp)  # a NaN gets any node, and stays NaN through its step
    highest, *lower = _coefficients(x.dtype)[::-1]
    y: Array = highest.take(indices, mode="clip")
    for coefficients in lower:
        y *= offsets
        y += coefficients.take(indices, mode="clip")
    return y


@functools.cache
def _coefficients(dtype: DType) -> Array:
    """A row for each power of the step. The derivatives are Hermite polynomials times a bell."""
    knots = np.arange(-_LAST_KNOT, _LAST_KNOT + 1) / _KNOTS_PER_UNIT
    gaussian = 2 / math.sqrt(math.pi) * np.exp(-np.square(knots))
    rows = [np.array([math.erf(knot) for knot in knots.tolist()])]
    for power in range(1, _TERMS[dtype.itemsize]):
        derivative = np.polynomial.Hermite.basis(power - 1)(-knots) * gaussian
        rows.append(derivative / (math.factorial(power) * _KNOTS_PER_UNIT**power))
    return np.array(rows, dtype)
