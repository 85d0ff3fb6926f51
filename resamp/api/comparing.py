"""``compare`` and ``identify``: two images, and how the one relates to the other."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.api import differences as comparing
from resamp.api.differences import Comparison
from resamp.api.image import Data, FilePath, Image, history_of
from resamp.api.tensor_files import holds_tensors, stored_tensor
from resamp.core.errors import ResampError, warn
from resamp.core.plan import path_of, paths_of, source_of
from resamp.core.raster import Raster
from resamp.core.settings import using
from resamp.formats.contract import WriteOptions
from resamp.formats.files.destination import Destination
from resamp.formats.files.registry import detect
from resamp.formats.files.sources import as_raster, is_path, is_source, name_of
from resamp.formats.io.decoded import Decoded
from resamp.options.values import parse_threads
from resamp.pipeline.budget import require_memory
from resamp.pipeline.stream import load

if TYPE_CHECKING:
    from resamp.identification.report import Report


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
    """Tell, block by block, whether two files, images or arrays hold the same real values.

    Values differ where |a − b| > atol + rtol × |b|; NaN equals NaN. ``diff`` is a file that gets a
    picture of the largest error at each y and x. With ``world``, b's axes are first permuted and
    mirrored so that its voxels lie where a's do.
    """
    if not (atol >= 0 and rtol >= 0):
        raise ResampError("`atol` and `rtol` must be 0 or more")
    # Where only one has series, the choice is for that one.
    has = [_has_series(a), _has_series(b)]
    first, second = (
        _raster(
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
        inputs = [*_files(a, first), *_files(b, second)]
        picture = Destination(WriteOptions(os.fspath(diff), overwrite), inputs)
    with using(max_memory=max_memory):
        if world:
            second = comparing.reorient_like(first, second)
        second, errors = comparing.aligned(first, second), None
        if picture and first.shape == second.shape:
            require_memory(16 * first.length("Y") * first.length("X"), "the picture of differences")
            errors = np.zeros((first.length("Y"), first.length("X")), np.float32)
        found = comparing.difference(first, second, atol, rtol, errors)
    if picture and errors is not None:
        picture.write(picture.fit(comparing.picture_of(errors)))
    if found.values and (apart := comparing.displacement(first, second)):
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
) -> Report:
    """The conventions by which a resize of ``source`` gives ``result``, best first.

    The list is empty if none does. It also has ``misses`` and ``notes``, and each match has the
    keys of ``resamp identify --json`` as attributes. Unless ``auto_orient`` says, a file's EXIF
    orientation is tried both ways.
    """
    from resamp.identification.candidates import flags
    from resamp.identification.jpeg import saved_jpeg
    from resamp.identification.ranking import ranked_matches

    lazy = _raster(result, layout=result_layout, trust_paths=trust_paths)
    made = replace(lazy, data=load(lazy.data))
    is_saved = not (isinstance(result, Image) and history_of(result).calls)
    stored, jpeg = source_of(lazy.data), None
    if isinstance(stored, Decoded) and is_saved and not result_layout:
        jpeg = saved_jpeg(stored.file, made)

    def attempt(turns: bool) -> tuple[Raster, Report]:
        reading: dict[str, Any] = {"series": series, "layout": layout}
        image = _raster(source, auto_orient=turns, trust_paths=trust_paths, **reading)
        image = replace(image, data=load(image.data))
        words = flags(reading | {"auto_orient": None if turns else False})
        return image, ranked_matches(image, made, parse_threads("threads", threads), words, jpeg)

    image, report = attempt(auto_orient is not False)
    if report or auto_orient is not None or not (is_source(source) and image.metadata.oriented):
        return report
    _, second = attempt(False)
    second.notes.append("Whatever made the result ignored the input's EXIF orientation.")
    return second or report


def _has_series(value: Data) -> bool:
    found = detect(name_of(value)) if is_path(value) else None
    if found:
        return found.has_series
    return is_path(value) and name_of(value).lower().endswith((".npz", ".pb"))


def _raster(value: Data, **reading: Any) -> Raster:
    if holds_tensors(value):
        return stored_tensor(value, **reading)
    return as_raster(value, **reading)


def _files(given: Data, image: Raster) -> list[str]:
    named = [name_of(given)] if is_path(given) else []
    named += history_of(given).inputs if isinstance(given, Image) else []
    return list(filter(None, [*named, path_of(image.data), *paths_of(image.data)]))
