"""RGB or gray from any picture, or a palette's codes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.errors import ResampError
from resamp.core.metadata import without
from resamp.core.raster import Raster
from resamp.formats.common.conversions import with_black_at_zero
from resamp.pipeline import palettes
from resamp.plans import views
from resamp.plans.pixelwise import Pixelwise
from resamp.presets.resolve import preset
from resamp.steps import nodata, profiles
from resamp.steps.codes import KEPT_CODES
from resamp.steps.encodings import Bilevel
from resamp.steps.job import Colouring, Job
from resamp.steps.nodata import Holes

# ITU-R BT.601's shares of red, green and blue, and Pillow's rounding of them to 16 bits.
LUMA = (0.299, 0.587, 0.114)
LUMA_OF_BYTES = (19595, 38470, 7471)
_COUNTS = {"gray": 1, "rgb": 3, "lab": 3, "cmyk": 4}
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
        dtype, stored = pixels.dtype, pixels[..., : _COUNTS[self.source]]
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
        return np.broadcast_to(colours, (*pixels.shape[:-1], _COUNTS[self.color]))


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


def coloured(
    source: Raster,
    color: str,
    fill: float | None = None,
    given_nodata: Any = None,
    threads: int | None = None,
    like: str | None = None,
) -> Job:
    """Alpha goes over ``fill``, in real units, unless the library that ``like`` names has its own
    way. Gray has no axis for samples."""
    if color == "index":
        if not palettes.has_codes(coded := palettes.as_codes(source)):
            raise ResampError("`color='index'` gives a palette's codes, but the input has none")
        return Job(source, coded, Colouring(color), (KEPT_CODES,) * (coded is not source))
    image = _with_samples(with_black_at_zero(palettes.as_colours(source), threads))
    if image.dtype.kind == "b":
        image = image._with_data(views.mapped(image.data, Bilevel().encode, np.uint8))
    slope, intercept = image.scaling
    convert_pixels = converter(image, color, ((fill or 0) - intercept) / slope, given_nodata)
    if loads_alpha := preset(like).loads_alpha:
        drops_alpha, white = loads_alpha == "drop", convert_pixels.white
        convert_pixels = replace(convert_pixels, drops_alpha=drops_alpha, background=white)
    elif convert_pixels.source == "cmyk":
        convert_pixels = replace(convert_pixels, profile=profiles.cmyk_profile(image))
    axis, data, axes = image.axes.index("S"), image.data, image.axes
    is_same = convert_pixels.source == color
    if not is_same or image.length("S") != _COUNTS[color]:
        data = Pixelwise(convert_pixels, image.dtype, axis, _COUNTS[color]).of(data, threads)
    if color == "gray":
        data = views.reshaped(data, data.shape[:axis] + data.shape[axis + 1 :])
        axes = axes.replace("S", "")
    is_profile_lost = not is_same and not convert_pixels.profile
    metadata = without(image.metadata, ["icc"] * is_profile_lost)
    if not is_same:
        for key in ("icc", "channel_names", "channel_colors", "luts", "viewer_settings", "planes"):
            metadata.pop(key, None)
    for key in ("alpha", "alpha_index", "prefers_colours"):
        metadata.pop(key, None)
    metadata["color"] = color
    result = replace(image, data=data, axes=axes, metadata=metadata)
    return Job(source, result, Colouring(color, convert_pixels))


def converter(image: Raster, color: str, background: float, given_nodata: Any = None) -> Converter:
    """For this image's samples. Where it says nothing of them, three are RGB and four RGBA."""
    metadata, samples, alpha = image.metadata, image.length("S"), image._alpha_index
    if samples == 4 and alpha is None and metadata.color is None:
        alpha = 3
    count = samples - (alpha is not None)
    own = metadata.color if metadata.color in ("rgb", "lab", "cmyk") else None
    own = own or {1: "gray", 3: "rgb"}.get(count)
    if own is None or count < _COUNTS[own]:
        raise _not_colours(count)
    if image.dtype.kind not in ("u" if own == "lab" else "iuf"):
        raise ResampError(f"`color` cannot convert {own} of type {image.dtype}: drop it")
    missing = nodata.missing_value(image, given_nodata)
    holes = None if missing is None else Holes(missing, missing)
    is_premultiplied = metadata.alpha == "premultiplied"
    return Converter(color, own, alpha, is_premultiplied, image._full_scale, background, holes)


def _with_samples(image: Raster) -> Raster:
    """Three channels are colours, as they are to the picture formats."""
    if "S" in image.axes:
        return image
    channels = image.length("C")
    if channels == 3 or (channels == 4 and image.metadata.axes_guessed):
        return replace(image, axes=image.axes.replace("C", "S"))
    if channels > 1:
        raise _not_colours(channels)
    return replace(image, data=views.reshaped(image.data, (*image.shape, 1)), axes=image.axes + "S")


def _not_colours(count: int) -> ResampError:
    return ResampError(
        f"`color` needs gray or colours, but the input has {count} channels of data: "
        "pick one or three, as with `crop='c=0'`"
    )
