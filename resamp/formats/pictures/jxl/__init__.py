"""JPEG XL, through imagecodecs' libjxl."""

from resamp.formats.contract import Format, Writer, lazy_function

FORMAT = Format(
    "JPEG XL",
    lambda path, head: head.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    lazy_function(__name__, "codec.open_image"),
    Writer(
        lazy_function(__name__, "codec.fit"),
        lazy_function(__name__, "codec.save"),
        ("compression", "quality"),
        ("lossless", "lossy"),
    ),
)
