"""The text of a MetaImage header."""

import re
from typing import BinaryIO

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.text import decoded_text
from resamp.formats.io.refusals import Damaged

TYPES = {
    **{"CHAR": "int8", "UCHAR": "uint8", "SHORT": "int16", "USHORT": "uint16", "INT": "int32"},
    **{"UINT": "uint32", "LONG_LONG": "int64", "ULONG_LONG": "uint64", "FLOAT": "float32"},
    **{"DOUBLE": "float64", "LONG": "int32", "ULONG": "uint32"},
}
_NAMES = """ObjectType ObjectSubType NDims DimSize ElementType ElementNumberOfChannels BinaryData
    BinaryDataByteOrderMSB CompressedData CompressedDataSize HeaderSize ElementDataFile Offset
    TransformMatrix ElementSpacing ElementSize DistanceUnits AnatomicalOrientation CenterOfRotation
    ElementToIntensityFunctionSlope ElementToIntensityFunctionOffset ElementMin ElementMax
    ElementNBits Comment Name Modality AcquisitionDate ID ParentID Color SequenceID TransformType"""
FIELDS = {name.lower(): name for name in _NAMES.split()} | {
    **dict.fromkeys(("position", "origin", "imageposition"), "Offset"),
    **dict.fromkeys(("rotation", "orientation"), "TransformMatrix"),
    "elementbyteordermsb": "BinaryDataByteOrderMSB",
}
_LONGEST_LINE = 1 << 20


class Header:
    """Reads as far as ElementDataFile, which comes last."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path = path
        self.fields: dict[str, str] = {}
        # What MetaIO has no name for.
        self.pairs: dict[str, str] = {}
        for number, raw in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            line = decoded_text(raw).lstrip("\ufeff").strip().rstrip("\0\x1a")
            if "\r" in line and number == 1:
                raise ResampError(f"{path} ends its lines in CR alone; save it with LF or CRLF")
            if line and not line.startswith(("#", "//")):
                self._read_line(f"{path}, line {number}", line)
            if "ElementDataFile" in self.fields:
                break
        for name in ("DimSize", "ElementType", "ElementDataFile"):
            if name not in self.fields:
                raise Damaged(path, f"its header, which ElementDataFile ends, has no {name}")

    def _read_line(self, place: str, line: str) -> None:
        if not (parts := re.fullmatch(r"([^=:]+?)\s*[=:]\s*(.*)", line, re.DOTALL)):
            raise ResampError(f"{place}: {line[:40]!r} is no MetaImage field; correct or remove it")
        name, value = FIELDS.get(parts[1].lower()), parts[2]
        if name is None:
            self.pairs[parts[1]] = value
        elif self.fields.setdefault(name, value).split() != value.split() and name != "Comment":
            raise ResampError(f"{place}: {name} is given twice; remove one")

    def invalid(self, name: str, wanted: str) -> ResampError:
        value = self.fields[name][:60]
        return ResampError(
            f"{self.path} has {name} = {value!r}, which must be {wanted}; correct it"
        )

    def numbers(self, name: str, default: object, count: int = 1) -> Array:
        if name not in self.fields:
            return np.broadcast_to(np.ravel(np.array(default, float)), count)
        try:
            values = np.array(self.fields[name].split(), float)
        except ValueError:
            values = np.empty(0)
        if len(values) != count or not np.isfinite(values).all():
            raise self.invalid(name, "a number" if count == 1 else f"{count} numbers")
        return values

    def integers(self, name: str, default: int, count: int = 1, least: int = 1) -> list[int]:
        values = self.numbers(name, default, count)
        if (values % 1).any() or (values < least).any():
            raise self.invalid(name, f"whole, and at least {least}")
        return list(map(int, values))

    def is_true(self, name: str, default: bool = False) -> bool:
        if (value := self.fields.get(name, str(default))[:1].upper()) not in tuple("T1F0"):
            raise self.invalid(name, "True or False")
        return value in "T1"
