"""What tiling a warp needs: its source region is known only by computing its points."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from typing import Any

from resamp.core.arrays import Array, Planned
from resamp.core.regions import Region, extent

# A warp holds a slab of points on each of a few threads, in float64 and in several frames.
MOST_THREADS, SLAB_POINTS, POINT_BYTES = 8, 2**16, 160

Bounds = tuple[tuple[int, int], ...]


def is_warp(step: Planned) -> bool:
    return hasattr(step.plan, "points")


def _bounds(region: Region) -> Bounds:
    return tuple((part.start, part.stop) for part in region)


class _Remembered:
    """Points that are kept from the search for a tile's source until the tile is sampled."""

    def __init__(self, points: Any) -> None:
        self.points, self.shape = points, points.shape
        self.kept: dict[Bounds, Array] = {}
        self.is_searching = False

    def block(self, region: Region) -> Array:
        values = self.kept.pop(_bounds(region), None)
        values = self.points.block(region) if values is None else values
        if self.is_searching:
            self.kept[_bounds(region)] = values
        return values


class WarpStep(Planned):
    """A warp with a plan of its own, for one caller that works through it tile after tile."""

    plan: Any

    def __init__(self, step: Planned) -> None:
        self.original: Any = step.plan
        super().__init__(step.source, step.plan, step.threads)
        self._kept: _Remembered | None = None
        self._probe = functools.lru_cache(maxsize=4096)(functools.partial(_needs, step.plan))

    def source_region(self, region: Region) -> Region:
        # An affine map's extremes are at the corners; its other points are not computed here.
        if getattr(self.original.points, "is_affine", False):
            return self.plan.source_region(region)
        if self._kept is None:
            self.plan = copy.copy(self.original)
            self._kept = self.plan.points = _Remembered(self.original.points)
        self._kept.kept.clear()
        self._kept.is_searching = True
        try:
            return self.plan.source_region(region)
        finally:
            self._kept.is_searching = False

    def guessed_region(self, region: Region) -> Region:
        """What the region's corners need: quick, and nearly right for a smooth map."""
        ends = [
            [(i, i + 1) for i in {low, high - 1}] if axis in self.plan.axes else [(low, high)]
            for axis, (low, high) in enumerate(_bounds(region))
        ]
        boxes = map(self._probe, itertools.product(*ends))
        return tuple(
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*boxes, strict=True)
        )

    def scratch(self, region: Region, threads: int, searches: bool) -> int:
        axes = self.plan.axes
        points = math.prod(extent(region)[axis] for axis in axes)
        keeps = searches and not getattr(self.original.points, "is_affine", False)
        working = POINT_BYTES * min(points, min(threads, MOST_THREADS) * SLAB_POINTS)
        return working + (8 * len(axes) * points if keeps else 0)


def _needs(plan: Any, bounds: Bounds) -> Region:
    return plan.source_region(tuple(itertools.starmap(slice, bounds)))
