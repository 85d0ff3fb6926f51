"""Reconstruct the call of ``torch.nn.functional.interpolate`` that a Resize was exported from."""

from fractions import Fraction

import numpy as np

from resamp.core.spec import Convention, LengthAndScale, ResizeSpec
from resamp.graph.loading.resampling import is_legacy_resize
from resamp.graph.loading.structure import Node
from resamp.presets import torch
from resamp.presets.resolve import resolve_spec

# The ``producer_name`` of a model that torch exported.
PRODUCER = "pytorch"
# The largest denominator of a fraction, such as 1/3, that a program is likely to give as a scale.
_MAX_DENOMINATOR = 1000
_HALF_PIXEL_MODES = ("half_pixel", "pytorch_half_pixel")
# The fields of a spec that are taken from the torch preset, and not from the node.
_FIELDS_FROM_PRESET = (
    "convention",
    "coordinate_transformation_mode",
    "nearest_mode",
    "exclude_outside",
    "cubic_coeff_a",
)


def recover_scale(stored: Fraction) -> Fraction:
    """Guess the scale in the program, such as 0.7 or 1/3, that was exported as this float32."""
    as_float32 = np.float32(float(stored))
    simple = stored.limit_denominator(_MAX_DENOMINATOR)
    return simple if np.float32(float(simple)) == as_float32 else Fraction(str(as_float32))


def _scaled_length(length: int, stored: Fraction) -> LengthAndScale:
    assert torch.TORCH.scaled_length
    return torch.TORCH.scaled_length(length, recover_scale(stored))


# Gives a model's nodes the output lengths that they had in torch.
LENGTH_CONVENTION = Convention("torch", scaled_length=_scaled_length)


def torch_spec(node: Node, spec: ResizeSpec) -> ResizeSpec | None:
    """Return the resize that torch computed, or None if it exports no call as such a node."""
    coordinates, rounding = spec.coordinate_transformation_mode, spec.nearest_mode
    if spec.keep_aspect_ratio_policy != "stretch":
        return None
    if is_legacy_resize(node):  # These opsets cannot say where torch's samples lie.
        coordinates = "asymmetric" if spec.mode == "nearest" else "half_pixel"
    elif spec.mode == "nearest" and (coordinates, rounding) == ("asymmetric", "floor"):
        pass
    elif coordinates in _HALF_PIXEL_MODES and (
        spec.mode != "nearest" or rounding == "round_prefer_ceil"
    ):
        coordinates = "half_pixel"
    elif coordinates != "align_corners" or spec.mode == "nearest":
        return None
    call = resolve_spec(
        "torch",
        sizes=[1],
        mode=spec.mode,
        antialias=spec.antialias,
        coordinate_transformation_mode=coordinates,
    )
    scales = spec.scales and tuple(map(recover_scale, spec.scales))
    return spec._replace(
        scales=scales, **{name: getattr(call, name) for name in _FIELDS_FROM_PRESET}
    )
