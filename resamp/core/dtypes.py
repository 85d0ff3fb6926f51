"""Element types: which can be interpolated, in what precision, and how results are rounded."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resamp.core.arrays import Array
from resamp.core.errors import ResampError

DType = np.dtype[Any]

_SUMMED_IN_FLOAT32 = ("uint8", "int8", "uint16", "int16", "float16", "bfloat16", "float32")
_SUMMED_IN_FLOAT64 = ("uint32", "int32", "uint64", "int64", "float64")


def native_dtype(dtype: DTypeLike) -> DType:
    """Return the dtype in this machine's byte order."""
    dtype = np.dtype(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@functools.lru_cache(256)
def name(dtype: DType) -> str:
    """Return ``dtype.name``, cached: NumPy computes it in Python each time, which is slow."""
    return dtype.name


def is_number(dtype: DType) -> bool:
    """Whether the kernels can compute with this type."""
    return name(dtype) in _SUMMED_IN_FLOAT32 + _SUMMED_IN_FLOAT64


def is_float(dtype: DType) -> bool:
    """Whether this is a floating-point type, including bfloat16, which NumPy does not count."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def float_limits(dtype: DType) -> tuple[float, float, float]:
    """Return a float type's epsilon, its smallest normal number and its largest number."""
    if dtype.name == "bfloat16":
        return 2.0**-7, 2.0**-126, 2.0**128 - 2.0**120
    limits = np.finfo(dtype)
    return float(limits.eps), float(limits.tiny), float(limits.max)


def require_number(dtype: DType, mode: str) -> None:
    """Refuse a dtype that this mode cannot interpolate. Label mode also takes bool."""
    if not is_number(dtype) and not (mode == "label" and dtype.kind == "b"):
        raise ResampError(
            f"mode {mode} cannot interpolate {dtype}: use mode nearest, or convert to a number type"
        )


def accumulator_type(*dtypes: DType) -> str:
    """Return the name of the float type in which values of these dtypes are summed.

    It is "float32" if each is float32 or a number type of at most 16 bits, and otherwise "float64".
    """
    return "float32" if all(name(dtype) in _SUMMED_IN_FLOAT32 for dtype in dtypes) else "float64"


def convert(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Convert values to a dtype, rounding and saturating if it is an integer type.

    Halves round to even, and NaN becomes 0. Conversion to any other type is a plain cast.
    """
    values, dtype = np.asarray(values), np.dtype(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
            return values.astype(dtype, copy=False)
        limits = np.iinfo(dtype.name)
        low, high = limits.min, limits.max
        if values.dtype.kind in "iu":
            source_limits = np.iinfo(values.dtype.name)
            return np.asarray(
                values.clip(max(low, source_limits.min), min(high, source_limits.max))
            ).astype(dtype)
        rounded = np.array(values, accumulator_type(values.dtype, dtype))
        np.rint(rounded, out=rounded)
        rounded[np.isnan(rounded)] = 0
        result = rounded.clip(low, high, out=rounded).astype(dtype)
        if dtype.itemsize == 8:  # float64 cannot hold the top of the range
            result[rounded >= high] = high
        return result


def convert_number(number: float, dtype: DType) -> Array:
    """Convert one number as ``convert`` does, but keep an int's digits that float64 would lose."""
    is_exact = isinstance(number, int) and dtype.kind in "iu"
    if is_exact and full_range(dtype)[0] <= number <= full_range(dtype)[1]:
        return np.array(number, dtype)
    return convert(np.float64(number), dtype)


def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
    """Allocate an uninitialised array, or refuse with a clear message if it does not fit."""
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise ResampError(
            f"an output of shape {shape} and type {dtype} does not fit in memory: "
            "ask for a smaller one"
        ) from None


def full_range(dtype: DType) -> tuple[float, float]:
    """Return an integer type's least and greatest value, or 0 and 1 for any other type."""
    if dtype.kind not in "iu":
        return 0.0, 1.0
    count = 256**dtype.itemsize
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)


def apply_scaling(scaling: tuple[float, float], stored: Array) -> Array:
    """Convert stored values to real ones with a (slope, intercept), in at least float64."""
    return stored.astype(np.result_type(stored.dtype, np.float64)) * scaling[0] + scaling[1]
