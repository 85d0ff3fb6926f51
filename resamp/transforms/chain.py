"""A chain of transforms, from the voxels of a reference to the voxels of a moving image.

Matrices that follow one another are multiplied beforehand, so a chain is a matrix,
and one more step for each displacement field.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.core.regions import Region, extent, slab_shape, split, whole
from resamp.plans.points import Points
from resamp.transforms.files import Affine, Field, Flirt, Transform, inverse
from resamp.transforms.vectors import Vectors
from resamp.transforms.worlds import World, check_projections, planar, to_fsl


@dataclass(frozen=True, eq=False)
class Displacement:
    vectors: Vectors
    # From the coordinates in hand to the field's indices; None when they are those already.
    to_field: Array | None
    # From the coordinates in hand, followed by the field's vector, to the next coordinates.
    onward: Array


@dataclass(eq=False)
class ChainPoints(Points):
    """The moving image's indices for each voxel of the reference, made block by block."""

    shape: tuple[int, ...]
    # Which of x, y and z each array axis of the output is, the last axis first.
    components: tuple[int, ...]
    displacements: tuple[Displacement, ...]
    # Used when there is no field; else the last displacement ends at the indices.
    matrix: Array

    def __post_init__(self) -> None:
        self.is_affine = not self.displacements
        if self.is_affine:
            self.index_matrix = self.matrix[:, [*self.components, -1]]

    def block(self, region: Region) -> Array:
        by_axis = np.ogrid[region][::-1]
        coordinates = [by_axis[self.components.index(k)] for k in range(len(region))]
        if not self.displacements:
            return _mapped(self.matrix, coordinates, extent(region))
        for step in self.displacements:
            if step.to_field is None:
                vectors = step.vectors.read((*region, slice(0, len(region))))
            else:
                indices = _mapped(step.to_field, coordinates, extent(region))
                vectors = step.vectors.interpolated(indices)
            inputs = [*coordinates, *np.moveaxis(vectors, -1, 0)]
            points = _mapped(step.onward, inputs, extent(region))
            coordinates = list(np.moveaxis(points, -1, 0))
        return points

    def reaches(self, lengths: Sequence[int]) -> bool:
        """Whether any point falls inside an array of these spatial lengths."""
        ends = np.array(lengths[::-1]) - 0.5

        def any_inside(region: Region) -> bool:
            points = self.block(region)
            return bool(((points >= -0.5) & (points < ends)).all(axis=-1).any())

        middle = tuple(slice(max(n // 2 - 4, 0), min(n // 2 + 4, n)) for n in self.shape)
        slabs = split(whole(self.shape), slab_shape(self.shape, 1 << 16))
        return any_inside(middle) or any(map(any_inside, slabs))


def _mapped(matrix: Array, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The matrix times (*inputs, 1), elementwise, so that no point depends on its block."""
    points = np.empty((*shape, len(matrix)))
    # The slowest axis first: partial sums over open grids stay small until the last term.
    rank = len(shape)
    order = [*reversed(range(rank)), *range(rank, len(inputs))]
    with np.errstate(all="ignore"):
        for component, row in enumerate(matrix):
            total = row[-1]
            for k in order:
                if row[k]:
                    total = total + np.multiply(row[k], inputs[k], dtype=np.float64)
            points[..., component] = total
    return points


def chain_points(
    moving: Raster, letters: str, reference: Raster, transforms: Sequence[Transform]
) -> ChainPoints:
    """``letters`` are the moving image's spatial axes in array order; the output keeps that order.

    The first transform is the first to act on a point of the reference.
    """
    rank = len(letters)
    components = tuple("XYZ".index(letter) for letter in reversed(letters))
    shape = tuple(map(reference.length, letters))
    check_projections(moving, reference, bool(transforms))
    world = World(reference, moving, rank, not all(isinstance(t, Flirt) for t in transforms))
    steps_in_world = _in_world(transforms, moving, reference, world)
    if any(map(_turns, steps_in_world)):
        warn_of_directions(moving)
    to_moving = inverse(world.of(moving), "the input's affine")
    to_indices = to_moving[[*components, rank]]

    # From the coordinates in hand to the world, and for each field from its vectors to the world.
    matrix = world.of(reference)
    pending: list[tuple[Vectors, Array | None, Array]] = []
    for transform in steps_in_world:
        if isinstance(transform, Affine):
            if pending:
                pending[-1] = (*pending[-1][:2], transform.matrix @ pending[-1][2])
            else:
                matrix = transform.matrix @ matrix
            continue
        field_affine = world.of(transform.image)
        to_field = _tidied(inverse(field_affine, f"the affine of {transform.name}") @ matrix)
        is_aligned = (
            not pending
            and letters == "ZYX"[-rank:]
            and transform.vectors.shape[:-1] == shape
            and np.array_equal(to_field, np.eye(rank + 1))
        )
        push = np.diag([*transform.signs, 0])[:, :rank]
        onward = np.hstack([matrix[:, :rank], push, matrix[:, rank:]])
        pending.append((transform.vectors, None if is_aligned else to_field[:rank], onward))
        matrix = np.eye(rank + 1)

    if pending:
        pending[-1] = (*pending[-1][:2], _tidied(to_indices @ pending[-1][2]))
    steps = tuple(Displacement(vectors, to, onward[:rank]) for vectors, to, onward in pending)
    return ChainPoints(shape, components, steps, _tidied(to_indices @ matrix)[:rank])


def warn_of_directions(image: Raster) -> None:
    """For a warp that turns the image."""
    if directions := image._directions:
        warn(f"the image is turned, but {directions} keep their directions: reorient them too")


def _turns(transform: Affine | Field) -> bool:
    if not isinstance(transform, Affine):
        return True
    linear = transform.matrix[:-1, :-1]
    return not np.allclose(linear, abs(linear[0, 0]) * np.eye(len(linear)), rtol=0, atol=1e-6)


def _in_world(
    transforms: Sequence[Transform], moving: Raster, reference: Raster, world: World
) -> list[Affine | Field]:
    """The chain with its FLIRT matrices as one affine, after checking every rank."""
    result: list[Affine | Field] = []
    rank = world.rank
    flirts = [k for k, transform in enumerate(transforms) if isinstance(transform, Flirt)]
    if flirts and flirts != list(range(flirts[0], flirts[-1] + 1)):
        raise ResampError(
            "FLIRT matrices with another transform between them have no known frame: "
            "convert them to ITK affines"
        )
    for place, transform in enumerate(transforms):
        if not isinstance(transform, Flirt):
            if transform.rank != rank:
                raise ResampError(
                    f"{transform.name} is a {transform.rank}-D transform, but the images are "
                    f"{rank}-D: give a {rank}-D one"
                )
            result.append(transform)
        elif place == flirts[0]:
            matrices = [flirt.matrix for flirt in transforms if isinstance(flirt, Flirt)]
            product = functools.reduce(np.matmul, reversed(matrices))
            if rank == 2 and not np.allclose(product[2, [0, 1, 3]], 0, atol=1e-6):
                raise ResampError(f"{transform.name} leaves the plane, but the images are 2-D")
            from_fsl = world.of(moving) @ inverse(to_fsl(moving, rank), "the input")
            from_world = inverse(world.of(reference), "the reference's affine")
            matrix = from_fsl @ planar(product, rank) @ to_fsl(reference, rank) @ from_world
            result.append(Affine(transform.name, matrix))
    return result


def _tidied(matrix: Array) -> Array:
    """Without the last bits of rounding, which would decide ties between aligned grids."""
    with np.errstate(all="ignore"):
        simple = np.round(matrix * 1024) / 1024
        tolerance = np.full(matrix.shape, math.ldexp(1, -46))
        tolerance[:, -1] = 1e-10
        return np.where(np.abs(matrix - simple) <= tolerance, simple, matrix)
