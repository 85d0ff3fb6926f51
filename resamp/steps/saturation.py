"""Telling when a type is too narrow for the values that are put in it."""

from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType, full_range
from resamp.core.errors import warn
from resamp.core.forks import ProcessLock

SHARE = 0.01


def limits(dtype: DType) -> tuple[float, float]:
    return (-65504, 65504) if dtype == np.float16 else full_range(dtype)


def may_saturate(source: DType, target: DType) -> bool:
    is_narrow = target.kind in "iu" or target == np.float16
    return is_narrow and source.kind in "iuf" and not np.can_cast(source, target)


class Saturation:
    """Counts values as they are computed, and warns once when too many lie beyond the type."""

    def __init__(self, dtype: DType, total: int) -> None:
        self.dtype, self.total = dtype, total
        self._seen = self._beyond = 0
        self._is_told, self._lock = False, ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Saturation, (self.dtype, self.total)

    def count(self, values: Array) -> None:
        if self._is_told:
            return
        low, high = limits(self.dtype)
        beyond = np.count_nonzero(values < low - 0.5) + np.count_nonzero(values > high + 0.5)
        with self._lock:
            self._seen += values.size
            self._beyond += int(beyond)
            # A lazy result can be computed more than once.
            if self._is_told or self._beyond <= SHARE * max(self.total, self._seen):
                return
            self._is_told = True
        warn(
            f"`dtype={self.dtype.name!r}` holds {low} to {high}, and over {SHARE:.0%} of the "
            "values saturate: use a wider type, or map them onto it with clip's `rescale`"
        )
