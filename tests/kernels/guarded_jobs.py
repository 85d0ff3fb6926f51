"""Run by test_cpus.py in a process of its own, which a stray load or store would kill.

Every array that a kernel touches (input, output, grid, tables and scratch) is set against an
unreadable page: ending at one in even jobs, and starting at one in odd jobs.
"""

import ctypes
import mmap
import sys

import numpy as np

import oracle
import resamp
from accuracy import TUNED, noise
from random_jobs import check_resize, check_sample, picture_or_volume, random_resize, random_sample
from resamp.core import bindings
from resamp.kernels.compiler import records
from resamp.runtime import launch, planning

at_end = True


def guarded(array):
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + size):
        address = ctypes.c_void_p(pages.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    result = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def guarded_scratch(size):
    array = guarded(np.full(size, 0xFF, np.uint8))  # NaN, should it reach a result
    return array, array.ctypes.data


def check_pillows(rng):
    from PIL import Image as Picture

    from versions import PILLOW

    x = noise(rng, (rng.integers(3, 40), int(2 ** rng.uniform(1.6, 10)), 3), "uint8")
    sizes = [max(int(n * rng.uniform(0.1, 1.2)), 2) for n in x.shape[:2]]
    result = resamp.resize(guarded(x), sizes=sizes, axes=[0, 1], mode="cubic", like=PILLOW)
    np.testing.assert_array_equal(result, Picture.fromarray(x).resize(sizes[::-1]))


def check_small_planes(rng):
    x = noise(rng, (2, *rng.integers(2, 30, 2), rng.choice([1, 1, 2, 3])), "float32")
    sizes = [int(n * rng.uniform(1, 3)) for n in x.shape[1:3]]
    attributes = {"sizes": sizes, "axes": [1, 2], "mode": "linear"}
    out = guarded(np.zeros((2, *sizes, x.shape[3]), x.dtype))
    check_resize(x, resamp.resize(guarded(x), out=out, **attributes), attributes)


def guard_tables_and_scratch():
    keep = records.PackedRecord._keep
    # A planner's table of kernels starts empty and is filled later, so a copy would not do.
    records.PackedRecord._keep = lambda self, array: keep(
        self, guarded(array) if array.any() else array
    )
    launch.allocate_aligned, launch.MAX_KEPT_SCRATCH_BYTES = guarded_scratch, -1
    # Each call gets an arena of just the size that its planner asks for, and no scratch in it.
    arena = planning._Arena
    planning._MIN_ARENA_BYTES, planning._MAX_KEPT_ARENA_BYTES = 1 << 13, -1
    planning._Arena = lambda size, _: arena(max(size * 4 // 5 + 128 & -64, 1 << 13), 64)


def main(types):
    global at_end
    guard_tables_and_scratch()
    rng = np.random.default_rng(11)
    for number in range(240):
        at_end = number % 2 == 0
        bindings.clear()
        x, attributes = random_resize(rng, picture_or_volume, types)
        out = guarded(np.zeros_like(resamp.resize(x, **attributes)))
        check_resize(x, resamp.resize(guarded(x), out=out, **attributes), attributes)
        if attributes["mode"] == "linear":
            resamp.resize(guarded(x), out=out, **attributes | {"mode": "label"})
        if number % 4 < 2:
            check_pillows(rng)
            check_small_planes(rng)
        if number % 3 == 0:
            x, grid, attributes = random_sample(rng, [2, 3], types)
            out = guarded(np.zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype))
            resamp.grid_sample(guarded(x), guarded(grid), out=out, **attributes | {"mode": "label"})
            resamp.grid_sample(guarded(x), guarded(grid), out=out, **attributes)
            check_sample(x, grid, out, attributes)
            x = noise(rng, rng.integers(1, 200), x.dtype)
            clipped = resamp.clip(guarded(x), 3, 90, out=guarded(np.zeros_like(x)))
            assert clipped.tobytes() == oracle.clip(x, 3, 90).tobytes()
    print("all inside")


if __name__ == "__main__":
    if sys.argv[1] == "stray":
        array = guarded(np.zeros(5, np.float32))
        resamp.clip(np.lib.stride_tricks.as_strided(array, (6,)), 0, 1)
    main(TUNED if sys.argv[1] == "tuned" else [np.dtype("uint8"), np.dtype("float32")])
