"""Finds the format of an input by its content, and of an output by its name."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from resamp.core import settings
from resamp.core.errors import ResampError
from resamp.core.levels import open_overview, stored_levels
from resamp.core.raster import Raster
from resamp.formats.common.layout import with_layout
from resamp.formats.contract import Format, ReadOptions, Writer
from resamp.formats.fields.side_files import side_files_of
from resamp.formats.files.catalogue import CATALOGUE, DICOM, SLICES, FormatEntry, match_suffix
from resamp.formats.io import file_sets
from resamp.formats.io.folders import is_url
from resamp.formats.io.memory_files import MemoryFile
from resamp.formats.io.refusals import identify_foreign_format, translate_read_errors
from resamp.pipeline.palettes import as_colours

# How many of a file's first bytes a format is given to recognise it by.
_HEAD_BYTES = 512
_DEFAULT_OPTIONS = ReadOptions()


def iter_formats() -> Iterator[Format]:
    """Yield every format, importing each only when it is reached."""
    return (entry.load() for entry in CATALOGUE)


def _base_name(path: str) -> str:
    """Return the last part of a path, ignoring a trailing slash."""
    return os.path.basename(path.rstrip("/" + os.sep))


def has_image_suffix(path: str) -> bool:
    return bool(match_suffix(_base_name(path))[0])


def split_suffix(path: str) -> tuple[str, str]:
    """Split a file's name into its stem and suffix. ".nii.gz" and its like are one suffix."""
    length = len(match_suffix(name := _base_name(path))[0])
    return (name[:-length], name[-length:]) if length else os.path.splitext(name)


def format_for(path: str) -> tuple[Format, Writer]:
    """Return the format and the writer that an output's path asks for.

    The suffix decides. Without a known one, a format may claim the path by where it lies, as Zarr
    does IMAGE/labels/NAME. A trailing slash, a "##" pattern or an existing folder means slices.
    """
    suffix, entries = match_suffix(name := _base_name(path))
    found = next((each.load() for each in entries if suffix in each.suffixes), None)
    if found is None and "##" not in name:
        claimed = (
            f for f in iter_formats() if f.writer and f.writer.claims and f.writer.claims(path)
        )
        found = next(claimed, None)
    writes_folder = found and found.writer and found.writer.save_folder
    wants_folder = path.endswith(("/", os.sep)) or "##" in name
    if not writes_folder and (wants_folder or (found is None and os.path.isdir(path))):
        found = SLICES.load()
    if found and found.writer:
        return found, found.writer
    suffix = split_suffix(path)[1]
    cause = f"the suffix {suffix} names no format" if suffix else "it has no suffix"
    cause = f"{found.name} is only read" if found else cause
    raise ResampError(f"cannot write {path}: {cause}; use one of {' '.join(writable_suffixes(''))}")


def suffix_for(format: str) -> str:
    """Turn the ``format`` keyword into a suffix, or raise an error if it cannot be written."""
    suffix = "." + str(format).lstrip(".")
    if os.sep in suffix or "/" in suffix:
        raise ResampError(f"`format` takes a suffix, such as png or nii.gz, not {suffix[1:]!r}")
    format_for("output" + suffix)
    return suffix


def writable_suffixes(option: str) -> list[str]:
    """List the usual suffix of each format whose writer takes this option; for "", of all."""
    writers = ((each.load().writer, each.suffixes[0]) for each in CATALOGUE if each.suffixes)
    return sorted(
        suffix for writer, suffix in writers if writer and option in ("", *writer.options)
    )


def picture_format(file: MemoryFile) -> FormatEntry | None:
    """Return the catalogue's row for a picture in memory, or None for any other content."""
    head = file.content[:_HEAD_BYTES]
    pictures = (entry for entry in CATALOGUE if entry.is_picture)
    return next((each for each in pictures if each.load().recognises(file, head)), None)


def find_format_entry(path: str) -> FormatEntry | None:
    """Find an input's row in the catalogue by its content. Return None for an unknown file.

    A folder or a URL that no format recognises is taken for a folder of slices.
    """
    head = b""
    with translate_read_errors(path):
        mode = stat.S_IFDIR if is_url(path) else os.stat(path).st_mode
        if stat.S_ISREG(mode):
            with open(path, "rb", buffering=0) as file:
                if not (head := file.read(_HEAD_BYTES)):
                    raise ResampError(f"{path} is empty (0 bytes); get a fresh copy")
        elif not stat.S_ISDIR(mode):
            raise ResampError(f"{path} is not a regular file; save its content to a file first")
        for entry in (*match_suffix(_base_name(path))[1], *CATALOGUE):
            if entry.load().recognises(path, head):
                return entry
    return None if head else SLICES


def detect_format(path: str) -> Format | None:
    """Detect an input's format by its content. Return None if it is unknown."""
    entry = find_format_entry(path)
    return entry.load() if entry else None


def files_of(path: str) -> list[str]:
    """List all of an image's files: its own path first, then its side files and data files.

    For a file that cannot be read, the list has only its own path.
    """
    paths = [path]
    with suppress(ResampError), translate_read_errors(path):
        if os.path.isfile(path) and (found := detect_format(path)):
            if side_files := side_files_of(found.name):
                paths += side_files.find_existing(path)
            if found.data_files:
                paths += found.data_files(path)
    return paths


def _unknown_format_error(path: str) -> ResampError:
    """Make the error for a file that no format recognises."""
    if name := identify_foreign_format(path):
        return ResampError(f"{path} is {name}, which is not read as an image")
    # Only so short a file can have lost the bytes by which it is recognised.
    is_short = os.path.getsize(path) < _HEAD_BYTES
    what = "cut short or in an unknown format" if is_short else "in an unknown format"
    return ResampError(f"{path} is {what}: export it as TIFF, PNG or NIfTI")


def select_level(image: Raster, level: int | str | None, path: str) -> Raster:
    """Return the image at this level of its stored pyramid. None and 0 mean the full size."""
    if level is None:
        return image
    levels, text = stored_levels(image), str(level).strip()
    if text not in map(str, range(len(levels) + 1)):
        available = f"levels 0 to {len(levels)}" if levels else "no pyramid, only level 0"
        raise ResampError(f"there is no `level={level!r}`: {path} has {available}")
    return open_overview(image, levels[int(text) - 1]) if int(text) else image


def open_image(
    path: str,
    options: ReadOptions = _DEFAULT_OPTIONS,
    layout: str | None = None,
    level: int | str | None = None,
) -> Raster:
    """Detect a path's format and open it. The pixels stay in the file until they are needed."""
    if not os.path.exists(path):
        file_sets.recover(path)
    if not (entry := DICOM if options.is_shallow else find_format_entry(path)):
        raise _unknown_format_error(path)
    return open_as(entry, path, options, layout, level)


def open_as(
    entry: FormatEntry, path: str, options: ReadOptions, layout: str | None, level: int | str | None
) -> Raster:
    """Open a path in a known format, and apply its side files, ``level`` and ``layout``."""
    found = entry.load()
    if options.series not in (None, 0, "0") and not found.has_series and entry is not SLICES:
        raise ResampError(f"`series` does not apply: {path} is {found.name}, which holds one image")
    if settings.current().trust_paths:
        options = options._replace(trust_paths=True)
    with translate_read_errors(path):
        image = found.open(path, options)
        image.metadata["format"] = found.name
        if not isinstance(path, MemoryFile) and (side_files := side_files_of(found.name)):
            image = side_files.attach_metadata(image, path)
        image = as_colours(select_level(image, level, path))
    if (layout_problem := image.metadata.pop("needs_layout", None)) and layout is None:
        raise ResampError(layout_problem)
    if layout is None:
        return image
    if entry is SLICES:
        image.metadata.pop("slices", None)
        if image.axes[-1] == "S" and len(layout.strip()) == len(image.axes) - 1:
            layout = layout.strip() + "S"
    return with_layout(image, layout)
