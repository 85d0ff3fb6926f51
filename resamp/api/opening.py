"""``open``, ``read`` and ``write``: images from files, and into them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from resamp.api.history import History, stamps
from resamp.api.image import FilePath, Image, Numbers, history_of, image_of, keywords_of, writable
from resamp.core.arguments import choice
from resamp.core.errors import ResampError
from resamp.core.filters import MODES
from resamp.core.raster import Raster
from resamp.formats.common.series import SeveralSeries, sharing_headers
from resamp.formats.files.sources import Source, as_raster, is_path, name_of, open_source
from resamp.formats.io.folders import is_url
from resamp.options.files import InputOptions, OutputOptions
from resamp.options.values import ALL
from resamp.pipeline import palettes
from resamp.pipeline.stream import load
from resamp.steps.label_maps import with_label_guess


def open(
    source: Source | Any,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
    *,
    trust_paths: bool = False,
) -> Image:
    """Read the header of a file, a folder, a URL, bytes or a binary file object.

    ``source`` may also be an xarray ``DataArray``, a nibabel image or a SimpleITK image.

    The format is recognised by content. ``series`` picks one of several images in a file, by
    number or name. ``layout`` names the axes ("ZYX") where the file does not, or does so wrongly.
    With ``auto_orient``, an EXIF orientation is applied. ``level`` picks a level of a stored
    pyramid, 0 being the full size. A header may name data outside its own folder only with
    ``trust_paths``.

    With ``series="all"``, and for a plate or a bioformats2raw store with no ``series``, the image
    stands for all of the file's own. It has the first one's shape, takes any steps, and can only
    be written to OME-Zarr.
    """
    return image_of(open_history(source, InputOptions(keywords_of(locals(), "source")).given))


def open_history(source: Source, reading: Mapping[str, Any]) -> History:
    """``reading`` has parsed input options, and may have any field of ``ReadOptions`` too."""
    others = {name: reading[name] for name in reading.keys() - {"series"}}
    if reading.get("series") == ALL:
        image = _open_all_series(source, others)
    else:
        try:
            image = open_source(source, **reading)
        except SeveralSeries as several:
            image = several.whole(others)
    if hasattr(source, "get_filename"):  # nibabel's image of a file is judged as that file is.
        return History(with_label_guess(image, source.get_filename()))
    if not is_path(source):
        return History(image)
    name = name_of(source)
    path = name if is_url(name) else os.path.abspath(name)
    return History(image, (), name, path, stamps([name]))


def _open_all_series(source: Source, reading: Mapping[str, Any]) -> Raster:
    """Open an image that stands for all of a file's own."""
    from resamp.formats.zarr.acquisition import Acquisition
    from resamp.formats.zarr.collection import SeveralImages

    if not is_path(source):
        raise ResampError("`series='all'` opens the input once for each series: give its path")
    with sharing_headers():
        try:
            return open_source(source, **reading).with_metadata(is_only_series=True)
        except SeveralImages as several:  # A plate stays a plate.
            return several.whole(reading)
        except SeveralSeries as several:
            keys = several.keys
        try:
            series = {key: open_source(source, series=key, **reading) for key in keys}
        except ResampError as error:
            raise ResampError(f"{error}; or convert the other series with `out_dir`") from error
    return Acquisition(name_of(source), series).as_one_image(reading)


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
