"""BMP, through Pillow."""

import io
import struct
from functools import partial
from typing import Any, BinaryIO

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.io.memory_files import file_size, open_file
from resamp.formats.io.refusals import cannot_hold, require_bytes
from resamp.formats.pictures import picture
from resamp.pipeline import palettes

_CAPABILITIES = picture.Capabilities(
    "BMP", max_side=2**31 - 1, dtypes=("bool", "uint8"), alpha=True
)
# The compression code that says that the header has a bit mask for each channel.
_BIT_FIELDS = 3
# The most pixels that a byte of run-length data is believed to give. A run gives 128 at most, but
# a jump over blank rows gives more.
_MAX_RUN_LENGTH_RATIO = 1 << 12
# The factor by which Pillow divides a file's dots per metre.
_PILLOW_INCHES_PER_METRE = 39.3701
# The most bytes of pixels that leave room for the headers and a palette in a 32-bit file size.
_MAX_DATA_BYTES = 2**32 - 2048
# A higher resolution, in dots per inch, is clipped to this, so that it fits its field.
_MAX_DPI = 10**7
_FILE_HEADER_BYTES, _V4_HEADER_BYTES = 14, 108


def _open_with_pillow(file: BinaryIO) -> Any:
    from PIL.BmpImagePlugin import BmpImageFile

    return BmpImageFile(file)


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        bmp = _open_with_pillow(file)
    tile = bmp.tile[0]
    available = file_size(path) - tile.offset
    if tile.codec_name == "raw":
        # The last row may lack its padding, of up to 3 bytes.
        require_bytes(path, tile.args[1] * bmp.height - 3, available)
    else:
        require_bytes(path, bmp.width * bmp.height, available * _MAX_RUN_LENGTH_RATIO)
    mode = bmp.mode
    dpi = [
        picture.dpi_from_per_metre(round(n * _PILLOW_INCHES_PER_METRE))
        for n in bmp.info.get("dpi", ())
    ]
    palette = picture.read_palette(bmp) if mode == "P" else None
    metadata = {"resolution": picture.valid_resolution(dpi), "palette": palette}
    return picture.make_raster(path, partial(_decode, mode), bmp.size, mode, metadata, options)


def _decode(mode: str, path: str) -> Array:
    with open_file(path) as file:
        return picture.pillow_to_array(_open_with_pillow(file), mode)


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    has_palette_alpha = palettes.has_palette_alpha(image)
    image = picture.fit_picture(image, _CAPABILITIES._replace(palette=not has_palette_alpha))
    pixel_bytes = 4 if image.length("S") == 2 else image.length("S")
    row_bytes = image.length("X") * pixel_bytes + 3  # with the most padding that a row can have
    if row_bytes * image.length("Y") > _MAX_DATA_BYTES:
        raise cannot_hold("BMP", "more than 4 GB", "write .tif")
    notes = ["its palette has no alpha"] if has_palette_alpha and palettes.kept_keys(image) else []
    return FittedImage(image, {"alpha", "resolution", *palettes.kept_keys(image)}, notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    pixels = picture.load_frames(image)[0]
    dpi = [min(n, _MAX_DPI) for n in image.metadata.get("resolution", (0, 0))]
    if image.length("S") in (2, 4):
        _save_with_alpha(file, pixels, dpi)
        return
    content = io.BytesIO()  # Given a real file, Pillow would not notice a short write.
    bmp = picture.to_pillow(pixels, image)
    if (palette := palettes.palette_to_write(image)) is not None:
        bmp.putpalette(palettes.pad_palette(palette, 256)[:, :3].tobytes())
    bmp.save(content, "BMP", dpi=dpi)
    file.write(content.getbuffer())


def _save_with_alpha(file: BinaryIO, pixels: Array, dpi: list[float]) -> None:
    """Write BGRA with a version 4 header, whose masks declare alpha. Pillow's calls it padding."""
    height, width, samples = pixels.shape
    size, per_metre = 4 * width * height, [round(n * picture.INCHES_PER_METRE) for n in dpi]
    header = struct.pack(
        "<IiiHHIIii8x", _V4_HEADER_BYTES, width, height, 1, 32, _BIT_FIELDS, size, *per_metre
    )
    header += struct.pack("<4I4s48x", 0xFF0000, 0xFF00, 0xFF, 0xFF000000, b"BGRs")
    start = _FILE_HEADER_BYTES + len(header)
    file.write(struct.pack("<2sI4xI", b"BM", start + size, start) + header)
    order = [2, 1, 0, 3] if samples == 4 else [0, 0, 0, 1]
    file.writelines(row[:, order].tobytes() for row in pixels[::-1])


FORMAT = Format("BMP", lambda path, head: head[:2] == b"BM", open_image, Writer(fit, save))
