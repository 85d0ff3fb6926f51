"""World files: six numbers in a file beside a picture, which place it on a map.

The module implements ``side_files.SideFiles``.
"""

import os
from dataclasses import replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import warn
from resamp.core.raster import Geometry, Raster
from resamp.core.text import decode_text_file
from resamp.formats.common.conversions import with_unread_note

FORMATS = ("TIFF", "PNG", "JPEG", "BMP", "GIF", "WebP", "JPEG 2000")
# The "geotiff" metadata of a map that has a position but no projection.
_NO_PROJECTION = {"keys": (), "doubles": (), "texts": "", "z_scale": 0.0}
# The entries of the 4×4 affine that the file lists, column by column: a step in x, a step in y, and
# the first pixel's centre.
_STORED_ENTRIES = np.s_[:2, [0, 1, 3]]
# No more of a world file is read than this.
_MAX_FILE_BYTES = 4096


def _find_files(stem: str, *suffixes: str) -> list[str]:
    """List the files that have this stem and one of the suffixes, in lower or else upper case."""
    found = []
    for suffix in suffixes:
        for name in (stem + suffix.lower(), stem + suffix.upper()):
            # Most pictures have none, which ``access`` tells without raising an exception.
            if os.access(name, os.F_OK) and os.path.isfile(name):
                found.append(name)
                break
    return found


def _world_suffixes(suffix: str) -> list[str]:
    """List a world file's suffixes in the order that GDAL tries: .pgw, .pngw, .wld for .png."""
    return [suffix[:2] + suffix[-1] + "w", suffix + "w", ".wld"] if suffix else []


def find_existing(path: str) -> list[str]:
    """List the world files that lie beside this picture."""
    stem, suffix = os.path.splitext(path)
    return _find_files(stem, *_world_suffixes(suffix))


def attach_metadata(image: Raster, path: str) -> Raster:
    """Give the image the geometry of its world file. As in GDAL, its own tags take precedence."""
    if image.geometry or "control_points" in image.metadata or not (names := find_existing(path)):
        return image
    with open(names[0], "rb") as file:
        affine = _parse_affine(file.read(_MAX_FILE_BYTES))
    if affine is None:
        warn(f"{names[0]} is left out: a world file has six numbers that place the picture")
        return image
    if "oriented" in image.metadata:  # The file places the pixels as they are stored.
        affine = affine @ image.metadata["source_grid"].index_map
    stem, suffix = os.path.splitext(path)
    for projection in _find_files(stem, ".prj", suffix + ".aux.xml")[:1]:
        image = with_unread_note(image, f"what {os.path.basename(projection)} says of the map")
    return replace(image, geometry=Geometry(affine)).with_metadata(
        geotiff=image.metadata.geotiff or dict(_NO_PROJECTION),
        world_file=names[0][len(stem) :].lower(),
    )


def build_contents(image: Raster, path: str) -> dict[str, bytes]:
    """Build the world files for an image that is written to this path: their content, by path.

    A map gets one if its source had one, or if one that lies beside the output would be stale.
    """
    if image.geometry is None or "geotiff" not in image.metadata:
        return {}
    names = find_existing(path)
    if not names and (source_suffix := image.metadata.world_file):
        stem, suffix = os.path.splitext(path)
        names = [
            stem
            + (source_suffix if source_suffix == ".wld" else _world_suffixes(suffix.lower())[0])
        ]
    numbers = image.geometry.affine[_STORED_ENTRIES].T.ravel().tolist()
    return dict.fromkeys(names, "".join(f"{n + 0.0!r}\n" for n in numbers).encode())


def kept_keys(image: Raster) -> set[str]:
    """Return the keys of the metadata and the geometry that a world file carries."""
    has_projection = image.metadata.geotiff != _NO_PROJECTION
    return {"geometry", "origin", "direction"} | (set() if has_projection else {"geotiff"})


def is_equivalent(path: str, content: bytes) -> bool:
    """Return whether the world file gives the same affine as this content."""
    with open(path, "rb") as file:
        old, new = _parse_affine(file.read(_MAX_FILE_BYTES)), _parse_affine(content)
    return old is not None and new is not None and np.array_equal(old, new)


def _parse_affine(content: bytes) -> Array | None:
    """Parse a world file into a 4×4 affine. Return None unless it is finite and invertible."""
    affine = np.eye(4)
    try:
        words = decode_text_file(content).replace(",", ".").split()[:6]
        affine[_STORED_ENTRIES] = np.array(words, float).reshape(3, 2).T
    except ValueError:
        return None
    return affine if np.isfinite(affine).all() and np.linalg.det(affine) else None
