"""Opening, reading and writing images: the functions ``open``, ``read`` and ``write``."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from resamp.api.history import History, stamp_files
from resamp.api.image import (
    FilePath,
    Image,
    Numbers,
    ensure_writable,
    given_keywords,
    history_of,
    image_of,
)
from resamp.core.arguments import check_choice
from resamp.core.errors import ResampError
from resamp.core.filters import MODES
from resamp.core.raster import Raster
from resamp.formats.common.series import SeveralSeries, cache_headers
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
    """Open an image, and read only its header. The format is recognised by the content.

    ``from resamp import *`` leaves this name out, since it would hide the builtin.

    Parameters
    ----------
    source : path, bytes, binary file or another library's image
        A file, a folder or a Zarr URL; a file's content; or an xarray ``DataArray``, a nibabel
        image or a SimpleITK image.
    series : int or str, optional
        One of a file's several images, by number or by name. With ``"all"``, and for a plate or a
        collection with no ``series``, the result stands for every image: it has the first one's
        shape, takes any steps, and can only be written to OME-Zarr.
    layout : str, optional
        The axes in array order, such as ``"ZYX"``, where the file names none or wrong ones.
    auto_orient : bool
        Turn a picture as its EXIF orientation says.
    level : int, optional
        The level of a stored pyramid, where 0 is the full size.
    trust_paths : bool
        Let a header name data outside its own folder.

    Returns
    -------
    Image
        A lazy image.

    Examples
    --------
    >>> cells = resamp.open("examples/cells.ome.tif")
    >>> cells.axes, cells.shape, cells.metadata["channel_names"]
    ('ZCYX', (16, 2, 128, 160), ['nuclei', 'membranes'])
    """
    return image_of(open_history(source, InputOptions(given_keywords(locals(), "source")).given))


def open_history(source: Source, reading: Mapping[str, Any]) -> History:
    """Open a source as an image with no steps yet.

    ``reading`` has the parsed input options, and may have any field of ``ReadOptions`` too.
    """
    others = {name: reading[name] for name in reading.keys() - {"series"}}
    if reading.get("series") == ALL:
        image = _open_all_series(source, others)
    else:
        try:
            image = open_source(source, **reading)
        except SeveralSeries as several:
            image = several.open_as_whole(others)
    if hasattr(source, "get_filename"):  # nibabel's image of a file is judged as that file is.
        return History(with_label_guess(image, source.get_filename()))
    if not is_path(source):
        return History(image)
    name = name_of(source)
    path = name if is_url(name) else os.path.abspath(name)
    return History(image, (), name, path, stamp_files([name]))


def _open_all_series(source: Source, reading: Mapping[str, Any]) -> Raster:
    """Open an image that stands for all of a file's own."""
    from resamp.formats.zarr.acquisition import FileSeriesSet
    from resamp.formats.zarr.collection import SeveralImages

    if not is_path(source):
        raise ResampError("`series='all'` opens the input once for each series: give its path")
    with cache_headers():
        try:
            return open_source(source, **reading).with_metadata(is_only_series=True)
        except SeveralImages as several:  # A plate stays a plate.
            return several.open_as_whole(reading)
        except SeveralSeries as several:
            keys = several.keys
        try:
            series = {key: open_source(source, series=key, **reading) for key in keys}
        except ResampError as error:
            raise ResampError(f"{error}; or convert the other series with `out_dir`") from error
    return FileSeriesSet(name_of(source), series).as_placeholder(reading)


def read(
    path: Source,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
    trust_paths: bool = False,
) -> Image:
    """Open an image, and load its pixels.

    Parameters
    ----------
    path : path, bytes, binary file or another library's image
        Whatever ``open`` takes.
    series, layout, auto_orient, level, trust_paths : optional
        As in ``open``.

    Returns
    -------
    Image
        An image whose ``data`` is a NumPy array in native byte order.

    Examples
    --------
    >>> resamp.read("examples/photo.png").data.shape
    (512, 768, 3)
    """
    history = open_history(path, InputOptions(given_keywords(locals(), "path")).given)
    image = history.source
    colours = (palettes.load_codes(image, load) or image).data
    data = load(colours)
    with suppress(ValueError):  # Nothing else will read the decoded pixels, so they need no copy.
        data.flags.writeable = True
    loaded = Raster(ensure_writable(data), image.axes, image.geometry, image.metadata)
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
    """Write an image or a bare array to a file.

    Parameters
    ----------
    path : path
        The file, whose suffix names the format.
    image : Image, array or another library's image
        What to write. The axes of a bare array are guessed.
    quality, compression, overwrite, keep_private, threads, levels, pyramid, chunks : optional
        As in ``Image.write``.
    zarr_version, resume, max_memory, scheduler : optional
        As in ``Image.write``.
    mode : str, optional
        The filter that makes a pyramid's levels.

    Examples
    --------
    >>> resamp.write("black.png", np.zeros((20, 30), np.uint8))
    >>> resamp.open("black.png").axes
    'YX'
    """
    options = OutputOptions(given_keywords(locals(), "path", "image", "mode"))
    from resamp.api import writing

    history = history_of(image) if isinstance(image, Image) else History(as_raster(image))
    writing.write(history, path, options, mode and check_choice("mode", mode, MODES))
