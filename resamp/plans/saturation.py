"""Warning when an output type is too narrow for the values that are stored in it."""

from typing import Any

import numpy as np

from resamp.core.dtypes import DType, full_range
from resamp.core.errors import warn
from resamp.core.forks import ProcessLock

_WARNING_FRACTION = 0.01  # a warning is given when more than this fraction of the values saturate
_FLOAT16_RANGE = (-65504, 65504)


def finite_range(dtype: DType) -> tuple[float, float]:
    """The lowest and highest finite value of an integer type or of float16."""
    return _FLOAT16_RANGE if dtype == np.float16 else full_range(dtype)


def may_saturate(source: DType, target: DType) -> bool:
    """Whether ``target`` is an integer type or float16, and cannot hold all of ``source``."""
    is_narrow = target.kind in "iu" or target == np.float16
    return is_narrow and source.kind in "iuf" and not np.can_cast(source, target)


class SaturationCounter:
    """Counts results outside the dtype's range, and warns once when there are too many.

    ``total`` is the number of values in the whole result.
    """

    def __init__(self, dtype: DType, total: int) -> None:
        self.dtype, self.total = dtype, total
        self._seen = self._saturated = 0
        self._has_warned, self._lock = False, ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SaturationCounter, (self.dtype, self.total)

    @property
    def count_limit(self) -> int:
        """The count at which one launch may stop counting, since it is enough for the warning."""
        return 0 if self._has_warned else int(_WARNING_FRACTION * (self.total + self._seen)) + 1

    def add(self, seen: int, saturated: int) -> None:
        """Record ``seen`` more results, of which ``saturated`` lay outside the dtype's range."""
        with self._lock:
            self._seen += seen
            self._saturated += saturated
            # A lazy result can be computed more than once.
            if self._has_warned or self._saturated <= _WARNING_FRACTION * max(
                self.total, self._seen
            ):
                return
            self._has_warned = True
        low, high = finite_range(self.dtype)
        warn(
            f"`dtype={self.dtype.name!r}` holds {low} to {high}, and over "
            f"{_WARNING_FRACTION:.0%} of the values saturate: use a wider type, or map them onto "
            "it with clip's `rescale`"
        )
