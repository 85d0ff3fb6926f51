"""Export an image's steps as one ONNX model: a small model for each step, joined in order."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.compose

from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS
from resamp.graph.export.clip import trace_clip
from resamp.graph.export.resize import ResizeExport, with_open_side
from resamp.graph.export.sample import trace_sample
from resamp.graph.export.steps import TRACERS
from resamp.graph.export.tensors import StepTrace, convert_value, symbolic_lengths
from resamp.graph.export.values import GraphBuilder, GraphValue
from resamp.pipeline.planning import AppliedStage
from resamp.pipeline.step import PixelStep, Stage
from resamp.presets.resolve import preset
from resamp.presets.rules import FitRule, Numbers
from resamp.steps.argmax import Argmax
from resamp.steps.cast import Cast
from resamp.steps.clip import PERCENTILES_NOTE, Clip
from resamp.steps.colour import Colour, TakeCodes, ToDisplayValues
from resamp.steps.crop import FOREGROUND_NOTE, Crop, CropToBlocks
from resamp.steps.extent import Extent
from resamp.steps.filtering import PALETTE_CODES_NOTE
from resamp.steps.layout import ToLayout
from resamp.steps.normalise import Normalise
from resamp.steps.orient import Flip, Orient
from resamp.steps.resize import Resize
from resamp.steps.sample import SampleAtPoints
from resamp.steps.value_stages import EXPAND_BITS_NOTE, REAL_UNITS_NOTE

# The oldest opsets that have every attribute written here, without a warp and with one.
OPSET, SAMPLING_OPSET = 19, 20
# A stage's notes name what it does beyond its own operation. These are either exported too, or only
# say what the model's input must be. Any other note is refused.
_ALLOWED_NOTES = (
    EXPAND_BITS_NOTE,
    REAL_UNITS_NOTE,
    PALETTE_CODES_NOTE,
    PERCENTILES_NOTE,
    FOREGROUND_NOTE,
)
# How to do without what cannot be exported, by a word of its note.
_REMEDIES = {
    "premultiplication": "take alpha as plain data with `like='onnx'`",
    "light": "drop `linear_light`",
    "label": "use `mode='nearest'`",
    "no-data": "add `nodata='none'`",
    "draft": "drop `draft`",
    "clamping": "drop `like`",
}
# The steps that are exported, and what the name of the model's graph calls each.
STEP_NAMES = {
    Resize: "resize",
    Cast: "resize",
    Clip: "clip",
    SampleAtPoints: "gridsample",
    Orient: "orienting",
    Flip: "flipping",
    Argmax: "argmax",
    Crop: "cropping",
    CropToBlocks: "cropping",
    Colour: "colouring",
    Extent: "extending",
    Normalise: "normalising",
    ToLayout: "arranging",
}


def export_model(stages: Sequence[AppliedStage], any_size: bool = False) -> onnx.ModelProto:
    """Build a model from the first stage's source array to the last stage's result.

    It gives the same values as the stages. A warning names any steps that the model's caller must
    take first. With ``any_size``, a model that would take only the source's height and width is
    refused.
    """
    for each in stages:
        _check_exportable(each)
    # The other stages change only the geometry, the names of the axes or the form of the input.
    exported = [each for each in stages if type(each.stage.step) in STEP_NAMES]
    for before, applied in itertools.pairwise(exported):
        is_cropped = isinstance(before.stage.step, Resize) and before.stage.details.spec.crops
        if is_cropped and isinstance(applied.stage.step, Argmax) and applied.stage.step.no_class:
            raise ResampError("a model has no label for what `roi` leaves outside: drop `fill`")
    if not exported:
        raise ResampError("a plain copy has no steps to put in a model: drop `emit_onnx`")
    if any(PALETTE_CODES_NOTE in applied.stage.notes for applied in exported[:-1]):
        raise ResampError(
            "a model cannot take a palette's codes midway: add `color='index'` or `color='rgb'`"
        )
    has_warp = any(isinstance(each.stage.step, SampleAtPoints) for each in exported)
    opset = SAMPLING_OPSET if has_warp else OPSET
    model, *others = (_export_stage(applied, opset) for applied in exported)
    for number, other in enumerate(others, 1):
        model = _append_model(model, other, f"step{number}_", exported[0].source.shape)
    sides = model.graph.input[0].type.tensor_type.shape.dim
    resizes = [each.stage.details for each in exported if isinstance(each.stage.step, Resize)]
    if not all(each.targets.suits_any_shape for each in resizes):
        # The resize was worked out for this shape alone, as was any crop for a bin.
        for side, length in zip(sides, exported[0].source.shape, strict=True):
            side.dim_value = length
    if any_size and not all(side.dim_param for side in sides[:2]):
        raise ResampError(
            "no one model takes these steps at every size: give `size` or `scale`, "
            "or write a model for one size with Image.to_onnx"
        )
    model.graph.name = ", ".join(map(_step_name, exported))
    axes = exported[0].source.axes
    model.doc_string = f"resamp {model.graph.name}; the axes are {axes}."
    # Tells `resamp run` to feed a file's array as it is stored.
    onnx.helper.set_model_props(model, {"resamp.stored_axes": axes})
    if missing := dict.fromkeys(step for applied in exported for step in _missing_steps(applied)):
        note = f"these steps of the command are not in the ONNX model: {'; '.join(missing)}"
        model.doc_string += f" Note that {note}."
        warn(note)
    onnx.checker.check_model(model, full_check=True)
    return model


def _export_stage(applied: AppliedStage, opset: int) -> onnx.ModelProto:
    """Build the model of a single stage, whose output has the stage's result dtype."""
    dtype, stage = applied.source.dtype, applied.stage
    if not is_number(dtype) and dtype.kind != "b":
        raise ResampError(
            f"`emit_onnx` cannot write a model for {dtype}: convert it to a real type"
        )
    if (mode := _mode(stage)) and FILTERS[mode].onnx is None:
        raise ResampError(f"ONNX has no `mode={mode!r}`: use linear or cubic")
    graph = GraphBuilder(dtype)
    x: Numbers = graph.input
    if EXPAND_BITS_NOTE in stage.notes:
        x = (x.astype(np.float32) * 255).astype(np.uint8)
    y, *shapes = _trace_stage(x, applied)
    return graph.build_model(
        convert_value(y, applied.result.dtype), _step_name(applied), opset, *shapes
    )


def _step_name(applied: AppliedStage) -> str:
    return STEP_NAMES[type(applied.stage.step)]


def _mode(stage: Stage) -> str | None:
    """Return the stage's interpolation mode, or None if it has none."""
    return stage.step.mode_of(stage) if isinstance(stage.step, PixelStep) else None


def _append_model(
    model: onnx.ModelProto, second: onnx.ModelProto, prefix: str, shape: Sequence[int]
) -> onnx.ModelProto:
    """Extend ``model`` in place, so that its output feeds ``second``, and return it.

    The names in ``second`` get ``prefix``. ``shape`` is that of the array that was exported, and
    gives the input's lengths where these have to become fixed.
    """
    first_input, first_output = (
        v[0].type.tensor_type.shape.dim for v in (model.graph.input, model.graph.output)
    )
    second_input, second_output = (
        v[0].type.tensor_type.shape.dim for v in (second.graph.input, second.graph.output)
    )
    # Where the second needs fixed lengths, the first must accept only the inputs that give them.
    pairs = list(zip(first_output, second_input, strict=True))
    needed = {own.dim_param for own, wanted in pairs if not wanted.dim_param} - {""}
    are_input_symbols = needed <= {axis.dim_param for axis in first_input}
    for axis, length in zip(first_input, shape, strict=True):
        if axis.dim_param in needed or not are_input_symbols:
            axis.dim_value = length
    passed_on = {wanted.dim_param: own for own, wanted in pairs if wanted.dim_param}
    for axis in second_output:
        if axis.dim_param in passed_on:
            axis.CopyFrom(passed_on[axis.dim_param])
        elif axis.dim_param:
            axis.dim_param = prefix + axis.dim_param
    model.graph.node[-1].output[0] = f"{prefix}input"
    second = onnx.compose.add_prefix(second, prefix)
    second.graph.node[-1].output[0] = second.graph.output[0].name = "output"
    model.graph.node.extend(second.graph.node)
    model.graph.initializer.extend(second.graph.initializer)
    model.graph.output[0].CopyFrom(second.graph.output[0])
    return model


def _trace_stage(x: GraphValue, applied: AppliedStage) -> StepTrace:
    """Add the nodes for one stage to x's graph."""
    step = applied.stage.step
    if isinstance(step, Clip):
        return trace_clip(x, applied)
    if isinstance(step, SampleAtPoints):
        return _trace_scaled_sample(x, applied, step)
    if isinstance(step, Resize):
        traced = _trace_resize(x, applied, step)
    elif isinstance(step, Cast):
        _, names = symbolic_lengths(x.graph, applied.source.shape, applied.source.axes)
        traced = StepTrace(x, names, names)
    else:
        return TRACERS[type(step)](x, applied, step)
    if REAL_UNITS_NOTE not in applied.stage.notes:
        return traced
    slope, intercept = applied.source.scaling
    return traced._replace(output=traced.output.astype(np.float64) * slope + intercept)


def _trace_scaled_sample(x: GraphValue, applied: AppliedStage, step: SampleAtPoints) -> StepTrace:
    """Trace a warp, allowing for the source's slope and intercept."""
    slope, intercept = applied.source.scaling
    # GridSample can pad only with 0, so the values are first made such that 0 means a real zero.
    if REAL_UNITS_NOTE in applied.stage.notes:
        return trace_sample(x.astype(np.float64) * slope + intercept, applied, step)
    if not intercept or step.spec.padding_mode != "zeros":
        return trace_sample(x, applied, step)
    zero = -intercept / slope
    traced = trace_sample(x.astype(np.float64) - zero, applied, step)
    return traced._replace(output=traced.output + zero)


def _trace_resize(x: GraphValue, applied: AppliedStage, step: Resize) -> StepTrace:
    """Trace a resize of the stored values, before any slope and intercept are applied."""
    source, spec, targets = (
        applied.source,
        applied.stage.details.spec,
        applied.stage.details.targets,
    )
    if spec.axis_modes:
        raise ResampError("an ONNX model takes one `mode` for all axes: resize in two steps")
    fill = step.conversion.fill
    if spec.crops and not isinstance(fill, int | float | None):
        raise ResampError("an ONNX model fills what `roi` leaves outside with one value: give one")
    slope, intercept = source.scaling
    spec = spec._replace(extrapolation_value=(spec.extrapolation_value - intercept) / slope)
    out_dtype = (
        np.dtype(np.float32) if REAL_UNITS_NOTE in applied.stage.notes else applied.result.dtype
    )
    allows_any_size = targets.suits_any_shape and not targets.open_side
    if targets.open_side and len(spec.sizes or ()) == 2:
        interpolation = step.interpolation
        rule = FitRule(
            preset(interpolation.like).open_side, False, shrinks_only=interpolation.shrinks_only
        )
        spec = with_open_side(spec.for_type(x.dtype), targets.open_side[0], rule)
        allows_any_size = True
    return ResizeExport(x, source.shape, source.axes, spec, out_dtype, allows_any_size).trace()


def _check_exportable(applied: AppliedStage) -> None:
    """Refuse a stage that does something to the values which a model cannot reproduce."""
    if isinstance(applied.stage.step, ToDisplayValues | TakeCodes):
        raise ResampError(
            "a model has no `color` for a palette's codes or for white-is-zero: convert the "
            "picture first"
        )
    steps = list(applied.stage.notes)
    if _mode(applied.stage) == "label":
        steps.append("label mode")
    for step in steps:
        if step not in _ALLOWED_NOTES:
            remedy = next((text for word, text in _REMEDIES.items() if word in step), "")
            raise ResampError(
                f"an ONNX model would lack a step of this job ({step}), and give other values: "
                + (f"{remedy}, or write no model" if remedy else "write no model")
            )


def _missing_steps(applied: AppliedStage) -> list[str]:
    """Return what the stage does that the model does not, and that its caller must do."""
    steps = [
        step for step in applied.stage.notes if step not in (EXPAND_BITS_NOTE, REAL_UNITS_NOTE)
    ]
    if applied.source.metadata.get("oriented", 1) != 1:
        steps.append("EXIF rotation")
    return steps
