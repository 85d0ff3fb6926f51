"""The two forms that every tool's transforms are read into: matrices and displacement fields.

Each takes points of the reference towards the moving image. ITK's and FreeSurfer's do so in LPS,
and FSL's in its scaled voxel coordinates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.transforms.text import require_finite
from resamp.transforms.vectors import VectorArray

ITK, FSL, FREESURFER = "ITK", "FSL", "FreeSurfer"
# The tool of the transform "identity", which leaves the alignment to the headers.
HEADERS = ""


# The images in whose frames an FSL transform starts and ends. None is one that is not known.
EndImages = tuple[Raster | None, Raster | None]


class AffineTransform(NamedTuple):
    """A linear transform, or a series with one for each volume."""

    name: str
    # A square matrix, or a stack with one for each volume.
    matrix: Array
    kind: str = "ITK affine"
    tool: str = ITK
    # The RAS affines of the reference and of the moving image, if the file records them.
    made_for: tuple[Array, ...] = ()
    # For FSL's transforms, the images that the user names with in= and ref=.
    ends: EndImages = (None, None)

    @property
    def rank(self) -> int:
        return self.matrix.shape[-1] - 1

    @property
    def is_series(self) -> bool:
        return self.matrix.ndim == 3

    def invert(self) -> "AffineTransform":
        return self._replace(
            matrix=invert_affine(self.matrix, self.name), made_for=self.made_for[::-1]
        )


class FieldTransform(NamedTuple):
    """A transform that adds to each point the vector at that point, times ``component_scales``.

    ``image`` gives the geometry of the vectors' grid.
    """

    name: str
    image: Raster
    vectors: VectorArray
    # A factor for each component: the file's slope, negated where RAS has to become LPS.
    component_scales: tuple[float, ...]
    kind: str = "displacement field"
    tool: str = ITK
    # With an order, the vectors are a B-spline's coefficients.
    spline_order: int | None = None
    is_inverse: bool = False
    ends: EndImages = (None, None)

    @property
    def rank(self) -> int:
        return self.vectors.shape[-1]

    def invert(self) -> "FieldTransform":
        return self._replace(is_inverse=not self.is_inverse)


Transform = AffineTransform | FieldTransform


def affine_series(
    name: str, matrices: Sequence[Array] | Array, kind: str, tool: str
) -> AffineTransform:
    """Build a transform that has one matrix for each volume."""
    kind = f"{len(matrices)} {kind}, one for each volume"
    return AffineTransform(name, np.array(matrices), kind, tool)


def invert_affine(matrix: Array, name: str) -> Array:
    """Invert an affine or a stack of them. If one is singular, refuse it under this name."""
    linear = matrix[..., :-1, :-1]
    rank = np.min(np.linalg.matrix_rank(linear)) if np.isfinite(matrix).all() else 0
    if rank < (needed := linear.shape[-1]):
        raise ResampError(
            f"{name} is singular: its matrix has rank {rank}, but an inverse needs {needed}"
        )
    return require_finite(np.linalg.inv(matrix), f"the inverse of {name}")
