"""Composes a chain of transforms, from the voxels of a reference to those of a moving image.

Consecutive matrices are multiplied beforehand, so a chain is one matrix, plus one ``Displacement``
for each field.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.grid_changes import Lengths, extract_submatrix
from resamp.core.raster import Raster
from resamp.core.regions import Region, region_shape, region_size
from resamp.plans.points import MAX_MATRIX_TERM, KernelPoints, MatrixPoints, Points
from resamp.transforms.displacements import Displacement, allocate_points
from resamp.transforms.frames import PlacedField, build_links
from resamp.transforms.kinds import FSL, Transform, invert_affine

# How far points may lie from a field's voxel centres and still count as on them, as a share of the
# longest axis. Headers hold float32, so two headers of one grid differ by about this much.
_ALIGNMENT_TOLERANCE = 2e-7
# In grid cells. It widens a B-spline's domain, so that a point on the edge counts as inside.
_SPLINE_EDGE_TOLERANCE = 1e-9
# A matrix entry is snapped to a multiple of 1 / _SNAP_DENOMINATOR if it is within a tolerance of
# one: the first for the linear part, and the second, in voxels, for the translation.
_SNAP_DENOMINATOR = 1024
_LINEAR_TOLERANCE, _TRANSLATION_TOLERANCE = math.ldexp(1, -46), 1e-10


@dataclass(eq=False)
class ChainPoints(Points):
    """The moving image's indices for each voxel of the reference, through one or more fields."""

    shape: tuple[int, ...]
    displacements: tuple[Displacement, ...]
    widths: tuple[float, ...] | None = None

    def block(self, region: Region) -> Array:
        buffer = allocate_points(region)
        for step in self.displacements:
            step.move(buffer, region)
        return buffer[: region_size(region)].reshape(*region_shape(region), len(region))

    def direct_kernel_points(self, region: Region) -> KernelPoints | None:
        steps = self.displacements
        if not all(step.is_in_memory() for step in steps):
            return None
        # The chain's matrix if every displacement were zero.
        linear_part = functools.reduce(
            lambda matrix, step: step.to_next @ matrix, steps, steps[0].start
        )
        words = np.append(
            np.asarray(linear_part).view(np.int64), [step.addresses() for step in steps]
        )
        return KernelPoints("fields", words, self.ticks(region), len(steps))


def chain_points(
    moving: Raster,
    letters: str,
    reference: Raster,
    transforms: Sequence[Transform],
    antialias: bool = False,
    grid: tuple[Array, Lengths] | None = None,
) -> list[Points]:
    """Build the points that map the reference's voxels into the moving image.

    The list has one entry for all volumes, or one for each if a transform is a series. ``letters``
    are the moving image's spatial axes in array order, and the output keeps that order. The first
    transform is the first to act on a point of the reference.

    ``grid`` replaces the reference's own grid. It is the 4×4 matrix from the new indices to the
    reference's, and the new lengths.
    """
    rank, shape = len(letters), tuple(map(reference.length, letters))
    order = np.eye(rank + 1)[[*("XYZ".index(letter) for letter in reversed(letters)), rank]]
    # The matrix before each field, and after the last. Any of them may be a stack.
    matrices, fields = [order.T], []
    if grid:
        matrices, shape = (
            [order.T @ extract_submatrix(grid[0], letters)],
            tuple(grid[1][a] for a in letters),
        )
    with np.errstate(all="ignore"):
        for step in [*build_links(transforms, moving, reference, rank), order]:
            if isinstance(step, PlacedField):
                to_field = invert_affine(step.affine, f"the affine of {step.field.name}")
                matrices[-1:] = to_field @ matrices[-1], step.affine
                fields.append(
                    (step.field, _snap(to_field @ np.diag([*step.field.component_scales, 0])))
                )
            else:
                matrices[-1] = step @ matrices[-1]
    if not all(np.abs(matrix).max() < MAX_MATRIX_TERM for matrix in matrices):
        raise ResampError("the transforms and the headers come to numbers near infinity")

    def build_points(volume_matrices: Sequence[Array]) -> Points:
        if not fields:
            return MatrixPoints(np.ascontiguousarray(volume_matrices[0]), shape, antialias)
        steps: list[Displacement] = []
        for (field, vector_to_index), to_next in zip(fields, volume_matrices[1:], strict=True):
            start, taps, margin = None if steps else volume_matrices[0], 2, -0.5
            if field.spline_order is not None:
                taps = field.spline_order + 1
                margin = (field.spline_order - 1) / 2 - _SPLINE_EDGE_TOLERANCE
            elif start is not None and not field.is_inverse and _is_aligned(start, shape):
                taps = 1
            outside = math.nan if field.tool == FSL else 0.0
            steps.append(
                Displacement(
                    field.vectors,
                    taps,
                    margin,
                    outside,
                    field.is_inverse,
                    start,
                    vector_to_index,
                    to_next,
                )
            )
        return ChainPoints(shape, tuple(steps))

    stacks = np.broadcast_arrays(*(_snap(each).reshape(-1, *order.shape) for each in matrices))
    return list(map(build_points, zip(*stacks, strict=True)))


def _is_aligned(matrix: Array, shape: tuple[int, ...]) -> bool:
    """Whether the matrix maps every voxel of this shape onto a voxel centre."""
    drift = np.abs(matrix - np.round(matrix)) @ [*shape[::-1], 1]
    return bool(drift.max() <= _ALIGNMENT_TOLERANCE * max(shape))


def _snap(matrix: Array) -> Array:
    """Snap entries that differ from a simple fraction only by rounding error.

    That error would otherwise decide ties between aligned grids.
    """
    with np.errstate(all="ignore"):
        simple = np.round(matrix * _SNAP_DENOMINATOR) / _SNAP_DENOMINATOR
        tolerance = np.full(matrix.shape, _LINEAR_TOLERANCE)
        tolerance[..., -1] = _TRANSLATION_TOLERANCE
        return np.where(np.abs(matrix - simple) <= tolerance, simple, matrix)
