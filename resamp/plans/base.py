"""What every plan offers."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from resamp.core.arrays import Array
from resamp.core.regions import Region


class Plan(Protocol):
    """An operation on an array of known shape and type. Plans pickle small.

    Any region of the output has the same bits as that region of the whole result.
    """

    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    out_dtype: np.dtype[Any]

    def source_region(self, region: Region) -> Region:
        """The part of the input that this part of the output needs."""

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """This region of the output, from an array that holds just its source region."""
