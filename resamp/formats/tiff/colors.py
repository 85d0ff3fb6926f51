"""Converts a TIFF's stored samples to values that can be filtered, and records what they mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.metadata import Metadata
from resamp.core.raster import Raster
from resamp.plans import views

ALPHA_KINDS: dict[int, str] = {
    EXTRASAMPLE.UNASSALPHA: "straight",
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
}
_COLORS: dict[int, str] = {
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.YCBCR: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.CIELAB: "lab",
    PHOTOMETRIC.ICCLAB: "lab",
}
_JPEG_COMPRESSIONS = (
    COMPRESSION.JPEG,
    COMPRESSION.OJPEG,
    COMPRESSION.ALT_JPEG,
    COMPRESSION.JPEG_LOSSY,
)
# Aperio's compression code for JPEG 2000 in YCbCr.
_JPEG_2000_YCBCR = 33003
_YCBCR_COEFFICIENTS, _REFERENCE_BLACK_WHITE = 529, 532
# TIFF's default weights of red, green and blue in brightness, as numerators and denominators.
_DEFAULT_LUMA = (299, 1000, 587, 1000, 114, 1000)


def is_subsampled(page: TiffPage) -> bool:
    """Return whether the page has chroma subsampling outside JPEG, which only libtiff undoes."""
    return bool(_is_stored_ycbcr(page) and page.subsampling != (1, 1) and page.dtype == np.uint8)


def decode_subsampled(page_numbers: list[int], path: str) -> Array:
    """Decode the pages with these numbers to RGB, with libtiff."""
    import imagecodecs

    with open(path, "rb") as file:
        content = file.read()
    return np.stack(
        [imagecodecs.tiff_decode(content, n, asrgb=True)[..., :3] for n in page_numbers]
    )


def _is_stored_ycbcr(page: TiffPage) -> bool:
    """Return whether the page is in YCbCr and its codec does not convert that to RGB."""
    codec_converts = (
        page.compression in (*_JPEG_COMPRESSIONS, _JPEG_2000_YCBCR) and page.planarconfig == 1
    )
    return page.photometric == PHOTOMETRIC.YCBCR and not codec_converts


def interpret_samples(image: Raster, page: TiffPage, is_scientific: bool) -> Raster:
    """Apply the page's photometric interpretation, and record its colour, alpha and bit depth.

    YCbCr becomes RGB, white-is-zero is inverted, and depths under 8 bits are scaled to 8. With
    ``is_scientific``, as in microscopy, a palette or white-is-zero is only a way to show the
    values, and is kept as metadata.
    """
    metadata, data = Metadata(image.metadata), image.data
    photometric, bits = page.photometric, int(np.max(page.bitspersample))
    samples = page.samplesperpixel
    metadata["color"] = _COLORS.get(photometric, "gray")
    if "S" not in image.axes and samples > 1:  # The file's description calls them channels.
        del metadata["color"]
    else:
        for number, kind in enumerate(page.extrasamples, samples - len(page.extrasamples)):
            if kind in ALPHA_KINDS and "alpha" not in metadata:
                metadata |= {"alpha": ALPHA_KINDS[kind], "alpha_index": number}
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colors = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        if not is_scientific:
            return _with_palette(replace(image, metadata=metadata), colors.T.astype(np.uint8))
        if colors.shape[1] == 256:
            metadata.setdefault("luts", [colors.astype(np.uint8)] * image.length("C"))
    if data.dtype == np.uint8 and bits < 8:
        data = views.map_values(data, partial(_scale, 255 / (2**bits - 1)), np.uint8)
    elif data.dtype == np.uint16 and bits < 16:
        metadata["bits"] = bits
    image = replace(image, data=data, metadata=metadata)
    if photometric == PHOTOMETRIC.MINISWHITE:
        if is_scientific or data.dtype.kind not in "bu":
            return image.with_metadata(white_is_zero=True)
        return _map_pixels(image, partial(_invert_gray, int(image.full_scale)))
    if photometric == PHOTOMETRIC.CIELAB and data.dtype.kind == "u":
        return with_lab_signs_flipped(image)
    if _is_stored_ycbcr(page) and not is_subsampled(page):
        ratios = (
            page.tags.valueof(_YCBCR_COEFFICIENTS, _DEFAULT_LUMA),
            page.tags.valueof(_REFERENCE_BLACK_WHITE),
        )
        luma, reference = (pairs and np.divide(pairs[::2], pairs[1::2]) for pairs in ratios)
        middle = (image.full_scale + 1) / 2
        default = np.array(
            [0, image.full_scale, middle, image.full_scale, middle, image.full_scale]
        )
        reference = default if reference is None else reference
        return _map_pixels(image, partial(_rgb_from_ycbcr, luma, reference, image.full_scale))
    return image


def with_lab_signs_flipped(image: Raster) -> Raster:
    """Convert Lab's a and b from signed to offset values, or back.

    TIFF stores them signed beside an unsigned L. With an offset, all three can be filtered alike.
    """
    return _map_pixels(image, _flip_lab_signs)


def _map_pixels(image: Raster, function: Callable[[Array], Array]) -> Raster:
    """Apply a function that takes the samples on the last axis, wherever the image has them."""
    data, rank = image.data, len(image.axes)
    if "S" not in image.axes:
        data = views.map_values(views.reshape(data, (*data.shape, 1)), function, data.dtype, 1)
        return replace(image, data=views.reshape(data, image.shape))
    order = sorted(range(rank), key=lambda axis: image.axes[axis] == "S")
    data = views.map_values(views.transpose(data, order), function, data.dtype, image.length("S"))
    return replace(image, data=views.transpose(data, np.argsort(order).tolist()))


def _with_palette(image: Raster, colors: Array) -> Raster:
    """Attach the palette to an image of indices. With extra samples, expand it to RGB instead."""
    if "S" not in image.axes:
        del image.metadata["color"]
        is_byte = image.dtype.itemsize == 1
        if image.dtype not in ("u1", "u2"):
            image = image.with_data(
                views.map_values(image.data, np.asarray, "u1" if is_byte else "u2")
            )
        return image.with_metadata(palette=colors)
    if image.axes[-1] != "S":
        raise ResampError("a TIFF with a palette and a separate alpha plane is not read")
    data, metadata = image.data, dict(image.metadata)
    metadata["color"] = "rgb"
    if "alpha_index" in metadata:
        metadata["alpha_index"] += 2
    data = views.map_values(data, partial(_look_up_colors, colors), np.uint8, data.shape[-1] + 2)
    return Raster(data, image.axes, image.geometry, metadata)


def _look_up_colors(colors: Array, pixels: Array) -> Array:
    """Replace each pixel's first sample by its palette colour, and keep the other samples."""
    found = colors.take(pixels[..., 0], axis=0, mode="clip")
    return np.concatenate([found, pixels[..., 1:]], axis=-1)


def _scale(factor: float, values: Array) -> Array:
    return np.rint(values * np.float32(factor))


def _invert_gray(white: int, pixels: Array) -> Array:
    """Invert the first sample of each pixel, and leave any extra samples as they are."""
    result = pixels.copy()
    result[..., 0] ^= pixels.dtype.type(white)
    return result


def _flip_lab_signs(pixels: Array) -> Array:
    result = pixels.copy()
    result[..., 1:3] ^= pixels.dtype.type(1 << (8 * pixels.itemsize - 1))
    return result


def _rgb_from_ycbcr(luma: Array, reference: Array, white: float, pixels: Array) -> Array:
    """Convert YCbCr to RGB as in section 21 of TIFF 6.0.

    ``luma`` is the tag YCbCrCoefficients, and ``reference`` is ReferenceBlackWhite.
    """
    spans = np.array([white, white // 2, white // 2]) / (reference[1::2] - reference[::2])
    y, cb, cr = np.moveaxis(((pixels[..., :3] - reference[::2]) * spans).astype(np.float32), -1, 0)
    red, blue = y + cr * (2 - 2 * luma[0]), y + cb * (2 - 2 * luma[2])
    green = (y - luma[0] * red - luma[2] * blue) / luma[1]
    result = pixels.copy()
    for sample, values in enumerate((red, green, blue)):
        result[..., sample] = np.rint(values.clip(0, white))
    return result
