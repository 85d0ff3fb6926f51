"""Finds the format of an input by its content, and of an output by its name."""

import functools
import importlib
import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from resamp.core import settings
from resamp.core.errors import ResampError
from resamp.core.levels import at_level, stored_levels
from resamp.core.raster import Raster
from resamp.formats.common.layout import with_layout
from resamp.formats.contract import Format, ReadOptions, Writer
from resamp.formats.fields.side_files import side_files_of
from resamp.formats.io import file_sets
from resamp.formats.io.folders import is_url
from resamp.formats.io.refusals import foreign_format, reading
from resamp.pipeline.palettes import as_colours

_FOLDER = os.path.dirname(os.path.dirname(__file__))
# For a folder that no other format recognises, or that is asked for by no suffix.
_ANY_FOLDER = "slices"
_HEAD_BYTES = 512
_DEFAULTS = ReadOptions()
# The keywords that say how an input is opened.
READING = ("series", "layout", "auto_orient", "level", "trust_paths")


@functools.cache
def _modules() -> list[str]:
    return [
        *(
            f"pictures.{name}"
            for name in [
                "avif",
                "bmp",
                "gif",
                "jpeg",
                "jpeg2000",
                "jxl",
                "pfm",
                "png",
                "pnm",
                "webp",
            ]
        ),
        *(f"medical.{name}" for name in ["analyze", "dicom", "metaimage", "mgh", "nifti", "nrrd"]),
        *(f"microscopy.{name}" for name in ["czi", "hdf5", "imaris", "lif", "mrc", "nd2"]),
        *("npy", "slices", "tiff", "zarr"),
    ]


def _declared(module: str) -> Format:
    return importlib.import_module(f"resamp.formats.{module}").FORMAT


def every_format(name: str = "") -> Iterator[Format]:
    """Imported one by one. Those that sound like the name's suffixes come first, to save time."""
    words = name.split(".")[1:]

    def likeness(module: str) -> int:
        return max((sum(map(str.__eq__, module, word)) for word in words), default=0)

    return map(_declared, sorted(_modules(), key=likeness, reverse=True))


def _name(path: str) -> str:
    return os.path.basename(path.rstrip("/" + os.sep))


def _by_suffix(path: str) -> Format | None:
    name = _name(path).lower()
    return next((each for each in every_format(name) if name.endswith(each.suffixes)), None)


def _known_suffix(path: str) -> str:
    """The longest suffix of any input that the name ends in; empty if there is none."""
    name = _name(path).lower()
    for each in every_format(name):
        if ends := [end for end in each.suffixes + each.input_suffixes if name.endswith(end)]:
            return max(ends, key=len)
    return ""


def is_named_like_image(path: str) -> bool:
    return bool(_known_suffix(path))


def split_suffix(path: str) -> tuple[str, str]:
    """The stem and suffix of a file's name; ".nii.gz" and its like are one suffix."""
    name, length = _name(path), len(_known_suffix(path))
    return (name[:-length], name[-length:]) if length else os.path.splitext(name)


def format_for(path: str) -> tuple[Format, Writer]:
    """The format that an output's name asks for."""
    found = _by_suffix(path)
    if found is None and "##" not in _name(path):
        claimed = (
            f for f in every_format() if f.writer and f.writer.claims and f.writer.claims(path)
        )
        found = next(claimed, None)
    is_folder = found and found.writer and found.writer.save_folder
    wants_folder = path.endswith(("/", os.sep)) or "##" in _name(path)
    if not is_folder and (wants_folder or (found is None and os.path.isdir(path))):
        found = _declared(_ANY_FOLDER)
    if found and found.writer:
        return found, found.writer
    suffix = split_suffix(path)[1]
    cause = f"the suffix {suffix} names no format" if suffix else "it has no suffix"
    cause = f"{found.name} is only read" if found else cause
    raise ResampError(f"cannot write {path}: {cause}; use one of {' '.join(suffixes_with(''))}")


def suffix_for(format: str) -> str:
    """The suffix that the keyword names, once it is known that it can be written."""
    suffix = "." + str(format).lstrip(".")
    if os.sep in suffix or "/" in suffix:
        raise ResampError(f"`format` takes a suffix, such as png or nii.gz, not {suffix[1:]!r}")
    format_for("output" + suffix)
    return suffix


def suffixes_with(option: str) -> list[str]:
    """The usual suffix of each format that is written, or that takes this option."""
    return [
        each.suffixes[0]
        for each in every_format()
        if each.writer and each.suffixes and option in ("", *each.writer.options)
    ]


def detect(path: str) -> Format | None:
    """None for an input in no known format."""
    name, head = _name(path).lower(), b""
    with reading(path):
        mode = stat.S_IFDIR if is_url(path) else os.stat(path).st_mode
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                if not (head := file.read(_HEAD_BYTES)):
                    raise ResampError(f"{path} is empty (0 bytes); get a fresh copy")
        elif not stat.S_ISDIR(mode):
            raise ResampError(f"{path} is not a regular file; save its content to a file first")
        named = (f for f in every_format(name) if name.endswith(f.suffixes + f.input_suffixes))
        for each in itertools.chain(named, every_format()):
            if each.recognises(path, head):
                return each
    return None if head else _declared(_ANY_FOLDER)


def files_of(path: str) -> list[str]:
    """The image's own path, and those of its data files and side files.

    One that cannot be read has no others.
    """
    paths = [path]
    with suppress(ResampError), reading(path):
        if os.path.isfile(path) and (found := detect(path)):
            if side_files := side_files_of(found.name):
                paths += side_files.existing(path)
            if found.data_files:
                paths += found.data_files(path)
    return paths


def _not_read(path: str) -> ResampError:
    if name := foreign_format(path):
        return ResampError(f"{path} is {name}, which is not read as an image")
    # Only so short a file can have lost the bytes by which it is recognised.
    what = "cut short or " * (os.path.getsize(path) < _HEAD_BYTES) + "in an unknown format"
    return ResampError(f"{path} is {what}: export it as TIFF, PNG or NIfTI")


def picked_level(image: Raster, level: int | str | None, path: str) -> Raster:
    levels, text = stored_levels(image), str(0 if level is None else level).strip()
    if text not in map(str, range(len(levels) + 1)):
        held = f"levels 0 to {len(levels)}" if levels else "no pyramid, only level 0"
        raise ResampError(f"there is no `level={level!r}`: {path} has {held}")
    return at_level(image, levels[int(text) - 1]) if int(text) else image


def open_image(
    path: str,
    options: ReadOptions = _DEFAULTS,
    layout: str | None = None,
    level: int | str | None = None,
) -> Raster:
    """The pixels stay in the file until they are asked for."""
    if not os.path.exists(path):
        file_sets.recover(path)
    if options.is_shallow:
        found: Format | None = next(each for each in every_format() if each.series_among)
    else:
        found = detect(path)
    if found is None:
        raise _not_read(path)
    if options.series not in (None, 0, "0") and not found.has_series and found.name != _ANY_FOLDER:
        raise ResampError(f"`series` does not apply: {path} is {found.name}, which holds one image")
    if settings.current().trust_paths:
        options = options._replace(trust_paths=True)
    with reading(path):
        image = found.open(path, options).with_metadata(format=found.name)
        if side_files := side_files_of(found.name):
            image = side_files.described(image, path)
        image = as_colours(picked_level(image, level, path))
    if (doubt := image.metadata.pop("needs_layout", None)) and layout is None:
        raise ResampError(doubt)
    if layout is None:
        return image
    if found.name == _ANY_FOLDER:
        image.metadata.pop("slices", None)
        if image.axes[-1] == "S" and len(layout.strip()) == len(image.axes) - 1:
            layout = layout.strip() + "S"
    return with_layout(image, layout)
