"""Finds the inputs of a batch: named, listed in a file, under a folder, or a file's series."""

import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

from resamp.core.errors import ResampError, suppress_warnings
from resamp.core.text import decode_text_file
from resamp.formats.common.series import SeveralSeries
from resamp.formats.fields.private_fields import redact_patient
from resamp.formats.files import trees
from resamp.formats.files.sources import is_path, name_of, open_source
from resamp.formats.io.refusals import translate_read_errors as refusing_damage
from resamp.options.values import ALL

FileList = str | os.PathLike[str] | IO[bytes] | IO[str]
_MAX_LIST_BYTES = 256 << 20


def read_file_list(source: FileList) -> list[str]:
    """Read the paths in a text file, one on each line. Empty lines and comments are skipped."""
    name = name_of(source, "the given list")
    with refusing_damage(name):
        if isinstance(source, str | os.PathLike):
            with open(name, "rb") as file:
                content: bytes | str = file.read(_MAX_LIST_BYTES + 1)
        else:
            content = source.read(_MAX_LIST_BYTES + 1)
    text = content if isinstance(content, str) else decode_text_file(content)
    if len(content) > _MAX_LIST_BYTES or "\0" in text:
        raise ResampError(
            f"{name} is no list of files: `files_from` takes up to 256 MB of text, with a path on "
            "each line"
        )
    if paths := list(filter(None, map(_parse_path_line, text.split("\n")))):
        return paths
    raise ResampError(f"{name} lists no files: write a path on each line")


def _parse_path_line(line: str) -> str:
    """Return the path on one line of a list, or "" for a blank line or a comment.

    Quotes are removed, since spreadsheets and Windows' "Copy as path" put them around a path. A
    line that names an existing file is taken as it is.
    """
    if os.path.lexists(line):
        return line
    path = line.strip().strip('"')
    return "" if path.startswith("#") and not os.path.lexists(path) else path


def find_inputs(
    sources: Sequence[Any], out_dir: str, recursive: bool, read_options: Mapping[str, Any]
) -> trees.FoundImages:
    """Make an entry for each image of a batch, with all the keywords that open it."""
    if not all(map(is_path, sources)):
        raise ResampError("`out_dir` names each output after its input: give files, not a stream")
    names, series = list(map(name_of, sources)), read_options.get("series")
    found, are_several = trees.FoundImages([], []), len(set(names)) > 1
    for name in names:
        if not (recursive and trees.is_searchable_folder(name)):
            found.images.append(trees.entry_for(name))
            continue
        # Several trees, such as one for each class of a data set, must not merge.
        out_prefix = os.path.basename(os.path.abspath(name)) if are_several else ""
        tree = trees.find_images_under(
            name, out_dir, out_prefix, splits_series=series in (None, ALL)
        )
        found.images.extend(tree.images)
        found.passed_over.extend(tree.passed_over)
    shared = {key: value for key, value in read_options.items() if (key, value) != ("series", ALL)}
    entries = [
        each._replace(read_options=shared | dict(each.read_options)) for each in found.images
    ]
    if series == ALL:
        entries = [one for each in entries for one in _split_series(each)]
    return found._replace(images=entries)


def _split_series(entry: trees.BatchEntry) -> list[trees.BatchEntry]:
    """Make an entry for each series of an input.

    An input that cannot be opened stays one entry, so that it fails when its turn comes.
    """
    try:
        with suppress_warnings():
            open_source(entry.path, **entry.read_options)
    except SeveralSeries as several:
        options_by_series = ({**entry.read_options, "series": key} for key in several.keys)
        return [
            entry._replace(read_options=each, is_one_of_several=True) for each in options_by_series
        ]
    except ResampError:
        pass
    return [entry]


def read_description(entry: trees.BatchEntry) -> str:
    """Read a DICOM series' description, or a scene's name, with any patient's name removed.

    The name of a stage position counts as a scene's.
    """
    with suppress_warnings():
        metadata = open_source(entry.path, **entry.read_options).metadata
    return redact_patient(metadata.series_description or metadata.name or "", metadata)
