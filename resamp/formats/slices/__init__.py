"""Reads and writes a folder of numbered pictures as one volume."""

from resamp.formats.contract import Format, Writer, on_use

FORMAT = Format(
    "slices",
    lambda path, head: False,  # it gets the folders that no other format recognises
    on_use(__name__, "reader.open_image"),
    Writer(
        on_use(__name__, "writer.fit"),
        options=("compression", "quality"),
        check_folder=on_use(__name__, "writer.check_folder"),
        save_folder=on_use(__name__, "writer.save_folder"),
    ),
)
