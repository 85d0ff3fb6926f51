"""OpenCV's ``cv2.resize``. It never antialiases, and a scale is its ``fx`` or ``fy``."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from resamp.core.spec import Convention, ResizeSpec
from resamp.presets.rules import (
    CENTRE_NEAREST,
    CORNER_NEAREST,
    FITTED_AS_SIZES,
    Axis,
    Call,
    LengthRule,
    NearestRule,
    Numbers,
    Preset,
    copy_when_shape_is_kept,
    rounded_length,
    running_sum_indices,
)


def nearest(axis: Axis, spec: ResizeSpec) -> Numbers:
    return np.floor(axis.index.astype(np.float64) * np.reciprocal(axis.scale))


OPENCV = Convention(
    "opencv",
    scaled_length=LengthRule(rounded_length),
    fitted_lengths=FITTED_AS_SIZES,
    adjust_maps=copy_when_shape_is_kept,
)

PRESET = Preset(
    OPENCV,
    calls=(
        Call(
            "cv2.resize(INTER_NEAREST)",
            CORNER_NEAREST,
            replace(OPENCV, nearest_indices=NearestRule(nearest)),
        ),
        Call(
            "cv2.resize(INTER_NEAREST_EXACT)",
            CENTRE_NEAREST,
            replace(
                OPENCV,
                scaled_length=LengthRule(rounded_length, keeps_scale=False),
                nearest_indices=NearestRule(running_sum_indices),
            ),
        ),
        Call("cv2.resize(INTER_LINEAR)", {"mode": "linear"}),
        Call("cv2.resize(INTER_CUBIC)", {"mode": "cubic"}),
    ),
)
