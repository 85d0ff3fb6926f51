"""``torch.nn.functional.interpolate`` on large contiguous float32 CPU tensors."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy import float32, float64

from resamp.core.coordinates import untouched_map
from resamp.core.spec import AxisMap, Convention, ResizeSpec, to_integer_line
from resamp.presets import rules
from resamp.presets.rules import FormulaAxis, LibraryCall, Numbers, Preset

ALIGN_CORNERS = {"coordinate_transformation_mode": "align_corners"}


def scaled_length(length: Numbers, scale: float64) -> Numbers:
    return np.floor(length.astype(float64) * scale)


def nearest(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """The indices of mode "nearest": the output index times the step in float32, rounded down."""
    return np.floor(axis.index.astype(float32) * axis.step.astype(float32))


def nearest_exact(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """The indices of mode "nearest-exact".

    The position is one fused multiply-add, so it is rounded to float32 only once.
    """
    step = axis.step.astype(float32).astype(float64)
    position = ((axis.index.astype(float64) + 0.5) * step - 0.5).astype(float32)
    return np.floor(position + float32(0.5))


def adjust_map(axis: AxisMap, spec: ResizeSpec) -> AxisMap:
    """Change one axis's coordinate map where torch departs from ONNX."""
    if axis.untouched or spec.crops or spec.mode == "nearest":
        return axis
    if axis.out_length == axis.length and (spec.antialias or spec.mode != "cubic"):
        return untouched_map(axis.length)
    if spec.antialias and spec.coordinate_transformation_mode == "align_corners":
        # The antialiased kernels take align_corners' step, and half_pixel's start.
        step = axis.step if axis.out_length > 1 else Fraction(0)
        ratio = (1 / max(step, Fraction(1))).as_integer_ratio()
        return axis._replace(ratio=ratio, line=to_integer_line((step - 1) / 2, step))
    return axis


def adjust_maps(maps: Sequence[AxisMap], spec: ResizeSpec) -> Sequence[AxisMap]:
    return [adjust_map(axis, spec) for axis in maps]


def volume_call(call: LibraryCall) -> str | None:
    """Write the call for a volume, or return None: torch has no 3D cubic and no 3D antialias."""
    if call.value("mode") == "cubic" or call.value("antialias"):
        return None
    return call.text.replace("bilinear", "trilinear")


TORCH = Convention(
    "torch",
    scaled_length=rules.LengthRule(scaled_length),
    fitted_lengths=rules.FITTED_AS_SIZES,
    adjust_maps=adjust_maps,
    unadjusted_modes=rules.PLAIN_MODES,
)

PRESET = Preset(
    TORCH,
    calls=(
        LibraryCall(
            'interpolate(mode="nearest")',
            rules.CORNER_NEAREST,
            TORCH._replace(nearest_indices=rules.NearestRule(nearest), nearest_product_bits=32),
        ),
        LibraryCall(
            'interpolate(mode="nearest-exact")',
            rules.CENTRE_NEAREST,
            TORCH._replace(nearest_indices=rules.NearestRule(nearest_exact)),
        ),
        *(
            LibraryCall(f'interpolate(mode="bi{plain["mode"]}"{keywords})', attributes)
            for plain, antialiased in (
                ({"mode": "linear"}, rules.ANTIALIASED_LINEAR),
                ({"mode": "cubic"}, rules.ANTIALIASED_CUBIC),
            )
            for keywords, attributes in (
                ("", plain),
                (", antialias=True", antialiased),
                (", align_corners=True", {**plain, **ALIGN_CORNERS}),
                (", align_corners=True, antialias=True", {**antialiased, **ALIGN_CORNERS}),
            )
        ),
    ),
    volume_call=volume_call,
)
