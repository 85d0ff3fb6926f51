"""TIFF in its flavours: plain, ImageJ, OME and GeoTIFF.

tifffile parses and lays out the directories. Strips and tiles are read and coded here, a few at a
time, so that neither a stack nor one huge plane has to fit in memory.

Some terms are tifffile's: a page is one directory with its pixels, a series is the pages that form
one array, a keyframe is the page whose tags stand for the others, and a segment is a strip or tile.
"""

from resamp.formats.contract import Format, Writer, lazy_function
from resamp.formats.medical.dicom import is_dicom

# Classic TIFF and BigTIFF, each in both byte orders.
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _recognises(path: str, head: bytes) -> bool:
    """Accept an OME companion file, or a TIFF header that is not the preamble of a DICOM file."""
    is_companion = path.lower().endswith(".ome") and b"<" in head
    return is_companion or (head[:4] in _SIGNATURES and not is_dicom(head))


FORMAT = Format(
    "TIFF",
    _recognises,
    lazy_function(__name__, "reader.open_image"),
    Writer(
        lazy_function(__name__, "flavours.fit"),
        lazy_function(__name__, "writer.save"),
        ("compression", "quality", "levels", "pyramid", "chunks"),
        ("none", "deflate", "lzw", "zstd", "packbits", "jpeg"),
    ),
    has_series=True,
)
