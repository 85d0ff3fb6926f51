"""A TIFF series as an image."""

from functools import partial
from typing import Any

from tifffile import RESUNIT

from resamp.core.raster import Raster
from resamp.formats.common import picture
from resamp.formats.common.contract import ReadOptions
from resamp.formats.common.layout import oriented
from resamp.formats.tiff import colors, geotiff, imagej, ome, pages, tags, vendors
from resamp.formats.tiff.pixels import series_data
from resamp.formats.tiff.series import opened_series


def open_image(path: str, options: ReadOptions) -> Raster:
    with opened_series(path, options.series) as (tiff, series):
        page = series.keyframe
        data = series_data(path, options.series, series)
        axes, metadata = _axes(series.axes), tags.read(page)
        if colors.is_subsampled(page):
            decode = partial(colors.decode_subsampled, [each.index for each in series])
            data = picture.Decoded(path, decode, data.shape, data.dtype)
        if "Q" in series.axes:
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
                image = image._noting(resolution=dots)
            elif ratio := picture.aspect(tags.resolution(page)):
                image = image._noting(aspect=ratio)
        if not scientific and pages.are_unlike(tiff, series):
            return pages.one_by_one(image, path, series, options)
        image = colors.interpreted(image, page, intensities=scientific)
        image = pages.with_mask(image, path, tiff, series)
        has_plane = "X" in image.axes and "Y" in image.axes and "geotiff" not in image.metadata
        orientation = page.tags.valueof(pages.ORIENTATION) or picture.xmp_orientation(metadata)
        orientation = orientation if has_plane else None
    return oriented(image, orientation and int(orientation), options.auto_orient)


def _axes(tifffile_axes: str) -> str:
    """Our letters for tifffile's. Unnamed pages are taken for slices."""
    letters = [
        a if a in "XYZTCS" and a not in tifffile_axes[:i] else "Q"
        for i, a in enumerate(tifffile_axes)
    ]
    unnamed = [i for i, axis in enumerate(tifffile_axes) if axis in "IQ"]
    if unnamed and not set("ZTC") & set(letters) and unnamed[-1] < tifffile_axes.find("Y"):
        letters[unnamed[-1]] = "Z"
    elif unnamed and unnamed[-1] > tifffile_axes.find("X") >= 0 and "S" not in letters:
        letters[unnamed[-1]] = "S"
    return "".join(letters)


def _resolution(page: Any) -> tuple[float, float] | None:
    per_inch = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54}.get(page.resolutionunit)
    dots = tags.resolution(page)
    return (dots[0] * per_inch, dots[1] * per_inch) if dots and per_inch else None
