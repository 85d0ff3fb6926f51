"""Images whose channels are the parts of a vector or a tensor, and the frame that those are in."""

from functools import partial

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.common.conversions import RAS_TO_LPS, real_values
from resamp.plans.pixelwise import Pixelwise

VECTORS, TENSORS = "vectors", "tensors"
# NIfTI's intents. As in ITK, displacements are in RAS, and other vectors in LPS.
RAS_INTENT, LPS_INTENT = 1006, 1007
_KIND_BY_INTENT = {1004: TENSORS, 1005: TENSORS, RAS_INTENT: VECTORS, LPS_INTENT: VECTORS}
# ITK reads channels from NIfTI only under the intent of vectors. This name says that they are none.
CHANNELS_NAME = "channels"
# By the first two letters of a NRRD's space, where it is not LPS: the signs that lead there.
_NRRD_SIGNS = {"ra": (-1, -1, 1), "la": (1, -1, 1)}


def declared(image: Raster) -> str:
    """VECTORS or TENSORS, or an empty text for channels that point nowhere."""
    intent = image.metadata.intent or {}
    found = _KIND_BY_INTENT.get(intent.get("intent_code", 0), "")
    nrrd_kind = image.metadata.get("nrrd", {}).get("kinds", {}).get("C", "").lower()
    if "matrix" in nrrd_kind or nrrd_kind.endswith(("vector", "gradient", "normal")):
        found = TENSORS if "matrix" in nrrd_kind else VECTORS
    if intent.get("intent_name") == CHANNELS_NAME.encode() or image.length("C") == 1:
        return ""
    # ITK calls any list of channels a vector. One in space has a signed part for each axis.
    is_signed = image.dtype.kind in "if" or image.scaling[1] < 0
    is_spatial = image.length("C") == 3 and "Z" in image.axes
    is_spatial |= image.length("C") == 2 and image.length("Z") == 1
    return found if found == TENSORS or (is_signed and is_spatial) else ""


def frame(image: Raster) -> Array:
    """The 3×3 matrix from the stored parts of a vector, or of a NRRD's gradient, to LPS."""
    if (image.metadata.intent or {}).get("intent_code") == RAS_INTENT and image.length("C") == 3:
        return RAS_TO_LPS[:3, :3]
    space = (image.metadata.get("nrrd", {}).get("space") or "").lower()
    initials = space[:1] + "a" if "anterior" in space else space[:2]
    matrix = np.eye(3)
    if (measured := image.metadata.measurement_frame) is not None:
        rank = min(len(measured), 3)
        matrix[:rank, :rank] = np.transpose(measured)[:rank, :rank]
    return np.diag(_NRRD_SIGNS.get(initials, (1, 1, 1))) @ matrix


def multiplier(image: Raster, matrix: Array) -> Pixelwise:
    """The function of the image's pixels that multiplies each vector by this 3×3 matrix."""
    count, dtype = image.length("C"), np.result_type(image.dtype, np.float32)
    function = partial(
        _multiply_vectors, matrix[:count, :count].astype(dtype), image.metadata.nodata
    )
    return Pixelwise(function, dtype, image.axes.index("C"), count)


def _multiply_vectors(matrix: Array, nodata: float | None, vectors: Array) -> Array:
    """Term by term, so that the bits do not depend on how many vectors there are."""
    result = np.zeros(vectors.shape, matrix.dtype)
    for row, column in np.argwhere(matrix):
        result[..., row] += matrix[row, column] * vectors[..., column]
    if nodata is not None:
        result[(vectors == nodata).any(axis=-1)] = nodata
    return result


def in_lps(image: Raster) -> tuple[Raster, list[str]]:
    """For a format that cannot name its vectors' frame, and a note if their parts change."""
    if declared(image) != VECTORS or np.array_equal(matrix := frame(image), np.eye(3)):
        return image, []
    image, notes = real_values(image)
    image = image.with_data(multiplier(image, matrix).of(image.data))
    image.metadata.pop("measurement_frame", None)
    if intent := image.metadata.intent:
        image = image.with_metadata(intent=intent | {"intent_code": LPS_INTENT})
    if nrrd_fields := image.metadata.nrrd:
        image = image.with_metadata(nrrd=nrrd_fields | {"space": None})
    return image, [*notes, "its vectors are in LPS, so their components are converted"]


def is_plain_vector(image: Raster) -> bool:
    """Whether its NIfTI intent says no more than ITK does by giving a pixel components."""
    intent = image.metadata.intent or {}
    is_unnamed = intent.get("intent_name") in (b"", "", CHANNELS_NAME.encode())
    return intent.get("intent_code") == LPS_INTENT and is_unnamed
