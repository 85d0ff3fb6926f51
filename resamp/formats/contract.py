"""The interface that every file format implements.

Each module that ``files.catalogue`` lists has a ``Format`` named FORMAT. A module may be imported
just to be asked whether it recognises a file, so it imports its codecs only when it needs them.
"""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from resamp.core.raster import Raster
from resamp.options.sides import AxisValues

# The values of `compression` that name a zlib level.
ZLIB_LEVELS = tuple("0123456789")


class ReadOptions(NamedTuple):
    """The options that a reader is given."""

    # The number or name of the image to open, in a file or folder that holds several.
    series: int | str | None = None
    # Whether to turn the pixels as the file's EXIF or TIFF orientation says.
    auto_orient: bool = True
    # Whether a header may name files outside its own folder.
    trust_paths: bool = False
    # Whether to leave out subfolders, as for a series that ``Format.group_into_series`` found.
    is_shallow: bool = False


class WriteOptions(NamedTuple):
    """The output's path, and the options that a writer is given."""

    path: str
    overwrite: bool = True
    threads: int | None = None
    # The resize mode with which the levels of a pyramid are made.
    mode: str = "linear"
    # Whether to keep GPS positions, serial numbers and patient fields.
    keep_private: bool = False
    # False for an output that goes down a pipe, and so can have no files beside it.
    has_side_files: bool = True
    # The remaining fields are None unless the writer lists them in ``Writer.options``.
    quality: int | None = None
    compression: str | None = None
    levels: int | str | None = None
    pyramid: str | None = None
    chunks: AxisValues[int] | None = None
    zarr_version: str | None = None
    resume: bool | None = None
    # A Dask scheduler's address, or a client of it.
    scheduler: Any = None


class FittedImage(NamedTuple):
    """An image converted to what a format can store, and a record of what the file will keep."""

    image: Raster
    # The metadata keys that the file will carry. Three more keys stand for the parts of the
    # geometry: "geometry" (the spacing), "origin" and "direction".
    kept: Collection[str]
    # Remarks for the writer's warning, such as that the dtype had to change.
    notes: Sequence[str] = ()
    # For a folder: how it is divided, as a dry run prints it.
    storage: Mapping[str, Any] = {}
    # For a folder: whatever its format's ``save_folder`` needs to write it.
    layout: Any = None
    # For a header that is stored apart from its voxels: the path of the voxels' file.
    data_file: str | None = None
    # The content of each side file that is to be written, by its path.
    side_files: Mapping[str, bytes] = {}


class Writer(NamedTuple):
    """The functions that write a format, and the options that they take."""

    # Converts an image to what the format can store, or raises. It reads no pixels.
    fit: Callable[[Raster, WriteOptions], FittedImage]
    # Writes the fitted image to an open file, which is renamed into place afterwards.
    save: Callable[[BinaryIO, Raster, WriteOptions], None] | None = None
    # The optional fields of ``WriteOptions`` that it takes. The others are refused.
    options: tuple[str, ...] = ()
    # The values that `compression` may have.
    compressions: tuple[str, ...] = ()
    # Called instead of ``save`` if ``fit`` names a data file, which is the second open file.
    save_pair: Callable[[BinaryIO, BinaryIO, Raster, WriteOptions], None] | None = None
    # For an output that is a folder: these check the target and write it, instead of ``save``.
    check_folder: Callable[[WriteOptions], None] | None = None
    save_folder: Callable[[FittedImage, WriteOptions], None] | None = None
    # Tells from its location whether an output with no known suffix belongs to this format.
    claims: Callable[[str], bool] | None = None


class Format(NamedTuple):
    """How one file format is recognised, opened and written."""

    name: str
    # Tells from the path and the first 512 bytes whether a file has this format. For a folder or a
    # URL the bytes are empty.
    recognises: Callable[[str, bytes], bool]
    # Reads the header, checks it against the file's size, and returns an image with lazy data. For
    # a pyramid it returns the full size, with the levels of ``core.levels`` attached.
    open: Callable[[str, ReadOptions], Raster]
    # None for a format that is only read.
    writer: Writer | None = None
    # Whether one file may hold several images, among which `series` chooses.
    has_series: bool = False
    # Lists the other files that hold the image at this path, whether they exist or not.
    data_files: Callable[[str], list[str]] | None = None
    # For a format whose images are made of a folder's loose files, as in DICOM. Given a folder and
    # all its files, it returns those of this format, and the files of each image in series order.
    group_into_series: Callable[[str, list[str]], tuple[list[str], list[list[str]]]] | None = None


def lazy_function(package: str, name: str) -> Callable[..., Any]:
    """Return a stand-in for a package's "module.function" that imports it when it is called."""
    module, _, function = f"{package}.{name}".rpartition(".")
    return lambda *arguments: getattr(importlib.import_module(module), function)(*arguments)
