"""Images whose channels are the components of a vector or a tensor, and their coordinate frame."""

from functools import partial

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.common.conversions import RAS_TO_LPS, convert_to_real_values
from resamp.plans.pixelwise import NumpyPixelFunction

VECTORS, TENSORS = "vectors", "tensors"
# NIfTI's intent codes for vectors. As in ITK, displacements are in RAS, and other vectors in LPS.
RAS_INTENT, LPS_INTENT = 1006, 1007
# What the channels are, by NIfTI's intent code. 1004 and 1005 are general and symmetric matrices.
_KIND_BY_INTENT = {1004: TENSORS, 1005: TENSORS, RAS_INTENT: VECTORS, LPS_INTENT: VECTORS}
# ITK reads channels from NIfTI only under the vector intent. This intent name marks channels that
# have that intent but are not vectors.
CHANNELS_NAME = "channels"
# The signs that convert a NRRD's space to LPS, by its first two initials. LPS itself needs none.
_NRRD_SIGNS = {"ra": (-1, -1, 1), "la": (1, -1, 1)}


def declared_kind(image: Raster) -> str:
    """Return what the metadata declare the channels to be: VECTORS, TENSORS, or "" for neither."""
    intent = image.metadata.intent or {}
    found = _KIND_BY_INTENT.get(intent.get("intent_code", 0), "")
    nrrd_kind = image.metadata.get("nrrd", {}).get("kinds", {}).get("C", "").lower()
    if "matrix" in nrrd_kind or nrrd_kind.endswith(("vector", "gradient", "normal")):
        found = TENSORS if "matrix" in nrrd_kind else VECTORS
    if intent.get("intent_name") == CHANNELS_NAME.encode() or image.length("C") == 1:
        return ""
    # ITK calls any list of channels a vector. A spatial one has a signed component per axis.
    is_signed = image.dtype.kind in "if" or image.scaling[1] < 0
    is_spatial = image.length("C") == 3 and "Z" in image.axes
    is_spatial |= image.length("C") == 2 and image.length("Z") == 1
    return found if found == TENSORS or (is_signed and is_spatial) else ""


def components_to_lps(image: Raster) -> Array:
    """Return the 3×3 matrix that takes a stored vector, or a NRRD's gradient, to LPS."""
    if (image.metadata.intent or {}).get("intent_code") == RAS_INTENT and image.length("C") == 3:
        return RAS_TO_LPS[:3, :3]
    space = (image.metadata.get("nrrd", {}).get("space") or "").lower()
    initials = space[:1] + "a" if "anterior" in space else space[:2]
    matrix = np.eye(3)
    if (measured := image.metadata.measurement_frame) is not None:
        rank = min(len(measured), 3)
        matrix[:rank, :rank] = np.transpose(measured)[:rank, :rank]
    return np.diag(_NRRD_SIGNS.get(initials, (1, 1, 1))) @ matrix


def make_vector_transform(image: Raster, matrix: Array) -> NumpyPixelFunction:
    """Return a per-pixel function that multiplies each of the image's vectors by a 3×3 matrix."""
    count, dtype = image.length("C"), np.result_type(image.dtype, np.float32)
    function = partial(
        _multiply_vectors, matrix[:count, :count].astype(dtype), image.metadata.nodata
    )
    return NumpyPixelFunction(function, dtype, image.axes.index("C"), count)


def _multiply_vectors(matrix: Array, nodata: float | None, vectors: Array) -> Array:
    """Multiply the vectors on the last axis by a matrix. One with any no-data becomes all no-data.

    The sum is taken term by term, so that its bits do not depend on how many vectors there are.
    """
    result = np.zeros(vectors.shape, matrix.dtype)
    for row, column in np.argwhere(matrix):
        result[..., row] += matrix[row, column] * vectors[..., column]
    if nodata is not None:
        result[(vectors == nodata).any(axis=-1)] = nodata
    return result


def convert_to_lps(image: Raster) -> tuple[Raster, list[str]]:
    """Convert the components of vectors to LPS, for a format that cannot name their frame.

    Return the image and, if it has changed, notes for the writer's warning.
    """
    if declared_kind(image) != VECTORS or np.array_equal(
        matrix := components_to_lps(image), np.eye(3)
    ):
        return image, []
    image, notes = convert_to_real_values(image)
    image = image.with_data(make_vector_transform(image, matrix).apply_lazily(image.data))
    image.metadata.pop("measurement_frame", None)
    if intent := image.metadata.intent:
        image = image.with_metadata(intent=intent | {"intent_code": LPS_INTENT})
    if nrrd_fields := image.metadata.nrrd:
        image = image.with_metadata(nrrd=nrrd_fields | {"space": None})
    return image, [*notes, "its vectors are in LPS, so their components are converted"]


def is_plain_vector(image: Raster) -> bool:
    """Return whether the NIfTI intent is just the one that ITK gives any pixel with components."""
    intent = image.metadata.intent or {}
    is_unnamed = intent.get("intent_name") in (b"", "", CHANNELS_NAME.encode())
    return intent.get("intent_code") == LPS_INTENT and is_unnamed
