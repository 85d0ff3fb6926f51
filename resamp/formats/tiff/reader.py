"""Opens a TIFF series as an image, with its metadata, its mask and its pyramid levels."""

import os
from functools import partial
from typing import Any, NamedTuple

from tifffile import RESUNIT, TiffPageSeries

from resamp.core.levels import Level, attach_overviews
from resamp.core.raster import Raster
from resamp.formats.common.layout import orient_image
from resamp.formats.contract import ReadOptions
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.io.refusals import translate_read_errors
from resamp.formats.pictures import picture
from resamp.formats.tiff import colors, geotiff, imagej, levels, ome, pages, tags, vendors
from resamp.formats.tiff.pixels import open_series_data
from resamp.formats.tiff.series import LevelIndex, SeriesChoice, open_series
from resamp.plans import views

# The EXIF orientations that swap the width and the height.
_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


class _Interpretation(NamedTuple):
    """How the full size was interpreted. Its levels do likewise, since they may lack the tags."""

    is_scientific: bool
    is_masked: bool
    nodata: float | None
    # The EXIF orientation that was applied, if any.
    orientation: int | None


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_series(path, options.series, options.trust_paths) as (tiff, series):
        page = series.keyframe
        data, axes = _open_stored_values(path, options.series, series), _axis_letters(series)
        metadata = tags.read_metadata(page)
        if "Q" in series.axes and series.kind != "ome":
            metadata["axes_guessed"] = True
        if len(tiff.series) > 1 and series in tiff.series:
            metadata["series"] = tiff.series.index(series)
        image = Raster(data, axes, None, metadata)
        if series.kind == "ome":
            image = ome.attach_metadata(
                image, tiff.ome_metadata, tiff.series.index(series), series.name
            )
        elif tiff.is_imagej and series.kind != "pages":
            image = imagej.attach_metadata(image, tiff.imagej_metadata or {}, page)
        elif geotiff.is_georeferenced(page):
            image = geotiff.attach_georeferencing(image, page)
        else:
            image = vendors.attach_metadata(image, tiff, series)
        image = geotiff.attach_gdal_metadata(image, page)
        is_scientific = series.kind == "lsm" or bool({"ome", "imagej"} & image.metadata.keys())
        if not is_scientific and not image.geometry:
            if dpi := _read_dpi(page):
                image = image.with_metadata(resolution=dpi)
            elif ratio := picture.valid_aspect(tags.read_resolution(page)):
                image = image.with_metadata(aspect=ratio)
        if not is_scientific and pages.differ_in_appearance(tiff, series):
            return pages.interpret_each_page(image, path, series, options)
        image = colors.interpret_samples(image, page, is_scientific=is_scientific)
        is_measured = is_scientific or "vendor" in image.metadata or "geotiff" in image.metadata
        if image.metadata.color in ("rgb", "cmyk") and not is_measured:
            image = image.with_metadata(has_white=True)
        image = pages.with_mask(image, path, series, pages.find_masks(tiff))
        has_plane = "X" in image.axes and "Y" in image.axes and "geotiff" not in image.metadata
        orientation = page.tags.valueof(pages.ORIENTATION) or picture.xmp_orientation(metadata)
        usable_orientation = int(orientation) if has_plane and orientation else None
        is_masked = isinstance(image.data, pages.MaskedArray)
        image = orient_image(image, usable_orientation, options.auto_orient)
        interpretation = _Interpretation(
            is_scientific, is_masked, metadata.get("nodata"), image.metadata.oriented
        )
        overviews = [
            _describe_level(os.path.abspath(path), index, level, image, interpretation)
            for index, level in levels.find_reduced(tiff, series).items()
            if not is_masked or len(pages.find_masks(tiff, level)) == 1
        ]
    return attach_overviews(image, overviews)


def _open_stored_values(path: str, choice: SeriesChoice, series: Any) -> views.Data:
    """Return the series' stored values, lazily. Subsampled YCbCr is decoded whole, to RGB."""
    data = open_series_data(path, choice, series)
    if colors.is_subsampled(series.keyframe):
        decode = partial(colors.decode_subsampled, [each.index for each in series])
        return DecodedArray(path, decode, data.shape, data.dtype)
    return data


def _describe_level(
    path: str,
    index: LevelIndex,
    level: TiffPageSeries,
    image: Raster,
    interpretation: _Interpretation,
) -> Level:
    """Describe a reduced level: its shape once it is oriented, and how to open it."""
    is_swapped = interpretation.orientation in _SWAPPING_ORIENTATIONS
    sides = {axis: level.shape[level.axes.index(axis)] for axis in "YX" if axis in level.axes}
    sides = dict(zip("XY", sides.values(), strict=True)) if is_swapped else sides
    shape = tuple(sides.get(axis, n) for axis, n in zip(image.axes, image.shape, strict=True))
    return Level(shape, partial(_open_level, path, index, interpretation))


def _open_level(path: str, index: LevelIndex, interpretation: _Interpretation) -> views.Data:
    """Open a reduced level's data, interpreted and oriented as the full size was."""
    with translate_read_errors(path), open_series(path, index) as (tiff, level):
        metadata: dict[str, Any] = {"tiff": {}, "nodata": interpretation.nodata}
        image = Raster(
            _open_stored_values(path, index, level), _axis_letters(level), None, metadata
        )
        image = colors.interpret_samples(image, level.keyframe, interpretation.is_scientific)
        if interpretation.is_masked:
            image = pages.with_mask(image, path, level, pages.find_masks(tiff, level))
    return orient_image(image, interpretation.orientation, apply=True).data


def _axis_letters(series: TiffPageSeries) -> str:
    """Translate tifffile's axis letters to ours.

    Pages along an unnamed axis are taken for slices, except in OME, whose XML names its axes.
    """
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


def _read_dpi(page: Any) -> tuple[float, float] | None:
    """Read the page's resolution in dots per inch. Return None if it has none, or no unit."""
    per_inch = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54}.get(page.resolutionunit)
    dots = tags.read_resolution(page)
    return (dots[0] * per_inch, dots[1] * per_inch) if dots and per_inch else None
