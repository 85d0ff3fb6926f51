"""PNG and APNG. libpng codes the pixels, since Pillow would cut 16-bit colour to 8 bits."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.text import decoded_text
from resamp.formats import contract
from resamp.formats.contract import Fitted, ReadOptions, WriteOptions
from resamp.formats.fields import exif, xmp
from resamp.formats.io.byte_reading import DEFLATE_RATIO
from resamp.formats.io.decoded import PILLOW_COPIES
from resamp.formats.io.memory_files import open_file
from resamp.formats.io.refusals import Damaged, require_bytes
from resamp.formats.pictures import adam7, apng, picture
from resamp.pipeline import palettes

Chunk = tuple[bytes, bytes | memoryview]

_HOLDS = picture.Holds(
    "PNG", 1_000_000, ("bool", "uint8", "uint16"), alpha=True, frames=True, palette=True
)
_KEPT = {
    *("alpha", "icc", "exif", "orientation", "xmp", "text", "gamma", "color_chunks"),
    *("resolution", "aspect", "durations", "description"),
}
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# For each colour type: the stored samples of a pixel, its mode, and its mode with a tRNS chunk.
_COLOR_TYPES = {
    0: (1, "L", "LA"),
    2: (3, "RGB", "RGBA"),
    3: (1, "RGB", "RGBA"),
    4: (2, "LA", "LA"),
    6: (4, "RGBA", "RGBA"),
}
_INDEXED, _INTERLACED = 3, 1
_COLOR_CHUNKS = (b"cHRM", b"sRGB", b"cICP")
_XMP_KEYWORD = "XML:com.adobe.xmp"
_DEFAULT_LEVEL = 4  # On a photo, 2.4× as fast as the usual 6, and 4% larger.
_LONGEST_TEXT = 1 << 24


def _chunks(file: BinaryIO, path: str, pixels: bool) -> Iterator[tuple[bytes, bytes, int]]:
    """Each chunk's type, content and length. Without ``pixels``, theirs are skipped unread."""
    size = file.seek(0, os.SEEK_END)
    file.seek(len(_SIGNATURE))
    kind = b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8, b"\0"))
        if file.tell() + length + 4 > size:
            raise Damaged(path, "it ends before its last chunk")
        if kind in (b"IDAT", b"fdAT") and not pixels:
            file.seek(length + 4, os.SEEK_CUR)
            yield kind, b"", length
            continue
        content = file.read(length)
        if int.from_bytes(file.read(4)) != zlib.crc32(content, zlib.crc32(kind)):
            raise Damaged(path, f"the checksum of its {ascii(kind)[2:-1]} chunk is wrong")
        yield kind, content, length


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        chunks = list(_chunks(file, path, pixels=False))
    first = {kind: content for kind, content, _ in reversed(chunks)}
    if b"CgBI" in first:
        raise ResampError(f"{path} is an iOS-only PNG (CgBI); export it again as a standard one")
    width, height, depth, color_type = struct.unpack_from(">IIBB", first.get(b"IHDR", b""))
    stored_samples, *modes = _COLOR_TYPES[color_type]
    packed = sum(length for kind, _, length in chunks if kind == b"IDAT")
    require_bytes(path, width * height * stored_samples * depth // 8, packed * DEFLATE_RATIO)
    if max(width, height) > _HOLDS.longest_side:
        raise ResampError(f"{path} has a side of over a million pixels, libpng's limit; use TIFF")
    mode, metadata = modes[b"tRNS" in first], _read_metadata(first, chunks)
    frames = _frames(path, first, chunks, width, height)
    metadata["durations"] = [frame.milliseconds for frame in frames] or None
    if color_type == _INDEXED and (not frames or apng.copies_only(frames, b"tRNS" in first)):
        mode, metadata["palette"] = "P", _palette(first[b"PLTE"], first.get(b"tRNS"))
    elif depth == 1 and mode == "L" and not frames:
        mode = "1"
    dtype = np.uint16 if depth == 16 else np.uint8
    copies = PILLOW_COPIES if frames or depth < 8 else 1
    decode = partial(_decode, mode, frames)
    return picture.opened(path, decode, (width, height), mode, metadata, options, dtype, copies)


def _palette(colours: bytes, alphas: bytes | None) -> Array:
    palette = np.frombuffer(colours, np.uint8).reshape(-1, 3)[:256]
    if alphas is None:
        return palette
    return np.column_stack([palette, np.frombuffer(alphas.ljust(256, b"\xff"), "u1", len(palette))])


def _frames(
    path: str, first: dict[bytes, bytes], chunks: list[Any], width: int, height: int
) -> list[apng.Frame]:
    """Those of an animation; a still has none."""
    frames = [apng.Frame.of(content) for kind, content, _ in chunks if kind == b"fcTL"]
    if b"acTL" not in first or len(frames) < 2:
        return []
    if (declared := int.from_bytes(first[b"acTL"][:4])) > len(frames):
        raise Damaged(path, f"it declares {declared:,} frames, and holds {len(frames)}")
    if any(f.left + f.width > width or f.top + f.height > height for f in frames):
        raise Damaged(path, "a frame lies outside the picture")
    return frames


def _inflate(packed: bytes) -> bytes:
    return zlib.decompressobj().decompress(packed, _LONGEST_TEXT)


def _read_metadata(
    first: dict[bytes, bytes], chunks: list[tuple[bytes, bytes, int]]
) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    text: dict[str, str] = {}
    for kind, content, _ in chunks:
        keyword, _, rest = content.partition(b"\0")
        if kind == b"iTXt":
            value = rest[2:].split(b"\0", 2)[-1]
            text[keyword.decode("latin-1")] = decoded_text(_inflate(value) if rest[0] else value)
        elif kind in (b"tEXt", b"zTXt"):
            value = _inflate(rest[1:]) if kind == b"zTXt" else rest
            text[keyword.decode("latin-1")] = decoded_text(value)
        elif kind == b"iCCP":
            metadata["icc"] = _inflate(rest[1:])
    if b"acTL" in first:
        metadata["loop"] = int.from_bytes(first[b"acTL"][4:])
    if b"gAMA" in first:
        metadata["gamma"] = int.from_bytes(first[b"gAMA"]) / 1e5
    if first.get(b"pHYs", b"")[8:] == b"\1":
        per_metre = struct.unpack_from(">II", first[b"pHYs"])
        metadata["resolution"] = picture.dots_per_inch([picture.whole_dots(n) for n in per_metre])
    elif len(first.get(b"pHYs", b"")) == 9:
        metadata["aspect"] = picture.aspect(struct.unpack_from(">II", first[b"pHYs"]))
    block = first.get(b"eXIf", b"")
    if profile := text.pop("Raw profile type exif", ""):  # As ImageMagick and GIMP store it.
        block = block or bytes.fromhex("".join(profile.split()[2:]))
    return metadata | {
        "exif": block.removeprefix(exif.PREFIX) or None,
        "xmp": text.pop(_XMP_KEYWORD, "").encode() or None,
        "description": text.pop("Description", None),
        "text": text or None,
        "color_chunks": {kind: first[kind] for kind in _COLOR_CHUNKS if kind in first} or None,
    }


def _decode(mode: str, frames: list[apng.Frame], path: str) -> Array:
    """libpng gets each frame as a still, without the chunks that it might complain about."""
    shared: dict[bytes, bytes] = {}
    parts: list[list[bytes]] = [[]]  # An animation may start with a still for old viewers.
    with open_file(path) as file:
        for kind, content, _ in _chunks(file, path, pixels=True):
            if kind == b"fcTL" and frames:
                parts.append([])
            elif kind == b"IDAT" or (kind == b"fdAT" and frames):
                parts[-1].append(content[4:] if kind == b"fdAT" else content)
            elif kind in (b"IHDR", b"PLTE", b"tRNS"):
                shared.setdefault(kind, content)
    width, height, depth, color_type = struct.unpack_from(">IIBB", header := shared[b"IHDR"])
    if mode == "P":  # Codes are stored as grays are.
        shared, color_type = {}, 0

    def still(width: int, height: int, data: list[bytes]) -> Array:
        if header[12] != _INTERLACED:
            return by_rows(width, height, data)
        pixel_bits = depth * _COLOR_TYPES[color_type][0]
        return adam7.decode(width, height, pixel_bits, b"".join(data), by_rows)

    def by_rows(width: int, height: int, data: list[bytes]) -> Array:
        methods = header[10:12] + bytes([0 if header[12] == _INTERLACED else header[12]])
        own = struct.pack(">IIBB", width, height, depth, color_type) + methods
        chunks = [*(shared | {b"IHDR": own}).items(), *((b"IDAT", d) for d in data), (b"IEND", b"")]
        _write_chunks(content := io.BytesIO(), iter(chunks))
        del chunks, data[:]
        pixels = imagecodecs.png_decode(content.getvalue()).reshape(height, width, -1)
        return pixels // (255 // (2**depth - 1)) if mode == "P" and depth < 8 else pixels

    if not frames:
        pixels = still(width, height, parts[0])
        return pixels > 0 if mode == "1" else pixels
    shape = len(frames), height, width, picture.MODES[mode][0]
    stills = (still(*frame[:2], data) for frame, data in zip(frames, parts[1:], strict=True))
    return apng.compose(frames, stills, np.empty(shape, np.uint16 if depth == 16 else np.uint8))


def fit(image: Raster, options: WriteOptions) -> Fitted:
    image, notes = picture.at_depth(picture.fit_picture(image, _HOLDS), 16)
    return Fitted(image, _KEPT | palettes.kept(image), notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    level = int(options.compression or _DEFAULT_LEVEL)
    _write_chunks(file, _all_chunks(image, level))


def _write_chunks(file: BinaryIO, chunks: Iterator[Chunk]) -> None:
    file.write(_SIGNATURE)
    for kind, content in chunks:
        file.write(len(content).to_bytes(4) + kind)
        file.write(content)
        file.write(zlib.crc32(content, zlib.crc32(kind)).to_bytes(4))


def _encode(frame: Array, level: int) -> tuple[bytes, list[bytes]]:
    """A frame's IHDR and IDAT contents."""
    if frame.dtype == bool:
        header = struct.pack(">IIBBBBB", *frame.shape[::-1], 1, 0, 0, 0, 0)
        rows = np.pad(np.packbits(frame, axis=1), ((0, 0), (1, 0)))  # Filter 0 starts each row.
        return header, [zlib.compress(rows.tobytes(), level)]
    # imagecodecs would take a gray picture of 4 columns or fewer for a row of colours.
    pixels = np.ascontiguousarray(frame.reshape(*frame.shape[:2], -1))
    encoded = io.BytesIO(imagecodecs.png_encode(pixels, level))
    chunks = list(_chunks(encoded, "the PNG encoder's output", pixels=True))
    return chunks[0][1], [content for kind, content, _ in chunks if kind == b"IDAT"]


def _all_chunks(image: Raster, level: int) -> Iterator[Chunk]:
    """Frames are stored whole: Pillow's writer would merge those that are equal."""
    frames = picture.load_frames(image)
    sequence = 0
    for number, (frame, ms) in enumerate(zip(frames, picture.durations(image, 1), strict=True)):
        header, parts = _encode(frame, level)
        if number == 0:
            palette = palettes.held(image)
            yield b"IHDR", header if palette is None else header[:9] + b"\3" + header[10:]
            yield from _metadata_chunks(image)
            if palette is not None:
                palette = palettes.padded(palette, int(frames.max()) + 1)
                yield b"PLTE", palette[:, :3].tobytes()
                if palette.shape[1] == 4:
                    yield b"tRNS", palette[:, 3].tobytes().rstrip(b"\xff") or b"\xff"
        if len(frames) > 1:
            if number == 0:
                yield b"acTL", struct.pack(">II", len(frames), image.metadata.get("loop", 0))
            delay = (ms, 1000) if ms < 2**16 else (min(round(ms / 1000), 2**16 - 1), 1)
            place = header[:8] + bytes(8)
            yield b"fcTL", sequence.to_bytes(4) + place + struct.pack(">HHBB", *delay, 0, 0)
            sequence += 1
        for part in parts:
            yield (b"fdAT", sequence.to_bytes(4) + part) if number else (b"IDAT", part)
            sequence += bool(number)
    yield b"IEND", b""


def _metadata_chunks(image: Raster) -> Iterator[Chunk]:
    metadata = image.metadata
    if "icc" in metadata:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata["icc"])
    if "gamma" in metadata:
        yield b"gAMA", round(metadata["gamma"] * 1e5).to_bytes(4)
    yield from metadata.get("color_chunks", {}).items()
    if "resolution" in metadata:
        x, y = (
            min(round(dots * picture.INCHES_PER_METRE), 2**31 - 1)
            for dots in metadata["resolution"]
        )
        yield b"pHYs", struct.pack(">IIB", x, y, 1)
    elif "aspect" in metadata:
        x, y = (max(round(n / max(metadata["aspect"]) * 10**6), 1) for n in metadata["aspect"])
        yield b"pHYs", struct.pack(">IIB", x, y, 0)
    if block := exif.current(image):
        yield b"eXIf", block
    text = dict(metadata.get("text", {}))
    if "description" in metadata:
        text["Description"] = metadata["description"]
    if "xmp" in metadata:
        text[_XMP_KEYWORD] = decoded_text(xmp.current(image))
    for keyword, value in text.items():
        name = keyword.replace("\0", " ").encode("latin-1", "replace")[:79] or b"Comment"
        if value.isascii() and keyword != _XMP_KEYWORD:
            yield b"tEXt", name + b"\0" + value.replace("\0", " ").encode()
        else:
            yield b"iTXt", name + bytes(5) + value.replace("\0", " ").encode(errors="replace")


FORMAT = contract.Format(
    "PNG",
    lambda path, head: head.startswith(_SIGNATURE[:4]),
    open_image,
    contract.Writer(fit, save, ("compression",), contract.ZLIB_LEVELS),
)
