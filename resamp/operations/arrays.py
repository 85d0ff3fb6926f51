"""The operators on arrays: the library's public functions."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.core import dtypes
from resamp.core.arguments import flag, listed, whole_number
from resamp.core.arrays import Array
from resamp.core.coordinates import output_shape, resized_axes
from resamp.core.errors import ResampError
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.core.spec import sample_spec
from resamp.plans import call_cache
from resamp.plans.array_calls import ArrayResize, ArraySample
from resamp.plans.clip import ClipPlan
from resamp.plans.points import AffinePoints
from resamp.plans.resize import planner_for
from resamp.plans.warp import SLAB_POINTS
from resamp.presets.resolve import resolve_spec
from resamp.runtime.threads import checked_threads, default_threads, for_each

_ATTRIBUTES = (
    *("mode", "coordinate_transformation_mode", "nearest_mode", "keep_aspect_ratio_policy", "like"),
    *("cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"),
)
_LISTS, _INT = (list, tuple), {int}
_PLAIN_BOUNDS = {type(None), int, float}


def _is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "chunks")


def _as_array(name: str, value: Any, method: str) -> Array:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "_sketch"):  # an Image, whose module is slow to import
        raise ResampError(
            f"{name} is an Image: use its method, image.{method}(...), which keeps its geometry "
            "and metadata, or pass image.to_numpy()"
        )
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise ResampError(
            f"{name} is a masked array, whose mask would be lost: use {name}.filled()"
        )
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ResampError(f"{name} cannot be read as an array: {error}") from None


def _on_dask(out: Any) -> Any:
    if out is not None:
        raise ResampError("out= does not apply to a Dask array: store the lazy result instead")
    from resamp.streaming import dask_arrays

    return dask_arrays


def _checked_out(out: Any, shape: tuple[int, ...], dtype: dtypes.DType, *inputs: Array) -> Array:
    if not isinstance(out, np.ndarray):
        raise ResampError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or dtypes.native(out.dtype) != dtype:
        raise ResampError(f"out is {out.dtype} {out.shape}, but the result is {dtype} {shape}")
    if not out.flags.writeable:
        raise ResampError("out is read-only: give a writable array")
    if any(np.may_share_memory(out, given) and np.shares_memory(out, given) for given in inputs):
        raise ResampError("out shares memory with an input: give a separate array")
    return out


def _frozen(value: Any) -> Any:
    """A key for a list of numbers. Types count: a float32 scale is not the float that equals it."""
    if type(value) is list or type(value) is tuple:
        return *value, *map(type, value)
    array = np.asarray(value)
    if array.dtype == object:
        return array.shape, _frozen(array.ravel().tolist())
    return array.dtype, array.shape, array.tobytes()


def resize(
    x: Any,
    *,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    mode: str | None = None,
    coordinate_transformation_mode: str | None = None,
    nearest_mode: str | None = None,
    cubic_coeff_a: float | None = None,
    exclude_outside: int | None = None,
    extrapolation_value: float | None = None,
    antialias: int | None = None,
    axes: Any = None,
    keep_aspect_ratio_policy: str | None = None,
    like: str | None = None,
    nodata: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """ONNX Resize. Give ``scales`` or ``sizes``, for every axis or for those in ``axes``.

    The arguments have ONNX's names and values; ``mode`` may also be "label". One that is left out
    takes the value of the library that ``like`` names, else ONNX's default: nearest, half_pixel,
    round_prefer_floor, a cubic coefficient of −0.75, no antialias. Samples equal to ``nodata``,
    which may be NaN, get no weight.

    An H×W×3 picture is ``resize(x, sizes=[h, w], axes=[0, 1], mode="linear")``.
    """
    rules = mode, coordinate_transformation_mode, nearest_mode, keep_aspect_ratio_policy, like
    attributes = *rules, cubic_coeff_a, exclude_outside, extrapolation_value, antialias
    if threads is not None and (type(threads) is not int or threads < 1):
        threads = checked_threads(threads)
    if type(x) is not np.ndarray and not _is_dask(x):
        x = _as_array("x", x, "resize")
    key = known = None
    if type(x) is np.ndarray:
        try:
            # Sizes change from call to call, so plain ones do not count among the attributes.
            is_plain = type(sizes) in _LISTS and {*map(type, sizes)} == _INT and min(sizes) > 0
            key = (
                x.dtype,
                x.ndim,
                attributes,
                roi is None or _frozen(roi),
                scales is None or _frozen(scales),
                sizes is None or ((len(sizes),) if is_plain else _frozen(sizes)),
                axes is None or _frozen(axes),
            )
            known = call_cache.kinds.get(key)
        except (TypeError, ValueError):  # an odd argument: the checks below will name it
            key = None
    if known is None:
        given: dict[str, Any] = dict(zip(_ATTRIBUTES, attributes, strict=True))
        spec = resolve_spec(roi=roi, scales=scales, sizes=sizes, axes=axes, **given)
        if not isinstance(x, np.ndarray):
            if nodata is not None:
                raise ResampError("`nodata` takes no Dask array: use resamp.open(x).resize(...)")
            return _on_dask(out).resize(x, spec)
        dtype = dtypes.native(x.dtype)
        known = spec.for_type(dtype), planner_for(spec, dtype, dtype), resized_axes(spec, x.ndim)
        if key:
            call_cache.remember(key, known, call_cache.kinds)
    spec, planner, axes = known
    sizes = sizes if key and is_plain else spec.sizes
    if nodata is not None:
        from resamp.operations.resize import resize_with_nodata

        spec = spec.with_sizes(sizes and tuple(sizes))
        if out is not None:
            _checked_out(out, output_shape(spec, x.shape), planner.dtype, x)
        return resize_with_nodata(x, spec, nodata, extrapolation_value, out, threads)
    if sizes and planner.stretching and x.dtype is planner.dtype:
        shape = [*x.shape]
        for axis, length in zip(axes, sizes):  # noqa: B905 (checked above; strict is slow)
            shape[axis] = length
        if out is None:
            made = dtypes.allocate(tuple(shape), x.dtype)
        else:
            made = _checked_out(out, tuple(shape), x.dtype, x)
        if made.dtype is x.dtype and planner.stretch(x, made, threads or default_threads()):
            return made
    call = (id(known), x.shape, x.strides, sizes and tuple(sizes))
    _, prepared = call_cache.calls.get(call) or call_cache.remember(
        call, (known, ArrayResize(x, spec.with_sizes(call[3]), planner))
    )
    if out is not None:
        _checked_out(out, prepared.out_shape, planner.dtype, x)
    return prepared(x, out, threads)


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
    linear, cubic or label; ``padding_mode`` is zeros, border or reflection.
    """
    if threads is not None:
        threads = checked_threads(threads)
    if type(x) is not np.ndarray or type(grid) is not np.ndarray:
        if (_is_dask(x) or _is_dask(grid)) and not hasattr(x, "_sketch"):
            return _on_dask(out).grid_sample(
                x, grid, sample_spec(mode, padding_mode, align_corners)
            )
        x, grid = _as_array("x", x, "warp"), _as_array("grid", grid, "warp")
    attributes = (mode, padding_mode, align_corners)
    key = (x.shape, x.strides, x.dtype, grid.shape, grid.strides, grid.dtype, attributes)
    try:
        prepared = call_cache.calls[key]
    except (KeyError, TypeError):
        prepared = None
    if prepared is None:
        prepared = call_cache.remember(key, ArraySample(x, grid, sample_spec(*attributes)))
    if out is not None:
        _checked_out(out, prepared.out_shape, prepared.dtype, x, grid)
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
    matrices, lengths = _as_array("theta", theta, "warp"), listed("size", size, whole_number) or ()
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
        dtypes.allocate(shape, dtype) if out is None else _checked_out(out, shape, dtype, matrices)
    )

    def fill(task: tuple[int, Region]) -> None:
        item, slab = task
        points = AffinePoints(matrices[item], spatial, align_corners).block(slab)
        grid[item][slab] = dtypes.convert(points, dtype)

    slabs = split(whole(spatial), slab_shape(spatial, SLAB_POINTS))
    workers = min(threads or default_threads(), math.prod(shape[:-1]) // SLAB_POINTS)
    for_each(fill, itertools.product(range(len(grid)), slabs), workers)
    return grid


def clip(
    x: Any,
    min: Any = None,
    max: Any = None,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """ONNX Clip. A bound that is None or NaN is no bound; NaN in x stays. ``out`` may be x."""
    threads = checked_threads(threads)
    if _is_dask(x):
        return _on_dask(out).clip(x, min, max)
    x = _as_array("x", x, "clip")
    # By their text, since −0.0 equals 0.0 and is another bound.
    is_plain = {type(min), type(max)} <= _PLAIN_BOUNDS
    key = (x.dtype, x.shape, repr(min), repr(max)) if is_plain else None
    plan = call_cache.calls.get(key) or ClipPlan(x.shape, x.dtype, min, max)
    if key and key not in call_cache.calls:
        call_cache.remember(key, plan)
    if out is not None:
        _checked_out(out, x.shape, plan.out_dtype, *([] if out is x else [x]))
    return plan.run(x, whole(x.shape), out, threads)
