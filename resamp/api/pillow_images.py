"""Converts a Pillow image to a raster, with what its mode and its ``info`` say of the values."""

import os
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import full_range, native_dtype
from resamp.core.raster import Raster
from resamp.pipeline import palettes
from resamp.steps.label_maps import with_label_guess

# What the samples of Pillow's modes mean, where an array of them does not say it.
_MEANINGS: dict[str, dict[str, Any]] = {
    "LA": {"color": "gray", "alpha": "straight"},
    "La": {"color": "gray", "alpha": "premultiplied"},
    "RGBA": {"color": "rgb", "alpha": "straight"},
    "RGBa": {"color": "rgb", "alpha": "premultiplied"},
    "CMYK": {"color": "cmyk"},
}


def from_pillow(picture: Any) -> Raster:
    """Convert a Pillow image.

    If it came from a file, that file's name may mark it as a label map.
    """
    name = getattr(picture, "filename", None)
    return with_label_guess(
        _raster_of(picture), os.path.abspath(os.fsdecode(name)) if name else None
    )


def _raster_of(picture: Any) -> Raster:
    if picture.mode == "P":
        # Pillow knows where a palette's alpha is kept, so it is asked to show each code.
        codes = picture.crop((0, 0, 256, 1))
        codes.putdata(range(256))
        palette = np.asarray(codes.convert("RGBA" if picture.has_transparency_data else "RGB"))[0]
        coded = Raster(np.asarray(picture), "YX", metadata={"palette": palette})
        return palettes.as_colours(coded)
    if picture.mode in ("PA", "RGBX", "YCbCr", "HSV", "LAB"):
        picture = picture.convert("RGBA" if picture.mode == "PA" else "RGB")
    meaning, values = _MEANINGS.get(picture.mode), np.asarray(picture)
    if meaning is None and (key := picture.info.get("transparency")) is not None:
        return _with_colour_key(values, key)
    if picture.mode == "CMYK" and meaning and (profile := picture.info.get("icc_profile")):
        meaning = meaning | {"icc": profile}
    return Raster(
        values.astype(native_dtype(values.dtype), copy=False), "YXS"[: values.ndim], None, meaning
    )


def _with_colour_key(values: Array, key: Any) -> Raster:
    """Add an alpha channel that makes the pixels of the key's colour transparent."""
    pixels = np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    pixels = pixels.astype(native_dtype(pixels.dtype), copy=False)
    alpha = (pixels != key).any(axis=-1) * pixels.dtype.type(full_range(pixels.dtype)[1])
    meaning = _MEANINGS["RGBA" if pixels.shape[-1] == 3 else "LA"]
    return Raster(np.dstack([pixels, alpha]), "YXS", metadata=meaning)
