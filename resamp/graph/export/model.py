"""The model for an image's steps."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.compose

from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS
from resamp.graph.export.clip import trace_clipping
from resamp.graph.export.resize import ResizeExport, with_open_side
from resamp.graph.export.sample import trace_sampling
from resamp.graph.export.steps import TRACES
from resamp.graph.export.tensors import Traced, converted, symbolic_lengths
from resamp.graph.export.values import Graph, Value
from resamp.pipeline.planning import AppliedStage
from resamp.pipeline.step import PixelStep, Stage
from resamp.presets.resolve import preset
from resamp.presets.rules import FitRule
from resamp.steps.argmax import Argmax
from resamp.steps.cast import Cast
from resamp.steps.clip import FOUND_PERCENTILES, Clip
from resamp.steps.colour import Colour, Show, TakeCodes
from resamp.steps.crop import FOUND_FOREGROUND, Crop, CropToBlocks
from resamp.steps.extent import Extent
from resamp.steps.filtering import KEPT_CODES
from resamp.steps.layout import Layout
from resamp.steps.normalise import Normalise
from resamp.steps.orient import Flip, Orient
from resamp.steps.resize import Resize
from resamp.steps.sample import Sample
from resamp.steps.value_stages import EXPANDED_BITS, REAL_UNITS

# The oldest that have every attribute written here.
OPSET, SAMPLING_OPSET = 19, 20
# The steps that are in a model, or that only say what its input is.
_HARMLESS_STEPS = (EXPANDED_BITS, REAL_UNITS, KEPT_CODES, FOUND_PERCENTILES, FOUND_FOREGROUND)
# By a word of a step's name: how to do without that step.
_WAYS_OUT = {
    "premultiplication": "take alpha as plain data with `like='onnx'`",
    "light": "drop `linear_light`",
    "label": "use `mode='nearest'`",
    "no-data": "add `nodata='none'`",
    "draft": "drop `draft`",
    "clamping": "drop `like`",
}
# What a model's graph calls each step.
NAMES = {
    Resize: "resize",
    Cast: "resize",
    Clip: "clip",
    Sample: "gridsample",
    Orient: "orienting",
    Flip: "flipping",
    Argmax: "argmax",
    Crop: "cropping",
    CropToBlocks: "cropping",
    Colour: "colouring",
    Extent: "extending",
    Normalise: "normalising",
    Layout: "arranging",
}


def model_of(applied: Sequence[AppliedStage], any_size: bool = False) -> onnx.ModelProto:
    """From the first stage's source array to the last one's result. It gives the stages' values.

    A warning names the steps that its caller must take first.
    With ``any_size``, a model that would take only the source's height and width is refused.
    """
    for each in applied:
        _refuse_other_values(each)
    # The others change only the geometry, the names of the axes or the form of the input.
    jobs = [each for each in applied if type(each.stage.step) in NAMES]
    for before, job in itertools.pairwise(jobs):
        is_cropped = isinstance(before.stage.step, Resize) and before.stage.details.spec.crops
        if is_cropped and isinstance(job.stage.step, Argmax) and job.stage.step.no_class:
            raise ResampError("a model has no label for what `roi` leaves outside: drop `fill`")
    if not jobs:
        raise ResampError("a plain copy has no steps to put in a model: drop `emit_onnx`")
    if any(KEPT_CODES in job.stage.notes for job in jobs[:-1]):
        raise ResampError(
            "a model cannot take a palette's codes midway: add `color='index'` or `color='rgb'`"
        )
    opset = SAMPLING_OPSET if any(isinstance(job.stage.step, Sample) for job in jobs) else OPSET
    model, *others = (_one_step(job, opset) for job in jobs)
    for number, other in enumerate(others, 1):
        model = _joined(model, other, f"step{number}_", jobs[0].source.shape)
    sides = model.graph.input[0].type.tensor_type.shape.dim
    resizes = [job.stage.details for job in jobs if isinstance(job.stage.step, Resize)]
    if not all(each.targets.suits_any_shape for each in resizes):
        for side, length in zip(sides, jobs[0].source.shape, strict=True):  # as was a bin's crop
            side.dim_value = length
    if any_size and not all(side.dim_param for side in sides[:2]):
        raise ResampError(
            "no one model takes these steps at every size: give `size` or `scale`, "
            "or write a model for one size with Image.to_onnx"
        )
    model.graph.name = ", ".join(map(_name, jobs))
    axes = jobs[0].source.axes
    model.doc_string = f"resamp {model.graph.name}; the axes are {axes}."
    # Tells `resamp run` to feed a file's array as it is stored.
    onnx.helper.set_model_props(model, {"resamp.stored_axes": axes})
    if missing := dict.fromkeys(step for job in jobs for step in _missing_steps(job)):
        note = f"these steps of the command are not in the ONNX model: {'; '.join(missing)}"
        model.doc_string += f" Note that {note}."
        warn(note)
    onnx.checker.check_model(model, full_check=True)
    return model


def _one_step(job: AppliedStage, opset: int) -> onnx.ModelProto:
    dtype, stage = job.source.dtype, job.stage
    if not is_number(dtype) and dtype.kind != "b":
        raise ResampError(
            f"`emit_onnx` cannot write a model for {dtype}: convert it to a real type"
        )
    if (mode := _mode(stage)) and FILTERS[mode].onnx is None:
        raise ResampError(f"ONNX has no `mode={mode!r}`: use linear or cubic")
    graph = Graph(dtype)
    x: Any = graph.input
    if EXPANDED_BITS in stage.notes:
        x = (x.astype(np.float32) * 255).astype(np.uint8)
    y, *shapes = _trace(x, job)
    return graph.model(converted(y, job.result.dtype), _name(job), opset, *shapes)


def _name(job: AppliedStage) -> str:
    return NAMES[type(job.stage.step)]


def _mode(stage: Stage) -> str | None:
    return stage.step.mode_of(stage) if isinstance(stage.step, PixelStep) else None


def _joined(
    model: onnx.ModelProto, then: onnx.ModelProto, prefix: str, shape: Sequence[int]
) -> onnx.ModelProto:
    """The first model, made to go on with the second. ``shape`` is that of its present input."""
    first, middle = (
        v[0].type.tensor_type.shape.dim for v in (model.graph.input, model.graph.output)
    )
    taken, made = (v[0].type.tensor_type.shape.dim for v in (then.graph.input, then.graph.output))
    # Where the second was worked out for these very lengths, the first must take no others.
    pairs = list(zip(middle, taken, strict=True))
    needed = {own.dim_param for own, wanted in pairs if not wanted.dim_param} - {""}
    are_the_inputs = needed <= {axis.dim_param for axis in first}
    for axis, length in zip(first, shape, strict=True):
        if axis.dim_param in needed or not are_the_inputs:
            axis.dim_value = length
    passed_on = {wanted.dim_param: own for own, wanted in pairs if wanted.dim_param}
    for axis in made:
        if axis.dim_param in passed_on:
            axis.CopyFrom(passed_on[axis.dim_param])
        elif axis.dim_param:
            axis.dim_param = prefix + axis.dim_param
    model.graph.node[-1].output[0] = f"{prefix}input"
    then = onnx.compose.add_prefix(then, prefix)
    then.graph.node[-1].output[0] = then.graph.output[0].name = "output"
    model.graph.node.extend(then.graph.node)
    model.graph.initializer.extend(then.graph.initializer)
    model.graph.output[0].CopyFrom(then.graph.output[0])
    return model


def _trace(x: Value, job: AppliedStage) -> Traced:
    step = job.stage.step
    if isinstance(step, Clip):
        return trace_clipping(x, job)
    if isinstance(step, Sample):
        return _trace_sample(x, job, step)
    if isinstance(step, Resize):
        traced = _trace_resize(x, job, step)
    elif isinstance(step, Cast):
        _, names = symbolic_lengths(x.graph, job.source.shape, job.source.axes)
        traced = Traced(x, names, names)
    else:
        return TRACES[type(step)](x, job, step)
    if REAL_UNITS not in job.stage.notes:
        return traced
    slope, intercept = job.source.scaling
    return traced._replace(output=traced.output.astype(np.float64) * slope + intercept)


def _trace_sample(x: Value, job: AppliedStage, step: Sample) -> Traced:
    slope, intercept = job.source.scaling
    if REAL_UNITS in job.stage.notes:  # First, since GridSample's only fill is a real zero.
        return trace_sampling(x.astype(np.float64) * slope + intercept, job, step)
    if not intercept or step.spec.padding_mode != "zeros":
        return trace_sampling(x, job, step)
    zero = -intercept / slope
    traced = trace_sampling(x.astype(np.float64) - zero, job, step)
    return traced._replace(output=traced.output + zero)


def _trace_resize(x: Value, job: AppliedStage, step: Resize) -> Traced:
    """Of the stored values."""
    source, spec, targets = job.source, job.stage.details.spec, job.stage.details.targets
    if spec.axis_modes:
        raise ResampError("an ONNX model takes one `mode` for all axes: resize in two steps")
    fill = step.conversion.fill
    if spec.crops and not isinstance(fill, int | float | None):
        raise ResampError("an ONNX model fills what `roi` leaves outside with one value: give one")
    slope, intercept = source.scaling
    spec = spec._replace(extrapolation_value=(spec.extrapolation_value - intercept) / slope)
    out_dtype = np.dtype(np.float32) if REAL_UNITS in job.stage.notes else job.result.dtype
    adapts = targets.suits_any_shape and not targets.open_side
    if targets.open_side and len(spec.sizes or ()) == 2:
        how = step.interpolation
        rule = FitRule(preset(how.like).open_side, False, shrinks_only=how.shrinks_only)
        spec, adapts = with_open_side(spec.for_type(x.dtype), targets.open_side[0], rule), True
    return ResizeExport(x, source.shape, source.axes, spec, out_dtype, adapts).trace()


def _refuse_other_values(job: AppliedStage) -> None:
    if isinstance(job.stage.step, Show | TakeCodes):
        raise ResampError(
            "a model has no `color` for a palette's codes or for white-is-zero: convert the "
            "picture first"
        )
    steps = [*job.stage.notes, *["label mode"] * (_mode(job.stage) == "label")]
    for step in steps:
        if step not in _HARMLESS_STEPS:
            way_out = next((way for word, way in _WAYS_OUT.items() if word in step), "")
            raise ResampError(
                f"an ONNX model would lack a step of this job ({step}), and give other values: "
                + f"{way_out}, or " * bool(way_out)
                + "write no model"
            )


def _missing_steps(job: AppliedStage) -> list[str]:
    steps = [step for step in job.stage.notes if step not in (EXPANDED_BITS, REAL_UNITS)]
    return steps + ["EXIF rotation"] * (job.source.metadata.get("oriented", 1) != 1)
