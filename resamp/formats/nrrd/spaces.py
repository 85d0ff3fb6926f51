"""NRRD's anatomical frames."""

from __future__ import annotations

import numpy as np

from resamp.core.arrays import Array

LPS = "left-posterior-superior"
_SIGNS = {
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    LPS: (-1, -1, 1),
}


def patient_space(spelling: str) -> str | None:
    """The full name of an anatomical frame, such as "LPS"; None for any other space."""
    name = spelling.lower().replace(" ", "-").replace("_", "-").removesuffix("-time")
    for full in _SIGNS:
        initials = "".join(word[0] for word in full.split("-"))
        if name in (full, full.replace("-", ""), initials, initials + "t"):
            return full
    return None


def flip(space: str) -> Array:
    """Takes that frame to RAS, and back."""
    return np.diag([*_SIGNS[space], 1.0])
