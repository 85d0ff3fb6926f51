"""Reads ITK's transform files, in text or binary, as ANTs, SimpleITK and Slicer write them.

A file is a list of records. If the first is a composite, the others are its parts, and the last
part acts first. Several records without a composite are one matrix for each volume.
"""

import re
import struct
from dataclasses import dataclass, field

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.transforms import itk_grids, itk_matrices
from resamp.transforms.kinds import ITK, AffineTransform, Transform, affine_series
from resamp.transforms.text import parse_number, require_finite

# Matches a class name such as AffineTransform_double_3_3. The groups are the name, the rank, and a
# B-spline's order if that is not 3.
_CLASS_NAME = re.compile(r"(\w+?)_(?:double|float)_([23])_\2(?:_([0-3]))?", re.ASCII)
# The bytes in the header of a MATLAB 4 variable, which its name follows.
_MATLAB_HEADER_BYTES = 20
# The thousands of that header's type word are its byte order, and the rest is the type of number.
_MATLAB_BIG_ENDIAN, _MATLAB_FLOAT64, _MATLAB_FLOAT32 = 1000, 0, 10
# A binary file's first class name is looked for within this many bytes of its start.
_CLASS_NAME_END = 300
_DEFAULT_SPLINE_ORDER = 3


@dataclass
class ItkRecord:
    """One transform as an ITK file lists it: its class name and its parameter arrays."""

    kind: str
    # The keys are "parameters" and "fixedparameters".
    numbers: dict[str, Array | LazyArray] = field(default_factory=dict)


def is_text(text: str) -> bool:
    """Whether the text is an ITK transform file."""
    return bool(re.search(r"^\W*(Insight Transform File|Transform[ \t]*:)", text, re.M | re.I))


def is_binary(content: bytes) -> bool:
    """Whether the bytes are the start of an ITK transform in a MATLAB 4 file."""
    start = content[_MATLAB_HEADER_BYTES:_CLASS_NAME_END]
    return bool(re.match(rb"\w+Transform\w*_(double|float)(_\d){2,3}\0", start))


def parse_text(text: str, name: str) -> list[ItkRecord]:
    """Parse the Transform, Parameters and FixedParameters lines of a text file."""
    records: list[ItkRecord] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        key, _, rest = (part.strip() for part in line.partition("#")[0].partition(":"))
        if key.lower() == "transform":
            records.append(ItkRecord(rest))
        elif key.lower() in ("parameters", "fixedparameters"):
            values = [parse_number(word) for word in rest.split()]
            if None in values:
                word = rest.split()[values.index(None)]
                raise ResampError(f"{name}, line {line_number}: {word[:40]!r} is not a number")
            if not records or key.lower() in records[-1].numbers:
                raise ResampError(f"{name}, line {line_number}: {key} belongs to no Transform line")
            records[-1].numbers[key.lower()] = np.array(values, np.float64)
        elif records and key:
            raise ResampError(
                f"{name}, line {line_number}: {key[:40]!r} is no part of an ITK transform"
            )
    return records


def parse_binary(content: bytes, name: str) -> list[ItkRecord]:
    """Parse a MATLAB 4 file.

    For each transform it has a vector that is named after the class, and then one named "fixed".
    """
    records: list[ItkRecord] = []
    offset = 0
    while offset < len(content):
        label, values, offset = _parse_matlab_vector(content, offset, name)
        if label == "fixed" and records:
            records[-1].numbers["fixedparameters"] = values
        else:
            records.append(ItkRecord(label, {"parameters": values}))
    return records


def _parse_matlab_vector(content: bytes, offset: int, name: str) -> tuple[str, Array, int]:
    """Parse the variable at this offset. Return its name, its values and the next offset."""
    damaged = ResampError(f"{name} is a cut or damaged ITK transform: make it again")
    if offset + _MATLAB_HEADER_BYTES > len(content):
        raise damaged
    order = "<" if struct.unpack_from("<I", content, offset)[0] < _MATLAB_BIG_ENDIAN else ">"
    kind, rows, columns, imaginary, name_length = struct.unpack_from(f"{order}5I", content, offset)
    start = offset + _MATLAB_HEADER_BYTES + name_length
    label = content[offset + _MATLAB_HEADER_BYTES : start].rstrip(b"\0").decode("latin-1")
    precision = kind % _MATLAB_BIG_ENDIAN
    if precision not in (_MATLAB_FLOAT64, _MATLAB_FLOAT32) or imaginary:
        raise damaged
    dtype = np.dtype(order + ("f4" if precision == _MATLAB_FLOAT32 else "f8"))
    end = start + rows * columns * dtype.itemsize
    if end > len(content):
        raise damaged
    with np.errstate(invalid="ignore"):
        return label, np.frombuffer(content[start:end], dtype).astype(np.float64), end


def transforms_from_records(records: list[ItkRecord], name: str) -> list[Transform]:
    """Convert a file's records to transforms, in the order in which they act."""
    is_composite = bool(records) and records[0].kind.startswith("CompositeTransform_")
    part_records = records[1:] if is_composite else records
    parts = [_transform_from_record(record, name) for record in part_records]
    if not parts:
        raise ResampError(
            f"{name} is an empty or packed composite: save its transforms as .h5 or .tfm"
        )
    if is_composite or len(parts) == 1:
        return parts[::-1]
    matrices = [each.matrix for each in parts if isinstance(each, AffineTransform)]
    if len(matrices) < len(parts) or len({each.rank for each in parts}) > 1:
        raise ResampError(
            f"{name} is a list of {len(parts)} transforms that is neither a composite nor a "
            "matrix for each volume: save them as a composite, or as a displacement field"
        )
    return [affine_series(name, matrices, "ITK affines", ITK)]


def _transform_from_record(record: ItkRecord, name: str) -> Transform:
    """Convert one record to a matrix or a field, refusing a class that is not supported."""
    if match := _CLASS_NAME.fullmatch(record.kind):
        kind, rank = match[1], int(match[2])
        parameters = record.numbers.get("parameters", np.zeros(0))
        fixed = require_finite(
            np.asarray(record.numbers.get("fixedparameters", ()), np.float64), name
        )
        if itk_matrices.is_matrix(kind, rank):
            parameters = require_finite(np.asarray(parameters, np.float64), name)
            return AffineTransform(
                name, itk_matrices.build_matrix(kind, rank, parameters, fixed, name)
            )
        if itk_grids.is_grid(kind):
            order = int(match[3] or _DEFAULT_SPLINE_ORDER)
            return itk_grids.build_field(kind, rank, order, parameters, fixed, name)
    raise ResampError(
        f"{name} holds an ITK {record.kind[:60]!r}, but a 2-D or 3-D matrix, B-spline or "
        "displacement field was expected: convert it to a displacement field"
    )
