"""``open``, ``read`` and ``write``: images from files, and into them."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.api.image import FilePath, Image, Numbers, keywords_of, stamps
from resamp.formats.common.series import SeveralSeries
from resamp.formats.files.sources import Source, as_raster, is_path, name_of, open_source
from resamp.formats.io.folders import is_url
from resamp.pipeline import palettes
from resamp.pipeline.stream import load


def open(
    source: Source,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
    *,
    trust_paths: bool = False,
) -> Image:
    """Read the header of a file, a folder, a URL, bytes or a binary file object.

    The format is recognised by content. ``series`` picks one of several images in a file, by
    number or name. ``layout`` names the axes ("ZYX") where the file does not, or does so wrongly.
    With ``auto_orient``, an EXIF orientation is applied. ``level`` picks a level of a stored
    pyramid, 0 being the full size. A header may name data outside its own folder only with
    ``trust_paths``.

    With no ``series``, a plate or a bioformats2raw store gives an image that stands for all of its
    own. It has the first one's shape, takes any steps, and can only be written to OME-Zarr.
    """
    return open_with(source, **keywords_of(locals(), "source"))


def open_with(source: Source, series: int | str | None = None, **reading: Any) -> Image:
    """As ``open``, with any field of ``ReadOptions`` too."""
    try:
        image = Image(**vars(open_source(source, series=series, **reading)))
    except SeveralSeries as several:
        image = Image(**vars(several.whole(reading)))
    if is_path(source):
        name = name_of(source)
        path = name if is_url(name) else os.path.abspath(name)
        vars(image).update(_name=name, _path=path, _inputs=stamps([name]))
    return image


def read(
    path: Source,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
    trust_paths: bool = False,
) -> Image:
    """As ``open``, with the pixels loaded."""
    image = open(path, series, layout, auto_orient, level, trust_paths=trust_paths)
    colours = (palettes.loaded(image, load) or image).data
    data = load(colours)
    with suppress(ValueError):  # Nothing else will read the decoded pixels, so they need no copy.
        data.flags.writeable = True
    result = replace(image, data=np.require(data, requirements=["C", "W"]))
    vars(result).update(_name=image._name, _path=image._path)
    vars(result).update(_colours=None if colours is image.data else colours)
    return result


def write(
    path: FilePath,
    image: Image | ArrayLike,
    *,
    quality: int | None = None,
    compression: str | int | None = None,
    overwrite: bool = True,
    keep_private: bool = False,
    threads: int | None = None,
    levels: int | str | None = None,
    pyramid: str | None = None,
    chunks: Numbers | None = None,
    zarr_version: str | None = None,
    resume: bool = False,
    mode: str | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
) -> None:
    """As ``Image.write``, for a bare array too. ``mode`` is how a pyramid's levels are made."""
    keywords = keywords_of(locals())
    given = keywords.pop("image")
    (given if isinstance(given, Image) else Image(**vars(as_raster(given))))._write(**keywords)
