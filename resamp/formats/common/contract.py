"""What a format declares. Each module or package in ``formats`` has a ``Format`` named FORMAT.

It may be imported just to be asked about a file, so it imports its codecs only on use.
"""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from resamp.core.raster import Raster

ZLIB_LEVELS = tuple("0123456789")


class ReadOptions(NamedTuple):
    series: int | str | None = None
    auto_orient: bool = True


class WriteOptions(NamedTuple):
    path: str
    overwrite: bool = True
    threads: int | None = None
    # How the levels of a pyramid are made.
    mode: str = "linear"
    # A writer gets only those of these that it declares.
    quality: int | None = None
    compression: str | None = None
    levels: int | str | None = None
    pyramid: str | None = None
    chunks: Any = None
    zarr_version: str | None = None
    resume: bool | None = None
    scheduler: str | None = None


class Fitted(NamedTuple):
    """An image as a format will store it."""

    image: Raster
    # The metadata keys that the file will carry, and of the geometry "geometry" (the spacing),
    # "origin" and "direction".
    kept: Collection[str]
    # Anything else that the user should know.
    notes: Sequence[str] = ()
    # For a folder: how it is cut, as a dry run prints it, and as ``save_folder`` needs it.
    storage: Mapping[str, Any] = {}
    layout: Any = None


class Writer(NamedTuple):
    # Refuses what the format cannot hold, and arranges the rest. It touches no pixels.
    fit: Callable[[Raster, WriteOptions], Fitted]
    # Writes the fitted image to an open file, which is renamed into place afterwards.
    save: Callable[[BinaryIO, Raster, WriteOptions], None] | None = None
    options: tuple[str, ...] = ()
    compressions: tuple[str, ...] = ()
    # In place of ``save``, for an output that is a folder.
    check_folder: Callable[[WriteOptions], None] | None = None
    save_folder: Callable[[Fitted, WriteOptions], None] | None = None
    # Whether an output whose name has no format's suffix is this one's, by where it lies.
    claims: Callable[[str], bool] | None = None


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    # Given the path and the file's first 512 bytes; a folder or a URL has none.
    recognises: Callable[[str, bytes], bool]
    # Reads the header, checks it against the file's size, and gives lazy data. A file with
    # reduced versions gives the full size through ``core.levels.offering``.
    open: Callable[[str, ReadOptions], Raster]
    writer: Writer | None = None
    has_series: bool = False
    # Suffixes that only inputs have. A format is asked first about a name that it knows.
    input_suffixes: tuple[str, ...] = ()
    # If it also recognises folders that hold a tree of images: whether this one is a single image.
    is_one_image: Callable[[str], bool] | None = None


def on_use(package: str, name: str) -> Callable[..., Any]:
    """The function "module.function" of a format's package, imported when it is called."""
    module, _, function = f"{package}.{name}".rpartition(".")
    return lambda *arguments: getattr(importlib.import_module(module), function)(*arguments)
