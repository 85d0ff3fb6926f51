"""Reads and writes a folder of numbered pictures as one volume."""

from resamp.formats.contract import Format, Writer, lazy_function

FORMAT = Format(
    "slices",
    lambda path, head: False,  # it gets the folders that no other format recognises
    lazy_function(__name__, "reader.open_image"),
    Writer(
        lazy_function(__name__, "writer.fit"),
        options=("compression", "quality"),
        check_folder=lazy_function(__name__, "writer.check_folder"),
        save_folder=lazy_function(__name__, "writer.save_folder"),
    ),
)
