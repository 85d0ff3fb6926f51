"""OpenCV's ``cv2.resize``. It never antialiases, and a scale is its ``fx`` or ``fy``."""

from collections.abc import Sequence

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.spec import AxisMap, Convention, ResizeSpec
from resamp.presets import rules
from resamp.presets.rules import FormulaAxis, LibraryCall, Numbers, Preset


def nearest(axis: FormulaAxis, spec: ResizeSpec) -> Numbers:
    """INTER_NEAREST's indices: each output's index times the scale's reciprocal, rounded down."""
    return np.floor(axis.index.astype(np.float64) * np.reciprocal(axis.scale))


def area_maps(maps: Sequence[AxisMap], spec: ResizeSpec) -> Sequence[AxisMap]:
    """Adjust the maps for INTER_AREA, and refuse to enlarge, where OpenCV does not average."""
    if any(axis.ratio[0] > axis.ratio[1] for axis in maps):
        raise ResampError(
            "OpenCV's INTER_AREA averages only where no axis grows: use `mode='linear'`, or drop "
            "`like`"
        )
    return rules.copy_when_shape_is_kept(maps, spec)


OPENCV = Convention(
    "opencv",
    scaled_length=rules.LengthRule(rules.rounded_length),
    fitted_lengths=rules.FITTED_AS_SIZES,
    adjust_maps=rules.copy_when_shape_is_kept,
    unadjusted_modes=rules.PLAIN_MODES,
)

PRESET = Preset(
    OPENCV,
    calls=(
        LibraryCall(
            "cv2.resize(INTER_NEAREST)",
            rules.CORNER_NEAREST,
            OPENCV._replace(nearest_indices=rules.NearestRule(nearest), nearest_product_bits=64),
        ),
        LibraryCall(
            "cv2.resize(INTER_NEAREST_EXACT)",
            rules.CENTRE_NEAREST,
            OPENCV._replace(
                scaled_length=rules.LengthRule(rules.rounded_length, keeps_scale=False),
                nearest_indices=rules.NearestRule(rules.running_sum_indices),
            ),
        ),
        LibraryCall("cv2.resize(INTER_LINEAR)", {"mode": "linear"}),
        LibraryCall("cv2.resize(INTER_CUBIC)", {"mode": "cubic"}),
        LibraryCall(
            "cv2.resize(INTER_AREA)",
            {"mode": "area", "exclude_outside": True},
            OPENCV._replace(adjust_maps=area_maps, unadjusted_modes=()),
        ),
    ),
    rounds_before_normalising=True,
    alpha_on_load="drop",
)
