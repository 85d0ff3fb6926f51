"""The array functions ``warp``, ``grid_sample`` and ``affine_grid``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.api.array_arguments import (
    as_array,
    as_cache_key,
    as_fill,
    call_cached,
    check_out_array,
    dask_functions,
    find_spatial_axes,
    is_dask,
    is_image,
    whole_numbers,
)
from resamp.core import dtypes
from resamp.core.arguments import check_flag, check_list, check_whole_number
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.framing import check_fill_count
from resamp.core.regions import whole
from resamp.core.spec import SampleSpec, sample_spec
from resamp.options.values import parse_threads
from resamp.plans.elastic import ElasticPoints
from resamp.plans.grid_sample import (
    affine_grid_shape,
    bind_grid_sampler,
    grid_sample_shape,
    make_affine_grid,
)
from resamp.plans.matrices import check_invertible, to_square_matrix
from resamp.plans.points import MatrixPoints, Points
from resamp.plans.warp import WarpPlan, plan_warp


def warp(
    x: Any,
    matrix: ArrayLike,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "linear",
    padding_mode: str = "zeros",
    fill: float | Sequence[float] = 0,
    flow: ArrayLike | None = None,
    antialias: bool = False,
    forward: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Warp an array through an affine or a perspective matrix, with no grid in between.

    Parameters
    ----------
    x : array
        A NumPy array, a CPU tensor or a Dask array.
    matrix : array
        The map from an output pixel to an input pixel, x first, with pixel centres on whole
        numbers: 2×3 or 3×3 for a picture, 3×4 or 4×4 for a volume. A singular one is refused,
        unless the output is a single plane or line.
    sizes : list, optional
        The output's lengths along the spatial axes, in array order. By default they stay.
    axes : list, optional
        The spatial axes. By default they are the last ones; but a last axis of up to 4, after
        longer ones, holds a pixel's samples, as in an H×W×3 picture.
    mode, padding_mode : str
        As in ``grid_sample``. Reflection repeats the edge sample.
    fill : float or list
        What the padding ``"zeros"`` holds. It is blended in, and in label mode it has a vote.
        Several numbers are for the last of the other axes.
    flow : array, optional
        Displacements in output voxels, x first on the last axis: output p samples
        matrix(p + flow(p)). It lies on the output's grid, or on a coarser one whose corner samples
        are the output's corner voxels, and is then interpolated linearly.
    antialias : bool
        Widen the filter along each input axis by as much as the map shrinks it. Towards a horizon
        the widening stops, at no less than 32 times, or 8 in a volume.
    forward : bool
        The matrix takes the input to the output, as OpenCV's does by default.
    out : array or tensor, optional
        Where to put the result. It must have the result's shape and type.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.

    Returns
    -------
    ndarray
        The result, of the input's type. A Dask array gives a lazy one.

    Examples
    --------
    >>> resamp.warp(np.uint8([[10, 20, 30]]), [[1, 0, 1], [0, 1, 0]], fill=99)
    array([[20, 30, 99]], dtype=uint8)
    """
    if threads is not None:
        threads = parse_threads("threads", threads)
    square = to_square_matrix(as_array("`matrix`", matrix, "warp"), check_flag("forward", forward))
    is_lazy = type(x) is not np.ndarray and is_dask(x)
    x = dask_functions(out).check_array(x) if is_lazy else as_array("x", x, "warp")
    fill = tuple(fill) if isinstance(fill, list | np.ndarray) and np.ndim(fill) else fill
    # The fill's text is part of the key, since −0.0 equals 0.0.
    spec = call_cached(_bind_warp, x.dtype, mode, padding_mode, fill, antialias, repr(fill))
    axes, shape = call_cached(
        _warp_shape,
        x.shape,
        len(square) - 1,
        as_cache_key(sizes),
        as_cache_key(axes),
        by_shape=True,
    )
    check_invertible(square, shape[::-1])
    points: Points = MatrixPoints(square, shape, bool(antialias))
    if flow is not None:
        if antialias:
            raise ResampError("`antialias` does not apply to `flow`: its points have no one scale")
        vectors = as_array("`flow`", flow, "warp")
        # A lazy result must not change when its caller reuses the array.
        points = ElasticPoints(square, shape, vectors.copy() if is_lazy else vectors)
    plan = plan_warp(x.shape, x.dtype, axes, points, spec)
    if is_lazy:
        return dask_functions(out).warp(x, plan, axes)
    if out is not None:
        out = check_out_array(out, plan.out_shape, plan.out_dtype, x)
    if isinstance(plan, WarpPlan):
        return plan.run_whole(x, out, threads)
    return plan.run(x, whole(plan.out_shape), out, threads)


def _warp_shape(
    in_shape: tuple[int, ...], rank: int, sizes: Any, axes: Any
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Find a warp's spatial axes, and their lengths in the output."""
    axes = find_spatial_axes(axes and axes[0], in_shape, rank)
    shape = whole_numbers("sizes", sizes and sizes[0]) or tuple(in_shape[axis] for axis in axes)
    if sizes is not None and (len(shape) != len(axes) or min(shape) < 1):
        raise ResampError(
            f"`sizes` is {list(shape)}: give {len(axes)} lengths from 1, in array order"
        )
    return axes, shape


def _bind_warp(
    dtype: dtypes.DType, mode: str, padding_mode: str, fill: Any, antialias: Any, fill_text: str
) -> SampleSpec:
    """Check a warp's attributes. ``fill_text`` only serves to tell cache keys apart."""
    spec = _bind_sampling(dtype, mode, padding_mode, False, fill, fill_text)
    padding_mode = "fill" if spec.padding_mode == "zeros" else spec.padding_mode
    if check_flag("antialias", antialias) and spec.mode == "nearest":
        raise ResampError("`antialias` does not apply to nearest: use another mode, such as linear")
    return spec._replace(padding_mode=padding_mode, in_voxels=True)


def _bind_sampling(
    dtype: dtypes.DType, mode: str, padding_mode: str, align_corners: Any, fill: Any, fill_text: str
) -> SampleSpec:
    """Check GridSample's attributes and the fill, for an input of this type."""
    spec, fill = sample_spec(mode, padding_mode, align_corners), as_fill(fill, dtype)
    if fill != 0 and spec.padding_mode != "zeros":
        raise ResampError(f"`fill` does not apply to `padding_mode={padding_mode!r}`: leave it out")
    return spec._replace(fill=fill)


def grid_sample(
    x: Any,
    grid: Any,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    fill: float | Sequence[float] = 0,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Compute ONNX GridSample: interpolate an array at the points of a grid.

    Parameters
    ----------
    x : array
        The input, of shape [N, C, ...], as a NumPy array, a CPU tensor or a Dask array.
    grid : array
        The points, of shape [N, ..., d]. The last axis has x, y and z, each from −1 to 1.
    mode : str
        nearest, linear or cubic; or lanczos, bspline or label, which ONNX lacks.
    padding_mode : str
        zeros, border or reflection.
    align_corners : bool
        Whether −1 and 1 are the centres of the corner pixels, and not their outer edges.
    fill : float or list
        What the padding ``"zeros"`` holds, or a number for each channel.
    out : array or tensor, optional
        Where to put the result. It must have the result's shape and type.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.

    Returns
    -------
    ndarray
        An array of shape [N, C, ...] and of the input's type. A Dask array gives a lazy one.

    Examples
    --------
    >>> resamp.grid_sample(np.float32([[[[0, 8]]]]), np.float32([[[[0, 0], [0.25, 0]]]]))
    array([[[[4., 6.]]]], dtype=float32)
    """
    if threads is not None:
        threads = parse_threads("threads", threads)
    is_lazy = False
    if type(x) is not np.ndarray or type(grid) is not np.ndarray:
        is_lazy = (is_dask(x) or is_dask(grid)) and not is_image(x)
        if not is_lazy:
            x, grid = as_array("x", x, "warp"), as_array("grid", grid, "warp")
        elif not is_dask(x):
            x = np.asanyarray(x)
    spec = call_cached(_bind_sampling, x.dtype, mode, padding_mode, align_corners, fill, repr(fill))
    if isinstance(spec.fill, tuple):
        shape = grid_sample_shape(x.shape, np.shape(grid))
        check_fill_count(len(spec.fill), shape[1])
        given = grid, mode, padding_mode, align_corners
        channels = [
            grid_sample(x[:, k : k + 1], *given, fill=each, threads=threads)
            for k, each in enumerate(spec.fill)
        ]
        if is_lazy:
            return dask_functions(out).da.concatenate(channels, 1)
        made = None if out is None else check_out_array(out, shape, channels[0].dtype, x, grid)
        return np.concatenate(channels, 1, made)
    if is_lazy:
        return dask_functions(out).grid_sample(x, grid, spec)
    sampler = bind_grid_sampler(spec, x.shape, x.dtype, grid.shape, grid.dtype)
    if out is not None:
        out = check_out_array(out, sampler.out_shape, sampler.dtype, x, grid)
    return sampler.sample_grid(x, grid, out, threads)


def affine_grid(
    theta: ArrayLike,
    size: Any,
    align_corners: bool = False,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Compute ONNX AffineGrid: the points for ``grid_sample`` that affine matrices make.

    Parameters
    ----------
    theta : array
        The matrices, of shape [N, 2, 3] or [N, 3, 4].
    size : list
        The shape that ``grid_sample`` is to return, [N, C, ...].
    align_corners : bool
        As in ``grid_sample``.
    out : array or tensor, optional
        Where to put the result. It must have the result's shape and type.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.

    Returns
    -------
    ndarray
        The grid, of theta's type, or float64 if theta is a list of whole numbers.

    Examples
    --------
    >>> resamp.affine_grid([[[1, 0, 0], [0, 1, 0]]], [1, 1, 1, 2])[0, 0]
    array([[-0.5,  0. ],
           [ 0.5,  0. ]])
    """
    threads, align_corners = (
        parse_threads("threads", threads),
        check_flag("align_corners", align_corners),
    )
    matrices, lengths = (
        as_array("theta", theta, "warp"),
        check_list("size", size, check_whole_number) or (),
    )
    if matrices.dtype.kind == "i" and not hasattr(theta, "dtype"):
        matrices = matrices.astype(np.float64)
    shape, dtype = affine_grid_shape(matrices, lengths), dtypes.native_dtype(matrices.dtype)
    grid = None if out is None else check_out_array(out, shape, dtype, matrices)
    return make_affine_grid(matrices, lengths, align_corners, grid, threads)
