"""How an image's new grid lies on its old one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array

Lengths = Mapping[str, int]
# Each spatial axis's row of a map, and what that row holds in the identity.
_IDENTITY_ROWS = {"X": (0, [1, 0, 0, 0]), "Y": (1, [0, 1, 0, 0]), "Z": (2, [0, 0, 1, 0])}


def axes_along(matrix: Array, rows: str) -> str:
    """The letters of the matrix's columns that have a part in the rows with these letters."""
    coefficients = matrix[[*map("XYZ".index, rows)]]
    return "".join(axis for k, axis in enumerate("XYZ") if coefficients[:, k].any())


class Regrid(NamedTuple):
    """The lengths before and after, by axis letter, and the 4×4 map from a new index to an old one.

    There is no map when the new grid is another image's.
    """

    before: Lengths
    after: Lengths
    index_map: Array | None
    # The fields as they were, for a rule that needs a second one.
    old_metadata: Mapping[str, Any] = {}
    # Where the new grid is a window on the old one: the index at which it starts, by axis letter.
    starts: Lengths | None = None

    def window_slice(self, axis: str) -> slice:
        """The part of an axis that a window takes."""
        start = (self.starts or {}).get(axis, 0)
        return slice(start, start + self.after.get(axis, 1))

    def moves(self, axes: str) -> bool:
        for axis in axes:
            if self.before.get(axis) != self.after.get(axis):
                return True
            if axis in _IDENTITY_ROWS:
                row, identity_row = _IDENTITY_ROWS[axis]
                if self.index_map is None or self.index_map[row].tolist() != identity_row:
                    return True
        return False

    def new_axes_along(self, axes: str) -> str:
        """The new axes that run along these old ones."""
        return "XYZ" if self.index_map is None else axes_along(self.index_map, axes)

    @property
    def permutation(self) -> Array | None:
        """Where each new axis runs along one old axis: their signs, with a row for each old one."""
        if self.index_map is None:
            return None
        signs = np.sign(self.index_map[:3, :3])
        return signs if np.array_equal(signs @ signs.T, np.eye(3)) else None
