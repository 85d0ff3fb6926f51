"""Several tools' transforms, joined by the matrices that lead from one's frame to the next."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.transforms.kinds import FREESURFER, FSL, ITK, Affine, Field, Transform, inverse
from resamp.transforms.worlds import World, check_projections, planar, to_fsl


class Placed(NamedTuple):
    field: Field
    # From the field's indices to the frame in hand.
    affine: Array


Step = Array | Placed


def in_one_frame(
    transforms: Sequence[Transform], moving: Raster, reference: Raster, rank: int
) -> list[Step]:
    """The steps from the reference's indices to the moving image's, x first."""
    check_projections(moving, reference, bool(transforms))
    tools = [each.tool for each in transforms if each.tool != FSL]
    world = World(reference, moving, rank, ITK in tools, in_mm=FREESURFER in tools)
    # FreeSurfer does not share ITK's reading of a header, so each end follows the tool next to it.
    first, last = (world if tools[k:][:1] == [ITK] else world.by_headers() for k in (0, -1))
    runs = [list(run) for _, run in itertools.groupby(transforms, lambda each: each.tool == FSL)]
    if sum(run[0].tool == FSL and not _is_motion(run) for run in runs) > 1:
        raise ResampError(
            "FLIRT matrices or FNIRT fields with another tool's transform between them have no "
            "known frame: convert them to ITK's"
        )

    def from_fsl(image: Raster) -> Array:
        own = last if image is moving else first
        return own.of(image) @ inverse(to_fsl(image, rank), "an image's voxel size")

    steps: list[Step] = []
    for run in runs:
        if run[0].tool != FSL:
            steps += [_step(each, world) for each in run]
            continue
        # A field's header tells its frame. A matrix has none, so it takes those of the two images.
        start, end = reference, moving
        if _is_motion(run) and len(runs) > 1:
            start = moving
        elif _is_motion(run):
            _warn_of_motion_frame(run[0], from_fsl(reference), from_fsl(moving))
        if isinstance(run[0], Field) and not run[0].is_inverse:
            start = run[0].image
        if isinstance(run[-1], Field) and run[-1].is_inverse:
            end = run[-1].image
        entering = inverse(from_fsl(start), "the reference's affine")
        steps += [entering, *(_step(each, world) for each in run), from_fsl(end)]
    if _turns(steps):
        warn_of_directions(moving)
    _warn_of_reversal(transforms, moving, reference)
    return [first.of(reference), *steps, inverse(last.of(moving), "the input's affine")]


def warn_of_directions(image: Raster) -> None:
    """For a warp that turns the image."""
    if directions := image._directions:
        warn(f"the image is turned, but {directions} keep their directions: reorient them too")


def _step(transform: Transform, world: World) -> Step:
    rank, is_fsls = world.rank, transform.tool == FSL
    if isinstance(transform, Affine) and is_fsls and rank == 2:
        if not np.allclose(transform.matrix[..., 2, [0, 1, 3]], 0, atol=1e-6):
            raise ResampError(f"{transform.name} leaves the plane, but the images are 2-D")
        return planar(transform.matrix, rank)
    if transform.rank != rank:
        raise ResampError(
            f"{transform.name} is a {transform.rank}-D transform, but the images are "
            f"{rank}-D: give a {rank}-D one"
        )
    if isinstance(transform, Affine):
        return transform.matrix
    return Placed(
        transform, to_fsl(transform.image, rank) if is_fsls else world.of(transform.image)
    )


def _is_motion(run: Sequence[Transform]) -> bool:
    return all(isinstance(each, Affine) and each.is_series for each in run)


def _turns(steps: Sequence[Step]) -> bool:
    matrices = [step for step in steps if not isinstance(step, Placed)]
    if len(matrices) < len(steps) or not steps:
        return bool(steps)
    linear = functools.reduce(np.matmul, reversed(matrices))[..., :-1, :-1]
    scaling = abs(linear[..., :1, :1]) * np.eye(linear.shape[-1])
    return not np.allclose(linear, scaling, rtol=0, atol=1e-6)


def _warn_of_motion_frame(motion: Transform, reference: Array, moving: Array) -> None:
    """Matrices that hardly move anything were made within the series, not towards another grid."""
    assert isinstance(motion, Affine)
    is_still = np.abs(motion.matrix - np.eye(4)).max(axis=(1, 2)).min() < 1
    if is_still and not np.allclose(reference, moving, rtol=0, atol=1e-2):
        warn(
            f"{motion.name} is taken to lead onto the reference's grid, as in applyxfm4D. If it "
            "aligns the volumes with each other, put `transforms='identity'` before it"
        )


def _warn_of_reversal(transforms: Sequence[Transform], moving: Raster, reference: Raster) -> None:
    def lies_on(image: Raster, affine: Array) -> bool:
        return bool(image.geometry and np.allclose(image.geometry.affine, affine, 0, 1e-2))

    for each in transforms:
        if isinstance(each, Affine) and each.made_for:
            moved, fixed = each.made_for[::-1]
            if lies_on(moving, fixed) and lies_on(reference, moved) and not lies_on(moving, moved):
                warn(
                    f"{each.name} leads from the reference's grid to the input's, which is the "
                    "wrong way: FILE and '[FILE,1]' are each other's inverse"
                )
