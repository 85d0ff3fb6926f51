"""Export a clip step as a Clip node, with the arithmetic of real units and --rescale around it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.errors import ResampError
from resamp.graph.export.tensors import StepTrace, symbolic_lengths
from resamp.graph.export.values import GraphValue
from resamp.pipeline.planning import AppliedStage
from resamp.presets.rules import Numbers
from resamp.steps.clip import stored_bounds

# onnxruntime has no Clip for these dtypes, so each is clipped as a wider one.
CLIP_TYPES = {"int16": "int32", "uint16": "int32"}


def trace_clip(x: GraphValue, applied: AppliedStage) -> StepTrace:
    source, ((low, high, target), *other_channels) = applied.source, applied.stage.details.bounds
    if other_channels:
        raise ResampError("an ONNX Clip has one pair of bounds: drop `per_channel` or `emit_onnx`")
    # The result is in real units exactly when it no longer carries the source's slope.
    is_converted = target is not None or applied.result.scaling != source.scaling
    y: Numbers
    if is_converted or (x.dtype.kind in "iu" and applied.result.dtype.kind == "f"):
        y = x.astype(np.float64)
        if source.scaling != (1, 0):
            y = y * source.scaling[0] + source.scaling[1]
        y = _add_clip(y, low, high)
        if target is not None and low is not None and high is not None:
            y = (y - low) / (high - low or 1) * (target[1] - target[0]) + target[0]
    else:
        y = _add_clip(x, *stored_bounds(source.dtype, source.scaling, low, high))
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    return StepTrace(y, names, names)


def _add_clip(x: GraphValue, low: float | None, high: float | None) -> GraphValue:
    """Add a Clip node in a dtype that onnxruntime supports. A bound of None is open."""
    dtype = np.dtype(CLIP_TYPES.get(x.dtype.name, x.dtype))
    bounds = [
        _convert_bound(low, -math.inf, math.ceil, x.dtype),
        _convert_bound(high, math.inf, math.floor, x.dtype),
    ]
    inputs = [None if bound is None else bound.astype(dtype) for bound in bounds]
    return x.astype(dtype).apply("Clip", *inputs).astype(x.dtype)


def _convert_bound(
    value: float | None,
    unbounded: float,
    round_inward: Callable[[float], int],
    dtype: np.dtype[Any],
) -> Array | None:
    """Convert a bound to ``dtype``, or return None for an integer bound that can be left out.

    For an integer dtype it is saturated, and rounded towards the inside of the range.
    """
    if dtype.kind == "f":
        # If it were left out, onnxruntime would use the largest finite number, and clip Inf.
        return convert(unbounded if value is None else value, dtype)
    if value is None:
        return None
    limits = np.iinfo(dtype)
    return np.array(round_inward(min(max(value, limits.min), limits.max)), dtype)
