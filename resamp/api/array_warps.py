"""Warping an array, through a matrix or at the points of a grid."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.api.array_arguments import (
    as_array,
    as_key,
    bind,
    checked_out,
    is_dask,
    is_image,
    on_dask,
)
from resamp.core import dtypes
from resamp.core.arguments import flag, listed, whole_number
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.fractions import real_number
from resamp.core.spec import SampleSpec, sample_spec
from resamp.options.values import parse_threads
from resamp.plans.grid_sample import affine_grid_shape, bind_grid_sampler, make_affine_grid
from resamp.plans.matrices import check_invertible, to_square
from resamp.plans.points import MatrixPoints
from resamp.plans.warp import WarpPlan

_MOST_SAMPLES = 4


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
    if threads is not None:
        threads = parse_threads("threads", threads)
    square = to_square(as_array("`matrix`", matrix, "warp"), flag("forward", forward))
    is_lazy = type(x) is not np.ndarray and is_dask(x)
    x = on_dask(out).checked(x) if is_lazy else as_array("x", x, "warp")
    # The fill's text is part of the key, since −0.0 equals 0.0.
    spec = bind(_bind_warp, x.dtype, mode, padding_mode, fill, antialias, repr(fill))
    axes, shape = bind(
        _warp_shape, x.shape, len(square) - 1, as_key(sizes), as_key(axes), by_shape=True
    )
    check_invertible(square, shape[::-1])
    plan = WarpPlan(x.shape, x.dtype, axes, MatrixPoints(square, shape, bool(antialias)), spec)
    if is_lazy:
        return on_dask(out).warp(x, plan)
    if out is not None:
        out = checked_out(out, plan.out_shape, plan.dtype, x)
    return plan.run_whole(x, out, threads)


def _warp_shape(
    in_shape: tuple[int, ...], rank: int, sizes: Any, axes: Any
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The spatial axes, and their lengths in the output."""
    axes = _spatial_axes(axes and axes[0], in_shape, rank)
    shape = _whole_numbers("sizes", sizes and sizes[0]) or tuple(in_shape[axis] for axis in axes)
    if sizes is not None and (len(shape) != len(axes) or min(shape) < 1):
        raise ResampError(
            f"`sizes` is {list(shape)}: give {len(axes)} lengths from 1, in array order"
        )
    return axes, shape


def _bind_warp(
    dtype: dtypes.DType, mode: str, padding_mode: str, fill: Any, antialias: Any, fill_text: str
) -> SampleSpec:
    spec = sample_spec(mode, padding_mode)
    fill = _fill(fill, dtype, spec.padding_mode)
    padding_mode = "fill" if spec.padding_mode == "zeros" else spec.padding_mode
    if flag("antialias", antialias) and spec.mode == "nearest":
        raise ResampError("`antialias` does not apply to nearest: use another mode, such as linear")
    return spec._replace(padding_mode=padding_mode, in_voxels=True, fill=fill)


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
        threads = parse_threads("threads", threads)
    if type(x) is not np.ndarray or type(grid) is not np.ndarray:
        if (is_dask(x) or is_dask(grid)) and not is_image(x):
            return on_dask(out).grid_sample(x, grid, sample_spec(mode, padding_mode, align_corners))
        x, grid = as_array("x", x, "warp"), as_array("grid", grid, "warp")
    spec = bind(sample_spec, mode, padding_mode, align_corners)
    sampler = bind_grid_sampler(spec, x.shape, x.dtype, grid.shape, grid.dtype)
    if out is not None:
        out = checked_out(out, sampler.out_shape, sampler.dtype, x, grid)
    return sampler.sample_grid(x, grid, out, threads)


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
    threads, align_corners = parse_threads("threads", threads), flag("align_corners", align_corners)
    matrices, lengths = as_array("theta", theta, "warp"), listed("size", size, whole_number) or ()
    if matrices.dtype.kind == "i" and not hasattr(theta, "dtype"):
        matrices = matrices.astype(np.float64)
    shape, dtype = affine_grid_shape(matrices, lengths), dtypes.native(matrices.dtype)
    grid = None if out is None else checked_out(out, shape, dtype, matrices)
    return make_affine_grid(matrices, lengths, align_corners, grid, threads)
