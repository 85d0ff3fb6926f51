"""erf on arrays, which NumPy lacks: a Taylor series about the nearest of evenly spaced nodes."""

import functools
import math

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType

_NODES_PER_UNIT = 2048
_LAST_NODE = 6 * _NODES_PER_UNIT  # from 6 on, erf is 1 even in float64
# By the bytes of a float: the terms after which the rest is below its rounding error.
_TERMS = {4: 2, 8: 6}


def error_function(x: Array) -> Array:
    """Of float32 or float64, in the same type."""
    steps = x * _NODES_PER_UNIT
    steps.clip(-_LAST_NODE, _LAST_NODE, out=steps)
    nodes = np.rint(steps)
    steps -= nodes
    nodes += _LAST_NODE
    indices = nodes.astype(np.intp)  # a NaN gets any node, and stays NaN through its step
    highest, *lower = _coefficients(x.dtype)[::-1]
    y: Array = highest.take(indices, mode="clip")
    for coefficients in lower:
        y *= steps
        y += coefficients.take(indices, mode="clip")
    return y


@functools.cache
def _coefficients(dtype: DType) -> Array:
    """A row for each power of the step. The derivatives are Hermite polynomials times a bell."""
    nodes = np.arange(-_LAST_NODE, _LAST_NODE + 1) / _NODES_PER_UNIT
    bell = 2 / math.sqrt(math.pi) * np.exp(-np.square(nodes))
    rows = [np.array([math.erf(node) for node in nodes.tolist()])]
    for power in range(1, _TERMS[dtype.itemsize]):
        derivative = np.polynomial.Hermite.basis(power - 1)(-nodes) * bell
        rows.append(derivative / (math.factorial(power) * _NODES_PER_UNIT**power))
    return np.array(rows, dtype)
