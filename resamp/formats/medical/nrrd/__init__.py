"""Reads and writes NRRD, with an attached or a detached header.

Arrays are in the C order of their storage, so per-axis lists run the other way than in the file.
"""

from resamp.formats.contract import Format, Writer, lazy_function

FORMAT = Format(
    "NRRD",
    lambda path, head: head.startswith((b"NRRD", b"\xef\xbb\xbfNRRD")),
    lazy_function(__name__, "reader.open_image"),
    Writer(
        lazy_function(__name__, "writer.fit"),
        lazy_function(__name__, "writer.save"),
        ("compression",),
        ("none", "gzip", "bzip2", "ascii"),
        save_pair=lazy_function(__name__, "writer.save_pair"),
    ),
    data_files=lazy_function(__name__, "reader.detached_files"),
)
