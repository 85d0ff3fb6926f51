"""Reads and writes AVIF.

It takes two libraries: Pillow has only lossy 8-bit coding, and imagecodecs has neither metadata nor
lossy gray.
"""

import io
import struct
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, ReadOptions, WriteOptions
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import read_file
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.avif import container
from resamp.runtime.threads import default_threads

# Beyond this side and this number of pixels, libavif cannot read what it wrote.
_CAPABILITIES = picture.Capabilities("AVIF", 32768, ("uint8", "uint16"), alpha=True, frames=True)
_MAX_PIXELS = 16384**2
# Flags in the third byte of the av1C box, which is the AV1 configuration.
_HIGH_BIT_DEPTH, _TWELVE_BIT, _MONOCHROME = 0x40, 0x20, 0x10
# The H.273 matrix code for samples that are stored as RGB, as in lossless files.
_IDENTITY_MATRIX = 0
# Pillow's default speed. The encoder's own default takes many times as long.
_ENCODER_SPEED = 6
# The decoder's peak memory, as a multiple of the size of the pixels.
_DECODING_COPIES = 5
# From this quality on, colour is not subsampled.
_FULL_CHROMA_QUALITY = 90
# The H.273 codes of primaries and a transfer curve that are left to the profile, or to the reader.
_UNSPECIFIED_CODES = (picture.UNSPECIFIED, picture.UNSPECIFIED)


def open_image(path: str, options: ReadOptions) -> Raster:
    content = read_file(path)
    properties = container.read_properties(content)
    avif = AvifImageFile(io.BytesIO(content))
    # A grid of tiles has no configuration of its own; the first is that of its tiles.
    config_flags = (dict(properties).get(b"av1C") or content[content.index(b"av1C") + 4 :][:4])[2]
    bits = (12 if config_flags & _TWELVE_BIT else 10) if config_flags & _HIGH_BIT_DEPTH else 8
    codes = (struct.unpack_from(">3H", part, 4) for _, part in properties if part[:4] == b"nclx")
    primaries, transfer, matrix = next(codes, (*_UNSPECIFIED_CODES, picture.UNSPECIFIED))
    exif_block = avif.info.get("exif", b"")  # Pillow puts the container's orientation in it.
    brands = bytes(boxes.index_by_type(content)[b"ftyp"])
    metadata: dict[str, Any] = {
        **picture.exif_fields(exif_block),
        "icc": avif.info.get("icc_profile"),
        "xmp": avif.info.get("xmp"),
        "lossy": (matrix != _IDENTITY_MATRIX and not config_flags & _MONOCHROME) or None,
        "unread": ["the gain map"] if b"tmap" in brands else None,
    }
    if not metadata["icc"] and max(primaries, transfer) < 256:
        metadata["color_chunks"] = picture.chunks_from_colour_codes(primaries, transfer)
    if avif.n_frames > 1:
        times = container.read_durations(content, avif.n_frames)
        metadata["durations"] = times or [picture.DEFAULT_DURATION_MS] * avif.n_frames
    rows, columns = container.crop_slices(dict(properties).get(b"clap"), avif.size)
    mode = picture.pillow_mode(not config_flags & _MONOCHROME, avif.mode.endswith("A"))
    image = picture.make_raster(
        path,
        partial(_decode, mode, bits, rows, columns),
        (columns.stop - columns.start, rows.stop - rows.start),
        mode,
        metadata,
        options,
        np.uint8 if bits == 8 else np.uint16,
        copies=_DECODING_COPIES,
        orientation=exif.read_orientation(metadata["exif"] or b"") or 1,
    )
    return picture.with_white_level(image, 2**bits - 1)


def _decode(mode: str, bits: int, rows: slice, columns: slice, path: str) -> Array:
    """Decode every frame, and crop it to these rows and columns."""
    content = read_file(path)
    if bits == 8:  # The libraries round colours differently, and most models know Pillow's.
        return picture.frames_to_array(AvifImageFile(io.BytesIO(content)), mode)[:, rows, columns]
    pixels = imagecodecs.avif_decode(content, numthreads=default_threads())
    if pixels.dtype != np.uint16:
        raise ValueError("its pixels do not match its header")
    return pixels[..., rows, columns] if mode == "L" else pixels[..., rows, columns, :]


def _choose_quality(image: Raster, options: WriteOptions) -> int | None:
    """Choose the quality to encode with, or None for lossless. An animation is always lossy."""
    is_animation = "T" in image.axes
    if is_animation and (image.dtype != np.uint8 or options.compression == "lossless"):
        raise ResampError("an AVIF animation is written only lossy and in 8 bits; write .png")
    return picture.choose_quality(
        image, options._replace(compression="lossy") if is_animation else options
    )


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    image = picture.fit_picture(image, _CAPABILITIES)
    if image.length("X") * image.length("Y") > _MAX_PIXELS:
        raise cannot_hold("AVIF", f"more than {_MAX_PIXELS:,} pixels", "write .jxl or .tif")
    quality, depth = _choose_quality(image, options), picture.bit_depth(image)
    if depth > 12 and not quality:
        raise cannot_hold("AVIF", f"{depth} bits", "write .jxl or .png, or use `quality` for 12")
    image, notes = picture.scale_to_depth(image, 10 if depth <= 10 else 12)
    if quality and not picture.choose_quality(image, options):
        notes.append(f"an animation is lossy, here of quality {quality}")
    if "T" in image.axes and image.metadata.loop:
        notes.append("it repeats for ever")
    kept = {
        "alpha",
        "bits",
        "icc",
        "orientation",
        "xmp",
        "durations",
        *picture.keys_kept_by_exif(image),
    }
    if picture.colour_codes(image):
        kept.add("color_chunks")
    return FittedImage(picture.with_depth_check(image), kept, notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Encode with Pillow if the result is lossy and 8-bit, and otherwise with imagecodecs."""
    frames, quality = picture.load_frames(image), _choose_quality(image, options)
    icc, exif_block, xmp_packet = (
        image.metadata.icc or b"",
        exif.build_block(image),
        xmp.build_packet(image),
    )
    if quality and image.dtype == np.uint8:
        first, *rest = (picture.to_pillow(np.ascontiguousarray(each), image) for each in frames)
        if image.length("S") < 3:
            subsampling = "4:0:0"
        else:
            subsampling = "4:4:4" if quality >= _FULL_CHROMA_QUALITY else "4:2:0"
        first.save(
            written := io.BytesIO(),
            "AVIF",
            quality=quality,
            subsampling=subsampling,
            max_threads=default_threads(),
            **({"icc_profile": icc, "exif": exif_block, "xmp": xmp_packet} if rest else {}),
            append_images=rest,
            save_all=True,
            duration=[max(ms, 1) for ms in picture.frame_ticks(image, 1)],
        )
        content = written.getvalue()
    else:
        content = bytes(
            imagecodecs.avif_encode(
                frames[0].reshape(*frames.shape[1:3], -1),
                quality,
                speed=_ENCODER_SPEED,
                bitspersample=picture.bit_depth(image),
                numthreads=default_threads(),
            )
        )
    codes = None if icc else picture.colour_codes(image)
    content = _with_colour_codes(content, codes or _UNSPECIFIED_CODES)
    if len(frames) == 1:
        orientation = image.metadata.get("orientation", 1)
        content = container.with_metadata(content, icc, exif_block, xmp_packet, orientation)
    file.write(content)


def _with_colour_codes(content: bytes, codes: tuple[int, ...]) -> bytes:
    """Set the H.273 primaries and transfer curve in each nclx box before the coded pixels.

    The codes in the boxes overrule those in the AV1 stream.
    """
    data_offset = len(content) - len(boxes.index_by_type(content)[b"mdat"])
    first, *rest = content[:data_offset].split(b"colrnclx")
    new_start = b"colrnclx" + struct.pack(">2H", *codes)
    return new_start.join([first, *(part[4:] for part in rest)]) + content[data_offset:]
