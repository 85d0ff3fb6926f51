"""Read the attributes and inputs of the operators that run on our kernels, at every opset.

Execution and shape inference both read their nodes through this module.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from resamp.core import spec as specs
from resamp.core.arguments import check_flag
from resamp.core.choices import ASPECT_POLICIES, COORDINATE_MODES, NEAREST_MODES, PADDING_MODES
from resamp.core.errors import ResampError
from resamp.core.filters import ONNX_MODES
from resamp.core.spec import AxisMap, Convention, ResizeSpec
from resamp.graph.loading.structure import SAMPLING_LAYER_OPS, Node

T = TypeVar("T")

FLOAT32_MAX = float(np.finfo(np.float32).max)
# GridSample's modes before opset 20, and their names since.
_RENAMED_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _allowed_values(node: Node) -> dict[str, Sequence[str]]:
    """Return the values that each string attribute may have at the node's opset."""
    if node.op == "GridSample":
        modes = ("bilinear", "bicubic") if node.version < 20 else ("linear", "cubic")
        return {"mode": (*modes, "nearest"), "padding_mode": PADDING_MODES}
    if node.op == "RoiAlign":
        coordinates = ("half_pixel", "output_half_pixel")
        return {"mode": ("avg", "max"), "coordinate_transformation_mode": coordinates}
    if is_legacy_resize(node):
        return {"mode": ("nearest", "linear")}
    exists_at_opset = {
        "tf_half_pixel_for_nn": node.version == 11,
        "half_pixel_symmetric": node.version >= 19,
    }
    return {
        "mode": ONNX_MODES,
        "coordinate_transformation_mode": [
            mode for mode in COORDINATE_MODES if exists_at_opset.get(mode, True)
        ],
        "nearest_mode": NEAREST_MODES,
        "keep_aspect_ratio_policy": ASPECT_POLICIES,
    }


def is_legacy_resize(node: Node) -> bool:
    """Whether this is Upsample or Resize 10, with no attributes for coordinates or rounding."""
    return node.op in ("Resize", "Upsample") and node.version <= 10


def legacy_nearest_mode(scale: Fraction | float) -> str:
    """Return the rounding of nearest up to opset 10: up on an axis that shrinks, else down."""
    return "ceil" if scale < 1 else "floor"


def read_attributes(node: Node) -> tuple[dict[str, Any], list[str]]:
    """Check a node's attributes, and return them with their newest names and values.

    The second result has a warning for each value that was accepted in spite of its capitals.
    """
    if node.op == "Upsample" and node.version not in (7, 9):
        raise ResampError(
            f"Upsample runs at opsets 7 to 9, not {node.opsets['']}: from 10 on it is Resize"
        )
    attributes, warnings, problems = dict(node.attributes), [], []
    for name, allowed in _allowed_values(node).items():
        if name not in attributes:
            continue
        written = attributes[name].decode(errors="replace")
        attributes[name] = written.lower()
        if written.lower() not in allowed:
            problems.append(
                f"unknown {name} {written!r} at opset {node.opsets['']}: "
                f"use one of {', '.join(allowed)}"
            )
        elif written not in allowed:
            warnings.append(
                f"{name} {written!r} is read as {written.lower()!r}; onnxruntime refuses it. "
                "Portable: write it in lower case."
            )
    if problems:
        raise ResampError("; ".join(problems))
    if node.op in SAMPLING_LAYER_OPS:
        return _read_layer_attributes(node, attributes), warnings
    if node.op == "Clip":
        default = {"min": -FLOAT32_MAX, "max": FLOAT32_MAX} if node.version == 6 else {}
        return default | attributes, warnings
    if node.op in ("GridSample", "AffineGrid"):
        attributes["align_corners"] = check_flag(
            "align_corners", attributes.get("align_corners", 0)
        )
        if node.op == "GridSample":
            mode = attributes.get("mode", "linear")
            attributes["mode"] = _RENAMED_MODES.get(mode, mode)
        return attributes, warnings
    if is_legacy_resize(node):
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    scales = attributes.pop("scales", None)
    attributes = specs.check_resize_attributes(**attributes)
    if scales is not None:
        attributes["scales"] = np.array(scales, np.float32)
    return attributes, warnings


def _read_layer_attributes(node: Node, given: dict[str, Any]) -> dict[str, Any]:
    """Check the attributes of RoiAlign or DeformConv, and fill in the defaults."""
    minimums = {"group": 1, "offset_group": 1}
    defaults: dict[str, Any] = {}
    if node.op == "RoiAlign":
        minimums = {"output_height": 1, "output_width": 1, "sampling_ratio": 0}
        coordinates = "half_pixel" if node.version >= 16 else "output_half_pixel"
        defaults = {
            "mode": "avg",
            "spatial_scale": 1.0,
            "coordinate_transformation_mode": coordinates,
        }
    attributes = defaults | minimums | given
    for name, minimum in minimums.items():
        if attributes[name] < minimum:
            raise ResampError(f"{name} must be {minimum} or more, but is {attributes[name]}")
    if not math.isfinite(attributes.get("spatial_scale", 1)):
        raise ResampError(f"spatial_scale must be finite, not {attributes['spatial_scale']}")
    return attributes


def resize_inputs(node: Node, inputs: Sequence[T | None]) -> tuple[T | None, T | None, T | None]:
    """Return the node's roi, scales and sizes, wherever its opset has them among the inputs."""
    first, second, third = [*inputs[1:], None, None, None][:3]
    return (None, first, None) if is_legacy_resize(node) else (first, second, third)


def resize_spec_of(
    node: Node, roi: Any, scales: Any, sizes: Any, convention: Convention
) -> ResizeSpec:
    """Build the spec of a Resize or Upsample node from its attributes and these inputs."""
    given = {"roi": roi, "scales": scales, "sizes": sizes} | node.attributes
    spec = specs.resize_spec(convention=convention, **given)
    if not is_legacy_resize(node) or not spec.scales or min(spec.scales) >= 1:
        return spec
    if node.op == "Upsample":
        raise ResampError(
            f"Upsample's scales must be 1 or more, but one is {float(min(spec.scales)):g}: "
            "use Resize to shrink"
        )
    if max(spec.scales) <= 1 or spec.mode != "nearest":
        return spec._replace(nearest_mode="ceil")
    mixed = convention._replace(nearest_indices=_CeilWhereShrinking(convention))
    return spec._replace(convention=mixed)


@dataclass(frozen=True)
class _CeilWhereShrinking:
    """Resize 10's nearest indices, for a resize that shrinks some axes and enlarges others.

    Each axis rounds its own way, which no attribute of a later opset can express.
    """

    convention: Convention

    def __call__(self, axis: AxisMap, spec: ResizeSpec) -> NDArray[np.int64]:
        from resamp.core.taps import nearest_indices

        rounding = legacy_nearest_mode(axis.scale)
        return nearest_indices(
            axis, spec._replace(nearest_mode=rounding, convention=self.convention)
        )


def check_interpolable(mode: str, dtype: np.dtype[Any] | None) -> None:
    """Refuse a mode other than nearest for bool, complex or string values."""
    if mode != "nearest" and dtype is not None and dtype.kind in "bcO":
        kind = {"b": "bool", "c": "complex", "O": "string"}[dtype.kind]
        raise ResampError(f"mode {mode} cannot blend {kind} values: use nearest, or add a Cast")


def check_clip_bound(name: str, shape: Sequence[int | str]) -> None:
    """Refuse a bound of Clip that has several elements. An empty one counts as omitted."""
    if 0 not in shape and any(isinstance(length, int) and length > 1 for length in shape):
        raise ResampError(f"{name} must be one number, but has shape {list(shape)}")
