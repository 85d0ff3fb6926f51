"""AVIF, through the libavif of Pillow and of imagecodecs."""

import re

from resamp.formats.contract import Format, Writer, lazy_function


def _recognises(path: str, head: bytes) -> bool:
    """Return whether AVIF is among the brands that the file's first box lists."""
    return bool(re.match(rb"(?s)....ftyp(....)*avi[fs]", head[: int.from_bytes(head[:4])]))


FORMAT = Format(
    "AVIF",
    _recognises,
    lazy_function(__name__, "codec.open_image"),
    Writer(
        lazy_function(__name__, "codec.fit"),
        lazy_function(__name__, "codec.save"),
        ("compression", "quality"),
        ("lossless", "lossy"),
    ),
)
