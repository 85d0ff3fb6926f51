"""Resize, Upsample, GridSample, AffineGrid and Clip, run on resamp's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arguments import check_list, check_whole_number
from resamp.core.arrays import Array
from resamp.core.bindings import cached
from resamp.core.errors import warn
from resamp.core.regions import whole
from resamp.core.spec import sample_spec
from resamp.graph.loading import resampling
from resamp.graph.loading.settings import ModelSettings
from resamp.graph.loading.structure import Graph, Node
from resamp.graph.shapes import portability
from resamp.plans.clip import plan_clip
from resamp.plans.grid_sample import bind_grid_sampler, make_affine_grid
from resamp.plans.points import MAX_MATRIX_TERM
from resamp.plans.resize_grid import ResizeGrid
from resamp.steps.arrays import ArrayResize

Operator = Callable[..., Sequence[Any]]
_bind_resize = cached(ArrayResize)


class LazyAffineGrid(NamedTuple):
    """An AffineGrid's result that has not been computed.

    GridSample's kernel makes the points from ``theta`` as it goes. Where that is not possible,
    ``materialise`` computes the array.
    """

    theta: Array
    shape: tuple[int, ...]
    align_corners: bool
    materialise: Callable[[], Array]


class _PlannedResize(NamedTuple):
    """A resize with its grid. ``key`` identifies the inputs that they were planned for."""

    key: object
    resize: ArrayResize
    grid: ResizeGrid


def native_operator(node: Node, graph: Graph, settings: ModelSettings) -> Operator:
    """Return the function that computes one of these nodes from its inputs."""
    if node.op == "AffineGrid":
        return _affine_grid_operator(node, graph, settings)
    return {"GridSample": _grid_sample_operator, "Clip": _clip_operator}.get(
        node.op, _resize_operator
    )(node, settings)


def _resize_operator(node: Node, settings: ModelSettings) -> Operator:
    """Build a Resize or Upsample, which warns once if onnxruntime's output lengths differ."""
    # Most models ask for the same resize each run, so the last one is kept with its grid.
    last: _PlannedResize | None = None
    warned = settings.convention.name != "onnx"

    def plan(x: Array, rest: Sequence[Array | None]) -> tuple[ArrayResize, ResizeGrid]:
        nonlocal warned
        numbers = resampling.resize_inputs(node, [x, *rest])
        spec = resampling.resize_spec_of(node, *numbers, settings.convention)
        bound = _bind_resize(spec, x.dtype, x.ndim)
        grid = bound.rule.grid(x.shape)
        settings.limits.check_tensor(grid.out_shape, x.dtype)
        if not warned and (difference := portability.length_difference(spec, x.shape)):
            warned = True
            warn(f"{node.label}: {difference}; `like='onnxruntime'` follows that runtime")
        return bound, grid

    def resize(x: Array, *rest: Array | None) -> Sequence[Array]:
        nonlocal last
        inputs = [v if v is None else (v.shape, v.dtype, v.tobytes()) for v in rest]
        key, current = (x.shape, x.dtype, inputs), last
        if current is None or current.key != key:
            current = last = _PlannedResize(key, *plan(x, rest))
        return [current.resize.run(x, current.grid, None, settings.threads)]

    return resize


def _grid_sample_operator(node: Node, settings: ModelSettings) -> Operator:
    spec = sample_spec(**node.attributes)

    def grid_sample(x: Array, grid: Array | LazyAffineGrid) -> Sequence[Array]:
        settings.limits.check_tensor((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
        dtype = grid.theta.dtype if isinstance(grid, LazyAffineGrid) else grid.dtype
        sampler = bind_grid_sampler(spec, x.shape, x.dtype, grid.shape, dtype)
        if isinstance(grid, LazyAffineGrid):
            if sampler.runs_in_one_launch:
                return [sampler.sample_thetas(x, grid.theta, grid.align_corners, settings.threads)]
            grid = grid.materialise()
        return [sampler.sample_grid(x, grid, None, settings.threads)]

    return grid_sample


def _affine_grid_operator(node: Node, graph: Graph, settings: ModelSettings) -> Operator:
    """Build an AffineGrid, whose result is lazy if it serves only as the grid of GridSamples."""
    name, align_corners = node.outputs[0], node.attributes["align_corners"]
    is_only_sampled = name not in graph.outputs and all(
        other.op == "GridSample" and other.inputs[0] != name
        for other in graph.nodes
        if name in other.reads
    )

    def affine_grid(theta: Array, size: Array) -> Sequence[Array | LazyAffineGrid]:
        lengths = size.reshape(-1).tolist()
        rank = len(lengths) - 2
        shape = (*lengths[:1], *lengths[2:], rank)

        def materialise() -> Array:
            settings.limits.check_tensor(shape, theta.dtype)
            sizes = check_list("size", size, check_whole_number) or ()
            return make_affine_grid(theta, sizes, align_corners, None, settings.threads)

        if (
            is_only_sampled
            and (size.shape, size.dtype.kind) in (((4,), "i"), ((5,), "i"))
            and min(lengths) > 0
            and theta.shape == (lengths[0], rank, rank + 1)
            and theta.dtype in (np.float32, np.float64)
            and float(np.abs(theta).max()) < MAX_MATRIX_TERM
        ):
            return [LazyAffineGrid(theta, shape, align_corners, materialise)]
        return [materialise()]

    return affine_grid


def _clip_operator(node: Node, settings: ModelSettings) -> Operator:
    """Build a Clip, whose bounds are inputs, or attributes before opset 11."""

    def bound(name: str, value: Array | None) -> Any:
        if value is None or value.size == 0:
            return node.attributes.get(name)
        resampling.check_clip_bound(name, value.shape)
        return value.reshape(-1)[0]

    def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Sequence[Array]:
        plan = plan_clip(x.shape, x.dtype, bound("min", low), bound("max", high))
        return [plan.run(x, whole(x.shape), None, settings.threads)]

    return clip
