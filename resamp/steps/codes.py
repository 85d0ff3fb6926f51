"""Values that name things: label maps, and the codes of a palette."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.filters import FILTERS
from resamp.core.raster import Raster
from resamp.pipeline import palettes
from resamp.plans import views
from resamp.steps import nodata

KEPT_CODES = "taking the palette's codes"


def default_mode(image: Raster) -> str:
    return "label" if image._is_label_map or palettes.has_codes(image) else "linear"


class Filtered(NamedTuple):
    """What a filter works on. A palette's codes stand in for its colours, as one sample."""

    image: Raster
    missing: float | None
    stands_in: bool = False
    # A transparent code, which is what lies outside unless the user says otherwise.
    clear: float | None = None
    # Whether ``missing`` is DICOM's padding value, and no declared no-data value.
    is_padding: bool = False

    def result(self, made: Raster, prefers_colours: bool) -> tuple[Raster, tuple[str, ...]]:
        """The result, without the axis of a palette's colours; and the name of that step."""
        if not self.stands_in:
            return made, ()
        data = views.reshaped(made.data, made.shape[:-1])
        coded = replace(made, data=data, axes=made.axes[:-1])
        return coded._noting(prefers_colours=True) if prefers_colours else coded, (KEPT_CODES,)


def filtered(image: Raster, mode: str, given: Any, may_take_codes: bool) -> Filtered:
    """``given`` is the caller's no-data value."""
    mixes = FILTERS[mode].mixes
    coded = palettes.as_codes(image) if may_take_codes and not mixes else image
    missing = nodata.missing_value(coded, given)
    if mixes and missing is None and given is None and image.metadata.padding:
        return Filtered(_with_one_padding_value(image), image.metadata.padding[0], is_padding=True)
    if coded is image:
        return Filtered(image, missing)
    alphas = coded.metadata["palette"][:, 3:].ravel().tolist()
    clear = alphas.index(0) if 0 in alphas and missing is None else None
    data = views.reshaped(coded.data, (*coded.shape, 1))
    return Filtered(replace(coded, data=data, axes=image.axes), missing, True, clear)


def as_label_codes(image: Raster) -> Raster:
    """A palette picture that is a label map as its codes; any other image as it is."""
    coded = palettes.as_codes(image) if image._is_label_map else image
    return image if coded is image else coded._noting(prefers_colours=True)


def _with_one_padding_value(image: Raster) -> Raster:
    value, limit = image.metadata["padding"]
    if value == limit:
        return image
    return image._with_data(views.mapped(image.data, partial(_merged, value, limit), image.dtype))


def _merged(value: float, limit: float, stored: Array) -> Array:
    is_padding = (stored >= min(value, limit)) & (stored <= max(value, limit))
    return np.where(is_padding, stored.dtype.type(value), stored)
