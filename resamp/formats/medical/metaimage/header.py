"""Parses the text header of a MetaImage file."""

import re
from typing import BinaryIO

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.text import decode_text
from resamp.formats.io.refusals import DamagedFile

# The NumPy type for each ElementType, without its "MET_". The first match is the one written.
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
# Each field's usual name, by its name or a synonym in lower case.
FIELDS = {name.lower(): name for name in _NAMES.split()} | {
    **dict.fromkeys(("position", "origin", "imageposition"), "Offset"),
    **dict.fromkeys(("rotation", "orientation"), "TransformMatrix"),
    "elementbyteordermsb": "BinaryDataByteOrderMSB",
}
_MAX_LINE_BYTES = 1 << 20


class MetaImageHeader:
    """A header's fields as text, with methods that parse and check them.

    The file is read up to ElementDataFile, which comes last, and is left just after that line.
    """

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path = path
        self.fields: dict[str, str] = {}
        # The lines whose names MetaIO does not define.
        self.pairs: dict[str, str] = {}
        for line_number, raw in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
            line = decode_text(raw).lstrip("\ufeff").strip().rstrip("\0\x1a")
            if "\r" in line and line_number == 1:
                raise ResampError(f"{path} ends its lines in CR alone; save it with LF or CRLF")
            if line and not line.startswith(("#", "//")):
                self._read_line(f"{path}, line {line_number}", line)
            if "ElementDataFile" in self.fields:
                break
        for name in ("DimSize", "ElementType", "ElementDataFile"):
            if name not in self.fields:
                raise DamagedFile(path, f"its header, which ElementDataFile ends, has no {name}")

    def _read_line(self, location: str, line: str) -> None:
        """Add one line's field or key/value pair. ``location`` is for messages."""
        if not (parts := re.fullmatch(r"([^=:]+?)\s*[=:]\s*(.*)", line, re.DOTALL)):
            raise ResampError(
                f"{location}: {line[:40]!r} is no MetaImage field; correct or remove it"
            )
        name, value = FIELDS.get(parts[1].lower()), parts[2]
        if name is None:
            self.pairs[parts[1]] = value
        elif self.fields.setdefault(name, value).split() != value.split() and name != "Comment":
            raise ResampError(f"{location}: {name} is given twice; remove one")

    def invalid_field_error(self, name: str, wanted: str) -> ResampError:
        """Make the error for a field whose value is not what is ``wanted``."""
        value = self.fields[name][:60]
        return ResampError(
            f"{self.path} has {name} = {value!r}, which must be {wanted}; correct it"
        )

    def numbers(self, name: str, default: object, count: int = 1) -> Array:
        """Parse a field as ``count`` finite numbers. An absent one gives the default, repeated."""
        if name not in self.fields:
            return np.broadcast_to(np.ravel(np.array(default, float)), count)
        try:
            values = np.array(self.fields[name].split(), float)
        except ValueError:
            values = np.empty(0)
        if len(values) != count or not np.isfinite(values).all():
            raise self.invalid_field_error(name, "a number" if count == 1 else f"{count} numbers")
        return values

    def integers(self, name: str, default: int, count: int = 1, minimum: int = 1) -> list[int]:
        """Parse a field as ``count`` whole numbers, none below ``minimum``."""
        values = self.numbers(name, default, count)
        if (values % 1).any() or (values < minimum).any():
            raise self.invalid_field_error(name, f"whole, and at least {minimum}")
        return list(map(int, values))

    def is_true(self, name: str, default: bool = False) -> bool:
        """Parse a field as a boolean, by its first character: T or 1, F or 0."""
        if (value := self.fields.get(name, str(default))[:1].upper()) not in tuple("T1F0"):
            raise self.invalid_field_error(name, "True or False")
        return value in "T1"
