"""Warning when an output type is too narrow for the values that are stored in it."""

from typing import Any

import numpy as np

from resamp.core.dtypes import DType, full_range
from resamp.core.errors import warn
from resamp.core.forks import ProcessLock

SHARE = 0.01  # a warning is given when more than this fraction of the values saturate
_FLOAT16_RANGE = (-65504, 65504)


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and highest finite value of an integer type or of float16."""
    return _FLOAT16_RANGE if dtype == np.float16 else full_range(dtype)


def may_saturate(source: DType, target: DType) -> bool:
    """Whether ``target`` is an integer type or float16, and cannot hold all of ``source``."""
    is_narrow = target.kind in "iu" or target == np.float16
    return is_narrow and source.kind in "iuf" and not np.can_cast(source, target)


class Saturation:
    """Counts results outside the dtype's range, and warns once when there are too many.

    ``total`` is the number of values in the whole result.
    """

    def __init__(self, dtype: DType, total: int) -> None:
        self.dtype, self.total = dtype, total
        self._seen = self._beyond = 0
        self._is_told, self._lock = False, ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Saturation, (self.dtype, self.total)

    @property
    def most_counted(self) -> int:
        """The count at which one launch may stop counting, since it is enough for the warning."""
        return 0 if self._is_told else int(SHARE * (self.total + self._seen)) + 1

    def add(self, seen: int, beyond: int) -> None:
        """Record ``seen`` more results, of which ``saturated`` lay outside the dtype's range."""
        with self._lock:
            self._seen += seen
            self._beyond += beyond
            # A lazy result can be computed more than once.
            if self._is_told or self._beyond <= SHARE * max(self.total, self._seen):
                return
            self._is_told = True
        low, high = limits(self.dtype)
        warn(
            f"`dtype={self.dtype.name!r}` holds {low} to {high}, and over {SHARE:.0%} of the "
            "values saturate: use a wider type, or map them onto it with clip's `rescale`"
        )
