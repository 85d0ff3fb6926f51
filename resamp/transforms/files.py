"""Registration transforms, each recognised by its content, never by its name."""

import os
import re
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.registry import detect, open_image
from resamp.formats.common.sources import is_path, kept_for_later, name_of
from resamp.transforms import foreign, itk, text
from resamp.transforms.vectors import Stored, Vectors

EXPECTED = "an ITK or ANTs affine, a displacement field, or a FLIRT matrix was expected"

NIFTI_VECTOR = 1007
NIFTI_DISPLACEMENT = 1006
HDF5_MAGIC, MATLAB_MAGIC = b"\x89HDF", b"MATLAB "
_CONVERT = "convert it to an ITK transform"


class Affine(NamedTuple):
    """Takes points of the reference towards the moving image, in LPS."""

    name: str
    matrix: Array
    kind: str = "ITK affine"

    @property
    def rank(self) -> int:
        return len(self.matrix) - 1


class Flirt(NamedTuple):
    """The same in FSL's scaled voxels. The file holds the inverse of this matrix."""

    name: str
    matrix: Array
    kind: str = "FLIRT matrix"


class Field(NamedTuple):
    """Adds to each point the vector there, times ``signs`` to make it LPS."""

    name: str
    image: Raster
    vectors: Vectors
    signs: tuple[float, ...]
    kind: str = "displacement field"

    @property
    def rank(self) -> int:
        return self.vectors.shape[-1]


Transform = Affine | Flirt | Field


def read_transform(argument: Any) -> Transform:
    """``FILE``, or ``[FILE,1]`` for its inverse, as antsApplyTransforms takes them.

    An image is a field. An array is what its numbers are in a file: a FLIRT matrix.
    """
    name = name_of(argument)
    if not is_path(argument):
        image = kept_for_later(argument)
        if image.geometry is None and image.data.ndim == 2:
            return Flirt(name, inverse(_checked_flirt(np.array(image.data, float), name), name))
        return _field(name, image)
    path, is_inverse = _split(name)
    content = text.head(path)
    decoded = text.decode(content)
    if itk.is_binary(content):
        matrix = itk.from_binary(content, path)
    elif content.startswith(HDF5_MAGIC):
        raise ResampError(
            f"{path} is an HDF5 file, such as an ANTs composite, but {EXPECTED}: "
            "split it with CompositeTransformUtil --disassemble"
        )
    elif content.startswith(MATLAB_MAGIC):
        raise ResampError(f"{path} is a MATLAB file, such as SPM's, but {EXPECTED}: {_CONVERT}")
    elif decoded is not None and itk.is_text(decoded):
        matrix = itk.from_text(decoded, path)
    elif detect(path) is not None:
        field = _field(path, open_image(path))
        if is_inverse:
            raise ResampError(
                f"{path} is a displacement field, and only a matrix can be inverted: "
                "give the inverse field (ANTs calls it InverseWarp)"
            )
        return field
    elif decoded is not None:
        foreign.refuse_matrix(decoded, path, _CONVERT)
        matrix = _checked_flirt(text.parse_matrix(decoded, path), path)
        return Flirt(name, matrix if is_inverse else inverse(matrix, path))
    else:
        raise ResampError(f"{path} is not a transform that resamp knows: {EXPECTED}")
    return Affine(name, inverse(matrix, path) if is_inverse else matrix)


def inverse(matrix: Array, name: str) -> Array:
    linear = matrix[:-1, :-1]
    rank = np.linalg.matrix_rank(linear) if np.isfinite(matrix).all() else 0
    if rank < len(linear):
        raise ResampError(
            f"{name} is singular: its matrix has rank {rank}, but an inverse needs {len(linear)}"
        )
    return text.finite(np.linalg.inv(matrix), f"the inverse of {name}")


def _split(argument: str) -> tuple[str, bool]:
    if not argument.startswith("[") or os.path.exists(argument):
        return argument, False
    match = re.fullmatch(r"\[([^\]].*?)(?:,\s*([01])\s*)?\]", argument, re.S)
    if not match or ("," in match[1] and not match[2] and not os.path.exists(match[1].strip())):
        raise ResampError(
            f"`transforms={argument!r}`: write FILE, or '[FILE,1]' for an inverse, in quotes"
        )
    return match[1].strip(), match[2] == "1"


def _checked_flirt(matrix: Array, path: str) -> Array:
    if matrix.shape != (4, 4) or not np.allclose(matrix[3], [0, 0, 0, 1], rtol=0, atol=1e-6):
        raise ResampError(
            f"{path} has {'×'.join(map(str, matrix.shape))} numbers, but a FLIRT matrix has 4×4 "
            "and ends in 0 0 0 1; an AffineGrid matrix goes with `theta`"
        )
    matrix[3] = 0, 0, 0, 1
    return matrix


def _field(path: str, image: Raster) -> Field:
    shape = dict(zip(image.axes, image.shape, strict=True))
    nifti = image.metadata.nifti
    is_ras = False
    if nifti:
        intent = nifti["intent_code"]
        foreign.refuse_field(image, path, _CONVERT)
        is_field, is_ras = (
            intent in (NIFTI_VECTOR, NIFTI_DISPLACEMENT),
            intent == NIFTI_DISPLACEMENT,
        )
    else:
        # One that a caller has put together is taken as ITK's, in LPS.
        is_field = _is_lps_nrrd(image) or bool(image.geometry and not image.metadata.format)
    rank = shape.get("C", 0)
    spatial = "ZYX"[3 - rank :] if rank in (2, 3) else "?"
    others = [n for name, n in shape.items() if name not in spatial + "C"]
    if not is_field or not set(spatial) <= shape.keys() or any(n != 1 for n in others):
        raise ResampError(
            f"{path} is an image of {'×'.join(map(str, image.shape))} {image.axes}, not an "
            "ITK displacement field (a NIfTI vector image, or a vector NRRD in LPS); "
            "displacements in voxels go with `flow`"
        )
    if image.scaling[1]:
        raise ResampError(f"{path} is a field with an intercept: save it as floats")
    axes = tuple(map(image.axes.index, spatial))
    vectors = Vectors(Stored(image.data), axes, image.axes.index("C"))
    signs = np.array([-1, -1, 1] if is_ras and rank == 3 else [1, 1, 1]) * image.scaling[0]
    return Field(path, image, vectors, tuple(signs[:rank].tolist()))


def _is_lps_nrrd(image: Raster) -> bool:
    if (nrrd := image.metadata.nrrd) is None:
        return False
    frame = image.metadata.measurement_frame
    is_turned = frame is not None and not np.array_equal(frame, np.eye(len(frame)))
    return (nrrd.get("space") or "LPS").lower() in (
        "lps",
        "left-posterior-superior",
    ) and not is_turned
