"""The model for an image's steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.compose

from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError, warn
from resamp.graph.export.clip import trace_clipping
from resamp.graph.export.resize import ResizeExport, with_open_side
from resamp.graph.export.sample import trace_sampling
from resamp.graph.export.steps import TRACES
from resamp.graph.export.tensors import Traced, converted
from resamp.graph.export.values import Graph, Value
from resamp.presets.resolve import preset
from resamp.steps.clip import FOUND_PERCENTILES
from resamp.steps.codes import KEPT_CODES
from resamp.steps.encodings import Bilevel, RealUnits
from resamp.steps.job import Clipping, ClippingChannels, Job, Resizing, Sampling

# The oldest that have every attribute written here.
OPSET, SAMPLING_OPSET = 19, 20
# The steps that are in a model, or that only say what its input is.
_HARMLESS_STEPS = (Bilevel.name, RealUnits.name, KEPT_CODES, FOUND_PERCENTILES)
# By a word of a step's name: how to do without that step.
_WAYS_OUT = {
    "premultiplication": "take alpha as plain data with `like='onnx'`",
    "light": "drop `linear_light`",
    "label": "use `mode='nearest'`",
    "no-data": "add `nodata='none'`",
    "draft": "drop `draft`",
    "clamping": "drop `like`",
}
NAMES = {Resizing: "resize", Clipping: "clip", Sampling: "gridsample"}


def model_of(jobs: Sequence[Job], any_size: bool = False) -> onnx.ModelProto:
    """From the first job's source array to the last one's result. It gives the jobs' values.

    A warning names the steps that its caller must take first.
    With ``any_size``, a model that would take only the source's height and width is refused.
    """
    jobs = [part for job in jobs for part in job.parts]
    if not jobs:
        raise ResampError("a plain copy has no steps to put in a model: drop `emit_onnx`")
    if any(KEPT_CODES in job.extra_steps for job in jobs[:-1]):
        raise ResampError(
            "a model cannot take a palette's codes midway: add `color='index'` or `color='rgb'`"
        )
    for job in jobs:
        _refuse_other_values(job)
    opset = SAMPLING_OPSET if any(isinstance(job.operation, Sampling) for job in jobs) else OPSET
    model, *others = (_one_job(job, opset) for job in jobs)
    for number, other in enumerate(others, 1):
        model = _joined(model, other, f"step{number}_", jobs[0].source.shape)
    sides = model.graph.input[0].type.tensor_type.shape.dim
    resizes = [job.operation for job in jobs if isinstance(job.operation, Resizing)]
    if any(not each.adapts and each.aspect_axis is None for each in resizes):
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


def _one_job(job: Job, opset: int) -> onnx.ModelProto:
    dtype, operation = job.source.dtype, job.operation
    if not is_number(dtype) and dtype.kind != "b":
        raise ResampError(
            f"`emit_onnx` cannot write a model for {dtype}: convert it to a real type"
        )
    if isinstance(operation, Resizing | Sampling) and operation.spec.filter.onnx is None:
        raise ResampError(f"ONNX has no `mode={operation.spec.mode!r}`: use linear or cubic")
    if isinstance(operation, ClippingChannels):
        raise ResampError("an ONNX Clip has one pair of bounds: drop `per_channel` or `emit_onnx`")
    if isinstance(operation, Resizing) and operation.spec.axis_modes:
        raise ResampError("an ONNX model takes one `mode` for all axes: resize in two steps")
    graph = Graph(dtype)
    x: Any = graph.input
    if Bilevel.name in job.extra_steps:
        x = (x.astype(np.float32) * 255).astype(np.uint8)
    y, *shapes = _trace(x, job)
    return graph.model(converted(y, job.result.dtype), _name(job), opset, *shapes)


def _name(job: Job) -> str:
    kind = type(job.operation)
    return NAMES.get(kind, kind.__name__.lower())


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


def _trace(x: Value, job: Job) -> Traced:
    operation, source = job.operation, job.source
    if type(operation) in TRACES:
        return TRACES[type(operation)](x, job, operation)
    if isinstance(operation, Clipping):
        return trace_clipping(x, job, operation)
    slope, intercept = source.scaling
    is_decoded = RealUnits.name in job.extra_steps
    if isinstance(operation, Sampling):
        if is_decoded:  # first, since GridSample's only fill is a zero, which is a real zero
            return trace_sampling(x.astype(np.float64) * slope + intercept, job, operation)
        if not intercept or operation.spec.padding_mode != "zeros":
            return trace_sampling(x, job, operation)
        zero = -intercept / slope
        traced = trace_sampling(x.astype(np.float64) - zero, job, operation)
        return traced._replace(output=traced.output + zero)
    assert isinstance(operation, Resizing)
    fill = (operation.spec.extrapolation_value - intercept) / slope
    spec = replace(operation.spec, extrapolation_value=fill)
    out_dtype = np.dtype(np.float32) if is_decoded else job.result.dtype
    adapts = operation.adapts
    if operation.aspect_axis is not None and len(spec.sizes or ()) == 2:
        rule = preset(operation.like).open_side
        spec, adapts = with_open_side(spec.for_type(x.dtype), operation.aspect_axis, rule), True
    export = ResizeExport(x, source.shape, source.axes, spec, out_dtype, adapts)
    traced = export.trace()
    if is_decoded:
        return traced._replace(output=traced.output.astype(np.float64) * slope + intercept)
    return traced


def _refuse_other_values(job: Job) -> None:
    steps = [*job.extra_steps, *["label mode"] * (job.mode == "label")]
    for step in steps:
        if step not in _HARMLESS_STEPS:
            way_out = next((way for word, way in _WAYS_OUT.items() if word in step), "")
            raise ResampError(
                f"an ONNX model would lack a step of this job ({step}), and give other values: "
                + f"{way_out}, or " * bool(way_out)
                + "write no model"
            )


def _missing_steps(job: Job) -> list[str]:
    steps = [step for step in job.extra_steps if step not in (Bilevel.name, RealUnits.name)]
    return steps + ["EXIF rotation"] * (job.source.metadata.get("oriented", 1) != 1)
