"""``PixelFormat``: all that a step may know of an image when it chooses its kernels."""

from __future__ import annotations

import math
from typing import NamedTuple

from resamp.core.arrays import Data
from resamp.core.bindings import cached
from resamp.core.dtypes import DType, full_range
from resamp.core.raster import UNSCALED, Raster
from resamp.pipeline import palettes

# How an image is known to be a label map: it says so, or it only looks like one.
DECLARED, GUESSED = "declared", "guessed"
# The value of PNG's gAMA chunk for sRGB, and the codes of two transfer curves in its cICP chunk.
_SRGB_GAMMA, _CICP_LINEAR, _CICP_SRGB = 0.45455, 8, 13
# A gamma that differs from sRGB's by less than this is taken to be sRGB.
_GAMMA_TOLERANCE = 0.01


class PixelFormat(NamedTuple):
    """An image's dtype and axes, and the meaning of its values, as a hashable cache key.

    Images with the same format differ only in their size, geometry and content.
    """

    dtype: DType
    axes: str
    # The lengths of C and S; 1 where there is no such axis.
    channels: int
    samples: int
    # The value of full white, and of full opacity.
    full_scale: float
    color: str | None = None
    # Which sample is alpha, whether the colours are multiplied by it, and whether it is a TIFF's
    # mask.
    alpha: int | None = None
    is_premultiplied: bool = False
    is_masked: bool = False
    # The slope and intercept that take stored values to real ones.
    scaling: tuple[float, float] = UNSCALED
    nodata: float | None = None
    # The ends of the range of DICOM's padding values.
    padding: tuple[float, float] | None = None
    # DECLARED or GUESSED, for a label map.
    labels: str | None = None
    # Whether the values are a palette's codes.
    has_palette: bool = False
    # For a palette's colours that still know their codes: the format of those codes.
    codes: PixelFormat | None = None
    # For a palette's codes: the first one that is fully transparent.
    transparent_code: int | None = None
    # Whether zero is white.
    is_inverted: bool = False
    # For values that are not sRGB: the power of linear light that they are, or else the cICP code
    # of a curve that is not supported.
    gamma: float | None = None
    unknown_curve: int | None = None
    # Whether 16-bit values are measurements, as in a gray scan, rather than shades from black to
    # white.
    is_scan: bool = False
    axes_guessed: bool = False
    # Whether Z was made by stacking colour pictures, which need not be slices.
    stacks_photos: bool = False
    # Whether a GeoTIFF's bands differ in scale or offset, so that ``scaling`` cannot describe them.
    has_per_band_scaling: bool = False
    # The format before an earlier step of the same call changed the dtype or the colours.
    original: PixelFormat | None = None

    @property
    def has_codes(self) -> bool:
        return self.has_palette and "S" not in self.axes and self.dtype in ("u1", "u2")

    def with_dtype(self, dtype: DType) -> PixelFormat:
        if dtype == self.dtype:
            return self
        return self._replace(dtype=dtype, full_scale=full_range(dtype)[1])

    def with_shape(self, shape: tuple[int, ...]) -> PixelFormat:
        """Return the format after a step that may have changed the count of channels or samples."""
        lengths = dict(zip(self.axes, shape, strict=True))
        result = self._replace(channels=lengths.get("C", 1), samples=lengths.get("S", 1))
        if result.samples == self.samples:
            return result
        return result._replace(color=None, alpha=None, codes=None)


def pixel_format(image: Raster) -> PixelFormat:
    """Derive an image's pixel format from its data and its metadata."""
    pixels, metadata = bare_pixel_format(image.data, image.axes), image.metadata
    coded = palettes.as_codes(image) if pixels.samples > 2 else image
    if coded is not image:
        pixels = pixels._replace(codes=pixel_format(coded))
    if not metadata:
        return pixels
    get, tiff, nodata = metadata.get, metadata.get("tiff", {}), metadata.get("nodata")
    alphas = metadata["palette"][:, 3:].ravel().tolist() if "palette" in metadata else []
    gamma, unknown_curve = _transfer_curve(image)
    return PixelFormat(
        *pixels[:4],
        full_scale=image.full_scale,
        color=get("color"),
        alpha=image.alpha_index,
        is_premultiplied=get("alpha") == "premultiplied",
        is_masked=bool(tiff.get("masked")),
        scaling=image.scaling,
        nodata=math.nan if nodata != nodata else nodata,  # As a key, a NaN equals only itself.
        padding=tuple(metadata["padding"]) if get("padding") else None,
        labels=DECLARED if get("labels") else GUESSED if get("looks_like_labels") else None,
        has_palette="palette" in metadata,
        codes=pixels.codes,
        transparent_code=alphas.index(0) if 0 in alphas else None,
        is_inverted=bool(get("white_is_zero")),
        gamma=gamma,
        unknown_curve=unknown_curve,
        is_scan=pixels.is_scan or get("format") == "DICOM",
        axes_guessed=bool(get("axes_guessed")),
        stacks_photos=get("slices") == "pictures",
        has_per_band_scaling=bool(tiff.get("unlike_scales")),
    )


def bare_pixel_format(data: Data, axes: str) -> PixelFormat:
    """Return the format of an array that has no metadata."""
    channels = data.shape[axes.index("C")] if "C" in axes else 1
    samples = data.shape[axes.index("S")] if "S" in axes else 1
    return _bare_format(data.dtype, axes, channels, samples)


@cached
def _bare_format(dtype: DType, axes: str, channels: int, samples: int) -> PixelFormat:
    return PixelFormat(dtype, axes, channels, samples, full_range(dtype)[1], is_scan="Z" in axes)


def _transfer_curve(image: Raster) -> tuple[float | None, int | None]:
    """Return the image's ``gamma`` and ``unknown_curve``. Both are None for sRGB.

    The order of precedence is PNG's: cICP, then a profile or the sRGB chunk, then gAMA.
    """
    metadata = image.metadata
    chunks, gamma = metadata.get("color_chunks") or {}, metadata.get("gamma")
    if curve := chunks.get(b"cICP", b"")[1:2]:
        if curve[0] not in (_CICP_LINEAR, _CICP_SRGB):
            return None, curve[0]
        return (1.0 if curve[0] == _CICP_LINEAR else None), None
    is_overridden = "icc" in metadata or b"sRGB" in chunks
    if not gamma or is_overridden or abs(gamma - _SRGB_GAMMA) < _GAMMA_TOLERANCE:
        return None, None
    return gamma, None
