"""Where a warp's outputs sample their input."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.regions import Bounds, Region, bounds, extent

LARGEST_TERM = 1e100  # of a matrix that kernels make points from, so that no sum overflows
# Antialiasing widens a filter at most so many times, unless the output is far smaller than the
# input: see ``MatrixPoints.widening``.
_MAX_WIDENING_2D, _MAX_WIDENING_3D = 32, 8
# Up to this step, in input pixels per output pixel, a warp does not count as shrinking. The steps
# of a rotation that was rounded to float32 are not exactly 1.
_MAX_UNWIDENED_STEP = 1 + 1e-6


class Ticks(NamedTuple):
    """The coordinates of a region's outputs along each axis: their indices, or AffineGrid's."""

    region: Bounds
    # For AffineGrid's, which run from −1 to 1: the lengths of the whole output.
    lengths: tuple[int, ...] = ()
    align_corners: bool = False

    def lines(self) -> list[tuple[int, int, int, int]]:
        """For each axis its first index, then a, b and c: a tick is (a × index + b) / c."""
        if not self.lengths:
            return [(first, 1, 0, 1) for first, _ in self.region]
        pairs = zip(self.region, self.lengths, strict=True)
        return [(first, 2, 1 - n, max(n - self.align_corners, 1)) for (first, _), n in pairs]

    def values(self) -> list[Array]:
        pairs = zip(self.region, self.lines(), strict=True)
        return [(a * np.arange(*ends) + b) / c for ends, (_, a, b, c) in pairs]


class KernelPoints(NamedTuple):
    """A region's points, in a form that the sampling kernel takes."""

    # "listed": the points; "mapped": a square float64 matrix for the ticks; "flow": displacements
    # from the ticks; "fields": the words of ``SampleJob.fields``; "elastic of" a kind of flow: the
    # words of ``sample_records.FLOW_WORDS``. Each array is contiguous.
    form: str
    array: Array
    ticks: Ticks | None = None
    field_count: int = 0


def as_coordinates(points: Array) -> Array:
    """Contiguous and native: float64 if it is, else float32."""
    dtype = np.float64 if points.dtype.kind == "f" and points.itemsize >= 8 else np.float32
    if points.strides[-1] == points.itemsize or points.size == 0:
        return np.ascontiguousarray(points, dtype)
    # NumPy would loop over the components innermost, a few at a time.
    copy = np.empty(points.shape, dtype)
    for component in range(points.shape[-1]):
        copy[..., component] = points[..., component]
    return copy


def is_coordinates(points: Array | LazyArray) -> bool:
    """Whether a kernel can read this array as it is."""
    is_held = isinstance(points, np.ndarray) and points.flags.c_contiguous
    return is_held and points.dtype in (np.float32, np.float64)


class Points(ABC):
    """A point for each output of a warp, made block by block. Instances pickle small."""

    shape: tuple[int, ...]

    @property
    def is_affine(self) -> bool:
        """A promise that a region's points lie between those of its corners."""
        return False

    @property
    def is_perspective(self) -> bool:
        return False

    # If there is one, the matrix that takes an output's ticks, last axis first, and 1 to its point.
    # A square one has a row to divide by.
    index_matrix: Array | None = None
    antialias = False
    # For listed points, how much antialiasing widens the filter along each input axis, x first.
    widths: tuple[float, ...] | None = None

    @abstractmethod
    def block(self, region: Region) -> Array:
        """Shape (*region's extent, d), x first. Values must not depend on how the output is cut."""

    def ticks(self, region: Region) -> Ticks:
        return Ticks(bounds(region))

    def for_kernel(self, region: Region) -> KernelPoints:
        return self.unlisted(region) or KernelPoints("listed", as_coordinates(self.block(region)))

    def unlisted(self, region: Region) -> KernelPoints | None:
        """The region's points, if a kernel can have them without a new list of them."""
        matrix = self.kernel_matrix()
        return None if matrix is None else KernelPoints("mapped", matrix, self.ticks(region))

    def kernel_matrix(self) -> Array | None:
        """The square matrix in C order, if kernels can make the very same points from it."""
        matrix, rank = self.index_matrix, len(self.shape)
        if matrix is None or rank not in (2, 3):
            return None
        if not np.abs(matrix).max() < LARGEST_TERM:
            return None
        square = np.eye(rank + 1)
        square[: len(matrix)] = matrix
        return square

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

    def unlisted(self, region: Region) -> KernelPoints | None:
        if not isinstance(self.grid, np.ndarray) or not is_coordinates(held := self.grid[region]):
            return None
        return KernelPoints("listed", held)


class _MappedPoints(Points):
    def __init__(self, matrix: Array, shape: Sequence[int]) -> None:
        self.index_matrix = self.matrix = matrix
        self.shape = tuple(shape)

    def block(self, region: Region) -> Array:
        rank = len(self.shape)
        *slower, x = np.meshgrid(*self.ticks(region).values(), indexing="ij", sparse=True)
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

    def __init__(self, theta: Array, shape: Sequence[int], align_corners: bool) -> None:
        super().__init__(np.asarray(theta, np.float64), shape)
        self.align_corners = align_corners

    @property
    def is_affine(self) -> bool:
        return True

    def ticks(self, region: Region) -> Ticks:
        return Ticks(bounds(region), self.shape, self.align_corners)


class MatrixPoints(_MappedPoints):
    """The indices in the input that a square matrix of moderate numbers takes the outputs' to."""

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
        return min(divisors) > 0 or max(divisors) < 0  # no horizon is in sight

    def kernel_matrix(self) -> Array:
        return self.matrix

    def widening(self, lengths: Sequence[int]) -> tuple[float, ...]:
        if not self.antialias:
            return super().widening(lengths)
        # Towards a horizon there is no limit, so one is set, beyond what fits the input in.
        usual_limit = _MAX_WIDENING_2D if len(lengths) == 2 else _MAX_WIDENING_3D
        most = max(usual_limit, 2 * max(lengths) / max(min(self.shape), 1))
        if self.is_perspective:
            return (most,) * len(lengths)
        *rows, last = self.matrix.tolist()
        widths = [math.hypot(*row[:-1]) / abs(last[-1]) for row in reversed(rows)]
        return tuple(min(width, most) if width > _MAX_UNWIDENED_STEP else 1.0 for width in widths)
