"""Netpbm's PBM, PGM, PPM and PAM. Binary samples are streamed; Pillow would cut 16 bits to 8.

The digit after the P gives the kind: 1 to 3 are PBM, PGM and PPM as text, 4 to 6 are the same in
binary, and 7 is PAM.
"""

import math
import re
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.common.layout import arrange_axes
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.io.byte_writing import iter_byte_runs, write_raw
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.io.memory_files import file_size, open_file, read_file
from resamp.formats.io.refusals import DamagedFile, cannot_hold, require_bytes
from resamp.formats.io.stored_arrays import open_stored_array
from resamp.formats.pictures import picture
from resamp.plans import views

_MAX_HEADER_BYTES = 1 << 16
_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|%s)++(\d+)" % _COMMENT
# PAM's name for what the samples mean, by their number.
_TUPLE_TYPES = {1: b"GRAYSCALE", 2: b"GRAYSCALE_ALPHA", 3: b"RGB", 4: b"RGB_ALPHA"}
# The kinds, by the digit after the P. Those below binary PBM are text.
_TEXT_PBM, _TEXT_PPM, _BINARY_PBM, _BINARY_PGM, _BINARY_PPM, _PAM = 1, 3, 4, 5, 6, 7
# The peak memory of decoding text, and packed bits, as a multiple of the size of the result.
_TEXT_COPIES, _BITS_COPIES = 24, 2


class _PnmHeader(NamedTuple):
    """What a Netpbm header says, and where it ends."""

    # The digit after the P.
    kind: int
    width: int
    height: int
    samples: int
    maxval: int
    # The colour and alpha fields that say what the samples mean.
    metadata: dict[str, str]
    data_offset: int


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        head = file.read(_MAX_HEADER_BYTES)
    kind, width, height, samples, maxval, metadata, data_offset = _parse_header(path, head)
    if not (width and height and samples and 0 < maxval < 2**16):
        raise DamagedFile(path, f"it declares {width}×{height}×{samples} values of up to {maxval}")
    shape = (height, width, samples) if samples > 1 else (height, width)
    dtype = np.dtype(bool if kind in (_TEXT_PBM, _BINARY_PBM) else "u1" if maxval < 256 else "u2")
    available = file_size(path) - data_offset
    data_bytes = (
        (width + 7) // 8 * height if kind == _BINARY_PBM else math.prod(shape) * dtype.itemsize
    )
    data: views.Data
    if kind < _BINARY_PBM:
        require_bytes(path, math.prod(shape), available)
        data = DecodedArray(
            path, partial(_decode_text, data_offset, maxval, dtype), shape, dtype, _TEXT_COPIES
        )
    elif kind == _BINARY_PBM:
        require_bytes(path, data_bytes, available)
        data = DecodedArray(
            path, partial(_decode_bits, data_offset, shape), shape, dtype, _BITS_COPIES
        )
    else:
        data = open_stored_array(path, shape, dtype.newbyteorder(">"), skip=data_offset)
        _refuse_crlf(path, head[data_offset - 1 : data_offset + 1], available - data_bytes)
    image = Raster(data, "YXS"[: len(shape)], None, metadata).with_metadata(has_white=True)
    if kind > _TEXT_PPM and available > 2 * data_bytes:
        image = with_unread_note(image, "the file's further pictures")
    if maxval not in (255, 65535) and dtype.kind != "b":
        image = picture.with_white_level(image, maxval)
        if "bits" not in image.metadata:
            stretch = f"the values are stretched to {image.full_scale}"
            image = with_unread_note(image, f"the maxval of {maxval} ({stretch})")
    return image


def _parse_header(path: str, head: bytes) -> _PnmHeader:
    """Parse the header from the file's first bytes. PBM has no maxval, and gets 1."""
    kind = int(head[1:2])
    if kind == _PAM and (found := re.match(rb"(?s).*?\nENDHDR[ \t\r]*\n", head)):
        fields = dict(re.findall(rb"(?m)^[ \t]*(\w+)[ \t]+(\S+)", found[0]))
        width, height, samples, maxval = (
            int(fields.get(key, 0)) for key in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")
        )
        name = fields.get(b"TUPLTYPE", b"").replace(b"BLACKANDWHITE", b"GRAYSCALE")
        modes = {(n, t): picture.pillow_mode(n > 2, n % 2 == 0) for n, t in _TUPLE_TYPES.items()}
        mode = (modes | {(4, b"CMYK"): "CMYK"}).get((samples, name))
        metadata = picture.MODES[mode][1] if mode else {}
        return _PnmHeader(kind, width, height, samples, maxval, metadata, found.end())
    count = 2 if kind in (_TEXT_PBM, _BINARY_PBM) else 3
    if not (found := re.match(b"P[1-6]" + _NUMBER * count + rb"(?:%s)?\s" % _COMMENT, head)):
        raise DamagedFile(path, "its header is incomplete")
    width, height, maxval = [*map(int, found.groups()), 1][:3]
    samples, metadata = picture.MODES["RGB" if kind in (_TEXT_PPM, _BINARY_PPM) else "L"]
    return _PnmHeader(kind, width, height, samples, maxval, metadata, found.end())


def _refuse_crlf(path: str, header_end: bytes, spare_bytes: int) -> None:
    """Raise for a binary file whose line ends were converted to CR LF.

    Readers disagree on whether the line feed after the header is the first sample.
    """
    if header_end == b"\r\n" and spare_bytes > 0:
        raise DamagedFile(path, "it is binary, but was saved as text with CR LF line ends")


def _decode_text(data_offset: int, maxval: int, dtype: np.dtype, path: str) -> Array:
    """Parse samples that are written as decimal text. In PBM, 0 is white, and becomes True."""
    with open_file(path) as file:
        text = re.sub(_COMMENT, b"", file.read()[data_offset:])
    if dtype.kind == "b":  # Bits need no space between them.
        values = np.frombuffer(b"".join(text.split()), np.uint8) - ord("0")
    else:
        values = np.fromstring(text, np.int64, sep=" ")
    if not 0 <= values.min() <= values.max() <= maxval:
        raise DamagedFile(path, f"it holds values outside 0 to {maxval}")
    return values == 0 if dtype.kind == "b" else values.astype(dtype)


def _decode_bits(data_offset: int, shape: tuple[int, ...], path: str) -> Array:
    """Unpack the rows of a binary PBM, in which 0 is white, and becomes True."""
    rows = np.frombuffer(read_file(path), np.uint8, (shape[1] + 7) // 8 * shape[0], data_offset)
    return np.unpackbits(rows.reshape(shape[0], -1), axis=1, count=shape[1]) == 0


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Convert the image to the kind that the output's suffix names."""
    name = options.path[-3:].upper()
    dtypes = ("uint8", "uint16", "bool") if name in ("PBM", "PNM") else ("uint8", "uint16")
    image = picture.fit_picture(
        image, picture.Capabilities(name, 2**31, dtypes, alpha=name == "PAM")
    )
    if name in ("PBM", "PGM") and "S" in image.axes:
        raise cannot_hold(name, "colour", "write .ppm, or use `color='gray'`")
    if name == "PBM" and image.dtype != bool:
        raise cannot_hold(name, "grays", "write .pgm; `mode='nearest'` keeps a 1-bit picture so")
    if name == "PPM" and "S" not in image.axes:
        image = arrange_axes(image, "YXS")
        image = image.with_data(views.map_values(image.data, _gray_to_rgb, image.dtype, 3))
    return FittedImage(picture.with_depth_check(image), {"alpha", "bits"})


def _gray_to_rgb(grays: Array) -> Array:
    return grays.repeat(3, -1)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    width, height, samples = (image.length(axis) for axis in "XYS")
    if image.dtype == bool:
        file.write(b"P4\n%d %d\n" % (width, height))
        file.write(np.packbits(~picture.load_frames(image)[0], axis=1).tobytes())
        return
    # A maxval under 256 would declare samples of one byte.
    maxval = max(image.full_scale, 256) if image.dtype == np.uint16 else 255
    if options.path.lower().endswith(".pam"):
        header = b"P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\nTUPLTYPE %s\nENDHDR\n"
        file.write(header % (width, height, samples, maxval, _TUPLE_TYPES[samples]))
    else:
        kind = _BINARY_PGM if samples == 1 else _BINARY_PPM
        file.write(b"P%d\n%d %d\n%d\n" % (kind, width, height, maxval))
    is_swapped = not image.dtype.newbyteorder(">").isnative
    data = (
        views.map_values(image.data, np.ndarray.byteswap, image.dtype) if is_swapped else image.data
    )
    write_raw(file, iter_byte_runs(data))


FORMAT = Format(
    "PNM",
    lambda path, head: bool(re.match(rb"P[1-7][\s#]", head)),
    open_image,
    Writer(fit, save),
)
