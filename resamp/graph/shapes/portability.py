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
from resamp.graph.loading.resampling import early_rounding
from resamp.graph.loading.settings import convention_of
from resamp.graph.loading.tensors import type_name
from resamp.graph.shapes.inference import Sighting
from resamp.graph.shapes.torch_calls import torch_spec
from resamp.graph.shapes.values import Known, scaled_symbol

# Tried in place of a symbol, to find one at which the runtimes part.
TRIAL_LENGTHS = (1080, 1920, 720, 1280, 480, 640, 224, 256, 512, 1000, *range(2, 101))
# Tried in place of a size that is computed at run time. Ties need a common factor.
_TRIAL_SIZES = (46, 82, 94, 122) * len(TRIAL_LENGTHS)
_COMMON_RATIOS = [Fraction(k) ** power for k in range(1, 33) for power in (1, -1)]
LONGEST_COMPARED = 2**20
_SAME_POSITION = 0.01  # of a pixel; a float32 scale alone moves a position by less
_ONNXRUNTIME_RESIZES = ("float16", "float32", "int8", "int32", "uint8")
_THROUGH_FLOAT = "Cast to float32 before it, and Round, Clip and Cast back after it"


Notes = Iterator[tuple[str, str]]
Trial = tuple[ResizeSpec, list[int]]
_GATHER = "Gather with the indices written out"
_GATHER_TAPS = "GatherND each tap, and weigh them"
_GATHER_AND_WEIGH = "Gather each output's inputs, and weigh them"


def notes(sighting: Sighting, asks_torch: bool = False) -> Iterator[str]:
    """With ``asks_torch``, also where onnxruntime departs from the call that torch exported."""
    node = sighting.node
    finders = {"Clip": _clip, "GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
    if node.op not in finders:
        return
    found = list(finders[node.op](sighting, sighting.inputs[0] or Known()))
    if asks_torch:
        found += _first_found(_torch_departure, sighting, list(_trials(sighting)))
    for difference, remedy in found:
        yield f"{node.label}: {difference}. Portable: {remedy}."


def _both_ways(spec: ResizeSpec) -> tuple[ResizeSpec, ResizeSpec]:
    return (
        spec._replace(convention=Convention()),
        spec._replace(convention=convention_of("onnxruntime")),
    )


def _may_round_up(length: int, scale: Fraction) -> bool:
    """A quick test for whether float32 could carry the product across a whole number."""
    product = length * float(scale)
    return max(length, product) > 2**24 or 0 < -product % 1 < product * 1e-6


def length_difference(spec: ResizeSpec, shape: Sequence[int]) -> str | None:
    """The axes whose output length in onnxruntime is not the exact one, with the numbers."""
    if spec.sizes and spec.keep_aspect_ratio_policy == "stretch":
        return None
    axes = resized_axes(spec, len(shape))
    lengths = [shape[axis] for axis in axes]
    if spec.scales and not any(map(_may_round_up, lengths, spec.scales)):
        return None
    exact, theirs = (lengths_and_scales(way, lengths) for way in _both_ways(spec))
    differences = [
        f"axis {axis} of length {n} × {np.float32(float(scale))!s} gives {ours} by the exact "
        f"rule and {other} in onnxruntime"
        for axis, n, (ours, scale), (other, _) in zip(axes, lengths, exact, theirs, strict=True)
        if ours != other
    ]
    return "; ".join(differences) or None


def _resize(sighting: Sighting, x: Known) -> Notes:
    node, spec = sighting.node, sighting.spec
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
    yield from _resize_types(attributes["mode"], attributes["antialias"], x)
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
    after = sighting.output.shape
    if x.shape is None or after is None:
        return
    trials = list(_trials(sighting))
    if spec is None:
        if attributes["mode"] == "cubic" and len(after) not in (2, 4):
            yield from _resize_axes("cubic", False, [2] * len(after))
        yield from _first_found(_nearest_ties, sighting, trials)
        return
    scales = [axis.scale for axis in axis_maps(_both_ways(spec)[0], trials[0][1])]
    yield from _resize_axes(spec.mode, spec.antialias, scales)
    for finder in (_lengths, _skipped_axes, _nearest_ties):
        yield from _first_found(finder, sighting, trials)


def _first_found(
    finder: Callable[[Sighting, ResizeSpec, list[int]], tuple[str, str] | None],
    sighting: Sighting,
    trials: Sequence[Trial],
) -> Notes:
    if note := next(filter(None, (finder(sighting, *trial) for trial in trials)), None):
        example = "for some input lengths the results differ: " if len(trials) > 1 else ""
        yield example + note[0], note[1]


def _trials(sighting: Sighting) -> Iterator[Trial]:
    """Resizes that the node may be asked for: just one, unless a length or a size is unknown."""
    before, after = (sighting.inputs[0] or Known()).shape, sighting.output.shape
    if before is None or after is None:
        return
    if sighting.spec:
        yield from ((sighting.spec, shape) for shape in _trial_shapes(before, after))
    elif (spec := sighting.template) and spec.keep_aspect_ratio_policy == "stretch":
        axes = resized_axes(spec, len(before))
        ratios = {axis: _common_ratio(before[axis], after[axis]) for axis in axes}
        shapes = itertools.cycle(_trial_shapes(before, after))
        for size, shape in zip(_TRIAL_SIZES, shapes, strict=False):
            sizes = tuple(_trial_size(after[k], ratios[k], shape[k], size) for k in axes)
            yield spec._replace(sizes=sizes), shape


def _common_ratio(before: int | str, after: int | str) -> Fraction | None:
    """2 for h and 2*h."""
    return next((r for r in _COMMON_RATIOS if scaled_symbol(str(before), r) == after), None)


def _trial_size(after: int | str, ratio: Fraction | None, length: int, any_size: int) -> int:
    """A size such as 2*h follows the length that stands for h."""
    if isinstance(after, int):
        return after
    if ratio is not None:
        return max(math.floor(length * ratio), 1)
    return any_size if length else 0


def _trial_shapes(before: Sequence[int | str], after: Sequence[int | str]) -> Iterator[list[int]]:
    fixed = [1 if isinstance(n, str) and n == m else n for n, m in zip(before, after, strict=True)]
    free = [axis for axis, n in enumerate(fixed) if isinstance(n, str)]
    for index in range(len(TRIAL_LENGTHS) if free else 1):
        yield [
            TRIAL_LENGTHS[(index + free.index(axis)) % len(TRIAL_LENGTHS)]
            if isinstance(n, str)
            else n
            for axis, n in enumerate(fixed)
        ]


def _resize_types(mode: str, antialias: bool, x: Known) -> Notes:
    if x.dtype is None:
        return
    name = type_name(x.dtype)
    if name not in _ONNXRUNTIME_RESIZES:
        remedy = "Cast to float32 before it, and back after it"
        integer = x.dtype.kind in "iu" and mode != "nearest"
        yield f"onnxruntime has no Resize for {name}", _THROUGH_FLOAT if integer else remedy
    elif x.dtype.kind in "iu" and antialias:
        yield (
            f"onnxruntime rounds {name} to whole numbers after each axis, where it is rounded "
            "once here, so results differ by a level or more",
            _THROUGH_FLOAT,
        )
    elif x.dtype.kind in "iu" and mode == "linear":
        yield (
            f"onnxruntime truncates {name} results, where they are rounded here: 0.8 becomes 0 "
            "there and 1 here, half a level darker on average",
            _THROUGH_FLOAT,
        )
    elif x.dtype.kind in "iu" and mode == "cubic":
        yield f"onnxruntime refuses cubic on {name} without antialias", _THROUGH_FLOAT


def _resize_axes(mode: str, antialias: bool, scales: Sequence[Fraction | int]) -> Notes:
    rank = len(scales)
    scaled = [axis for axis, scale in enumerate(scales) if scale != 1]
    if mode == "nearest" or rank == 2:
        return
    planar = not {0, 1} & set(scaled)
    channels_last = rank == 4 and set(scaled) <= {1, 2}
    if mode == "linear":
        runs = rank == 3 or (rank in (4, 5) and planar) or channels_last
    else:
        runs = (rank == 4 and planar) or (channels_last and (antialias or min(scales) >= 1))
    if not runs:
        volume = mode == "cubic" and (len(scaled) > 2 or rank == 5)
        yield (
            f"onnxruntime refuses {'3-D cubic' if volume else mode} on a tensor of {rank} axes"
            + (f" with axes {scaled} scaled" if 0 < len(scaled) < rank else ""),
            "resize one or two axes at a time, as the last two of a 4-D tensor",
        )


def _lengths(sighting: Sighting, spec: ResizeSpec, shape: list[int]) -> tuple[str, str] | None:
    difference = length_difference(spec, shape)
    if difference is None:
        return None
    if spec.sizes:
        return difference, _GATHER if spec.mode == "nearest" else _GATHER_AND_WEIGH
    return (
        f"{difference} (a float32 scale is a little off the number written, and onnxruntime "
        "rounds the product)",
        "keep the scale, and Slice to the exact length; sizes would move every sample",
    )


def _skipped_axes(sighting: Sighting, spec: ResizeSpec, shape: list[int]) -> tuple[str, str] | None:
    exact, theirs = (axis_maps(way, shape) for way in _both_ways(spec))
    for axis, (ours, other) in enumerate(zip(exact, theirs, strict=True)):
        moves = ours.first != 0 or (ours.step != 1 and ours.length > 1)
        if other.untouched and moves and ours.out_length == ours.length > 1:
            if spec.mode == "nearest" and _indices(sighting, spec, ours) == [*range(ours.length)]:
                continue
            return (
                f"axis {axis} keeps its length {ours.length}, so onnxruntime copies it, where it "
                f"is resampled here in steps of {float(ours.step):.4g}",
                _GATHER if spec.mode == "nearest" else _GATHER_AND_WEIGH,
            )
    return None


def _indices(sighting: Sighting, spec: ResizeSpec, axis: specs.AxisMap) -> list[int]:
    if sighting.node.version <= 10:
        spec = spec._replace(nearest_mode=early_rounding(axis.scale))
    return list(np.clip(nearest_indices(axis, spec), 0, axis.length - 1).tolist())


def _nearest_ties(sighting: Sighting, spec: ResizeSpec, shape: list[int]) -> tuple[str, str] | None:
    if spec.mode != "nearest":
        return None
    exact, theirs = _both_ways(spec)
    maps = zip(axis_maps(exact, shape), axis_maps(theirs, shape), strict=True)
    for axis, (ours, other) in enumerate(maps):
        if other.untouched or not 0 < ours.out_length == other.out_length <= LONGEST_COMPARED:
            continue
        picks = zip(_indices(sighting, exact, ours), _indices(sighting, theirs, other), strict=True)
        if differing := [(i, a, b) for i, (a, b) in enumerate(picks) if a != b]:
            index, our_pick, their_pick = differing[0]
            return (
                f"nearest ties on axis {axis}, {ours.length} → {ours.out_length}: "
                f"{len(differing)} of {ours.out_length} indices differ; output {index} takes "
                f"input {our_pick} by the exact rule and {their_pick} in onnxruntime",
                _GATHER,
            )
    return None


def _torch_departure(
    sighting: Sighting, spec: ResizeSpec, shape: list[int]
) -> tuple[str, str] | None:
    if (trained := torch_spec(sighting.node, spec)) is None:
        return None
    served, remedy = _both_ways(spec)[1], "`resamp fix` with `like='torch'` keeps torch's values"
    maps = zip(axis_maps(trained, shape), axis_maps(served, shape), strict=True)
    for axis, (own, other) in enumerate(maps):
        step = f"axis {axis}, {own.length} → {own.out_length}"
        if own.out_length != other.out_length:
            return f"torch makes {step}, where onnxruntime makes it {other.out_length}", remedy
        if own.length < 2 or not 0 < own.out_length <= LONGEST_COMPARED:
            continue
        if own.out_length == 1 != (sighting.output.shape or ())[axis]:
            continue  # Only a trial is so short, and it would put a note on every halving.
        if spec.mode == "nearest":
            ours = nearest_indices(own, trained).astype(np.float64)
            theirs = np.array(_indices(sighting, served, other), np.float64)
        else:
            ours, theirs = (
                float(each.first) + float(each.step) * np.arange(own.out_length)
                for each in (own, other)
            )
        if (differing := np.flatnonzero(np.abs(ours - theirs) > _SAME_POSITION)).size:
            index = differing[0]
            return (
                f"on {step}, output {index} lies at input {ours[index]:.4g} in torch and at "
                f"{theirs[index]:.4g} in onnxruntime, and {len(differing)} of {len(ours)} differ",
                remedy,
            )
    for name in ("exclude_outside", *["cubic_coeff_a"] * (spec.mode == "cubic")):
        if spec.antialias and getattr(trained, name) != getattr(served, name):
            return f"torch antialiases with {name}={getattr(trained, name):g}", remedy
    return None


def _grid_sample(sighting: Sighting, x: Known) -> Notes:
    attributes = sighting.node.attributes
    spatial = None if sighting.output.shape is None else len(sighting.output.shape) - 2
    if x.dtype is not None and x.dtype.name not in ("float16", "float32", "float64"):
        yield f"onnxruntime has no GridSample for {type_name(x.dtype)}", _THROUGH_FLOAT
    if spatial not in (None, 2, 3):
        yield f"onnxruntime refuses {spatial}-D GridSample", _GATHER_TAPS
    elif attributes["mode"] == "cubic" and spatial == 3:
        yield "onnxruntime and torch refuse 3-D cubic", _GATHER_TAPS
    elif attributes["mode"] == "cubic" and attributes.get("padding_mode") == "border":
        yield (
            "cubic with border padding clamps each tap, here and in onnxruntime, but "
            "onnx.reference clamps the point: [1, 2, 4, 8] at 1.2 with align_corners gives 8.441, "
            "and 8 there",
            _GATHER_TAPS,
        )


def _clip(sighting: Sighting, x: Known) -> Notes:
    node = sighting.node
    given = [None if known is None else known.only for known in sighting.inputs[1:]]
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
