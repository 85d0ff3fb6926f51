"""JPEG XL, through imagecodecs' libjxl."""

from resamp.formats.contract import Format, Writer, on_use

FORMAT = Format(
    "JPEG XL",
    lambda path, head: head.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    on_use(__name__, "codec.open_image"),
    Writer(
        on_use(__name__, "codec.fit"),
        on_use(__name__, "codec.save"),
        ("compression", "quality"),
        ("lossless", "lossy"),
    ),
)
