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
from resamp.formats.contract import Fitted, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import file_size, open_file
from resamp.formats.io.refusals import Damaged, require_bytes
from resamp.formats.pictures import picture

_HOLDS = picture.Holds("WebP", longest_side=16383, alpha=True, frames=True)
_PIXEL_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
_HAS_ICC, _HAS_ALPHA, _HAS_EXIF, _HAS_XMP, _IS_ANIMATED = 0x20, 0x10, 0x08, 0x04, 0x02
_NO_BLENDING = b"\x02"
# The offsets of the first chunk in a file, and in a frame's ANMF chunk.
_FILE_HEADER_BYTES, _FRAME_HEADER_BYTES = 12, 16
# The VP8 and VP8L headers hold each side in 14 bits.
_SIDE_MASK = 0x3FFF
# A canvas may be this many times as long as the longest frame before it counts as damage.
_MAX_CANVAS_FACTOR = 4
# In lossless coding, libwebp takes the quality as the effort to spend, from 0 to 100.
_LOSSLESS_EFFORT = 50


def _number(content: bytes, start: int, length: int) -> int:
    return int.from_bytes(content[start : start + length], "little")


def _chunks(content: bytes, at: int = _FILE_HEADER_BYTES) -> Iterator[tuple[bytes, bytes]]:
    while at + 8 <= len(content):
        length = _number(content, at + 4, 4)
        yield content[at : at + 4], content[at + 8 : at + 8 + length]
        at += 8 + length + length % 2


def _chunk(kind: bytes, content: bytes) -> bytes:
    return kind + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        content = file.read(8)
        require_bytes(path, _number(content, 4, 4), file_size(path) - 8)
        content += file.read(_number(content, 4, 4))
    chunks = list(_chunks(content))
    found = dict(chunks)
    frames = [frame for kind, frame in chunks if kind == b"ANMF"]
    kinds = found.keys() | {
        kind for frame in frames for kind, _ in _chunks(frame, _FRAME_HEADER_BYTES)
    }
    size, has_alpha = _canvas(path, found)
    metadata: dict[str, Any] = {
        "icc": found.get(b"ICCP"),
        **picture.exif_fields(found.get(b"EXIF")),
        "xmp": found.get(b"XMP "),
        "lossy": b"VP8 " in kinds or None,
    }
    if frames:
        metadata["durations"] = [_number(frame, 12, 3) for frame in frames]
        metadata["loop"] = _number(found.get(b"ANIM", b""), 4, 2)
    mode = "RGBA" if has_alpha else "RGB"
    return picture.opened(path, partial(_decode, mode), size, mode, metadata, options)


def _canvas(path: str, found: dict[bytes, bytes]) -> tuple[tuple[int, int], bool]:
    """The size, and whether there is alpha. Pillow would allocate the canvas twice to tell."""
    lossless = _number(found.get(b"VP8L", b""), 1, 4)
    has_alpha = bool(lossless >> 28 & 1) or b"ALPH" in found
    if header := found.get(b"VP8X"):
        size = _number(header, 4, 3) + 1, _number(header, 7, 3) + 1
        if max(size) > _MAX_CANVAS_FACTOR * _HOLDS.longest_side:
            raise Damaged(path, f"its header declares {size[0]}×{size[1]} pixels, too many")
        return size, has_alpha or bool(header[0] & _HAS_ALPHA)
    if b"VP8L" in found:
        return ((lossless & _SIDE_MASK) + 1, (lossless >> 14 & _SIDE_MASK) + 1), has_alpha
    lossy = found.get(b"VP8 ", b"")
    return (_number(lossy, 6, 2) & _SIDE_MASK, _number(lossy, 8, 2) & _SIDE_MASK), False


def _decode(mode: str, path: str) -> Array:
    with open_file(path) as file:
        if b"ANMF" in dict(_chunks(content := file.read())):
            from PIL.WebPImagePlugin import WebPImageFile

            return picture.frames_to_array(WebPImageFile(io.BytesIO(content)), mode)
    return imagecodecs.webp_decode(content, hasalpha=mode == "RGBA")


def fit(image: Raster, options: WriteOptions) -> Fitted:
    picture.quality(image, options)
    image = picture.fit_picture(image, _HOLDS)
    kept = {"alpha", "orientation", "xmp", "durations", *picture.kept_by_exif(image)}
    if image.length("S") > 2:  # WebP is always RGB, which a gray profile does not describe.
        kept.add("icc")
    return Fitted(image, kept)


def _encode(frame: Array, image: Raster, options: WriteOptions) -> bytes:
    settings: dict[str, Any] = {"lossless": True, "exact": True, "quality": _LOSSLESS_EFFORT}
    if quality := picture.quality(image, options):
        settings = {"quality": quality}
    content = io.BytesIO()
    picture.to_pillow(np.ascontiguousarray(frame), image).save(content, "WEBP", **settings)
    return b"".join(
        _chunk(*pair) for pair in _chunks(content.getvalue()) if pair[0] in _PIXEL_CHUNKS
    )


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    coded = [_encode(frame, image, options) for frame in picture.load_frames(image)]
    size = b"".join((image.length(axis) - 1).to_bytes(3, "little") for axis in "XY")
    icc = image.metadata.get("icc", b"") if image.length("S") > 2 else b""
    block, packet = exif.current(image), xmp.current(image)
    present = {
        _HAS_ICC: icc,
        _HAS_ALPHA: image.length("S") in (2, 4),
        _HAS_EXIF: block,
        _HAS_XMP: packet,
        _IS_ANIMATED: len(coded) > 1,
    }
    flags = sum(flag for flag, value in present.items() if value)
    if len(coded) > 1:
        plays = min(image.metadata.get("loop", 0), 65535).to_bytes(2, "little")
        times = (min(ms, 2**24 - 1).to_bytes(3, "little") for ms in picture.durations(image, 1))
        coded = [_chunk(b"ANIM", bytes(4) + plays)] + [
            _chunk(b"ANMF", bytes(6) + size + time + _NO_BLENDING + frame)
            for frame, time in zip(coded, times, strict=True)
        ]
    before = [(b"VP8X", flags.to_bytes(4, "little") + size if flags else b""), (b"ICCP", icc)]
    after = [(b"EXIF", block), (b"XMP ", packet)]
    parts = [_chunk(*pair) for pair in before if pair[1]] + coded
    parts += [_chunk(*pair) for pair in after if pair[1]]
    file.write(_chunk(b"RIFF", b"WEBP" + b"".join(parts)))


FORMAT = Format(
    "WebP",
    lambda path, head: head.startswith(b"WEBP", 8),
    open_image,
    Writer(fit, save, ("compression", "quality"), ("lossless", "lossy")),
)
