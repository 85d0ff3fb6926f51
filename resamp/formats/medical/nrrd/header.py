"""Parses and formats a NRRD header: fields ("name: value") and key/value pairs ("key:=value")."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.text import decode_text
from resamp.formats.io.refusals import DamagedFile

# The other spellings that NRRD allows for each NumPy type.
_TYPE_NAMES = {
    "int8": ("signed char", "char"),
    "uint8": ("uchar", "unsigned char"),
    "int16": ("short", "short int", "signed short", "signed short int"),
    "uint16": ("ushort", "unsigned short", "unsigned short int"),
    "int32": ("int", "signed int"),
    "uint32": ("uint", "unsigned int"),
    "int64": ("longlong", "long long", "long long int", "signed long long", "signed long long int"),
    "uint64": ("ulonglong", "unsigned long long", "unsigned long long int"),
    "float32": ("float",),
    "float64": ("double",),
}
# The spelling that is written for each NumPy type.
TYPES = {name: names[0] if "float" in name else name for name, names in _TYPE_NAMES.items()}
# Each field's name, by its spelling without spaces: Teem reads a name with or without them.
_FIELDS = {
    name.replace(" ", ""): name
    for name in (
        *("dimension", "type", "sizes", "encoding", "endian", "content", "sample units"),
        *("line skip", "byte skip", "data file", "min", "max", "old min", "old max", "number"),
        *("spacings", "thicknesses", "axis mins", "axis maxs", "centerings", "kinds", "labels"),
        *("units", "space", "space dimension", "space units", "space origin", "space directions"),
        *("measurement frame", "block size"),
    )
} | {"centers": "centerings"}
_MAX_LINE_BYTES = 1 << 24
LPS = "left-posterior-superior"
# The signs that take x, y and z from each anatomical space to RAS.
_SIGNS_TO_RAS = {
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    LPS: (-1, -1, 1),
}


class NrrdHeader(NamedTuple):
    """A parsed header. Its per-axis fields are in the file's order, the fastest axis first."""

    fields: dict[str, Any]
    pairs: dict[str, str]
    # The lines after "data file: LIST".
    listed_files: list[str]
    # The byte at which attached data begin.
    end: int


def read_header(path: str, file: BinaryIO) -> NrrdHeader:
    """Parse a header up to its first blank line, and check that it has the required fields."""
    header = NrrdHeader({}, {}, [], 0)
    if b"\r" in file.readline(_MAX_LINE_BYTES).rstrip():
        raise ResampError(f"{path} ends its lines in CR alone; save it with LF or CRLF")
    line_number = 1
    while line := decode_text(file.readline(_MAX_LINE_BYTES)).strip("\r\n"):
        line_number += 1
        if not line.strip():
            break
        if header.fields.get("data file", "").split()[:1] == ["LIST"]:
            header.listed_files.append(line.strip())
        elif not line.lstrip().startswith("#"):
            _read_line(f"{path}, line {line_number}", line, header)
    for name in ("type", "sizes", "encoding"):
        if name not in header.fields:
            raise DamagedFile(path, f"its header has no {name!r} before its first blank line")
    return header._replace(end=file.tell())


def _read_line(location: str, line: str, header: NrrdHeader) -> None:
    """Add one line's field or key/value pair to the header. ``location`` is for messages."""
    spelling, colon, value = line.partition(":")
    name = _FIELDS.get("".join(spelling.lower().split()))
    if ":=" in line and (name is None or value.startswith("=")):
        key, _, value = line.partition(":=")
        header.pairs[_unescape(key)] = _unescape(value.rstrip())
        return
    if not colon or name is None:
        raise ResampError(
            f"{location}: {line[:40]!r} is no NRRD field; correct or remove that line"
        )
    try:
        parsed = _PARSERS.get(name, str)(value := value.strip())
    except ValueError:
        raise ResampError(f"{location}: {value[:60]!r} is no valid {name}; correct it") from None
    if name in header.fields and str(header.fields[name]) != str(parsed):
        raise ResampError(f"{location}: {name} is given twice; remove one")
    header.fields[name] = parsed


def _parse_keyword(text: str) -> str:
    return " ".join(text.lower().split())


def _parse_numbers(text: str) -> Array:
    return np.array([float(word) for word in text.split()])


def _parse_lengths(text: str) -> list[int]:
    if not all(map(float.is_integer, lengths := _parse_numbers(text).tolist())):
        raise ValueError(text)
    return list(map(int, lengths))


def _parse_vectors(text: str) -> Array:
    """Parse vectors into a matrix: a row for each "(x,y,z)", and a row of NaN for each "none"."""
    if re.sub(_VECTOR, "", text := text.lower()).strip():
        raise ValueError(text)
    rows = [[*map(float, row.split(","))] if row else None for row in re.findall(_VECTOR, text)]
    [length] = {len(row) for row in rows if row}
    return np.array([row or [np.nan] * length for row in rows])


def _parse_vector(text: str) -> Array:
    [vector] = _parse_vectors(text)
    return vector


_VECTOR = r"\(([^()]+)\)|none"
# The parser of each field's value. Any other field is text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("type", "encoding", "endian", "space"), _parse_keyword),
    **dict.fromkeys(("dimension", "space dimension", "line skip", "byte skip"), int),
    **dict.fromkeys(("min", "max", "old min", "old max"), float),
    **dict.fromkeys(("spacings", "thicknesses", "axis mins", "axis maxs"), _parse_numbers),
    **dict.fromkeys(("kinds", "centerings"), str.split),
    **dict.fromkeys(("labels", "units", "space units"), shlex.split),
    **dict.fromkeys(("space directions", "measurement frame"), _parse_vectors),
    "space origin": _parse_vector,
    "sizes": _parse_lengths,
}


def stored_type(path: str, fields: dict[str, Any], binary: bool) -> np.dtype[Any]:
    """Return the dtype of the stored values. Only ``binary`` data have a byte order."""
    spelling = fields["type"].removesuffix("_t")
    names = [name for name, others in _TYPE_NAMES.items() if spelling in (name, *others)]
    if not names:
        raise ResampError(f"{path} has the NRRD type {fields['type']!r}, which is not read")
    dtype = np.dtype(names[0])
    if dtype.itemsize == 1 or not binary:
        return dtype
    if fields.get("endian") not in ("little", "big"):
        raise ResampError(f"{path} names no byte order; add 'endian: little' or 'endian: big'")
    return dtype.newbyteorder("<" if fields["endian"] == "little" else ">")


def patient_space(spelling: str) -> str | None:
    """Return the full name of an anatomical space, such as "LPS", or None for any other space."""
    name = spelling.lower().replace(" ", "-").replace("_", "-").removesuffix("-time")
    for full in _SIGNS_TO_RAS:
        initials = "".join(word[0] for word in full.split("-"))
        if name in (full, full.replace("-", ""), initials, initials + "t"):
            return full
    return None


def flip_to_ras(space: str) -> Array:
    """Return the 4×4 matrix that takes an anatomical space to RAS. It is its own inverse."""
    return np.diag([*_SIGNS_TO_RAS[space], 1.0])


def _unescape(text: str) -> str:
    return re.sub(r"\\([n\\])", lambda match: "\n" if match[1] == "n" else "\\", text)


def _escape(text: str) -> str:
    return to_one_line(text.replace("\\", "\\\\").replace("\r\n", "\n").replace("\n", "\\n"))


def to_one_line(text: str) -> str:
    """Replace line breaks and all other control characters but the tab with spaces."""
    return re.sub("[\0-\x08\n-\x1f]", " ", text)


def format_strings(texts: Iterable[str]) -> str:
    """Format a list of strings, each in double quotes."""
    plain = (to_one_line(text).rstrip("\\").replace('"', '\\"') for text in texts)
    return " ".join(f'"{text}"' for text in plain)


def format_numbers(values: Iterable[float]) -> str:
    return " ".join(map(_format_number, values))


def format_vectors(rows: Iterable[Iterable[float] | None]) -> str:
    """Format each row as "(x,y,z)", or as "none" if it is None."""
    return " ".join("none" if r is None else f"({','.join(map(_format_number, r))})" for r in rows)


def _format_number(value: float) -> str:
    """Format a number exactly, without a trailing ".0" or a negative zero."""
    return repr(float(value) + 0.0).removesuffix(".0")


def header_bytes(fields: dict[str, str], pairs: dict[str, str]) -> bytes:
    """Encode a whole header, including the blank line that ends it."""
    lines = ["NRRD0005" if "measurement frame" in fields else "NRRD0004"]
    lines += [f"{name}: {to_one_line(value)}" for name, value in fields.items()]
    for key, value in pairs.items():
        # A key must not read as a comment or, to pynrrd, as a field.
        safe = _escape(key).replace(":=", ": =").lstrip("#")
        is_field_name = "".join(safe.partition(":")[0].lower().split()) in _FIELDS
        prefix = "_" if is_field_name else ""
        lines.append(f"{prefix}{safe or '_'}:={_escape(value)}")
    return "\n".join([*lines, "", ""]).encode(errors="replace")
