"""JPEG 2000. OpenJPEG codes the pixels, since Pillow would cut 16-bit colour to 8 bits."""

import math
import struct
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import read_file
from resamp.formats.io.refusals import DamagedFile, cannot_hold
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.boxes import make_box
from resamp.runtime.threads import default_threads

_CAPABILITIES = picture.Capabilities(
    "JPEG 2000", 2**31 - 1, ("uint8", "uint16", "int8", "int16"), alpha=True, cmyk=True, bands=True
)
_CODESTREAM_START, _SIGNATURE = b"\xff\x4f\xff\x51", make_box(b"jP  ", b"\r\n\x87\n")
# The suffixes of files that hold a bare codestream, with no boxes.
_CODESTREAM_SUFFIXES = (".j2k", ".j2c", ".jpc")
# The codes of colour spaces in the colr box.
_CMYK, _LAB, _SRGB, _GRAY = 12, 14, 16, 17
_EXIF_UUID, _XMP_UUID = b"JpgTiffExif->JP2", bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
# The roles of channels in the cdef box. Role 0 is a colour.
_ALPHA_ROLES, _UNSPECIFIED_ROLE = {1: "straight", 2: "premultiplied"}, 65535
# The marker of the segment that gives the coding style (COD).
_CODING_STYLE = b"\xff\x52"
# The offset in a codestream of the first component's three bytes: its depth, and its subsampling
# in x and y. The depth code is the number of bits less one, plus 128 for signed samples.
_COMPONENTS_OFFSET = 42
# The decoder's working memory, in bytes for each sample.
_DECODING_BYTES_PER_SAMPLE = 8
# The most channels that are written.
_MAX_CHANNELS = 4095
# A quality q asks for a PSNR of 28 + q // 5 dB, which is near that of a JPEG of that quality.
_BASE_PSNR_DB, _QUALITY_PER_DB = 28, 5


def _split_file(content: bytes | bytearray) -> tuple[memoryview, dict[bytes, memoryview]]:
    """Return the codestream, and the top-level and header boxes by their type or UUID."""
    if content.startswith(_CODESTREAM_START):
        return memoryview(content), {}
    box_contents = boxes.index_by_type(content)
    by_uuid = {
        bytes(part[:16]): part[16:] for kind, part in boxes.iter_boxes(content) if kind == b"uuid"
    }
    in_header = boxes.index_by_type(box_contents.get(b"jp2h", b""))
    return box_contents.get(b"jp2c", memoryview(b"")), box_contents | in_header | by_uuid


def open_image(path: str, options: ReadOptions) -> Raster:
    codestream, box_contents = _split_file(read_file(path))
    if codestream[:4] != _CODESTREAM_START:
        raise DamagedFile(path, "it has no codestream")
    right, bottom, left, top, samples, depth_code = struct.unpack_from(">4I16xHB", codestream, 8)
    if len(set(codestream[_COMPONENTS_OFFSET : _COMPONENTS_OFFSET + 3 * samples : 3])) > 1:
        raise NotImplementedError("channels of different depths")
    if codestream[_COMPONENTS_OFFSET + 1 : _COMPONENTS_OFFSET + 3] != b"\1\1":
        raise NotImplementedError("a subsampled first channel")
    bits, is_signed = depth_code % 128 + 1, depth_code >= 128
    itemsize = 1 if bits <= 8 else 2 if bits <= 16 else 4
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{itemsize}")
    mode, metadata = _read_colours(samples, box_contents)
    has_gml = b"gml.data" in bytes(box_contents.get(b"asoc", b"")[:64])
    unread = {
        "the map projection": _GEOTIFF_UUID in box_contents or has_gml,
        "the JPEG 2000's XML": b"xml " in box_contents,
    }
    metadata |= picture.exif_fields(bytes(box_contents.get(_EXIF_UUID, b"")))
    metadata |= {
        "xmp": bytes(box_contents.get(_XMP_UUID, b"")) or None,
        "resolution": _read_resolution(box_contents) or metadata["resolution"],
        "lossy": _is_irreversible(codestream) or None,
        "unread": [title for title, is_present in unread.items() if is_present] or None,
    }
    size, copies = (right - left, bottom - top), 1 + _DECODING_BYTES_PER_SAMPLE / dtype.itemsize
    decode = partial(_decode, mode == "P")
    image = picture.make_raster(path, decode, size, mode, metadata, options, dtype, copies)
    has_white_level = mode != "P" and not is_signed and bits <= 16
    return picture.with_white_level(image, 2**bits - 1) if has_white_level else image


def _read_colours(
    samples: int, box_contents: dict[bytes, memoryview]
) -> tuple[str | int, dict[str, Any]]:
    """Return the mode for ``picture.make_raster``, and the colour, alpha and palette metadata."""
    colr, metadata = bytes(box_contents.get(b"colr", b"")), dict[str, Any]()
    space = int.from_bytes(colr[3:7]) if colr[:1] == b"\1" else None
    if colr[:1] in (b"\2", b"\3"):
        metadata["icc"] = colr[3:]
        space = {b"CMYK": _CMYK, b"GRAY": _GRAY}.get(colr[19:23], _SRGB)
    if space == _LAB:
        raise NotImplementedError("Lab colours")
    if table := box_contents.get(b"pclr"):
        if samples > 1 or space == _CMYK or table[2:6] not in (b"\3\7\7\7", b"\4\7\7\7"):
            raise NotImplementedError("a palette that is not of 8-bit RGB")
        entries = np.frombuffer(table[3 + table[2] :], np.uint8).reshape(-1, table[2])
        return "P", metadata | {"palette": entries.copy()}
    if space == _CMYK and samples == 4:
        return "CMYK", metadata
    roles = {
        c: role for c, role, _ in struct.iter_unpack(">3H", box_contents.get(b"cdef", b"")[2:])
    }
    alphas = [_ALPHA_ROLES[role] for role in roles.values() if role in _ALPHA_ROLES]
    if space is not None or samples in (1, 3):
        metadata["color"] = "rgb" if samples - len(alphas) > 2 and space != _GRAY else "gray"
    return samples, metadata | ({"alpha": alphas[0]} if alphas else {})


def _read_resolution(box_contents: dict[bytes, memoryview]) -> tuple[float, float] | None:
    """Read the capture resolution, or else the display resolution, in dots per inch."""
    children = boxes.index_by_type(box_contents.get(b"res ", b""))
    if not (content := children.get(b"resc") or children.get(b"resd")):
        return None
    y, y_denominator, x, x_denominator, y_power, x_power = struct.unpack_from(">4H2b", content)
    per_metre = (
        x / (x_denominator or math.inf) * 10.0**x_power,
        y / (y_denominator or math.inf) * 10.0**y_power,
    )
    return picture.valid_resolution([float(f"{n * 0.0254:.5g}") for n in per_metre])


def _is_irreversible(codestream: memoryview, offset: int = 2) -> bool:
    """Return whether the COD segment names the irreversible wavelet, which is lossy."""
    while offset < len(codestream) and codestream[offset : offset + 2] != _CODING_STYLE:
        offset += 2 + int.from_bytes(codestream[offset + 2 : offset + 4])
    return codestream[offset + 13 : offset + 14] == b"\0"


def _decode(as_indices: bool, path: str) -> Array:
    """Decode the pixels. For palette indices, decode the bare codestream, which has no palette."""
    content = bytearray(read_file(path))
    codestream, box_contents = _split_file(content)
    if (colr := box_contents.get(b"colr")) and colr[0] != 1:
        colr[:7] = b"\1\0\0" + _SRGB.to_bytes(4)  # Else the values are converted to sRGB.
    return imagecodecs.jpeg2k_decode(
        bytes(codestream) if as_indices else content, numthreads=default_threads()
    )


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    picture.choose_quality(image, options)  # This raises if the options conflict.
    is_bare = options.path.lower().endswith(_CODESTREAM_SUFFIXES)
    image = picture.fit_picture(image, _CAPABILITIES._replace(cmyk=not is_bare))
    if image.data.nbytes >= 2**32 or image.length("S") > _MAX_CHANNELS:
        raise cannot_hold("JPEG 2000", "more than 4 GB, or 4095 channels", "write .tif")
    kept = {"color", "alpha", "icc", "exif", "orientation", "xmp", "resolution"}
    return FittedImage(picture.with_depth_check(image), {"bits"} if is_bare else {"bits", *kept})


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    pixels, quality = picture.load_frames(image)[0], picture.choose_quality(image, options)
    codestream = imagecodecs.jpeg2k_encode(
        pixels.reshape(*pixels.shape[:2], -1),
        quality and _BASE_PSNR_DB + quality // _QUALITY_PER_DB,
        codecformat="j2k",
        planar=False,
        bitspersample=picture.bit_depth(image),
        numthreads=default_threads(),
    )
    if options.path.lower().endswith(_CODESTREAM_SUFFIXES):
        file.write(codestream)
        return
    file.write(
        _SIGNATURE
        + make_box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
        + _build_header_box(image, codestream[_COMPONENTS_OFFSET])
    )
    for name, content in (
        (_EXIF_UUID, exif.build_block(image)),
        (_XMP_UUID, xmp.build_packet(image)),
    ):
        if content:
            file.write(make_box(b"uuid", name, content))
    file.write(make_box(b"jp2c", codestream))


def _build_header_box(image: Raster, depth_code: int) -> bytes:
    """Build the jp2h box: the size, the colour space, any alpha channel and any resolution."""
    metadata, samples = image.metadata, image.length("S")
    lengths = struct.pack(
        ">IIH4B", image.length("Y"), image.length("X"), samples, depth_code, 7, 0, 0
    )
    colours = 3 if samples > 2 and metadata.color != "gray" else 1
    space = _CMYK if metadata.color == "cmyk" else _SRGB if colours == 3 else _GRAY
    colr = b"\2\0\0" + metadata.icc if metadata.icc else b"\1\0\0" + space.to_bytes(4)
    parts = [make_box(b"ihdr", lengths), make_box(b"colr", colr)]
    if image.alpha_index or (samples == 4 and metadata.color is None):
        roles = [
            (c, 0, c + 1) if c < colours else (c, _UNSPECIFIED_ROLE, _UNSPECIFIED_ROLE)
            for c in range(samples - 1)
        ]
        table = np.array([*roles, (samples - 1, 1, 0)], ">u2")
        parts.append(make_box(b"cdef", samples.to_bytes(2), table.tobytes()))
    if metadata.resolution:
        # Dots an inch ÷ 254 × 10⁴ are dots a metre, exactly.
        powers = [math.floor(math.log10(65535 / dots)) for dots in metadata.resolution]
        x, y = (round(n * 10.0**p) for n, p in zip(metadata.resolution, powers, strict=True))
        fields = struct.pack(">4H2b", y, 254, x, 254, 4 - powers[1], 4 - powers[0])
        parts.append(make_box(b"res ", make_box(b"resc", fields)))
    return make_box(b"jp2h", *parts)


FORMAT = Format(
    "JPEG 2000",
    lambda path, head: head.startswith((_CODESTREAM_START, _SIGNATURE)),
    open_image,
    Writer(fit, save, ("compression", "quality"), ("lossless", "lossy")),
)
