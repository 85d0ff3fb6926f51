"""Run by test_warp.py in a process of its own, with every array against an unreadable page."""

import guarded_jobs
import numpy as np
from guarded_jobs import guarded, guarded_scratch

import resamp
from resamp.kernels import records
from resamp.plans import call_cache
from resamp.runtime import launch
from warp_jobs import check_warp, random_warp

WILD = [0, 1, -1, 0.01, 1e9, -1e30, 1e-300]


def main():
    keep = records.Packed._keep
    records.Packed._keep = lambda self, array: keep(self, guarded(array))
    launch.aligned, launch.SCRATCH_KEPT = guarded_scratch, -1
    rng = np.random.default_rng(12)
    for number in range(200):
        guarded_jobs.at_end = number % 2 == 0
        call_cache.calls.clear()
        x, matrix, given = random_warp(rng, [np.dtype("uint8"), np.dtype("float32")])
        x, out = guarded(x), guarded(np.zeros_like(resamp.warp(x, matrix, **given)))
        wild = rng.choice(WILD, matrix.shape)
        wild[-1, -1] = 1
        resamp.warp(x, wild, out=out, **given | {"antialias": given["antialias"] and x.size < 200})
        check_warp(x, matrix, resamp.warp(x, matrix, out=out, **given), **given)
    print("all inside")


if __name__ == "__main__":
    main()
