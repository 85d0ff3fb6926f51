"""Builds the ITK transforms that are defined on a grid: displacement fields and B-splines.

The fixed parameters are the grid's size, origin, spacing and direction.
"""

import math

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import Geometry, Raster
from resamp.core.regions import Region, region_shape
from resamp.transforms.kinds import FieldTransform
from resamp.transforms.text import require_finite
from resamp.transforms.vectors import ArrayCache, VectorArray

_SPLINES = ("BSplineTransform", "BSplineDeformableTransform")
_FIELDS = tuple(
    f"{smoothing}DisplacementFieldTransform"
    for smoothing in ("", "GaussianSmoothingOnUpdate", "BSplineSmoothingOnUpdate")
)
_INVERSE = "Inverse"  # 3D Slicer's mark on a transform that is to be applied backwards


def is_grid(kind: str) -> bool:
    """Whether this ITK class is a displacement field or a B-spline."""
    return kind.removeprefix(_INVERSE) in _SPLINES + _FIELDS


def build_field(
    kind: str, rank: int, order: int, parameters: Array | LazyArray, fixed: Array, name: str
) -> FieldTransform:
    """Build the field from a record's parameters. ``order`` matters only for a B-spline."""
    is_spline = kind.removeprefix(_INVERSE) in _SPLINES
    size, min_size = fixed[:rank], order + 1 if is_spline else 1
    if len(fixed) != rank * (rank + 3) or (size % 1).any() or size.min() < min_size:
        raise ResampError(f"{name}: the fixed parameters of its {kind} are no grid: is it cut?")
    shape = tuple(map(int, size[::-1]))
    if parameters.shape != (count := rank * math.prod(shape),):
        raise ResampError(
            f"{name} has {math.prod(parameters.shape)} parameters, but its {kind} needs {count}"
        )
    affine = np.eye(4)
    affine[:rank, :rank] = fixed[3 * rank :].reshape(rank, rank) * fixed[2 * rank : 3 * rank]
    affine[:rank, 3] = fixed[rank : 2 * rank]
    data: Array | LazyArray
    if is_spline:  # The components follow each other, each as a whole grid.
        data = np.moveaxis(
            require_finite(np.asarray(parameters), name).reshape(rank, *shape), 0, -1
        )
    elif isinstance(parameters, LazyArray):
        data = _ReshapedArray(parameters, (*shape, rank))
    else:
        data = parameters.reshape(*shape, rank)
    return FieldTransform(
        name,
        Raster(data, "ZYXC"[3 - rank :], Geometry(affine)),
        VectorArray(ArrayCache(data), tuple(range(rank)), rank),
        (1.0,) * rank,
        "B-spline" if is_spline else "displacement field",
        spline_order=order if is_spline else None,
        is_inverse=kind.startswith(_INVERSE),
    )


class _ReshapedArray(LazyArray):
    """A flat lazy array, reshaped. It is read in whole slabs along the first axis."""

    sequential = True

    def __init__(self, flat: LazyArray, shape: tuple[int, ...]) -> None:
        self.flat, self.shape, self.dtype, self.path = flat, shape, flat.dtype, flat.path

    def read(self, region: Region) -> Array:
        layer, part = math.prod(self.shape[1:]), region[0]
        values = self.flat.read((slice(part.start * layer, part.stop * layer),))
        return values.reshape(region_shape(region)[0], *self.shape[1:])[:, *region[1:]]
