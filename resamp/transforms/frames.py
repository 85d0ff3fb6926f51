"""Joins the transforms of several tools, with the matrices that convert between their frames."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.transforms.kinds import (
    FREESURFER,
    FSL,
    HEADERS,
    ITK,
    AffineTransform,
    EndImages,
    FieldTransform,
    Transform,
    invert_affine,
)
from resamp.transforms.worlds import World, check_projections, reduce_to_rank, to_fsl

# Two affines whose entries differ by no more than this describe the same grid.
_SAME_GRID_TOLERANCE = 1e-2
# A FLIRT matrix stays in the plane if the x, y and offset terms of its z row are within this of 0.
_IN_PLANE_TOLERANCE = 1e-6
# A matrix hardly moves anything if all its entries are less than this from the identity's. For the
# translation, that is in millimetres.
_STILL_TOLERANCE = 1


class PlacedField(NamedTuple):
    """A displacement field, with the position of its grid."""

    field: FieldTransform
    # From the field's indices to the frame that the points are in when they reach it.
    affine: Array


# One link of a chain: a matrix, a stack of matrices, or a field.
ChainLink = Array | PlacedField


def build_links(
    transforms: Sequence[Transform], moving: Raster, reference: Raster, rank: int
) -> list[ChainLink]:
    """List the matrices and fields that lead from the reference's indices to the moving image's.

    Coordinates are x first. Each run of FSL's transforms is wrapped in conversions to and from
    FSL's frame.
    """
    check_projections(moving, reference, bool(transforms))
    _refuse_reversal(transforms, moving, reference)
    # "identity" matters only before MCFLIRT's matrices: it says that they stay on the input's grid.
    chain = [
        each
        for each, following in itertools.pairwise([*transforms, None])
        if each and (each.tool != HEADERS or (following and _is_motion_series([following])))
    ]
    tools = [each.tool for each in chain if each.tool != FSL]
    world = World(reference, moving, rank, ITK in tools, in_mm=FREESURFER in tools)

    def world_next_to(neighbours: Sequence[Transform]) -> World:
        """Return the world of the nearest tool but FSL. Only ITK reads headers in its own way."""
        tool = next((each.tool for each in neighbours if each.tool != FSL), None)
        return world if tool == ITK else world.by_headers()

    first, last = world_next_to(chain), world_next_to(chain[::-1])
    links: list[ChainLink] = [first.index_to_world(reference)]
    runs = [list(run) for _, run in itertools.groupby(chain, lambda each: each.tool == FSL)]
    for number, run in enumerate(runs):
        if run[0].tool != FSL:
            links += [_link_for(each, world) for each in run if each.tool != HEADERS]
            continue
        is_first, is_last = number == 0, number == len(runs) - 1
        start, end = _run_ends(run, reference if is_first else None, moving if is_last else None)
        before = first if is_first else world_next_to(runs[number - 1][::-1])
        after = last if is_last else world_next_to(runs[number + 1])
        links.append(invert_affine(_from_fsl(start, before), "the reference's affine"))
        links += [*_fsl_links(run, world), _from_fsl(end, after)]
    return [*links, invert_affine(last.index_to_world(moving), "the input's affine")]


def _from_fsl(image: Raster, world: World) -> Array:
    """Return the matrix from an image's FSL coordinates to the world."""
    return world.index_to_world(image) @ invert_affine(
        to_fsl(image, world.rank), "an image's voxel size"
    )


def _known_ends(transform: Transform) -> EndImages:
    """Return the images in whose frames an FSL transform starts and ends, or None if unknown.

    The user may name them. A field's own header also gives one of them, but a matrix has no header.
    """
    start, end = transform.ends
    if isinstance(transform, FieldTransform) and transform.is_inverse:
        return start, end or transform.image
    return start or (transform.image if isinstance(transform, FieldTransform) else None), end


def _run_ends(
    run: Sequence[Transform], reference: Raster | None, moving: Raster | None
) -> tuple[Raster, Raster]:
    """Find the images in whose frames a run of FSL's transforms starts and ends.

    ``reference`` and ``moving`` are given only if the run is at that end of the chain.
    """
    start, end = _known_ends(run[0])[0], _known_ends(run[-1])[1] or moving
    if start is None and end is not None and _is_motion_series(run):
        if reference is not None:
            _refuse_ambiguous_motion(run[0], reference, end)
        else:
            start = end
    start = start or reference
    if start is None or end is None:
        name = (run[0] if start is None else run[-1]).name
        raise ResampError(
            f"{name} is FSL's, and holds only between the two images that it was made for, of "
            "which this chain lacks one: name them, as in `transforms='[FILE,in=IMAGE,ref=IMAGE]'`"
        )
    return start, end


def _fsl_links(run: Sequence[Transform], world: World) -> Iterator[ChainLink]:
    """Yield the links of a run of FSL's transforms.

    Neighbours share a frame, unless the user names a different image for each.
    """
    world = world.by_headers()
    for previous, each in itertools.pairwise([None, *run]):
        assert each is not None
        if previous and (left := previous.ends[1]) and (entered := _known_ends(each)[0]):
            yield invert_affine(_from_fsl(entered, world), "an affine") @ _from_fsl(left, world)
        yield _link_for(each, world)


def _link_for(transform: Transform, world: World) -> ChainLink:
    """Return the link for one transform, refusing one whose rank does not suit the images."""
    rank, is_fsl = world.rank, transform.tool == FSL
    if isinstance(transform, AffineTransform) and is_fsl and rank == 2:
        if not np.allclose(transform.matrix[..., 2, [0, 1, 3]], 0, atol=_IN_PLANE_TOLERANCE):
            raise ResampError(f"{transform.name} leaves the plane, but the images are 2-D")
        return reduce_to_rank(transform.matrix, rank)
    if transform.rank != rank:
        raise ResampError(
            f"{transform.name} is a {transform.rank}-D transform, but the images are "
            f"{rank}-D: give a {rank}-D one"
        )
    if isinstance(transform, AffineTransform):
        return transform.matrix
    return PlacedField(
        transform,
        to_fsl(transform.image, rank) if is_fsl else world.index_to_world(transform.image),
    )


def _is_motion_series(run: Sequence[Transform]) -> bool:
    """Whether all the transforms are series of matrices, as motion correction makes."""
    return all(isinstance(each, AffineTransform) and each.is_series for each in run)


def _refuse_ambiguous_motion(motion: Transform, reference: Raster, moving: Raster) -> None:
    """Refuse a series of matrices if it is unclear which grid they lead to.

    If one of them hardly moves anything, they may align the volumes with each other and not with
    the reference. That matters only if the two images have different FSL frames.
    """
    assert isinstance(motion, AffineTransform)
    is_still = np.abs(motion.matrix - np.eye(4)).max(axis=(1, 2)).min() < _STILL_TOLERANCE
    world = World(reference, moving, 3, reads_like_itk=False, in_mm=False)
    moving_frame, reference_frame = _from_fsl(moving, world), _from_fsl(reference, world)
    if is_still and not np.allclose(
        moving_frame, reference_frame, rtol=0, atol=_SAME_GRID_TOLERANCE
    ):
        raise ResampError(
            f"{motion.name} may align the volumes with each other, or lead onto the reference's "
            "grid: for the first, put `transforms='identity'` before it; for the second, name "
            "the reference, as in `transforms='[FILE,ref=IMAGE]'`"
        )


def _refuse_reversal(transforms: Sequence[Transform], moving: Raster, reference: Raster) -> None:
    """Refuse a lone transform whose file says that it was made for the opposite direction."""

    def lies_on(image: Raster, affine: Array) -> bool:
        return bool(
            image.geometry and np.allclose(image.geometry.affine, affine, 0, _SAME_GRID_TOLERANCE)
        )

    for each in transforms:
        if isinstance(each, AffineTransform) and each.made_for and len(transforms) == 1:
            moved, fixed = each.made_for[::-1]
            if lies_on(moving, fixed) and lies_on(reference, moved) and not lies_on(moving, moved):
                raise ResampError(
                    f"{each.name} leads from the reference's grid to the input's, which is the "
                    "wrong way: give its inverse, '[FILE,1]' for FILE or FILE for '[FILE,1]'"
                )
