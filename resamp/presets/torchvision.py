"""torchvision's ``Resize``, ``CenterCrop``, ``ToTensor`` and ``Normalize``, on a Pillow image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resamp.presets import pillow, rules
from resamp.presets.rules import FitResult, LengthFormula, Numbers, Preset, Ratio


def truncated_length(length: Numbers, ratio: Ratio) -> Numbers:
    """Scale a length by the ratio, rounded down."""
    return length * ratio[0] // ratio[1]


def cap_after_truncation(
    formula: LengthFormula, lengths: Sequence[Numbers], ratio: Ratio, max_side: Numbers
) -> FitResult:
    """Apply ``max_size``, which scales the truncated lengths, and truncates them again."""
    fitted = [formula(n, ratio) for n in lengths]
    return rules.cap_ratio(formula, fitted, (np.int64(1), np.int64(1)), max_side)[0], ratio


def half_to_even(difference: Numbers) -> Numbers:
    """Halve a difference as Python's ``round`` would: 3 and 5 both give 2."""
    return (difference + difference // 2 % 2) // 2


def make_preset(fit: rules.FitRule) -> Preset:
    """Make a preset on torchvision's transforms, with this rule for fitting."""
    return replace(
        pillow.make_preset("torchvision", fit=fit),
        mode="linear",
        open_side=truncated_length,
        crop_before=half_to_even,
    )


PRESET = make_preset(rules.FitRule(truncated_length, keeps_scale=False, cap=cap_after_truncation))
