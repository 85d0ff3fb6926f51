"""A TIFF series as an image."""

import os
from functools import partial
from typing import Any, NamedTuple

from tifffile import RESUNIT, TiffPageSeries

from resamp.core.levels import Level, offering
from resamp.core.raster import Raster
from resamp.formats.common.layout import oriented
from resamp.formats.contract import ReadOptions
from resamp.formats.io.decoded import Decoded
from resamp.formats.io.refusals import reading
from resamp.formats.pictures import picture
from resamp.formats.tiff import colors, geotiff, imagej, levels, ome, pages, tags, vendors
from resamp.formats.tiff.pixels import series_data
from resamp.formats.tiff.series import Choice, Place, opened_series
from resamp.plans import views

# The EXIF orientations that swap the width and the height.
_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


class _Look(NamedTuple):
    """How the full size is read, for its levels: their pages need not repeat the tags."""

    intensities: bool
    is_masked: bool
    nodata: float | None
    turn: int | None


def open_image(path: str, options: ReadOptions) -> Raster:
    with opened_series(path, options.series, options.trust_paths) as (tiff, series):
        page = series.keyframe
        data, axes = _stored(path, options.series, series), _axes(series)
        metadata = tags.read(page)
        if "Q" in series.axes and series.kind != "ome":
            metadata["axes_guessed"] = True
        if len(tiff.series) > 1 and series in tiff.series:
            metadata["series"] = tiff.series.index(series)
        image = Raster(data, axes, None, metadata)
        if series.kind == "ome":
            image = ome.described(image, tiff.ome_metadata, tiff.series.index(series), series.name)
        elif tiff.is_imagej and series.kind != "pages":
            image = imagej.described(image, tiff.imagej_metadata or {}, page)
        elif geotiff.is_placed(page):
            image = geotiff.described(image, page)
        else:
            image = vendors.described(image, tiff, series)
        image = geotiff.with_bands(image, page)
        scientific = series.kind == "lsm" or bool({"ome", "imagej"} & image.metadata.keys())
        if not scientific and not image.geometry:
            if dots := _resolution(page):
                image = image.with_metadata(resolution=dots)
            elif ratio := picture.aspect(tags.resolution(page)):
                image = image.with_metadata(aspect=ratio)
        if not scientific and pages.are_unlike(tiff, series):
            return pages.one_by_one(image, path, series, options)
        image = colors.interpreted(image, page, intensities=scientific)
        is_measured = scientific or "vendor" in image.metadata or "geotiff" in image.metadata
        if image.metadata.color in ("rgb", "cmyk") and not is_measured:
            image = image.with_metadata(has_white=True)
        image = pages.with_mask(image, path, series, pages.masks_for(tiff))
        has_plane = "X" in image.axes and "Y" in image.axes and "geotiff" not in image.metadata
        orientation = page.tags.valueof(pages.ORIENTATION) or picture.xmp_orientation(metadata)
        turn = int(orientation) if has_plane and orientation else None
        is_masked = isinstance(image.data, pages.Masked)
        image = oriented(image, turn, options.auto_orient)
        look = _Look(scientific, is_masked, metadata.get("nodata"), image.metadata.oriented)
        offered = [
            _level(os.path.abspath(path), place, level, image, look)
            for place, level in levels.reduced(tiff, series).items()
            if not is_masked or len(pages.masks_for(tiff, level)) == 1
        ]
    return offering(image, offered)


def _stored(path: str, choice: Choice, series: Any) -> views.Data:
    data = series_data(path, choice, series)
    if colors.is_subsampled(series.keyframe):
        decode = partial(colors.decode_subsampled, [each.index for each in series])
        return Decoded(path, decode, data.shape, data.dtype)
    return data


def _level(path: str, place: Place, level: TiffPageSeries, image: Raster, look: _Look) -> Level:
    is_swapped = look.turn in _SWAPPING_ORIENTATIONS
    sides = {axis: level.shape[level.axes.index(axis)] for axis in "YX" if axis in level.axes}
    sides = dict(zip("XY", sides.values(), strict=True)) if is_swapped else sides
    shape = tuple(sides.get(axis, n) for axis, n in zip(image.axes, image.shape, strict=True))
    return Level(shape, partial(_level_data, path, place, look))


def _level_data(path: str, place: Place, look: _Look) -> views.Data:
    with reading(path), opened_series(path, place) as (tiff, level):
        metadata: dict[str, Any] = {"tiff": {}, "nodata": look.nodata}
        image = Raster(_stored(path, place, level), _axes(level), None, metadata)
        image = colors.interpreted(image, level.keyframe, look.intensities)
        if look.is_masked:
            image = pages.with_mask(image, path, level, pages.masks_for(tiff, level))
    return oriented(image, look.turn, apply=True).data


def _axes(series: TiffPageSeries) -> str:
    """Our letters for tifffile's. Unnamed pages are taken for slices, but OME-XML names its own."""
    tifffile_axes = series.axes
    letters = [
        a if a in "XYZTCS" and a not in tifffile_axes[:i] else "Q"
        for i, a in enumerate(tifffile_axes)
    ]
    unnamed = [i for i, axis in enumerate(tifffile_axes) if axis in "IQ" and series.kind != "ome"]
    if unnamed and not set("ZTC") & set(letters) and unnamed[-1] < tifffile_axes.find("Y"):
        letters[unnamed[-1]] = "Z"
    elif unnamed and unnamed[-1] > tifffile_axes.find("X") >= 0 and "S" not in letters:
        letters[unnamed[-1]] = "S"
    return "".join(letters)


def _resolution(page: Any) -> tuple[float, float] | None:
    per_inch = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54}.get(page.resolutionunit)
    dots = tags.resolution(page)
    return (dots[0] * per_inch, dots[1] * per_inch) if dots and per_inch else None
