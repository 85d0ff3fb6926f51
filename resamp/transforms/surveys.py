"""Checks and measurements of a registration's points, made before the image is sampled.

They find whether any point lands in the input, how well the inverse of each field converges, and
how much antialiasing is needed.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.kernels.sample.displace_records import MAX_SQUARED_RESIDUAL
from resamp.plans.points import Points
from resamp.runtime.threads import default_threads, for_each
from resamp.transforms.chain import ChainPoints
from resamp.transforms.displacements import allocate_points
from resamp.transforms.kinds import FieldTransform, Transform

# Roughly the most points at which an inverse is tested. A larger grid is subsampled.
_MAX_TESTED_POINTS = 1 << 21
# The most points along an axis at which a chain's scale is measured.
_SCALE_POINTS_PER_AXIS = 24
# A chain must shrink by more than this factor to be antialiased.
_MIN_SHRINK = 1.05
# In voxels: half the side of the central block that is tried first for a point inside the input.
_CENTRE_RADIUS = 4
# The number of points that are made at a time.
_SLAB_POINTS = 1 << 16


def any_point_inside(points: Points, lengths: Sequence[int]) -> bool:
    """Whether any point falls inside an array of these spatial lengths."""
    ends = np.array(lengths[::-1]) - 0.5

    def any_inside(region: Region) -> bool:
        block = points.block(region)
        return bool(((block >= -0.5) & (block < ends)).all(axis=-1).any())

    middle = tuple(
        slice(max(n // 2 - _CENTRE_RADIUS, 0), min(n // 2 + _CENTRE_RADIUS, n))
        for n in points.shape
    )
    return any(map(any_inside, itertools.chain([middle], _slabs(points.shape))))


def check_inverses(
    points: Points, transforms: Sequence[Transform], has_fill: bool
) -> Iterator[tuple[int, str]]:
    """Test each inverted field, and yield its index in ``transforms`` with a report of the result.

    Points whose inverse is not found count as outside the input. They are refused unless the user
    gave a fill.
    """
    indices = [
        k
        for k, each in enumerate(transforms)
        if isinstance(each, FieldTransform) and each.is_inverse
    ]
    if not indices:
        return
    assert isinstance(points, ChainPoints)
    tried = _subsample(
        points, math.ceil((math.prod(points.shape) / _MAX_TESTED_POINTS) ** (1 / len(points.shape)))
    )
    slab_results: list[list[tuple[float, int]]] = []

    def visit(slab: Region) -> None:
        buffer = allocate_points(slab)
        squared_residuals = [step.move(buffer, slab) for step in tried.displacements]
        slab_results.append(
            [
                (values.max(), (values > MAX_SQUARED_RESIDUAL).sum())
                for values in squared_residuals
                if values.size
            ]
        )

    for_each(visit, _slabs(tried.shape), default_threads())
    count = f"{math.prod(tried.shape):,} points tried"
    for index, values in zip(indices, np.transpose(slab_results, (1, 2, 0)), strict=True):
        worst, failed = math.sqrt(values[0].max()), int(values[1].sum())
        if failed and not has_fill:
            raise ResampError(
                f"the inverse {transforms[index].name} is not found at {failed:,} of {count}, "
                "where the field folds: give the registration's own inverse, or a `fill` for "
                "those points"
            )
        if failed:
            yield index, f"inverted, but for {failed:,} of {count}"
        else:
            yield index, f"inverted to within {worst:.1g} of its voxels at all {count}"


def set_antialias_widths(chains: Sequence[Points]) -> None:
    """Set the antialiasing widths of chains that have fields.

    Along each axis of the input, the width is the median factor by which the first chain shrinks.
    Points from a plain matrix are left alone, since they work out their own.
    """
    if not isinstance(first := chains[0], ChainPoints):
        return
    rank, stride = len(first.shape), math.ceil(max(first.shape) / _SCALE_POINTS_PER_AXIS)

    def lattice(shift: Array) -> Array:
        points = _subsample(first, stride, shift)
        return np.concatenate([points.block(s).reshape(-1, rank) for s in _layers(points.shape)])

    here = lattice(np.zeros(rank))
    steps = np.linalg.norm([lattice(shift) - here for shift in np.eye(rank)], axis=0)
    steps = steps[np.isfinite(steps).all(axis=1)]
    if len(steps):
        # A field's own small stretches are no reason to blur.
        widths = tuple(
            width if width > _MIN_SHRINK else 1.0 for width in np.median(steps, 0).tolist()
        )
        for chain in chains:
            assert isinstance(chain, ChainPoints)
            chain.widths = widths


def _subsample(points: ChainPoints, stride: int, shift: Array | float = 0) -> ChainPoints:
    """Return the chain at every ``stride``-th output along each axis, offset by ``shift``."""
    first, *others = points.displacements
    lattice = np.diag([stride] * len(points.shape) + [1.0])
    lattice[:-1, -1] = shift
    first = replace(first, start=first.start @ lattice)
    return ChainPoints(tuple(-(-n // stride) for n in points.shape), (first, *others))


def _slabs(shape: tuple[int, ...]) -> Iterator[Region]:
    return split(whole(shape), slab_shape(shape, _SLAB_POINTS))


def _layers(shape: tuple[int, ...]) -> Iterator[Region]:
    """Split a shape into single layers, so that little of a large field is read at a time."""
    return split(whole(shape), (1, *shape[1:]))
