"""ITK's linear transforms, as ANTs, SimpleITK and Slicer write them, in text or binary.

Each takes a point p of the reference to M (p − centre) + centre + translation, in LPS.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.transforms.text import finite, number

_CLASS = re.compile(r"(\w+?)_(?:double|float)_(\d)_(\d)", re.ASCII)
_MATLAB_HEADER = 20


@dataclass
class Record:
    kind: str
    numbers: dict[str, Array] = field(default_factory=dict)


def is_text(text: str) -> bool:
    return bool(re.search(r"^\W*(Insight Transform File|Transform[ \t]*:)", text, re.M | re.I))


def is_binary(content: bytes) -> bool:
    return bool(re.match(rb"\w+Transform\w*_(double|float)_\d_\d\0", content[_MATLAB_HEADER:300]))


def from_text(text: str, name: str) -> Array:
    records: list[Record] = []
    for place, line in enumerate(text.split("\n"), 1):
        key, _, rest = (part.strip() for part in line.partition("#")[0].partition(":"))
        if key.lower() == "transform":
            records.append(Record(rest))
        elif key.lower() in ("parameters", "fixedparameters"):
            values = [number(word) for word in rest.split()]
            if None in values:
                word = rest.split()[values.index(None)]
                raise ResampError(f"{name}, line {place}: {word[:40]!r} is not a number")
            if not records or key.lower() in records[-1].numbers:
                raise ResampError(f"{name}, line {place}: {key} belongs to no Transform line")
            records[-1].numbers[key.lower()] = np.array(values, np.float64)
        elif records and key:
            raise ResampError(f"{name}, line {place}: {key[:40]!r} is no part of an ITK transform")
    return _matrix(records, name)


def from_binary(content: bytes, name: str) -> Array:
    """A MATLAB 4 file: for each transform a vector named after its class, then one named fixed."""
    records: list[Record] = []
    at = 0
    while at < len(content):
        label, values, at = _matlab_vector(content, at, name)
        if label == "fixed" and records:
            records[-1].numbers["fixedparameters"] = values
        else:
            records.append(Record(label, {"parameters": values}))
    return _matrix(records, name)


def _matlab_vector(content: bytes, at: int, name: str) -> tuple[str, Array, int]:
    damaged = ResampError(f"{name} is a cut or damaged ITK transform: make it again")
    if at + _MATLAB_HEADER > len(content):
        raise damaged
    order = "<" if struct.unpack_from("<I", content, at)[0] < 1000 else ">"
    kind, rows, columns, imaginary, letters = struct.unpack_from(f"{order}5I", content, at)
    start = at + _MATLAB_HEADER + letters
    label = content[at + _MATLAB_HEADER : start].rstrip(b"\0").decode("latin-1")
    # Refuse a spline or a field by its name: it may be longer than what was read of the file.
    if _CLASS.fullmatch(label):
        _builder(label, name, allow_composite=True)
    if kind % 1000 not in (0, 10) or imaginary:
        raise damaged
    dtype = np.dtype(order + ("f4" if kind % 1000 else "f8"))
    end = start + rows * columns * dtype.itemsize
    if end > len(content):
        raise damaged
    with np.errstate(invalid="ignore"):
        return label, np.frombuffer(content[start:end], dtype).astype(np.float64), end


def _matrix(records: list[Record], name: str) -> Array:
    records = [record for record in records if not record.kind.startswith("CompositeTransform_")]
    if len(records) != 1:
        found = (
            f"a list of {len(records)} transforms" if records else "an empty or packed composite"
        )
        raise ResampError(
            f"{name} is {found}, but one was expected: "
            "save each to a file of its own, and give each with `transforms`"
        )
    [record] = records
    rank, count, build = _builder(record.kind, name)
    parameters = finite(record.numbers.get("parameters", np.zeros(0)), name)
    fixed = finite(record.numbers.get("fixedparameters", np.zeros(0)), name)
    if len(parameters) != count:
        raise ResampError(
            f"{name} has {len(parameters)} parameters, but {record.kind} needs {count}"
        )
    has_centre = build not in (_translation, _identity)
    if has_centre and len(fixed) != rank and (build, len(fixed)) != (_euler, 4):
        raise ResampError(
            f"{name} has {len(fixed)} fixed parameters, but its centre needs {rank}: is it cut?"
        )
    centre = fixed[:rank] if has_centre else np.zeros(rank)
    matrix = np.eye(rank + 1)
    with np.errstate(all="ignore"):
        linear, translation = build(parameters, fixed, rank)
        matrix[:rank, :rank] = linear
        matrix[:rank, rank] = translation + centre - linear @ centre
    return finite(matrix, name)


# (parameters, fixed parameters, rank) -> (M, translation)
Builder = Callable[[Array, Array, int], tuple[Array, Array]]


def _builder(kind: str, name: str, allow_composite: bool = False) -> tuple[int, int, Builder]:
    """The rank of an ITK class, how many parameters it has, and what they mean."""
    match = _CLASS.fullmatch(kind)
    if match and match[2] == match[3]:
        rank = int(match[2])
        counts, build = KINDS.get(match[1], ({}, _identity))
        if rank in counts or (allow_composite and match[1] == "CompositeTransform"):
            return rank, counts.get(rank, 0), build
    raise ResampError(
        f"{name} holds an ITK {kind[:60]!r}, but a 2-D or 3-D affine, similarity or rigid "
        "transform was expected: convert it to an affine or a displacement field"
    )


def _identity(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.eye(rank), np.zeros(rank)


def _translation(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.eye(rank), parameters


def _scale(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.diag(parameters), np.zeros(rank)


def _affine(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return parameters[:-rank].reshape(rank, rank), parameters[-rank:]


def _euler(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    if rank == 2:
        return _turn(parameters[0], 0, 1, 2), parameters[1:]
    x, y, z = (_turn(parameters[k], (k + 1) % 3, (k + 2) % 3, 3) for k in range(3))
    in_zyx_order = len(fixed) == 4 and fixed[3] != 0
    return (z @ y @ x if in_zyx_order else z @ x @ y), parameters[3:]


def _versor(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    axis = parameters[:3] / max(float(np.linalg.norm(parameters[:3])), 1.0)
    quaternion = np.append(axis, np.sqrt(max(1 - float(axis @ axis), 0.0)))
    return _rotation(quaternion), parameters[3:6] if len(parameters) > 3 else np.zeros(3)


def _quaternion(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return _rotation(parameters[:4]), parameters[4:]


def _similarity(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    if rank == 2:
        return parameters[0] * _turn(parameters[1], 0, 1, 2), parameters[2:]
    rotation, translation = _versor(parameters, fixed, rank)
    return parameters[6] * rotation, translation


def _turn(angle: float, first: int, second: int, rank: int) -> Array:
    matrix = np.eye(rank)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[second, first], matrix[first, second] = np.sin(angle), -np.sin(angle)
    return matrix


def _rotation(quaternion: Array) -> Array:
    x, y, z, w = quaternion
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    vector = quaternion[:3]
    return (w * w - vector @ vector) * np.eye(3) + 2 * np.outer(vector, vector) + 2 * w * cross


# Class -> (its number of parameters at each rank, builder)
KINDS: dict[str, tuple[dict[int, int], Builder]] = {
    "AffineTransform": ({2: 6, 3: 12}, _affine),
    "MatrixOffsetTransformBase": ({2: 6, 3: 12}, _affine),
    "Rigid3DTransform": ({3: 12}, _affine),
    "Rigid2DTransform": ({2: 3}, _euler),
    "Euler2DTransform": ({2: 3}, _euler),
    "Euler3DTransform": ({3: 6}, _euler),
    "VersorTransform": ({3: 3}, _versor),
    "VersorRigid3DTransform": ({3: 6}, _versor),
    "QuaternionRigidTransform": ({3: 7}, _quaternion),
    "Similarity2DTransform": ({2: 4}, _similarity),
    "Similarity3DTransform": ({3: 7}, _similarity),
    "ScaleTransform": ({2: 2, 3: 3}, _scale),
    "TranslationTransform": ({2: 2, 3: 3}, _translation),
    "IdentityTransform": ({2: 0, 3: 0}, _identity),
}
