"""Where a warp's outputs sample their input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.regions import Bounds, Region, bounds, extent


class Points(ABC):
    """A point for each output of a warp, made block by block. Instances pickle small."""

    shape: tuple[int, ...]
    # A promise that a region's points lie between those of its corners.
    is_affine = False
    # If there is one, the matrix that takes an output's index, last axis first, and 1 to its point.
    index_matrix: Array | None = None

    @abstractmethod
    def block(self, region: Region) -> Array:
        """Shape (*region's extent, d), x first. Values must not depend on how the output is cut."""


class RememberedPoints(Points):
    """Points that are kept from the search for a tile's source until the tile is sampled."""

    def __init__(self, points: Points) -> None:
        self.points, self.shape = points, points.shape
        self.kept: dict[Bounds, Array] = {}

    def block(self, region: Region) -> Array:
        values = self.kept.pop(bounds(region), None)
        return self.points.block(region) if values is None else values

    def keep(self, region: Region) -> Array:
        return self.kept.setdefault(bounds(region), self.points.block(region))


class GridPoints(Points):
    """Points that are listed in an array of shape (*spatial, d)."""

    def __init__(self, grid: Array | LazyArray) -> None:
        self.grid, self.shape = grid, tuple(grid.shape[:-1])

    def block(self, region: Region) -> Array:
        return read_region(self.grid, (*region, slice(0, self.grid.shape[-1])))


class AffinePoints(Points):
    """AffineGrid's points for one matrix of shape (d, d + 1), in float64."""

    is_affine = True

    def __init__(self, theta: Array, shape: Sequence[int], align_corners: bool) -> None:
        self.theta, self.shape = np.asarray(theta, np.float64), tuple(shape)
        self.align_corners = align_corners

    def block(self, region: Region) -> Array:
        rank = len(self.shape)
        ticks = [
            (2 * np.arange(part.start, part.stop) + 1 - n) / max(n - self.align_corners, 1)
            for part, n in zip(region, self.shape, strict=True)
        ]
        *slower, x = np.meshgrid(*ticks, indexing="ij", sparse=True)
        points = np.empty((*extent(region), rank))
        with np.errstate(invalid="ignore", over="ignore"):
            for k, row in enumerate(self.theta):
                starts = sum((tick * row[rank - 1 - j] for j, tick in enumerate(slower)), row[rank])
                np.add(starts, x * row[0], out=points[..., k])
        return points
