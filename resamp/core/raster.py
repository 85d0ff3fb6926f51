"""An array with what it means: its axes, its place in the world, and its metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from resamp.core import metadata as rules
from resamp.core.arrays import Array, LazyArray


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
class Raster:
    """A picture or volume.

    ``axes`` has a letter for each axis of ``data``: X, Y and Z in space, T for time or frames, C
    for channels, S for the samples of one pixel (RGB), and Q for anything else.

    Members with a leading underscore serve the whole package, but are not promised to its users.
    """

    data: Array | LazyArray
    axes: str
    geometry: Geometry | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def length(self, axis: str) -> int:
        """The length of the axis with this letter; 1 if there is none."""
        return self.data.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def _alpha_index(self) -> int | None:
        """Which sample, along S, the file declares to be alpha."""
        if "alpha" not in self.metadata or self.length("S") < 2:
            return None
        return int(self.metadata.get("alpha_index", self.length("S") - 1))

    @property
    def scaling(self) -> tuple[float, float]:
        """The slope and intercept that take stored values to real ones."""
        slope, intercept = self.metadata.get("scaling", (1.0, 0.0))
        return slope, intercept

    @property
    def _full_scale(self) -> float:
        """The value of full white, and of full opacity."""
        dtype = self.data.dtype
        if dtype == np.uint16:
            return 2 ** self.metadata.get("bits", 16) - 1
        return np.iinfo(dtype).max if dtype.kind in "iu" else 1.0

    def _measured(self) -> Geometry | None:
        """The geometry or, failing that, the one that the print resolution implies."""
        if self.geometry or "resolution" not in self.metadata:
            return self.geometry
        x, y = (25.4 / dots for dots in self.metadata["resolution"])
        return Geometry(np.diag([x, y, 1.0, 1.0]), "mm")

    def _with_data(self, data: Array | LazyArray) -> Raster:
        """Other values on the same grid and in the same units."""
        return replace(self, data=data, metadata=rules.retyped(self, data))

    def _rescaled(self, data: Array | LazyArray, gain: float = 1.0, offset: float = 0.0) -> Raster:
        """On the same grid, ``data`` = ``gain`` × this image's real values + ``offset``."""
        return replace(self, data=data, metadata=rules.rescaled(self, data, gain, offset))

    def resampled(self, data: Array | LazyArray, index_map: Array) -> Raster:
        """This image on another grid. The 4×4 map takes a new index (x, y, z, 1) to an old one."""
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return Raster(data, self.axes, geometry, rules.regridded(self, data, index_map))

    def _placed(self, data: Array | LazyArray, reference: Raster) -> Raster:
        """This image, resampled onto the grid of ``reference``."""
        return Raster(data, self.axes, reference.geometry, rules.placed(self, data, reference))


Image = Raster
