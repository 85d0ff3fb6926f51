"""A clip as Clip, with the arithmetic of real units and --rescale around it."""

import math
from typing import Any

import numpy as np

from resamp.core.dtypes import convert
from resamp.core.errors import ResampError
from resamp.graph.export.tensors import Traced, symbolic_lengths
from resamp.graph.export.values import Value
from resamp.pipeline.planning import AppliedStage
from resamp.steps.clip import stored_bounds

# onnxruntime has no Clip for these.
CLIPPED_AS = {"int16": "int32", "uint16": "int32"}


def trace_clipping(x: Value, job: AppliedStage) -> Traced:
    source, ((low, high, target), *others) = job.source, job.stage.details.bounds
    if others:
        raise ResampError("an ONNX Clip has one pair of bounds: drop `per_channel` or `emit_onnx`")
    # The result is in real units exactly when it no longer carries the source's slope.
    is_converted = target is not None or job.result.scaling != source.scaling
    y: Any
    if is_converted or (x.dtype.kind in "iu" and job.result.dtype.kind == "f"):
        y = x.astype(np.float64)
        if source.scaling != (1, 0):
            y = y * source.scaling[0] + source.scaling[1]
        y = _clipped(y, low, high)
        if target is not None and low is not None and high is not None:
            y = (y - low) / (high - low or 1) * (target[1] - target[0]) + target[0]
    else:
        y = _clipped(x, *stored_bounds(source.dtype, source.scaling, low, high))
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    return Traced(y, names, names)


def _clipped(x: Value, low: float | None, high: float | None) -> Value:
    dtype = np.dtype(CLIPPED_AS.get(x.dtype.name, x.dtype))
    bounds = [
        _bound(low, -math.inf, math.ceil, x.dtype),
        _bound(high, math.inf, math.floor, x.dtype),
    ]
    inputs = [None if bound is None else bound.astype(dtype) for bound in bounds]
    return x.astype(dtype).then("Clip", *inputs).astype(x.dtype)


def _bound(value: float | None, unbounded: float, inward: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        # Left out, onnxruntime's bound is the largest finite number, which would clip Inf.
        return convert(unbounded if value is None else value, dtype)
    if value is None:
        return None
    limits = np.iinfo(dtype)
    return np.array(inward(min(max(value, limits.min), limits.max)), dtype)
