"""The image processors of transformers, with their Pillow backend."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import float64, int64

from resamp.presets import rules, torchvision
from resamp.presets.rules import Fit, Formula, Numbers, Ratio


def capped_as_detr(
    formula: Formula, lengths: Sequence[Numbers], ratio: Ratio, most: Numbers
) -> Fit:
    """Apply ``longest_edge``, which rounds the short side and truncates the long one, in float64.

    A picture whose short side comes out unchanged keeps its whole size.
    """
    shortest, longest = (functools.reduce(pick, lengths) for pick in (np.minimum, np.maximum))
    short, long, limit = (each.astype(float64) for each in (shortest, longest, most))
    is_capped = long / short * formula(shortest, ratio).astype(float64) > limit
    exact = limit * short / long
    rounded = np.rint(exact).astype(int64)
    fitted = []
    for n in lengths:
        cut = np.floor(exact * n.astype(float64) / short).astype(int64)
        capped = np.where(rounded == shortest, n, np.where(n == shortest, rounded, cut))
        fitted.append(np.where(is_capped, capped, formula(n, ratio)))
    return fitted, ratio


def larger_half(difference: Numbers) -> Numbers:
    return (difference + 1) // 2


_FIT = rules.FitRule(torchvision.cut_length, keeps_scale=False, cap=capped_as_detr)
# The window begins at (length − extent) // 2, also where that is negative.
PRESET = replace(
    torchvision.preset(_FIT),
    crop_before=rules.half,
    pad_before=larger_half,
    loads_alpha="over white",
)
