"""Resize, GridSample, warp and Clip on Dask arrays: lazy, and bit-exact for any chunking.

Each output chunk is a region of the plan for the whole array. Its task takes the input chunks that
its source region touches, so there is no overlap to choose and no seam.
"""

import bisect
import copy
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from resamp.core.arrays import Array, LazyArray, copy_overlap
from resamp.core.errors import ResampError
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape, whole
from resamp.core.settings import override
from resamp.core.spec import ResizeSpec, SampleSpec
from resamp.pipeline.indexing import index_array
from resamp.pipeline.stream import block_shape
from resamp.pipeline.tiler import Tiler
from resamp.plans.clip import ClipPlan
from resamp.plans.grid_sample import grid_sample_shape
from resamp.plans.points import GridPoints
from resamp.plans.resize import plan_resize
from resamp.plans.warp import WarpPlan

da: Any = dask.array
DaskArray = dask.array.Array

# Dask runs a task on each core already.
THREADS = 1
# The size of the chunks when one of our lazy arrays becomes a Dask array.
CHUNK_BYTES = 32 * 2**20


class _ChunkJob(NamedTuple):
    """What the task for one output chunk needs to know, beside the plan and its input chunks."""

    region: Region
    source_region: Region
    # Where each of the input chunks that it is given lies in the whole input.
    piece_regions: list[Region]
    source_dtype: np.dtype[Any]


def resize(x: Any, spec: ResizeSpec) -> DaskArray:
    x = _as_dask_array(x)
    plan = plan_resize(x.shape, _checked_dtype(x), spec)
    lengths = zip(x.chunks, plan.out_shape, plan.maps, strict=True)
    # Shrinking keeps the number of chunks, and enlarging their size, so no task outgrows one.
    chunks = [
        old
        if axis.untouched
        else _regular_chunks(m, math.ceil(max(old) * min(m / max(sum(old), 1), 1)))
        for old, m, axis in lengths
    ]
    return _apply_plan("resize", x, plan, chunks)


def grid_sample(x: Any, grid: Any, spec: SampleSpec) -> DaskArray:
    """Sample a Dask array at the points of a grid, which is in memory or lazy.

    With a grid in memory, a task takes only the input chunks that its points touch. A lazy grid's
    points are not known when the graph is built, so each task gets whole spatial axes.
    """
    x = _as_dask_array(x)
    is_grid_lazy = isinstance(grid, da.Array)
    grid = (
        _as_dask_array(grid) if is_grid_lazy else np.array(grid)
    )  # Its caller may reuse the array.
    shape = grid_sample_shape(x.shape, grid.shape)
    axes = tuple(range(1, x.ndim - 1))
    # Building a plan makes the checks of types, before anything is computed.
    points = GridPoints(np.zeros((1,) * len(axes) + (len(axes),), grid.dtype))
    dtype = WarpPlan(x.shape[1:], _checked_dtype(x), axes, points, spec).out_dtype
    if not math.prod(shape):
        return da.empty(shape, dtype=dtype)
    if is_grid_lazy:
        return _sample_with_lazy_grid(x, grid, spec, dtype)
    sides = zip(shape[2:], x.chunksize[2:], strict=True)
    chunks = [x.chunks[1], *(_regular_chunks(length, side) for length, side in sides)]
    plans = (
        WarpPlan(x.shape[1:], _checked_dtype(x), axes, GridPoints(item), spec) for item in grid
    )
    return da.stack(
        [_apply_plan("grid-sample", x[n], plan, chunks) for n, plan in enumerate(plans)]
    )


def check_array(x: Any) -> DaskArray:
    """Return the input as a Dask array. Refuse one that has an unknown shape or a mask."""
    _checked_dtype(x := _as_dask_array(x))
    return x


def warp(x: Any, plan: Plan, axes: Sequence[int]) -> DaskArray:
    """Apply a warp's plan. The warped ``axes`` keep the input's chunk size."""
    chunks = list(x.chunks)
    for axis in axes:
        chunks[axis] = _regular_chunks(plan.out_shape[axis], x.chunksize[axis])
    return _apply_plan("warp", x, plan, chunks)


def clip(x: DaskArray, min: Any = None, max: Any = None) -> DaskArray:
    plan = ClipPlan((0,), _checked_dtype(x), min, max)
    meta = np.empty((0,) * x.ndim, plan.out_dtype)
    return x.map_blocks(_clip_chunk, copy.deepcopy((min, max)), meta=meta, token="clip")


def from_lazy(data: Array | LazyArray) -> DaskArray:
    """Wrap data as a Dask array, in multiples of the source's chunks if the shape is unchanged."""
    if not isinstance(data, LazyArray) or not data.nbytes or not data.shape:
        return da.from_array(np.asarray(data))
    tiler = Tiler(data)
    source_chunks = tiler.chunks if tiler.source.shape == data.shape else None
    unit = source_chunks or (1,) * data.ndim
    chunks = block_shape(data.shape, unit, CHUNK_BYTES // data.dtype.itemsize)
    meta = np.empty((0,) * data.ndim, data.dtype)
    return da.from_array(data, chunks, name=False, fancy=False, getitem=_read_chunk, meta=meta)


def _read_chunk(data: LazyArray, index: Any, *_: Any) -> Array:
    with override(threads=THREADS):
        return index_array(data, index)


def _as_dask_array(x: Any) -> DaskArray:
    x = da.asarray(x)
    if any(math.isnan(length) for length in x.shape):
        raise ResampError("the Dask array's shape is unknown: call its compute_chunk_sizes() first")
    return x


def _checked_dtype(x: DaskArray) -> np.dtype[Any]:
    """Return the array's dtype in native byte order. Refuse a masked array."""
    if isinstance(x._meta, np.ma.MaskedArray):
        raise ResampError("a masked array's mask would be ignored: fill it first")
    return x.dtype.newbyteorder("=")


def _regular_chunks(length: int, chunk_length: int) -> tuple[int, ...]:
    """Cut an axis into chunks of this length and a shorter last one: 10 by 4 is (4, 4, 2)."""
    chunk_length = max(chunk_length, 1)
    full, rest = divmod(length, chunk_length)
    chunks = (chunk_length,) * full
    return (*chunks, rest) if rest or not full else chunks


def _chunk_edges(chunks: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the indices at which the chunks start along each axis, followed by its length."""
    return [list(itertools.accumulate(lengths, initial=0)) for lengths in chunks]


def _chunk_region(edges: Sequence[Sequence[int]], index: Sequence[int]) -> Region:
    return tuple(slice(cuts[i], cuts[i + 1]) for cuts, i in zip(edges, index, strict=True))


def _apply_plan(label: str, x: Any, plan: Plan, chunks: Sequence[Sequence[int]]) -> DaskArray:
    """Build the Dask array of a plan's result, with a task for each of these output chunks."""
    if not math.prod(plan.out_shape):
        return da.empty(plan.out_shape, dtype=plan.out_dtype)
    name = f"{label}-{tokenize(x, plan, chunks)}"
    plan_key = f"plan-{name}"
    graph: dict[Any, Any] = {plan_key: DataNode(plan_key, plan)}
    in_edges, out_edges = _chunk_edges(x.chunks), _chunk_edges(chunks)
    for index in np.ndindex(*map(len, chunks)):
        region = _chunk_region(out_edges, index)
        needed = plan.source_region(region)
        spans = [
            range(bisect.bisect_right(cuts, part.start) - 1, bisect.bisect_left(cuts, part.stop))
            for cuts, part in zip(in_edges, needed, strict=True)
        ]
        touched = list(itertools.product(*spans))
        piece_regions = [_chunk_region(in_edges, other) for other in touched]
        pieces = [TaskRef((x.name, *other)) for other in touched]
        key = (name, *index)
        job = partial(_run_chunk, _ChunkJob(region, needed, piece_regions, _checked_dtype(x)))
        graph[key] = Task(key, job, TaskRef(plan_key), *pieces)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[x])
    meta = np.empty((0,) * len(chunks), plan.out_dtype)
    return da.Array(layers, name, tuple(map(tuple, chunks)), meta=meta)


def _run_chunk(job: _ChunkJob, plan: Plan, *pieces: Array) -> Array:
    """Compute one output chunk, after assembling its source region from the input chunks."""
    source = np.empty(region_shape(job.source_region), job.source_dtype)
    for piece_region, piece in zip(job.piece_regions, pieces, strict=True):
        copy_overlap(np.asarray(piece), piece_region, source, job.source_region)
    return plan.run(source, job.region, threads=THREADS)


def _sample_with_lazy_grid(
    x: DaskArray, grid: DaskArray, spec: SampleSpec, dtype: np.dtype[Any]
) -> DaskArray:
    """Build GridSample's result with a task for each batch item, channel chunk and grid chunk."""
    spatial = range(2, x.ndim)
    x = x.rechunk({0: 1} | dict.fromkeys(spatial, -1))
    grid = grid.rechunk({0: 1, grid.ndim - 1: -1})
    outputs = [f"out{k}" for k in spatial]
    return da.blockwise(
        _sample_chunk,
        ("n", "c", *outputs),
        x,
        ("n", "c", *(f"in{k}" for k in spatial)),
        grid,
        ("n", *outputs, "component"),
        spec=spec,
        concatenate=True,
        meta=np.empty((0,) * x.ndim, dtype),
        token="grid-sample",
    )


def _sample_chunk(x: Array, grid: Array, spec: SampleSpec) -> Array:
    source, axes = np.asarray(x[0], x.dtype.newbyteorder("=")), tuple(range(1, x.ndim - 1))
    plan = WarpPlan(source.shape, source.dtype, axes, GridPoints(grid[0]), spec)
    return plan.run(source, whole(plan.out_shape), threads=THREADS)[None]


def _clip_chunk(x: Array, bounds: tuple[Any, Any]) -> Array:
    source = np.asarray(x, x.dtype.newbyteorder("="))
    plan = ClipPlan(source.shape, source.dtype, *bounds)
    return plan.run(source, whole(source.shape), threads=THREADS)
