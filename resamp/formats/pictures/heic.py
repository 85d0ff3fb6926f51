"""HEIC, as phones write it. It is read only, through the Pillow plugin pillow-heif."""

from __future__ import annotations

import io
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.extras import import_optional
from resamp.core.raster import Raster
from resamp.formats.common.layout import orient_image
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.io.memory_files import read_file
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.avif import container

if TYPE_CHECKING:
    from pillow_heif import HeifFile

# Every other EXIF orientation undoes itself.
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}
# EXIF orientations from this one on swap the width and the height.
_FIRST_SWAPPING_ORIENTATION = 5
# ITU-T H.273's code for samples that are stored as RGB, as lossless files have them.
_IDENTITY_MATRIX = 0
# The decoder's peak memory, as a multiple of the size of the pixels.
_DECODING_COPIES = 4


def _recognises(path: str, head: bytes) -> bool:
    """Return whether one of HEVC's brands is among those that the file's first box lists."""
    return bool(re.match(rb"(?s)....ftyp(....)*hei[cxms]", head[: int.from_bytes(head[:4])]))


def _parse(content: bytes) -> HeifFile:
    """Parse the boxes. The pixels are decoded on first use, at the depth that the file has."""
    plugin = import_optional("pillow_heif", "heic", "reading HEIC")
    return plugin.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False, hdr_to_16bit=False)


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open the primary picture. The container's rotation overrules the EXIF orientation."""
    content = read_file(path)
    heif = _parse(content)
    info, bits = heif.info, heif.info["bit_depth"]
    colours = info.get("nclx_profile", {})
    metadata: dict[str, Any] = {
        **picture.exif_fields(info["exif"]),
        "icc": info.get("icc_profile"),
        "xmp": info.get("xmp"),
        "lossy": colours.get("matrix_coefficients") != _IDENTITY_MATRIX or None,
        "alpha": "premultiplied" if heif.premultiplied_alpha else None,
        "unread": _unread_parts(heif, content) or None,
    }
    codes = [
        colours.get(key, picture.UNSPECIFIED)
        for key in ("color_primaries", "transfer_characteristics")
    ]
    if max(codes) < 256:
        metadata["color_chunks"] = picture.chunks_from_colour_codes(*codes)
    orientation = container.read_orientation(container.read_properties(content))
    image = picture.make_raster(
        path,
        partial(_decode, orientation),
        heif.size[::-1] if orientation >= _FIRST_SWAPPING_ORIENTATION else heif.size,
        picture.pillow_mode(heif.mode.startswith("RGB"), heif.has_alpha),
        metadata,
        options,
        np.uint8 if bits == 8 else np.uint16,
        copies=_DECODING_COPIES,
        orientation=orientation,
    )
    return picture.with_white_level(image, 2**bits - 1)


def _unread_parts(heif: HeifFile, content: bytes) -> list[str]:
    """Name what the file holds beside its primary picture, for the writer's warning."""
    has_gain_map = b"tmap" in bytes(boxes.index_by_type(content)[b"ftyp"])
    parts = {
        "the file's further pictures": len(heif) > 1,
        "the depth map": heif.info["depth_images"],
        "the gain map or mattes": heif.info.get("aux") or has_gain_map,
    }
    return [title for title, is_present in parts.items() if is_present]


def _decode(orientation: int, path: str) -> Array:
    """Decode the pixels as they are stored. libheif turns them, so a view turns them back."""
    heif = _parse(read_file(path))
    shown = np.array(
        heif
    )  # A copy, since older releases of the plugin free the pixels with `heif`.
    inverse = _INVERSE_ORIENTATIONS.get(orientation, orientation)
    return np.asarray(orient_image(Raster(shown, "YXS"[: shown.ndim]), inverse, apply=True).data)


FORMAT = Format("HEIC", _recognises, open_image)
