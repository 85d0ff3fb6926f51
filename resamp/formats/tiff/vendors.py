"""TIFF variants with fields of their own. The pixel size is taken; the rest is only noted."""

import re
from typing import Any

import numpy as np

from resamp.core.raster import Geometry, Raster

_WITHOUT_FIELDS = ("generic", "uniform", "pages")


def described(image: Raster, tiff: Any, series: Any) -> Raster:
    if series.kind in _WITHOUT_FIELDS:
        return image
    if series.kind == "shaped":
        layout = {"shape", "axes", "truncated", "name"}
        if not any(fields.keys() - layout for fields in tiff.shaped_metadata):
            return image
    spacing = None
    if series.kind == "lsm":
        spacing = [tiff.lsm_metadata[f"VoxelSize{axis}"] * 1e6 or 1 for axis in "XYZ"]
    elif series.kind == "svs" and series is tiff.series[0]:
        match = re.search(r"\|\s*MPP\s*=\s*(\d+\.?\d*)", series.keyframe.description)
        spacing = match and [float(match[1]) or 1] * 2 + [1]
    geometry = Geometry(np.diag([*spacing, 1.0]), "um") if spacing else None
    return Raster(image.data, image.axes, geometry, {**image.metadata, "vendor": series.kind})
