"""erf on arrays, which NumPy lacks: a Taylor series about the nearest of evenly spaced knots."""

import functools
import math

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

_KNOTS_PER_UNIT = 2048
_LAST_KNOT = 6 * _KNOTS_PER_UNIT  # from 6 on, erf is 1 even in float64
# The number of terms after which the rest is below the rounding error, by a float's size in bytes.
_TERMS = {4: 2, 8: 6}


def error_function(x: Array) -> Array:
    """Compute erf of a float32 or float64 array, in the same dtype."""
    offsets = x * _KNOTS_PER_UNIT
    offsets.clip(-_LAST_KNOT, _LAST_KNOT, out=offsets)
    knots = np.rint(offsets)
    offsets -= knots
    knots += _LAST_KNOT
    indices = knots.astype(np.intp)  # a NaN gets any knot, and stays NaN through its offset
    highest, *lower = _coefficients(x.dtype)[::-1]
    y: Array = highest.take(indices, mode="clip")
    for coefficients in lower:
        y *= offsets
        y += coefficients.take(indices, mode="clip")
    return y


@functools.cache
def _coefficients(dtype: DType) -> Array:
    """Tabulate the Taylor coefficients, as [power, knot], for offsets in units of a knot.

    The derivatives of erf are Hermite polynomials times a Gaussian.
    """
    knots = np.arange(-_LAST_KNOT, _LAST_KNOT + 1) / _KNOTS_PER_UNIT
    gaussian = 2 / math.sqrt(math.pi) * np.exp(-np.square(knots))
    rows = [np.array([math.erf(knot) for knot in knots.tolist()])]
    for power in range(1, _TERMS[dtype.itemsize]):
        derivative = np.polynomial.Hermite.basis(power - 1)(-knots) * gaussian
        rows.append(derivative / (math.factorial(power) * _KNOTS_PER_UNIT**power))
    return np.array(rows, dtype)
