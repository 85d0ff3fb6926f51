"""Ultralytics' ``LetterBox``, which works out a size and gives it to OpenCV."""

from dataclasses import replace

import numpy as np
from numpy import float64

from resamp.core.spec import Convention
from resamp.presets import opencv, rules
from resamp.presets.rules import Numbers, Ratio

_PADDING_GREY = 114  # of 255


def fitted_length(length: Numbers, ratio: Ratio) -> Numbers:
    scale = ratio[0].astype(float64) / ratio[1].astype(float64)
    return np.maximum(rules.rounded_length(length, scale), 1)


def _with_letterbox_lengths(convention: Convention) -> Convention:
    """One of OpenCV's conventions, with ``LetterBox``'s rules for the output lengths."""
    return convention._replace(
        name="ultralytics",
        scaled_length=rules.LengthRule(rules.rounded_length, keeps_scale=False),
        fitted_lengths=rules.FitRule(fitted_length, keeps_scale=False),
    )


PRESET = replace(
    opencv.PRESET,
    convention=_with_letterbox_lengths(opencv.OPENCV),
    calls=[
        replace(call, convention=call.convention and _with_letterbox_lengths(call.convention))
        for call in opencv.PRESET.calls
    ],
    mode="linear",
    open_side=fitted_length,
    fill=_PADDING_GREY,
)
