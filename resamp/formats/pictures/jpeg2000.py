"""JPEG 2000. OpenJPEG codes the pixels, since Pillow would cut 16-bit colour to 8 bits."""

import math
import struct
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.contract import Fitted, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.fields import exif, xmp
from resamp.formats.io.memory_files import read_file
from resamp.formats.io.refusals import Damaged, cannot_hold
from resamp.formats.pictures import boxes, picture
from resamp.formats.pictures.boxes import box
from resamp.runtime.threads import default_threads

_HOLDS = picture.Holds(
    "JPEG 2000", 2**31 - 1, ("uint8", "uint16", "int8", "int16"), alpha=True, cmyk=True, bands=True
)
_CODESTREAM, _SIGNATURE = b"\xff\x4f\xff\x51", box(b"jP  ", b"\r\n\x87\n")
_BARE = (".j2k", ".j2c", ".jpc")
_CMYK, _LAB, _SRGB, _GRAY = 12, 14, 16, 17
_EXIF, _XMP = b"JpgTiffExif->JP2", bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_ALPHAS, _OTHER = {1: "straight", 2: "premultiplied"}, 65535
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


def _parts(content: bytes | bytearray) -> tuple[memoryview, dict[bytes, memoryview]]:
    """The codestream, and the boxes in and beside the header by their type or UUID."""
    if content.startswith(_CODESTREAM):
        return memoryview(content), {}
    found = boxes.first(content)
    named = {bytes(part[:16]): part[16:] for kind, part in boxes.boxes(content) if kind == b"uuid"}
    return found.get(b"jp2c", memoryview(b"")), found | boxes.first(found.get(b"jp2h", b"")) | named


def open_image(path: str, options: ReadOptions) -> Raster:
    codestream, found = _parts(read_file(path))
    if codestream[:4] != _CODESTREAM:
        raise Damaged(path, "it has no codestream")
    right, bottom, left, top, samples, form = struct.unpack_from(">4I16xHB", codestream, 8)
    if len(set(codestream[_COMPONENTS_OFFSET : _COMPONENTS_OFFSET + 3 * samples : 3])) > 1:
        raise NotImplementedError("channels of different depths")
    if codestream[_COMPONENTS_OFFSET + 1 : _COMPONENTS_OFFSET + 3] != b"\1\1":
        raise NotImplementedError("a subsampled first channel")
    bits, is_signed = form % 128 + 1, form >= 128
    itemsize = 1 if bits <= 8 else 2 if bits <= 16 else 4
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{itemsize}")
    mode, metadata = _colours(samples, found)
    has_gml = b"gml.data" in bytes(found.get(b"asoc", b"")[:64])
    lost = {
        "the map projection": _GEOTIFF in found or has_gml,
        "the JPEG 2000's XML": b"xml " in found,
    }
    metadata |= picture.exif_fields(bytes(found.get(_EXIF, b"")))
    metadata |= {
        "xmp": bytes(found.get(_XMP, b"")) or None,
        "resolution": _resolution(found) or metadata["resolution"],
        "lossy": _is_irreversible(codestream) or None,
        "unread": [title for title, is_there in lost.items() if is_there] or None,
    }
    size, copies = (right - left, bottom - top), 1 + _DECODING_BYTES_PER_SAMPLE / dtype.itemsize
    decode = partial(_decode, mode == "P")
    image = picture.opened(path, decode, size, mode, metadata, options, dtype, copies)
    is_level = mode != "P" and not is_signed and bits <= 16
    return picture.with_white(image, 2**bits - 1) if is_level else image


def _colours(samples: int, found: dict[bytes, memoryview]) -> tuple[str | int, dict[str, Any]]:
    colr, metadata = bytes(found.get(b"colr", b"")), dict[str, Any]()
    space = int.from_bytes(colr[3:7]) if colr[:1] == b"\1" else None
    if colr[:1] in (b"\2", b"\3"):
        metadata["icc"] = colr[3:]
        space = {b"CMYK": _CMYK, b"GRAY": _GRAY}.get(colr[19:23], _SRGB)
    if space == _LAB:
        raise NotImplementedError("Lab colours")
    if table := found.get(b"pclr"):
        if samples > 1 or space == _CMYK or table[2:6] not in (b"\3\7\7\7", b"\4\7\7\7"):
            raise NotImplementedError("a palette that is not of 8-bit RGB")
        entries = np.frombuffer(table[3 + table[2] :], np.uint8).reshape(-1, table[2])
        return "P", metadata | {"palette": entries.copy()}
    if space == _CMYK and samples == 4:
        return "CMYK", metadata
    roles = {c: role for c, role, _ in struct.iter_unpack(">3H", found.get(b"cdef", b"")[2:])}
    alphas = [_ALPHAS[role] for role in roles.values() if role in _ALPHAS]
    if space is not None or samples in (1, 3):
        metadata["color"] = "rgb" if samples - len(alphas) > 2 and space != _GRAY else "gray"
    return samples, metadata | ({"alpha": alphas[0]} if alphas else {})


def _resolution(found: dict[bytes, memoryview]) -> tuple[float, float] | None:
    stated = boxes.first(found.get(b"res ", b""))
    if not (content := stated.get(b"resc") or stated.get(b"resd")):
        return None
    y, y_below, x, x_below, y_power, x_power = struct.unpack_from(">4H2b", content)
    per_metre = x / (x_below or math.inf) * 10.0**x_power, y / (y_below or math.inf) * 10.0**y_power
    return picture.dots_per_inch([float(f"{n * 0.0254:.5g}") for n in per_metre])


def _is_irreversible(codestream: memoryview, at: int = 2) -> bool:
    """The marker COD names the wavelet."""
    while at < len(codestream) and codestream[at : at + 2] != _CODING_STYLE:
        at += 2 + int.from_bytes(codestream[at + 2 : at + 4])
    return codestream[at + 13 : at + 14] == b"\0"


def _decode(as_codes: bool, path: str) -> Array:
    content = bytearray(read_file(path))
    codestream, found = _parts(content)
    if (colr := found.get(b"colr")) and colr[0] != 1:
        colr[:7] = b"\1\0\0" + _SRGB.to_bytes(4)  # Else the values are converted to sRGB.
    return imagecodecs.jpeg2k_decode(
        bytes(codestream) if as_codes else content, numthreads=default_threads()
    )


def fit(image: Raster, options: WriteOptions) -> Fitted:
    picture.quality(image, options)
    is_bare = options.path.lower().endswith(_BARE)
    image = picture.fit_picture(image, _HOLDS._replace(cmyk=not is_bare))
    if image.data.nbytes >= 2**32 or image.length("S") > _MAX_CHANNELS:
        raise cannot_hold("JPEG 2000", "more than 4 GB, or 4095 channels", "write .tif")
    kept = {"color", "alpha", "icc", "exif", "orientation", "xmp", "resolution"}
    return Fitted(picture.within_depth(image), {"bits"} if is_bare else {"bits", *kept})


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    pixels, quality = picture.load_frames(image)[0], picture.quality(image, options)
    codestream = imagecodecs.jpeg2k_encode(
        pixels.reshape(*pixels.shape[:2], -1),
        quality and _BASE_PSNR_DB + quality // _QUALITY_PER_DB,
        codecformat="j2k",
        planar=False,
        bitspersample=picture.depth(image),
        numthreads=default_threads(),
    )
    if options.path.lower().endswith(_BARE):
        file.write(codestream)
        return
    file.write(
        _SIGNATURE
        + box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
        + _header(image, codestream[_COMPONENTS_OFFSET])
    )
    for name, content in ((_EXIF, exif.current(image)), (_XMP, xmp.current(image))):
        if content:
            file.write(box(b"uuid", name, content))
    file.write(box(b"jp2c", codestream))


def _header(image: Raster, form: int) -> bytes:
    metadata, samples = image.metadata, image.length("S")
    lengths = struct.pack(">IIH4B", image.length("Y"), image.length("X"), samples, form, 7, 0, 0)
    colours = 3 if samples > 2 and metadata.color != "gray" else 1
    space = _CMYK if metadata.color == "cmyk" else _SRGB if colours == 3 else _GRAY
    colr = b"\2\0\0" + metadata.icc if metadata.icc else b"\1\0\0" + space.to_bytes(4)
    parts = [box(b"ihdr", lengths), box(b"colr", colr)]
    if image.alpha_index or (samples == 4 and metadata.color is None):
        roles = [(c, 0, c + 1) if c < colours else (c, _OTHER, _OTHER) for c in range(samples - 1)]
        table = np.array([*roles, (samples - 1, 1, 0)], ">u2")
        parts.append(box(b"cdef", samples.to_bytes(2), table.tobytes()))
    if metadata.resolution:
        # Dots an inch ÷ 254 × 10⁴ are dots a metre, exactly.
        powers = [math.floor(math.log10(65535 / dots)) for dots in metadata.resolution]
        x, y = (round(n * 10.0**p) for n, p in zip(metadata.resolution, powers, strict=True))
        stated = struct.pack(">4H2b", y, 254, x, 254, 4 - powers[1], 4 - powers[0])
        parts.append(box(b"res ", box(b"resc", stated)))
    return box(b"jp2h", *parts)


FORMAT = Format(
    "JPEG 2000",
    lambda path, head: head.startswith((_CODESTREAM, _SIGNATURE)),
    open_image,
    Writer(fit, save, ("compression", "quality"), ("lossless", "lossy")),
)
