"""The functions ``compare`` and ``identify``, which tell how two images relate."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.api import differences as comparing
from resamp.api.differences import Comparison
from resamp.api.image import Data, FilePath, Image, history_of
from resamp.api.tensor_files import is_tensor_file, open_tensor_file
from resamp.core.errors import ResampError, warn
from resamp.core.plan import path_of, paths_of, source_of
from resamp.core.raster import Raster
from resamp.core.settings import override
from resamp.formats.contract import WriteOptions
from resamp.formats.files.destination import Destination
from resamp.formats.files.registry import detect_format
from resamp.formats.files.sources import as_raster, is_path, is_source, name_of
from resamp.formats.io.decoded import DecodedArray
from resamp.options.values import parse_threads
from resamp.pipeline.budget import require_memory
from resamp.pipeline.stream import load

if TYPE_CHECKING:
    from resamp.identification.report import Identification


def compare(
    a: Data,
    b: Data,
    atol: float = 0,
    rtol: float = 0,
    *,
    world: bool = False,
    diff: FilePath | None = None,
    overwrite: bool = True,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    trust_paths: bool = False,
    max_memory: int | str | None = None,
) -> Comparison:
    """Tell whether two images hold the same real values, reading them block by block.

    Parameters
    ----------
    a, b : path, Image or array
        The two images. Named axes are matched by their letters.
    atol, rtol : float
        Values differ where abs(a − b) > atol + rtol × abs(b). NaN equals NaN.
    world : bool
        First permute and mirror the axes of ``b``, so that its voxels lie where those of ``a`` do.
    diff : path, optional
        A file that gets a picture of the largest error at each y and x.
    overwrite : bool
        Replace that file if it exists.
    series, layout, auto_orient, trust_paths : optional
        As in ``open``.
    max_memory : int or str, optional
        A bound on the process's peak memory.

    Returns
    -------
    object
        It is true if the two are equal. Its attributes are ``equal``, ``values``, ``differing``,
        ``max_error``, ``max_at`` and ``mean_error``.

    Examples
    --------
    >>> found = resamp.compare(np.uint8([[1, 2, 3]]), np.uint8([[1, 2, 5]]), atol=1)
    >>> bool(found), found.differing, found.max_at
    (False, 1, (0, 2))
    """
    if not (atol >= 0 and rtol >= 0):
        raise ResampError("`atol` and `rtol` must be 0 or more")
    # Where only one has series, the choice is for that one.
    has = [_has_series(a), _has_series(b)]
    first, second = (
        _open_raster(
            x,
            series=series if own or not any(has) else None,
            layout=layout,
            auto_orient=auto_orient,
            trust_paths=trust_paths,
        )
        for x, own in zip((a, b), has, strict=True)
    )
    picture = None
    if diff is not None:
        inputs = [*_files_read_by(a, first), *_files_read_by(b, second)]
        picture = Destination(WriteOptions(os.fspath(diff), overwrite), inputs)
    with override(max_memory=max_memory):
        if world:
            second = comparing.reorient_like(first, second)
        second, errors = comparing.align_axes(first, second), None
        if picture and first.shape == second.shape:
            require_memory(16 * first.length("Y") * first.length("X"), "the picture of differences")
            errors = np.zeros((first.length("Y"), first.length("X")), np.float32)
        found = comparing.compare_values(first, second, atol, rtol, errors)
    if picture and errors is not None:
        picture.write(picture.fit(comparing.draw_errors(errors)))
    if found.values and (apart := comparing.measure_displacement(first, second)):
        warn(f"the headers put the two images up to {apart:.3g} voxels apart")
    return found


def identify(
    source: Data,
    result: Data,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool | None = None,
    trust_paths: bool = False,
    result_layout: str | None = None,
    threads: int | None = None,
) -> Identification:
    """Find the conventions and steps by which a resize of one image gives another.

    Parameters
    ----------
    source, result : path, Image or array
        The input, and what some other program made of it.
    series, layout, trust_paths : optional
        As in ``open``, for the source.
    auto_orient : bool, optional
        Whether the source's EXIF orientation was applied. By default both are tried.
    result_layout : str, optional
        The result's axes, such as ``"CYX"``.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.

    Returns
    -------
    list
        The matches, best first, each with the keys of ``resamp identify --json`` as attributes.
        The list also has ``misses`` and ``notes``.

    Examples
    --------
    >>> photo = resamp.open("examples/photo.png")
    >>> "opencv" in resamp.identify(photo, photo.resize("224x", like="opencv"))[0].like
    True
    """
    from resamp.identification.candidates import format_flags
    from resamp.identification.jpeg import read_saved_jpeg
    from resamp.identification.ranking import rank_conventions

    lazy = _open_raster(result, layout=result_layout, trust_paths=trust_paths)
    made = replace(lazy, data=load(lazy.data))
    is_saved = not (isinstance(result, Image) and history_of(result).calls)
    stored, jpeg = source_of(lazy.data), None
    if isinstance(stored, DecodedArray) and is_saved and not result_layout:
        jpeg = read_saved_jpeg(stored.file, made)

    def attempt(turns: bool) -> tuple[Raster, Identification]:
        reading: dict[str, Any] = {"series": series, "layout": layout}
        image = _open_raster(source, auto_orient=turns, trust_paths=trust_paths, **reading)
        image = replace(image, data=load(image.data))
        words = format_flags(reading | {"auto_orient": None if turns else False})
        return image, rank_conventions(image, made, parse_threads("threads", threads), words, jpeg)

    image, report = attempt(auto_orient is not False)
    if report or auto_orient is not None or not (is_source(source) and image.metadata.oriented):
        return report
    _, second = attempt(False)
    second.notes.append("Whatever made the result ignored the input's EXIF orientation.")
    return second or report


def _has_series(value: Data) -> bool:
    found = detect_format(name_of(value)) if is_path(value) else None
    if found:
        return found.has_series
    return is_path(value) and name_of(value).lower().endswith((".npz", ".pb"))


def _open_raster(value: Data, **reading: Any) -> Raster:
    """Open a file, an image or an array. A file may also be the .npz or .pb that ``run`` writes."""
    if is_tensor_file(value):
        return open_tensor_file(value, **reading)
    return as_raster(value, **reading)


def _files_read_by(given: Data, image: Raster) -> list[str]:
    """List the files that an argument reads, which the picture of differences must not replace."""
    named = [name_of(given)] if is_path(given) else []
    named += history_of(given).inputs if isinstance(given, Image) else []
    return list(filter(None, [*named, path_of(image.data), *paths_of(image.data)]))
