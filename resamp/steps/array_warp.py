"""Warping an array, through a matrix or at the points of a grid."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.core import dtypes
from resamp.core.arguments import flag, listed, real_number, whole_number
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.core.spec import sample_spec
from resamp.plans import call_cache
from resamp.plans.array_sample import ArraySample, ArrayWarp
from resamp.plans.points import LARGEST_TERM, AffinePoints, MatrixPoints
from resamp.plans.warp import SLAB_POINTS, WarpPlan
from resamp.runtime.threads import checked_threads, default_threads, for_each
from resamp.steps.array_arguments import as_array, checked_out, frozen, is_dask, on_dask

_MOST_SAMPLES = 4
_RANKS = {(2, 3): 2, (3, 3): 2, (3, 4): 3, (4, 4): 3}


def warp(
    x: Any,
    matrix: ArrayLike,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "linear",
    padding_mode: str = "zeros",
    fill: float = 0,
    antialias: bool = False,
    forward: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Warp x through a matrix: 2×3 or 3×3 for a picture, 3×4 or 4×4 for a volume.

    The matrix takes an output pixel to an input pixel, x first, with centres on whole numbers;
    with ``forward`` it goes the other way. ``axes`` are the spatial ones, and ``sizes`` are their
    lengths in the output. The padding "zeros" holds ``fill``.

    By default the spatial axes are the last ones. But a last axis of up to 4, after longer ones,
    holds a pixel's samples, as in an H×W×3 picture.
    """
    threads, square = checked_threads(threads), _square(matrix, flag("forward", forward))
    given = mode, padding_mode, fill, antialias
    if type(x) is not np.ndarray:
        if is_dask(x):
            return _lazily(on_dask(out), x, square, partial(_plan, square, sizes, axes, *given))
        x = as_array("x", x, "warp")
    # All but the matrix is remembered. Antialiasing's tables depend on that too.
    try:
        lists = sizes is None or frozen(sizes), axes is None or frozen(axes)
        key: Any = (x.shape, x.strides, x.dtype, len(square), lists, *given[:2], repr(given[2:]))
        prepared = call_cache.calls.get(key)
    except (TypeError, ValueError):  # an odd argument, which the checks will name
        key = prepared = None
    if prepared is None:
        prepared = ArrayWarp(_plan(square, sizes, axes, *given, x.shape, x.dtype))
        if key and not antialias:
            call_cache.remember(key, prepared)
    check_invertible(square, prepared.plan.points.shape[::-1])
    if out is not None:
        out = checked_out(out, prepared.plan.out_shape, prepared.plan.dtype, x)
    return prepared(x, square, out, threads)


def _plan(
    square: Array,
    sizes: Any,
    axes: Any,
    mode: str,
    padding_mode: str,
    fill: Any,
    antialias: Any,
    in_shape: tuple[int, ...],
    dtype: dtypes.DType,
) -> WarpPlan:
    axes = _spatial_axes(axes, in_shape, len(square) - 1)
    shape = _whole_numbers("sizes", sizes) or tuple(in_shape[axis] for axis in axes)
    if sizes is not None and (len(shape) != len(axes) or min(shape) < 1):
        raise ResampError(
            f"`sizes` is {list(shape)}: give {len(axes)} lengths from 1, in array order"
        )
    spec = sample_spec(mode, padding_mode)
    fill = _fill(fill, dtype, spec.padding_mode)
    padding_mode = "fill" if spec.padding_mode == "zeros" else spec.padding_mode
    spec = replace(spec, padding_mode=padding_mode, in_voxels=True, fill=fill)
    if flag("antialias", antialias) and spec.mode == "nearest":
        raise ResampError("`antialias` does not apply to nearest: use another mode, such as linear")
    points = MatrixPoints(square, shape, bool(antialias))
    return WarpPlan(in_shape, dtype, axes, points, spec)


def _lazily(helpers: Any, x: Any, square: Array, plan_for: Callable[..., WarpPlan]) -> Any:
    x = helpers._dask_array(x)
    plan, chunks = plan_for(x.shape, helpers._native(x)), list(x.chunks)
    check_invertible(square, plan.points.shape[::-1])
    for axis in plan.axes:
        chunks[axis] = helpers._even(plan.out_shape[axis], x.chunksize[axis])
    return helpers._planned("warp", x, plan, chunks)


def _square(matrix: ArrayLike, forward: bool) -> Array:
    """The square matrix that takes an output pixel to an input pixel."""
    given = as_array("`matrix`", matrix, "warp")
    rank = _RANKS.get(given.shape)
    if rank is None or not (given.dtype.kind in "iuf" or dtypes.is_number(given.dtype)):
        raise ResampError(
            f"`matrix` is {given.dtype} {given.shape}: give numbers, 2×3 or 3×3 for a picture, "
            "3×4 or 4×4 for a volume"
        )
    square = np.zeros((rank + 1, rank + 1))
    square[rank, rank] = 1
    square[: len(given)] = given
    if not _is_moderate(square):
        raise ResampError("`matrix` holds NaN, Inf or a number near it: give finite numbers")
    *slopes, corner = square[rank].tolist()
    if not corner and not any(slopes):
        raise ResampError("the last row of `matrix` is all zeros: end it with 1, or leave it out")
    if forward:
        try:
            square = np.ascontiguousarray(np.linalg.inv(square))
        except np.linalg.LinAlgError:
            square[0, 0] = math.nan
        if not _is_moderate(square):
            raise ResampError(
                "`matrix` has no inverse, which `forward` needs: give the matrix that takes an "
                "output pixel to an input pixel"
            )
        if not any(slopes):  # rounding must not make it a perspective
            square[rank, :rank], square[rank, rank] = 0, 1 / corner
    return square


def check_invertible(square: Array, lengths: Sequence[int]) -> None:
    """Refuse a matrix that takes different output pixels to one input point, all along a line.

    ``lengths`` are the output's, x first. What the matrix does along one of 1 does not matter.
    """
    rows = square.tolist()
    if not any(rows[-1][:-1]) and _is_clearly_regular(rows):
        return
    columns = square[:, [*(n > 1 for n in lengths), True]]
    if not square[-1, :-1].any():  # The shift plays no part.
        columns = columns[:-1, :-1]
    columns = columns / np.maximum(np.abs(columns).max(axis=0, initial=0), 1e-300)
    if columns.size and np.linalg.matrix_rank(columns) < columns.shape[1]:
        raise ResampError(
            "`matrix` is singular, so the output would repeat one line or plane of the input: "
            "check its numbers, or give the output the length 1 along the axis that it flattens"
        )


def _is_clearly_regular(rows: list[list[float]]) -> bool:
    """For an affine matrix, in plain arithmetic: NumPy's takes as long as a small warp."""
    if len(rows) == 3:
        (a, b, _), (c, d, _), _ = rows
        return abs(a * d - b * c) > 1e-9 * (abs(a * d) + abs(b * c))
    (a, b, c, _), (d, e, f, _), (g, h, i, _), _ = rows
    terms = a * e * i, b * f * g, c * d * h, -c * e * g, -b * d * i, -a * f * h
    return abs(sum(terms)) > 1e-9 * sum(map(abs, terms))


def _is_moderate(matrix: Array) -> bool:
    return sum(map(abs, matrix.ravel().tolist())) < LARGEST_TERM


def _whole_numbers(name: str, values: Any) -> tuple[int, ...] | None:
    if type(values) in (list, tuple) and all(type(value) is int for value in values):
        return tuple(values)
    return listed(f"`{name}`", values, whole_number)


def _spatial_axes(axes: Any, shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    count = len(shape)
    if count < rank:
        raise ResampError(f"x has shape {shape}, but `matrix` is for {rank} axes")
    has_samples = (
        count > rank and shape[-1] <= _MOST_SAMPLES and shape[-1] < min(shape[-1 - rank : -1])
    )
    given = _whole_numbers("axes", axes) or range(-rank - has_samples, -has_samples)
    found = sorted({axis % count for axis in given if -count <= axis < count})
    if len(found) != rank or found != [axis % count for axis in given]:
        raise ResampError(
            f"`axes` is {list(given)}: for this `matrix` give {rank} of the {count} axes of x, "
            "in array order"
        )
    return tuple(found)


def _fill(fill: Any, dtype: dtypes.DType, padding_mode: str) -> float:
    # A whole number stays one, since a 64-bit label may have no float.
    is_whole = isinstance(fill, int | np.integer) and -(2**63) <= fill < 2**64
    number = int(fill) if is_whole else real_number("`fill`", fill)
    if number and padding_mode != "zeros":
        raise ResampError(f"`fill` does not apply to `padding_mode={padding_mode!r}`: leave it out")
    if number and dtype.kind not in "bc" and not dtypes.is_number(dtype):
        raise ResampError(f"`fill` does not apply to {dtype}: leave it out")
    if not math.isfinite(number) and dtype.kind in "biu":
        raise ResampError(f"{dtype} cannot hold `fill={number}`: convert x to a float type")
    return number


def grid_sample(
    x: Any,
    grid: Any,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """ONNX GridSample: x of shape [N, C, *spatial] at the points of a grid [N, *any, d].

    The grid's last axis is x, y, z, each from −1 to 1 across the input. ``mode`` is nearest,
    linear, cubic, lanczos, bspline or label; ``padding_mode`` is zeros, border or reflection.
    """
    if threads is not None:
        threads = checked_threads(threads)
    if type(x) is not np.ndarray or type(grid) is not np.ndarray:
        if (is_dask(x) or is_dask(grid)) and not hasattr(x, "_sketch"):
            return on_dask(out).grid_sample(x, grid, sample_spec(mode, padding_mode, align_corners))
        x, grid = as_array("x", x, "warp"), as_array("grid", grid, "warp")
    attributes = (mode, padding_mode, align_corners)
    key = (x.shape, x.strides, x.dtype, grid.shape, grid.strides, grid.dtype, attributes)
    try:
        prepared = call_cache.calls[key]
    except (KeyError, TypeError):
        prepared = None
    if prepared is None:
        prepared = call_cache.remember(key, ArraySample(x, grid, sample_spec(*attributes)))
    if out is not None:
        out = checked_out(out, prepared.out_shape, prepared.dtype, x, grid)
    return prepared(x, grid, out, threads)


def affine_grid(
    theta: ArrayLike,
    size: Any,
    align_corners: bool = False,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """ONNX AffineGrid: the grid for ``grid_sample`` that matrices [N, d, d + 1] make.

    ``size`` is the shape wanted from ``grid_sample``: [N, C, *spatial]. The grid has theta's type,
    or float64 if theta is written in whole numbers and is not an array.
    """
    threads, align_corners = checked_threads(threads), flag("align_corners", align_corners)
    matrices, lengths = as_array("theta", theta, "warp"), listed("size", size, whole_number) or ()
    if matrices.dtype.kind == "i" and not hasattr(theta, "dtype"):
        matrices = matrices.astype(np.float64)
    rank, dtype = len(lengths) - 2, dtypes.native(matrices.dtype)
    if rank < 1 or min(lengths) < 0:
        raise ResampError(f"size is {list(lengths)}: expected [N, C, H, W] or [N, C, D, H, W]")
    if matrices.shape != (lengths[0], rank, rank + 1):
        raise ResampError(
            f"theta has shape {matrices.shape}: for size {list(lengths)} expected "
            f"{(lengths[0], rank, rank + 1)}"
        )
    if not dtypes.is_number(dtype):
        raise ResampError(f"theta is {dtype}: give numbers")
    spatial = lengths[2:]
    shape = (lengths[0], *spatial, rank)
    grid = (
        dtypes.allocate(shape, dtype) if out is None else checked_out(out, shape, dtype, matrices)
    )

    def fill(task: tuple[int, Region]) -> None:
        item, slab = task
        points = AffinePoints(matrices[item], spatial, align_corners).block(slab)
        grid[item][slab] = dtypes.convert(points, dtype)

    slabs = split(whole(spatial), slab_shape(spatial, SLAB_POINTS))
    workers = min(threads or default_threads(), math.prod(shape[:-1]) // SLAB_POINTS)
    for_each(fill, itertools.product(range(len(grid)), slabs), workers)
    return grid
