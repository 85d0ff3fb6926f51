"""Bytes, and lists, as text."""

import io
from collections.abc import Sequence

# A byte that is no part of a UTF-8 character is the Latin-1 character of that number.
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}


def decoded_text(raw: bytes) -> str:
    """Text from a header's field."""
    return raw.decode(errors="surrogateescape").translate(_STRAY_BYTES)


def in_words(items: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def file_text(content: bytes) -> str:
    """A text file as an editor shows it."""
    from json import detect_encoding

    text = io.TextIOWrapper(io.BytesIO(content), detect_encoding(content), "replace").read()
    return text.rstrip("\x1a\0")
