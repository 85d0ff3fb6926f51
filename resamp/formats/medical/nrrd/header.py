"""The text of a NRRD header: fields ("name: value") and key/value pairs ("key:=value")."""

import re
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import nrrd
import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.text import decoded_text
from resamp.formats.io.refusals import Damaged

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
TYPES = {name: names[0] if "float" in name else name for name, names in _TYPE_NAMES.items()}
# Teem reads a field's name with or without its spaces.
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
_KEYWORDS = ("type", "encoding", "endian", "space")
_VECTORS = ("space origin", "space directions", "measurement frame")
_LONGEST_LINE = 1 << 24
LPS = "left-posterior-superior"
_SIGNS = {
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    LPS: (-1, -1, 1),
}


class Header(NamedTuple):
    fields: dict[str, Any]
    pairs: dict[str, str]
    # The lines after "data file: LIST".
    listed_files: list[str]
    # Where attached data begin.
    end: int


def read_header(path: str, file: BinaryIO) -> Header:
    header = Header({}, {}, [], 0)
    if b"\r" in file.readline(_LONGEST_LINE).rstrip():
        raise ResampError(f"{path} ends its lines in CR alone; save it with LF or CRLF")
    number = 1
    while line := decoded_text(file.readline(_LONGEST_LINE)).strip("\r\n"):
        number += 1
        if not line.strip():
            break
        if header.fields.get("data file", "").split()[:1] == ["LIST"]:
            header.listed_files.append(line.strip())
        elif not line.lstrip().startswith("#"):
            _read_line(f"{path}, line {number}", line, header)
    for name in ("type", "sizes", "encoding"):
        if name not in header.fields:
            raise Damaged(path, f"its header has no {name!r} before its first blank line")
    return header._replace(end=file.tell())


def _read_line(place: str, line: str, header: Header) -> None:
    spelling, colon, value = line.partition(":")
    name = _FIELDS.get("".join(spelling.lower().split()))
    if ":=" in line and (name is None or value.startswith("=")):
        key, _, value = line.partition(":=")
        header.pairs[_unescaped(key)] = _unescaped(value.rstrip())
        return
    if not colon or name is None:
        raise ResampError(f"{place}: {line[:40]!r} is no NRRD field; correct or remove that line")
    value = value.strip()
    if name in _KEYWORDS:
        value = " ".join(value.lower().split())
    elif name in _VECTORS:
        tidy = re.sub(r"\s*,\s*", ",", value.lower()).replace(")(", ") (")
        value = " ".join(re.sub(r"(?<=\()\s+|\s+(?=\))", "", tidy).split())
    try:
        with np.errstate(invalid="ignore"):  # it tries each vector as integers
            parsed = nrrd.read_header(["NRRD0005", f"{name}: {value}"])[name]
    except (ValueError, IndexError, nrrd.NRRDError):
        raise ResampError(f"{place}: {value[:60]!r} is no valid {name}; correct it") from None
    if name in header.fields and str(header.fields[name]) != str(parsed):
        raise ResampError(f"{place}: {name} is given twice; remove one")
    header.fields[name] = parsed


def stored_type(path: str, fields: dict[str, Any], binary: bool) -> np.dtype[Any]:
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
    """The full name of an anatomical frame, such as "LPS"; None for any other space."""
    name = spelling.lower().replace(" ", "-").replace("_", "-").removesuffix("-time")
    for full in _SIGNS:
        initials = "".join(word[0] for word in full.split("-"))
        if name in (full, full.replace("-", ""), initials, initials + "t"):
            return full
    return None


def flip(space: str) -> Array:
    """Takes that frame to RAS, and back."""
    return np.diag([*_SIGNS[space], 1.0])


def _unescaped(text: str) -> str:
    return re.sub(r"\\([n\\])", lambda match: "\n" if match[1] == "n" else "\\", text)


def _escaped(text: str) -> str:
    return one_line(text.replace("\\", "\\\\").replace("\r\n", "\n").replace("\n", "\\n"))


def one_line(text: str) -> str:
    return re.sub("[\0-\x08\n-\x1f]", " ", text)


def quoted(texts: Iterable[str]) -> str:
    plain = (one_line(text).rstrip("\\").replace('"', '\\"') for text in texts)
    return " ".join(f'"{text}"' for text in plain)


def numbers(values: Iterable[float]) -> str:
    return " ".join(map(_number, values))


def vectors(rows: Iterable[Any]) -> str:
    return " ".join("none" if r is None else f"({','.join(map(_number, r))})" for r in rows)


def _number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def header_bytes(fields: dict[str, str], pairs: dict[str, str]) -> bytes:
    lines = ["NRRD0005" if "measurement frame" in fields else "NRRD0004"]
    lines += [f"{name}: {one_line(value)}" for name, value in fields.items()]
    for key, value in pairs.items():
        # A key must not read as a comment or, to pynrrd, as a field.
        safe = _escaped(key).replace(":=", ": =").lstrip("#")
        taken = "".join(safe.partition(":")[0].lower().split()) in _FIELDS
        lines.append(f"{'_' * taken}{safe or '_'}:={_escaped(value)}")
    return "\n".join([*lines, "", ""]).encode(errors="replace")
