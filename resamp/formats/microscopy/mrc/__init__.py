"""Reads and writes MRC and CCP4 maps. mrcfile gives the header's layout; the pixels are raw."""

import struct

from resamp.formats.contract import Format, Writer, lazy_function

# The suffixes that mean a stack of 2-D pictures, and those that mean a volume.
STACK_SUFFIXES = (".mrcs", ".mrcs.gz", ".st", ".ali")
VOLUME_SUFFIXES = (".rec", ".map", ".map.gz", ".ccp4")
# The ID at byte 96 of a DeltaVision file, whose header is otherwise much like MRC's.
_DELTAVISION_ID = -16224
# Where a header has the four bytes "MAP ".
_MAP_OFFSET = 208


def detect_byte_order(head: bytes) -> str:
    """Return "<" or ">", whichever makes the header plausible, or "" if neither does.

    Many files lack the stamp that would say.
    """
    if len(head) < _MAP_OFFSET + 4:
        return ""
    for order in "<>":
        *lengths, mode, column, row, section, maker = struct.unpack_from(
            order + "4i48x3i20xh", head
        )
        is_marked = head.startswith(b"MAP", _MAP_OFFSET) or sorted((column, row, section)) == [
            1,
            2,
            3,
        ]
        is_sane = min(lengths) > 0 and 0 <= mode < 256 and 0 <= column < 4 and abs(row) < 4
        if is_marked and is_sane and maker != _DELTAVISION_ID:
            return order
    return ""


def _recognises(path: str, head: bytes) -> bool:
    from resamp.formats.io.byte_reading import read_decoded_head

    return bool(head and detect_byte_order(read_decoded_head(path)))


FORMAT = Format(
    "MRC",
    _recognises,
    lazy_function(__name__, "reader.open_image"),
    Writer(lazy_function(__name__, "writer.fit"), lazy_function(__name__, "writer.save")),
)
