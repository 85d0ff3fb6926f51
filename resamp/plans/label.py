"""How kernels read labels, and compare them when they vote."""

import math

import numpy as np

from resamp.core.dtypes import DType
from resamp.kernels.compiler.records import Votes


def bits_type_name(dtype: DType) -> str:
    """The name of the unsigned integer type as which kernels read this dtype's bits."""
    return f"uint{8 * dtype.itemsize}"


def make_votes(dtype: DType, missing: float | None) -> Votes:
    """Make the record that tells a kernel how to compare labels of this dtype.

    ``missing`` is the no-data label. The number of hash table slots is left 0, for the planner to
    set: it knows how many a job needs.
    """
    bits = 8 * dtype.itemsize
    sign_bit = 0 if dtype.kind in "ub" else (1 << bits - 1 if bits < 64 else -(1 << 63))
    is_float = dtype.kind not in "iub"
    return Votes(
        0,
        sign_bit,
        is_float,
        has_missing=missing is not None,
        missing_label=_as_word(missing or 0, dtype),
        infinity=_as_word(math.inf, dtype) if is_float else 0,
    )


def _as_word(value: float, dtype: DType) -> int:
    """A value's bits as kernels read them: the low bits of an int64."""
    return np.array(value, dtype).view(bits_type_name(dtype)).astype(np.int64).item()
