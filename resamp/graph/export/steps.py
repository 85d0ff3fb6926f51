"""The steps around a resize: orienting, a crop, colour, an extent, normalising and the layout."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from resamp.core.dtypes import real_for
from resamp.core.errors import ResampError
from resamp.graph.export.tensors import Traced, converted, symbolic_lengths, transposed
from resamp.graph.export.values import Value
from resamp.kernels.values.stage_records import LUMA, LUMA_OF_BYTES
from resamp.options.values import AUTO
from resamp.pipeline.planning import AppliedStage
from resamp.presets.rules import Numbers
from resamp.steps.argmax import Argmax
from resamp.steps.colour import Colour
from resamp.steps.crop import Crop, CropToBlocks
from resamp.steps.extent import Extent
from resamp.steps.layout import Layout
from resamp.steps.normalise import Normalise
from resamp.steps.orient import Flip, Orient, Permute

# onnxruntime has no Pad for these.
PADDED_AS = {"int16": "int32", "uint16": "int32", "float16": "float32"}
BEFORE_THE_FIRST = np.iinfo(np.int64).min


def trace_permuting(x: Value, job: AppliedStage, step: Permute) -> Traced:
    _, names = symbolic_lengths(x.graph, job.source.shape, job.source.axes)
    axes, _, order, flips, _ = job.stage.details
    if axes != job.source.axes:
        raise ResampError("a model cannot give a slice a z axis: convert it with `to_layout` first")
    order = order or range(len(axes))
    y = transposed(x, order)
    if flips:
        back = [-1] * len(flips)
        y = y.then(
            "Slice", *map(x.graph.vector, (back, [BEFORE_THE_FIRST] * len(flips), flips, back))
        )
    return Traced(y, names, [names[axis] for axis in order])


def trace_cropping(x: Value, job: AppliedStage, step: Crop) -> Traced:
    lengths, names = symbolic_lengths(x.graph, job.source.shape, job.source.axes)
    out_names, spans = list(names), {}
    for letter, span in step.spans_for(job.source.axes, job.source.shape).items():
        axis = job.source.axes.index(letter)
        n, (start, stop) = lengths[axis], span
        from_end = (start or 0) < 0, stop is None or stop < 0
        ends = zip((start or 0, stop or 0), from_end, strict=True)
        spans[axis] = start, stop = [n + end if is_back else end for end, is_back in ends]
        if from_end[0] == from_end[1] or not isinstance(n, Value):
            lengths[axis] = out_names[axis] = job.result.shape[axis]
        else:
            lengths[axis], out_names[axis] = np.maximum(stop - start, 1), f"cropped_{names[axis]}"
    # Slice takes what there is of a span, so the Reshape is what refuses too small an input.
    y = _sliced(x, {axis: (np.maximum(low, 0), high) for axis, (low, high) in spans.items()})
    return Traced(y.then("Reshape", x.graph.vector(lengths)), names, out_names)


def trace_colouring(x: Value, job: AppliedStage, step: Colour) -> Traced:
    source, how = job.source, job.stage.details.conversion
    if how.missing or how.source not in ("gray", "rgb"):
        raise ResampError(
            f"a model has no `color={step.color!r}` for CMYK, Lab or no-data: convert the picture "
            "first"
        )
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    # With no S, three or four channels are the samples; else there is one, on a new last axis.
    axis = source.axes.find("S" if "S" in source.axes or source.length("C") == 1 else "C")
    y: Any = (x.astype(np.float32) * 255).astype(np.uint8) if x.dtype == bool else x
    out_names = list(names)
    if axis < 0:
        y, axis = y.then("Unsqueeze", x.graph.vector([len(names)])), len(names)

    def samples(of: Value, *indices: int) -> Any:
        return of.then("Gather", x.graph.vector(indices), axis=axis)

    dtype, real = y.dtype, np.result_type(y.dtype, np.float32)
    colours = samples(y, 0, 1, 2) if how.source == "rgb" else samples(y, 0)
    if how.alpha is not None and how.drops_alpha and how.is_premultiplied:
        raise ResampError("a model cannot undo premultiplied alpha: convert the picture first")
    if how.alpha is not None and not how.drops_alpha:
        cover = samples(y, how.alpha).astype(real)
        shown = colours.astype(real) * (how.white if how.is_premultiplied else cover)
        later = len(names) - 1 - axis
        background = np.array(how.background, real).reshape(-1, *[1] * later)
        colours = converted((shown + (how.white - cover) * background) / how.white, dtype)
    if step.color != "gray":
        out_names[axis : axis + 1] = [3]
        if how.source == "gray" and len(how.background) == 1:
            colours = samples(colours, 0, 0, 0)
        return Traced(
            samples(colours, 2, 1, 0) if step.color == "bgr" else colours, names, out_names
        )
    if how.source == "rgb":
        shares = np.array(LUMA_OF_BYTES, np.int32) if dtype == np.uint8 else np.array(LUMA)
        total = sum(samples(colours, k) * share for k, share in enumerate(shares))
        colours = (total + 2**15) // 2**16 if dtype == np.uint8 else total
    del out_names[axis : axis + 1]
    return Traced(colours.then("Squeeze", x.graph.vector([axis])), names, out_names)


def trace_extending(x: Value, job: AppliedStage, step: Extent) -> Traced:
    lengths, names = symbolic_lengths(x.graph, job.source.shape, job.source.axes)
    out_names, spans = list(names), {}
    before: list[Numbers] = [0] * len(names)
    after = list(before)
    bound = job.stage.details.binding
    for axis, size in bound.sizes.items():
        start, size = step.place(bound.library, job.source.axes[axis], lengths[axis], size)
        spans[axis] = low, high = np.maximum(start, 0), np.minimum(start + size, lengths[axis])
        before[axis], after[axis] = low - start, start + size - high
        out_names[axis] = f"extended_{names[axis]}" if isinstance(size, Value) else int(size)
        lengths[axis] = size
    y = _sliced(x, spans).astype(PADDED_AS.get(x.dtype.name, x.dtype))
    pads, fills = x.graph.vector([*before, *after]), bound.pixel.ravel().astype(y.dtype)
    if len(np.unique(fills)) == 1:
        y = y.then("Pad", pads, fills[0])
    else:
        axis = bound.pixel.shape.index(len(fills))  # Pad takes just one value
        first, *others = (
            y.then("Gather", x.graph.vector([k]), axis=axis).then("Pad", pads, fill)
            for k, fill in enumerate(fills)
        )
        y = first.then("Concat", *others, axis=axis)
    # This moves nothing. It tells shape inference the lengths that the sums above come to.
    return Traced(y.then("Reshape", x.graph.vector(lengths)), names, out_names)


def trace_argmax(x: Value, job: AppliedStage, step: Argmax) -> Traced:
    _, names = symbolic_lengths(
        x.graph, job.source.shape, job.source.axes, [axis := job.stage.details]
    )
    scores = x.astype(real_for(x.dtype))
    labels = x.graph.node("ArgMax", scores, dtype=np.int64, axis=axis, keepdims=0)
    return Traced(labels, names, [*names[:axis], *names[axis + 1 :]])


def trace_normalising(x: Value, job: AppliedStage, step: Normalise) -> Traced:
    source, bound = job.source, job.stage.details
    finds = [name for name in ("mean", "std") if name in step.found or getattr(step, name) == AUTO]
    y: Any = x.astype(real_for(x.dtype, job.result.dtype))
    if source.scaling != (1, 0):
        y = y * source.scaling[0] + source.scaling[1]
    later = 0 if bound.axis is None else len(source.shape) - 1 - bound.axis
    mean, std = (
        np.array(numbers, y.dtype).reshape(-1, *[1] * later) for numbers in (bound.mean, bound.std)
    )
    y = y / float(bound.white)
    if finds:
        found = _moments(y, [k for k in range(len(source.shape)) if k != bound.axis])
        mean = found[0] if "mean" in finds else mean
        std = found[1] if "std" in finds else std
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    return Traced((y - mean) / std, names, names)


def _moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean of the finite values, and their standard deviation unless that is 0."""
    values, over = x.astype(np.float64), x.graph.vector(axes)
    is_finite = values - values == 0
    count = is_finite.astype(np.float64).then("ReduceSum", over)

    def average(each: Any) -> Any:
        return np.where(is_finite, each, 0).then("ReduceSum", over) / count  # type: ignore[attr-defined]

    mean = average(values).astype(x.dtype)
    spread = average((values - mean) * (values - mean)).then("Sqrt").astype(x.dtype)
    return mean, np.where(spread > 0, spread, 1)


def trace_arranging(x: Value, job: AppliedStage, step: Layout) -> Traced:
    source = job.source
    order = job.stage.details.order
    dropped = [axis for axis in range(len(source.axes)) if axis not in order]
    added = [k for k, axis in enumerate(order) if axis is None]
    _, names = symbolic_lengths(x.graph, source.shape, source.axes, dropped)
    y = transposed(x, [*dropped, *(axis for axis in order if axis is not None)])
    for operator, axes in (("Squeeze", range(len(dropped))), ("Unsqueeze", added)):
        y = y.then(operator, x.graph.vector(axes)) if axes else y
    return Traced(y, names, [1 if axis is None else names[axis] for axis in order])


def _sliced(x: Value, spans: Mapping[int, Sequence[Numbers]]) -> Value:
    starts, stops = zip(*spans.values(), strict=True)
    return x.then("Slice", *map(x.graph.vector, (starts, stops, list(spans))))


TRACES: dict[type, Any] = {
    Orient: trace_permuting,
    Flip: trace_permuting,
    Argmax: trace_argmax,
    Crop: trace_cropping,
    CropToBlocks: trace_cropping,
    Colour: trace_colouring,
    Extent: trace_extending,
    Normalise: trace_normalising,
    Layout: trace_arranging,
}
