"""Values that name things: label maps, and the codes of a palette."""

import os
import re
from dataclasses import replace
from typing import Any, NamedTuple

from resamp.core.errors import warn
from resamp.core.filters import FILTERS
from resamp.core.raster import Raster
from resamp.formats.common import palettes, views
from resamp.operations import nodata
from resamp.operations.job import Job, Resizing

KEPT_CODES = "taking the palette's codes"


def default_mode(image: Raster) -> str:
    return "label" if image.metadata.labels or palettes.has_codes(image) else "linear"


class Filtered(NamedTuple):
    """What a filter works on. A palette's codes stand in for its colours, as one sample."""

    image: Raster
    missing: float | None
    stands_in: bool = False
    # A transparent code, which is what lies outside unless the user says otherwise.
    clear: float | None = None

    def result(self, made: Raster, mode: str) -> tuple[Raster, tuple[str, ...]]:
        """Label mode gives codes, and nearest colours; with the step's name, if it is one."""
        if not self.stands_in:
            return made, ()
        data = views.reshaped(made.data, made.shape[:-1])
        coded = replace(made, data=data, axes=made.axes[:-1])
        return (coded, (KEPT_CODES,)) if mode == "label" else (palettes.as_colours(coded), ())


def filtered(image: Raster, mode: str, dtype: Any, given: Any, keeps_pixels: bool) -> Filtered:
    """``given`` is the caller's no-data value."""
    keeps_codes = mode == "label" or (mode == "nearest" and dtype is None)
    coded = palettes.as_codes(image) if keeps_codes and keeps_pixels else image
    missing = nodata.missing_value(coded, given)
    if coded is image:
        return Filtered(image, missing)
    alphas = coded.metadata["palette"][:, 3:].ravel().tolist()
    clear = alphas.index(0) if 0 in alphas and missing is None else None
    data = views.reshaped(coded.data, (*coded.shape, 1))
    return Filtered(replace(coded, data=data, axes=image.axes), missing, True, clear)


def warn_of_label_name(path: str, job: Job) -> None:
    """Most label maps declare nothing, but their names tell."""
    source, operation = job.source, job.operation
    if (mode := job.mode) is None or not FILTERS[mode].mixes:
        return
    is_copy = isinstance(operation, Resizing) and not job.result.metadata.regridded
    is_photo = source.metadata.lossy or source.metadata.format == "JPEG"
    if source.dtype.kind not in "biu" or source.metadata.labels or is_copy or is_photo:
        return
    name = os.path.basename(os.path.normpath(path))
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if re.search("(seg|segmentation|label|labelmap|mask)s?(?![a-z])", words):
        warn(
            f"{name} is named like a label map, and {mode} invents labels between them: "
            "if it is one, use `mode='label'`"
        )
