"""Forms that pixels take while they are filtered, and the way back.

Each encoding works on an array with the samples of a pixel last. Those that compute get a float
array of their own, which they change in place.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import scaled
from resamp.steps.nodata import Holes


class Encoding:
    name = ""

    def encode(self, values: Array) -> Array:
        return values

    def decode(self, values: Array) -> Array:
        return values


class Bilevel(Encoding):
    name = "1-bit to 0/255"

    def encode(self, values: Array) -> Array:
        return values * np.uint8(255)


@dataclass
class Floating(Encoding):
    dtype: np.dtype[Any]

    def encode(self, values: Array) -> Array:
        return values.astype(self.dtype)


@dataclass
class RealUnits(Encoding):
    """Stored values are filtered as they are; the result is given in real units."""

    name = "scl_slope"
    scaling: tuple[float, float]

    def decode(self, values: Array) -> Array:
        return scaled(self.scaling, values)


@dataclass
class Offset(Encoding):
    """Moves the pixel that fills the outside to zero, the one fill that every kernel has."""

    pixel: tuple[float, ...]

    def encode(self, values: Array) -> Array:
        values -= np.array(self.pixel, values.dtype)
        return values

    def decode(self, values: Array) -> Array:
        values += np.array(self.pixel, values.dtype)
        return values


class ZeroAs(Encoding):
    """Unsigned keys in the values' order, but for the fill's, which is 0. No bit is lost."""

    def __init__(self, fill: Array) -> None:
        self.dtype, self.keys = fill.dtype, np.dtype(f"u{fill.itemsize}")
        self.sign = self.keys.type((fill.dtype.kind == "i") << (8 * fill.itemsize - 1))
        self.fill = fill.view(self.keys) ^ self.sign

    def encode(self, values: Array) -> Array:
        keys = values.view(self.keys) ^ self.sign
        return np.where(keys == self.fill, 0, keys + (keys < self.fill))

    def decode(self, values: Array) -> Array:
        keys = np.where(values == 0, self.fill, values - (values <= self.fill))
        return (keys ^ self.sign).view(self.dtype)


@dataclass
class HolesAsNan(Floating):
    holes: Holes

    def encode(self, values: Array) -> Array:
        return np.where(self.holes.found(values), self.dtype.type(np.nan), values)


class Premultiplied(Encoding):
    """Colour is weighted by its alpha, so what is transparent adds none."""

    name = "alpha premultiplication"

    def __init__(self, alpha: int, white: float) -> None:
        self.alpha, self.white = alpha, white

    def encode(self, values: Array) -> Array:
        return self._weighted(values, values[..., self.alpha] / self.white)

    def decode(self, values: Array) -> Array:
        cover = values[..., self.alpha] / self.white
        # Far below a step of 16 bits there is only rounding error left to divide.
        return self._weighted(values, np.where(cover > 1e-6, 1 / cover, 0))

    def _weighted(self, values: Array, weight: Array) -> Array:
        for sample in range(values.shape[-1]):
            if sample != self.alpha:
                values[..., sample] *= weight
        return values


class Straightened(Premultiplied):
    """The other way round, for a file whose colour is stored premultiplied."""

    name = ""
    encode, decode = Premultiplied.decode, Premultiplied.encode


class PillowPremultiplied(Encoding):
    """As Pillow does it: rounded to 8 bits on the way in, and truncated on the way out."""

    name = "alpha premultiplication"

    def __init__(self, alpha: int) -> None:
        self.alpha = alpha

    def encode(self, values: Array) -> Array:
        alpha = values[..., self.alpha, None].astype(np.uint16)
        return self._with_alpha((values * alpha + 127) // 255, values)

    def decode(self, values: Array) -> Array:
        alpha = values[..., self.alpha, None]
        colour = values.astype(np.uint16) * 255 // np.where(alpha == 0, 255, alpha)
        return self._with_alpha(np.minimum(colour, 255), values)

    def _with_alpha(self, colour: Array, values: Array) -> Array:
        colour[..., self.alpha] = values[..., self.alpha]
        return colour.astype(np.uint8)


class LinearLight(Encoding):
    """To values proportional to light, on the same range. Alpha is linear already.

    The values are sRGB, or else light to the power ``gamma``.
    """

    name = "linear light"

    def __init__(
        self, alpha: int | None, white: float, levels: int | None, gamma: float | None
    ) -> None:
        """With ``levels``, the values are whole numbers below it, and a table gives the curve."""
        self.alpha, self.white, self.levels, self.gamma = alpha, white, levels, gamma

    def encode(self, values: Array) -> Array:
        if self.levels is None:
            light = _to_light(values / self.white, self.gamma) * self.white
        else:
            light = _light_table(self.levels, self.white, self.gamma).take(values.astype(np.intp))
        return self._with_alpha(light, values)

    def decode(self, values: Array) -> Array:
        light = values / self.white
        if self.gamma:
            return self._with_alpha(_power(light, self.gamma) * self.white, values)
        curve = 1.055 * np.maximum(light, 0.0031308) ** (1 / 2.4) - 0.055
        encoded = np.where(light <= 0.0031308, 12.92 * light, curve) * self.white
        return self._with_alpha(encoded, values)

    def _with_alpha(self, colour: Array, values: Array) -> Array:
        if self.alpha is not None:
            colour[..., self.alpha] = values[..., self.alpha]
        return colour


def _power(values: Array, exponent: float) -> Array:
    return np.copysign(np.abs(values) ** exponent, values)


def _to_light(encoded: Array, gamma: float | None) -> Array:
    if gamma:
        return _power(encoded, 1 / gamma)
    curve = ((np.maximum(encoded, 0.04045) + 0.055) / 1.055) ** 2.4
    return np.where(encoded <= 0.04045, encoded / 12.92, curve)


@functools.cache
def _light_table(levels: int, white: float, gamma: float | None) -> Array:
    return (_to_light(np.arange(levels) / white, gamma) * white).astype(np.float32)


class PackedColour(Encoding):
    """A pixel's samples as one number, so that a colour votes as one label."""

    def __init__(self, dtype: np.dtype[Any], samples: int) -> None:
        self.dtype, self.samples = dtype, samples
        self.packed = np.dtype(np.uint32 if dtype.itemsize * samples <= 4 else np.uint64)

    def encode(self, values: Array) -> Array:
        label = np.zeros((*values.shape[:-1], 1), self.packed)
        for sample in range(self.samples):
            label <<= 8 * self.dtype.itemsize
            label[..., 0] |= values[..., sample]
        return label

    def decode(self, values: Array) -> Array:
        shifts = 8 * self.dtype.itemsize * np.arange(self.samples, dtype=self.packed)[::-1]
        return (values >> shifts).astype(self.dtype)
