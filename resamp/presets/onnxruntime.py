"""onnxruntime's CPU Resize: ONNX's formulas, evaluated in float32."""

from collections.abc import Sequence

import numpy as np
from numpy import float32, float64
from numpy.typing import NDArray

from resamp.core.coordinates import untouched_map
from resamp.core.spec import AxisMap, Convention, ResizeSpec
from resamp.presets import rules
from resamp.presets.rules import FormulaAxis, LibraryCall, Numbers, Preset, Ratio

HALF = float32(0.5)
# A position this close to a half counts as a tie.
TIE_TOLERANCE = float32(1e-6)


def scaled_length(length: Numbers, scale: float64) -> Numbers:
    return np.floor(length.astype(float32) * float32(scale))


def fitted_length(length: Numbers, ratio: Ratio) -> Numbers:
    scale = ratio[0].astype(float32) / ratio[1].astype(float32)
    return np.floor((scale * length.astype(float32)).astype(float64) + 0.5)


def skip_axes(maps: Sequence[AxisMap], spec: ResizeSpec) -> Sequence[AxisMap]:
    """Leave untouched the axes that onnxruntime only copies.

    These are the axes of scale 1, whatever their roi, and with antialias any that keeps its length.
    """
    maps = [
        untouched_map(axis.length)
        if axis.ratio == (1, 1) or (spec.antialias and axis.out_length == axis.length)
        else axis
        for axis in maps
    ]
    return rules.copy_when_shape_is_kept(maps, spec)


def positions(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """Compute each output's input position, with the runtime's own order of operations."""
    i, n, m, scale = (
        number.astype(float32) for number in (axis.index, axis.length, axis.out_length, axis.scale)
    )
    gaps = np.maximum(m - 1, 1)
    match spec.coordinate_transformation_mode:
        case "half_pixel":
            return (i + HALF) / scale - HALF
        case "pytorch_half_pixel":
            return np.where(m > 1, (i + HALF) / scale - HALF, float32(0))
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return (i + HALF) / scale
        case "align_corners":
            return i * (n - 1) / gaps
        case "half_pixel_symmetric":
            offset = n / 2 * (1 - m / (scale * n))
            centres = (i.astype(float64) + 0.5) / scale.astype(float64)
            return (offset.astype(float64) + centres - 0.5).astype(float32)
        case _:
            start, end = (float32(float(edge)) for edge in axis.span)
            spread = start * (n - 1) + i * (end - start) * (n - 1) / gaps
            return np.where(m > 1, spread, HALF * (start + end) * (n - 1))


def nearest(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """Round the positions by the spec's ``nearest_mode``, with the runtime's tolerance for ties."""
    position = positions(axis, spec)
    if spec.nearest_mode == "ceil":
        return np.ceil(position)
    below = np.floor(position)
    if spec.nearest_mode == "floor":
        return below
    past_half = position - below - HALF
    if spec.nearest_mode == "round_prefer_ceil":
        return below + (past_half >= -TIE_TOLERANCE).astype(float32)
    return below + (past_half > TIE_TOLERANCE).astype(float32)


def outside(axis: AxisMap, spec: ResizeSpec) -> NDArray[np.bool_]:
    """Mark the outputs whose positions lie outside the input, and so are extrapolated."""
    position = positions(FormulaAxis.from_map(axis), spec)
    return (position < 0) | (position > float32(axis.length - 1))


RUNTIME = Convention(
    "onnxruntime",
    scaled_length=rules.LengthRule(scaled_length),
    fitted_lengths=rules.FitRule(fitted_length),
    adjust_maps=skip_axes,
    unadjusted_modes=rules.PLAIN_MODES,
    nearest_indices=rules.NearestRule(nearest),
    outside=outside,
)
# In 8 bits its antialiased cubic saturates between the passes, the width first. It rounds there
# too, but with float32 weights, and to round a near tie the other way would cost a second level.
UINT8_CUBIC = RUNTIME._replace(rounds_between_passes=True, passes_keep_fractions=True)

PRESET = Preset(
    RUNTIME,
    calls=(
        *rules.ONNX.calls,
        LibraryCall('Resize(mode="linear", antialias=1)', {"mode": "linear", "antialias": True}),
        LibraryCall(
            'Resize(mode="cubic", antialias=1)',
            {"mode": "cubic", "antialias": True},
            RUNTIME._replace(by_type=(("uint8", UINT8_CUBIC),)),
        ),
    ),
    volume_call=rules.ONNX.volume_call,
)
