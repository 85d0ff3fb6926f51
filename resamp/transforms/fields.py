"""Reads a displacement field from an image in any format.

It is taken to follow ITK's conventions, unless its NIfTI intent marks it as FSL's.
"""

import numpy as np

from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.transforms import foreign, fsl
from resamp.transforms.kinds import FieldTransform
from resamp.transforms.vectors import ArrayCache, VectorArray

# NIfTI intent codes. As in ITK, vectors are in LPS and displacements are in RAS.
NIFTI_VECTOR = 1007
NIFTI_DISPLACEMENT = 1006
# The code of AFNI's NIfTI header extension.
_AFNI_EXTENSION = 4


def field_from_image(image: Raster, name: str) -> FieldTransform:
    """Interpret an image as a displacement field, refusing one whose frame is not known."""
    nifti = image.metadata.nifti
    intent = (nifti or image.metadata.intent or {}).get("intent_code")
    if intent != fsl.FNIRT_FIELD:
        foreign.refuse_field(image, name)
    vectors = _view_as_vectors(image, name)
    rank, slope = vectors.shape[-1], image.scaling[0]
    if intent == fsl.FNIRT_FIELD and rank == 3:
        return fsl.fnirt_field(name, image, vectors)
    if nifti and intent not in (NIFTI_VECTOR, NIFTI_DISPLACEMENT):
        if _AFNI_EXTENSION in dict(image.metadata.extensions or ()):
            raise foreign.unsupported_error(name, "an AFNI warp")
        raise ResampError(
            f"{name} has no intent code that tells the frame of its vectors: set 1007 for ITK's "
            "(LPS), 1006 for RAS or 2006 for FNIRT's; displacements in voxels go with `flow`"
        )
    if image.metadata.nrrd and not _is_lps_nrrd(image):
        raise ResampError(
            f"{name} is not an ITK displacement field, since its vectors are not in LPS: "
            "save it with ITK or 3D Slicer"
        )
    if image.metadata.format == "MGH":
        raise ResampError(
            f"{name} names no frame for its vectors: if they are ITK's, in LPS, convert it to .nrrd"
        )
    signs = np.array([-1, -1, 1] if intent == NIFTI_DISPLACEMENT and rank == 3 else [1, 1, 1])
    return FieldTransform(name, image, vectors, tuple((signs * slope)[:rank].tolist()))


def _view_as_vectors(image: Raster, name: str) -> VectorArray:
    """View the image as a vector for each voxel.

    The one non-spatial axis holds the components, whatever the format calls it.
    """
    others = [axis for axis in image.axes if axis not in "XYZ" and image.length(axis) > 1]
    rank = image.length(others[0]) if len(others) == 1 else 0
    spatial = "ZYX"[3 - rank :] if rank in (2, 3) else "?"
    has_geometry = image.geometry or image.metadata.nifti or image.metadata.nrrd
    is_signed = image.dtype.kind != "u" or image.metadata.format in (None, "NIfTI", "NRRD")
    fits = set(spatial) <= set(image.axes) and (rank == 3 or image.length("Z") == 1)
    if not (has_geometry and is_signed and fits):
        raise ResampError(
            f"{name} is an image of {shape_text(image.shape)} {image.axes}, not an ITK "
            "displacement field (a vector for each voxel, with a geometry); "
            "displacements in voxels go with `flow`"
        )
    if image.scaling[1]:
        raise ResampError(f"{name} is a field with an intercept: save it as floats")
    axes = tuple(map(image.axes.index, spatial))
    return VectorArray(ArrayCache(image.data), axes, image.axes.index(others[0]))


def _is_lps_nrrd(image: Raster) -> bool:
    """Whether a NRRD's vectors are in LPS, with no other measurement frame."""
    frame = image.metadata.measurement_frame
    is_rotated = frame is not None and not np.array_equal(frame, np.eye(len(frame)))
    space = image.metadata["nrrd"].get("space") or "LPS"
    return space.lower() in ("lps", "left-posterior-superior") and not is_rotated
