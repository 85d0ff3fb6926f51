"""MRC and CCP4 maps, with mrcfile's description of the header. The pixels are stored plainly."""

import struct

from resamp.formats.contract import Format, Writer, on_use

STACKS = (".mrcs", ".mrcs.gz", ".st", ".ali")
VOLUMES = (".rec", ".map", ".map.gz", ".ccp4")
_DELTAVISION = -16224
# Where a header has the four bytes "MAP ".
_MAP_OFFSET = 208


def byte_order(head: bytes) -> str:
    """The one in which the header makes sense, if any. Many files lack the marks for it."""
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
        if is_marked and is_sane and maker != _DELTAVISION:
            return order
    return ""


def _recognises(path: str, head: bytes) -> bool:
    from resamp.formats.io.byte_reading import decoded_head

    return bool(head and byte_order(decoded_head(path)))


FORMAT = Format(
    "MRC",
    _recognises,
    on_use(__name__, "reader.open_image"),
    Writer(on_use(__name__, "writer.fit"), on_use(__name__, "writer.save")),
)
