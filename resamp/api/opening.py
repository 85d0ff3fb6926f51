"""``open``, ``read`` and ``write``: images from files, and into them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from resamp.api.history import History, stamps
from resamp.api.image import FilePath, Image, Numbers, history_of, image_of, keywords_of, writable
from resamp.core.arguments import choice
from resamp.core.filters import MODES
from resamp.core.raster import Raster
from resamp.formats.common.series import SeveralSeries
from resamp.formats.files.sources import Source, as_raster, is_path, name_of, open_source
from resamp.formats.io.folders import is_url
from resamp.options.files import InputOptions, OutputOptions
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
    return image_of(open_history(source, InputOptions(keywords_of(locals(), "source")).given))


def open_history(source: Source, reading: Mapping[str, Any]) -> History:
    """``reading`` has parsed input options, and may have any field of ``ReadOptions`` too."""
    try:
        image = open_source(source, **reading)
    except SeveralSeries as several:
        image = several.whole({name: reading[name] for name in reading.keys() - {"series"}})
    if not is_path(source):
        return History(image)
    name = name_of(source)
    path = name if is_url(name) else os.path.abspath(name)
    return History(image, (), name, path, stamps([name]))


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
    history = open_history(path, InputOptions(keywords_of(locals(), "path")).given)
    image = history.source
    colours = (palettes.loaded(image, load) or image).data
    data = load(colours)
    with suppress(ValueError):  # Nothing else will read the decoded pixels, so they need no copy.
        data.flags.writeable = True
    loaded = Raster(writable(data), image.axes, image.geometry, image.metadata)
    known = None if colours is image.data else colours
    return image_of(History(loaded, (), history.name, history.path, colours=known))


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
    options = OutputOptions(keywords_of(locals(), "path", "image", "mode"))
    from resamp.api import writing

    history = history_of(image) if isinstance(image, Image) else History(as_raster(image))
    writing.write(history, path, options, mode and choice("mode", mode, MODES))
