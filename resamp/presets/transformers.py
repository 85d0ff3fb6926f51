"""The image processors of transformers, with their Pillow backend."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import float64, int64

from resamp.presets import rules, torchvision
from resamp.presets.rules import FitResult, LengthFormula, Numbers, Ratio


def cap_as_detr(
    formula: LengthFormula, lengths: Sequence[Numbers], ratio: Ratio, max_side: Numbers
) -> FitResult:
    """Apply ``longest_edge``, which rounds the short side and truncates the long one, in float64.

    A picture whose short side comes out unchanged keeps its whole size.
    """
    shortest, longest = (functools.reduce(pick, lengths) for pick in (np.minimum, np.maximum))
    short, long, limit = (each.astype(float64) for each in (shortest, longest, max_side))
    is_capped = long / short * formula(shortest, ratio).astype(float64) > limit
    exact = limit * short / long
    rounded = np.rint(exact).astype(int64)
    fitted = []
    for n in lengths:
        truncated = np.floor(exact * n.astype(float64) / short).astype(int64)
        capped = np.where(rounded == shortest, n, np.where(n == shortest, rounded, truncated))
        fitted.append(np.where(is_capped, capped, formula(n, ratio)))
    return fitted, ratio


def half_rounded_up(difference: Numbers) -> Numbers:
    return (difference + 1) // 2


_FIT = rules.FitRule(torchvision.truncated_length, keeps_scale=False, cap=cap_as_detr)
# The window begins at (length − extent) // 2, also where that is negative.
PRESET = replace(
    torchvision.make_preset(_FIT),
    crop_before=rules.half_rounded_down,
    pad_before=half_rounded_up,
    alpha_on_load="over white",
)
