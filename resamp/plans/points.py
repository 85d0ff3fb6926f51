"""The points of a warp: for each output, the position in the input that it samples."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.regions import Bounds, Region, region_bounds, region_shape

# Kernels make points only from a matrix whose terms are below this, so that no sum overflows.
MAX_MATRIX_TERM = 1e100
# Antialiasing widens a filter at most so many times, unless the output is far smaller than the
# input: see ``MatrixPoints.widening``.
_MAX_WIDENING_2D, _MAX_WIDENING_3D = 32, 8
# Up to this step, in input pixels per output pixel, a warp does not count as shrinking. The steps
# of a rotation that was rounded to float32 are not exactly 1.
_MAX_UNWIDENED_STEP = 1 + 1e-6


class Ticks(NamedTuple):
    """The coordinates of a region's outputs along each axis, to which a matrix is applied.

    A tick is an output's index, or else AffineGrid's coordinate for it, from −1 to 1.
    """

    region: Bounds
    # The lengths of the whole output, for AffineGrid's coordinates. Empty for indices.
    lengths: tuple[int, ...] = ()
    align_corners: bool = False

    def lines(self) -> list[tuple[int, int, int, int]]:
        """For each axis, (first index, a, b, c), where a tick is (a × index + b) / c."""
        if not self.lengths:
            return [(first, 1, 0, 1) for first, _ in self.region]
        pairs = zip(self.region, self.lengths, strict=True)
        return [(first, 2, 1 - n, max(n - self.align_corners, 1)) for (first, _), n in pairs]

    def values(self) -> list[Array]:
        """The ticks of each axis, as a float64 array."""
        pairs = zip(self.region, self.lines(), strict=True)
        return [(a * np.arange(*ends) + b) / c for ends, (_, a, b, c) in pairs]


class KernelPoints(NamedTuple):
    """A region's points, in a form that the sampling kernel takes."""

    # What ``array``, which is always contiguous, holds:
    #   "listed"          the points themselves
    #   "mapped"          a square float64 matrix that is applied to the ticks
    #   "flow"            displacements that are added to the ticks
    #   "fields"          the words that ``SampleJob.field_count`` describes
    #   "elastic of ..."  for that kind of flow, the words of ``sample_records.FLOW_WORDS``
    form: str
    array: Array
    ticks: Ticks | None = None
    field_count: int = 0


def as_coordinates(points: Array) -> Array:
    """Make points contiguous and native: float64 if they are floats that wide, else float32."""
    dtype = np.float64 if points.dtype.kind == "f" and points.itemsize >= 8 else np.float32
    if points.strides[-1] == points.itemsize or points.size == 0:
        return np.ascontiguousarray(points, dtype)
    # NumPy would loop over the components innermost, a few at a time.
    copy = np.empty(points.shape, dtype)
    for component in range(points.shape[-1]):
        copy[..., component] = points[..., component]
    return copy


def is_coordinates(points: Array | LazyArray) -> bool:
    """Whether a kernel can read these points as they are: in memory, contiguous and float."""
    is_contiguous = isinstance(points, np.ndarray) and points.flags.c_contiguous
    return is_contiguous and points.dtype in (np.float32, np.float64)


class Points(ABC):
    """The input position of each output of a warp, made block by block. Instances pickle small."""

    shape: tuple[int, ...]

    @property
    def is_affine(self) -> bool:
        """Whether a region's points are sure to lie between those of its corners."""
        return False

    @property
    def is_perspective(self) -> bool:
        return False

    # The matrix, if there is one, that maps an output's ticks (x, y, ..., 1) to its point. The last
    # row of a square one gives the perspective divisor.
    index_matrix: Array | None = None
    antialias = False
    # For listed points, how much antialiasing widens the filter along each input axis, x first.
    widths: tuple[float, ...] | None = None

    @abstractmethod
    def block(self, region: Region) -> Array:
        """Compute a region's points, as an array of shape (*region's extent, rank), x first.

        Their values must not depend on how the output is cut into regions.
        """

    def ticks(self, region: Region) -> Ticks:
        return Ticks(region_bounds(region))

    def for_kernel(self, region: Region) -> KernelPoints:
        """The region's points in a form that the kernel takes, listed if there is no other way."""
        return self.direct_kernel_points(region) or KernelPoints(
            "listed", as_coordinates(self.block(region))
        )

    def direct_kernel_points(self, region: Region) -> KernelPoints | None:
        """The region's points, if the kernel can take them with no new array of points, or None."""
        matrix = self.kernel_matrix()
        return None if matrix is None else KernelPoints("mapped", matrix, self.ticks(region))

    def kernel_matrix(self) -> Array | None:
        """The square matrix, in C order, if kernels make the very same points from it, or None."""
        matrix, rank = self.index_matrix, len(self.shape)
        if matrix is None or rank not in (2, 3):
            return None
        if not np.abs(matrix).max() < MAX_MATRIX_TERM:
            return None
        square = np.eye(rank + 1)
        square[: len(matrix)] = matrix
        return square

    def widening(self, lengths: Sequence[int]) -> tuple[float, ...]:
        """The largest factor by which antialiasing widens the filter, along each input axis.

        ``lengths`` are the input's. Both are in array order.
        """
        return self.widths[::-1] if self.widths else (1.0,) * len(lengths)


class CachedPoints(Points):
    """Points that are cached from the search for a tile's source until the tile is sampled."""

    def __init__(self, points: Points) -> None:
        self.points, self.shape, self.widths = points, points.shape, points.widths
        self.cached: dict[Bounds, Array] = {}

    def block(self, region: Region) -> Array:
        values = self.cached.pop(region_bounds(region), None)
        return self.points.block(region) if values is None else values

    def compute_and_cache(self, region: Region) -> Array:
        """Compute a region's points, and hold them until ``block`` asks for that region."""
        return self.cached.setdefault(region_bounds(region), self.points.block(region))


class GridPoints(Points):
    """Points that are listed in an array of shape (*spatial, rank)."""

    def __init__(self, grid: Array | LazyArray) -> None:
        self.grid, self.shape = grid, tuple(grid.shape[:-1])

    def block(self, region: Region) -> Array:
        return read_region(self.grid, (*region, slice(0, self.grid.shape[-1])))

    def direct_kernel_points(self, region: Region) -> KernelPoints | None:
        if not isinstance(self.grid, np.ndarray) or not is_coordinates(points := self.grid[region]):
            return None
        return KernelPoints("listed", points)


class _MappedPoints(Points):
    """Points that a matrix makes from the outputs' ticks."""

    def __init__(self, matrix: Array, shape: Sequence[int]) -> None:
        self.index_matrix = self.matrix = matrix
        self.shape = tuple(shape)

    def block(self, region: Region) -> Array:
        rank = len(self.shape)
        *outer_ticks, x = np.meshgrid(*self.ticks(region).values(), indexing="ij", sparse=True)
        points = np.empty((*region_shape(region), len(self.matrix)))
        with np.errstate(all="ignore"):
            for k, row in enumerate(self.matrix):
                starts = sum(
                    (tick * row[rank - 1 - j] for j, tick in enumerate(outer_ticks)), row[rank]
                )
                np.add(starts, x * row[0], out=points[..., k])
            if len(self.matrix) > rank:
                points = points[..., :rank] / points[..., rank:]
        return points


class AffinePoints(_MappedPoints):
    """AffineGrid's points for one matrix of shape (rank, rank + 1)."""

    def __init__(self, theta: Array, shape: Sequence[int], align_corners: bool) -> None:
        super().__init__(np.asarray(theta, np.float64), shape)
        self.align_corners = align_corners

    @property
    def is_affine(self) -> bool:
        return True

    def ticks(self, region: Region) -> Ticks:
        return Ticks(region_bounds(region), self.shape, self.align_corners)


class MatrixPoints(_MappedPoints):
    """The points of a square matrix that maps output indices to input indices.

    Its terms must be below ``MAX_MATRIX_TERM``.
    """

    def __init__(self, matrix: Array, shape: Sequence[int], antialias: bool = False) -> None:
        super().__init__(matrix, shape)
        self.antialias = antialias

    @property
    def is_perspective(self) -> bool:
        return any(self.matrix[-1].tolist()[:-1])

    @property
    def is_affine(self) -> bool:
        *slopes, corner = self.matrix[-1].tolist()
        ends = ((0, slope * (n - 1)) for slope, n in zip(slopes, self.shape[::-1], strict=True))
        divisors = [corner + sum(terms) for terms in itertools.product(*ends)]
        return min(divisors) > 0 or max(divisors) < 0  # the horizon does not cross the output

    def kernel_matrix(self) -> Array:
        return self.matrix

    def widening(self, lengths: Sequence[int]) -> tuple[float, ...]:
        if not self.antialias:
            return super().widening(lengths)
        # Towards a horizon the step grows without bound, so it is capped. The cap is at least twice
        # the step that fits the whole input into the output.
        usual_limit = _MAX_WIDENING_2D if len(lengths) == 2 else _MAX_WIDENING_3D
        limit = max(usual_limit, 2 * max(lengths) / max(min(self.shape), 1))
        if self.is_perspective:
            return (limit,) * len(lengths)
        *rows, last = self.matrix.tolist()
        widths = [math.hypot(*row[:-1]) / abs(last[-1]) for row in reversed(rows)]
        return tuple(min(width, limit) if width > _MAX_UNWIDENED_STEP else 1.0 for width in widths)
