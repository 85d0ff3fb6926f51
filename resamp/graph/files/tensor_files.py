"""Tensors that are not pictures: .npy, .npz and ONNX's .pb files, and lists typed as text."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.layout import guess_axes
from resamp.formats.common.series import SeriesInfo, choose_series_index
from resamp.formats.io.refusals import DamagedFile
from resamp.graph.loading.settings import NO_LIMITS, Limits
from resamp.graph.loading.structure import summarise_error
from resamp.graph.loading.tensors import dtype_of, is_numpy_dtype, read_tensor, type_name
from resamp.graph.shapes.report import ValueType

SUFFIXES = (".npy", ".npz", ".pb")
# A .pb file is one protobuf message of under 2 GiB. This leaves 64 KiB for its other fields.
_MAX_PB_BYTES = 2**31 - 2**16
_BOOLEANS = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+]?(nan|inf|infinity|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\d+/0*[1-9]\d*)")


def parse_literal(text: str) -> float | list[float] | None:
    """Parse a text such as 1,1,2.5,2.5 or [1, 1/3] or true. Return None for any other text."""
    plain = re.sub(r"[][()]", " ", text.replace("−", "-")).strip().removesuffix(",").lower()
    words = re.split(r"\s*,\s*|\s+", plain.strip()) if plain else []
    if not all(word in _BOOLEANS or _NUMBER.fullmatch(word) for word in words):
        return None
    numbers = [_parse_number(word) for word in words]
    return numbers[0] if len(numbers) == 1 and not re.search(r"[,[]", text) else numbers


def _parse_number(word: str) -> bool | int | float:
    if word in _BOOLEANS:
        return _BOOLEANS[word]
    if word.lstrip("+-").isdigit() and len(word) <= 20 and -(2**63) <= int(word) < 2**64:
        return int(word)
    numerator, _, denominator = word.partition("/")
    return float(numerator) / float(denominator or 1)


def detect_suffix(path: Path) -> str | None:
    """Return ".npy", ".npz" or ".pb" for a tensor file, and None for anything else.

    The first two are recognised by content, and .pb by name, since it has no magic number.
    """
    if path.is_dir():
        return None
    with path.open("rb") as file:
        start = file.read(6)
    if start == b"\x93NUMPY":
        return ".npy"
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        return ".npz"
    return ".pb" if path.suffix.lower() == ".pb" else None


def read_npy(path: Path, limits: Limits) -> Array:
    try:
        # Mapping compares the header with the file's size before anything is allocated.
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise _unreadable_error(path, error) from None
    limits.check_tensor(mapped.shape, mapped.dtype)
    return _to_native_tensor(path, np.array(mapped))


def read_npz(path: Path, limits: Limits) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                limits.check_tensor([member.file_size], np.dtype(np.uint8))
                with archive.open(member) as file:
                    array = np.lib.format.read_array(file, allow_pickle=False)
                arrays[member.filename.removesuffix(".npy")] = _to_native_tensor(path, array)
    except ResampError:
        raise
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise _unreadable_error(path, error) from None
    return arrays


def _to_native_tensor(path: Path, array: Array) -> Array:
    """Return the array in native byte order, and refuse a dtype that no tensor has."""
    if array.dtype.kind not in "biufcUS":
        raise ResampError(
            f"{path} holds {array.dtype}, which is no tensor type: save plain numbers"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _unreadable_error(path: Path, error: Exception) -> ResampError:
    return ResampError(
        f"{path} is cut short, damaged or pickled ({summarise_error(error)}): save it again"
    )


def read_pb_name(path: Path) -> str:
    """Return the name inside a tensor's .pb file, or "" if it has none."""
    try:
        name = onnx.TensorProto.FromString(path.read_bytes()).name
    except DecodeError:
        return ""
    return name if isinstance(name, str) else ""


def read_pb_tensors(path: Path) -> list[onnx.TensorProto]:
    """Read a .pb file with no model to say what it holds: a tensor, or a sequence's tensors.

    Return an empty list if it holds neither.
    """
    content = path.read_bytes()
    with suppress(DecodeError):
        items = list(onnx.SequenceProto.FromString(content).tensor_values)
        if items and all(item.data_type for item in items):
            return items
    try:
        tensor = onnx.TensorProto.FromString(content)
    except DecodeError as error:
        # A tensor starts with its lengths and then its type, a number; a model has text there.
        if re.match(rb"(\x08[\x80-\xff]*[\0-\x7f])*\x10", content):
            raise DamagedFile(str(path), error) from None
        return []
    return [tensor] if tensor.data_type else []


def pb_as_image(path: Path, series: int | str | None) -> Raster:
    """Open a .pb tensor as an image, with guessed axes. Each tensor of a sequence is a series."""
    tensors = read_pb_tensors(path)
    listed = [
        SeriesInfo(t.name, tuple(t.dims), "", type_name(dtype_of(t.data_type))) for t in tensors
    ]
    tensor = tensors[choose_series_index(str(path), listed, series)]
    try:
        array = read_tensor(tensor, path.parent, NO_LIMITS)
    except ResampError as error:
        raise DamagedFile(str(path), error) from None
    metadata = {"format": "ONNX tensor", "axes_guessed": True}
    named = {"name": tensor.name} if tensor.name else {}
    return Raster(array, guess_axes(array.shape), None, metadata | named)


def npz_as_image(path: Path, series: int | str | None) -> Raster:
    """Open one array of a .npz as an image, with guessed axes. Each array is a series."""
    arrays = read_npz(path, NO_LIMITS)
    if not arrays:
        raise ResampError(f"{path} holds no array: save it again")
    listed = [SeriesInfo(name, array.shape, "", array.dtype.name) for name, array in arrays.items()]
    name = listed[choose_series_index(str(path), listed, series)].name
    metadata = {"format": "NumPy archive", "axes_guessed": True, "name": name}
    return Raster(arrays[name], guess_axes(arrays[name].shape), None, metadata)


def read_pb(path: Path, wanted: ValueType, limits: Limits) -> Any:
    """Read a .pb file as the tensor, sequence or optional that the model declares.

    Protobuf itself does not say which of these a file holds.
    """
    content = path.read_bytes()
    try:
        if wanted.type_name.startswith("sequence"):
            items = onnx.SequenceProto.FromString(content).tensor_values
            return [read_tensor(item, path.parent, limits) for item in items]
        if wanted.type_name.startswith("optional"):
            optional = onnx.OptionalProto.FromString(content)
            if optional.HasField("sequence_value"):
                items = optional.sequence_value.tensor_values
                return [read_tensor(item, path.parent, limits) for item in items]
            if not optional.HasField("tensor_value"):
                return None
            return read_tensor(optional.tensor_value, path.parent, limits)
        return read_tensor(onnx.TensorProto.FromString(content), path.parent, limits)
    except (DecodeError, ResampError) as error:
        raise ResampError(
            f"{path} is no ONNX tensor, or is cut short: {summarise_error(error)}"
        ) from None


def check_writable(suffix: str, name: str, dtype: np.dtype[Any] | str | None) -> None:
    """Refuse a container, or a dtype that NumPy lacks, in any file but a .pb."""
    if suffix == ".pb":
        return
    if isinstance(dtype, str):
        raise ResampError(f"output {name!r} is a {dtype}: write it to a .pb file")
    if dtype is not None and not is_numpy_dtype(dtype):
        raise ResampError(
            f"output {name!r} is {dtype}, which only .pb can hold: use that, or `dtype='float32'`"
        )


def write_tensors(file: BinaryIO, suffix: str, values: Mapping[str, Any]) -> None:
    """Write one value to a .pb or a .npy file, or any number of them to a .npz."""
    if suffix == ".pb":
        [(name, value)] = values.items()
        if isinstance(value, list):
            file.write(numpy_helper.from_list(value, name).SerializeToString())
        elif not isinstance(value, np.ndarray) or value.nbytes >= _MAX_PB_BYTES:
            raise ResampError(f"output {name!r} is no tensor under 2 GiB, so .pb cannot hold it")
        else:
            file.write(numpy_helper.from_array(value, name).SerializeToString())
        return
    arrays = {n: v.astype(str) if v.dtype.kind == "O" else v for n, v in values.items()}
    if suffix == ".npy":
        np.save(file, *arrays.values())
        return
    # np.savez takes the names as keywords, so it fails on an output called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
