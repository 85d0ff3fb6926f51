"""The five operators that run on resamp's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from resamp.core.arrays import Array
from resamp.core.coordinates import lengths_and_scales, resized_axes
from resamp.core.errors import warn
from resamp.core.spec import ResizeSpec
from resamp.graph import portability, resampling
from resamp.graph.settings import Settings
from resamp.graph.structure import Node
from resamp.operations import arrays
from resamp.plans.array_calls import resize_array

Operator = Callable[..., Sequence[Any]]
SPECS_KEPT = 64


def native_operator(node: Node, settings: Settings) -> Operator:
    makers = {"GridSample": _grid_sample, "AffineGrid": _affine_grid, "Clip": _clip}
    return makers.get(node.op, _resize)(node, settings)


def _resize(node: Node, settings: Settings) -> Operator:
    # Exact fractions make a spec slow to build, and most models ask for the same one each run.
    # Each is kept with the input shape that it was last checked on.
    kept: dict[Any, tuple[ResizeSpec, Any]] = {}
    warned = settings.convention.name != "onnx"

    def check(spec: ResizeSpec, x: Array) -> None:
        nonlocal warned
        axes = resized_axes(spec, x.ndim)
        geometry = lengths_and_scales(spec, [x.shape[axis] for axis in axes])
        shape = list(x.shape)
        for axis, (length, _) in zip(axes, geometry, strict=True):
            shape[axis] = length
        settings.limits.check_tensor(shape, x.dtype)
        if not warned and (difference := portability.length_difference(spec, x.shape)):
            warned = True
            warn(f"{node.label}: {difference}; `like='onnxruntime'` follows that runtime")

    def resize(x: Array, *rest: Array | None) -> Sequence[Array]:
        key = tuple(v if v is None else (v.shape, v.dtype, v.tobytes()) for v in rest)
        spec, checked_shape = kept.get(key, (None, None))
        if spec is None:
            if len(kept) >= SPECS_KEPT:
                kept.clear()
            numbers = resampling.resize_inputs(node, [x, *rest])
            spec = resampling.node_spec(node, *numbers, settings.convention)
        if x.shape != checked_shape:
            check(spec, x)
            kept[key] = spec, x.shape
        return [resize_array(x, spec, threads=settings.threads)]

    return resize


def _grid_sample(node: Node, settings: Settings) -> Operator:
    def grid_sample(x: Array, grid: Array) -> Sequence[Array]:
        settings.limits.check_tensor((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
        return [arrays.grid_sample(x, grid, threads=settings.threads, **node.attributes)]

    return grid_sample


def _affine_grid(node: Node, settings: Settings) -> Operator:
    def affine_grid(theta: Array, size: Array) -> Sequence[Array]:
        lengths = size.reshape(-1).tolist()
        settings.limits.check_tensor((*lengths[:1], *lengths[2:], len(lengths) - 2), theta.dtype)
        return [arrays.affine_grid(theta, size, threads=settings.threads, **node.attributes)]

    return affine_grid


def _clip(node: Node, settings: Settings) -> Operator:
    def bound(name: str, value: Array | None) -> Any:
        if value is None or value.size == 0:
            return node.attributes.get(name)
        resampling.check_bound(name, value.shape)
        return value.reshape(-1)[0]

    def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Sequence[Array]:
        return [arrays.clip(x, bound("min", low), bound("max", high), threads=settings.threads)]

    return clip
