"""Converts CMYK to sRGB through an ICC profile, with Little CMS."""

import functools
import io
from typing import TYPE_CHECKING

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, summarise_error
from resamp.core.raster import Raster

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

# The bytes of an ICC profile's header that name the colour space of its data.
_COLOUR_SPACE_FIELD = slice(16, 20)


def cmyk_profile(image: Raster) -> bytes | None:
    """Return the image's CMYK profile, or None if it has none. Refuse one that cannot be used."""
    profile = image.metadata.icc
    if not profile or profile[_COLOUR_SPACE_FIELD] != b"CMYK":
        return None
    remedy = "to convert by the plain formula, add `like='pillow'`"
    if image.dtype not in ("u1", "u2") or image.metadata.bits:
        raise ResampError(f"a CMYK profile is followed only for 8 and 16 bits: {remedy}")
    from PIL import ImageCms

    try:
        _srgb_transform(profile)
    except (ImageCms.PyCMSError, OSError) as error:
        raise ResampError(
            f"the CMYK profile cannot be used ({summarise_error(error)}): {remedy}"
        ) from error
    return profile


@functools.lru_cache(4)
def _srgb_transform(profile: bytes) -> "ImageCmsTransform":
    from PIL import ImageCms

    profiles = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    # Without its cache of the last pixel, threads may share the transform.
    return ImageCms.buildTransform(*profiles, "CMYK", "RGB", flags=ImageCms.Flags.NOCACHE)


def cmyk_to_srgb(pixels: Array, profile: bytes) -> Array:
    """Convert pixels whose samples are on the last axis. The dtype is kept."""
    row = np.ascontiguousarray(pixels).reshape(1, -1, 4)
    if pixels.dtype == np.uint8:
        import PIL.Image

        picture = PIL.Image.frombytes("CMYK", (row.shape[1], 1), row.data)
        colours = np.asarray(_srgb_transform(profile).apply(picture))
    else:  # Pillow has no CMYK of 16 bits.
        import imagecodecs

        srgb = imagecodecs.cms_profile("srgb")
        colours = imagecodecs.cms_transform(
            row, profile, srgb, colorspace="cmyk", outcolorspace="rgb"
        )
    return colours.reshape(*pixels.shape[:-1], 3)
