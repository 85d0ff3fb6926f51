"""AVIF's pixels. Pillow has just 8 lossy bits; imagecodecs has no metadata or lossy gray."""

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
from resamp.formats.contract import Fitted, ReadOptions, WriteOptions
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import read_file
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.avif import container
from resamp.runtime.threads import default_threads

# Beyond these, libavif does not read what it wrote.
_HOLDS = picture.Holds("AVIF", 32768, ("uint8", "uint16"), alpha=True, frames=True)
_MOST_PIXELS = 16384**2
_IS_DEEP, _HAS_12_BITS, _IS_GRAY = 0x40, 0x20, 0x10
_AS_RGB = 0
_SPEED = 6  # Pillow's. The encoder's own default takes many times as long.
# The decoder's peak memory, as a multiple of the size of the pixels.
_DECODING_COPIES = 5
# From this quality on, colour is not subsampled.
_FULL_CHROMA_QUALITY = 90
# The H.273 codes of primaries and a transfer curve that are left to the profile, or to the reader.
_UNSPECIFIED_CODES = (picture.UNSPECIFIED, picture.UNSPECIFIED)


def open_image(path: str, options: ReadOptions) -> Raster:
    content = read_file(path)
    own = container.properties(content)
    avif = AvifImageFile(io.BytesIO(content))
    # A grid of tiles has no configuration of its own; the first is that of its tiles.
    form = (dict(own).get(b"av1C") or content[content.index(b"av1C") + 4 :][:4])[2]
    bits = (12 if form & _HAS_12_BITS else 10) if form & _IS_DEEP else 8
    codes = (struct.unpack_from(">3H", part, 4) for _, part in own if part[:4] == b"nclx")
    primaries, transfer, matrix = next(codes, (*_UNSPECIFIED_CODES, picture.UNSPECIFIED))
    block = avif.info.get("exif", b"")  # Pillow puts the container's orientation in it.
    brands = bytes(boxes.first(content)[b"ftyp"])
    metadata: dict[str, Any] = {
        **picture.exif_fields(block),
        "icc": avif.info.get("icc_profile"),
        "xmp": avif.info.get("xmp"),
        "lossy": (matrix != _AS_RGB and not form & _IS_GRAY) or None,
        "unread": ["the gain map"] if b"tmap" in brands else None,
    }
    if not metadata["icc"] and max(primaries, transfer) < 256:
        metadata["color_chunks"] = picture.colour_space(primaries, transfer)
    if avif.n_frames > 1:
        times = container.durations(content, avif.n_frames)
        metadata["durations"] = times or [picture.DEFAULT_DURATION] * avif.n_frames
    rows, columns = container.visible(dict(own).get(b"clap"), avif.size)
    mode = picture.mode_of(not form & _IS_GRAY, avif.mode.endswith("A"))
    image = picture.opened(
        path,
        partial(_decode, mode, bits, rows, columns),
        (columns.stop - columns.start, rows.stop - rows.start),
        mode,
        metadata,
        options,
        np.uint8 if bits == 8 else np.uint16,
        copies=_DECODING_COPIES,
        orientation=exif.orientation(metadata["exif"] or b"") or 1,
    )
    return picture.with_white(image, 2**bits - 1)


def _decode(mode: str, bits: int, rows: slice, columns: slice, path: str) -> Array:
    content = read_file(path)
    if bits == 8:  # The two round their colours differently, and most models know Pillow's.
        return picture.frames_to_array(AvifImageFile(io.BytesIO(content)), mode)[:, rows, columns]
    pixels = imagecodecs.avif_decode(content, numthreads=default_threads())
    if pixels.dtype != np.uint16:
        raise ValueError("its pixels do not match its header")
    return pixels[..., rows, columns] if mode == "L" else pixels[..., rows, columns, :]


def _quality(image: Raster, options: WriteOptions) -> int | None:
    """An animation is always lossy."""
    is_timed = "T" in image.axes
    if is_timed and (image.dtype != np.uint8 or options.compression == "lossless"):
        raise ResampError("an AVIF animation is written only lossy and in 8 bits; write .png")
    return picture.quality(image, options._replace(compression="lossy") if is_timed else options)


def fit(image: Raster, options: WriteOptions) -> Fitted:
    image = picture.fit_picture(image, _HOLDS)
    if image.length("X") * image.length("Y") > _MOST_PIXELS:
        raise cannot_hold("AVIF", f"more than {_MOST_PIXELS:,} pixels", "write .jxl or .tif")
    quality, depth = _quality(image, options), picture.depth(image)
    if depth > 12 and not quality:
        raise cannot_hold("AVIF", f"{depth} bits", "write .jxl or .png, or use `quality` for 12")
    image, notes = picture.at_depth(image, 10 if depth <= 10 else 12)
    if quality and not picture.quality(image, options):
        notes.append(f"an animation is lossy, here of quality {quality}")
    if "T" in image.axes and image.metadata.loop:
        notes.append("it repeats for ever")
    kept = {"alpha", "bits", "icc", "orientation", "xmp", "durations", *picture.kept_by_exif(image)}
    if picture.colour_codes(image):
        kept.add("color_chunks")
    return Fitted(picture.within_depth(image), kept, notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    frames, quality = picture.load_frames(image), _quality(image, options)
    icc, block, packet = image.metadata.icc or b"", exif.current(image), xmp.current(image)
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
            **({"icc_profile": icc, "exif": block, "xmp": packet} if rest else {}),
            append_images=rest,
            save_all=True,
            duration=[max(ms, 1) for ms in picture.durations(image, 1)],
        )
        content = written.getvalue()
    else:
        content = bytes(
            imagecodecs.avif_encode(
                frames[0].reshape(*frames.shape[1:3], -1),
                quality,
                speed=_SPEED,
                bitspersample=picture.depth(image),
                numthreads=default_threads(),
            )
        )
    codes = None if icc else picture.colour_codes(image)
    content = _with_colours(content, codes or _UNSPECIFIED_CODES)
    if len(frames) == 1:
        orientation = image.metadata.get("orientation", 1)
        content = container.with_metadata(content, icc, block, packet, orientation)
    file.write(content)


def _with_colours(content: bytes, codes: tuple[int, ...]) -> bytes:
    """The codes in the boxes overrule those in the pixels' stream, which comes after them."""
    front = len(content) - len(boxes.first(content)[b"mdat"])
    first, *rest = content[:front].split(b"colrnclx")
    stated = b"colrnclx" + struct.pack(">2H", *codes)
    return stated.join([first, *(part[4:] for part in rest)]) + content[front:]
