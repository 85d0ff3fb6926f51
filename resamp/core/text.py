"""Decoding bytes of unknown encoding, and joining lists into phrases."""

import io
from collections.abc import Sequence

# Maps the surrogate of each byte that is not valid UTF-8 to the Latin-1 character of that byte.
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}


def decode_text(raw: bytes) -> str:
    """Decode a header's field as UTF-8, taking any invalid byte as Latin-1."""
    return raw.decode(errors="surrogateescape").translate(_STRAY_BYTES)


def join_words(items: Sequence[str], last: str = "and") -> str:
    """Join items into a phrase, as in "a, b and c". ``last`` is the word before the last item."""
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def decode_text_file(content: bytes) -> str:
    """Decode a text file as an editor would.

    This detects UTF-8, UTF-16 and UTF-32, converts line endings, and strips trailing end-of-file
    marks and NULs.
    """
    from json import detect_encoding

    text = io.TextIOWrapper(io.BytesIO(content), detect_encoding(content), "replace").read()
    return text.rstrip("\x1a\0")
