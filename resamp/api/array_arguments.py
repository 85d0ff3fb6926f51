"""Checks and conversions for the arguments of the array functions."""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from resamp.core import bindings, dtypes
from resamp.core.arguments import check_list, check_whole_number
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.fractions import check_real_number
from resamp.options.numbers import is_sequence

T = TypeVar("T")
_MOST_SAMPLES = 4


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "chunks")


def is_image(value: Any) -> bool:
    """Whether the value is an ``Image``. That class is not imported, since an array call does not
    need it.
    """
    return hasattr(value, "__raster__")


def as_array(name: str, value: Any, method: str) -> Array:
    """Convert an argument to a NumPy array. A refusal calls it ``name``, and points an image to its
    ``method``.
    """
    if type(value) is np.ndarray:
        return value
    if is_image(value):
        raise ResampError(
            f"{name} is an Image: use its method, image.{method}(...), which keeps its geometry "
            "and metadata, or pass image.to_numpy()"
        )
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise ResampError(
            f"{name} is a masked array, whose mask would be lost: use {name}.filled()"
        )
    try:
        if str(getattr(value, "dtype", "")) == "torch.bfloat16" and not value.requires_grad:
            import ml_dtypes  # NumPy has no such type, so torch will not convert it

            return np.asarray(value.view(sys.modules["torch"].int16)).view(ml_dtypes.bfloat16)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ResampError(f"{name} cannot be read as an array: {error}") from None


def dask_functions(out: Any) -> Any:
    """Import the array functions for Dask, after refusing ``out``, which a lazy result
    cannot fill.
    """
    if out is not None:
        raise ResampError("out= does not apply to a Dask array: store the lazy result instead")
    from resamp.pipeline import dask_arrays

    return dask_arrays


def check_out_array(out: Any, shape: tuple[int, ...], dtype: dtypes.DType, *inputs: Array) -> Array:
    """Check that ``out`` can take the result, and return it as an array on the same memory."""
    if not isinstance(out, np.ndarray):
        if not hasattr(out, "data_ptr"):
            raise ResampError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
        out = as_array("out", out, "")
        if any(n > 1 and not stride for n, stride in zip(out.shape, out.strides, strict=True)):
            raise ResampError("out is an expanded tensor, whose elements repeat: use out.clone()")
    if out.shape != shape or dtypes.native_dtype(out.dtype) != dtype:
        raise ResampError(f"out is {out.dtype} {out.shape}, but the result is {dtype} {shape}")
    if not out.flags.writeable:
        raise ResampError("out is read-only: give a writable array")
    if any(np.may_share_memory(out, given) and np.shares_memory(out, given) for given in inputs):
        raise ResampError("out shares memory with an input: give a separate array")
    return out


def whole_numbers(name: str, values: Any) -> tuple[int, ...] | None:
    """Convert a list of whole numbers to a tuple, quickly if they are plain ints."""
    if type(values) in (list, tuple) and all(type(value) is int for value in values):
        return tuple(values)
    return check_list(f"`{name}`", values, check_whole_number)


def class_axis(argmax: Any, rank: int) -> int | None:
    """Check the axis that ``argmax`` names, and count it from 0."""
    if argmax is None:
        return None
    if isinstance(argmax, bool) or not -rank <= check_whole_number("`argmax`", argmax) < rank:
        raise ResampError(
            f"`argmax` is {argmax!r}: give the axis of the classes, one of the {rank} axes of x"
        )
    return int(argmax) % rank


def find_spatial_axes(
    axes: Any, shape: tuple[int, ...], rank: int, classes: int | None = None
) -> tuple[int, ...]:
    """Return the spatial axes that are given, or else the last ``rank`` axes.

    The default skips the axis of ``classes``, and a short last axis that holds a pixel's samples.
    """
    count, others = len(shape), [axis for axis in range(len(shape)) if axis != classes]
    if len(others) < rank:
        raise ResampError(f"x has shape {shape}, but `matrix` is for {rank} axes")
    if axes is None or not (given := whole_numbers("axes", axes)):
        may_be_samples = classes is None and count > rank and shape[-1] <= _MOST_SAMPLES
        has_samples = may_be_samples and shape[-1] < min(shape[-1 - rank : -1])
        return tuple(others[: len(others) - has_samples][-rank:])
    found = sorted({axis % count for axis in given if -count <= axis < count})
    if len(found) != rank or found != [axis % count for axis in given] or classes in found:
        raise ResampError(
            f"`axes` is {list(given)}: for this `matrix` give {rank} of the {count} axes of x, "
            "in array order"
        )
    return tuple(found)


def as_fill(fill: Any, dtype: dtypes.DType, is_stored: bool = True) -> float | tuple[float, ...]:
    """Check a fill, which is one number or one for each channel.

    With ``is_stored``, it goes into an array of this type, which must be able to hold it.
    """
    if is_sequence(fill):
        fills = tuple(_check_fill_number(each, dtype, is_stored) for each in fill)
        return fills[0] if len(fills) == 1 else fills
    return _check_fill_number(fill, dtype, is_stored)


def _check_fill_number(fill: Any, dtype: dtypes.DType, is_stored: bool) -> float:
    # A whole number stays one, since a 64-bit label may have no float.
    is_whole = isinstance(fill, int | np.integer) and -(2**63) <= fill < 2**64
    number = int(fill) if is_whole else check_real_number("`fill`", fill)
    if number and is_stored and dtype.kind not in "bc" and not dtypes.is_number(dtype):
        raise ResampError(f"`fill` does not apply to {dtype}: leave it out")
    if is_stored and not math.isfinite(number) and dtype.kind in "biu":
        raise ResampError(f"{dtype} cannot hold `fill={number}`: convert x to a float type")
    return number


def as_cache_key(values: Any) -> tuple[Any, Any] | None:
    """Make a cache key of a list of numbers: the numbers and their types.

    The types count, since a float32 scale gives other lengths than the Python float that equals it.
    A value that is no list is kept as it is, for the later checks to refuse.
    """
    if values is None:
        return None
    if type(values) not in (list, tuple):
        array = np.asarray(values)
        if array.ndim != 1:
            return values, None
        values = values if isinstance(values, list | tuple | range) else array
    return tuple(values), tuple(map(type, values))


def call_cached(function: Callable[..., T], *arguments: Any, by_shape: bool = False) -> T:
    """Call a function through the cache of bindings, or directly if an argument is unhashable."""
    try:
        return (bindings.cached_call_by_shape if by_shape else bindings.cached_call)(
            function, *arguments
        )
    except TypeError:
        return function(*arguments)
