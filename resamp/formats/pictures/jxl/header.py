"""The bit-packed header of a JPEG XL codestream (ISO 18181-1), which imagecodecs does not give."""

from fractions import Fraction

ALPHA, _SPOT_COLOUR_CHANNEL, BLACK, _SENSOR_FILTER_CHANNEL = 0, 2, 4, 5
LINEAR, SRGB = 8, 13
_RATIOS = ("1", "6/5", "4/3", "3/2", "16/9", "5/4", "2")
_SIDE = (9, 1), (13, 1), (18, 1), (30, 1)
_PREVIEW_SIDE = (6, 1), (8, 65), (10, 321), (12, 1345)
_PREVIEW_EIGHTHS = (0, 16), (0, 32), (5, 1), (9, 33)
_COORDINATE = (19, 0), (19, 0), (20, 0), (21, 0)
_GRAY, _D65, _CUSTOM, _P3 = 1, 1, 2, 11
_LONGEST = 1 << 16
_SIGNATURE_BITS = 16


class Header:
    """The fields, with their defaults. ``bits_at`` and ``transfer_at`` are two fields' places."""

    orientation, bits, is_float, is_premultiplied = 1, 8, False, False
    # Lossy files are coded in the colour space XYB, whatever they say of their own.
    is_xyb, is_gray, has_icc = True, False, False
    # In the codes of ITU-T H.273; 0 for what has none.
    primaries, transfer = 1, SRGB
    plays: int | None = None
    bits_at = transfer_at = 0

    def __init__(self, codestream: bytes | bytearray) -> None:
        self._content, self._at = codestream[:_LONGEST], _SIGNATURE_BITS
        self.size = self._size()
        self.extra_channels: list[int] = []
        if self._take(1):
            return
        if self._take(1):
            self._read_presentation()
        self.bits_at = self._at + 1
        self.is_float, self.bits = self._depth()
        self._take(1)
        count = self._coded((0, 0), (0, 1), (4, 2), (12, 1))
        self.extra_channels = [self._extra_channel() for _ in range(count)]
        self.is_xyb = bool(self._take(1))
        if not self._take(1):
            self._read_colours()

    def _take(self, count: int) -> int:
        start, self._at = self._at, self._at + count
        if self._at > 8 * len(self._content):
            raise ValueError("it ends in its header")
        word = int.from_bytes(self._content[start // 8 : self._at // 8 + 1], "little")
        return (word >> (start % 8)) & ((1 << count) - 1)

    def _coded(self, *forms: tuple[int, int]) -> int:
        """Two bits choose among four forms: so many more bits, and a number to add."""
        count, offset = forms[self._take(2)]
        return self._take(count) + offset

    def _enum(self) -> int:
        return self._coded((0, 0), (0, 1), (4, 2), (6, 18))

    def _size(self, is_preview: bool = False) -> tuple[int, int]:
        in_eighths = self._take(1)

        def side() -> int:
            if is_preview:
                return self._coded(*(_PREVIEW_EIGHTHS if in_eighths else _PREVIEW_SIDE))
            return 8 * (self._take(5) + 1) if in_eighths else self._coded(*_SIDE)

        height, ratio = side(), self._take(3)
        return int(height * Fraction(_RATIOS[ratio - 1])) if ratio else side(), height

    def _read_presentation(self) -> None:
        self.orientation = self._take(3) + 1
        for is_preview in (False, True):
            if self._take(1):
                self._size(is_preview)
        if self._take(1):
            self._coded((0, 0), (0, 0), (10, 0), (30, 0))  # ticks a second, as a ratio
            self._coded((0, 0), (0, 0), (8, 0), (10, 0))
            self.plays = self._coded((0, 0), (3, 0), (16, 0), (32, 0))
            self._take(1)

    def _depth(self) -> tuple[bool, int]:
        if not self._take(1):
            return False, self._coded((0, 8), (0, 10), (0, 12), (6, 1))
        bits = self._coded((0, 32), (0, 16), (0, 24), (6, 1))
        self._take(4)
        return True, bits

    def _extra_channel(self) -> int:
        if self._take(1):
            return ALPHA
        kind = self._enum()
        self._depth()
        self._coded((0, 0), (0, 0), (0, 0), (3, 0))  # its subsampling
        self._take(8 * self._coded((0, 0), (4, 0), (5, 16), (10, 48)))  # its name
        if kind == ALPHA:
            self.is_premultiplied |= bool(self._take(1))
        elif kind == _SPOT_COLOUR_CHANNEL:
            self._take(64)
        elif kind == _SENSOR_FILTER_CHANNEL:
            self._coded((0, 0), (2, 0), (4, 0), (8, 0))
        return kind

    def _read_colours(self) -> None:
        self.has_icc = bool(self._take(1))
        self.is_gray = self._enum() == _GRAY
        if self.has_icc:
            return
        white = self._named(coordinates=2)
        primaries = 1 if self.is_gray else self._named(coordinates=6)
        # H.273 counts the white point among the primaries.
        self.primaries = {(1, _D65): 1, (9, _D65): 9, (_P3, _P3): 11, (_P3, _D65): 12}.get(
            (primaries, white), 0
        )
        has_gamma = self._take(1)
        self.transfer_at = self._at + 2
        self.transfer = 0 if has_gamma else self._enum()

    def _named(self, coordinates: int) -> int:
        name = self._enum()
        for _ in range(coordinates if name == _CUSTOM else 0):
            self._coded(*_COORDINATE)
        return name


def overwrite(codestream: bytearray, at: int, count: int, value: int) -> None:
    """Set the field of at most 8 bits that starts at this bit."""
    pair = slice(at // 8, at // 8 + 2)
    shift = at % 8
    mask = ((1 << count) - 1) << shift
    word = (int.from_bytes(codestream[pair], "little") & ~mask) | (value << shift)
    codestream[pair] = word.to_bytes(2, "little")
