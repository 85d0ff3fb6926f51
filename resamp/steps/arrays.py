"""Resizing and clipping arrays."""

from typing import Any

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.coordinates import output_shape, resized_axes
from resamp.core.errors import ResampError
from resamp.core.regions import whole
from resamp.core.spec import ResizeSpec
from resamp.plans import call_cache
from resamp.plans.array_calls import ArrayResize, resize_array
from resamp.plans.clip import ClipPlan
from resamp.plans.resize import planner_for
from resamp.presets.resolve import resolve_spec
from resamp.runtime.threads import checked_threads, default_threads
from resamp.steps.array_arguments import as_array, checked_out, frozen, is_dask, on_dask

_ATTRIBUTES = (
    *("mode", "coordinate_transformation_mode", "nearest_mode", "keep_aspect_ratio_policy", "like"),
    *("cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"),
)
_LISTS, _INT = (list, tuple), {int}
_PLAIN_BOUNDS = {type(None), int, float}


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
    out: Any = None,
    threads: int | None = None,
) -> Array:
    """ONNX Resize. Give ``scales`` or ``sizes``, for every axis or for those in ``axes``.

    The arguments have ONNX's names and values; ``mode`` may also be area, lanczos, bspline or
    label. One that is left out takes the value of the library that ``like`` names, else ONNX's
    default: nearest, half_pixel, round_prefer_floor, a cubic coefficient of −0.75, no antialias.
    Samples equal to ``nodata``, which may be NaN, get no weight.

    An H×W×3 picture is ``resize(x, sizes=[h, w], axes=[0, 1], mode="linear")``.
    """
    rules = mode, coordinate_transformation_mode, nearest_mode, keep_aspect_ratio_policy, like
    attributes = *rules, cubic_coeff_a, exclude_outside, extrapolation_value, antialias
    if threads is not None and (type(threads) is not int or threads < 1):
        threads = checked_threads(threads)
    if type(x) is not np.ndarray and not is_dask(x):
        x = as_array("x", x, "resize")
    key = known = None
    if type(x) is np.ndarray:
        try:
            # Sizes change from call to call, so plain ones do not count among the attributes.
            is_plain = type(sizes) in _LISTS and {*map(type, sizes)} == _INT and min(sizes) > 0
            key = (
                x.dtype,
                x.ndim,
                attributes,
                roi is None or frozen(roi),
                scales is None or frozen(scales),
                sizes is None or ((len(sizes),) if is_plain else frozen(sizes)),
                axes is None or frozen(axes),
            )
            known = call_cache.kinds.get(key)
        except (TypeError, ValueError):  # an odd argument: the checks below will name it
            key = None
    if known is None:
        given: dict[str, Any] = dict(zip(_ATTRIBUTES, attributes, strict=True))
        spec = resolve_spec(roi=roi, scales=scales, sizes=sizes, axes=axes, **given)
        if not isinstance(x, np.ndarray):
            if nodata is not None or (spec.convention.clamps and spec.filter.overshoots):
                name = "nodata" if nodata is not None else f"like={like!r}"
                raise ResampError(f"`{name}` takes no Dask array: use resamp.open(x).resize(...)")
            return on_dask(out).resize(x, spec)
        dtype = dtypes.native(x.dtype)
        known = spec.for_type(dtype), planner_for(spec, dtype, dtype), resized_axes(spec, x.ndim)
        if key:
            call_cache.remember(key, known, call_cache.kinds)
    spec, planner, axes = known
    sizes = sizes if key and is_plain else spec.sizes
    if nodata is not None or spec.convention.clamps:
        spec = spec.with_sizes(sizes and tuple(sizes))
        return _resize_by_values(x, spec, nodata, extrapolation_value, out, threads)
    if sizes and 0 not in sizes and planner.stretching and x.dtype is planner.dtype:
        shape = [*x.shape]
        for axis, length in zip(axes, sizes):  # noqa: B905 (checked above; strict is slow)
            shape[axis] = length
        if out is None:
            made = dtypes.allocate(tuple(shape), x.dtype)
        else:
            made = checked_out(out, tuple(shape), x.dtype, x)
        if made.dtype is x.dtype and planner.stretch(x, made, threads or default_threads()):
            return made
    call = (id(known), x.shape, x.strides, sizes and tuple(sizes))
    _, prepared = call_cache.calls.get(call) or call_cache.remember(
        call, (known, ArrayResize(x, spec.with_sizes(call[3]), planner))
    )
    if out is not None:
        out = checked_out(out, prepared.out_shape, planner.dtype, x)
    return prepared(x, out, threads)


def _resize_by_values(
    x: Array, spec: ResizeSpec, nodata: Any, fill: float | None, out: Any, threads: int | None
) -> Array:
    """With no-data, or within the input's range."""
    from resamp.steps import clamping
    from resamp.steps.resize import resize_with_nodata

    if out is not None:
        out = checked_out(out, output_shape(spec, x.shape), dtypes.native(x.dtype), x)
    if nodata is None:
        out = resize_array(x, spec, out, threads)
    else:
        out = resize_with_nodata(x, spec, nodata, fill, out, threads)
    return clamping.clamp_array(out, x, spec, nodata) if clamping.is_clamped(spec) else out


def clip(
    x: Any,
    min: Any = None,
    max: Any = None,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Array:
    """ONNX Clip. A bound that is None or NaN is no bound; NaN in x stays. ``out`` may be x."""
    threads = checked_threads(threads)
    if is_dask(x):
        return on_dask(out).clip(x, min, max)
    is_in_place, x = out is x, as_array("x", x, "clip")
    # By their text, since −0.0 equals 0.0 and is another bound.
    is_plain = {type(min), type(max)} <= _PLAIN_BOUNDS
    key = (x.dtype, x.shape, repr(min), repr(max)) if is_plain else None
    plan = call_cache.calls.get(key) or ClipPlan(x.shape, x.dtype, min, max)
    if key and key not in call_cache.calls:
        call_cache.remember(key, plan)
    if out is not None:
        out = checked_out(out, x.shape, plan.out_dtype, *([] if is_in_place else [x]))
    return plan.run(x, whole(x.shape), out, threads)
