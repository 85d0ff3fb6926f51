"""Finds the images under a folder, for a recursive batch."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.formats.files.registry import (
    detect_format,
    files_of,
    find_format_entry,
    has_image_suffix,
    iter_formats,
    split_suffix,
)
from resamp.formats.io.folders import UNFINISHED_SUFFIX, is_url
from resamp.formats.io.refusals import translate_read_errors


class BatchEntry(NamedTuple):
    """One image of a batch."""

    path: str
    # The output's name is made of these. ``folder`` is relative to the batch's output folder.
    stem: str
    suffix: str
    folder: str = ""
    # The keywords that open the image.
    read_options: Mapping[str, Any] = {}
    # Whether the batch has other series of the same file or folder.
    is_one_of_several: bool = False

    @property
    def name(self) -> str:
        """What reports call the image: its path, and its series if that is one of several."""
        series = f" (series {self.read_options['series']})" if self.is_one_of_several else ""
        return self.path + series


class FoundImages(NamedTuple):
    """The images that a search has found, and the files that it has passed over."""

    images: list[BatchEntry]
    # The files that are neither an image nor a part of one.
    passed_over: list[str]


def entry_for(path: str, folder: str = "") -> BatchEntry:
    """Make the entry for a file or a folder that is one image.

    A file that is recognised only by its content keeps its whole name as the stem, and gets its
    format's usual suffix.
    """
    name = os.path.basename(path.rstrip("/") if is_url(path) else os.path.abspath(path))
    stem, suffix = split_suffix(name)
    if os.path.isdir(path) and not suffix.lower().endswith(".zarr"):
        return BatchEntry(path, name, os.sep, folder)  # Its output is a folder of slices.
    if not has_image_suffix(name):
        with suppress(ResampError):
            if (found := find_format_entry(path)) and found.suffixes:
                return BatchEntry(path, name, found.suffixes[0], folder)
    return BatchEntry(path, stem, suffix, folder)


def is_searchable_folder(path: str) -> bool:
    """Whether a path is a folder to search, and not itself one image, as a Zarr store is."""
    with translate_read_errors(path):
        return os.path.isdir(path) and not any(
            each.recognises(path, b"") for each in iter_formats() if not each.group_into_series
        )


def find_images_under(
    root: str, excluded_folder: str, out_prefix: str, splits_series: bool
) -> FoundImages:
    """Find all images under a folder, in order of their names.

    Hidden names and ``excluded_folder`` are skipped. The outputs' folders mirror the tree, below
    ``out_prefix``. Without ``splits_series``, a folder with several series is one entry, for a
    caller who picks one of them.
    """
    tree = FoundImages([], [])

    def walk(
        folder: str, out_folder: str, parent_out_folder: str, ancestors: tuple[str, ...]
    ) -> None:
        with translate_read_errors(folder), os.scandir(folder) as listing:
            entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
        files = [entry.path for entry in entries if not entry.is_dir()]
        for each in iter_formats():
            if each.group_into_series:
                series_files, series = each.group_into_series(folder, files)
                if len(series) > 1 and not splits_series:
                    series = [series_files]
                fills_folder = len(series_files) == len(entries)
                tree.images.extend(
                    _series_entries(folder, series, fills_folder, out_folder, parent_out_folder)
                )
                files = sorted(set(files).difference(series_files))
        _add_files(tree, files, out_folder)
        for entry in filter(os.DirEntry.is_dir, entries):
            real = os.path.realpath(entry)
            if real in ancestors or real.endswith(UNFINISHED_SUFFIX):  # A link may lead back up.
                continue
            if is_searchable_folder(entry.path):
                walk(
                    entry.path, os.path.join(out_folder, entry.name), out_folder, (*ancestors, real)
                )
            else:
                tree.images.append(entry_for(entry.path, out_folder))

    walk(root, out_prefix, "", (os.path.realpath(excluded_folder), os.path.realpath(root)))
    if not tree.images:
        raise ResampError(f"there are no images under {root}: name another folder")
    return tree


def _series_entries(
    folder: str,
    series: list[list[str]],
    fills_folder: bool,
    out_folder: str,
    parent_out_folder: str,
) -> Iterator[BatchEntry]:
    """Yield an entry for each series among a folder's loose files.

    A series is named after its folder, unless it is a single file among other things: then it is
    named after that file. ``fills_folder`` says that the folder holds nothing but these series.
    """
    series_per_file = Counter(path for files in series for path in files)
    folder_entry = entry_for(folder)
    for number, files in enumerate(series):
        if len(files) == series_per_file[files[0]] == 1 and (len(series) > 1 or not fills_folder):
            yield entry_for(files[0], out_folder)
        elif len(series) > 1:
            read_options = {"is_shallow": True, "series": number}
            yield folder_entry._replace(
                folder=parent_out_folder, read_options=read_options, is_one_of_several=True
            )
        else:
            yield folder_entry._replace(folder=parent_out_folder, read_options={"is_shallow": True})


def _add_files(tree: FoundImages, files: list[str], out_folder: str) -> None:
    """Add each file to the tree, as an image or as passed over.

    A file counts as an image by its suffix or, unless it is a part of another image, by its
    content.
    """
    names = {path.lower() for path in files}
    named = list(filter(has_image_suffix, files))
    others = set(files).difference(named)
    if others:
        parts = {os.path.realpath(part) for path in named for part in files_of(path)[1:]}
        others = {path for path in others if os.path.realpath(path) not in parts}
    found = [path for path in named if not _has_header(path.lower(), names)]
    for path in sorted(others):
        (found if _is_image(path) else tree.passed_over).append(path)
    tree.images.extend(entry_for(path, out_folder) for path in sorted(found))


def _is_image(path: str) -> bool:
    with suppress(ResampError):
        return detect_format(path) is not None
    return False


def _has_header(name: str, names: set[str]) -> bool:
    """Whether this is an .img file whose .hdr is also there. Either half opens the same image."""
    stem = re.fullmatch(r"(.*)\.img(\.\w+)?", name)
    return stem is not None and any(f"{stem[1]}.hdr{end}" in names for end in ("", stem[2]))
