"""``open``, ``read`` and ``write``: images from files, and into them."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.api.image import FilePath, Image, Numbers, keywords_of, stamps
from resamp.core.errors import warn
from resamp.formats.common import palettes
from resamp.formats.common.destination import unusable
from resamp.formats.common.registry import format_for
from resamp.formats.common.series import SeveralSeries
from resamp.formats.common.sources import Source, as_raster, is_path, name_of, open_source
from resamp.streaming.stream import load


def open(
    source: Source,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
) -> Image:
    """Read the header of a file, a folder, a URL, bytes or a binary file object.

    The format is recognised by content. ``series`` picks one of several images in a file, by
    number or name. ``layout`` names the axes ("ZYX") where the file does not, or does so wrongly.
    With ``auto_orient``, an EXIF orientation is applied. ``level`` picks a level of a stored
    pyramid, 0 being the full size.

    With no ``series``, a plate or a bioformats2raw store gives an image that stands for all of its
    own. It has the first one's shape, takes any steps, and can only be written to OME-Zarr.
    """
    reading: dict[str, Any] = {"layout": layout, "auto_orient": auto_orient, "level": level}
    try:
        image = Image(**vars(open_source(source, series=series, **reading)))
    except SeveralSeries as several:
        image = Image(**vars(several.whole(reading)))
    if is_path(source):
        vars(image).update(_name=name_of(source), _inputs=stamps([name_of(source)]))
    return image


def read(
    path: Source,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
) -> Image:
    """As ``open``, with the pixels loaded."""
    image = open(path, series, layout, auto_orient, level)
    colours = (palettes.loaded(image, load) or image).data
    data = load(colours)
    with suppress(ValueError):  # Nothing else will read the decoded pixels, so they need no copy.
        data.flags.writeable = True
    result = replace(image, data=np.require(data, requirements=["C", "W"]))
    vars(result).update(_name=image._name, _colours=None if colours is image.data else colours)
    return result


def write(
    path: FilePath,
    image: Image | ArrayLike,
    *,
    quality: int | None = None,
    compression: str | int | None = None,
    overwrite: bool = True,
    threads: int | None = None,
    levels: int | str | None = None,
    pyramid: str | None = None,
    chunks: Numbers | None = None,
    zarr_version: str | None = None,
    resume: bool = False,
    mode: str | None = None,
    max_memory: int | str | None = None,
    scheduler: str | None = None,
) -> None:
    """As ``Image.write``, for a bare array too. ``mode`` is how a pyramid's levels are made."""
    keywords = keywords_of(locals())
    found, writer = format_for(os.fspath(path))
    # Released programs pass these to any format, so they are not refused.
    for name in ("chunks", "zarr_version", "resume"):
        if name not in writer.options and np.any(keywords.pop(name)):
            warn(unusable(found.name, name))
    if levels == 1 and "levels" not in writer.options:
        del keywords["levels"]
    given = keywords.pop("image")
    (given if isinstance(given, Image) else Image(**vars(as_raster(given))))._write(**keywords)
