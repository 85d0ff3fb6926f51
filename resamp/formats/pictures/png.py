"""PNG and APNG. libpng codes the pixels, since Pillow would cut 16-bit colour to 8 bits."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.text import decode_text
from resamp.formats import contract
from resamp.formats.contract import FittedImage, ReadOptions, WriteOptions
from resamp.formats.fields import exif, xmp
from resamp.formats.io.byte_reading import MAX_DEFLATE_RATIO
from resamp.formats.io.decoded import PILLOW_COPIES
from resamp.formats.io.memory_files import open_file
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.pictures import apng, picture, png_pixels
from resamp.formats.pictures.png_pixels import (
    SIGNATURE,
    Chunk,
    ImageHeader,
    read_chunks,
    write_chunks,
)
from resamp.pipeline import palettes

_CAPABILITIES = picture.Capabilities(
    "PNG", 1_000_000, ("bool", "uint8", "uint16"), alpha=True, frames=True, palette=True
)
_KEPT_KEYS = {
    *("alpha", "icc", "exif", "orientation", "xmp", "text", "gamma", "color_chunks"),
    *("resolution", "aspect", "durations", "description"),
}
# For each colour type: its mode, and its mode with a tRNS chunk.
_MODES = {
    0: ("L", "LA"),
    2: ("RGB", "RGBA"),
    3: ("RGB", "RGBA"),
    4: ("LA", "LA"),
    6: ("RGBA", "RGBA"),
}
# The colour type of a palette picture.
_INDEXED = 3
_COLOR_CHUNKS = (b"cHRM", b"sRGB", b"cICP")
_XMP_KEYWORD = "XML:com.adobe.xmp"
# The most that a compressed text or profile is expanded to.
_MAX_INFLATED_BYTES = 1 << 24
# The gAMA chunk holds the gamma times this.
_GAMMA_SCALE = 1e5
# A pixel aspect ratio is stored as two integers, of which the larger is this.
_ASPECT_SCALE = 10**6
_MAX_KEYWORD_BYTES = 79
# The peak memory of decoding a still of 8 or 16 bits, as a multiple of the size of its pixels.
_DECODING_COPIES = 2


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        chunks = list(read_chunks(file, path, with_pixels=False))
    first_by_type = {kind: content for kind, content, _ in reversed(chunks)}
    if b"CgBI" in first_by_type:
        raise ResampError(f"{path} is an iOS-only PNG (CgBI); export it again as a standard one")
    width, height, depth, color_type = struct.unpack_from(">IIBB", first_by_type.get(b"IHDR", b""))
    stored_samples = png_pixels.SAMPLES_BY_COLOR_TYPE[color_type]
    plain_mode, transparent_mode = _MODES[color_type]
    compressed_bytes = sum(length for kind, _, length in chunks if kind == b"IDAT")
    require_bytes(
        path, width * height * stored_samples * depth // 8, compressed_bytes * MAX_DEFLATE_RATIO
    )
    if max(width, height) > _CAPABILITIES.max_side:
        raise ResampError(f"{path} has a side of over a million pixels, libpng's limit; use TIFF")
    mode = transparent_mode if b"tRNS" in first_by_type else plain_mode
    metadata = _read_metadata(first_by_type, chunks)
    frames = _read_frame_controls(path, first_by_type, chunks, width, height)
    metadata["durations"] = [frame.milliseconds for frame in frames] or None
    if color_type == _INDEXED and (
        not frames or apng.shows_only_stored_pixels(frames, b"tRNS" in first_by_type)
    ):
        mode, metadata["palette"] = (
            "P",
            _parse_palette(first_by_type[b"PLTE"], first_by_type.get(b"tRNS")),
        )
    elif depth == 1 and mode == "L" and not frames:
        mode = "1"
    dtype = np.uint16 if depth == 16 else np.uint8
    copies = PILLOW_COPIES if frames or depth < 8 else _DECODING_COPIES
    decode = partial(_decode, mode, frames)
    return picture.make_raster(
        path, decode, (width, height), mode, metadata, options, dtype, copies
    )


def _parse_palette(colours: bytes, alphas: bytes | None) -> Array:
    """Combine the PLTE chunk and any tRNS chunk into a table of RGB or RGBA rows."""
    palette = np.frombuffer(colours, np.uint8).reshape(-1, 3)[:256]
    if alphas is None:
        return palette
    return np.column_stack([palette, np.frombuffer(alphas.ljust(256, b"\xff"), "u1", len(palette))])


def _read_frame_controls(
    path: str,
    first_by_type: dict[bytes, bytes],
    chunks: list[tuple[bytes, bytes, int]],
    width: int,
    height: int,
) -> list[apng.FrameControl]:
    """Parse and check the fcTL chunks of an animation. Return none for a still picture."""
    frames = [apng.FrameControl.parse(content) for kind, content, _ in chunks if kind == b"fcTL"]
    if b"acTL" not in first_by_type or len(frames) < 2:
        return []
    if (declared := int.from_bytes(first_by_type[b"acTL"][:4])) > len(frames):
        raise DamagedFile(path, f"it declares {declared:,} frames, and holds {len(frames)}")
    if any(f.left + f.width > width or f.top + f.height > height for f in frames):
        raise DamagedFile(path, "a frame lies outside the picture")
    return frames


def _inflate(compressed: bytes) -> bytes:
    return zlib.decompressobj().decompress(compressed, _MAX_INFLATED_BYTES)


def _read_metadata(
    first_by_type: dict[bytes, bytes], chunks: list[tuple[bytes, bytes, int]]
) -> dict[str, Any]:
    """Turn the ancillary chunks into metadata fields. Those that are None are absent."""
    metadata: dict[str, Any] = {}
    text: dict[str, str] = {}
    for kind, content, _ in chunks:
        keyword, _, rest = content.partition(b"\0")
        if kind == b"iTXt":
            value = rest[2:].split(b"\0", 2)[-1]
            text[keyword.decode("latin-1")] = decode_text(_inflate(value) if rest[0] else value)
        elif kind in (b"tEXt", b"zTXt"):
            value = _inflate(rest[1:]) if kind == b"zTXt" else rest
            text[keyword.decode("latin-1")] = decode_text(value)
        elif kind == b"iCCP":
            metadata["icc"] = _inflate(rest[1:])
    if b"acTL" in first_by_type:
        metadata["loop"] = int.from_bytes(first_by_type[b"acTL"][4:])
    if b"gAMA" in first_by_type:
        metadata["gamma"] = int.from_bytes(first_by_type[b"gAMA"]) / _GAMMA_SCALE
    if first_by_type.get(b"pHYs", b"")[8:] == b"\1":
        per_metre = struct.unpack_from(">II", first_by_type[b"pHYs"])
        metadata["resolution"] = picture.valid_resolution(
            [picture.dpi_from_per_metre(n) for n in per_metre]
        )
    elif len(first_by_type.get(b"pHYs", b"")) == 9:
        metadata["aspect"] = picture.valid_aspect(struct.unpack_from(">II", first_by_type[b"pHYs"]))
    exif_block = first_by_type.get(b"eXIf", b"")
    if profile := text.pop("Raw profile type exif", ""):  # As ImageMagick and GIMP store it.
        exif_block = exif_block or bytes.fromhex("".join(profile.split()[2:]))
    return metadata | {
        "exif": exif_block.removeprefix(exif.PREFIX) or None,
        "xmp": text.pop(_XMP_KEYWORD, "").encode() or None,
        "description": text.pop("Description", None),
        "text": text or None,
        "color_chunks": {
            kind: first_by_type[kind] for kind in _COLOR_CHUNKS if kind in first_by_type
        }
        or None,
    }


def _decode(mode: str, frames: list[apng.FrameControl], path: str) -> Array:
    """Decode the picture, or all the frames of an animation.

    libpng gets each frame as a still picture, without the chunks that it might complain about.
    """
    shared_chunks: dict[bytes, bytes] = {}
    parts: list[list[bytes]] = [[]]  # An animation may start with a still for old viewers.
    with open_file(path) as file:
        for kind, content, _ in read_chunks(file, path, with_pixels=True):
            if kind == b"fcTL" and frames:
                parts.append([])
            elif kind == b"IDAT" or (kind == b"fdAT" and frames):
                parts[-1].append(content[4:] if kind == b"fdAT" else content)
            elif kind in (b"IHDR", b"PLTE", b"tRNS"):
                shared_chunks.setdefault(kind, content)
    header = ImageHeader.parse(shared_chunks.pop(b"IHDR"))
    width, height, depth = header[:3]
    if mode == "P":  # Indices are stored as grays are, so decode them as those.
        shared_chunks, header = {}, header._replace(color_type=0)

    def decode_frame(width: int, height: int, data: list[bytes]) -> Array:
        compressed, data[:] = b"".join(data), []
        frame_header = header._replace(width=width, height=height)
        pixels = png_pixels.decode(frame_header, list(shared_chunks.items()), compressed)
        return pixels // (255 // (2**depth - 1)) if mode == "P" and depth < 8 else pixels

    if not frames:
        pixels = decode_frame(width, height, parts[0])
        return pixels > 0 if mode == "1" else pixels
    shape = len(frames), height, width, picture.MODES[mode][0]
    stills = (decode_frame(*frame[:2], data) for frame, data in zip(frames, parts[1:], strict=True))
    return apng.compose_frames(
        frames, stills, np.empty(shape, np.uint16 if depth == 16 else np.uint8)
    )


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    image, notes = picture.scale_to_depth(picture.fit_picture(image, _CAPABILITIES), 16)
    return FittedImage(image, _KEPT_KEYS | palettes.kept_keys(image), notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    level = None if options.compression is None else int(options.compression)
    write_chunks(file, _iter_chunks(image, level, options.threads))


def _iter_chunks(image: Raster, level: int | None, threads: int | None) -> Iterator[Chunk]:
    """Yield all the file's chunks. Every frame is stored whole.

    Pillow's writer is not used, since it would merge frames that are equal.
    """
    frames = picture.load_frames(image)
    sequence = 0
    for number, (frame, ms) in enumerate(zip(frames, picture.frame_ticks(image, 1), strict=True)):
        fields, compressed = png_pixels.encode(frame, level, threads)
        header = fields.pack()
        if number == 0:
            palette = palettes.palette_to_write(image)
            yield b"IHDR", header if palette is None else header[:9] + b"\3" + header[10:]
            yield from _iter_metadata_chunks(image)
            if palette is not None:
                palette = palettes.pad_palette(palette, int(frames.max()) + 1)
                yield b"PLTE", palette[:, :3].tobytes()
                if palette.shape[1] == 4:
                    yield b"tRNS", palette[:, 3].tobytes().rstrip(b"\xff") or b"\xff"
        if len(frames) > 1:
            if number == 0:
                yield b"acTL", struct.pack(">II", len(frames), image.metadata.get("loop", 0))
            delay = (ms, 1000) if ms < 2**16 else (min(round(ms / 1000), 2**16 - 1), 1)
            rectangle = header[:8] + bytes(8)
            yield b"fcTL", sequence.to_bytes(4) + rectangle + struct.pack(">HHBB", *delay, 0, 0)
            sequence += 1
        for _, part in png_pixels.split_into_idat(compressed):
            if number == 0:
                yield b"IDAT", part
            else:
                yield b"fdAT", sequence.to_bytes(4) + part
                sequence += 1
    yield b"IEND", b""


def _iter_metadata_chunks(image: Raster) -> Iterator[Chunk]:
    metadata = image.metadata
    if "icc" in metadata:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata["icc"])
    if "gamma" in metadata:
        yield b"gAMA", round(metadata["gamma"] * _GAMMA_SCALE).to_bytes(4)
    yield from metadata.get("color_chunks", {}).items()
    if "resolution" in metadata:
        x, y = (
            min(round(dots * picture.INCHES_PER_METRE), 2**31 - 1)
            for dots in metadata["resolution"]
        )
        yield b"pHYs", struct.pack(">IIB", x, y, 1)
    elif "aspect" in metadata:
        x, y = (
            max(round(n / max(metadata["aspect"]) * _ASPECT_SCALE), 1) for n in metadata["aspect"]
        )
        yield b"pHYs", struct.pack(">IIB", x, y, 0)
    if exif_block := exif.build_block(image):
        yield b"eXIf", exif_block
    text = dict(metadata.get("text", {}))
    if "description" in metadata:
        text["Description"] = metadata["description"]
    if "xmp" in metadata:
        text[_XMP_KEYWORD] = decode_text(xmp.build_packet(image))
    for keyword, value in text.items():
        name = (
            keyword.replace("\0", " ").encode("latin-1", "replace")[:_MAX_KEYWORD_BYTES]
            or b"Comment"
        )
        if value.isascii() and keyword != _XMP_KEYWORD:
            yield b"tEXt", name + b"\0" + value.replace("\0", " ").encode()
        else:
            yield b"iTXt", name + bytes(5) + value.replace("\0", " ").encode(errors="replace")


FORMAT = contract.Format(
    "PNG",
    lambda path, head: head.startswith(SIGNATURE[:4]),
    open_image,
    contract.Writer(fit, save, ("compression",), contract.ZLIB_LEVELS),
)
