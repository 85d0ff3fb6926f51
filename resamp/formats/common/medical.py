"""What ITK and FreeSurfer take for granted: lengths in mm, and vectors in LPS."""

from dataclasses import replace
from functools import partial

import numpy as np

from resamp.core.raster import Raster
from resamp.core.units import METRES
from resamp.formats.common.conversions import in_unit
from resamp.plans.pixelwise import Pixelwise

_RAS_VECTORS, _LPS_VECTORS = 1006, 1007  # NIfTI's intents


def in_millimetres(image: Raster) -> tuple[Raster, list[str]]:
    """For a format that has one unit and states every spacing; with notes of what that hides."""
    if (geometry := image._measured()) is None or geometry.unit is None:
        return image, []
    if geometry.unit not in METRES:
        return image, [f"it has no unit {geometry.unit!r}"]
    return replace(image, geometry=in_unit(geometry, "mm")), made_up_spacing(image)


def made_up_spacing(image: Raster) -> list[str]:
    axes = " and ".join(a for a in "XYZ" if image.length(a) > 1 and a not in image._calibrated)
    return [f"it states a spacing in {axes.lower()}, which the input does not give"] * bool(axes)


def with_lps_vectors(image: Raster) -> tuple[Raster, list[str]]:
    """NIfTI's displacements are RAS. A measurement frame could say so, but ITK ignores one."""
    intent = image.metadata.intent or {}
    if intent.get("intent_code") != _RAS_VECTORS or image.length("C") != 3:
        return image, []
    dtype = np.result_type(image.dtype, np.float32)
    negated = partial(np.multiply, np.array([-1, -1, 1], dtype))
    image = image._with_data(Pixelwise(negated, dtype, image.axes.index("C"), 3).of(image.data))
    image = image._noting(intent=intent | {"intent_code": _LPS_VECTORS})
    return image, ["its vectors are in LPS, so x and y change sign"]


def is_plain_vector(image: Raster) -> bool:
    """Whether its NIfTI intent says no more than ITK does by giving a pixel components."""
    intent = image.metadata.intent or {}
    return intent.get("intent_code") == _LPS_VECTORS and not intent["intent_name"]
