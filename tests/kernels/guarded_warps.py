"""Run by test_warp.py in a process of its own, with every array against an unreadable page."""

from unittest import mock

import guarded_jobs
import numpy as np
from guarded_jobs import guard_tables_and_scratch, guarded
from scipy import ndimage

import resamp
from resamp.api import array_warps
from resamp.core import bindings
from resamp.core.regions import whole
from resamp.plans import spline
from resamp.transforms import displacements
from resamp.transforms.vectors import ArrayCache, VectorArray
from warp_jobs import check_warp, random_matrix, random_warp

WILD = [0, 1, -1, 0.01, 1e9, -1e30, 1e-300]
# rank, taps, whether each component has a plane of its own, listed points, an inverse
FIELDS = [(3, 1, 1, 0, 0), (2, 1, 0, 0, 0), (3, 2, 0, 1, 0), (2, 4, 1, 0, 0), (2, 2, 1, 0, 1)]


def check_field(rng, rank, taps, is_planar, is_listed, is_inverse):
    lengths = rng.integers(4 if taps == 4 else 1, [30, 9][rank - 2], rank)
    shape = tuple(np.maximum(lengths + rng.integers(-1, 2, rank), 1).tolist())
    planes = rng.uniform(-0.1, 0.1, (rank, *lengths)).astype(np.float32)
    stored = ArrayCache(guarded(planes if is_planar else np.moveaxis(planes, 0, -1)))
    vectors = VectorArray(stored, tuple(range(is_planar, rank + is_planar)), rank * (not is_planar))
    same, push = np.eye(rank + 1), np.diag([1.0] * rank + [0])
    start = same.copy()
    if taps > 1:
        start[:rank] = random_matrix(rng, lengths, shape)[:rank]
    margin, count = 1 if taps == 4 else -0.5, np.prod(shape)

    def moved(start):
        points = (start[:rank] @ [*np.indices(shape).reshape(rank, -1)[::-1], [1] * count]).T
        room = guarded(displacements.allocate_points(whole(shape)))
        room[:count], given = points, None if is_listed else start
        step = displacements.Displacement(vectors, taps, margin, 0, is_inverse, given, push, same)
        step.move(room, whole(shape))
        return points, room[:count]

    moved(rng.choice(WILD, start.shape))
    before, after = moved(start)[:: -1 if is_inverse else 1]
    order = max(taps - 1, 1)
    shifts = [
        ndimage.map_coordinates(each, before.T[::-1], float, order, "nearest", prefilter=False)
        for each in planes
    ]
    depth = np.minimum(before - margin, lengths[::-1] - 1 - margin - before).min(1, keepdims=True)
    errors = np.abs(before + np.transpose(shifts) * (depth >= 0) - after)
    assert (errors * (np.abs(depth) > 0.2 * is_inverse)).max() < 1e-6  # its edge has no inverse


def main():
    guard_tables_and_scratch()
    allocate, boxes = spline.dtypes.allocate, []
    spline.dtypes.allocate = lambda *given: guarded(allocate(*given))
    displacements.address = lambda box: boxes.append(guarded(box)) or boxes[-1].ctypes.data
    rng = np.random.default_rng(12)
    for number in range(200):
        guarded_jobs.at_end = number % 2 == 0
        bindings.clear()
        x, matrix, given = random_warp(rng, [np.dtype("uint8"), np.dtype("float32")])
        x, out = guarded(x), guarded(np.zeros_like(resamp.warp(x, matrix, **given)))
        wild = rng.choice(WILD, matrix.shape)
        wild[-1, -1] = 1
        tamed = given | {"antialias": given["antialias"] and x.size < 200}
        with mock.patch.object(array_warps, "check_invertible"):  # The kernels get any matrix.
            resamp.warp(x, wild, out=out, **tamed)
        check_warp(x, matrix, resamp.warp(x, matrix, out=out, **given), **given)
        check_field(rng, *FIELDS[number % len(FIELDS)])
    print("all inside")


if __name__ == "__main__":
    main()
