"""Chooses the flavour of TIFF that keeps the most of an image, and fits the image to it."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from tifffile import COMPRESSION

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.units import METRES_PER_UNIT, SECONDS_PER_UNIT
from resamp.formats.common.conversions import convert_to_real_values, widen_dtype, with_lps_geometry
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.io.chunks import chunk_shape
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.tiff import imagej, ome, tags
from resamp.pipeline import palettes
from resamp.plans import views

PLAIN, IMAGEJ, OME = "plain", "ImageJ", "OME"

_DEFAULT_TILE = (256, 256)
# The metadata keys that every flavour carries.
_ALWAYS_KEPT = {
    *("alpha", "color", "icc", "xmp", "iptc", "orientation", "nodata", "white_is_zero"),
    "resolution",
}
_PALETTE_DTYPES = ("uint8", "uint16")
_GEOTIFF_KEPT = {"geotiff", "control_points", "geometry", "origin", "direction"}
# An output keeps its TIFF source's compression if it is one of these.
_REUSED_COMPRESSIONS = {
    COMPRESSION.NONE: "none",
    COMPRESSION.LZW: "lzw",
    COMPRESSION.ZSTD: "zstd",
    COMPRESSION.PACKBITS: "packbits",
}
# A tile's sides are multiples of the first number, up to the second, in pixels.
_TILE_MULTIPLE, _MAX_TILE_SIDE = 16, 1 << 14
# For the worst-case size of a file: the factors by which compression and a pyramid may grow the
# data, and the bytes for each page's directory.
_COMPRESSION_GROWTH, _PYRAMID_GROWTH, _PAGE_OVERHEAD_BYTES = 1.5, 1.6, 1024
# A file that might be larger than this is written as BigTIFF.
_MAX_CLASSIC_BYTES = 4e9


def choose_compression(image: Raster, options: WriteOptions) -> str:
    """Return the user's compression, or else a TIFF source's, or else "none".

    Deflate takes the place of a source's compression that is lossy or rare. A `quality` by itself
    asks for JPEG.
    """
    if options.compression or options.quality:
        return options.compression or "jpeg"
    if "bits" in image.metadata:  # tifffile packs odd depths only uncompressed.
        return "none"
    source = image.metadata.get("tiff", {}).get("compression", COMPRESSION.NONE)
    return _REUSED_COMPRESSIONS.get(source, "deflate")


def has_pyramid(options: WriteOptions) -> bool:
    return options.levels not in (None, 1)


def tile_shape(image: Raster, options: WriteOptions) -> tuple[int, int] | None:
    """Return the height and width of a tile, or None for strips.

    Tiles are used on request, for a pyramid, or if the source had them and the output is not for
    ImageJ, which reads no tiles.
    """
    if (chunks := options.chunks) is not None:
        lengths = dict(zip(image.axes, chunk_shape(chunks, image.axes, image.shape), strict=True))
        if any(lengths[axis] % _TILE_MULTIPLE or lengths[axis] > _MAX_TILE_SIDE for axis in "YX"):
            raise ResampError(f"`chunks={chunks!r}`: TIFF tiles are multiples of 16, up to 16384")
        return lengths["Y"], lengths["X"]
    was_tiled = image.metadata.get("tiff", {}).get("tiled")
    if has_pyramid(options) or (was_tiled and image.metadata["tiff"]["flavour"] != IMAGEJ):
        return _DEFAULT_TILE
    return None


def needs_bigtiff(image: Raster, options: WriteOptions) -> bool:
    """Return whether to write BigTIFF: for .btf, or if the file might be too large without.

    It is decided before the pixels are compressed, so it goes by the most that they could take.
    """
    growth = 1.0 if choose_compression(image, options) == "none" else _COMPRESSION_GROWTH
    growth *= _PYRAMID_GROWTH if has_pyramid(options) else 1.0
    pages = math.prod(image.shape) // (image.length("X") * image.length("Y"))
    worst_case_bytes = image.data.nbytes * growth + _PAGE_OVERHEAD_BYTES * pages
    return options.path.lower().endswith(".btf") or worst_case_bytes > _MAX_CLASSIC_BYTES


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Choose the flavour, record it in the "tiff" metadata, and convert the image to suit it."""
    if (indexed := palettes.as_codes(image)) is not image and not palettes.has_palette_alpha(image):
        with suppress(ResampError):
            if "palette" in (fitted := fit(indexed, options)).kept:
                return fitted
    if image.metadata.prefers_colours and palettes.has_palette_alpha(image):
        image = palettes.as_colours(image)  # TIFF's palette has no alpha.
    if image.dtype.kind not in "biufc" and image.dtype.name != "bfloat16":
        raise cannot_hold("TIFF", f"{image.dtype} values", "write .npy")
    is_named_ome = options.path.lower().endswith((".ome.tif", ".ome.tiff", ".ome.btf"))
    is_one_plane = set(squeeze_axes(image).axes) <= set("YXS")
    # OpenSlide finds a picture's levels only as pages. A stack's must be OME-TIFF's SubIFDs.
    has_level_pages = has_pyramid(options) and is_one_plane and not is_named_ome
    wants_ome = is_named_ome or (has_pyramid(options) and not has_level_pages)
    if has_level_pages:
        image = arrange_axes(squeeze_axes(image), "YXS", squeeze=True)
    image, notes = widen_dtype(
        image, {"bfloat16": np.float32} | ({"float16": np.float32} if wants_ome else {})
    )
    image = _with_planes_last(image)
    stays_imagej = "imagej" in image.metadata and imagej.can_hold(image) and not has_level_pages
    if wants_ome or not (_needs_gdal_tags(image) or stays_imagej):
        image, scaling_notes = convert_to_real_values(image)
        notes += scaling_notes
    if wants_ome:
        image = _fit_to_ome(image)
    if image.geometry and image.geometry.space and not image.geometry.unit:
        image = replace(image, geometry=replace(image.geometry, unit="mm"))
    image = with_lps_geometry(image)
    flavour = OME if wants_ome else PLAIN if has_level_pages else _choose_flavour(image)
    if flavour == OME:
        image = replace(image, geometry=image.measured_geometry())
    _check_compression(image, options)
    image = image.with_metadata(tiff={**image.metadata.get("tiff", {}), "flavour": flavour})
    tile_shape(image, options)  # This raises if `chunks` does not suit TIFF.
    if "palette" in (kept := kept_keys(image, options)) and palettes.has_palette_alpha(image):
        notes.append("its palette has no alpha")
    return FittedImage(image, kept, notes)


def _needs_gdal_tags(image: Raster) -> bool:
    """Return whether the output is to be a plain TIFF with GDAL's tags, which can hold a slope."""
    metadata = image.metadata
    has_band_metadata = "gdal" in metadata or metadata.get("tiff", {}).get("scaled")
    return "geotiff" in metadata or bool(has_band_metadata and not image.geometry)


def _with_planes_last(image: Raster) -> Raster:
    """Reorder the axes so that they end as a page does: in YX, YXS or, when planar, SYX."""
    is_bare = image.geometry is None and "channel_names" not in image.metadata
    if is_bare and image.axes.endswith("YXC") and "S" not in image.axes and image.length("C") > 1:
        return image  # Nothing needs ImageJ or OME, so the array can stay as it is.
    if image.length("S") == 1:
        image = squeeze_axes(image, keep="TZCQYX")
    if image.axes.endswith(("YXS", "SYX")) or (image.axes.endswith("YX") and "S" not in image.axes):
        return image
    for axis in "YX":
        if axis not in image.axes:
            data = views.reshape(image.data, (1, *image.shape))
            image = replace(image, data=data, axes=axis + image.axes)
    order = sorted(range(len(image.axes)), key=lambda i: "YXS".find(image.axes[i]))
    axes = "".join(image.axes[i] for i in order)
    return replace(image, data=views.transpose(image.data, order), axes=axes)


def _fit_to_ome(image: Raster) -> Raster:
    """Convert the axes to OME's, storing an unnamed axis as time. Raise if OME cannot hold them."""
    if image.dtype.name not in ome.PIXEL_TYPES:
        raise cannot_hold(
            "OME-TIFF", f"{image.dtype} values", "use `dtype='float64'`, or write .tif"
        )
    image = squeeze_axes(image, keep="TZCYXS")
    if "T" not in image.axes and "Q" in image.axes:
        ome_fields = image.metadata.get("ome", {}) | {"has_unnamed_axis": True}
        image = replace(image, axes=image.axes.replace("Q", "T", 1)).with_metadata(ome=ome_fields)
    if "Q" in image.axes:
        raise cannot_hold(
            "OME-TIFF", f"the axes {image.axes}", "pick one with `crop='q=0'`, or write .npy"
        )
    if image.axes.endswith("YXC"):
        return arrange_axes(image, image.axes[:-3] + "CYX")
    return image


def _choose_flavour(image: Raster) -> str:
    """Choose between PLAIN, IMAGEJ and OME, for an output whose name and options leave it open."""
    metadata = image.metadata
    ome_can_hold = (
        image.dtype.name in ome.PIXEL_TYPES and "Q" not in image.axes and image.axes[-1] != "C"
    )
    is_stack = any(axis in image.axes for axis in "TZC")
    if _needs_gdal_tags(image) or (palettes.has_codes(image) and not image.geometry):
        return PLAIN
    if ome_can_hold and ("ome" in metadata or "channel_names" in metadata):
        return OME
    is_picture = any(key in metadata for key in ("resolution", "aspect", "bits"))
    if imagej.can_hold(image) and (
        "imagej" in metadata or image.geometry or (is_stack and not is_picture)
    ):
        return IMAGEJ
    return OME if ome_can_hold and (image.geometry or "time_step" in metadata) else PLAIN


def _check_compression(image: Raster, options: WriteOptions) -> None:
    """Raise if `quality` comes without JPEG compression, or if JPEG cannot hold the image."""
    if choose_compression(image, options) != "jpeg":
        if options.quality:
            raise ResampError(f"`quality` does not apply to `compression={options.compression!r}`")
        return
    has_plain_colors = image.metadata.get("color", "rgb") in ("gray", "rgb")
    is_rgb = image.axes[-1] == "S" and image.length("S") == 3 and image.metadata.color != "gray"
    is_gray = "S" not in image.axes and image.axes[-1] == "X"
    if image.dtype != np.uint8 or not has_plain_colors or not (is_rgb or is_gray):
        what = "anything but 8-bit gray or interleaved RGB"
        raise cannot_hold("JPEG in TIFF", what, "use `compression='deflate'`")


def packs_bits(image: Raster, options: WriteOptions) -> bool:
    """Return whether a depth such as 12 bits is stored packed, and not in 16 bits."""
    is_plain = (
        image.metadata["tiff"]["flavour"] == PLAIN and choose_compression(image, options) == "none"
    )
    return is_plain and "bits" in image.metadata and image.dtype == np.uint16


def kept_keys(image: Raster, options: WriteOptions) -> set[str]:
    """Return the metadata keys that the file will carry, for an image that has been fitted."""
    metadata = image.metadata
    kept = set(_ALWAYS_KEPT)
    if metadata.get("color") == "lab" and image.dtype.kind != "u":
        kept.remove("color")
    if not needs_bigtiff(image, options):
        kept.add("exif")
    if metadata["tiff"]["flavour"] == IMAGEJ:
        return kept | imagej.KEPT_KEYS | {"scaling"}
    if metadata["tiff"]["flavour"] == OME:
        kept |= ome.KEPT_KEYS
        if metadata.get("time_unit", "s") not in SECONDS_PER_UNIT:
            kept.remove("time_step")
        return kept
    if not tags.is_layout_description(metadata.get("description", "")):
        kept.add("description")
    kept |= {"gdal", "scaling"} | (set() if image.geometry else {"aspect"})
    is_exact = choose_compression(image, options) != "jpeg" and image.axes[-1] == "X"
    if is_exact and palettes.palette_to_write(image, _PALETTE_DTYPES) is not None:
        kept.add("palette")
    if packs_bits(image, options):
        kept.add("bits")
    if has_pyramid(options) and image.geometry and image.geometry.unit in METRES_PER_UNIT:
        kept.add("geometry")  # The spacing is stored as the resolution.
    return kept | _GEOTIFF_KEPT if "geotiff" in metadata else kept
