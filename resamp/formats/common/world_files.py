"""World files: six numbers beside a picture, which put it on a map."""

import os
from dataclasses import replace

import numpy as np

from resamp.core.errors import warn
from resamp.core.raster import Geometry, Raster
from resamp.formats.common.conversions import noting_unread

_FORMATS = ("TIFF", "PNG", "JPEG", "BMP", "GIF", "WebP")
_NO_PROJECTION = {"keys": (), "doubles": (), "texts": "", "z_scale": 0.0}


def _beside(stem: str, *suffixes: str) -> str | None:
    names = (stem + each for suffix in suffixes for each in (suffix.lower(), suffix.upper()))
    return next(filter(os.path.isfile, names), None)


def placed(image: Raster, path: str) -> Raster:
    """As in GDAL, a file's own placement comes first."""
    stem, suffix = os.path.splitext(path)
    is_placed = image.geometry or "control_points" in image.metadata
    if is_placed or image.metadata.format not in _FORMATS or not suffix:
        return image
    if not (name := _beside(stem, suffix[:2] + suffix[-1] + "w", suffix + "w", ".wld")):
        return image
    with open(name, encoding="utf-8-sig", errors="replace") as file:
        words = file.read(4096).replace(",", ".").split()[:6]
    affine = np.eye(4)
    try:  # The columns of the matrix: a step in x, a step in y, and the first pixel's centre.
        affine[:2, [0, 1, 3]] = np.array(words, float).reshape(3, 2).T
    except ValueError:
        affine[0] = np.nan
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        warn(f"{name} is left out: a world file has six numbers that place the picture")
        return image
    if "oriented" in image.metadata:
        warn(f"{name} is left out: it places the unturned picture; use `auto_orient=False`")
        return image
    if projection := _beside(stem, ".prj", suffix + ".aux.xml"):
        image = noting_unread(image, f"what {os.path.basename(projection)} says of the map")
    return replace(image, geometry=Geometry(affine))._noting(
        geotiff=image.metadata.geotiff or dict(_NO_PROJECTION)
    )
