"""The nested boxes that AVIF, HEIC, JPEG XL and JPEG 2000 files are made of.

A box is a 4-byte length, a 4-byte type, and its content. A length of 0 means the rest of the file,
and 1 means that an 8-byte length follows the type.
"""

from collections.abc import Iterator

Content = bytes | bytearray | memoryview
# A box's type and content.
Box = tuple[bytes, memoryview]


def iter_boxes(content: Content, start: int = 0) -> Iterator[Box]:
    """Yield each box's type and content, from the offset ``start`` to the end."""
    rest = memoryview(content)[start:]
    while len(rest) >= 8:
        kind, length, header_bytes = bytes(rest[4:8]), int.from_bytes(rest[:4]) or len(rest), 8
        if length == 1:
            length, header_bytes = int.from_bytes(rest[8:16]), 16
        if not header_bytes <= length <= len(rest):
            raise ValueError(f"its {ascii(kind)[1:]} box does not fit in it")
        yield kind, rest[header_bytes:length]
        rest = rest[length:]


def index_by_type(content: Content, start: int = 0) -> dict[bytes, memoryview]:
    """Return the content of the first box of each type, by type."""
    return dict(reversed(list(iter_boxes(content, start))))


def make_box(kind: bytes, *parts: Content) -> bytes:
    """Build a box of this type, whose content is the parts joined."""
    length = 8 + sum(map(len, parts))
    header = length.to_bytes(4) + kind if length < 2**32 else b"\0\0\0\1" + kind
    return b"".join([header, b"" if length < 2**32 else (length + 8).to_bytes(8), *parts])
