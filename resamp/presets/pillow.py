"""Pillow's ``Image.resize``.

A scale follows ``ImageOps.scale``, and an aspect policy ``ImageOps.contain`` or ``cover``.
"""

from collections.abc import Callable

import numpy as np
from numpy import float64

from resamp.core.spec import Convention, ResizeSpec, WeightRounding
from resamp.presets import rules
from resamp.presets.rules import FormulaAxis, LibraryCall, Numbers, Preset, Ratio

WEIGHT_UNIT = 2.0**-22  # 8-bit pictures are filtered with weights of 22 binary places
# A factor on the weights. A sum that ends in exactly a half then rounds up, and no other changes.
TIE_LIFT = 1 + 2.0**-44


def fitted_length(length: Numbers, ratio: Ratio) -> Numbers:
    size, binding_length = (number.astype(float64) for number in ratio)
    return np.rint(length.astype(float64) / binding_length * size)


def height_first(
    height: Numbers, width: Numbers, new_height: Numbers, new_width: Numbers
) -> Numbers:
    """Whether Pillow, since version 13, resizes the height before the width.

    It does when the picture loses more than twice as many rows as columns.
    """
    return (height > new_height) & (height - new_height > 2 * (width - new_width))


def height_first_until_13(
    height: Numbers, width: Numbers, new_height: Numbers, new_width: Numbers
) -> Numbers:
    """Whether Pillow before 13 resizes the height first: only to shrink a very tall picture."""
    return (height > 100 * width) & (new_height < height)


def nearest_16_bit(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """Nearest indices for 16-bit pictures.

    They take Pillow's general affine path, which multiplies by the step where the others add it up.
    """
    step = axis.length.astype(float64) / axis.out_length.astype(float64)
    return np.floor((axis.index.astype(float64) + 0.5) * step)


_FIT = rules.FitRule(fitted_length, keeps_scale=False)


def make_preset(
    name: str,
    order: Callable[..., Numbers] = height_first,
    fit: rules.FitRule = _FIT,
) -> Preset:
    """Make a preset on Pillow's resize, with this order of the passes and this rule for fitting."""
    base = Convention(
        name,
        scaled_length=rules.LengthRule(rules.rounded_length, keeps_scale=False),
        fitted_lengths=fit,
        height_first=order,
    )
    passes = base._replace(rounds_between_passes=True)
    wide_integers = passes._replace(adjust_weights=WeightRounding(0, TIE_LIFT))
    eight_bit = passes._replace(adjust_weights=WeightRounding(WEIGHT_UNIT, TIE_LIFT))
    nearest = base._replace(
        nearest_indices=rules.NearestRule(rules.running_sum_indices),
        by_type=(("uint16", base._replace(nearest_indices=rules.NearestRule(nearest_16_bit))),),
    )
    return Preset(
        # These are the integer types that Pillow has.
        base._replace(
            by_type=(("uint8", eight_bit), ("uint16", wide_integers), ("int32", wide_integers))
        ),
        calls=(
            LibraryCall("Image.resize(size, NEAREST)", rules.CENTRE_NEAREST, nearest),
            LibraryCall("Image.resize(size, BILINEAR)", rules.ANTIALIASED_LINEAR),
            LibraryCall("Image.resize(size, BICUBIC)", rules.ANTIALIASED_CUBIC),
            LibraryCall(
                "Image.resize(size, LANCZOS)", {**rules.ANTIALIASED_LINEAR, "mode": "lanczos"}
            ),
        ),
        rounds_before_normalising=True,
        premultiplies=True,
        alpha_on_load="drop",
    )


PRESET = make_preset("pillow")
PRESET_12 = make_preset("pillow12", height_first_until_13)
