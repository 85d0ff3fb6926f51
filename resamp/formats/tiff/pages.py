"""What each page says of itself, and the pages that are masks.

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
from resamp.formats.common.conversions import noting_unread
from resamp.formats.common.layout import oriented
from resamp.formats.contract import ReadOptions
from resamp.formats.io.decoded import Decoded
from resamp.formats.tiff import colors, levels
from resamp.formats.tiff.pixels import series_data
from resamp.formats.tiff.series import Place, opened_series
from resamp.formats.tiff.tags import LONG
from resamp.pipeline import palettes
from resamp.pipeline.tiler import Tiler

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_PHOTOMETRIC, ORIENTATION, _COLOR_MAP = 262, 274, 320
# In the other kinds, one description speaks for all the pages.
_OF_OWN_PAGES = ("generic", "uniform", "shaped", "pages")
# The size of a palette for 16-bit indices: three SHORTs for each.
_MAX_COLOR_MAP_BYTES = 6 << 16
# The peak memory of decoding page by page, as a multiple of the size of the result.
_DECODING_COPIES = 2
# The peak memory of a masked read, as a multiple of the size of its result.
_MASKING_COPIES = 6
# A chunk is in memory three times while it is read: stored, decoded and reordered.
_CHUNK_COPIES = 3


def _look(tiff: TiffFile, offset: int, orientation: int) -> tuple[Any, ...]:
    """How a page is to be shown, from its directory's bytes: a parse takes far longer.

    The file is left at the offset of the next directory.
    """
    file, form = tiff.filehandle, tiff.tiff
    file.seek(offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    found: dict[int, Any] = {ORIENTATION: orientation}
    entries = file.read(count * form.tagsize)
    end = file.tell()
    entry = tiff.byteorder + ("HHQ8s" if tiff.is_bigtiff else "HHI4s")
    for code, kind, length, value in struct.iter_unpack(entry, entries):
        if code in (_PHOTOMETRIC, ORIENTATION):
            letter = "I" if kind == LONG else "H"
            found[code] = struct.unpack_from(tiff.byteorder + letter, value)[0]
        elif code == _COLOR_MAP:
            file.seek(struct.unpack(form.offsetformat, value)[0])
            found[code] = hash(file.read(min(2 * length, _MAX_COLOR_MAP_BYTES)))
            file.seek(end)
    return found.get(_PHOTOMETRIC), found[ORIENTATION], found.get(_COLOR_MAP)


def are_unlike(tiff: TiffFile, series: Any) -> bool:
    if series.kind not in _OF_OWN_PAGES or len(series) < 2:
        return False
    usual = _usual_orientation(series)
    if len(series) < len(tiff.pages):
        return len({_look(tiff, page.offset, usual) for page in series if page.offset}) > 1
    looks, offset, file, form = set(), tiff.pages.first.offset, tiff.filehandle, tiff.tiff
    for _ in range(len(tiff.pages)):
        looks.add(_look(tiff, offset, usual))
        (offset,) = struct.unpack(
            form.offsetformat, file.read(form.offsetsize).ljust(form.offsetsize)
        )
    return len(looks) > 1


def _usual_orientation(series: TiffPageSeries) -> int:
    """That of a page with no tag. tifffile may write a series' tags on its first page alone."""
    return int(series.keyframe.tags.valueof(ORIENTATION, 1)) if series.kind == "shaped" else 1


def _shown(page: TiffPage, series: TiffPageSeries, values: Array, auto_orient: bool) -> Raster:
    image = colors.interpreted(Raster(values, page.axes), page, intensities=False)
    orientation = int(page.tags.valueof(ORIENTATION, _usual_orientation(series)))
    return palettes.as_colours(oriented(image, orientation, auto_orient))


def one_by_one(image: Raster, path: str, series: Any, options: ReadOptions) -> Raster:
    """The series with each page turned and coloured by its own tags."""
    shown = []
    for page in (each.aspage() for each in series):
        blank = np.broadcast_to(np.zeros((), page.dtype), page.shape)
        shown.append(_shown(page, series, blank, options.auto_orient))
    first, count = shown[0], len(image.axes) - len(series.keyframe.axes)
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
    shape = (*image.shape[:count], *first.shape)
    data = Decoded(path, partial(_decode, options), shape, first.dtype, copies=_DECODING_COPIES)
    return Raster(
        data, image.axes[:count] + first.axes, image.geometry, image.metadata | first.metadata
    )


def _decode(options: ReadOptions, path: str) -> Array:
    with opened_series(path, options.series) as (_, series):
        pages = (each.aspage() for each in series)
        shown = (_shown(p, series, p.asarray(maxworkers=1), options.auto_orient) for p in pages)
        return np.stack([np.asarray(each.data) for each in shown])


class Masked(LazyArray):
    """With an ``axis``, the mask is a further sample along it. Else holes get ``missing``."""

    def __init__(self, image: Raster, mask: Array | LazyArray, missing: float | None) -> None:
        self.values, self.mask, self.missing, self.dtype = image.data, mask, missing, image.dtype
        self.plane = [image.axes.index(axis) for axis in "YX"]
        self.axis = (image.axes + "S").index("S") if missing is None else None
        self.opaque, shape = image.full_scale, list(image.shape)
        if self.axis is not None:
            shape[self.axis : self.axis + 1] = [image.length("S") + 1]
        chain = Tiler(image.data)
        self.shape, self.path, self.overhead = tuple(shape), chain.path, chain.overhead
        self._decoding = sum(
            _CHUNK_COPIES * int(np.prod(Tiler(d).chunks or 0)) for d in (image.data, mask)
        )

    def footprint(self, region: Region) -> int:
        return _MASKING_COPIES * super().footprint(region) + self._decoding * self.dtype.itemsize

    def read(self, region: Region) -> Array:
        rank, axis = self.values.ndim, self.axis
        own = [slice(0, n) if k == axis else region[k] for k, n in enumerate(self.values.shape)]
        values = read_region(self.values, tuple(own))
        valid = read_region(self.mask, tuple(region[k] for k in self.plane)) != 0
        valid = np.expand_dims(valid, [k for k in range(self.ndim) if k not in self.plane])
        if axis is None:
            return np.where(valid, values, self.dtype.type(self.missing))
        values = values[..., None] if axis == rank else values
        pixels = np.concatenate([values, valid * self.dtype.type(self.opaque)], axis)
        return pixels[(*[slice(None)] * axis, region[axis])]


def masks_for(
    tiff: TiffFile, level: TiffPageSeries | None = None
) -> list[tuple[Place, TiffPageSeries]]:
    """The full-size masks, or those of a reduced level's size."""
    masks = [pair for pair in levels.every_level(tiff).items() if pair[1].keyframe.is_mask]
    if level is None:
        return [pair for pair in masks if not (pair[0].level or pair[1].keyframe.is_reduced)]
    size = level.keyframe.imagelength, level.keyframe.imagewidth
    return [pair for pair in masks if pair[1].shape == size]


def with_mask(
    image: Raster, path: str, series: TiffPageSeries, masks: list[tuple[Place, TiffPageSeries]]
) -> Raster:
    """A transparency mask becomes no-data, or else alpha where the type has no value to spare."""
    if os.path.isfile(beside := path + ".msk"):
        image = noting_unread(image, f"the mask in {os.path.basename(beside)}")
    if not masks or series.keyframe.is_mask:
        return image
    (place, mask), dtype = masks[0], image.dtype
    missing = image.metadata.nodata
    if missing is None and dtype.kind in "if":
        missing = np.nan if dtype.kind == "f" else np.iinfo(dtype).min
    with np.errstate(all="ignore"):
        is_usable = (
            missing is None or dtype.kind == "f" or np.array(missing).astype(dtype) == missing
        )
    is_usable &= missing is not None or not ({"alpha", "palette"} & image.metadata.keys())
    fits = len(masks) == len(series) == 1 and mask.shape == (image.length("Y"), image.length("X"))
    if not (fits and is_usable and dtype.kind in "iuf"):
        return noting_unread(image, f"the transparency mask (`series={place.series}` reads it)")
    data = Masked(image, series_data(path, place, mask), missing)
    if missing is not None:
        return replace(image, data=data).with_metadata(nodata=missing)
    image = replace(image, data=data, axes=image.axes if "S" in image.axes else image.axes + "S")
    return image.with_metadata(alpha="straight", tiff=image.metadata["tiff"] | {"masked": True})
