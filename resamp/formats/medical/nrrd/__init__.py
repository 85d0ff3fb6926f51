"""Reads and writes NRRD, with an attached or a detached header.

Arrays are in the C order of their storage, so per-axis lists run the other way than in the file.
"""

from resamp.formats.contract import Format, Writer, on_use

FORMAT = Format(
    "NRRD",
    lambda path, head: head.startswith((b"NRRD", b"\xef\xbb\xbfNRRD")),
    on_use(__name__, "reader.open_image"),
    Writer(
        on_use(__name__, "writer.fit"),
        on_use(__name__, "writer.save"),
        ("compression",),
        ("none", "gzip", "bzip2", "ascii"),
        save_pair=on_use(__name__, "writer.save_pair"),
    ),
    data_files=on_use(__name__, "reader.detached_files"),
)
