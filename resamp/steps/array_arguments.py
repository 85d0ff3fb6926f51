"""What the array functions accept as inputs and as ``out``."""

import sys
from typing import Any

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "chunks")


def as_array(name: str, value: Any, method: str) -> Array:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "_sketch"):  # an Image, whose module is slow to import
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


def on_dask(out: Any) -> Any:
    if out is not None:
        raise ResampError("out= does not apply to a Dask array: store the lazy result instead")
    from resamp.pipeline import dask_arrays

    return dask_arrays


def checked_out(out: Any, shape: tuple[int, ...], dtype: dtypes.DType, *inputs: Array) -> Array:
    """``out`` itself, or an array on a tensor's memory."""
    if not isinstance(out, np.ndarray):
        if not hasattr(out, "data_ptr"):
            raise ResampError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
        out = as_array("out", out, "")
        if any(n > 1 and not stride for n, stride in zip(out.shape, out.strides, strict=True)):
            raise ResampError("out is an expanded tensor, whose elements repeat: use out.clone()")
    if out.shape != shape or dtypes.native(out.dtype) != dtype:
        raise ResampError(f"out is {out.dtype} {out.shape}, but the result is {dtype} {shape}")
    if not out.flags.writeable:
        raise ResampError("out is read-only: give a writable array")
    if any(np.may_share_memory(out, given) and np.shares_memory(out, given) for given in inputs):
        raise ResampError("out shares memory with an input: give a separate array")
    return out


def frozen(value: Any) -> Any:
    """A key for a list of numbers. Types count: a float32 scale is not the float that equals it."""
    if type(value) is list or type(value) is tuple:
        return *value, *map(type, value)
    array = np.asarray(value)
    if array.dtype == object:
        return array.shape, frozen(array.ravel().tolist())
    return array.dtype, array.shape, array.tobytes()
