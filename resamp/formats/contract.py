"""What a format declares. Each module in ``files.catalogue`` has a ``Format`` named FORMAT.

It may be imported just to be asked about a file, so it imports its codecs only on use.
"""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from resamp.core.raster import Raster
from resamp.options.sides import Sides

ZLIB_LEVELS = tuple("0123456789")


class ReadOptions(NamedTuple):
    series: int | str | None = None
    auto_orient: bool = True
    # Whether a header may name files outside its own folder.
    trust_paths: bool = False
    # For a series that ``Format.series_among`` found: only the folder's own files are read.
    is_shallow: bool = False


class WriteOptions(NamedTuple):
    path: str
    overwrite: bool = True
    threads: int | None = None
    # How the levels of a pyramid are made.
    mode: str = "linear"
    keep_private: bool = False
    # False for an output that goes down a pipe, and so can have no files beside it.
    has_side_files: bool = True
    # A writer gets only those of these that it declares.
    quality: int | None = None
    compression: str | None = None
    levels: int | str | None = None
    pyramid: str | None = None
    chunks: Sides[int] | None = None
    zarr_version: str | None = None
    resume: bool | None = None
    scheduler: Any = None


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
    # For a header that is stored apart from its voxels: the path of those.
    data_file: str | None = None
    # The content of each side file that is to be written, by its path.
    side_files: Mapping[str, bytes] = {}


class Writer(NamedTuple):
    # Refuses what the format cannot hold, and arranges the rest. It touches no pixels.
    fit: Callable[[Raster, WriteOptions], Fitted]
    # Writes the fitted image to an open file, which is renamed into place afterwards.
    save: Callable[[BinaryIO, Raster, WriteOptions], None] | None = None
    options: tuple[str, ...] = ()
    compressions: tuple[str, ...] = ()
    # In place of ``save``, where ``fit`` names a data file. That is the second of the open files.
    save_pair: Callable[[BinaryIO, BinaryIO, Raster, WriteOptions], None] | None = None
    # In place of ``save``, for an output that is a folder.
    check_folder: Callable[[WriteOptions], None] | None = None
    save_folder: Callable[[Fitted, WriteOptions], None] | None = None
    # Whether an output whose name has no format's suffix is this one's, by where it lies.
    claims: Callable[[str], bool] | None = None


class Format(NamedTuple):
    name: str
    # Given the path and the file's first 512 bytes; a folder or a URL has none.
    recognises: Callable[[str, bytes], bool]
    # Reads the header, checks it against the file's size, and gives lazy data. A file with
    # reduced versions gives the full size through ``core.levels.offering``.
    open: Callable[[str, ReadOptions], Raster]
    writer: Writer | None = None
    has_series: bool = False
    # The other files that hold the image that is opened by this path, whether they exist or not.
    data_files: Callable[[str], list[str]] | None = None
    # For a format whose images are made of a folder's loose files: given all of a folder's files,
    # those that are this format's, and the files of each image in the order of their series.
    series_among: Callable[[str, list[str]], tuple[list[str], list[list[str]]]] | None = None


def on_use(package: str, name: str) -> Callable[..., Any]:
    """The function "module.function" of a format's package, imported when it is called."""
    module, _, function = f"{package}.{name}".rpartition(".")
    return lambda *arguments: getattr(importlib.import_module(module), function)(*arguments)
