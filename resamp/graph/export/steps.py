"""Export the steps around a resize: orient, crop, colour, extent, argmax, normalise and layout.

Each ``trace_`` function adds one step's nodes to the graph of x.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from resamp.core.dtypes import accumulator_type
from resamp.core.errors import ResampError
from resamp.graph.export.tensors import StepTrace, convert_value, symbolic_lengths, transpose
from resamp.graph.export.values import GraphValue
from resamp.kernels.values.stage_records import LUMA, LUMA_OF_BYTES
from resamp.options.values import AUTO
from resamp.pipeline.planning import AppliedStage
from resamp.presets.rules import Numbers
from resamp.steps.argmax import Argmax
from resamp.steps.colour import Colour
from resamp.steps.crop import Crop, CropToBlocks
from resamp.steps.extent import Extent
from resamp.steps.layout import ToLayout
from resamp.steps.normalise import Normalise
from resamp.steps.orient import Flip, Orient, Permute

# onnxruntime has no Pad for these dtypes, so each is padded as a wider one.
PAD_TYPES = {"int16": "int32", "uint16": "int32", "float16": "float32"}
# The ``ends`` value with which a reverse Slice runs through the first element.
REVERSE_SLICE_END = np.iinfo(np.int64).min
# The fixed-point unit of the luma weights for 8-bit pictures.
_LUMA_ONE = 2**16


def trace_permute(x: GraphValue, applied: AppliedStage, step: Permute) -> StepTrace:
    """Trace a reorientation or a flip, as a Transpose and a reverse Slice."""
    _, names = symbolic_lengths(x.graph, applied.source.shape, applied.source.axes)
    axes, _, order, flips, _ = applied.stage.details
    if axes != applied.source.axes:
        raise ResampError("a model cannot give a slice a z axis: convert it with `to_layout` first")
    order = order or range(len(axes))
    y = transpose(x, order)
    if flips:
        minus_ones = [-1] * len(flips)
        y = y.apply(
            "Slice",
            *map(x.graph.vector, (minus_ones, [REVERSE_SLICE_END] * len(flips), flips, minus_ones)),
        )
    return StepTrace(y, names, [names[axis] for axis in order])


def trace_crop(x: GraphValue, applied: AppliedStage, step: Crop) -> StepTrace:
    """Trace a crop. A bound that counts from the end follows the input's length at run time."""
    lengths, names = symbolic_lengths(x.graph, applied.source.shape, applied.source.axes)
    out_names, spans = list(names), {}
    for letter, span in step.spans_for(applied.source.axes, applied.source.shape).items():
        axis = applied.source.axes.index(letter)
        n, (start, stop) = lengths[axis], span
        from_end = (start or 0) < 0, stop is None or stop < 0
        ends = zip((start or 0, stop or 0), from_end, strict=True)
        spans[axis] = start, stop = [n + end if is_from_end else end for end, is_from_end in ends]
        if from_end[0] == from_end[1] or not isinstance(n, GraphValue):
            lengths[axis] = out_names[axis] = applied.result.shape[axis]
        else:
            lengths[axis], out_names[axis] = np.maximum(stop - start, 1), f"cropped_{names[axis]}"
    # Slice takes what there is of a span, so it is the Reshape that refuses too small an input.
    y = _slice_spans(x, {axis: (np.maximum(low, 0), high) for axis, (low, high) in spans.items()})
    return StepTrace(y.apply("Reshape", x.graph.vector(lengths)), names, out_names)


def trace_colour(x: GraphValue, applied: AppliedStage, step: Colour) -> StepTrace:
    """Trace a conversion to gray, RGB or BGR, which drops alpha or blends it onto a background."""
    source, conversion = applied.source, applied.stage.details.conversion
    if conversion.missing or conversion.source not in ("gray", "rgb"):
        raise ResampError(
            f"a model has no `color={step.color!r}` for CMYK, Lab or no-data: convert the picture "
            "first"
        )
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    # The colour axis is S, or else C if that has three or four channels. With neither, a new last
    # axis of length 1 is added.
    axis = source.axes.find("S" if "S" in source.axes or source.length("C") == 1 else "C")
    y: Numbers = (x.astype(np.float32) * 255).astype(np.uint8) if x.dtype == bool else x
    out_names = list(names)
    if axis < 0:
        y, axis = y.apply("Unsqueeze", x.graph.vector([len(names)])), len(names)

    def take_samples(pixels: GraphValue, *indices: int) -> Numbers:
        return pixels.apply("Gather", x.graph.vector(indices), axis=axis)

    dtype, float_type = y.dtype, np.result_type(y.dtype, np.float32)
    colours = take_samples(y, 0, 1, 2) if conversion.source == "rgb" else take_samples(y, 0)
    if conversion.alpha is not None and conversion.drops_alpha and conversion.is_premultiplied:
        raise ResampError("a model cannot undo premultiplied alpha: convert the picture first")
    if conversion.alpha is not None and not conversion.drops_alpha:
        alpha = take_samples(y, conversion.alpha).astype(float_type)
        premultiplied = colours.astype(float_type) * (
            conversion.white if conversion.is_premultiplied else alpha
        )
        trailing_axes = len(names) - 1 - axis
        background = np.array(conversion.background, float_type).reshape(-1, *[1] * trailing_axes)
        colours = convert_value(
            (premultiplied + (conversion.white - alpha) * background) / conversion.white, dtype
        )
    if step.color != "gray":
        out_names[axis : axis + 1] = [3]
        if conversion.source == "gray" and len(conversion.background) == 1:
            colours = take_samples(colours, 0, 0, 0)
        return StepTrace(
            take_samples(colours, 2, 1, 0) if step.color == "bgr" else colours, names, out_names
        )
    if conversion.source == "rgb":
        weights = np.array(LUMA_OF_BYTES, np.int32) if dtype == np.uint8 else np.array(LUMA)
        total = sum(take_samples(colours, k) * weight for k, weight in enumerate(weights))
        colours = (total + _LUMA_ONE // 2) // _LUMA_ONE if dtype == np.uint8 else total
    del out_names[axis : axis + 1]
    return StepTrace(colours.apply("Squeeze", x.graph.vector([axis])), names, out_names)


def trace_extent(x: GraphValue, applied: AppliedStage, step: Extent) -> StepTrace:
    """Trace a crop or a padding to a given extent, as a Slice and then a Pad."""
    lengths, names = symbolic_lengths(x.graph, applied.source.shape, applied.source.axes)
    out_names, spans = list(names), {}
    before: list[Numbers] = [0] * len(names)
    after = list(before)
    binding = applied.stage.details.binding
    for axis, size in binding.sizes.items():
        start, size = step.window_along(
            binding.library, applied.source.axes[axis], lengths[axis], size
        )
        spans[axis] = low, high = np.maximum(start, 0), np.minimum(start + size, lengths[axis])
        before[axis], after[axis] = low - start, start + size - high
        out_names[axis] = f"extended_{names[axis]}" if isinstance(size, GraphValue) else int(size)
        lengths[axis] = size
    y = _slice_spans(x, spans).astype(PAD_TYPES.get(x.dtype.name, x.dtype))
    pads, fills = x.graph.vector([*before, *after]), binding.pixel.ravel().astype(y.dtype)
    if len(np.unique(fills)) == 1:
        y = y.apply("Pad", pads, fills[0])
    else:
        axis = binding.pixel.shape.index(len(fills))  # Pad takes just one value
        first, *others = (
            y.apply("Gather", x.graph.vector([k]), axis=axis).apply("Pad", pads, fill)
            for k, fill in enumerate(fills)
        )
        y = first.apply("Concat", *others, axis=axis)
    # This moves nothing. It tells shape inference the lengths that the sums above come to.
    return StepTrace(y.apply("Reshape", x.graph.vector(lengths)), names, out_names)


def trace_argmax(x: GraphValue, applied: AppliedStage, step: Argmax) -> StepTrace:
    _, names = symbolic_lengths(
        x.graph, applied.source.shape, applied.source.axes, [axis := applied.stage.details]
    )
    scores = x.astype(accumulator_type(x.dtype))
    labels = x.graph.add_node("ArgMax", scores, dtype=np.int64, axis=axis, keepdims=0)
    return StepTrace(labels, names, [*names[:axis], *names[axis + 1 :]])


def trace_normalise(x: GraphValue, applied: AppliedStage, step: Normalise) -> StepTrace:
    """Trace (x / white − mean) / std. An automatic mean or std is measured in the graph."""
    source, binding = applied.source, applied.stage.details
    measured = [
        name for name in ("mean", "std") if name in step.found or getattr(step, name) == AUTO
    ]
    y: Numbers = x.astype(accumulator_type(x.dtype, applied.result.dtype))
    if source.scaling != (1, 0):
        y = y * source.scaling[0] + source.scaling[1]
    trailing_axes = 0 if binding.axis is None else len(source.shape) - 1 - binding.axis
    mean, std = (
        np.array(numbers, y.dtype).reshape(-1, *[1] * trailing_axes)
        for numbers in (binding.mean, binding.std)
    )
    y = y / float(binding.white)
    if measured:
        statistics = _mean_and_std(y, [k for k in range(len(source.shape)) if k != binding.axis])
        mean = statistics[0] if "mean" in measured else mean
        std = statistics[1] if "std" in measured else std
    _, names = symbolic_lengths(x.graph, source.shape, source.axes)
    return StepTrace((y - mean) / std, names, names)


def _mean_and_std(x: Numbers, axes: Sequence[int]) -> tuple[Numbers, Numbers]:
    """Compute the mean and the standard deviation of the finite values, with 1 for a std of 0."""
    values, reduced_axes = x.astype(np.float64), x.graph.vector(axes)
    is_finite = values - values == 0
    count = is_finite.astype(np.float64).apply("ReduceSum", reduced_axes)

    def average(each: Numbers) -> Numbers:
        return np.where(is_finite, each, 0).apply("ReduceSum", reduced_axes) / count  # type: ignore[attr-defined]

    mean = average(values).astype(x.dtype)
    std = average((values - mean) * (values - mean)).apply("Sqrt").astype(x.dtype)
    return mean, np.where(std > 0, std, 1)


def trace_layout(x: GraphValue, applied: AppliedStage, step: ToLayout) -> StepTrace:
    """Trace a change of layout, which reorders axes and drops or adds those of length 1."""
    source = applied.source
    order = applied.stage.details.order
    dropped = [axis for axis in range(len(source.axes)) if axis not in order]
    added = [k for k, axis in enumerate(order) if axis is None]
    _, names = symbolic_lengths(x.graph, source.shape, source.axes, dropped)
    y = transpose(x, [*dropped, *(axis for axis in order if axis is not None)])
    for operator, axes in (("Squeeze", range(len(dropped))), ("Unsqueeze", added)):
        y = y.apply(operator, x.graph.vector(axes)) if axes else y
    return StepTrace(y, names, [1 if axis is None else names[axis] for axis in order])


def _slice_spans(x: GraphValue, spans: Mapping[int, Sequence[Numbers]]) -> GraphValue:
    """Add a Slice, given the start and the stop of each axis that it cuts."""
    starts, stops = zip(*spans.values(), strict=True)
    return x.apply("Slice", *map(x.graph.vector, (starts, stops, list(spans))))


TRACERS: dict[type, Callable[..., StepTrace]] = {
    Orient: trace_permute,
    Flip: trace_permute,
    Argmax: trace_argmax,
    Crop: trace_crop,
    CropToBlocks: trace_crop,
    Colour: trace_colour,
    Extent: trace_extent,
    Normalise: trace_normalise,
    ToLayout: trace_layout,
}
