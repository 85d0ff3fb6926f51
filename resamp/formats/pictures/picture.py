"""What the picture formats share: most are decoded whole, and hold gray or RGB pixels.

A reader describes its file to ``make_raster``. A writer declares its ``Capabilities``, and
``fit_picture`` converts an image to them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED, Raster
from resamp.core.units import SECONDS_PER_UNIT
from resamp.formats.common.conversions import with_black_at_zero
from resamp.formats.common.layout import arrange_axes, orient_image, squeeze_axes
from resamp.formats.contract import ReadOptions, WriteOptions
from resamp.formats.fields import exif
from resamp.formats.io.decoded import PILLOW_COPIES, DecodedArray
from resamp.formats.io.refusals import DamagedFile, cannot_hold
from resamp.pipeline import palettes
from resamp.pipeline.stream import load
from resamp.plans import views

if TYPE_CHECKING:
    import PIL.Image

# The Pillow modes that are read unconverted: the samples in a pixel, and their metadata.
MODES = {
    "1": (1, {"color": "gray"}),
    "L": (1, {"color": "gray"}),
    "P": (1, {}),
    "LA": (2, {"color": "gray", "alpha": "straight"}),
    "RGB": (3, {"color": "rgb"}),
    "RGBA": (4, {"color": "rgb", "alpha": "straight"}),
    "CMYK": (4, {"color": "cmyk"}),
}
INCHES_PER_METRE = 1 / 0.0254
# The quality of a lossy output for which none is given, from 1 to 100.
DEFAULT_QUALITY = 90
# The ITU-T H.273 codes of sRGB's primaries and transfer curve. A file that says nothing has these.
SRGB_CODES = (1, 13)
# How long a frame is shown if nothing says.
DEFAULT_DURATION_MS = 100.0
# A Pillow image of more pixels than this is copied to an array in bands of this size.
_BAND_PIXELS = 1 << 22
_XMP_ORIENTATION = rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])"""
# The H.273 code for primaries, a transfer curve or a matrix that the file does not specify.
UNSPECIFIED = 2
# A writer's peak memory, as a multiple of the size of the pixels that it encodes.
_ENCODING_COPIES = 3


def make_raster(
    path: str,
    decode: Callable[[str], Array],
    size: tuple[int, int],
    mode: str | int,
    metadata: Mapping[str, Any],
    options: ReadOptions,
    dtype: DTypeLike = np.uint8,
    copies: float = PILLOW_COPIES,
    orientation: int | None = None,
    array_class: type[DecodedArray] = DecodedArray,
) -> Raster:
    """Make the lazy, oriented image of a picture file whose header has been parsed.

    ``decode(path)`` is called when the pixels are first read, and ``copies`` is its peak memory as
    a multiple of their size. ``size`` is (width, height). ``mode`` is one of ``MODES``, or else the
    number of samples in a pixel. Metadata that are None are left out, and several "durations" make
    an animation. ``orientation`` is for a format whose own header overrules EXIF and XMP.
    """
    samples, mode_metadata = MODES[mode] if isinstance(mode, str) else (mode, {})
    metadata = {
        **mode_metadata,
        **{key: value for key, value in metadata.items() if value is not None},
    }
    if min(*size, samples) < 1:
        raise DamagedFile(path, "it declares no pixels")
    metadata["has_white"] = True
    shape: tuple[int, ...]
    axes, shape = ("YXS", (size[1], size[0], samples)) if samples > 1 else ("YX", size[::-1])
    if len(times := metadata.get("durations", ())) > 1:
        axes, shape = "T" + axes, (len(times), *shape)
    elif "durations" in metadata and not times:
        raise DamagedFile(path, "it declares no pixels")
    else:
        metadata.pop("durations", None)
        metadata.pop("loop", None)
    data = array_class(path, decode, shape, bool if mode == "1" else dtype, copies)
    if not orientation and "exif" in metadata:
        orientation = exif.read_orientation(metadata["exif"])
    orientation = orientation or xmp_orientation(metadata)
    return orient_image(Raster(data, axes, None, metadata), orientation, options.auto_orient)


def pillow_mode(is_colour: bool, has_alpha: bool) -> str:
    """Return the Pillow mode for these samples: "L", "LA", "RGB" or "RGBA"."""
    mode = "RGB" if is_colour else "L"
    return mode + "A" if has_alpha else mode


def with_white_level(image: Raster, white: int) -> Raster:
    """Account for a file whose white is the stored value ``white``.

    A depth of 9 to 15 bits, such as a white of 4095, is recorded in the metadata and the values
    stay. For any other white, they are scaled to the full range of the dtype.
    """
    if white == (full := image.full_scale):
        return image
    if white > 255 and white.bit_count() == white.bit_length():
        return image.with_metadata(bits=white.bit_length())
    return image.with_data(
        views.map_values(image.data, partial(_rescale, white, full), image.dtype)
    )


def _rescale(white: float, new_white: float, values: Array) -> Array:
    """Clip the values at ``white``, and scale them so that it becomes ``new_white``."""
    return np.rint(np.minimum(values, white) * (new_white / white))


def bit_depth(image: Raster) -> int:
    """Return the bits in a sample: those that a uint16 image declares, or else the dtype's."""
    return (image.dtype == np.uint16 and image.metadata.bits) or 8 * image.dtype.itemsize


def scale_to_depth(image: Raster, bits: int) -> tuple[Raster, list[str]]:
    """Scale a uint16 image to this bit depth. Return it, with a note if it has changed."""
    if image.dtype != np.uint16 or bit_depth(image) == bits:
        return image, []
    note = f"it has no {bit_depth(image)}-bit samples, so they are scaled to {bits}"
    old, new = image.full_scale, 2**bits - 1
    data = views.map_values(image.data, partial(_rescale, old, new), np.uint16)
    result = image.with_real_values(data, new / old)
    return (result.with_metadata(bits=bits) if bits < 16 else result), [note]


def with_depth_check(image: Raster) -> Raster:
    """Make reading a uint16 image raise if a value exceeds the bit depth that it declares.

    This is for a format that stores just the declared bits, and would wrap or clip a larger value.
    """
    if image.full_scale == 65535 or image.dtype != np.uint16:
        return image
    return image.with_data(
        views.map_values(image.data, partial(_check_depth, bit_depth(image)), np.uint16)
    )


def _check_depth(bits: int, values: Array) -> Array:
    if values.max(initial=0) >> bits:
        raise ResampError(
            f"the image declares {bits} bits, but holds the value {values.max()}: "
            f"clip it with `max={2**bits - 1}`, or write .tif"
        )
    return values


def chunks_from_colour_codes(primaries: int, transfer: int) -> dict[bytes, bytes] | None:
    """Return the "color_chunks" metadata for these H.273 codes, or None for sRGB.

    An unspecified code counts as sRGB's.
    """
    codes = (
        (1 if primaries == UNSPECIFIED else primaries),
        (13 if transfer == UNSPECIFIED else transfer),
    )
    return None if codes == SRGB_CODES else {b"cICP": bytes([*codes, 0, 1])}


def colour_codes(image: Raster) -> tuple[int, ...] | None:
    """Return the H.273 codes of the image's primaries and transfer curve.

    Return None if its "color_chunks" give a colour space that has no such codes.
    """
    chunks = image.metadata.color_chunks or {}
    if b"cICP" in chunks:
        return tuple(chunks[b"cICP"][:2]) if chunks[b"cICP"][2:] == b"\0\1" else None
    return SRGB_CODES if b"sRGB" in chunks or not chunks else None


def choose_quality(image: Raster, options: WriteOptions) -> int | None:
    """Choose the quality to encode with, or None for lossless. Raise if the options conflict.

    The default is lossless, unless the pixels are 8-bit ones from a lossy source.
    """
    if options.quality and options.compression == "lossless":
        raise ResampError("`quality` does not apply to `compression='lossless'`")
    was_lossy = image.metadata.lossy and image.dtype == np.uint8
    is_lossy = options.compression == "lossy" if options.compression else was_lossy
    return options.quality or (DEFAULT_QUALITY if is_lossy else None)


def exif_fields(block: bytes | None) -> dict[str, Any]:
    """Return the "exif" and "resolution" metadata, for a format whose resolution is in its EXIF."""
    block = (block or b"").removeprefix(exif.PREFIX)
    return {"exif": block or None, "resolution": valid_resolution(exif.read_resolution(block))}


def keys_kept_by_exif(image: Raster) -> set[str]:
    """Return the metadata keys that writing the image's EXIF preserves."""
    has_resolution = valid_resolution(exif.read_resolution(exif.build_block(image)))
    return {"exif", "resolution"} if has_resolution else {"exif"}


def xmp_orientation(metadata: Mapping[str, Any]) -> int | None:
    """Read the orientation from XMP. As in Pillow, it counts where there is no orientation tag."""
    found = "xmp" in metadata and re.search(_XMP_ORIENTATION, metadata["xmp"])
    return int(found[1]) if found else None


def pillow_to_array(picture: PIL.Image.Image, mode: str, out: Array | None = None) -> Array:
    """Copy a Pillow image's pixels, in this mode, to ``out`` or to a new array.

    A large one is copied in bands, since Pillow holds two more copies of what it converts.
    """
    import PIL.Image

    if picture.mode != mode:
        picture = picture.convert(mode)
    width, height = picture.size
    if out is None and width * height <= _BAND_PIXELS and mode != "1":
        return np.asarray(picture)
    if out is None:
        out = np.empty((height, width, MODES[mode][0]), bool if mode == "1" else np.uint8)
    rows = min(height, max(1, _BAND_PIXELS // width))
    band = PIL.Image.new(mode, (width, rows))
    for top in range(0, height, rows):
        band.paste(picture, (0, -top))
        values = band.tobytes("raw", "L" if mode == "1" else mode)
        target = out[top : top + rows]
        target[...] = np.frombuffer(values, np.uint8, target.size).reshape(target.shape)
    return out


def frames_to_array(picture: PIL.Image.Image, mode: str) -> Array:
    """Copy every frame of a Pillow image, as shown, to an array of (frames, y, x, samples)."""
    numbers = range(getattr(picture, "n_frames", 1))
    out = np.empty((len(numbers), picture.height, picture.width, MODES[mode][0]), np.uint8)
    for number, frame in zip(numbers, out, strict=True):
        picture.seek(number)
        pillow_to_array(picture, mode, frame)
    return out


def read_palette(picture: PIL.Image.Image) -> Array:
    """Read the RGB palette of a Pillow image that is not yet loaded.

    Pillow drops a palette that is a ramp of grays, so that is what a missing one stands for.
    """
    if picture.palette is None:
        return np.arange(256, dtype=np.uint8).repeat(3).reshape(-1, 3)
    layout, content = picture.palette.getdata()
    entries = np.frombuffer(content, np.uint8, len(content) // len(layout) * len(layout))
    return entries.reshape(-1, len(layout))[:256, [layout.index(letter) for letter in "RGB"]]


def to_pillow(pixels: Array, image: Raster) -> PIL.Image.Image:
    """Wrap one frame of ``image`` in a Pillow image. Its metadata tell CMYK from RGBA."""
    import PIL.Image

    if image.metadata.color == "cmyk":
        return PIL.Image.frombytes("CMYK", pixels.shape[1::-1], np.ascontiguousarray(pixels).data)
    return PIL.Image.fromarray(pixels)


def load_frames(image: Raster) -> Array:
    """Load a fitted picture's pixels, with a first axis for frames even if there is only one."""
    pixels = load(image.data, copies=_ENCODING_COPIES)
    return pixels if "T" in image.axes else pixels[np.newaxis]


def frame_ticks(image: Raster, tick_ms: float) -> list[int]:
    """Return each frame's duration as a whole number of ticks of ``tick_ms``.

    The rounding errors do not add up: three frames of 33.3 ms get 3, 4 and 3 ticks of 10 ms.
    """
    frames, metadata = image.length("T"), image.metadata
    times = metadata.get("durations", ())
    if len(times) != frames:
        unit = SECONDS_PER_UNIT.get(metadata.get("time_unit", "s"), 1.0)
        times = [metadata.get("time_step", 0) * unit * 1000 or DEFAULT_DURATION_MS] * frames
    return np.diff(np.rint(np.cumsum([0, *times]) / tick_ms)).astype(int).tolist()


class Capabilities(NamedTuple):
    """What a picture format can hold."""

    # The format's name in messages.
    name: str
    # The largest width or height, in pixels.
    max_side: int
    dtypes: tuple[str, ...] = ("uint8",)
    alpha: bool = False
    # Whether it can hold an animation.
    frames: bool = False
    cmyk: bool = False
    palette: bool = False
    # Whether it can hold samples that are neither colour nor alpha, as in multispectral images.
    bands: bool = False


def fit_picture(image: Raster, capabilities: Capabilities) -> Raster:
    """Convert the image to what a picture format can hold, or raise an error that says why not.

    The result has the axes YX, YXS, TYX or TYXS, and any alpha is straight.
    """
    # A palette would lose a no-data index, whereas the expanded colours show it as alpha.
    if capabilities.palette and "nodata" not in palettes.as_codes(image).metadata:
        image = palettes.as_codes_if_supported(image)
    elif image.metadata.prefers_colours:
        image = palettes.as_colours(image)
    image = _fit_axes(with_black_at_zero(image), capabilities)
    name, color, samples = capabilities.name, image.metadata.color, image.length("S")
    if max(image.length("X"), image.length("Y")) > capabilities.max_side:
        raise cannot_hold(name, f"more than {capabilities.max_side} pixels a side", "write .tif")
    if color == "lab" or (color == "cmyk" and not (capabilities.cmyk and samples == 4)):
        advice = "write .tif or .jpg" if color == "cmyk" and samples == 4 else "write .tif"
        raise cannot_hold(name, f"{'Lab' if color == 'lab' else 'CMYK'} colours", advice)
    has_alpha = image.alpha_index == samples - 1
    # An array of four samples with no colour metadata is written as RGBA.
    is_bare_rgba = samples == 4 and color is None
    is_data = samples > 4 or (
        samples in (2, 4) and color != "cmyk" and not (has_alpha or is_bare_rgba)
    )
    if is_data and not (capabilities.bands and image.alpha_index in (None, samples - 1)):
        raise cannot_hold(name, f"{samples} channels of data", "write .tif or .npy")
    if (has_alpha or is_bare_rgba) and not capabilities.alpha:
        raise cannot_hold(name, "alpha", "write .png, .webp or .tif")
    image = _fit_dtype(image, capabilities)
    if has_alpha and image.metadata["alpha"] == "premultiplied":
        data = views.map_values(
            image.data, partial(_unpremultiply, image.full_scale), image.dtype, samples
        )
        image = replace(image, data=data).with_metadata(alpha="straight")
    return image


def _fit_axes(image: Raster, capabilities: Capabilities) -> Raster:
    """Put the axes in the order TYXS, taking three channels for RGB. Raise if others remain."""
    image = squeeze_axes(image)
    colour_lengths = (3, 4) if image.metadata.axes_guessed else (3,)
    if "S" not in image.axes and image.length("C") in colour_lengths:
        image = replace(image, axes=image.axes.replace("C", "S"))
    for axis, length in zip(image.axes, image.shape, strict=True):
        if axis == "T" and not capabilities.frames:
            raise cannot_hold(
                capabilities.name, f"{length} frames", "write .gif, .webp, .png or .tif"
            )
        if axis in "ZCQ":
            what = {"Z": "slices", "C": "channels", "Q": "images"}[axis]
            advice = "write .tif, .nii.gz or .npy"
            if image.metadata.axes_guessed:
                advice += f", or correct the axes ({image.axes}) with `layout`"
            raise cannot_hold(capabilities.name, f"{length} {what}", advice)
    return arrange_axes(image, "".join(a for a in "TYXS" if a in image.axes or a in "YX"))


def _fit_dtype(image: Raster, capabilities: Capabilities) -> Raster:
    """Convert bool or uint16 to uint8 if the format needs it. Raise for other missing dtypes."""
    dtype = image.dtype
    if dtype.kind == "b" and ("bool" not in capabilities.dtypes or image.axes != "YX"):
        return image.with_data(
            views.map_values(image.data, partial(np.multiply, np.uint8(255)), np.uint8)
        )
    if dtype.name not in capabilities.dtypes and dtype == np.uint16 and _may_lose_depth(image):
        white = image.full_scale
        data = views.map_values(image.data, partial(_rescale, white, 255), np.uint8)
        return image.with_real_values(data, 255 / white)
    if dtype.name not in capabilities.dtypes:
        what = "16 bits" if dtype == np.uint16 else f"{dtype} values"
        formats = ".png or .tif" if dtype == np.uint16 else ".tif or .npy"
        command = "resamp clip --percentile 0,100 --rescale --dtype uint8"
        raise cannot_hold(
            capabilities.name, what, f"write {formats}, or map the values onto 8 bits: {command}"
        )
    return image


def _may_lose_depth(image: Raster) -> bool:
    """Return whether the values are shades, which look the same in fewer bits, not measurements."""
    is_coded = image.is_label_map or "palette" in image.metadata
    return bool(image.metadata.has_white) and not is_coded and image.scaling == UNSCALED


def _unpremultiply(white: float, pixels: Array) -> Array:
    """Convert pixels with premultiplied alpha, which is their last sample, to straight alpha."""
    alpha = pixels[..., -1:]
    result = np.rint(np.minimum(pixels * (white / np.maximum(alpha, 1)), white))
    result[..., -1:] = alpha
    return result


def valid_resolution(values: Iterable[float] | None) -> tuple[float, float] | None:
    """Return a file's x and y resolution as floats, or None if it is absent, zero or absurd."""
    x, y = map(float, values or (0, 0))
    low, high = exif.MIN_RESOLUTION, exif.MAX_RESOLUTION
    return (x, y) if low < x < high and low < y < high else None


def valid_aspect(densities: Any) -> tuple[float, float] | None:
    """Return a resolution that has no unit, or None unless it says that pixels are not square."""
    found = valid_resolution(densities)
    return found if found and found[0] != found[1] else None


def dpi_from_per_metre(per_metre: int) -> float:
    """Convert dots per metre to dots per inch, preferring a whole number that is stored alike.

    300 dpi is stored as 11811 per metre, which would otherwise come back as 299.9994.
    """
    dots = per_metre / INCHES_PER_METRE
    return round(dots) if round(round(dots) * INCHES_PER_METRE) == per_metre else dots
