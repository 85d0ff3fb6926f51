"""An array with what it means: its axes, its place in the world, and its metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from resamp.arrays import Array, LazyArray


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the pixel centres lie.

    ``affine`` is 4×4 and takes an index (x, y, z, 1) to the world; z is 0 in a picture. ``space``
    is "RAS" when the world is a patient's, whatever frame the file used, and else None.
    """

    affine: Array
    unit: str | None = None
    space: str | None = None

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a voxel along x, y and z."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def origin(self) -> tuple[float, ...]:
        """The centre of the first voxel."""
        return tuple(self.affine[:3, 3].tolist())


@dataclass(frozen=True, eq=False)
class Image:
    """A picture or volume.

    ``axes`` has a letter for each axis of ``data``: X, Y and Z in space, T for time or frames, C
    for channels, S for the samples of one pixel (RGB), and Q for anything else.
    """

    data: Array | LazyArray
    axes: str
    geometry: Geometry | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def resampled(self, data: Array | LazyArray, index_map: Array) -> Image:
        """This image on another grid. The 4×4 map takes a new index (x, y, z, 1) to an old one."""
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return replace(self, data=data, geometry=geometry)
