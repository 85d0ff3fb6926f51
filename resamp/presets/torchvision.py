"""torchvision's ``Resize``, ``CenterCrop``, ``ToTensor`` and ``Normalize``, on a Pillow image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resamp.presets import pillow, rules
from resamp.presets.rules import Fit, Formula, Numbers, Preset, Ratio


def cut_length(length: Numbers, ratio: Ratio) -> Numbers:
    """Scale a length by the ratio, rounded down."""
    return length * ratio[0] // ratio[1]


def capped_afterwards(
    formula: Formula, lengths: Sequence[Numbers], ratio: Ratio, most: Numbers
) -> Fit:
    """Apply ``max_size``, which scales the lengths that were rounded down, and rounds down again."""
    fitted = [formula(n, ratio) for n in lengths]
    return rules.capped_ratio(formula, fitted, (np.int64(1), np.int64(1)), most)[0], ratio


def half_to_even(difference: Numbers) -> Numbers:
    """Halve a difference as Python's ``round`` would: 3 and 5 both give 2."""
    return (difference + difference // 2 % 2) // 2


def preset(fit: rules.FitRule) -> Preset:
    """Make a preset on torchvision's transforms, with this rule for fitting."""
    return replace(
        pillow.preset("torchvision", fit=fit),
        mode="linear",
        open_side=cut_length,
        crop_before=half_to_even,
    )


PRESET = preset(rules.FitRule(cut_length, keeps_scale=False, cap=capped_afterwards))
