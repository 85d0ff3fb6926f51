"""WebP. libwebp codes the frames; the container is put together here.

libwebp's animation encoder would merge equal frames, and changes the colour of hidden pixels.
"""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import file_size, open_file
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.pictures import picture

_CAPABILITIES = picture.Capabilities("WebP", max_side=16383, alpha=True, frames=True)
_PIXEL_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
# The flags of the VP8X chunk.
_HAS_ICC, _HAS_ALPHA, _HAS_EXIF, _HAS_XMP, _IS_ANIMATED = 0x20, 0x10, 0x08, 0x04, 0x02
# The flags of an animation's frame that replaces the canvas.
_NO_BLENDING = b"\x02"
# The offsets of the first chunk in a file, and in a frame's ANMF chunk.
_FILE_HEADER_BYTES, _FRAME_HEADER_BYTES = 12, 16
# The VP8 and VP8L headers hold each side in 14 bits.
_SIDE_MASK = 0x3FFF
# A canvas may be this many times as long as the longest frame before it counts as damage.
_MAX_CANVAS_FACTOR = 4
# In lossless coding, libwebp takes the quality as the effort to spend, from 0 to 100.
_LOSSLESS_EFFORT = 50


def _read_uint(content: bytes, start: int, length: int) -> int:
    """Read an unsigned little-endian number of ``length`` bytes."""
    return int.from_bytes(content[start : start + length], "little")


def _iter_chunks(content: bytes, offset: int = _FILE_HEADER_BYTES) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and content of each RIFF chunk, from this offset on."""
    while offset + 8 <= len(content):
        length = _read_uint(content, offset + 4, 4)
        yield content[offset : offset + 4], content[offset + 8 : offset + 8 + length]
        offset += 8 + length + length % 2


def _make_chunk(kind: bytes, content: bytes) -> bytes:
    """Build a RIFF chunk, padded to an even length."""
    return kind + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        content = file.read(8)
        require_bytes(path, _read_uint(content, 4, 4), file_size(path) - 8)
        content += file.read(_read_uint(content, 4, 4))
    chunks = list(_iter_chunks(content))
    by_type = dict(chunks)
    frames = [frame for kind, frame in chunks if kind == b"ANMF"]
    kinds = by_type.keys() | {
        kind for frame in frames for kind, _ in _iter_chunks(frame, _FRAME_HEADER_BYTES)
    }
    size, has_alpha = _read_canvas(path, by_type)
    metadata: dict[str, Any] = {
        "icc": by_type.get(b"ICCP"),
        **picture.exif_fields(by_type.get(b"EXIF")),
        "xmp": by_type.get(b"XMP "),
        "lossy": b"VP8 " in kinds or None,
    }
    if frames:
        metadata["durations"] = [_read_uint(frame, 12, 3) for frame in frames]
        metadata["loop"] = _read_uint(by_type.get(b"ANIM", b""), 4, 2)
    mode = "RGBA" if has_alpha else "RGB"
    return picture.make_raster(path, partial(_decode, mode), size, mode, metadata, options)


def _read_canvas(path: str, by_type: dict[bytes, bytes]) -> tuple[tuple[int, int], bool]:
    """Read the canvas's width and height, and whether it has alpha.

    Pillow would allocate the canvas twice just to tell.
    """
    lossless_header = _read_uint(by_type.get(b"VP8L", b""), 1, 4)
    has_alpha = bool(lossless_header >> 28 & 1) or b"ALPH" in by_type
    if header := by_type.get(b"VP8X"):
        size = _read_uint(header, 4, 3) + 1, _read_uint(header, 7, 3) + 1
        if max(size) > _MAX_CANVAS_FACTOR * _CAPABILITIES.max_side:
            raise DamagedFile(path, f"its header declares {size[0]}×{size[1]} pixels, too many")
        return size, has_alpha or bool(header[0] & _HAS_ALPHA)
    if b"VP8L" in by_type:
        size = (lossless_header & _SIDE_MASK) + 1, (lossless_header >> 14 & _SIDE_MASK) + 1
        return size, has_alpha
    lossy_header = by_type.get(b"VP8 ", b"")
    size = _read_uint(lossy_header, 6, 2) & _SIDE_MASK, _read_uint(lossy_header, 8, 2) & _SIDE_MASK
    return size, False


def _decode(mode: str, path: str) -> Array:
    with open_file(path) as file:
        if b"ANMF" in dict(_iter_chunks(content := file.read())):
            from PIL.WebPImagePlugin import WebPImageFile

            return picture.frames_to_array(WebPImageFile(io.BytesIO(content)), mode)
    return imagecodecs.webp_decode(content, hasalpha=mode == "RGBA")


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    picture.choose_quality(image, options)  # This raises if the options conflict.
    image = picture.fit_picture(image, _CAPABILITIES)
    kept = {"alpha", "orientation", "xmp", "durations", *picture.keys_kept_by_exif(image)}
    if image.length("S") > 2:  # WebP is always RGB, which a gray profile does not describe.
        kept.add("icc")
    return FittedImage(image, kept)


def _encode(frame: Array, image: Raster, options: WriteOptions) -> bytes:
    """Encode one frame with Pillow, and return just the chunks that hold its pixels."""
    settings: dict[str, Any] = {"lossless": True, "exact": True, "quality": _LOSSLESS_EFFORT}
    if quality := picture.choose_quality(image, options):
        settings = {"quality": quality}
    content = io.BytesIO()
    picture.to_pillow(np.ascontiguousarray(frame), image).save(content, "WEBP", **settings)
    return b"".join(
        _make_chunk(*pair) for pair in _iter_chunks(content.getvalue()) if pair[0] in _PIXEL_CHUNKS
    )


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    encoded = [_encode(frame, image, options) for frame in picture.load_frames(image)]
    size = b"".join((image.length(axis) - 1).to_bytes(3, "little") for axis in "XY")
    icc = image.metadata.get("icc", b"") if image.length("S") > 2 else b""
    exif_block, xmp_packet = exif.build_block(image), xmp.build_packet(image)
    present = {
        _HAS_ICC: icc,
        _HAS_ALPHA: image.length("S") in (2, 4),
        _HAS_EXIF: exif_block,
        _HAS_XMP: xmp_packet,
        _IS_ANIMATED: len(encoded) > 1,
    }
    flags = sum(flag for flag, value in present.items() if value)
    if len(encoded) > 1:
        plays = min(image.metadata.get("loop", 0), 65535).to_bytes(2, "little")
        times = (min(ms, 2**24 - 1).to_bytes(3, "little") for ms in picture.frame_ticks(image, 1))
        encoded = [_make_chunk(b"ANIM", bytes(4) + plays)] + [
            _make_chunk(b"ANMF", bytes(6) + size + time + _NO_BLENDING + frame)
            for frame, time in zip(encoded, times, strict=True)
        ]
    before = [(b"VP8X", flags.to_bytes(4, "little") + size if flags else b""), (b"ICCP", icc)]
    after = [(b"EXIF", exif_block), (b"XMP ", xmp_packet)]
    parts = [_make_chunk(*pair) for pair in before if pair[1]] + encoded
    parts += [_make_chunk(*pair) for pair in after if pair[1]]
    file.write(_make_chunk(b"RIFF", b"WEBP" + b"".join(parts)))


FORMAT = Format(
    "WebP",
    lambda path, head: head.startswith(b"WEBP", 8),
    open_image,
    Writer(fit, save, ("compression", "quality"), ("lossless", "lossy")),
)
