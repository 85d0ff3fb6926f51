"""Writes a fitted image as TIFF, coding its strips or tiles as the blocks arrive."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from resamp.core.arrays import Array
from resamp.core.dtypes import native_dtype
from resamp.core.raster import Raster
from resamp.core.regions import split, whole
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.contract import WriteOptions
from resamp.formats.io import byte_reading
from resamp.formats.io.byte_writing import QUEUE_BYTES, iter_byte_runs, iter_even_pieces
from resamp.formats.tiff import colors, flavours, geotiff, imagej, ome, tags
from resamp.pipeline import disk, palettes
from resamp.pipeline.stream import iter_blocks
from resamp.plans import views
from resamp.runtime.threads import ordered_map

# The size that a strip aims for, before compression.
_STRIP_BYTES = 1 << 18
_DEFAULT_JPEG_QUALITY = 95
# For each "color": tifffile's photometric name, and how many samples it needs.
_PHOTOMETRICS = {"rgb": ("rgb", 3), "cmyk": ("separated", 4), "lab": ("cielab", 3)}
# The height of a JPEG strip is a multiple of this, which is that of a subsampled block.
_JPEG_ROW_MULTIPLE = 16
# The memory budget keeps room for at least this many segments in the encoding queue.
_QUEUED_SEGMENTS = 24
# The memory kept for the pieces of an uncompressed image that are on their way to the file.
_RAW_RESERVE_BYTES = 4 * byte_reading.PIECE_BYTES
# Planes of no more bytes than this are not worth compressing on threads.
_MAX_UNTHREADED_PLANE_BYTES = 1 << 15
# Scales an 8-bit colour to the 16 bits of a TIFF palette: 255 × 257 = 65535.
_PALETTE_SCALE = 257


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the full-size image and any pyramid levels, and then the EXIF directories."""
    kept = flavours.kept_keys(image, options)
    encoder = _SegmentEncoder(image, options)
    if encoder.compression == "none":
        disk.require_disk(
            options.path, image.data.nbytes * encoder.bits // (8 * image.dtype.itemsize)
        )
    with ExitStack() as stack:
        arrays = [image.data]
        if flavours.has_pyramid(options):
            from resamp.pipeline.pyramid import compute_tiff_levels

            levels = compute_tiff_levels(image, options.levels, options.pyramid, options.mode)
            arrays = stack.enter_context(levels)
        writer = tifffile.TiffWriter(
            file, bigtiff=flavours.needs_bigtiff(image, options), ome=False
        )
        shared_arguments = _sample_arguments(image, encoder.compression) | encoder.arguments()
        if "palette" in kept:
            count = 256**image.dtype.itemsize
            colormap = palettes.pad_palette(image.metadata["palette"], count)[:count, :3].T
            shared_arguments |= {
                "photometric": "palette",
                "colormap": colormap.astype(np.uint16) * _PALETTE_SCALE,
            }
        for level, data in enumerate(arrays):
            level_arguments: dict[str, Any] = {"subfiletype": 1, "metadata": None}
            if level == 0:
                level_arguments = _description_arguments(image, kept)
                if image.metadata["tiff"]["flavour"] == flavours.OME:
                    level_arguments["subifds"] = len(arrays) - 1 or None
            if image.metadata.color == "lab" and shared_arguments["photometric"] == "cielab":
                data = colors.with_lab_signs_flipped(image.with_data(data)).data
            level_arguments |= _resolution_arguments(image, data.shape)
            writer.write(
                encoder.encode_segments(data),
                shape=data.shape,
                dtype=data.dtype,
                **shared_arguments,
                **level_arguments,
            )
        writer.close()
    if "exif" in kept and "exif" in image.metadata:
        tags.append_exif(file, image)


def _sample_count(image: Raster) -> int:
    """Return the samples in a stored pixel. In a plain file, a last axis of channels counts too."""
    return image.shape[-1] if image.axes[-1] == "C" else image.length("S")


def _sample_arguments(image: Raster, compression: str) -> dict[str, Any]:
    """Return tifffile's keywords that say what a pixel's samples mean.

    They are always explicit: left to guess, tifffile takes any axis of length 3 for RGB.
    """
    metadata, samples = image.metadata, _sample_count(image)
    color = metadata.get("color", "rgb" if samples in (3, 4) else "gray")
    photometric, colour_samples = _PHOTOMETRICS.get(color, ("minisblack", 1))
    if samples < colour_samples or (color == "lab" and image.dtype.kind != "u"):
        photometric, colour_samples = "minisblack", 1
    if photometric == "minisblack" and "white_is_zero" in metadata:
        photometric = "miniswhite"
    arguments: dict[str, Any] = {"photometric": photometric, "iccprofile": metadata.get("icc")}
    if samples > 1:
        kinds = {name: kind for kind, name in colors.ALPHA_KINDS.items()}
        arguments["planarconfig"] = "separate" if image.axes.endswith("SYX") else "contig"
        arguments["extrasamples"] = [
            kinds[metadata["alpha"]] if number == image.alpha_index else 0
            for number in range(colour_samples, samples)
        ] or None
    elif metadata["tiff"]["flavour"] == flavours.IMAGEJ and image.dtype == np.uint8:
        # ImageJ reads the one LUT of an 8-bit image from the palette.
        luts = imagej.channel_luts(image)
        if len(luts) == 1 and compression != "jpeg":
            arguments |= {"photometric": "palette", "colormap": luts[0].astype(np.uint16) << 8}
    return arguments


def _description_arguments(image: Raster, kept: set[str]) -> dict[str, Any]:
    """Return tifffile's keywords for the description and the extra tags of the full-size image."""
    metadata, flavour = image.metadata, image.metadata["tiff"]["flavour"]
    extra = tags.build_extra_tags(image, kept)
    description: str | bytes | None = None
    if flavour == flavours.OME:
        description = ome.build_xml(image, planar=image.axes.endswith("SYX"))
    elif flavour == flavours.IMAGEJ:
        description, binary = imagej.build_description_and_tags(image)
        extra += binary
    elif "description" in kept and "description" in metadata:
        description = tags.make_text_tag(0, metadata["description"])[3]
    if "geotiff" in kept:
        extra += geotiff.build_tags(image)
    if "gdal" in kept:
        extra += geotiff.build_gdal_tags(image, _sample_count(image))
    needs_axes = flavour == flavours.PLAIN and image.axes not in ("YX", "YXS", "SYX")
    return {
        "description": description,
        "metadata": {"axes": image.axes} if needs_axes else None,
        "extratags": extra,
        "software": "resamp",
    }


def _resolution_arguments(image: Raster, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return tifffile's keywords for the resolution of the pyramid level that has this shape."""
    geometry, flavour = image.geometry, image.metadata["tiff"]["flavour"]
    if geometry and flavour == flavours.IMAGEJ:
        dots, unit = [1 / (step or 1) for step in geometry.spacing[:2]], "none"
    elif "resolution" in image.metadata:
        dots, unit = image.metadata["resolution"], "inch"
    elif geometry and geometry.unit in METRES_PER_UNIT and "geotiff" not in image.metadata:
        per_cm = METRES_PER_UNIT["cm"] / METRES_PER_UNIT[geometry.unit or ""]
        dots, unit = [per_cm / (step or 1) for step in geometry.spacing[:2]], "centimeter"
    elif "aspect" in image.metadata and flavour == flavours.PLAIN:
        dots, unit = image.metadata["aspect"], "none"
    else:
        return {}
    shrinks = [shape[image.axes.index(axis)] / image.length(axis) for axis in "XY"]
    resolution = [min(n * shrink, 2**32 - 1) for n, shrink in zip(dots, shrinks, strict=True)]
    return {"resolution": resolution, "resolutionunit": unit}


def _iter_segment_values(
    data: views.Data, segment_shape: tuple[int, ...], reserve: int
) -> Iterator[Array]:
    """Yield the values of each strip or tile, in the order in which they are stored."""
    if isinstance(data, np.ndarray):
        return (data[region] for region in split(whole(data.shape), segment_shape))
    # Copies, since a segment may wait in the queue when its block's turn is over.
    return (
        block[region].copy()
        for _, block in iter_blocks(data, segment_shape, reserve=reserve)
        for region in split(whole(block.shape), segment_shape)
    )


class _SegmentEncoder:
    """Cuts an image's pages into segments (strips or tiles), and compresses each."""

    def __init__(self, image: Raster, options: WriteOptions) -> None:
        dtype, flavour = image.dtype, image.metadata["tiff"]["flavour"]
        self.compression = flavours.choose_compression(image, options)
        self.threads, self.quality = options.threads, options.quality or _DEFAULT_JPEG_QUALITY
        self.is_interleaved = image.axes[-1] != "X" and image.shape[-1] > 1
        self.has_sample_axis = image.axes[-1] != "X"
        self.is_packed = dtype.kind == "b" or flavours.packs_bits(image, options)
        self.bits = (image.metadata.bits or 1) if self.is_packed else 8 * dtype.itemsize
        # ImageJ reads neither tiles nor the predictor for floats.
        predictor_kinds = "iu" if flavour == flavours.IMAGEJ else "iuf"
        self.uses_predictor = (
            self.compression in ("deflate", "lzw", "zstd")
            and dtype.kind in predictor_kinds
            and (dtype.itemsize <= 4 or dtype.kind == "f")
        )
        self.tile = flavours.tile_shape(image, options)
        row_bytes = (
            image.length("X") * (image.shape[-1] if self.has_sample_axis else 1) * dtype.itemsize
        )
        self.strip_rows = max(1, _STRIP_BYTES // row_bytes)
        if self.compression == "jpeg":
            self.strip_rows = -(-self.strip_rows // _JPEG_ROW_MULTIPLE) * _JPEG_ROW_MULTIPLE
        self.is_raw = self.compression == "none" and not self.is_packed and not self.tile

    def arguments(self) -> dict[str, Any]:
        """Return tifffile's keywords that declare how the segments are cut and compressed."""
        compression = {"none": None, "deflate": "adobe_deflate"}
        return {
            "compression": compression.get(self.compression, self.compression),
            "predictor": self.uses_predictor,
            "bitspersample": self.bits if self.is_packed else None,
            "tile": self.tile,
            "rowsperstrip": None if self.tile else self.strip_rows,
        }

    def encode_segments(self, data: views.Data) -> Iterator[bytes]:
        """Yield the encoded bytes of the data, in order. Large data are compressed on threads."""
        if self.is_raw:
            return iter_even_pieces(iter_byte_runs(data, _RAW_RESERVE_BYTES))
        data = data if self.has_sample_axis else views.reshape(data, (*data.shape, 1))
        size = self.tile or (self.strip_rows, data.shape[-2])
        segment_shape = (*[1] * (data.ndim - 3), *size, data.shape[-1])
        segment_bytes = math.prod(segment_shape) * data.dtype.itemsize
        pieces = _iter_segment_values(
            data, segment_shape, reserve=max(QUEUE_BYTES // 2, _QUEUED_SEGMENTS * segment_bytes)
        )
        plane_bytes = math.prod(data.shape[-3:]) * data.dtype.itemsize
        is_threaded = (
            self.compression != "none"
            and data.nbytes > byte_reading.PIECE_BYTES
            and plane_bytes > _MAX_UNTHREADED_PLANE_BYTES
        )
        return ordered_map(self._encode, pieces, self.threads if is_threaded else 1)

    def _encode(self, values: Array) -> bytes:
        """Encode one segment: pad a tile, pack the bits, apply the predictor, and compress."""
        values = np.ascontiguousarray(values.reshape(values.shape[-3:]), native_dtype(values.dtype))
        if self.tile and values.shape[:2] != self.tile:
            margins = [(0, n - length) for n, length in zip(self.tile, values.shape, strict=False)]
            values = np.pad(values, [*margins, (0, 0)], mode="edge")
        rows = values.reshape(len(values), -1)
        if self.bits == 1:
            values = rows = np.packbits(rows, axis=1)
        elif self.is_packed:
            rows = np.minimum(rows, 2**self.bits - 1)
            bits = np.unpackbits(rows.astype(">u2", "C")[..., None].view(np.uint8), axis=-1)
            return np.packbits(bits[..., -self.bits :].reshape(len(rows), -1), axis=1).tobytes()
        if self.uses_predictor:
            predictor = "floatpred_encode" if values.dtype.kind == "f" else "delta_encode"
            values = getattr(imagecodecs, predictor)(values, axis=-2)
        if self.compression == "packbits":  # Runs must not cross from row to row.
            return bytes(imagecodecs.packbits_encode(rows.view(np.uint8), axis=-1))
        return bytes(self._compressor()(values))

    def _compressor(self) -> Callable[[Array], bytes | bytearray]:
        if self.compression == "none":
            return np.ndarray.tobytes
        if self.compression != "jpeg":
            return getattr(imagecodecs, f"{self.compression}_encode")
        color: dict[str, Any] = {
            "colorspace": "RGB",
            "outcolorspace": "YCBCR",
            "subsampling": (2, 2),
        }
        return partial(
            imagecodecs.jpeg_encode, level=self.quality, **(color if self.is_interleaved else {})
        )
