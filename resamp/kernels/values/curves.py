"""Transfer curves on vectors: sRGB's, and any power. They are accurate to a few ulps."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.kernels.compiler.lanes import Lanes, Operand

# sRGB's curve is a straight line up to this encoded value, which is this much linear light.
_ENCODED_KNEE, _LIGHT_KNEE = 0.04045, 0.0031308
# In float32, a polynomial replaces each curve up to these inputs. It takes a third of the time.
_MAX_FITTED_ENCODED, _MAX_FITTED_LIGHT = 1.01, 2.0
_DECODE_DEGREE, _ENCODE_DEGREE = 10, 8  # of those polynomials


class _FloatFormat(NamedTuple):
    """A floating-point type's layout, and how many terms each series needs at its precision."""

    fraction_bits: int
    exponent_bias: int
    log_terms: int
    exp_terms: int


_FORMATS = {"float32": _FloatFormat(23, 127, 4, 7), "float64": _FloatFormat(52, 1023, 10, 13)}


def from_srgb(encoded: Lanes, is_bounded: bool = False) -> Lanes:
    """Decode sRGB to linear light, where white is 1.

    ``is_bounded`` promises that no value is above white.
    """

    def exact() -> Lanes:
        return power(encoded.multiply_add(1 / 1.055, 0.055 / 1.055), 2.4)

    if encoded.element == "float32":
        curve = _evaluate_polynomial(
            encoded, _fit_polynomial(_decode, _ENCODED_KNEE, _MAX_FITTED_ENCODED, _DECODE_DEGREE)
        )
        curve = (
            curve if is_bounded else curve.replace_where_rare(encoded > _MAX_FITTED_ENCODED, exact)
        )
    else:
        curve = exact()
    return curve.replace_where(encoded <= _ENCODED_KNEE, encoded * (1 / 12.92))


def to_srgb(light: Lanes) -> Lanes:
    """Encode linear light as sRGB, where white is 1."""

    def exact() -> Lanes:
        return power(light, 1 / 2.4).multiply_add(1.055, -0.055)

    if light.element == "float32":
        fitted = _fit_polynomial(
            _encode_fourth_root, _LIGHT_KNEE**0.25, _MAX_FITTED_LIGHT**0.25, _ENCODE_DEGREE
        )
        curve = _evaluate_polynomial(light.sqrt().sqrt(), fitted).replace_where_rare(
            light > _MAX_FITTED_LIGHT, exact
        )
    else:
        curve = exact()
    return curve.replace_where(light <= _LIGHT_KNEE, light * 12.92)


def _decode(encoded: Array) -> Array:
    """The curved part of sRGB's decoding, in NumPy, for fitting."""
    return ((encoded + 0.055) / 1.055) ** 2.4


def _encode_fourth_root(root: Array) -> Array:
    """The curved part of sRGB's encoding, in NumPy, as a function of the light's fourth root.

    In that form it is nearly a parabola, so a short polynomial fits it.
    """
    return 1.055 * root ** (4 / 2.4) - 0.055


@functools.cache
def _fit_polynomial(
    curve: Callable[[Array], Array], low: float, high: float, degree: int
) -> list[float]:
    """Fit a polynomial to a curve over a range. Return its coefficients, the constant first."""
    fitted = np.polynomial.Chebyshev.interpolate(curve, degree, [low, high])
    return fitted.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32).tolist()


def power(base: Lanes, exponent: Operand) -> Lanes:
    """Raise a base that is not negative to an exponent above 0, as 2^(exponent × log2 base).

    Zero, infinity and NaN stay as they are.
    """
    result = _exp2(_log2(base) * exponent)
    return base.replace_where((base > 0) & (base < math.inf), result)


def _evaluate_polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluate a polynomial by Horner's rule. The constant coefficient comes first."""
    total = x.coerce(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _log2(x: Lanes) -> Lanes:
    """Compute log2 x. With x = m × 2^e and m near 1, log m is 2 atanh((m − 1) / (m + 1))."""
    layout = _FORMATS[x.element]
    fraction_bits, terms = layout.fraction_bits, layout.log_terms
    integer = x.element.replace("float", "int")
    bits = x.view(integer)
    exponent = (bits - x.coerce(math.sqrt(0.5)).view(integer)) >> fraction_bits
    mantissa = (bits - (exponent << fraction_bits)).view(x.element)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _evaluate_polynomial(
        ratio * ratio, [2 / math.log(2) / (2 * k + 1) for k in range(terms)]
    )
    return series.multiply_add(ratio, exponent.cast_unchecked("int32"))


def _exp2(x: Lanes) -> Lanes:
    """Compute 2^x. With x = n + f and n whole, 2^f is a Taylor series and 2^n is made from bits."""
    layout = _FORMATS[x.element]
    fraction_bits, bias, terms = layout.fraction_bits, layout.exponent_bias, layout.exp_terms
    x = x.at_least(-bias).at_most(bias + 1)
    # Near this number floats are 1 apart, so the sum's low bits are n plus the bias.
    rounder = 1.5 * 2.0**fraction_bits + bias
    whole = x + rounder
    scale = (whole.view(x.element.replace("float", "int")) << fraction_bits).view(x.element)
    coefficients = [math.log(2) ** k / math.factorial(k) for k in range(terms)]
    return _evaluate_polynomial(x - (whole - rounder), coefficients) * scale
