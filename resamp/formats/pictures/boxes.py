"""The nested boxes that AVIF, JPEG XL and JPEG 2000 files are made of."""

from collections.abc import Iterator

Content = bytes | bytearray | memoryview
Box = tuple[bytes, memoryview]


def boxes(content: Content, start: int = 0) -> Iterator[Box]:
    """Each box's type and content, from ``start`` to the end."""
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
    """The first box of each type."""
    return dict(reversed(list(boxes(content, start))))


def box(kind: bytes, *parts: Content) -> bytes:
    length = 8 + sum(map(len, parts))
    header = length.to_bytes(4) + kind if length < 2**32 else b"\0\0\0\1" + kind
    return b"".join([header, b"" if length < 2**32 else (length + 8).to_bytes(8), *parts])
