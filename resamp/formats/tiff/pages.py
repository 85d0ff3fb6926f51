"""Handles pages whose tags differ within a series, and pages that are transparency masks.

tifffile takes one page's tags for those of its whole series.
"""

from __future__ import annotations

import os
import struct
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.common.layout import orient_image
from resamp.formats.contract import ReadOptions
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.tiff import colors, levels
from resamp.formats.tiff.pixels import open_series_data
from resamp.formats.tiff.series import LevelIndex, open_series
from resamp.formats.tiff.short_segments import refuse_short_segments
from resamp.formats.tiff.tags import LONG
from resamp.pipeline import palettes
from resamp.pipeline.tiler import Tiler

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

# Tag numbers.
_PHOTOMETRIC, ORIENTATION, _COLOR_MAP = 262, 274, 320
# The kinds of series in which each page's own tags count. In the others, one description speaks for
# all the pages.
_KINDS_WITH_PAGE_TAGS = ("generic", "uniform", "shaped", "pages")
# The size of a palette for 16-bit indices: three SHORTs for each.
_MAX_COLOR_MAP_BYTES = 6 << 16
# The peak memory of decoding page by page, as a multiple of the size of the result.
_DECODING_COPIES = 2
# The peak memory of a masked read, as a multiple of the size of its result.
_MASKING_COPIES = 6
# A chunk is in memory three times while it is read: stored, decoded and reordered.
_CHUNK_COPIES = 3


def _read_appearance(tiff: TiffFile, offset: int, default_orientation: int) -> tuple[Any, ...]:
    """Read a page's photometric interpretation, its orientation, and a hash of its palette.

    They are taken from the directory's bytes, since parsing the page takes far longer. The file is
    left at the link to the next directory.
    """
    file, tiff_format = tiff.filehandle, tiff.tiff
    file.seek(offset)
    (count,) = struct.unpack(tiff_format.tagnoformat, file.read(tiff_format.tagnosize))
    found: dict[int, Any] = {ORIENTATION: default_orientation}
    entries = file.read(count * tiff_format.tagsize)
    end = file.tell()
    entry_format = tiff.byteorder + ("HHQ8s" if tiff.is_bigtiff else "HHI4s")
    for code, kind, length, value in struct.iter_unpack(entry_format, entries):
        if code in (_PHOTOMETRIC, ORIENTATION):
            letter = "I" if kind == LONG else "H"
            found[code] = struct.unpack_from(tiff.byteorder + letter, value)[0]
        elif code == _COLOR_MAP:
            file.seek(struct.unpack(tiff_format.offsetformat, value)[0])
            found[code] = hash(file.read(min(2 * length, _MAX_COLOR_MAP_BYTES)))
            file.seek(end)
    return found.get(_PHOTOMETRIC), found[ORIENTATION], found.get(_COLOR_MAP)


def differ_in_appearance(tiff: TiffFile, series: Any) -> bool:
    """Return whether the series' pages differ in photometric mode, orientation or palette."""
    if series.kind not in _KINDS_WITH_PAGE_TAGS or len(series) < 2:
        return False
    default = _default_orientation(series)
    if len(series) < len(tiff.pages):
        offsets = (page.offset for page in series if page.offset)
        return len({_read_appearance(tiff, offset, default) for offset in offsets}) > 1
    appearances, offset, file, tiff_format = (
        set(),
        tiff.pages.first.offset,
        tiff.filehandle,
        tiff.tiff,
    )
    for _ in range(len(tiff.pages)):
        appearances.add(_read_appearance(tiff, offset, default))
        (offset,) = struct.unpack(
            tiff_format.offsetformat,
            file.read(tiff_format.offsetsize).ljust(tiff_format.offsetsize),
        )
    return len(appearances) > 1


def _default_orientation(series: TiffPageSeries) -> int:
    """Return the orientation of a page that has no tag for it.

    tifffile may write a series' tags on its first page alone.
    """
    return int(series.keyframe.tags.valueof(ORIENTATION, 1)) if series.kind == "shaped" else 1


def _interpret_page(
    page: TiffPage, series: TiffPageSeries, values: Array, auto_orient: bool
) -> Raster:
    """Make the image of one page's values, turned and coloured by the page's own tags."""
    image = colors.interpret_samples(Raster(values, page.axes), page, is_scientific=False)
    orientation = int(page.tags.valueof(ORIENTATION, _default_orientation(series)))
    return palettes.as_colours(orient_image(image, orientation, auto_orient))


def interpret_each_page(image: Raster, path: str, series: Any, options: ReadOptions) -> Raster:
    """Open a series with each page turned and coloured by its own tags. It is decoded whole."""
    shown = []
    for page in (each.aspage() for each in series):
        blank = np.broadcast_to(np.zeros((), page.dtype), page.shape)
        shown.append(_interpret_page(page, series, blank, options.auto_orient))
    first, leading_axes = shown[0], len(image.axes) - len(series.keyframe.axes)
    if len({(each.shape, each.dtype) for each in shown}) > 1:
        raise ResampError(
            f"the pages of {path} differ in size or colour once their own tags are applied: "
            "split the file, or leave them unturned with `auto_orient=False`"
        )
    if len({"white_is_zero" in each.metadata for each in shown}) > 1:
        warn(f"the pages of {path} differ in polarity, which {first.dtype} values cannot keep")
    if len({each.metadata.orientation for each in shown}) > 1:
        warn(f"the pages of {path} differ in orientation, and their tags are not kept")
        first.metadata.pop("orientation", None)
    shape = (*image.shape[:leading_axes], *first.shape)
    data = DecodedArray(
        path, partial(_decode_pages, options), shape, first.dtype, copies=_DECODING_COPIES
    )
    return Raster(
        data,
        image.axes[:leading_axes] + first.axes,
        image.geometry,
        image.metadata | first.metadata,
    )


def _decode_pages(options: ReadOptions, path: str) -> Array:
    with open_series(path, options.series) as (_, series):
        pages = [each.aspage() for each in series]
        for page in pages:
            refuse_short_segments(page)
        shown = (
            _interpret_page(p, series, p.asarray(maxworkers=1), options.auto_orient) for p in pages
        )
        return np.stack([np.asarray(each.data) for each in shown])


class MaskedArray(LazyArray):
    """An image combined with its transparency mask.

    Pixels that the mask hides become ``nodata_value``. If that is None, the mask is instead
    appended to the samples as alpha, along ``axis``.
    """

    def __init__(self, image: Raster, mask: Array | LazyArray, nodata_value: float | None) -> None:
        self.values, self.mask, self.nodata_value, self.dtype = (
            image.data,
            mask,
            nodata_value,
            image.dtype,
        )
        self.plane = [image.axes.index(axis) for axis in "YX"]
        self.axis = (image.axes + "S").index("S") if nodata_value is None else None
        self.opaque, shape = image.full_scale, list(image.shape)
        if self.axis is not None:
            shape[self.axis : self.axis + 1] = [image.length("S") + 1]
        tiler = Tiler(image.data)
        self.shape, self.path, self.overhead = tuple(shape), tiler.path, tiler.overhead
        self._decoding_elements = sum(
            _CHUNK_COPIES * int(np.prod(Tiler(d).chunks or 0)) for d in (image.data, mask)
        )

    def footprint(self, region: Region) -> int:
        return (
            _MASKING_COPIES * super().footprint(region)
            + self._decoding_elements * self.dtype.itemsize
        )

    def read(self, region: Region) -> Array:
        rank, axis = self.values.ndim, self.axis
        values_region = [
            slice(0, n) if k == axis else region[k] for k, n in enumerate(self.values.shape)
        ]
        values = read_region(self.values, tuple(values_region))
        valid = read_region(self.mask, tuple(region[k] for k in self.plane)) != 0
        valid = np.expand_dims(valid, [k for k in range(self.ndim) if k not in self.plane])
        if axis is None:
            return np.where(valid, values, self.dtype.type(self.nodata_value))
        values = values[..., None] if axis == rank else values
        pixels = np.concatenate([values, valid * self.dtype.type(self.opaque)], axis)
        return pixels[(*[slice(None)] * axis, region[axis])]


def find_masks(
    tiff: TiffFile, level: TiffPageSeries | None = None
) -> list[tuple[LevelIndex, TiffPageSeries]]:
    """List the file's full-size masks, or those of a reduced level's size."""
    masks = [pair for pair in levels.all_levels(tiff).items() if pair[1].keyframe.is_mask]
    if level is None:
        return [pair for pair in masks if not (pair[0].level or pair[1].keyframe.is_reduced)]
    size = level.keyframe.imagelength, level.keyframe.imagewidth
    return [pair for pair in masks if pair[1].shape == size]


def with_mask(
    image: Raster, path: str, series: TiffPageSeries, masks: list[tuple[LevelIndex, TiffPageSeries]]
) -> Raster:
    """Apply a transparency mask as no-data, or as alpha where the dtype has no value to spare.

    A mask that cannot be applied is recorded as unread.
    """
    if os.path.isfile(mask_file := path + ".msk"):
        image = with_unread_note(image, f"the mask in {os.path.basename(mask_file)}")
    if not masks or series.keyframe.is_mask:
        return image
    (index, mask), dtype = masks[0], image.dtype
    nodata_value = image.metadata.nodata
    if nodata_value is None and dtype.kind in "if":
        nodata_value = np.nan if dtype.kind == "f" else np.iinfo(dtype).min
    with np.errstate(all="ignore"):
        is_usable = (
            nodata_value is None
            or dtype.kind == "f"
            or np.array(nodata_value).astype(dtype) == nodata_value
        )
    is_usable &= nodata_value is not None or not ({"alpha", "palette"} & image.metadata.keys())
    fits = len(masks) == len(series) == 1 and mask.shape == (image.length("Y"), image.length("X"))
    if not (fits and is_usable and dtype.kind in "iuf"):
        return with_unread_note(image, f"the transparency mask (`series={index.series}` reads it)")
    data = MaskedArray(image, open_series_data(path, index, mask), nodata_value)
    if nodata_value is not None:
        return replace(image, data=data).with_metadata(nodata=nodata_value)
    image = replace(image, data=data, axes=image.axes if "S" in image.axes else image.axes + "S")
    return image.with_metadata(alpha="straight", tiff=image.metadata["tiff"] | {"masked": True})
