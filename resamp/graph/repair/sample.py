"""Rewrite GridSample and Clip nodes in forms on which runtimes agree."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from resamp.core.dtypes import accumulator_type, convert
from resamp.core.errors import ResampError
from resamp.core.spec import SampleSpec, sample_spec
from resamp.graph.export.gathers import WHERE_TYPES
from resamp.graph.export.tensors import convert_value, transpose
from resamp.graph.export.values import GraphValue
from resamp.graph.repair.fragment import Fragment
from resamp.graph.shapes.inference import NodeInfo
from resamp.graph.shapes.values import ValueInfo
from resamp.presets.rules import Numbers

# The value that ONNX fixes for GridSample's cubic filter.
CUBIC_COEFFICIENT = -0.75
# The largest window that is written out, with a GatherND for each tap.
MAX_TAPS = 256
# Positions are clamped to this many pixels beyond the edge, where no tap lies in the picture.
_CLAMP_MARGIN = 4
# Along one axis: a tap's index, and its weight, which is 0 in the padding.
Tap = tuple[Numbers, Numbers]


def rewrite_grid_sample(graph: Fragment, node_info: NodeInfo) -> GraphValue:
    """Build a GridSample in a dtype that runtimes support, or else gather it tap by tap."""
    dtype, grid = graph.input.dtype, graph.operand(1)
    if dtype.kind in "Oc":
        raise ResampError("runtimes sample only real numbers: sample indices, and Gather with them")
    if node_info.output.shape is None or grid is None:
        raise ResampError("the shape of its grid is unknown or empty: give `input_shapes`")
    spec, rank = sample_spec(**node_info.node.attributes), len(node_info.output.shape) - 2
    x = graph.input.astype(np.float32 if dtype.kind == "b" else accumulator_type(dtype))
    # OpenVINO samples only pictures.
    if rank == 2 and (spec.mode, spec.padding_mode) != ("cubic", "border"):
        legacy_name = {"linear": "bilinear", "cubic": "bicubic"}.get(spec.mode, spec.mode)
        y = x.apply(
            "GridSample",
            grid.astype(x.dtype),
            mode=spec.mode if graph.opset >= 20 else legacy_name,
            padding_mode=spec.padding_mode,
            align_corners=int(spec.align_corners),
        )
    else:
        y = _sample_by_taps(x, grid, graph.lengths(rank + 2)[2:], spec)
    return convert_value(y, dtype)


def _sample_by_taps(
    x: GraphValue, grid: GraphValue, lengths: Sequence[Numbers], spec: SampleSpec
) -> GraphValue:
    """Sample with one GatherND for each tap of the window, taking all channels at once."""
    rank, graph = len(lengths), x.graph
    grid = grid.astype(np.result_type(grid.dtype, np.float32))
    by_axis = [
        _compute_taps(grid.apply("Gather", graph.vector([rank - 1 - axis]), axis=-1), length, spec)
        for axis, length in enumerate(lengths)
    ]
    if len(by_axis[0]) ** rank > MAX_TAPS:
        raise ResampError(f"its window has over {MAX_TAPS} taps: sample fewer axes at a time")
    pixels = transpose(x, [0, *range(2, rank + 2), 1])
    terms = []
    for window in itertools.product(*by_axis):
        (first, *others), weights = zip(*window, strict=True)
        indices = first.apply("Concat", *others, axis=-1) if others else first
        weight = functools.reduce(operator.mul, weights).astype(x.dtype)
        term: Numbers = pixels.apply("GatherND", indices, batch_dims=1) * weight
        if graph.input.dtype.kind not in "biu":  # a NaN under a weight of zero must not spread
            term = np.where(weight == 0, 0, term)
        terms.append(term)
    return transpose(functools.reduce(operator.add, terms), [0, rank + 1, *range(1, rank + 1)])


def _compute_taps(coordinates: Numbers, length: Numbers, spec: SampleSpec) -> list[Tap]:
    """Compute the taps along one axis, from the grid's normalised coordinates on that axis."""
    n = length.astype(coordinates.dtype)
    if spec.align_corners:
        position = (coordinates + 1) / 2 * (n - 1)
    else:
        position = ((coordinates + 1) * n - 1) / 2
    if spec.padding_mode != "reflection":  # An infinity lies beyond the edge; a NaN stays.
        low, high = -_CLAMP_MARGIN, n + _CLAMP_MARGIN
        position = np.where(position < low, low, np.where(position > high, high, position))
    if spec.mode == "nearest":
        tap_positions, weights = [np.rint(position)], [position - position + 1]
    else:
        assert spec.filter.weights
        below, radius = np.floor(position), int(spec.filter.support)
        offsets, fraction = range(1 - radius, radius + 1), position - below
        tap_positions = [below + offset for offset in offsets]
        weights = [spec.filter.weights(abs(fraction - k), CUBIC_COEFFICIENT) for k in offsets]
    taps = []
    for tap_position, weight in zip(tap_positions, weights, strict=True):
        if spec.padding_mode == "reflection":
            tap_position = _reflect(tap_position, n, spec.align_corners)
        clamped = np.minimum(np.maximum(tap_position, 0), n - 1)
        if spec.padding_mode == "zeros":
            weight = (clamped == tap_position).astype(coordinates.dtype) * weight
        # A NaN may become any integer, so the index is bounded again.
        index = np.minimum(np.maximum(clamped.astype(np.int64), 0), length - 1)
        taps.append((index, weight))
    return taps


def _reflect(tap_position: Numbers, n: Numbers, align_corners: bool) -> Numbers:
    """Reflect tap positions into an axis of length n.

    The mirrors lie on the end samples with align_corners, and otherwise half a sample beyond.
    """
    gap = int(not align_corners)
    period = np.maximum(2 * (n - 1 + gap), 1)
    phase = tap_position - np.floor((tap_position + 0.5) / period) * period
    return np.minimum(phase, period - gap - phase)


def rewrite_clip(graph: Fragment, node_info: NodeInfo) -> GraphValue:
    """Build a Clip from comparisons and Where nodes.

    A comparison with NaN is false, which keeps a NaN value and ignores a NaN bound.
    """
    dtype = graph.input.dtype
    y: Numbers = graph.input.astype(WHERE_TYPES.get(dtype.name, dtype))
    for index, name, is_beyond in ((1, "min", operator.lt), (2, "max", operator.gt)):
        bound: Numbers = graph.operand(index)
        if name in node_info.node.attributes:
            bound = convert(node_info.node.attributes[name], dtype)
        elif bound is not None and (graph.input_infos[index] or ValueInfo()).shape != ():
            bound = bound.apply("Reshape", graph.vector([]))
        if bound is not None:
            bound = bound.astype(y.dtype)
            y = np.where(is_beyond(y, bound), bound, y)
    return convert_value(y, dtype)
