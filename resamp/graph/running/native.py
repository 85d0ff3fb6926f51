"""The five operators that run on resamp's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arguments import flag
from resamp.core.arrays import Array
from resamp.core.coordinates import lengths_and_scales, resized_axes
from resamp.core.errors import warn
from resamp.core.spec import ResizeSpec, sample_spec
from resamp.graph.loading import resampling
from resamp.graph.loading.settings import Settings
from resamp.graph.loading.structure import Graph, Node
from resamp.graph.shapes import portability
from resamp.plans.array_calls import resize_array
from resamp.plans.array_sample import sample_by_thetas
from resamp.plans.points import LARGEST_TERM
from resamp.steps import array_warp, arrays

Operator = Callable[..., Sequence[Any]]
SPECS_KEPT = 64


class _UnmadeGrid(NamedTuple):
    """An AffineGrid's result, whose points GridSample's kernel makes as it goes."""

    theta: Array
    shape: tuple[int, ...]
    align_corners: bool
    made: Callable[[], Array]


def native_operator(node: Node, graph: Graph, settings: Settings) -> Operator:
    if node.op == "AffineGrid":
        return _affine_grid(node, graph, settings)
    return {"GridSample": _grid_sample, "Clip": _clip}.get(node.op, _resize)(node, settings)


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
    def grid_sample(x: Array, grid: Array | _UnmadeGrid) -> Sequence[Array]:
        settings.limits.check_tensor((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
        if isinstance(grid, _UnmadeGrid):
            fits = (x.ndim, x.shape[:1]) == (len(grid.shape), grid.shape[:1])
            if fits and x.size and x.dtype.isnative and dtypes.is_number(x.dtype):
                points = grid.theta, grid.shape[1:-1], grid.align_corners
                spec = sample_spec(**node.attributes)
                return [sample_by_thetas(x, *points, spec, settings.threads)]
            grid = grid.made()
        return [array_warp.grid_sample(x, grid, threads=settings.threads, **node.attributes)]

    return grid_sample


def _affine_grid(node: Node, graph: Graph, settings: Settings) -> Operator:
    name = node.outputs[0]
    is_only_sampled = name not in graph.outputs and all(
        other.op == "GridSample" and other.inputs[0] != name
        for other in graph.nodes
        if name in other.reads
    )

    def affine_grid(theta: Array, size: Array) -> Sequence[Any]:
        lengths = size.reshape(-1).tolist()
        rank = len(lengths) - 2
        shape = (*lengths[:1], *lengths[2:], rank)

        def made() -> Array:
            settings.limits.check_tensor(shape, theta.dtype)
            return array_warp.affine_grid(theta, size, threads=settings.threads, **node.attributes)

        if (
            is_only_sampled
            and (size.shape, size.dtype.kind) in (((4,), "i"), ((5,), "i"))
            and min(lengths) > 0
            and theta.shape == (lengths[0], rank, rank + 1)
            and theta.dtype in (np.float32, np.float64)
            and float(np.abs(theta).max()) < LARGEST_TERM
        ):
            align_corners = flag("align_corners", node.attributes.get("align_corners", 0))
            return [_UnmadeGrid(theta, shape, align_corners, made)]
        return [made()]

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
