"""Resizing and clipping arrays."""

from typing import Any

import numpy as np

from resamp.api.array_arguments import as_array, as_key, bind, checked_out, is_dask, on_dask
from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.plan import Planned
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
    if threads is not None:
        threads = parse_threads("threads", threads)
    # Sizes change from call to call, so plain ones are left out of what is bound.
    is_plain = type(sizes) in _LISTS and {*map(type, sizes)} == _INT and min(sizes) > 0
    lists = as_key(roi), as_key(scales), len(sizes) if is_plain else as_key(sizes), as_key(axes)
    sizes = sizes if is_plain else None
    if type(x) is not np.ndarray:
        if is_dask(x):
            return _resize_lazily(x, _spec(attributes, lists, sizes), nodata, like, out)
        x = as_array("x", x, "resize")
    bound = bind(_bind_resize, x.dtype, x.ndim, attributes, lists)
    grid = bound.rule.grid(x.shape, sizes)
    if out is not None:
        out = checked_out(out, grid.out_shape, bound.dtype, x)
    if nodata is None and not bound.spec.convention.clamps:
        return bound.run(x, grid, out, threads)
    spec = bound.spec._replace(sizes=tuple(sizes)) if sizes else bound.spec
    return _resize_by_values(x, spec, nodata, extrapolation_value, out, threads)


def _spec(attributes: tuple[Any, ...], lists: tuple[Any, ...], sizes: Any = None) -> ResizeSpec:
    """Plain sizes that are not given have stand-ins."""
    given = dict(zip(_ATTRIBUTES, attributes, strict=True))
    for name, key in zip(("roi", "scales", "sizes", "axes"), lists, strict=True):
        given[name] = sizes or [1] * key if type(key) is int else key and key[0]
    return resolve_spec(**given)


def _bind_resize(
    dtype: dtypes.DType, rank: int, attributes: tuple[Any, ...], lists: tuple[Any, ...]
) -> ArrayResize:
    return ArrayResize(_spec(attributes, lists), dtype, rank)


def _resize_lazily(x: Any, spec: ResizeSpec, nodata: Any, like: str | None, out: Any) -> Any:
    if nodata is not None or (spec.convention.clamps and spec.filter.overshoots):
        name = "nodata" if nodata is not None else f"like={like!r}"
        raise ResampError(f"`{name}` takes no Dask array: use resamp.open(x).resize(...)")
    return on_dask(out).resize(x, spec)


def _resize_by_values(
    x: Array, spec: ResizeSpec, nodata: Any, fill: float | None, out: Any, threads: int | None
) -> Array:
    """With no-data, or within the input's range. What a crop leaves outside is missing too."""
    from resamp.core.raster import Raster
    from resamp.pipeline.planning import Pipeline
    from resamp.pipeline.tiler import compute_whole
    from resamp.steps.filtering import Conversion
    from resamp.steps.interpolation import Interpolation
    from resamp.steps.resize import Resize

    missing = None if nodata is None else parse_nodata("nodata", nodata)
    step = Resize(spec, Interpolation(), Conversion(nodata=missing, fill=fill))
    source = Raster(x.astype(dtypes.native(x.dtype), copy=False), "Q" * x.ndim)
    pipeline = Pipeline([step], source, threads)
    pipeline.measure(source)
    assert isinstance(pipeline.data, Planned)
    return compute_whole(pipeline.data, out)


def clip(
    x: Any,
    min: Any = None,
    max: Any = None,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Array:
    """ONNX Clip. A bound that is None or NaN is no bound; NaN in x stays. ``out`` may be x."""
    threads = parse_threads("threads", threads)
    if is_dask(x):
        return on_dask(out).clip(x, min, max)
    is_in_place, x = out is x, as_array("x", x, "clip")
    plan = plan_clip(x.shape, x.dtype, min, max)
    if out is not None:
        out = checked_out(out, x.shape, plan.out_dtype, *([] if is_in_place else [x]))
    return plan.run(x, whole(x.shape), out, threads)
