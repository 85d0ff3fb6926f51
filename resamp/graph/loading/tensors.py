"""Read TensorProtos as arrays, with external and sparse data, and small helpers for dtypes."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.settings import Limits
from resamp.graph.loading.structure import summarise_error


def dtype_of(element_type: int) -> np.dtype[Any]:
    """Return the NumPy dtype for one of ONNX's element type codes."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise ResampError(f"element type {element_type} is not one of ONNX's") from None


def type_name(dtype: np.dtype[Any] | None) -> str:
    """Return a dtype's name for messages, with "string" for objects and "unknown" for None."""
    if dtype is None:
        return "unknown"
    return "string" if dtype.kind == "O" else dtype.name


def is_numpy_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy itself defines the dtype. bfloat16 and narrower types are ml_dtypes'."""
    return dtype.type.__module__ == "numpy"


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype to compute in: float32 for the 16-bit floats, else the same one.

    The result is then rounded to 16 bits only once.
    """
    return np.dtype(np.float32) if dtype.type.__name__ in ("float16", "bfloat16") else dtype


def broadcast_along(values: Array, axis: int, rank: int) -> Array:
    """Reshape one value, or one for each index of ``axis``, to broadcast over ``rank`` axes."""
    return values.reshape((-1,) + (1,) * (rank - axis - 1))


def read_only(array: Array) -> Array:
    """Return a view through which no operator can change a constant or the caller's input."""
    view = array.view()
    view.flags.writeable = False
    return view


def read_tensor(tensor: onnx.TensorProto, folder: Path | None, limits: Limits) -> Array:
    """Read a tensor as a read-only array. Any external data must lie in ``folder``."""
    dtype = dtype_of(tensor.data_type)
    if any(length < 0 for length in tensor.dims):
        raise ResampError(f"its shape {list(tensor.dims)} has a negative length")
    limits.check_tensor(tensor.dims, dtype)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        content = read_external_data(tensor, folder)
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    try:
        return read_only(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, OverflowError) as error:
        raise ResampError(
            f"its data is not {type_name(dtype)} of shape {list(tensor.dims)} "
            f"({summarise_error(error)})"
        ) from None


def read_sparse_tensor(
    sparse: onnx.SparseTensorProto, folder: Path | None, limits: Limits
) -> Array:
    """Read a sparse tensor as a dense, read-only array."""
    values = read_tensor(sparse.values, folder, limits)
    indices = read_tensor(sparse.indices, folder, limits)
    limits.check_tensor(sparse.dims, values.dtype)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError) as error:
        raise ResampError(
            f"its sparse data does not fit its shape ({summarise_error(error)})"
        ) from None
    return read_only(dense)


def read_external_data(tensor: onnx.TensorProto, folder: Path | None) -> bytes:
    """Read a tensor's bytes from its data file, which must lie inside the model's folder."""
    size = math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise ResampError(
            f"its data is in {location!r}, and a ModelProto has no folder: pass the model's path"
        )
    try:
        # Links are followed first, so none can lead out of the folder.
        path = Path(os.path.realpath(folder / location.replace("\\", "/")))
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
    except (ValueError, TypeError):
        raise ResampError(f"its external data entry {entries} is not understood") from None
    if not path.is_relative_to(os.path.realpath(folder)):
        raise ResampError(
            f"its external data {location!r} lies outside the model's folder: keep it beside the "
            "model, as a file and not a link"
        )
    if not path.is_file():
        raise ResampError(f"its external data {location!r} is missing: copy it beside the model")
    if length > size:
        raise ResampError(f"its external data has {length} bytes where its shape takes {size}")
    try:
        if offset < 0 or offset + max(length, 0) > path.stat().st_size:
            raise ResampError(f"its external data {location!r} is cut short: copy it again")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size if length < 0 else length)
    except OSError as error:
        raise ResampError(f"cannot read its external data {location!r}: {error.strerror}") from None
