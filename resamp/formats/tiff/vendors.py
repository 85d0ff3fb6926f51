"""Instrument makers' TIFF variants. The pixel size is read, and the rest is recorded as unread."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.raster import Geometry, Raster
from resamp.formats.common.conversions import with_unread_note

if TYPE_CHECKING:
    from tifffile import TiffPageSeries

# The kinds of series, as tifffile calls them, that have no fields beyond plain TIFF's.
_KINDS_WITHOUT_FIELDS = ("generic", "uniform", "pages")
# The warning names at most this many fields of a description.
_MAX_LISTED_KEYS = 5
_MICROMETRES_PER_METRE = 1e6


def attach_metadata(image: Raster, tiff: Any, series: TiffPageSeries) -> Raster:
    """Add the pixel size of a Zeiss LSM or Aperio SVS file, and note any other vendor's fields."""
    if series.kind in _KINDS_WITHOUT_FIELDS:
        return image
    if series.kind == "shaped":
        layout_keys = {"shape", "axes", "truncated", "name"}
        keys = sorted({key for fields in tiff.shaped_metadata for key in fields} - layout_keys)
        title = f"the fields of tifffile's description ({', '.join(keys[:_MAX_LISTED_KEYS])})"
        return with_unread_note(image, title) if keys else image
    image = with_unread_note(image, f"the acquisition settings in the {series.kind} tags")
    spacing = [0.0] * 3
    if series.kind == "lsm":
        spacing = [tiff.lsm_metadata[f"VoxelSize{axis}"] * _MICROMETRES_PER_METRE for axis in "XYZ"]
    elif series.kind == "svs" and series is tiff.series[0]:
        match = re.search(r"\|\s*MPP\s*=\s*(\d+\.?\d*)", series.keyframe.description)
        spacing[:2] = [float(match[1]) if match else 0] * 2
    metadata = {**image.metadata, "vendor": series.kind}
    if not any(spacing):
        return Raster(image.data, image.axes, None, metadata)
    if not all(spacing):
        metadata["unknown_spacing"] = "".join(itertools.compress("XYZ", np.equal(spacing, 0)))
    geometry = Geometry(np.diag([step or 1.0 for step in (*spacing, 1.0)]), "um")
    return Raster(image.data, image.axes, geometry, metadata)
