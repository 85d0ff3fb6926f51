"""Where a warp's outputs sample their input."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.regions import Bounds, Region, bounds, extent

LARGEST_TERM = 1e100  # of a matrix that kernels make points from, so that no sum overflows


class Points(ABC):
    """A point for each output of a warp, made block by block. Instances pickle small."""

    shape: tuple[int, ...]
    # A promise that a region's points lie between those of its corners.
    is_affine = False
    is_perspective = False
    # If there is one, the matrix that takes an output's ticks, last axis first, and 1 to its point.
    # A square one has a row to divide by.
    index_matrix: Array | None = None
    # With it, each tick's place from the end in a point's sum, whose order decides ties.
    components: tuple[int, ...]
    antialias = False
    # For listed points, how much antialiasing widens the filter along each input axis, x first.
    widths: tuple[float, ...] | None = None

    @abstractmethod
    def block(self, region: Region) -> Array:
        """Shape (*region's extent, d), x first. Values must not depend on how the output is cut."""

    def ticks(self, region: Region) -> list[Array]:
        return [np.arange(part.start, part.stop, dtype=np.float64) for part in region]

    def kernel_matrix(self) -> Array | None:
        """The square matrix in C order, if kernels can make the very same points from it."""
        matrix, rank = self.index_matrix, len(self.shape)
        if matrix is None or rank not in (2, 3) or self.components != tuple(range(rank)):
            return None
        if not np.abs(matrix).max() < LARGEST_TERM:
            return None
        square = np.eye(rank + 1)
        square[: len(matrix)] = matrix
        return square

    def kernel_fields(self) -> tuple[Array, int] | None:
        """If kernels can make the very same points through fields: ``SampleJob.fields``' words,
        and their number."""
        return None

    def widening(self, lengths: Sequence[int]) -> tuple[float, ...]:
        """The most that antialiasing widens the filter along each axis of such an input."""
        return self.widths[::-1] if self.widths else (1.0,) * len(lengths)


class RememberedPoints(Points):
    """Points that are kept from the search for a tile's source until the tile is sampled."""

    def __init__(self, points: Points) -> None:
        self.points, self.shape, self.widths = points, points.shape, points.widths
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


class _MappedPoints(Points):
    def __init__(self, matrix: Array, shape: Sequence[int]) -> None:
        self.index_matrix = self.matrix = matrix
        self.shape = tuple(shape)
        self.components = tuple(range(len(shape)))

    def block(self, region: Region) -> Array:
        rank = len(self.shape)
        *slower, x = np.meshgrid(*self.ticks(region), indexing="ij", sparse=True)
        points = np.empty((*extent(region), len(self.matrix)))
        with np.errstate(all="ignore"):
            for k, row in enumerate(self.matrix):
                starts = sum((tick * row[rank - 1 - j] for j, tick in enumerate(slower)), row[rank])
                np.add(starts, x * row[0], out=points[..., k])
            if len(self.matrix) > rank:
                points = points[..., :rank] / points[..., rank:]
        return points


class AffinePoints(_MappedPoints):
    """AffineGrid's points for one matrix of shape (d, d + 1)."""

    is_affine = True

    def __init__(self, theta: Array, shape: Sequence[int], align_corners: bool) -> None:
        super().__init__(np.asarray(theta, np.float64), shape)
        self.align_corners = align_corners

    def ticks(self, region: Region) -> list[Array]:
        return [
            (2 * np.arange(part.start, part.stop) + 1 - n) / max(n - self.align_corners, 1)
            for part, n in zip(region, self.shape, strict=True)
        ]


class MatrixPoints(_MappedPoints):
    """The indices in the input that a square matrix of moderate numbers takes the outputs' to."""

    def __init__(self, matrix: Array, shape: Sequence[int], antialias: bool = False) -> None:
        super().__init__(matrix, shape)
        self.antialias = antialias
        *slopes, corner = matrix[-1].tolist()
        self.is_perspective = any(slopes)
        ends = ((0, slope * (n - 1)) for slope, n in zip(slopes, shape[::-1], strict=True))
        divisors = [corner + sum(terms) for terms in itertools.product(*ends)]
        self.is_affine = min(divisors) > 0 or max(divisors) < 0  # no horizon is in sight

    def kernel_matrix(self) -> Array:
        return self.matrix

    def widening(self, lengths: Sequence[int]) -> tuple[float, ...]:
        if not self.antialias:
            return super().widening(lengths)
        # Towards a horizon there is no limit, so one is set, beyond what fits the input in.
        most = max(32 if len(lengths) == 2 else 8, 2 * max(lengths) / max(min(self.shape), 1))
        if self.is_perspective:
            return (most,) * len(lengths)
        *rows, last = self.matrix.tolist()
        widths = [math.hypot(*row[:-1]) / abs(last[-1]) for row in reversed(rows)]
        # A float32 rotation is no shrinking.
        return tuple(min(width, most) if width > 1 + 1e-6 else 1.0 for width in widths)
