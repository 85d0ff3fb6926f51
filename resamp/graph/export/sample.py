"""Export a warp as GridSample. A grid becomes a constant, and a matrix stays a matrix."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import accumulator_type
from resamp.core.errors import ResampError, warn
from resamp.graph.export.tensors import ChannelsFirst, StepTrace, symbolic_lengths, unsqueeze_along
from resamp.graph.export.values import GraphBuilder, GraphValue
from resamp.pipeline.planning import AppliedStage
from resamp.pipeline.stream import load
from resamp.presets.rules import Numbers
from resamp.steps.sample import SampleAtPoints

# A model is one protobuf message of under 2 GiB. This leaves 1 MiB for the rest of it.
MAX_GRID_BYTES = 2**31 - 2**20


def trace_sample(x: GraphValue, applied: AppliedStage, step: SampleAtPoints) -> StepTrace:
    """Add the nodes of a warp that is given by ``grid`` or by ``theta``."""
    spec, axes, graph = step.spec, step.axes, x.graph
    points = step.theta if step.grid is None else step.grid
    if points is None:
        raise ResampError(
            "`emit_onnx` takes only a warp by `grid`, or by `theta` on its own grid: give the map "
            "as one of these, or drop it"
        )
    if points.nbytes > MAX_GRID_BYTES:
        raise ResampError(
            "`emit_onnx`: the grid exceeds the 2 GB of an ONNX file: use a smaller one"
        )
    mode = str(spec.filter.onnx)
    _warn_if_unsupported(mode, len(axes))
    points = load(points)
    is_batched = points.ndim > (2 if step.grid is None else len(axes) + 1)
    points = points if is_batched else points[None]

    shape, out_shape = applied.source.shape, applied.result.shape
    lengths, names = symbolic_lengths(graph, shape, applied.source.axes, [0] if is_batched else [])
    out_lengths, out_names = list(lengths), list(names)
    if step.grid is not None or step.size_is_given:
        for axis in axes:
            out_lengths[axis] = out_names[axis] = out_shape[axis]
    spatial = [out_lengths[axis] for axis in axes]

    # onnxruntime wants one dtype for values and points. Float32 points could pick another nearest
    # pixel, or be several levels off in 16 bits. Otherwise they will do, and more runtimes support
    # them.
    types = (applied.source.dtype, applied.result.dtype)
    needs_exact_points = mode == "nearest" or (types[1].kind in "iu" and types[1].itemsize > 1)
    float_type = (
        accumulator_type(*types, points.dtype) if needs_exact_points else accumulator_type(*types)
    )
    if step.grid is None:
        is_safe = mode != "nearest" and 1 not in [out_shape[axis] for axis in axes]
        make_grid = _affine_grid if is_safe else _explicit_affine_grid
        grid = make_grid(graph, points, spatial, spec.align_corners, float_type)
    else:
        grid = graph.as_value(points, float_type)
        if needs_exact_points and mode != "nearest" and float_type == "float32":
            grid = _round_like_kernels(grid, [lengths[axis] for axis in axes], spec.align_corners)
        if not np.isfinite(points).all():
            warn("the grid holds NaN or Inf, and other runtimes give other values at those points")
    layout = ChannelsFirst(lengths, axes, len(points))
    y = layout.enter(x.astype(grid.dtype)).apply(
        "GridSample",
        grid,
        mode=mode,
        padding_mode=spec.padding_mode,
        align_corners=int(spec.align_corners),
    )
    return StepTrace(layout.leave(y, spatial), names, out_names)


def _round_like_kernels(
    grid: GraphValue, lengths: Sequence[Numbers], align_corners: bool
) -> GraphValue:
    """Return a float64 grid at exactly the positions at which our kernels sample.

    The kernels round a position to float32 once. Runtimes round it three times, and on an edge in a
    16-bit image the difference is a dozen levels.
    """
    n = grid.graph.vector(lengths[::-1]).astype(np.float64)
    centre, scale = (n - 1) / 2, np.maximum(n - int(align_corners), 1) / 2
    position = (grid.astype(np.float64) * scale + centre).astype(np.float32)
    exact: GraphValue = (position.astype(np.float64) - centre) / scale
    return exact


def _affine_grid(
    graph: GraphBuilder,
    theta: Array,
    spatial: Sequence[Numbers],
    align_corners: bool,
    float_type: str,
) -> GraphValue:
    """Build the grid for ``theta`` with an AffineGrid node."""
    size = graph.vector([len(theta), 1, *spatial])
    return graph.as_value(theta, float_type).apply(
        "AffineGrid", size, align_corners=int(align_corners)
    )


def _explicit_affine_grid(
    graph: GraphBuilder,
    theta: Array,
    spatial: Sequence[Numbers],
    align_corners: bool,
    float_type: str,
) -> GraphValue:
    """Build the grid for ``theta`` from arithmetic nodes, adding in ``AffinePoints``' order.

    A runtime's AffineGrid differs in the last bit, which decides ties in nearest mode, and it
    treats an axis of length 1 in its own way.
    """
    rank = len(spatial)
    columns = np.moveaxis(theta.astype(np.float64), -1, 0).reshape(rank + 1, -1, *[1] * rank, rank)
    points: Numbers = columns[rank]
    for axis, n in enumerate(spatial):
        gaps = np.maximum(n - int(align_corners), 1).astype(np.float64)
        ticks = (2 * graph.arange(n) + 1 - n).astype(np.float64) / gaps
        points = points + unsqueeze_along(ticks, axis, rank + 1) * columns[rank - 1 - axis]
    return graph.as_value(points, float_type)


def _warn_if_unsupported(mode: str, rank: int) -> None:
    if rank not in (2, 3) or (rank, mode) == (3, "cubic"):
        warn(f"onnxruntime cannot run {rank}-D {mode} GridSample; resamp run can")
