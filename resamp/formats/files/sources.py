"""Opens whatever a caller gives as an image: a path, a URL, bytes, a file, an array or an image."""

import io
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, TypeGuard

import numpy as np

from resamp.core import settings
from resamp.core.arrays import LazyArray
from resamp.core.errors import ResampError
from resamp.core.levels import attach_overviews
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.formats.common.layout import check_axes, guess_axes, with_layout
from resamp.formats.common.other_arrays import as_data
from resamp.formats.common.reductions import find_reduced_levels
from resamp.formats.common.series import SeveralSeries
from resamp.formats.contract import ReadOptions
from resamp.formats.files.catalogue import converter_for
from resamp.formats.files.registry import open_as, open_image, picture_format
from resamp.formats.io.folders import OutsideFolder, without_file_scheme
from resamp.formats.io.memory_files import MemoryFile
from resamp.pipeline import budget
from resamp.pipeline.disk import scratch_folder
from resamp.plans import views

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
# Axes that are known to be valid, and so skip the check of their letters.
_USUAL_AXES = ("YXS", "YX", "ZYX", "CYX")
# How many bytes of a stream are read into memory, without and with an explicit memory budget. A
# longer stream is copied to a temporary file.
_BUFFER_BYTES = 64 * budget.MIB
_BUFFER_BYTES_UNDER_BUDGET = 4 * budget.MIB
_STREAM_NAMES = {"<stdin>": "standard input", "<stdout>": "standard output"}


def is_path(value: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def name_of(value: Any, otherwise: str = "the given data") -> str:
    """Return what messages call a source: its path, a standard stream's name, or ``otherwise``."""
    if is_path(value):
        return without_file_scheme(os.fsdecode(value))
    return _STREAM_NAMES.get(str(getattr(value, "name", "")), otherwise)


def is_source(value: Any) -> bool:
    """Whether a value is something to open (a path, bytes or a file), and not an array."""
    is_file = hasattr(value, "read") and not hasattr(value, "shape")
    return is_file or is_path(value) or isinstance(value, bytes | bytearray | memoryview)


def open_source(
    source: Any, layout: str | None = None, level: int | str | None = None, **read_options: Any
) -> Raster:
    """Open a path, a URL, bytes, a binary file or another library's image.

    The further keywords are fields of ``ReadOptions``. A picture is decoded from memory if it is
    small enough. Any other bytes or stream are first copied to a temporary file.
    """
    options = ReadOptions(**read_options)
    if is_path(source):
        return open_image(name_of(source), options, layout, level)
    if converter_for(source):
        if options.series not in (None, 0, "0"):
            raise ResampError("`series` does not apply to an image in memory: drop it")
        return as_raster(source, layout=layout, level=level)
    if not is_source(source) or isinstance(source, io.TextIOBase):
        raise ResampError(
            f"cannot open a {type(source).__name__}: give a path, bytes, a binary file, or an "
            "image of xarray, nibabel or SimpleITK; or wrap an array in resamp.Image"
        )
    start, rest = _read_start(source)
    file = MemoryFile(name_of(source), start)
    if rest is None and (entry := picture_format(file)):
        return open_as(entry, file, options, layout, level)
    copy = _TemporaryCopy(start, rest)
    try:
        # The copy is alone in its folder, so an untrusted header can name no other file.
        with settings.override(trust_paths=False):
            image = open_image(copy.path, options._replace(trust_paths=False), layout, level)
    except OutsideFolder:
        raise ResampError(
            f"{name_of(source)} is a header that names another file: give its path instead"
        ) from None
    except ResampError as error:
        message = str(error).replace(copy.path, name_of(source))
        if isinstance(error, SeveralSeries):
            error.args = (message,)
            raise
        raise ResampError(message) from error
    if not isinstance(image.data, LazyArray):
        return image
    read_options |= {"layout": layout, "level": level}
    full = _TemporaryCopyArray(image.data, copy, read_options)
    # Not `full.open_level`: that reference cycle would delay the removal of the copy.
    levels = (
        level._replace(
            open=partial(
                _TemporaryCopyArray(image.data, copy, read_options).open_level, level_number
            )
        )
        for level_number, level in enumerate(find_reduced_levels(image.data))
    )
    return attach_overviews(replace(image, data=full), levels)


def _read_start(source: Any) -> tuple[bytes, IO[bytes] | None]:
    """Read as much as may be held in memory. Return it, and the stream if that may have more."""
    if not hasattr(source, "read"):
        return bytes(source), None
    with suppress(AttributeError, OSError):  # A pipe is read from where it is.
        source.seek(0)
    parts, room = [], _BUFFER_BYTES if budget.user_limit() is None else _BUFFER_BYTES_UNDER_BUDGET
    while room > 0 and (part := source.read(min(room, budget.MIB))):
        parts.append(part)
        room -= len(part)
    return b"".join(parts), None if room > 0 else source


def as_raster(value: Any, **read_options: Any) -> Raster:
    """Turn any source, array or image into a raster whose data the tiler can read.

    Its axes are checked against its shape, or guessed for a bare array. Of the keywords, ``series``
    applies only to a file.
    """
    if hasattr(value, "__raster__"):
        value = value.__raster__()
    if isinstance(value, Raster):
        image = Raster(as_data(value.data), value.axes, value.geometry, value.metadata)
    elif is_source(value):
        return open_source(value, **read_options)
    elif converter := converter_for(value):
        image = converter(value)
    else:
        data = as_data(value)
        image = Raster(data, guess_axes(data.shape), metadata={"axes_guessed": True})
    _check_given_axes(image.axes, image.shape)
    if read_options.get("level") not in (None, 0, "0"):
        raise ResampError("`level` does not apply to an array or an open image: give the file")
    return with_layout(image, read_options["layout"]) if read_options.get("layout") else image


def _check_given_axes(axes: str, shape: tuple[int, ...]) -> None:
    if len(axes) != len(shape) or axes not in _USUAL_AXES:
        check_axes(axes, shape, f"axes={axes!r}")


@contextmanager
def explain_secondary_input(source: Any) -> Iterator[None]:
    """Add advice to an error from opening a secondary input, such as a reference or a field.

    `series` and `layout` apply only to a job's main input. So an error that suggests one of them
    also says to convert the file that way first.
    """
    try:
        yield
    except ResampError as error:
        if is_path(source) and re.search("`(series|layout)", str(error)):
            raise ResampError(
                f"{error}; here that applies only to the input, so convert {name_of(source)} "
                "that way first"
            ) from error
        raise


def snapshot_raster(value: Any) -> Raster:
    """As ``as_raster``, but copy a writeable array, for a lazy result that reads it later.

    The result must not change when the caller reuses the array. One that is read-only or mapped
    from a file is not copied: it may not fit in memory twice.
    """
    image = as_raster(value)
    data = image.data
    owner: Any = data
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    if isinstance(data, np.ndarray) and data.flags.writeable and not isinstance(owner, np.memmap):
        image.data = data.copy("K")
    return image


class _TemporaryCopy:
    """A stream's content in a private temporary folder, which is removed with this object.

    Readers need a path, since they reopen their file for each region.
    """

    def __init__(self, start: bytes, rest: IO[bytes] | None) -> None:
        import shutil
        import tempfile

        folder, owner_pid = tempfile.mkdtemp(prefix="resamp-", dir=scratch_folder()), os.getpid()
        # A forked child must not remove what its parent still reads.
        weakref.finalize(
            self, lambda: shutil.rmtree(folder, True) if os.getpid() == owner_pid else 0
        )
        self.path = os.path.join(os.path.abspath(folder), "data")
        with open(self.path, "wb") as file:
            file.write(start)
            if rest is not None:
                shutil.copyfileobj(rest, file)


class _TemporaryCopyArray(PlannedArray):
    """An array that is read from a temporary copy, and keeps the copy alive while it is needed.

    It pickles as the file's bytes. ``level_number`` is its place among the file's reduced versions,
    or None for the full size.
    """

    def __init__(
        self,
        data: views.Data,
        copy: _TemporaryCopy,
        read_options: dict[str, Any],
        level_number: int | None = None,
    ) -> None:
        super().__init__(data, views.ReshapePlan(data, data.shape))
        self.copy, self.read_options, self.level_number = copy, read_options, level_number

    def open_level(self, level_number: int) -> LazyArray:
        return _TemporaryCopyArray(
            find_reduced_levels(self.source)[level_number].open(),
            self.copy,
            self.read_options,
            level_number,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        with open(self.copy.path, "rb") as file:
            return _reopen, (file.read(), self.read_options, self.level_number)


def _reopen(
    content: bytes, read_options: dict[str, Any], level_number: int | None = None
) -> views.Data:
    """Rebuild a pickled ``_TemporaryCopyArray`` from its file's bytes."""
    data = open_source(content, **read_options).data
    return data if level_number is None else find_reduced_levels(data)[level_number].open()
