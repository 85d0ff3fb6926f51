"""Parses the bit-packed header of a JPEG XL codestream (ISO 18181-1), which imagecodecs hides."""

from fractions import Fraction

# Types of extra channel.
ALPHA_CHANNEL, _SPOT_COLOUR_CHANNEL, BLACK_CHANNEL, _SENSOR_FILTER_CHANNEL = 0, 2, 4, 5
# Transfer curves, in the codes of ITU-T H.273.
LINEAR_TRANSFER, SRGB_TRANSFER = 8, 13
# The ratios of width to height that the codes 1 to 7 stand for.
_ASPECT_RATIOS = ("1", "6/5", "4/3", "3/2", "16/9", "5/4", "2")
# How each of these fields is coded: the four (bit count, offset) forms of ``_read_u32``.
_SIDE = (9, 1), (13, 1), (18, 1), (30, 1)
_PREVIEW_SIDE = (6, 1), (8, 65), (10, 321), (12, 1345)
_PREVIEW_EIGHTHS = (0, 16), (0, 32), (5, 1), (9, 33)
_COORDINATE = (19, 0), (19, 0), (20, 0), (21, 0)
# Values of the enumerations for colour spaces, white points and primaries.
_GRAY, _D65, _CUSTOM, _P3 = 1, 1, 2, 11
_MAX_HEADER_BYTES = 1 << 16
_SIGNATURE_BITS = 16


class CodestreamHeader:
    """The fields of a codestream's header. The class attributes are their defaults."""

    orientation, bits, is_float, is_premultiplied = 1, 8, False, False
    # Lossy files are coded in the colour space XYB, whatever they say of their own.
    is_xyb, is_gray, has_icc = True, False, False
    # In the codes of ITU-T H.273; 0 for what has none.
    primaries, transfer = 1, SRGB_TRANSFER
    # How many times an animation plays, where 0 is for ever. None for a still picture.
    plays: int | None = None
    # The positions, in bits, of the fields for the depth and the transfer curve.
    depth_position = transfer_position = 0

    def __init__(self, codestream: bytes | bytearray) -> None:
        self._content, self._position = codestream[:_MAX_HEADER_BYTES], _SIGNATURE_BITS
        self.size = self._read_size()
        self.extra_channels: list[int] = []
        if self._read_bits(1):  # All the other fields have their defaults.
            return
        if self._read_bits(1):
            self._read_presentation()
        self.depth_position = self._position + 1
        self.is_float, self.bits = self._read_depth()
        self._read_bits(1)
        count = self._read_u32((0, 0), (0, 1), (4, 2), (12, 1))
        self.extra_channels = [self._read_extra_channel() for _ in range(count)]
        self.is_xyb = bool(self._read_bits(1))
        if not self._read_bits(1):
            self._read_colours()

    def _read_bits(self, count: int) -> int:
        """Read an unsigned number of ``count`` bits, the least significant first."""
        start, self._position = self._position, self._position + count
        if self._position > 8 * len(self._content):
            raise ValueError("it ends in its header")
        word = int.from_bytes(self._content[start // 8 : self._position // 8 + 1], "little")
        return (word >> (start % 8)) & ((1 << count) - 1)

    def _read_u32(self, *forms: tuple[int, int]) -> int:
        """Read a variable-length number, which the standard calls U32.

        Two bits choose among the four forms. Each is a count of bits to read, and an offset to add.
        """
        count, offset = forms[self._read_bits(2)]
        return self._read_bits(count) + offset

    def _read_enum(self) -> int:
        return self._read_u32((0, 0), (0, 1), (4, 2), (6, 18))

    def _read_size(self, is_preview: bool = False) -> tuple[int, int]:
        """Read a width and a height. The width may be given as an aspect ratio."""
        in_eighths = self._read_bits(1)

        def read_side() -> int:
            if is_preview:
                return self._read_u32(*(_PREVIEW_EIGHTHS if in_eighths else _PREVIEW_SIDE))
            return 8 * (self._read_bits(5) + 1) if in_eighths else self._read_u32(*_SIDE)

        height, ratio = read_side(), self._read_bits(3)
        return int(height * Fraction(_ASPECT_RATIOS[ratio - 1])) if ratio else read_side(), height

    def _read_presentation(self) -> None:
        """Read the orientation, skip the display and preview sizes, and read the loop count."""
        self.orientation = self._read_bits(3) + 1
        for is_preview in (False, True):
            if self._read_bits(1):
                self._read_size(is_preview)
        if self._read_bits(1):
            self._read_u32((0, 0), (0, 0), (10, 0), (30, 0))  # ticks a second, as a ratio
            self._read_u32((0, 0), (0, 0), (8, 0), (10, 0))
            self.plays = self._read_u32((0, 0), (3, 0), (16, 0), (32, 0))
            self._read_bits(1)

    def _read_depth(self) -> tuple[bool, int]:
        """Read whether samples are floats, and how many bits they have."""
        if not self._read_bits(1):
            return False, self._read_u32((0, 8), (0, 10), (0, 12), (6, 1))
        bits = self._read_u32((0, 32), (0, 16), (0, 24), (6, 1))
        self._read_bits(4)
        return True, bits

    def _read_extra_channel(self) -> int:
        """Read the description of one extra channel, and return its type."""
        if self._read_bits(1):
            return ALPHA_CHANNEL
        kind = self._read_enum()
        self._read_depth()
        self._read_u32((0, 0), (0, 0), (0, 0), (3, 0))  # its subsampling
        self._read_bits(8 * self._read_u32((0, 0), (4, 0), (5, 16), (10, 48)))  # its name
        if kind == ALPHA_CHANNEL:
            self.is_premultiplied |= bool(self._read_bits(1))
        elif kind == _SPOT_COLOUR_CHANNEL:
            self._read_bits(64)
        elif kind == _SENSOR_FILTER_CHANNEL:
            self._read_u32((0, 0), (2, 0), (4, 0), (8, 0))
        return kind

    def _read_colours(self) -> None:
        """Read the colour encoding: gray or not, and a profile or else primaries and a curve."""
        self.has_icc = bool(self._read_bits(1))
        self.is_gray = self._read_enum() == _GRAY
        if self.has_icc:
            return
        white = self._read_chromaticity(coordinates=2)
        primaries = 1 if self.is_gray else self._read_chromaticity(coordinates=6)
        # H.273 counts the white point among the primaries.
        self.primaries = {(1, _D65): 1, (9, _D65): 9, (_P3, _P3): 11, (_P3, _D65): 12}.get(
            (primaries, white), 0
        )
        has_gamma = self._read_bits(1)
        self.transfer_position = self._position + 2
        self.transfer = 0 if has_gamma else self._read_enum()

    def _read_chromaticity(self, coordinates: int) -> int:
        """Read the code of a white point or of primaries, and skip any custom coordinates."""
        name = self._read_enum()
        for _ in range(coordinates if name == _CUSTOM else 0):
            self._read_u32(*_COORDINATE)
        return name


def overwrite_bits(codestream: bytearray, position: int, count: int, value: int) -> None:
    """Overwrite the field of ``count`` bits, at most 8, that starts at this bit position."""
    pair = slice(position // 8, position // 8 + 2)
    shift = position % 8
    mask = ((1 << count) - 1) << shift
    word = (int.from_bytes(codestream[pair], "little") & ~mask) | (value << shift)
    codestream[pair] = word.to_bytes(2, "little")
