"""Reads and writes JPEG XL. imagecodecs neither gives nor takes a profile or a frame's duration."""

from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, ReadOptions, WriteOptions
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import read_file
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.jxl import header as bitstream
from resamp.formats.pictures.jxl.header import CodestreamHeader
from resamp.runtime.threads import default_threads

_CAPABILITIES = picture.Capabilities(
    "JPEG XL", 2**30, ("uint8", "uint16", "float16", "float32"), alpha=True
)
_SIGNATURE = boxes.make_box(b"JXL ", b"\r\n\x87\n") + boxes.make_box(b"ftyp", b"jxl \0\0\0\0jxl ")
# The boxes that hold the codestream, and how many bytes to skip in each. It comes whole, or in
# parts that each start with a number.
_STREAM_BOXES = {b"jxlc": 0, b"jxlp": 4}
# The most that a Brotli-compressed box may expand to.
_MAX_BOX_BYTES = 1 << 24
# The decoder's peak memory, as a multiple of the size of the pixels. libjxl works in float32.
_DECODING_COPIES = 8
# The two bits of the header that select a depth of 12.
_TWELVE_BIT_SELECTOR = 2
# libjxl 0.13 fails on some floats of both signs, and with less effort than this on most.
_FLOAT_EFFORT = 7


def _split_file(content: bytes | bytearray) -> tuple[bytearray, dict[bytes, memoryview]]:
    """Return a copy of the codestream, and the boxes by type.

    A Brotli-compressed box is listed under b"brob" followed by the type of what it holds.
    """
    if not content.startswith(b"\0"):
        return bytearray(content), {}
    box_contents = list(boxes.iter_boxes(content))
    stream = (part[_STREAM_BOXES[kind] :] for kind, part in box_contents if kind in _STREAM_BOXES)
    others = {b"brob" + part[:4] if kind == b"brob" else kind: part for kind, part in box_contents}
    return bytearray().join(stream), others


def _read_box(box_contents: dict[bytes, memoryview], kind: bytes) -> bytes:
    """Return the content of the box of this type, decompressed. It is empty if there is none."""
    if compressed := box_contents.get(b"brob" + kind):
        return bytes(imagecodecs.brotli_decode(bytes(compressed[4:]), out=_MAX_BOX_BYTES))
    return bytes(box_contents.get(kind, b""))


def open_image(path: str, options: ReadOptions) -> Raster:
    codestream, box_contents = _split_file(read_file(path))
    header = CodestreamHeader(codestream)
    extras, has_alpha = header.extra_channels, bitstream.ALPHA_CHANNEL in header.extra_channels
    if bitstream.BLACK_CHANNEL in extras:
        raise NotImplementedError("CMYK in JPEG XL")
    dtype = np.dtype(f"{'f' if header.is_float else 'u'}{2 if header.bits > 8 else 1}")
    dtype = np.dtype(np.float32) if header.bits > 16 else dtype
    mode: str | int = picture.pillow_mode(not header.is_gray, has_alpha)
    if _is_planar(header):
        mode, extras = 1 + len(extras), []
    # Of the files that decode to linear light, ``_decode`` converts all but the floats to sRGB.
    transfer = (
        bitstream.LINEAR_TRANSFER
        if _decodes_to_linear(header) and dtype.kind == "f"
        else header.transfer
    )
    unread = {
        "the ICC profile": header.has_icc and not header.is_xyb,
        "the ICC profile (the colours are converted to sRGB's)": _decodes_to_linear(header),
        "the colour primaries and curve": not (header.primaries and transfer),
        "the JPEG XL's further channels": len(extras) > (1 if has_alpha else 0),
        "the gain map": b"jhgm" in box_contents,
        "frame timing": header.plays is not None,
    }
    exif_block = _read_box(box_contents, b"Exif")
    metadata: dict[str, Any] = {
        **picture.exif_fields(exif_block[4 + int.from_bytes(exif_block[:4]) :]),
        "xmp": _read_box(box_contents, b"xml ") or None,
        "color_chunks": picture.chunks_from_colour_codes(
            header.primaries or picture.UNSPECIFIED, transfer or picture.UNSPECIFIED
        ),
        "alpha": "premultiplied" if header.is_premultiplied else None,
        "lossy": header.is_xyb or b"jbrd" in box_contents or None,
        "unread": [title for title, is_present in unread.items() if is_present] or None,
    }
    if header.plays is not None:  # Only decoding counts the frames.
        frame_values = np.prod(header.size) * (
            picture.MODES[mode][0] if isinstance(mode, str) else mode
        )
        metadata["durations"] = [picture.DEFAULT_DURATION_MS] * (_decode(path).size // frame_values)
        metadata["loop"] = header.plays
    image = picture.make_raster(
        path,
        _decode,
        header.size,
        mode,
        metadata,
        options,
        dtype,
        _DECODING_COPIES,
        header.orientation,
    )
    return picture.with_white_level(image, 2**header.bits - 1) if dtype.kind == "u" else image


def _is_planar(header: CodestreamHeader) -> bool:
    """Return whether imagecodecs decodes the file to planes: gray, and then extra channels.

    It gives the extra channels only of a gray picture with no alpha.
    """
    extras = header.extra_channels
    return header.is_gray and bool(extras) and bitstream.ALPHA_CHANNEL not in extras


def _decodes_to_linear(header: CodestreamHeader) -> bool:
    """Return whether libjxl gives linear sRGB, as it does for a lossy file that has a profile.

    It has no colour manager with which to apply the profile.
    """
    return header.is_xyb and header.has_icc


def _decode(path: str) -> Array:
    """Decode every frame, unturned. Integers that come in linear light are converted to sRGB."""
    codestream, _ = _split_file(read_file(path))
    header = CodestreamHeader(codestream)
    needs_srgb = _decodes_to_linear(header) and not header.is_float and header.bits <= 16
    # Linear light in 8 bits has lost the shadows. In XYB the depth only says what to decode to.
    if uses_12_bits := needs_srgb and header.bits in (8, 10):
        bitstream.overwrite_bits(codestream, header.depth_position, 2, _TWELVE_BIT_SELECTOR)
    pixels = imagecodecs.jpegxl_decode(
        codestream, keeporientation=True, numthreads=default_threads()
    )
    pixels = np.moveaxis(pixels, -3, -1) if _is_planar(header) else pixels
    if not needs_srgb:
        return pixels
    return _linear_to_srgb(pixels, 12 if uses_12_bits else header.bits, header)


def _linear_to_srgb(pixels: Array, depth: int, header: CodestreamHeader) -> Array:
    """Convert linear values of ``depth`` bits to sRGB at the header's depth, by lookup table.

    Alpha and other extra channels are only rescaled.
    """
    light = np.linspace(0, 1, 2**depth)
    curve = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    tables = np.rint(np.stack([curve, light]) * (2**header.bits - 1))
    tables = tables.astype(np.uint16 if header.bits > 8 else np.uint8)
    result = tables[0][pixels]
    if header.extra_channels and (
        header.is_gray or bitstream.ALPHA_CHANNEL in header.extra_channels
    ):
        extra_channels = np.s_[..., 1 if header.is_gray else 3 :]
        result[extra_channels] = tables[1][pixels[extra_channels]]
    return result


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    image = picture.with_depth_check(picture.fit_picture(image, _CAPABILITIES))
    if picture.choose_quality(image, options) and image.dtype != np.uint8:
        raise ResampError(
            f"JPEG XL is written lossy only from uint8, not {image.dtype}: drop `quality` and "
            "`compression`, or write .avif or .jp2"
        )
    kept = {"alpha", "bits", "xmp", *picture.keys_kept_by_exif(image)}
    if picture.colour_codes(image) == (1, _output_transfer(image)):
        kept.add("color_chunks")
    return FittedImage(image, kept)


def _output_transfer(image: Raster) -> int:
    """Return the H.273 code of the transfer curve that the output declares: linear or sRGB."""
    is_linear = image.dtype != np.uint8 and picture.colour_codes(image) == (
        1,
        bitstream.LINEAR_TRANSFER,
    )
    return bitstream.LINEAR_TRANSFER if is_linear else bitstream.SRGB_TRANSFER


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    pixels, quality = picture.load_frames(image)[0], picture.choose_quality(image, options)
    try:
        content = imagecodecs.jpegxl_encode(
            pixels.reshape(*pixels.shape[:2], -1),
            quality,
            effort=_FLOAT_EFFORT if image.dtype == np.float32 else None,
            lossless=not quality,
            bitspersample=picture.bit_depth(image),
            numthreads=default_threads(),
        )
    except imagecodecs.JpegxlError as error:
        raise ResampError(
            f"libjxl cannot encode these {image.dtype} values: write .tif or .pfm"
        ) from error
    codestream, box_contents = _split_file(content)
    header = CodestreamHeader(codestream)
    if header.transfer != _output_transfer(image):  # imagecodecs calls all but bytes linear light.
        bitstream.overwrite_bits(
            codestream, header.transfer_position, 4, bitstream.SRGB_TRANSFER - 2
        )
    exif_block = exif.build_block(image) if "exif" in image.metadata else b""
    others = {
        b"jxll": bytes(box_contents.get(b"jxll", b"")),
        b"Exif": exif_block and bytes(4) + exif_block,
        b"xml ": xmp.build_packet(image),
    }
    if metadata_boxes := b"".join(boxes.make_box(*pair) for pair in others.items() if pair[1]):
        file.write(_SIGNATURE + metadata_boxes + boxes.make_box(b"jxlc", codestream))
    else:
        file.write(codestream)
