"""Reading and writing files. Each format is a row of ``table`` and a module, imported on use."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.formats.common.atomic import atomic_file, check_target
from resamp.formats.common.base import Fitted, ReadOptions, WriteOptions, reading
from resamp.formats.common.layout import check_axes, guess_axes, with_layout
from resamp.formats.common.losses import loss_warning
from resamp.formats.common.table import (
    COMPRESSIONS,
    FORMATS,
    SLICES,
    ZARR,
    Format,
    detect,
    format_for,
    split_suffix,
)
from resamp.streaming.stream import load

__all__ = [
    "COMPRESSIONS",
    "Format",
    "check_output",
    "detect",
    "format_for",
    "open_image",
    "read",
    "split_suffix",
    "write",
]

Path = str | os.PathLike[str]


def read(
    path: Path,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
) -> Raster:
    """Load a picture or volume, with its axes, geometry and metadata.

    The format is recognised by content. ``series`` picks one of several images in a file, by
    number or name. ``layout`` names the axes ("ZYX") where the file does not, or does so wrongly.
    With ``auto_orient``, an EXIF orientation is applied.
    """
    image = open_image(path, series=series, layout=layout, auto_orient=auto_orient)
    data = load(image.data)
    return replace(image, data=np.require(data, requirements=["C", "W"]))


def open_image(
    path: Path,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
) -> Raster:
    """As ``read``, but the pixels stay in the file until they are asked for."""
    path = os.fspath(path)
    row = detect(path)
    if row is None:
        names = ", ".join(row.name for row in FORMATS if row.signatures)
        raise ResampError(f"{path} is cut short or in an unknown format; resamp reads {names}")
    if series not in (None, 0, "0") and not row.has_series and row is not SLICES:
        raise ResampError(f"--series does not apply: {path} is {row.name}, which holds one image")
    module = row.module
    with reading(path):
        image = module.open_image(path, ReadOptions(series, auto_orient))
    image = replace(image, metadata={**image.metadata, "format": row.name})
    return image if layout is None else with_layout(image, layout)


def write(
    path: Path,
    image: Raster | ArrayLike,
    *,
    quality: int | None = None,
    compression: str | int | None = None,
    overwrite: bool = True,
    threads: int | None = None,
    levels: int | str | None = None,
    **extra: Any,
) -> None:
    """Save an image, or a bare array, in the format that the path's suffix names.

    The file appears whole or not at all. A format that cannot hold the pixels is refused, and one
    ``ResampWarning`` names any metadata that it cannot carry. ``levels`` (a number, or "auto")
    writes a pyramid to OME-TIFF or OME-Zarr.
    """
    options = _options(path, quality, compression, overwrite, threads, levels, extra)
    row, fitted = _fit(_as_image(image), options)
    if row in (ZARR, SLICES):
        row.module.save_folder(options.path, fitted.image, options)
    else:
        with atomic_file(options.path) as file:
            row.module.save(file, fitted.image, options)
    if message := loss_warning(row.name, fitted):
        warn(message)


def check_output(
    path: Path,
    image: Raster,
    *,
    quality: int | None = None,
    compression: str | int | None = None,
    overwrite: bool = True,
    threads: int | None = None,
    levels: int | str | None = None,
    **extra: Any,
) -> Raster:
    """Refuse now what ``write`` would refuse. Returns the image as it would be stored."""
    options = _options(path, quality, compression, overwrite, threads, levels, extra)
    return _fit(_as_image(image), options)[1].image


def _options(
    path: Path,
    quality: int | None,
    compression: str | int | None,
    overwrite: bool,
    threads: int | None,
    levels: int | str | None,
    extra: dict[str, Any],
) -> WriteOptions:
    for name in extra.keys() - {"chunks", "mode", "resume", "zarr_version"}:
        raise TypeError(f"write() got an unexpected keyword argument {name!r}")
    name_of_compression = None if compression is None else str(compression).strip().lower()
    return WriteOptions(
        os.fspath(path), quality, name_of_compression, overwrite, threads, levels, extra
    )


def _as_data(values: Any) -> Array | LazyArray:
    if isinstance(values, LazyArray):
        return values
    if hasattr(values, "__dask_graph__"):  # It may not fit in memory, so it goes block by block.
        from resamp.streaming.dask_arrays import Computed

        return Computed(values)
    data = np.asarray(values)
    return data.astype(data.dtype.newbyteorder("="), copy=False)


def _as_image(image: Raster | ArrayLike) -> Raster:
    if isinstance(image, Raster):
        image = replace(image, data=_as_data(image.data))
    else:
        data = _as_data(image)
        image = Raster(data, guess_axes(data.shape), metadata={"axes_guessed": True})
    check_axes(image.axes, image.data.shape, f"axes={image.axes!r}")
    return image


def _fit(image: Raster, options: WriteOptions) -> tuple[Format, Fitted]:
    row = format_for(options.path)
    if row not in (ZARR, SLICES):
        check_target(options.path, options.overwrite)
        _check_options(row, options)
    if 0 in image.data.shape and row.name != "npy":
        raise ResampError(f"{row.name} cannot hold an array with no elements; write .npy")
    return row, row.module.fit(image, options)


def _check_options(row: Format, options: WriteOptions) -> None:
    if options.quality is not None:
        if not row.has_quality:
            raise ResampError(
                f"--quality does not apply to {row.name}, only to JPEG, WebP and TIFF"
            )
        if options.quality not in range(1, 101):
            raise ResampError(f"--quality must be from 1 to 100, not {options.quality}")
    if options.compression is not None and options.compression not in row.compressions:
        if not row.compressions:
            hint = "; use --quality" if row.has_quality else ""
            raise ResampError(f"--compression does not apply to {row.name}{hint}")
        choices = ", ".join(row.compressions)
        raise ResampError(f"{row.name} has no --compression {options.compression}; use {choices}")
    if options.levels not in (None, 1) and not row.has_levels:
        raise ResampError(f"{row.name} cannot hold a pyramid; write .ome.tif or .ome.zarr")
