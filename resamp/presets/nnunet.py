"""nnU-Net's default resampling: scikit-image's ``resize``, which is SciPy's ``zoom``."""

import numpy as np
from numpy import float64

from resamp.core.spec import Convention, ResizeSpec
from resamp.presets import rules
from resamp.presets.rules import FormulaAxis, LibraryCall, Numbers, Preset


def spaced_length(length: int, old: float, new: float) -> int:
    """The length that covers the same field of view at the new spacing."""
    return round(old / new * length)


def nearest(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """SciPy's nearest indices, in its own order of operations: the 0.5s do not cancel exactly."""
    step = axis.length.astype(float64) / axis.out_length.astype(float64)
    return np.floor((axis.index.astype(float64) + 0.5) * step - 0.5 + 0.5)


NNUNET = Convention(
    "nnunet",
    scaled_length=rules.LengthRule(rules.rounded_length, keeps_scale=False),
    fitted_lengths=rules.FITTED_AS_SIZES,
    clamps_to_input_range=True,
)
# Every call has SciPy's nearest indices, since z may use nearest while x and y use another filter.
WITH_SCIPY_NEAREST = NNUNET._replace(nearest_indices=rules.NearestRule(nearest))

PRESET = Preset(
    NNUNET,
    calls=[
        LibraryCall(
            f"resample_data_or_seg(order={order})",
            {**rules.CENTRE_NEAREST, "mode": mode},
            WITH_SCIPY_NEAREST,
        )
        for mode, order in (("nearest", 0), ("linear", 1), ("bspline", 3))
    ],
    volume_call=rules.same_for_volumes,
    mode="bspline",
    spaced_length=spaced_length,
)
