"""Notes on the nodes where runtimes are known to disagree, each with a portable way to write it.

What is said of onnxruntime holds for its CPU provider, and the tests check it there.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core import spec as specs
from resamp.core.coordinates import axis_maps, lengths_and_scales, resized_axes
from resamp.core.spec import Convention, ResizeSpec
from resamp.core.taps import nearest_indices
from resamp.graph.loading.resampling import legacy_nearest_mode
from resamp.graph.loading.settings import convention_of
from resamp.graph.loading.tensors import type_name
from resamp.graph.shapes.inference import NodeInfo
from resamp.graph.shapes.torch_calls import torch_spec
from resamp.graph.shapes.values import ValueInfo, scale_symbol

# Tried in place of a symbolic length, to find one at which the runtimes disagree.
TRIAL_LENGTHS = (1080, 1920, 720, 1280, 480, 640, 224, 256, 512, 1000, *range(2, 101))
# Tried in place of a size that is computed at run time. Ties need a common factor.
_TRIAL_SIZES = (46, 82, 94, 122) * len(TRIAL_LENGTHS)
# The scales that are recognised in a symbolic size, such as 2*h or h//4.
_COMMON_RATIOS = [Fraction(k) ** power for k in range(1, 33) for power in (1, -1)]
# The longest output axis whose sample positions are compared one by one.
MAX_COMPARED_LENGTH = 2**20
# Positions that differ by no more than this many pixels count as the same. A float32 scale alone
# moves a position by less.
_POSITION_TOLERANCE = 0.01
# float32 holds every whole number up to this one.
_MAX_EXACT_FLOAT32 = 2**24
# A generous bound on the relative error of a product in float32.
_FLOAT32_PRODUCT_ERROR = 1e-6
_ONNXRUNTIME_RESIZE_DTYPES = ("float16", "float32", "int8", "int32", "uint8")
_REMEDY_CAST = "Cast to float32 before it, and Round, Clip and Cast back after it"


# Each note is a difference between runtimes, and the portable way to avoid it.
Notes = Iterator[tuple[str, str]]
# A resize and an input shape on which to compare the runtimes.
Trial = tuple[ResizeSpec, list[int]]
_REMEDY_GATHER = "Gather with the indices written out"
_REMEDY_GATHER_TAPS = "GatherND each tap, and weigh them"
_REMEDY_GATHER_AND_WEIGH = "Gather each output's inputs, and weigh them"


def find_notes(node_info: NodeInfo, compares_torch: bool = False) -> Iterator[str]:
    """Yield a message for each way in which runtimes disagree on this node.

    With ``compares_torch``, also say where onnxruntime departs from the call that torch exported.
    """
    node = node_info.node
    finders = {
        "Clip": _clip_notes,
        "GridSample": _grid_sample_notes,
        "Resize": _resize_notes,
        "Upsample": _resize_notes,
    }
    if node.op not in finders:
        return
    found = list(finders[node.op](node_info, node_info.inputs[0] or ValueInfo()))
    if compares_torch:
        found += _first_note(_torch_note, node_info, list(_generate_trials(node_info)))
    for difference, remedy in found:
        yield f"{node.label}: {difference}. Portable: {remedy}."


def _exact_and_runtime_specs(spec: ResizeSpec) -> tuple[ResizeSpec, ResizeSpec]:
    """Return the spec under ONNX's exact convention, and under onnxruntime's."""
    return (
        spec._replace(convention=Convention()),
        spec._replace(convention=convention_of("onnxruntime")),
    )


def _may_round_up(length: int, scale: Fraction) -> bool:
    """Test quickly whether float32 could carry length × scale across a whole number."""
    product = length * float(scale)
    return (
        max(length, product) > _MAX_EXACT_FLOAT32
        or 0 < -product % 1 < product * _FLOAT32_PRODUCT_ERROR
    )


def length_difference(spec: ResizeSpec, shape: Sequence[int]) -> str | None:
    """Describe the axes whose output length in onnxruntime is not the exact one, if any."""
    if spec.sizes and spec.keep_aspect_ratio_policy == "stretch":
        return None
    axes = resized_axes(spec, len(shape))
    lengths = [shape[axis] for axis in axes]
    if spec.scales and not any(map(_may_round_up, lengths, spec.scales)):
        return None
    exact, theirs = (
        lengths_and_scales(variant, lengths) for variant in _exact_and_runtime_specs(spec)
    )
    differences = [
        f"axis {axis} of length {n} × {np.float32(float(scale))!s} gives {ours} by the exact "
        f"rule and {other} in onnxruntime"
        for axis, n, (ours, scale), (other, _) in zip(axes, lengths, exact, theirs, strict=True)
        if ours != other
    ]
    return "; ".join(differences) or None


def _resize_notes(node_info: NodeInfo, x: ValueInfo) -> Notes:
    node, spec = node_info.node, node_info.spec
    attributes = node.attributes
    if node.op == "Resize" and node.version == 10:
        yield (
            "at opset 10 coordinates are asymmetric, and nearest rounds up when shrinking and "
            "down otherwise. onnxruntime agrees, onnx.reference refuses the node, and onnx's "
            "version converter always rounds down: [1, 2, 3, 4] × 0.6 gives [1, 3] before it and "
            "[1, 2] after",
            'export at opset 11 or later with coordinate_transformation_mode="asymmetric" and an '
            "explicit nearest_mode",
        )
    yield from _resize_dtype_notes(attributes["mode"], attributes["antialias"], x)
    if (
        attributes["exclude_outside"]
        and attributes["mode"] != "cubic"
        and not attributes["antialias"]
    ):
        yield (
            "onnxruntime refuses exclude_outside without cubic or antialias",
            "leave it out, which changes nothing here",
        )
    if attributes["keep_aspect_ratio_policy"] != "stretch" and min(attributes["axes"] or [0]) < 0:
        yield (
            f"onnxruntime does not resize the negative axes in {list(attributes['axes'])} under a "
            "keep_aspect_ratio_policy",
            "count the axes from 0",
        )
    out_shape = node_info.output.shape
    if x.shape is None or out_shape is None:
        return
    trials = list(_generate_trials(node_info))
    if spec is None:
        if attributes["mode"] == "cubic" and len(out_shape) not in (2, 4):
            yield from _resize_axes_notes("cubic", False, [2] * len(out_shape))
        yield from _first_note(_nearest_tie_note, node_info, trials)
        return
    scales = [axis.scale for axis in axis_maps(_exact_and_runtime_specs(spec)[0], trials[0][1])]
    yield from _resize_axes_notes(spec.mode, spec.antialias, scales)
    for finder in (_length_note, _copied_axis_note, _nearest_tie_note):
        yield from _first_note(finder, node_info, trials)


def _first_note(
    finder: Callable[[NodeInfo, ResizeSpec, list[int]], tuple[str, str] | None],
    node_info: NodeInfo,
    trials: Sequence[Trial],
) -> Notes:
    """Yield the note from the first trial on which ``finder`` finds a difference, if any."""
    if note := next(filter(None, (finder(node_info, *trial) for trial in trials)), None):
        example = "for some input lengths the results differ: " if len(trials) > 1 else ""
        yield example + note[0], note[1]


def _generate_trials(node_info: NodeInfo) -> Iterator[Trial]:
    """Yield resizes that the node may be asked for: one, unless a length or size is unknown."""
    in_shape, out_shape = (node_info.inputs[0] or ValueInfo()).shape, node_info.output.shape
    if in_shape is None or out_shape is None:
        return
    if node_info.spec:
        yield from ((node_info.spec, shape) for shape in _trial_shapes(in_shape, out_shape))
    elif (spec := node_info.spec_template) and spec.keep_aspect_ratio_policy == "stretch":
        axes = resized_axes(spec, len(in_shape))
        ratios = {axis: _common_ratio(in_shape[axis], out_shape[axis]) for axis in axes}
        shapes = itertools.cycle(_trial_shapes(in_shape, out_shape))
        for size, shape in zip(_TRIAL_SIZES, shapes, strict=False):
            sizes = tuple(_trial_size(out_shape[k], ratios[k], shape[k], size) for k in axes)
            yield spec._replace(sizes=sizes), shape


def _common_ratio(in_length: int | str, out_length: int | str) -> Fraction | None:
    """Recognise the scale between two symbolic lengths, such as 2 for "h" and "2*h"."""
    return next((r for r in _COMMON_RATIOS if scale_symbol(str(in_length), r) == out_length), None)


def _trial_size(
    out_length: int | str, ratio: Fraction | None, length: int, fallback_size: int
) -> int:
    """Choose a trial's output size. One such as 2*h follows the length that stands for h."""
    if isinstance(out_length, int):
        return out_length
    if ratio is not None:
        return max(math.floor(length * ratio), 1)
    return fallback_size if length else 0


def _trial_shapes(
    in_shape: Sequence[int | str], out_shape: Sequence[int | str]
) -> Iterator[list[int]]:
    """Yield input shapes with trial lengths for the symbols, and 1 for one that is unchanged."""
    fixed = [
        1 if isinstance(n, str) and n == m else n for n, m in zip(in_shape, out_shape, strict=True)
    ]
    symbolic_axes = [axis for axis, n in enumerate(fixed) if isinstance(n, str)]
    for index in range(len(TRIAL_LENGTHS) if symbolic_axes else 1):
        yield [
            TRIAL_LENGTHS[(index + symbolic_axes.index(axis)) % len(TRIAL_LENGTHS)]
            if isinstance(n, str)
            else n
            for axis, n in enumerate(fixed)
        ]


def _resize_dtype_notes(mode: str, antialias: bool, x: ValueInfo) -> Notes:
    """Yield a note if onnxruntime refuses to resize this dtype, or rounds it differently."""
    if x.dtype is None:
        return
    name = type_name(x.dtype)
    if name not in _ONNXRUNTIME_RESIZE_DTYPES:
        remedy = "Cast to float32 before it, and back after it"
        blends_integers = x.dtype.kind in "iu" and mode != "nearest"
        yield f"onnxruntime has no Resize for {name}", _REMEDY_CAST if blends_integers else remedy
    elif x.dtype.kind in "iu" and antialias:
        yield (
            f"onnxruntime rounds {name} to whole numbers after each axis, where it is rounded "
            "once here, so results differ by a level or more",
            _REMEDY_CAST,
        )
    elif x.dtype.kind in "iu" and mode == "linear":
        yield (
            f"onnxruntime truncates {name} results, where they are rounded here: 0.8 becomes 0 "
            "there and 1 here, half a level darker on average",
            _REMEDY_CAST,
        )
    elif x.dtype.kind in "iu" and mode == "cubic":
        yield f"onnxruntime refuses cubic on {name} without antialias", _REMEDY_CAST


def _resize_axes_notes(mode: str, antialias: bool, scales: Sequence[Fraction | int]) -> Notes:
    """Yield a note if onnxruntime refuses this mode on this rank and these scaled axes."""
    rank = len(scales)
    scaled = [axis for axis, scale in enumerate(scales) if scale != 1]
    if mode == "nearest" or rank == 2:
        return
    planar = not {0, 1} & set(scaled)
    channels_last = rank == 4 and set(scaled) <= {1, 2}
    if mode == "linear":
        is_supported = rank == 3 or (rank in (4, 5) and planar) or channels_last
    else:
        is_supported = (rank == 4 and planar) or (channels_last and (antialias or min(scales) >= 1))
    if not is_supported:
        volume = mode == "cubic" and (len(scaled) > 2 or rank == 5)
        yield (
            f"onnxruntime refuses {'3-D cubic' if volume else mode} on a tensor of {rank} axes"
            + (f" with axes {scaled} scaled" if 0 < len(scaled) < rank else ""),
            "resize one or two axes at a time, as the last two of a 4-D tensor",
        )


def _length_note(node_info: NodeInfo, spec: ResizeSpec, shape: list[int]) -> tuple[str, str] | None:
    """Return a note if onnxruntime gives an axis another output length."""
    difference = length_difference(spec, shape)
    if difference is None:
        return None
    if spec.sizes:
        return difference, _REMEDY_GATHER if spec.mode == "nearest" else _REMEDY_GATHER_AND_WEIGH
    return (
        f"{difference} (a float32 scale is a little off the number written, and onnxruntime "
        "rounds the product)",
        "keep the scale, and Slice to the exact length; sizes would move every sample",
    )


def _copied_axis_note(
    node_info: NodeInfo, spec: ResizeSpec, shape: list[int]
) -> tuple[str, str] | None:
    """Return a note if an axis keeps its length, so that onnxruntime wrongly copies it."""
    exact, theirs = (axis_maps(variant, shape) for variant in _exact_and_runtime_specs(spec))
    for axis, (ours, other) in enumerate(zip(exact, theirs, strict=True)):
        is_resampled = ours.first != 0 or (ours.step != 1 and ours.length > 1)
        if other.untouched and is_resampled and ours.out_length == ours.length > 1:
            if spec.mode == "nearest" and _clamped_nearest_indices(node_info, spec, ours) == [
                *range(ours.length)
            ]:
                continue
            return (
                f"axis {axis} keeps its length {ours.length}, so onnxruntime copies it, where it "
                f"is resampled here in steps of {float(ours.step):.4g}",
                _REMEDY_GATHER if spec.mode == "nearest" else _REMEDY_GATHER_AND_WEIGH,
            )
    return None


def _clamped_nearest_indices(
    node_info: NodeInfo, spec: ResizeSpec, axis: specs.AxisMap
) -> list[int]:
    """Return the input index of each output on an axis, rounded as the node's opset says."""
    if node_info.node.version <= 10:
        spec = spec._replace(nearest_mode=legacy_nearest_mode(axis.scale))
    return list(np.clip(nearest_indices(axis, spec), 0, axis.length - 1).tolist())


def _nearest_tie_note(
    node_info: NodeInfo, spec: ResizeSpec, shape: list[int]
) -> tuple[str, str] | None:
    """Return a note if onnxruntime's nearest picks other indices than the exact rule does."""
    if spec.mode != "nearest":
        return None
    exact, theirs = _exact_and_runtime_specs(spec)
    maps = zip(axis_maps(exact, shape), axis_maps(theirs, shape), strict=True)
    for axis, (ours, other) in enumerate(maps):
        if other.untouched or not 0 < ours.out_length == other.out_length <= MAX_COMPARED_LENGTH:
            continue
        picks = zip(
            _clamped_nearest_indices(node_info, exact, ours),
            _clamped_nearest_indices(node_info, theirs, other),
            strict=True,
        )
        if differing := [(i, a, b) for i, (a, b) in enumerate(picks) if a != b]:
            index, our_pick, their_pick = differing[0]
            return (
                f"nearest ties on axis {axis}, {ours.length} → {ours.out_length}: "
                f"{len(differing)} of {ours.out_length} indices differ; output {index} takes "
                f"input {our_pick} by the exact rule and {their_pick} in onnxruntime",
                _REMEDY_GATHER,
            )
    return None


def _torch_note(node_info: NodeInfo, spec: ResizeSpec, shape: list[int]) -> tuple[str, str] | None:
    """Return a note if onnxruntime differs from the torch call that the node came from.

    Output lengths are compared first, then sample positions, and then the antialiasing filter.
    """
    if (in_torch := torch_spec(node_info.node, spec)) is None:
        return None
    in_runtime, remedy = (
        _exact_and_runtime_specs(spec)[1],
        "`resamp fix` with `like='torch'` keeps torch's values",
    )
    maps = zip(axis_maps(in_torch, shape), axis_maps(in_runtime, shape), strict=True)
    for axis, (torch_map, runtime_map) in enumerate(maps):
        change = f"axis {axis}, {torch_map.length} → {torch_map.out_length}"
        if torch_map.out_length != runtime_map.out_length:
            return (
                f"torch makes {change}, where onnxruntime makes it {runtime_map.out_length}",
                remedy,
            )
        if torch_map.length < 2 or not 0 < torch_map.out_length <= MAX_COMPARED_LENGTH:
            continue
        if torch_map.out_length == 1 and (node_info.output.shape or ())[axis] != 1:
            continue  # Only a trial is so short, and it would put a note on every halving.
        if spec.mode == "nearest":
            torch_positions = nearest_indices(torch_map, in_torch).astype(np.float64)
            runtime_positions = np.array(
                _clamped_nearest_indices(node_info, in_runtime, runtime_map), np.float64
            )
        else:
            torch_positions, runtime_positions = (
                float(each.first) + float(each.step) * np.arange(torch_map.out_length)
                for each in (torch_map, runtime_map)
            )
        if (
            differing := np.flatnonzero(
                np.abs(torch_positions - runtime_positions) > _POSITION_TOLERANCE
            )
        ).size:
            index = differing[0]
            return (
                f"on {change}, output {index} lies at input {torch_positions[index]:.4g} in torch "
                f"and at {runtime_positions[index]:.4g} in onnxruntime, and {len(differing)} of "
                f"{len(torch_positions)} differ",
                remedy,
            )
    names = ["exclude_outside", "cubic_coeff_a"] if spec.mode == "cubic" else ["exclude_outside"]
    for name in names:
        if spec.antialias and getattr(in_torch, name) != getattr(in_runtime, name):
            return f"torch antialiases with {name}={getattr(in_torch, name):g}", remedy
    return None


def _grid_sample_notes(node_info: NodeInfo, x: ValueInfo) -> Notes:
    attributes = node_info.node.attributes
    spatial = None if node_info.output.shape is None else len(node_info.output.shape) - 2
    if x.dtype is not None and x.dtype.name not in ("float16", "float32", "float64"):
        yield f"onnxruntime has no GridSample for {type_name(x.dtype)}", _REMEDY_CAST
    if spatial not in (None, 2, 3):
        yield f"onnxruntime refuses {spatial}-D GridSample", _REMEDY_GATHER_TAPS
    elif attributes["mode"] == "cubic" and spatial == 3:
        yield "onnxruntime and torch refuse 3-D cubic", _REMEDY_GATHER_TAPS
    elif attributes["mode"] == "cubic" and attributes.get("padding_mode") == "border":
        yield (
            "cubic with border padding clamps each tap, here and in onnxruntime, but "
            "onnx.reference clamps the point: [1, 2, 4, 8] at 1.2 with align_corners gives 8.441, "
            "and 8 there",
            _REMEDY_GATHER_TAPS,
        )


def _clip_notes(node_info: NodeInfo, x: ValueInfo) -> Notes:
    node = node_info.node
    given = [None if known is None else known.scalar for known in node_info.inputs[1:]]
    bounds: dict[str, Any] = node.attributes | dict(zip(("min", "max"), given, strict=False))
    for name in ("min", "max"):
        if isinstance(bounds.get(name), float) and math.isnan(bounds[name]):
            runtime = "refuses the model" if node.version < 11 else "agrees"
            yield (
                f"{name} is NaN, which leaves that side unbounded here; onnxruntime {runtime}, "
                "and onnx.reference makes every value NaN",
                f"leave {name} out",
            )
    if node.version < 11 and bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        yield (
            f"min {bounds['min']:g} is above max {bounds['max']:g}, which gives max here; "
            "onnxruntime refuses the model at this opset",
            "export at opset 11 or later",
        )
    if x.dtype is not None and x.dtype.name in ("int16", "uint16"):
        yield f"onnxruntime has no Clip for {x.dtype}", "Cast to int32 before it, and back after it"
