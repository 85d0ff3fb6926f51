"""Reads FSL's transforms: FLIRT matrices, MCFLIRT folders and FNIRT fields.

All are in FSL's scaled voxel coordinates, which ``worlds.to_fsl`` defines.
"""

import functools
import os
import re

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.transforms import foreign, text
from resamp.transforms.kinds import FSL, AffineTransform, FieldTransform, affine_series
from resamp.transforms.vectors import ArrayCache, VectorArray
from resamp.transforms.worlds import to_fsl

# The NIfTI intent code of a FNIRT field.
FNIRT_FIELD = 2006
_MCFLIRT_FILE = re.compile(r"MAT_(\d+)", re.ASCII)
# How far each entry of a matrix's last row may be from 0 0 0 1.
_LAST_ROW_TOLERANCE = 1e-6
# The number of voxels of a field that are read at a time to measure its spread.
_SLAB_VOXELS = 1 << 16


def flirt_transform(numbers: Array, name: str) -> AffineTransform:
    """Interpret numbers as one FLIRT matrix, or as a series with one for each volume.

    They keep the file's direction, from the moving image to the reference.
    """
    is_shaped = numbers.ndim in (2, 3) and numbers.shape[-1] == 4 and not numbers.shape[-2] % 4
    if numbers.ndim == 2 and (numbers.shape[1] == 12 or name.endswith(".1D")):
        raise foreign.unsupported_error(name, "an AFNI matrix")
    matrices = numbers.reshape(-1, 4, 4) if is_shaped else np.zeros((0, 4, 4))
    if not len(matrices) or not np.allclose(
        matrices[:, 3], [0, 0, 0, 1], rtol=0, atol=_LAST_ROW_TOLERANCE
    ):
        raise ResampError(
            f"{name} has {'×'.join(map(str, numbers.shape))} numbers, but a FLIRT matrix has 4×4 "
            "and ends in 0 0 0 1; an AffineGrid matrix goes with `theta`"
        )
    matrices[:, 3] = 0, 0, 0, 1
    if len(matrices) > 1:
        return affine_series(name, matrices, "FLIRT matrices", FSL)
    return AffineTransform(name, matrices[0], "FLIRT matrix", FSL)


def read_mcflirt(folder: str) -> AffineTransform | None:
    """Read a folder of MAT_0000, MAT_0001, … as a series. Return None if it has no such file."""
    matches = filter(None, map(_MCFLIRT_FILE.fullmatch, os.listdir(folder)))
    files = sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches)
    matrices = []
    for expected, (number, path) in enumerate(files):
        if number != expected:
            raise ResampError(f"{folder} has {path} in place of MAT_{expected:04}: copy it again")
        numbers = text.parse_matrix(text.decode(text.read_head(path)) or "", path)
        if (transform := flirt_transform(numbers, path)).is_series:
            raise ResampError(f"{path} holds several matrices, but one was expected")
        matrices.append(transform.matrix)
    return affine_series(folder, matrices, "FLIRT matrices", FSL) if matrices else None


def fnirt_field(name: str, image: Raster, vectors: VectorArray) -> FieldTransform:
    """Interpret vectors as a FNIRT field, which may hold displacements or absolute positions."""
    relative = _RelativeField(vectors, to_fsl(image, 3) / image.scaling[0])
    vectors = VectorArray(_FnirtStore(relative), (0, 1, 2), 3)
    return FieldTransform(name, image, vectors, (image.scaling[0],) * 3, "FNIRT field", FSL)


class _RelativeField(LazyArray):
    """A field of absolute positions as displacements: each voxel's own position is subtracted."""

    def __init__(self, vectors: VectorArray, to_frame: Array) -> None:
        self.vectors, self.to_frame = vectors, to_frame
        self.shape, self.dtype = vectors.shape, np.dtype(np.float64)

    def read(self, region: Region) -> Array:
        values = self.vectors.read((*region[:3], slice(0, 3))).astype(np.float64)
        for k, indices in enumerate(np.ogrid[region[:3]][::-1]):
            values[..., k] -= indices * self.to_frame[k, k] + self.to_frame[k, 3]
        return values[..., region[3]]


class _FnirtStore(ArrayCache):
    """The displacements of a FNIRT field, whether its file holds those or absolute positions.

    No header tells the two apart. As in FSL, it holds positions if subtracting each voxel's own
    makes it vary less.
    """

    def __init__(self, relative: _RelativeField) -> None:
        super().__init__(relative)
        self.relative = relative

    def _prepare(self, data: Array | LazyArray) -> Array | LazyArray:
        given = self.relative.vectors
        if _spread(data) < _spread(given):
            return super()._prepare(data)
        return given if isinstance(given.stored.get(), LazyArray) else given.load()


def _spread(data: Array | LazyArray) -> float:
    """Sum the standard deviations of the three components, over every other row and column."""

    def moments(slab: Region) -> Array:
        values = np.nan_to_num(read_region(data, (*slab, slice(0, 3)))[:, ::2, ::2].reshape(-1, 3))
        return np.array([[len(values)] * 3, values.sum(0, float), np.square(values).sum(0, float)])

    slabs = split(whole(data.shape[:3]), slab_shape(data.shape[:3], _SLAB_VOXELS))
    count, total, squares = functools.reduce(np.add, map(moments, slabs))
    return float(np.sqrt(np.abs(squares / count - (total / count) ** 2)).sum())
