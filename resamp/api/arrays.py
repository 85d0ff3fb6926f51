"""The array functions ``resize`` and ``clip``."""

from typing import Any

import numpy as np

from resamp.api.array_arguments import (
    as_array,
    as_cache_key,
    call_cached,
    check_out_array,
    class_axis,
    dask_functions,
    is_dask,
)
from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.plan import PlannedArray
from resamp.core.regions import whole
from resamp.core.spec import ResizeSpec
from resamp.options.values import parse_nodata, parse_threads
from resamp.plans.clip import plan_clip
from resamp.presets.resolve import resolve_spec
from resamp.steps.arrays import ArrayResize

_ATTRIBUTES = (
    *("mode", "coordinate_transformation_mode", "nearest_mode", "keep_aspect_ratio_policy", "like"),
    *("cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"),
)
_LISTS, _INT = (list, tuple), {int}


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
    argmax: int | None = None,
    out: Any = None,
    threads: int | None = None,
) -> Array:
    """Compute ONNX Resize on an array.

    The arguments have ONNX's names and defaults, so the mode is nearest and there is no
    antialiasing, unlike in ``Image.resize``. Give ``scales`` or ``sizes``.

    Parameters
    ----------
    x : array
        A NumPy array, a CPU tensor or a Dask array.
    roi : list, optional
        For ``tf_crop_and_resize``: all the starts, and then all the ends.
    scales, sizes : list, optional
        A factor or a length for each axis in array order, or for each of ``axes``.
    mode : str, optional
        nearest, linear or cubic; or area, lanczos, bspline or label, which ONNX lacks.
    coordinate_transformation_mode : str, optional
        half_pixel (the default), half_pixel_symmetric, pytorch_half_pixel, align_corners,
        asymmetric, tf_half_pixel_for_nn or tf_crop_and_resize.
    nearest_mode : str, optional
        round_prefer_floor (the default), round_prefer_ceil, floor or ceil.
    cubic_coeff_a : float, optional
        The cubic filter's coefficient, −0.75 by default.
    exclude_outside : bool, optional
        Give no weight to taps beyond the edge.
    extrapolation_value : float, optional
        The value where ``roi`` leaves the input, 0 by default.
    antialias : bool, optional
        Widen the filter when shrinking.
    axes : list, optional
        The axes to resize. By default they are all.
    keep_aspect_ratio_policy : str, optional
        stretch (the default), not_larger or not_smaller.
    like : str, optional
        The library whose convention fills in the arguments that are left out.
    nodata : float, optional
        A value, or NaN, that gets no weight. It is not for Dask arrays.
    argmax : int, optional
        An axis of class scores. The result drops it, and has the class with the largest
        interpolated score, in the smallest unsigned type. Beside the input and the output this
        takes at most 64 MB. It is not for Dask arrays.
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
    >>> resamp.resize(np.float32([0, 4]), sizes=[4], mode="linear")
    array([0., 1., 3., 4.], dtype=float32)
    """
    rules = mode, coordinate_transformation_mode, nearest_mode, keep_aspect_ratio_policy, like
    attributes = *rules, cubic_coeff_a, exclude_outside, extrapolation_value, antialias
    if threads is not None:
        threads = parse_threads("threads", threads)
    # Sizes change from call to call, so plain ones are left out of what is bound.
    is_plain = type(sizes) in _LISTS and {*map(type, sizes)} == _INT and min(sizes) > 0
    lists = (
        as_cache_key(roi),
        as_cache_key(scales),
        len(sizes) if is_plain else as_cache_key(sizes),
        as_cache_key(axes),
    )
    sizes = sizes if is_plain else None
    if type(x) is not np.ndarray:
        if is_dask(x):
            return _resize_lazily(
                x, _spec_from_key(attributes, lists, sizes), nodata, argmax, like, out
            )
        x = as_array("x", x, "resize")
    bound = call_cached(_bind_resize, x.dtype, x.ndim, attributes, lists)
    grid = bound.rule.grid(x.shape, sizes)
    if nodata is None and argmax is None and not bound.spec.convention.clamps_to_input_range:
        if out is not None:
            out = check_out_array(out, grid.out_shape, bound.dtype, x)
        return bound.run(x, grid, out, threads)
    spec = bound.spec._replace(sizes=tuple(sizes)) if sizes else bound.spec
    result = _plan_in_steps(
        x, spec, nodata, extrapolation_value, class_axis(argmax, x.ndim), threads
    )
    from resamp.pipeline.tiler import compute_whole

    if out is not None:
        out = check_out_array(out, result.shape, result.dtype, x)
    return compute_whole(result, out)


def _spec_from_key(
    attributes: tuple[Any, ...], lists: tuple[Any, ...], sizes: Any = None
) -> ResizeSpec:
    """Build a resize's attributes from the parts of its cache key.

    Plain sizes are only counted in the key, so where they are not given, ones stand in for them.
    """
    given = dict(zip(_ATTRIBUTES, attributes, strict=True))
    for name, key in zip(("roi", "scales", "sizes", "axes"), lists, strict=True):
        given[name] = sizes or [1] * key if type(key) is int else key and key[0]
    return resolve_spec(**given)


def _bind_resize(
    dtype: dtypes.DType, rank: int, attributes: tuple[Any, ...], lists: tuple[Any, ...]
) -> ArrayResize:
    return ArrayResize(_spec_from_key(attributes, lists), dtype, rank)


def _resize_lazily(
    x: Any, spec: ResizeSpec, nodata: Any, argmax: Any, like: str | None, out: Any
) -> Any:
    """Resize a Dask array, after refusing what needs more than one operator."""
    clamps_to_input_range = spec.convention.clamps_to_input_range and spec.filter.overshoots
    if nodata is not None or argmax is not None or clamps_to_input_range:
        name = (
            "nodata"
            if nodata is not None
            else f"like={like!r}"
            if clamps_to_input_range
            else "argmax"
        )
        raise ResampError(f"`{name}` takes no Dask array: use resamp.open(x).resize(...)")
    return dask_functions(out).resize(x, spec)


def _plan_in_steps(
    x: Array,
    spec: ResizeSpec,
    nodata: Any,
    fill: float | None,
    argmax: int | None,
    threads: int | None,
) -> PlannedArray:
    """Plan a resize that needs the pipeline: one with no-data, class scores, or a library that
    clamps.
    """
    from resamp.core.raster import Raster
    from resamp.pipeline.planning import Pipeline
    from resamp.pipeline.step import Step
    from resamp.steps.argmax import Argmax
    from resamp.steps.filtering import ValueConversion
    from resamp.steps.interpolation import Interpolation
    from resamp.steps.resize import Resize

    missing = None if nodata is None else parse_nodata("nodata", nodata)
    conversion = ValueConversion(nodata=missing, fill=fill, is_unrounded=argmax is not None)
    steps: list[Step] = [Resize(spec, Interpolation(), conversion)]
    steps += [] if argmax is None else [Argmax(axis=argmax)]
    source = Raster(x.astype(dtypes.native_dtype(x.dtype), copy=False), "Q" * x.ndim)
    pipeline = Pipeline(steps, source, threads)
    pipeline.measure(source)
    assert isinstance(pipeline.data, PlannedArray)
    return pipeline.data


def clip(
    x: Any,
    min: Any = None,
    max: Any = None,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Array:
    """Compute ONNX Clip on an array. NaN in the input passes through.

    Parameters
    ----------
    x : array
        A NumPy array, a CPU tensor or a Dask array.
    min, max : float, optional
        The bounds. None or NaN leaves that side open.
    out : array or tensor, optional
        Where to put the result. It may be ``x`` itself.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.

    Returns
    -------
    ndarray
        The result, of the input's type. A Dask array gives a lazy one.

    Examples
    --------
    >>> resamp.clip(np.int16([-5, 3, 300]), 0, 255)
    array([  0,   3, 255], dtype=int16)
    """
    threads = parse_threads("threads", threads)
    if is_dask(x):
        return dask_functions(out).clip(x, min, max)
    is_in_place, x = out is x, as_array("x", x, "clip")
    plan = plan_clip(x.shape, x.dtype, min, max)
    if out is not None:
        out = check_out_array(out, x.shape, plan.out_dtype, *([] if is_in_place else [x]))
    return plan.run(x, whole(x.shape), out, threads)
