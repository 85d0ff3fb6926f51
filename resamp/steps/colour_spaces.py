"""Converting pixels to RGB or gray."""

from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.steps import profiles
from resamp.steps.nodata import Holes

# ITU-R BT.601's shares of red, green and blue, and Pillow's rounding of them to 16 bits.
LUMA = (0.299, 0.587, 0.114)
LUMA_OF_BYTES = (19595, 38470, 7471)
SAMPLE_COUNTS = {"gray": 1, "rgb": 3, "lab": 3, "cmyk": 4}
# From XYZ, relative to a white of D50, to linear sRGB.
_FROM_XYZ = np.array(
    [
        [3.1338561, -1.6168667, -0.4906146],
        [-0.9787684, 1.9161415, 0.0334540],
        [0.0719453, -0.2289914, 1.4052427],
    ]
) * (0.96422, 1, 0.82521)


@dataclass(frozen=True)
class Converter:
    """A function of pixels, their samples last. It keeps their type."""

    color: str
    source: str
    alpha: int | None = None
    is_premultiplied: bool = False
    white: float = 255
    background: float = 0
    holes: Holes | None = None
    # Whether the colour under alpha is taken as it is, and not laid over the background.
    drops_alpha: bool = False
    # The ICC profile of CMYK, if the conversion is to follow one.
    profile: bytes | None = None

    def __call__(self, pixels: Array) -> Array:
        dtype, stored = pixels.dtype, pixels[..., : SAMPLE_COUNTS[self.source]]
        real, colours = np.result_type(dtype, np.float32), stored
        if self.profile:
            colours = profiles.cmyk_to_srgb(stored, self.profile)
        elif self.source == "cmyk":
            light = self.white - stored.astype(real)
            colours = convert(light[..., :3] * light[..., 3:] / self.white, dtype)
        elif self.source == "lab":
            colours = convert(_srgb_of_lab(stored, self.white) * self.white, dtype)
        if self.alpha is not None and self.drops_alpha and self.is_premultiplied:
            cover = pixels[..., self.alpha, None].astype(real)
            colours = convert(
                np.where(cover > 0, colours * real.type(self.white) / cover, 0), dtype
            )
        elif self.alpha is not None and not self.drops_alpha:
            cover = pixels[..., self.alpha, None].astype(real)
            shown = colours * (real.type(self.white) if self.is_premultiplied else cover)
            colours = convert((shown + self.background * (self.white - cover)) / self.white, dtype)
        if self.color == "gray" and colours.shape[-1] == 3:
            colours = _luma(colours)
        if self.holes and colours is not stored:
            missing = np.asarray(self.holes.found(stored).any(axis=-1, keepdims=True))
            colours = self.holes.marked(colours, colours, missing)
        return np.broadcast_to(colours, (*pixels.shape[:-1], SAMPLE_COUNTS[self.color]))


def _luma(colours: Array) -> Array:
    is_bytes = colours.dtype == np.uint8
    shares = np.array(LUMA_OF_BYTES, np.uint32) if is_bytes else np.array(LUMA)
    total = colours[..., :1] * shares[0]
    total += colours[..., 1:2] * shares[1]
    total += colours[..., 2:] * shares[2]
    return ((total + 32768) >> 16).astype(np.uint8) if is_bytes else convert(total, colours.dtype)


def _srgb_of_lab(stored: Array, white: float) -> Array:
    """CIE's formulas, for unsigned samples whose a and b are offset by half of their range."""
    lightness = (stored[..., 0] / white * 100 + 16) / 116
    a, b = (stored[..., k] / (white + 1) * 256 - 128 for k in (1, 2))
    f = np.stack([lightness + a / 500, lightness, lightness - b / 200], axis=-1)
    xyz = np.where(f > 6 / 29, f**3, 3 * (6 / 29) ** 2 * (f - 4 / 29))
    light = (xyz[..., None, :] * _FROM_XYZ).sum(axis=-1).clip(0, 1)
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
