"""Updates the fields of a BIDS JSON side file that depend on the image's grid.

The fields are those of the BIDS specification for MRI and PET. Each ``_…_changes`` function returns
the fields to replace, where a value of None means that the field is to be removed.
"""

from typing import Any

import numpy as np

from resamp.core.regrid import Regrid

# A JSON file that shares an image's name counts as its side file only if it has one of these keys.
KEYS = frozenset(
    [
        "AcquisitionTime",
        "BIDSVersion",
        "ConversionSoftware",
        "EchoTime",
        "EchoTime1",
        "EffectiveEchoSpacing",
        "FlipAngle",
        "FrameDuration",
        "FrameTimesStart",
        "IntendedFor",
        "InversionTime",
        "MagneticFieldStrength",
        "Manufacturer",
        "Modality",
        "PhaseEncodingDirection",
        "RawSources",
        "RepetitionTime",
        "RepetitionTimeExcitation",
        "RepetitionTimePreparation",
        "SkullStripped",
        "SliceEncodingDirection",
        "SliceThickness",
        "SliceTiming",
        "SpatialReference",
        "TaskName",
        "TotalReadoutTime",
        "TracerName",
        "VolumeTiming",
    ]
)
# Fields that are lists with an entry for each volume. Some may also be one number for all volumes.
_PER_VOLUME_KEYS = [
    "VolumeTiming",
    "FrameTimesStart",
    "FrameDuration",
    "FrameReferenceTime",
    "DecayCorrectionFactor",
    "ScaleFactor",
    "ScatterFraction",
    "PromptRate",
    "RandomRate",
    "SinglesRate",
    "PostLabelingDelay",
    "LabelingDuration",
    "EchoTime",
    "FlipAngle",
    "RepetitionTimePreparation",
    "VascularCrushingVENC",
]
# Fields that depend on the number of voxels along the phase-encoding axis.
_PHASE_LENGTH_KEYS = ("EffectiveEchoSpacing", "ReconMatrixPE", "BandwidthPerPixelPhaseEncode")
# Fields that name an axis, such as "j" or "j-".
_DIRECTION_KEYS = ("PhaseEncodingDirection", "PhaseEncodingAxis", "SliceEncodingDirection")


def regrid_fields(fields: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """Update the fields for the new grid, in their order, and omit those that cannot be updated."""
    changes: dict[str, Any] = {}
    if grid.moves("XYZ"):
        changes |= {
            key: _new_direction(fields[key], grid) for key in _DIRECTION_KEYS if key in fields
        }
        if changes.get("PhaseEncodingAxis"):  # It has no sign.
            changes["PhaseEncodingAxis"] = changes["PhaseEncodingAxis"][0]
        changes |= _readout_changes(fields, grid) | _slice_changes(fields, grid)
    if grid.moves("T"):
        changes |= _volume_changes(fields, grid)
    return {
        key: value
        for key, value in (fields | changes).items()
        if value is not None or key not in changes
    }


def _axis_index(direction: Any) -> int | None:
    """Return 0, 1 or 2 for a direction such as "j-", or None if the value is not a direction."""
    return "ijk".index(direction[0]) if direction in ("i", "j", "k", "i-", "j-", "k-") else None


def _new_direction(direction: Any, grid: Regrid) -> str | None:
    """Express a direction such as "j-" in the new axes. None if it runs along none of them."""
    old, signs = _axis_index(direction), grid.permutation
    if old is None or signs is None:
        return None
    new = int(np.abs(signs[old]).argmax())
    is_reversed = direction.endswith("-") != (signs[old, new] < 0)
    return "ijk"[new] + ("-" if is_reversed else "")


def _old_indices(direction: Any, grid: Regrid) -> list[int] | None:
    """Return the old index of each voxel along the new axis that replaces this direction's.

    Return None unless the new voxels are old ones, at most shifted by whole voxels or flipped.
    """
    old, new_direction = _axis_index(direction), _new_direction(direction, grid)
    if old is None or new_direction is None or grid.index_map is None:
        return None
    new = "ijk".index(new_direction[0])
    step, first = grid.index_map[old, [new, 3]].tolist()
    if abs(step) != 1 or first % 1:
        return None
    return [int(first + step * k) for k in range(grid.after.get("XYZ"[new], 1))]


def _readout_changes(fields: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """Remove the readout fields that no longer hold along the phase-encoding axis.

    Distortion correction derives a shift in voxels from them, so they need the old voxel size. If
    the axis is not stated, both i and j must qualify.
    """
    phase_direction = fields.get("PhaseEncodingDirection", fields.get("PhaseEncodingAxis"))
    changes: dict[str, Any] = {}
    for direction in ["i", "j"] if _axis_index(phase_direction) is None else [phase_direction]:
        indices = _old_indices(direction, grid)
        if indices is None:
            changes["TotalReadoutTime"] = None
        length = grid.before.get("XYZ"[_axis_index(direction) or 0], 1)
        if indices is None or len(indices) != length:
            changes |= dict.fromkeys(_PHASE_LENGTH_KEYS)
    return changes


def _slice_changes(fields: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """Crop and reorder the slice times, or remove the slice fields if the slices are new ones."""
    direction, times = fields.get("SliceEncodingDirection", "k"), fields.get("SliceTiming")
    indices = _old_indices(direction, grid)
    if indices is None:
        return dict.fromkeys(("SliceTiming", "SliceThickness", "SpacingBetweenSlices"))
    if times is None:
        return {}
    if not isinstance(times, list) or not 0 <= min(indices) <= max(indices) < len(times):
        return {"SliceTiming": None}
    # Under "k-" the list starts at the last slice. We write it from the first, which more
    # programs honour.
    times = times[::-1] if direction.endswith("-") else times
    axis = (_new_direction(direction, grid) or "k")[0]
    is_named = axis != "k" or "SliceEncodingDirection" in fields
    return {
        "SliceTiming": [times[k] for k in indices],
        "SliceEncodingDirection": axis if is_named else None,
    }


def _volume_changes(fields: dict[str, Any], grid: Regrid) -> dict[str, Any]:
    """Crop the per-volume lists, or remove them and the timing if the time axis was resampled."""
    count = grid.before.get("T", 1)
    lists = [key for key in _PER_VOLUME_KEYS if isinstance(fields.get(key), list)]
    lists = [key for key in lists if len(fields[key]) == count]
    if grid.starts is not None:
        return {key: fields[key][grid.window_slice("T")] for key in lists}
    return dict.fromkeys([*lists, "RepetitionTime", "SliceTiming"])
