"""How kernels read and count labels."""

from resamp.core.dtypes import DType
from resamp.kernels.compiler.records import Votes


def raw_bits(dtype: DType) -> str:
    """The integer type that kernels read this type's bits as."""
    return f"uint{8 * dtype.itemsize}"


def votes_for(dtype: DType, taps: int) -> Votes:
    bits = 8 * dtype.itemsize
    slots = 2 << min(bits, taps.bit_length())
    sign_bit = 0 if dtype.kind in "ub" else (1 << bits - 1 if bits < 64 else -(1 << 63))
    return Votes(slots, sign_bit, dtype.kind not in "iub")
