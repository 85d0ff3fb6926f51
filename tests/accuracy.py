"""Seeded inputs, and the accuracy table of docs/reference/semantics.md as assertions."""

import itertools

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TUNED = [np.dtype(name) for name in ("uint8", "uint16", "int16", "float32")]
OTHERS = ["int8", "int32", "uint32", "int64", "uint64", "float16", "float64"]
NUMBERS = [*TUNED, *map(np.dtype, OTHERS), BFLOAT16]


def pick(rng, options):
    return options[rng.integers(len(options))]


def noise(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(rng.standard_normal(shape) * 100).astype(dtype)


def relaid(rng, x):
    """The same values in a random one of the layouts that users bring."""
    layout = rng.integers(8)
    if layout == 0:
        return np.asfortranarray(x)
    if layout == 1:
        order = rng.permutation(x.ndim)
        return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
    if layout == 2:
        axis = rng.integers(x.ndim)
        return np.flip(np.flip(x, axis).copy(), axis)
    if layout == 3:
        steps = tuple(slice(None, None, int(step)) for step in rng.integers(1, 3, x.ndim))
        wider = np.zeros([n * s.step + 1 for n, s in zip(x.shape, steps, strict=True)], x.dtype)
        view = wider[(slice(1, None),) * x.ndim][steps]
        view[...] = x
        return view
    if layout == 4 and x.dtype != BFLOAT16:
        x = x.astype(x.dtype.newbyteorder())
    x = x.copy()
    x.flags.writeable = False
    return x


def assert_accurate(result, exact, x, slack=0.0):
    """``exact`` is the oracle's unrounded float64 result for the input ``x``."""
    assert result.shape == exact.shape
    dtype, wide = result.dtype, x.astype(np.float64)
    assert dtype == x.dtype.newbyteorder("=")
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    is_double = dtype.itemsize == 8 or (dtype.itemsize == 4 and dtype.kind in "iu")
    bound = largest * (1e-12 if is_double else 1e-5) + slack
    if dtype.kind in "iu":
        exact = np.nan_to_num(exact).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        bound = bound + 0.5
    elif dtype.itemsize == 2:  # half a unit in the last place, for the final cast
        limits = ml_dtypes.finfo(dtype)
        bound = bound + np.abs(exact) * float(limits.eps) / 2 + float(limits.smallest_subnormal)
    result = result.astype(np.float64)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    with np.errstate(invalid="ignore"):
        excess = (np.abs(result - exact) - bound)[finite]
    assert (excess <= 0).all(), f"{excess.max()} beyond the bound"


def tiles(shape, tile):
    """The slices of each tile of an array."""
    cuts = [
        [slice(low, min(low + step, n)) for low in range(0, n, step)]
        for n, step in zip(shape, tile, strict=True)
    ]
    return itertools.product(*cuts)
