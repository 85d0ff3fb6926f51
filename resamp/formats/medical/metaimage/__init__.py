"""Reads and writes ITK's MetaImage.

A header of "Name = value" lines is followed by the voxels (.mha), or names their file (.mhd).
"""

import re

from resamp.formats.contract import Format, Writer, lazy_function

# MetaImage has no magic number, so it is recognised by one of these fields. A long comment may come
# before all but the first.
_IDENTIFYING_FIELD = (
    rb"(?mi)^(\xef\xbb\xbf)?[ \t]*(ObjectType[ \t]*[=:][ \t]*Image|(NDims|DimSize)[ \t]*[=:])"
)


def _recognises(path: str, head: bytes) -> bool:
    text = head.partition(b"\0")[0].replace(b"\r", b"\n")
    return not head.startswith(b"NRRD") and bool(re.search(_IDENTIFYING_FIELD, text))


FORMAT = Format(
    "MetaImage",
    _recognises,
    lazy_function(__name__, "reader.open_image"),
    Writer(
        lazy_function(__name__, "writer.fit"),
        lazy_function(__name__, "writer.save"),
        ("compression",),
        ("none", "zlib"),
        save_pair=lazy_function(__name__, "writer.save_pair"),
    ),
    data_files=lazy_function(__name__, "reader.detached_files"),
)
