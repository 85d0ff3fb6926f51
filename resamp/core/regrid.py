"""``Regrid``, a change of an image's grid as the rules for its metadata see it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array

Lengths = Mapping[str, int]
# For each spatial axis: the number of its row in an index map, and that row of the identity.
_IDENTITY_ROWS = {"X": (0, [1, 0, 0, 0]), "Y": (1, [0, 1, 0, 0]), "Z": (2, [0, 0, 1, 0])}


def axes_along(matrix: Array, rows: str) -> str:
    """Return the letters of the columns that are nonzero in any of the rows with these letters."""
    coefficients = matrix[[*map("XYZ".index, rows)]]
    return "".join(axis for k, axis in enumerate("XYZ") if coefficients[:, k].any())


class Regrid(NamedTuple):
    """A change of grid: the lengths before and after, by axis letter, and the map between them.

    ``index_map`` is 4×4, and takes a new index to an old one. It is None when the new grid is
    another image's.
    """

    before: Lengths
    after: Lengths
    index_map: Array | None
    # The metadata before the change, for a rule that needs a second field.
    old_metadata: Mapping[str, Any] = {}
    # If the new grid is a window on the old one, as after a crop: its first index, by axis letter.
    starts: Lengths | None = None

    def window_slice(self, axis: str) -> slice:
        """Return the old indices that a window covers along this axis."""
        start = (self.starts or {}).get(axis, 0)
        return slice(start, start + self.after.get(axis, 1))

    def moves(self, axes: str) -> bool:
        """Whether any of these axes changes its length or the positions of its samples."""
        for axis in axes:
            if self.before.get(axis) != self.after.get(axis):
                return True
            if axis in _IDENTITY_ROWS:
                row, identity_row = _IDENTITY_ROWS[axis]
                if self.index_map is None or self.index_map[row].tolist() != identity_row:
                    return True
        return False

    def new_axes_along(self, axes: str) -> str:
        """Return the new axes that run along these old ones; all three if there is no map."""
        return "XYZ" if self.index_map is None else axes_along(self.index_map, axes)

    @property
    def permutation(self) -> Array | None:
        """The signed permutation of the axes, with a row for each old axis.

        It is None unless each new axis runs along exactly one old axis.
        """
        if self.index_map is None:
            return None
        signs = np.sign(self.index_map[:3, :3])
        return signs if np.array_equal(signs @ signs.T, np.eye(3)) else None
